//! The synchronous core of the engine, which takes inputs, makes decisions and hands out a batch to commit.
//!
//! The caller must commit each [`Batch`] before starting any work that the batch opens. Until then the state
//! is ahead of the log, so after a failed or uncertain commit the caller discards the core and loads it
//! again.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::{
    Activity, Actor, Address, Conclusion, Decision, Ending, Entry, IllegalEvent, Intent, Moment, Note,
    Period, Presence, Refusal, Role, Standing, Time, Workflow,
    entry::{decode, encode},
};

/// The most entries in one commit, so that a long series of decisions without effects is written in pieces.
const BATCH_ENTRIES: usize = 4096;

/// A workflow's state, together with what the engine tracks about the run: its position, time and open work.
pub struct Core<W: Workflow> {
    state: W,
    books: Books,
    batch: Batch<W::Event>,
}

#[derive(Default, Serialize, Deserialize)]
struct Books {
    head: u64,
    time: Time,
    site: String,
    open: BTreeMap<Address, Open>,
    activity: Activity,
    #[serde(default)]
    clock_offset_millis: i64,
}

/// Work whose start has been recorded and whose end has not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Open {
    /// The sequence number of the entry that opened the work.
    pub seq: u64,
    /// The kind of work.
    pub intent: Intent,
    /// Whether the work needs the engine to keep running.
    pub presence: Presence,
    /// The site of the process that opened the work, which says where to look for the result.
    pub site: String,
    /// Whether the work has been asked to stop.
    pub stopping: bool,
}

/// Changes that must be committed atomically before any of the work that they open is started.
pub struct Batch<E> {
    /// The new entries.
    pub entries: Vec<Entry<E>>,
    /// The ids of the inbox messages that the entries answer.
    pub answered: Vec<u64>,
    /// The changes that the entries make to locks and notes, in order.
    pub shared: Vec<Shared>,
    /// The work that the entries close.
    pub closed: Vec<Open>,
}

impl<E> Default for Batch<E> {
    fn default() -> Self {
        Self { entries: Vec::new(), answered: Vec::new(), shared: Vec::new(), closed: Vec::new() }
    }
}

/// A change to the locks and notes that runs share. It is committed together with the entries that cause it.
#[derive(Debug, Clone, PartialEq)]
pub enum Shared {
    /// Takes a lock. The commit must fail if the lock is no longer free.
    Take(String),
    /// Removes the waiter at this address from its lock's queue.
    Leave(Address),
    /// Releases a lock.
    Give(String),
    /// Writes or removes a note.
    Note(Note),
}

/// Why a run cannot be read or continued. Other runs are not affected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("event {seq}: {cause}")]
pub struct CoreError {
    seq: u64,
    cause: String,
}

impl CoreError {
    pub(crate) fn at(seq: u64, cause: impl ToString) -> Self {
        Self { seq, cause: cause.to_string() }
    }
}

impl<E: Serialize + serde::de::DeserializeOwned> Entry<E> {
    /// Encodes the entry for the store.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Result<Vec<u8>, CoreError> {
        encode(self).map_err(|cause| CoreError::at(self.seq, cause))
    }

    /// Decodes a stored entry, and checks that it has the sequence number `seq`.
    #[doc(hidden)]
    pub fn from_bytes(seq: u64, bytes: &[u8]) -> Result<Self, CoreError> {
        let entry: Self = decode(bytes).map_err(|cause| CoreError::at(seq, cause))?;
        if entry.seq == seq {
            Ok(entry)
        } else {
            Err(CoreError::at(seq, format!("found event {}", entry.seq)))
        }
    }
}

impl<W: Workflow> Core<W> {
    /// Creates a run. Its first event is left in the batch, for the caller to commit.
    #[doc(hidden)]
    pub fn create(event: W::Event, by: Actor, now: Time) -> Result<Self, CoreError> {
        let first = Entry { by: Some(by), ..Entry::new(1, stored(now), event) };
        let mut core = Self::begin(&first)?;
        core.batch.entries.push(first);
        Ok(core)
    }

    /// Starts replaying a stored run from its first entry.
    #[doc(hidden)]
    pub fn begin(first: &Entry<W::Event>) -> Result<Self, CoreError> {
        let state = W::begin(first).map_err(|cause| CoreError::at(1, cause))?;
        Ok(Self {
            state,
            books: Books { head: 1, time: first.time, ..Books::default() },
            batch: Batch::default(),
        })
    }

    /// Applies the next stored entry.
    #[doc(hidden)]
    pub fn replay(&mut self, entry: &Entry<W::Event>) -> Result<(), CoreError> {
        self.state
            .apply(entry)
            .and_then(|_| self.book(entry))
            .map(drop)
            .map_err(|cause| CoreError::at(entry.seq, cause))
    }

