//! What a store can refuse or fail at.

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
    /// A live lease is in the way.
    #[error("run {run} is driven by {driver}")]
    Driven {
        /// The run that was asked for.
        run: RunId,
        /// The process that has it.
        driver: String,
    },
    /// The lease has ended. Nothing was written.
    #[error("the lease on run {0} has ended")]
    Fenced(RunId),
    /// A sequence number or a cell's version was not the expected one. Nothing was written.
    #[error("{0} changed in the meantime")]
    Conflict(String),
    /// The store was out of reach for now. A write may or may not have landed.
    #[error("the store is out of reach: {0}")]
    Unreachable(String),
    /// The store cannot be used until a person acts: damage, a newer format, a failed disk.
    #[error("{0}")]
    Unusable(String),
}
