//! The course of one definition, as a run or as a child: its lock, its failure policy and its end.
//!
//! | Course | Entered by | Its body | Ends |
//! |---|---|---|---|
//! | forward | creation; another attempt of its `use` step | goes on, under the lock | succeeded |
//! | failing | `on_failure: fail`; a rejection; a refused lock | members under way finish | failed |
//! | cancelling | `cancel`; its parent winding up | is stopped | cancelled |
//! | turning | `rollback`; `on_failure: rollback`; its parent's undo | halts, keeping its holds | |
//! | undoing | the plan for the rollback | goes on, under the lock | rolled back; failed, if a failure began it and nothing had an undo |
//!
//! The modules below are its parts. A step may hold a machine of its own, which is the tree's one recursion.

use super::{
    RunEvent,
    fleet::{FLEET, FleetLock, Lock},
};
use crate::{
    definition::OnFailure,
    kinds::{KindState, contract::ChildRole},
    prelude::*,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    params: BTreeMap<String, String>,
    pub course: Phase,
    ended: Option<State>,
    /// Why it fails or failed.
    cause: Option<String>,
    /// Whether a failure has begun a rollback, and nothing has been found to undo.
    is_rollback_empty: bool,
    fleet: FleetLock,
    body: KindState,
}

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
        Self {
            params,
            course: Phase::Forward,
            ended: None,
            cause: None,
            is_rollback_empty: false,
            fleet: FleetLock::new(def.body.spec().lock()),
            body: KindState::new(&def.body),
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
                RunEvent::Cancelling { gently } => self.course = Phase::Cancelling { gently: *gently },
                RunEvent::Failing { cause } => {
                    (self.course, self.cause) = (Phase::Failing, Some(cause.clone()))
                }
                RunEvent::RollingBack { cause, .. } => {
                    self.roll_back();
                    self.cause = cause.clone().or(self.cause.take());
                    self.is_rollback_empty = cause.is_some();
                }
                RunEvent::Succeeded {} => self.ended = Some(State::Succeeded),
                RunEvent::Failed { cause } => {
                    (self.ended, self.cause) = (Some(State::Failed), Some(cause.clone()))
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
                    self.course = Phase::Undoing;
                    self.is_rollback_empty = self.is_rollback_empty && !self.is_undoable(def);
                }
                with_kind!(&mut self.body, &def.body, |kind, spec| kind
                    .apply(spec, at, event, stamp, notes))?;
            }
        }
        Ok(())
    }

    pub fn roll_back(&mut self) {
        (self.course, self.ended, self.is_rollback_empty) = (Phase::Halting, None, false);
        self.forget_refusal();
    }

    /// Goes forward again from where it stopped.
    pub fn reopen(&mut self, def: &Definition) {
        (self.course, self.ended, self.cause) = (Phase::Forward, None, None);
        self.forget_refusal();
        with_kind!(&mut self.body, &def.body, |kind, spec| kind.reopen(spec));
    }

    fn forget_refusal(&mut self) {
        if let Lock::Refused(_) = self.fleet.lock {
            self.fleet.lock = Lock::Free;
        }
    }

    pub fn was_rolled_back(&self) -> bool {
        matches!(self.course, Phase::Halting | Phase::Undoing)
            || with_kind!(&self.body, |kind| kind.rollback().is_some_and(Rollback::is_undoing))
    }

    pub fn ended(&self) -> Option<State> {
        self.ended
    }

    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Whether its body is meant to make headway, so that its questions and failures matter.
    pub fn is_going(&self) -> bool {
        self.ended.is_none() && matches!(self.course, Phase::Forward | Phase::Undoing)
    }

    pub fn is_halted_by_failure(&self) -> bool {
        self.is_going() && self.kind_flags().failing
    }

    /// Whether it has yet to start, for want of its lock.
    pub fn is_queued(&self, def: &Definition) -> bool {
        self.course == Phase::Forward && matches!(self.fleet.lock, Lock::Wanted { .. }) && !def.body.loops()
    }

    pub fn has_lock(&self) -> bool {
        self.fleet.lock == Lock::Held || with_kind!(&self.body, |kind| kind.child_has_lock())
    }

    pub fn convergence(&self) -> Convergence {
        with_kind!(&self.body, |kind| kind.convergence())
    }

    /// A person has released the hold that this child took.
    pub fn forget_hold(&self, notes: &mut Notes) {
        with_kind!(&self.body, |kind| kind.forget_hold(notes));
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
        let body = self.kind_flags();
        let body = match self.course {
            _ if !self.is_going() => body.muted(),
            Phase::Forward if def.on_failure.is_none() => body,
            _ => StatusFlags { waiting: body.waiting, ..body.muted() },
        };
        let body = StatusFlags {
            must_release: body.must_release && def.body.traits().as_child == ChildRole::SharesHolds,
            ..body
        };
        body | self.fleet.status_flags()
            | StatusFlags {
                open: self.ended.is_none(),
                waiting: self.is_overtaken(),
                ..StatusFlags::default()
            }
    }

    fn is_overtaken(&self) -> bool {
        self.course == Phase::Forward && self.fleet.is_overtaken()
    }

    /// The end of a rollback. One that has undone nothing must not say that the fleet is as it was.
    fn end_of_rollback(&self) -> RunEvent {
        match self.cause.as_ref().filter(|_| self.is_rollback_empty) {
            Some(cause) => RunEvent::Failed {
                cause: format!("{cause}; nothing was rolled back, since nothing that was done has an undo"),
            },
            None => RunEvent::RolledBack {},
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
        Scope { params: &self.params, fleet: self.fleet.name.as_deref(), ..outer }
    }

    pub fn decide(&self, def: &Definition, scope: Scope, directive: Directive) -> Option<Decision> {
        let scope = self.scope(scope);
        let body = |directive| self.kind_decide(def, scope, directive);
        let record = |event: RunEvent| Some(Decision::record(event));
        if self.ended.is_some() {
            let is_owed = scope.member.is_some() && def.body.traits().as_child == ChildRole::SharesHolds;
            return body(Directive::new(
                StopMode::FinishCommands,
                if is_owed { directive.holds } else { HoldPolicy::Leave },
            ));
        }
        let is_done =
            || with_kind!(&self.body, &def.body, |kind, spec| kind.is_done(spec, scope, directive.holds));
        let end = |event: RunEvent| self.fleet.give(event == RunEvent::RolledBack {}).or(record(event));
        // Stops the body under a drive, and ends once nothing is left that it would do.
        let wind_up = |directive: Directive, event| {
            // A child without holds of its own need not stay for them, and its lock would block other releases.
            let may_end =
                directive.holds != HoldPolicy::Keep || def.body.traits().as_child == ChildRole::ChangesHold;
            let is_over = may_end && self.kind_flags().is_idle();
            self.fleet.leave_queue().or_else(|| body(directive)).or_else(|| end(event).filter(|_| is_over))
        };
        let holds = if directive.holds == HoldPolicy::Keep { HoldPolicy::Leave } else { directive.holds };
        let own =
            |stop_mode| if directive.is_winding_up() { directive } else { Directive::new(stop_mode, holds) };
        match self.course {
            Phase::Failing => wind_up(
                own(StopMode::FinishMembers),
                RunEvent::Failed { cause: self.cause.clone().unwrap_or_default() },
            ),
            Phase::Cancelling { gently: true } => {
                let finishing = self
                    .fleet
                    .leave_queue()
                    .or_else(|| body(Directive::new(StopMode::FinishMembers, HoldPolicy::Keep)));
                finishing.or_else(|| {
                    record(RunEvent::Cancelling { gently: false }).filter(|_| !self.kind_flags().busy)
                })
            }
            Phase::Cancelling { gently: false } => wind_up(own(StopMode::Abort), RunEvent::Cancelled {}),
            _ if directive.is_winding_up() => record(RunEvent::Cancelling { gently: false }),
            Phase::Halting if !self.can_plan_undo(def) => {
                wind_up(own(StopMode::Abort), self.end_of_rollback())
            }
            Phase::Halting => body(Directive::new(StopMode::FinishCommands, HoldPolicy::Keep))
                .or_else(|| self.turn(def, scope, directive)),
            Phase::Undoing => body(directive).or_else(|| end(self.end_of_rollback()).filter(|_| is_done())),
            Phase::Forward if self.is_overtaken() => None,
            Phase::Forward => {
                let is_terminated = scope.purpose() == Purpose::Terminate;
                let ending = if is_terminated { RunEvent::Cancelled {} } else { RunEvent::Succeeded {} };
                let go_on = || {
                    // A run that loops keeps up whatever the last run has left, and a member under way is finished.
                    let is_looping = || def.body.loops() && scope.purpose() == Purpose::Keep;
                    let give_way = self
                        .fleet
                        .give_way(scope.run)
                        .filter(|_| !is_looping() && scope.member.is_none() && !self.has_changed(def));
                    give_way
                        .or_else(|| self.fleet.claim(scope.run).filter(|_| self.has_changed(def)))
                        .or_else(|| self.follow_policy(def, scope))
                        .or_else(|| body(directive))
                        .or_else(|| end(ending).filter(|_| is_done()))
                };
                match with_kind!(&self.body, &def.body, |kind, spec| kind.wants_lock(spec, scope)) {
                    true if self.fleet.lock == Lock::Free && is_done() => go_on(),
                    true => self.under_lock(def, scope, directive, go_on),
                    false => self.fleet.leave_queue().or_else(|| self.fleet.give(false)).or_else(go_on),
                }
            }
        }
    }

    /// Plans the rollback, once the body has halted and the fleet is still as this run left it.
    fn turn(&self, def: &Definition, scope: Scope, directive: Directive) -> Option<Decision> {
        let plan = || with_kind!(&self.body, &def.body, |kind, spec| kind.rollback()?.plan_undo(spec));
        if self.kind_flags().busy {
            return None;
        }
        if !self.is_undoable(def) {
            return self.fleet.leave_queue().or_else(plan);
        }
        self.under_lock(def, scope, directive, || {
            let claimed =
                scope.fleet.filter(|_| self.fleet.lock == Lock::Held && self.fleet.before.is_some());
            match claimed.and_then(|name| self.fleet.memo.forbids_rollback(name, scope.run.id)) {
                Some(cause) => Some(Decision::record(RunEvent::Failing { cause })),
                None => plan(),
            }
        })
    }

    /// Winds up for another machine to take its place: commands finish, and holds go.
    pub fn make_way(&self, def: &Definition, scope: Scope) -> Option<Decision> {
        let scope = self.scope(scope);
        let (body, flags) = (
            |stop_mode, holds| self.kind_decide(def, scope, Directive::new(stop_mode, holds)),
            self.kind_flags(),
        );
        let halting = self.fleet.leave_queue().or_else(|| body(StopMode::FinishCommands, HoldPolicy::Keep));
        halting.or_else(|| body(StopMode::Abort, HoldPolicy::Release).filter(|_| !flags.busy)).or_else(|| {
            let renewed = Some(Decision::record(RunEvent::Renewed {})).filter(|_| !flags.holding);
            self.fleet.give(false).or(renewed).filter(|_| flags.is_idle())
        })
    }

    /// Makes a move that needs the fleet, or the next move towards locking it.
    fn under_lock(
        &self,
        def: &Definition,
        scope: Scope,
        directive: Directive,
        then: impl FnOnce() -> Option<Decision>,
    ) -> Option<Decision> {
        let own = scope.fleet.filter(|name| !scope.inherited_fleets().iter().any(|held| held == name));
        match (own, &self.fleet.lock) {
            (None, _) | (_, Lock::Held) => then(),
            (_, Lock::Refused(cause)) => Some(Decision::record(RunEvent::Failing { cause: cause.clone() })),
            (Some(_), _) if directive.stop_mode != StopMode::Continue => self.fleet.leave_queue(),
            (Some(name), _) => {
                self.fleet.take(name, scope, def.body.traits().as_child == ChildRole::ChangesHold)
            }
        }
    }

    fn follow_policy(&self, def: &Definition, scope: Scope) -> Option<Decision> {
        let flags = self.kind_flags();
        let cause = || {
            let mut report = Report::new(scope.run.id, Detail::Waits);
            self.kind_report(def, scope, &mut report);
            report.failure().unwrap_or_else(|| "the canary was rejected".into())
        };
        Some(Decision::record(
            match def.on_failure.or(scope.caller.is_none().then_some(OnFailure::Pause))? {
                _ if !flags.failing => return None,
                OnFailure::Rollback
                    if with_kind!(&self.body, |kind| kind
                        .rollback()
                        .is_none_or(Rollback::may_undo_by_itself)) =>
                {
                    RunEvent::RollingBack { cause: Some(cause()), ignore_windows: false }
                }
                // A person who said no is not asked what to do about it.
                OnFailure::Pause | OnFailure::Rollback if !flags.rejected => return None,
                _ => RunEvent::Failing { cause: cause() },
            },
        ))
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
