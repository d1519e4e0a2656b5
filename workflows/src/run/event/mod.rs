//! Everything that can happen in a run.
//!
//! These types are the stored format. A new field needs a default, and no event changes its meaning.
//! An event's type in a history is its two variant names joined, as in `step_started`.

pub mod group;
pub mod node_group;
pub mod notices;
pub mod provisioning;
pub mod schedule;
pub mod sync;

use std::collections::BTreeMap;

use rollbook_engine::{Refusal, Time};
use serde::{Deserialize, Serialize};

use self::{
    group::GroupEvent,
    node_group::NodeGroupEvent,
    notices::NoticeEvent,
    provisioning::ProvisioningEvent,
    schedule::ScheduleEvent,
    sync::{EntryEvent, SyncEvent},
};
use super::status::State;
pub use crate::submission::{Purpose, Selection, Submission};
use crate::{aws::Accounts, effect::Output, member::Member};

/// One thing that happened. Its entry's address says to which step, member or child.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant is its payload")]
pub enum Event {
    Run(RunEvent),
    Schedule(ScheduleEvent),
    Notification(NoticeEvent),
    Step(JobEvent),
    Redo(JobEvent),
    Undo(JobEvent),
    Release(JobEvent),
    Steps(GraphEvent),
    Fleet(FleetEvent),
    Listing(ListingEvent),
    Survey(SurveyEvent),
    Window(WindowEvent),
    Canary(CanaryEvent),
    Rollout(RolloutEvent),
    Member(MemberEvent),
    Group(GroupEvent),
    Sync(SyncEvent),
    Entry(EntryEvent),
    NodeGroup(NodeGroupEvent),
    Provisioning(ProvisioningEvent),
}

macro_rules! event_from {
    ($($variant:ident($payload:ty)),*) => {$(
        impl From<$payload> for Event {
            fn from(event: $payload) -> Self {
                Self::$variant(event)
            }
        }
    )*};
}

event_from!(
    Run(RunEvent),
    Schedule(ScheduleEvent),
    Notification(NoticeEvent),
    Steps(GraphEvent),
    Fleet(FleetEvent),
    Listing(ListingEvent),
    Survey(SurveyEvent),
    Window(WindowEvent),
    Canary(CanaryEvent),
    Rollout(RolloutEvent),
    Member(MemberEvent),
    Group(GroupEvent),
    Sync(SyncEvent),
    Entry(EntryEvent),
    Provisioning(ProvisioningEvent),
    NodeGroup(NodeGroupEvent)
);

impl From<Refusal> for Event {
    fn from(Refusal(reason): Refusal) -> Self {
        Self::Run(RunEvent::Refused { cause: reason })
    }
}

/// The course of a run, or of a child.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEvent {
    Created(Box<Submission>),
    /// A process took the run up for the first time. `lacking` is what it would need to do any work.
    Started {
        host: String,
        lacking: Option<String>,
        #[serde(default, skip_serializing_if = "Accounts::is_empty")]
        accounts: Accounts,
    },
    /// A process took the run up again.
    Resumed {
        host: String,
        lacking: Option<String>,
        #[serde(default, skip_serializing_if = "Accounts::is_empty")]
        accounts: Accounts,
    },
    /// The system clock was stepped, and is now this far ahead of the run's own time.
    ClockStepped {
        offset_millis: i64,
    },
    /// A looping run was given another definition or purpose. It first winds up what is under way.
    Redefined(Box<Submission>),
    /// It has, and goes on with the new one.
    Renewed {},
    Paused {},
    Unpaused {},
    /// The run has come from an export, and may have gone further since that was made. It waits for `resume`.
    Imported {},
    Moved {
        folder: String,
    },
    /// With `gently`, members under way finish first.
    Cancelling {
        gently: bool,
    },
    Failing {
        cause: String,
    },
    /// `cause` is the failure that began it, unless a person did.
    RollingBack {
        cause: Option<String>,
        ignore_windows: bool,
    },
    IgnoringWindows {},
    Succeeded {},
    Failed {
        cause: String,
    },
    Cancelled {},
    RolledBack {},
    /// The events that followed are lost, so nothing more is started.
    SetAside(Box<Aside>),
    /// The work at this address is not looked at again.
    Dropped {},
    Freed {
        lock: String,
    },
    /// A run that was set aside has ended.
    WrittenOff {
        state: State,
    },
    /// A signal was refused when it reached the run.
    Refused {
        cause: String,
    },
}

