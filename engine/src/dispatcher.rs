//! Decides which tasks to start and stop after each commit of a run.
//!
//! The dispatcher runs no tasks and reads no clock, so the tokio runtime and the simulator can share it. The
//! caller repeats three steps: it calls [`Dispatcher::decide`], commits the core's batch, and then calls
//! [`Dispatcher::committed`], or [`Dispatcher::reloaded`] if the commit failed.

use std::collections::BTreeSet;

use crate::{
    Address, Core, CoreError, Ending, Intent, LockRequest, Moment, Open, Period, Role, Standing, Time,
    Workflow,
    core::{Batch, CoreExt},
};

/// The result of a task that has ended, before that result is committed.
pub struct Completion<O> {
    /// The address of the work.
    pub at: Address,
    /// The sequence number of the entry that opened the work.
    pub seq: u64,
    /// How the work ended.
    pub ending: Ending<O>,
}

/// An instruction to whatever runs the tasks. A task is identified by the sequence number of the entry that
/// opened it.
pub enum TaskCommand<E> {
    /// Start this task, and pass its result to [`Dispatcher::complete`].
    Start {
        /// The address of the work.
        at: Address,
        /// The sequence number of the entry that opened the work.
        seq: u64,
        /// The work.
        task: Task<E>,
        /// Whether the task has already been asked to stop.
        is_stopping: bool,
    },
    /// Ask the task to stop, and still report its result.
    Stop(u64),
    /// Abort the task, because its result is no longer needed.
    Abort(u64),
    /// The outcome of the effect with this ticket is committed, so the executor can delete its records of the
    /// effect.
    Forget(String),
}

/// Open work, ready to start.
pub enum Task<E> {
    /// Waiting until this moment of the run's own time.
    Timer(Time),
    /// Waiting until the system clock shows this time.
    Alarm(Time),
    /// Waiting for a lock.
    Lock(LockRequest),
    /// Performing an effect.
    Effect {
        /// The effect to perform.
        effect: E,
        /// The effect's [ticket](Core::ticket).
        ticket: String,
        /// The site of an earlier process that may have performed the effect. An effect that changes
        /// something must then be looked up, and never sent again.
        inherited: Option<String>,
        /// How long to wait first, if this is a read that is being repeated.
        pause: Option<Period>,
    },
}

/// What one process remembers about one run's tasks between commits.
pub struct Dispatcher<W: Workflow> {
    /// Results are kept until they are committed, so that a reload does not turn a known outcome into an
    /// unknown one.
    completions: Vec<Completion<W::Outcome>>,
    /// The reads that had nothing to record in this batch, each with the pause before it is repeated.
    repeats: Vec<(Address, u64, Period)>,
    /// The tasks that have been started and whose results are not committed yet.
    started: BTreeSet<u64>,
    /// The run's head after the last commit that is known to have succeeded. No work that a later entry opens
    /// has been started.
    acknowledged: u64,
    /// Whether the log records that this process drives the run.
    is_attached: bool,
    /// Whether tasks have been started for the work that was already open when the core was loaded.
    has_started_loaded: bool,
}

impl<W: Workflow> Dispatcher<W> {
    /// Creates the dispatcher for a run that was just loaded.
    pub fn new(core: &Core<W>) -> Self {
        Self {
            completions: Vec::new(),
            repeats: Vec::new(),
            started: BTreeSet::new(),
            acknowledged: core.head(),
            is_attached: false,
            has_started_loaded: false,
        }
    }

    /// Sets whether this process has already attached to the run under the same lease.
    pub fn attached(self, is_attached: bool) -> Self {
        Self { is_attached, ..self }
    }

    /// Whether [`attach`](Self::attach) must be called before the first decision.
    pub fn must_attach(&self, core: &Core<W>) -> bool {
        !self.is_attached && core.standing() != Standing::Finished
    }

    /// Records that this process has started to drive the run.
    pub fn attach(
        &mut self,
        core: &mut Core<W>,
        site: String,
        context: &W::Context,
        now: Time,
    ) -> Result<(), CoreError> {
        self.is_attached = false;
        core.attach(site, context, now)
    }

    /// Accepts the result of a task.
    pub fn complete(&mut self, completion: Completion<W::Outcome>) {
        self.completions.push(completion);
    }

    /// Records the results of finished tasks, and then makes decisions. Returns false if the batch filled up
    /// first.
    pub fn decide(&mut self, core: &mut Core<W>, moment: Moment) -> Result<bool, CoreError> {
        self.conclude(core, moment.now)?;
        core.advance(moment)
    }

    /// Like [`decide`](Self::decide), but starts no work. This is for a process that is about to exit.
    pub fn settle(&mut self, core: &mut Core<W>, now: Time) -> Result<bool, CoreError> {
        self.conclude(core, now)?;
        core.advance_idle(now)
    }

