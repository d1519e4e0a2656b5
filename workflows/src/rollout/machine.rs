//! The rollout machine: takes members through a step graph under a budget, as a sliding window.
//!
//! The members that are under way decide first (see `member.rs`). Then the next member of the queue is taken, once
//! all of these hold. They are checked in this order:
//!
//! | | Condition | Until it holds |
//! |---|---|---|
//! | 1 | every failure is answered or tolerated, and the stop mode is `Continue` | wait |
//! | 2 | past the canary, a person has approved (with `approve_after_canary`) | record `CanaryEvent::Waiting` |
//! | 3 | there is room: fewer than `at_once` are running, and the canary is not full | wait |
//! | 4 | a window is open, or this run has left the member out of service | wait for the window's timer |
//! | 5 | no health check is running | wait |
//! | 6 | the kind's own [`Precondition`], such as a fresh listing | record what the kind needs |
//! | 7 | the last health check is fresh | record `HealthCheckEvent::Started` |
//! | 8 | the budget affords the member | wait; with nobody under way, record `HealthCheckEvent::Blocked` |
//! | 9 | nobody is under way, or the member is of their [`Wave`] and none waits to be resumed | wait |
//! | 10 | the `around` steps have passed, and their holds are in force | run them, or record `Retaking` |
//!
//! | When | What happens |
//! |---|---|
//! | a member fails, within `max_failures` | The rollout goes on. The member keeps its holds, and counts as down. |
//! | a member fails, beyond that or as a canary | No member is taken. Those under way go on, and `on_failure` applies. |
//! | a person retries or skips the failed step | The member is `Resumed` before another is taken, even outside a window. |
//! | the canary is under way | Only `canary` members are taken. For an update in place, healthy ones go first. |
//! | the canary is rejected | The rollout is failing, and the run fails or rolls back without asking again. |
//! | the window closes | Members under way finish. Then the holds of `around` are released until the next window. |
//! | a rollback begins (`Undoing`) | The changed members are queued again: those that are down, then the last begun. |
//! | | There is no canary, and no failure is tolerated. The `around` steps are undone last. |
//! | every member has had its turn | The health check and the window's timer end, and the holds of `around` are released. |
//!
//! For example, take the hosts a, b and c, with `canary: 1` and `max_unavailable: 2`. A health check finds all three
//! up, and a is taken alone. Once a has succeeded, b and c are taken together. If b now fails, c still finishes, and
//! the run waits for a person. If that person asks for a rollback, b is taken first because it is down, then c, then
//! a.

use super::{
    CanaryEvent, MemberEvent, MemberQueue, Precondition, RolloutEvent, RolloutSettings, Strategy,
    WindowEvent,
    health_check::{HealthCheck, HealthCheckStage},
    member::{MemberState, Verdict, Wave},
    window::{self, Window, WindowState},
};
use crate::{limits::PARALLEL_STEPS, prelude::*, steps::Gate};

/// The step name under which the `around` steps are addressed. The name is stored.
pub const AROUND: &str = "around";
const WINDOW: &str = "window";

/// What a kind wants its rollout to do.
#[derive(Clone, Copy)]
pub struct RolloutSpec<'a> {
    pub def: &'a RolloutSettings,
    pub steps: &'a dyn MemberSteps,
    /// The gate whose poll tells whether a member is up.
    pub health: Option<&'a Gate>,
    /// What is done with the members.
    pub strategy: Strategy,
    /// Members that may exist beyond the fleet's size.
    pub max_surge: Count,
    /// Members that may be under way at once, whatever the budget allows.
    pub max_parallel: usize,
    /// False if the change needs no canary, or has passed one already.
    pub has_canary: bool,
    /// The failures that count against `max_failures` from the start.
    pub earlier_failures: usize,
}

/// The steps that a member goes through, for each strategy.
pub trait MemberSteps {
    fn steps(&self, strategy: Strategy) -> &Steps;
}

impl MemberSteps for Steps {
    fn steps(&self, _: Strategy) -> &Steps {
        self
    }
}

impl<'a> RolloutSpec<'a> {
    /// A rollout that updates each member in place.
    pub fn new(def: &'a RolloutSettings, steps: &'a dyn MemberSteps, health: Option<&'a Gate>) -> Self {
        Self {
            def,
            steps,
            health,
            strategy: Strategy::Update,
            max_surge: Count::Number(0),
            max_parallel: usize::MAX,
            has_canary: true,
            earlier_failures: 0,
        }
    }

