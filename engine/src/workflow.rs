//! The contract between the engine and a state machine.

use chrono::TimeDelta;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Actor, Address, Entry, Intent, Period, Presence, Role, Segment, Time, queue::memo_key};

/// The state machine of a run. An implementation must not read a clock, draw random numbers or do I/O.
///
/// Events record the decisions that were made, and replay calls only [`begin`](Self::begin) and
/// [`apply`](Self::apply). So every other method may change in any release.
pub trait Workflow: Serialize + DeserializeOwned + Send + 'static {
    /// Something that happened in the run. The refusal of a signal from the inbox is recorded as an event
    /// too.
    type Event: Serialize + DeserializeOwned + From<Refusal> + Send + Sync;
    /// What an operator can ask for.
    type Signal: Serialize + DeserializeOwned + Send + Sync;
    /// A request for work outside the state machine, such as running a command.
    type Effect: Send + 'static;
    /// The result of an effect.
    type Outcome: Send + Sync + 'static;
    /// What the driving process adds to effects and never stores, such as the values of secrets.
    type Context: Default + PartialEq + Send + Sync;
    /// The short description of the run that is shown in lists.
    type Summary: Serialize + DeserializeOwned;

    /// Names the layout of the serialized state. A snapshot that was made under another name is ignored, and
    /// the log is replayed instead.
    const LAYOUT: &'static str;

    /// The state after a run's first event, or after a [checkpoint](Self::checkpoint).
    fn begin(first: &Entry<Self::Event>) -> Result<Self, IllegalEvent>;

    /// Applies an entry to the state. This is the only method that changes the state, and it must make no
    /// decisions. The notes that it returns are committed with the entry.
    fn apply(&mut self, entry: &Entry<Self::Event>) -> Result<Vec<Note>, IllegalEvent>;

    /// An identifier of the run that is unique across all stores.
    fn uid(&self) -> &str;

    /// The event to record when a process starts to drive the run.
    fn attach(&self, context: &Self::Context) -> Self::Event;

    /// Validates an operator's signal. A signal that is not refused must produce at least one decision.
    fn admit(&self, signal: &Self::Signal, now: Time) -> Result<Vec<Decision<Self::Event>>, Refusal>;

    /// Like [`Self::admit`], for a workflow to which it matters who has sent a signal. The engine calls this one.
    fn admit_from(
        &self,
        signal: &Self::Signal,
        _sender: &Actor,
        now: Time,
    ) -> Result<Vec<Decision<Self::Event>>, Refusal> {
        self.admit(signal, now)
    }

    /// The next decision, or `None` if the run can only wait.
    fn decide(&self, moment: Moment) -> Option<Decision<Self::Event>>;

    /// The work for the [`Intent::Effect`] that is open at an address.
    fn effect(&self, at: &Address, context: &Self::Context) -> Option<Self::Effect>;

    /// If the effect that is open at an address changes something, returns an effect that looks up its
    /// outcome.
    ///
    /// A process that inherits the open effect performs the lookup instead. A lookup needs no context, so a
    /// process that lacks a secret still finds the true outcome. If this returns `None`, the process performs
    /// [`effect`](Self::effect).
    fn lookup(&self, _at: &Address) -> Option<Self::Effect> {
        None
    }

    /// The effect that a process performs in place of an open one that it inherits. By default that is the
    /// [`lookup`](Self::lookup). A workflow can give a better one here if the context has what that needs.
    fn recovery(&self, at: &Address, _context: &Self::Context) -> Option<Self::Effect> {
        self.lookup(at)
    }

    /// The event for a step of the system clock, which is now `offset` ahead of the run's own time.
    ///
    /// Only a workflow that reads a calendar needs this event. The system clock shows [`Moment::now`] plus
    /// `offset`.
    fn clock_stepped(&self, _offset: TimeDelta) -> Option<Self::Event> {
        None
    }

    /// The event for a commit that was refused because a [`CheckedNote`] in it had changed.
    ///
    /// A workflow that checks notes needs this event, to read them again before it repeats its decision.
    fn outdated(&self) -> Option<Self::Event> {
        None
    }

    /// An event that has all that the run needs of its past, if it is time for one. The engine asks while no work is
    /// open, and replaces the state with what [`begin`](Self::begin) makes of the event.
    ///
    /// Only a workflow that never ends needs this, so that its old events can be dropped.
    fn checkpoint(&self) -> Option<Self::Event> {
        None
    }

    /// Turns the result of the work at an address into a conclusion. Returns `None` if no work is expected
    /// there.
    fn conclude(
        &self,
        at: &Address,
        ending: &Ending<Self::Outcome>,
        now: Time,
    ) -> Option<Conclusion<Self::Event>>;

    /// Whether the run has more to do, given the work that is open.
    fn standing(&self, activity: Activity) -> Standing;

    /// Describes the run for lists. The summary is stored with every commit, so it must be small and cheap to
    /// make.
    fn summary(&self, activity: Activity) -> Self::Summary;
}