    /// Encodes the workflow's state and the engine's. The batch must have been committed first.
    #[doc(hidden)]
    pub fn snapshot(&self) -> Result<Vec<u8>, CoreError> {
        encode(&(W::LAYOUT, &self.books, &self.state)).map_err(|cause| CoreError::at(self.head(), cause))
    }

    /// Restores a core from a snapshot. Returns `None` if the snapshot is damaged or has another layout.
    #[doc(hidden)]
    pub fn restore(snapshot: &[u8]) -> Option<Self> {
        let (layout, books, state): (String, Books, W) = decode(snapshot).ok()?;
        (layout == W::LAYOUT).then(|| Self { state, books, batch: Batch::default() })
    }

    /// The workflow's state.
    pub fn state(&self) -> &W {
        &self.state
    }

    /// The sequence number of the last entry.
    pub fn head(&self) -> u64 {
        self.books.head
    }

    /// The time of the last entry.
    pub fn time(&self) -> Time {
        self.books.time
    }

    /// How far the system clock was last seen to be ahead of the run's own time.
    pub fn clock_offset(&self) -> TimeDelta {
        TimeDelta::try_milliseconds(self.books.clock_offset_millis).unwrap_or_default()
    }

    /// The work that is open.
    pub fn open(&self) -> &BTreeMap<Address, Open> {
        &self.books.open
    }

    /// How much work is open, counted by [`Presence`].
    pub fn activity(&self) -> Activity {
        self.books.activity
    }

    /// Whether the run has more to do.
    pub fn standing(&self) -> Standing {
        self.state.standing(self.activity())
    }

    /// A name for one piece of open work, which is unique across all runs and stores.
    pub fn ticket(&self, open: &Open) -> String {
        format!("{}-{}", self.state.uid(), open.seq)
    }

    /// Records that a process has started to drive the run.
    #[doc(hidden)]
    pub fn attach(&mut self, site: String, context: &W::Context, now: Time) -> Result<(), CoreError> {
        let event = self.state.attach(context);
        self.record(Decision { role: Some(Role::Attaches { site }), ..Decision::record(event) }, None, now)
    }

    /// Records that the system clock is `offset` ahead of the run's own time, unless the log says so already.
    #[doc(hidden)]
    pub fn note_clock(&mut self, offset: TimeDelta, now: Time) -> Result<(), CoreError> {
        if offset == self.clock_offset() || self.standing() == Standing::Finished {
            return Ok(());
        }
        let Some(event) = self.state.clock_stepped(offset) else { return Ok(()) };
        let role = Some(Role::StepsClock { offset_millis: offset.num_milliseconds() });
        self.record(Decision { role, ..Decision::record(event) }, None, now)
    }

    /// Applies a signal, or returns why it was refused. If the signal came through the inbox, the refusal is
    /// also recorded, because the sender learns of it from the log.
    #[doc(hidden)]
    pub fn signal(
        &mut self,
        signal: &W::Signal,
        by: &Actor,
        now: Time,
    ) -> Result<Option<Refusal>, CoreError> {
        match self.state.admit(signal, now) {
            Ok(decisions) => {
                self.batch.answered.extend(by.message);
                decisions.into_iter().try_for_each(|decision| self.record(decision, Some(by), now))?;
                Ok(None)
            }
            Err(refusal) => {
                self.refuse(refusal.clone(), by, now)?;
                Ok(Some(refusal))
            }
        }
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal, by: &Actor, now: Time) -> Result<(), CoreError> {
        let Some(message) = by.message else { return Ok(()) };
        self.batch.answered.push(message);
        let role = Some(Role::Refuses(refusal.0.clone()));
        self.record(Decision { role, ..Decision::record(refusal) }, Some(by), now)
    }

    /// Records how the work that entry `seq` opened has ended. Does nothing if that work is no longer open.
    ///
    /// If there was nothing to record, returns the pause after which the work must be repeated.
    #[doc(hidden)]
    pub fn conclude(
        &mut self,
        at: &Address,
        seq: u64,
        ending: &Ending<W::Outcome>,
        now: Time,
    ) -> Result<Option<Period>, CoreError> {
        let Some(open) = self.books.open.get(at).filter(|open| open.seq == seq) else { return Ok(None) };
        if let (Intent::Lock(request), Ending::Locked { .. }) = (&open.intent, ending) {
            let take = Shared::Take(request.name.clone());
            // Another part of this run also saw that the lock was free, and has taken it in this batch.
            if self.batch.shared.contains(&take) {
                return Ok(Some(Period::default()));
            }
            self.batch.shared.push(take);
        }
        let event = match self.state.conclude(at, ending, stored(now).max(self.time())) {
            Some(Conclusion::Event(event)) => event,
            Some(Conclusion::Again(pause)) => return Ok(Some(pause)),
            None => return Err(CoreError::at(seq, "nothing waits for the work that it opened")),
        };
        let queued = self.batch.shared.len();
        self.record(Decision::abandon(event).at(at.clone()), None, now)?;
        if let Ending::Busy { .. } = ending {
            // The run has only learned who holds the lock and will wait again, so it keeps its place in the
            // queue.
            self.batch.shared.truncate(queued);
        }
        Ok(None)
    }