    pub fn steps(self, strategy: Strategy) -> &'a Steps {
        self.steps.steps(strategy)
    }

    /// A rollout that takes no member down waits for no window.
    fn windows(self) -> &'a [Window] {
        if self.strategy.takes_member_down() { &self.def.windows } else { &[] }
    }
}

/// The state of one rollout.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rollout {
    pub queue: MemberQueue,
    /// The size of the fleet, of which the budget's percentages are taken.
    pub size: usize,
    pub(super) around: Graph,
    pub(super) health_check: HealthCheck,
    /// The window event whose timer is open.
    pub(super) window: Option<(WindowEvent, Stamp)>,
    pub(super) canary: Canary,
    /// The wave of the member that started last.
    pub(super) wave: Wave,
    /// The sequence number of the event with which a member last stopped running.
    pub last_end: u64,
    pub has_begun: bool,
    undo: Option<RollbackProgress>,
}

/// The approval that lets the other members follow the canary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Canary {
    #[default]
    Unasked,
    Asked {
        since: Stamp,
        remaining: usize,
    },
    Approved,
    Rejected,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct RollbackProgress {
    pub(super) members: usize,
    is_around_planned: bool,
}

impl Rollout {
    pub fn new(spec: RolloutSpec, queue: MemberQueue) -> Self {
        Self { size: queue.len(), queue, around: Graph::new(&spec.def.around), ..Self::default() }
    }

    pub fn apply(
        &mut self,
        spec: RolloutSpec,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (at, event) {
            ([Segment::Member(id), rest @ ..], _) => {
                let (index, running) = (self.queue.find(id)?, self.queue.counts.running);
                self.queue.change(index, |member| member.apply(spec, index, rest, event, stamp, notes))?;
                if self.queue.counts.running < running {
                    self.last_end = stamp.seq;
                }
                let is_start =
                    matches!(event, Event::Member(MemberEvent::Started { .. } | MemberEvent::Resumed {}));
                if is_start && rest.is_empty() {
                    self.wave = self.queue[index].wave;
                    self.has_begun = true;
                }
            }
            ([Segment::Step(_), rest @ ..], _) => {
                self.around.apply(&spec.def.around, rest, event, stamp, notes)?;
                let is_plan = rest.is_empty() && matches!(event, Event::Steps(GraphEvent::Undoing { .. }));
                if is_plan && let Some(undo) = &mut self.undo {
                    undo.is_around_planned = true;
                }
            }
            (_, Event::Survey(event)) => self.health_check.apply(&mut self.queue, event, stamp)?,
            (_, Event::Window(WindowEvent::Passed {})) => self.window = None,
            (_, Event::Window(event)) => self.window = Some((event.clone(), stamp)),
            (_, &Event::Canary(CanaryEvent::Waiting { remaining })) => {
                self.canary = Canary::Asked { since: stamp, remaining }
            }
            (_, Event::Canary(CanaryEvent::Approved { .. })) => self.canary = Canary::Approved,
            (_, Event::Canary(CanaryEvent::Rejected { .. })) => self.canary = Canary::Rejected,
            (_, Event::Rollout(RolloutEvent::Undoing { members })) => {
                for index in 0..self.queue.len() {
                    self.queue.change(index, |member| member.rank = None);
                }
                for (rank, id) in members.iter().enumerate() {
                    self.queue.change(self.queue.find(id)?, |member| {
                        member.requeue(rank);
                        member.flags.needs_undo = true;
                    });
                }
                self.around.reopen(&spec.def.around);
                self.undo = Some(RollbackProgress { members: members.len(), is_around_planned: false });
                self.canary = Canary::Approved;
            }
            _ => return Err(illegal("a rollout")),
        }
        Ok(())
    }

    /// Queues the members that failed or were cancelled again. Each goes on from where it stopped.
    pub fn reopen(&mut self, spec: RolloutSpec) {
        for index in 0..self.queue.len() {
            if matches!(self.queue[index].state, State::Failed | State::Cancelled) {
                self.queue.change(index, |member| member.requeue(index));
            }
        }
        self.around.reopen(&spec.def.around);
        if self.canary != Canary::Approved {
            self.canary = Canary::Unasked;
        }
    }

