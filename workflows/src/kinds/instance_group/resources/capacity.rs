//! The instances of a scaling group, and what they allow a rollout.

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
    /// Those that count towards that, in service or on their way there.
    pub instances: Vec<Instance>,
}

/// An instance of a scaling group.
#[derive(Debug, Clone, Default)]
pub struct Instance {
    /// Its id.
    pub id: String,
    /// The units of capacity that it stands for.
    pub weight: usize,
    /// Its node, as a cluster lists it.
    pub node: Option<Member>,
    /// Why it is not in service, if it is not.
    pub flaw: Option<String>,
}

/// What a rollout is owed for an instance that it has terminated.
#[derive(Debug, Clone)]
pub struct Replacement {
    /// The instances that were there before.
    pub known: Arc<BTreeSet<String>>,
    /// How many others must be in service for one of them to be this one's.
    pub wanted: usize,
}

impl Capacity {
    /// The instances as a listing, in which `outdated` are the ids of those to replace.
    pub fn members(&self, outdated: &Names) -> Value {
        let member = |Instance { id, node, .. }: &Instance| {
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

    /// Whether the group has launched all that it should, and those that will stay leave room in the budget.
    ///
    /// A group that cannot launch could not replace an instance either.
    pub fn has_room(&self, outdated: &Names, budget: usize) -> Result<(), String> {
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
        flaw.filter(|_| self.units(|instance| instance.flaw.is_none()) < self.desired).map_or(Ok(()), Err)
    }

    fn units(&self, counts: impl Fn(&Instance) -> bool) -> usize {
        self.instances.iter().filter(|instance| counts(instance)).map(|instance| instance.weight).sum()
    }

    fn is_full(&self) -> Result<(), String> {
        match (self.units(|_| true), self.desired) {
            (units, desired) if units < desired => {
                Err(format!("the scaling group has {units} of its desired capacity of {desired}"))
            }
            _ => Ok(()),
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
        let come = new.iter().filter(|instance| instance.flaw.is_none()).count();
        // A group that has been scaled in meanwhile owes fewer. With weights, no count of instances says enough.
        let is_whole = self.units(|it| it.flaw.is_none() || known.contains(&it.id)) >= self.desired;
        if is_whole || come >= wanted && self.instances.iter().all(|instance| instance.weight == 1) {
            return Ok(());
        }
        let flaw = new.iter().find_map(|it| it.flaw.as_ref()).map(|flaw| format!("; {flaw}"));
        Err(format!(
            "{id} has no replacement yet: {come} of {wanted} new instances are in service{}",
            flaw.unwrap_or_default()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(desired: usize, ids: &str) -> Capacity {
        let instance = |id: &str| Instance {
            id: id.trim_end_matches('!').into(),
            weight: 1,
            node: None,
            flaw: id.ends_with('!').then(|| "down".into()),
        };
        Capacity { desired, instances: ids.split(' ').map(instance).collect() }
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
