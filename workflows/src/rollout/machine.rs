//! The rollout: admits members into a step graph under a budget, as a sliding window.
//!
//! A member is taken once all of these hold, and they are seen to in this order: nothing has failed, the
//! canary is approved, there is room, a window is open, the listing and the survey are fresh, the member
//! is of the wave under way, the budget affords it, and the `around` steps are in force.

use std::collections::BTreeMap;

use rollbook_engine::{Conclusion, Intent, Presence, Segment};
use serde::{Deserialize, Serialize};

use super::{
    CanaryEvent, Hurdle, MemberEvent, RolloutEvent, RolloutSettings, Roster, Route, WindowEvent,
    health_check::{HealthCheck, HealthCheckStage},
    member::{Seat, Verdict, Wave},
    window::{self, Window, WindowState},
};
use crate::{
    definition::Count,
    effect::Work,
    limits::PARALLEL_STEPS,
    members::Member,
    run::{
        Applied, Ask, Drive, Event, Holds, Limits, Move, Notes, Pace, Progress, Pulse, Renderer, Reply,
        Scope, Stamp, State, illegal,
    },
    steps::{Bound, Gate, Graph, GraphEvent, Steps},
};

pub const AROUND: &str = "around";
const WINDOW: &str = "window";

/// What a kind has its rollout do.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub def: &'a RolloutSettings,
    pub steps: &'a dyn MemberSteps,
    /// The gate whose poll tells whether a member is up.
    pub health: Option<&'a Gate>,
    /// What is done with the members.
    pub route: Route,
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
    fn steps(&self, route: Route) -> &Steps;
}

impl MemberSteps for Steps {
    fn steps(&self, _: Route) -> &Steps {
        self
    }
}

impl<'a> Terms<'a> {
    /// A rollout that changes each member where it stands.
    pub fn new(def: &'a RolloutSettings, steps: &'a dyn MemberSteps, health: Option<&'a Gate>) -> Self {
        Self {
            def,
            steps,
            health,
            route: Route::Update,
            max_surge: Count::Number(0),
            max_parallel: usize::MAX,
            has_canary: true,
            earlier_failures: 0,
        }
    }