/// Why a run is set aside, and what the store holds in its name. Its own events cannot tell.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Aside {
    /// What happened to it, to follow the word "it".
    pub cause: String,
    /// Its locks.
    pub locks: Vec<String>,
    /// The notes with which it keeps members out of syncs.
    pub claims: Vec<String>,
}

/// Which of a step's tasks a job carries out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Its action.
    Do,
    /// Its action once more: a hold that is taken again, or a gate that is passed again.
    Redo,
    /// Its `undo`.
    Undo,
    /// Its `release`.
    Release,
}

impl Phase {
    pub(super) fn event(self, event: JobEvent) -> Event {
        match self {
            Self::Do => Event::Step(event),
            Self::Redo => Event::Redo(event),
            Self::Undo => Event::Undo(event),
            Self::Release => Event::Release(event),
        }
    }
}

impl Event {
    pub(super) fn as_job(&self) -> Option<(Phase, &JobEvent)> {
        match self {
            Self::Step(event) => Some((Phase::Do, event)),
            Self::Redo(event) => Some((Phase::Redo, event)),
            Self::Undo(event) => Some((Phase::Undo, event)),
            Self::Release(event) => Some((Phase::Release, event)),
            _ => None,
        }
    }

    /// What a command printed, if this event carries that.
    pub fn output(&self) -> Option<&Output> {
        if let Self::Entry(EntryEvent::Failed { output, .. }) = self {
            return Some(output);
        }
        match self.as_job()?.1 {
            JobEvent::Succeeded { output }
            | JobEvent::Failed { output, .. }
            | JobEvent::Unknown { output, .. }
            | JobEvent::Cancelled { output, .. }
            | JobEvent::Sent { output, .. }
            | JobEvent::Probed { output, .. } => Some(output),
            _ => None,
        }
    }
}

