//! One member's way through a rollout. Its steps are run by a [`Graph`] of its own.
//!
//! | From | [`MemberEvent`] | When | To |
//! |---|---|---|---|
//! | `Pending` | `Started` | the rollout takes the member | `Running` |
//! | `Running` | `Returned` | a process restarted before any step had done anything | `Pending` |
//! | `Running` | `Rechecked` | it has waited for a person, and the budget still has room for it | `Running` |
//! | `Running` | `HandingBack`, `HandedBack` | its steps have passed, and it has inherited holds | `Running` |
//! | `Running` | `Succeeded` | all steps have passed, and the holds are released | `Succeeded` |
//! | `Running` | `Unchanged` | the same, or `only_if` has said no, and nothing has changed it | `Succeeded`; no canary |
//! | `Running` | `RolledBack` | the same, for its rollback | `RolledBack` |
//! | `Running` | `Failed` | a step or a release has failed | `Failed`; the holds stay |
//! | `Failed` | `Resumed` | a person has answered the failure | `Running` |
//! | `Running` | `Halted` | the run winds up (`FinishMembers` lets a busy member finish) | `Cancelled` |
//! | `Failed` | `Halted` | the run winds up | `Failed`, and halted |
//! | halted | `Assessing`, `Assessed` | the run is ending, and would release its holds | the same, with a [`Verdict`] |
//! | any | `Skipped` | the member is given up | `Skipped`, unless it had finished; out of the budget's count |
//!
//! A rollback, or another attempt of the rollout's own step, puts members back to `Pending` with
//! [`MemberState::requeue`].

use super::{HEALTH_STEP, MemberEvent, RolloutSpec, Strategy, queue::Absence};
use crate::{limits::PARALLEL_STEPS, permits::OutElsewhere, prelude::*, steps::ONLY_IF_STEP};

/// A member, and how far it is in its rollout.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberState {
    pub member: Member,
    pub strategy: Strategy,
    pub state: State,
    /// The event that gave the member that state.
    pub since: Stamp,
    /// The member's steps, once it has been taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<Box<Graph>>,
    /// The member's place in the queue, while it waits to be taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rank: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cohort: Cohort,
    /// Why the member's last health poll failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down: Option<Box<str>>,
    /// Why the member failed, was skipped or keeps its holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: MemberFlags,
    /// The member's values of the fields that `max_per` names.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub values: Box<[Box<str>]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Box<InheritedHolds>>,
}

/// The holds that ended runs have left on a member. They are released once it has passed its gate.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InheritedHolds {
    /// Each run, with its own id for the member.
    pub runs: Vec<(String, String)>,
    is_releasing: bool,
    /// Why the holds of the first run could not be released, and since when that is known.
    pub error: Option<(String, Stamp)>,
}

/// A set of members that may be under way together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cohort {
    /// True for the members that wait for all others.
    pub is_last: bool,
    /// Numbers the values of the field `one_at_a_time`, in the order in which they are listed.
    pub zone: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberFlags {
    /// The member counts against `max_failures`.
    pub has_failed: bool,
    /// The member's failure was within `max_failures`, so the rollout goes on.
    pub is_tolerated: bool,
    /// The member is queued, and an earlier pass left it out of service.
    pub was_left_down: bool,
    /// That pass was stopped before the member had failed, so a member that is down may only be starting up.
    pub may_be_starting: bool,
    /// The run had left its permit, and has taken that back only to release its holds.
    pub is_reclaimed: bool,
    /// The member no longer counts against the budget, and is not touched again.
    pub is_skipped: bool,
    /// It was skipped before its turn, only because a listing lacked it.
    pub is_unlisted: bool,
    /// No further step of the member starts.
    pub is_halted: bool,
    /// The member is to be rolled back, and its graph has no plan for that yet.
    pub needs_undo: bool,
    pub verdict: Verdict,
    /// How another holder has the member out.
    pub elsewhere: Option<OutElsewhere>,
    /// A person lets the member be taken although too many are down.
    pub is_accepted: bool,
    /// Another member was refused its permit, and this one has a better chance, as when a budget has found it down.
    pub is_likelier_granted: bool,
    /// The member has passed its gate, and has not been polled since.
    pub is_unconfirmed: bool,
    /// The member has waited for a person, and starts no step until the budget has been checked again.
    pub must_recheck: bool,
    /// Taking the member only restores what was there, so a freeze does not hold it up.
    pub is_repair: bool,
    /// The member needed nothing.
    #[serde(default)]
    pub is_unchanged: bool,
    /// A condition has skipped a change, and the steps that ran may only have been its checks.
    #[serde(default)]
    pub may_be_unchanged: bool,
    /// The run changes only a selection of the fleet, and the member is not in it.
    #[serde(default)]
    pub is_unselected: bool,
}

