//! What a process remembers between two commits of a run, and what it must do after each.
//!
//! It has no tasks and no clock, so the tokio runtime and the simulator follow the same rules. One turn is
//! [`Pilot::decide`], the commit of the core's batch, and then [`Pilot::committed`] or [`Pilot::reloaded`].

use std::collections::BTreeSet;

use crate::{
    Address, Batch, Core, CoreError, Ending, Intent, LockRequest, Moment, Open, Period, Role, Standing, Time,
    Workflow,
};

/// Work that has ended, and whose end is not committed yet.
pub struct Landing<O> {
    /// Where it is open.
    pub at: Address,
    /// The entry that opened it.
    pub seq: u64,
    /// How it ended.
    pub ending: Ending<O>,
}

/// What to do about open work. Each piece is named by the entry that opened it.
pub enum Order<E> {
    /// Start this, and hand its end to [`Pilot::land`].
    Start {
        /// Where it is open.
        at: Address,
        /// The entry that opened it.
        seq: u64,
        /// The work.
        task: Task<E>,
        /// Whether it has been asked to stop already.
        is_stopping: bool,
    },
    /// Ask it to stop. Its end is still wanted.
    Stop(u64),
    /// Its end is no longer wanted.
    Drop(u64),
    /// The end of the effect with this ticket is committed, so whatever was kept to look it up may go.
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
    /// Work on the outside.
    Effect {
        /// The work.
        effect: E,
        /// Its [ticket](Core::ticket).
        ticket: String,
        /// The site of an earlier process that may have acted on it. A change is then looked up, and never sent.
        inherited: Option<String>,
        /// The wait before a read that is done again.
        pause: Option<Period>,
    },
}

/// One process's charge of one run.
pub struct Pilot<W: Workflow> {
    /// Kept until committed, so that a reload does not turn a known outcome into an unknown one.
    landings: Vec<Landing<W::Outcome>>,
    /// The reads of this turn that had no news.
    quiet: Vec<(Address, u64, Period)>,
    /// The work that has been started. It stays here until its end is committed.
    started: BTreeSet<u64>,
    /// The head as of the last commit known to have landed. No later intent has been acted on.
    acknowledged: u64,
    /// Whether the log says that this process has taken the run up.
    is_attached: bool,
    /// Whether the work that was open when the core was loaded has been seen to.
    is_tended: bool,
}

impl<W: Workflow> Pilot<W> {
    /// Takes charge of a run that was just loaded.
    pub fn new(core: &Core<W>) -> Self {
        Self {
            landings: Vec::new(),
            quiet: Vec::new(),
            started: BTreeSet::new(),
            acknowledged: core.head(),
            is_attached: false,
            is_tended: false,
        }
    }

    /// Says whether this process has taken the run up already, under the same lease.
    pub fn attached(self, is_attached: bool) -> Self {
        Self { is_attached, ..self }
    }

    /// Whether [`attach`](Self::attach) must come before the first turn on this core.
    pub fn must_attach(&self, core: &Core<W>) -> bool {
        !self.is_attached && core.standing() != Standing::Finished
    }

    /// Records that this process has taken the run up.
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

    /// Takes in the end of some work.
    pub fn land(&mut self, landing: Landing<W::Outcome>) {
        self.landings.push(landing);
    }

    /// Concludes what has landed, and decides. Returns whether the core ran out of decisions.
    pub fn decide(&mut self, core: &mut Core<W>, moment: Moment) -> Result<bool, CoreError> {
        self.conclude(core, moment.now)?;
        core.advance(moment)
    }

    /// Concludes what has landed, and starts no work. It is for a process that is about to exit.
    pub fn settle(&mut self, core: &mut Core<W>, now: Time) -> Result<bool, CoreError> {
        self.conclude(core, now)?;
        core.advance_idle(now)
    }

