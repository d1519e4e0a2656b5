//! Empties a node by evictions alone: no pod is deleted, and no finalizer removed.

use std::collections::HashSet;

use rollbook_workflows::kubernetes::{DrainPolicy, EVICTIONS, NAME_TAKEN, NodeRef, WARNING};
use serde_json::{Value, json};

use super::{
    api::resource,
    cluster::Cluster,
    error::{ErrorKind, KubeError, Result},
    nodes,
    object::{is_cordoned, is_terminating, name, namespace, readiness, text, uid},
    pods::{self, title},
};

/// How many obstacles a one-line error names.
const MAX_NAMED: usize = 3;

const ALLOWANCES: &str = "move such pods and retry, or allow their loss and run the file again with `--supersede`. \
                          To allow it, set the drain's `empty_dir` or `unowned`, or for an InstanceGroup or \
                          a NodeGroup pass `--set drain_empty_dir=NAMESPACE` or \
                          `--set drain_unowned=NAMESPACE`";

/// Up to this many nodes, listing pods node by node is cheaper than listing those of the whole cluster.
const PER_NODE_LIST_LIMIT: usize = 20;

fn is_unreachable(node: &Value) -> bool {
    readiness(node) == "Unknown"
}

fn unreachable(node: &str) -> String {
    format!("node {node} has stopped reporting, so its pods cannot end and may still be running")
}

/// The pods that a drain must evict from `node`, or from all nodes.
async fn evictable(cluster: &Cluster, node: Option<&str>) -> Result<Vec<Value>> {
    let fields = node.map(|node| format!("spec.nodeName={node}")).unwrap_or_default();
    let mut all = cluster.api.list(&resource("v1", "pods", None), "", &fields).await?;
    all.retain(pods::needs_eviction);
    Ok(all)
}

async fn budgets(cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<Value>> {
    cluster.api.list(&resource("policy/v1", "poddisruptionbudgets", namespace), "", "").await
}

fn summary(obstacles: &[String]) -> String {
    let named = obstacles[..obstacles.len().min(MAX_NAMED)].join("; ");
    match obstacles.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named}; and {more} more"),
    }
}

/// What one drain has seen in its rounds so far, by UID.
#[derive(Default)]
pub struct DrainProgress {
    /// The pods that it must see gone.
    pods: HashSet<String>,
    /// Their controllers.
    controllers: HashSet<String>,
}

impl DrainProgress {
    /// Takes on the pods that are new, and returns apart those that have only come in place of an evicted one. A
    /// controller whose pods tolerate the cordon would put them back for ever.
    fn admit(&mut self, listed: Vec<Value>) -> (Vec<Value>, Vec<Value>) {
        let has_returned = |pod: &Value| {
            !self.pods.contains(uid(pod))
                && pods::tolerates_cordon(pod)
                && pods::controller_uid(pod).is_some_and(|it| self.controllers.contains(it))
        };
        let (returned, due): (Vec<_>, Vec<_>) = listed.into_iter().partition(has_returned);
        self.pods.extend(due.iter().map(|pod| uid(pod).to_owned()));
        self.controllers.extend(due.iter().filter_map(pods::controller_uid).map(str::to_owned));
        (due, returned)
    }
}

/// Evicts the pods that can be evicted now. While any remain, this returns a transient error that says why.
pub async fn round(
    cluster: &Cluster,
    node: &NodeRef,
    policy: &DrainPolicy,
    progress: &mut DrainProgress,
    log: &mut Vec<String>,
) -> Result<()> {
    let Some(object) = nodes::named(cluster, &node.name).await? else {
        log.push(format!("node {} is gone, so there is nothing to drain", node.name));
        return Ok(());
    };
    if !nodes::is_same(node, &object) {
        log.push(format!("node {} is gone, and {NAME_TAKEN}", node.name));
        return Ok(());
    }
    if !is_cordoned(&object) {
        return Err(format!("node {} is not cordoned, so evicted pods could return", node.name).into());
    }
    if is_unreachable(&object) && policy.skip_unreachable {
        log.push(format!("node {} has stopped reporting, so its drain is skipped", node.name));
        return Ok(());
    }
    let (mut evictable, returned) = progress.admit(evictable(cluster, Some(&node.name)).await?);
    if evictable.is_empty() {
        log.extend(
            returned.iter().map(|pod| {
                format!("{} was scheduled in spite of the cordon, and is not evicted", title(pod))
            }),
        );
        log.push(format!("node {} is {}", node.name, if returned.is_empty() { "empty" } else { "drained" }));
        return Ok(());
    }
    let losses: Vec<_> = evictable.iter().flat_map(|pod| pods::losses(pod, policy)).collect();
    if !losses.is_empty() {
        let error = KubeError::permanent(format!("{}; {ALLOWANCES}", summary(&losses)));
        log.extend(losses);
        return Err(error);
    }
    // Evicting our own pod ends this process, so that pod is evicted last.
    if let ([_, _, ..], Some((own_namespace, own_name))) = (&evictable[..], &cluster.own_pod) {
        evictable.retain(|pod| namespace(pod) != own_namespace || name(pod) != own_name);
    }
    let mut obstacles = if is_unreachable(&object) { vec![unreachable(&node.name)] } else { Vec::new() };
    let mut leaving = Vec::new();
    for pod in &evictable {
        if !is_terminating(pod)
            && let Some(refusal) = evict(cluster, pod, log).await?
        {
            obstacles.push(refusal);
        } else if let Some(held) = pods::finalizers(pod) {
            obstacles.push(held);
        } else {
            leaving.push(format!("{} is still terminating", title(pod)));
        }
    }
    obstacles.append(&mut leaving);
    Err(KubeError::new(ErrorKind::Transient, summary(&obstacles)))
}