/// Whether the holds of a member that did not finish may be released.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    #[default]
    None,
    Assessing,
    Fit,
    Unfit,
}

impl MemberFlags {
    /// The flags that outlast the start of a turn.
    fn lasting(self) -> Self {
        Self {
            elsewhere: self.elsewhere,
            is_accepted: self.is_accepted,
            is_repair: self.is_repair,
            ..Self::default()
        }
    }
}

impl MemberState {
    pub fn new(member: Member, rank: usize, cohort: Cohort, since: Stamp) -> Self {
        Self {
            member,
            strategy: Strategy::Update,
            state: State::Pending,
            since,
            graph: None,
            rank: Some(rank),
            cohort,
            down: None,
            note: None,
            flags: MemberFlags::default(),
            values: Box::default(),
            inherited: None,
        }
    }

    pub fn id(&self) -> &str {
        &self.member.id
    }

    /// Addresses a decision to this member.
    pub fn address(&self, decision: Decision) -> Decision {
        decision.under(Segment::Member(self.id().to_owned()))
    }

    /// A member that only counts towards the budget.
    pub fn kept(member: Member, since: Stamp) -> Self {
        let queued = Self::new(member, 0, Cohort::default(), since);
        Self { strategy: Strategy::Keep, state: State::Succeeded, rank: None, ..queued }
    }

    pub fn apply(
        &mut self,
        spec: RolloutSpec,
        index: usize,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let has_waited = self.state == State::Failed || self.status_flags().waiting;
        self.apply_event(spec, index, at, event, stamp, notes)?;
        if self.state != State::Running
            || matches!(event.as_job(), Some((JobKind::Do, JobEvent::Started { .. })))
        {
            self.flags.must_recheck = false;
        } else if has_waited && !self.status_flags().waiting && self.strategy.takes_member_down() {
            let steps = spec.steps(self.strategy);
            self.flags.must_recheck =
                self.graph.as_ref().is_some_and(|graph| graph.has_disruption_left(steps));
            // The person accepted the member as it was before the wait, and it may have recovered since.
            self.flags.is_accepted &= !self.flags.must_recheck;
        }
        Ok(())
    }

