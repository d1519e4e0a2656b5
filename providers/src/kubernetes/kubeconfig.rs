//! Reads the kubeconfig as kubectl does, and makes a client from it.

use std::{env, net::IpAddr};

use kube::{
    Client, Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};

use super::error::{KubeError, Result};
use crate::{
    environment::{Overrides, variable},
    prelude::*,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

const OLD_CERTIFICATE: &str = "cannot use the kubeconfig: its client certificate is of X.509 version 1, and rollbook \
                               needs version 3. Have it signed again with an extension, such as \
                               `extendedKeyUsage=clientAuth`";

const STALE_OIDC_TOKEN: &str = "; rollbook does not renew the token of an `oidc` auth-provider. Any kubectl command \
                                renews it, and an exec plugin such as kubelogin keeps it fresh";

pub fn is_in_pod() -> bool {
    variable("KUBERNETES_SERVICE_HOST").is_some()
}

/// True if, with no kubeconfig, the pod's service account is to be used. One that is named and missing may have been for
/// another cluster.
pub fn falls_back_to_pod() -> bool {
    is_in_pod() && variable("KUBECONFIG").is_none()
}

/// Merges the files that `KUBECONFIG` lists, or else reads `~/.kube/config`. Those that are missing or empty are passed
/// over, and the result is `None` if all are.
pub fn read() -> Result<Option<Kubeconfig>> {
    let mut paths = match variable("KUBECONFIG") {
        Some(paths) => env::split_paths(&paths).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.retain(|path| match path.metadata() {
        Ok(file) => !file.is_file() || file.len() > 0,
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    });
    let merged =
        paths.iter().try_fold(Kubeconfig::default(), |all, path| all.merge(Kubeconfig::read_from(path)?));
    let merged = merged.map_err(|error| unusable("the kubeconfig", error))?;
    Ok((!paths.is_empty()).then_some(merged))
}

/// The cluster of the context with this name, with the name that the kubeconfig gives it.
pub fn cluster<'a>(config: &'a Kubeconfig, context: &str) -> Option<(&'a str, &'a kube::config::Cluster)> {
    let context = config.contexts.iter().find(|it| it.name == context)?.context.as_ref()?;
    let entry = config.clusters.iter().find(|it| it.name == context.cluster)?;
    Some((&entry.name, entry.cluster.as_ref()?))
}

/// Returns a client, and what to add to the error if the cluster rejects its credentials. A broken kubeconfig is an error
/// and does not fall back to the pod's service account, which may belong to another cluster.
pub async fn client(context: Option<String>, variables: &Overrides) -> Result<(Client, &'static str)> {
    let mut config = match read()? {
        Some(file) => from_file(file, context).await?,
        None if context.is_none() && falls_back_to_pod() => {
            Config::incluster().map_err(|error| unusable("the pod's service account", error))?
        }
        None => {
            return Err(match variable("KUBECONFIG") {
                Some(paths) => {
                    unusable("the kubeconfig", format!("KUBECONFIG names {paths}, which is missing or empty"))
                }
                None => "no cluster is configured: set KUBECONFIG, or write ~/.kube/config".into(),
            });
        }
    };
    override_plugins(&mut config.auth_info, variables);
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // The client's own retries would hide a disruption budget's refusal.
    config.default_retry = false;
    // A renewal may spend the refresh token, and only kubectl writes the next one back to the file.
    let has_oidc = config.auth_info.auth_provider.as_ref().is_some_and(|provider| provider.name == "oidc");
    // This may run a credential plugin, and wait for it.
    let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
    match client.map_err(|error| unusable("the cluster's settings", error))? {
        Ok(client) => Ok((client, if has_oidc { STALE_OIDC_TOKEN } else { "" })),
        // The cause has no type of its own that kube passes on.
        Err(error) if error.to_string().contains("UnsupportedCertVersion") => Err(OLD_CERTIFICATE.into()),
        Err(error) => Err(unusable("the cluster's settings", error)),
    }
}

async fn from_file(file: Kubeconfig, context: Option<String>) -> Result<Config> {
    let name = context.as_deref().or(file.current_context.as_deref()).unwrap_or_default();
    let has_own_proxy = cluster(&file, name).is_some_and(|(_, cluster)| cluster.proxy_url.is_some());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    let mut config = config.map_err(|error| unusable("the kubeconfig", error))?;
    // `HTTPS_PROXY` never applies to this host itself.
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if !has_own_proxy && (host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())) {
        config.proxy_url = None;
    }
    // A proxy that is written as `host:port` speaks HTTP.
    if let Some(proxy) = config.proxy_url.as_ref().filter(|proxy| proxy.scheme().is_none()) {
        config.proxy_url =
            Some(format!("http://{proxy}").parse().map_err(|error| unusable("the proxy", error))?);
    }
    Ok(config)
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
fn unusable(what: &str, error: impl ToString) -> KubeError {
    format!("cannot use {what}: {}", error.to_string().lines().next().unwrap_or_default()).into()
}
