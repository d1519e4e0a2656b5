//! The process that drives a run: the engine's own dispatcher, with a simulated store and simulated crashes.

use std::collections::BTreeMap;

use rollbook_engine::{
    Address, Core, CoreError, Ending, LockRequest, Moment, Period, Standing, Time, Workflow,
    internal::{
        Batch, Completion, CoreExt, Dispatcher, LockStep, QUEUE_POLL_INTERVAL, SharedChange, Task,
        TaskCommand, memo_key, next_lock_step,
    },
};
use rollbook_workflows::{
    effect::{EffectRequest, Outcome, Output, Work},
    run::{Context, Event, Run, Signal},
};

use super::{Happening, RunNumber, Simulation, actor, flight::Stage};
use crate::{chance::Fault, judge::Check, scene::Scene};

const LONGEST_OUTAGE: Period = Period::seconds(90);
const LONGEST_TURN: Period = Period::millis(300);
const LONGEST_REPLY: Period = Period::seconds(4);
const SECRET: &str = "made-up";

pub struct Process {
    /// Between turns this is what the log has, whether or not the run has an engine.
    pub core: Core<Run>,
    pub engine: Option<Engine>,
    /// Whether the log has grown since a person last looked.
    pub has_news: bool,
}

pub struct Engine {
    dispatcher: Dispatcher<Run>,
    flights: BTreeMap<u64, Flight>,
    /// The plan for its next turn.
    pub turn: Option<u64>,
    is_leaving: bool,
    lacks_secrets: bool,
}

/// Open work that a process has started.
pub struct Flight {
    at: Address,
    stage: Stage,
    /// The plan for its next move.
    pub plan: u64,
}

impl Process {
    pub fn new(core: Core<Run>) -> Self {
        Self { core, engine: None, has_news: true }
    }

    pub fn flight(&self, seq: u64) -> Option<&Flight> {
        self.engine.as_ref()?.flights.get(&seq)
    }

    fn context(&self) -> Context {
        let secrets = &self.core.state().latest().definition.secrets;
        if let Some(name) =
            secrets.first().filter(|_| self.engine.as_ref().is_some_and(|it| it.lacks_secrets))
        {
            let lacking = Some(format!("the secret {name} is not set"));
            return Context { host: "simulation".into(), lacking, ..Context::default() };
        }
        Context {
            host: "simulation".into(),
            is_simulated: true,
            variable: Some(|_| Some(SECRET.into())),
            secrets: secrets.iter().map(|name| (name.clone(), SECRET.into())).collect(),
            ..Context::default()
        }
    }
}

impl Simulation {
    /// Sends an operator's signal: to the inbox if the run has an engine, and else straight into its history.
    pub fn signal(&mut self, run: RunNumber, signal: Signal) {
        let Ok(signal) = self.core(run).state().pin(signal, self.now()) else { return };
        if let Signal::Redefine(next) = &signal {
            self.world.meet(next);
        }
        if self.processes[run].engine.is_some() {
            let log = &mut self.store.logs[run];
            log.last_message += 1;
            log.inbox.insert(log.last_message, signal);
            return self.rouse(run);
        }
        let now = self.now();
        let recorded = self.read_inbox(run).and_then(|()| {
            let core = &mut self.processes[run].core;
            let settles =
                core.signal(&signal, &actor(None), now)?.is_none() && matches!(signal, Signal::Cancel { .. });
            if settles { core.advance_idle(now).map(drop) } else { Ok(()) }
        });
        let batch = self.processes[run].core.take_batch();
        match recorded {
            Ok(()) if self.append(run, &batch, None) => self.restart(run),
            Ok(()) => self.load(run),
            Err(error) => self.break_down(run, &error),
        }
    }

    /// Kills a run's process. Its commands live on.
    pub fn kill(&mut self, run: RunNumber) {
        self.note(Fault::Kill);
        self.cut_off(Some(run));
        self.die(run);
    }

    /// Takes the host down, with every process and every command.
    pub(super) fn cut_power(&mut self) {
        self.note(Fault::PowerCut);
        self.boots += 1;
        self.cut_off(None);
        self.runs().for_each(|run| self.die(run));
    }

    /// Draws whether something happens to a run's process at this point. Returns whether it is gone.
    pub(super) fn may_crash(&mut self, run: RunNumber, point: Fault) -> bool {
        let Some(engine) = &mut self.processes[run].engine else { return false };
        if !self.dice.chance(self.faults.crash) {
            return false;
        }
        match self.dice.below(5) {
            0 => {
                engine.is_leaving = true;
                self.note(Fault::Leave);
                self.rouse(run);
                return false;
            }
            1 | 2 => self.kill(run),
            _ => self.cut_power(),
        }
        self.note(point);
        true
    }

