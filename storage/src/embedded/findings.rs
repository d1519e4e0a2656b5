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
    /// The total size of those segments.
    pub bytes: u64,
    /// The places where the log or the manifest differs from what was written.
    pub damage: Vec<Damage>,
    /// What is wrong with the index. Rebuilding the index repairs it.
    pub index: Option<String>,
    /// The runs that have lost records to the damage, or may have.
    pub losses: Vec<Loss>,
    /// Other remarks for the operator, as sentences.
    pub notes: Vec<String>,
}

impl Findings {
    /// Whether the store can be used without a salvage. It may need a [repair](super::repair) first.
    pub fn is_usable(&self) -> bool {
        self.damage.iter().all(|damage| damage.is_repairable)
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
    /// Whether the damaged bytes can be reconstructed from the rest of the log.
    #[serde(rename = "mendable")]
    pub is_repairable: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = self.offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        write!(f, "{}{offset}: {}", self.file.display(), self.problem)
    }
}

/// A run whose history is incomplete. All records after a missing one are lost too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Loss {
    /// The run.
    pub run: RunId,
    /// How many records are left. With none, a salvage keeps only the id, as after a prune.
    pub kept: u64,
    /// How many records the run is known to have had.
    pub had: u64,
    /// Whether `had` is certain. If not, the run may have had more records.
    #[serde(rename = "exact")]
    pub is_exact: bool,
    /// The run's last summary, if the run was last known to be finished.
    #[serde(skip)]
    pub final_summary: Option<Bytes>,
}

/// Describes the loss, as the rest of a sentence that starts with the run's id.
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
