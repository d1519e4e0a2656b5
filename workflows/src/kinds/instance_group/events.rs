//! The events of an InstanceGroup's run, besides those of its steps.

use super::{resources::Site, rules::InstanceGroupState};
use crate::{aws::Account, prelude::*};

/// The result of comparing the definition with what discovery found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProvisioningEvent {
    Planned(Box<ChangePlan>),
    /// The definition cannot be realized in this account, so the run changes nothing.
    Refused {
        cause: String,
    },
}

/// Everything that a run will do. The steps themselves are stored, so that a later version of rollbook finishes the
/// same steps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangePlan {
    /// `InitCreate`, `InitUpdate` or `InitDelete`.
    pub begins: InstanceGroupState,
    /// `Ready`, `Locked` or `Deleted`.
    pub ends: InstanceGroupState,
    pub site: Site,
    pub account: Option<Account>,
    /// The name of the scaling group, node group or Fargate profile.
    pub resource: Option<String>,
    /// The id of the image, as it was looked up.
    pub image: Option<String>,
    /// What the steps change, in words.
    pub changes: Vec<String>,
    /// What the run does not do, and why.
    pub left_out: Vec<String>,
    /// What a destroy cannot remove, and why. The run then fails at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remains: Vec<String>,
    pub steps: Steps,
    /// The steps with which a rollback replaces instances, once the group launches what it did before. If the run
    /// creates the group, they empty it.
    pub restoration: Steps,
}

impl Describe for ProvisioningEvent {
    fn describe(&self) -> Description {
        let Self::Planned(plan) = self else {
            return Description::Routine("the group's definition cannot be applied");
        };
        let changes =
            if plan.changes.is_empty() { "nothing to change".into() } else { plan.changes.join("; ") };
        let left_out: String = plan.left_out.iter().map(|line| format!("; {line}")).collect();
        news(format!("{}: {changes}{left_out}", plan.begins))
    }
}
