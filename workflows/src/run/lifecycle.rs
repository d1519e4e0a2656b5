//! The lifecycle of one definition, as a run or as a child: its lock, its failure policy and its end.
//!
//! A [`Machine`] wraps the state machine of a [`Kind`], which is called its body here.
//!
//! | [`Phase`] | Entered on | The body | Left with |
//! |---|---|---|---|
//! | `Forward` | creation; another attempt of its step | works, under the lock | `Succeeded` |
//! | `Failing` | `Failing`: `on_failure: fail`, a rejection, a refusal | finishes the members under way | `Failed` |
//! | `Cancelling`, gently | `Cancelling`: a gentle cancel | finishes the members under way | `Cancelling` |
//! | `Cancelling` | `Cancelling`: `cancel`, or the parent winds up | is aborted | `Cancelled` |
//! | `Halting` | `RollingBack`; the undo of its step | finishes its commands, keeps its holds | the rollback's plan |
//! | `Undoing` | the rollback's plan | undoes its work | `RolledBack` |
//!
//! * With `on_failure: pause`, the machine stays in `Forward` until a person answers.
//! * A run with [`Purpose::Terminate`] leaves `Forward` with `Cancelled`.
//! * A refusal is a lock that would deadlock, or a rollback of a fleet that another run has changed since.
//! * A body that cannot plan a rollback is aborted in `Halting`, and the rollback ends there.
//! * A rollback that a failure began, and that finds nothing to undo, ends with `Failed`.
//! * The lock is given back before the event that ends the machine.
//!
//! A `use` step holds a machine of its own, which is the only recursion in a run.

use super::{
    KindCheckpoint, Signal,
    fleet::{FLEET, FleetLock, Lock},
};
use crate::{definition::OnFailure, kinds::KindState, prelude::*};

/// The state of one definition within a run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    params: BTreeMap<String, String>,
    pub phase: Phase,
    ended: Option<State>,
    /// Why the machine is failing, has failed or is rolling back.
    cause: Option<String>,
    /// Whether a failure has begun a rollback, and nothing has been found to undo.
    is_rollback_empty: bool,
    fleet: FleetLock,
    body: KindState,
}

/// The direction in which a machine is going. The module's documentation has the transitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Forward,
    Failing,
    Cancelling { gently: bool },
    Halting,
    Undoing,
}

impl Machine {
    pub fn new(def: &Definition, given: BTreeMap<String, String>) -> Self {
        let params = def.params.clone().into_iter().chain(given).collect();
        let (fleet, body) = (FleetLock::new(def.body.spec().lock()), KindState::new(&def.body));
        Self {
            params,
            phase: Phase::Forward,
            ended: None,
            cause: None,
            is_rollback_empty: false,
            fleet,
            body,
        }
    }

    pub fn apply(
        &mut self,
        def: &Definition,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (at, event) {
            ([], Event::Run(event)) => match event {
                RunEvent::Cancelling { gently } => self.phase = Phase::Cancelling { gently: *gently },
                RunEvent::Failing { cause } => {
                    self.phase = Phase::Failing;
                    self.cause = Some(cause.clone());
                }
                RunEvent::RollingBack { cause, .. } => {
                    self.roll_back();
                    self.cause = cause.clone().or(self.cause.take());
                    self.is_rollback_empty = cause.is_some();
                }
                RunEvent::Succeeded {} => self.ended = Some(State::Succeeded),
                RunEvent::Failed { cause } => {
                    self.ended = Some(State::Failed);
                    self.cause = Some(cause.clone());
                }
                RunEvent::Cancelled {} => self.ended = Some(State::Cancelled),
                RunEvent::RolledBack {} => self.ended = Some(State::RolledBack),
                _ => return Err(illegal("a child")),
            },
            ([Segment::Part(part)], Event::Fleet(event)) if part == FLEET => {
                self.fleet.apply(event, stamp, notes)
            }
            _ => {
                if at.is_empty() && event.payload().begins_rollback() {
                    self.phase = Phase::Undoing;
                    self.is_rollback_empty = self.is_rollback_empty && !self.is_undoable(def);
                }
                with_kind!(&mut self.body, &def.body, |kind, spec| kind
                    .apply(spec, at, event, stamp, notes))?;
            }
        }
        Ok(())
    }

