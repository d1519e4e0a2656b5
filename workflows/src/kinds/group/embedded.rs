//! What a node group needs of the groups that it embeds, one for each zone.

use super::{Group, GroupMachine, Service};
use crate::{prelude::*, rollout::Strategy};

impl GroupMachine {
    /// Marks an instance for replacement although it is up to date. An id that is not this group's is ignored.
    pub fn condemn(&mut self, id: &str) {
        if self.record.instances.contains_key(id) {
            self.condemned.insert(id.to_owned());
            self.reconciler.wake();
        }
    }

    /// The instances that are marked for replacement and have yet to go.
    pub fn condemned(&self) -> impl Iterator<Item = &str> {
        let ids = self.condemned.iter().map(String::as_str);
        ids.filter(|id| self.record.is_live(id) && !self.passed_over.contains_key(*id))
    }

    /// The instances whose replacement or removal has begun, and has neither ended nor been given up.
    pub fn taken(&self) -> impl Iterator<Item = &str> {
        let rounds = self.round.iter().filter(|round| round.strategy != Strategy::Add);
        let begun = rounds.flat_map(|round| round.rollout.queue.iter()).filter(|it| it.graph.is_some());
        begun.filter(|it| matches!(it.state, State::Running | State::Failed)).map(|it| it.member.id.as_str())
    }

    /// True if an instance is queued to be replaced or removed.
    pub fn has_queue(&self) -> bool {
        self.round
            .as_ref()
            .is_some_and(|it| it.strategy != Strategy::Add && it.rollout.queue.waiting().len() > 0)
    }

    /// The instances that have not been destroyed, each with whether it could be condemned.
    pub fn instances<'a>(&'a self, def: &'a Group, host: &'a str) -> impl Iterator<Item = (&'a str, bool)> {
        let existing =
            self.record.instances.iter().filter(|(_, it)| !matches!(it.service, Service::Destroyed(_)));
        let own_hosts = def.own_hosts(&self.record, host);
        existing.map(move |(id, it)| {
            (id.as_str(), it.is_live() && !own_hosts.contains(id) && !self.passed_over.contains_key(id))
        })
    }

    /// True if a live instance was made from another spec than the definition's.
    pub fn has_outdated(&self, def: &Group) -> bool {
        self.record.live().any(|instance| !def.is_current(&def.goal, instance))
    }

    /// The number of live instances.
    pub fn live(&self) -> usize {
        self.record.live().count()
    }

    /// True once an observation has been recorded.
    pub fn has_observed(&self) -> bool {
        self.before.is_some()
    }

    /// The error that fails a run that is to converge once: its observations have used up their attempts.
    pub fn fatal_error(&self, scope: Scope) -> Option<String> {
        if scope.purpose() != Purpose::Once || self.is_undoing {
            return None;
        }
        self.exhausted().map(|streak| streak.error.clone())
    }
}
