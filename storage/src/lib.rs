//! Where the runs of `rollbook-engine` are kept: a [`Store`] in a [folder](Embedded) or in [PostgreSQL](Postgres).
//!
//! The items in this documentation follow semantic versioning. The hidden module `internal` serves the engine
//! and the `rollbook` program, and may change in any release.

mod embedded;
mod error;
#[doc(hidden)]
pub mod export;
mod postgres;
mod run_id;
mod store;
mod tenure;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::{
    embedded::Embedded,
    error::Error,
    postgres::{BadTarget, Postgres, Target},
    run_id::RunId,
    store::{Query, RunInfo, Store},
};
#[doc(hidden)]
pub use self::{
    embedded::{Damage, Findings, Loss},
    postgres::without_password,
    store::{Bytes, Cell, CellWrite, Commit, Lease, Message, Picture, Snapshot, Until},
    tenure::Tenure,
};

/// Locks a mutex, even if a thread has panicked while holding it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
