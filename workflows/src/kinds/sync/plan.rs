//! What a run of a sync would do.

use super::{Sync, SyncMachine, SyncMode, events::EntryChange, observe::Comparison};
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
        match SyncMachine::preview(self, Renderer::new(scope, at, planner.context), planner.look) {
            Ok((plan, blockers)) => {
                planner.plan.kinds.syncs.push(plan);
                planner.plan.blockers.extend(blockers);
            }
            Err(plan_error) => planner.block(&format!("sync {}", self.name), plan_error),
        }
    }
}

/// True if an earlier step makes the scaling group that this source lists, so that it cannot be listed yet.
fn is_yet_to_be_made(source: &Source, plan: &Plan) -> bool {
    let Source::Ec2(Ec2 { scaling_group: Some(name), .. }) = source else { return false };
    plan.kinds.instance_groups.iter().any(|group| group.creates(name))
}

impl SyncMachine {
    /// What a new run would do, and what would hold it up.
    pub fn preview(
        def: &Sync,
        renderer: Renderer,
        look: &mut dyn FnMut(EffectRequest) -> Outcome,
    ) -> Result<(SyncPlan, Vec<String>), PlanError> {
        let (sync, scope) = (Self::default(), renderer.scope);
        let mode = SyncMode::of(scope);
        let Comparison { mut found, fault, question, .. } = sync
            .compare(def, mode, scope, &look(sync.query((def, mode), renderer)))
            .map_err(PlanError::Error)?;
        if let Some(plan_error) = fault.map(PlanError::Error).or(question.map(PlanError::Unrecognized)) {
            return Err(plan_error);
        }
        let in_step = found.matched;
        found.matched += found.additions.len();
        let brake = sync.brake(def, mode, scope, &found).filter(|brake| !brake.entries.is_empty());
        let brake = brake.map(|brake| format!("a brake would hold the removals: {}", brake.cause));
        let id = |change: &EntryChange| match change {
            EntryChange::Add { member: item, .. } | EntryChange::Remove { entry: item, .. } => {
                item.id.clone()
            }
        };
        let (add, remove) =
            (found.additions.iter().map(id).collect(), found.removals.iter().map(id).collect());
        let blockers = found.key_errors.into_iter().chain(found.entry_key_errors).chain(brake).collect();
        Ok((SyncPlan { name: def.name.clone(), add, remove, in_step, unaccounted: found.foreign }, blockers))
    }
}