    pub fn steps(self, route: Route) -> &'a Steps {
        self.steps.steps(route)
    }

    /// A rollout that takes no member down waits for no window.
    fn windows(self) -> &'a [Window] {
        if self.route.takes_member_down() { &self.def.windows } else { &[] }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rollout {
    pub roster: Roster,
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
    undo: Option<Undo>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Canary {
    Unasked,
    Asked { since: Stamp, remaining: usize },
    Approved,
    Rejected,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Undo {
    pub(super) members: usize,
    is_around_planned: bool,
}

impl Rollout {
    pub fn new(terms: Terms, roster: Roster) -> Self {
        Self {
            size: roster.len(),
            roster,
            around: Graph::new(&terms.def.around),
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
        terms: Terms,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (at, event) {
            ([Segment::Member(id), rest @ ..], _) => {
                let (node, running) = (self.roster.find(id)?, self.roster.census.running);
                self.roster.change(node, |seat| seat.apply(terms, node, rest, event, stamp, notes))?;
                if self.roster.census.running < running {
                    self.last_end = stamp.seq;
                }
                if let ([], Event::Member(MemberEvent::Started { .. } | MemberEvent::Resumed {})) =
                    (rest, event)
                {
                    (self.wave, self.has_begun) = (self.roster[node].wave, true);
                }
            }
            ([Segment::Step(_), rest @ ..], _) => {
                self.around.apply(&terms.def.around, rest, event, stamp, notes)?;
                if let (Some(undo), [], Event::Steps(GraphEvent::Undoing { .. })) =
                    (&mut self.undo, rest, event)
                {
                    undo.is_around_planned = true;
                }
            }
            (_, Event::Survey(event)) => self.survey.apply(&mut self.roster, event, stamp)?,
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
                for node in 0..self.roster.len() {
                    self.roster.change(node, |seat| seat.rank = None);
                }
                for (rank, id) in members.iter().enumerate() {
                    self.roster.change(self.roster.find(id)?, |seat| {
                        seat.requeue(rank);
                        seat.flags.needs_undo = true;
                    });
                }
                self.around.reopen(&terms.def.around);
                self.undo = Some(Undo { members: members.len(), is_around_planned: false });
                self.canary = Canary::Approved;
            }
            _ => return Err(illegal("a rollout")),
        }
        Ok(())
    }

    /// Puts the members that failed or were cancelled back in line, to go on from where they stopped.
    pub fn reopen(&mut self, terms: Terms) {
        for node in 0..self.roster.len() {
            self.roster.change(node, |seat| {
                if matches!(seat.state, State::Failed | State::Cancelled) {
                    seat.requeue(node);
                }
            });
        }
        self.around.reopen(&terms.def.around);
        if self.canary != Canary::Approved {
            self.canary = Canary::Unasked;
        }
    }

    pub fn pulse(&self) -> Pulse {
        let is_rejected = self.canary == Canary::Rejected;
        let own = Pulse {
            busy: self.window.is_some(),
            waiting: matches!(self.canary, Canary::Asked { .. }) && self.roster.line().len() > 0,
            failing: is_rejected,
            rejected: is_rejected,
            ..Pulse::default()
        };
        own | self.roster.tally.pulse() | self.around.pulse() | self.survey.pulse()
    }

    pub fn limits(&self, terms: Terms) -> Limits {
        let limits = Limits::new(terms, self.size);
        if self.undo.is_some() { limits.for_undo() } else { limits }
    }

    /// Whether its canary has passed, with any approval that it needs.
    pub fn is_past_canary(&self, terms: Terms) -> bool {
        let is_approved = !terms.def.budget.approve_after_canary || self.canary == Canary::Approved;
        is_approved && self.roster.census.succeeded >= self.limits(terms).canary.max(1)
    }

    /// The instance that was created for a member.
    pub fn created_for(&self, id: &str) -> Option<&Member> {
        self.roster[self.roster.find(id).ok()?].created()
    }

    pub fn is_undoing(&self) -> bool {
        self.undo.is_some()
    }

    /// Whether every member has had its turn, with no failure left to answer.
    fn is_over(&self) -> bool {
        let census = &self.roster.census;
        self.roster.line().len() + census.running + census.resumable == 0
            && !self.roster.tally.pulse().failing
    }

    pub fn is_done(&self) -> bool {
        self.is_over()
            && self.pulse().is_still()
            && self.around.is_clean()
            && (!self.is_undoing() || self.around.is_through())
    }

    pub fn progress(&self) -> Progress {
        let total = self.undo.map_or(self.roster.len() - self.roster.census.kept, |undo| undo.members);
        Progress { done: total.saturating_sub(self.roster.len() - self.roster.census.ended), total }
    }

    /// The members that a rollback takes, the last changed first. Those left out of service are among
    /// them even with nothing to undo, so that they pass their gate and lose their holds.
    pub fn undoable(&self, terms: Terms) -> Vec<&Seat> {
        let has_undo = |seat: &&Seat| {
            seat.graph.as_ref().is_some_and(|graph| graph.is_undoable(terms.steps(seat.route)))
        };
        let can_mend =
            terms.steps(Route::Update).iter().any(|step| step.undo.is_some() || step.child().is_some());
        let is_stranded = |seat: &&Seat| {
            can_mend
                && (seat.pulse().holding || seat.state == State::Failed && seat.flags.verdict != Verdict::Fit)
        };
        let candidates = self.roster.iter().filter(|seat| !seat.flags.is_excused);
        let mut seats: Vec<_> = candidates.filter(|seat| has_undo(seat) || is_stranded(seat)).collect();
        seats.sort_by_key(|seat| std::cmp::Reverse(seat.graph.as_ref().map(|graph| graph.began())));
        seats
    }

    pub fn is_undoable(&self, terms: Terms) -> bool {
        self.around.is_undoable(&terms.def.around) || !self.undoable(terms).is_empty()
    }

    pub fn plan_undo(&self, terms: Terms) -> Move {
        let members = self.undoable(terms).iter().map(|seat| seat.member.id.clone()).collect();
        Move::record(RolloutEvent::Undoing { members })
    }

    /// `listing` is the kind's own condition for taking a member.
    pub fn decide(
        &self,
        terms: Terms,
        scope: Scope,
        drive: Drive,
        listing: impl Fn() -> Hurdle,
    ) -> Option<Move> {
        let around = &terms.def.around;
        let is_covered = self.around.is_through() && !self.around.has_lifted(around);
        let member_drive = match drive.pace {
            _ if drive.is_winding_up() => drive,
            _ if self.is_over() && self.is_undoing() => Drive::new(Pace::Halt, Holds::Release),
            _ if self.is_over() => Drive::new(Pace::Finish, Holds::Leave),
            _ => drive,
        };
        let bound = Bound(&self.around, around);
        let tolerate = self.limits(terms).tolerates_failure(&self.roster.census);
        let found = self.roster.tally.next(member_drive, scope.run.epoch, |node| {
            let seat = &self.roster[node];
            let found = seat.decide(terms, scope.within(&bound), member_drive, tolerate)?;
            Some(found.under(Segment::Member(seat.member.id.clone())))
        });
        if found.is_some() {
            return found;
        }
        if member_drive.is_winding_up() {
            return self.wind_up(terms, scope, drive);
        }

        let phase = window::phase(terms.windows(), scope.run.wall_clock());
        if let Some(timer) = self.time_window(phase, scope) {
            return Some(timer);
        }
        let is_open = matches!(phase, WindowState::Open { .. }) || scope.run.ignore_windows;
        let may_go = drive.pace == Pace::Go;
        if let Some(seat) = self.resumable().filter(|_| may_go && is_covered) {
            return Some(
                Move::record(MemberEvent::Resumed {}).under(Segment::Member(seat.member.id.clone())),
            );
        }
        let (next, is_reading) = match self.turn(terms, scope, may_go, is_open, listing) {
            Turn::Move(found) => return Some(*found),
            Turn::Take(seat, route) => (Some((seat, route)), false),
            Turn::Reading => (None, true),
            Turn::Nobody => (None, false),
        };
        if let Some((seat, route)) = next.filter(|_| is_covered) {
            return Some(
                Move::record(MemberEvent::Started { route }).under(Segment::Member(seat.member.id.clone())),
            );
        }
        let is_needed = next.is_some() || may_go && self.roster.census.resumable > 0;
        // Were the holds to go during a reading, it would be stale again by the time that they were back.
        let is_idle = self.roster.census.running == 0 && !self.roster.tally.pulse().busy && !is_reading;
        let around_drive = match () {
            () if is_needed && self.around.is_through() && self.around.pulse().is_still() && !is_covered => {
                let redo = self.around.retakes(around, |_| true);
                return Some(Move::record(GraphEvent::Retaking { redo }).under(Segment::Step(AROUND.into())));
            }
            () if is_needed => Drive::new(Pace::Go, Holds::Keep),
            () if !is_open && is_idle => Drive::new(Pace::Rest, Holds::Lift),
            () => Drive::new(Pace::Rest, Holds::Keep),
        };
        self.drive_around(terms, scope, around_drive)
    }

    /// A member whose failure has been answered, and which is of the wave under way.
    fn resumable(&self) -> Option<&Seat> {
        let census = &self.roster.census;
        let live =
            self.roster.tally.live().take_while(|_| census.resumable > 0).map(|node| &self.roster[node]);
        live.filter(|seat| seat.is_resumable()).find(|seat| census.running == 0 || seat.wave == self.wave)
    }

    fn drive_around(&self, terms: Terms, scope: Scope, drive: Drive) -> Option<Move> {
        let found = self.around.decide(&terms.def.around, scope, drive, PARALLEL_STEPS)?;
        Some(found.under(Segment::Step(AROUND.into())))
    }

    /// Ends what is not a member, once no further member will be taken.
    pub(super) fn wind_up(&self, terms: Terms, scope: Scope, drive: Drive) -> Option<Move> {
        if let Some(found) = self.survey.drop() {
            return Some(found);
        }
        if self.window.is_some() {
            return Some(Move::abandon(WindowEvent::Passed {}).under(Segment::Part(WINDOW.into())));
        }
        let is_still = self.roster.tally.pulse().is_still();
        let drive = match self.undo {
            _ if drive.is_winding_up() => drive,
            Some(Undo { is_around_planned: true, .. }) => drive,
            Some(_) if is_still && !self.around.pulse().busy => {
                return Some(
                    self.around.plan_undo(&terms.def.around, false, None).under(Segment::Step(AROUND.into())),
                );
            }
            _ if self.around.is_through() => drive,
            _ => drive.at_most(Pace::Halt),
        };
        self.drive_around(terms, scope, if is_still { drive } else { drive.with(Holds::Keep) })
    }

    /// Keeps a timer on the window's next edge.
    fn time_window(&self, phase: WindowState, scope: Scope) -> Option<Move> {
        if let Some((_, since)) = &self.window {
            // After a step of the system clock, another edge may be the next.
            return (since.seq < scope.run.clock_stepped)
                .then(|| Move::abandon(WindowEvent::Passed {}).under(Segment::Part(WINDOW.into())));
        }
        let (event, until) = match phase {
            WindowState::Open { until } => (WindowEvent::Opened { until: until? }, until?),
            WindowState::Closed { until } => (WindowEvent::Closed { until }, until),
        };
        Some(
            Move::open(event, Intent::Alarm(until), Presence::Background).under(Segment::Part(WINDOW.into())),
        )
    }

    fn turn(
        &self,
        terms: Terms,
        scope: Scope,
        may_go: bool,
        is_open: bool,
        listing: impl Fn() -> Hurdle,
    ) -> Turn<'_> {
        let (limits, census) = (self.limits(terms), &self.roster.census);
        let act = |found: Move| Turn::Move(found.into());
        let unblock = || match self.survey.stage {
            HealthCheckStage::Blocked { .. } => self.survey.drop().map_or(Turn::Nobody, act),
            _ => Turn::Nobody,
        };
        let Some(seat) = limits.next(&self.roster).filter(|_| !self.pulse().failing) else {
            return unblock();
        };
        if !may_go {
            return Turn::Nobody;
        }
        if terms.def.budget.approve_after_canary && limits.canary > 0 && !limits.is_in_canary(census) {
            let remaining = self.roster.line().len();
            match self.canary {
                Canary::Approved => {}
                Canary::Asked { remaining: asked, .. } if asked == remaining => return Turn::Nobody,
                _ => return act(Move::record(CanaryEvent::Waiting { remaining })),
            }
        }
        // A member that we left out of service is brought back at any hour.
        if !limits.has_room(census) || !(is_open || seat.flags.is_impaired) {
            return unblock();
        }
        if let HealthCheckStage::Reading(_) = self.survey.stage {
            return Turn::Reading;
        }
        match listing() {
            Hurdle::Cleared => {}
            Hurdle::Standing => return Turn::Reading,
            Hurdle::Move(found) => return Turn::Move(found),
        }
        if !self.survey.is_fresh(terms, scope.run) {
            return act(self.survey.drop().unwrap_or_else(HealthCheck::start));
        }
        let is_under_way = census.running + census.resumable > 0;
        match (limits.afford(census, seat), self.survey.stage) {
            (None, HealthCheckStage::Idle) if !is_under_way => act(HealthCheck::block(census.seen_down > 0)),
            (None, _) if !is_under_way => Turn::Nobody,
            (Some(route), HealthCheckStage::Idle)
                if !is_under_way || seat.wave == self.wave && census.resumable == 0 =>
            {
                Turn::Take(seat, route)
            }
            _ => unblock(),
        }
    }

    pub fn survey_work(&self, terms: Terms, renderer: Renderer) -> Work {
        self.survey.work(&self.roster, terms, renderer)
    }

    /// The order in which the members would be taken if each succeeded, and whether the budget would block.
    pub fn rehearse_order(&mut self, terms: Terms, down: &BTreeMap<String, String>) -> (Vec<String>, bool) {
        let limits = self.limits(terms);
        for node in 0..self.roster.len() {
            self.roster.change(node, |seat| {
                seat.down = down.get(&seat.member.id).map(|cause| cause.as_str().into())
            });
        }
        let (mut order, mut is_blocked) = (Vec::new(), false);
        while let Some(Ok(node)) = limits.next(&self.roster).map(|seat| self.roster.find(&seat.member.id)) {
            is_blocked |= limits.afford(&self.roster.census, &self.roster[node]).is_none();
            order.push(self.roster[node].member.id.clone());
            self.roster
                .change(node, |seat| (seat.state, seat.rank, seat.down) = (State::Succeeded, None, None));
        }
        (order, is_blocked)
    }

    pub fn consult(&self, terms: Terms, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        let bound = Bound(&self.around, &terms.def.around);
        match at {
            [Segment::Member(id), rest @ ..] => {
                self.roster[self.roster.find(id).ok()?].consult(terms, scope.within(&bound), rest, ask)
            }
            [Segment::Step(_), rest @ ..] => self.around.consult(&terms.def.around, scope, rest, ask),
            [Segment::Part(part)] if part == WINDOW => {
                Some(Reply::Conclusion(Conclusion::Event(WindowEvent::Passed {}.into())))
            }
            _ => self.survey.consult(&self.roster, terms, scope.within(&bound), ask),
        }
    }
}

enum Turn<'a> {
    Take(&'a Seat, Route),
    Move(Box<Move>),
    /// Somebody, once the world has been read.
    Reading,
    Nobody,
}
