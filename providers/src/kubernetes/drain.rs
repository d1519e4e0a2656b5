//! Empties a node by evictions alone: no pod is deleted, and no finalizer removed.

use rollbook_workflows::kubernetes::{DrainPolicy, NAME_TAKEN, NodeRef};
use serde_json::{Value, json};

use super::{
    api::resource,
    cluster::Cluster,
    fault::{Answer, Fault, Kind},
    nodes,
    object::{is_cordoned, is_terminating, name, namespace, readiness, text, uid},
    pods::{self, title},
};

/// How many obstacles a one-line error names.
const NAMED: usize = 3;

/// Up to this many nodes, a list of pods for each is cheaper than one of the whole cluster.
const LISTED_APART: usize = 20;

fn is_unreachable(node: &Value) -> bool {
    readiness(node) == "Unknown"
}

fn unreachable(node: &str) -> String {
    format!("node {node} has stopped reporting, so its pods cannot end and may still be running")
}

/// The pods that must go from one node, or from any.
async fn tenants(cluster: &Cluster, node: Option<&str>) -> Answer<Vec<Value>> {
    let fields = node.map(|node| format!("spec.nodeName={node}")).unwrap_or_default();
    let mut all = cluster.api.list(&resource("v1", "pods", None), "", &fields).await?;
    all.retain(pods::must_go);
    Ok(all)
}

async fn budgets(cluster: &Cluster, namespace: Option<&str>) -> Answer<Vec<Value>> {
    cluster.api.list(&resource("policy/v1", "poddisruptionbudgets", namespace), "", "").await
}

fn summary(obstacles: &[String]) -> String {
    let named = obstacles[..obstacles.len().min(NAMED)].join("; ");
    match obstacles.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named}; and {more} more"),
    }
}

/// Evicts what can be evicted now. While pods remain, that is a passing fault which says why they do.
pub async fn round(
    cluster: &Cluster,
    node: &NodeRef,
    policy: &DrainPolicy,
    log: &mut Vec<String>,
) -> Answer<()> {
    let Some(object) = nodes::named(cluster, &node.name).await? else {
        log.push(format!("node {} is gone, so there is nothing to drain", node.name));
        return Ok(());
    };
    if !nodes::is_same(node, &object) {
        log.push(format!("node {} is gone, and {NAME_TAKEN}", node.name));
        return Ok(());
    }
    if !is_cordoned(&object) {
        return Err(Fault::last(format!("node {} is not cordoned, so evicted pods could return", node.name)));
    }
    if is_unreachable(&object) && policy.skip_unreachable {
        log.push(format!("node {} has stopped reporting, so its drain is skipped", node.name));
        return Ok(());
    }
    let mut tenants = tenants(cluster, Some(&node.name)).await?;
    if tenants.is_empty() {
        log.push(format!("node {} is empty", node.name));
        return Ok(());
    }
    let losses: Vec<_> = tenants.iter().flat_map(|pod| pods::losses(pod, policy)).collect();
    if !losses.is_empty() {
        let fault = Fault::last(summary(&losses));
        log.extend(losses);
        return Err(fault);
    }
    // Evicting our own pod ends this process, so it waits until it is the only one.
    if let ([_, _, ..], Some((own_namespace, own_name))) = (&tenants[..], &cluster.own_pod) {
        tenants.retain(|pod| namespace(pod) != own_namespace || name(pod) != own_name);
    }
    let mut obstacles = Vec::from_iter(is_unreachable(&object).then(|| unreachable(&node.name)));
    let mut leaving = Vec::new();
    for pod in &tenants {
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
    Err(Fault::new(Kind::Passing, summary(&obstacles)))
}

/// Asks for one eviction, and gives the reason if it is refused for now.
async fn evict(cluster: &Cluster, pod: &Value, log: &mut Vec<String>) -> Answer<Option<String>> {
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
    let request = cluster.api.create(&collection, name(pod), "eviction", &eviction);
    let Err(fault) = cluster.write(&collection, name(pod), request).await else {
        log.push(format!("evicted {}", title(pod)));
        return Ok(None);
    };
    if let Some(cause) = fault.cause("DisruptionBudget") {
        return Ok(Some(format!("{} cannot be evicted: {}", title(pod), cause.replacen("The ", "the ", 1))));
    }
    let error = format!("{}: {}", title(pod), fault.error);
    match fault.code() {
        Some(404) => Ok(None),
        Some(500) if fault.error.contains("more than one PodDisruptionBudget") => {
            let budgets = budgets(cluster, Some(namespace(pod))).await?;
            Err(Fault::last(pods::refusal(pod, &budgets).unwrap_or(error)))
        }
        Some(403) if fault.cause("NamespaceTerminating").is_some() => Ok(None),
        // These may be about this pod alone, so the others are still asked.
        Some(409 | 500) => Ok(Some(error)),
        Some(429) if fault.retry_after().is_zero() => Ok(Some(error)),
        _ => Err(Fault { error, ..fault }),
    }
}

/// One line for each thing that would block a drain of these nodes. It changes nothing.
pub async fn blockers(cluster: &Cluster, names: &[String], policy: &DrainPolicy) -> Answer<Vec<String>> {
    let budgets = budgets(cluster, None).await?;
    let mut all = Vec::new();
    if names.len() > LISTED_APART {
        all = tenants(cluster, None).await?;
    } else {
        for name in names {
            all.extend(tenants(cluster, Some(name)).await?);
        }
    }
    all.sort_by(|a, b| host(a).cmp(host(b)));
    let mut lines = Vec::new();
    for name in names {
        let from = all.partition_point(|pod| host(pod) < name.as_str());
        let tenants = &all[from..all.partition_point(|pod| host(pod) <= name.as_str())];
        match nodes::look(cluster, &NodeRef { name: name.clone(), uid: None }, is_unreachable).await? {
            None => continue,
            Some(true) if policy.skip_unreachable => continue,
            Some(true) if !tenants.is_empty() => lines.push(unreachable(name)),
            Some(_) => {}
        }
        for pod in tenants {
            // A finalizer on a running pod is ordinary: every Job's pod has one.
            let held = pods::finalizers(pod).filter(|_| is_terminating(pod));
            let found = pods::losses(pod, policy).into_iter().chain(pods::refusal(pod, &budgets)).chain(held);
            lines.extend(found.map(|obstacle| format!("node {name}: {obstacle}")));
        }
    }
    Ok(lines)
}

fn host(pod: &Value) -> &str {
    text(pod, "/spec/nodeName")
}
