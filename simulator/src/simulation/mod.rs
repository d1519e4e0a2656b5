//! Runs, their processes and their work, on one clock.
//!
//! Each run has a process of its own, and all are on one host. A process that ends before its run does is
//! followed by another.

mod changes;
mod operator;
mod permits;
mod process;
mod reads;
mod schedules;
mod task_state;
mod wall_clock;

use chrono::TimeDelta;
use rollbook_engine::{Actor, internal::with_message};
use rollbook_workflows::run::Status;

use self::{changes::Change, process::RunSlot};
use crate::{
    checker::{Checker, Violation},
    clock::Clock,
    faults::{FaultRates, Rng},
    limits::LONGEST_BACKOFF,
    prelude::*,
    store::{Log, LogBackend, Store},
};

pub use self::operator::suggested_fix;

/// A run's place in the order of submission, from 0.
pub type RunNumber = usize;

/// One simulation. The same seed always gives the same events.
pub struct Simulation {
    /// The faults to inject from now on.
    pub faults: FaultRates,
    /// The fleet.
    pub world: World,
    /// True if polls back off while nothing changes, which lets long waits pass quickly.
    pub backs_off: bool,
    /// The times of steps, where they are known.
    pub(crate) timings: BTreeMap<String, Period>,
    /// The shortest pause after an observation that found no change.
    pub(crate) min_pause: Period,
    pub(crate) injection: Option<Injection>,
    /// The first task with each label, in the order in which they were launched.
    pub(crate) tasks: Vec<TaskInfo>,
    pub(crate) checker: Checker,
    labels: BTreeSet<String>,
    clock: Clock<Wakeup>,
    /// How far the system clock is ahead of the true time.
    clock_offset: TimeDelta,
    rng: Rng,
    store: Store,
    slots: Vec<RunSlot>,
    /// The changes that are under way, and the results that the keeper holds, by ticket.
    changes: BTreeMap<String, Change>,
    /// How often the host has lost power.
    boots: u32,
    seen: BTreeMap<Fault, u64>,
    work: u64,
}

/// A fault to inject into one task, on the first member that reaches it.
pub struct Injection {
    pub label: String,
    pub injected: InjectedFault,
    /// The member that was hit, if the task has one. The outer option is set once the fault has been injected.
    pub victim: Option<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InjectedFault {
    /// Every attempt fails.
    Failure,
    /// The power is cut during the first attempt.
    PowerCut { takes_effect: bool },
}

enum Wakeup {
    Nothing,
    Start(RunNumber),
    Turn(RunNumber),
    /// The task that this event started moves to its next state.
    Wake(RunNumber, u64),
    /// The change with this ticket begins or ends.
    Change(String),
}

fn actor(message: Option<u64>) -> Actor {
    with_message(Actor::new("simulation".into(), None), message)
}

impl Simulation {
    /// A simulation with no run yet, and no faults.
    pub fn new(seed: u64, world: World, now: Time) -> Self {
        Self {
            faults: FaultRates::default(),
            world,
            backs_off: true,
            timings: BTreeMap::new(),
            min_pause: Period::default(),
            injection: None,
            tasks: Vec::new(),
            checker: Checker::default(),
            labels: Default::default(),
            clock: Clock::new(now),
            clock_offset: TimeDelta::zero(),
            rng: Rng::new(seed),
            store: Store::default(),
            slots: Vec::new(),
            changes: BTreeMap::new(),
            boots: 0,
            seen: BTreeMap::new(),
            work: 0,
        }
    }

    /// Another simulation, which starts at `now` from the world and the notes that this one's runs have left.
    pub fn fork(&self, seed: u64, now: Time) -> Self {
        let mut fork = Self::new(seed, self.world.clone(), now);
        fork.world.reset_baseline();
        fork.store.notes.clone_from(&self.store.notes);
        fork.store.last_version = self.store.last_version;
        fork
    }

    /// Keeps the logs in a backend. Call this before submitting the first run.
    pub fn store_in(&mut self, backend: Box<dyn LogBackend>) {
        self.store.backend = Some(backend);
    }

    /// Stores a run, and starts a process for it.
    pub fn submit(&mut self, submission: Submission) -> Result<RunNumber, Violation> {
        self.world.register(&submission);
        let core = Core::create(submission.into(), actor(None), self.now())
            .map_err(|error| Violation { check: Check::State, detail: error.to_string() })?;
        let run = self.slots.len();
        self.store.logs.push(Log::default());
        self.slots.push(RunSlot::new(core));
        let batch = self.slots[run].core.take_batch();
        self.append(run, &batch, None);
        self.restart(run);
        Ok(run)
    }