    fn die(&mut self, run: RunNumber) {
        if self.processes[run].engine.take().is_some() {
            self.load(run);
            self.restart(run);
        }
    }

    fn load(&mut self, run: RunNumber) {
        self.work += self.history(run).len() as u64 / 4;
        match self.store.load(run) {
            Ok(core) => self.processes[run].core = core,
            Err(cause) => self.judge.object(Check::State, cause),
        }
    }

    fn break_down(&mut self, run: RunNumber, error: &CoreError) {
        self.judge.object(Check::State, error.to_string());
        self.processes[run].engine = None;
        self.load(run);
    }

    pub(super) fn restart(&mut self, run: RunNumber) {
        let time = self.now() + self.delay(LONGEST_OUTAGE);
        self.clock.plan(time, Happening::Start(run));
    }

    pub(super) fn start(&mut self, run: RunNumber) {
        if self.processes[run].engine.is_none() && !self.has_ended(run) {
            let (dispatcher, flights) = (Dispatcher::new(self.core(run)), BTreeMap::new());
            let lacks_secrets = !self.core(run).state().latest().definition.secrets.is_empty()
                && self.suffers(self.faults.missing_secret, Fault::SecretMissing);
            self.processes[run].engine =
                Some(Engine { dispatcher, flights, turn: None, is_leaving: false, lacks_secrets });
            self.turn(run);
        }
    }

    pub(super) fn site(&self) -> String {
        format!("boot {}", self.boots)
    }

    /// Has a run's engine take a turn soon. Whatever ends before then shares the commit.
    fn rouse(&mut self, run: RunNumber) {
        let time = self.now() + self.delay(LONGEST_TURN);
        if let Some(engine) = &mut self.processes[run].engine {
            engine.turn.get_or_insert_with(|| self.clock.plan(time, Happening::Turn(run)));
        }
    }

    fn read_inbox(&mut self, run: RunNumber) -> Result<(), CoreError> {
        let (now, core) = (self.clock.now(), &mut self.processes[run].core);
        let mut inbox = self.store.logs[run].inbox.iter();
        inbox.try_for_each(|(message, signal)| core.signal(signal, &actor(Some(*message)), now).map(drop))
    }

    pub(super) fn turn(&mut self, run: RunNumber) {
        if let Err(error) = self.try_turn(run) {
            self.break_down(run, &error);
        }
    }

    fn try_turn(&mut self, run: RunNumber) -> Result<(), CoreError> {
        self.may_step_clock();
        self.read_inbox(run)?;
        let (now, site, context) = (self.now(), self.site(), self.processes[run].context());
        let Process { core, engine: Some(engine), .. } = &mut self.processes[run] else { return Ok(()) };
        engine.turn = None;
        if engine.dispatcher.must_attach(core) {
            engine.dispatcher.attach(core, site, &context, now)?;
        }
        core.note_clock(self.clock_offset, now)?;
        let moment = Moment { now, leaving: engine.is_leaving };
        // A person who sees that a secret is missing starts another process.
        let stays = !engine.lacks_secrets;
        let rested = engine.dispatcher.decide(core, moment)?;
        let batch = core.take_batch();
        if !batch.entries.is_empty() && !self.commit(run, &batch, rested.then_some(moment)) {
            return Ok(());
        }
        let Process { core, engine: Some(engine), .. } = &mut self.processes[run] else { return Ok(()) };
        let orders = engine.dispatcher.committed(core, &batch, &context)?;
        self.obey(run, orders);
        if !rested {
            self.rouse(run);
        } else if Dispatcher::is_over(self.core(run), stays, moment.leaving) {
            self.cut_off(Some(run));
            self.processes[run].engine = None;
            self.restart(run);
        } else if !batch.entries.is_empty() {
            self.check_standing(run);
        }
        Ok(())
    }

    fn check_standing(&mut self, run: RunNumber) {
        let core = self.core(run);
        let flaw = match core.standing() {
            Standing::Working if core.open().is_empty() => "has nothing open, and waits for nobody",
            Standing::Stalled if core.state().summary(core.activity()).waits_for.is_none() => {
                "waits for a person, and does not say for what"
            }
            _ => return,
        };
        self.judge.object(Check::Wait, format!("run {} {flaw}", core.state().submission().id));
    }

