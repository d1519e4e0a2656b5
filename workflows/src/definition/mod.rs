//! A definition as a run stores it: checked, with its defaults filled in and its files included.
//!
//! These types are part of the stored format. A new field needs a default, and none changes its meaning.

mod command;
mod count;
mod notify;
mod reach;

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::notify::{Notify, Occasion};
pub use self::{command::Command, count::Count};
use crate::kinds::{
    Body,
    schedule::{Schedule, Scheduled},
};

/// One document of any kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The name of its runs.
    pub name: String,
    /// The values of its parameters, but for those that a parent supplies as it runs.
    pub params: BTreeMap<String, String>,
    /// The environment variables that it and its children need, and whose values are never stored.
    pub secrets: Vec<String>,
    /// What follows a failure. Without it a child leaves that to its parent, and any other run pauses.
    pub on_failure: Option<OnFailure>,
    /// When a server runs it by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// Who hears of its runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Notify>,
    /// What its kind adds.
    pub body: Body,
}

impl Definition {
    /// What in its files, or its children's, has no effect though it seems to. Each is given once.
    pub fn warnings(&self) -> Vec<String> {
        if let Body::Provisioning(group) = &self.body {
            return group.warnings.clone();
        }
        let mut seen = HashSet::new();
        self.body.children().flat_map(Self::warnings).filter(|warning| seen.insert(warning.clone())).collect()
    }

    /// Whether each run of it, or of a child, goes through its members afresh. Other kinds only mend what differs.
    pub fn updates_in_place(&self) -> bool {
        matches!(self.body, Body::InPlace(_)) && !self.body.loops()
            || self.body.children().any(Self::updates_in_place)
    }

    /// A definition without params or secrets, which leaves a failure to its parent.
    pub(crate) fn bare(name: String, body: Body) -> Self {
        let (params, secrets, on_failure, schedule, notify) = Default::default();
        Self { name, params, secrets, on_failure, schedule, notify, body }
    }

    /// The word after `kind:`.
    pub fn kind(&self) -> &'static str {
        match &self.body {
            Body::InPlace(update) if update.nodes().is_some_and(|nodes| nodes.are_replaced) => {
                "node-replacement"
            }
            Body::Workflow(_) => "workflow",
            Body::InPlace(_) | Body::Group(_) => "rolling-update",
            Body::Sync(_) => "enrollment-sync",
            Body::NodeGroup(_) => "NodeGroup",
            Body::Provisioning(_) => "InstanceGroup",
            Body::Withdrawal(_) => "withdraw",
            Body::Schedule(_) => Scheduled::KIND,
        }
    }
}

/// What follows a failure that no retry or budget covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Start nothing new, and wait for a person.
    Pause,
    /// End the run.
    Fail,
    /// Undo what was done.
    Rollback,
}
