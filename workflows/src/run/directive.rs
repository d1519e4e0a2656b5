//! What a parent tells its parts, and what they report back.
//!
//! A run is a tree of machines, graphs, members and steps. A [`Directive`] goes down the tree with each call of
//! `decide`, and [`StatusFlags`] come up after each event. [`FlagCounts`] sums the flags of a node's parts, so that
//! no event needs a scan of them.

use std::cell::RefCell;

use crate::prelude::*;

pub type Decision = rollbook_engine::Decision<Event>;
pub type Applied = Result<(), IllegalEvent>;

/// The error for an event that cannot apply to the node that it is addressed to.
pub fn illegal(what: &str) -> IllegalEvent {
    IllegalEvent(format!("it does not fit {what}"))
}

/// An event's sequence number and time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub seq: u64,
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub time: Time,
}

/// How much a part may do, and what it is to do with its holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directive {
    pub stop_mode: StopMode,
    pub holds: HoldPolicy,
    pub leases: LeasePolicy,
    /// True if only a guard has caused the pause. A part that is rolling back then goes on.
    pub is_guards_pause: bool,
}

/// What becomes of the holds that have a lease, before [`HoldPolicy`] would release them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeasePolicy {
    #[default]
    Keep,
    /// They are released as after work that has succeeded.
    Release,
    /// They end at once, because something may be broken.
    End,
}

/// How much work may go on, from most to least. From `FinishMembers` on, the part is winding up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StopMode {
    #[default]
    Continue,
    /// Nothing new starts for now. Steps and members under way finish.
    Pause,
    /// Members under way finish. Outside a rollout this is the same as `FinishCommands`.
    FinishMembers,
    /// Commands under way finish. Gates, sleeps and questions are dropped.
    FinishCommands,
    /// Commands are stopped too, except those that release a hold.
    Abort,
}

/// What becomes of holds that no person has asked to release.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldPolicy {
    /// Each hold is released once the steps that depend on it have ended.
    #[default]
    Release,
    /// All holds are released as soon as nothing runs, and are taken again later.
    Suspend,
    /// The holds stay for now, and a later directive will decide.
    Keep,
    /// The holds stay for good. The part ends without releasing them, and the status lists them.
    Leave,
}

impl Directive {
    pub const fn new(stop_mode: StopMode, holds: HoldPolicy) -> Self {
        Self { stop_mode, holds, leases: LeasePolicy::Keep, is_guards_pause: false }
    }

    pub fn is_winding_up(self) -> bool {
        self.stop_mode >= StopMode::FinishMembers
    }

    /// This directive, allowing no more work than `stop_mode` does.
    pub fn at_most(self, stop_mode: StopMode) -> Self {
        Self { stop_mode: self.stop_mode.max(stop_mode), is_guards_pause: false, ..self }
    }

    /// This directive, paused by a guard.
    pub fn paused_by_guard(self) -> Self {
        match self.stop_mode {
            StopMode::Continue => Self { stop_mode: StopMode::Pause, is_guards_pause: true, ..self },
            _ => self,
        }
    }

    /// This directive, for a part that is rolling back.
    pub fn for_rollback(self) -> Self {
        if self.is_guards_pause {
            Self { stop_mode: StopMode::Continue, is_guards_pause: false, ..self }
        } else {
            self
        }
    }

    /// This directive, for a part in which something may be broken if `is_troubled`.
    pub fn ending_leases_if(self, is_troubled: bool) -> Self {
        if is_troubled { Self { leases: LeasePolicy::End, ..self } } else { self }
    }

    pub fn with(self, holds: HoldPolicy) -> Self {
        Self { holds, ..self }
    }
}

/// What is true of a part or of anything in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StatusFlags {
    /// An effect or a timer is open.
    pub busy: bool,
    /// A member or a child has begun and not ended.
    pub open: bool,
    /// A person is asked.
    pub waiting: bool,
    /// There is a failure that nobody has answered or tolerated.
    pub failing: bool,
    /// That failure is a person's rejection.
    pub rejected: bool,
    /// Something may be broken: there is a failure or an unknown outcome, which is waiting for a person.
    pub troubled: bool,
    /// A child is rolling back.
    pub undoing: bool,
    /// A hold is in force.
    pub holding: bool,
    /// This part must release a hold when the time comes, and has not tried to yet.
    pub must_release: bool,
    /// A release is under way or has been asked for.
    pub releasing: bool,
    /// The part waits for a lock that another run holds.
    pub queued: bool,
    /// The release of a hold waits for an answer. Unlike other questions, that still matters while the run winds up.
    pub release_asks: bool,
}

