//! The synchronous core of the engine, which takes inputs, makes decisions and hands out a batch to commit.
//!
//! The caller must commit each [`Batch`] before starting any work that the batch opens. Until then the state
//! is ahead of the log, so after a failed or uncertain commit the caller discards the core and loads it
//! again.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::{
    Activity, Actor, Address, CheckedNote, Conclusion, Decision, Ending, Entry, IllegalEvent, Intent, Moment,
    Note, Period, Presence, Refusal, Role, Standing, Time, Workflow,
    entry::{decode, encode_into},
};

/// The most entries in one commit, so that a long series of decisions without effects is written in pieces.
const BATCH_ENTRIES: usize = 4096;

/// A workflow's state, together with what the engine tracks about the run: its position, time and open work.
pub struct Core<W: Workflow> {
    state: W,
    engine: EngineState,
    batch: Batch<W::Event>,
}

/// The version of the engine's part of a snapshot. Increase it with any change to the encoding or the meaning of
/// [`EngineState`] or a type in it, so that older snapshots are ignored and not misread. A test pins the encoding.
const ENGINE_LAYOUT: u32 = 1;

/// What the engine tracks about a run, whatever its workflow.
#[derive(Default, Serialize, Deserialize)]
struct EngineState {
    head: u64,
    time: Time,
    site: String,
    open: BTreeMap<Address, Open>,
    activity: Activity,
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
    pub shared: Vec<SharedChange>,
    /// The writes to notes that the commit depends on. They are made before the other changes.
    pub checked: Vec<CheckedNote>,
    /// The work that the entries close.
    pub closed: Vec<Open>,
}

impl<E> Default for Batch<E> {
    fn default() -> Self {
        let (entries, answered, shared, checked, closed) = Default::default();
        Self { entries, answered, shared, checked, closed }
    }
}

/// A change to the locks and notes that runs share. It is committed together with the entries that cause it.
#[derive(Debug, Clone, PartialEq)]
pub enum SharedChange {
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

impl<W: Workflow> Core<W> {
    /// The workflow's state.
    pub fn state(&self) -> &W {
        &self.state
    }

    /// The sequence number of the last entry.
    pub fn head(&self) -> u64 {
        self.engine.head
    }

    /// The time of the last entry.
    pub fn time(&self) -> Time {
        self.engine.time
    }

    /// How far the system clock was last seen to be ahead of the run's own time.
    pub fn clock_offset(&self) -> TimeDelta {
        TimeDelta::try_milliseconds(self.engine.clock_offset_millis).unwrap_or_default()
    }

    /// The work that is open.
    pub fn open(&self) -> &BTreeMap<Address, Open> {
        &self.engine.open
    }

    /// How much work is open, counted by [`Presence`].
    pub fn activity(&self) -> Activity {
        self.engine.activity
    }

    /// Whether the run has more to do.
    pub fn standing(&self) -> Standing {
        self.state.standing(self.activity())
    }

    /// A name for one piece of open work, which is unique across all runs and stores.
    pub fn ticket(&self, open: &Open) -> String {
        format!("{}-{}", self.state.uid(), open.seq)
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal, by: &Actor, now: Time) -> Result<(), CoreError> {
        let Some(message) = by.message else { return Ok(()) };
        self.batch.answered.push(message);
        let role = Some(Role::Refuses(refusal.0.clone()));
        self.record(Decision { role, ..Decision::record(refusal) }, Some(by), now)
    }

