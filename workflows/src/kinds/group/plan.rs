//! What a run of a group would do.

use super::{Group, GroupMachine, difference::Difference, events::Next};
use crate::{
    prelude::*,
    reconcile::Reconcile,
    rollout::{MemberSteps, Strategy},
    run::{Limits, PlanError},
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

impl Preview for Group {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        if certainty == Certainty::Known {
            self.plan_instances(planner, at, scope);
        }
        let route = if self.limits().max_surge > 0 { Strategy::Surge } else { Strategy::Swap };
        planner.member_steps(&self.rollout, self.steps(route), at, scope, certainty);
    }
}

impl Group {
    fn limits(&self) -> Limits {
        Limits::new(self.spec(Strategy::Replace), self.goal.allocation.size())
    }

    /// Plans what becomes of each instance.
    pub(crate) fn plan_instances(&self, planner: &mut Planner, at: &Address, scope: Scope) {
        planner.plan.plugins.extend(self.plugins.clone());
        match GroupMachine::preview(self, Renderer::new(scope, at, planner.context), planner.look) {
            Ok((difference, unaccounted)) => {
                planner.plan.fleets.insert(self.rollout.fleet.clone());
                planner.plan.kinds.groups.push(PlannedGroup {
                    name: self.name.clone(),
                    fleet: self.rollout.fleet.clone(),
                    size: self.goal.allocation.size(),
                    hash: self.goal.hash.clone(),
                    limits: self.limits(),
                    difference,
                    unaccounted,
                });
            }
            Err(plan_error) => planner.block(&format!("group {}", self.name), plan_error),
        }
    }
}

impl GroupMachine {
    /// What a new run would do, and the instances that no run accounts for.
    pub fn preview(
        def: &Group,
        renderer: Renderer,
        look: &mut dyn FnMut(EffectRequest) -> Outcome,
    ) -> Result<(Difference, Vec<String>), PlanError> {
        let (mut group, scope) = (Self::default(), renderer.scope);
        // The first look finds the instances, and the second reads their health.
        for _ in 0..2 {
            let reading =
                group.observe(def, scope, &look(group.query(def, renderer))).map_err(PlanError::Error)?;
            if let Next::Unlisted { ids, .. } = &reading.next {
                return Err(PlanError::Unrecognized(format!(
                    "the provider lists none of the instances that it had ({})",
                    some_of(ids.iter())
                )));
            }
            group.take_in(def, &reading, Stamp::default(), &mut Vec::new());
        }
        Ok((group.difference(def, scope, &def.goal, &group.record), group.unaccounted.into_iter().collect()))
    }
}
