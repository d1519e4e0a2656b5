//! What a run asks of a Kubernetes cluster.

mod definition;
mod load;
mod names;
mod plan;
pub mod schema;

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

pub use self::{
    definition::{DrainPolicy, TERMINATE_STEP},
    names::is_domain,
};
pub(crate) use self::{
    definition::{Namespaces, NodeCall, NodeVerb, Nodes, OWN_NODE, Taint},
    load::{
        DRAIN_SETTINGS, DRAIN_TIMEOUT, WrittenNodeStep, WrittenUnreachable, action, call, health, policy,
        source, task, uncordon,
    },
    names::{LABEL_RULE, is_label_key, is_label_value},
};
use crate::kinds::instance_group::resources::aws_auth::Claim;

/// What is printed of a node that is gone while another has the name. A node replacement then terminates nothing.
pub const NAME_TAKEN: &str = "another node has its name";

/// How a line of [`KubernetesOperation::Blockers`] begins if it is only a warning.
pub const WARNING: &str = "warning: ";

/// How such a line begins if it names the pods that a drain would evict.
pub const EVICTIONS: &str = "evictions: ";

/// A request to a cluster.
#[derive(Clone)]
pub struct KubernetesRequest {
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// The UID of the `kube-system` namespace that the run recorded. The request fails on any other cluster.
    pub cluster: Option<String>,
    /// What is asked.
    pub operation: KubernetesOperation,
}

/// A node. If the UID is given, another node of the same name is never touched, and this one counts as gone.
#[derive(Clone)]
pub struct NodeRef {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: Option<String>,
}

/// What a cluster is asked. Every change is safe to send again.
#[derive(Clone)]
pub enum KubernetesOperation {
    /// Lists the nodes that a label selector selects, by name. It is a `Work::List`.
    ///
    /// A member's id is the node's name. Its fields are the texts `cluster`, `uid`, `created` (RFC 3339),
    /// `zone`, `address` and `provider_id` (each empty if unknown), `control_plane` and `own` (`true` or
    /// `false`; `own` is the node that runs this process), and the map `labels`.
    Nodes(String),
    /// Succeeds if the node is Ready, and not cordoned by anyone but `owner`. It is a `Work::Read`.
    InService {
        /// The node.
        node: NodeRef,
        /// The run whose own cordon does not count.
        owner: String,
    },
    /// Succeeds if the node is Ready. It is a `Work::Read`.
    Ready(NodeRef),
    /// Prints [`NAME_TAKEN`] if another node has this one's name. It is a `Work::Read`.
    Identify(NodeRef),
    /// Succeeds if the node is gone or no longer Ready, and enough others have come. It is a `Work::Read`.
    Replaced {
        /// The node that was terminated.
        node: NodeRef,
        /// Selects the nodes that count.
        selector: String,
        /// The UIDs of the nodes that were there before.
        known: Arc<BTreeSet<String>>,
        /// How many others must be Ready and uncordoned.
        wanted: usize,
    },
    /// Cordons a node and marks the cordon as `owner`'s. One that is cordoned already stays as it is.
    Cordon {
        /// Whether it is a success if there is no such node, as for a machine that never joined.
        may_be_absent: bool,
        /// The node.
        node: NodeRef,
        /// The run.
        owner: String,
    },
    /// Lifts a cordon that is `owner`'s, and succeeds if there is none.
    Uncordon {
        /// Whether the node's machine is being terminated, so that the cordon stays until the node goes.
        is_doomed: bool,
        /// The node.
        node: NodeRef,
        /// The run.
        owner: String,
    },
    /// Evicts a node's pods and waits until they are gone. At the request's timeout it fails, naming what blocks.
    Drain(NodeRef, DrainPolicy),
    /// Prints one line for each thing that would block the drain of these nodes. It is a `Work::Read`.
    Blockers(Vec<String>, DrainPolicy),
    /// Lists objects from a watch, which is `Outcome::Objects`. It is a `Work::Read`.
    Objects(Resource, Selection),
    /// Reads an object by name, which is `Outcome::Objects` with one or none. It is a `Work::Read`.
    Get(Resource, String),
    /// Adds a role to `aws-auth`, or takes it out.
    MapRole(Claim),
    /// Sends a JSON merge patch. One with a stale `resourceVersion` fails with the code 409.
    Patch {
        /// The object's type.
        resource: Resource,
        /// Its name.
        name: String,
        /// A subresource, such as `approval`.
        subresource: Option<&'static str>,
        /// The patch.
        patch: Value,
    },
    /// Creates or updates a whole object, by server-side apply.
    Apply(Resource, Value),
    /// Creates an object, and succeeds if there is one with its name.
    Create(Resource, Value),
    /// Deletes an object by name, and succeeds if there is none.
    Delete(Resource, String),
}

/// Which objects of a type are meant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Selection {
    /// Those that a label selector selects. An empty one selects all.
    Labels(String),
    /// The one with this name. RBAC rules can allow that alone.
    Name(String),
}

/// A type of object, and the namespace if it has those.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    /// Such as `v1` or `apps/v1`.
    pub api_version: String,
    /// Such as `deployments`.
    pub plural: String,
    /// The namespace. Without it, a list covers all of them.
    pub namespace: Option<String>,
}
