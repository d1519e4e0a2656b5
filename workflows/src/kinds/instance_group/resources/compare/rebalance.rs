//! Changes to a scaling group after which Auto Scaling replaces instances by itself, with no drain and no budget.

use super::Comparer;
use crate::{
    kinds::instance_group::{definition::Eks, resources::*},
    prelude::*,
};

/// The process by which Auto Scaling evens out a group's zones.
pub const REBALANCE: &str = "AZRebalance";
const DISTRIBUTION: &str = "/MixedInstancesPolicy/InstancesDistribution";
const OVERRIDES: &str = "/MixedInstancesPolicy/LaunchTemplate/Overrides";

impl Comparer<'_> {
    /// Says how many instances Auto Scaling may end, and why. Returns `None` if it has no cause to end any.
    pub(super) fn rebalancing(&self, eks: &Eks, found: &FoundGroup, wanted: &ScalingGroup) -> Option<String> {
        let size = found.size().min(wanted.sizes.1 as usize);
        let causes = [
            (self.moved(eks, found, wanted), "to spread them over the zones of its subnets"),
            (self.repurchased(found, wanted, size), "to meet the new share of spot instances"),
            (
                if gains_weight(&found.settings, wanted) { size } else { 0 },
                "because their weights have increased",
            ),
        ];
        let causes = Vec::from_iter(causes.into_iter().filter(|(count, _)| size.min(*count) > 0));
        let most = causes.iter().map(|(count, _)| *count).reduce(|sum, count| sum + count)?.min(size);
        let reasons = Vec::from_iter(causes.iter().map(|(_, reason)| *reason)).join(" and ");
        Some(format!(
            "Auto Scaling then terminates up to {most} of the {size} instances itself, undrained, {reasons}"
        ))
    }

    /// The instances in subnets that the group leaves, and those that must move for its zones to be even.
    fn moved(&self, eks: &Eks, found: &FoundGroup, wanted: &ScalingGroup) -> usize {
        let rebalances = !eks.suspended_processes.iter().any(|process| process == REBALANCE);
        let begins_to = rebalances && found.processes.contains(REBALANCE);
        if found.settings.subnets == wanted.subnets && !begins_to {
            return 0;
        }
        let zones = &self.discovery.zones;
        let mut staying: BTreeMap<&String, usize> = zones.values().map(|zone| (zone, 0)).collect();
        for (subnet, count) in &found.subnets {
            zones.get(subnet).into_iter().for_each(|zone| *staying.entry(zone).or_default() += count);
        }
        let mut counts: Vec<usize> = staying.into_values().collect();
        let stranded = found.size().saturating_sub(counts.iter().sum());
        if !rebalances || counts.is_empty() {
            return stranded;
        }
        // The fullest zones keep the instances that do not divide evenly.
        counts.sort_unstable_by(|a, b| b.cmp(a));
        let (each, odd) = (found.size() / counts.len(), found.size() % counts.len());
        let over = counts
            .iter()
            .enumerate()
            .map(|(rank, count)| count.saturating_sub(each + usize::from(rank < odd)));
        stranded + over.sum::<usize>()
    }

    /// The instances that must change between on demand and spot.
    fn repurchased(&self, found: &FoundGroup, wanted: &ScalingGroup, size: usize) -> usize {
        let template = self.discovery.template.state();
        let was_spot = template.is_some_and(|it| !it.default.data["InstanceMarketOptions"].is_null());
        match [&found.settings, wanted].map(|group| on_demand(group, size)) {
            [None, None] => 0,
            [before, after] => {
                before.unwrap_or(if was_spot { 0 } else { size }).abs_diff(after.unwrap_or(size))
            }
        }
    }
}

/// A number in a Query request or reply, where it is text.
fn number(value: &Value) -> Option<usize> {
    value.as_str()?.parse().ok()
}

/// How many of `size` instances the group's mixed instances policy wants on demand, if it has one.
fn on_demand(group: &ScalingGroup, size: usize) -> Option<usize> {
    let distribution = group.launch.pointer(DISTRIBUTION)?;
    let base = number(&distribution["OnDemandBaseCapacity"]).unwrap_or(0).min(size);
    let percent = number(&distribution["OnDemandPercentageAboveBaseCapacity"]).unwrap_or(100);
    Some(base + ((size - base) * percent).div_ceil(100))
}

/// True if an instance type counts for more capacity than it did, which leaves the group with a surplus.
fn gains_weight(found: &ScalingGroup, wanted: &ScalingGroup) -> bool {
    let weights = |group: &ScalingGroup| -> BTreeMap<String, usize> {
        let types = group.launch.pointer(OVERRIDES).and_then(Value::as_array).into_iter().flatten();
        types
            .map(|it| (it["InstanceType"].to_string(), number(&it["WeightedCapacity"]).unwrap_or(1)))
            .collect()
    };
    let before = weights(found);
    weights(wanted).iter().any(|(kind, weight)| match before.get(kind) {
        Some(earlier) => weight > earlier,
        None => before.is_empty() && *weight > 1,
    })
}
