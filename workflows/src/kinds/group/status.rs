//! What a group shows in `status`.

use super::{Group, GroupEvent, GroupMachine, Next, Service, Version};
use crate::{
    prelude::*,
    reconcile::at_observation,
    rollout::Strategy,
    run::{MemberStatus, Reversal},
};

/// A group's instances, and what each was made from.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GroupStatus {
    /// Its name.
    pub name: String,
    /// The step that it runs as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The hash of the spec that every instance is to have.
    pub version: String,
    /// How many instances it is to have.
    pub size: usize,
    /// The instances whose destroy has not begun.
    pub instances: Vec<InstanceStatus>,
    /// The keys of the creates that were sent, and whose instance no listing has shown yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed: Vec<String>,
}

/// One instance of a group.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InstanceStatus {
    /// Its id.
    pub id: String,
    /// The hash of the spec that it was made from, if it is tagged with one.
    pub version: Option<String>,
    /// Whether it counts as made from the group's present spec.
    pub is_current: bool,
    /// Whether it has passed its health gate.
    pub is_serving: bool,
    /// Its zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Where the history has its making, if the run made it under its present definition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// The events that made an instance. They belong to the member that it replaced, or to a place such as `new-1`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// That member or place.
    pub member: String,
    /// The events come after the one with this `seq`.
    pub after: u64,
    /// The `seq` at which they end, once they have.
    pub until: Option<u64>,
}

impl Inspect for GroupMachine {
    fn summary(&self, def: &Group) -> KindSummary {
        if let Some(round) = &self.round {
            return KindSummary { progress: round.rollout.progress(), ..KindSummary::default() };
        }
        let goal = self.goal(def);
        let ready =
            self.record.live().filter(|it| it.service == Service::Serving && def.is_current(goal, it));
        KindSummary::of(ready.count().min(goal.allocation.size()), goal.allocation.size())
    }

    fn report(&self, def: &Group, scope: Scope, report: &mut Report) {
        let scope = self.scope(def, scope);
        let (first_member, first_reversal) = (report.members.len(), report.reversals.len());
        if let Some(round) = &self.round {
            let spec = self.spec(def, round.strategy);
            report.muted_if(round.is_stale, |report| round.rollout.report(spec, scope, report));
        }
        if let Some(waves) = &self.waves {
            report.muted_if(true, |report| waves.guards.report(&def.rollout.guards, None, report));
        }
        match (self.reconciler.failures(), self.rest()) {
            _ if report.is_muted => {}
            _ if self.is_blocked_by_holds() => report.await_holds(self.reconciler.observed, "the next round"),
            (Some(streak), _) if self.exhausted().is_some() => {
                let retry = at_observation(Decision::record(GroupEvent::Dropped {}));
                report.ask(streak.since, streak.error.clone(), [(Verb::Retry, retry)]);
            }
            (Some(streak), _) => report.degrade(streak.began, &streak.error),
            (None, Some(Next::Unlisted { .. })) => self.report_unlisted(def, report),
            (None, Some(Next::Wait { cause })) => report.tell(self.reconciler.observed, cause.clone()),
            _ => {}
        }
        if report.detail == Detail::All {
            self.report_members(def, scope, first_member, report);
            report.kinds.groups.push(self.status(def, scope, report.at.step()));
            report.unaccounted.extend(self.unaccounted.iter().filter(|id| self.record.is_live(id)).cloned());
            report.reversals.truncate(first_reversal);
            report.reversals.extend(self.reversals(def, report.at.step()));
        }
    }
}

impl GroupMachine {
    fn status(&self, def: &Group, scope: Scope, rollout: Option<String>) -> GroupStatus {
        let goal = scope.extension().unwrap_or(&def.goal);
        let instances = self.record.live().map(|instance| InstanceStatus {
            id: instance.member.id.clone(),
            version: instance.member.tag(def.dialect.hash_tag()).map(str::to_owned),
            is_current: def.is_current(goal, instance),
            is_serving: instance.service == Service::Serving,
            zone: def.rollout.zone_of(&instance.member),
            origin: self.origins.get(&instance.member.id).cloned(),
        });
        GroupStatus {
            name: def.name.clone(),
            rollout,
            version: goal.hash.clone(),
            size: goal.allocation.size(),
            instances: instances.collect(),
            unconfirmed: self.record.creates.keys().cloned().collect(),
        }
    }
    /// Adds the instances that the round has not reported. The round's members start at index `first`.
    fn report_members(&self, def: &Group, scope: Scope, first: usize, report: &mut Report) {
        let mut shown = BTreeSet::from_iter(report.members[first..].iter().map(|it| it.id.clone()));
        let queued = self.round.iter().flat_map(|round| round.rollout.queue.iter());
        let created = queued.filter(|it| it.strategy != Strategy::Keep).filter_map(|it| it.created());
        shown.extend(created.map(|instance| instance.id.clone()));
        let status = |id: &String, state, note| MemberStatus {
            id: id.clone(),
            state,
            since: self.reconciler.observed.time,
            rollout: report.at.step(),
            zone: self.record.instances.get(id).and_then(|it| def.rollout.zone_of(&it.member)),
            note,
            ..MemberStatus::default()
        };
        let mut members = Vec::new();
        for (id, (state, note)) in self.passed_over.iter().filter(|(id, _)| shown.insert((*id).clone())) {
            members.push(status(id, *state, note.clone()));
        }
        let goal = scope.extension().unwrap_or(&def.goal);
        let unshown = self.record.instances.iter().filter(|(id, it)| it.is_live() && !shown.contains(*id));
        for (id, instance) in unshown {
            let (state, note) = match &instance.down {
                _ if self.spared.as_ref() == Some(id) => {
                    (State::Skipped, Some("rollbook itself runs on it, so it is never destroyed".into()))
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

    /// What a rollback would do.
    fn reversals(&self, def: &Group, step: Option<String>) -> Vec<Reversal> {
        let Some(before) = &self.before else { return Vec::new() };
        if !self.is_undoable(def) && (before.version.is_some() || self.is_final) {
            return Vec::new();
        }
        let prefix = step.map(|step| step + "/").unwrap_or_default();
        let own = self.created.iter().filter(|id| self.record.is_live(id));
        let stays = (before.version.is_none() && before.size > 0).then_some(
            "there is no earlier working spec on record to go back to, so it is only destroyed \
             if the group has grown",
        );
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
