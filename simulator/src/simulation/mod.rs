//! Runs, their processes and their work, on one clock.
//!
//! Each run has a process of its own, and all are on one host. A process that ends before its run does is
//! followed by another.

mod calls;
mod flight;
mod operator;
mod process;
mod reads;
mod schedules;
mod wall_clock;

use std::collections::BTreeMap;

use chrono::TimeDelta;
use rollbook_engine::{
    Actor, Core, Entry, Period, Standing, Time,
    internal::{CoreExt, with_message},
};
use rollbook_workflows::run::{Event, Run, Status, Submission};

pub use self::operator::remedy;
use self::{calls::Call, process::Process};
use crate::{
    chance::{Dice, Fault, Faults},
    clock::Clock,
    judge::{Check, Judge, Violation},
    limits::LONGEST_STRETCH,
    scene::Scene,
    store::{Log, Medium, Store},
    world::World,
};

/// A run's place in the order of submission, from 0.
pub type RunNumber = usize;

/// One seeded course of events.
pub struct Simulation {
    /// The trouble to make from now on.
    pub faults: Faults,
    /// The fleet.
    pub world: World,
    /// Whether polls without news come less and less often, which lets long waits pass quickly.
    pub stretches_polls: bool,
    /// The times of steps, where they are known.
    pub(crate) timings: BTreeMap<String, Period>,
    /// The least pause after a look without news.
    pub(crate) least_pause: Period,
    pub(crate) aim: Option<Aim>,
    /// Each task that has had an effect, in order, with the first member that it had one on.
    pub(crate) tasks: Vec<Scene>,
    pub(crate) judge: Judge,
    labels: std::collections::BTreeSet<String>,
    clock: Clock<Happening>,
    /// How far the system clock is ahead of the true time.
    clock_offset: TimeDelta,
    dice: Dice,
    store: Store,
    processes: Vec<Process>,
    /// The changes that are under way, and the results that the keeper holds, by ticket.
    calls: BTreeMap<String, Call>,
    /// How often the host has lost power.
    boots: u32,
    seen: BTreeMap<Fault, u64>,
    work: u64,
}

/// Trouble for one task, on the first member that comes to it.
pub struct Aim {
    pub label: String,
    pub blow: Blow,
    /// Set once it has struck.
    pub victim: Option<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blow {
    /// Every attempt fails.
    Failure,
    /// The power goes while the first is under way.
    PowerCut { takes_effect: bool },
}

enum Happening {
    Nothing,
    Start(RunNumber),
    Turn(RunNumber),
    /// The work that this entry opened moves on.
    Wake(RunNumber, u64),
    /// The change with this ticket begins or ends.
    Call(String),
}

fn actor(message: Option<u64>) -> Actor {
    with_message(Actor::new("simulation".into(), None), message)
}

impl Simulation {
    /// A simulation with no run yet, and no faults.
    pub fn new(seed: u64, world: World, now: Time) -> Self {
        Self {
            faults: Faults::default(),
            world,
            stretches_polls: true,
            timings: BTreeMap::new(),
            least_pause: Period::default(),
            aim: None,
            tasks: Vec::new(),
            judge: Judge::default(),
            labels: Default::default(),
            clock: Clock::new(now),
            clock_offset: TimeDelta::zero(),
            dice: Dice::new(seed),
            store: Store::default(),
            processes: Vec::new(),
            calls: BTreeMap::new(),
            boots: 0,
            seen: BTreeMap::new(),
            work: 0,
        }
    }

    /// Another simulation, which starts at `now` from the world and the notes that this one's runs have left.
    pub fn sequel(&self, seed: u64, now: Time) -> Self {
        let mut sequel = Self::new(seed, self.world.clone(), now);
        sequel.world.take_stock();
        sequel.store.notes.clone_from(&self.store.notes);
        sequel
    }

    /// Keeps the logs in a medium. It must be given before the first run.
    pub fn store_in(&mut self, medium: Box<dyn Medium>) {
        self.store.medium = Some(medium);
    }

    /// Stores a run, and has a process take it up.
    pub fn submit(&mut self, submission: Submission) -> Result<RunNumber, Violation> {
        self.world.meet(&submission);
        let core = Core::create(submission.into(), actor(None), self.now())
            .map_err(|error| Violation { check: Check::State, detail: error.to_string() })?;
        let run = self.processes.len();
        self.store.logs.push(Log::default());
        self.processes.push(Process::new(core));
        let batch = self.processes[run].core.take_batch();
        self.append(run, &batch, None);
        self.restart(run);
        Ok(run)
    }

