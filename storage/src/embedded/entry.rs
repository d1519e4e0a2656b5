//! The entries of the log, in formats 1 and 2. These names are stored on disk, so changing one needs a new format.
//!
//! Entries record outcomes, such as the new epoch or version, so replay makes no decisions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::position::Position;
use crate::Bytes;

/// The random name of one open store handle.
pub type HandleId = u64;

/// The changes that one call made.
#[derive(Serialize, Deserialize)]
pub struct LogEntry {
    /// Set for a client's call, because the client may send the same call again to the next writer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    pub changes: Vec<Change>,
}

/// Identifies a call, so that the call takes effect once however often it is sent.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    pub handle: HandleId,
    pub call: u64,
    /// The handle will not resend any call with a lower number than this.
    pub oldest: u64,
}

/// The handle that holds a lease.
#[derive(Clone, Serialize, Deserialize)]
pub struct Owner {
    pub handle: HandleId,
    pub driver: String,
}

/// The results of a handle's writes, which are kept for as long as the handle might resend them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Receipts {
    pub oldest: u64,
    /// For each call, the epoch or message id that it was given, or 0.
    pub given: BTreeMap<u64, u64>,
}

/// One change in an entry. An entry's changes concern at most one run, or else are all prunes. If an entry
/// has a commit, that is its last change.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Create {
        run: String,
        name: String,
        number: u64,
    },
    Lease {
        run: String,
        epoch: u64,
        /// `None` ends the lease.
        owner: Option<Owner>,
    },
    Commit {
        run: String,
        after: u64,
        /// The position of the run's previous entry that has records.
        previous: Option<Position>,
        records: Vec<Bytes>,
        summary: Bytes,
        finished: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        answered: Vec<u64>,
    },
    Message {
        run: String,
        id: u64,
        body: Bytes,
    },
    Cell {
        key: String,
        version: u64,
        /// `None` removes the cell.
        value: Option<Bytes>,
    },
    /// Deletes the run and keeps its id taken. After compaction, this change is all that is left of the run.
    Prune {
        run: String,
        /// Identifies the prune call, so that the call gets the same answer if it is sent again.
        token: u64,
    },
    /// Drops the run's records up to and including `through`. A run without records goes on from there.
    Trim {
        run: String,
        through: u64,
    },
    /// Ends a copied log. It carries the counters and receipts that would be lost with the entries that were
    /// left out.
    Counters {
        last_run: u64,
        last_cell_version: u64,
        receipts: BTreeMap<HandleId, Receipts>,
    },
}
