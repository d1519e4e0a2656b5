//! One change to a cluster, as a run records it. Each is safe to send again.

use crate::{
    kinds::node_group::NodeGroup,
    kubernetes::{KubernetesOperation, NodeRef, Resource},
    prelude::*,
    reconcile::QueuedChange,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Node,
    CertificateRequest,
    Deployment,
    PriorityClass,
    /// The cluster autoscaler's ConfigMap of priorities.
    Priorities,
}

impl ObjectKind {
    pub fn resource(self, def: &NodeGroup) -> Resource {
        let (api_version, plural) = match self {
            Self::Node => ("v1", "nodes"),
            Self::CertificateRequest => ("certificates.k8s.io/v1", "certificatesigningrequests"),
            Self::Deployment => ("apps/v1", "deployments"),
            Self::PriorityClass => ("scheduling.k8s.io/v1", "priorityclasses"),
            Self::Priorities => ("v1", "configmaps"),
        };
        let namespace = match &def.cloud {
            Some(cloud) if self == Self::Deployment => Some(cloud.standby.namespace.clone()),
            _ if self == Self::Priorities => Some(def.autoscaler_namespace().into()),
            _ => None,
        };
        Resource { api_version: api_version.into(), plural: plural.into(), namespace }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterChange {
    pub kind: ObjectKind,
    /// The object's name.
    pub name: String,
    /// What it is for, in words.
    pub what: String,
    pub action: ObjectChange,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectChange {
    Patch(Value),
    Apply(Value),
    Delete,
    /// Evicts the pods of the node with this UID, at the latest until its window closes.
    Drain {
        uid: String,
        until: Option<Time>,
    },
}

impl ClusterChange {
    pub(super) fn new(kind: ObjectKind, name: &str, what: impl Into<String>, action: ObjectChange) -> Self {
        Self { kind, name: name.into(), what: what.into(), action }
    }

    /// A patch that the API server refuses if the object has changed since it was at this version.
    pub(super) fn guarded(kind: ObjectKind, name: &str, version: &str, what: &str, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = json!(version);
        Self::new(kind, name, what, ObjectChange::Patch(patch))
    }

    /// Deletes a Node whose machine is gone.
    pub fn of_orphan(node: &str) -> Self {
        Self::new(ObjectKind::Node, node, "delete it, as its machine is gone", ObjectChange::Delete)
    }

    pub fn is_drain(&self) -> bool {
        matches!(self.action, ObjectChange::Drain { .. })
    }

    pub fn is_patch(&self) -> bool {
        matches!(self.action, ObjectChange::Patch(_))
    }

    /// The UID of the node that it empties.
    pub fn drained_uid(&self) -> Option<String> {
        if let ObjectChange::Drain { uid, .. } = &self.action { Some(uid.clone()) } else { None }
    }

    fn object(&self) -> String {
        let kind = match self.kind {
            ObjectKind::Node => "node",
            ObjectKind::CertificateRequest => "certificate request",
            ObjectKind::Deployment => "Deployment",
            ObjectKind::PriorityClass => "PriorityClass",
            ObjectKind::Priorities => "ConfigMap",
        };
        format!("{kind} {}", self.name)
    }

    pub fn describe(&self) -> String {
        format!("{}: {}", self.object(), self.what)
    }

    pub fn operation(&self, def: &NodeGroup) -> KubernetesOperation {
        let (resource, name) = (self.kind.resource(def), self.name.clone());
        match &self.action {
            ObjectChange::Patch(patch) => {
                let subresource = (self.kind == ObjectKind::CertificateRequest).then_some("approval");
                KubernetesOperation::Patch { resource, name, subresource, patch: patch.clone() }
            }
            ObjectChange::Apply(object) => KubernetesOperation::Apply(resource, object.clone()),
            ObjectChange::Delete => KubernetesOperation::Delete(resource, name),
            ObjectChange::Drain { uid, .. } => {
                KubernetesOperation::Drain(NodeRef { name, uid: Some(uid.clone()) }, def.drain.clone())
            }
        }
    }

    /// The deadline of a drain, if its window closes.
    pub fn until(&self) -> Option<Time> {
        if let ObjectChange::Drain { until, .. } = self.action { until } else { None }
    }
}

impl QueuedChange for ClusterChange {
    /// The key is the same from one observation to the next, and unique among the changes of one observation.
    fn key(&self) -> String {
        format!("{} {}", if self.is_drain() { "drain" } else { "change" }, self.object())
    }

    fn subject(&self) -> String {
        self.key()
    }
}
