//! A rollout as a holder of permits: what it registers, what it asks for, and which members it has out.

use std::borrow::Cow;

use super::{MemberEvent, Rollout, RolloutSpec, Strategy, budget::Counting, member::MemberState};
use crate::{
    permits::{
        Answer, ChangeState, Holder, Limit, MemberList, Need, OutElsewhere, Outage, PermitEvent, PermitState,
        Want,
    },
    prelude::*,
    steps::{cluster_of, node_name},
};

impl RolloutSpec<'_> {
    /// The id by which other runs know a member. An instance in a cluster goes by the name of its node.
    pub fn permit_id(self, member: &Member) -> Cow<'_, str> {
        if self.are_nodes { node_name(member).into() } else { member.id.as_str().into() }
    }
}

impl Rollout {
    /// The rollout's entry in the ledger, without its run and its list.
    pub fn entry(&self, spec: RolloutSpec, scope: Scope) -> Holder {
        let cluster = if spec.are_nodes { cluster_of(self.queue.iter().map(|it| &it.member)) } else { None };
        let mut entry = Holder {
            fleet: Some(scope.fleet.unwrap_or(&spec.def.fleet).to_owned()),
            scope: spec
                .def
                .scope
                .clone()
                .or(cluster)
                .or(scope.cluster_uid.map(str::to_owned))
                .unwrap_or_default(),
            team: scope.team(),
            ..Holder::default()
        };
        self.count_into(spec, &mut entry);
        entry
    }

    /// Writes what others need to keep to this rollout's limit into its entry.
    fn count_into(&self, spec: RolloutSpec, entry: &mut Holder) {
        let id = |member: &MemberState| spec.permit_id(&member.member).into_owned();
        let (max_unavailable, max_per) = (self.limits(spec).max_unavailable, spec.def.budget.max_per.clone());
        entry.limit = Some(Limit { max_unavailable, max_per });
        entry.down = self.queue.seen_down().map(id).collect();
        entry.skipped = self.queue.skipped().map(id).collect();
    }

    /// Brings the rollout's entry up to date, after a member was skipped or seen down.
    pub fn revise_entry(&mut self, spec: RolloutSpec, notes: &mut Notes) {
        let mut permits = std::mem::take(&mut self.permits);
        permits.revise(notes, |entry| self.count_into(spec, entry));
        self.permits = permits;
    }

    pub(super) fn register(&self, spec: RolloutSpec, scope: Scope) -> Decision {
        self.permits.register(self.entry(spec, scope), scope)
    }

    /// True if the rollout has members out that the ledger does not know of, as in a run that an earlier release began.
    pub(super) fn is_unregistered(&self, spec: RolloutSpec, is_ending: bool) -> bool {
        let counts = &self.queue.counts;
        let has_failed = self.queue.status_flags().holding || counts.failed > 0 && !is_ending;
        !self.permits.is_registered()
            && spec.strategy.takes_member_down()
            && (counts.running > 0 || has_failed && !self.permits.is_closed())
    }

