//! The process that drives a run: the engine's own dispatcher, with a simulated store and simulated crashes.

use std::rc::Rc;

use rollbook_engine::{
    CoreError, LockRequest, Moment, Workflow,
    internal::{
        Batch, Completion, Dispatcher, LockStep, QUEUE_POLL_INTERVAL, SharedChange, Task, TaskCommand,
        memo_key, next_lock_step,
    },
};
use rollbook_workflows::{effect::Work, permits::PermitCache, run::Context};

use super::{RunNumber, Simulation, Wakeup, actor, task_state::TaskState};
use crate::prelude::*;
use rollbook_engine::Actor;
use rollbook_workflows::run::Approval;

const LONGEST_OUTAGE: Period = Period::seconds(90);
const LONGEST_TURN: Period = Period::millis(300);
const LONGEST_REPLY: Period = Period::seconds(4);
const SECRET: &str = "made-up";

pub struct RunSlot {
    /// Between turns this matches the log, whether or not the run has a process.
    pub core: Core<Run>,
    pub process: Option<Process>,
    /// True if the log has grown since the operator last checked the run.
    pub is_unseen: bool,
    /// When the operator last answered one of the run's waits, and that wait's id.
    pub last_answer: Option<(Time, String)>,
    /// How often in a row that same answer was given again.
    pub repeats: usize,
}

pub struct Process {
    dispatcher: Dispatcher<Run>,
    tasks: BTreeMap<u64, OpenTask>,
    /// The timer for the process's next turn.
    pub turn: Option<u64>,
    is_leaving: bool,
    lacks_secrets: bool,
    /// True if the store has refused its last commit, and that depended on the versions of notes.
    is_outdated: bool,
    pub permits: Rc<PermitCache>,
}

/// A task that a process has started.
pub struct OpenTask {
    at: Address,
    state: TaskState,
    /// The timer for the task's next transition.
    pub timer: u64,
}

impl RunSlot {
    pub fn new(core: Core<Run>) -> Self {
        Self { core, process: None, is_unseen: true, last_answer: None, repeats: 0 }
    }

    pub fn task(&self, seq: u64) -> Option<&OpenTask> {
        self.process.as_ref()?.tasks.get(&seq)
    }

    fn context(&self) -> Context {
        let secrets = &self.core.state().latest().definition.secrets;
        let lacks_secrets = self.process.as_ref().is_some_and(|it| it.lacks_secrets);
        if lacks_secrets && let Some(name) = secrets.first() {
            let lacking = Some(format!("the secret {name} is not set"));
            return Context { host: "simulation".into(), lacking, ..Context::default() };
        }
        full_context(&self.core.state().latest().definition)
    }
}

/// Who sends a signal. An approval under a rule comes from the next person whom the rule accepts.
fn sender(core: &Core<Run>, signal: &Signal, message: Option<u64>, now: Time) -> Actor {
    let mut sender = actor(message);
    if let Signal::Answer { verb: Verb::Approve, target } = signal
        && !core.state().submission().definition.approval_rules().is_empty()
        && let Some(wait) =
            Run::status(core, None, true, now).waits.iter().find(|it| target.waits.contains(&it.id))
        && let Some(Approval { rule: Some(rule), approved_by, .. }) = wait.approval.as_deref()
    {
        let named = rule.by.iter().find(|name| rule.check(name, &[], approved_by).is_ok());
        sender.who = named.cloned().unwrap_or_else(|| format!("approver {}", approved_by.len() + 1));
    }
    sender
}

/// The context of a process that has all that a definition needs.
pub fn full_context(definition: &Definition) -> Context {
    Context {
        host: "simulation".into(),
        is_simulated: true,
        variable: Some(|_| Some(SECRET.into())),
        secrets: definition.secrets.iter().map(|name| (name.clone(), SECRET.into())).collect(),
        ..Context::default()
    }
}

