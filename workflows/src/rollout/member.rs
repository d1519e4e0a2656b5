//! One member's way through a rollout.
//!
//! | From | Event | To |
//! |---|---|---|
//! | pending | started | running |
//! | running | returned | pending |
//! | running | succeeded, rolled back | the same |
//! | running | failed | failed, with its holds |
//! | failed | resumed | running |
//! | running, failed | halted | cancelled or failed; then assessed if it has holds |
//! | any | skipped | skipped, and out of the budget's count |

use super::{HEALTH_STEP, MemberEvent, RolloutSpec, Strategy};
use crate::{
    effect::Request,
    limits::PARALLEL_STEPS,
    prelude::*,
    run::is_default,
    steps::{Graph, GraphEvent, GraphView},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberState {
    pub member: Member,
    pub route: Strategy,
    pub state: State,
    /// The entry that gave it that state.
    pub since: Stamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<Box<Graph>>,
    /// Its place in line, while it waits to be taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rank: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wave: Wave,
    /// Why its last health poll was bad.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down: Option<Box<str>>,
    /// Why it failed, was skipped or keeps its holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: MemberFlags,
}

/// Only members of one wave are under way together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wave {
    pub is_last: bool,
    pub zone: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberFlags {
    /// It counts against `max_failures`.
    pub has_failed: bool,
    pub is_tolerated: bool,
    /// It is in line, and an earlier pass left it out of service.
    pub is_impaired: bool,
    /// It is out of the budget's count, and is not touched again.
    pub is_skipped: bool,
    pub is_halted: bool,
    /// It is in line to be rolled back, and its graph has no plan for that yet.
    pub needs_undo: bool,
    pub verdict: Verdict,
}

/// Whether the holds of a member that did not finish may go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    #[default]
    None,
    Assessing,
    Fit,
    Unfit,
}

impl MemberState {
    pub fn new(member: Member, rank: usize, wave: Wave, since: Stamp) -> Self {
        let (state, flags) = (State::Pending, MemberFlags::default());
        Self {
            member,
            route: Strategy::Update,
            state,
            since,
            graph: None,
            rank: Some(rank),
            wave,
            down: None,
            note: None,
            flags,
        }
    }

    /// A member that only counts towards the budget.
    pub fn kept(member: Member, since: Stamp) -> Self {
        Self {
            route: Strategy::Keep,
            state: State::Succeeded,
            rank: None,
            ..Self::new(member, 0, Wave::default(), since)
        }
    }

