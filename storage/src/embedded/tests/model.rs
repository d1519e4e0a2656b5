//! A model of a store's contents as plain maps, and random writes with their expected results.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::embedded::call::{Read, Reply, Write};
use crate::embedded::entry::{HandleId, Owner};
use crate::embedded::state::State;
use crate::embedded::state_error::StateError;
use crate::{Bytes, CellWrite, Commit, Lease, Query, RunId};

/// The handle that makes every write. No live process has this handle, so its leases block nobody.
pub const CALLER: HandleId = 7;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model {
    pub runs: BTreeMap<String, Run>,
    pub pruned: BTreeSet<String>,
    pub cells: BTreeMap<String, (u64, Bytes)>,
    last_run: u64,
    last_version: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    number: u64,
    pub trimmed: u64,
    /// The records that have not been trimmed.
    pub records: Vec<Bytes>,
    summary: Bytes,
    pub finished: bool,
    epoch: u64,
    is_leased: bool,
    inbox: BTreeMap<u64, Bytes>,
    last_message: u64,
}

impl Run {
    pub fn head(&self) -> u64 {
        self.trimmed + self.records.len() as u64
    }
}

fn bytes(random: &mut SmallRng) -> Bytes {
    let length = if random.random_ratio(1, 12) { 700 } else { 30 };
    vec![random.random(); random.random_range(0..length)].into()
}

pub fn records(state: &mut State, run: &str) -> Result<Vec<Bytes>, StateError> {
    let (mut all, trimmed) = (Vec::new(), state.rules().head(&RunId(run.into()))?.trimmed);
    loop {
        match state.read(&Read::Records { run: RunId(run.into()), after: trimmed + all.len() as u64 })? {
            Reply::Records(page) if !page.is_empty() => all.extend(page),
            _ => return Ok(all),
        }
    }
}

impl Model {
    pub fn of(state: &mut State) -> Result<Self, StateError> {
        let tables = state.rules().tables;
        let mut model = Self {
            runs: BTreeMap::new(),
            pruned: tables.all_pruned()?.into_iter().map(|pruned| pruned.run).collect(),
            cells: tables.cells("")?.into_iter().map(|cell| (cell.key, (cell.version, cell.value))).collect(),
            last_run: tables.progress.last_run,
            last_version: tables.progress.last_cell_version,
        };
        let unfinished = tables.runs(&Query { unfinished: true, ..Query::default() })?;
        for id in tables.runs(&Query::default())? {
            let (records, tables) = (records(state, &id)?, state.rules().tables);
            let head = tables.known(&id)?;
            assert_eq!(head.seq, head.trimmed + records.len() as u64, "{id}");
            assert_eq!(head.finished, !unfinished.contains(&id), "{id}");
            let run = Run {
                inbox: tables
                    .messages(&head, 0, usize::MAX)?
                    .into_iter()
                    .map(|it| (it.id, it.body))
                    .collect(),
                records,
                trimmed: head.trimmed,
                number: head.number,
                finished: head.finished,
                epoch: head.epoch,
                is_leased: head.owner.is_some(),
                last_message: head.last_message,
                summary: head.summary,
            };
            model.runs.insert(id, run);
        }
        Ok(model)
    }

    /// Generates a write and applies it to the model. Also returns whether the store should accept it.
    pub fn write(&mut self, random: &mut SmallRng) -> (Write, bool) {
        let owner = Owner { handle: CALLER, driver: "test".into() };
        let taken = self.pruned.first().filter(|_| random.random_ratio(1, 30)).cloned();
        let known = self.runs.keys().nth(random.random_range(0..=self.runs.len())).cloned();
        let Some(id) = known.filter(|_| taken.is_none()) else {
            let id = taken.clone().unwrap_or(format!("run-{}", self.last_run + 1));
            let mut first = Commit::default();
            if taken.is_none() {
                self.last_run += 1;
                self.runs.insert(
                    id.clone(),
                    Run { number: self.last_run, epoch: 1, is_leased: true, ..Run::default() },
                );
                first = self.commit(&id, random);
            }
            return (Write::Create { run: RunId(id), name: "name".into(), first, owner }, taken.is_none());
        };
        let run = self.runs.get_mut(&id).unwrap();
        let lease = Lease { run: RunId(id.clone()), epoch: run.epoch };
        let write = match random.random_range(0..15) {
            0 => {
                let stale = Commit { after: run.head() + 1, ..Commit::default() };
                return (Write::Append(lease, stale), false);
            }
            1 => {
                let body = bytes(random);
                run.last_message += 1;
                run.inbox.insert(run.last_message, body.clone());
                Write::Send(lease.run, body)
            }
            2 => Write::Cells(self.cells(random)),
            3 => {
                run.is_leased = false;
                Write::Release(lease)
            }
            4 => {
                let runs: Vec<_> = self.runs.keys().filter(|_| random.random()).cloned().collect();
                let gone = self.runs.extract_if(.., |id, run| run.finished && runs.contains(id));
                self.pruned.extend(gone.map(|(id, _)| id));
                Write::Prune { runs: runs.into_iter().map(RunId).collect(), token: random.random() }
            }
            5 => {
                let dropped = random.random_range(0..run.records.len());
                run.records.drain(..dropped);
                run.trimmed += dropped as u64;
                Write::Trim { run: lease.run, through: run.trimmed }
            }
            _ if run.is_leased => Write::Append(lease, self.commit(&id, random)),
            _ => {
                run.epoch += 1;
                run.is_leased = true;
                Write::Acquire { run: lease.run, owner }
            }
        };
        (write, true)
    }

    fn commit(&mut self, id: &str, random: &mut SmallRng) -> Commit {
        let (cells, run) = (self.cells(random), self.runs.get_mut(id).unwrap());
        let commit = Commit {
            after: run.head(),
            records: (0..random.random_range(1..4)).map(|_| bytes(random)).collect(),
            summary: bytes(random),
            finished: random.random_ratio(2, 5),
            answered: run.inbox.extract_if(.., |_, _| random.random()).map(|(id, _)| id).collect(),
            cells,
        };
        run.records.extend(commit.records.clone());
        run.summary = commit.summary.clone();
        run.finished = commit.finished;
        commit
    }

    fn cells(&mut self, random: &mut SmallRng) -> Vec<CellWrite> {
        let count = random.random_range(0..3);
        let write = |_| {
            let key = format!("cell-{}", random.random_range(0..5));
            let value = random.random_ratio(2, 3).then(|| bytes(random));
            self.last_version += 1;
            let before = match &value {
                Some(value) => self.cells.insert(key.clone(), (self.last_version, value.clone())),
                None => self.cells.remove(&key),
            };
            CellWrite { key, expect: Some(before.map_or(0, |(version, _)| version)), value }
        };
        (0..count).map(write).collect()
    }
}
