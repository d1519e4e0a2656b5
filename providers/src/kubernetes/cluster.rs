//! A connection to a cluster whose identity is known.

use std::{fs, sync::Arc};

use rollbook_workflows::kubernetes::Resource;
use serde_json::Value;

use super::{
    api::{KubeApi, is_in_pod, resource},
    cache::{Caches, Key, ListKey, Objects},
    error::{KubeError, Result},
    object::{text, uid},
};
use crate::environment::{Overrides, host_name, variable};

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
    pub async fn connect(
        context: Option<String>,
        caches: Arc<Caches>,
        variables: &Overrides,
    ) -> Result<Self> {
        let api = KubeApi::open(context.clone(), variables).await?;
        let system = api.get(&resource("v1", "namespaces", None), "kube-system").await?;
        let uid = system.as_ref().map(uid).filter(|uid| !uid.is_empty());
        let uid = uid.ok_or_else(|| KubeError::permanent("the cluster has no namespace kube-system"))?.into();
        Ok(Self { api, uid, own_pod: own_pod(), context, caches })
    }

    /// Reads a cached list. Only the first read calls the API server.
    pub async fn watched<T>(
        &self,
        resource: &Resource,
        selector: &str,
        read: impl FnOnce(&Objects) -> T,
    ) -> Result<T> {
        let (cluster, context) = (self.uid.clone(), self.context.clone());
        let query = ListKey { cluster, context, resource: resource.clone(), selector: selector.into() };
        self.caches.read(&self.api, query, read).await
    }

    /// Performs `write`, and makes later cached reads wait for its result, or for the change that it
    /// conflicted with.
    pub async fn write(
        &self,
        resource: &Resource,
        name: &str,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let result = write.await;
        self.caches.written(&self.uid, resource, name);
        result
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

    pub async fn patch(
        &self,
        resource: &Resource,
        name: &str,
        part: Option<&str>,
        patch: &Value,
    ) -> Result<()> {
        self.write(resource, name, self.api.patch(resource, name, part, patch)).await
    }
}

fn own_pod() -> Option<Key> {
    let namespace = match variable("POD_NAMESPACE") {
        None if is_in_pod() => fs::read_to_string(NAMESPACE_FILE).ok()?,
        namespace => namespace?,
    };
    Some((namespace.trim().into(), variable("POD_NAME").unwrap_or_else(host_name)))
}
