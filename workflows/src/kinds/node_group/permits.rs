//! A node group as a holder of permits. A node has one from the approval of its update until that has finished.
//!
//! The zones' rollouts hold their own, for the machines that they replace.

use super::{NodeGroup, NodeGroupMachine};
use crate::{
    permits::{ChangeState, Holder, Limit, MemberList, Need, PermitEvent, PermitState, Want},
    prelude::*,
};

impl NodeGroupMachine {
    pub(super) fn apply_permits(&mut self, event: &PermitEvent, stamp: Stamp, notes: &mut Notes) {
        let names = &self.view.names;
        self.permits.apply(event, stamp, notes, || {
            MemberList::encode(names.iter().map(|name| (name.into(), Vec::new())))
        });
        match event {
            PermitEvent::Registered { .. } => {
                self.registered_names.clone_from(&self.view.names);
                self.follow_updates(stamp, notes);
            }
            PermitEvent::Taken { members } => {
                members
                    .iter()
                    .for_each(|node| self.permits.set(node, node, Some(PermitState::Working), stamp, notes));
                self.view.wanted = None;
                self.reconciler.wake();
            }
            // A node's agent goes on with a disruption without the run, so only a person can say that it is over.
            PermitEvent::Closed {} => {
                for node in Vec::from_iter(self.permits.held().keys().cloned()) {
                    let state = self.view.disrupted.contains(&node).then_some(PermitState::Left);
                    self.permits.set(&node, &node, state, stamp, notes);
                }
            }
            _ => {}
        }
    }

    /// The nodes that were being disrupted when the run stopped, and whose permits it has kept.
    pub(super) fn left_out(&self) -> impl Iterator<Item = &String> {
        self.permits
            .held()
            .iter()
            .filter(|(_, permit)| permit.state == PermitState::Left)
            .map(|(node, _)| node)
    }

    /// Gives back the permits that the run has kept, for one node or for all.
    pub(super) fn give_back(&self, node: Option<&String>) -> Option<Decision> {
        let members =
            Vec::from_iter(self.left_out().filter(|it| node.is_none_or(|node| node == *it)).cloned());
        (!members.is_empty()).then(|| Decision::record(PermitEvent::Returned { members }))
    }

    /// Keeps a permit for each node that the last observation found updating, and for no other.
    pub(super) fn follow_updates(&mut self, stamp: Stamp, notes: &mut Notes) {
        let updating = BTreeSet::from_iter(self.updating().cloned());
        for node in
            Vec::from_iter(self.permits.held().keys().filter(|node| !updating.contains(*node)).cloned())
        {
            if !self.view.waiting.contains(&node) {
                self.permits.note_change(&node, ChangeState::Ended(State::Succeeded), stamp, notes);
            }
            self.permits.set(&node, &node, None, stamp, notes);
        }
        for node in &updating {
            let state = if self.view.concerns.contains_key(node) {
                PermitState::Waiting
            } else {
                PermitState::Working
            };
            self.permits.set(node, node, Some(state), stamp, notes);
        }
        let (max_unavailable, down, skipped) =
            (self.view.limit, self.view.down.clone(), self.view.excused.clone());
        self.permits.revise(notes, |entry| {
            *entry = Holder {
                limit: Some(Limit { max_unavailable, max_per: BTreeMap::new() }),
                down,
                skipped,
                ..entry.clone()
            }
        });
    }

    pub(super) fn want(&self) -> Want {
        let Some((node, free)) = &self.view.wanted else { return Want::default() };
        let is_counted = |name: &&String| {
            *name != node && !self.view.down.contains(*name) && !self.view.excused.contains(*name)
        };
        let elsewhere = self
            .view
            .names
            .iter()
            .filter(is_counted)
            .filter(|name| self.permits.out_elsewhere(name).is_some());
        let lacks_room =
            (elsewhere.count() >= *free).then(|| format!("maxConcurrent of {}", self.view.limit));
        Want { need: Need::Take, members: vec![node.clone()], lacks_room, ..Want::default() }
    }

    pub(super) fn decide_permits(
        &self,
        def: &NodeGroup,
        scope: Scope,
        directive: Directive,
    ) -> Option<Decision> {
        let is_needed =
            self.view.wanted.is_some() || self.updating().next().is_some() || !self.permits.held().is_empty();
        if directive.is_winding_up() || !is_needed || self.is_done(def, scope, directive.holds) {
            // No command could reach a child's permits once it has ended.
            return self.permits.close().or_else(|| self.give_back(None).filter(|_| scope.caller.is_some()));
        }
        if !self.view.names.is_empty()
            && (!self.permits.is_open() || self.registered_names != self.view.names)
        {
            let cluster = self.cluster.clone().unwrap_or_default();
            let team = Scope { cluster_uid: Some(&cluster), ..scope }.team();
            let entry =
                Holder { fleet: scope.fleet.map(str::to_owned), scope: cluster, team, ..Holder::default() };
            return self.permits.drop_request().or_else(|| Some(self.permits.register(entry, scope)));
        }
        let want = self.want();
        if want.need == Need::Look || directive.stop_mode != StopMode::Continue {
            return self.permits.drop_request();
        }
        self.permits.take(&want, want.members.clone(), scope)
    }
}