    /// Starts afresh on a new definition.
    pub fn renew(&mut self, def: &Definition) {
        let mut earlier = std::mem::replace(self, Self::new(def, Default::default()));
        let permits = with_kind!(&mut earlier.body, |kind| kind.lasting_permits());
        if let Some((earlier, own)) = permits.zip(with_kind!(&mut self.body, |kind| kind.lasting_permits())) {
            std::mem::swap(earlier, own);
        }
    }

    /// What a new machine would need in order to go on as this one does, if that is little. See [`Kind::checkpoint`].
    pub fn checkpoint(&self, events: u64) -> Option<KindCheckpoint> {
        let is_at_rest =
            self.ended.is_none() && self.phase == Phase::Forward && self.fleet.lock == Lock::Free;
        with_kind!(&self.body, |kind| kind.checkpoint(events)).filter(|_| is_at_rest)
    }

    /// Has a new machine go on from a checkpoint.
    pub fn restore(&mut self, checkpoint: &KindCheckpoint) {
        with_kind!(&mut self.body, |kind| kind.restore(checkpoint));
    }

    /// Begins a rollback, even of a machine that has ended.
    pub fn roll_back(&mut self) {
        self.restart(Phase::Halting);
        self.is_rollback_empty = false;
    }

    /// Goes forward again from where it stopped.
    pub fn reopen(&mut self, def: &Definition) {
        self.restart(Phase::Forward);
        self.cause = None;
        with_kind!(&mut self.body, &def.body, |kind, spec| kind.reopen(spec));
    }

    /// Enters a phase even if the machine has ended. A lock that was refused may be asked for again.
    fn restart(&mut self, phase: Phase) {
        self.phase = phase;
        self.ended = None;
        if let Lock::Refused(_) = self.fleet.lock {
            self.fleet.lock = Lock::Free;
        }
    }

    pub fn was_rolled_back(&self) -> bool {
        matches!(self.phase, Phase::Halting | Phase::Undoing)
            || with_kind!(&self.body, |kind| kind.rollback().is_some_and(Rollback::is_undoing))
    }

    pub fn ended(&self) -> Option<State> {
        self.ended
    }

    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// True if the body is meant to make progress, so that its questions and failures matter.
    pub fn is_going(&self) -> bool {
        self.ended.is_none() && matches!(self.phase, Phase::Forward | Phase::Undoing)
    }

    pub fn is_halted_by_failure(&self) -> bool {
        self.is_going() && self.kind_flags().failing
    }

    /// True if the machine has yet to start because it waits for its lock.
    pub fn is_queued(&self, def: &Definition) -> bool {
        self.phase == Phase::Forward && matches!(self.fleet.lock, Lock::Wanted { .. }) && !def.body.loops()
    }

    pub fn has_lock(&self) -> bool {
        self.fleet.lock == Lock::Held || with_kind!(&self.body, |kind| kind.child_has_lock())
    }

    pub fn is_in_force(&self) -> bool {
        self.is_going() && with_kind!(&self.body, |kind| kind.is_in_force())
    }

    /// Answers a signal that has a meaning of its own for the machine's kind.
    pub fn admit(&self, def: &Definition, signal: &Signal) -> Option<Result<Vec<Decision>, Refusal>> {
        with_kind!(&self.body, &def.body, |kind, spec| kind.admit(spec, signal))
    }

    pub fn convergence(&self) -> Convergence {
        with_kind!(&self.body, |kind| kind.convergence())
    }

    /// See [`Kind::claim`].
    pub fn claim(&self) -> Option<&str> {
        with_kind!(&self.body, |kind| kind.claim())
    }

    fn kind_flags(&self) -> StatusFlags {
        with_kind!(&self.body, |kind| kind.status_flags())
    }

    fn kind_decide(&self, def: &Definition, scope: Scope, directive: Directive) -> Option<Decision> {
        with_kind!(&self.body, &def.body, |kind, spec| kind.decide(spec, scope, directive))
    }

