//! The machine of a rolling update in place, or of a node replacement: lists the members, and hands them to a rollout.
//!
//! The first listing fixes the members. Before the rollout takes one of them, a stale listing is repeated, which can
//! change or excuse members but adds none (see `listing.rs`). A listing that fails waits for a person or a restart,
//! and also counts as a failure of the run if it was the first.
//!
//! With `only_if` or `prepare`, all members are prepared before the rollout begins (see `preparation.rs`).
//!
//! Only a node replacement with `every` runs the loop of [`crate::reconcile`], and only between its rounds (see
//! `observe.rs`). The listing is then the loop's observation, and a node that is due starts the next round.

use super::{
    InPlace, ListingEvent,
    listing::was_termination_cut_short,
    preparation::PreparationState,
    relisting::{Relisting, life_for_last},
};
use crate::{
    kubernetes::TERMINATE_STEP,
    prelude::*,
    reconcile::{self, Reconciler},
    rollout::{HEALTH_STEP, Precondition, ReadTiming, Rollout},
    steps::{ClusterMemory, NodeContext, field},
};

/// The part of the machine's address at which its listing is open. The name is stored.
pub const LISTING: &str = "listing";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InPlaceMachine {
    pub(super) stage: ListingStage,
    /// When the last good listing was made.
    pub(super) last: Option<ReadTiming>,
    pub(super) relisting: Relisting,
    pub rollout: Option<Rollout>,
    #[serde(default)]
    pub(super) preparation: PreparationState,
    pub(super) memory: ClusterMemory,
    /// The loop that a looping node replacement runs between its rounds.
    pub(super) reconciler: Reconciler,
    /// True if another round may follow this one.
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

impl Kind for InPlaceMachine {
    type Spec = InPlace;

    fn new(_: &InPlace) -> Self {
        Self::default()
    }

    fn reopen(&mut self, def: &InPlace) {
        self.preparation.reopen(def);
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
            self.apply_listing(def, event, stamp)?;
            self.rollout.iter_mut().for_each(|rollout| rollout.revise_entry(def.spec(), notes));
            return Ok(());
        }
        if let Some((preparation, rest)) = def.within_preparation(at) {
            return self.apply_preparation(def.spec(), preparation, rest, event, stamp, notes);
        }
        let rollout = self.rollout.as_mut().ok_or_else(|| illegal("a rolling update with no members yet"))?;
        rollout.apply(def.spec(), at, event, stamp, notes)?;
        let ([Segment::Member(id), rest @ ..], true) = (at, def.replaces()) else { return Ok(()) };
        let member = &rollout.queue[rollout.queue.find(id)?];
        if let ([Segment::Step(step)], Event::Step(JobEvent::Started { .. })) = (rest, event)
            && step == TERMINATE_STEP
        {
            self.memory.sent_terminate.entry(id.clone()).or_insert(stamp.seq);
        }
        if let ([Segment::Step(step)], Event::Step(_), Some(graph)) = (rest, event, &member.graph)
            && step == TERMINATE_STEP
            && matches!(graph.state_of(&def.each, step), Some(State::Succeeded | State::Skipped))
        {
            if !self.memory.perhaps_terminated.remove(id) {
                self.memory.terminated.push(id.clone());
            }
        } else if member.flags.is_skipped
            && was_termination_cut_short(def, member)
            && self.memory.perhaps_terminated.insert(id.clone())
        {
            // If it went through, its new node must not pass for that of a member which was terminated after it.
            let ClusterMemory { sent_terminate, terminated, .. } = &mut self.memory;
            let own = sent_terminate.get(id);
            let next = terminated.iter().position(|other| own.is_some() && sent_terminate.get(other) > own);
            terminated.insert(next.unwrap_or(terminated.len()), id.clone());
        }
        Ok(())
    }

    fn status_flags(&self) -> StatusFlags {
        let has_failed = matches!(self.stage, ListingStage::Failed { .. });
        // Once members are changed, an inventory that is down for a moment must not roll them back.
        let failing = has_failed && self.rollout.is_none();
        let busy = matches!(self.stage, ListingStage::Listing(_));
        let waiting = has_failed || self.is_blocked_by_holds();
        let own = StatusFlags { busy, waiting, failing, ..StatusFlags::default() }
            | self.preparation.status_flags();
        self.rollout.as_ref().map_or(own, |rollout| own | rollout.status_flags())
    }

    fn is_done(&self, def: &InPlace, scope: Scope, _: HoldPolicy) -> bool {
        let is_last_round = |rollout: &Rollout| def.every(scope).is_none() || rollout.is_undoing();
        let rollout = match self.preparing(def) {
            Some(_) => self.preparation.rollout.as_ref().filter(|_| def.each.is_empty()),
            None => self.rollout.as_ref(),
        };
        rollout.is_some_and(|it| is_last_round(it) && it.is_done()) && self.status_flags().is_idle()
    }

    fn decide(&self, def: &InPlace, scope: Scope, directive: Directive) -> Option<Decision> {
        let is_needless = directive.is_winding_up()
            || self.rollout.as_ref().is_some_and(|rollout| rollout.queue.waiting().len() == 0);
        match (&self.stage, &self.rollout) {
            (ListingStage::Listing(_), _) if is_needless => {
                Some(at_listing(Decision::abandon(ListingEvent::Dropped {})))
            }
            (ListingStage::Failed { .. }, _) if is_needless => {
                Some(at_listing(Decision::record(ListingEvent::Dropped {})))
            }
            _ if self.preparing(def).is_some() => self.decide_preparation(def, scope, directive),
            (_, Some(rollout)) => {
                let decision = rollout
                    .decide(def.spec(), scope, directive, |as_of| self.precondition(def, scope, as_of));
                let loops = def.every(scope).is_some() && !directive.is_winding_up() && !rollout.is_undoing();
                if decision.is_none() && loops && rollout.is_done() && !self.is_blocked_by_holds() {
                    return Some(at_listing(Decision::record(ListingEvent::Resting { fault: None })));
                }
                decision
            }
            (_, None) if def.every(scope).is_some() => reconcile::decide(self, def, scope, directive),
            (_, None) => match self.precondition(def, scope, scope.run.now) {
                Precondition::Needs(listing) if directive.stop_mode == StopMode::Continue => Some(*listing),
                _ => None,
            },
        }
    }

    fn consult(&self, def: &InPlace, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        self.in_cluster(def, scope, |scope| {
            if let Some((_, rest)) = def.within_preparation(at) {
                return self.consult_preparation(def, scope, rest, query);
            }
            if !matches!(at, [Segment::Part(part)] if part == LISTING) {
                return self.rollout.as_ref()?.consult(def.spec(), scope, at, query);
            }
            if self.rollout.is_none() && def.every(scope).is_some() {
                return reconcile::consult(self, def, scope, query);
            }
            let effect_request = |renderer: Renderer| def.members.effect(renderer);
            query.reply_with(scope, effect_request, |ending| {
                let Ending::Outcome(outcome) = ending else { return None };
                Some(Conclusion::Event(self.conclude_listing(def, scope, outcome).into()))
            })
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

impl InPlaceMachine {
    fn apply_listing(&mut self, def: &InPlace, event: &ListingEvent, stamp: Stamp) -> Applied {
        let began = if let ListingStage::Listing(began) = self.stage { began } else { stamp };
        self.stage = ListingStage::Idle;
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
            ListingEvent::Read { members, last, kept, left_out, known, cluster } => {
                let rollout = self.rollout.insert(def.start_rollout(members, kept, *left_out, last, stamp));
                self.relisting = Relisting::new(rollout, BTreeSet::new(), None);
                self.has_rounds = def.nodes().is_some_and(|nodes| nodes.every.is_some());
                self.last = Some(ReadTiming { began, ended: stamp });
                self.memory.known = BTreeSet::from_iter(known.iter().cloned()).into();
                self.memory.passed_over.retain(|uid| self.memory.known.contains(uid));
                self.memory.spare = 0;
                self.memory.sent_terminate.clear();
                self.memory.terminated.clear();
                self.memory.perhaps_terminated.clear();
                self.memory.cluster.clone_from(cluster);
            }
            ListingEvent::Reread { changed, last, gone, spare, volatile, refreshed } => {
                self.memory.spare = *spare;
                let rollout = self.rollout.as_mut().ok_or_else(|| illegal("a first listing"))?;
                let Rollout { queue, size, .. } = rollout;
                let last = BTreeSet::from_iter(last);
                for member in changed {
                    queue.change(queue.find(&member.id)?, |member_state| {
                        member_state.member = member.clone();
                        member_state.read_values(&def.rollout.budget.max_per);
                        member_state.cohort.is_last = last.contains(&member.id);
                        if member.is_outside_limit() && member_state.graph.is_none() {
                            member_state.keep();
                        }
                    });
                }
                for id in gone {
                    queue.change(queue.find(id)?, |member_state| member_state.unlist());
                }
                *size = size.saturating_sub(gone.len());
                self.relisting = Relisting::new(rollout, volatile.clone(), refreshed.clone());
                self.last = Some(ReadTiming { began, ended: stamp });
            }
        }
        Ok(())
    }

    /// True if the round is over but for its holds, which a run that loops must release before the next round.
    pub(super) fn is_blocked_by_holds(&self) -> bool {
        self.has_rounds && self.rollout.as_ref().is_some_and(|it| it.is_done() && it.status_flags().holding)
    }

    /// Whether the listing is current enough for a member to be taken, and what starts a new one if it is not.
    fn precondition(&self, def: &InPlace, scope: Scope, as_of: Time) -> Precondition {
        let is_current = |(rollout, read): (&Rollout, ReadTiming)| {
            // Taking a member down can move the role that `last` selects.
            let may_have_moved = def.last.is_some()
                && read.began.seq <= rollout.last_end
                && read.began.time + life_for_last(rollout) <= scope.run.now;
            let is_outdated = may_have_moved || !self.relisting.has_refreshed_next(def, rollout);
            rollout.is_undoing() || read.is_fresh(scope.run, as_of) && !is_outdated
        };
        let decision = match (&self.stage, def.members.fixed_members()) {
            (ListingStage::Listing(_), _) => return Precondition::Pending,
            (ListingStage::Failed { since, .. }, _) if since.seq > scope.run.epoch => {
                return Precondition::Held;
            }
            (_, Some(_)) if self.rollout.is_some() => return Precondition::Met,
            (_, Some(members)) => Decision::record(self.listed(def, scope, members)),
            _ if self.rollout.as_ref().zip(self.last).is_some_and(is_current) => {
                return Precondition::Met;
            }
            _ => Decision::open(ListingEvent::Started {}, Intent::Effect, Presence::Patient),
        };
        Precondition::Needs(at_listing(decision).into())
    }

    /// The terminated members that are each owed a new node, in the order of their termination.
    ///
    /// New nodes cannot be told apart, so a member that was given up before its replacement came is still owed one, or
    /// that would pass for another's. It is written off once a later member has been given up too.
    pub(super) fn owed(&self, def: &InPlace) -> Vec<&str> {
        let is_given_up = |id: &&str| {
            let member = self.rollout.as_ref().and_then(|it| Some(&it.queue[it.queue.find(id).ok()?]));
            let gate = member.and_then(|member| member.graph.as_ref()?.state_of(&def.each, HEALTH_STEP));
            gate == Some(State::Skipped)
                || gate != Some(State::Succeeded) && member.is_none_or(|it| it.flags.is_skipped)
        };
        let mut terminated: Vec<&str> = self.memory.terminated.iter().map(String::as_str).collect();
        let last_given_up = terminated.iter().copied().rfind(is_given_up);
        terminated.retain(|id| !is_given_up(id) || Some(*id) == last_given_up);
        terminated
    }

    /// Runs `visit` in a scope that knows the cluster, if the members are nodes.
    pub fn in_cluster<T>(&self, def: &InPlace, scope: Scope, visit: impl FnOnce(Scope) -> T) -> T {
        // Each terminated node is owed one more new node than the one before it.
        let owed = self.owed(def).into_iter().zip(1 + self.memory.spare..).collect();
        let has_nodes = def.nodes().is_some() || def.is_scaling_group();
        let cluster = has_nodes.then(|| NodeContext { def: def.nodes(), memory: &self.memory, owed });
        let extension = self.preparation.first_check.as_ref().map(|check| check as _).or(scope.extension);
        visit(Scope { cluster: cluster.as_ref().or(scope.cluster), extension, ..scope })
    }
}

/// Addresses a decision to the listing.
pub(super) fn at_listing(decision: Decision) -> Decision {
    decision.under(Segment::Part(LISTING.into()))
}