    pub fn status_flags(&self) -> StatusFlags {
        let is_rejected = self.canary == Canary::Rejected;
        let own = StatusFlags {
            busy: self.window.is_some(),
            waiting: matches!(self.canary, Canary::Asked { .. }) && self.queue.waiting().len() > 0,
            failing: is_rejected,
            rejected: is_rejected,
            ..StatusFlags::default()
        };
        own | self.queue.status_flags() | self.around.status_flags() | self.health_check.status_flags()
    }

    pub fn limits(&self, spec: RolloutSpec) -> Limits {
        let limits = Limits::new(spec, self.size);
        if self.undo.is_some() { limits.for_undo() } else { limits }
    }

    /// True if the canary has passed, and has any approval that it needs.
    pub fn is_past_canary(&self, spec: RolloutSpec) -> bool {
        let is_approved = !spec.def.budget.approve_after_canary || self.canary == Canary::Approved;
        is_approved && self.queue.counts.succeeded >= self.limits(spec).canary.max(1)
    }

    /// The instance that was created for a member.
    pub fn created_for(&self, id: &str) -> Option<&Member> {
        self.queue[self.queue.find(id).ok()?].created()
    }

    pub fn is_undoing(&self) -> bool {
        self.undo.is_some()
    }

    /// Whether every member has had its turn, with no failure left to answer.
    fn is_over(&self) -> bool {
        let counts = &self.queue.counts;
        self.queue.waiting().len() + counts.running + counts.resumable == 0
            && !self.queue.status_flags().failing
    }

    pub fn is_done(&self) -> bool {
        self.is_over()
            && self.status_flags().is_idle()
            && self.around.is_clean()
            && (!self.is_undoing() || self.around.is_complete())
    }

    pub fn progress(&self) -> Progress {
        let total = self.undo.map_or(self.queue.len() - self.queue.counts.kept, |undo| undo.members);
        Progress { done: total.saturating_sub(self.queue.len() - self.queue.counts.ended), total }
    }

    /// The members that a rollback takes, the last changed first. A member that was left out of service is among them
    /// even with nothing to undo, so that it passes its health gate and its holds are released.
    pub fn undoable(&self, spec: RolloutSpec) -> Vec<&MemberState> {
        let can_repair =
            spec.steps(Strategy::Update).iter().any(|step| step.undo.is_some() || step.child().is_some());
        let is_taken = |member: &&MemberState| {
            let has_undo =
                member.graph.as_ref().is_some_and(|graph| graph.is_undoable(spec.steps(member.strategy)));
            let is_unfit = member.state == State::Failed && member.flags.verdict != Verdict::Fit;
            !member.flags.is_skipped
                && (has_undo || can_repair && (is_unfit || member.status_flags().holding))
        };
        let mut members: Vec<_> = self.queue.iter().filter(is_taken).collect();
        members.sort_by_key(|member| std::cmp::Reverse(member.graph.as_ref().map(|graph| graph.began())));
        members
    }

    pub fn is_undoable(&self, spec: RolloutSpec) -> bool {
        self.around.is_undoable(&spec.def.around) || !self.undoable(spec).is_empty()
    }

    pub fn plan_undo(&self, spec: RolloutSpec) -> Decision {
        let members = self.undoable(spec).iter().map(|member| member.id().to_owned()).collect();
        Decision::record(RolloutEvent::Undoing { members })
    }

