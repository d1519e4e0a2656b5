//! What is particular to a cluster that EKS runs.

use rollbook_workflows::kinds::instance_group::resources::{
    self,
    aws_auth::{self, Claim, NAME, NAMESPACE},
};
use serde_json::json;
use std::fs;

use super::{
    api::resource,
    cluster::Cluster,
    error::{KubeError, Result},
    kubeconfig,
};

const POD_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// How a cluster can be reached.
pub enum Route {
    /// Through the context that was asked for: the given one, the current one, or the pod's service account.
    AsGiven,
    /// Through this context, the only one that is for the cluster.
    Context(String),
    /// Not at all, for this reason.
    None(String),
}

/// Finds how the kubeconfig leads to the cluster that EKS reports. This contacts nothing.
///
/// The clusters match if they have the same endpoint or certificate authority, or the kubeconfig names its
/// cluster by the ARN.
pub fn route(context: Option<&str>, reported: &resources::EksCluster) -> Result<Route, String> {
    let is_authority = |base64: &str| {
        !reported.certificate.is_empty()
            && base64.split_whitespace().collect::<String>() == reported.certificate
    };
    let is_authority_in =
        |path: &str| fs::read(path).is_ok_and(|pem| is_authority(&data_encoding::BASE64.encode(&pem)));
    let Some(config) = kubeconfig::read().map_err(|error| error.message)? else {
        return Ok(match context.is_none() && kubeconfig::falls_back_to_pod() {
            true if is_authority_in(POD_AUTHORITY) => Route::AsGiven,
            true => Route::None("this pod is in another cluster".into()),
            false => Route::None("there is no kubeconfig".into()),
        });
    };
    let host = |url: &str| url.trim_end_matches('/').trim_end_matches(":443").to_lowercase();
    let is_for_cluster = |context: &&str| {
        kubeconfig::cluster(&config, context).is_some_and(|(name, cluster)| {
            name == reported.arn
                || cluster.server.as_deref().is_some_and(|server| host(server) == host(&reported.endpoint))
                || cluster.certificate_authority_data.as_deref().is_some_and(is_authority)
                || cluster.certificate_authority.as_deref().is_some_and(is_authority_in)
        })
    };
    let fitting = Vec::from_iter(config.contexts.iter().map(|it| it.name.as_str()).filter(is_for_cluster));
    let cause = match context.or(config.current_context.as_deref()).filter(|name| !name.is_empty()) {
        Some(name) if fitting.contains(&name) => return Ok(Route::AsGiven),
        Some(name) if kubeconfig::cluster(&config, name).is_some() => {
            format!("the kubeconfig's context {name} is for another cluster, not for {}", reported.endpoint)
        }
        Some(name) if context.is_some() && fitting.is_empty() => {
            return Err(format!("cannot use the kubeconfig: it has no context {name} with a cluster"));
        }
        Some(name) => format!("the kubeconfig has no context {name}"),
        None => "the kubeconfig has no current context".into(),
    };
    // Of several contexts, each may act as another user.
    Ok(match fitting[..] {
        [] => Route::None(cause),
        [only] if context.is_none() => Route::Context(only.into()),
        _ => Route::None(format!(
            "{cause} (`--set context={}` selects the right cluster)",
            fitting.join("` or `--set context=")
        )),
    })
}

/// Updates `aws-auth` on condition that it has not changed since it was read, so that nobody else's edit is
/// lost.
pub(super) async fn map_role(cluster: &Cluster, claim: &Claim) -> Result<()> {
    let maps = resource("v1", "configmaps", Some(NAMESPACE));
    let map = cluster.api.get(&maps, NAME).await?.unwrap_or_default();
    let Some(mut fields) = aws_auth::revise(&map, claim)? else { return Ok(()) };
    let written = if map.is_null() {
        fields["apiVersion"] = json!("v1");
        fields["kind"] = json!("ConfigMap");
        fields["metadata"]["name"] = json!(NAME);
        cluster.create(&maps, &fields).await
    } else {
        fields["metadata"]["resourceVersion"] = map["metadata"]["resourceVersion"].clone();
        cluster.patch(&maps, NAME, None, &fields).await.map(drop)
    };
    written.map_err(KubeError::retry_on_conflict)
}