    fn conclude(&mut self, core: &mut Core<W>, now: Time) -> Result<(), CoreError> {
        // A deadline that passed while no engine ran must be seen before the run is judged to wait for a person.
        for (at, open) in core.open().iter().take_while(|_| !self.is_tended) {
            let has_passed = match open.intent {
                Intent::Timer(until) => until <= now,
                Intent::Alarm(until) => until <= now + core.clock_offset(),
                _ => false,
            };
            if has_passed {
                self.landings.push(Landing { at: at.clone(), seq: open.seq, ending: Ending::Elapsed });
            }
        }
        self.quiet.clear();
        for Landing { at, seq, ending } in &self.landings {
            let pause = core.conclude(at, *seq, ending, now)?;
            self.quiet.extend(pause.map(|pause| (at.clone(), *seq, pause)));
        }
        Ok(())
    }

    /// What follows from a batch that is durable.
    pub fn committed(
        &mut self,
        core: &Core<W>,
        batch: &Batch<W::Event>,
        context: &W::Context,
    ) -> Result<Vec<Order<W::Effect>>, CoreError> {
        self.landings = Vec::new();
        self.is_attached = true;
        let mut orders = Vec::new();
        for closed in &batch.closed {
            orders.extend(self.started.take(&closed.seq).map(Order::Drop));
            orders.extend((closed.intent == Intent::Effect).then(|| Order::Forget(core.ticket(closed))));
        }
        let touched =
            batch.entries.iter().filter(|entry| matches!(entry.role, Some(Role::Opens(..) | Role::Stops)));
        let touched = touched.filter_map(|entry| core.open().get_key_value(&entry.at));
        let loaded = (!self.is_tended).then(|| core.open()).into_iter().flatten();
        for work @ (_, open) in loaded.chain(touched) {
            if self.started.insert(open.seq) {
                orders.push(start(core, context, work, open.seq <= self.acknowledged, None)?);
            } else if open.stopping {
                orders.push(Order::Stop(open.seq));
            }
        }
        for (at, seq, pause) in self.quiet.drain(..) {
            if let Some(work) = core.open().get_key_value(&at).filter(|(_, open)| open.seq == seq) {
                orders.extend([Order::Drop(seq), start(core, context, work, false, Some(pause))?]);
                self.started.insert(seq);
            }
        }
        (self.is_tended, self.acknowledged) = (true, core.head());
        Ok(orders)
    }

    /// What follows from reading the run again after a commit that failed, or may have. Work under way goes on,
    /// unless the log says that it is over.
    pub fn reloaded(&mut self, core: &Core<W>) -> Vec<Order<W::Effect>> {
        let mut open: BTreeSet<u64> = core.open().values().map(|open| open.seq).collect();
        // A lock that looked free may be what the commit failed on, so that wait starts again.
        for stale in self.landings.extract_if(.., |landing| matches!(landing.ending, Ending::Locked { .. })) {
            open.remove(&stale.seq);
        }
        self.is_tended = false;
        self.started.extract_if(.., |seq| !open.contains(seq)).map(Order::Drop).collect()
    }

    /// Whether it is time to give the run up. With `stay`, waiting for a person is no reason to.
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
) -> Result<Order<W::Effect>, CoreError> {
    let task = match &open.intent {
        Intent::Timer(until) => Task::Timer(*until),
        Intent::Alarm(until) => Task::Alarm(*until),
        Intent::Lock(request) => Task::Lock(request.clone()),
        Intent::Effect => Task::Effect {
            effect: is_inherited
                .then(|| core.state().lookup(at))
                .flatten()
                .or_else(|| core.state().effect(at, context))
                .ok_or_else(|| CoreError::at(open.seq, "it opened no known effect"))?,
            ticket: core.ticket(open),
            inherited: is_inherited.then(|| open.site.clone()),
            pause,
        },
    };
    Ok(Order::Start { at: at.clone(), seq: open.seq, task, is_stopping: open.stopping })
}