    /// Handles the next timer. Returns false if there is none, so that nothing happens until a person acts.
    pub fn step(&mut self) -> bool {
        let (slots, changes) = (&self.slots, &self.changes);
        let next = self.clock.next(|timer, wakeup| match wakeup {
            Wakeup::Nothing | Wakeup::Start(_) => true,
            Wakeup::Turn(run) => slots[*run].process.as_ref().is_some_and(|it| it.turn == Some(timer)),
            Wakeup::Wake(run, seq) => slots[*run].task(*seq).is_some_and(|it| it.timer == timer),
            Wakeup::Change(ticket) => changes.get(ticket).is_some_and(|it| it.timer == timer),
        });
        self.work += 1;
        match next {
            Some(Wakeup::Start(run)) => self.start(run),
            Some(Wakeup::Turn(run)) => self.turn(run),
            Some(Wakeup::Wake(run, seq)) => self.wake(run, seq),
            Some(Wakeup::Change(ticket)) => self.advance_change(&ticket),
            Some(Wakeup::Nothing) => {}
            None => return false,
        }
        true
    }

    /// Handles every timer within this period.
    pub fn pass_time(&mut self, period: Period) {
        let end = self.now() + period;
        self.clock.set(end, Wakeup::Nothing);
        while self.now() < end && self.step() {}
    }

    /// The time.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// The runs.
    pub fn runs(&self) -> std::ops::Range<RunNumber> {
        0..self.slots.len()
    }

    /// A run's state, as of the end of its log.
    pub fn core(&self, run: RunNumber) -> &Core<Run> {
        &self.slots[run].core
    }

    /// What `status` would say of a run.
    pub fn status(&self, run: RunNumber) -> Status {
        Run::status(self.core(run), None, true, self.wall_clock())
    }

    /// A run's history.
    pub fn history(&self, run: RunNumber) -> &[Entry<Event>] {
        &self.store.logs[run].entries
    }

    /// The submission that created a run.
    fn submission(&self, run: RunNumber) -> &Submission {
        self.core(run).state().submission()
    }

    /// Whether a run has ended, with no signal on its way to it.
    pub fn has_ended(&self, run: RunNumber) -> bool {
        self.core(run).standing() == Standing::Finished && self.store.logs[run].inbox.is_empty()
    }

    /// From now on every guard has data, and is good.
    pub fn mend_monitoring(&mut self) {
        self.world.monitoring.down_until = Time::default();
        self.world.monitoring.is_release_bad = false;
        self.checker.forget_bad_release();
    }

    /// The locks that are taken.
    pub fn locks(&self) -> impl Iterator<Item = &String> {
        self.store.locks.keys()
    }

    /// The steps whose holds are in force in the world.
    pub fn holds(&self) -> impl Iterator<Item = &String> {
        self.checker.holds.keys().map(|(_, step, _)| step)
    }

    /// The first guarantee that was broken.
    pub fn violation(&self) -> Option<&Violation> {
        self.checker.violation.as_ref()
    }

    /// Whether a person has skipped a step or given a member up.
    pub fn is_overruled(&self) -> bool {
        self.checker.is_overruled
    }

    /// How often each fault has come about.
    pub fn faults_seen(&self) -> &BTreeMap<Fault, u64> {
        &self.seen
    }

    /// A measure of the effort so far, which grows with every step.
    pub fn work(&self) -> u64 {
        self.work
    }

    fn count(&mut self, fault: Fault) {
        *self.seen.entry(fault).or_default() += 1;
    }

    /// Draws whether a fault with this probability occurs, and counts it if so.
    fn occurs(&mut self, probability: f64, fault: Fault) -> bool {
        let does = self.rng.chance(probability);
        if does {
            self.count(fault);
        }
        does
    }

    /// Draws a delay: usually none, and otherwise up to `longest`.
    fn delay(&mut self, longest: Period) -> Period {
        if self.rng.chance(self.faults.delay) { self.rng.within(longest) } else { Period::default() }
    }

    /// The pause before the next poll of a wait that began `since`.
    fn backed_off(&self, pause: Period, since: Time) -> Period {
        let backoff = Period::millis(Period::between(since, self.now()).as_millis() / 4).min(LONGEST_BACKOFF);
        if self.backs_off { pause.max(backoff) } else { pause }
    }

    /// How long this task took in earlier runs.
    fn measured(&self, info: &TaskInfo) -> Option<Period> {
        self.timings.get(info.label.as_ref()?).copied()
    }

    /// The fault to inject into this task, if there is one.
    fn injected_fault(&mut self, info: &TaskInfo) -> Option<InjectedFault> {
        let injection = self
            .injection
            .as_mut()
            .filter(|injection| info.label.as_ref() == Some(&injection.label) && !info.is_redo)?;
        let is_first = injection.victim.is_none();
        let is_victim = *injection.victim.get_or_insert_with(|| info.member.clone()) == info.member;
        (is_first || is_victim && injection.injected == InjectedFault::Failure).then_some(injection.injected)
    }
}
