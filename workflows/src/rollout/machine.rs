//! The rollout machine: takes members through a step graph under a budget, as a sliding window.
//!
//! The members that are under way decide first (see `member.rs`). Then the next member of the queue is taken, once
//! all of these hold. They are checked in this order:
//!
//! | | Condition | Until it holds |
//! |---|---|---|
//! | 1 | every failure is answered or tolerated, the wave has room, the guards are good, and the stop mode is `Continue` | wait; see `waves.rs` |
//! | 2 | past the canary, a person has approved (with `approve_after_canary`) | record `CanaryEvent::Waiting` |
//! | 3 | there is room: fewer than `at_once` are running, and the canary is not full | wait |
//! | 4 | nobody is under way, or the member is of their [`Cohort`] and none waits to be resumed | wait |
//! | 5 | a window is open, or this run has left the member out of service | wait for the window's timer |
//! | 6 | no health check is running | wait |
//! | 7 | the kind's own [`Precondition`], such as a fresh listing | record what the kind needs |
//! | 8 | the ledger of [permits](crate::permits) has nothing against it | register, ask, and wait |
//! | 9 | the last health check is fresh, and followed the last member's end | record `HealthCheckEvent::Started` |
//! | 10 | the budget affords the member | wait; with nobody under way, record `HealthCheckEvent::Blocked` |
//! | 11 | the `around` steps have passed, and their holds are in force | run them, or record `Retaking` |
//! | 12 | the member's permit is granted | ask, and wait |
//!
//! | When | What happens |
//! |---|---|
//! | a member fails, within `max_failures` | The rollout goes on. The member keeps its holds, and counts as down. |
//! | a member fails, beyond that or as a canary | No member is taken. Those under way go on, and `on_failure` applies. |
//! | a person retries or skips the failed step | The member is `Resumed` before another is taken, even outside a window. |
//! | a member has waited for a person | Conditions 8 to 12 are checked again before its next step, and it is `Rechecked`. |
//! | the canary is under way | Only `canary` members are taken. For an update in place, healthy ones go first. |
//! | the canary is rejected | The rollout is failing, and the run fails or rolls back without asking again. |
//! | the window closes | Members under way finish. Then the holds of `around` are released until the next window. |
//! | a rollback begins (`Undoing`) | The changed members are queued again: those that are down, then the last begun. |
//! | | There is no canary, and no failure is tolerated. The `around` steps are undone last. |
//! | every member has had its turn | The last wave bakes, and all are polled once more. While one that was updated in place is down, the rollout waits. |
//! | | Then the window's timer ends, the holds of `around` are released, and the rollout leaves the ledger. |
//!
//! For example, take the hosts a, b and c, with `canary: 1` and `max_unavailable: 2`. A health check finds all three
//! up, and a is taken alone. Once a has succeeded and all are polled again, b and c are taken together. If b now fails, c still finishes, and
//! the run waits for a person. If that person asks for a rollback, b is taken first because it is down, then c, then
//! a.

use super::{
    CanaryEvent, MemberEvent, MemberQueue, Precondition, RolloutEvent, RolloutSpec, Strategy, Waves,
    WindowEvent,
    admission::{Conditions, Turn},
    health_check::HealthCheck,
    member::{Cohort, MemberState, Verdict},
    waves::BAKE_PART,
    window::{self, WindowState},
};
use crate::{
    guards::Guard,
    limits::PARALLEL_STEPS,
    permits::{PERMITS_PART, PermitProgress, Permits},
    prelude::*,
};

/// The step name under which the `around` steps are addressed. The name is stored.
pub const AROUND: &str = "around";
const WINDOW: &str = "window";

