//! Everything that can happen in a run.
//!
//! These types are the stored format. A new field needs a default, and no event changes its meaning.
//! An event's type in a history is its two variant names joined, as in `step_started`.

use super::{
    checkpoint::Checkpoint, freeze::StartEvent, leases::LeaseEvent, notifications::NotificationEvent,
};
use crate::{
    aws::Accounts,
    guards::GuardEvent,
    kinds::{
        budget::BudgetEvent,
        freeze::FreezeEvent,
        group::GroupEvent,
        hand_permit::HandEvent,
        instance_group::ProvisioningEvent,
        node_group::NodeGroupEvent,
        rolling_update::{ListingEvent, PreparationEvent},
        schedule::ScheduleEvent,
        sync::{EntryEvent, SyncEvent},
    },
    permits::PermitEvent,
    prelude::*,
    rollout::{CanaryEvent, HealthCheckEvent, MemberEvent, RolloutEvent, WaveEvent, WindowEvent},
};

/// Declares [`Event`] from the list of event families, with a conversion from each family.
macro_rules! events {
    ($($variant:ident($payload:ty)),*) => {
        /// One thing that happened. The address that is stored with it names the step, member or child.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(missing_docs, reason = "each variant is its payload")]
        pub enum Event {
            Step(JobEvent),
            Redo(JobEvent),
            Undo(JobEvent),
            Release(JobEvent),
            $($variant($payload),)*
        }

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

events!(
    Run(RunEvent),
    Schedule(ScheduleEvent),
    Notification(NotificationEvent),
    Steps(GraphEvent),
    Fleet(FleetEvent),
    Listing(ListingEvent),
    Preparation(PreparationEvent),
    // The health check of a rollout. `survey` is its stored name.
    Survey(HealthCheckEvent),
    Window(WindowEvent),
    Canary(CanaryEvent),
    Wave(WaveEvent),
    Guard(GuardEvent),
    Lease(LeaseEvent),
    Rollout(RolloutEvent),
    Member(MemberEvent),
    Group(GroupEvent),
    Sync(SyncEvent),
    Entry(EntryEvent),
    Provisioning(ProvisioningEvent),
    NodeGroup(NodeGroupEvent),
    Permit(PermitEvent),
    Start(StartEvent),
    Budget(BudgetEvent),
    Hand(HandEvent),
    Freeze(FreezeEvent)
);

impl From<Refusal> for Event {
    fn from(Refusal(reason): Refusal) -> Self {
        Self::Run(RunEvent::Refused { cause: reason })
    }
}

/// What can happen to a run, or to a child, as a whole. `lifecycle.rs` has the transitions.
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
    /// The redefined run has wound up, and goes on with the new definition.
    Renewed {},
    /// All that a looping run needs of its past, so that the events before this one can be pruned.
    Checkpoint(Box<Checkpoint>),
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
    /// `cause` is the failure that began the rollback. It is `None` if a person asked for it.
    RollingBack {
        cause: Option<String>,
        ignore_windows: bool,
    },
    IgnoringWindows {},
    /// A person lets the run go past the freezes that are in force now.
    BreakingFreeze {},
    /// The store refused a commit, because a permit or a freeze had changed since the run last read them.
    Outdated {},
    Succeeded {},
    Failed {
        cause: String,
    },
    Cancelled {},
    RolledBack {},
    /// The run is quarantined: the events that followed are lost, so nothing more is started.
    SetAside(Box<Quarantine>),
    /// The work that a quarantined run had open at this address is abandoned.
    Dropped {},
    /// A quarantined run gave this lock back.
    Freed {
        lock: String,
    },
    /// A quarantined run has ended.
    WrittenOff {
        state: State,
    },
    /// A signal was refused when it reached the run.
    Refused {
        cause: String,
    },
}

/// Why a run is quarantined, and what the store holds in its name. The events that are left cannot tell that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Quarantine {
    /// What happened to the run, worded to follow "it".
    pub cause: String,
    /// The locks that the run holds.
    pub locks: Vec<String>,
    /// The keys of the notes with which the run keeps members out of syncs.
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
