//! A new log that is built from the changes in an old one, for a prune or a salvage.

use super::entry::{Change, LogEntry};
use super::limits::COPY_BYTES;
use super::log::Log;
use super::state_error::Result;
use super::tables::Tables;

pub struct LogCopy {
    pub log: Log,
    /// The new log's tables, in memory. Applying every change to them also proves that the new log can be
    /// replayed.
    pub tables: Tables,
}

impl LogCopy {
    /// `log` must be empty.
    pub fn new(log: Log) -> Self {
        Self { log, tables: Tables::default() }
    }

    /// Adds the changes as one entry. A commit's link to the run's previous entry is rewritten for the new
    /// log.
    pub fn add(&mut self, mut changes: Vec<Change>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        if let Some(Change::Commit { run, previous, .. }) = changes.last_mut() {
            *previous = self.tables.head(run)?.and_then(|head| head.last);
        }
        let entry = LogEntry { origin: None, changes };
        let extent = self.log.stage(&entry)?;
        self.tables.apply(extent, entry)?;
        self.tables.index.keep();
        if self.log.staged_bytes() >= COPY_BYTES {
            self.log.commit()?;
        }
        Ok(())
    }

    /// Makes the new log durable, and writes the manifest that puts it in use.
    pub fn finish(&mut self, counters: Change) -> Result<()> {
        self.add(vec![counters])?;
        self.log.commit()?;
        Ok(self.log.adopt()?)
    }
}
