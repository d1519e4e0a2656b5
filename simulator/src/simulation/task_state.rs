//! The states of a task that a process has started.

use rollbook_engine::LockRequest;

use super::permits::Asking;
use crate::prelude::*;

pub enum TaskState {
    Queued(LockRequest),
    Reading(Box<ReadTask>),
    Asking(Box<Asking>),
    /// The task waits for the system clock to show this time.
    Alarm(Time),
    /// The task waits for the change with this ticket.
    Changing(String),
    /// The task has ended, and its result is on the way to the process.
    Ended(Ending<Outcome>),
    Done,
}

pub struct ReadTask {
    pub info: TaskInfo,
    pub effect: EffectRequest,
    pub began: Time,
    /// How many good polls there have been in a row, and since when.
    pub good: Option<(u32, Time)>,
    /// True if every poll of the gate is to fail.
    pub must_fail: bool,
}
