//! Each event in words, for a history.

use rollbook_engine::internal::PeriodExt;

use super::events::FleetEvent;
use crate::prelude::*;

/// A family of events that a history can show.
pub trait Describe {
    /// What happened, in words that follow the member and the step.
    fn describe(&self) -> Description;

    /// What a command printed, if the event carries that.
    fn output(&self) -> Option<&Output> {
        None
    }

    /// True if the event is the plan of a rollback.
    fn begins_rollback(&self) -> bool {
        false
    }

    /// How much the event matters at this address, unless it is routine.
    fn weight(&self, _at: &Address) -> Weight {
        Weight::News
    }
}

/// An event in words. `Routine` marks bookkeeping, which matters least to someone who watches the run.
pub enum Description {
    News(String),
    Routine(&'static str),
}

pub fn news(message: impl Into<String>) -> Description {
    Description::News(message.into())
}

pub fn moment(time: &Time) -> impl std::fmt::Display {
    time.format("%Y-%m-%d %H:%M:%S UTC")
}

impl Describe for RunEvent {
    /// The end of a child is routine, because its step reports that too.
    fn weight(&self, at: &Address) -> Weight {
        let is_end = matches!(self, Self::Succeeded {} | Self::Failed { .. } | Self::Cancelled {});
        if is_end && !at.0.is_empty() || *self == (Self::Outdated {}) {
            Weight::Routine
        } else {
            Weight::News
        }
    }
    fn describe(&self) -> Description {
        news(match self {
            Self::Created(submission) => {
                let freeze = if submission.breaks_freeze { ", ignoring any freeze" } else { "" };
                format!("created: {} {}{freeze}", submission.definition.kind(), submission.definition.name)
            }
            Self::Started { lacking: Some(lacking), .. } | Self::Resumed { lacking: Some(lacking), .. } => {
                format!("cannot continue: {lacking}")
            }
            Self::Started { accounts, .. } | Self::Resumed { accounts, .. } => {
                let verb = if matches!(self, Self::Started { .. }) { "started" } else { "resumed" };
                accounts.iter().fold(verb.into(), |words, (_, account)| format!("{words}, on AWS {account}"))
            }
            Self::Redefined(next) if next.purpose.destroys() => "removing what it owns".into(),
            Self::Redefined(next) if next.breaks_freeze => {
                "given a new definition, ignoring any freeze".into()
            }
            Self::BreakingFreeze {} => "ignoring the freezes that are now in force".into(),
            Self::Outdated {} => "permits or freezes have changed, and are read again".into(),
            Self::Redefined(_) => "given a new definition".into(),
            Self::ClockStepped { offset_millis } => {
                let offset =
                    rollbook_engine::Period::seconds((offset_millis.unsigned_abs() + 500) / 1000).rounded();
                let side = if *offset_millis < 0 { "behind" } else { "ahead of" };
                format!(
                    "the system clock was set, and is {offset} {side} the times in this \
                     history; timers are not affected"
                )
            }
            Self::Renewed {} => "continuing with the new definition".into(),
            Self::Checkpoint(_) => return Description::Routine("checkpoint: earlier events may be pruned"),
            Self::Imported {} => "imported; waiting to be resumed".into(),
            Self::Paused {} => "paused".into(),
            Self::Unpaused {} => "no longer paused".into(),
            Self::Moved { folder } => format!("moved to {folder}"),
            Self::Cancelling { gently: true } => "cancelling once the members under way have finished".into(),
            Self::Cancelling { gently: false } => "cancelling".into(),
            Self::Failing { cause } => format!("failing: {cause}"),
            Self::RollingBack { cause: Some(cause), .. } => format!("rolling back: {cause}"),
            Self::RollingBack { cause: None, .. } => "rolling back".into(),
            Self::IgnoringWindows {} => "the rollback no longer waits for windows".into(),
            Self::Succeeded {} => "succeeded".into(),
            Self::Failed { .. } => "failed".into(),
            Self::Cancelled {} => "cancelled".into(),
            Self::RolledBack {} => "rolled back".into(),
            Self::SetAside(aside) => format!("set aside: it {}", aside.cause),
            Self::Dropped {} => "abandoned; its outcome is unknown".into(),
            Self::Freed { lock } => format!("unlocked {lock}"),
            Self::WrittenOff { state } => format!("closed as {state}, after being set aside"),
            Self::Refused { cause } => format!("a request was refused: {cause}"),
        })
    }
}

impl Describe for FleetEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Wanted { .. } => Description::Routine("asking for the fleet's lock"),
            Self::Busy { holder } => news(format!("the fleet is locked by run {holder}; waiting")),
            Self::Locked { .. } => Description::Routine("fleet locked"),
            Self::Claimed { .. } => Description::Routine("fleet marked as changed by this run"),
            Self::Unclaimed {} => Description::Routine("fleet no longer marked as changed by this run"),
            Self::Refused { cause } => news(format!("the fleet cannot be locked: {cause}")),
            Self::Overtaken { run } => news(format!(
                "run {run} was submitted later, and has changed the fleet; waiting for a person"
            )),
            Self::Approved { run, .. } => {
                news(format!("approved to continue, although run {run} has changed the fleet"))
            }
            Self::Unlocked {} => Description::Routine("fleet unlocked"),
        }
    }
}
