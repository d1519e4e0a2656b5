//! A rolling update in place, or a node replacement: lists the members, and hands them to a rollout.
//!
//! A node replacement that loops rests between rounds. It then lists without the lock, and writes nothing
//! until a node is due.

use super::{InPlace, ListingEvent};
use crate::{
    kubernetes::TERMINATE_STEP,
    prelude::*,
    reconcile::{self, Reconciler},
    rollout::{MemberQueue, Precondition, ReadTiming, Rollout},
    steps::{ClusterMemory, NodeContext, field},
};

pub const LISTING: &str = "listing";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InPlaceMachine {
    pub(super) stage: ListingStage,
    pub(super) last: Option<ReadTiming>,
    pub rollout: Option<Rollout>,
    pub(super) memory: ClusterMemory,
    /// The loop that a looping node replacement runs between its rounds.
    pub(super) reconciler: Reconciler,
    /// Whether another round may follow this one.
    has_rounds: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) enum ListingStage {
    #[default]
    Idle,
    Listing(Stamp),
    Failed {
        error: String,
        since: Stamp,
    },
}

pub(super) fn here(found: Decision) -> Decision {
    found.under(Segment::Part(LISTING.into()))
}

impl InPlaceMachine {
    fn apply_listing(&mut self, def: &InPlace, event: &ListingEvent, stamp: Stamp) -> Applied {
        let began =
            if let ListingStage::Listing(began) = std::mem::take(&mut self.stage) { began } else { stamp };
        self.follow_loop(event, stamp);
        match event {
            ListingEvent::Started {} => self.stage = ListingStage::Listing(stamp),
            ListingEvent::Failed { error } => {
                self.stage = ListingStage::Failed { error: error.clone(), since: stamp }
            }
            ListingEvent::Dropped {} | ListingEvent::Drifted {} => {}
            ListingEvent::Resting { .. } => {
                let member_states = self.rollout.iter().flat_map(|rollout| rollout.queue.iter());
                let given_up = member_states
                    .filter(|member_state| matches!(member_state.state, State::Failed | State::Skipped));
                self.memory
                    .passed_over
                    .extend(given_up.filter_map(|member_state| field(&member_state.member, "uid")));
                self.rollout = None;
            }
            ListingEvent::Read { members, last, kept, known, cluster } => {
                let queue =
                    MemberQueue::new(members, kept, last, def.rollout.budget.one_at_a_time.as_deref(), stamp);
                self.rollout = Some(Rollout::new(def.spec(), queue));
                self.has_rounds = def.nodes().is_some_and(|nodes| nodes.every.is_some());
                self.last = Some(ReadTiming { began, ended: stamp });
                let (known, passed_over) = (
                    known.iter().cloned().collect::<std::collections::BTreeSet<_>>(),
                    &mut self.memory.passed_over,
                );
                passed_over.retain(|uid| known.contains(uid));
                self.memory.spare = 0;
                (self.memory.known, self.memory.terminated, self.memory.cluster) =
                    (known.into(), Vec::new(), cluster.clone());
            }
            ListingEvent::Reread { changed, last, gone, spare } => {
                self.memory.spare = *spare;
                let Rollout { queue, size, .. } =
                    self.rollout.as_mut().ok_or_else(|| illegal("a first listing"))?;
                for member in changed {
                    queue.change(queue.find(&member.id)?, |member_state| {
                        (member_state.member, member_state.wave.is_last) =
                            (member.clone(), last.contains(&member.id));
                    });
                }
                for id in gone {
                    queue.change(queue.find(id)?, |member_state| member_state.excuse("no longer listed"));
                }
                *size = size.saturating_sub(gone.len());
                self.last = Some(ReadTiming { began, ended: stamp });
            }
        }
        Ok(())
    }

    /// Whether its round is over but for holds, which a run that loops must not lose sight of.
    pub(super) fn is_blocked_by_holds(&self) -> bool {
        self.has_rounds && self.rollout.as_ref().is_some_and(|it| it.is_done() && it.status_flags().holding)
    }

    fn list(&self, def: &InPlace, scope: Scope) -> Precondition {
        // Taking a member down can move the role that `last` looks for, so each one makes the listing stale.
        let is_current = |(rollout, reading): (&Rollout, ReadTiming)| {
            rollout.is_undoing()
                || reading.is_fresh(scope.run) && (def.last.is_none() || reading.began.seq > rollout.last_end)
        };
        let found = match (&self.stage, def.members.fixed_members()) {
            (ListingStage::Listing(_), _) => return Precondition::Pending,
            (ListingStage::Failed { since, .. }, _) if since.seq > scope.run.epoch => {
                return Precondition::Pending;
            }
            (_, Some(_)) if self.rollout.is_some() => return Precondition::Met,
            (_, Some(members)) => Decision::record(self.listed(def, scope, members)),
            _ if self.rollout.as_ref().zip(self.last).is_some_and(is_current) => {
                return Precondition::Met;
            }
            _ => Decision::open(ListingEvent::Started {}, Intent::Effect, Presence::Patient),
        };
        Precondition::Needs(here(found).into())
    }

    /// What a listing says, whether or not the run loops.
    pub fn read(&self, def: &InPlace, scope: Scope, outcome: &Outcome) -> ListingEvent {
        match def.members.members(outcome) {
            _ if *outcome == Outcome::NotStarted => ListingEvent::Dropped {},
            Ok(members) => self.listed(def, scope, &members),
            Err(error) => ListingEvent::Failed { error },
        }
    }