impl Simulation {
    /// Sends an operator's signal: to the inbox if the run has a process, and otherwise straight into its history.
    pub fn signal(&mut self, run: RunNumber, signal: Signal) {
        let Ok(signal) = self.core(run).state().pin(signal, self.now()) else { return };
        if let Signal::Redefine(next) = &signal {
            self.world.register(next);
        }
        if self.slots[run].process.is_some() {
            let log = &mut self.store.logs[run];
            log.last_message += 1;
            log.inbox.insert(log.last_message, signal);
            return self.schedule_turn(run);
        }
        let now = self.now();
        let recorded = self.read_inbox(run).and_then(|()| {
            let core = &mut self.slots[run].core;
            let settles = core.signal(&signal, &sender(core, &signal, None, now), now)?.is_none()
                && matches!(signal, Signal::Cancel { .. } | Signal::Permit(_));
            if settles { core.advance_idle(now).map(drop) } else { Ok(()) }
        });
        let batch = self.slots[run].core.take_batch();
        match recorded {
            Ok(()) if self.append(run, &batch, None) => self.restart(run),
            Ok(()) => self.load(run),
            Err(error) => self.fail_run(run, &error),
        }
    }

    /// Kills a run's process. Its commands live on.
    pub fn kill(&mut self, run: RunNumber) {
        self.count(Fault::Kill);
        self.abort_changes(Some(run));
        self.die(run);
    }

    /// Takes the host down, with every process and every command.
    pub fn cut_power(&mut self) {
        self.count(Fault::PowerCut);
        self.boots += 1;
        self.abort_changes(None);
        self.runs().for_each(|run| self.die(run));
    }

    /// Draws whether a run's process crashes or is interrupted at this point. Returns true if the process is gone.
    pub(super) fn may_crash(&mut self, run: RunNumber, point: Fault) -> bool {
        let Some(process) = &mut self.slots[run].process else { return false };
        if !self.rng.chance(self.faults.crash) {
            return false;
        }
        match self.rng.below(5) {
            0 => {
                process.is_leaving = true;
                self.count(Fault::Leave);
                self.schedule_turn(run);
                return false;
            }
            1 | 2 => self.kill(run),
            _ => self.cut_power(),
        }
        self.count(point);
        true
    }

    fn die(&mut self, run: RunNumber) {
        if self.slots[run].process.take().is_some() {
            self.load(run);
            self.restart(run);
        }
    }

    fn load(&mut self, run: RunNumber) {
        self.work += self.history(run).len() as u64 / 4;
        match self.store.load(run) {
            Ok(core) => self.slots[run].core = core,
            Err(cause) => self.checker.violate(Check::State, cause),
        }
    }

    fn fail_run(&mut self, run: RunNumber, error: &CoreError) {
        self.checker.violate(Check::State, error.to_string());
        self.slots[run].process = None;
        self.load(run);
    }

    pub(super) fn restart(&mut self, run: RunNumber) {
        let time = self.now() + self.delay(LONGEST_OUTAGE);
        self.clock.set(time, Wakeup::Start(run));
    }

    pub(super) fn start(&mut self, run: RunNumber) {
        if self.slots[run].process.is_none() && !self.has_ended(run) {
            let (dispatcher, tasks) = (Dispatcher::new(self.core(run)), BTreeMap::new());
            let lacks_secrets = !self.core(run).state().latest().definition.secrets.is_empty()
                && self.occurs(self.faults.missing_secret, Fault::SecretMissing);
            let (turn, is_leaving, is_outdated, permits) = Default::default();
            self.slots[run].process =
                Some(Process { dispatcher, tasks, turn, is_leaving, lacks_secrets, is_outdated, permits });
            self.turn(run);
        }
    }

    pub(super) fn site(&self) -> String {
        format!("boot {}", self.boots)
    }

    /// Schedules a turn for a run's process. Tasks that end before then share its commit.
    fn schedule_turn(&mut self, run: RunNumber) {
        let time = self.now() + self.delay(LONGEST_TURN);
        if let Some(process) = &mut self.slots[run].process {
            process.turn.get_or_insert_with(|| self.clock.set(time, Wakeup::Turn(run)));
        }
    }

    fn read_inbox(&mut self, run: RunNumber) -> Result<(), CoreError> {
        let (now, core) = (self.clock.now(), &mut self.slots[run].core);
        let mut inbox = self.store.logs[run].inbox.iter();
        inbox.try_for_each(|(message, signal)| {
            core.signal(signal, &sender(core, signal, Some(*message), now), now).map(drop)
        })
    }

