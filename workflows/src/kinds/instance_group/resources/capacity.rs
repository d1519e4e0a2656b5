//! The instances of a scaling group, and the checks that a rollout makes on them.

use std::sync::Arc;

use super::Names;
use crate::prelude::*;

/// The field of a member that says whether it is to be replaced.
pub(crate) const OUTDATED_FIELD: &str = "outdated";

/// The field of a member that holds its node's name, which is empty if it has no node.
pub(crate) const NODE_FIELD: &str = "node";

/// A scaling group at one moment.
#[derive(Debug, Clone, Default)]
pub struct Capacity {
    /// The units of capacity that it is to have. Without weights, each instance is one.
    pub desired: usize,
    /// The instances that count towards the desired capacity: those in service or still launching.
    pub instances: Vec<ScalingInstance>,
    /// Why its last launch failed, if it lacks instances.
    pub launch_error: Option<String>,
    /// True if its process `Launch` is suspended.
    pub is_launch_suspended: bool,
}

/// An instance of a scaling group.
#[derive(Debug, Clone, Default)]
pub struct ScalingInstance {
    /// Its id.
    pub id: String,
    /// The units of capacity that it stands for.
    pub weight: usize,
    /// Its availability zone.
    pub zone: String,
    /// Its node, as a cluster lists it.
    pub node: Option<Member>,
    /// Why it is not in service, if it is not.
    pub flaw: Option<String>,
}

/// The replacement that a rollout waits for after it has terminated an instance.
#[derive(Debug, Clone)]
pub struct Replacement {
    /// The instances that were there before.
    pub known: Arc<BTreeSet<String>>,
    /// How many new instances must be in service before this instance counts as replaced.
    pub wanted: usize,
}

impl Capacity {
    /// The instances as a listing, in which `outdated` are the ids of those to replace.
    pub fn members(&self, outdated: &Names) -> Value {
        let member = |ScalingInstance { id, node, .. }: &ScalingInstance| {
            let of_node = |field| node.as_ref().and_then(|node| node.text(field)).unwrap_or_default();
            json!({
                "id": id,
                OUTDATED_FIELD: outdated.contains(id).to_string(),
                NODE_FIELD: of_node("id"),
                "uid": of_node("uid"),
                "cluster": of_node("cluster"),
                "own": (of_node("own") == "true").to_string(),
            })
        };
        self.instances.iter().map(member).collect()
    }

    /// The instances as a listing, in which those above `size` are to go, in order.
    ///
    /// Each is taken from the fullest zone, so that the zones are even wherever the run stops. Otherwise Auto Scaling would
    /// end instances to make them so. Within a zone, those that are down go first, then the outdated, and the one that runs
    /// this process last.
    pub fn surplus(&self, outdated: &Names, size: usize) -> Value {
        let (mut staying, mut going) = (Vec::from_iter(&self.instances), Vec::new());
        let mut zones = BTreeMap::<&str, usize>::new();
        staying.iter().for_each(|instance| *zones.entry(&instance.zone).or_default() += 1);
        let mut units = self.size();
        loop {
            let urgency = |it: &ScalingInstance| {
                let is_own =
                    it.node.as_ref().and_then(|node| node.text("own")).is_some_and(|own| own == "true");
                (zones.get(it.zone.as_str()), !is_own, it.flaw.is_some(), outdated.contains(&it.id))
            };
            let spare = (0..staying.len()).filter(|&index| units >= size + staying[index].weight);
            let Some(next) = spare.max_by_key(|&index| urgency(staying[index])) else { break };
            let instance = staying.swap_remove(next);
            zones.entry(&instance.zone).and_modify(|count| *count -= 1);
            units -= instance.weight;
            going.push(instance);
        }
        let ids = going.iter().map(|instance| instance.id.clone()).collect();
        let instances = going.into_iter().chain(staying).cloned().collect();
        Self { instances, launch_error: None, ..*self }.members(&ids)
    }

    /// True if Auto Scaling would end an instance to come down to this size. It never goes below the size to do so.
    pub fn exceeds(&self, size: usize) -> bool {
        let units = self.size();
        self.instances.iter().any(|instance| units >= size + instance.weight)
    }

    /// The units of capacity that its instances stand for.
    pub fn size(&self) -> usize {
        self.units(|_| true)
    }

    /// Whether the group has launched all that it should, and those that will stay leave room in the budget.
    ///
    /// A group that cannot launch could not replace an instance either.
    pub fn has_room(&self, outdated: &Names, budget: usize) -> Result<(), String> {
        if self.is_launch_suspended && !outdated.is_empty() {
            return Err(
                "the scaling group's process Launch is suspended, so it would replace no instance".into()
            );
        }
        self.is_full()?;
        let staying = self.instances.iter().filter(|instance| !outdated.contains(&instance.id));
        match staying.filter_map(|instance| instance.flaw.clone()).nth(budget.saturating_sub(1)) {
            Some(flaw) if !outdated.is_empty() => Err(flaw),
            _ => Ok(()),
        }
    }

