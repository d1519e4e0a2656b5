//! The log and its index, kept in step: recovery, group commit and reads.

use std::path::{Path, PathBuf};

use super::call::{Answer, Read, Reply, Write};
use super::entry::{Change, Entry, HandleId, Origin};
use super::fault::Fault;
use super::index::Index;
use super::limits::UNINDEXED_BYTES;
use super::log::Log;
use super::presence;
use super::rules::Rules;
use super::tables::{Head, Tables};
use crate::{Bytes, Error, Lease, RunId, RunInfo, Snapshot};

pub fn index_path(dir: &Path) -> PathBuf {
    dir.join("index")
}

/// Something that a wait can depend on.
#[derive(PartialEq, Eq, Hash)]
pub enum Topic {
    Run(String),
    Inbox(String),
    Cell(String),
    /// Who has the unfinished runs.
    Owners,
}

/// After a [`Fault::Index`] it must be dropped.
pub struct State {
    dir: PathBuf,
    /// The handle that this process holds the store for.
    own: HandleId,
    log: Log,
    tables: Tables,
    unindexed_bytes: u64,
    /// Why nothing more is written.
    pub stopped: Option<Error>,
    /// What commits have changed since this was last emptied.
    pub changed: Vec<Topic>,
}

impl State {
    /// Opens the log and brings the index up to its end.
    pub fn open(dir: &Path, own: HandleId) -> Result<State, Fault> {
        let mut log = Log::open(dir)?;
        let tables = Tables::load(Index::open(&index_path(dir))?)?;
        if let Some(mark) = tables.progress.mark
            && !log.skip_past(mark)?
        {
            return Err(Fault::Index("knows of commits that the log does not have".into()));
        }
        let mut state = State {
            dir: dir.to_owned(),
            own,
            log,
            tables,
            unindexed_bytes: 0,
            stopped: None,
            changed: Vec::new(),
        };
        while let Some(entries) = state.log.replay()? {
            for (extent, entry) in entries {
                state.unindexed_bytes += extent.bytes;
                state.tables.apply(extent, entry)?;
            }
            state.tables.index.keep();
            state.index_if_behind()?;
        }
        Ok(state)
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules { dir: &self.dir, tables: &self.tables }
    }

    /// Vets the writes in order, and commits those that pass with one sync.
    pub fn write<'a>(
        &mut self,
        writes: impl Iterator<Item = (Option<Origin>, &'a Write)>,
    ) -> Result<Vec<Answer>, Fault> {
        if let Some(error) = &self.stopped {
            return Err(error.clone().into());
        }
        let mut answers = Vec::new();
        for (origin, write) in writes {
            answers.push(match self.stage(origin, write) {
                Ok(given) => Ok(reply(write, given)),
                Err(Fault::Store(refusal)) => Err(refusal),
                Err(fault) => return Err(fault),
            });
        }
        if let Err(cause) = self.log.commit() {
            return Err(self.stop(&cause).into());
        }
        self.tables.index.keep();
        Ok(answers)
    }

    fn stop(&mut self, cause: &Error) -> Error {
        self.tables.index.discard();
        let pid = std::process::id();
        let error = format!("{cause}; nothing more is written to the store until process {pid} has left it");
        self.stopped.insert(Error::Unusable(error)).clone()
    }

    fn stage(&mut self, origin: Option<Origin>, write: &Write) -> Result<u64, Fault> {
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
        self.changed.extend(changes.iter().map(topic));
        // The holder's own calls end with it, so no later holder is asked about them.
        let entry = Entry { origin: origin.filter(|origin| origin.handle != self.own), changes };
        let too_long = || Error::Unusable("one write cannot be larger than 4 GiB".into());
        let extent = self.log.stage(&entry).ok_or_else(too_long)?;
        self.unindexed_bytes += extent.bytes;
        // Half an entry is in the tables now, so this cannot pass for a refusal.
        let given = self.tables.apply(extent, entry).map_err(|fault| match fault {
            Fault::Store(cause) => Fault::damaged(cause),
            fault => fault,
        })?;
        // The holder need not watch for its own death, at which every wait goes to the next holder.
        if self.tables.last_filed.take().is_some_and(|owner| owner != Some(self.own)) {
            self.changed.push(Topic::Owners);
        }
        Ok(given)
    }

