//! The names of Kubernetes resources that only support another.

use crate::syntax::yaml::Node;

pub fn is_deckhouse(node: &Node) -> bool {
    node.get("apiVersion").and_then(Node::text).is_some_and(|version| version.starts_with("deckhouse.io/"))
}

/// The name by which a group finds an instance class: `KIND/NAME`.
pub fn class_label(node: &Node) -> Option<String> {
    let kind =
        node.get("kind")?.text().filter(|kind| kind.ends_with("InstanceClass") && is_deckhouse(node))?;
    Some(format!("{kind}/{}", node.get("metadata")?.get("name")?.text()?))
}

/// The name by which a group finds a ConfigMap or a Namespace: `KIND/NAME`.
pub fn supporting_label(node: &Node) -> Option<String> {
    let kind = node.get("kind")?.text().filter(|kind| matches!(*kind, "ConfigMap" | "Namespace"))?;
    Some(format!("{kind}/{}", node.get("metadata")?.get("name")?.text()?))
}
