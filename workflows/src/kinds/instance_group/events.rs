//! What happens in a provisioning run, besides its steps.

use super::{resources::Site, rules::InstanceGroupState};
use crate::{aws::Account, prelude::*};

/// What came of the survey.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProvisioningEvent {
    Planned(Box<ChangePlan>),
    /// The group cannot be had as it is defined, and nothing is changed.
    Refused {
        cause: String,
    },
}

/// All that a run is to do. It holds the steps themselves, so that any later version finishes the same ones.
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
    pub steps: Steps,
    /// The steps with which a rollback replaces instances, once the group launches what it did before.
    pub restoration: Steps,
}

impl Describe for ProvisioningEvent {
    fn describe(&self) -> Description {
        let change_plan = match self {
            ProvisioningEvent::Planned(change_plan) => change_plan,
            ProvisioningEvent::Refused { .. } => {
                return Description::Routine("the group cannot be had as it is defined");
            }
        };
        let changes = if change_plan.changes.is_empty() {
            "nothing to change".into()
        } else {
            change_plan.changes.join("; ")
        };
        let left_out: String = change_plan.left_out.iter().map(|line| format!("; {line}")).collect();
        news(format!("{}: {changes}{left_out}", change_plan.begins))
    }
}
