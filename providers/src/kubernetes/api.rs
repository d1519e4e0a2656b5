//! Single calls to an API server.

use kube::{
    Client,
    api::{GetParams, ListParams},
    core::{Request, request},
};
use rollbook_workflows::kubernetes::Resource;

use super::{
    error::{ErrorKind, KubeError, Result, found},
    kubeconfig,
    object::text,
};
use crate::{environment::Overrides, prelude::*};

pub const PAGE: u32 = 500;

/// Longer than the API server's timeout for admission webhooks, so that the error names a slow webhook.
const CALL_TIMEOUT: Duration = Duration::from_secs(35);

/// A type of object, in one namespace or in all.
pub fn resource(api_version: &str, plural: &str, namespace: Option<&str>) -> Resource {
    Resource { api_version: api_version.into(), plural: plural.into(), namespace: namespace.map(Into::into) }
}

/// A request as kube builds it, which fails for an invalid name.
type Built = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone)]
pub struct KubeApi {
    pub client: Client,
    /// What is added to the error if the cluster rejects the credentials.
    renewal_hint: &'static str,
}

impl KubeApi {
    pub async fn open(context: Option<String>, variables: &Overrides) -> Result<Self> {
        let (client, renewal_hint) = kubeconfig::client(context, variables).await?;
        Ok(Self { client, renewal_hint })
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
        let result = timeout(CALL_TIMEOUT, self.client.request(request)).await.map_err(timed_out)?;
        result.map_err(|error| match KubeError::of(&call, error) {
            error if error.code() == Some(401) => {
                KubeError { message: error.message + self.renewal_hint, ..error }
            }
            error => error,
        })
    }
}

pub fn collection(Resource { api_version, plural, namespace }: &Resource) -> Request {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    Request::new(match namespace {
        Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{api_version}/{plural}"),
    })
}