    /// The next event to record. `listing` is the kind's own condition for taking a member.
    pub fn decide(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        directive: Directive,
        listing: impl Fn() -> Precondition,
    ) -> Option<Decision> {
        let around = &spec.def.around;
        let is_around_held = self.around.is_complete() && !self.around.has_released_hold(around);
        let member_directive = if directive.is_winding_up() || !self.is_over() {
            directive
        } else if self.is_undoing() {
            Directive::new(StopMode::FinishCommands, HoldPolicy::Release)
        } else {
            Directive::new(StopMode::FinishMembers, HoldPolicy::Leave)
        };
        let view = GraphView(&self.around, around);
        let tolerate = self.limits(spec).tolerates_failure(&self.queue.counts);
        let decision = self.queue.flag_counts.next(member_directive, scope.run.epoch, |index| {
            let member = &self.queue[index];
            Some(member.address(member.decide(spec, scope.within(&view), member_directive, tolerate)?))
        });
        if decision.is_some() {
            return decision;
        }
        if member_directive.is_winding_up() {
            return self.wind_up(spec, scope, directive);
        }

        let phase = window::phase(spec.windows(), scope.run.wall_clock());
        if let Some(timer) = self.keep_window_timer(phase, scope) {
            return Some(timer);
        }
        let is_open = matches!(phase, WindowState::Open { .. }) || scope.run.ignore_windows;
        let may_go = directive.stop_mode == StopMode::Continue;
        let may_resume = may_go && is_around_held;
        if may_resume && let Some(member) = self.resumable() {
            return Some(member.address(Decision::record(MemberEvent::Resumed {})));
        }
        let (is_anyone_next, is_observing) = match self.turn(spec, scope, may_go, is_open, listing) {
            Turn::Decided(decision) => return Some(*decision),
            Turn::Take(member, strategy) if is_around_held => {
                return Some(member.address(Decision::record(MemberEvent::Started { strategy })));
            }
            Turn::Take(..) => (true, false),
            Turn::Observing => (false, true),
            Turn::Nobody => (false, false),
        };

        let is_needed = is_anyone_next || may_go && self.queue.counts.resumable > 0;
        if is_needed && self.around.is_complete() && self.around.status_flags().is_idle() && !is_around_held {
            let redo = self.around.retakes(around, |_| true);
            return Some(at_around(Decision::record(GraphEvent::Retaking { redo })));
        }
        // The holds of `around` stay during an observation, which would be stale by the time they were taken again.
        let is_idle = self.queue.counts.running == 0 && !self.queue.status_flags().busy && !is_observing;
        let holds = if !is_needed && !is_open && is_idle { HoldPolicy::Suspend } else { HoldPolicy::Keep };
        let stop_mode = if is_needed { StopMode::Continue } else { StopMode::Pause };
        self.decide_around(spec, scope, Directive::new(stop_mode, holds))
    }

    /// A member whose failure has been answered, and which is of the wave under way.
    fn resumable(&self) -> Option<&MemberState> {
        let counts = &self.queue.counts;
        if counts.resumable == 0 {
            return None;
        }
        let mut live = self.queue.flag_counts.live().map(|index| &self.queue[index]);
        live.find(|member| member.is_resumable() && (counts.running == 0 || member.wave == self.wave))
    }

    fn decide_around(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        self.around.decide(&spec.def.around, scope, directive, PARALLEL_STEPS).map(at_around)
    }

    /// Once no further member will be taken, ends the health check, the window's timer and the `around` steps.
    pub(super) fn wind_up(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        if let Some(decision) = self.health_check.stop() {
            return Some(decision);
        }
        if self.window.is_some() {
            return Some(at_window(Decision::abandon(WindowEvent::Passed {})));
        }
        let is_idle = self.queue.status_flags().is_idle();
        let directive = match self.undo {
            _ if directive.is_winding_up() => directive,
            Some(RollbackProgress { is_around_planned: true, .. }) => directive,
            Some(_) if is_idle && !self.around.status_flags().busy => {
                return Some(at_around(self.around.plan_undo(&spec.def.around, false, None)));
            }
            _ if self.around.is_complete() => directive,
            _ => directive.at_most(StopMode::FinishCommands),
        };
        self.decide_around(spec, scope, if is_idle { directive } else { directive.with(HoldPolicy::Keep) })
    }

    /// Keeps a timer open for the moment at which a window next opens or closes.
    fn keep_window_timer(&self, phase: WindowState, scope: Scope) -> Option<Decision> {
        if let Some((_, since)) = &self.window {
            // After the system clock was stepped, the timer may be set for the wrong moment.
            let is_outdated = since.seq < scope.run.clock_stepped;
            return is_outdated.then(|| at_window(Decision::abandon(WindowEvent::Passed {})));
        }
        let (event, until) = match phase {
            WindowState::Open { until } => (WindowEvent::Opened { until: until? }, until?),
            WindowState::Closed { until } => (WindowEvent::Closed { until }, until),
        };
        Some(at_window(Decision::open(event, Intent::Alarm(until), Presence::Background)))
    }