    /// Returns whether the process lives, and knows that the batch is durable.
    fn commit(&mut self, run: RunNumber, batch: &Batch<Event>, rested: Option<Moment>) -> bool {
        if self.may_crash(run, Fault::CrashBeforeAppend) {
            return false;
        }
        let has_landed =
            !self.suffers(self.faults.store, Fault::AppendLost) && self.append(run, batch, rested);
        if has_landed && !self.suffers(self.faults.store, Fault::AppendUnanswered) {
            return !self.may_crash(run, Fault::CrashAfterAppend);
        }
        self.load(run);
        if let Process { core, engine: Some(engine), .. } = &mut self.processes[run] {
            let orders = engine.dispatcher.reloaded(core);
            self.obey(run, orders);
            self.rouse(run);
        }
        false
    }

    /// Returns whether the store took it.
    pub(super) fn append(&mut self, run: RunNumber, batch: &Batch<Event>, rested: Option<Moment>) -> bool {
        if !self.store.append(run, batch) {
            self.note(Fault::LockConflict);
            return false;
        }
        self.work += batch.entries.len() as u64;
        let Process { core, has_news, .. } = &mut self.processes[run];
        *has_news = true;
        if let Some(Err(cause)) =
            self.store.medium.as_mut().map(|it| it.write(run, &batch.entries, core, rested))
        {
            self.judge.object(Check::State, cause);
        }
        for entry in batch.entries.iter().filter(|entry| entry.by.is_some() && entry.seq > 1) {
            self.judge.hear(run, entry, &mut self.world);
        }
        if core.standing() == Standing::Finished {
            if !core.open().is_empty() {
                self.judge.object(Check::End, "a run has ended with work open".into());
            }
            let status = self.status(run);
            self.judge.close(run, &status);
        }
        for change in &batch.shared {
            if let SharedChange::Take(lock) | SharedChange::Give(lock) = change {
                self.wake_where(|stage| matches!(stage, Stage::Queueing(request) if request.name == *lock));
            }
        }
        true
    }

    /// Has all work in certain stages look again at what it waits for.
    pub(super) fn wake_where(&mut self, is_meant: impl Fn(&Stage) -> bool) {
        let now = self.now();
        for (run, process) in self.processes.iter_mut().enumerate() {
            for (seq, flight) in process.engine.iter_mut().flat_map(|engine| &mut engine.flights) {
                if is_meant(&flight.stage) {
                    flight.plan = self.clock.plan(now, Happening::Wake(run, *seq));
                }
            }
        }
    }

    fn flight_mut(&mut self, run: RunNumber, seq: u64) -> Option<&mut Flight> {
        self.processes[run].engine.as_mut()?.flights.get_mut(&seq)
    }

    /// Puts work into a stage, which it leaves at the time given.
    pub(super) fn pass(&mut self, run: RunNumber, seq: u64, stage: Stage, time: Option<Time>) {
        let plan = time.map_or(0, |time| self.clock.plan(time, Happening::Wake(run, seq)));
        if let Some(flight) = self.flight_mut(run, seq) {
            (flight.stage, flight.plan) = (stage, plan);
        }
    }

    /// Has an outcome reach the engine at this time, or with bad luck later.
    pub(super) fn reply(&mut self, run: RunNumber, seq: u64, outcome: Outcome, time: Time) {
        let delay = self.delay(LONGEST_REPLY);
        if delay > Period::default() {
            self.note(Fault::ReplyLate);
        }
        self.pass(run, seq, Stage::Ended(Ending::Outcome(outcome)), Some(time + delay));
    }

    pub(super) fn is_awaited(&self, run: RunNumber, seq: u64) -> bool {
        self.processes[run].flight(seq).is_some_and(|flight| matches!(flight.stage, Stage::Calling(_)))
    }

    fn obey(&mut self, run: RunNumber, orders: Vec<TaskCommand<EffectRequest>>) {
        for order in orders {
            let Some(engine) = &mut self.processes[run].engine else { return };
            match order {
                TaskCommand::Start { at, seq, task, is_stopping } => {
                    engine.flights.insert(seq, Flight { at, stage: Stage::Landed, plan: 0 });
                    self.launch(run, seq, task);
                    if is_stopping {
                        self.stop(run, seq);
                    }
                }
                TaskCommand::Stop(seq) => self.stop(run, seq),
                TaskCommand::Abort(seq) => drop(engine.flights.remove(&seq)),
                TaskCommand::Forget(ticket) => self.forget(&ticket),
            }
        }
    }

