//! Encodes writes as arguments of the SQL function `rollbook.write`, and decodes its answers.

use std::collections::BTreeMap;

use tokio_postgres::types::ToSql;

use super::notifications::TopicHash;
use super::pool::signed;
use crate::{Bytes, CellWrite, Commit, Error, RunId};

pub const STATEMENT: &str = "SELECT rollbook.write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteKind {
    Create,
    Acquire,
    Release,
    Append,
    Send,
    Cells,
    Prune,
    /// Ends all the leases of a process.
    Leave,
}

pub struct BatchWrite {
    pub kind: WriteKind,
    pub run: RunId,
    /// The id of the process that takes a lease or leaves, or else the epoch of the lease that the write
    /// uses.
    pub token: i64,
    name: String,
    /// For `Send`, the message's body is in the commit's `summary` field.
    commit: Commit,
}

/// The outcome of a write that did not fail.
pub enum WriteOutcome {
    /// The write was applied. The number is the new epoch or message id, if the write creates one.
    Done(u64),
    /// A release was applied, and has left an unfinished run without a driver.
    LeftUndriven,
    /// The process that asked for a lease has lost its row in the database, and must register again.
    IdentityExpired,
}

impl BatchWrite {
    pub fn new(kind: WriteKind, run: &RunId, token: i64) -> Self {
        Self { kind, run: run.clone(), token, name: String::new(), commit: Commit::default() }
    }

    /// A write that concerns no run.
    pub fn without_run(kind: WriteKind, token: i64) -> Self {
        Self::new(kind, &RunId(String::new()), token)
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn with(self, commit: Commit) -> Self {
        Self { commit: Commit { cells: merged(commit.cells), ..commit }, ..self }
    }

    pub fn size(&self) -> usize {
        let Commit { records, summary, cells, .. } = &self.commit;
        let cell = |cell: &CellWrite| cell.key.len() + cell.value.as_ref().map_or(0, |value| value.len());
        records.iter().chain([summary]).map(|bytes| bytes.len()).chain(cells.iter().map(cell)).sum()
    }

    pub fn answer(&self, response: &str) -> Result<WriteOutcome, Error> {
        let (word, detail) = response.split_once(' ').unwrap_or((response, "0"));
        let (run, number) = (self.run.clone(), detail.parse::<u64>().ok());
        let cell = number.and_then(|index| self.commit.cells.get(usize::try_from(index).ok()?));
        Err(match (word, number, cell) {
            ("done", Some(number), _) => return Ok(WriteOutcome::Done(number)),
            ("deserted", ..) => return Ok(WriteOutcome::LeftUndriven),
            ("lapsed", ..) => return Ok(WriteOutcome::IdentityExpired),
            ("exists", ..) => Error::Exists(run),
            ("unknown", ..) => Error::NoRun(run),
            ("pruned", ..) => Error::Pruned(run),
            ("driven", ..) => Error::Driven { run, driver: detail.to_owned() },
            ("fenced", ..) => Error::Fenced(run),
            ("moved", ..) => Error::Conflict(format!("run {run}")),
            ("stale", _, Some(cell)) => Error::Conflict(format!("cell {}", cell.key)),
            _ => Error::Unusable(format!("the database answered a write with `{response}`")),
        })
    }

    /// The topics that the write has changed, given its outcome.
    pub fn topics(&self, answer: &WriteOutcome) -> Vec<TopicHash> {
        let mut topics = match (answer, self.kind) {
            (WriteOutcome::IdentityExpired, _) => return Vec::new(),
            (WriteOutcome::LeftUndriven, _) => vec![TopicHash::run(&self.run), TopicHash::UNDRIVEN],
            (_, WriteKind::Create | WriteKind::Cells) => Vec::new(),
            (_, WriteKind::Acquire | WriteKind::Release | WriteKind::Append) => {
                vec![TopicHash::run(&self.run)]
            }
            (_, WriteKind::Send) => vec![TopicHash::inbox(&self.run)],
            (_, WriteKind::Prune) => vec![TopicHash::run(&self.run), TopicHash::inbox(&self.run)],
            (_, WriteKind::Leave) => vec![TopicHash::ANYTHING],
        };
        topics.extend(self.commit.cells.iter().map(|cell| TopicHash::cell(&cell.key)));
        topics
    }
}

/// Merges the writes to each key into one that has the same effect.
fn merged(writes: Vec<CellWrite>) -> Vec<CellWrite> {
    let mut merged: BTreeMap<String, CellWrite> = BTreeMap::new();
    for write in writes {
        let Some(earlier) = merged.get_mut(&write.key) else {
            merged.insert(write.key.clone(), write);
            continue;
        };
        // The caller cannot know the version that the earlier write creates, so any expectation must fail.
        // The exception is to expect an absent cell after a removal.
        if write.expect.is_some_and(|version| version != 0 || earlier.value.is_some()) {
            earlier.expect = Some(u64::MAX);
        }
        earlier.value = write.value;
    }
    merged.into_values().collect()
}

/// The array arguments of `rollbook.write`.
#[derive(Default)]
pub struct Batch<'a> {
    kinds: Vec<&'static str>,
    ids: Vec<Option<&'a [u8]>>,
    names: Vec<&'a [u8]>,
    tokens: Vec<i64>,
    afters: Vec<i64>,
    heads: Vec<i64>,
    bodies: Vec<&'a [u8]>,
    finishes: Vec<bool>,
    cell_ends: Vec<i32>,
    record_writes: Vec<i32>,
    record_seqs: Vec<i64>,
    record_bodies: Vec<&'a [u8]>,
    answered_writes: Vec<i32>,
    answered_ids: Vec<i64>,
    cell_keys: Vec<&'a [u8]>,
    cell_expects: Vec<Option<i64>>,
    cell_values: Vec<Option<&'a [u8]>>,
}