    fn apply_event(
        &mut self,
        spec: RolloutSpec,
        index: usize,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let ([], Event::Member(event)) = (at, event) else {
            if let ([], Event::Steps(GraphEvent::Undoing { .. })) = (at, event) {
                self.flags.needs_undo = false;
            }
            let graph = self.graph.as_mut().ok_or_else(|| illegal("a member that has not started"))?;
            return graph.apply(spec.steps(self.strategy), at, event, stamp, notes);
        };
        let state = match event {
            MemberEvent::Started { .. } | MemberEvent::Resumed {} => State::Running,
            MemberEvent::Returned {} => State::Pending,
            MemberEvent::Succeeded {} | MemberEvent::Unchanged {} => State::Succeeded,
            MemberEvent::RolledBack {} => State::RolledBack,
            MemberEvent::Failed { .. } => State::Failed,
            MemberEvent::Halted {} if self.state == State::Running => State::Cancelled,
            _ => self.state,
        };
        let before = std::mem::replace(&mut self.state, state);
        match event {
            MemberEvent::Started { strategy } => {
                if std::mem::replace(&mut self.strategy, *strategy) != *strategy {
                    self.graph = None;
                }
                let graph = self.graph.get_or_insert_with(|| Graph::new(spec.steps(*strategy)).into());
                if self.flags.is_halted && !self.flags.needs_undo {
                    graph.reopen(spec.steps(*strategy));
                    graph.reopen_releases(spec.steps(*strategy));
                }
                self.rank = None;
                self.note = None;
                self.flags = MemberFlags { needs_undo: self.flags.needs_undo, ..self.flags.lasting() };
            }
            MemberEvent::Returned {} => self.rank = Some(index),
            MemberEvent::Succeeded {} | MemberEvent::Unchanged {} | MemberEvent::RolledBack {} => {
                self.flags.is_unchanged = *event == MemberEvent::Unchanged {};
                self.flags.may_be_unchanged = self.was_passed_over(spec, true);
                self.recover();
            }
            MemberEvent::Rechecked {} => self.flags.must_recheck = false,
            MemberEvent::HandingBack { .. } => {
                let inherited =
                    self.inherited.as_mut().ok_or_else(|| illegal("a member that inherits nothing"))?;
                inherited.is_releasing = true;
                inherited.error = None;
            }
            MemberEvent::HandedBack { error } => {
                let InheritedHolds { runs, .. } = *self.inherited.take().unwrap_or_default();
                self.inherit(runs.into_iter().skip(error.is_none().into()).collect());
                self.inherited.iter_mut().for_each(|it| it.error = error.clone().map(|error| (error, stamp)));
            }
            MemberEvent::Failed { error, tolerated } => {
                self.note = Some(error.as_str().into());
                self.flags = MemberFlags { has_failed: true, is_tolerated: *tolerated, ..self.flags };
            }
            MemberEvent::Resumed {} => {
                self.note = None;
                self.flags = self.flags.lasting();
            }
            MemberEvent::Skipped { cause } => self.skip(cause),
            MemberEvent::Halted {} => self.flags.is_halted = true,
            MemberEvent::Assessing {} => self.flags.verdict = Verdict::Assessing,
            MemberEvent::Assessed { fit: true, .. } => self.flags.verdict = Verdict::Fit,
            MemberEvent::Assessed { fit: false, cause } => {
                self.flags.verdict = Verdict::Unfit;
                self.note.get_or_insert_with(|| cause.as_str().into());
            }
        }
        if self.state != before {
            self.since = stamp;
        }
        Ok(())
    }

    fn was_passed_over(&self, spec: RolloutSpec, may_be_checks: bool) -> bool {
        let steps = spec.steps(self.strategy);
        self.strategy == Strategy::Update
            && self.graph.as_ref().is_some_and(|it| it.was_passed_over(steps, may_be_checks))
    }

    /// Makes a queued member one that only counts towards the budget.
    pub fn keep(&mut self) {
        (self.strategy, self.state, self.rank) = (Strategy::Keep, State::Succeeded, None);
    }

    /// True if the member has passed its preparation, and needs its update.
    pub fn is_prepared(&self) -> bool {
        self.state == State::Succeeded && !self.flags.is_unchanged
    }

    /// Notes that the member is healthy.
    pub fn recover(&mut self) {
        self.down = None;
        self.flags = MemberFlags { is_accepted: false, is_likelier_granted: false, ..self.flags };
        // Of a member on which no step has run, only a poll had said that it was left down.
        self.flags.was_left_down &= self.graph.is_some();
    }

    /// Makes the member inherit the holds of these runs.
    pub fn inherit(&mut self, runs: Vec<(String, String)>) {
        self.inherited =
            (!runs.is_empty()).then(|| InheritedHolds { runs, ..InheritedHolds::default() }.into());
    }

    pub fn is_handing_back(&self) -> bool {
        self.inherited.as_ref().is_some_and(|inherited| inherited.is_releasing)
    }

    /// Has the holds of the first run that it inherits from released.
    pub fn hand_back(&self) -> Option<Decision> {
        let (run, _) = self.inherited.as_ref()?.runs.first()?;
        Some(Decision::open(MemberEvent::HandingBack { run: run.clone() }, Intent::Effect, Presence::Urgent))
    }

    pub fn is_fit(&self) -> bool {
        self.flags.verdict == Verdict::Fit
    }

    /// Marks the member as skipped. One that has finished keeps its state, and only leaves the budget's count.
    pub fn skip(&mut self, cause: &str) {
        if !matches!(self.state, State::Succeeded | State::RolledBack) {
            self.state = State::Skipped;
        }
        self.note = Some(self.note.as_ref().map_or(cause.into(), |note| format!("{cause}; {note}").into()));
        self.flags = MemberFlags { is_skipped: true, is_halted: true, ..self.flags };
        self.rank = None;
    }

    /// Skips a member that a listing lacks.
    pub fn unlist(&mut self) {
        self.flags.is_unlisted = self.graph.is_none();
        self.skip("no longer listed");
    }