/// The state of one rollout.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rollout {
    pub queue: MemberQueue,
    /// The size of the fleet, of which the budget's percentages are taken.
    pub size: usize,
    /// How many members of the fleet this run does not change: those that are not selected, and those that need nothing.
    pub left_out: usize,
    pub(super) around: Graph,
    pub(super) health_check: HealthCheck,
    pub(super) permits: Permits,
    /// The members that other holders have out.
    pub(super) elsewhere: Vec<usize>,
    /// The members that other runs know by another id, by that id.
    pub(super) aliases: BTreeMap<String, usize>,
    /// True once the rollout has given back the permits of members that did not finish.
    pub(super) has_closed: bool,
    /// The window event whose timer is open.
    pub(super) window: Option<(WindowEvent, Stamp)>,
    pub(super) canary: Canary,
    pub waves: Waves,
    /// The cohort of the member that started last.
    pub(super) cohort: Cohort,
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
        let queue = queue.with_values(&spec.def.budget.max_per);
        let (around, waves) = (Graph::new(&spec.def.around), Waves::new(&spec.def.guards));
        Self { size: queue.len(), queue, around, waves, ..Self::default() }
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
                let was_in_canary = self.limits(spec).is_in_canary(&self.queue.counts);
                self.queue.change(index, |member| member.apply(spec, index, rest, event, stamp, notes))?;
                // An approval that was given before any member had certainly changed is asked for again.
                if was_in_canary && !self.limits(spec).is_in_canary(&self.queue.counts) {
                    self.canary = Canary::Unasked;
                }
                if self.queue.counts.running < running {
                    self.last_end = stamp.seq;
                }
                let own = if let ([], Event::Member(event)) = (rest, event) { Some(event) } else { None };
                match own {
                    Some(MemberEvent::Started { .. } | MemberEvent::Resumed {}) => {
                        self.cohort = self.queue[index].cohort;
                        self.has_begun = true;
                    }
                    Some(
                        MemberEvent::Succeeded {} | MemberEvent::Unchanged {} | MemberEvent::RolledBack {},
                    ) if spec.health.is_some() => {
                        self.health_check.on_member_ended(&mut self.queue, index, stamp)
                    }
                    _ => {}
                }
                match own {
                    Some(MemberEvent::Started { .. }) => self.waves.on_member_started(stamp),
                    Some(
                        MemberEvent::Succeeded {} | MemberEvent::Failed { .. } | MemberEvent::Skipped { .. },
                    ) if self.queue.counts.running < running && self.has_waves(spec) => {
                        self.waves.on_member_updated(stamp)
                    }
                    _ => {}
                }
                self.follow_member(spec, index, own, stamp, notes);
            }
            ([Segment::Step(_), rest @ ..], _) => {
                self.around.apply(&spec.def.around, rest, event, stamp, notes)?;
                self.waves.on_hold_changed(stamp);
                let is_plan = rest.is_empty() && matches!(event, Event::Steps(GraphEvent::Undoing { .. }));
                if is_plan && let Some(undo) = &mut self.undo {
                    undo.is_around_planned = true;
                }
            }
            (_, Event::Survey(event)) => {
                self.health_check.apply(&mut self.queue, event, stamp)?;
                self.revise_entry(spec, notes);
            }
            (_, Event::Permit(event)) => self.apply_permits(spec, event, stamp, notes)?,
            (_, Event::Guard(event)) => self.waves.apply_guard(&spec.def.guards, at, event, stamp)?,
            (_, Event::Wave(event)) => self.apply_wave(spec, event, stamp),
            (_, Event::Window(WindowEvent::Passed {})) => self.window = None,
            (_, Event::Window(event)) => {
                self.window = Some((event.clone(), stamp));
                if let WindowEvent::Closed { .. } = event {
                    self.health_check.forget();
                }
            }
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
                    let index = self.queue.find(id)?;
                    self.requeue(spec, index, rank);
                    self.queue.change(index, |member| member.flags.needs_undo = true);
                }
                self.around.reopen(&spec.def.around);
                self.undo = Some(RollbackProgress { members: members.len(), is_around_planned: false });
                self.canary = Canary::Approved;
                self.update_permits(spec, stamp, notes)?;
            }
            _ => return Err(illegal("a rollout")),
        }
        Ok(())
    }

    /// Makes a queued member one that only counts towards the budget, because its preparation has ended as it has.
    /// With `is_down` it counts as unavailable until a person skips it.
    pub fn leave_out(&mut self, prepared: &MemberState, is_down: bool) -> Applied {
        let index = self.queue.find(prepared.id())?;
        self.left_out += usize::from(prepared.flags.is_unchanged);
        self.queue.change(index, |member| {
            member.keep();
            if is_down {
                (member.state, member.note, member.flags.is_halted) =
                    (State::Failed, prepared.note.clone(), true);
            }
            member.flags.has_failed = prepared.flags.has_failed;
            member.flags.is_skipped = prepared.flags.is_skipped;
        });
        Ok(())
    }

    fn requeue(&mut self, spec: RolloutSpec, index: usize, rank: usize) {
        // Anything may have happened to a member since its permit went back, so only a poll can say that it is down.
        let is_unknown = self.has_closed
            && spec.health.is_some()
            && !self.permits.held().contains_key(self.queue[index].id());
        self.queue.change(index, |member| {
            member.requeue(rank);
            member.flags.was_left_down &= !is_unknown;
        });
    }

    /// Queues the members that failed or were cancelled again. Each goes on from where it stopped.
    pub fn reopen(&mut self, spec: RolloutSpec) {
        for index in 0..self.queue.len() {
            if matches!(self.queue[index].state, State::Failed | State::Cancelled) {
                self.requeue(spec, index, index);
            }
        }
        self.around.reopen(&spec.def.around);
        self.waves.reopen();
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
        let permits = self.permits.status_flags();
        let permits = StatusFlags { release_asks: permits.waiting && self.to_reclaim().is_some(), ..permits };
        own | self.queue.status_flags()
            | self.around.status_flags()
            | self.health_check.status_flags()
            | permits
            | self.wave_flags()
    }

    fn wave_flags(&self) -> StatusFlags {
        let flags = self.waves.status_flags(self.queue.waiting().len() > 0);
        if self.is_undoing() { flags.muted() } else { flags }
    }

    /// True if no bake is still to come, and no guard has stopped the rollout.
    pub(super) fn has_baked(&self) -> bool {
        let is_left_to_next_round = self.waves.is_cut_short && !self.waves.status_flags(false).failing;
        self.is_undoing() || self.waves.are_settled() || is_left_to_next_round
    }

    /// True if a member, an `around` step, the canary or a guard has a failure that nobody has answered.
    pub(super) fn has_failure(&self) -> bool {
        self.canary == Canary::Rejected
            || (self.queue.status_flags() | self.around.status_flags() | self.wave_flags()).failing
    }

    pub fn limits(&self, spec: RolloutSpec) -> Limits {
        let limits = Limits::new(spec, self.size, self.left_out);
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
    pub(super) fn has_had_turns(&self) -> bool {
        let counts = &self.queue.counts;
        self.queue.waiting().len() + counts.running + counts.resumable == 0
            && !self.queue.status_flags().failing
    }

    /// Whether every member has had its turn, and none that was updated in place is down.
    fn is_over(&self) -> bool {
        let is_verified = self.health_check.has_seen_last_update() && self.queue.counts.updated_down == 0;
        self.has_had_turns() && self.has_baked() && (is_verified || self.is_undoing())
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

    /// The next event to record. `listing` is the kind's own condition for taking a member, as of some moment.
    pub fn decide(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        directive: Directive,
        listing: impl Fn(Time) -> Precondition,
    ) -> Option<Decision> {
        if self.is_unregistered(spec, directive.is_winding_up()) {
            return Some(self.register(spec, scope));
        }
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
            let member = Some(&self.queue[index]).filter(|member| !self.is_left(member))?;
            Some(member.address(member.decide(spec, scope.within(&view), member_directive, tolerate)?))
        });
        if decision.is_some() {
            return decision;
        }
        if let Some(member) = self.to_reclaim() {
            return self.permits.take(&self.want(spec), vec![member.id().to_owned()], scope);
        }
        if member_directive.is_winding_up() {
            return self.wind_up(spec, scope, directive).or_else(|| self.leave_ledger(scope, directive));
        }

        let phase = window::phase(spec.windows(), scope.run.wall_clock());
        if let Some(timer) = self.keep_window_timer(phase, scope) {
            return Some(timer);
        }
        let is_open = matches!(phase, WindowState::Open { .. }) || scope.run.ignore_windows;
        if let Some(decision) = self.decide_waves(spec, scope, is_open) {
            return Some(decision);
        }
        let may_go = directive.stop_mode == StopMode::Continue;
        let may_resume = may_go && is_around_held;
        if may_resume && let Some(member) = self.resumable(spec, scope) {
            return Some(member.address(Decision::record(MemberEvent::Resumed {})));
        }
        let turn = self.turn(spec, scope, Conditions { may_go, is_window_open: is_open }, listing);
        let (is_anyone_next, is_observing) = match turn {
            Turn::Decided(decision) => return Some(*decision),
            Turn::Take(member, strategy) if is_around_held || member.flags.must_recheck => {
                return self.take(spec, scope, member, strategy);
            }
            Turn::Take(..) => (true, false),
            Turn::Observing => (false, true),
            Turn::Nobody => (false, false),
        };
        if !is_observing && let Some(decision) = self.permits.drop_request() {
            return Some(decision);
        }
        // A freeze is a closed window.
        let is_frozen = self.permits.obstacle().is_some_and(|obstacle| obstacle.freeze.is_some());
        let (is_open, is_observing) = (is_open && !is_frozen, is_observing && !is_frozen);

        let (counts, is_troubled) = (&self.queue.counts, self.status_flags().troubled);
        let has_unsilenced = counts.running > 0 && !is_troubled && self.around.lacks_lease(around);
        let is_needed = is_anyone_next || may_go && (counts.resumable > 0 || has_unsilenced);
        if is_needed && self.around.is_complete() && self.around.status_flags().is_idle() && !is_around_held {
            let redo = self.around.retakes(around, |_| true);
            return Some(at_around(Decision::record(GraphEvent::Retaking { redo })));
        }
        // The holds of `around` stay during an observation, which would be stale by the time they were taken again.
        let is_idle = self.queue.counts.running == 0 && !self.queue.status_flags().busy && !is_observing;
        let holds = if !is_needed && !is_open && is_idle { HoldPolicy::Suspend } else { HoldPolicy::Keep };
        let stop_mode = if is_needed { StopMode::Continue } else { StopMode::Pause };
        let is_blocked = self.health_check.blocked_since().is_some();
        let leases = match is_needed {
            false if is_troubled && (is_blocked || !is_observing) => LeasePolicy::End,
            false if directive.leases == LeasePolicy::End && counts.running == 0 => LeasePolicy::End,
            false if self.must_unsilence(spec, scope.run.now) => LeasePolicy::Release,
            _ => LeasePolicy::Keep,
        };
        self.decide_around(spec, scope, Directive { leases, ..Directive::new(stop_mode, holds) })
    }

    /// Takes a member, or lets it go on, once its permit is granted.
    fn take(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        member: &MemberState,
        strategy: Strategy,
    ) -> Option<Decision> {
        let event = if member.flags.must_recheck {
            MemberEvent::Rechecked {}
        } else {
            MemberEvent::Started { strategy }
        };
        let decision = member.address(Decision::record(event));
        if !strategy.takes_member_down() {
            return Some(decision);
        }
        match self.permits.grant(&self.want(spec), scope) {
            PermitProgress::Done(versions) => Some(decision.checking(versions)),
            PermitProgress::Needs(asking) => Some(*asking),
            PermitProgress::Pending | PermitProgress::Refused => None,
        }
    }

    /// Once the rollout has wound up for good, gives back the permits of all members that have no hold in force.
    fn leave_ledger(&self, scope: Scope, directive: Directive) -> Option<Decision> {
        let may_go_on = directive.is_winding_up() && directive.holds == HoldPolicy::Keep;
        if may_go_on || !self.status_flags().is_idle() {
            return None;
        }
        self.permits.close().or_else(|| self.permits.leave().filter(|_| scope.run.has_ended))
    }

    /// A member whose failure has been answered, and which is of the cohort under way.
    fn resumable(&self, spec: RolloutSpec, scope: Scope) -> Option<&MemberState> {
        let counts = &self.queue.counts;
        if counts.resumable == 0 {
            return None;
        }
        let mut live = self.queue.flag_counts.live().map(|index| &self.queue[index]);
        live.find(|member| {
            member.is_resumable()
                && (counts.running == 0 || member.cohort == self.cohort)
                && self.guards_let_go_on(spec, scope, member)
        })
    }

    fn decide_around(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        self.around.decide(&spec.def.around, scope, directive, PARALLEL_STEPS).map(at_around)
    }

    /// Once no further member will be taken, ends the guards, the health check, the timers and the `around` steps.
    pub(super) fn wind_up(&self, spec: RolloutSpec, scope: Scope, directive: Directive) -> Option<Decision> {
        let stop = self.waves.stop(&spec.def.guards).or_else(|| self.health_check.stop());
        if let Some(decision) = stop.or_else(|| self.permits.drop_request()) {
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
            [Segment::Member(id)] => member(id)?.consult_own(spec, inner, query),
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
            [Segment::Part(part)] if part == BAKE_PART || Guard::find(&spec.def.guards, at).is_some() => {
                self.consult_waves(spec, scope, at, query)
            }
            [Segment::Part(part)] if part == PERMITS_PART => {
                self.permits.consult(|| self.want(spec), scope, query)
            }
            _ => {
                let work = |renderer: Renderer| Ok(self.health_check.work(&self.queue, spec, renderer));
                query
                    .reply(inner, work, |ending| self.health_check.conclude(&self.queue, spec, scope, ending))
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
