//! The states that instance-manager reports for a group.

use std::fmt;

use crate::prelude::*;

/// A group's `currentState`. It prints as instance-manager spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ProvisioningState")]
pub enum InstanceGroupState {
    /// The cloud has not been read yet.
    Init,
    /// The group does not exist, and is to be made.
    InitCreate,
    /// It exists, and is compared with its definition.
    InitUpdate,
    /// Outdated instances are being replaced.
    InitUpgrade,
    /// It is to be removed.
    InitDelete,
    /// Its resources are being changed, or its nodes awaited.
    ReconcileModifying,
    /// Its resources are as defined.
    ReconcileModified,
    /// It is being removed.
    Deleting,
    /// Nothing of it is left.
    Deleted,
    /// It is as defined, and in service.
    Ready,
    /// It has outdated instances, which `lock-upgrades` keeps.
    Locked,
    /// Something failed.
    Error,
}

impl fmt::Display for InstanceGroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Whether a group in the state with this name has more to do without being asked.
pub fn is_retryable(state: &str) -> bool {
    !matches!(state, "Deleted" | "Ready" | "Locked" | "Error")
}