    /// Takes that back, because another holder has the member out, which is why the listing lacks it.
    pub fn relist(&mut self, rank: usize) {
        self.note = None;
        self.flags = MemberFlags { is_unlisted: false, is_skipped: false, is_halted: false, ..self.flags };
        if self.state == State::Skipped {
            (self.state, self.rank) = (State::Pending, Some(rank));
        }
    }

    /// Queues a member again after an earlier pass has dealt with it.
    pub fn requeue(&mut self, rank: usize) {
        let is_unfinished = matches!(self.state, State::Failed | State::Cancelled);
        if self.state != State::Pending {
            self.flags.may_be_starting =
                self.strategy == Strategy::Update && self.state == State::Cancelled && !self.flags.has_failed;
        }
        // One that is fit is still out of service if the release of its hold has failed.
        self.flags.was_left_down |= is_unfinished && (!self.is_fit() || self.status_flags().holding);
        self.flags =
            MemberFlags { verdict: Verdict::None, has_failed: false, is_unconfirmed: false, ..self.flags };
        self.state = State::Pending;
        self.rank = Some(rank);
    }

    /// True if the member is out of service already, so that taking it costs no availability.
    pub fn is_already_down(&self) -> bool {
        self.down.is_some() || self.flags.was_left_down
    }

    /// True if an earlier pass left the member out of service, and it is not expected to come back by itself.
    pub fn stays_down(&self) -> bool {
        self.flags.was_left_down && (!self.flags.may_be_starting || self.status_flags().holding)
    }

    /// True if the member is taken before any that is in service, because it keeps the budget from those.
    pub fn goes_first(&self) -> bool {
        let MemberFlags { is_accepted, is_likelier_granted, elsewhere, .. } = self.flags;
        let is_held_out =
            self.flags.was_left_down && self.graph.as_ref().is_some_and(|it| it.has_certain_hold());
        elsewhere != Some(OutElsewhere::Busy)
            && (is_accepted || is_likelier_granted || is_held_out || elsewhere == Some(OutElsewhere::Left))
    }

    pub fn is_seen_down(&self) -> bool {
        self.is_health_checked() && self.down.is_some()
    }

    /// Why the member counts against the budget, if it does.
    pub fn absence(&self) -> Option<Absence> {
        let is_under_way =
            self.state == State::Running || self.state == State::Failed && !self.flags.is_skipped;
        let is_untaken = self.state == State::Pending || self.strategy == Strategy::Keep;
        Some(match self.strategy {
            // It stays in service until its successor has passed.
            Strategy::Surge if is_under_way => self.is_already_down().then_some(Absence::Down)?,
            _ if is_under_way => Absence::Own,
            _ if self.flags.is_skipped => return None,
            _ if self.flags.elsewhere > Some(OutElsewhere::Shared) => Absence::Elsewhere,
            _ if self.state == State::Pending && self.flags.was_left_down => Absence::Down,
            _ if self.is_seen_down() && is_untaken => Absence::Down,
            _ if self.is_seen_down() => Absence::Own,
            _ if self.flags.is_unconfirmed => Absence::Unconfirmed,
            _ => self.flags.elsewhere.and(Some(Absence::Elsewhere))?,
        })
    }

    /// True if a health check polls this member. The health of the others is known from their steps, or does not
    /// count.
    pub fn is_health_checked(&self) -> bool {
        let is_not_polled = !self.strategy.takes_member_down()
            || self.strategy == Strategy::Remove && self.state != State::Pending
            || self.flags.elsewhere > Some(OutElsewhere::Shared);
        !(self.flags.is_skipped || is_not_polled || matches!(self.state, State::Running | State::Failed))
    }

    pub fn created(&self) -> Option<&Member> {
        self.graph.as_ref()?.created.as_deref()
    }

    /// True if the member has failed, and a person has answered that failure.
    pub fn is_resumable(&self) -> bool {
        self.state == State::Failed && !self.flags.is_halted && !self.has_failure()
    }

    /// True if one of the member's steps has failed, or the release of one of its holds.
    pub fn has_failure(&self) -> bool {
        let Some(graph) = &self.graph else { return false };
        graph.status_flags().failing
            || graph.is_complete() && graph.is_clean() && graph.status_flags().holding
    }