    /// Runs `visit` in a scope that knows the cluster, if the members are nodes.
    pub fn in_cluster<T>(&self, def: &InPlace, scope: Scope, visit: impl FnOnce(Scope) -> T) -> T {
        let counts = |id: &&String| {
            self.rollout.iter().any(|it| it.queue.find(id).is_ok_and(|node| !it.queue[node].flags.is_skipped))
        };
        let owed = self
            .memory
            .terminated
            .iter()
            .filter(counts)
            .map(String::as_str)
            .zip(1 + self.memory.spare..)
            .collect();
        let has_nodes = def.nodes().is_some() || def.is_scaling_group();
        let cluster = has_nodes.then(|| NodeContext { def: def.nodes(), memory: &self.memory, owed });
        visit(Scope { cluster: cluster.as_ref().or(scope.cluster), ..scope })
    }
}

impl Kind for InPlaceMachine {
    type Spec = InPlace;

    fn new(_: &InPlace) -> Self {
        Self::default()
    }

    fn reopen(&mut self, def: &InPlace) {
        if let Some(rollout) = &mut self.rollout {
            rollout.reopen(def.spec());
        }
    }

    fn wants_lock(&self, _: &InPlace, _: Scope) -> bool {
        !self.reconciler.is_watching()
    }

    fn convergence(&self) -> Convergence {
        match self.reconciler.failures() {
            Some(_) => Convergence::Degraded,
            None if self.reconciler.is_resting() => Convergence::Converged,
            None => Convergence::Working,
        }
    }

    fn has_changed(&self, _: &InPlace) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.has_begun)
    }

    fn rollback(&self) -> Option<&dyn Rollback<InPlace>> {
        Some(self.rollout.as_ref()?)
    }
    fn apply(
        &mut self,
        def: &InPlace,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        if let ([Segment::Part(_)], Event::Listing(event)) = (at, event) {
            return self.apply_listing(def, event, stamp);
        }
        let rollout = self.rollout.as_mut().ok_or_else(|| illegal("a rolling update with no members yet"))?;
        rollout.apply(def.spec(), at, event, stamp, notes)?;
        if let ([Segment::Member(id), Segment::Step(step)], Event::Step(_)) = (at, event)
            && step == TERMINATE_STEP
            && def.replaces()
            && let Some(graph) = &rollout.queue[rollout.queue.find(id)?].graph
            && matches!(graph.state_of(&def.each, step), Some(State::Succeeded | State::Skipped))
        {
            self.memory.terminated.push(id.clone());
        }
        Ok(())
    }

    fn status_flags(&self) -> StatusFlags {
        let waiting = matches!(self.stage, ListingStage::Failed { .. });
        // Once members are changed, an inventory that is down for a moment must not roll them back.
        let failing = waiting && self.rollout.is_none();
        let busy = matches!(self.stage, ListingStage::Listing(_));
        let own = StatusFlags {
            busy,
            waiting: waiting || self.is_blocked_by_holds(),
            failing,
            ..StatusFlags::default()
        };
        self.rollout.as_ref().map_or(own, |rollout| own | rollout.status_flags())
    }

    fn is_done(&self, def: &InPlace, scope: Scope, _: HoldPolicy) -> bool {
        let is_last_round = |rollout: &Rollout| def.every(scope).is_none() || rollout.is_undoing();
        self.rollout.as_ref().is_some_and(|it| is_last_round(it) && it.is_done())
            && self.status_flags().is_idle()
    }

    fn decide(&self, def: &InPlace, scope: Scope, directive: Directive) -> Option<Decision> {
        let is_needless = directive.is_winding_up()
            || self.rollout.as_ref().is_some_and(|rollout| rollout.queue.line().len() == 0);
        match (&self.stage, &self.rollout) {
            (ListingStage::Listing(_), _) if is_needless => {
                Some(here(Decision::abandon(ListingEvent::Dropped {})))
            }
            (ListingStage::Failed { .. }, _) if is_needless => {
                Some(here(Decision::record(ListingEvent::Dropped {})))
            }
            (_, Some(rollout)) => {
                rollout.decide(def.spec(), scope, directive, || self.list(def, scope)).or_else(|| {
                    let rests =
                        def.every(scope).is_some() && !directive.is_winding_up() && !rollout.is_undoing();
                    (rests && rollout.is_done() && !self.is_blocked_by_holds())
                        .then(|| here(Decision::record(ListingEvent::Resting { fault: None })))
                })
            }
            (_, None) if def.every(scope).is_some() => reconcile::decide(self, def, scope, directive),
            (_, None) => match self.list(def, scope) {
                Precondition::Needs(found) if directive.stop_mode == StopMode::Continue => Some(*found),
                _ => None,
            },
        }
    }

    fn consult(&self, def: &InPlace, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        self.in_cluster(def, scope, |scope| {
            if !matches!(at, [Segment::Part(part)] if part == LISTING) {
                return self.rollout.as_ref()?.consult(def.spec(), scope, at, query);
            }
            if self.rollout.is_none() && def.every(scope).is_some() {
                return reconcile::consult(self, def, scope, query);
            }
            query.reply_with(
                scope,
                |renderer| def.members.effect(renderer),
                |ending| {
                    let Ending::Outcome(outcome) = ending else { return None };
                    Some(Conclusion::Event(self.read(def, scope, outcome).into()))
                },
            )
        })
    }
}

impl Rollback<InPlace> for Rollout {
    fn is_undoing(&self) -> bool {
        Rollout::is_undoing(self)
    }

    fn can_plan_undo(&self, _: &InPlace) -> bool {
        true
    }

    fn is_undoable(&self, def: &InPlace) -> bool {
        Rollout::is_undoable(self, def.spec())
    }

    fn may_undo_by_itself(&self) -> bool {
        true
    }

    fn plan_undo(&self, def: &InPlace) -> Option<Decision> {
        Some(Rollout::plan_undo(self, def.spec()))
    }
}
