//! A request for permits, and its answer. An answer is recorded, so its types are part of the stored format.

use std::sync::Arc;

use rollbook_engine::CheckedNote;

use super::{
    Holder, MemberList,
    ledger::{Freeze, Waiter},
};
use crate::{
    prelude::*,
    run::{flag, moment},
};

/// What a holder asks about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// It only wants to know which of its members others have out.
    #[default]
    Look,
    /// It wants to take members out of service.
    Take,
    /// It has the member's permit, and wants to go on after a wait for a person.
    GoOn,
    /// Its run has ended, and it wants to release the holds that it left on the member.
    Release,
}

/// Which freezes hold something up.
#[derive(Debug, Clone, Default)]
pub struct FreezeScope {
    /// The fleet that would be changed.
    pub fleet: Option<String>,
    /// When a person has let it pass the freezes that were then in force.
    pub broken: Option<Time>,
}

impl FreezeScope {
    /// The first of these freezes that applies.
    pub(super) fn first(&self, freezes: &[Freeze], now: Time) -> Option<Freeze> {
        let applies = |freeze: &&Freeze| {
            !freeze.is_over(now)
                && (freeze.fleet.is_none() || freeze.fleet == self.fleet)
                && self.broken.is_none_or(|broken| broken < freeze.since)
        };
        freezes.iter().find(applies).cloned()
    }
}

impl Freeze {
    /// The command that lifts it.
    pub fn fix(&self) -> String {
        format!(
            "rollbook unfreeze{}",
            self.fleet.as_ref().map(|fleet| flag("fleet", fleet)).unwrap_or_default()
        )
    }

    /// What is frozen, until when and why.
    pub fn describe(&self) -> String {
        let subject = self.fleet.as_ref().map_or("the store".into(), |fleet| format!("fleet {fleet}"));
        let until = self.until.map(|until| format!(" until {}", moment(&until))).unwrap_or_default();
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("{subject} is frozen{until}, by run {} since {}{reason}", self.run, moment(&self.since))
    }
}

/// One request to the ledger.
#[derive(Debug, Clone, Default)]
pub struct PermitRequest {
    /// The key of the holder that asks.
    pub key: String,
    /// The holder.
    pub holder: Holder,
    /// Set in a plan, whose holder is not registered. Nothing is then written.
    pub planned: Option<Arc<MemberList>>,
    /// What it asks about.
    pub need: Need,
    /// Its place in the queue, with the ids that it asks for.
    pub waiter: Waiter,
    /// What its last answer said of the ledger. Its own checks rest on that, so a grant needs it to be unchanged.
    pub seen: Option<Seen>,
    /// True if the holder has had no answer yet.
    pub is_first: bool,
    /// True if its own checks are done, so that it asks for the grant itself.
    pub is_final: bool,
    /// Its own limit in words, if that has no room beside the members that others have out.
    pub lacks_room: Option<String>,
    /// Set if a standing budget's checks refused it last time, to the members that were down. The checks are then
    /// repeated before its own.
    pub refused: Option<BTreeSet<String>>,
    /// True if it can have the holds released that an ended run has left on a member.
    pub can_inherit: bool,
    /// True if a standing budget must poll all its members, as after a restart.
    pub polls_all: bool,
    /// The freezes that hold it up.
    pub freezes: FreezeScope,
    /// True for work that goes on in a freeze.
    pub ignores_freeze: bool,
    /// For a rollback, when its run last changed the member.
    pub changed: Option<Time>,
    /// True if a person has approved taking the member over from another run.
    pub is_approved: bool,
}

/// How another holder has a member out. A member with several permits counts as the last of these that applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutElsewhere {
    /// The asker shares that permit, as a child or under `permit run`.
    Shared,
    /// A run that has ended has left a hold on it.
    Left,
    /// The holder is still to give it back.
    Busy,
}

/// The part of the ledger that a holder's own checks rest on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// The holder's version.
    pub version: u64,
    /// The members of its list that others have out.
    pub out: BTreeMap<String, OutElsewhere>,
    /// With [`Need::Release`]: those of them whose heirs are waiting for their holds to be released.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaited: BTreeSet<String>,
}

/// What the ledger says to a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// What was asked.
    pub need: Need,
    /// The asker's new place in the queue, with the ids that it asked for.
    pub waiter: Waiter,
    /// What the ledger showed.
    pub seen: Seen,
    /// The members of its list that others have taken since its last grant.
    pub taken: Vec<String>,
    /// The standing budgets that have members of its list.
    pub budgets: Vec<String>,
    /// For a plan, the members of each of those budgets. It is never stored.
    #[serde(skip)]
    pub budget_members: Vec<MemberList>,
    /// For a first request without a scope, a warning for each standing budget that has its ids in another scope.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The result.
    pub verdict: Verdict,
}

/// The result of a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Nobody else has an interest in its members, so it may take them without asking again.
    Alone,
    /// The ledger has nothing against it. It is to make its own checks, and then ask for the grant.
    Ready,
    /// It may take the members.
    Granted {
        /// The versions that the take must raise.
        versions: Vec<CheckedNote>,
        /// The ended runs whose holds on the member it inherits, each with its own id for the member.
        inherited: Vec<(String, String)>,
    },
    /// It must wait.
    Wait(Obstacle),
    /// It would wait for ever, for this reason.
    Deadlock(String),
}

/// Why a request must wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    /// The limit, and who holds what since when.
    pub reason: String,
    /// What a check has printed. It may differ each time, so a change of it alone is not recorded.
    pub detail: Option<String>,
    /// The commands that move things on, the likeliest first.
    pub fixes: Vec<String>,
    /// True if it will not clear by itself.
    pub needs_person: bool,
    /// True if it is only another request that is being served at this moment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_brief: bool,
    /// True if members that the asker has seen down may be what it, or a run that waits for it, lacks room for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts_down: bool,
    /// True if `approve` ends it.
    pub is_question: bool,
    /// The freeze, if it is one.
    pub freeze: Option<Freeze>,
    /// Set if a standing budget's checks are the cause: the pause before they are made again.
    pub recheck: Option<Period>,
}

impl Obstacle {
    /// True if a permit that a person has taken by hand is in the way. It is for that person to release.
    pub fn is_work_by_hand(&self) -> bool {
        self.fixes.iter().any(|fix| fix.starts_with("rollbook permit release"))
    }

    /// The reason, with any detail.
    pub fn explain(&self) -> String {
        self.detail.as_ref().map_or(self.reason.clone(), |detail| format!("{}: {detail}", self.reason))
    }
}

impl Answer {
    /// Why the asker must wait, if it must.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        if let Verdict::Wait(obstacle) = &self.verdict { Some(obstacle) } else { None }
    }

    /// True if both answers make the asker wait for the same thing.
    pub(super) fn is_same_wait(&self, other: &Self) -> bool {
        let essence = |answer: &Self| Some(Obstacle { detail: None, ..answer.obstacle()?.clone() });
        essence(self).is_some()
            && (essence(self), &self.waiter, &self.seen) == (essence(other), &other.waiter, &other.seen)
    }
}
