//! What is particular to a cluster that EKS runs.

use std::{env, fs};

use kube::config::Kubeconfig;
use rollbook_workflows::kinds::instance_group::resources::{
    self,
    aws_auth::{self, Claim, NAME, NAMESPACE},
};
use serde_json::json;

use super::{
    api::{is_in_pod, resource, unusable, variable},
    cluster::Cluster,
    fault::{Answer, Fault, Kind},
};

const POD_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// Why the cluster that requests would go to is not the one that EKS reports, if it is not. Nothing is contacted.
///
/// It is that cluster if it has the same endpoint or certificate authority, or is named by its ARN.
pub fn unreached(context: Option<&str>, reported: &resources::Cluster) -> Result<Option<String>, String> {
    let none = || Ok(Some("there is no kubeconfig".to_owned()));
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
            return none();
        }
        return Ok((!is_authority_in(POD_AUTHORITY)).then(|| "this pod is in another cluster".into()));
    }
    let config = Kubeconfig::read().map_err(|error| unusable("the kubeconfig", error).error)?;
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
    Ok((!is_same).then(|| format!("the kubeconfig's context {name} is for another cluster")))
}

/// Writes only to the ConfigMap exactly as it was read, so that nobody else's edit is lost.
pub(super) async fn map_role(cluster: &Cluster, claim: &Claim) -> Answer<()> {
    let maps = resource("v1", "configmaps", Some(NAMESPACE));
    let map = cluster.api.get(&maps, NAME).await?.unwrap_or_default();
    let Some(mut fields) = aws_auth::revise(&map, claim).map_err(Fault::last)? else { return Ok(()) };
    let written = if map.is_null() {
        (fields["apiVersion"], fields["kind"], fields["metadata"]["name"]) =
            (json!("v1"), json!("ConfigMap"), json!(NAME));
        cluster.api.insert(&maps, &fields).await
    } else {
        fields["metadata"]["resourceVersion"] = map["metadata"]["resourceVersion"].clone();
        cluster.patch(&maps, NAME, None, &fields).await
    };
    match written {
        Err(fault) if matches!(fault.code(), Some(404 | 409)) => Err(Fault { kind: Kind::Passing, ..fault }),
        other => other,
    }
}