    fn kind_report(&self, def: &Definition, scope: Scope, report: &mut Report) {
        with_kind!(&self.body, &def.body, |kind, spec| kind.report(spec, scope, report));
    }

    pub fn status_flags(&self, def: &Definition) -> StatusFlags {
        let mut flags = self.kind_flags();
        if !self.is_going() {
            flags = flags.muted();
        } else if self.phase != Phase::Forward || def.on_failure.is_some() {
            // This machine deals with the failure itself, so its parent must not act on it.
            flags = StatusFlags { waiting: flags.waiting, troubled: flags.troubled, ..flags.muted() };
        }
        flags.must_release &= def.body.traits().as_child == ChildRole::SharesHolds;
        flags.open |= self.ended.is_none();
        flags.undoing |= self.ended.is_none() && matches!(self.phase, Phase::Halting | Phase::Undoing);
        flags.waiting |= self.is_overtaken();
        flags | self.fleet.status_flags()
    }

    fn is_overtaken(&self) -> bool {
        self.phase == Phase::Forward && self.fleet.is_overtaken()
    }

    /// The last event of a rollback. One that has undone nothing must not claim that the fleet is as it was.
    fn end_of_rollback(&self) -> RunEvent {
        match &self.cause {
            Some(cause) if self.is_rollback_empty => RunEvent::Failed {
                cause: format!("{cause}; nothing was rolled back, since nothing that was done has an undo"),
            },
            _ => RunEvent::RolledBack {},
        }
    }

    pub(crate) fn summary(&self, def: &Definition) -> KindSummary {
        with_kind!(&self.body, &def.body, |kind, spec| kind.summary(spec))
    }

    pub fn has_changed(&self, def: &Definition) -> bool {
        with_kind!(&self.body, &def.body, |kind, spec| kind.has_changed(spec))
    }

    pub fn is_undoable(&self, def: &Definition) -> bool {
        with_kind!(&self.body, &def.body, |kind, spec| kind.rollback().is_some_and(|it| it.is_undoable(spec)))
    }

    fn can_plan_undo(&self, def: &Definition) -> bool {
        with_kind!(&self.body, &def.body, |kind, spec| kind
            .rollback()
            .is_some_and(|it| it.can_plan_undo(spec)))
    }

    fn scope<'a>(&'a self, outer: Scope<'a>) -> Scope<'a> {
        let is_going_forward = outer.is_going_forward && self.phase == Phase::Forward;
        Scope { params: &self.params, fleet: self.fleet.name.as_deref(), is_going_forward, ..outer }
    }

