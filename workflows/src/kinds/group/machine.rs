//! A group's machine. It runs the loop of [`crate::reconcile`], and makes its changes in rounds.
//!
//! A round is one rollout with one strategy: label, add, remove, replace or spare. An observation chooses it (see
//! `next_round.rs`), and the group is observed again when it has ended. This much is particular to a group:
//!
//! - Before a round takes a member down, it lists the instances again if its listing is stale. If one is missing, the
//!   round takes no further member.
//! - Each create and destroy updates the group's record in the commit that records the step's event.
//! - A run that does not loop holds the lock throughout. When its observations have used up their attempts, it fails
//!   if its purpose is `Once`, and otherwise asks a person.
//! - A rollback is no undo of steps: the goal becomes the version from before the run, and the loop goes on.

use rollbook_engine::IllegalEvent;

use super::status::Origin;
use super::{
    CREATE_STEP, Changes, DESTROY_STEP, Goal, Group, GroupEvent, GroupObservation, GroupRecord, Instance,
    Next, Service, Version, record::changed_fields,
};
use crate::{
    prelude::*,
    reconcile::{self, FailureStreak, OBSERVATION_PART, Reconciler, at_observation},
    rollout::{
        HEALTH_STEP, MemberEvent, MemberQueue, Precondition, ReadTiming, Rollout, RolloutSpec, Strategy,
        Waves,
    },
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GroupMachine {
    pub(super) reconciler: Reconciler,
    pub record: GroupRecord,
    /// What the last observation led to, if that was not work. See [`Self::rest`].
    last_rest: Option<Next>,
    /// True if the failed observations have used up the provider's attempts.
    pub(super) is_exhausted: bool,
    pub(super) round: Option<GroupRound>,
    /// The group as the first observation found it.
    pub(super) before: Option<Before>,
    /// The goal, where it is not the definition's: after a rollback, or after another run's update.
    pub(super) goal_override: Option<Version>,
    pub(super) is_undoing: bool,
    /// True once a round has recorded an event.
    has_begun: bool,
    /// True if the run is to destroy the group, which no rollback takes back.
    pub(super) is_final: bool,
    /// True once the group has been in step with its goal.
    has_converged: bool,
    /// True if the run has given up on filling a place.
    pub(super) is_short: bool,
    /// True if the goal has passed its canary.
    pub(super) is_proven: bool,
    /// How far earlier rounds have got through the waves, if the group has any.
    pub(super) waves: Option<Waves>,
    /// How many members have failed in earlier rounds.
    pub(super) failures: usize,
    /// How many instances the run has set out to add.
    pub(super) added: usize,
    /// The instances that the run has created.
    pub(super) created: BTreeSet<String>,
    /// Where the history has the making of those that are still live.
    pub(super) origins: BTreeMap<String, Origin>,
    /// Members that have been labelled or spared, which is done only once.
    pub(super) visited: BTreeSet<String>,
    /// Members that failed or were skipped in an earlier round, each with its state and its note.
    pub(super) passed_over: BTreeMap<String, (State, Option<String>)>,
    /// Instances that no run has made.
    pub(super) unaccounted: BTreeSet<String>,
    /// The instance that is left as it is, because it runs this process.
    pub(super) spared: Option<String>,
    /// Instances that the parent wants replaced, whatever they were made from.
    pub(super) condemned: BTreeSet<String>,
    /// The fields of each instance that last changed, and when.
    pub(super) changed: BTreeMap<String, (BTreeSet<String>, Time)>,
    /// True if the last observation only led to another.
    pub(super) is_observing_again: bool,
    /// Since when the listing has had none of these instances, which are all that are known.
    pub(super) unlisted: Option<(Stamp, Vec<String>)>,
    /// The instances that a person has said are gone.
    pub(super) confirmed_gone: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct GroupRound {
    pub(super) strategy: Strategy,
    pub(super) rollout: Rollout,
    /// The keys of its creates, by member.
    keys: BTreeMap<String, String>,
    /// True if it goes on with the group's waves.
    has_waves: bool,
    /// True if the round belongs to a goal that has been given up.
    pub(super) is_stale: bool,
    /// When the listing that the round acts on was made.
    pub(super) listed: ReadTiming,
    /// The event that asked for a fresh listing, while that is under way.
    checking: Option<Stamp>,
}

/// A group as a run found it, to which a rollback returns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Before {
    pub(super) version: Option<Version>,
    pub(super) size: usize,
}

impl Before {
    fn of(def: &Group, record: &GroupRecord, recorded: Option<&Version>) -> Self {
        // The record may be another environment's, so a rollback only returns to a spec that was in service.
        let is_in_service = |Version { goal, .. }: &&Version| {
            goal.allocation.size() == 0 || record.live().any(|it| def.is_current(goal, it))
        };
        Self { version: recorded.filter(is_in_service).cloned(), size: record.live().count() }
    }

    /// True if the group had instances, and had not converged to this spec.
    fn is_superseded_by(&self, goal: &Goal) -> bool {
        self.size > 0 && self.version.as_ref().is_none_or(|version| version.goal.hash != goal.hash)
    }
}

impl Kind for GroupMachine {
    type Spec = Group;

    fn new(_: &Group) -> Self {
        Self::default()
    }

    fn reopen(&mut self, _: &Group) {
        self.start_over();
    }

    fn convergence(&self) -> Convergence {
        match (self.reconciler.failures(), self.rest()) {
            (Some(_), _) => Convergence::Degraded,
            (None, Some(Next::InStep)) => Convergence::Converged,
            (None, _) => Convergence::Working,
        }
    }

    fn has_changed(&self, _: &Group) -> bool {
        self.has_begun
    }

    fn rollback(&self) -> Option<&dyn Rollback<Group>> {
        Some(self)
    }

    fn apply(
        &mut self,
        def: &Group,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let Event::Group(event) = event else {
            let strategy = self.round_mut()?.strategy;
            let spec = self.spec(def, strategy);
            let round = self.round_mut()?;
            round.rollout.apply(spec, at, event, stamp, notes)?;
            // The successor of a member that is skipped is surplus, and only a new observation can remove it.
            if let ([Segment::Member(id)], Event::Member(MemberEvent::Skipped { .. })) = (at, event)
                && round.keys.contains_key(id)
            {
                round.rollout.cut_short();
            }
            // Asking for a permit changes nothing, and neither does a guard.
            self.has_begun |= !matches!(event, Event::Permit(_) | Event::Guard(_));
            if let ([Segment::Member(id), Segment::Step(step)], Event::Step(event)) = (at, event) {
                let changes = self.follow_step(def, id, step, event, stamp.time);
                self.record.change(&def.name, &changes, notes);
            }
            return Ok(());
        };
        match event {
            // The event does not say whether the lock is held, but a looping run holds it exactly while it is not
            // watching.
            GroupEvent::Looking {} => self.reconciler.on_started(!self.reconciler.is_watching()),
            GroupEvent::Checking {} => self.round.iter_mut().for_each(|round| round.checking = Some(stamp)),
            GroupEvent::Checked { missing } => {
                let round = self.round_mut()?;
                round.listed = ReadTiming { began: round.checking.take().unwrap_or(stamp), ended: stamp };
                if !missing.is_empty() {
                    round.rollout.cut_short();
                }
            }
            GroupEvent::Dropped {} => {
                self.reconciler.on_dropped();
                // A person's `retry` is recorded as this event too.
                self.reconciler.forget_failures();
                self.round.iter_mut().for_each(|round| round.checking = None);
            }
            GroupEvent::Drifted {} => self.reconciler.on_drifted(),
            GroupEvent::Failed { error } => {
                self.reconciler.on_failed(error, stamp);
                self.is_exhausted = self.reconciler.error_after(def.provider.retry.attempts).is_some();
            }
            GroupEvent::Read(observed) => self.on_observed(def, observed, stamp, notes),
            GroupEvent::RoundEnded {} => self.end_round(def, stamp),
            GroupEvent::Confirmed { gone, .. } => {
                self.confirmed_gone = gone.iter().cloned().collect();
                self.reconciler.on_dropped();
                self.reconciler.wake();
            }
            GroupEvent::Undoing {} => {
                self.start_over();
                self.goal_override = self.before.as_ref().and_then(|before| before.version.clone());
                self.is_undoing = true;
            }
        }
        Ok(())
    }

    fn status_flags(&self) -> StatusFlags {
        let waiting = self.exhausted().is_some() || self.is_blocked_by_holds() || self.is_asking();
        let own = StatusFlags { busy: self.reconciler.is_observing(), waiting, ..StatusFlags::default() };
        let Some(round) = &self.round else { return own };
        let own = StatusFlags { busy: own.busy || round.checking.is_some(), ..own };
        let flags = round.rollout.status_flags();
        own | if round.is_stale { flags.muted() } else { flags }
    }

    /// A run that loops only locks its fleet for a round.
    fn wants_lock(&self, def: &Group, scope: Scope) -> bool {
        !self.is_looping(def, scope) || !self.reconciler.is_watching()
    }

    fn is_done(&self, def: &Group, scope: Scope, _: HoldPolicy) -> bool {
        !self.is_looping(def, scope) && self.rest() == Some(&Next::InStep) && !self.reconciler.is_observing()
    }

    fn decide(&self, def: &Group, scope: Scope, directive: Directive) -> Option<Decision> {
        self.decide_within(def, scope, directive, true)
    }

    fn consult(&self, def: &Group, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        let scope = self.scope(def, scope);
        let Some(round) = &self.round else { return reconcile::consult(self, def, scope, query) };
        if matches!(at, [Segment::Part(part)] if part == OBSERVATION_PART) {
            return self.check_listing(def, scope, query);
        }
        let failure =
            Ending::Outcome(Outcome::failed("the provider lists none of the instances that are in service"));
        let query = if self.distrusts(def, query) { WorkQuery::Conclusion(&failure) } else { query };
        round.rollout.consult(self.spec(def, round.strategy), scope, at, query)
    }
}

impl Rollback<Group> for GroupMachine {
    fn is_undoing(&self) -> bool {
        self.is_undoing
    }

    fn can_plan_undo(&self, def: &Group) -> bool {
        self.is_undoable(def)
    }

    fn plan_undo(&self, _: &Group) -> Option<Decision> {
        Some(Decision::record(GroupEvent::Undoing {}))
    }

    fn is_undoable(&self, def: &Group) -> bool {
        // With no spec to return to, all that can be undone is growth.
        let differs = |before: &Before| match &before.version {
            Some(version) => version.goal != def.goal,
            None => self.live() + self.record.creates.len() > before.size,
        };
        self.has_begun && !self.is_final && self.before.as_ref().is_some_and(differs)
    }

    /// A repair that fails long after an update is no reason to take the update back.
    fn may_undo_by_itself(&self) -> bool {
        !self.has_converged && !self.is_final
    }
}

impl GroupRound {
    /// A round takes no member down on the strength of a stale listing.
    fn precondition(&self, scope: Scope, as_of: Time) -> Precondition {
        if self.checking.is_some() {
            return Precondition::Pending;
        }
        if !self.strategy.takes_member_down() || self.listed.is_fresh(scope.run, as_of) {
            return Precondition::Met;
        }
        let check = Decision::open(GroupEvent::Checking {}, Intent::Effect, Presence::Patient);
        Precondition::Needs(at_observation(check).into())
    }
}

impl GroupMachine {
    pub(super) fn spec<'a>(&self, def: &'a Group, strategy: Strategy) -> RolloutSpec<'a> {
        let first = def.spec(strategy);
        RolloutSpec {
            has_canary: first.has_canary && !self.is_proven && !self.is_undoing,
            is_release: first.is_release && self.is_releasing(def),
            earlier_failures: if self.is_undoing { usize::MAX } else { self.failures },
            is_rollback: self.is_undoing,
            ..first
        }
    }

    /// True while the run brings a spec that the group has not converged to before. Only then has it waves and guards,
    /// which must not keep it from starting, healing or growing when the service is bad for want of instances.
    pub(super) fn is_releasing(&self, def: &Group) -> bool {
        let is_new = |before: &Before| before.is_superseded_by(&def.goal);
        !self.has_converged && !self.is_undoing && self.before.as_ref().is_none_or(is_new)
    }

    /// True if the instances have the spec, and this run or an earlier one was stopped before they had baked.
    pub(super) fn owes_bake(&self, def: &Group, record: &GroupRecord) -> bool {
        let is_new = self.before.is_some()
            || Before::of(def, record, record.version.as_ref()).is_superseded_by(&def.goal);
        let is_unbaked =
            self.waves.as_ref().map_or(def.rollout.watches_waves(), |waves| !waves.are_settled());
        is_new && is_unbaked && self.is_releasing(def) && record.live().next().is_some()
    }

    /// What the last observation led to, if that was not work and nothing has happened since.
    pub(super) fn rest(&self) -> Option<&Next> {
        if self.reconciler.is_resting() { self.last_rest.as_ref() } else { None }
    }

    /// Applies an observation: updates the record, and starts the round that was chosen, if any.
    pub(super) fn on_observed(
        &mut self,
        def: &Group,
        observed: &GroupObservation,
        stamp: Stamp,
        notes: &mut Notes,
    ) {
        let rests = matches!(observed.next, Next::Unlisted { .. } | Next::Wait { .. } | Next::InStep);
        self.reconciler.on_observed(stamp, rests);
        self.last_rest = if rests { Some(observed.next.clone()) } else { None };
        if let Next::Unlisted { ids, .. } = &observed.next {
            let earlier = self.unlisted.take().filter(|(_, earlier)| earlier == ids);
            self.unlisted = earlier.or(Some((stamp, ids.clone())));
            return;
        }
        self.unlisted = None;
        self.confirmed_gone.clear();
        self.is_observing_again = observed.next == Next::Look;
        self.note_changed_fields(&observed.changes, stamp.time);
        self.record.version.clone_from(&observed.recorded);
        let mut changes = observed.changes.clone();
        if self.before.is_none() {
            // The head of the record is always written, because it also tells a sync that the group exists.
            changes.version.get_or_insert_with(|| observed.recorded.clone());
        }
        self.record.change(&def.name, &changes, notes);
        if self.before.is_none() {
            self.before = Some(Before::of(def, &self.record, observed.recorded.as_ref()));
        }
        self.is_final = observed.is_final;
        self.goal_override = observed.adopted.clone().or(self.goal_override.take());
        self.unaccounted.extend(observed.unaccounted.iter().cloned());
        self.condemned.retain(|id| self.record.instances.contains_key(id));
        self.unaccounted.retain(|id| self.record.instances.contains_key(id));
        self.spared = observed.spared.clone();
        if observed.next == Next::InStep {
            self.has_converged = true;
            self.is_proven |= self.passed_over.is_empty();
        } else if let Next::Round { strategy, members } = &observed.next {
            self.start_round(def, *strategy, members, stamp);
        }
    }

    fn start_round(&mut self, def: &Group, strategy: Strategy, members: &[Member], stamp: Stamp) {
        let live = || self.record.live().map(|instance| &instance.member);
        let is_budgeted = matches!(strategy, Strategy::Replace | Strategy::Remove | Strategy::Spare);
        let others = live().filter(|it| is_budgeted && !self.passed_over.contains_key(&it.id));
        let down = |id: &str| Some(self.record.instances.get(id)?.down.as_ref()?.cause.as_str());
        let size = self.goal(def).allocation.size();
        let extra = if strategy == Strategy::Replace { self.live().saturating_sub(size) } else { 0 };
        let failed = live().filter_map(|member| match self.passed_over.get(&member.id)? {
            (State::Failed, note) => Some((member, note.as_deref())),
            _ => None,
        });
        let mut queue = MemberQueue::of_round(strategy, members, others, down, self.is_undoing, stamp)
            .with_failed_surges(failed.take(extra), stamp);
        for (index, member) in members.iter().enumerate() {
            let is_broken = |it: &Instance| it.down.is_some() || it.service != Service::Serving;
            let instance = self.record.instances.get(&member.id);
            let is_repair = instance.is_some_and(|it| is_broken(it) && def.is_current(self.goal(def), it));
            queue.change(index, |member| member.flags.is_repair = is_repair);
        }
        let mut rollout = Rollout::new(self.spec(def, strategy), queue);
        rollout.size = size;
        let has_waves = self.spec(def, strategy).is_release && def.rollout.has_waves();
        if has_waves && let Some(waves) = self.waves.take() {
            rollout.waves = waves;
        } else if has_waves && members.is_empty() {
            rollout.take_over_bake(stamp);
        }
        let (keys, listed) = (BTreeMap::new(), ReadTiming { began: stamp, ended: stamp });
        self.round =
            Some(GroupRound { strategy, rollout, keys, has_waves, is_stale: false, listed, checking: None });
        self.added += if strategy == Strategy::Add { members.len() } else { 0 };
    }

    fn note_changed_fields(&mut self, changes: &Changes, now: Time) {
        for (id, instance) in &changes.instances {
            let (Some(known), Some(listed)) = (self.record.instances.get(id), instance) else {
                self.changed.remove(id);
                continue;
            };
            if known.member != listed.member {
                self.changed.insert(id.clone(), (changed_fields(&known.member, &listed.member), now));
            }
        }
    }

    /// The changes to the record that follow from an event of a member's step.
    fn follow_step(&mut self, def: &Group, id: &str, step: &str, event: &JobEvent, now: Time) -> Changes {
        let mut changes = Changes::default();
        let Some(round) = &mut self.round else { return changes };
        if let JobEvent::Started { key: Some(key), .. } = event {
            round.keys.insert(id.to_owned(), key.clone());
        }
        let mut may_appear =
            |until| changes.creates.extend(round.keys.get(id).map(|key| (key.clone(), until)));
        let mut set_service = |id: &str, service| {
            if let Some(instance) = self.record.instances.get(id) {
                changes.instances.insert(id.to_owned(), Some(Instance { service, ..instance.clone() }));
            }
        };
        let settled = now + def.provider.settle;
        match (step, event) {
            (CREATE_STEP, JobEvent::Found { instance }) => {
                may_appear(None);
                self.created.insert(instance.id.clone());
                let origin =
                    Origin { member: id.to_owned(), after: self.reconciler.observed.seq, until: None };
                self.origins.insert(instance.id.clone(), origin);
                let service = if def.health.is_some() { Service::Warming } else { Service::Serving };
                changes.instances.insert(instance.id.clone(), Some(Instance::new(instance, service)));
            }
            (CREATE_STEP, JobEvent::Started { .. } | JobEvent::Sending {}) => {
                may_appear(Some(settled + def.provider.timeout))
            }
            (CREATE_STEP, JobEvent::Sent { .. } | JobEvent::Missed {}) => may_appear(Some(settled)),
            (CREATE_STEP, JobEvent::Cancelled { cut_short: true, .. }) => may_appear(Some(settled)),
            // A failed call may have made an instance. If the step has waited for the listing since `Sent`, the earlier
            // time has passed already. With a provider that deduplicates it has not waited, and `settle` starts now.
            (CREATE_STEP, JobEvent::Failed { .. } | JobEvent::Unknown { .. }) => {
                let earlier = round.keys.get(id).and_then(|key| self.record.creates.get(key));
                may_appear(Some(earlier.map_or(now, |until| settled.min(*until))))
            }
            (HEALTH_STEP, JobEvent::Succeeded { .. } | JobEvent::Skipped { .. }) => {
                if let Some(created) = round.rollout.created_for(id) {
                    set_service(&created.id, Service::Serving);
                }
            }
            (DESTROY_STEP, JobEvent::Started { .. }) => {
                set_service(id, Service::Leaving);
                changes.retired.insert(id.to_owned(), Some(now));
            }
            (DESTROY_STEP, JobEvent::Succeeded { .. }) => set_service(id, Service::Destroyed(now)),
            _ => {}
        }
        changes
    }

    fn end_round(&mut self, def: &Group, stamp: Stamp) {
        self.origins.retain(|id, origin| {
            origin.until.get_or_insert(stamp.seq);
            self.record.is_live(id)
        });
        let Some(round) = self.round.take() else { return };
        if round.has_waves {
            let waves = self.waves.insert(round.rollout.waves_for_next_round());
            if round.is_stale && !self.is_undoing {
                waves.reopen();
            }
        }
        if round.is_stale {
            return;
        }
        self.is_proven |= round.rollout.is_past_canary(self.spec(def, round.strategy));
        self.failures += round.rollout.queue.counts.failures;
        for member_state in round.rollout.queue.iter() {
            if member_state.flags.is_skipped || member_state.state == State::Failed {
                let result = (member_state.state, member_state.note.as_deref().map(str::to_owned));
                // An instance that was to fill a place stays for a person to inspect. A surged one is removed as
                // surplus.
                if matches!(member_state.strategy, Strategy::Add | Strategy::Swap) {
                    self.is_short = true;
                    self.passed_over.extend(member_state.created().map(|it| (it.id.clone(), result.clone())));
                }
                self.passed_over.insert(member_state.member.id.clone(), result);
            } else if matches!(member_state.strategy, Strategy::Label | Strategy::Spare)
                && member_state.state == State::Succeeded
            {
                self.visited.insert(member_state.member.id.clone());
            }
        }
    }

    /// Gives up the round under way, and forgets the members that were passed over, so that they are tried again.
    pub fn start_over(&mut self) {
        self.reconciler.start_over();
        self.failures = 0;
        self.is_short = false;
        self.passed_over.clear();
        self.round.iter_mut().for_each(|round| round.is_stale = true);
    }

    pub(super) fn goal<'a>(&'a self, def: &'a Group) -> &'a Goal {
        self.goal_override.as_ref().map_or(&def.goal, |version| &version.goal)
    }

    /// The scope of the members' steps, which has the goal and the parameters that go with it.
    pub(super) fn scope<'a>(&'a self, def: &'a Group, scope: Scope<'a>) -> Scope<'a> {
        let params = self.goal_override.as_ref().map_or(scope.params, |version| &version.params);
        Scope { extension: Some(self.goal(def)), params, ..scope }
    }

    pub(super) fn is_looping(&self, def: &Group, scope: Scope) -> bool {
        def.every.is_some() && scope.purpose() == Purpose::Keep && !self.is_undoing
    }

    /// True if the round is over, and stays only because it has holds in force.
    pub(super) fn is_blocked_by_holds(&self) -> bool {
        self.round.as_ref().is_some_and(|round| {
            let flags = round.rollout.status_flags();
            flags.holding && flags.is_idle() && (round.is_stale || round.rollout.is_done())
        })
    }

    /// Decides as [`Kind::decide`] does. `has_room` is false if a budget of the parent's lets no further instance go.
    pub fn decide_within(
        &self,
        def: &Group,
        scope: Scope,
        directive: Directive,
        has_room: bool,
    ) -> Option<Decision> {
        let scope = self.scope(def, scope);
        if let Some(round @ GroupRound { strategy, rollout, is_stale, .. }) = &self.round {
            let directive = if *is_stale && !directive.is_winding_up() {
                Directive::new(StopMode::Abort, HoldPolicy::Release)
            } else {
                directive
            };
            if round.checking.is_some() && (directive.is_winding_up() || rollout.queue.waiting().len() == 0) {
                return Some(at_observation(Decision::abandon(GroupEvent::Dropped {})));
            }
            let may_go_on = has_room || *strategy == Strategy::Add;
            let precondition =
                |as_of| if may_go_on { round.precondition(scope, as_of) } else { Precondition::Held };
            let decision = rollout.decide(self.spec(def, *strategy), scope, directive, precondition);
            let flags = rollout.status_flags();
            let is_over = flags.is_idle() && (*is_stale || rollout.is_done() && !directive.is_winding_up());
            // A rollout that may yet go on stays in the ledger, and only the rollout can take itself out.
            let may_go_on = directive.is_winding_up() && directive.holds == HoldPolicy::Keep;
            if decision.is_none() && is_over && !flags.holding && !may_go_on {
                return Some(at_observation(Decision::record(GroupEvent::RoundEnded {})));
            }
            return decision;
        }
        // Out of attempts, a run that neither loops nor fails waits until a person answers or a process restarts.
        let is_unanswered = self.exhausted().is_some_and(|streak| streak.since.seq > scope.run.epoch);
        if is_unanswered && !self.is_looping(def, scope) && self.fatal_error(scope).is_none() {
            return None;
        }
        reconcile::decide(self, def, scope, directive)
    }

    /// The failed observations, if they have used up the provider's attempts and no other is under way.
    pub(super) fn exhausted(&self) -> Option<&FailureStreak> {
        if self.is_exhausted && !self.reconciler.is_observing() { self.reconciler.failures() } else { None }
    }

    fn round_mut(&mut self) -> Result<&mut GroupRound, IllegalEvent> {
        self.round.as_mut().ok_or_else(|| illegal("a group between rounds"))
    }
}