/// The course of one task of one step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobEvent {
    Started {
        attempt: u32,
        /// When a sleep, a gate, a reboot, an approval or a child is over.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<Time>,
        /// What an approval asks.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        question: Option<String>,
        /// The parameters that a child is given.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        params: BTreeMap<String, String>,
        /// The key of a create.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
    },
    Succeeded {
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    Failed {
        error: String,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_at: Option<Time>,
    },
    Unknown {
        cause: String,
        /// Whether rollbook or its host went down, as against the other side not answering.
        interrupted: bool,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// The attempt is known not to have been sent.
    Missed {},
    /// The wait before the next attempt began.
    Delayed {
        until: Time,
    },
    /// The next attempt may start.
    Due {},
    Probing {},
    Probed {
        /// `None` if the probe could not tell.
        done: Option<bool>,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// An unknown outcome was put to a person.
    Waiting {
        question: String,
    },
    /// A look before the change showed that it has yet to happen. A reboot notes the boot id.
    Looked {
        witness: Option<String>,
    },
    /// The change is about to be sent.
    Sending {},
    /// The change was sent, or may have been. Only a look can tell what came of it.
    Sent {
        /// The id that a create printed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        witness: Option<String>,
        /// What went wrong, if anything did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        /// Whether the other side said that it failed.
        #[serde(default)]
        refused: bool,
        /// Until when a listing may lag.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<Time>,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// That look began.
    Confirming {},
    /// A create's instance is listed.
    Found {
        instance: Member,
    },
    Stopping {},
    /// A child's deadline passed.
    Expired {},
    Cancelled {
        /// Whether the action may have happened in part.
        cut_short: bool,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    Approved {
        wait: String,
        question: String,
    },
    Rejected {
        wait: String,
        question: String,
    },
    /// A person asked for another attempt.
    Retried {},
    Skipped {
        cause: String,
    },
    /// A person asked for a hold to be released.
    Requested {},
    /// A person has released a hold by other means.
    Forgotten {},
}

/// A change to the order of a step graph.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GraphEvent {
    /// These steps run again, in order, before any other starts.
    Retaking { redo: Vec<String> },
    /// The graph is rolled back: `redo` in order, then `undo`, then `verify`, and then its holds go.
    Undoing { redo: Vec<String>, undo: Vec<String>, verify: Option<String> },
}

/// A run's lock on its fleet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FleetEvent {
    Wanted {
        fleet: String,
    },
    Busy {
        holder: String,
    },
    /// `memo` is what earlier holders left.
    Locked {
        memo: Option<String>,
    },
    /// The run is about to change the fleet, and says so in the memo.
    Claimed {
        run: String,
        /// When the run was given its definition.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        submitted: Option<Time>,
    },
    /// A run that was submitted later has changed the fleet. This one gives the lock back, and asks.
    Overtaken {
        run: String,
    },
    /// A person lets it go on after that run.
    Approved {
        wait: String,
        run: String,
    },
    /// The run has been rolled back, and the memo is as it was before.
    Unclaimed {},
    /// The lock cannot be had, or must not be used.
    Refused {
        cause: String,
    },
    Unlocked {},
}

/// Reading who the members are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListingEvent {
    Started {},
    /// The first listing, which fixes the set. `last` names those who wait for all others.
    Read {
        members: Vec<Member>,
        last: Vec<String>,
        /// Nodes that only count towards the budget.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<Member>,
        /// The UIDs of all the nodes listed, and of their cluster.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        known: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
    },
    /// A run that loops has no round under way. `fault` is why it cannot list.
    Resting {
        fault: Option<String>,
    },
    /// A listing without the lock has news, so the lock is taken and the listing repeated.
    Drifted {},
    /// A later listing: the members whose fields differ, and those that it lacks.
    Reread {
        changed: Vec<Member>,
        last: Vec<String>,
        gone: Vec<String>,
        /// How many new nodes have come that replace none of ours.
        #[serde(default)]
        spare: usize,
    },
    Failed {
        error: String,
    },
    Dropped {},
}

/// Reading the health of the members that are not under way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SurveyEvent {
    Started {},
    /// Members that are down use up the budget. They are watched until one recovers.
    Blocked {
        is_watching: bool,
    },
    /// What differs from the last survey.
    Read {
        down: BTreeMap<String, String>,
        up: Vec<String>,
    },
    Dropped {},
}

/// The windows of a rollout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowEvent {
    Opened {
        until: Time,
    },
    Closed {
        until: Time,
    },
    /// That moment came, or no longer matters.
    Passed {},
}

/// The approval after the canary.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CanaryEvent {
    Waiting { remaining: usize },
    Approved { wait: String, question: String },
    Rejected { wait: String, question: String },
}

/// A change to a rollout as a whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutEvent {
    /// These members are rolled back, in this order.
    Undoing { members: Vec<String> },
}

/// What a rollout does with a member.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// Changes it in place.
    #[default]
    Update,
    /// Nothing. It only counts towards the budget.
    Keep,
    /// Creates it.
    Add,
    /// Drains and destroys it.
    Remove,
    /// Replaces it, in one of the next two ways as the budget allows.
    Replace,
    /// Creates its successor first.
    Surge,
    /// Destroys it first.
    Swap,
    /// Only drains it, because it runs this engine.
    Spare,
    /// Gives it the group's hash.
    Label,
}

impl Route {
    pub(super) fn is_update(&self) -> bool {
        *self == Self::Update
    }
}

/// The course of one member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberEvent {
    Started {
        #[serde(default, skip_serializing_if = "Route::is_update")]
        route: Route,
    },
    /// Nothing had been done to it yet, so it waits its turn again.
    Returned {},
    Succeeded {},
    RolledBack {},
    Failed {
        error: String,
        tolerated: bool,
    },
    /// It goes on after its failure was answered.
    Resumed {},
    /// It is given up, and no longer counts against the budget.
    Skipped {
        cause: String,
    },
    /// No further step of it starts.
    Halted {},
    /// Its health is read, to judge whether its holds may go.
    Assessing {},
    /// Whether its holds may go although it did not finish.
    Assessed {
        fit: bool,
        cause: String,
    },
}