    /// The next event to record. `directive` is what the parent, or the run, allows.
    pub fn decide(&self, def: &Definition, scope: Scope, directive: Directive) -> Option<Decision> {
        let scope = self.scope(scope);
        let is_undoing = matches!(self.phase, Phase::Halting | Phase::Undoing);
        let directive = if is_undoing { directive.for_rollback() } else { directive };
        let body = |directive| self.kind_decide(def, scope, directive);
        let role = def.body.traits().as_child;
        if self.ended.is_some() {
            let shares_holds = scope.member.is_some() && role == ChildRole::SharesHolds;
            let holds = if shares_holds { directive.holds } else { HoldPolicy::Leave };
            return body(Directive {
                leases: directive.leases,
                ..Directive::new(StopMode::FinishCommands, holds)
            });
        }
        // Stops the body, and ends with `event` once the body is idle. A parent that winds up decides how it stops.
        let wind_up = |stop_mode, event| {
            let holds = if directive.holds == HoldPolicy::Keep { HoldPolicy::Leave } else { directive.holds };
            let own = if directive.is_winding_up() { directive } else { Directive::new(stop_mode, holds) };
            // A child without holds of its own need not stay for them, and its lock would block other releases.
            let may_end = own.holds != HoldPolicy::Keep || role == ChildRole::ChangesHold;
            let is_over = may_end && self.kind_flags().is_idle();
            self.fleet.leave_queue().or_else(|| body(own)).or_else(|| self.end_if(is_over, event))
        };
        let cancel = || Some(Decision::record(RunEvent::Cancelling { gently: false }));
        let is_done = || self.is_done(def, scope, directive.holds);
        match self.phase {
            Phase::Failing => {
                let cause = self.cause.clone().unwrap_or_default();
                wind_up(StopMode::FinishMembers, RunEvent::Failed { cause })
            }
            Phase::Cancelling { gently: true } => {
                let finish = Directive::new(StopMode::FinishMembers, HoldPolicy::Keep);
                let finishing = self.fleet.leave_queue().or_else(|| body(finish));
                if finishing.is_some() || self.kind_flags().busy { finishing } else { cancel() }
            }
            Phase::Cancelling { gently: false } => wind_up(StopMode::Abort, RunEvent::Cancelled {}),
            _ if directive.is_winding_up() => cancel(),
            Phase::Halting if !self.can_plan_undo(def) => wind_up(StopMode::Abort, self.end_of_rollback()),
            Phase::Halting => body(Directive::new(StopMode::FinishCommands, HoldPolicy::Keep))
                .or_else(|| self.plan_rollback(def, scope, directive)),
            Phase::Undoing => body(directive).or_else(|| self.end_if(is_done(), self.end_of_rollback())),
            Phase::Forward if self.is_overtaken() => None,
            Phase::Forward => {
                let go_on = || self.go_forward(def, scope, directive);
                if !with_kind!(&self.body, &def.body, |kind, spec| kind.wants_lock(spec, scope)) {
                    return self.fleet.leave_queue().or_else(|| self.fleet.give(false)).or_else(go_on);
                }
                let is_over = self.fleet.lock == Lock::Free && is_done();
                if is_over { go_on() } else { self.under_lock(def, scope, directive, go_on) }
            }
        }
    }

    /// The next decision of the forward phase, once the lock is held or is not needed.
    fn go_forward(&self, def: &Definition, scope: Scope, directive: Directive) -> Option<Decision> {
        // Two runs never give way to a later one: a run that loops, and the child of a member that is under way.
        if let Some(give_way) = self.fleet.give_way(scope.run)
            && !(def.body.loops() && scope.purpose() == Purpose::Keep)
            && scope.member.is_none()
            && !self.has_changed(def)
        {
            return Some(give_way);
        }
        if let Some(claim) = self.fleet.claim(scope.run)
            && self.has_changed(def)
        {
            return Some(claim);
        }
        let is_terminated = scope.purpose() == Purpose::Terminate;
        let end = if is_terminated { RunEvent::Cancelled {} } else { RunEvent::Succeeded {} };
        let next = self.follow_policy(def, scope).or_else(|| self.kind_decide(def, scope, directive));
        next.or_else(|| self.end_if(self.is_done(def, scope, directive.holds), end))
    }

    fn is_done(&self, def: &Definition, scope: Scope, holds: HoldPolicy) -> bool {
        with_kind!(&self.body, &def.body, |kind, spec| kind.is_done(spec, scope, holds))
    }

    /// Once the body is over, gives the lock back and then records `end`.
    fn end_if(&self, is_over: bool, end: RunEvent) -> Option<Decision> {
        if !is_over {
            return None;
        }
        self.fleet.give(end == RunEvent::RolledBack {}).or(Some(Decision::record(end)))
    }

    /// Plans the rollback, once the body has halted and the fleet is still as this run left it.
    fn plan_rollback(&self, def: &Definition, scope: Scope, directive: Directive) -> Option<Decision> {
        let plan = || with_kind!(&self.body, &def.body, |kind, spec| kind.rollback()?.plan_undo(spec));
        if self.kind_flags().busy {
            return None;
        }
        if !self.is_undoable(def) {
            return self.fleet.leave_queue().or_else(plan);
        }
        self.under_lock(def, scope, directive, || {
            let claimed = self.fleet.before.as_ref().and(self.fleet.held_name());
            match claimed.and_then(|name| self.fleet.memo.forbids_rollback(name, scope.run.id)) {
                Some(cause) => Some(Decision::record(RunEvent::Failing { cause })),
                None => plan(),
            }
        })
    }

