//! What a run of an `InstanceGroup` would do.

use super::{
    InstanceGroupStatus, Provisioning, ProvisioningMachine,
    definition::ValueOrigin,
    events::ChangePlan,
    resources::{AwsOperation, Discovery, Site},
    rules::InstanceGroupState,
    status::status,
};
use crate::{members::LISTING_TIMEOUT, prelude::*, run::name_at};

/// One `InstanceGroup` of a plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InstanceGroupPlan {
    /// The group as its run would begin.
    #[serde(flatten)]
    pub status: InstanceGroupStatus,
    /// Where each of its values came from.
    pub origins: Vec<ValueOrigin>,
    /// What in its files has no effect, though it seems to.
    pub warnings: Vec<String>,
}

impl InstanceGroupPlan {
    /// True if its run would create the scaling group with this name.
    pub(crate) fn creates(&self, scaling_group: &str) -> bool {
        self.status.state == InstanceGroupState::InitCreate
            && self.status.resource.as_deref() == Some(scaling_group)
    }
}

impl Preview for Provisioning {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        if certainty != Certainty::Known {
            return;
        }
        if let Some(graphs) = planner.generated_steps.remove(&at.step()) {
            let mut after = Vec::new();
            for steps in &graphs {
                planner.steps(steps, at, &after, scope, Certainty::Late);
                after = steps.last().map_or(after, |last| vec![name_at(at, &last.name)]);
            }
            return;
        }
        let (plan, change_plan) =
            ProvisioningMachine::preview(self, Renderer::new(scope, at, planner.context), planner.look);
        match change_plan {
            Ok(change_plan) => {
                planner.steps(&change_plan.steps, at, &[], scope.at_site(&change_plan.site), Certainty::Known)
            }
            Err(error) => {
                planner.plan.blockers.push(format!("in InstanceGroup {}, {error}", plan.status.name))
            }
        }
        planner.plan.fleets.insert(self.fleet());
        planner.plan.kinds.instance_groups.push(plan);
    }
}

impl ProvisioningMachine {
    /// What a run would do, or why it could not. Where nothing can be read, that is a creation.
    pub fn preview(
        def: &Provisioning,
        renderer: Renderer,
        look: &mut dyn FnMut(EffectRequest) -> Outcome,
    ) -> (InstanceGroupPlan, Result<ChangePlan, String>) {
        let (site, is_destroying) = (Site::of(def), renderer.scope.purpose().destroys());
        let effect_request =
            Renderer { scope: renderer.scope.at_site(&site), ..renderer }.effect(|renderer| {
                let target = renderer.provisioning(&AwsOperation::Survey(def.clone().into()))?;
                Ok(Work::Read(renderer.request_to(target, LISTING_TIMEOUT)?))
            });
        let change_plan = match look(effect_request) {
            Outcome::Done(output) => ChangePlan::read(def, &output.stdout, is_destroying),
            Outcome::NotStarted => ChangePlan::new(def, &Discovery::default(), false),
            other => Err(other.error_message()),
        };
        let status = status(
            def,
            change_plan.as_ref().map_or(InstanceGroupState::Error, |it| it.begins),
            change_plan.as_ref().ok(),
        );
        (
            InstanceGroupPlan { status, origins: def.origins.clone(), warnings: def.warnings.clone() },
            change_plan,
        )
    }
}
