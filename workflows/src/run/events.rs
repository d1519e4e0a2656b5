//! Everything that can happen in a run.
//!
//! These types are the stored format. A new field needs a default, and no event changes its meaning.
//! An event's type in a history is its two variant names joined, as in `step_started`.

use rollbook_engine::Refusal;

use super::{Submission, notifications::NotificationEvent};
use crate::{
    aws::Accounts,
    kinds::{
        group::GroupEvent,
        instance_group::ProvisioningEvent,
        node_group::NodeGroupEvent,
        rolling_update::ListingEvent,
        schedule::ScheduleEvent,
        sync::{EntryEvent, SyncEvent},
    },
    prelude::*,
    rollout::{CanaryEvent, HealthCheckEvent, MemberEvent, RolloutEvent, WindowEvent},
    steps::{GraphEvent, JobKind},
};

/// One thing that happened. Its entry's address says to which step, member or child.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant is its payload")]
pub enum Event {
    Run(RunEvent),
    Schedule(ScheduleEvent),
    Notification(NotificationEvent),
    Step(JobEvent),
    Redo(JobEvent),
    Undo(JobEvent),
    Release(JobEvent),
    Steps(GraphEvent),
    Fleet(FleetEvent),
    Listing(ListingEvent),
    Survey(HealthCheckEvent),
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

/// Lists the families of events. One that is missing here does not compile.
macro_rules! event_from {
    ($($variant:ident($payload:ty)),*) => {
        $(impl From<$payload> for Event {
            fn from(event: $payload) -> Self {
                Self::$variant(event)
            }
        })*

        impl Event {
            pub(crate) fn payload(&self) -> &dyn Describe {
                match self {
                    $(Self::$variant(event) => event,)*
                    Self::Step(event) | Self::Redo(event) | Self::Undo(event) | Self::Release(event) => event,
                }
            }
        }
    };
}

event_from!(
    Run(RunEvent),
    Schedule(ScheduleEvent),
    Notification(NotificationEvent),
    Steps(GraphEvent),
    Fleet(FleetEvent),
    Listing(ListingEvent),
    Survey(HealthCheckEvent),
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
    SetAside(Box<Quarantine>),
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
pub struct Quarantine {
    /// What happened to it, to follow the word "it".
    pub cause: String,
    /// Its locks.
    pub locks: Vec<String>,
    /// The notes with which it keeps members out of syncs.
    pub claims: Vec<String>,
}

impl Event {
    pub(crate) fn as_job(&self) -> Option<(JobKind, &JobEvent)> {
        match self {
            Self::Step(event) => Some((JobKind::Do, event)),
            Self::Redo(event) => Some((JobKind::Redo, event)),
            Self::Undo(event) => Some((JobKind::Undo, event)),
            Self::Release(event) => Some((JobKind::Release, event)),
            _ => None,
        }
    }

    /// What a command printed, if this event carries that.
    pub fn output(&self) -> Option<&Output> {
        self.payload().output()
    }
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
