//! What differs between a group's instances and its goal.

use super::{Allocation, Goal, Group, GroupRecord, Instance, Service};
use crate::{prelude::*, provider::Dialect};

/// The hash with which InfraKit marks an instance that is to be adopted as it is.
const BOOTSTRAP: &str = "bootstrap";

/// What a group would do to reach its goal. Instances are named by id, in the order in which they would go.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// One item for each instance to create: its logical id, if it has one.
    pub create: Vec<Option<String>>,
    /// Instances that are one too many.
    pub remove: Vec<String>,
    /// Instances that were made from another spec, or never passed their gate.
    pub replace: Vec<String>,
    /// Instances that are adopted as they are.
    pub adopt: Vec<String>,
    /// The instance that would be removed or replaced, if it did not run this engine.
    pub spared: Option<String>,
    /// Instances that are as they should be, but for their health.
    pub unhealthy: Vec<String>,
}

impl Group {
    pub(super) fn is_current(&self, goal: &Goal, instance: &Instance) -> bool {
        instance.member.tag(self.dialect.hash_tag()) == Some(&goal.hash) || self.is_bootstrap(instance)
    }

    fn is_bootstrap(&self, instance: &Instance) -> bool {
        self.dialect == Dialect::Infrakit && instance.member.tag(self.dialect.hash_tag()) == Some(BOOTSTRAP)
    }

    /// The ids of the instances that this engine may be running on, by `own_host` and its host's name.
    pub(super) fn own_hosts<'a>(&self, record: &'a GroupRecord, host: &str) -> BTreeSet<&'a String> {
        let named = |is_match: &dyn Fn(&str) -> bool| {
            let has_name = |member: &&Member| {
                let field = |name| member.fields.get(name).and_then(|value| value.as_str());
                let names = [
                    Some(member.id.as_str()),
                    self.logical_id(member),
                    field("hostname"),
                    field("private_dns"),
                ];
                names.into_iter().flatten().any(is_match)
            };
            let existing =
                record.instances.values().filter(|it| !matches!(it.service, Service::Destroyed(_)));
            let members = existing.map(|instance| &instance.member);
            BTreeSet::from_iter(members.filter(has_name).map(|member| &member.id))
        };
        let exact = named(&|name| name == host);
        match &self.own_host {
            Some(given) => named(&|name| name == given || name == host && exact.len() == 1),
            // The host and the listing may know it under different domains.
            None if exact.is_empty() => named(&|name| name.split('.').next() == host.split('.').next()),
            None => exact,
        }
    }

    /// Why nothing may be changed, if one of several instances that may be this engine's host would have to go.
    pub(super) fn own_host_doubt(
        &self,
        record: &GroupRecord,
        host: &str,
        found: &Difference,
    ) -> Option<String> {
        let own_hosts = self.own_hosts(record, host);
        let is_unwell = |id: &&String| {
            record.instances.get(*id).is_some_and(|it| it.down.is_some() || it.service == Service::Warming)
        };
        let must_go = found.spared.is_some() || own_hosts.iter().any(is_unwell);
        (must_go && own_hosts.len() > 1 && self.own_host.is_none()).then(|| {
            format!(
                "rollbook cannot tell whether it runs on one of {}, which all have its host's name. Set \
                 `own_host`, and run the file again with --supersede",
                some_of(own_hosts.into_iter())
            )
        })
    }

    /// `host` names the host of this process. `is_passed_over` is true of members that failed or were skipped earlier.
    pub(super) fn difference(
        &self,
        goal: &Goal,
        record: &GroupRecord,
        host: &str,
        is_passed_over: impl Fn(&str) -> bool,
    ) -> Difference {
        let own_hosts = self.own_hosts(record, host);
        // Instances go in this order: the unhealthy, then the outdated, then by id. This process's host is last.
        // Of the unhealthy, those that never served go first: one that has may only have missed a poll or two.
        let mut live: Vec<&Instance> = record.live().collect();
        live.sort_by_key(|it| {
            let is_well = it.down.is_none() && it.is_serving();
            // An instance that was passed over will not go, and must not shield a successor that failed its gate.
            let stays = !is_well && is_passed_over(&it.member.id);
            (own_hosts.contains(&it.member.id), is_well, stays, it.is_serving(), self.is_current(goal, it))
        });
        let mut difference = Difference::default();
        let (surplus, kept): (Vec<_>, Vec<_>) = match &goal.allocation {
            Allocation::Size(size) => {
                difference.create = vec![None; size.saturating_sub(live.len())];
                let kept = live.split_off(live.len().saturating_sub(*size));
                (live, kept)
            }
            Allocation::LogicalIds(ids) => {
                // InfraKit leaves instances with no logical id alone, and a takeover must not destroy them.
                let recorded = record.version.as_ref().map(|version| &version.goal.allocation);
                let had_size = matches!(recorded, Some(Allocation::Size(_)));
                live.retain(|it| {
                    self.dialect == Dialect::Rollbook || had_size || self.logical_id(&it.member).is_some()
                });
                let mut open: BTreeSet<&str> = ids.iter().map(String::as_str).collect();
                let fills_place =
                    |it: &&Instance| self.logical_id(&it.member).is_some_and(|id| open.remove(id));
                let (mut kept, mut surplus): (Vec<_>, Vec<_>) = live.into_iter().rev().partition(fills_place);
                difference.create =
                    ids.iter().filter(|id| open.contains(id.as_str())).cloned().map(Some).collect();
                kept.reverse();
                surplus.reverse();
                (surplus, kept)
            }
        };
        let leaving =
            record.instances.values().filter(|it| it.service == Service::Leaving && it.missing.is_none());
        let going = leaving.chain(surplus).map(|it| (it, true));
        for (instance, is_surplus) in going.chain(kept.into_iter().map(|it| (it, false))) {
            let id = instance.member.id.clone();
            let is_current = self.is_current(goal, instance);
            let is_own_host = own_hosts.contains(&id);
            if is_own_host && (is_surplus || !is_current) {
                difference.spared = Some(id);
            } else if is_surplus {
                difference.remove.push(id);
            } else if !is_current || instance.service == Service::Warming && !is_own_host {
                difference.replace.push(id);
            } else if self.is_bootstrap(instance) {
                difference.adopt.push(id);
            } else if instance.down.is_some() && !is_own_host {
                difference.unhealthy.push(id);
            }
        }
        difference
    }
}
