//! Tracks the members that a run has taken out of service, and checks them against its budget.

use super::{Check, Checker};
use crate::{prelude::*, task_info::GroupBudget};

/// What one rollout has done to its fleet.
#[derive(Default)]
pub struct FleetUsage {
    pub fleet: String,
    /// The members that are out of service, each with the holds and the running changes that keep it so.
    pub down: BTreeMap<String, BTreeSet<String>>,
    /// The members in `down` that have no hold or running change left, and only have to come back.
    recovering: BTreeSet<String>,
    /// The members that were down when a rollout without a gate took them. It cannot know whether they come back.
    found_down: BTreeSet<String>,
    /// The members that the rollout has taken down, in order.
    pub order: Vec<String>,
    taken: BTreeSet<String>,
    /// The largest size that the fleet has had.
    size: usize,
    pub most_down: usize,
    /// The most instances that there have been beyond a group's size.
    pub most_extra: usize,
}

impl FleetUsage {
    pub fn lift(&mut self, member: &str, reason: &str) {
        if self.down.get_mut(member).is_some_and(|reasons| reasons.remove(reason) && reasons.is_empty()) {
            self.recovering.insert(member.to_owned());
        }
    }

    /// Drops every reason for a member to be down, because the member is gone or has been given up.
    pub fn clear(&mut self, member: &str) {
        if let Some(reasons) = self.down.get_mut(member) {
            reasons.clear();
            self.recovering.insert(member.to_owned());
        }
    }

    pub fn has(&self, member: &str, reason: impl Fn(&str) -> bool) -> bool {
        self.down.get(member).is_some_and(|reasons| reasons.iter().any(|it| reason(it)))
    }

    /// Stops counting the recovering members that are back in service.
    pub fn refresh(&mut self, is_back: impl Fn(&String) -> bool) {
        for member in self.recovering.extract_if(.., is_back) {
            self.down.remove(&member);
        }
    }
}

impl Checker {
    pub(super) fn usage(&mut self, run: usize, fleet: &Fleet) -> &mut FleetUsage {
        let usage = || FleetUsage { fleet: fleet.name.clone(), ..FleetUsage::default() };
        self.fleets.entry((run, fleet.path.clone())).or_insert_with(usage)
    }

    /// Records that a member is out of service for this reason, and checks the budget.
    pub(super) fn take_down(
        &mut self,
        info: &TaskInfo,
        member: &str,
        reason: &str,
        world: &World,
        now: Time,
    ) {
        let Some(fleet) = &info.fleet else { return };
        let excused: BTreeSet<String> =
            self.excused.iter().filter(|(run, _)| *run == info.run).map(|(_, id)| id.clone()).collect();
        if world.is_gone(member) || excused.contains(member) {
            return;
        }
        let is_accepted = self.shared.accepted.contains(&(info.run, member.to_owned()));
        let is_counted = |id: &&String| self.shared.is_listed(info.run, id) && !excused.contains(*id);
        let ill: Vec<&String> = world.unhealthy_from_start().filter(is_counted).collect();
        let is_in_place = self.shared.own.contains_key(&info.run);
        // Replacements cannot be told apart. One that came for a node in doubt may have counted for another member.
        // So may that of the first, once a person has given two members up.
        let gone = excused.iter().filter(|id| world.is_gone(id));
        let (unseen, owed): (Vec<_>, Vec<_>) =
            gone.partition(|id| self.replaced_unseen.contains(&(info.run, id.to_string())));
        let stand_ins = unseen.len() + owed.len().saturating_sub(1);
        let usage = self.usage(info.run, fleet);
        usage.recovering.remove(member);
        let was_down = usage.down.contains_key(member);
        usage.down.entry(member.to_owned()).or_default().insert(reason.to_owned());
        if was_down {
            return;
        }
        usage.found_down.retain(|id| !world.is_back(id, now));
        let found_down = usage.found_down.clone();
        usage.refresh(|id| world.is_back(id, now) || excused.contains(id) || found_down.contains(id));
        if !fleet.has_gate && is_in_place && !world.is_back(member, now) {
            usage.found_down.insert(member.to_owned());
        }
        let is_first = usage.taken.insert(member.to_owned());
        usage.order.extend(is_first.then(|| member.to_owned()));
        // Members that were unhealthy from the start count only at a member's first change. One that was admitted while
        // unhealthy may have recovered by its second.
        let ill = if is_first && !is_accepted && fleet.has_gate { &ill[..] } else { &[] };
        let in_place = in_place(usage, fleet, ill, stand_ins, world);
        let in_group =
            fleet.group.as_ref().and_then(|budget| in_group(usage, budget, excused.len(), world, now));
        // Taking a member costs no budget if it is unhealthy already, or another run's hold keeps it out of service.
        let is_held = self.holds.keys().any(|(run, _, id)| *run != info.run && id.as_deref() == Some(member));
        if let Some(excess) = in_place.or(in_group)
            && world.health_error(member, now).is_none()
            && !is_held
        {
            self.violate(Check::Budget, format!("{member} was taken down in fleet {}, {excess}", fleet.name));
        }
    }
}

fn in_place(
    usage: &mut FleetUsage,
    fleet: &Fleet,
    ill: &[&String],
    stand_ins: usize,
    world: &World,
) -> Option<String> {
    let budget = fleet.most_down?;
    let instances = || world.groups.values().map(|state| state.live.len()).max().unwrap_or(0);
    let listed = || world.inventory.len().max(world.cluster.len()).max(instances());
    usage.size = usage.size.max(fleet.size.unwrap_or_else(listed));
    if fleet.group.is_none() {
        usage.most_down = usage.most_down.max(usage.down.len());
    }
    let down: BTreeSet<&String> = usage.down.keys().chain(ill.iter().copied()).collect();
    let most = budget.floor(usage.size).max(1);
    (down.len() > most + stand_ins).then(|| format!("so that {down:?} are down, and {most} may be"))
}

/// Checks a group's budget. An instance that vanished or became unhealthy by itself counts as in service, since the run
/// may not have observed that yet.
fn in_group(
    usage: &mut FleetUsage,
    budget: &GroupBudget,
    excused: usize,
    world: &World,
    now: Time,
) -> Option<String> {
    let state = world.groups.get(&budget.name)?;
    let serves = |id: &&String| world.is_back(id, now) && !usage.down.contains_key(*id);
    let (serving, (least, largest)) = (state.live.keys().filter(serves).count(), state.sizes);
    usage.most_down = usage.most_down.max(least.saturating_sub(serving));
    let most = budget.max_unavailable.floor(largest).max(usize::from(budget.max_surge.ceil(largest) == 0));
    (serving + state.vanished + excused + most < least)
        .then(|| format!("so that {serving} of {least} are in service, and {most} may be down"))
}
