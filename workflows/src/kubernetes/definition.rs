//! Kubernetes nodes, and the calls about them, as a run stores them.

use crate::prelude::*;

/// The name of the step that ends a node's machine.
pub const TERMINATE_STEP: &str = "terminate";

/// What is asked before the node that runs this process is taken.
pub(crate) const OWN_NODE: &str =
    "rollbook runs on this node, and a store on its disk would go with it. Terminate it all the same?";

/// Nodes as a source of members.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Nodes {
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// A label selector. An empty one selects every node.
    pub selector: String,
    /// Whether control-plane nodes are members too.
    pub control_plane: bool,
    /// Only nodes older than this are members.
    pub older_than: Option<Period>,
    /// True if the nodes are taken in a random order, and not by name.
    pub is_shuffled: bool,
    /// True if each node is replaced, and not changed in place.
    pub are_replaced: bool,
    /// If set, the run goes on replacing nodes as they age, and lists them this often.
    pub every: Option<Period>,
}

/// A call about one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeCall {
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// The node's name; by default the member's id.
    pub node: Option<Template>,
    /// What is done.
    pub verb: NodeVerb,
}

/// What is done with a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeVerb {
    /// Marks it unschedulable, unless it is.
    Cordon,
    /// Lifts the cordon, if this run set it.
    Uncordon,
    /// Evicts its pods, and waits until they are gone.
    Drain(DrainPolicy),
    /// Asks whether it is in service or, once it has been terminated, whether its replacement is.
    Health,
    /// Asks whether another node has taken its name.
    Identify,
    /// Asks whether it is Ready, cordoned or not.
    Ready,
}

/// Which pods a drain may evict although something is lost with them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DrainPolicy {
    /// Pods with emptyDir volumes.
    pub empty_dir: Namespaces,
    /// Pods that no controller would bring back.
    pub unowned: Namespaces,
    /// Whether a node that has stopped reporting counts as drained. Its pods may still be running.
    pub skip_unreachable: bool,
}

/// Some namespaces, or all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespaces {
    /// Every namespace.
    All,
    /// Only these namespaces.
    Only(Vec<String>),
}

impl Default for Namespaces {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

impl Namespaces {
    /// True if this namespace is among them.
    pub fn has(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|name| name == namespace),
        }
    }
}

/// A taint. Its key and its effect together identify it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    /// The key.
    pub key: String,
    /// The value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The effect.
    pub effect: String,
    /// When it was added, from which a toleration's seconds are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}
