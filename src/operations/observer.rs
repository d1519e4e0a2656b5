//! Observers of a run, and the roles that this process can have in it.

use crate::prelude::*;

/// Receives a run's events as they are committed.
pub trait Observer: Send + Sync {
    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]);
    fn remark(&self, _text: &str) {}

    /// Called when this process stops driving the run.
    fn left(&self, _run: &RunId) {}

    /// True if the process keeps driving a run that has ended until its last notification is delivered.
    fn stays_for_notifications(&self) -> bool {
        false
    }

    /// True if the observer also receives the events of a run that its own run supersedes. This process then drives
    /// that run if no other does.
    fn observes_superseded(&self) -> bool {
        false
    }
}

/// How this process takes part in a run.
pub enum Role {
    /// The process has just created the run, and has its lease.
    Creator(Session<Run>),
    /// The process drives the run whenever no other process does.
    Driver,
    /// The process never drives the run.
    Follower,
    /// The process never drives the run, and leaves once the looping run has converged or cannot.
    UntilConverged,
}

/// Shows nothing.
pub struct Silent;

impl Observer for Silent {
    fn committed(&self, _: &Core<Run>, _: &[Entry<Event>]) {}
}
