//! Encodes writes as arguments of the SQL function `rollbook.write`, and decodes its answers.

use std::collections::BTreeMap;

use tokio_postgres::types::ToSql;

use super::link::signed;
use super::news::Topic;
use crate::{Bytes, CellWrite, Commit, Error, RunId};

pub const STATEMENT: &str = "SELECT rollbook.write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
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

pub struct Write {
    pub kind: Kind,
    pub run: RunId,
    /// The id of the process that takes a lease or leaves, or else the epoch of the lease that the write
    /// uses.
    pub token: i64,
    name: String,
    /// For `Send`, the message's body is in the commit's `summary` field.
    commit: Commit,
}

/// The outcome of a write that did not fail.
pub enum Answer {
    /// The write was applied. The number is the new epoch or message id, if the write creates one.
    Done(u64),
    /// A release was applied, and has left an unfinished run without a driver.
    Deserted,
    /// The process that asked for a lease has lost its row in the database, and must register again.
    Lapsed,
}

impl Write {
    pub fn new(kind: Kind, run: &RunId, token: i64) -> Write {
        Write { kind, run: run.clone(), token, name: String::new(), commit: Commit::default() }
    }

    /// A write that concerns no run.
    pub fn apart(kind: Kind, token: i64) -> Write {
        Write::new(kind, &RunId(String::new()), token)
    }

    pub fn named(self, name: &str) -> Write {
        Write { name: name.to_owned(), ..self }
    }

    pub fn with(self, commit: Commit) -> Write {
        Write { commit: Commit { cells: merged(commit.cells), ..commit }, ..self }
    }

    pub fn size(&self) -> usize {
        let Commit { records, summary, cells, .. } = &self.commit;
        let cell = |cell: &CellWrite| cell.key.len() + cell.value.as_ref().map_or(0, |value| value.len());
        records.iter().chain([summary]).map(|bytes| bytes.len()).chain(cells.iter().map(cell)).sum()
    }

    pub fn answer(&self, said: &str) -> Result<Answer, Error> {
        let (word, detail) = said.split_once(' ').unwrap_or((said, "0"));
        let (run, number) = (self.run.clone(), detail.parse::<u64>().ok());
        let cell = number.and_then(|place| self.commit.cells.get(usize::try_from(place).ok()?));
        Err(match (word, number, cell) {
            ("done", Some(number), _) => return Ok(Answer::Done(number)),
            ("deserted", ..) => return Ok(Answer::Deserted),
            ("lapsed", ..) => return Ok(Answer::Lapsed),
            ("exists", ..) => Error::Exists(run),
            ("unknown", ..) => Error::NoRun(run),
            ("pruned", ..) => Error::Pruned(run),
            ("driven", ..) => Error::Driven { run, driver: detail.to_owned() },
            ("fenced", ..) => Error::Fenced(run),
            ("moved", ..) => Error::Conflict(format!("run {run}")),
            ("stale", _, Some(cell)) => Error::Conflict(format!("cell {}", cell.key)),
            _ => Error::Unusable(format!("the database answered a write with `{said}`")),
        })
    }

    /// The topics that the write has changed, given its outcome.
    pub fn topics(&self, answer: &Answer) -> Vec<Topic> {
        let mut topics = match (answer, self.kind) {
            (Answer::Lapsed, _) => return Vec::new(),
            (Answer::Deserted, _) => vec![Topic::run(&self.run), Topic::UNDRIVEN],
            (_, Kind::Create | Kind::Cells) => Vec::new(),
            (_, Kind::Acquire | Kind::Release | Kind::Append) => vec![Topic::run(&self.run)],
            (_, Kind::Send) => vec![Topic::mail(&self.run)],
            (_, Kind::Prune) => vec![Topic::run(&self.run), Topic::mail(&self.run)],
            (_, Kind::Leave) => vec![Topic::ANYTHING],
        };
        topics.extend(self.commit.cells.iter().map(|cell| Topic::cell(&cell.key)));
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
    pub fn push(&mut self, Write { kind, run, token, name, commit }: &'a Write) {
        self.kinds.push(match kind {
            Kind::Create => "create",
            Kind::Acquire => "acquire",
            Kind::Release => "release",
            Kind::Append => "append",
            Kind::Send => "send",
            Kind::Cells => "cells",
            Kind::Prune => "prune",
            Kind::Leave => "leave",
        });
        let (place, mut seq) = (self.kinds.len() as i32, signed(commit.after));
        self.ids.push(if matches!(kind, Kind::Cells | Kind::Leave) { None } else { Some(run.0.as_bytes()) });
        self.names.push(name.as_bytes());
        self.tokens.push(*token);
        self.afters.push(seq);
        self.bodies.push(&commit.summary);
        self.finishes.push(commit.finished);
        for record in &commit.records {
            seq = seq.saturating_add(1);
            self.record_writes.push(place);
            self.record_seqs.push(seq);
            self.record_bodies.push(record);
        }
        self.heads.push(seq);
        for &id in &commit.answered {
            self.answered_writes.push(place);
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