    /// Checks conditions 1 to 9 of the module's table for the next member of the queue.
    fn turn(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        may_go: bool,
        is_open: bool,
        listing: impl Fn() -> Precondition,
    ) -> Turn<'_> {
        let (limits, counts) = (self.limits(spec), &self.queue.counts);
        let act = |decision: Decision| Turn::Decided(decision.into());
        let end_blocked_wait = || match self.health_check.stage {
            HealthCheckStage::Blocked { .. } => self.health_check.stop().map_or(Turn::Nobody, act),
            _ => Turn::Nobody,
        };
        let member = match limits.next(&self.queue) {
            Some(member) if !self.status_flags().failing => member,
            _ => return end_blocked_wait(),
        };
        if !may_go {
            return Turn::Nobody;
        }
        if spec.def.budget.approve_after_canary && limits.canary > 0 && !limits.is_in_canary(counts) {
            let remaining = self.queue.waiting().len();
            match self.canary {
                Canary::Approved => {}
                Canary::Asked { remaining: asked, .. } if asked == remaining => return Turn::Nobody,
                _ => return act(Decision::record(CanaryEvent::Waiting { remaining })),
            }
        }
        // A member that this run left out of service is taken even while no window is open.
        if !limits.has_room(counts) || !(is_open || member.flags.was_left_down) {
            return end_blocked_wait();
        }
        if let HealthCheckStage::Checking(_) = self.health_check.stage {
            return Turn::Observing;
        }
        match listing() {
            Precondition::Met => {}
            Precondition::Pending => return Turn::Observing,
            Precondition::Needs(decision) => return Turn::Decided(decision),
        }
        if !self.health_check.is_fresh(spec, scope.run) {
            return act(self.health_check.stop().unwrap_or_else(HealthCheck::start));
        }
        let is_under_way = counts.running + counts.resumable > 0;
        let is_its_wave = !is_under_way || member.wave == self.wave && counts.resumable == 0;
        match (limits.afford(counts, member), self.health_check.stage) {
            (None, HealthCheckStage::Idle) if !is_under_way => act(HealthCheck::block(counts.seen_down > 0)),
            (None, _) if !is_under_way => Turn::Nobody,
            (Some(strategy), HealthCheckStage::Idle) if is_its_wave => Turn::Take(member, strategy),
            _ => end_blocked_wait(),
        }
    }

    /// The polls of a health check.
    pub fn health_check_work(&self, spec: RolloutSpec, renderer: Renderer) -> Work {
        self.health_check.work(&self.queue, spec, renderer)
    }

    /// The order in which the members would be taken if each succeeded, and whether the budget would block.
    pub fn rehearse_order(
        &mut self,
        spec: RolloutSpec,
        down: &BTreeMap<String, String>,
    ) -> (Vec<String>, bool) {
        let limits = self.limits(spec);
        for index in 0..self.queue.len() {
            let cause = down.get(self.queue[index].id());
            self.queue.change(index, |member| member.down = cause.map(|cause| cause.as_str().into()));
        }
        let (mut order, mut is_blocked) = (Vec::new(), false);
        while let Some(Ok(index)) = limits.next(&self.queue).map(|member| self.queue.find(member.id())) {
            is_blocked |= limits.afford(&self.queue.counts, &self.queue[index]).is_none();
            order.push(self.queue[index].member.id.clone());
            self.queue.change(index, |member| {
                member.state = State::Succeeded;
                member.rank = None;
                member.down = None;
            });
        }
        (order, is_blocked)
    }

    pub fn consult(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        let view = GraphView(&self.around, &spec.def.around);
        let inner = scope.within(&view);
        let member = |id: &str| Some(&self.queue[self.queue.find(id).ok()?]);
        match at {
            [Segment::Member(id)] => member(id)?.consult_assessment(spec, inner, query),
            [Segment::Member(id), rest @ ..] => {
                let MemberState { member, graph, strategy, .. } = member(id)?;
                graph.as_ref()?.consult(
                    spec.steps(*strategy),
                    Scope { member: Some(member), ..inner },
                    rest,
                    query,
                )
            }
            [Segment::Step(_), rest @ ..] => self.around.consult(&spec.def.around, scope, rest, query),
            [Segment::Part(part)] if part == WINDOW => {
                Some(WorkReply::Conclusion(Conclusion::Event(WindowEvent::Passed {}.into())))
            }
            _ => {
                let work = |renderer: Renderer| Ok(self.health_check_work(spec, renderer));
                query.reply(inner, work, |ending| self.health_check.conclude(&self.queue, ending))
            }
        }
    }
}

fn at_around(decision: Decision) -> Decision {
    decision.under(Segment::Step(AROUND.into()))
}

fn at_window(decision: Decision) -> Decision {
    decision.under(Segment::Part(WINDOW.into()))
}

/// What the rollout can do about the next member of its queue.
enum Turn<'a> {
    /// The member may be taken with this strategy, once the `around` steps are in force.
    Take(&'a MemberState, Strategy),
    /// This decision must be recorded first.
    Decided(Box<Decision>),
    /// A listing or a health check must finish first.
    Observing,
    Nobody,
}
