//! The kinds of run. This file is the only list of them, and each has a folder beside it.
//!
//! A kind implements the traits in `contract.rs`. `docs/contributing/architecture.md` says how to add one.

pub mod budget;
pub mod contract;
pub mod freeze;
pub mod group;
pub mod hand_permit;
pub mod infrakit;
pub mod instance_group;
pub mod node_group;
mod node_replacement;
pub mod rolling_update;
pub mod schedule;
pub mod sync;
mod withdrawal;
mod workflow;

use self::{
    budget::{BudgetMachine, StandingBudget, StandingBudgetStatus, WrittenStandingBudget},
    contract::Loader,
    freeze::{FreezeMachine, FreezeOrder},
    group::{Group, GroupMachine, GroupStatus, PlannedGroup},
    hand_permit::{HandPermit, HandPermitMachine},
    instance_group::{InstanceGroupPlan, InstanceGroupStatus, Provisioning, ProvisioningMachine},
    node_group::{NodeGroup, NodeGroupMachine, NodeGroupPlan, NodeGroupStatus},
    node_replacement::WrittenNodeReplacement,
    rolling_update::{InPlace, InPlaceMachine, WrittenRollingUpdate},
    schedule::{ScheduleMachine, ScheduleStatus, Scheduled},
    sync::{Sync, SyncMachine, SyncPlan, WrittenEnrollmentSync},
    withdrawal::{Withdrawal, WithdrawalMachine},
    workflow::{Workflow, WorkflowMachine, WrittenWorkflow},
};
use crate::{prelude::*, syntax::forms::Either};

/// Declares the stored definition and the state machine of each kind, and the code that goes from one to the other.
macro_rules! kinds {
    ($($(#[$about:meta])* $variant:ident($spec:ty) => $machine:ty,)*) => {
        /// The part of a definition that differs by kind. The names of the variants are stored.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Body {
            $($(#[$about])* $variant(Box<$spec>),)*
        }

        /// The state machine that carries out a [`Body`].
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub(crate) enum KindState {
            $($variant(Box<$machine>),)*
        }

        impl Body {
            /// What every kind can say about its definition.
            pub fn spec(&self) -> &dyn Spec {
                match self {
                    $(Self::$variant(spec) => &**spec,)*
                }
            }

            pub(crate) fn preview(&self) -> &dyn Preview {
                match self {
                    $(Self::$variant(spec) => &**spec,)*
                }
            }
        }

        impl KindState {
            pub fn new(body: &Body) -> Self {
                match body {
                    $(Body::$variant(spec) => Self::$variant(<$machine as Kind>::new(spec).into()),)*
                }
            }
        }

        /// Evaluates an expression with a kind's machine, and if asked for with its definition, as their own types.
        macro_rules! with_kind {
            ($state:expr, |$kind:ident| $result:expr) => {
                match $state {
                    $($crate::kinds::KindState::$variant($kind) => $result,)*
                }
            };
            ($state:expr, $body:expr, |$kind:ident, $definition:ident| $result:expr) => {
                match ($state, $body) {
                    $(($crate::kinds::KindState::$variant($kind), $crate::kinds::Body::$variant($definition)) => $result,)*
                    _ => unreachable!("a machine is only used with the definition that it was made from"),
                }
            };
        }
    };
}

kinds! {
    /// `kind: workflow`.
    Workflow(Workflow) => WorkflowMachine,
    /// `kind: rolling-update` with `members`, or `kind: node-replacement`.
    InPlace(InPlace) => InPlaceMachine,
    /// `kind: rolling-update` with `group`, or an InfraKit group.
    Group(Group) => GroupMachine,
    /// `kind: enrollment-sync`, or an InfraKit enrollment.
    Sync(Sync) => SyncMachine,
    /// Deckhouse's `NodeGroup`.
    NodeGroup(NodeGroup) => NodeGroupMachine,
    /// instance-manager's `InstanceGroup`.
    Provisioning(Provisioning) => ProvisioningMachine,
    /// The child that a `withdraw` step, or its release, runs.
    Withdrawal(Withdrawal) => WithdrawalMachine,
    /// The run that starts a definition at the times of its `schedule`.
    Schedule(Scheduled) => ScheduleMachine,
    /// `kind: budget`.
    Budget(StandingBudget) => BudgetMachine,
    /// The run of `rollbook permit`.
    HandPermit(HandPermit) => HandPermitMachine,
    /// The run of `rollbook freeze`.
    Freeze(FreezeOrder) => FreezeMachine,
}

/// Declares the loader for each word that may follow `kind:`. rollbook's own documents also have a JSON Schema.
macro_rules! documents {
    (own: $($word:literal => $load:path as $written:ty),*; foreign: $($other:literal => $load_other:path),*;) => {
        pub(crate) const LOADERS: &[(&str, Loader)] = &[$(($word, $load),)* $(($other, $load_other),)*];
        pub(crate) type WrittenDocument = documents!(any_of $($written),*);
    };
    (any_of $only:ty) => { $only };
    (any_of $first:ty, $($rest:ty),*) => { Either<$first, documents!(any_of $($rest),*)> };
}

documents! {
    own:
        "workflow" => workflow::load_document as WrittenWorkflow,
        "rolling-update" => rolling_update::load_document as WrittenRollingUpdate,
        "enrollment-sync" => sync::load_document as WrittenEnrollmentSync,
        "budget" => budget::load_document as WrittenStandingBudget,
        "node-replacement" => node_replacement::load_document as WrittenNodeReplacement;
    foreign:
        "group" => infrakit::load_document,
        "enrollment" => infrakit::load_document,
        "NodeGroup" => node_group::load_document,
        "InstanceGroup" => instance_group::load_document;
}

/// What kinds add to a run's status.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct KindStatuses {
    /// Its groups of instances.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupStatus>,
    /// Its times, if it is a schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<ScheduleStatus>,
    /// Its limits, if it is a standing budget whose latest definition is in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing_budget: Option<StandingBudgetStatus>,
    /// Its node groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_groups: Vec<NodeGroupStatus>,
    /// Its `InstanceGroup`s.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instance_groups: Vec<InstanceGroupStatus>,
}

/// What kinds add to a plan.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct KindPlans {
    /// The groups.
    pub groups: Vec<PlannedGroup>,
    /// The node groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_groups: Vec<NodeGroupPlan>,
    /// The `InstanceGroup`s.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instance_groups: Vec<InstanceGroupPlan>,
    /// The syncs.
    pub syncs: Vec<SyncPlan>,
}
