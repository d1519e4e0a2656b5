//! Who is out of service by a run's doing, and whether its budget allows that.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_engine::Time;

use super::{Check, Judge};
use crate::{
    scene::{Fleet, Quota, Scene},
    world::World,
};

/// What one rollout has done to its fleet.
#[derive(Default)]
pub struct Watch {
    pub fleet: String,
    /// The members that are out of service, each with the holds and the running changes that keep it so.
    pub down: BTreeMap<String, BTreeSet<String>>,
    /// Those of them with neither, which only have to come back.
    recovering: BTreeSet<String>,
    /// The members that it has taken down, in order.
    pub order: Vec<String>,
    taken: BTreeSet<String>,
    /// The largest size that the fleet has had.
    size: usize,
    pub most_down: usize,
    /// The most instances that there have been beyond a group's size.
    pub most_extra: usize,
}

impl Watch {
    pub fn give(&mut self, member: &str, reason: &str) {
        if self.down.get_mut(member).is_some_and(|reasons| reasons.remove(reason) && reasons.is_empty()) {
            self.recovering.insert(member.to_owned());
        }
    }

    /// A member is gone or given up, so nothing that is still in force on it matters.
    pub fn clear(&mut self, member: &str) {
        if let Some(reasons) = self.down.get_mut(member) {
            reasons.clear();
            self.recovering.insert(member.to_owned());
        }
    }

    pub fn has(&self, member: &str, reason: impl Fn(&str) -> bool) -> bool {
        self.down.get(member).is_some_and(|reasons| reasons.iter().any(|it| reason(it)))
    }

    /// Forgets those that `is_back`.
    pub fn refresh(&mut self, is_back: impl Fn(&String) -> bool) {
        for member in self.recovering.extract_if(.., is_back) {
            self.down.remove(&member);
        }
    }
}

impl Judge {
    pub(super) fn watch(&mut self, run: usize, fleet: &Fleet) -> &mut Watch {
        let watch = || Watch { fleet: fleet.name.clone(), ..Watch::default() };
        self.watches.entry((run, fleet.path.clone())).or_insert_with(watch)
    }

    /// A member is out of service for this reason.
    pub(super) fn take(&mut self, scene: &Scene, member: &str, reason: &str, world: &World, now: Time) {
        let Some(fleet) = scene.fleet.as_ref().filter(|_| !world.is_gone(member)) else { return };
        let excused: BTreeSet<String> =
            self.excused.iter().filter(|(run, _)| *run == scene.run).map(|(_, id)| id.clone()).collect();
        if excused.contains(member) {
            return;
        }
        let watch = self.watch(scene.run, fleet);
        watch.recovering.remove(member);
        let was_down = watch.down.contains_key(member);
        watch.down.entry(member.to_owned()).or_default().insert(reason.to_owned());
        if was_down {
            return;
        }
        watch.refresh(|id| world.is_back(id, now) || excused.contains(id));
        let is_first = watch.taken.insert(member.to_owned());
        watch.order.extend(is_first.then(|| member.to_owned()));
        let excesses = [
            in_place(watch, fleet, is_first, &excused, world),
            fleet.group.as_ref().and_then(|quota| in_group(watch, quota, excused.len(), world, now)),
        ];
        // One that is down already costs nothing to take.
        if let Some(excess) =
            excesses.into_iter().flatten().next().filter(|_| world.flaw(member, now).is_none())
        {
            self.object(Check::Budget, format!("{member} was taken down in fleet {}, {excess}", fleet.name));
        }
    }
}

fn in_place(
    watch: &mut Watch,
    fleet: &Fleet,
    is_first: bool,
    excused: &BTreeSet<String>,
    world: &World,
) -> Option<String> {
    let budget = fleet.most_down?;
    let instances = || world.groups.values().map(|herd| herd.live.len()).max().unwrap_or(0);
    let listed = || world.inventory.len().max(world.cluster.len()).max(instances());
    watch.size = watch.size.max(fleet.size.unwrap_or_else(listed));
    if fleet.group.is_none() {
        watch.most_down = watch.most_down.max(watch.down.len());
    }
    // A member that was let in while it was down may be well by its second step.
    let counts =
        |id: &&String| is_first && fleet.has_gate && !watch.down.contains_key(*id) && !excused.contains(*id);
    let ailing: Vec<&String> = world.long_ailing().filter(counts).collect();
    let most = budget.floor(watch.size).max(1);
    // Replacements cannot be told apart, so that of a member who was given up may stand in for another's.
    let stand_ins = excused.iter().filter(|id| world.is_gone(id)).count();
    (watch.down.len() + ailing.len() > most + stand_ins).then(|| {
        format!(
            "so that {:?} are down, and {most} may be",
            watch.down.keys().chain(ailing).collect::<Vec<_>>()
        )
    })
}

/// What ended or fell ill by itself may not have been seen yet, so it counts as in service.
fn in_group(watch: &mut Watch, quota: &Quota, excused: usize, world: &World, now: Time) -> Option<String> {
    let herd = world.groups.get(&quota.name)?;
    let serves = |id: &&String| world.is_back(id, now) && !watch.down.contains_key(*id);
    let (serving, (least, largest)) = (herd.live.keys().filter(serves).count(), herd.sizes);
    watch.most_down = watch.most_down.max(least.saturating_sub(serving));
    let most = quota.max_unavailable.floor(largest).max(usize::from(quota.max_surge.ceil(largest) == 0));
    (serving + herd.vanished + excused + most < least)
        .then(|| format!("so that {serving} of {least} are in service, and {most} may be down"))
}
