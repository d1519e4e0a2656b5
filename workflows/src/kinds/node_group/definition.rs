//! Deckhouse's `NodeGroup`, resolved.

use serde_json::Map;

use crate::{
    kinds::group::Group,
    kubernetes::{DrainPolicy, Taint},
    prelude::*,
    rollout::window::Window,
};

/// The nodes that carry one group's label, and the machines behind them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeGroup {
    /// The value of its nodes' group label.
    pub name: String,
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// Where its nodes come from.
    pub node_type: NodeType,
    /// What each of its nodes carries.
    pub template: NodeTemplate,
    /// The container runtime.
    pub runtime: String,
    /// The highest Kubernetes version for its nodes, as major and minor.
    pub kubernetes_version: Option<(u32, u32)>,
    /// The fields that are for whatever configures a node: `cri`, `kubelet`, `operatingSystem` and `gpu`.
    pub node_settings: Map<String, Value>,
    /// The configuration checksum, where something else works it out.
    pub checksum: Option<String>,
    /// Nodes that may be updated or replaced at once.
    pub max_concurrent: Count,
    /// What follows when a node asks for a disruption.
    pub approval: Approval,
    /// When nodes may be disrupted. None listed means at any time.
    pub windows: Vec<Window>,
    /// What a drain may lose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainPolicy,
    /// The time that one attempt at a drain has.
    pub drain_timeout: Period,
    /// The time that an approved node has to finish.
    pub update_timeout: Period,
    /// Its machines, if it makes them.
    pub cloud: Option<Cloud>,
    /// Its priority for the cluster autoscaler, which grows the group with the highest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i64>,
    /// The autoscaler's namespace, if that is not `kube-system`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscaler_namespace: Option<String>,
    /// What it lacks to run, if its file was only checked.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// Where a group's nodes come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeType {
    /// The group makes and destroys their machines.
    CloudEphemeral,
    /// They were made with the cluster.
    CloudPermanent,
    /// A person made them, in a cloud.
    CloudStatic,
    /// A person made them.
    Static,
}

/// What a group's nodes carry. Its JSON is also the history that Deckhouse keeps on a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTemplate {
    /// The annotations.
    pub annotations: BTreeMap<String, String>,
    /// The labels.
    pub labels: BTreeMap<String, String>,
    /// The taints.
    pub taints: Vec<Taint>,
}

/// What follows when a node asks for a disruption.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    /// A person approves it.
    Manual,
    /// It is approved within a window.
    Automatic {
        /// Whether the node is drained first.
        drains: bool,
    },
    /// Its machine is replaced.
    RollingUpdate,
}

/// The machines of a `CloudEphemeral` group, or the hosts of `staticInstances`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cloud {
    /// The instance class, as `KIND/NAME`.
    pub class: Option<String>,
    /// The zones that it uses.
    pub zones: Vec<String>,
    /// The fewest machines in each zone.
    pub min_per_zone: usize,
    /// The most machines in each zone.
    pub max_per_zone: usize,
    /// The annotation `manual-rollout-id`.
    pub rollout_id: String,
    /// The machines of each known zone. One that the group does not use has the size 0.
    pub machines: BTreeMap<String, Group>,
    /// Its spare capacity.
    pub standby: Standby,
    /// The minutes between chaos deletions, on average.
    pub chaos_minutes: Option<u32>,
    /// The age at which a machine is replaced, if the class is preemptible.
    pub preemptible_age: Option<Period>,
}

/// Placeholder pods that make an autoscaler keep spare nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standby {
    /// How many, outright or as a share of the group's largest size.
    pub count: Count,
    /// The share of a node that each one reserves, in percent.
    pub rate: u32,
    /// Their namespace.
    pub namespace: String,
    /// Their image.
    pub image: String,
}

impl NodeGroup {
    pub(super) fn autoscaler_namespace(&self) -> &str {
        self.autoscaler_namespace.as_deref().unwrap_or("kube-system")
    }
    /// The group of machines in each known zone.
    pub fn zone_groups(&self) -> impl Iterator<Item = &Group> {
        self.cloud.iter().flat_map(|cloud| cloud.machines.values())
    }
}

impl Spec for NodeGroup {
    fn traits(&self) -> KindTraits {
        KindTraits {
            looping_suffix: Some("nodegroup"),
            owns_resources: true,
            // It goes on managing its nodes while a machine waits for a person.
            works_while_waiting: true,
            ..KindTraits::named("NodeGroup")
        }
    }

    fn lock(&self) -> Option<String> {
        Some(format!("{} (node group)", self.name))
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        self.zone_groups().flat_map(Spec::parts).collect()
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
