//! Each event in words, for a history.

use rollbook_engine::Time;

use super::{
    event::{
        CanaryEvent, Event, FleetEvent, GraphEvent, JobEvent, ListingEvent, MemberEvent, Phase, RolloutEvent,
        Route, RunEvent, SurveyEvent, WindowEvent,
        group::{GroupEvent, Next},
        node_group::NodeGroupEvent,
        notices::NoticeEvent,
        provisioning::ProvisioningEvent,
        schedule::ScheduleEvent,
        sync::{EntryEvent, SyncEvent},
    },
    report::some_of,
};

pub enum Said {
    News(String),
    Routine(&'static str),
}

fn news(message: impl Into<String>) -> Said {
    Said::News(message.into())
}

fn moment(time: &Time) -> impl std::fmt::Display {
    time.format("%Y-%m-%d %H:%M:%S UTC")
}

pub fn describe(event: &Event) -> Said {
    match event {
        Event::Run(event) => of_run(event),
        Event::Schedule(event) => of_schedule(event),
        Event::Notification(event) => of_notice(event),
        Event::Step(event) => of_job(Phase::Do, event),
        Event::Redo(event) => of_job(Phase::Redo, event),
        Event::Undo(event) => of_job(Phase::Undo, event),
        Event::Release(event) => of_job(Phase::Release, event),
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

fn of_schedule(event: &ScheduleEvent) -> Said {
    match event {
        ScheduleEvent::Planned { due } => news(format!("the next run is at {}", moment(due))),
        ScheduleEvent::Reached {} => Said::Routine("the time has come"),
        ScheduleEvent::Missed { due, kept: None } => news(format!("the run of {} was missed", moment(due))),
        ScheduleEvent::Missed { due, kept: Some(kept) } => {
            news(format!("the runs from {} until just before {} were missed", moment(due), moment(kept)))
        }
        ScheduleEvent::Looking {} => Said::Routine("looking for an unfinished run"),
        ScheduleEvent::Cleared {} => Said::Routine("no earlier run is unfinished"),
        ScheduleEvent::Skipped { due, unfinished } => {
            news(format!("the run of {} is skipped, as run {unfinished} has not finished", moment(due)))
        }
        ScheduleEvent::Queued { unfinished } => news(format!("waiting for run {unfinished} to finish")),
        ScheduleEvent::Starting { .. } => Said::Routine("starting a run"),
        ScheduleEvent::Started { run, .. } => news(format!("started run {run}")),
        ScheduleEvent::Dropped {} => Said::Routine("no longer waiting"),
    }
}

fn of_notice(event: &NoticeEvent) -> Said {
    match event {
        NoticeEvent::Raised(_) => Said::Routine("there is news to notify of"),
        NoticeEvent::Sending {} => Said::Routine("sending a notification"),
        NoticeEvent::Delivered {} => Said::Routine("notification delivered"),
        NoticeEvent::Failed { error, retry_at: Some(_) } => news(format!("a notification failed: {error}")),
        NoticeEvent::Failed { error, retry_at: None } => news(format!("a notification is given up: {error}")),
        NoticeEvent::Delayed {} => Said::Routine("waiting to send a notification again"),
        NoticeEvent::Due {} => Said::Routine("a notification is due again"),
        NoticeEvent::Dropped {} => Said::Routine("notification dropped"),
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

fn of_job(phase: Phase, event: &JobEvent) -> Said {
    let said = match event {
        JobEvent::Started { question: Some(question), .. } => format!("asks: {question}"),
        JobEvent::Started { attempt: ..=1, .. } => "started".into(),
        JobEvent::Started { attempt, .. } => format!("started, attempt {attempt}"),
        JobEvent::Succeeded { .. } => "succeeded".into(),
        JobEvent::Failed { error, retry_at: None, .. } => format!("failed: {error}"),
        JobEvent::Failed { error, retry_at: Some(at), .. } => {
            format!("failed: {error}; trying again at {}", moment(at))
        }
        JobEvent::Unknown { cause, .. } => format!("has an unknown outcome: {cause}"),
        JobEvent::Missed {} => "had not begun when the engine stopped".into(),
        JobEvent::Delayed { .. } => return Said::Routine("backing off"),
        JobEvent::Due {} => return Said::Routine("due again"),
        JobEvent::Probing {} => "is probed".into(),
        JobEvent::Probed { done: Some(true), .. } => "was done, its probe says".into(),
        JobEvent::Probed { done: Some(false), .. } => "was not done, its probe says".into(),
        JobEvent::Probed { done: None, .. } => "was probed, to no answer".into(),
        JobEvent::Waiting { .. } => "waits for a person".into(),
        JobEvent::Looked { .. } => return Said::Routine("has yet to happen"),
        JobEvent::Sending {} => return Said::Routine("sending"),
        JobEvent::Sent { error: Some(error), .. } => {
            format!("{error}; looking for what came of it")
        }
        JobEvent::Sent { .. } => return Said::Routine("sent"),
        JobEvent::Confirming {} => return Said::Routine("waiting to see it done"),
        JobEvent::Found { instance } => format!("made {}", instance.id),
        JobEvent::Stopping {} => "is being stopped".into(),
        JobEvent::Expired {} => "has run out of time".into(),
        JobEvent::Cancelled { .. } => "cancelled".into(),
        JobEvent::Approved { question, .. } => format!("approved: {question}"),
        JobEvent::Rejected { question, .. } => format!("rejected: {question}"),
        JobEvent::Retried {} => "is to be tried again".into(),
        JobEvent::Skipped { cause } => format!("skipped: {cause}"),
        JobEvent::Requested {} => "requested".into(),
        JobEvent::Forgotten {} => "was done by other means".into(),
    };
    news(match phase {
        Phase::Do => said,
        Phase::Redo => format!("(again) {said}"),
        Phase::Undo => format!("undo {said}"),
        Phase::Release => format!("release {said}"),
    })
}

fn of_member(event: &MemberEvent) -> Said {
    news(match event {
        MemberEvent::Started { route } => match route {
            Route::Add => "is being added",
            Route::Remove => "is being removed",
            Route::Surge => "is being replaced, its successor first",
            Route::Swap => "is being replaced",
            Route::Spare => "is only drained, because it runs this engine",
            Route::Label => "is being adopted",
            Route::Update | Route::Keep | Route::Replace => "started",
        }
        .into(),
        MemberEvent::Returned {} => "is untouched, and waits its turn again".into(),
        MemberEvent::Succeeded {} => "succeeded".into(),
        MemberEvent::RolledBack {} => "rolled back".into(),
        MemberEvent::Failed { error, tolerated: true } => format!("failed, within max_failures: {error}"),
        MemberEvent::Failed { error, tolerated: false } => format!("failed: {error}"),
        MemberEvent::Resumed {} => "goes on".into(),
        MemberEvent::Skipped { cause } => format!("skipped: {cause}"),
        MemberEvent::Halted {} => return Said::Routine("halted"),
        MemberEvent::Assessing {} => return Said::Routine("reading its health"),
        MemberEvent::Assessed { fit: true, cause } => format!("loses its holds: {cause}"),
        MemberEvent::Assessed { fit: false, cause } => format!("keeps its holds: {cause}"),
    })
}

fn of_group(event: &GroupEvent) -> Said {
    let reading = match event {
        GroupEvent::Looking {} => return Said::Routine("looking at the instances"),
        GroupEvent::Drifted {} => return Said::Routine("something has changed"),
        GroupEvent::Dropped {} => return Said::Routine("no longer looking"),
        GroupEvent::Checking {} => return Said::Routine("listing the instances again"),
        GroupEvent::Checked { missing } if missing.is_empty() => {
            return Said::Routine("no instance is missing");
        }
        GroupEvent::Checked { missing } => {
            return news(format!("not listed: {}; looking afresh", some_of(missing.iter())));
        }
        GroupEvent::Confirmed { gone, .. } => {
            return news(format!("confirmed as gone: {}", some_of(gone.iter())));
        }
        GroupEvent::RoundEnded {} => return Said::Routine("round ended"),
        GroupEvent::Undoing {} => return news("returning to how the group was before"),
        GroupEvent::Failed { error } => return news(error),
        GroupEvent::Read(reading) => reading,
    };
    let named =
        |label: &str, ids: &[String]| (!ids.is_empty()).then(|| format!("{label}: {}", some_of(ids.iter())));
    let next = match &reading.next {
        Next::Look => None,
        Next::Wait { cause } => Some(format!("waiting; {cause}")),
        Next::Unlisted { ids, .. } => named("none of the known instances is listed", ids),
        Next::InStep => Some("in step".into()),
        Next::Round { route, members } => {
            let ids: Vec<String> = members.iter().map(|member| member.id.clone()).collect();
            named(&format!("to {}", serde_json::json!(route).as_str().unwrap_or_default()), &ids)
        }
    };
    let adopted = reading
        .adopted
        .as_ref()
        .map(|_| "another run has updated the group, and its spec is kept up now".into());
    let parts =
        [adopted, named("no run accounts for", &reading.unaccounted), named("gone", &reading.vanished), next];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { Said::Routine("instances listed") } else { news(parts.join("; ")) }
}

fn of_node_group(event: &NodeGroupEvent) -> Said {
    match event {
        NodeGroupEvent::Looking { .. } => Said::Routine("looking at the cluster"),
        NodeGroupEvent::Drifted {} => Said::Routine("something has changed"),
        NodeGroupEvent::Dropped {} => Said::Routine("no longer looking"),
        NodeGroupEvent::Changing { change } if change.is_drain() => {
            news(format!("draining node {}", change.name))
        }
        NodeGroupEvent::Changing { .. } => Said::Routine("making a change"),
        NodeGroupEvent::Stopping {} => Said::Routine("stopping a drain"),
        NodeGroupEvent::Missed {} => Said::Routine("a change may not have been made; looking again"),
        NodeGroupEvent::Changed { what } => news(format!("done for {what}")),
        NodeGroupEvent::Failed { error } | NodeGroupEvent::Refused { error } => {
            news(format!("degraded: {error}"))
        }
        NodeGroupEvent::Excused { .. } => news("no longer counts against maxConcurrent"),
        NodeGroupEvent::Read(reading) if reading.found.condemned.is_empty() => Said::Routine("cluster read"),
        NodeGroupEvent::Read(reading) => {
            let lines = reading
                .found
                .condemned
                .iter()
                .map(|(id, cause)| format!("{id} is to be replaced, as {cause}"));
            news(lines.collect::<Vec<_>>().join("; "))
        }
    }
}

fn of_provisioning(event: &ProvisioningEvent) -> Said {
    let agenda = match event {
        ProvisioningEvent::Planned(agenda) => agenda,
        ProvisioningEvent::Refused { .. } => {
            return Said::Routine("the group cannot be had as it is defined");
        }
    };
    let changes =
        if agenda.changes.is_empty() { "nothing to change".into() } else { agenda.changes.join("; ") };
    let left_out: String = agenda.left_out.iter().map(|line| format!("; {line}")).collect();
    news(format!("{}: {changes}{left_out}", agenda.begins))
}

fn of_sync(event: &SyncEvent) -> Said {
    match event {
        SyncEvent::Looking { .. } => Said::Routine("looking at both sides"),
        SyncEvent::Drifted {} => Said::Routine("something has changed"),
        SyncEvent::Dropped {} => Said::Routine("no longer looking"),
        SyncEvent::Found { .. } => Said::Routine("sync looked up"),
        SyncEvent::Claimed { .. } => Said::Routine("claimed, so that the sync keeps it out"),
        SyncEvent::Unclaimed { .. } => Said::Routine("no longer claimed"),
        SyncEvent::Failed { error } => news(format!("degraded: {error}")),
        SyncEvent::Approved { entries, .. } => news(format!("removal approved: {}", some_of(entries.iter()))),
        SyncEvent::Rejected { entries, .. } => news(format!("removal rejected: {}", some_of(entries.iter()))),
        SyncEvent::Confirmed { .. } => news("the listings are confirmed as right"),
        SyncEvent::Read(reading) if let Some(question) = &reading.picture.question => news(question),
        SyncEvent::Read(reading) => match (&reading.picture, reading.changes.len()) {
            (picture, 0) if picture.outstanding.is_empty() || picture.brake.is_some() => {
                news(match (&picture.brake, &picture.fault) {
                    (Some(brake), _) => format!(
                        "a brake holds the removal of {}: {}",
                        some_of(brake.entries.iter()),
                        brake.cause
                    ),
                    (None, Some(fault)) => format!("degraded: {fault}"),
                    (None, None) if !picture.doubtful.is_empty() => {
                        format!("sent and never listed: {}", some_of(picture.doubtful.values()))
                    }
                    (None, None) => "in step".into(),
                })
            }
            _ => Said::Routine("both sides read"),
        },
    }
}

fn of_entry(event: &EntryEvent) -> Said {
    match event {
        EntryEvent::Adding { .. } => Said::Routine("adding"),
        EntryEvent::Removing { .. } => Said::Routine("removing"),
        EntryEvent::Missed {} => Said::Routine("had not begun when the engine stopped"),
        EntryEvent::Added {} => news("added to the target"),
        EntryEvent::Removed {} => news("removed from the target"),
        EntryEvent::Failed { error, retry_at, .. } => {
            news(format!("failed: {error}; trying again at {}", moment(retry_at)))
        }
        EntryEvent::Unknown { cause } => {
            news(format!("has an unknown outcome: {cause}; the listing will tell"))
        }
        EntryEvent::Stopping {} => news("is being stopped"),
        EntryEvent::Retried { .. } => news("is to be added again"),
    }
}