const FLAGS: usize = 12;

impl StatusFlags {
    fn each_mut(&mut self) -> [&mut bool; FLAGS] {
        [
            &mut self.busy,
            &mut self.open,
            &mut self.waiting,
            &mut self.failing,
            &mut self.rejected,
            &mut self.troubled,
            &mut self.undoing,
            &mut self.holding,
            &mut self.must_release,
            &mut self.releasing,
            &mut self.queued,
            &mut self.release_asks,
        ]
    }

    fn to_array(mut self) -> [bool; FLAGS] {
        self.each_mut().map(|flag| *flag)
    }

    fn from_array(values: [bool; FLAGS]) -> Self {
        let mut flags = Self::default();
        flags.each_mut().into_iter().zip(values).for_each(|(flag, value)| *flag = value);
        flags
    }

    /// These flags without the questions and failures, for a part that is winding up or has ended.
    pub fn muted(self) -> Self {
        Self { waiting: self.release_asks, failing: false, rejected: false, troubled: false, ..self }
    }

    pub fn is_idle(self) -> bool {
        !(self.busy || self.open || self.releasing)
    }
}

impl std::ops::BitOr for StatusFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        let (ours, theirs) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|flag| ours[flag] || theirs[flag]))
    }
}

/// The sum of the status flags of a node's parts, and which of those parts may have something to decide.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FlagCounts(Option<Box<LiveParts>>);

/// What [`FlagCounts`] has while any part has a flag set. Most members of a fleet have none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct LiveParts {
    counts: [u32; FLAGS],
    /// The parts that have any flag set.
    live: BTreeSet<usize>,
    /// Those that wait for a person or for a lock.
    waiting: BTreeSet<usize>,
    #[serde(skip)]
    to_ask: RefCell<PartsToAsk>,
}

/// A cache of the parts that may have a decision. A part that had none is not asked again until an event touches it,
/// or until the directive or the run's epoch changes.
#[derive(Debug, Clone, Default)]
struct PartsToAsk {
    asked_under: Option<(Directive, u64)>,
    parts: BTreeSet<usize>,
}

impl FlagCounts {
    pub fn update(&mut self, part: usize, before: StatusFlags, after: StatusFlags) {
        let is_live = after != StatusFlags::default();
        if !is_live && self.is_blank() {
            return;
        }
        let parts = self.0.get_or_insert_default();
        let changes = before.to_array().into_iter().zip(after.to_array());
        for (count, (was, is)) in parts.counts.iter_mut().zip(changes) {
            *count = *count + u32::from(is) - u32::from(was);
        }
        set_membership(&mut parts.live, part, is_live);
        set_membership(&mut parts.waiting, part, after.waiting || after.queued);
        set_membership(&mut parts.to_ask.get_mut().parts, part, is_live);
        self.0.take_if(|parts| parts.live.is_empty());
    }

    /// True if no part has any flag set.
    pub fn is_blank(&self) -> bool {
        self.0.is_none()
    }

    pub fn status_flags(&self) -> StatusFlags {
        let flags = |parts: &LiveParts| StatusFlags::from_array(parts.counts.map(|count| count > 0));
        self.0.as_deref().map(flags).unwrap_or_default()
    }

    pub fn live(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|parts| &parts.live).copied()
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|parts| &parts.waiting).copied()
    }

    /// The first decision that `query` gives for a live part. `directive` and `epoch` are the key of the cache.
    pub fn next(
        &self,
        directive: Directive,
        epoch: u64,
        query: impl Fn(usize) -> Option<Decision>,
    ) -> Option<Decision> {
        let LiveParts { live, to_ask, .. } = self.0.as_deref()?;
        let mut to_ask = to_ask.borrow_mut();
        if to_ask.asked_under.replace((directive, epoch)) != Some((directive, epoch)) {
            to_ask.parts = live.clone();
        }
        while let Some(&part) = to_ask.parts.first() {
            if let Some(decision) = query(part) {
                return Some(decision);
            }
            to_ask.parts.pop_first();
        }
        None
    }
}

/// Puts an item into a set or takes it out. An emptied set frees its memory, since each member has several sets.
pub fn set_membership<T: Ord>(set: &mut BTreeSet<T>, item: T, belongs: bool) {
    if belongs {
        set.insert(item);
    } else if set.remove(&item) && set.is_empty() {
        *set = BTreeSet::new();
    }
}

/// For `skip_serializing_if`, which keeps the snapshot of a large fleet small.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