    pub(super) fn turn(&mut self, run: RunNumber) {
        if let Err(error) = self.try_turn(run) {
            self.fail_run(run, &error);
        }
    }

    fn try_turn(&mut self, run: RunNumber) -> Result<(), CoreError> {
        self.may_step_clock();
        self.read_inbox(run)?;
        let context = Context { files: self.world.files.clone(), ..self.slots[run].context() };
        let (now, site) = (self.now(), self.site());
        let RunSlot { core, process: Some(process), .. } = &mut self.slots[run] else { return Ok(()) };
        process.turn = None;
        if process.dispatcher.must_attach(core) {
            process.dispatcher.attach(core, site, &context, now)?;
        }
        if std::mem::take(&mut process.is_outdated) {
            core.note_outdated(now)?;
        }
        core.note_clock(self.clock_offset, now)?;
        let moment = Moment { now, leaving: process.is_leaving };
        // A person who sees that a secret is missing starts another process.
        let stays = !process.lacks_secrets;
        let rested = process.dispatcher.decide(core, moment)?;
        let batch = core.take_batch();
        if !batch.entries.is_empty() && !self.commit(run, &batch, rested.then_some(moment)) {
            return Ok(());
        }
        let RunSlot { core, process: Some(process), .. } = &mut self.slots[run] else { return Ok(()) };
        let commands = process.dispatcher.committed(core, &batch, &context)?;
        self.execute(run, commands);
        if !rested {
            self.schedule_turn(run);
        } else if Dispatcher::is_over(self.core(run), stays, moment.leaving) {
            self.abort_changes(Some(run));
            self.slots[run].process = None;
            self.restart(run);
        } else if !batch.entries.is_empty() {
            self.check_standing(run);
        }
        Ok(())
    }

    fn check_standing(&mut self, run: RunNumber) {
        let core = self.core(run);
        let problem = match core.standing() {
            Standing::Working if core.open().is_empty() => "has nothing open, and waits for nobody",
            Standing::Stalled if core.state().is_in_force() => return,
            Standing::Stalled if core.state().summary(core.activity()).waits_for.is_none() => {
                "waits for a person, and does not say for what"
            }
            _ => return,
        };
        self.checker.violate(Check::Wait, format!("run {} {problem}", core.state().submission().id));
    }

    /// Returns true if the process is still alive and knows that the batch is durable.
    fn commit(&mut self, run: RunNumber, batch: &Batch<Event>, rested: Option<Moment>) -> bool {
        if self.may_crash(run, Fault::CrashBeforeAppend) {
            return false;
        }
        let has_landed =
            !self.occurs(self.faults.store, Fault::AppendLost) && self.append(run, batch, rested);
        if has_landed && !self.occurs(self.faults.store, Fault::AppendUnanswered) {
            return !self.may_crash(run, Fault::CrashAfterAppend);
        }
        self.load(run);
        if let RunSlot { core, process: Some(process), .. } = &mut self.slots[run] {
            let commands = process.dispatcher.reloaded(core);
            self.execute(run, commands);
            self.schedule_turn(run);
        }
        false
    }

    /// Returns true if the store accepted the batch.
    pub(super) fn append(&mut self, run: RunNumber, batch: &Batch<Event>, rested: Option<Moment>) -> bool {
        if let Err(conflict) = self.store.append(run, batch) {
            self.count(conflict);
            self.slots[run]
                .process
                .iter_mut()
                .for_each(|process| process.is_outdated = !batch.checked.is_empty());
            return false;
        }
        self.work += batch.entries.len() as u64;
        let wall_clock = self.wall_clock();
        let RunSlot { core, is_unseen, .. } = &mut self.slots[run];
        *is_unseen = true;
        if let Some(backend) = &mut self.store.backend
            && let Err(cause) = backend.write(run, &batch.entries, core, rested)
        {
            self.checker.violate(Check::State, cause);
        }
        for entry in batch.entries.iter().filter(|entry| entry.by.is_some() && entry.seq > 1) {
            self.checker.operator_event(run, entry, &mut self.world);
        }
        self.checker.committed(run, core, &batch.entries, &mut self.world, wall_clock);
        if core.standing() == Standing::Finished {
            if !core.open().is_empty() {
                self.checker.violate(Check::End, "a run has ended with work open".into());
            }
            let status = self.status(run);
            self.checker.close(run, &status);
        }
        for change in &batch.shared {
            if let SharedChange::Take(lock) | SharedChange::Give(lock) = change {
                self.wake_where(|state| matches!(state, TaskState::Queued(request) if request.name == *lock));
            }
        }
        true
    }