    pub(super) fn list_entries<'a>(
        &'a self,
        spec: RolloutSpec<'a>,
    ) -> impl Iterator<Item = (Cow<'a, str>, Vec<Cow<'a, str>>)> {
        self.queue.iter().map(move |it| {
            (spec.permit_id(&it.member), it.values.iter().map(|it| Cow::from(&**it)).collect())
        })
    }

    /// A member that the ended run has left out, and whose holds a person now wants released.
    /// One that an heir waits for goes first, since the others may be waiting for that heir. One that another run is
    /// working on goes last, since that run may be waiting for the others.
    pub(super) fn to_reclaim(&self) -> Option<&MemberState> {
        if !self.queue.status_flags().releasing {
            return None;
        }
        let is_due = |member: &&MemberState| self.is_left(member) && member.status_flags().releasing;
        let awaited = self.permits.awaited().iter().filter_map(|id| self.index_of(id));
        let due = || self.queue.flag_counts.live().map(|index| &self.queue[index]).filter(is_due);
        let free = || due().find(|member| member.flags.elsewhere != Some(OutElsewhere::Busy));
        awaited.map(|index| &self.queue[index]).find(is_due).or_else(free).or_else(|| due().next())
    }

    /// True if another run may have inherited the member, so that nothing is done to it without asking.
    pub(super) fn is_left(&self, member: &MemberState) -> bool {
        self.permits.held().get(member.id()).is_some_and(|permit| permit.state == PermitState::Left)
    }

    /// What the rollout asks the ledger for now.
    pub(super) fn want(&self, spec: RolloutSpec) -> Want {
        let Some(member) = self.to_reclaim().or_else(|| self.candidate(spec)) else {
            return Want { can_inherit: true, ..Want::default() };
        };
        let need = match member.state {
            _ if self.to_reclaim().is_some() => Need::Release,
            State::Running if self.permits.held().contains_key(member.id()) => Need::GoOn,
            _ => Need::Take,
        };
        let limits = self.limits(spec);
        let fits = |counting| limits.afford(spec, &self.queue, member, counting).is_some();
        let is_new = need == Need::Take && member.state == State::Pending;
        let lacks_room = is_new && fits(Counting::Own) && !fits(Counting::WithOthers);
        Want {
            need,
            members: vec![spec.permit_id(&member.member).into_owned()],
            lacks_room: lacks_room.then(|| limits.describe(spec, &self.queue, Some(member))),
            changed: (is_new && (self.is_undoing() || spec.is_rollback)).then_some(member.since.time),
            is_repair: member.flags.is_repair,
            can_inherit: true,
        }
    }

    pub(super) fn index_of(&self, permit_id: &str) -> Option<usize> {
        self.aliases.get(permit_id).copied().or_else(|| self.queue.find(permit_id).ok())
    }

    pub(super) fn name_nodes(&mut self, spec: RolloutSpec) {
        let ids = self.queue.iter().map(|it| (spec.permit_id(&it.member), it.id())).zip(0..);
        self.aliases =
            ids.filter(|((id, own), _)| id != own).map(|((id, _), index)| (id.into_owned(), index)).collect();
    }

    pub(super) fn apply_permits(
        &mut self,
        spec: RolloutSpec,
        event: &PermitEvent,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let (mut permits, was_closed) = (std::mem::take(&mut self.permits), self.has_closed);
        permits.apply(event, stamp, notes, || MemberList::encode(self.list_entries(spec)));
        self.permits = permits;
        match event {
            PermitEvent::Registered { .. } => {
                self.name_nodes(spec);
                for index in 0..if self.has_begun { self.queue.len() } else { 0 } {
                    let is_adopted = !was_closed || self.queue[index].state == State::Running;
                    self.update_permit(spec, index, is_adopted, stamp, notes);
                }
            }
            PermitEvent::Answered(answer) => {
                let size = self.size;
                self.note_elsewhere(&answer.seen.out);
                if self.size != size {
                    self.revise_entry(spec, notes);
                }
                for index in Vec::from_iter(answer.taken.iter().filter_map(|id| self.index_of(id))) {
                    self.health_check.poll_next_time(index);
                }
                self.reorder_after(answer);
                match answer.obstacle() {
                    Some(obstacle) if obstacle.freeze.is_some() => self.health_check.forget(),
                    // The answer has put another member first, for which the rollout may not have to wait.
                    Some(_) if self.want(spec).members != answer.waiter.members => {
                        self.permits.forget_answer()
                    }
                    _ => {}
                }
            }
            PermitEvent::Taken { members } => {
                for id in members {
                    let index = self.queue.find(id)?;
                    self.queue.change(index, |member| member.flags.is_reclaimed = true);
                    self.update_permit(spec, index, true, stamp, notes);
                }
            }
            PermitEvent::Closed {} | PermitEvent::Left {} => {
                self.has_closed = true;
                self.update_permits(spec, stamp, notes)?;
            }
            PermitEvent::Asking { .. }
            | PermitEvent::Dropped {}
            | PermitEvent::Approved { .. }
            | PermitEvent::Returned { .. } => {}
        }
        Ok(())
    }

    /// Puts first the members that have a better chance of a permit than the one that was refused.
    fn reorder_after(&mut self, answer: &Answer) {
        let asked = answer.waiter.members.first().and_then(|id| self.index_of(id));
        let (Some(asked), Some(_)) = (asked, answer.obstacle()) else { return };
        let held = self.permits.held().iter().filter(|(_, permit)| permit.state != PermitState::Left);
        let outages: BTreeMap<usize, Outage> =
            held.filter_map(|(id, permit)| Some((self.queue.find(id).ok()?, permit.outage))).collect();
        let is_takeable = |index: usize| {
            self.queue[index].rank.is_some() && self.queue[index].flags.elsewhere != Some(OutElsewhere::Busy)
        };
        // Of the members that have their permits, the one that is most certainly out of service gives way to no member.
        let furthest =
            outages.iter().filter(|(index, _)| is_takeable(**index)).max_by_key(|(_, outage)| **outage);
        let is_behind = |index: &usize| furthest.is_some_and(|(_, most)| outages.get(index) < Some(most));
        // A standing budget may only have room for the members that it has found down.
        let down = answer.waiter.down.iter().filter_map(|id| self.index_of(id));
        let mut better =
            Vec::from_iter(down.filter(|it| !is_behind(it) && outages.get(it) >= outages.get(&asked)));
        if is_behind(&asked) {
            better.extend(furthest.map(|(index, _)| *index));
            for index in outages.keys().copied().chain([asked]).filter(is_behind) {
                self.queue.change(index, |member| member.flags.is_likelier_granted = false);
            }
        }
        for index in better {
            self.queue.change(index, |member| member.flags.is_likelier_granted = true);
        }
    }

    /// Marks the members that others have out, and unmarks those that they have given back.
    pub(super) fn note_elsewhere(&mut self, out: &BTreeMap<String, OutElsewhere>) {
        let now: BTreeMap<usize, OutElsewhere> =
            out.iter().filter_map(|(id, how)| Some((self.index_of(id)?, *how))).collect();
        let earlier = std::mem::replace(&mut self.elsewhere, now.keys().copied().collect());
        for index in earlier.into_iter().chain(now.keys().copied()) {
            let how = now.get(&index).copied();
            if how.is_some() && self.queue[index].flags.is_unlisted && !self.is_undoing() {
                self.queue.change(index, |member| member.relist(index));
                self.size += 1;
            }
            self.queue.change(index, |member| {
                member.flags.elsewhere = how;
                member.down.take_if(|_| how > Some(OutElsewhere::Shared));
            });
            self.health_check.poll_next_time(index);
        }
    }

    /// Brings a member's records up to date after one of its events. `event` is given if it is the member's own.
    pub(super) fn follow_member(
        &mut self,
        spec: RolloutSpec,
        index: usize,
        event: Option<&MemberEvent>,
        stamp: Stamp,
        notes: &mut Notes,
    ) {
        let is_take = matches!(event, Some(MemberEvent::Started { .. } | MemberEvent::Rechecked {}));
        if is_take {
            let inherited = self.permits.on_taken(stamp, notes);
            if !inherited.is_empty() || matches!(event, Some(MemberEvent::Started { .. })) {
                self.queue.change(index, |member| member.inherit(inherited));
            }
        }
        let member = &self.queue[index];
        let (graph, steps) = (member.graph.as_ref(), spec.steps(member.strategy));
        let change = match event {
            Some(MemberEvent::Succeeded {})
                if spec.replaces || graph.is_some_and(|it| it.has_destroyed(steps)) =>
            {
                Some(ChangeState::Destroyed)
            }
            Some(MemberEvent::Succeeded {} | MemberEvent::RolledBack {}) => {
                Some(ChangeState::Ended(member.state))
            }
            Some(MemberEvent::Failed { .. } | MemberEvent::Halted {} | MemberEvent::Skipped { .. })
                if member.since == stamp && graph.is_some_and(|graph| graph.has_changed(steps)) =>
            {
                Some(ChangeState::Ended(member.state))
            }
            _ => None,
        };
        if let Some(state) = change {
            self.permits.note_change(&spec.permit_id(&member.member), state, stamp, notes);
        }
        self.update_permit(spec, index, is_take, stamp, notes);
        if let Some(MemberEvent::Skipped { .. }) = event {
            // The skip may have made room.
            if self.permits.obstacle().is_some() {
                self.permits.forget_answer();
            }
            self.revise_entry(spec, notes);
        }
    }

    /// Gives back the permits of the members that nothing keeps out any more.
    pub(super) fn update_permits(&mut self, spec: RolloutSpec, stamp: Stamp, notes: &mut Notes) -> Applied {
        for id in Vec::from_iter(self.permits.held().keys().cloned()) {
            self.update_permit(spec, self.queue.find(&id)?, false, stamp, notes);
        }
        Ok(())
    }

    /// Records what keeps a member out, or gives its permit back. Only with `is_take` can it get one, or have one back
    /// that the run had left.
    fn update_permit(
        &mut self,
        spec: RolloutSpec,
        index: usize,
        is_take: bool,
        stamp: Stamp,
        notes: &mut Notes,
    ) {
        let member = &self.queue[index];
        if !is_take && !self.permits.held().contains_key(member.id()) {
            return;
        }
        // A rollback that has not queued a halted member will not touch it again.
        let is_passed_over = self.is_undoing() && member.flags.is_halted && member.rank.is_none();

        // A rollback must not keep a permit that it has only for a release, since an heir may have the member too.
        let flags = member.status_flags();
        let is_released = member.flags.is_reclaimed && self.is_undoing() && !flags.releasing && !flags.busy;
        let is_left = (self.is_left(member) || is_released) && !is_take;
        // Only a hold keeps a permit that was left, also while a rollback has yet to come to the member.
        let state = member.permit_state(self.permits.is_closed() || is_passed_over || is_left);
        let state = if is_left { state.and(Some(PermitState::Left)) } else { state };
        let stands_still = state.as_ref().is_some_and(PermitState::stands_still);
        let outage = if stands_still { member.outage(spec) } else { Outage::Possible };
        self.permits.set(member.id(), &spec.permit_id(&member.member), state, stamp, notes);
        self.permits.set_outage(member.id(), outage, notes);
        if is_take && member.state != State::Running {
            // The member was passed over while its permit was left, so it must be asked for decisions again.
            self.queue.change(index, |_| ());
        }
    }
}

