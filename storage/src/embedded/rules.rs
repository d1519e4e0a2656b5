//! Validates writes, and turns them into the changes that the log records.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::call::Write;
use super::entry::{Change, HandleId, Owner};
use super::liveness;
use super::state_error::Result;
use super::tables::{Head, Tables};
use crate::{CellWrite, Commit, Error, Query, RunId};

pub struct Rules<'a> {
    pub dir: &'a Path,
    pub tables: &'a Tables,
    /// The writer's own handle, which is always alive while the writer answers calls.
    pub own_handle: HandleId,
    /// For a read-only store, handles that count as alive because the tables may lack their last commits.
    pub seen_alive: Option<&'a HashSet<HandleId>>,
}

impl Rules<'_> {
    /// Returns the changes that a write makes. Nothing is modified here, so a refused write leaves no trace.
    pub fn decide(&self, caller: Option<HandleId>, write: &Write) -> Result<Vec<Change>> {
        let lease = |run: &RunId, epoch, owner| Change::Lease { run: run.0.clone(), epoch, owner };
        match write {
            Write::Create { run, name, first, owner } => {
                if self.tables.is_taken(&run.0)? {
                    return Err(Error::Exists(run.clone()).into());
                }
                let number = self.tables.progress.last_run + 1;
                let create = Change::Create { run: run.0.clone(), name: name.clone(), number };
                let mut changes = vec![create, lease(run, 1, Some(owner.clone()))];
                changes.extend(self.commit(run, &Head::default(), first)?);
                Ok(changes)
            }
            Write::Acquire { run, owner } => {
                let head = self.head(run)?;
                match self.driver(&head)? {
                    Some(Owner { driver, .. }) => Err(Error::Driven { run: run.clone(), driver }.into()),
                    None => Ok(vec![lease(run, head.epoch + 1, Some(owner.clone()))]),
                }
            }
            Write::Release(held) => Ok(match self.tables.head(&held.run.0)? {
                Some(Head { epoch, owner: Some(_), .. }) if epoch == held.epoch => {
                    vec![lease(&held.run, epoch, None)]
                }
                _ => Vec::new(),
            }),
            Write::Append(held, commit) => {
                let head = self.head(&held.run)?;
                let from_owner = head.owner.as_ref().is_some_and(|owner| Some(owner.handle) == caller);
                if head.epoch != held.epoch || !(from_owner || self.driver(&head)?.is_some()) {
                    return Err(Error::Fenced(held.run.clone()).into());
                }
                self.commit(&held.run, &head, commit)
            }
            Write::Send(run, body) => {
                let id = self.head(run)?.last_message + 1;
                Ok(vec![Change::Message { run: run.0.clone(), id, body: body.clone() }])
            }
            Write::Cells(writes) => self.cells(writes),
            Write::Trim { run, through } => {
                let trim = Change::Trim { run: run.0.clone(), through: *through };
                Ok(Vec::from_iter(self.head(run)?.can_trim(*through).then_some(trim)))
            }
            Write::Prune { runs, token } => {
                let mut changes = Vec::new();
                for run in distinct(runs) {
                    if let Some(head) = self.tables.head(&run.0)?
                        && head.finished
                        && self.driver(&head)?.is_none()
                    {
                        changes.push(Change::Prune { run: run.0.clone(), token: *token });
                    }
                }
                Ok(changes)
            }
        }
    }

    /// Those of the runs that the call with this token has pruned.
    pub fn pruned_by(&self, runs: &[RunId], token: u64) -> Result<Vec<RunId>> {
        let mut pruned = Vec::new();
        for run in distinct(runs) {
            if self.tables.pruned(&run.0)?.is_some_and(|row| row.token == token) {
                pruned.push(run.clone());
            }
        }
        Ok(pruned)
    }

    /// The head of a run that a caller has named, or the error for an unknown or pruned run.
    pub fn head(&self, run: &RunId) -> Result<Head> {
        match self.tables.head(&run.0)? {
            Some(head) => Ok(head),
            None if self.tables.pruned(&run.0)?.is_some() => Err(Error::Pruned(run.clone()).into()),
            None => Err(Error::NoRun(run.clone()).into()),
        }
    }

    /// Who holds a live lease on the run.
    pub fn driver(&self, head: &Head) -> Result<Option<Owner>, Error> {
        let Some(owner) = &head.owner else { return Ok(None) };
        Ok(if self.is_alive(owner.handle)? { Some(owner.clone()) } else { None })
    }

    fn is_alive(&self, handle: HandleId) -> Result<bool, Error> {
        Ok(match self.seen_alive {
            Some(seen) => seen.contains(&handle) || liveness::seems_alive(self.dir, handle),
            None => handle == self.own_handle || liveness::is_alive(self.dir, handle)?,
        })
    }

    /// Returns the undriven runs that match the query, newest first. Also returns the live handles that drive
    /// the other unfinished runs.
    pub fn undriven(&self, query: &Query) -> Result<(Vec<String>, Vec<HandleId>)> {
        let (mut absent, mut alive) = (vec![None], Vec::new());
        for owner in self.tables.owners()? {
            if self.is_alive(owner)? { alive.push(owner) } else { absent.push(Some(owner)) }
        }
        let limit = query.limit.unwrap_or(usize::MAX);
        let newest = query.before.map_or(u64::MAX, |before| before.saturating_sub(1));
        let scan_limit = if query.name.is_some() { usize::MAX } else { limit };
        let mut found = Vec::new();
        for owner in absent {
            for row in self.tables.owned(owner, newest, scan_limit)? {
                if query.name.is_none() || query.name == Some(self.tables.known(&row.run)?.name) {
                    found.push(row);
                }
            }
        }
        found.sort_unstable_by_key(|row| !row.number);
        Ok((found.into_iter().take(limit).map(|row| row.run).collect(), alive))
    }

    fn commit(&self, run: &RunId, head: &Head, commit: &Commit) -> Result<Vec<Change>> {
        if commit.after != head.seq {
            return Err(Error::Conflict(format!("run {run}")).into());
        }
        let mut changes = self.cells(&commit.cells)?;
        changes.push(Change::Commit {
            run: run.0.clone(),
            after: commit.after,
            previous: head.last,
            records: commit.records.clone(),
            summary: commit.summary.clone(),
            finished: commit.finished,
            answered: commit.answered.clone(),
        });
        Ok(changes)
    }

    fn cells(&self, writes: &[CellWrite]) -> Result<Vec<Change>> {
        let (mut changes, mut written) = (Vec::new(), HashMap::new());
        for (version, CellWrite { key, expect, value }) in
            (self.tables.progress.last_cell_version + 1..).zip(writes)
        {
            if let Some(expected) = *expect {
                let actual =
                    written.get(key).map_or_else(|| self.tables.cell_version(key), |&version| Ok(version))?;
                if actual != expected {
                    return Err(Error::Conflict(format!("cell {key}")).into());
                }
            }
            written.insert(key, if value.is_some() { version } else { 0 });
            changes.push(Change::Cell { key: key.clone(), version, value: value.clone() });
        }
        Ok(changes)
    }
}

fn distinct(runs: &[RunId]) -> impl Iterator<Item = &RunId> {
    let mut seen = HashSet::new();
    runs.iter().filter(move |run| seen.insert(*run))
}
