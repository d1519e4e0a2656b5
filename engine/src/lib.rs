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
mod entry;
mod pilot;
mod queue;
mod retry;
#[cfg(feature = "runtime")]
pub mod runtime;
mod time;
mod workflow;

pub use self::{
    address::{Address, Segment},
    core::{Core, CoreError, Open},
    entry::{Actor, Entry, Intent, LockRequest, Presence, Role},
    retry::Retry,
    time::{Period, PeriodError, Time},
    workflow::{
        Activity, Conclusion, Decision, Ending, IllegalEvent, Moment, Note, Refusal, Standing, Workflow,
    },
};
// The simulator drives a core without the runtime.
#[doc(hidden)]
pub use self::{
    core::{Batch, Shared},
    pilot::{Landing, Order, Pilot, Task},
    queue::{Turn, Waiter},
};
