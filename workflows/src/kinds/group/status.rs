//! What a group says of itself.

use super::{
    Group, GroupEvent, GroupMachine,
    events::Next,
    record::{Service, Version},
};
use crate::{
    prelude::*,
    reconcile::at_observation,
    rollout::Strategy,
    run::{MemberStatus, Progress, Reversal},
};

impl GroupMachine {
    fn progress(&self, def: &Group) -> Progress {
        if let Some(round) = &self.round {
            return round.rollout.progress();
        }
        let goal = self.instead.as_ref().map_or(&def.goal, |version| &version.goal);
        let ready = self
            .record
            .instances
            .values()
            .filter(|it| it.service == Service::Serving && def.is_current(goal, it));
        Progress { done: ready.count().min(goal.allocation.size()), total: goal.allocation.size() }
    }

    /// Adds the instances that no round is about.
    fn report_members(&self, def: &Group, scope: Scope, first: usize, report: &mut Report) {
        let member_states = self
            .round
            .iter()
            .flat_map(|round| round.rollout.queue.iter())
            .filter(|member_state| member_state.route != Strategy::Keep);
        let mut shown: std::collections::BTreeSet<String> =
            report.members[first..].iter().map(|it| it.id.clone()).collect();
        shown.extend(member_states.filter_map(|member_state| Some(member_state.created()?.id.clone())));
        let status = |id: &String, state, note| MemberStatus {
            id: id.clone(),
            state,
            since: self.reconciler.observed.time,
            rollout: report.at.step(),
            zone: self.record.instances.get(id).and_then(|it| def.rollout.zone_of(&it.member)),
            step: None,
            note,
        };
        let mut members = Vec::new();
        for (id, (state, note)) in self.passed_over.iter().filter(|(id, _)| shown.insert((*id).clone())) {
            members.push(status(id, *state, note.clone()));
        }
        let goal = scope.extension().unwrap_or(&def.goal);
        for (id, instance) in
            self.record.instances.iter().filter(|(id, it)| it.is_live() && !shown.contains(*id))
        {
            let (state, note) = match &instance.down {
                _ if self.spared.as_ref() == Some(id) => {
                    (State::Skipped, Some("it runs this engine, and is never destroyed".into()))
                }
                _ if instance.missing.is_some() => (State::Pending, Some("not listed".into())),
                Some(down) => (State::Pending, Some(format!("down: {}", down.cause))),
                None if def.is_current(goal, instance) => (State::Succeeded, None),
                None => (State::Pending, None),
            };
            members.push(status(id, state, note));
        }
        report.members.extend(members);
    }

    fn reversals(&self, def: &Group, step: Option<String>) -> Vec<Reversal> {
        let before =
            self.before.as_ref().filter(|it| self.is_undoable(def) || it.version.is_none() && !self.is_final);
        let Some(before) = before else { return Vec::new() };
        let prefix = step.map(|step| step + "/").unwrap_or_default();
        let own =
            self.created.iter().filter(|id| self.record.instances.get(*id).is_some_and(|it| it.is_live()));
        let stays = (before.version.is_none() && before.size > 0)
            .then_some("no earlier spec was both recorded and in service, so it only goes if the group is larger than it was");
        let lines = own.map(|id| Reversal {
            step: format!("{prefix}create"),
            member: Some(id.clone()),
            stays: stays.map(Into::into),
        });
        let back = before.version.as_ref().map(|Version { goal, .. }| {
            format!("{prefix}(back to {} instances of {})", goal.allocation.size(), goal.spec)
        });
        lines.chain(back.map(|step| Reversal { step, member: None, stays: None })).collect()
    }
}

impl Inspect for GroupMachine {
    fn summary(&self, def: &Group) -> KindSummary {
        KindSummary { progress: self.progress(def), ..KindSummary::default() }
    }
    fn report(&self, def: &Group, scope: Scope, report: &mut Report) {
        let scope = self.scope(def, scope);
        let (first_member, first_reversal) = (report.members.len(), report.reversals.len());
        if let Some(round) = &self.round {
            report.muted_if(round.is_stale, |report| {
                round.rollout.report(self.spec(def, round.route), scope, report)
            });
        }
        match (self.reconciler.failures(), self.rest()) {
            _ if report.is_muted => {}
            _ if self.is_blocked_by_holds() => report.await_holds(self.reconciler.observed, "the next round"),
            (Some(trouble), _) if self.exhausted().is_some() => {
                report.ask(
                    trouble.since,
                    trouble.error.clone(),
                    [(Verb::Retry, at_observation(Decision::record(GroupEvent::Dropped {})))],
                );
            }
            (Some(trouble), _) => report.degrade(trouble.began, &trouble.error),
            (None, Some(Next::Unlisted { .. })) => self.report_unlisted(def, report),
            (None, Some(Next::Wait { cause })) => report.tell(self.reconciler.observed, cause.clone()),
            _ => {}
        }
        if report.detail == Detail::All {
            self.report_members(def, scope, first_member, report);
            let is_live = |id: &&String| self.record.instances.get(*id).is_some_and(|it| it.is_live());
            report.unaccounted.extend(self.unaccounted.iter().filter(is_live).cloned());
            report.reversals.truncate(first_reversal);
            report.reversals.extend(self.reversals(def, report.at.step()));
        }
    }
}
