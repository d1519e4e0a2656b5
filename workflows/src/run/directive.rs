//! What a parent tells its parts, and what they report back.
//!
//! A run is a tree of machines, graphs, members and steps. A [`Drive`] goes down with each question, and a
//! [`Pulse`] comes up after each event. A [`Tally`] sums the pulses, so that no event costs a scan.

use std::cell::RefCell;

use rollbook_engine::IllegalEvent;

use crate::prelude::*;

pub type Decision = rollbook_engine::Decision<Event>;
pub type Applied = Result<(), IllegalEvent>;

pub fn illegal(what: &str) -> IllegalEvent {
    IllegalEvent(format!("it does not fit {what}"))
}

/// An entry's place in the history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub seq: u64,
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub time: Time,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directive {
    pub stop_mode: StopMode,
    pub holds: HoldPolicy,
}

/// How much may go on, from most to least. From `Finish` on, the part is winding up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StopMode {
    #[default]
    Continue,
    /// Nothing new starts for now. Steps and members under way finish.
    Pause,
    /// Members under way finish. Elsewhere it is `Halt`.
    FinishMembers,
    /// Commands under way finish. Gates, sleeps and questions are dropped.
    FinishCommands,
    /// Commands are stopped too, but for those that release a hold.
    Abort,
}

/// What becomes of holds that no person has asked to release.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldPolicy {
    /// Each goes once what depends on it is over.
    #[default]
    Release,
    /// All go as soon as nothing runs, to be taken again later.
    Suspend,
    /// They stay, and the parent will say more.
    Keep,
    /// They stay for good: end now, and list them.
    Leave,
}

impl Directive {
    pub const fn new(stop_mode: StopMode, holds: HoldPolicy) -> Self {
        Self { stop_mode, holds }
    }

    pub fn is_winding_up(self) -> bool {
        self.stop_mode >= StopMode::FinishMembers
    }

    pub fn at_most(self, stop_mode: StopMode) -> Self {
        Self { stop_mode: self.stop_mode.max(stop_mode), ..self }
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
    /// That failure is a person's no.
    pub rejected: bool,
    /// A hold is in force.
    pub holding: bool,
    /// Such a hold is this part's to release when the time comes, and no release has been tried.
    pub must_release: bool,
    /// A release is under way or has been asked for.
    pub releasing: bool,
    /// It waits for a lock that another run holds.
    pub queued: bool,
    /// The release of a hold waits for an answer. Unlike other questions, that still matters while the run winds up.
    pub release_asks: bool,
}

impl StatusFlags {
    fn to_array(self) -> [bool; 10] {
        [
            self.busy,
            self.open,
            self.waiting,
            self.failing,
            self.rejected,
            self.holding,
            self.must_release,
            self.releasing,
            self.queued,
            self.release_asks,
        ]
    }

    fn from_array(
        [busy, open, waiting, failing, rejected, holding, must_release, releasing, queued, release_asks]: [bool; 10],
    ) -> Self {
        Self {
            busy,
            open,
            waiting,
            failing,
            rejected,
            holding,
            must_release,
            releasing,
            queued,
            release_asks,
        }
    }

    /// The same, for a part whose questions and failures no longer matter.
    pub fn muted(self) -> Self {
        Self { waiting: self.release_asks, failing: false, rejected: false, ..self }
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

/// The sum of the pulses of a container's parts, and which of those parts are worth asking.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FlagCounts {
    counts: [u32; 10],
    /// The parts with any pulse at all.
    live: BTreeSet<usize>,
    /// Those that wait for a person or for a lock.
    waiting: BTreeSet<usize>,
    #[serde(skip)]
    to_ask: RefCell<PartsToAsk>,
}

/// A cache: the parts that may have a move. One that had none is not asked again until an event touches
/// it, or until it would be asked under other circumstances.
#[derive(Debug, Clone, Default)]
struct PartsToAsk {
    asked_under: Option<(Directive, u64)>,
    parts: BTreeSet<usize>,
}

impl FlagCounts {
    pub fn update(&mut self, part: usize, before: StatusFlags, after: StatusFlags) {
        for (count, (was, is)) in
            self.counts.iter_mut().zip(before.to_array().into_iter().zip(after.to_array()))
        {
            *count = *count + u32::from(is) - u32::from(was);
        }
        let is_live = after != StatusFlags::default();
        set_membership(&mut self.live, part, is_live);
        set_membership(&mut self.waiting, part, after.waiting || after.queued);
        set_membership(&mut self.to_ask.get_mut().parts, part, is_live);
    }

    /// Whether no part has a pulse.
    pub fn is_blank(&self) -> bool {
        self.live.is_empty()
    }

    pub fn status_flags(&self) -> StatusFlags {
        StatusFlags::from_array(self.counts.map(|count| count > 0))
    }

    pub fn live(&self) -> impl Iterator<Item = usize> {
        self.live.iter().copied()
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        self.waiting.iter().copied()
    }

    /// The first move that a live part has under this drive, since this event of the run as a whole.
    pub fn next(
        &self,
        directive: Directive,
        epoch: u64,
        query: impl Fn(usize) -> Option<Decision>,
    ) -> Option<Decision> {
        let mut to_ask = self.to_ask.borrow_mut();
        if to_ask.asked_under.replace((directive, epoch)) != Some((directive, epoch)) {
            to_ask.parts = self.live.clone();
        }
        while let Some(&part) = to_ask.parts.first() {
            if let Some(found) = query(part) {
                return Some(found);
            }
            to_ask.parts.pop_first();
        }
        None
    }
}

/// Puts an item into a set or takes it out. An emptied set gives its memory back, as there are several a member.
pub fn set_membership<T: Ord>(set: &mut BTreeSet<T>, item: T, belongs: bool) {
    if belongs {
        set.insert(item);
    } else if set.remove(&item) && set.is_empty() {
        *set = BTreeSet::new();
    }
}

/// A snapshot leaves such fields out of what it has for each member.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
