//! Each event in words, for a history.

use rollbook_engine::Time;
use rollbook_engine::internal::PeriodExt;

use super::{Event, RunEvent, events::FleetEvent, notifications::of_notice, some_of};
use crate::{
    kinds::{
        group::of_group,
        instance_group::of_provisioning,
        node_group::of_node_group,
        rolling_update::ListingEvent,
        schedule::of_schedule,
        sync::{of_entry, of_sync},
    },
    rollout::{CanaryEvent, RolloutEvent, SurveyEvent, WindowEvent, of_member},
    steps::{GraphEvent, JobKind, of_job},
};

pub enum Said {
    News(String),
    Routine(&'static str),
}

pub fn news(message: impl Into<String>) -> Said {
    Said::News(message.into())
}

pub fn moment(time: &Time) -> impl std::fmt::Display {
    time.format("%Y-%m-%d %H:%M:%S UTC")
}

pub fn describe(event: &Event) -> Said {
    match event {
        Event::Run(event) => of_run(event),
        Event::Schedule(event) => of_schedule(event),
        Event::Notification(event) => of_notice(event),
        Event::Step(event) => of_job(JobKind::Do, event),
        Event::Redo(event) => of_job(JobKind::Redo, event),
        Event::Undo(event) => of_job(JobKind::Undo, event),
        Event::Release(event) => of_job(JobKind::Release, event),
        Event::Member(event) => of_member(event),
        Event::Group(event) => of_group(event),
        Event::NodeGroup(event) => of_node_group(event),
        Event::Provisioning(event) => of_provisioning(event),
        Event::Sync(event) => of_sync(event),
        Event::Entry(event) => of_entry(event),
        Event::Steps(GraphEvent::Retaking { redo }) if redo.is_empty() => {
            Said::Routine("no hold needs taking again")
        }
        Event::Steps(GraphEvent::Retaking { redo }) => {
            news(format!("taking again: {}", some_of(redo.iter())))
        }
        Event::Steps(GraphEvent::Undoing { undo, .. }) if undo.is_empty() => {
            Said::Routine("no step needs undoing")
        }
        Event::Steps(GraphEvent::Undoing { undo, .. }) => news(format!("to undo: {}", some_of(undo.iter()))),
        Event::Fleet(FleetEvent::Wanted { .. }) => Said::Routine("asking for the fleet's lock"),
        Event::Fleet(FleetEvent::Busy { holder }) => {
            news(format!("the fleet is locked by run {holder}; waiting"))
        }
        Event::Fleet(FleetEvent::Locked { .. }) => Said::Routine("fleet locked"),
        Event::Fleet(FleetEvent::Claimed { .. }) => Said::Routine("fleet marked as changed by this run"),
        Event::Fleet(FleetEvent::Unclaimed {}) => {
            Said::Routine("fleet no longer marked as changed by this run")
        }
        Event::Fleet(FleetEvent::Refused { cause }) => news(format!("the fleet cannot be locked: {cause}")),
        Event::Fleet(FleetEvent::Overtaken { run }) => {
            news(format!("run {run} was submitted later, and has changed the fleet; waiting for a person"))
        }
        Event::Fleet(FleetEvent::Approved { run, .. }) => news(format!("approved to go on after run {run}")),
        Event::Fleet(FleetEvent::Unlocked {}) => Said::Routine("fleet unlocked"),
        Event::Listing(ListingEvent::Started {}) => Said::Routine("listing the members"),
        Event::Listing(ListingEvent::Read { members, .. }) => {
            news(format!("members listed: {}", members.len()))
        }
        Event::Listing(ListingEvent::Reread { gone, .. }) if gone.is_empty() => {
            Said::Routine("members listed again")
        }
        Event::Listing(ListingEvent::Reread { gone, .. }) => {
            news(format!("no longer listed: {}", some_of(gone.iter())))
        }
        Event::Listing(ListingEvent::Failed { error }) => {
            news(format!("the members could not be listed: {error}"))
        }
        Event::Listing(ListingEvent::Resting { fault: Some(fault) }) => news(format!("degraded: {fault}")),
        Event::Listing(ListingEvent::Resting { fault: None }) => news("waiting for a node to be due"),
        Event::Listing(ListingEvent::Drifted {}) => Said::Routine("something has changed"),
        Event::Listing(ListingEvent::Dropped {}) => Said::Routine("listing dropped"),
        Event::Survey(SurveyEvent::Started {}) => Said::Routine("reading the members' health"),
        Event::Survey(SurveyEvent::Blocked { .. }) => {
            news("members that are down use up the budget; waiting")
        }
        Event::Survey(SurveyEvent::Read { down, up }) => match (some_of(down.keys()), some_of(up.iter())) {
            _ if down.is_empty() && up.is_empty() => Said::Routine("health read, with no change"),
            (down, _) if up.is_empty() => news(format!("seen down: {down}")),
            (_, up) if down.is_empty() => news(format!("seen up again: {up}")),
            (down, up) => news(format!("seen down: {down}; up again: {up}")),
        },
        Event::Survey(SurveyEvent::Dropped {}) => Said::Routine("health no longer watched"),
        Event::Window(WindowEvent::Opened { until }) => {
            news(format!("a window is open until {}", moment(until)))
        }
        Event::Window(WindowEvent::Closed { until }) => {
            news(format!("no window is open until {}", moment(until)))
        }
        Event::Window(WindowEvent::Passed {}) => Said::Routine("window timer ended"),
        Event::Canary(CanaryEvent::Waiting { remaining }) => {
            news(format!("the canary has passed; the other {remaining} wait for approval"))
        }
        Event::Canary(CanaryEvent::Approved { .. }) => news("canary approved"),
        Event::Canary(CanaryEvent::Rejected { .. }) => news("canary rejected"),
        Event::Rollout(RolloutEvent::Undoing { members }) => {
            news(format!("members to roll back: {}", members.len()))
        }
    }
}

fn of_run(event: &RunEvent) -> Said {
    news(match event {
        RunEvent::Created(submission) => {
            format!("created: {} {}", submission.definition.kind(), submission.definition.name)
        }
        RunEvent::Started { lacking: Some(lacking), .. }
        | RunEvent::Resumed { lacking: Some(lacking), .. } => {
            format!("cannot go on: {lacking}")
        }
        RunEvent::Started { accounts, .. } | RunEvent::Resumed { accounts, .. } => {
            let verb = if matches!(event, RunEvent::Started { .. }) { "started" } else { "resumed" };
            accounts.iter().fold(verb.into(), |words, (_, account)| format!("{words}, on AWS {account}"))
        }
        RunEvent::Redefined(next) if next.purpose.destroys() => "removing what it owns".into(),
        RunEvent::Redefined(_) => "given a new definition".into(),
        RunEvent::ClockStepped { offset_millis } => {
            let offset =
                rollbook_engine::Period::seconds((offset_millis.unsigned_abs() + 500) / 1000).rounded();
            let side = if *offset_millis < 0 { "behind" } else { "ahead of" };
            format!(
                "the system clock was set, and is {offset} {side} the times in this history; no wait changes"
            )
        }
        RunEvent::Renewed {} => "going on afresh".into(),
        RunEvent::Imported {} => "imported; waiting to be resumed".into(),
        RunEvent::Paused {} => "paused".into(),
        RunEvent::Unpaused {} => "no longer paused".into(),
        RunEvent::Moved { folder } => format!("moved to {folder}"),
        RunEvent::Cancelling { gently: true } => "cancelling once the members under way have finished".into(),
        RunEvent::Cancelling { gently: false } => "cancelling".into(),
        RunEvent::Failing { cause } => format!("failing: {cause}"),
        RunEvent::RollingBack { cause: Some(cause), .. } => format!("rolling back: {cause}"),
        RunEvent::RollingBack { cause: None, .. } => "rolling back".into(),
        RunEvent::IgnoringWindows {} => "the rollback no longer waits for windows".into(),
        RunEvent::Succeeded {} => "succeeded".into(),
        RunEvent::Failed { .. } => "failed".into(),
        RunEvent::Cancelled {} => "cancelled".into(),
        RunEvent::RolledBack {} => "rolled back".into(),
        RunEvent::SetAside(aside) => format!("set aside: it {}", aside.cause),
        RunEvent::Dropped {} => "what became of this is unknown".into(),
        RunEvent::Freed { lock } => format!("unlocked {lock}"),
        RunEvent::WrittenOff { state } => format!("written off as {state}"),
        RunEvent::Refused { cause } => format!("a request was refused: {cause}"),
    })
}
