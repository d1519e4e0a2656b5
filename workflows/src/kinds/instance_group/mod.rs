//! instance-manager's `InstanceGroup`: creates, updates or deletes a scaling group, a managed node group or a Fargate profile.

mod action;
mod change_plan;
mod definition;
mod events;
mod load;
mod machine;
mod observation;
mod plan;
pub mod resources;
pub mod rules;
mod status;
mod steps;
#[cfg(test)]
mod tests;

pub use self::{
    definition::{
        ACCESS, Concurrency, Eks, Image, LifecycleHook, NodeRole, OsFamily, Provisioner, Provisioning,
        WarmPool,
    },
    load::{setting_names, spec_schema},
    observation::Observation,
    plan::InstanceGroupPlan,
    status::InstanceGroupStatus,
};
pub(crate) use self::{events::ProvisioningEvent, load::load_document, machine::ProvisioningMachine};