    fn launch(&mut self, run: RunNumber, seq: u64, task: Task<EffectRequest>) {
        let Some(opening) = self.history(run).get(seq as usize - 1) else {
            return self
                .judge
                .object(Check::Intent, format!("work starts for event {seq}, which is not in the log"));
        };
        let (effect_request, ticket, inherited, pause) = match task {
            Task::Timer(until) => return self.pass(run, seq, Stage::Ended(Ending::Elapsed), Some(until)),
            Task::Alarm(until) => return self.await_alarm(run, seq, until),
            Task::Lock(request) => return self.pass(run, seq, Stage::Queueing(request), Some(self.now())),
            Task::Effect { effect, ticket, inherited, pause } => (effect, ticket, inherited, pause),
        };
        let scene = Scene::new(run, self.core(run).state().submission(), opening);
        self.judge.notice(&scene);
        if scene.label.as_ref().is_some_and(|label| self.labels.insert(label.clone())) {
            self.tasks.push(scene.clone());
        }
        if let (EffectRequest::Lookup(channel), Some(site)) = (&effect_request, &inherited) {
            self.pass(run, seq, Stage::Calling(ticket.clone()), None);
            return self.collect(&ticket, seq, site, &scene, *channel);
        }
        if let EffectRequest::One(effect) = &effect_request
            && let Work::Change(request) = &effect.work
        {
            if inherited.is_some() {
                return self.judge.object(Check::Repeat, format!("the change of event {seq} has no lookup"));
            }
            self.pass(run, seq, Stage::Calling(ticket.clone()), None);
            return self.send(ticket, seq, scene, request.clone());
        }
        let pause = pause
            .map(|pause| self.stretched(pause.max(self.least_pause), scene.intended))
            .unwrap_or_default();
        self.begin_reading(seq, scene, effect_request, pause);
    }

    fn stop(&mut self, run: RunNumber, seq: u64) {
        match self.processes[run].flight(seq).map(|flight| &flight.stage) {
            Some(Stage::Calling(ticket)) => self.stop_call(&ticket.clone()),
            Some(Stage::Reading(_)) => self.reply(run, seq, Outcome::Stopped(Output::default()), self.now()),
            _ => {}
        }
    }

    pub(super) fn wake(&mut self, run: RunNumber, seq: u64) {
        let Some(flight) = self.flight_mut(run, seq) else { return };
        let at = flight.at.clone();
        match std::mem::replace(&mut flight.stage, Stage::Landed) {
            Stage::Queueing(request) => self.queue(run, seq, at, request),
            Stage::Reading(reading) => self.go_on_reading(seq, reading),
            Stage::Alarm(until) => self.await_alarm(run, seq, until),
            Stage::Ended(ending) => {
                if let Some(engine) = &mut self.processes[run].engine {
                    engine.dispatcher.complete(Completion { at, seq, ending });
                }
                self.rouse(run);
            }
            Stage::Calling(_) | Stage::Landed => {}
        }
    }

    /// A run that was submitted with `--supersede` cancels the holder that it has been told of.
    fn supersede(&mut self, run: RunNumber, request: &LockRequest) {
        let is_named = |holder: &RunNumber| {
            *holder != run && Some(&self.core(*holder).state().submission().id) == request.holder.as_ref()
        };
        if self.core(run).state().latest().supersede
            && let Some(holder) = self.store.locks.get(&request.name).copied().filter(is_named)
        {
            self.note(Fault::Superseded);
            self.signal(holder, Signal::Cancel { gently: true });
        }
    }

    fn queue(&mut self, run: RunNumber, seq: u64, at: Address, request: LockRequest) {
        self.supersede(run, &request);
        let id = |run: RunNumber| self.core(run).state().submission().id.clone();
        let (now, place, waiters) = (self.now(), (run, at), &self.store.waiters);
        let others: Vec<_> =
            waiters.iter().filter(|(key, _)| **key != place).map(|(_, it)| it.clone()).collect();
        let holder = self.store.locks.get(&request.name).copied().map(id);
        let is_driven =
            |ahead: &String| self.runs().any(|run| self.processes[run].engine.is_some() && id(run) == *ahead);
        let (stage, time) =
            match next_lock_step(&request, &id(run), holder, waiters.get(&place), &others, now) {
                LockStep::Free(ahead) if ahead.iter().any(is_driven) => {
                    (Stage::Queueing(request), Some(now + QUEUE_POLL_INTERVAL))
                }
                LockStep::Free(_) => {
                    let memo = self.store.notes.get(&memo_key(&request.name)).cloned();
                    (Stage::Ended(Ending::Locked { memo }), Some(now))
                }
                LockStep::Join(waiter) => {
                    self.store.waiters.insert(place, waiter);
                    self.note(Fault::LockBusy);
                    (Stage::Queueing(request), Some(now))
                }
                LockStep::End(ending) => (Stage::Ended(ending), Some(now)),
                LockStep::Wait => (Stage::Queueing(request), None),
            };
        self.pass(run, seq, stage, time);
    }
}
