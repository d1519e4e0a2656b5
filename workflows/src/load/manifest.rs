//! Files of Kubernetes resources, as kubectl takes and prints them: in any order, and perhaps in a `List`.

use crate::prelude::*;

/// The documents, with the items of each `List` in its place.
pub fn without_lists(documents: Vec<Node>) -> Vec<Node> {
    let items = |document: &Node| {
        document.get("apiVersion").and(document.get("kind"))?.text().filter(|kind| kind.ends_with("List"))?;
        Some(document.get("items")?.items()?.to_vec())
    };
    documents.into_iter().flat_map(|document| items(&document).unwrap_or_else(|| vec![document])).collect()
}

/// True if the document cannot run by itself, and is there for another.
pub fn is_supporting(document: &Node) -> bool {
    supporting_label(document).is_some() || document.get("kind").and_then(Node::text) == Some("provider")
}

/// What tells an `InstanceGroup` or a `NodeGroup` from the others in its file.
pub fn group_label(document: &Node) -> Option<String> {
    let (kind, name) = kind_and_name(document)?;
    let namespace = document.get("metadata")?.get("namespace").and_then(Node::text);
    match kind {
        "InstanceGroup" => Some(format!("{kind}/{}/{name}", namespace.unwrap_or("default"))),
        "NodeGroup" => Some(format!("{kind}/{name}")),
        _ => None,
    }
}

/// The name by which a group finds its instance class, its ConfigMap or its Namespace: `KIND/NAME`.
pub fn supporting_label(document: &Node) -> Option<String> {
    let (kind, name) = kind_and_name(document)?;
    (matches!(kind, "ConfigMap" | "Namespace") || is_instance_class(document))
        .then(|| format!("{kind}/{name}"))
}

pub fn is_instance_class(document: &Node) -> bool {
    let field = |name| document.get(name).and_then(Node::text).unwrap_or_default();
    field("apiVersion").starts_with("deckhouse.io/") && field("kind").ends_with("InstanceClass")
}

fn kind_and_name(document: &Node) -> Option<(&str, &str)> {
    Some((document.get("kind")?.text()?, document.get("metadata")?.get("name")?.text()?))
}