    /// Whether it has as much in service as it is to have.
    pub fn is_ready(&self) -> Result<(), String> {
        self.is_full()?;
        let flaw = self.instances.iter().find_map(|instance| instance.flaw.clone());
        let in_service = self.units(|instance| instance.flaw.is_none());
        if in_service < self.desired { flaw.map_or(Ok(()), Err) } else { Ok(()) }
    }

    fn units(&self, counts: impl Fn(&ScalingInstance) -> bool) -> usize {
        self.instances.iter().filter(|instance| counts(instance)).map(|instance| instance.weight).sum()
    }

    fn is_full(&self) -> Result<(), String> {
        let units = self.units(|_| true);
        if units < self.desired {
            let (desired, cause) = (self.desired, self.launch_cause().unwrap_or_default());
            return Err(format!("the scaling group has {units} of its desired capacity of {desired}{cause}"));
        }
        Ok(())
    }

    fn launch_cause(&self) -> Option<String> {
        self.launch_error.as_ref().map(|error| format!("; {error}"))
    }

    /// Whether an instance is in service or, if it was terminated, has left the group.
    pub fn health_or_gone(&self, id: &str, is_terminated: bool) -> Result<(), String> {
        match self.instances.iter().find(|instance| instance.id == id) {
            Some(_) if is_terminated => Err(format!("{id} is still in the scaling group")),
            Some(instance) => instance.flaw.clone().map_or(Ok(()), Err),
            None => Ok(()),
        }
    }

    /// Whether an instance is in service or, if it was terminated, its replacement is.
    pub fn health(&self, id: &str, replacement: Option<&Replacement>) -> Result<(), String> {
        let (known, wanted) = match (self.instances.iter().find(|instance| instance.id == id), replacement) {
            (Some(instance), None) => return instance.flaw.clone().map_or(Ok(()), Err),
            (None, None) => return Err(format!("{id} has left the scaling group")),
            (Some(_), Some(_)) => return Err(format!("{id} is still in the scaling group")),
            (None, Some(Replacement { known, wanted })) => (known, *wanted),
        };
        let new: Vec<_> = self.instances.iter().filter(|it| !known.contains(&it.id)).collect();
        let in_service = new.iter().filter(|instance| instance.flaw.is_none()).count();
        // A group that was scaled in meanwhile needs fewer replacements. With weights, only the total capacity can
        // tell.
        let is_whole = self.units(|it| it.flaw.is_none() || known.contains(&it.id)) >= self.desired;
        if is_whole || in_service >= wanted && self.instances.iter().all(|instance| instance.weight == 1) {
            return Ok(());
        }
        let flaw = new.iter().find_map(|it| it.flaw.as_ref());
        let reason = self.launch_cause().or(flaw.map(|flaw| format!("; {flaw}"))).unwrap_or_default();
        Err(format!(
            "{id} has no replacement yet: {in_service} of {wanted} new instances are in service{reason}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(desired: usize, ids: &str) -> Capacity {
        let instance = |id: &str| ScalingInstance {
            id: id.trim_end_matches('!').into(),
            weight: 1,
            zone: id[..1].into(),
            node: None,
            flaw: id.ends_with('!').then(|| "down".into()),
        };
        Capacity {
            desired,
            instances: ids.split(' ').map(instance).collect(),
            launch_error: None,
            is_launch_suspended: false,
        }
    }

    #[test]
    fn a_surplus_leaves_the_zones_even_and_takes_what_is_down_or_outdated_first() {
        let going = |ids, size| {
            let listing = group(0, ids).surplus(&["a2".to_owned()].into(), size);
            let going = listing.as_array().unwrap().iter().filter(|it| it[OUTDATED_FIELD] == "true");
            going.map(|it| it["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(going("a1 a2 a3 b1!", 3), "a2");
        assert_eq!(going("a1 a2 a3! b1", 2), "a3 a2");
        assert_eq!(going("a1 a2 b1! b2", 2), "b1 a2");
        assert_eq!(going("a1 b1", 2), "");
        assert_eq!(going("a1 a2 b1! b2", 0), "b1 a2 b2 a1");
    }

    #[test]
    fn heavy_instances_may_overshoot_a_size_by_less_than_one_of_them() {
        let mut group = group(5, "a1 a2 a3");
        group.instances.iter_mut().for_each(|instance| instance.weight = 2);
        assert!(!group.exceeds(5) && group.exceeds(4));
        assert_eq!(group.surplus(&Names::new(), 3).to_string().matches("true").count(), 1);
    }

    #[test]
    fn each_terminated_instance_needs_a_replacement_of_its_own_unless_the_group_has_shrunk() {
        let known = Arc::new(["a", "b", "c"].map(String::from).into());
        for (desired, ids, wanted, is_replaced) in [
            (3, "a b c", 1, false),
            (3, "b c", 1, false),
            (3, "b c x!", 1, false),
            (3, "b! c x", 1, true),
            (3, "c x y!", 1, true),
            (3, "c x y!", 2, false),
            (2, "b c", 1, true),
            (2, "c x!", 1, false),
        ] {
            let replacement = Replacement { known: Arc::clone(&known), wanted };
            assert_eq!(group(desired, ids).health("a", Some(&replacement)).is_ok(), is_replaced, "{ids}");
        }
    }
}