    pub fn apply(
        &mut self,
        spec: RolloutSpec,
        node: usize,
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
            return graph.apply(spec.steps(self.route), at, event, stamp, notes);
        };
        let before = self.state;
        match event {
            MemberEvent::Started { route } => {
                if std::mem::replace(&mut self.route, *route) != *route {
                    self.graph = None;
                }
                let graph = self.graph.get_or_insert_with(|| Graph::new(spec.steps(*route)).into());
                if self.flags.is_halted && !self.flags.needs_undo {
                    graph.reopen(spec.steps(*route));
                    graph.reopen_releases(spec.steps(*route));
                }
                (self.state, self.rank, self.note) = (State::Running, None, None);
                self.flags = MemberFlags { needs_undo: self.flags.needs_undo, ..MemberFlags::default() };
            }
            MemberEvent::Returned {} => (self.state, self.rank) = (State::Pending, Some(node)),
            MemberEvent::Succeeded {} => (self.state, self.down) = (State::Succeeded, None),
            MemberEvent::RolledBack {} => (self.state, self.down) = (State::RolledBack, None),
            MemberEvent::Failed { error, tolerated } => {
                (self.state, self.note) = (State::Failed, Some(error.as_str().into()));
                (self.flags.has_failed, self.flags.is_tolerated) = (true, *tolerated);
            }
            MemberEvent::Resumed {} => {
                (self.state, self.note, self.flags) = (State::Running, None, MemberFlags::default())
            }
            MemberEvent::Skipped { cause } => self.excuse(cause),
            MemberEvent::Halted {} => {
                self.flags.is_halted = true;
                if self.state == State::Running {
                    self.state = State::Cancelled;
                }
            }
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

    pub fn excuse(&mut self, cause: &str) {
        if !matches!(self.state, State::Succeeded | State::RolledBack) {
            self.state = State::Skipped;
        }
        self.note = Some(self.note.as_ref().map_or(cause.into(), |note| format!("{cause}; {note}").into()));
        (self.flags.is_skipped, self.flags.is_halted, self.rank) = (true, true, None);
    }

    /// Puts a member that an earlier pass has dealt with back in line.
    pub fn requeue(&mut self, rank: usize) {
        let is_unfinished = matches!(self.state, State::Failed | State::Cancelled);
        self.flags.is_impaired |= is_unfinished && self.flags.verdict != Verdict::Fit;
        (self.flags.verdict, self.flags.has_failed) = (Verdict::None, false);
        (self.state, self.rank) = (State::Pending, Some(rank));
    }

    /// Whether it is out of service already, so that taking it costs nothing.
    pub fn is_already_down(&self) -> bool {
        self.down.is_some() || self.flags.is_impaired
    }

    /// Whether its health is there to be read, as against known from its steps.
    pub fn is_health_checked(&self) -> bool {
        let is_gone = matches!(self.route, Strategy::Add | Strategy::Label)
            || self.route == Strategy::Remove && self.state != State::Pending;
        !(self.flags.is_skipped || is_gone || matches!(self.state, State::Running | State::Failed))
    }

    pub fn created(&self) -> Option<&Member> {
        self.graph.as_ref()?.created.as_deref()
    }

    /// Whether it has failed, and that failure has been answered.
    pub fn is_resumable(&self) -> bool {
        self.state == State::Failed && !self.flags.is_halted && !self.is_troubled()
    }

    /// Whether a step of it has failed, or the release of one of its holds.
    pub fn is_troubled(&self) -> bool {
        self.graph.as_ref().is_some_and(|graph| {
            graph.status_flags().failing
                || graph.is_through() && graph.is_clean() && graph.status_flags().holding
        })
    }

    pub fn status_flags(&self) -> StatusFlags {
        let steps = self.graph.as_ref().map_or_else(StatusFlags::default, |graph| graph.status_flags());
        let own = match self.state {
            _ if self.flags.is_halted => {
                StatusFlags { busy: self.flags.verdict == Verdict::Assessing, ..StatusFlags::default() }
            }
            State::Running => StatusFlags { open: true, waiting: steps.waiting, ..StatusFlags::default() },
            State::Failed => {
                let halts_run = self.is_troubled() && !self.flags.is_tolerated;
                StatusFlags { open: true, waiting: halts_run, failing: halts_run, ..StatusFlags::default() }
            }
            _ => StatusFlags::default(),
        };
        steps.muted() | own
    }

    /// `tolerate` says whether a failure now would leave the rollout going.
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
        match self.state {
            _ if self.flags.is_halted => self.wind_up(graph, spec, scope, directive),
            State::Running if directive.stop_mode > StopMode::FinishMembers => halt,
            State::Running => self.run(graph, spec, scope, tolerate).or_else(|| {
                let is_stuck = !graph.status_flags().busy || graph.status_flags().waiting;
                halt.filter(|_| directive.is_winding_up() && is_stuck)
            }),
            State::Failed if directive.is_winding_up() => halt,

            State::Failed => graph.decide(
                spec.steps(self.route),
                scope,
                Directive::new(StopMode::Pause, HoldPolicy::Keep),
                PARALLEL_STEPS,
            ),
            _ => None,
        }
    }

    fn run(&self, graph: &Graph, spec: RolloutSpec, scope: Scope, tolerated: bool) -> Option<Decision> {
        if self.flags.needs_undo {
            return Some(graph.plan_undo(spec.steps(self.route), true, spec.health.map(|_| HEALTH_STEP)));
        }
        // Its turn was judged before a restart, and the window or the fleet's health may have changed since.
        if self.since.seq < scope.run.attached.seq && !graph.is_undoing() && graph.is_untouched() {
            return Some(Decision::record(MemberEvent::Returned {}));
        }
        if self.is_troubled() {
            // Other members may need the fleet that its child still holds.
            let tolerated = tolerated && !graph.has_lock();
            return Some(Decision::record(MemberEvent::Failed {
                error: graph.trouble(spec.steps(self.route)),
                tolerated,
            }));
        }
        let holds = if graph.is_through() { HoldPolicy::Release } else { HoldPolicy::Keep };
        graph
            .decide(spec.steps(self.route), scope, Directive::new(StopMode::Continue, holds), PARALLEL_STEPS)
            .or_else(|| {
                let end =
                    if graph.is_undoing() { MemberEvent::RolledBack {} } else { MemberEvent::Succeeded {} };
                (graph.is_through() && graph.is_clean()).then(|| Decision::record(end))
            })
    }

