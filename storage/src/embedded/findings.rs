//! What a check or a salvage of the embedded store has found.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::{Bytes, RunId};

/// The state of a store's files.
#[derive(Debug, Default, Serialize)]
pub struct Findings {
    /// How many segments were read.
    pub segments: usize,
    /// Their size.
    pub bytes: u64,
    /// Where the log or the manifest is not as it was written.
    pub damage: Vec<Damage>,
    /// What is wrong with the index. A rebuild cures it.
    pub index: Option<String>,
    /// The runs that have lost records to the damage, or may have.
    pub losses: Vec<Loss>,
    /// Whatever else a person should know, in sentences.
    pub notes: Vec<String>,
}

impl Findings {
    /// Whether the store can be used as it is, once it has been [mended](super::Embedded::mend) if need be.
    pub fn is_usable(&self) -> bool {
        self.damage.iter().all(|damage| damage.is_mendable)
    }
}

/// One damaged place.
#[derive(Debug, Serialize)]
pub struct Damage {
    /// The file.
    pub file: PathBuf,
    /// Where the damaged part starts, unless it is the whole file.
    pub offset: Option<u64>,
    /// What is wrong.
    pub problem: String,
    /// Whether the rest of the log tells what belongs there.
    #[serde(rename = "mendable")]
    pub is_mendable: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = self.offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        write!(f, "{}{offset}: {}", self.file.display(), self.problem)
    }
}

/// A run whose history breaks off. Records after a missing one are lost with it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Loss {
    /// The run.
    pub run: RunId,
    /// How many records are left. With none, a salvage keeps only the id, as after a prune.
    pub kept: u64,
    /// How many it is known to have had.
    pub had: u64,
    /// Whether it cannot have had more.
    #[serde(rename = "exact")]
    pub is_exact: bool,
    /// Its last summary, if it was last known to be finished.
    #[serde(skip)]
    pub final_summary: Option<Bytes>,
}

/// Says what is lost, to follow the run's id.
impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Loss { kept, had, .. } = *self;
        match had.saturating_sub(kept) {
            0 => return write!(f, "may have lost events after event {kept}"),
            _ if kept == 0 => write!(f, "lost all of its {had} events")?,
            1 => write!(f, "lost event {had}")?,
            _ => write!(f, "lost events {} to {had}", kept + 1)?,
        }
        if self.is_exact { Ok(()) } else { write!(f, ", and any later ones") }
    }
}
