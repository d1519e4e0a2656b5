//! A definition as a run stores it: checked, with its defaults filled in and its files included.
//!
//! These types are part of the stored format. A new field needs a default, and none changes its meaning.

mod command;
mod count;
mod group;
mod kubernetes;
mod node_group;
mod notify;
pub(crate) mod operation;
mod provider;
mod provisioning;
mod reach;
mod rolling;
mod schedule;
mod step;
mod sync;

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

pub use command::*;
pub use count::*;
pub use group::*;
pub use kubernetes::*;
pub use node_group::*;
pub use notify::*;
pub use provider::*;
pub use provisioning::*;
pub use rolling::*;
pub use schedule::*;
pub use step::*;
pub use sync::*;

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

/// The part of a definition that differs by kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// `kind: workflow`.
    Workflow(Workflow),
    /// `kind: rolling-update` with `members`.
    InPlace(Box<InPlace>),
    /// `kind: rolling-update` with `group`, or an InfraKit group.
    Group(Box<Group>),
    /// `kind: enrollment-sync`, or an InfraKit enrollment.
    Sync(Box<Sync>),
    /// Deckhouse's `NodeGroup`.
    NodeGroup(Box<NodeGroup>),
    /// instance-manager's `InstanceGroup`.
    Provisioning(Box<Provisioning>),
    /// The child that a `withdraw` step, or its release, runs.
    Withdrawal(Withdrawal),
    /// The run that starts a definition at the times of its `schedule`.
    Schedule(Box<Scheduled>),
}

impl Body {
    /// The definitions that its steps use.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Definition> {
        let graphs = match self {
            Self::Sync(_)
            | Self::NodeGroup(_)
            | Self::Provisioning(_)
            | Self::Withdrawal(_)
            | Self::Schedule(_) => Vec::new(),
            Self::Group(group) => vec![&group.rollout.around, &group.drain],
            Self::Workflow(workflow) => vec![&workflow.steps],
            Self::InPlace(update) => vec![&update.rollout.around, &update.each],
        };
        graphs.into_iter().flat_map(|steps| steps.iter()).filter_map(|step| match &step.task.action {
            Action::Use(child) => Some(&child.definition),
            _ => None,
        })
    }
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

/// A graph of steps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    /// How many steps may run at once.
    pub max_parallel: usize,
    /// The steps.
    pub steps: Steps,
}
