//! Exports a whole store as one stream, which any kind of store can import. `docs/reference/export-and-import.md` describes the
//! format.
//!
//! Both export and import use blocking I/O on the stream.

mod format;
mod import;
mod reader;

use std::io::{self, Write};

use self::format::{ExportWriter, Line};
pub use self::import::{IMPORTING, Imported, import, refuse_partial};
use crate::{Contents, Error as StoreError, Message, RunInfo, Store, store::BLOBS};

/// Why an export or an import stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store refused or failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The stream could not be read or written.
    #[error(transparent)]
    Stream(#[from] io::Error),
    /// The input is not a whole export in a known format.
    #[error("line {line} of the export: {cause}")]
    Damaged {
        /// The line's number, starting at 1.
        line: u64,
        /// What is wrong there.
        cause: String,
    },
    /// The store holds something that the export does not.
    #[error("{0}")]
    Occupied(String),
}

/// How much an export holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExportCounts {
    /// The number of runs, not counting pruned ones.
    pub runs: u64,
    /// The number of unfinished runs.
    pub unfinished: u64,
    /// The number of records in all runs.
    pub records: u64,
}

impl ExportCounts {
    fn add(&mut self, line: &Line) {
        match line {
            Line::Run { finished, .. } => {
                self.runs += 1;
                self.unfinished += u64::from(!finished);
            }
            Line::Record { .. } => self.records += 1,
            _ => {}
        }
    }
}

fn pruned_meanwhile() -> StoreError {
    StoreError::Unusable("the store was pruned during the export; try again".into())
}

fn explain_trim(error: StoreError) -> StoreError {
    if matches!(error, StoreError::Trimmed { .. }) { pruned_meanwhile() } else { error }
}

/// Writes the store as it was at one moment, whatever is added to it meanwhile.
pub async fn export(store: &dyn Store, to: &mut (dyn Write + Send)) -> Result<ExportCounts, Error> {
    let Contents { runs, mut pruned, cells } = store.contents().await?;
    if cells.iter().any(|cell| cell.key == IMPORTING) {
        return Err(import::partial().into());
    }
    let mut writer = ExportWriter::new(to)?;
    // Records never change, so reading them later, up to the heads in `contents`, still gives a consistent
    // export.
    for (RunInfo { id, name, head, trimmed, summary, finished, .. }, inbox) in runs {
        let mut page = match store.read(&id, trimmed).await {
            Err(StoreError::Pruned(id)) if finished => {
                pruned.push(id);
                continue;
            }
            page => page.map_err(explain_trim)?,
        }
        .into_iter();
        writer.write(&Line::Run { id: id.clone(), name, head, trimmed, finished, summary })?;
        for seq in trimmed + 1..=head {
            if page.len() == 0 {
                page = store.read(&id, seq - 1).await.map_err(explain_trim)?.into_iter();
            }
            let data =
                page.next().ok_or_else(|| StoreError::Unusable(format!("run {id} has lost record {seq}")))?;
            writer.write(&Line::Record { seq, data })?;
        }
        inbox.into_iter().try_for_each(|Message { body, .. }| writer.write(&Line::Message { data: body }))?;
    }
    pruned.sort();
    pruned.into_iter().try_for_each(|id| writer.write(&Line::Pruned { id }))?;
    for mut cell in cells.into_iter().filter(|cell| !import::is_import_cell(&cell.key)) {
        if cell.key.starts_with(BLOBS) {
            cell = store.cell(&cell.key).await?.ok_or_else(pruned_meanwhile)?;
        }
        writer.write(&Line::Cell { key: cell.key, data: cell.value })?;
    }
    Ok(writer.finish()?)
}
