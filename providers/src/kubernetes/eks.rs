//! What is particular to a cluster that EKS runs.

use std::{env, fs};

use kube::config::Kubeconfig;
use rollbook_workflows::kinds::instance_group::resources::{
    self,
    aws_auth::{self, Claim, NAME, NAMESPACE},
};
use serde_json::json;

use super::{
    api::{is_in_pod, resource, unusable},
    cluster::Cluster,
    error::{KubeError, Result},
};
use crate::environment::variable;

const POD_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// Returns why the kubeconfig does not lead to the cluster that EKS reports, or `None` if it does. This
/// contacts nothing.
///
/// The clusters match if they have the same endpoint or certificate authority, or the kubeconfig names its
/// cluster by the ARN.
pub fn kubeconfig_mismatch(
    context: Option<&str>,
    reported: &resources::EksCluster,
) -> Result<Option<String>, String> {
    let is_authority = |base64: &str| {
        !reported.certificate.is_empty()
            && base64.split_whitespace().collect::<String>() == reported.certificate
    };
    let is_authority_in =
        |path: &str| fs::read(path).is_ok_and(|pem| is_authority(&data_encoding::BASE64.encode(&pem)));
    let files = match variable("KUBECONFIG") {
        Some(paths) => env::split_paths(&paths).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    if context.is_none() && !files.iter().any(|file| fs::metadata(file).is_ok_and(|it| it.len() > 0)) {
        if variable("KUBECONFIG").is_some() || !is_in_pod() {
            return Ok(Some("there is no kubeconfig".into()));
        }
        let is_same = is_authority_in(POD_AUTHORITY);
        return Ok(if is_same { None } else { Some("this pod is in another cluster".into()) });
    }
    let config = Kubeconfig::read().map_err(|error| unusable("the kubeconfig", error).message)?;
    let Some(name) = context.or(config.current_context.as_deref()).filter(|name| !name.is_empty()) else {
        return Ok(Some("the kubeconfig has no current context".into()));
    };
    let context = config.contexts.iter().find(|it| it.name == name).and_then(|it| it.context.as_ref());
    let entry = context.and_then(|context| config.clusters.iter().find(|it| it.name == context.cluster));
    let Some((entry, cluster)) = entry.and_then(|entry| Some((entry, entry.cluster.as_ref()?))) else {
        return Err(format!("cannot use the kubeconfig: it has no context {name} with a cluster"));
    };
    let host = |url: &str| url.trim_end_matches('/').trim_end_matches(":443").to_lowercase();
    let is_same = entry.name == reported.arn
        || cluster.server.as_deref().is_some_and(|server| host(server) == host(&reported.endpoint))
        || cluster.certificate_authority_data.as_deref().is_some_and(is_authority)
        || cluster.certificate_authority.as_deref().is_some_and(is_authority_in);
    Ok(if is_same { None } else { Some(format!("the kubeconfig's context {name} is for another cluster")) })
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
        cluster.patch(&maps, NAME, None, &fields).await
    };
    written.map_err(KubeError::retry_on_conflict)
}