    fn advance_while(
        &mut self,
        moment: Moment,
        allowed: fn(&Option<Role>) -> bool,
    ) -> Result<bool, CoreError> {
        let moment = Moment { now: to_log_precision(moment.now).max(self.time()), ..moment };
        while self.batch.entries.len() < BATCH_ENTRIES {
            match self.checkpoint(moment).or_else(|| self.state.decide(moment)) {
                // In one commit the store would refuse both, and both might be made again in the same way for ever.
                Some(decision) if self.batch.outdates(&decision.checked) => return Ok(false),
                Some(decision) if allowed(&decision.role) => self.record(decision, None, moment.now)?,
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    fn checkpoint(&self, moment: Moment) -> Option<Decision<W::Event>> {
        let EngineState { open, site, clock_offset_millis, .. } = &self.engine;
        let event = (open.is_empty() && !moment.leaving).then(|| self.state.checkpoint())??;
        let role = Role::Checkpoints { site: site.clone(), clock_offset_millis: *clock_offset_millis };
        Some(Decision { role: Some(role), ..Decision::record(event) })
    }

    /// The ticket and the [lookup](Workflow::lookup) of each effect in the batch that will change something.
    #[cfg(feature = "runtime")]
    pub(crate) fn new_changes(&self) -> impl Iterator<Item = (String, W::Effect)> {
        self.batch.entries.iter().filter_map(|entry| {
            let Some(Role::Opens(Intent::Effect, _)) = entry.role else { return None };
            let open = self.engine.open.get(&entry.at).filter(|open| open.seq == entry.seq)?;
            let lookup = self.state.lookup(&entry.at)?;
            Some((self.ticket(open), lookup))
        })
    }

    fn record(
        &mut self,
        decision: Decision<W::Event>,
        by: Option<&Actor>,
        now: Time,
    ) -> Result<(), CoreError> {
        let Decision { at, event, role, unlock, leaves_queue, checked } = decision;
        for note in checked {
            let is_repeated_check = note.text.is_none() && self.batch.checked.contains(&note);
            if !is_repeated_check {
                self.batch.checked.push(note);
            }
        }
        let time = to_log_precision(now).max(self.time());
        let entry = Entry { seq: self.head() + 1, time, at, role, by: by.cloned(), event };
        let illegal = |cause| CoreError::at(entry.seq, cause);
        let notes = self.apply(&entry).map_err(illegal)?;
        let closed = self.track(&entry).map_err(illegal)?;
        if leaves_queue || closed.as_ref().is_some_and(|closed| matches!(closed.intent, Intent::Lock(_))) {
            self.batch.shared.push(SharedChange::Leave(entry.at.clone()));
        }
        self.batch.closed.extend(closed);
        self.batch.shared.extend(notes.into_iter().map(SharedChange::Note));
        self.batch.shared.extend(unlock.map(SharedChange::Give));
        self.batch.entries.push(entry);
        Ok(())
    }

    /// Updates the workflow's state for an entry, and returns the notes that the entry writes.
    fn apply(&mut self, entry: &Entry<W::Event>) -> Result<Vec<Note>, IllegalEvent> {
        if !entry.is_checkpoint() {
            return self.state.apply(entry);
        }
        self.state = W::begin(entry)?;
        Ok(Vec::new())
    }

    /// Updates the engine's state for an entry, and returns the work that the entry closes.
    fn track(&mut self, entry: &Entry<W::Event>) -> Result<Option<Open>, IllegalEvent> {
        let engine = &mut self.engine;
        engine.head = entry.seq;
        engine.time = entry.time;
        let nothing_open = || IllegalEvent("it refers to work that is not in progress".into());
        match &entry.role {
            None | Some(Role::Refuses(_)) => {}
            Some(Role::Attaches { site }) => engine.site.clone_from(site),
            Some(Role::StepsClock { offset_millis }) => engine.clock_offset_millis = *offset_millis,
            Some(Role::Checkpoints { site, clock_offset_millis }) => {
                engine.site.clone_from(site);
                engine.clock_offset_millis = *clock_offset_millis;
            }
            Some(Role::Opens(intent, presence)) => {
                let (intent, presence, site) = (intent.clone(), *presence, engine.site.clone());
                let open = Open { seq: entry.seq, intent, presence, site, stopping: false };
                if engine.open.insert(entry.at.clone(), open).is_some() {
                    return Err(IllegalEvent("it starts work that is already in progress".into()));
                }
                engine.count(presence, 1);
            }
            Some(Role::Stops) => engine.open.get_mut(&entry.at).ok_or_else(nothing_open)?.stopping = true,
            Some(Role::Closes) => {
                let closed = engine.open.remove(&entry.at).ok_or_else(nothing_open)?;
                engine.count(closed.presence, -1);
                return Ok(Some(closed));
            }
        }
        Ok(None)
    }
}

/// The methods that change a [`Core`], which only a runtime or a simulator calls.
pub trait CoreExt<W: Workflow>: Sized {
    /// Creates a run. Its first event is left in the batch, for the caller to commit.
    fn create(event: W::Event, by: Actor, now: Time) -> Result<Self, CoreError>;

    /// Starts replaying a stored run from its first entry, or from a checkpoint.
    fn begin(first: &Entry<W::Event>) -> Result<Self, CoreError>;

    /// Applies the next stored entry.
    fn replay(&mut self, entry: &Entry<W::Event>) -> Result<(), CoreError>;

    /// Encodes the workflow's state and the engine's. The batch must have been committed first.
    fn snapshot(&self, out: &mut dyn std::io::Write) -> Result<(), CoreError>;

    /// Restores a core from a snapshot. Returns `None` if the snapshot is damaged or has another layout.
    fn restore(snapshot: &[u8]) -> Option<Self>;

    /// Records that a process has started to drive the run.
    fn attach(&mut self, site: String, context: &W::Context, now: Time) -> Result<(), CoreError>;

    /// Records that the system clock is `offset` ahead of the run's own time, unless the log says so already.
    fn note_clock(&mut self, offset: TimeDelta, now: Time) -> Result<(), CoreError>;

    /// Records that the last commit was refused, and that it depended on notes which may have changed.
    fn note_outdated(&mut self, now: Time) -> Result<(), CoreError>;

    /// Applies a signal, or returns why it was refused. If the signal came through the inbox, the refusal is
    /// also recorded, because the sender learns of it from the log.
    fn signal(&mut self, signal: &W::Signal, by: &Actor, now: Time) -> Result<Option<Refusal>, CoreError>;

    /// Records how the work that entry `seq` opened has ended. Does nothing if that work is no longer open.
    ///
    /// If there was nothing to record, returns the pause after which the work must be repeated.
    fn conclude(
        &mut self,
        at: &Address,
        seq: u64,
        ending: &Ending<W::Outcome>,
        now: Time,
    ) -> Result<Option<Period>, CoreError>;

    /// Makes and records decisions. Returns true if none is left, and false if the batch filled up first.
    fn advance(&mut self, moment: Moment) -> Result<bool, CoreError>;

    /// Like `advance`, but stops before any decision that starts work. This is for a process that is about to
    /// exit.
    fn advance_idle(&mut self, now: Time) -> Result<bool, CoreError>;

    /// Takes everything that has been recorded since the last call.
    fn take_batch(&mut self) -> Batch<W::Event>;
}

impl<W: Workflow> CoreExt<W> for Core<W> {
    fn create(event: W::Event, by: Actor, now: Time) -> Result<Self, CoreError> {
        let first = Entry { by: Some(by), ..Entry::new(1, to_log_precision(now), event) };
        let mut core = Self::begin(&first)?;
        core.batch.entries.push(first);
        Ok(core)
    }

    fn begin(first: &Entry<W::Event>) -> Result<Self, CoreError> {
        let illegal = |cause| CoreError::at(first.seq, cause);
        let state = W::begin(first).map_err(illegal)?;
        let mut core = Self { state, engine: EngineState::default(), batch: Batch::default() };
        core.track(first).map_err(illegal)?;
        Ok(core)
    }

    fn replay(&mut self, entry: &Entry<W::Event>) -> Result<(), CoreError> {
        let applied = self.apply(entry).and_then(|_| self.track(entry));
        applied.map(drop).map_err(|cause| CoreError::at(entry.seq, cause))
    }

    fn snapshot(&self, out: &mut dyn std::io::Write) -> Result<(), CoreError> {
        let snapshot = (ENGINE_LAYOUT, W::LAYOUT, &self.engine, &self.state);
        encode_into(&snapshot, out).map_err(|cause| CoreError::at(self.head(), cause))
    }

    fn restore(snapshot: &[u8]) -> Option<Self> {
        let (engine_layout, layout, engine, state): (u32, String, EngineState, W) = decode(snapshot).ok()?;
        if engine_layout != ENGINE_LAYOUT || layout != W::LAYOUT {
            return None;
        }
        Some(Self { state, engine, batch: Batch::default() })
    }

    fn attach(&mut self, site: String, context: &W::Context, now: Time) -> Result<(), CoreError> {
        let event = self.state.attach(context);
        self.record(Decision { role: Some(Role::Attaches { site }), ..Decision::record(event) }, None, now)
    }

    fn note_clock(&mut self, offset: TimeDelta, now: Time) -> Result<(), CoreError> {
        if offset == self.clock_offset() || self.standing() == Standing::Finished {
            return Ok(());
        }
        let Some(event) = self.state.clock_stepped(offset) else { return Ok(()) };
        let role = Some(Role::StepsClock { offset_millis: offset.num_milliseconds() });
        self.record(Decision { role, ..Decision::record(event) }, None, now)
    }

    fn note_outdated(&mut self, now: Time) -> Result<(), CoreError> {
        self.state.outdated().map_or(Ok(()), |event| self.record(Decision::record(event), None, now))
    }

    fn signal(&mut self, signal: &W::Signal, by: &Actor, now: Time) -> Result<Option<Refusal>, CoreError> {
        match self.state.admit_from(signal, by, now) {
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

    fn conclude(
        &mut self,
        at: &Address,
        seq: u64,
        ending: &Ending<W::Outcome>,
        now: Time,
    ) -> Result<Option<Period>, CoreError> {
        let Some(open) = self.engine.open.get(at).filter(|open| open.seq == seq) else { return Ok(None) };
        if let (Intent::Lock(request), Ending::Locked { .. }) = (&open.intent, ending) {
            let take = SharedChange::Take(request.name.clone());
            // Another part of this run also saw that the lock was free, and has taken it in this batch.
            if self.batch.shared.contains(&take) {
                return Ok(Some(Period::default()));
            }
            self.batch.shared.push(take);
        }
        let event = match self.state.conclude(at, ending, to_log_precision(now).max(self.time())) {
            Some(Conclusion::Event(event)) => event,
            Some(Conclusion::Again(pause)) => return Ok(Some(pause)),
            None => return Err(CoreError::at(seq, "nothing waits for the work that it started")),
        };
        let queued = self.batch.shared.len();
        self.record(Decision::abandon(event).at(at.clone()), None, now)?;
        if let Ending::Busy { .. } = ending {
            // The run has only learned who holds the lock and will wait again, so it keeps its place in the
            // queue.
            let leaves = |change: &mut SharedChange| matches!(change, SharedChange::Leave(_));
            self.batch.shared.extract_if(queued.., leaves).for_each(drop);
        }
        Ok(None)
    }

    fn advance(&mut self, moment: Moment) -> Result<bool, CoreError> {
        self.advance_while(moment, |_| true)
    }

    fn advance_idle(&mut self, now: Time) -> Result<bool, CoreError> {
        self.advance_while(Moment { now, leaving: true }, |role| !matches!(role, Some(Role::Opens(..))))
    }

    fn take_batch(&mut self) -> Batch<W::Event> {
        std::mem::take(&mut self.batch)
    }
}

impl<E> Batch<E> {
    /// Whether it writes one of these notes, so that a check of that note's version is bound to fail.
    fn outdates(&self, checks: &[CheckedNote]) -> bool {
        let mut written = self.checked.iter().filter(|note| note.text.is_some());
        !checks.is_empty() && written.any(|note| checks.iter().any(|check| check.key == note.key))
    }
}

impl EngineState {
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
fn to_log_precision(time: Time) -> Time {
    chrono::SubsecRound::trunc_subsecs(time, 6)
}
