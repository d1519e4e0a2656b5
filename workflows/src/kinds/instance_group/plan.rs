//! What a run of an `InstanceGroup` would do.

use super::{
    InstanceGroupStatus, definition::*, events::ChangePlan, resources::*, rules::InstanceGroupState,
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
        let change_plan = self.preview(planner, at, scope);
        match &change_plan {
            Ok(plan) => planner.steps(&plan.steps, at, &[], scope.at_site(&plan.site), Certainty::Known),
            Err(error) => planner.plan.blockers.push(format!("in InstanceGroup {}, {error}", self.fleet())),
        }
        let state = change_plan.as_ref().map_or(InstanceGroupState::Error, |plan| plan.begins);
        let status = InstanceGroupStatus::new(self, state, change_plan.as_ref().ok());
        let plan =
            InstanceGroupPlan { status, origins: self.origins.clone(), warnings: self.warnings.clone() };
        planner.plan.fleets.insert(self.fleet());
        planner.plan.kinds.instance_groups.push(plan);
    }
}

impl Provisioning {
    /// What a run would change, or why it could not. If the planner reads nothing, the group is assumed to be new.
    fn preview(&self, planner: &mut Planner, at: &Address, scope: Scope) -> Result<ChangePlan, String> {
        let site = Site::of(self);
        let request = Renderer::new(scope.at_site(&site), at, planner.context).effect(|renderer| {
            let target = renderer.provisioning(&AwsOperation::Survey(self.clone().into()))?;
            Ok(Work::Read(renderer.request_to(target, LISTING_TIMEOUT)?))
        });
        match (planner.read)(request) {
            Outcome::Done(output) => ChangePlan::read(self, &output.stdout, scope.purpose().destroys()),
            Outcome::NotStarted => ChangePlan::new(self, &Discovery::default(), false),
            other => Err(other.error_message()),
        }
    }
}
