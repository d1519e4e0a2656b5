//! What a run of a sync would do.

use super::{Comparison, EntryChange, Sync, SyncMachine, SyncMode};
use crate::{
    aws::Ec2,
    prelude::*,
    reconcile::Reconcile,
    run::{Plan, PlanError},
};

/// What a sync's next rounds would do.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SyncPlan {
    /// The sync's name.
    pub name: String,
    /// The members that it would add.
    pub add: Vec<String>,
    /// The entries that it would remove.
    pub remove: Vec<String>,
    /// How many members have their entry.
    pub in_step: usize,
    /// The entries that are not its own, and stay.
    pub unaccounted: Vec<String>,
}

impl Preview for Sync {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        if certainty != Certainty::Known || is_yet_to_be_made(&self.members, &planner.plan) {
            return;
        }
        planner.plan.plugins.extend(self.plugins.clone());
        if let Err(plan_error) = self.plan_entries(planner, at, scope) {
            planner.block(&format!("sync {}", self.name), plan_error);
        }
    }
}

impl Sync {
    /// Plans what a new run would do, and what would hold it up.
    fn plan_entries(&self, planner: &mut Planner, at: &Address, scope: Scope) -> Result<(), PlanError> {
        let (machine, sync) = (SyncMachine::default(), (self, SyncMode::of(scope)));
        let outcome = (planner.read)(machine.query(sync, Renderer::new(scope, at, planner.context)));
        let Comparison { mut found, fault, question, .. } =
            machine.compare(sync, scope, &outcome).map_err(PlanError::Error)?;
        if let Some(plan_error) = fault.map(PlanError::Error).or(question.map(PlanError::Unrecognized)) {
            return Err(plan_error);
        }
        let in_step = found.matched;
        found.matched += found.additions.len();
        let brake = machine.brake(sync, scope, &found).filter(|brake| !brake.entries.is_empty());
        let brake =
            brake.map(|brake| format!("a brake would block the removals until you approve: {}", brake.cause));
        let ids = |changes: &[EntryChange]| changes.iter().map(|it| it.item().id.clone()).collect();
        let (add, remove, name) = (ids(&found.additions), ids(&found.removals), self.name.clone());
        planner.plan.kinds.syncs.push(SyncPlan { name, add, remove, in_step, unaccounted: found.foreign });
        planner.plan.blockers.extend(found.key_errors.into_iter().chain(found.entry_key_errors).chain(brake));
        Ok(())
    }
}

/// True if an earlier step makes the scaling group that this source lists, so that it cannot be listed yet.
fn is_yet_to_be_made(source: &Source, plan: &Plan) -> bool {
    let Source::Ec2(Ec2 { scaling_group: Some(name), .. }) = source.whole() else { return false };
    plan.kinds.instance_groups.iter().any(|group| group.creates(name))
}
