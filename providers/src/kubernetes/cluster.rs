//! A connection to a cluster whose identity is known.

use std::{fs, sync::Arc};

use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use rollbook_workflows::kubernetes::{Resource, Selection};
use serde_json::Value;

use super::{
    Kubernetes,
    api::{KubeApi, collection, resource},
    cache::{Caches, Key, ListKey, Objects},
    error::{KubeError, Result, found},
    kubeconfig::is_in_pod,
    object::{name, text, uid},
};
use crate::environment::{host_name, variable};

const MANAGER: &str = "rollbook";
const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

pub struct Cluster {
    pub api: KubeApi,
    /// The UID of its `kube-system` namespace.
    pub uid: String,
    /// The pod that runs this process, if one does.
    pub own_pod: Option<Key>,
    context: Option<String>,
    caches: Arc<Caches>,
}

impl Cluster {
    pub async fn connect(context: Option<String>, shared: &Kubernetes) -> Result<Self> {
        let api = KubeApi::open(context.clone(), &shared.variables).await?;
        let system = api.get(&resource("v1", "namespaces", None), "kube-system").await?;
        let uid = system.as_ref().map(uid).filter(|uid| !uid.is_empty());
        let uid = uid.ok_or_else(|| KubeError::permanent("the cluster has no namespace kube-system"))?.into();
        Ok(Self { api, uid, own_pod: own_pod(), context, caches: shared.caches.clone() })
    }

    /// Reads a cached list. Only the first read calls the API server.
    pub async fn watched<T>(
        &self,
        resource: &Resource,
        selection: Selection,
        read: impl FnOnce(&Objects) -> T,
    ) -> Result<T> {
        let (cluster, context) = (self.uid.clone(), self.context.clone());
        let query = ListKey { cluster, context, resource: resource.clone(), selection };
        self.caches.read(&self.api, query, read).await
    }

    /// Makes later cached reads wait for a write to this object, or for the change that the write conflicted with.
    pub fn invalidate(&self, resource: &Resource, name: &str) {
        self.caches.written(&self.uid, resource, name);
    }

    /// Merges `patch` into an object, or into its subresource `part`.
    pub async fn patch(&self, of: &Resource, name: &str, part: Option<&str>, patch: &Value) -> Result<Value> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let request = match part {
            Some(part) => collection(of).patch_subresource(part, name, &params, &Patch::Merge(patch)),
            None => collection(of).patch(name, &params, &Patch::Merge(patch)),
        };
        let result = self.api.send("patch", of, part, request).await;
        self.invalidate(of, name);
        result
    }

    pub async fn apply(&self, resource: &Resource, name: &str, object: &Value) -> Result<()> {
        let params = PatchParams::apply(MANAGER).force();
        let request = collection(resource).patch(name, &params, &Patch::Apply(object));
        let result = self.api.send("patch", resource, None, request).await;
        self.invalidate(resource, name);
        result.map(drop)
    }

    pub async fn evict(&self, pods: &Resource, name: &str, eviction: &Value) -> Result<()> {
        let body = eviction.to_string().into_bytes();
        let request = collection(pods).create_subresource("eviction", name, &PostParams::default(), body);
        let result = self.api.send("create", pods, Some("eviction"), request).await;
        self.invalidate(pods, name);
        result.map(drop)
    }

    pub async fn delete(&self, resource: &Resource, name: &str) -> Result<()> {
        let request = collection(resource).delete(name, &DeleteParams::background());
        let result = self.api.send("delete", resource, None, request).await;
        self.invalidate(resource, name);
        found(result).map(drop)
    }

    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<()> {
        let request = collection(resource).create(&PostParams::default(), object.to_string().into_bytes());
        let result = self.api.send("create", resource, None, request).await;
        self.invalidate(resource, name(object));
        result.map(drop)
    }

    /// The name of the node that runs this process. Off the cluster this is the host name, which matches no
    /// node.
    pub async fn own_node(&self) -> Result<String> {
        if let Some(name) = variable("NODE_NAME") {
            return Ok(name);
        }
        if let Some((namespace, name)) = &self.own_pod
            && let Some(pod) = self.api.get(&resource("v1", "pods", Some(namespace)), name).await?
        {
            return Ok(text(&pod, "/spec/nodeName").into());
        }
        Ok(host_name().to_lowercase())
    }
}

fn own_pod() -> Option<Key> {
    let namespace = match variable("POD_NAMESPACE") {
        None if is_in_pod() => fs::read_to_string(NAMESPACE_FILE).ok()?,
        namespace => namespace?,
    };
    Some((namespace.trim().into(), variable("POD_NAME").unwrap_or_else(host_name)))
}