/// Requests one eviction. Returns the reason if the eviction is refused for now.
async fn evict(cluster: &Cluster, pod: &Value, log: &mut Vec<String>) -> Result<Option<String>> {
    let collection = resource("v1", "pods", Some(namespace(pod)));
    // An eviction that fails its UID precondition still spends the budget, for about two minutes.
    if cluster.api.get(&collection, name(pod)).await?.is_none_or(|now| uid(&now) != uid(pod)) {
        return Ok(None);
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace(pod), "name": name(pod)},
        "deleteOptions": {"preconditions": {"uid": uid(pod)}},
    });
    let Err(error) = cluster.evict(&collection, name(pod), &eviction).await else {
        log.push(format!("evicted {}", title(pod)));
        return Ok(None);
    };
    if let Some(cause) = error.cause("DisruptionBudget") {
        return Ok(Some(format!("{} cannot be evicted: {}", title(pod), cause.replacen("The ", "the ", 1))));
    }
    let message = format!("{}: {}", title(pod), error.message);
    match error.code() {
        Some(404) => Ok(None),
        Some(500) if error.message.contains("more than one PodDisruptionBudget") => {
            let budgets = budgets(cluster, Some(namespace(pod))).await?;
            Err(KubeError::permanent(pods::refusal(pod, &budgets).unwrap_or(message)))
        }
        Some(403) if error.cause("NamespaceTerminating").is_some() => Ok(None),
        // These errors may concern only this pod, so the other pods are still evicted.
        Some(409 | 500) => Ok(Some(message)),
        Some(429) if error.retry_after().is_zero() => Ok(Some(message)),
        _ => Err(KubeError { message, ..error }),
    }
}

/// Returns one line for each thing that would block a drain of these nodes, and lines that begin with [`WARNING`] or
/// [`EVICTIONS`]. This changes nothing.
pub async fn blockers(cluster: &Cluster, names: &[String], policy: &DrainPolicy) -> Result<Vec<String>> {
    let budgets = budgets(cluster, None).await?;
    let mut all = Vec::new();
    if names.len() > PER_NODE_LIST_LIMIT {
        all = evictable(cluster, None).await?;
    } else {
        for name in names {
            all.extend(evictable(cluster, Some(name)).await?);
        }
    }
    all.sort_by(|a, b| host(a).cmp(host(b)));
    let mut lines = Vec::new();
    for name in names {
        let from = all.partition_point(|pod| host(pod) < name.as_str());
        let evictable = &all[from..all.partition_point(|pod| host(pod) <= name.as_str())];
        match nodes::with_cached(cluster, &NodeRef { name: name.clone(), uid: None }, is_unreachable).await? {
            None => continue,
            Some(true) if policy.skip_unreachable => continue,
            Some(true) if !evictable.is_empty() => lines.push(unreachable(name)),
            Some(_) => {}
        }
        if !evictable.is_empty() {
            let titles = Vec::from_iter(evictable.iter().map(title));
            lines.push(format!("{EVICTIONS}the drain of node {name} evicts {}", summary(&titles)));
        }
        for pod in evictable {
            if pods::tolerates_cordon(pod) {
                let pod = title(pod);
                lines.push(format!(
                    "{WARNING}node {name}: {pod} tolerates the cordon, so it may come back after the drain"
                ));
            }
            // A finalizer on a running pod is ordinary: every Job's pod has one.
            let held = if is_terminating(pod) { pods::finalizers(pod) } else { None };
            let found = pods::losses(pod, policy).into_iter().chain(pods::refusal(pod, &budgets)).chain(held);
            lines.extend(found.map(|obstacle| format!("node {name}: {obstacle}")));
        }
    }
    Ok(lines)
}

fn host(pod: &Value) -> &str {
    text(pod, "/spec/nodeName")
}
