//! Chooses what a group does after an observation: which round to run, or what to wait for.

use super::{Allocation, Difference, Goal, Group, GroupMachine, GroupRecord, Next, Service};
use crate::{prelude::*, rollout::Strategy};

impl GroupMachine {
    /// What this run has left to do, given its purpose and the members that it has passed over.
    pub fn difference(&self, def: &Group, scope: Scope, goal: &Goal, record: &GroupRecord) -> Difference {
        let is_passed_over = |id: &str| self.passed_over.contains_key(id);
        let towards = |goal: &Goal| def.difference(goal, record, scope.run.host, is_passed_over);
        let live = record.live().count();
        let of_size = |size| towards(&Goal { allocation: Allocation::Size(size), ..goal.clone() });
        let mut difference = match &self.before {
            _ if scope.purpose().destroys() => of_size(0),
            // With no earlier spec to return to, all that can be undone is what this run added.
            Some(before) if self.is_undoing && before.version.is_none() => {
                let mut own = Vec::from_iter(self.created.iter().filter_map(|id| record.instances.get(id)));
                own.retain(|instance| instance.is_live());
                own.sort_by_key(|instance| instance.service == Service::Serving);
                own.truncate(live.saturating_sub(before.size));
                let remove = own.iter().map(|instance| instance.member.id.clone()).collect();
                Difference { remove, ..Difference::default() }
            }
            _ if let Some(most) = def.max_size => of_size(live.max(goal.allocation.size()).min(most)),
            _ => towards(goal),
        };
        for id in self.condemned.iter().filter(|id| record.is_live(id)) {
            if !difference.remove.contains(id) && !difference.replace.contains(id) {
                difference.unhealthy.retain(|other| other != id);
                difference.replace.push(id.clone());
            }
        }
        let Difference { remove, replace, adopt, unhealthy, .. } = &mut difference;
        for ids in [remove, replace, adopt, unhealthy] {
            ids.retain(|id| !is_passed_over(id));
        }
        difference
    }

    /// The most urgent thing to do about a difference.
    pub(super) fn next(&self, def: &Group, scope: Scope, record: &GroupRecord, found: &Difference) -> Next {
        let round = |strategy, ids: &[String]| {
            let members = ids.iter().filter_map(|id| Some(record.instances.get(id)?.member.clone()));
            Next::Round { strategy, members: members.collect() }
        };
        let wait = |cause: &str, ids: Vec<&String>| Next::Wait {
            cause: format!("{cause}: {}", ids.into_iter().cloned().collect::<Vec<_>>().join(", ")),
        };
        let grace = def.health.as_ref().and_then(|health| health.timeout).unwrap_or_default();
        let is_overdue = |id: &&String| {
            let down = record.instances.get(*id).and_then(|it| it.down.as_ref());
            down.is_some_and(|down| scope.run.now >= down.since + grace)
        };
        let (overdue, recovering): (Vec<_>, Vec<_>) = found.unhealthy.iter().partition(is_overdue);
        let replace: Vec<String> = overdue.into_iter().chain(&found.replace).cloned().collect();
        let missing = record.instances.iter().filter(|(_, it)| it.missing.is_some());
        let missing: Vec<&String> = missing.map(|(id, _)| id).collect();
        let is_unvisited = |id: &&String| !self.visited.contains(*id);
        let adopt: Vec<String> = found.adopt.iter().filter(is_unvisited).cloned().collect();
        let spare: Vec<String> = found.spared.iter().filter(is_unvisited).cloned().collect();
        // A run that does not loop leaves a place empty once it has given it up, or it would never end.
        let may_create = !self.is_short || self.is_looping(def, scope);
        // An instance whose destroy was cut short still has its logical id, which its successor must wait for.
        let is_in_the_way = |id: &&String| {
            let logical_id = record.instances.get(*id).and_then(|it| def.logical_id(&it.member));
            logical_id.is_some() && found.create.iter().any(|wanted| wanted.as_deref() == logical_id)
        };
        let in_the_way: Vec<String> = found.remove.iter().filter(is_in_the_way).cloned().collect();
        if let Some(cause) = def.own_host_doubt(record, scope.run.host, found) {
            Next::Wait { cause }
        } else if !record.creates.is_empty() {
            wait("an earlier create may still produce an instance; its key", record.creates.keys().collect())
        } else if !adopt.is_empty() && def.provider.capabilities().is_plugin {
            round(Strategy::Label, &adopt)
        } else if !in_the_way.is_empty() {
            round(Strategy::Remove, &in_the_way)
        } else if !found.create.is_empty() && may_create {
            let members = found.create.iter().zip(self.added + 1..).map(|(logical_id, number)| Member {
                id: logical_id.clone().unwrap_or_else(|| format!("new-{number}")),
                fields: BTreeMap::from_iter(logical_id.clone().map(|id| ("logical_id".into(), id.into()))),
            });
            Next::Round { strategy: Strategy::Add, members: members.collect() }
        } else if !found.remove.is_empty() && found.create.is_empty() {
            round(Strategy::Remove, &found.remove)
        } else if !recovering.is_empty() {
            wait("unhealthy, and will be replaced unless healthy again within the health timeout", recovering)
        } else if !missing.is_empty() {
            wait(
                "not listed by the provider, and will count as gone unless listed again within `settle`",
                missing,
            )
        } else if !replace.is_empty() {
            round(Strategy::Replace, &replace)
        } else if !spare.is_empty() && !scope.purpose().destroys() {
            round(Strategy::Spare, &spare)
        } else if self.owes_bake(def, record) && !scope.purpose().destroys() {
            round(Strategy::Replace, &[])
        } else {
            Next::InStep
        }
    }
}
