//! Nodes: as members, their health, and their cordons.

use rollbook_workflows::kubernetes::{NAME_TAKEN, NodeRef, Resource, Selection};

use super::{
    api::resource,
    cache::Objects,
    cluster::Cluster,
    error::{KubeError, Result},
    object::{is_cordoned, is_ready, is_terminating, items, name, readiness, text, uid},
};
use crate::prelude::*;

/// The annotation that names the run which cordoned a node.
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
pub async fn named(cluster: &Cluster, name: &str) -> Result<Option<Value>> {
    cluster.api.get(&nodes(), name).await
}

/// Returns a line for the step's output if another node has taken this one's name.
pub async fn successor(cluster: &Cluster, node: &NodeRef) -> Result<Option<String>> {
    let other = named(cluster, &node.name).await?.filter(|object| !is_same(node, object));
    Ok(other.map(|_| format!("node {} is gone, and {NAME_TAKEN}", node.name)))
}

/// Reads the node from the API server. Returns `None` if it is gone, or another node has taken its name.
async fn fetch(cluster: &Cluster, node: &NodeRef) -> Result<Option<Value>> {
    Ok(named(cluster, &node.name).await?.filter(|object| is_same(node, object)))
}

/// Like [`fetch`], but from the watched list.
pub async fn with_cached<T>(
    cluster: &Cluster,
    node: &NodeRef,
    read: impl FnOnce(&Value) -> T,
) -> Result<Option<T>> {
    let key = (String::new(), node.name.clone());
    cluster
        .watched(&nodes(), Selection::Labels(String::new()), |all| {
            all.get(&key).filter(|object| is_same(node, object)).map(read)
        })
        .await
}

pub async fn list(cluster: &Cluster, selector: &str) -> Result<Vec<Member>> {
    let own = cluster.own_node().await?;
    let members = |all: &Objects| all.values().map(|node| member(node, &cluster.uid, &own)).collect();
    cluster.watched(&nodes(), Selection::Labels(selector.into()), members).await
}

fn member(node: &Value, cluster: &str, own: &str) -> Member {
    let labels = node["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    let of_kind = |kind| items(node, "/status/addresses").iter().find(|address| address["type"] == kind);
    let address = ["InternalIP", "ExternalIP", "Hostname"].into_iter().find_map(of_kind);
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

/// Fails unless the node is Ready and is cordoned by nobody but `owner`. Without an owner, cordons are
/// ignored.
pub async fn in_service(cluster: &Cluster, node: &NodeRef, owner: Option<&str>) -> Result<()> {
    let problem = with_cached(cluster, node, |object| match readiness(object) {
        "True" if is_cordoned(object) && owner.is_some_and(|owner| !is_owned(object, owner)) => {
            Some("is cordoned, and not by this run")
        }
        "True" => None,
        "Unknown" => Some("has stopped reporting"),
        _ => Some("is not Ready"),
    });
    match problem.await?.unwrap_or(Some("is gone")) {
        Some(problem) => Err(format!("node {} {problem}", node.name).into()),
        None => Ok(()),
    }
}

pub async fn replaced(
    cluster: &Cluster,
    node: &NodeRef,
    selector: &str,
    known: &BTreeSet<String>,
    wanted: usize,
) -> Result<()> {
    if with_cached(cluster, node, is_ready).await? == Some(true) {
        return Err(format!("node {} is still Ready", node.name).into());
    }
    let counts = |new: &&Value| {
        !known.contains(uid(new)) && is_ready(new) && !is_cordoned(new) && !is_terminating(new)
    };
    let count = cluster
        .watched(&nodes(), Selection::Labels(selector.into()), |all| all.values().filter(counts).count())
        .await?;
    if count >= wanted {
        return Ok(());
    }
    Err(format!("node {} has no replacement yet: {count} of {wanted} new nodes are Ready", node.name).into())
}

/// Returns a line for the step's output, which may be empty.
pub async fn cordon(cluster: &Cluster, node: &NodeRef, owner: &str, may_be_absent: bool) -> Result<String> {
    match fetch(cluster, node).await? {
        None if may_be_absent => unchanged(cluster, node, "is not there"),
        None => Err(format!("node {} is gone", node.name).into()),
        Some(object) if !is_cordoned(&object) => set_cordon(cluster, &object, Some(owner)).await,
        Some(object) if is_owned(&object, owner) => unchanged(cluster, node, ""),
        Some(_) => unchanged(cluster, node, "was cordoned already, and not by this run"),
    }
}

/// Returns a line for the step's output, which may be empty.
pub async fn uncordon(cluster: &Cluster, node: &NodeRef, owner: &str) -> Result<String> {
    match fetch(cluster, node).await? {
        None => unchanged(cluster, node, "is gone"),
        Some(object) if is_owned(&object, owner) => set_cordon(cluster, &object, None).await,
        Some(object) if is_cordoned(&object) => {
            unchanged(cluster, node, "stays cordoned, because this run did not cordon it")
        }
        Some(_) => unchanged(cluster, node, ""),
    }
}

/// Invalidates the cached node although nothing is written, because an earlier attempt may have written it.
fn unchanged(cluster: &Cluster, node: &NodeRef, note: &str) -> Result<String> {
    cluster.invalidate(&nodes(), &node.name);
    Ok(if note.is_empty() { String::new() } else { format!("node {} {note}", node.name) })
}

/// Sets or lifts the cordon and its owner annotation, on condition that the node has not changed since it was
/// read.
async fn set_cordon(cluster: &Cluster, object: &Value, owner: Option<&str>) -> Result<String> {
    let patch = json!({
        "metadata": {
            "uid": uid(object),
            "resourceVersion": text(object, "/metadata/resourceVersion"),
            "annotations": {OWNER: owner},
        },
        "spec": {"unschedulable": owner.map(|_| true)},
    });
    cluster.patch(&nodes(), name(object), None, &patch).await.map_err(KubeError::retry_on_conflict)?;
    Ok(String::new())
}