    /// Wakes every task whose state matches, so that it checks again what it waits for.
    pub(super) fn wake_where(&mut self, is_meant: impl Fn(&TaskState) -> bool) {
        let now = self.now();
        for (run, slot) in self.slots.iter_mut().enumerate() {
            for (seq, task) in slot.process.iter_mut().flat_map(|process| &mut process.tasks) {
                if is_meant(&task.state) {
                    task.timer = self.clock.set(now, Wakeup::Wake(run, *seq));
                }
            }
        }
    }

    fn task_mut(&mut self, run: RunNumber, seq: u64) -> Option<&mut OpenTask> {
        self.slots[run].process.as_mut()?.tasks.get_mut(&seq)
    }

    /// Sets a task's state, and wakes the task at `time` if one is given.
    pub(super) fn set_state(&mut self, run: RunNumber, seq: u64, state: TaskState, time: Option<Time>) {
        let timer = time.map_or(0, |time| self.clock.set(time, Wakeup::Wake(run, seq)));
        if let Some(task) = self.task_mut(run, seq) {
            task.state = state;
            task.timer = timer;
        }
    }

    /// Delivers an outcome to the process at this time, or after a random delay.
    pub(super) fn reply(&mut self, run: RunNumber, seq: u64, outcome: Outcome, time: Time) {
        let delay = self.delay(LONGEST_REPLY);
        if delay > Period::default() {
            self.count(Fault::ReplyLate);
        }
        self.set_state(run, seq, TaskState::Ended(Ending::Outcome(outcome)), Some(time + delay));
    }

    pub(super) fn is_awaited(&self, run: RunNumber, seq: u64) -> bool {
        self.slots[run].task(seq).is_some_and(|task| matches!(task.state, TaskState::Changing(_)))
    }

    fn execute(&mut self, run: RunNumber, commands: Vec<TaskCommand<EffectRequest>>) {
        for command in commands {
            let Some(process) = &mut self.slots[run].process else { return };
            match command {
                TaskCommand::Start { at, seq, task, is_stopping } => {
                    process.tasks.insert(seq, OpenTask { at, state: TaskState::Done, timer: 0 });
                    self.launch(run, seq, task);
                    if is_stopping {
                        self.stop(run, seq);
                    }
                }
                TaskCommand::Stop(seq) => self.stop(run, seq),
                TaskCommand::Abort(seq) => drop(process.tasks.remove(&seq)),
                TaskCommand::Forget(ticket) => self.forget(&ticket),
            }
        }
    }

    fn launch(&mut self, run: RunNumber, seq: u64, task: Task<EffectRequest>) {
        let Some(opening) = self.history(run).get(seq as usize - 1) else {
            let detail = format!("work starts for event {seq}, which is not in the log");
            return self.checker.violate(Check::Intent, detail);
        };
        let (effect_request, ticket, inherited, pause) = match task {
            Task::Timer(until) => {
                return self.set_state(run, seq, TaskState::Ended(Ending::Elapsed), Some(until));
            }
            Task::Alarm(until) => return self.await_alarm(run, seq, until),
            Task::Lock(request) => {
                return self.set_state(run, seq, TaskState::Queued(request), Some(self.now()));
            }
            Task::Effect { effect, ticket, inherited, pause } => (effect, ticket, inherited, pause),
        };
        let info = TaskInfo::new(run, self.submission(run), opening);
        self.checker.launched(&info);
        if inherited.is_none() {
            self.checker.check_wave(
                &info,
                &self.slots[run].core.state().submission().definition,
                &self.world,
            );
        }
        if info.label.as_ref().is_some_and(|label| self.labels.insert(label.clone())) {
            self.tasks.push(info.clone());
        }
        // A simulated host keeps no result of its own, which is the worst that can befall a real one.
        let channel = match &effect_request {
            EffectRequest::Lookup(channel) => Some(*channel),
            EffectRequest::Collect(_) => Some(rollbook_workflows::effect::Channel::Command),
            _ => None,
        };
        if let (Some(channel), Some(site)) = (channel, &inherited) {
            self.set_state(run, seq, TaskState::Changing(ticket.clone()), None);
            return self.collect(&ticket, seq, site, &info, channel);
        }
        if let EffectRequest::One(effect) = &effect_request
            && let Work::Change(request) = &effect.work
        {
            if inherited.is_some() {
                return self
                    .checker
                    .violate(Check::Repeat, format!("the change of event {seq} has no lookup"));
            }
            self.set_state(run, seq, TaskState::Changing(ticket.clone()), None);
            return self.send(ticket, seq, info, request.clone());
        }
        let pause = pause.map(|pause| self.backed_off(pause.max(self.min_pause), info.intended));
        self.begin_read(seq, info, effect_request, pause.unwrap_or_default());
    }