impl MemberState {
    /// Whether the steps of this rollout have taken the member out of service.
    pub(super) fn outage(&self, spec: RolloutSpec) -> Outage {
        match &self.graph {
            Some(graph) if graph.has_certain_hold() => Outage::Certain,
            Some(graph) if graph.may_have_disrupted(spec.steps(self.strategy)) => Outage::Possible,
            _ => Outage::NotBegun,
        }
    }

    /// What keeps the member out, if anything does. Once the rollout `is_done_with` it, only a hold can.
    fn permit_state(&self, is_done_with: bool) -> Option<PermitState> {
        let flags = self.status_flags();
        let is_unfinished = match self.state {
            State::Failed | State::Cancelled => !self.is_fit(),
            State::Pending => self.flags.was_left_down,
            _ => false,
        };
        match self.state {
            _ if self.graph.is_none()
                || self.strategy == Strategy::Keep
                || !self.strategy.takes_member_down() =>
            {
                None
            }
            _ if self.is_handing_back() => Some(PermitState::HandingBack),
            _ if flags.waiting => Some(PermitState::Waiting),
            State::Running if self.flags.must_recheck && !flags.busy => Some(PermitState::Rechecking),
            State::Running => Some(PermitState::Working),
            _ if flags.busy || flags.releasing => Some(PermitState::Working),
            _ if flags.holding && (is_done_with || self.flags.is_skipped) => Some(PermitState::Stranded),
            _ if flags.holding || is_unfinished && !is_done_with && !self.flags.is_skipped => {
                Some(PermitState::Failed)
            }
            _ => None,
        }
    }
}
