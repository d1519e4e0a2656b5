//! The log and its index, kept in step: recovery, group commit and reads.

use std::collections::HashSet;
use std::time::Instant;

use super::call::{Answer, Read, Reply, Write};
use super::compaction::Compaction;

use super::disk::Disk;
use super::entry::{Change, HandleId, LogEntry, Origin};
use super::index::{self, Index};
use super::limits::{INDEX_RETRY, UNINDEXED_BYTES};
use super::liveness;
use super::log::Log;
use super::rules::Rules;
use super::state_error::{Result, StateError};
use super::tables::{Head, Tables};
use crate::{Bytes, Cell, Contents, Error, Lease, Query, RunId, RunInfo, Snapshot, store::BLOBS};

/// Something that a wait can depend on.
#[derive(PartialEq, Eq, Hash)]
pub enum Topic {
    Run(String),
    Inbox(String),
    Cell(String),
    /// Which handles own the unfinished runs.
    Owners,
}

/// The log and the tables of an open store. After any error except [`StateError::Store`], the state must be
/// dropped.
pub struct State {
    disk: Disk,
    /// The writer's own handle.
    own_handle: HandleId,
    /// For a read-only store, the drivers that were alive when it last caught up with the log.
    seen_alive: Option<HashSet<HandleId>>,
    log: Log,
    tables: Tables,
    unindexed_bytes: u64,
    /// When to try again to move an in-memory index to disk. It is set after a successful commit, which
    /// suggests that there is space again.
    retry_index_at: Option<Instant>,
    compaction: Option<Compaction>,
    /// The topics that commits have changed since the writer last emptied this list.
    pub changed: Vec<Topic>,
}

impl State {
    /// Opens the log and the index, and replays the part of the log that the index lacks.
    pub fn open(disk: &Disk, own_handle: HandleId, index: impl FnOnce() -> Result<Index>) -> Result<Self> {
        let mut log = Log::open(disk)?;
        let tables = Tables::load(index()?)?;
        if let Some(checkpoint) = tables.progress.checkpoint
            && !log.skip_past(checkpoint)?
        {
            if checkpoint.at < log.start() {
                return Err(StateError::Index("is from before the last prune".into()));
            }
            // Continuing would repeat the effects of commits that were acknowledged.
            return Err(StateError::Store(Error::Unusable(format!(
                "commits are gone from {}, so the log was cut short or restored. `rollbook store check` says \
                 which runs lost events; to go on from what the log has, and perhaps repeat steps, delete {}",
                log.place(checkpoint.at),
                index::path(&disk.dir).display()
            ))));
        }
        let mut state = Self {
            disk: disk.clone(),
            own_handle,
            seen_alive: if disk.is_read_only() { Some(HashSet::new()) } else { None },
            log,
            tables,
            unindexed_bytes: 0,
            retry_index_at: None,
            compaction: None,
            changed: Vec::new(),
        };
        state.replay()?;
        Ok(state)
    }

    fn replay(&mut self) -> Result<()> {
        while let Some(entries) = self.log.replay()? {
            for (extent, entry) in entries {
                self.unindexed_bytes += extent.bytes;
                self.tables.apply(extent, entry)?;
            }
            self.tables.index.keep();
            self.index_if_behind()?;
        }
        Ok(())
    }

    /// Brings a read-only state up to date with what other processes have committed. Returns false if the log
    /// has been replaced, in which case the state must be opened again.
    pub fn catch_up(&mut self) -> Result<bool> {
        if !self.log.refresh()? {
            return Ok(false);
        }
        self.replay()?;
        let owners = self.tables.owners()?.into_iter();
        let (alive, gone): (HashSet<_>, HashSet<_>) =
            owners.partition(|&owner| liveness::seems_alive(&self.disk.dir, owner));
        self.seen_alive = Some(alive);
        // A driver may have finished its run and left just now. Without its last commits the run would look abandoned.
        if !gone.is_empty() {
            if !self.log.refresh()? {
                return Ok(false);
            }
            self.replay()?;
        }
        Ok(true)
    }

