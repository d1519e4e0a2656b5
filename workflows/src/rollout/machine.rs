//! The rollout: admits members into a step graph under a budget, as a sliding window.
//!
//! A member is taken once all of these hold, and they are seen to in this order: nothing has failed, the
//! canary is approved, there is room, a window is open, the listing and the survey are fresh, the member
//! is of the wave under way, the budget affords it, and the `around` steps are in force.

use super::{
    CanaryEvent, MemberEvent, MemberQueue, Precondition, RolloutEvent, RolloutSettings, Strategy,
    WindowEvent,
    health_check::{HealthCheck, HealthCheckStage},
    member::{MemberState, Verdict, Wave},
    window::{self, Window, WindowState},
};
use crate::{
    limits::PARALLEL_STEPS,
    prelude::*,
    run::{Limits, Progress},
    steps::{Gate, Graph, GraphEvent, GraphView},
};

pub const AROUND: &str = "around";
const WINDOW: &str = "window";

/// What a kind has its rollout do.
#[derive(Clone, Copy)]
pub struct RolloutSpec<'a> {
    pub def: &'a RolloutSettings,
    pub steps: &'a dyn MemberSteps,
    /// The gate whose poll tells whether a member is up.
    pub health: Option<&'a Gate>,
    /// What is done with the members.
    pub route: Strategy,
    /// Members that may exist beyond the fleet's size.
    pub max_surge: Count,
    /// Members that may be under way at once, whatever the budget allows.
    pub max_parallel: usize,
    /// False if the change needs no canary, or has passed one already.
    pub has_canary: bool,
    /// The failures that count against `max_failures` from the start.
    pub earlier_failures: usize,
}

/// The steps that a member goes through, for each thing that can be done with it.
pub trait MemberSteps {
    fn steps(&self, route: Strategy) -> &Steps;
}

impl MemberSteps for Steps {
    fn steps(&self, _: Strategy) -> &Steps {
        self
    }
}

impl<'a> RolloutSpec<'a> {
    /// A rollout that changes each member where it stands.
    pub fn new(def: &'a RolloutSettings, steps: &'a dyn MemberSteps, health: Option<&'a Gate>) -> Self {
        Self {
            def,
            steps,
            health,
            route: Strategy::Update,
            max_surge: Count::Number(0),
            max_parallel: usize::MAX,
            has_canary: true,
            earlier_failures: 0,
        }
    }