    /// Lets the next thing happen. Returns false if nothing will, until a person acts.
    pub fn step(&mut self) -> bool {
        let (processes, calls) = (&self.processes, &self.calls);
        let next = self.clock.next(|plan, happening| match happening {
            Happening::Nothing | Happening::Start(_) => true,
            Happening::Turn(run) => processes[*run].engine.as_ref().is_some_and(|it| it.turn == Some(plan)),
            Happening::Wake(run, seq) => processes[*run].flight(*seq).is_some_and(|it| it.plan == plan),
            Happening::Call(ticket) => calls.get(ticket).is_some_and(|it| it.plan == plan),
        });
        self.work += 1;
        match next {
            Some(Happening::Start(run)) => self.start(run),
            Some(Happening::Turn(run)) => self.turn(run),
            Some(Happening::Wake(run, seq)) => self.wake(run, seq),
            Some(Happening::Call(ticket)) => self.advance_call(&ticket),
            Some(Happening::Nothing) => {}
            None => return false,
        }
        true
    }

    /// Lets all happen that falls within this period.
    pub fn pass_time(&mut self, period: Period) {
        let end = self.now() + period;
        self.clock.plan(end, Happening::Nothing);
        while self.now() < end && self.step() {}
    }

    /// The time.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// The runs.
    pub fn runs(&self) -> std::ops::Range<RunNumber> {
        0..self.processes.len()
    }

    /// A run as its log has it.
    pub fn core(&self, run: RunNumber) -> &Core<Run> {
        &self.processes[run].core
    }

    /// What `status` would say of a run.
    pub fn status(&self, run: RunNumber) -> Status {
        Run::status(self.core(run), None, true, self.wall_clock())
    }

    /// A run's history.
    pub fn history(&self, run: RunNumber) -> &[Entry<Event>] {
        &self.store.logs[run].entries
    }

    /// Whether a run has ended, with no signal on its way to it.
    pub fn has_ended(&self, run: RunNumber) -> bool {
        self.core(run).standing() == Standing::Finished && self.store.logs[run].inbox.is_empty()
    }

    /// The locks that are taken.
    pub fn locks(&self) -> impl Iterator<Item = &String> {
        self.store.locks.keys()
    }

    /// The steps whose holds are in force in the world.
    pub fn holds(&self) -> impl Iterator<Item = &String> {
        self.judge.holds.keys().map(|(_, step, _)| step)
    }

    /// The first promise that was broken.
    pub fn violation(&self) -> Option<&Violation> {
        self.judge.violation.as_ref()
    }

    /// Whether a person has skipped a step or given a member up.
    pub fn is_overruled(&self) -> bool {
        self.judge.is_overruled
    }

    /// How often each fault has come about.
    pub fn faults_seen(&self) -> &BTreeMap<Fault, u64> {
        &self.seen
    }

    /// A measure of the effort so far, which grows with every step.
    pub fn work(&self) -> u64 {
        self.work
    }

    fn note(&mut self, fault: Fault) {
        *self.seen.entry(fault).or_default() += 1;
    }

    /// Draws whether a fault of this likelihood comes about.
    fn suffers(&mut self, probability: f64, fault: Fault) -> bool {
        let does = self.dice.chance(probability);
        if does {
            self.note(fault);
        }
        does
    }

    /// No time at all, or with bad luck up to `longest`.
    fn delay(&mut self, longest: Period) -> Period {
        if self.dice.chance(self.faults.delay) { self.dice.within(longest) } else { Period::default() }
    }

    /// The pause before the next poll of a wait that began `since`.
    fn stretched(&self, pause: Period, since: Time) -> Period {
        let stretch = Period::millis(Period::between(since, self.now()).as_millis() / 4).min(LONGEST_STRETCH);
        if self.stretches_polls { pause.max(stretch) } else { pause }
    }

    /// The blow that is aimed at this work, if one is.
    fn blow(&mut self, scene: &Scene) -> Option<Blow> {
        let aim =
            self.aim.as_mut().filter(|aim| scene.label.as_ref() == Some(&aim.label) && !scene.is_redo)?;
        let is_first = aim.victim.is_none();
        let is_victim = *aim.victim.get_or_insert_with(|| scene.member.clone()) == scene.member;
        (is_first || is_victim && aim.blow == Blow::Failure).then_some(aim.blow)
    }
}
