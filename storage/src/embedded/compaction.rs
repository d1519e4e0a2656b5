//! Reclaims the space of pruned runs and trimmed records by copying everything else into a new log.
//!
//! The copy is made one slice at a time, between the writer's other calls, until it reaches the end of the
//! live log. The live log stays authoritative until the manifest is replaced, so a compaction can be
//! abandoned at any point.

use super::copy::LogCopy;
use super::entry::Change;
use super::limits::COPY_BYTES;
use super::log::Log;
use super::position::Position;
use super::state_error::{Result, StateError};
use super::tables::Tables;

pub struct Compaction {
    copy: LogCopy,
    /// Where the live log is read next.
    next: Position,
    /// Where the live log ended at the last slice.
    end: Position,
}

impl Compaction {
    pub fn start(live: &mut Log) -> Result<Self> {
        Ok(Self { next: live.start(), end: live.end(), copy: LogCopy::new(live.draft()?) })
    }

    /// Copies one slice, and returns true if the copy is complete. Each slice grows by the amount written
    /// since the last one, so the copy always catches up.
    pub fn advance(&mut self, live: &mut Log, tables: &Tables) -> Result<bool> {
        let mut budget = COPY_BYTES + live.end().offset.saturating_sub(self.end.offset);
        self.end = live.end();
        while budget > 0 {
            let Some(entries) = live.reread(&mut self.next)? else { return Ok(true) };
            for (extent, entry) in entries {
                budget = budget.saturating_sub(extent.bytes);
                let changes = self.live_changes(entry.changes, tables)?;
                self.copy.add(changes)?;
            }
        }
        Ok(false)
    }

    /// Replaces the manifest. Nothing may have been committed since the last slice.
    pub fn finish(mut self, live: &Tables) -> Result<LogCopy> {
        self.copy.finish(live.counters())?;
        Ok(self.copy)
    }

    /// Keeps only the changes that still matter. What is pruned or trimmed after the copying of its run began is
    /// kept until the next compaction.
    fn live_changes(&self, changes: Vec<Change>, live: &Tables) -> Result<Vec<Change>> {
        let (copied, mut kept) = (&self.copy.tables, Vec::new());
        // For a run that this entry creates, how many records the copy leaves out.
        let mut new_run = None;
        let mut cells = std::collections::HashSet::new();
        for mut change in changes {
            // How many of a run's records the copy leaves out, or `None` if it leaves out the run.
            let left_out = |run| Ok::<_, StateError>(new_run.or(copied.head(run)?.map(|head| head.trimmed)));
            let matters = match &mut change {
                Change::Create { run, .. } => {
                    new_run = live.head(run)?.map(|head| head.trimmed);
                    if let Some(through @ 1..) = new_run {
                        let trim = Change::Trim { run: run.clone(), through };
                        kept.extend([change, trim]);
                        continue;
                    }
                    new_run.is_some()
                }
                Change::Lease { run, .. } | Change::Message { run, .. } => left_out(run)?.is_some(),
                Change::Trim { run, through } => left_out(run)?.is_some_and(|count| count < *through),
                Change::Commit { run, after, records, answered, .. } => {
                    let Some(count) = left_out(run)? else { continue };
                    let dropped = count.saturating_sub(*after).min(records.len() as u64);
                    records.drain(..dropped as usize);
                    *after = count.max(*after);
                    // Without its answer, a message would be back in the inbox.
                    dropped == 0 || !records.is_empty() || !answered.is_empty()
                }
                Change::Cell { key, version, value: Some(_) } => {
                    live.cell_version(key)? == *version && cells.insert(key.clone())
                }
                Change::Cell { key, value: None, .. } => cells.contains(key) || copied.cell(key)?.is_some(),
                Change::Prune { .. } => true,
                Change::Counters { .. } => false,
            };
            if matters {
                kept.push(change);
            }
        }
        Ok(kept)
    }
}