    fn stop(&mut self, run: RunNumber, seq: u64) {
        match self.slots[run].task(seq).map(|task| &task.state) {
            Some(TaskState::Changing(ticket)) => self.stop_change(&ticket.clone()),
            Some(TaskState::Reading(_)) => {
                self.reply(run, seq, Outcome::Stopped(Output::default()), self.now())
            }
            _ => {}
        }
    }

    pub(super) fn wake(&mut self, run: RunNumber, seq: u64) {
        let Some(task) = self.task_mut(run, seq) else { return };
        let at = task.at.clone();
        match std::mem::replace(&mut task.state, TaskState::Done) {
            TaskState::Queued(request) => self.queue(run, seq, at, request),
            TaskState::Reading(reading) => self.continue_read(seq, reading),
            TaskState::Asking(asking) => self.continue_request(seq, asking),
            TaskState::Alarm(until) => self.await_alarm(run, seq, until),
            TaskState::Ended(ending) => {
                if let Some(process) = &mut self.slots[run].process {
                    process.dispatcher.complete(Completion { at, seq, ending });
                }
                self.schedule_turn(run);
            }
            TaskState::Changing(_) | TaskState::Done => {}
        }
    }

    /// A run that was submitted with `--supersede` cancels the holder that it has been told of.
    fn supersede(&mut self, run: RunNumber, request: &LockRequest) {
        let is_named = |id: RunNumber| Some(&self.submission(id).id) == request.holder.as_ref();
        if self.core(run).state().latest().supersede
            && let Some(holder) = self.store.locks.get(&request.name).copied()
            && holder != run
            && is_named(holder)
        {
            self.count(Fault::Superseded);
            self.signal(holder, Signal::Cancel { gently: true });
        }
    }

    fn queue(&mut self, run: RunNumber, seq: u64, at: Address, request: LockRequest) {
        self.supersede(run, &request);
        let id = |run: RunNumber| self.submission(run).id.clone();
        let (now, place, waiters) = (self.now(), (run, at), &self.store.waiters);
        let others: Vec<_> =
            waiters.iter().filter(|(key, _)| **key != place).map(|(_, it)| it.clone()).collect();
        let holder = self.store.locks.get(&request.name).copied().map(id);
        let is_driven =
            |ahead: &String| self.runs().any(|run| self.slots[run].process.is_some() && id(run) == *ahead);
        let next = next_lock_step(&request, &id(run), holder, waiters.get(&place), &others, now);
        let (state, time) = match next {
            LockStep::Free(ahead) if ahead.iter().any(is_driven) => {
                (TaskState::Queued(request), Some(now + QUEUE_POLL_INTERVAL))
            }
            LockStep::Free(_) => {
                let memo = self.store.notes.get(&memo_key(&request.name)).map(|(_, text)| text.clone());
                (TaskState::Ended(Ending::Locked { memo }), Some(now))
            }
            LockStep::Join(waiter) => {
                self.store.waiters.insert(place, waiter);
                self.count(Fault::LockBusy);
                (TaskState::Queued(request), Some(now))
            }
            LockStep::End(ending) => (TaskState::Ended(ending), Some(now)),
            LockStep::Wait => (TaskState::Queued(request), None),
        };
        self.set_state(run, seq, state, time);
    }
}
