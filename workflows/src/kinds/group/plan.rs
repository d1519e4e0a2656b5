//! What a run of a group would do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Group, GroupMachine, difference::Difference, events::Next};
use crate::{
    effect::{Errand, Outcome},
    rollout::{Plans, Route, Terms},
    run::{Limits, Obstacle, Renderer, Stamp, some_of},
};

/// One group of a plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlannedGroup {
    /// Its name.
    pub name: String,
    /// The fleet that it locks.
    pub fleet: String,
    /// How many instances it is to have.
    pub size: usize,
    /// The hash of its spec.
    pub hash: String,
    /// Its budget, in numbers of instances.
    #[serde(flatten)]
    pub limits: Limits,
    /// What it would do.
    #[serde(flatten)]
    pub difference: Difference,
    /// The instances with its tag that no run accounts for. They count as its own.
    pub unaccounted: Vec<String>,
}

pub fn limits_of(group: &Group) -> Limits {
    let plans = Plans::Group { def: group, route: Route::Replace, has_canary: true, failures: 0 };
    Limits::new(Terms { def: &group.rollout, plans, health: None }, group.goal.allocation.size())
}

impl GroupMachine {
    /// What a new run would do, and the instances that no run accounts for.
    pub fn preview(
        def: &Group,
        renderer: Renderer,
        look: &mut dyn FnMut(Errand) -> Outcome,
    ) -> Result<(Difference, Vec<String>), Obstacle> {
        let (mut group, scope) = (Self::default(), renderer.scope);
        // The first look finds the instances, and the second reads their health.
        for _ in 0..2 {
            let reading =
                group.read(def, scope, &look(group.errand(def, renderer))).map_err(Obstacle::Error)?;
            if let Next::Unlisted { ids, .. } = &reading.next {
                return Err(Obstacle::Unrecognized(format!(
                    "the provider lists none of the instances that it had ({})",
                    some_of(ids.iter())
                )));
            }
            group.take_in(def, &reading, Stamp::default(), &mut Vec::new());
        }
        Ok((group.difference(def, scope, &def.goal, &group.ledger), group.unaccounted.into_iter().collect()))
    }
}