    fn wind_up(
        &self,
        graph: &Graph,
        spec: RolloutSpec,
        scope: Scope,
        directive: Directive,
    ) -> Option<Decision> {
        let is_ending = directive.is_winding_up() && directive.holds != HoldPolicy::Keep;
        let is_given_up = self.flags.is_skipped || self.state == State::Failed;
        // A member that failed or was skipped keeps its holds, unless the run is cancelled and it is well.
        let is_judged = is_ending
            && directive.holds == HoldPolicy::Release
            && graph.status_flags().holding
            && (directive.stop_mode == StopMode::Abort || !is_given_up);
        let holds = match self.flags.verdict {
            Verdict::Fit => HoldPolicy::Release,
            Verdict::None | Verdict::Assessing if is_judged || !(is_ending || self.flags.is_skipped) => {
                HoldPolicy::Keep
            }
            _ => HoldPolicy::Leave,
        };
        let stop_mode = if self.flags.is_skipped {
            StopMode::Abort
        } else {
            directive.stop_mode.max(StopMode::FinishCommands)
        };
        graph.decide(spec.steps(self.route), scope, Directive::new(stop_mode, holds), PARALLEL_STEPS).or_else(
            || {
                (is_judged && self.flags.verdict == Verdict::None && !graph.status_flags().busy)
                    .then(|| assess(graph, spec.steps(self.route), spec))
            },
        )
    }

    /// One poll of its health gate.
    pub fn poll(&self, spec: RolloutSpec, renderer: Renderer) -> Result<Request, String> {
        let gate = spec.health.ok_or("the rollout has no health gate")?;
        let bound = self.graph.as_ref().map(|graph| GraphView(graph, spec.steps(self.route)));
        let successor = self.created().filter(|_| self.state == State::Succeeded);
        let scope = Scope { member: successor.or(Some(&self.member)), ..renderer.scope };
        let scope = bound.as_ref().map_or(scope, |bound| scope.within(bound));
        let at = renderer.at.join(Segment::Step(HEALTH_STEP.into()));
        Renderer { scope, at: &at, ..renderer }.request(&gate.poll, gate.poll_timeout)
    }

    pub fn consult(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        if !at.is_empty() {
            return self.graph.as_ref()?.consult(
                spec.steps(self.route),
                Scope { member: Some(&self.member), ..scope },
                at,
                query,
            );
        }
        query.reply(
            scope,
            |renderer| self.poll(spec, renderer).map(Work::Read),
            |ending| {
                let (fit, cause) = match ending {
                    Ending::Outcome(Outcome::Done(_)) => (true, "it is healthy".into()),
                    Ending::Outcome(Outcome::Failed { error, .. }) => {
                        (false, format!("it is changed and unhealthy: {error}"))
                    }
                    _ => (false, "it is changed, and its health could not be read".into()),
                };
                Some(MemberEvent::Assessed { fit, cause })
            },
        )
    }
}

fn assess(graph: &Graph, steps: &Steps, spec: RolloutSpec) -> Decision {
    let (fit, cause) = if graph.is_through() {
        (true, "all its steps passed")
    } else if graph.has_destroyed(steps) {
        (true, "it is destroyed")
    } else if !graph.has_changed(steps) && !graph.is_undoing() {
        (true, "it was not changed")
    } else if graph.may_still_be_running(steps) {
        (false, "a step may still be running on it")
    } else if spec.health.is_none() {
        (false, "it is changed, and there is no health gate to tell whether it is well")
    } else {
        return Decision::open(MemberEvent::Assessing {}, Intent::Effect, Presence::Urgent);
    };
    Decision::record(MemberEvent::Assessed { fit, cause: cause.into() })
}