    pub fn status_flags(&self) -> StatusFlags {
        let steps = self.graph.as_ref().map_or_else(StatusFlags::default, |graph| graph.status_flags());
        let own = match self.state {
            _ if self.flags.is_halted => {
                StatusFlags { busy: self.flags.verdict == Verdict::Assessing, ..StatusFlags::default() }
            }
            State::Running => {
                let waiting = steps.waiting || self.inherited.as_ref().is_some_and(|it| it.error.is_some());
                StatusFlags { open: true, waiting, troubled: steps.troubled, ..StatusFlags::default() }
            }
            State::Failed => {
                let halts_run = self.has_failure() && !self.flags.is_tolerated;
                StatusFlags {
                    open: true,
                    waiting: halts_run,
                    failing: halts_run,
                    troubled: halts_run,
                    ..StatusFlags::default()
                }
            }
            _ => StatusFlags::default(),
        };
        steps.muted() | StatusFlags { busy: own.busy || self.is_handing_back(), ..own }
    }

    /// The member's next decision. `tolerate` is true if a failure now would be within `max_failures`.
    pub fn decide(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        directive: Directive,
        tolerate: bool,
    ) -> Option<Decision> {
        let graph = self.graph.as_ref()?;
        let scope = Scope { member: Some(&self.member), ..scope };
        let halt = Some(Decision::record(MemberEvent::Halted {}));
        let pause = Directive::new(StopMode::Pause, HoldPolicy::Keep);
        match self.state {
            _ if self.is_handing_back() => None,
            _ if self.flags.is_halted => self.wind_up(spec, scope, directive),
            State::Running if directive.stop_mode > StopMode::FinishMembers => halt,
            State::Running => self.run(graph, spec, scope, tolerate).or_else(|| {
                let is_stuck = !graph.status_flags().busy || graph.status_flags().waiting;
                if directive.is_winding_up() && is_stuck { halt } else { None }
            }),
            State::Failed if directive.is_winding_up() => halt,
            State::Failed => graph.decide(spec.steps(self.strategy), scope, pause, PARALLEL_STEPS),
            _ => None,
        }
    }

    fn run(&self, graph: &Graph, spec: RolloutSpec, scope: Scope, tolerated: bool) -> Option<Decision> {
        let steps = spec.steps(self.strategy);
        if self.flags.needs_undo {
            let can_pass = spec.health.is_some() && !spec.def.after_update;
            return Some(graph.plan_undo(steps, true, can_pass.then_some(HEALTH_STEP)));
        }
        let is_check =
            |node: usize| matches!(steps[node].task.action, Action::OnlyIf(_) | Action::Recheck(_));
        if graph.is_needless(steps, ONLY_IF_STEP)
            && steps.find(ONLY_IF_STEP).is_some_and(is_check)
            && self.inherited.is_none()
            && !graph.has_changed(steps)
            && !graph.status_flags().open
        {
            return Some(Decision::record(MemberEvent::Unchanged {}));
        }
        // The member was taken before a restart, and the window or the fleet's health may have changed since.
        if self.since.seq < scope.run.attached.seq && !graph.is_undoing() && graph.is_untouched() {
            return Some(Decision::record(MemberEvent::Returned {}));
        }
        if self.has_failure() {
            // A failure is not tolerated while the member's child holds a lock, because other members may need it.
            let tolerated = tolerated && !graph.has_lock();
            return Some(Decision::record(MemberEvent::Failed {
                error: graph.failure_message(steps),
                tolerated,
            }));
        }
        let holds = if graph.is_complete() { HoldPolicy::Release } else { HoldPolicy::Keep };
        let stop_mode = if self.flags.must_recheck { StopMode::Pause } else { StopMode::Continue };
        let decision = graph.decide(steps, scope, Directive::new(stop_mode, holds), PARALLEL_STEPS);
        if decision.is_some() || !graph.is_complete() || !graph.is_clean() {
            return decision;
        }
        if let Some(inherited) = &self.inherited {
            return self.hand_back().filter(|_| inherited.error.is_none());
        }
        Some(Decision::record(match graph.is_undoing() {
            true => MemberEvent::RolledBack {},
            false if self.was_passed_over(spec, false) => MemberEvent::Unchanged {},
            false => MemberEvent::Succeeded {},
        }))
    }

