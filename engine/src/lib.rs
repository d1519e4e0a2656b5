//! The event-sourced engine of rollbook, for kinds of run of your own.
//!
//! A [`Workflow`] is a pure state machine. With the `runtime` feature, the module `runtime` drives one on tokio
//! against a store of `rollbook-storage`: it commits each decision, and only then starts the work.
//! `examples/rebalance` is a whole program.
//!
//! The items in this documentation follow semantic versioning. The hidden module `internal` serves the
//! `rollbook` program, and may change in any release.

mod address;
mod core;
mod dispatcher;
mod entry;
#[doc(hidden)]
pub mod internal;
mod queue;
#[cfg(feature = "runtime")]
pub mod runtime;
mod workflow;

pub use rollbook_time::{Period, PeriodError, Retry, Time};

pub use self::{
    address::{Address, Segment},
    core::{Core, CoreError, Open},
    entry::{Actor, Entry, Intent, LockRequest, Presence, Role},
    workflow::{
        Activity, CheckedNote, Conclusion, Decision, Ending, IllegalEvent, Moment, Note, Refusal, Standing,
        Workflow,
    },
};
