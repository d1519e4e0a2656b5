//! Where the runs of `rollbook-engine` are kept: a [`Store`] in a [folder](Embedded) or in [PostgreSQL](Postgres).
//!
//! The items in this documentation follow semantic versioning. The hidden module `internal` serves the engine
//! and the `rollbook` program, and may change in any release.

mod embedded;
mod error;
mod export;
#[doc(hidden)]
pub mod internal;
mod lease_guard;
mod postgres;
mod run_id;
mod store;

use std::sync::{Mutex, MutexGuard, PoisonError};

use self::internal::{
    Backend, Bytes, Cell, CellWrite, Commit, Contents, Lease, LeaseGuard, Message, Snapshot, Until,
};
pub use self::{
    embedded::Embedded,
    error::Error,
    postgres::{BadTarget, Postgres, Target},
    run_id::RunId,
    store::{Query, RunInfo, Store},
};

/// Locks a mutex, even if a thread has panicked while holding it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
