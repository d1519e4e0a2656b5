//! Nodes: as members, their health, and their cordons.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_workflows::{
    kubernetes::{NodeRef, Resource},
    members::Member,
};
use serde_json::{Value, json};

use super::{
    api::resource,
    cache::Objects,
    cluster::Cluster,
    fault::{Answer, Fault, Kind},
    object::{is_cordoned, is_ready, is_terminating, items, name, readiness, text, uid},
};

/// The annotation that names the run whose cordon a node has.
const OWNER: &str = "rollbook/cordoned-by";

const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

fn nodes() -> Resource {
    resource("v1", "nodes", None)
}

pub fn is_same(node: &NodeRef, object: &Value) -> bool {
    node.uid.as_ref().is_none_or(|wanted| wanted == uid(object))
}

fn is_owned(object: &Value, owner: &str) -> bool {
    object["metadata"]["annotations"][OWNER] == owner
}

/// Whichever node has this name now.
pub async fn named(cluster: &Cluster, name: &str) -> Answer<Option<Value>> {
    cluster.api.get(&nodes(), name).await
}

/// The node as it is now, unless it is gone or another has its name.
async fn fetch(cluster: &Cluster, node: &NodeRef) -> Answer<Option<Value>> {
    Ok(named(cluster, &node.name).await?.filter(|object| is_same(node, object)))
}

/// Like [`fetch`], but from the watched list.
pub async fn look<T>(cluster: &Cluster, node: &NodeRef, look: impl FnOnce(&Value) -> T) -> Answer<Option<T>> {
    let key = (String::new(), node.name.clone());
    cluster.watched(&nodes(), "", |all| all.get(&key).filter(|object| is_same(node, object)).map(look)).await
}

pub async fn list(cluster: &Cluster, selector: &str) -> Answer<Vec<Member>> {
    let own = cluster.own_node().await?;
    let members = |all: &Objects| all.values().map(|node| member(node, &cluster.uid, &own)).collect();
    cluster.watched(&nodes(), selector, members).await
}

fn member(node: &Value, cluster: &str, own: &str) -> Member {
    let labels = node["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    let address = ["InternalIP", "ExternalIP", "Hostname"]
        .iter()
        .find_map(|kind| items(node, "/status/addresses").iter().find(|address| address["type"] == *kind));
    let is_control_plane = CONTROL_PLANE.iter().any(|label| labels.contains_key(*label));
    let texts = [
        ("cluster", cluster),
        ("uid", uid(node)),
        ("created", text(node, "/metadata/creationTimestamp")),
        ("zone", text(node, "/metadata/labels/topology.kubernetes.io~1zone")),
        ("address", address.map_or("", |address| text(address, "/address"))),
        ("provider_id", text(node, "/spec/providerID")),
        ("control_plane", &is_control_plane.to_string()),
        ("own", &(name(node) == own).to_string()),
    ];
    let mut fields: BTreeMap<String, Value> = texts.map(|(field, text)| (field.into(), text.into())).into();
    fields.insert("labels".into(), labels.into());
    Member { id: name(node).into(), fields }
}

/// Without an owner, anyone's cordon is passed over.
pub async fn in_service(cluster: &Cluster, node: &NodeRef, owner: Option<&str>) -> Answer<()> {
    let flaw = look(cluster, node, |object| match readiness(object) {
        "True" if is_cordoned(object) && owner.is_some_and(|owner| !is_owned(object, owner)) => {
            Some("is cordoned, and not by this run")
        }
        "True" => None,
        "Unknown" => Some("has stopped reporting"),
        _ => Some("is not Ready"),
    });
    match flaw.await?.unwrap_or(Some("is gone")) {
        Some(flaw) => Err(Fault::last(format!("node {} {flaw}", node.name))),
        None => Ok(()),
    }
}

pub async fn replaced(
    cluster: &Cluster,
    node: &NodeRef,
    selector: &str,
    known: &BTreeSet<String>,
    wanted: usize,
) -> Answer<()> {
    if look(cluster, node, is_ready).await? == Some(true) {
        return Err(Fault::last(format!("node {} is still Ready", node.name)));
    }
    let counts = |new: &&Value| {
        !known.contains(uid(new)) && is_ready(new) && !is_cordoned(new) && !is_terminating(new)
    };
    match cluster.watched(&nodes(), selector, |all| all.values().filter(counts).count()).await? {
        come if come >= wanted => Ok(()),
        come => Err(Fault::last(format!(
            "node {} has no replacement yet: {come} of {wanted} new nodes are Ready",
            node.name
        ))),
    }
}

/// Gives what to print.
pub async fn cordon(cluster: &Cluster, node: &NodeRef, owner: &str, may_be_absent: bool) -> Answer<String> {
    match fetch(cluster, node).await? {
        None if may_be_absent => unchanged(cluster, node, "is not there").await,
        None => Err(Fault::last(format!("node {} is gone", node.name))),
        Some(object) if !is_cordoned(&object) => mark(cluster, &object, Some(owner)).await,
        Some(object) if is_owned(&object, owner) => unchanged(cluster, node, "").await,
        Some(_) => unchanged(cluster, node, "was cordoned already, and not by this run").await,
    }
}

/// Gives what to print.
pub async fn uncordon(cluster: &Cluster, node: &NodeRef, owner: &str) -> Answer<String> {
    match fetch(cluster, node).await? {
        None => unchanged(cluster, node, "is gone").await,
        Some(object) if is_owned(&object, owner) => mark(cluster, &object, None).await,
        Some(object) if is_cordoned(&object) => {
            unchanged(cluster, node, "stays cordoned, because this run did not cordon it").await
        }
        Some(_) => unchanged(cluster, node, "").await,
    }
}

/// Counts as a write all the same, since an earlier attempt may have been one.
async fn unchanged(cluster: &Cluster, node: &NodeRef, remark: &str) -> Answer<String> {
    cluster.write(&nodes(), &node.name, async { Ok(()) }).await?;
    Ok(if remark.is_empty() { String::new() } else { format!("node {} {remark}", node.name) })
}

/// Sets or lifts the cordon together with its mark, and only on the node exactly as it was read.
async fn mark(cluster: &Cluster, object: &Value, owner: Option<&str>) -> Answer<String> {
    let patch = json!({
        "metadata": {
            "uid": uid(object),
            "resourceVersion": text(object, "/metadata/resourceVersion"),
            "annotations": {OWNER: owner},
        },
        "spec": {"unschedulable": owner.map(|_| true)},
    });
    match cluster.patch(&nodes(), name(object), None, &patch).await {
        Err(fault) if matches!(fault.code(), Some(404 | 409)) => Err(Fault { kind: Kind::Passing, ..fault }),
        other => other.map(|()| String::new()),
    }
}