    /// Winds up so that a new definition can take this one's place: commands finish, and then the holds are released.
    /// With `gently`, the members under way finish first.
    pub fn make_way(&self, def: &Definition, scope: Scope, gently: bool) -> Option<Decision> {
        let scope = self.scope(scope);
        let body = |stop_mode, holds| self.kind_decide(def, scope, Directive::new(stop_mode, holds));
        let flags = self.kind_flags();
        if gently {
            let finishing =
                self.fleet.leave_queue().or_else(|| body(StopMode::FinishMembers, HoldPolicy::Keep));
            if finishing.is_some() || flags.busy {
                return finishing;
            }
        }
        let halting = self.fleet.leave_queue().or_else(|| body(StopMode::FinishCommands, HoldPolicy::Keep));
        if halting.is_some() {
            return halting;
        }
        match body(StopMode::Abort, HoldPolicy::Release) {
            Some(releasing) if !flags.busy => return Some(releasing),
            _ if !flags.is_idle() => return None,
            _ => {}
        }
        let renewed = if flags.holding { None } else { Some(Decision::record(RunEvent::Renewed {})) };
        self.fleet.give(false).or(renewed)
    }

    /// Calls `then` if the lock is held or is not needed. Otherwise gives the next decision towards taking the lock.
    fn under_lock(
        &self,
        def: &Definition,
        scope: Scope,
        directive: Directive,
        then: impl FnOnce() -> Option<Decision>,
    ) -> Option<Decision> {
        let own = scope.fleet.filter(|name| !scope.inherited_fleets().iter().any(|held| held == name));
        let is_brief = def.body.traits().as_child == ChildRole::ChangesHold;
        match (own, &self.fleet.lock) {
            (None, _) | (_, Lock::Held) => then(),
            (_, Lock::Refused(cause)) => Some(Decision::record(RunEvent::Failing { cause: cause.clone() })),
            (Some(_), _) if directive.stop_mode != StopMode::Continue => self.fleet.leave_queue(),
            (Some(name), _) => self.fleet.take(name, scope, is_brief),
        }
    }

    /// Applies `on_failure` if the body is failing. A child without a policy leaves the failure to its parent.
    fn follow_policy(&self, def: &Definition, scope: Scope) -> Option<Decision> {
        let flags = self.kind_flags();
        let cause = || {
            let mut report = Report::new(scope.run.id, Detail::Waits);
            self.kind_report(def, scope, &mut report);
            report.failure().unwrap_or_else(|| "the canary was rejected".into())
        };
        let may_undo =
            || with_kind!(&self.body, |kind| kind.rollback().is_none_or(Rollback::may_undo_by_itself));
        let default = if scope.caller.is_none() { Some(OnFailure::Pause) } else { None };
        Some(Decision::record(match def.on_failure.or(default)? {
            _ if !flags.failing => return None,
            OnFailure::Rollback if may_undo() => {
                RunEvent::RollingBack { cause: Some(cause()), ignore_windows: false }
            }
            // After a rejection the run fails. The person who said no is not asked what to do about it.
            OnFailure::Pause | OnFailure::Rollback if !flags.rejected => return None,
            _ => RunEvent::Failing { cause: cause() },
        }))
    }

    pub fn consult(
        &self,
        def: &Definition,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        let scope = self.scope(scope);
        match (at, query) {
            ([Segment::Part(part)], WorkQuery::Conclusion(ending)) if part == FLEET => Some(
                WorkReply::Conclusion(Conclusion::Event(FleetLock::conclude(scope.fleet?, ending)?.into())),
            ),
            _ => with_kind!(&self.body, &def.body, |kind, spec| kind.consult(spec, scope, at, query)),
        }
    }

    pub fn report(&self, def: &Definition, scope: Scope, report: &mut Report) {
        let scope = self.scope(scope);
        if let Some(name) = scope.fleet {
            self.fleet.report(name, report);
            if self.is_overtaken() {
                self.fleet.report_overtaken(name, report);
            }
        }
        report.muted_if(!self.is_going(), |report| self.kind_report(def, scope, report));
    }
}
