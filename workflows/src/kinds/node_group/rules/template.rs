//! The three-way merge of a node's labels, annotations and taints with its group's template.

use super::node::{NodeState, Strings, part};
use crate::{
    kinds::node_group::definition::{NodeTemplate, NodeType},
    kubernetes::Taint,
    prelude::*,
};

const HISTORY: &str = "node-manager.deckhouse.io/last-applied-node-template";
const UNINITIALIZED: &str = "node.deckhouse.io/uninitialized";
const MASTER_ROLE: &str = "node-role.kubernetes.io/master";
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
pub const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Applies the template to a node. A last-applied annotation that cannot be parsed counts as empty, so that it never
/// blocks the template.
pub fn apply(node: &mut NodeState, group: &str, node_type: NodeType, template: &NodeTemplate) {
    let last: Value =
        node.annotations.get(HISTORY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    node.labels = merge_map(&node.labels, &template.labels, &part(&last, "/labels"));
    node.labels.insert(format!("node-role.kubernetes.io/{group}"), String::new());
    node.labels.insert("node.deckhouse.io/type".into(), format!("{node_type:?}"));
    node.annotations = merge_map(&node.annotations, &template.annotations, &part(&last, "/annotations"));
    node.set(HISTORY, &json!(template).to_string());
    if node_type != NodeType::CloudEphemeral {
        node.set(NO_SCALE_DOWN, "true");
    }
    node.taints = merge_taints(&node.taints, &template.taints, &part::<Vec<_>>(&last, "/taints"));
    initialize(&mut node.taints, &template.taints);
    if group == "master" {
        node.labels.insert(CONTROL_PLANE_ROLE.into(), String::new());
        let has = |taints: &[Taint], key| taints.iter().any(|taint| taint.key == key);
        if !has(&node.taints, CONTROL_PLANE_ROLE) && !has(&template.taints, MASTER_ROLE) {
            node.taints.retain(|taint| taint.key != MASTER_ROLE);
        }
    }
}

pub fn merge_map(actual: &Strings, template: &Strings, last: &Strings) -> Strings {
    let others = actual.iter().filter(|(key, _)| !last.contains_key(*key));
    others.chain(template).map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn identity(taint: &Taint) -> (&str, &str) {
    (&taint.key, &taint.effect)
}

fn find<'a>(taints: &'a [Taint], wanted: &Taint) -> Option<&'a Taint> {
    taints.iter().find(|taint| identity(taint) == identity(wanted) && taint.value == wanted.value)
}

pub fn merge_taints(actual: &[Taint], template: &[Taint], last: &[Taint]) -> Vec<Taint> {
    let is_ours = |taint: &Taint| template.iter().chain(last).any(|own| identity(own) == identity(taint));
    let others = actual.iter().filter(|taint| !is_ours(taint));
    // A taint that the node already has keeps the time at which it was added.
    let ours = template.iter().map(|taint| find(actual, taint).unwrap_or(taint));
    let mut merged: Vec<Taint> = others.chain(ours).cloned().collect();
    merged.sort_by(|a, b| identity(a).cmp(&identity(b)));
    merged
}

/// Removes the `uninitialized` taint, so that pods can be scheduled, once the node has every taint of the template.
pub fn initialize(taints: &mut Vec<Taint>, template: &[Taint]) {
    if template.iter().all(|taint| find(taints, taint).is_some()) {
        taints.retain(|taint| taint.key != UNINITIALIZED);
    }
}
