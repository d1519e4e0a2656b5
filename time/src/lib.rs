//! Durations and the retry policy. Use them through `rollbook-engine`, which re-exports everything here.
//!
//! They have their own crate because both the engine and the stores below it need them.

mod period;
mod retry;

pub use self::{
    period::{Period, PeriodError, Time},
    retry::Retry,
};
