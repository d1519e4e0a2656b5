//! The contract between the engine and a state machine.

use chrono::TimeDelta;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Address, Entry, Intent, Period, Presence, Role, Segment, Time};

/// A run's state. It has no clock, randomness or I/O.
///
/// Events record what was chosen, and replay only calls [`begin`](Self::begin) and
/// [`apply`](Self::apply). So every other method may change in any release.
pub trait Workflow: Serialize + DeserializeOwned + Send + 'static {
    /// What happened. A signal that was refused on arrival is an event too.
    type Event: Serialize + DeserializeOwned + From<Refusal> + Send + Sync;
    /// What an operator can ask for.
    type Signal: Serialize + DeserializeOwned + Send + Sync;
    /// Work on the outside.
    type Effect: Send + 'static;
    /// How such work ends.
    type Outcome: Send + Sync + 'static;
    /// What the driving process adds to effects and never stores, such as the values of secrets.
    type Context: Default + PartialEq + Send + Sync;
    /// The run's line in a list.
    type Summary: Serialize + DeserializeOwned;

    /// Names the layout of the serialized state. A snapshot made under another name is passed over.
    const LAYOUT: &'static str;

    /// The state after a run's first event.
    fn begin(first: &Entry<Self::Event>) -> Result<Self, IllegalEvent>;

    /// The only mutation. It holds no policy. The notes that it gives are committed with the entry.
    fn apply(&mut self, entry: &Entry<Self::Event>) -> Result<Vec<Note>, IllegalEvent>;

    /// A token that no other run has, in any store.
    fn uid(&self) -> &str;

    /// The event for a process taking up the run.
    fn attach(&self, context: &Self::Context) -> Self::Event;

    /// Vets what an operator asks for. A signal that is not refused gives at least one decision.
    fn admit(&self, signal: &Self::Signal, now: Time) -> Result<Vec<Decision<Self::Event>>, Refusal>;

    /// The next move, or `None` while there is only waiting to do.
    fn decide(&self, moment: Moment) -> Option<Decision<Self::Event>>;

    /// The work for the [`Intent::Effect`] that is open at an address.
    fn effect(&self, at: &Address, context: &Self::Context) -> Option<Self::Effect>;

    /// If the effect that is open at an address changes something, the work that looks up what became of it.
    ///
    /// A process that inherits the effect does this in its place. It needs no context, so a process that lacks a
    /// secret still finds the true outcome. With `None`, the process is given [`effect`](Self::effect).
    fn lookup(&self, _at: &Address) -> Option<Self::Effect> {
        None
    }

    /// The event for a step of the system clock, which is now `offset` ahead of the run's own time.
    ///
    /// Only a workflow that reads a calendar needs it: the system clock shows [`Moment::now`] plus `offset`.
    fn clock_stepped(&self, _offset: TimeDelta) -> Option<Self::Event> {
        None
    }

    /// Says what the end of the work at an address means.
    fn conclude(
        &self,
        at: &Address,
        ending: &Ending<Self::Outcome>,
        now: Time,
    ) -> Option<Conclusion<Self::Event>>;

    /// Whether there is more to do, given what is open.
    fn standing(&self, activity: Activity) -> Standing;

    /// The run's line in a list. It is stored with every commit, so it must be small and cheap.
    fn summary(&self, activity: Activity) -> Self::Summary;
}

/// The circumstances of a decision.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// The run's own time. It starts from the system clock, and does not follow a step of that clock.
    pub now: Time,
    /// The engine wants to leave: finish what is under way, and start nothing else.
    pub leaving: bool,
}

/// An event to record, and what the engine is to do once it is committed.
#[derive(Debug, Clone, PartialEq)]
pub struct Decision<E> {
    pub(crate) at: Address,
    pub(crate) event: E,
    pub(crate) role: Option<Role>,
    pub(crate) unlock: Option<String>,
    pub(crate) leaves_queue: bool,
}

impl<E> Decision<E> {
    /// Only records the event.
    pub fn record(event: impl Into<E>) -> Self {
        Self { at: Address::default(), event: event.into(), role: None, unlock: None, leaves_queue: false }
    }

    /// Starts work.
    pub fn open(event: impl Into<E>, intent: Intent, presence: Presence) -> Self {
        Self { role: Some(Role::Opens(intent, presence)), ..Self::record(event) }
    }

    /// Asks an effect to stop, and goes on waiting for its outcome.
    pub fn stop(event: impl Into<E>) -> Self {
        Self { role: Some(Role::Stops), ..Self::record(event) }
    }

    /// Drops work that changes nothing, without waiting for its outcome.
    pub fn abandon(event: impl Into<E>) -> Self {
        Self { role: Some(Role::Closes), ..Self::record(event) }
    }

    /// Also gives back a lock that the run holds.
    pub fn unlocking(self, lock: &str) -> Self {
        Self { unlock: Some(lock.to_owned()), ..self }
    }

    /// Also gives up the place in a lock's queue, which a wait keeps when it ends as [`Ending::Busy`].
    pub fn leaving_queue(self) -> Self {
        Self { leaves_queue: true, ..self }
    }

    /// The same decision, as the parent of the part that made it sees it.
    pub fn under(mut self, segment: Segment) -> Self {
        self.at.0.insert(0, segment);
        self
    }

    /// The same decision at this address.
    pub fn at(self, at: Address) -> Self {
        Self { at, ..self }
    }
}

/// What the end of some work means.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Conclusion<E> {
    /// This happened.
    Event(E),
    /// Nothing worth recording: the effect, which must only read, is done again after this pause.
    Again(Period),
}

impl<E> Conclusion<E> {
    /// The same conclusion, with its event wrapped.
    pub fn map<T>(self, wrap: impl FnOnce(E) -> T) -> Conclusion<T> {
        match self {
            Self::Event(event) => Conclusion::Event(wrap(event)),
            Self::Again(pause) => Conclusion::Again(pause),
        }
    }
}

/// A fact that a run leaves in the store for other runs. A lock, or a key that only one run uses, guards it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// What it is filed under.
    pub key: String,
    /// Its text. `None` removes it.
    pub text: Option<String>,
}

impl Note {
    /// The memo that later holders of a lock are given with it.
    pub fn on_lock(lock: &str, text: String) -> Self {
        Self { key: Self::lock_key(lock), text: Some(text) }
    }

    /// The key of a lock's memo.
    #[doc(hidden)]
    pub fn lock_key(lock: &str) -> String {
        format!("lock/{lock}")
    }
}

/// How open work ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Ending<O> {
    /// An effect had this outcome.
    Outcome(O),
    /// A timer's moment came.
    Elapsed,
    /// The lock is ours, as of the commit that records this.
    Locked {
        /// What an earlier holder [noted](Note::on_lock).
        memo: Option<String>,
    },
    /// Another run has the lock.
    Busy {
        /// Its id.
        holder: String,
    },
    /// Waiting for the lock would never end, because its holder waits for one of ours.
    Deadlock {
        /// Its id.
        holder: String,
    },
}

/// How much work is open, by [`Presence`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Activity {
    /// Work that moves the run on and can be left.
    pub patient: usize,
    /// Work that must be seen through.
    pub urgent: usize,
}

/// Whether a run has more to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It goes on by itself.
    Working,
    /// Only a person can move it on.
    Stalled,
    /// It has nothing left to do.
    Finished,
}

/// An event that does not fit the state that it was applied to.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct IllegalEvent(pub String);

/// Why a signal cannot be followed, in words for the operator.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);
