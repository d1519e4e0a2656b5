//! What a run of an `InstanceGroup` would do.

use super::{
    InstanceGroupStatus, Observation, definition::*, events::ChangePlan, resources::*,
    rules::InstanceGroupState,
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
    /// What was found of it, or why no run could be made of it. The plan of a destroy finds nothing.
    #[serde(skip)]
    pub observation: Option<Result<Observation, String>>,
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
        let discovery = self.discover(planner, at, scope);
        let change_plan = match discovery.as_ref().map_err(String::clone) {
            Ok(Some(found)) => ChangePlan::new(self, found, scope.purpose().destroys()),
            Ok(None) => ChangePlan::new(self, &Discovery::default(), false),
            Err(error) => Err(error),
        };
        let observation = match (&change_plan, &discovery) {
            (Err(error), _) => Some(Err(error.clone())),
            (Ok(plan), Ok(Some(found))) if !scope.purpose().destroys() => {
                Some(self.observe(found, planner, at, scope.at_site(&plan.site)))
            }
            _ => None,
        };
        match &change_plan {
            Ok(plan) => planner.steps(&plan.steps, at, &[], scope.at_site(&plan.site), Certainty::Known),
            Err(error) => planner.plan.blockers.push(format!("in InstanceGroup {}, {error}", self.fleet())),
        }
        let state = change_plan.as_ref().map_or(InstanceGroupState::Error, |plan| plan.begins);
        let status = InstanceGroupStatus::new(self, state, change_plan.as_ref().ok());
        let (origins, warnings) = (self.origins.clone(), self.warnings.clone());
        let plan = InstanceGroupPlan { status, origins, warnings, observation };
        planner.plan.fleets.insert(self.fleet());
        planner.plan.kinds.instance_groups.push(plan);
    }
}

impl Provisioning {
    /// Returns `None` if the planner reads nothing. The group is then taken to be new.
    fn discover(
        &self,
        planner: &mut Planner,
        at: &Address,
        scope: Scope,
    ) -> Result<Option<Discovery>, String> {
        match ask(&AwsOperation::Survey(self.clone().into()), planner, at, scope.at_site(&Site::of(self))) {
            Outcome::Done(output) => Discovery::read(&output.stdout).map(Some),
            Outcome::NotStarted => Ok(None),
            other => Err(other.error_message()),
        }
    }

    /// A run that has nothing to change still waits until the group is in service, so the plan warns if it is not.
    fn observe(
        &self,
        found: &Discovery,
        planner: &mut Planner,
        at: &Address,
        scope: Scope,
    ) -> Result<Observation, String> {
        let (mut observation, poll) = Observation::new(self, found)?;
        if observation.drift.is_empty()
            && let failure @ (Outcome::Failed { .. } | Outcome::Unknown { .. }) =
                ask(&poll, planner, at, scope)
        {
            observation.unready = Some(failure.error_message());
        }
        if let Some(cause) = &observation.unready {
            planner
                .plan
                .warnings
                .push(format!("InstanceGroup {} is not fully in service: {cause}", self.fleet()));
        }
        Ok(observation)
    }
}

fn ask(read: &AwsOperation, planner: &mut Planner, at: &Address, scope: Scope) -> Outcome {
    let request = Renderer::new(scope, at, planner.context).effect(|renderer| {
        Ok(Work::Read(renderer.request_to(renderer.provisioning(read)?, LISTING_TIMEOUT)?))
    });
    (planner.read)(request)
}
