//! The event-sourced core of rollbook.

mod retry;
mod schedule;
mod time;

pub use retry::Retry;
pub use schedule::{Cycle, Dag, Node, Schedule};
pub use time::{Period, PeriodError, Time};
