//! What a run of an `InstanceGroup` would do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    InstanceGroupStatus, Provisioning, ProvisioningMachine,
    definition::ValueOrigin,
    events::Agenda,
    resources::{AwsOperation, Site, Survey},
    rules::State,
    status::status,
};
use crate::{
    effect::{Errand, Outcome, Work},
    members::LISTING_TIMEOUT,
    run::Renderer,
};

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

impl ProvisioningMachine {
    /// What a run would do, or why it could not. Where nothing can be read, that is a creation.
    pub fn preview(
        def: &Provisioning,
        renderer: Renderer,
        look: &mut dyn FnMut(Errand) -> Outcome,
    ) -> (InstanceGroupPlan, Result<Agenda, String>) {
        let (site, is_destroying) = (Site::of(def), renderer.scope.purpose().destroys());
        let errand = Renderer { scope: renderer.scope.at_site(&site), ..renderer }.errand(|renderer| {
            let target = renderer.provisioning(&AwsOperation::Survey(def.clone().into()))?;
            Ok(Work::Read(renderer.request_to(target, LISTING_TIMEOUT)?))
        });
        let agenda = match look(errand) {
            Outcome::Done(output) => Agenda::read(def, &output.stdout, is_destroying),
            Outcome::NotStarted => Agenda::new(def, &Survey::default(), false),
            other => Err(other.complaint()),
        };
        let status = status(def, agenda.as_ref().map_or(State::Error, |it| it.begins), agenda.as_ref().ok());
        (InstanceGroupPlan { status, origins: def.origins.clone(), warnings: def.warnings.clone() }, agenda)
    }
}
