//! What a provisioning run asks of AWS, and how it compares what it wants with what it finds.
//!
//! An [`Operation`] is stored with the step that carries it out. A new field needs a default.

pub mod aws_auth;
mod capacity;
mod change;
mod compare;
mod survey;
mod wanted;

use serde::{Deserialize, Serialize};

pub(crate) use self::compare::{Difference, Item, SCALING_GROUP_STEP, TEMPLATE_STEP, Upgrade, compare};
pub use self::{capacity::*, change::*, survey::*};
use crate::{aws::Access, definition::Provisioning};

/// A group's file has no place for a region or a profile, so both come from the environment.
pub static ACCESS: Access = Access { region: None, profile: None };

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
pub struct Request {
    /// Where it goes.
    pub site: Site,
    /// What is asked.
    pub operation: Operation,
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

/// What AWS is asked. Every change is safe to send again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Prints a [`Survey`] as JSON.
    Survey(Box<Provisioning>),
    /// Brings the resource of this name from one state to another.
    Change(String, Box<Change>),
    /// Lists a scaling group's instances, as [`Capacity::members`] gives them.
    Instances(Standard),
    /// Succeeds if a rollout with this budget can begin. See [`Capacity::has_room`].
    Room(Standard, usize),
    /// Succeeds if the instance of this scaling group is in service, or else its replacement is.
    Health(String),
    /// Terminates the instance, and leaves this scaling group to replace it.
    Terminate(String),
    /// Succeeds if this scaling group has all its instances in service.
    Ready(String),
    /// Succeeds if this node group or Fargate profile is active.
    Active(ManagedKind, String),
}

impl Operation {
    /// Whether it changes nothing.
    pub fn is_read(&self) -> bool {
        !matches!(self, Self::Change(..) | Self::Terminate(_))
    }
}

/// What the instances of a scaling group should have been launched from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standard {
    /// The scaling group.
    pub group: String,
    /// A launch template, and the mark of its data. Without them, whatever the group launches now.
    pub template: Option<(String, String)>,
}