/// The circumstances of a decision.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// The run's own time. It starts from the system clock, and does not follow a step of that clock.
    pub now: Time,
    /// Whether the engine wants to exit. The workflow should then finish running work and start nothing new.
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
    pub(crate) checked: Vec<CheckedNote>,
}

impl<E> Decision<E> {
    /// The event that would be recorded.
    pub fn event(&self) -> &E {
        &self.event
    }

    /// Only records the event.
    pub fn record(event: impl Into<E>) -> Self {
        let (at, role, unlock, leaves_queue, checked) = Default::default();
        Self { at, event: event.into(), role, unlock, leaves_queue, checked }
    }

    /// Starts work.
    pub fn open(event: impl Into<E>, intent: Intent, presence: Presence) -> Self {
        Self { role: Some(Role::Opens(intent, presence)), ..Self::record(event) }
    }

    /// Asks an effect to stop, and goes on waiting for its outcome.
    pub fn stop(event: impl Into<E>) -> Self {
        Self { role: Some(Role::Stops), ..Self::record(event) }
    }

    /// Closes open work without waiting for its outcome. The work must be of a kind that changes nothing.
    pub fn abandon(event: impl Into<E>) -> Self {
        Self { role: Some(Role::Closes), ..Self::record(event) }
    }

    /// Makes the decision also release a lock that the run holds.
    pub fn unlocking(self, lock: &str) -> Self {
        Self { unlock: Some(lock.to_owned()), ..self }
    }

    /// Makes the decision also leave a lock's queue. A wait that ends as [`Ending::Busy`] otherwise keeps its
    /// place.
    pub fn leaving_queue(self) -> Self {
        Self { leaves_queue: true, ..self }
    }

    /// Makes the decision also write these notes. It is only committed if each still has its version.
    pub fn checking(mut self, notes: impl IntoIterator<Item = CheckedNote>) -> Self {
        self.checked.extend(notes);
        self
    }

    /// Prefixes the decision's address with `segment`. A parent calls this on the decisions of its parts.
    pub fn under(mut self, segment: Segment) -> Self {
        self.at.0.insert(0, segment);
        self
    }

    /// Replaces the decision's address.
    pub fn at(self, at: Address) -> Self {
        Self { at, ..self }
    }
}

/// What a workflow makes of the result of some work.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Conclusion<E> {
    /// Record this event.
    Event(E),
    /// Record nothing, and repeat the effect after this pause. The effect must only read.
    Again(Period),
}

impl<E> Conclusion<E> {
    /// Converts the conclusion's event with `wrap`.
    pub fn map<T>(self, wrap: impl FnOnce(E) -> T) -> Conclusion<T> {
        match self {
            Self::Event(event) => Conclusion::Event(wrap(event)),
            Self::Again(pause) => Conclusion::Again(pause),
        }
    }
}

/// A fact that a run leaves in the store for other runs. Writes are not compared with earlier versions, so
/// the run must hold a lock or use a key that no other run writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// The key under which the note is stored.
    pub key: String,
    /// The note's text. `None` removes the note.
    pub text: Option<String>,
}

impl Note {
    /// Creates the memo of a lock, which later holders receive when they take the lock.
    pub fn on_lock(lock: &str, text: String) -> Self {
        Self { key: memo_key(lock), text: Some(text) }
    }
}

/// A write to a note that is only made if nobody has written the note since it was read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct CheckedNote {
    /// The key under which the note is stored.
    pub key: String,
    /// The version that was read, where 0 means that the note was absent.
    pub version: u64,
    /// The note's new text. `None` removes the note.
    pub text: Option<String>,
}

impl CheckedNote {
    /// Only checks that there is no note with this key.
    pub fn absent(key: String) -> Self {
        Self { key, version: 0, text: None }
    }
}

/// How open work ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Ending<O> {
    /// An effect had this outcome.
    Outcome(O),
    /// A timer or an alarm expired.
    Elapsed,
    /// The run has the lock, as of the commit that records this ending.
    Locked {
        /// What an earlier holder [noted](Note::on_lock).
        memo: Option<String>,
    },
    /// Another run has the lock.
    Busy {
        /// The id of the run that holds the lock.
        holder: String,
    },
    /// Waiting for the lock would never end, because its holder waits for a lock that this run holds.
    Deadlock {
        /// The id of the run that holds the lock.
        holder: String,
    },
}

/// How much work is open, by [`Presence`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Activity {
    /// The number of open [`Presence::Patient`] pieces of work.
    pub patient: usize,
    /// The number of open [`Presence::Urgent`] pieces of work.
    pub urgent: usize,
}

/// Whether a run has more to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The run makes progress by itself.
    Working,
    /// The run cannot continue until a person acts.
    Stalled,
    /// The run has nothing left to do.
    Finished,
}

/// An event that does not fit the state that it was applied to.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct IllegalEvent(pub String);

/// Why a signal was refused, in words for the operator.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);