    pub fn read(&mut self, read: &Read) -> Result<Reply, Fault> {
        Ok(match read {
            Read::Ready => Reply::Done,
            Read::Records { run, after } => Reply::Records(self.records(run, *after)?),
            Read::Info(run) => Reply::Info(self.info(run.clone(), self.rules().head(run)?)?),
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
            Read::Cell(key) => Reply::Cell(self.tables.cell(key)?),
            Read::Cells(prefix) => Reply::Cells(self.tables.cells(prefix)?),
        })
    }

    fn info(&self, id: RunId, head: Head) -> Result<RunInfo, Fault> {
        let driver = self.rules().driver(&head)?.map(|owner| owner.driver);
        let Head { name, number, seq, summary, finished, .. } = head;
        Ok(RunInfo { id, name, number, head: seq, summary, finished, driver })
    }

    fn records(&mut self, run: &RunId, after: u64) -> Result<Vec<Bytes>, Fault> {
        let head = self.rules().head(run)?;
        let mut next = if after < head.seq { self.tables.page_end(&head, after)? } else { None };
        let mut newest_first = Vec::new();
        while let Some(at) = next {
            match self.log.entry_at(at)?.changes.pop() {
                Some(Change::Commit { run: of, after: base, previous, records, .. }) if of == run.0 => {
                    newest_first.extend(records.into_iter().skip(after.saturating_sub(base) as usize).rev());
                    next = previous.filter(|_| base > after);
                }
                _ => return Err(self.log.damage(at).into()),
            }
        }
        newest_first.reverse();
        Ok(newest_first)
    }

    /// Keeps a snapshot, unless it claims records that the run does not have.
    pub fn save_snapshot(&mut self, run: &RunId, snapshot: &Snapshot) -> Result<(), Fault> {
        if snapshot.seq <= self.rules().head(run)?.seq && self.stopped.is_none() {
            self.tables.index.save_snapshot(&run.0, snapshot);
        }
        Ok(())
    }

    pub fn has_unindexed(&self) -> bool {
        self.stopped.is_none() && self.tables.index.has_changes()
    }

    /// Waits for the index's thread only when memory would otherwise grow without bound.
    pub fn index_if_behind(&mut self) -> Result<(), Fault> {
        let index = &self.tables.index;
        if index.is_full() || (self.unindexed_bytes >= UNINDEXED_BYTES && !index.is_writing()) {
            self.index()?;
        }
        Ok(())
    }

    /// Starts bringing the index on disk up to date.
    pub fn index(&mut self) -> Result<(), Fault> {
        if !self.has_unindexed() {
            return Ok(());
        }
        let receipts = &mut self.tables.progress.receipts;
        receipts.retain(|&handle, _| presence::is_alive(&self.dir, handle).unwrap_or(true));
        self.unindexed_bytes = 0;
        self.tables.save(self.log.mark()).map_err(|fault| match fault {
            Fault::Store(cause) => self.stop(&cause).into(),
            fault => fault,
        })
    }

    pub fn close(mut self) -> Result<(), Fault> {
        self.index()?;
        self.tables.index.finish_writing()
    }
}

fn reply(write: &Write, given: u64) -> Reply {
    match write {
        Write::Create { run, .. } | Write::Acquire { run, .. } => {
            Reply::Lease(Lease { run: run.clone(), epoch: given })
        }
        Write::Send(..) => Reply::Sent(given),
        Write::Release(_) | Write::Append(..) | Write::Cells(_) => Reply::Done,
    }
}

fn topic(change: &Change) -> Topic {
    match change {
        Change::Create { run, .. } | Change::Lease { run, .. } | Change::Commit { run, .. } => {
            Topic::Run(run.clone())
        }
        Change::Message { run, .. } => Topic::Inbox(run.clone()),
        Change::Cell { key, .. } => Topic::Cell(key.clone()),
    }
}