    pub fn rules(&self) -> Rules<'_> {
        let Self { disk, tables, own_handle, seen_alive, .. } = self;
        Rules { dir: &disk.dir, tables, own_handle: *own_handle, seen_alive: seen_alive.as_ref() }
    }

    /// Validates the writes in order, and commits the valid ones with one sync.
    pub fn write<'a>(
        &mut self,
        writes: impl Iterator<Item = (Option<Origin>, &'a Write)>,
    ) -> Result<Vec<Answer>> {
        self.disk.writable()?;
        let (before, mut answers) = (self.tables.progress.clone(), Vec::new());
        for (origin, write) in writes {
            answers.push(match self.stage(origin, write) {
                Ok(given) => Ok(self.reply(write, given)?),
                Err(StateError::Store(refusal)) => Err(refusal),
                Err(failure) => return Err(failure),
            });
        }
        let is_empty = self.log.staged_bytes() == 0;
        if let Err(error) = self.log.commit() {
            self.tables.index.discard();
            self.tables.progress = before;
            return Err(error.into());
        }
        self.tables.index.keep();
        if self.tables.index.is_in_memory() && !is_empty {
            self.retry_index_at.get_or_insert_with(|| Instant::now() + INDEX_RETRY);
        }
        Ok(answers)
    }

    fn reply(&self, write: &Write, given: u64) -> Result<Reply> {
        Ok(match write {
            Write::Create { run, .. } | Write::Acquire { run, .. } => {
                Reply::Lease(Lease { run: run.clone(), epoch: given })
            }
            Write::Send(..) => Reply::Sent(given),
            Write::Prune { runs, token } => Reply::Pruned(self.rules().pruned_by(runs, *token)?),
            Write::Release(_) | Write::Append(..) | Write::Cells(_) | Write::Trim { .. } => Reply::Done,
        })
    }

    fn stage(&mut self, origin: Option<Origin>, write: &Write) -> Result<u64> {
        if let Some(origin) = origin
            && let Some(receipts) = self.tables.progress.receipts.get(&origin.handle)
        {
            if let Some(&given) = receipts.given.get(&origin.call) {
                return Ok(given);
            }
            if origin.call < receipts.oldest {
                return Err(Error::Unreachable("the caller gave up on this write".into()).into());
            }
        }
        let changes = self.rules().decide(origin.map(|origin| origin.handle), write)?;
        if changes.is_empty() {
            return Ok(0);
        }
        self.changed.extend(changes.iter().flat_map(topics));
        // The writer's own calls end with its process and are never resent, so they need no receipt.
        let entry = LogEntry { origin: origin.filter(|origin| origin.handle != self.own_handle), changes };
        let extent = self.log.stage(&entry)?;
        self.unindexed_bytes += extent.bytes;
        // Part of the entry may be in the tables now, so an error must not look like a harmless refusal.
        let given = self.tables.apply(extent, entry).map_err(|failure| match failure {
            StateError::Store(cause) => StateError::damaged(cause),
            failure => failure,
        })?;
        // Waits need not watch this writer's own handle, because they all move to the next writer when it
        // exits.
        if self.tables.last_indexed_owner.take().is_some_and(|owner| owner != Some(self.own_handle)) {
            self.changed.push(Topic::Owners);
        }
        Ok(given)
    }

    pub fn read(&mut self, read: &Read) -> Result<Reply> {
        Ok(match read {
            Read::Ready => Reply::Done,
            Read::Records { run, after } => Reply::Records(self.records(run, *after)?),
            Read::Info(run) => Reply::Info(self.info(run.clone(), self.rules().head(run)?)?),
            Read::Driver(run) => {
                let rules = self.rules();
                Reply::Driver(rules.driver(&rules.head(run)?)?.map(|owner| owner.handle))
            }
            Read::List(query) => {
                let line = |run: String| self.tables.known(&run).and_then(|head| self.info(RunId(run), head));
                let runs =
                    if query.undriven { self.rules().undriven(query)?.0 } else { self.tables.runs(query)? };
                Reply::Runs(runs.into_iter().map(line).collect::<Result<_, _>>()?)
            }
            Read::Snapshot(run) => {
                self.rules().head(run)?;
                Reply::Snapshot(self.tables.index.snapshot(&run.0)?)
            }
            Read::Inbox(run) => {
                Reply::Inbox(self.tables.messages(&self.rules().head(run)?, 0, usize::MAX)?)
            }
            Read::Cell(key) if key.starts_with(BLOBS) => Reply::Cell(self.blob(key)?),
            Read::Cell(key) => Reply::Cell(self.tables.cell(key)?),
            Read::Cells(prefix, limit) => Reply::Cells(self.tables.first_cells(prefix, *limit)?),
            Read::Contents => Reply::Contents(self.contents()?),
        })
    }

    fn blob(&mut self, wanted: &str) -> Result<Option<Cell>> {
        let Some(at) = self.tables.blob_position(wanted)? else { return Ok(None) };
        let found = self.log.entry_at(at)?.changes.into_iter().rev().find_map(|change| match change {
            Change::Cell { key, version, value: Some(value) } if key == wanted => {
                Some(Cell { key, version, value })
            }
            _ => None,
        });
        found.map(Some).ok_or_else(|| self.log.damage(at).into())
    }

    fn contents(&self) -> Result<Contents> {
        let mut runs = Vec::new();
        for run in self.tables.runs(&Query::default())?.into_iter().rev() {
            let head = self.tables.known(&run)?;
            let inbox = self.tables.messages(&head, 0, usize::MAX)?;
            runs.push((self.info(RunId(run), head)?, inbox));
        }
        let pruned = self.tables.all_pruned()?.into_iter().map(|pruned| RunId(pruned.run)).collect();
        Ok(Contents { runs, pruned, cells: self.tables.cells("")? })
    }

    fn info(&self, id: RunId, head: Head) -> Result<RunInfo> {
        let driver = self.rules().driver(&head)?.map(|owner| owner.driver);
        let Head { name, number, seq, trimmed, summary, finished, .. } = head;
        Ok(RunInfo { id, name, number, head: seq, trimmed, summary, finished, driver })
    }

    fn records(&mut self, run: &RunId, after: u64) -> Result<Vec<Bytes>> {
        let head = self.rules().head(run)?;
        if after < head.trimmed {
            return Err(Error::Trimmed { run: run.clone(), through: head.trimmed }.into());
        }
        let mut next = if after < head.seq { self.tables.page_end(&head, after)? } else { None };
        let mut newest_first = Vec::new();
        while let Some(at) = next {
            match self.log.entry_at(at)?.changes.pop() {
                Some(Change::Commit { run: of, after: base, previous, records, .. }) if of == run.0 => {
                    newest_first.extend(records.into_iter().skip(after.saturating_sub(base) as usize).rev());
                    next = if base > after { previous } else { None };
                }
                _ => return Err(self.log.damage(at).into()),
            }
        }
        newest_first.reverse();
        Ok(newest_first)
    }

    /// Keeps a snapshot, unless it claims records that the run does not have.
    pub fn save_snapshot(&mut self, run: &RunId, snapshot: &Snapshot) -> Result<()> {
        if snapshot.seq <= self.rules().head(run)?.seq {
            self.tables.index.save_snapshot(&run.0, snapshot);
        }
        Ok(())
    }

    /// Does one slice of compaction, and returns true if no space is left to reclaim. After an error, the
    /// next call starts from the beginning.
    pub fn compact(&mut self) -> Result<bool> {
        if self.compaction.is_some() || self.tables.progress.needs_compaction {
            self.compact_slice().inspect_err(|_| _ = self.log.remove_stale_segments())?;
        }
        let is_done = self.compaction.is_none() && !self.tables.progress.needs_compaction;
        if is_done {
            self.log.remove_stale_segments()?;
        }
        Ok(is_done)
    }

    fn compact_slice(&mut self) -> Result<()> {
        let mut compaction = self.compaction.take().map_or_else(|| Compaction::start(&mut self.log), Ok)?;
        if !compaction.advance(&mut self.log, &self.tables)? {
            self.compaction = Some(compaction);
            return Ok(());
        }
        let mut snapshots = Vec::new();
        for run in self.tables.runs(&Query { unfinished: true, ..Query::default() })? {
            snapshots.extend(self.tables.index.snapshot(&run)?.map(|snapshot| (run, snapshot)));
        }
        let was_in_memory = self.tables.index.is_in_memory();
        let copy = compaction.finish(&self.tables)?;
        self.log = copy.log;
        self.tables = copy.tables;
        snapshots.iter().for_each(|(run, snapshot)| self.tables.index.save_snapshot(run, snapshot));
        // The old segments are deleted first, which makes room for the index.
        let tidied = self.log.remove_stale_segments();
        self.retry_index_at = Some(Instant::now());
        if !was_in_memory {
            self.index()?;
        }
        Ok(tidied?)
    }

    pub fn has_unindexed(&self) -> bool {
        let index = &self.tables.index;
        let may_write = !index.is_in_memory() || self.retry_index_at.is_some();
        may_write && index.has_changes() && self.disk.writable().is_ok()
    }

    /// Flushes the index if it is far behind the log. This blocks only if memory would otherwise grow without
    /// bound.
    pub fn index_if_behind(&mut self) -> Result<()> {
        let index = &self.tables.index;
        let is_behind = index.is_full() || (self.unindexed_bytes >= UNINDEXED_BYTES && !index.is_flushing());
        if is_behind && !index.is_in_memory() {
            self.index()?;
        }
        Ok(())
    }

    /// Starts bringing the index on disk up to date.
    pub fn index(&mut self) -> Result<()> {
        if !self.has_unindexed() || self.retry_index_at.is_some_and(|at| Instant::now() < at) {
            return Ok(());
        }
        let receipts = &mut self.tables.progress.receipts;
        // The writer's own file is unlocked while it closes, and must not be removed as stale.
        receipts.retain(|&handle, _| {
            handle == self.own_handle || liveness::is_alive(&self.disk.dir, handle).unwrap_or(true)
        });
        self.unindexed_bytes = 0;
        self.tables.set_checkpoint(self.log.checkpoint());
        if self.retry_index_at.take().is_none() {
            return self.tables.index.start_flush();
        }
        if let Err(failure) = self.tables.index.move_to(&index::path(&self.disk.dir)) {
            tracing::warn!("{}; the index is kept in memory for now", Error::from(failure));
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<()> {
        if self.compaction.take().is_some() {
            // The next open deletes whatever this leaves of the draft.
            let _ = self.log.remove_stale_segments();
        }
        // The next open cuts off whatever this leaves of the padding.
        let _ = self.log.unpad();
        self.retry_index_at = self.retry_index_at.map(|_| Instant::now());
        self.index()?;
        self.tables.index.finish_flush()
    }
}

fn topics(change: &Change) -> Vec<Topic> {
    match change {
        Change::Create { run, .. } | Change::Lease { run, .. } | Change::Commit { run, .. } => {
            vec![Topic::Run(run.clone())]
        }
        Change::Message { run, .. } => vec![Topic::Inbox(run.clone())],
        Change::Cell { key, .. } => vec![Topic::Cell(key.clone())],
        Change::Prune { run, .. } => vec![Topic::Run(run.clone()), Topic::Inbox(run.clone())],
        Change::Trim { .. } | Change::Counters { .. } => Vec::new(),
    }
}
