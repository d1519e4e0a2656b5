//! Single calls to an API server.

use std::env;

use kube::{
    Client, Config,
    api::{GetParams, ListParams},
    config::{AuthInfo, KubeConfigOptions},
    core::{Request, request},
};
use rollbook_workflows::kubernetes::Resource;

use super::{
    error::{ErrorKind, KubeError, Result, found},
    object::text,
};
use crate::{
    environment::{Overrides, variable},
    prelude::*,
};

pub const PAGE: u32 = 500;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than the API server's timeout for admission webhooks, so that the error names a slow webhook.
const CALL_TIMEOUT: Duration = Duration::from_secs(35);

pub fn resource(api_version: &str, plural: &str, namespace: Option<&str>) -> Resource {
    Resource { api_version: api_version.into(), plural: plural.into(), namespace: namespace.map(Into::into) }
}

pub fn is_in_pod() -> bool {
    variable("KUBERNETES_SERVICE_HOST").is_some()
}

/// A request as kube builds it, which fails for an invalid name.
type Built = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone)]
pub struct KubeApi(pub Client);

impl KubeApi {
    /// Connects to a cluster. A broken kubeconfig is an error and does not fall back to the pod's service
    /// account, which may belong to another cluster.
    pub async fn open(context: Option<String>, variables: &Overrides) -> Result<Self> {
        let has_file = variable("KUBECONFIG").is_some()
            || env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let mut config = if has_file || context.is_some() {
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            Config::from_kubeconfig(&options).await.map_err(|error| unusable("the kubeconfig", error))?
        } else if is_in_pod() {
            Config::incluster().map_err(|error| unusable("the pod's service account", error))?
        } else {
            return Err("no cluster is configured: set KUBECONFIG, or write ~/.kube/config".into());
        };
        override_plugins(&mut config.auth_info, variables);
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The client's own retries would hide a disruption budget's refusal.
        config.default_retry = false;
        // This may run a credential plugin, and wait for it.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
        let client = client.map_err(|error| unusable("the cluster's settings", error))?;
        client.map(Self).map_err(|error| unusable("the cluster's settings", error))
    }

    pub async fn get(&self, resource: &Resource, name: &str) -> Result<Option<Value>> {
        let request = collection(resource).get(name, &GetParams::default());
        found(self.send("get", resource, None, request).await)
    }

    /// Lists objects directly from the API server, following every page.
    pub async fn list(&self, resource: &Resource, labels: &str, fields: &str) -> Result<Vec<Value>> {
        let mut params = ListParams::default().labels(labels).fields(fields).limit(PAGE);
        let mut objects = Vec::new();
        loop {
            let mut page = self.send("list", resource, None, collection(resource).list(&params)).await?;
            match page.get_mut("items") {
                Some(Value::Array(items)) => objects.append(items),
                Some(Value::Null) => {}
                _ => return Err(format!("cannot list {}: the answer is no list", resource.plural).into()),
            }
            match text(&page, "/metadata/continue") {
                "" => return Ok(objects),
                token => params.continue_token = Some(token.into()),
            }
        }
    }

    pub async fn send(&self, verb: &str, of: &Resource, part: Option<&str>, request: Built) -> Result<Value> {
        let call = match part {
            Some(part) => format!("{verb} {}/{part}", of.plural),
            None => format!("{verb} {}", of.plural),
        };
        let request = request.map_err(|error| KubeError::permanent(format!("cannot {call}: {error}")))?;
        let timed_out =
            |_| KubeError::new(ErrorKind::NoResponse, format!("cannot {call}: no answer from the cluster"));
        let result = timeout(CALL_TIMEOUT, self.0.request(request)).await.map_err(timed_out)?;
        result.map_err(|error| KubeError::of(&call, error))
    }
}

/// Applies the overrides to credential plugins, except for variables that the kubeconfig itself sets.
fn override_plugins(auth: &mut AuthInfo, Overrides(variables): &Overrides) {
    for (name, value) in variables {
        if let Some(provider) = &mut auth.auth_provider {
            provider.config.entry("cmd-drop-env".into()).or_default().push_str(&format!(" {name}"));
        }
        let Some(exec) = &mut auth.exec else { continue };
        let given = exec.env.get_or_insert_default();
        match value {
            _ if given.iter().any(|it| it.get("name").is_some_and(|own| own == name)) => {}
            Some(value) => {
                let pairs = [("name".into(), name.to_string()), ("value".into(), value.clone())];
                given.push(HashMap::from(pairs));
            }
            None => exec.drop_env.get_or_insert_default().push(name.to_string()),
        }
    }
}

/// Keeps only the first line of `error`, because the others may quote a file of credentials.
pub fn unusable(what: &str, error: impl ToString) -> KubeError {
    format!("cannot use {what}: {}", error.to_string().lines().next().unwrap_or_default()).into()
}

pub fn collection(Resource { api_version, plural, namespace }: &Resource) -> Request {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    Request::new(match namespace {
        Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{api_version}/{plural}"),
    })
}
