//! What a run of a group would do.

use super::{Difference, Group, GroupMachine, Next};
use crate::{
    kubernetes::{NodeCall, NodeVerb},
    prelude::*,
    reconcile::Reconcile,
    rollout::{MemberSteps, PlannedWaves, Strategy},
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
    /// Its waves.
    #[serde(flatten)]
    pub waves: PlannedWaves,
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
        let strategy = if self.limits().max_surge > 0 { Strategy::Surge } else { Strategy::Swap };
        planner.member_steps(&self.rollout, self.steps(strategy), at, scope, certainty);
    }
}

impl GroupMachine {
    /// Adds to the plan what the first instance to go would wait for.
    fn plan_permits(&self, def: &Group, planner: &mut Planner, renderer: Renderer) {
        if let Some(round) = self.round.as_ref().filter(|round| round.strategy.takes_member_down()) {
            round.rollout.clone().plan_permits(
                self.spec(def, round.strategy),
                planner,
                renderer.scope,
                |_, _| {},
            );
        }
    }
}

impl Group {
    fn limits(&self) -> Limits {
        Limits::new(self.spec(Strategy::Replace), self.goal.allocation.size(), 0)
    }

    /// Plans what becomes of each instance. Returns the group as it was observed, unless that failed.
    pub(crate) fn plan_instances(
        &self,
        planner: &mut Planner,
        at: &Address,
        scope: Scope,
    ) -> Option<GroupMachine> {
        planner.plan.plugins.extend(self.plugins.clone());
        let previewed = self.preview(Renderer::new(scope, at, planner.context), planner);
        previewed.map_err(|plan_error| planner.block(&format!("group {}", self.name), plan_error)).ok()
    }

    fn preview(&self, renderer: Renderer, planner: &mut Planner) -> Result<GroupMachine, PlanError> {
        let (mut machine, scope) = (GroupMachine::default(), renderer.scope);
        // The first observation finds the instances, and the second polls their health.
        for _ in 0..2 {
            let outcome = (planner.read)(machine.query(self, renderer));
            let observed = machine.observe(self, scope, &outcome).map_err(PlanError::Error)?;
            if let Next::Unlisted { ids, .. } = &observed.next {
                let ids = some_of(ids.iter());
                let cause = format!("the provider lists none of the instances that it had ({ids})");
                return Err(PlanError::Unrecognized(cause));
            }
            machine.on_observed(self, &observed, Stamp::default(), &mut Vec::new());
        }
        machine.plan_permits(self, planner, renderer);
        let difference = machine.difference(self, scope, &self.goal, &machine.record);
        planner.plan.blockers.extend(self.own_host_doubt(&machine.record, scope.run.host, &difference));
        for step in self.drain.iter() {
            let Action::Call(Call::Node(call)) = &step.task.action else { continue };
            let NodeCall { node: None, verb: NodeVerb::Drain(policy), context } = &**call else { continue };
            let replaced = if self.skip_drain { &[][..] } else { &difference.replace };
            planner.preview_drain(context.clone(), [&difference.remove, replaced].concat(), policy, renderer);
        }
        planner.plan.fleets.insert(self.rollout.fleet.clone());
        let size = self.goal.allocation.size();
        let changed = match difference.create.len() + difference.replace.len() {
            0 if machine.owes_bake(self, &machine.record) => machine.live(),
            count if machine.is_releasing(self) => count,
            _ => 0,
        };
        let waves = planner.waves(self.spec(Strategy::Replace), size, size, changed);
        if changed > 0 {
            let live = Vec::from_iter(machine.record.live().map(|instance| &instance.member));
            planner.guards(&self.rollout.guards, &live, renderer.at, scope);
        }
        planner.plan.kinds.groups.push(PlannedGroup {
            waves,
            name: self.name.clone(),
            fleet: self.rollout.fleet.clone(),
            size,
            hash: self.goal.hash.clone(),
            limits: self.limits(),
            difference,
            unaccounted: machine.unaccounted.iter().cloned().collect(),
        });
        Ok(machine)
    }
}
