//! What a provisioning run asks of AWS, and how it compares what it wants with what it finds.

pub mod aws_auth;
mod capacity;
mod compare;
mod discovery;
mod operation;

use serde::{Deserialize, Serialize};

pub use self::{
    capacity::{Capacity, ScalingInstance},
    compare::LAUNCH,
    discovery::{
        AccessEntry, Discovery, EksCluster, Found, FoundGroup, FoundTemplate, Owner, launch, role_name,
    },
    operation::{
        AwsOperation, Managed, ManagedKind, Names, NewDefault, Release, ResourceChange, ScalingGroup, Shift,
        Standard, TemplateVersion, Trial,
    },
};
pub(crate) use self::{
    capacity::{NODE_FIELD, OUTDATED_FIELD, Replacement},
    compare::{
        Question, REBALANCE, ResourceDiff, ResourceStep, SCALING_GROUP_STEP, Shrink, TEMPLATE_STEP, Upgrade,
        compare,
    },
};
use super::Provisioning;

/// Whose resources a request is about, and how their cluster is reached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The group.
    pub owner: Owner,
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// The UID of the cluster, if discovery found a kubeconfig for it. Without it no cluster is contacted.
    pub cluster_uid: Option<String>,
}

impl Site {
    /// The site as it is known before discovery.
    pub(crate) fn of(def: &Provisioning) -> Self {
        Self { owner: Owner::of(def), context: def.context.clone(), cluster_uid: None }
    }
}

/// An operation, with the context that its run adds.
#[derive(Clone)]
pub struct AwsRequest {
    /// The group and the cluster that it is about.
    pub site: Site,
    /// The operation.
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
    /// The UID of that instance's node, if it had one when it was listed.
    pub node_uid: Option<String>,
    /// The replacement to wait for, once that instance has been terminated.
    pub replacement: Option<Replacement>,
}