impl<'a> Batch<'a> {
    pub fn push(&mut self, BatchWrite { kind, run, token, name, commit }: &'a BatchWrite) {
        self.kinds.push(match kind {
            WriteKind::Create => "create",
            WriteKind::Acquire => "acquire",
            WriteKind::Release => "release",
            WriteKind::Append => "append",
            WriteKind::Send => "send",
            WriteKind::Cells => "cells",
            WriteKind::Prune => "prune",
            WriteKind::Leave => "leave",
        });
        let (index, mut seq) = (self.kinds.len() as i32, signed(commit.after));
        let has_no_run = matches!(kind, WriteKind::Cells | WriteKind::Leave);
        self.ids.push(if has_no_run { None } else { Some(run.0.as_bytes()) });
        self.names.push(name.as_bytes());
        self.tokens.push(*token);
        self.afters.push(seq);
        self.bodies.push(&commit.summary);
        self.finishes.push(commit.finished);
        for record in &commit.records {
            seq = seq.saturating_add(1);
            self.record_writes.push(index);
            self.record_seqs.push(seq);
            self.record_bodies.push(record);
        }
        self.heads.push(seq);
        for &id in &commit.answered {
            self.answered_writes.push(index);
            self.answered_ids.push(signed(id));
        }
        for CellWrite { key, expect, value } in &commit.cells {
            self.cell_keys.push(key.as_bytes());
            self.cell_expects.push(expect.map(signed));
            self.cell_values.push(value.as_ref().map(|value: &Bytes| &value[..]));
        }
        self.cell_ends.push(self.cell_keys.len() as i32);
    }

    pub fn arrays(&self) -> [&(dyn ToSql + Sync); 17] {
        [
            &self.kinds,
            &self.ids,
            &self.names,
            &self.tokens,
            &self.afters,
            &self.heads,
            &self.bodies,
            &self.finishes,
            &self.cell_ends,
            &self.record_writes,
            &self.record_seqs,
            &self.record_bodies,
            &self.answered_writes,
            &self.answered_ids,
            &self.cell_keys,
            &self.cell_expects,
            &self.cell_values,
        ]
    }
}