    /// Stops a halted member's steps, and decides whether its holds are released.
    fn wind_up(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        let (graph, steps) = (self.graph.as_ref()?, spec.steps(self.strategy));
        let is_ending = directive.is_winding_up() && directive.holds != HoldPolicy::Keep;
        let is_given_up = self.flags.is_skipped || self.state == State::Failed;
        // A member that failed or was skipped keeps its holds, unless the run is cancelled and the member is fit.
        let is_assessed = is_ending
            && directive.holds == HoldPolicy::Release
            && graph.status_flags().holding
            && (directive.stop_mode == StopMode::Abort || !is_given_up);
        let holds = match self.flags.verdict {
            Verdict::Fit => HoldPolicy::Release,
            Verdict::None | Verdict::Assessing if is_assessed || !(is_ending || self.flags.is_skipped) => {
                HoldPolicy::Keep
            }
            _ => HoldPolicy::Leave,
        };
        let least = if self.flags.is_skipped { StopMode::Abort } else { StopMode::FinishCommands };
        let decision = graph.decide(steps, scope, directive.at_most(least).with(holds), PARALLEL_STEPS);
        if decision.is_none()
            && is_assessed
            && self.flags.verdict == Verdict::None
            && !graph.status_flags().busy
        {
            return Some(assess(graph, steps, spec));
        }
        decision
    }

    /// One poll of the health gate for this member, or for its successor once that has replaced it.
    pub fn poll(&self, spec: RolloutSpec, renderer: Renderer) -> Result<Request, String> {
        let gate = spec.health.ok_or("the rollout has no health gate")?;
        let view = self.graph.as_ref().map(|graph| GraphView(graph, spec.steps(self.strategy)));
        let successor = if self.state == State::Succeeded { self.created() } else { None };
        let scope = Scope { member: successor.or(Some(&self.member)), ..renderer.scope };
        let scope = view.as_ref().map_or(scope, |view| scope.within(view));
        let at = renderer.at.join(Segment::Step(HEALTH_STEP.into()));
        Renderer { scope, at: &at, ..renderer }.request(&gate.poll, gate.poll_timeout)
    }

    /// Gives the release of inherited holds or the poll that assesses a halted member, or says what its outcome means.
    pub fn consult_own(&self, spec: RolloutSpec, scope: Scope, query: WorkQuery) -> Option<WorkReply> {
        if let Some(inherited) = self.inherited.as_ref().filter(|inherited| inherited.is_releasing) {
            let (run, member) = inherited.runs.first()?.clone();
            let release = |_: Renderer| EffectRequest::Release { run, member, by: scope.run.id.to_owned() };
            return query.reply_with(scope, release, |ending| {
                let Ending::Outcome(outcome) = ending else { return None };
                let error = (!matches!(outcome, Outcome::Done(_))).then(|| outcome.error_message());
                Some(Conclusion::Event(MemberEvent::HandedBack { error }.into()))
            });
        }
        let conclude = |ending: &Ending<Outcome>| {
            let (fit, cause) = match ending {
                Ending::Outcome(Outcome::Done(_)) => (true, "it is healthy".into()),
                Ending::Outcome(Outcome::Failed { error, .. }) => {
                    (false, format!("it is changed and unhealthy: {error}"))
                }
                _ => (false, "it is changed, and its health could not be read".into()),
            };
            Some(MemberEvent::Assessed { fit, cause })
        };
        query.reply(scope, |renderer| self.poll(spec, renderer).map(Work::Read), conclude)
    }
}

/// Decides whether a halted member is fit to lose its holds. If its steps cannot tell, starts a health poll.
fn assess(graph: &Graph, steps: &Steps, spec: RolloutSpec) -> Decision {
    let (fit, cause) = if graph.has_passed() {
        (true, "all its steps passed")
    } else if graph.has_destroyed(steps) {
        (true, "it is destroyed")
    } else if !graph.has_changed(steps) && !graph.is_undoing() {
        (true, "it was not changed")
    } else if graph.may_still_be_running(steps) {
        (false, "a step may still be running on it")
    } else if spec.health.is_none() {
        (false, "it is changed, and there is no `health` check to tell whether it is healthy")
    } else {
        return Decision::open(MemberEvent::Assessing {}, Intent::Effect, Presence::Urgent);
    };
    Decision::record(MemberEvent::Assessed { fit, cause: cause.into() })
}
