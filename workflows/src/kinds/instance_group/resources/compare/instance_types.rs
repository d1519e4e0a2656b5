//! Fills in the parts of a group that depend on EC2's facts about its instance types.

use super::Comparer;
use crate::kinds::instance_group::{Eks, rules::like_types};

impl Comparer<'_> {
    /// The group with the types of its `instancePool`, and with the pod count of its custom networking.
    pub(super) fn with_instance_types(&self, eks: &Eks) -> Result<Eks, String> {
        let (known, mut eks) = (&self.discovery.instance_types, eks.clone());
        if let Some(mixed) = eks.mixed.as_mut().filter(|mixed| mixed.has_pool) {
            mixed.instance_types.extend(like_types(&eks.instance_type, known).map(|name| (name.clone(), 1)));
        }
        // Nothing is known of any type if the account has not been read, as for `graph`.
        if let Some(networking) = eks.custom_networking.filter(|_| !known.is_empty()) {
            // All types launch from one template, so the one with the fewest addresses decides.
            let pods = |name: &String| {
                known
                    .get(name)
                    .map(|it| networking.max_pods(it))
                    .ok_or(format!("there is no instance type {name}"))
            };
            eks.bootstrap.max_pods =
                eks.instance_types().map(pods).collect::<Result<Vec<_>, _>>()?.into_iter().min();
        }
        Ok(eks)
    }
}