    /// Makes and records decisions. Returns true if none is left, and false if the batch filled up first.
    #[doc(hidden)]
    pub fn advance(&mut self, moment: Moment) -> Result<bool, CoreError> {
        self.advance_while(moment, |_| true)
    }

    /// Like `advance`, but stops before any decision that starts work. This is for a process that is about to
    /// exit.
    #[doc(hidden)]
    pub fn advance_idle(&mut self, now: Time) -> Result<bool, CoreError> {
        self.advance_while(Moment { now, leaving: true }, |role| !matches!(role, Some(Role::Opens(..))))
    }

    fn advance_while(
        &mut self,
        moment: Moment,
        allowed: fn(&Option<Role>) -> bool,
    ) -> Result<bool, CoreError> {
        let moment = Moment { now: stored(moment.now).max(self.time()), ..moment };
        while self.batch.entries.len() < BATCH_ENTRIES {
            match self.state.decide(moment) {
                Some(decision) if allowed(&decision.role) => self.record(decision, None, moment.now)?,
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// The ticket and the [lookup](Workflow::lookup) of each effect in the batch that will change something.
    #[doc(hidden)]
    pub fn new_changes(&self) -> impl Iterator<Item = (String, W::Effect)> {
        self.batch.entries.iter().filter_map(|entry| {
            let Some(Role::Opens(Intent::Effect, _)) = entry.role else { return None };
            let open = self.books.open.get(&entry.at).filter(|open| open.seq == entry.seq)?;
            let lookup = self.state.lookup(&entry.at)?;
            Some((self.ticket(open), lookup))
        })
    }

    /// Takes everything that has been recorded since the last call.
    #[doc(hidden)]
    pub fn take_batch(&mut self) -> Batch<W::Event> {
        std::mem::take(&mut self.batch)
    }

    fn record(
        &mut self,
        decision: Decision<W::Event>,
        by: Option<&Actor>,
        now: Time,
    ) -> Result<(), CoreError> {
        let Decision { at, event, role, unlock, leaves_queue } = decision;
        let entry = Entry {
            seq: self.head() + 1,
            time: stored(now).max(self.time()),
            at,
            role,
            by: by.cloned(),
            event,
        };
        let illegal = |cause| CoreError::at(entry.seq, cause);
        let notes = self.state.apply(&entry).map_err(illegal)?;
        let closed = self.book(&entry).map_err(illegal)?;
        if leaves_queue || closed.as_ref().is_some_and(|closed| matches!(closed.intent, Intent::Lock(_))) {
            self.batch.shared.push(Shared::Leave(entry.at.clone()));
        }
        self.batch.closed.extend(closed);
        self.batch.shared.extend(notes.into_iter().map(Shared::Note));
        self.batch.shared.extend(unlock.map(Shared::Give));
        self.batch.entries.push(entry);
        Ok(())
    }

    /// Updates the engine's state for an entry, and returns the work that the entry closes.
    fn book(&mut self, entry: &Entry<W::Event>) -> Result<Option<Open>, IllegalEvent> {
        let books = &mut self.books;
        books.head = entry.seq;
        books.time = entry.time;
        let nothing_open = || IllegalEvent("no work is open there".into());
        match &entry.role {
            None | Some(Role::Refuses(_)) => {}
            Some(Role::Attaches { site }) => books.site.clone_from(site),
            Some(Role::StepsClock { offset_millis }) => books.clock_offset_millis = *offset_millis,
            Some(Role::Opens(intent, presence)) => {
                let (intent, presence, site) = (intent.clone(), *presence, books.site.clone());
                let open = Open { seq: entry.seq, intent, presence, site, stopping: false };
                if books.open.insert(entry.at.clone(), open).is_some() {
                    return Err(IllegalEvent("work is already open there".into()));
                }
                books.count(presence, 1);
            }
            Some(Role::Stops) => books.open.get_mut(&entry.at).ok_or_else(nothing_open)?.stopping = true,
            Some(Role::Closes) => {
                let closed = books.open.remove(&entry.at).ok_or_else(nothing_open)?;
                books.count(closed.presence, -1);
                return Ok(Some(closed));
            }
        }
        Ok(None)
    }
}

impl Books {
    fn count(&mut self, presence: Presence, change: isize) {
        let count = match presence {
            Presence::Background => return,
            Presence::Patient => &mut self.activity.patient,
            Presence::Urgent => &mut self.activity.urgent,
        };
        *count = count.saturating_add_signed(change);
    }
}

/// Truncates a time to the precision of the log, so that live and replayed state agree.
fn stored(time: Time) -> Time {
    chrono::SubsecRound::trunc_subsecs(time, 6)
}
