//! A rolling update by replacement: looks at a group, runs a round, and looks again until nothing differs.
//!
//! | From | Event | To |
//! |---|---|---|
//! | idle | looking | looking |
//! | looking | read | a round; or idle, at rest if the group is in step or only time can tell |
//! | at rest, with no known instance listed | confirmed, by a person | idle, to look again and forget them |
//! | looking, at rest, without the lock | drifted | idle, wanting the lock |
//! | looking | failed | idle; after the last attempt, a run that does not loop asks or fails |
//! | a round | round ended | idle |
//!
//! A round is one rollout that does one thing: adopt, add, remove or replace, in that order of need.

use super::{
    DESTROY_STEP, Group, GroupEvent, GroupRecord,
    definition::CREATE_STEP,
    events::{GroupObservation, Next},
    record::{Changes, Instance, Service, Version, changed_fields},
};
use crate::{
    prelude::*,
    reconcile::{self, FailureStreak, OBSERVATION_PART, Reconciler, at_observation},
    rollout::{
        HEALTH_STEP, MemberEvent, MemberQueue, Precondition, ReadTiming, Rollout, RolloutSpec, Strategy,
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
    /// The group as the first look found it.
    pub(super) before: Option<Before>,
    /// The goal, where it is not the definition's: after a rollback, or after another run's update.
    pub(super) instead: Option<Version>,
    pub(super) is_undoing: bool,
    has_begun: bool,
    pub(super) is_final: bool,
    /// Whether it has been in step with its goal.
    has_converged: bool,
    /// Whether it has given up on filling a place.
    pub(super) is_short: bool,
    /// Whether the goal has passed its canary.
    pub(super) is_proven: bool,
    pub(super) failures: usize,
    /// How many instances it has set out to add.
    pub(super) added: usize,
    pub(super) created: BTreeSet<String>,
    /// Members that were labelled or spared, which is done once.
    pub(super) visited: BTreeSet<String>,
    /// Members that failed or were skipped in an earlier round.
    pub(super) passed_over: BTreeMap<String, (State, Option<String>)>,
    pub(super) unaccounted: BTreeSet<String>,
    pub(super) spared: Option<String>,
    /// Instances that its parent wants replaced, whatever they were made from.
    pub(super) condemned: BTreeSet<String>,
    /// The fields of each instance that last changed, and when.
    pub(super) changed: BTreeMap<String, (BTreeSet<String>, Time)>,
    /// Whether the last look only led to another.
    pub(super) is_looking_again: bool,
    /// Since when the listing has had none of these instances, which are all that are known.
    pub(super) unlisted: Option<(Stamp, Vec<String>)>,
    /// The instances that a person has said are gone.
    pub(super) confirmed_gone: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct GroupRound {
    pub(super) route: Strategy,
    pub(super) rollout: Rollout,
    /// The keys of its creates, by member.
    keys: BTreeMap<String, String>,
    /// Whether it belongs to a goal that has been given up.
    pub(super) is_stale: bool,
    /// The listing that it acts on, and when a fresh one was asked for.
    pub(super) listed: ReadTiming,
    checking: Option<Stamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Before {
    pub(super) version: Option<Version>,
    pub(super) size: usize,
}

impl GroupRound {
    /// Nothing is taken down on the word of an old listing.
    fn precondition(&self, scope: Scope) -> Precondition {
        match self.checking {
            Some(_) => Precondition::Pending,
            None if !self.route.takes_member_down() || self.listed.is_fresh(scope.run) => Precondition::Met,
            None => Precondition::Needs(
                at_observation(Decision::open(GroupEvent::Checking {}, Intent::Effect, Presence::Patient))
                    .into(),
            ),
        }
    }
}

impl GroupMachine {
    pub(super) fn spec<'a>(&self, def: &'a Group, route: Strategy) -> RolloutSpec<'a> {
        let first = def.spec(route);
        RolloutSpec {
            has_canary: first.has_canary && !self.is_proven && !self.is_undoing,
            earlier_failures: if self.is_undoing { usize::MAX } else { self.failures },
            ..first
        }
    }

    /// What the last observation led to, if that was not work and nothing has happened since.
    pub(super) fn rest(&self) -> Option<&Next> {
        if self.reconciler.is_resting() { self.last_rest.as_ref() } else { None }
    }

    pub(super) fn take_in(
        &mut self,
        def: &Group,
        reading: &GroupObservation,
        stamp: Stamp,
        notes: &mut Notes,
    ) {
        let rests = matches!(reading.next, Next::Unlisted { .. } | Next::Wait { .. } | Next::InStep);
        self.reconciler.on_observed(stamp, rests);
        self.last_rest = rests.then(|| reading.next.clone());
        if let Next::Unlisted { ids, .. } = &reading.next {
            let earlier = self.unlisted.take().filter(|(_, earlier)| earlier == ids);
            self.unlisted = earlier.or(Some((stamp, ids.clone())));
            return;
        }
        (self.unlisted, self.confirmed_gone) = Default::default();
        self.is_looking_again = reading.next == Next::Look;
        self.note_changed_fields(&reading.changes, stamp.time);
        self.record.version.clone_from(&reading.recorded);
        let mut changes = reading.changes.clone();
        if self.before.is_none() {
            // The head of the ledger also tells a sync that the group exists.
            changes.version.get_or_insert_with(|| reading.recorded.clone());
        }
        self.record.change(&def.name, &changes, notes);
        let live = || self.record.instances.values().filter(|instance| instance.is_live());
        // The record may be another environment's, so a rollback only returns to a spec that was in service.
        let is_in_service = |Version { goal, .. }: &Version| {
            goal.allocation.size() == 0 || live().any(|it| def.is_current(goal, it))
        };
        self.before.get_or_insert_with(|| Before {
            version: reading.recorded.clone().filter(is_in_service),
            size: live().count(),
        });
        self.is_final = reading.is_final;
        self.instead = reading.adopted.clone().or(self.instead.take());
        self.unaccounted.extend(reading.unaccounted.iter().cloned());
        self.condemned.retain(|id| self.record.instances.contains_key(id));
        self.unaccounted.retain(|id| self.record.instances.contains_key(id));
        self.spared = reading.spared.clone();
        match &reading.next {
            Next::Look | Next::Unlisted { .. } => {}
            Next::Wait { .. } | Next::InStep => {
                self.has_converged |= reading.next == Next::InStep;
                self.is_proven |= reading.next == Next::InStep && self.passed_over.is_empty();
            }
            Next::Round { route, members } => {
                let is_budgeted = matches!(route, Strategy::Replace | Strategy::Remove | Strategy::Spare);
                let others = live()
                    .map(|it| &it.member)
                    .filter(|it| is_budgeted && !self.passed_over.contains_key(&it.id));
                let down = |id: &str| Some(self.record.instances.get(id)?.down.as_ref()?.cause.as_str());
                let size = self.instead.as_ref().map_or(&def.goal, |version| &version.goal).allocation.size();
                let extra = if *route == Strategy::Replace { live().count().saturating_sub(size) } else { 0 };
                let failed = live().filter_map(|it| match self.passed_over.get(&it.member.id)? {
                    (State::Failed, note) => Some((&it.member, note.as_deref())),
                    _ => None,
                });
                let queue = MemberQueue::of_round(*route, members, others, down, self.is_undoing, stamp)
                    .with_failed_surges(failed.take(extra), stamp);
                let mut rollout = Rollout::new(self.spec(def, *route), queue);
                rollout.size = size;
                self.round = Some(GroupRound {
                    route: *route,
                    rollout,
                    keys: BTreeMap::new(),
                    is_stale: false,
                    listed: ReadTiming { began: stamp, ended: stamp },
                    checking: None,
                });
                self.added += if *route == Strategy::Add { members.len() } else { 0 };
            }
        }
    }

    fn note_changed_fields(&mut self, changes: &Changes, now: Time) {
        for (id, instance) in &changes.instances {
            match self.record.instances.get(id).zip(instance.as_ref()) {
                Some((known, listed)) if known.member == listed.member => {}
                Some((known, listed)) => {
                    _ = self.changed.insert(id.clone(), (changed_fields(&known.member, &listed.member), now))
                }
                None => _ = self.changed.remove(id),
            }
        }
    }

    /// Keeps the ledger in step with a member's steps, in the same commit.
    fn follow_step(
        &mut self,
        def: &Group,
        id: &str,
        step: &str,
        event: &JobEvent,
        stamp: Stamp,
        notes: &mut Notes,
    ) {
        let Some(round) = &mut self.round else { return };
        if let JobEvent::Started { key: Some(key), .. } = event {
            round.keys.insert(id.to_owned(), key.clone());
        }
        let mut changes = Changes::default();
        let mut may_appear =
            |until| changes.creates.extend(round.keys.get(id).map(|key| (key.clone(), until)));
        let settled = stamp.time + def.provider.settle;
        let serve = |id: &str, service| {
            Some((id.to_owned(), Some(Instance { service, ..self.record.instances.get(id)?.clone() })))
        };
        let instance = match (step, event) {
            (CREATE_STEP, JobEvent::Found { instance }) => {
                may_appear(None);
                self.created.insert(instance.id.clone());
                let service = if def.health.is_some() { Service::Warming } else { Service::Serving };
                Some((
                    instance.id.clone(),
                    Some(Instance { member: instance.clone(), service, missing: None, down: None }),
                ))
            }
            (CREATE_STEP, _) => {
                match event {
                    JobEvent::Started { .. } | JobEvent::Sending {} => {
                        may_appear(Some(settled + def.provider.timeout))
                    }
                    JobEvent::Sent { .. }
                    | JobEvent::Missed {}
                    | JobEvent::Cancelled { cut_short: true, .. } => may_appear(Some(settled)),
                    JobEvent::Failed { .. } | JobEvent::Unknown { .. } => may_appear(Some(stamp.time)),
                    _ => {}
                }
                None
            }
            (HEALTH_STEP, JobEvent::Succeeded { .. } | JobEvent::Skipped { .. }) => {
                round.rollout.created_for(id).and_then(|created| serve(&created.id, Service::Serving))
            }
            (DESTROY_STEP, JobEvent::Started { .. }) => serve(id, Service::Leaving),
            (DESTROY_STEP, JobEvent::Succeeded { .. }) => serve(id, Service::Destroyed(stamp.time)),
            _ => None,
        };
        changes.instances.extend(instance);
        if let (DESTROY_STEP, JobEvent::Started { .. }) = (step, event) {
            changes.retired.insert(id.to_owned(), Some(stamp.time));
        }
        self.record.change(&def.name, &changes, notes);
    }

    fn end_round(&mut self, def: &Group) {
        let Some(round) = self.round.take().filter(|round| !round.is_stale) else { return };
        self.is_proven |= round.rollout.is_past_canary(self.spec(def, round.route));
        self.failures += round.rollout.queue.counts.failures;
        for member_state in round.rollout.queue.iter() {
            if member_state.flags.is_skipped || member_state.state == State::Failed {
                let fate = (member_state.state, member_state.note.as_deref().map(str::to_owned));
                // What was to fill its place stays for a person to look at. A surge's is removed as one too many.
                if matches!(member_state.route, Strategy::Add | Strategy::Swap) {
                    self.is_short = true;
                    self.passed_over
                        .extend(member_state.created().map(|created| (created.id.clone(), fate.clone())));
                }
                self.passed_over.insert(member_state.member.id.clone(), fate);
            } else if matches!(member_state.route, Strategy::Label | Strategy::Spare)
                && member_state.state == State::Succeeded
            {
                self.visited.insert(member_state.member.id.clone());
            }
        }
    }

    /// Gives up the round under way, and what was passed over. The next look starts from the world as it is.
    pub fn start_over(&mut self) {
        self.reconciler.start_over();
        self.failures = 0;
        self.is_short = false;
        self.passed_over.clear();
        self.round.iter_mut().for_each(|round| round.is_stale = true);
    }

    pub(super) fn version(&self, def: &Group, scope: Scope) -> Version {
        self.instead
            .clone()
            .unwrap_or_else(|| Version { goal: def.goal.clone(), params: scope.params.clone() })
    }

    pub(super) fn scope<'a>(&'a self, def: &'a Group, scope: Scope<'a>) -> Scope<'a> {
        let (goal, params) =
            self.instead.as_ref().map_or((&def.goal, scope.params), |it| (&it.goal, &it.params));
        Scope { extension: Some(goal), params, ..scope }
    }

    pub(super) fn is_looping(&self, def: &Group, scope: Scope) -> bool {
        def.every.is_some() && scope.purpose() == Purpose::Keep && !self.is_undoing
    }

    /// A round that is over, and stays only because it has holds in force.
    pub(super) fn is_blocked_by_holds(&self) -> bool {
        self.round.as_ref().is_some_and(|round| {
            let flags = round.rollout.status_flags();
            flags.holding && flags.is_idle() && (round.is_stale || round.rollout.is_done())
        })
    }

    /// `has_room` says whether a budget beyond its own lets another instance go.
    pub fn decide_within(
        &self,
        def: &Group,
        scope: Scope,
        directive: Directive,
        has_room: bool,
    ) -> Option<Decision> {
        let scope = self.scope(def, scope);
        if let Some(round @ GroupRound { route, rollout, is_stale, .. }) = &self.round {
            let directive = if *is_stale && !directive.is_winding_up() {
                Directive::new(StopMode::Abort, HoldPolicy::Release)
            } else {
                directive
            };
            if round.checking.is_some() && (directive.is_winding_up() || rollout.queue.line().len() == 0) {
                return Some(at_observation(Decision::abandon(GroupEvent::Dropped {})));
            }
            let precondition = || {
                if has_room || *route == Strategy::Add {
                    round.precondition(scope)
                } else {
                    Precondition::Pending
                }
            };
            let found = rollout.decide(self.spec(def, *route), scope, directive, precondition);
            let is_over = rollout.status_flags().is_idle()
                && (*is_stale || rollout.is_done() && !directive.is_winding_up());
            return found.or_else(|| {
                (is_over && !rollout.status_flags().holding)
                    .then(|| at_observation(Decision::record(GroupEvent::RoundEnded {})))
            });
        }
        // Out of attempts, a run that neither loops nor fails waits until a person answers or a process restarts.
        let is_unanswered = self.exhausted().is_some_and(|streak| streak.since.seq > scope.run.epoch);
        if is_unanswered && !self.is_looping(def, scope) && self.complaint(scope).is_none() {
            return None;
        }
        reconcile::decide(self, def, scope, directive)
    }

    /// The failed observations, if they have used up the provider's attempts and no other is under way.
    pub(super) fn exhausted(&self) -> Option<&FailureStreak> {
        if self.is_exhausted && !self.reconciler.is_observing() { self.reconciler.failures() } else { None }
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
            let spec =
                self.spec(def, self.round.as_ref().ok_or_else(|| illegal("a group between rounds"))?.route);
            self.round.iter_mut().try_for_each(|round| round.rollout.apply(spec, at, event, stamp, notes))?;
            self.has_begun = true;
            // The successor of a member that is given up is one too many, and only a look can remove it.
            if let (Some(round), [Segment::Member(id)], Event::Member(MemberEvent::Skipped { .. })) =
                (&mut self.round, at, event)
                && round.keys.contains_key(id)
            {
                round.rollout.queue.cut();
            }
            if let ([Segment::Member(id), Segment::Step(step)], Event::Step(event)) = (at, event) {
                self.follow_step(def, id, step, event, stamp, notes);
            }
            return Ok(());
        };
        match event {
            // The event does not say, but a looping run holds its lock exactly while it is not watching.
            GroupEvent::Looking {} => self.reconciler.on_started(!self.reconciler.is_watching()),
            GroupEvent::Checking {} => self.round.iter_mut().for_each(|round| round.checking = Some(stamp)),
            GroupEvent::Checked { missing } => {
                let round = self.round.as_mut().ok_or_else(|| illegal("a group between rounds"))?;
                round.listed = ReadTiming { began: round.checking.take().unwrap_or(stamp), ended: stamp };
                if !missing.is_empty() {
                    round.rollout.queue.cut();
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
            GroupEvent::Read(reading) => self.take_in(def, reading, stamp, notes),
            GroupEvent::RoundEnded {} => self.end_round(def),
            GroupEvent::Confirmed { gone, .. } => {
                self.confirmed_gone = gone.iter().cloned().collect();
                self.reconciler.on_dropped();
                self.reconciler.wake();
            }
            GroupEvent::Undoing {} => {
                self.start_over();
                self.instead = self.before.as_ref().and_then(|before| before.version.clone());
                self.is_undoing = true;
            }
        }
        Ok(())
    }

    fn status_flags(&self) -> StatusFlags {
        let waiting = self.exhausted().is_some() || self.is_blocked_by_holds() || self.is_asking();
        let own = StatusFlags {
            busy: self.reconciler.is_observing()
                || self.round.as_ref().is_some_and(|round| round.checking.is_some()),
            waiting,
            ..StatusFlags::default()
        };
        self.round.as_ref().map_or(own, |round| {
            own | if round.is_stale {
                round.rollout.status_flags().muted()
            } else {
                round.rollout.status_flags()
            }
        })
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
        match &self.round {
            Some(_) if matches!(at, [Segment::Part(part)] if part == OBSERVATION_PART) => {
                return self.check(def, scope, query);
            }
            Some(round) => {
                let distrusted = Ending::Outcome(Outcome::failed(
                    "the listing has none of the instances that are in service",
                ));
                let query =
                    if self.distrusts(def, query) { WorkQuery::Conclusion(&distrusted) } else { query };
                return round.rollout.consult(self.spec(def, round.route), scope, at, query);
            }
            None => {}
        }
        reconcile::consult(self, def, scope, query)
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
