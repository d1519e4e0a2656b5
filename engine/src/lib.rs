//! The event-sourced core of rollbook.
//!
//! A [`Workflow`] is a pure state machine. A [`Core`] feeds it events, asks it for decisions and hands
//! out a [`Batch`] to commit, after which a [`Pilot`] says what to start and stop. With the `runtime` feature,
//! [`runtime`] does that on tokio against a store.

mod address;
mod core;
mod entry;
mod pilot;
mod queue;
mod retry;
#[cfg(feature = "runtime")]
pub mod runtime;
mod schedule;
mod time;
mod workflow;

pub use address::{Address, Segment};
pub use entry::{Actor, Entry, Intent, LockRequest, Presence, Role};
pub use pilot::{Landing, Order, Pilot, Task};
pub use queue::{Turn, Waiter};
pub use retry::Retry;
pub use schedule::{Cycle, Dag, Node, Schedule};
pub use time::{Period, PeriodError, Time};
pub use workflow::{
    Activity, Conclusion, Decision, Ending, IllegalEvent, Moment, Note, Refusal, Standing, Workflow,
};

pub use crate::core::{Batch, Core, CoreError, Open, Shared};
