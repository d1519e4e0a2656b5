//! The errors of a store.

use serde::{Deserialize, Serialize};

use crate::RunId;

/// Why a store operation did not happen, or may not have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The id is taken.
    #[error("run {0} already exists")]
    Exists(RunId),
    /// No run has this id.
    #[error("no run has the id {0}")]
    NoRun(RunId),
    /// The run was dropped from the store. Its id stays taken.
    #[error("run {0} has ended and was pruned from the store")]
    Pruned(RunId),
    /// A read asked for records that were dropped from the start of a run's history.
    #[error("the events of run {run} up to {through} were pruned from the store")]
    Trimmed {
        /// The run that was read.
        run: RunId,
        /// The sequence number of the last record that was dropped.
        through: u64,
    },
    /// Another handle holds a live lease on the run.
    #[error("another rollbook process is running {run}: {driver}")]
    Driven {
        /// The run that was asked for.
        run: RunId,
        /// The process that holds the lease.
        driver: String,
    },
    /// The lease has ended. Nothing was written.
    #[error("this process has lost its lease on run {0}, so another may be running it")]
    Fenced(RunId),
    /// A sequence number or a cell's version was not the expected one. Nothing was written.
    #[error("{0} changed in the meantime")]
    Conflict(String),
    /// The store is temporarily unreachable. A write may or may not have been applied.
    #[error("the store is out of reach: {0}")]
    Unreachable(String),
    /// The store cannot be used until a person acts, for example because of damage, a newer format or a
    /// failed disk.
    #[error("{0}")]
    Unusable(String),
}
