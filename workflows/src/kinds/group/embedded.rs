//! What a machine that keeps groups as its parts needs of them.

use super::{Group, GroupMachine, record::Service};
use crate::{prelude::*, rollout::Strategy};

impl GroupMachine {
    /// Has an instance replaced although it is as it should be. One that is not this group's is passed over.
    pub fn condemn(&mut self, id: &str) {
        if self.record.instances.contains_key(id) {
            self.condemned.insert(id.to_owned());
            self.reconciler.wake();
        }
    }

    /// Those that have yet to go.
    pub fn condemned(&self) -> impl Iterator<Item = &str> {
        let is_live = |id: &&String| self.record.instances.get(*id).is_some_and(|it| it.is_live());
        let pending = self.condemned.iter().filter(is_live).filter(|id| !self.passed_over.contains_key(*id));
        pending.map(String::as_str)
    }

    /// The instances whose replacement or removal has begun, and has neither ended nor been given up.
    pub fn taken(&self) -> impl Iterator<Item = &str> {
        let member_states =
            self.round.iter().filter(|it| it.route != Strategy::Add).flat_map(|it| it.rollout.queue.iter());
        let taken = member_states.filter(|member_state| {
            member_state.graph.is_some() && matches!(member_state.state, State::Running | State::Failed)
        });
        taken.map(|member_state| member_state.member.id.as_str())
    }

    /// Whether an instance is in line to be replaced or removed.
    pub fn has_line(&self) -> bool {
        self.round.as_ref().is_some_and(|it| it.route != Strategy::Add && it.rollout.queue.line().len() > 0)
    }

    /// The instances that have not been destroyed, each with whether it could be condemned.
    pub fn instances<'a>(&'a self, def: &'a Group, host: &'a str) -> impl Iterator<Item = (&'a str, bool)> {
        let existing =
            self.record.instances.iter().filter(|(_, it)| !matches!(it.service, Service::Destroyed(_)));
        existing.map(move |(id, it)| {
            (id.as_str(), it.is_live() && !def.is_own_host(it, host) && !self.passed_over.contains_key(id))
        })
    }

    pub fn live(&self) -> usize {
        self.record.instances.values().filter(|instance| instance.is_live()).count()
    }

    pub fn has_looked(&self) -> bool {
        self.before.is_some()
    }

    /// The trouble that ends a run which is to converge once.
    pub fn complaint(&self, scope: Scope) -> Option<String> {
        if scope.purpose() != Purpose::Once || self.is_undoing {
            return None;
        }
        self.exhausted().map(|streak| streak.error.clone())
    }
}
