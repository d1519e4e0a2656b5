//! What a provisioning run asks of AWS, and how it compares what it wants with what it finds.

pub mod aws_auth;
mod capacity;
mod compare;
mod operation;
mod survey;
mod wanted;

use serde::{Deserialize, Serialize};

pub use self::{
    capacity::{Capacity, Instance},
    operation::{
        AwsOperation, LaunchTemplate, Managed, ManagedKind, Names, Release, ResourceChange, ScalingGroup,
        Shift, Standard, Trial,
    },
    survey::{Cluster, Discovery, Found, FoundGroup, FoundTemplate, Owner, launch},
};
pub(crate) use self::{
    capacity::{NODE_FIELD, OUTDATED_FIELD, Replacement},
    compare::{Item, ResourceDifference, SCALING_GROUP_STEP, TEMPLATE_STEP, Upgrade, compare},
};
use super::Provisioning;

/// Whose resources a request is about, and how their cluster is reached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The group.
    pub owner: Owner,
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// The UID of the cluster, if the survey found a kubeconfig for it. Without it no cluster is contacted.
    pub cluster_uid: Option<String>,
}

impl Site {
    /// What is known before the survey.
    pub(crate) fn of(def: &Provisioning) -> Self {
        Self { owner: Owner::of(def), context: def.context.clone(), cluster_uid: None }
    }
}

/// An operation, with all that its run adds to it.
#[derive(Clone)]
pub struct AwsRequest {
    /// Where it goes.
    pub site: Site,
    /// What is asked.
    pub operation: AwsOperation,
    /// The run, whose own cordons do not count against a node.
    pub run: String,
    /// The same for every attempt of its step, and for no other. Client tokens are made from it.
    pub key: String,
    /// The number of this attempt, from 1.
    pub attempt: u32,
    /// Whether the run removes the group, and so needs nothing that the group would be made from.
    pub is_destroying: bool,
    /// Whether it is for a plan, and so comes before the changes that a run would have made by then.
    pub is_planning: bool,
    /// The instance, in a step that runs for each.
    pub instance: Option<String>,
    /// What must have come in that instance's place, once it has been terminated.
    pub replacement: Option<Replacement>,
}