    fn conclude(&mut self, core: &mut Core<W>, now: Time) -> Result<(), CoreError> {
        // Timers that expired while no engine was running end first. Otherwise the run could seem to be
        // waiting for a person when its deadline has in fact passed.
        if !self.has_started_loaded {
            for (at, open) in core.open() {
                let has_passed = match open.intent {
                    Intent::Timer(until) => until <= now,
                    Intent::Alarm(until) => until <= now + core.clock_offset(),
                    _ => false,
                };
                if has_passed {
                    let elapsed = Completion { at: at.clone(), seq: open.seq, ending: Ending::Elapsed };
                    self.completions.push(elapsed);
                }
            }
        }
        self.repeats.clear();
        for Completion { at, seq, ending } in &self.completions {
            let pause = core.conclude(at, *seq, ending, now)?;
            self.repeats.extend(pause.map(|pause| (at.clone(), *seq, pause)));
        }
        Ok(())
    }

    /// Returns the commands that follow from a batch, once the batch has been committed.
    pub fn committed(
        &mut self,
        core: &Core<W>,
        batch: &Batch<W::Event>,
        context: &W::Context,
    ) -> Result<Vec<TaskCommand<W::Effect>>, CoreError> {
        self.completions = Vec::new();
        self.is_attached = true;
        let mut commands = Vec::new();
        for closed in &batch.closed {
            commands.extend(self.started.take(&closed.seq).map(TaskCommand::Abort));
            if closed.intent == Intent::Effect {
                commands.push(TaskCommand::Forget(core.ticket(closed)));
            }
        }
        let mut affected = if self.has_started_loaded { Vec::new() } else { Vec::from_iter(core.open()) };
        for entry in &batch.entries {
            if matches!(entry.role, Some(Role::Opens(..) | Role::Stops)) {
                affected.extend(core.open().get_key_value(&entry.at));
            }
        }
        for work @ (_, open) in affected {
            if self.started.insert(open.seq) {
                commands.push(start(core, context, work, open.seq <= self.acknowledged, None)?);
            } else if open.stopping {
                commands.push(TaskCommand::Stop(open.seq));
            }
        }
        for (at, seq, pause) in self.repeats.drain(..) {
            if let Some(work) = core.open().get_key_value(&at).filter(|(_, open)| open.seq == seq) {
                commands.extend([TaskCommand::Abort(seq), start(core, context, work, false, Some(pause))?]);
                self.started.insert(seq);
            }
        }
        self.has_started_loaded = true;
        self.acknowledged = core.head();
        Ok(commands)
    }

    /// Returns the commands that follow from reloading the run after a failed or uncertain commit. Running
    /// tasks continue, unless the log says that their work has ended.
    pub fn reloaded(&mut self, core: &Core<W>) -> Vec<TaskCommand<W::Effect>> {
        let mut open: BTreeSet<u64> = core.open().values().map(|open| open.seq).collect();
        // The commit may have failed because a lock that looked free was taken, so such waits start again.
        for stale in self.completions.extract_if(.., |done| matches!(done.ending, Ending::Locked { .. })) {
            open.remove(&stale.seq);
        }
        self.has_started_loaded = false;
        self.started.extract_if(.., |seq| !open.contains(seq)).map(TaskCommand::Abort).collect()
    }

    /// Whether the process should stop driving the run. With `stay`, it continues while the run waits for a
    /// person.
    pub fn is_over(core: &Core<W>, stay: bool, leaving: bool) -> bool {
        match core.standing() {
            Standing::Finished => true,
            Standing::Stalled if !stay => true,
            _ => leaving && core.activity().urgent == 0,
        }
    }
}

fn start<W: Workflow>(
    core: &Core<W>,
    context: &W::Context,
    (at, open): (&Address, &Open),
    is_inherited: bool,
    pause: Option<Period>,
) -> Result<TaskCommand<W::Effect>, CoreError> {
    let task = match &open.intent {
        Intent::Timer(until) => Task::Timer(*until),
        Intent::Alarm(until) => Task::Alarm(*until),
        Intent::Lock(request) => Task::Lock(request.clone()),
        Intent::Effect => {
            let (lookup, inherited) = if is_inherited {
                (core.state().recovery(at, context), Some(open.site.clone()))
            } else {
                (None, None)
            };
            let effect = lookup.or_else(|| core.state().effect(at, context));
            let effect =
                effect.ok_or_else(|| CoreError::at(open.seq, "rollbook cannot tell what work it started"))?;
            Task::Effect { effect, ticket: core.ticket(open), inherited, pause }
        }
    };
    Ok(TaskCommand::Start { at: at.clone(), seq: open.seq, task, is_stopping: open.stopping })
}