    pub fn steps(self, route: Strategy) -> &'a Steps {
        self.steps.steps(route)
    }

    /// A rollout that takes no member down waits for no window.
    fn windows(self) -> &'a [Window] {
        if self.route.takes_member_down() { &self.def.windows } else { &[] }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rollout {
    pub queue: MemberQueue,
    /// The size of the fleet, of which the budget's percentages are taken.
    pub size: usize,
    pub(super) around: Graph,
    pub(super) survey: HealthCheck,
    /// The window event whose timer is open.
    pub(super) window: Option<(WindowEvent, Stamp)>,
    pub(super) canary: Canary,
    /// The wave of the member that started last.
    pub(super) wave: Wave,
    /// The entry with which a member last stopped running.
    pub last_end: u64,
    pub has_begun: bool,
    undo: Option<RollbackProgress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Canary {
    Unasked,
    Asked { since: Stamp, remaining: usize },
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
        Self {
            size: queue.len(),
            queue,
            around: Graph::new(&spec.def.around),
            survey: HealthCheck::default(),
            window: None,
            canary: Canary::Unasked,
            wave: Wave::default(),
            last_end: 0,
            has_begun: false,
            undo: None,
        }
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
                let (node, running) = (self.queue.find(id)?, self.queue.counts.running);
                self.queue
                    .change(node, |member_state| member_state.apply(spec, node, rest, event, stamp, notes))?;
                if self.queue.counts.running < running {
                    self.last_end = stamp.seq;
                }
                if let ([], Event::Member(MemberEvent::Started { .. } | MemberEvent::Resumed {})) =
                    (rest, event)
                {
                    (self.wave, self.has_begun) = (self.queue[node].wave, true);
                }
            }
            ([Segment::Step(_), rest @ ..], _) => {
                self.around.apply(&spec.def.around, rest, event, stamp, notes)?;
                if let (Some(undo), [], Event::Steps(GraphEvent::Undoing { .. })) =
                    (&mut self.undo, rest, event)
                {
                    undo.is_around_planned = true;
                }
            }
            (_, Event::Survey(event)) => self.survey.apply(&mut self.queue, event, stamp)?,
            (_, Event::Window(WindowEvent::Passed {})) => self.window = None,
            (_, Event::Window(event)) => self.window = Some((event.clone(), stamp)),
            (_, Event::Canary(event)) => {
                self.canary = match *event {
                    CanaryEvent::Waiting { remaining } => Canary::Asked { since: stamp, remaining },
                    CanaryEvent::Approved { .. } => Canary::Approved,
                    CanaryEvent::Rejected { .. } => Canary::Rejected,
                }
            }
            (_, Event::Rollout(RolloutEvent::Undoing { members })) => {
                for node in 0..self.queue.len() {
                    self.queue.change(node, |member_state| member_state.rank = None);
                }
                for (rank, id) in members.iter().enumerate() {
                    self.queue.change(self.queue.find(id)?, |member_state| {
                        member_state.requeue(rank);
                        member_state.flags.needs_undo = true;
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

    /// Puts the members that failed or were cancelled back in line, to go on from where they stopped.
    pub fn reopen(&mut self, spec: RolloutSpec) {
        for node in 0..self.queue.len() {
            self.queue.change(node, |member_state| {
                if matches!(member_state.state, State::Failed | State::Cancelled) {
                    member_state.requeue(node);
                }
            });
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
            waiting: matches!(self.canary, Canary::Asked { .. }) && self.queue.line().len() > 0,
            failing: is_rejected,
            rejected: is_rejected,
            ..StatusFlags::default()
        };
        own | self.queue.flag_counts.status_flags() | self.around.status_flags() | self.survey.status_flags()
    }

    pub fn limits(&self, spec: RolloutSpec) -> Limits {
        let limits = Limits::new(spec, self.size);
        if self.undo.is_some() { limits.for_undo() } else { limits }
    }

    /// Whether its canary has passed, with any approval that it needs.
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
        self.queue.line().len() + counts.running + counts.resumable == 0
            && !self.queue.flag_counts.status_flags().failing
    }

    pub fn is_done(&self) -> bool {
        self.is_over()
            && self.status_flags().is_idle()
            && self.around.is_clean()
            && (!self.is_undoing() || self.around.is_through())
    }

    pub fn progress(&self) -> Progress {
        let total = self.undo.map_or(self.queue.len() - self.queue.counts.kept, |undo| undo.members);
        Progress { done: total.saturating_sub(self.queue.len() - self.queue.counts.ended), total }
    }

    /// The members that a rollback takes, the last changed first. Those left out of service are among
    /// them even with nothing to undo, so that they pass their gate and lose their holds.
    pub fn undoable(&self, spec: RolloutSpec) -> Vec<&MemberState> {
        let has_undo = |member_state: &&MemberState| {
            member_state.graph.as_ref().is_some_and(|graph| graph.is_undoable(spec.steps(member_state.route)))
        };
        let can_mend =
            spec.steps(Strategy::Update).iter().any(|step| step.undo.is_some() || step.child().is_some());
        let is_stranded = |member_state: &&MemberState| {
            can_mend
                && (member_state.status_flags().holding
                    || member_state.state == State::Failed && member_state.flags.verdict != Verdict::Fit)
        };
        let candidates = self.queue.iter().filter(|member_state| !member_state.flags.is_skipped);
        let mut member_states: Vec<_> =
            candidates.filter(|member_state| has_undo(member_state) || is_stranded(member_state)).collect();
        member_states.sort_by_key(|member_state| {
            std::cmp::Reverse(member_state.graph.as_ref().map(|graph| graph.began()))
        });
        member_states
    }

    pub fn is_undoable(&self, spec: RolloutSpec) -> bool {
        self.around.is_undoable(&spec.def.around) || !self.undoable(spec).is_empty()
    }

    pub fn plan_undo(&self, spec: RolloutSpec) -> Decision {
        let members = self.undoable(spec).iter().map(|member_state| member_state.member.id.clone()).collect();
        Decision::record(RolloutEvent::Undoing { members })
    }

    /// `listing` is the kind's own condition for taking a member.
    pub fn decide(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        directive: Directive,
        listing: impl Fn() -> Precondition,
    ) -> Option<Decision> {
        let around = &spec.def.around;
        let is_covered = self.around.is_through() && !self.around.has_lifted(around);
        let member_directive = match directive.stop_mode {
            _ if directive.is_winding_up() => directive,
            _ if self.is_over() && self.is_undoing() => {
                Directive::new(StopMode::FinishCommands, HoldPolicy::Release)
            }
            _ if self.is_over() => Directive::new(StopMode::FinishMembers, HoldPolicy::Leave),
            _ => directive,
        };
        let bound = GraphView(&self.around, around);
        let tolerate = self.limits(spec).tolerates_failure(&self.queue.counts);
        let found = self.queue.flag_counts.next(member_directive, scope.run.epoch, |node| {
            let member_state = &self.queue[node];
            let found = member_state.decide(spec, scope.within(&bound), member_directive, tolerate)?;
            Some(found.under(Segment::Member(member_state.member.id.clone())))
        });
        if found.is_some() {
            return found;
        }
        if member_directive.is_winding_up() {
            return self.wind_up(spec, scope, directive);
        }

        let phase = window::phase(spec.windows(), scope.run.wall_clock());
        if let Some(timer) = self.time_window(phase, scope) {
            return Some(timer);
        }
        let is_open = matches!(phase, WindowState::Open { .. }) || scope.run.ignore_windows;
        let may_go = directive.stop_mode == StopMode::Continue;
        if let Some(member_state) = self.resumable().filter(|_| may_go && is_covered) {
            return Some(
                Decision::record(MemberEvent::Resumed {})
                    .under(Segment::Member(member_state.member.id.clone())),
            );
        }
        let (next, is_reading) = match self.turn(spec, scope, may_go, is_open, listing) {
            Turn::Decided(found) => return Some(*found),
            Turn::Take(member_state, route) => (Some((member_state, route)), false),
            Turn::Reading => (None, true),
            Turn::Nobody => (None, false),
        };
        if let Some((member_state, route)) = next.filter(|_| is_covered) {
            return Some(
                Decision::record(MemberEvent::Started { route })
                    .under(Segment::Member(member_state.member.id.clone())),
            );
        }
        let is_needed = next.is_some() || may_go && self.queue.counts.resumable > 0;
        // Were the holds to go during a reading, it would be stale again by the time that they were back.
        let is_idle =
            self.queue.counts.running == 0 && !self.queue.flag_counts.status_flags().busy && !is_reading;
        let around_directive = match () {
            () if is_needed
                && self.around.is_through()
                && self.around.status_flags().is_idle()
                && !is_covered =>
            {
                let redo = self.around.retakes(around, |_| true);
                return Some(
                    Decision::record(GraphEvent::Retaking { redo }).under(Segment::Step(AROUND.into())),
                );
            }
            () if is_needed => Directive::new(StopMode::Continue, HoldPolicy::Keep),
            () if !is_open && is_idle => Directive::new(StopMode::Pause, HoldPolicy::Suspend),
            () => Directive::new(StopMode::Pause, HoldPolicy::Keep),
        };
        self.decide_around(spec, scope, around_directive)
    }

    /// A member whose failure has been answered, and which is of the wave under way.
    fn resumable(&self) -> Option<&MemberState> {
        let counts = &self.queue.counts;
        let live =
            self.queue.flag_counts.live().take_while(|_| counts.resumable > 0).map(|node| &self.queue[node]);
        live.filter(|member_state| member_state.is_resumable())
            .find(|member_state| counts.running == 0 || member_state.wave == self.wave)
    }

    fn decide_around(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        let found = self.around.decide(&spec.def.around, scope, directive, PARALLEL_STEPS)?;
        Some(found.under(Segment::Step(AROUND.into())))
    }

    /// Ends what is not a member, once no further member will be taken.
    pub(super) fn wind_up(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        if let Some(found) = self.survey.drop() {
            return Some(found);
        }
        if self.window.is_some() {
            return Some(Decision::abandon(WindowEvent::Passed {}).under(Segment::Part(WINDOW.into())));
        }
        let is_idle = self.queue.flag_counts.status_flags().is_idle();
        let directive = match self.undo {
            _ if directive.is_winding_up() => directive,
            Some(RollbackProgress { is_around_planned: true, .. }) => directive,
            Some(_) if is_idle && !self.around.status_flags().busy => {
                return Some(
                    self.around.plan_undo(&spec.def.around, false, None).under(Segment::Step(AROUND.into())),
                );
            }
            _ if self.around.is_through() => directive,
            _ => directive.at_most(StopMode::FinishCommands),
        };
        self.decide_around(spec, scope, if is_idle { directive } else { directive.with(HoldPolicy::Keep) })
    }

    /// Keeps a timer on the window's next edge.
    fn time_window(&self, phase: WindowState, scope: Scope) -> Option<Decision> {
        if let Some((_, since)) = &self.window {
            // After a step of the system clock, another edge may be the next.
            return (since.seq < scope.run.clock_stepped)
                .then(|| Decision::abandon(WindowEvent::Passed {}).under(Segment::Part(WINDOW.into())));
        }
        let (event, until) = match phase {
            WindowState::Open { until } => (WindowEvent::Opened { until: until? }, until?),
            WindowState::Closed { until } => (WindowEvent::Closed { until }, until),
        };
        Some(
            Decision::open(event, Intent::Alarm(until), Presence::Background)
                .under(Segment::Part(WINDOW.into())),
        )
    }

    fn turn(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        may_go: bool,
        is_open: bool,
        listing: impl Fn() -> Precondition,
    ) -> Turn<'_> {
        let (limits, counts) = (self.limits(spec), &self.queue.counts);
        let act = |found: Decision| Turn::Decided(found.into());
        let unblock = || match self.survey.stage {
            HealthCheckStage::Blocked { .. } => self.survey.drop().map_or(Turn::Nobody, act),
            _ => Turn::Nobody,
        };
        let Some(member_state) = limits.next(&self.queue).filter(|_| !self.status_flags().failing) else {
            return unblock();
        };
        if !may_go {
            return Turn::Nobody;
        }
        if spec.def.budget.approve_after_canary && limits.canary > 0 && !limits.is_in_canary(counts) {
            let remaining = self.queue.line().len();
            match self.canary {
                Canary::Approved => {}
                Canary::Asked { remaining: asked, .. } if asked == remaining => return Turn::Nobody,
                _ => return act(Decision::record(CanaryEvent::Waiting { remaining })),
            }
        }
        // A member that we left out of service is brought back at any hour.
        if !limits.has_room(counts) || !(is_open || member_state.flags.is_impaired) {
            return unblock();
        }
        if let HealthCheckStage::Reading(_) = self.survey.stage {
            return Turn::Reading;
        }
        match listing() {
            Precondition::Met => {}
            Precondition::Pending => return Turn::Reading,
            Precondition::Needs(found) => return Turn::Decided(found),
        }
        if !self.survey.is_fresh(spec, scope.run) {
            return act(self.survey.drop().unwrap_or_else(HealthCheck::start));
        }
        let is_under_way = counts.running + counts.resumable > 0;
        match (limits.afford(counts, member_state), self.survey.stage) {
            (None, HealthCheckStage::Idle) if !is_under_way => act(HealthCheck::block(counts.seen_down > 0)),
            (None, _) if !is_under_way => Turn::Nobody,
            (Some(route), HealthCheckStage::Idle)
                if !is_under_way || member_state.wave == self.wave && counts.resumable == 0 =>
            {
                Turn::Take(member_state, route)
            }
            _ => unblock(),
        }
    }

    pub fn survey_work(&self, spec: RolloutSpec, renderer: Renderer) -> Work {
        self.survey.work(&self.queue, spec, renderer)
    }

    /// The order in which the members would be taken if each succeeded, and whether the budget would block.
    pub fn rehearse_order(
        &mut self,
        spec: RolloutSpec,
        down: &BTreeMap<String, String>,
    ) -> (Vec<String>, bool) {
        let limits = self.limits(spec);
        for node in 0..self.queue.len() {
            self.queue.change(node, |member_state| {
                member_state.down = down.get(&member_state.member.id).map(|cause| cause.as_str().into())
            });
        }
        let (mut order, mut is_blocked) = (Vec::new(), false);
        while let Some(Ok(node)) =
            limits.next(&self.queue).map(|member_state| self.queue.find(&member_state.member.id))
        {
            is_blocked |= limits.afford(&self.queue.counts, &self.queue[node]).is_none();
            order.push(self.queue[node].member.id.clone());
            self.queue.change(node, |member_state| {
                (member_state.state, member_state.rank, member_state.down) = (State::Succeeded, None, None)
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
        let bound = GraphView(&self.around, &spec.def.around);
        match at {
            [Segment::Member(id), rest @ ..] => {
                self.queue[self.queue.find(id).ok()?].consult(spec, scope.within(&bound), rest, query)
            }
            [Segment::Step(_), rest @ ..] => self.around.consult(&spec.def.around, scope, rest, query),
            [Segment::Part(part)] if part == WINDOW => {
                Some(WorkReply::Conclusion(Conclusion::Event(WindowEvent::Passed {}.into())))
            }
            _ => self.survey.consult(&self.queue, spec, scope.within(&bound), query),
        }
    }
}

enum Turn<'a> {
    Take(&'a MemberState, Strategy),
    Decided(Box<Decision>),
    /// Somebody, once the world has been read.
    Reading,
    Nobody,
}
