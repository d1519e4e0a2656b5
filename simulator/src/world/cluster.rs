//! A Kubernetes cluster with one pool of nodes, an autoscaler, and Deckhouse's agent on each node.

use rollbook_workflows::kubernetes::{NodeRef, Resource, Selection};
use serde_json::json;

use super::{Impact, World, printed};
use crate::prelude::*;

pub const UID: &str = "simulated-cluster";
const NODES: &str = "nodes";
const GROUP_LABEL: &str = "node.deckhouse.io/group";
const WANTED_CHECKSUM: &str = "rollbook/configuration-checksum";
const CHECKSUM: &str = "node.deckhouse.io/configuration-checksum";
const WAITING: &str = "update.node.deckhouse.io/waiting-for-approval";
const APPROVED: &str = "update.node.deckhouse.io/approved";
const REQUIRED: &str = "update.node.deckhouse.io/disruption-required";
const PERMITTED: &str = "update.node.deckhouse.io/disruption-approved";

#[derive(Clone, Default)]
pub struct Cluster {
    nodes: BTreeMap<String, Node>,
    /// All other objects, by their type's plural and their name.
    objects: BTreeMap<(String, String), Value>,
    /// How many nodes have ever joined.
    joined: usize,
}

#[derive(Clone)]
struct Node {
    /// The node's metadata and spec.
    object: Value,
    version: u64,
    /// The run that cordoned the node.
    cordoned_by: Option<String>,
    /// True if the node's agent needs a disruption to apply a new configuration.
    is_stale: bool,
}

impl Node {
    fn text(&self, field: &str) -> &str {
        self.object["metadata"][field].as_str().unwrap_or_default()
    }

    fn has(&self, annotation: &str) -> bool {
        !self.object["metadata"]["annotations"][annotation].is_null()
    }

    fn is_cordoned(&self) -> bool {
        self.object["spec"]["unschedulable"] == true
    }

    fn cordon(&mut self, owner: Option<&str>) {
        self.object["spec"]["unschedulable"] = owner.is_some().into();
        self.cordoned_by = owner.map(str::to_owned);
        self.version += 1;
    }

    /// Lets the node's agent react to a patch. Returns true if the agent takes the node down.
    fn react(&mut self) -> bool {
        self.version += 1;
        let disrupts = self.is_stale && self.has(PERMITTED);
        self.is_stale &= !disrupts;
        let asks = if self.has(APPROVED) { REQUIRED } else { WAITING };
        let annotations = &mut self.object["metadata"]["annotations"];
        match annotations.get(WANTED_CHECKSUM).cloned() {
            None => {}
            Some(_) if self.is_stale => annotations[asks] = "".into(),
            Some(wanted) => annotations[CHECKSUM] = wanted,
        }
        disrupts
    }
}

impl Cluster {
    pub fn join(&mut self, name: &str, group: Option<&str>, created: Time, is_stale: bool) {
        self.joined += 1;
        let labels = group.map_or(json!({}), |group| json!({GROUP_LABEL: group}));
        let uid = format!("uid-{}", self.joined);
        let metadata = json!({"name": name, "uid": uid, "creationTimestamp": created, "labels": labels, "annotations": {}});
        let object = json!({"metadata": metadata, "spec": {}});
        self.nodes.insert(name.to_owned(), Node { object, version: 1, cordoned_by: None, is_stale });
    }

    /// Adds a new node, and returns its name.
    pub fn grow(&mut self, now: Time) -> String {
        let name = format!("node-{}", self.joined + 1);
        self.join(&name, None, now, false);
        name
    }

    /// Removes a node, and returns true if it existed.
    pub fn lose(&mut self, name: &str) -> bool {
        self.nodes.remove(name).is_some()
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.nodes.keys()
    }

    pub fn is_cordoned(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(Node::is_cordoned)
    }

    /// Lifts a cordon, as a person would.
    pub fn uncordon(&mut self, name: &str) {
        self.nodes.get_mut(name).into_iter().for_each(|node| node.cordon(None));
    }

    fn find(&self, node: &NodeRef) -> Option<&Node> {
        let found = self.nodes.get(&node.name)?;
        node.uid.as_ref().is_none_or(|uid| uid == found.text("uid")).then_some(found)
    }
}

/// The node that a patch takes out of service, if it does.
pub fn disrupted_node(operation: &KubernetesOperation) -> Option<&str> {
    let KubernetesOperation::Patch { name, patch, .. } = operation else { return None };
    let permits = patch["metadata"]["annotations"][PERMITTED].is_string();
    (permits || patch["spec"]["unschedulable"] == true).then_some(name)
}

impl World {
    /// Adds a node that is due to be replaced or, as one of a node group, to be updated.
    pub fn add_node(&mut self, name: &str, group: Option<&str>) {
        self.cluster.join(name, group, Time::default(), group.is_some());
    }

    /// The nodes that are cordoned, or have an update to begin or to finish.
    pub fn unsettled_nodes(&self) -> impl Iterator<Item = &String> {
        let is_unsettled = |node: &Node| node.is_cordoned() || node.is_stale || node.has(APPROVED);
        self.cluster.nodes.iter().filter(move |(_, node)| is_unsettled(node)).map(|(name, _)| name)
    }

    /// Approves a node's disruption, as a person would.
    pub(crate) fn permit(&mut self, name: &str, impact: Impact, now: Time) {
        self.patch_node(name, &json!({"metadata": {"annotations": {PERMITTED: ""}}}), impact, now);
    }

    /// Terminates a node's machine. Returns the name of the replacement that the autoscaler makes.
    pub(super) fn terminate(&mut self, name: &str, recovery: Period, now: Time) -> Option<String> {
        let successor = self.cluster.lose(name).then(|| self.cluster.grow(now))?;
        self.back_at.extend([name.to_owned(), successor.clone()].map(|name| (name, now + recovery)));
        self.unhealthy.remove(name);
        self.gone.insert(name.to_owned());
        Some(successor)
    }

    pub(super) fn node(&self, name: &str) -> Option<Member> {
        self.cluster.nodes.get(name).map(|node| self.member(node))
    }

    pub(super) fn operate(&mut self, operation: &KubernetesOperation, impact: Impact, now: Time) -> Outcome {
        let verdict = |name: &str, health_error: Option<&str>| {
            health_error
                .map_or(printed(""), |health_error| Outcome::failed(format!("node {name}: {health_error}")))
        };
        match operation {
            KubernetesOperation::Nodes(_) => {
                Outcome::Listed(self.cluster.nodes.values().map(|it| self.member(it)).collect())
            }
            KubernetesOperation::Objects(_, Selection::Name(_)) => Outcome::Objects(UID.into(), Vec::new()),
            KubernetesOperation::Objects(resource, Selection::Labels(selector)) => {
                Outcome::Objects(UID.into(), self.objects(resource, selector, now))
            }
            KubernetesOperation::Ready(node) => verdict(&node.name, self.health_error(&node.name, now)),
            KubernetesOperation::InService { node, owner } => {
                let is_anothers = |it: &Node| it.is_cordoned() && it.cordoned_by.as_ref() != Some(owner);
                let cordon = self.cluster.find(node).is_some_and(is_anothers).then_some("it is cordoned");
                verdict(&node.name, self.health_error(&node.name, now).or(cordon))
            }
            KubernetesOperation::Replaced { node, known, wanted, .. } => {
                let has_come = |(name, new): &(&String, &Node)| {
                    !known.contains(new.text("uid"))
                        && self.health_error(name, now).is_none()
                        && !new.is_cordoned()
                };
                let is_replaced = self.health_error(&node.name, now).is_some()
                    && self.cluster.nodes.iter().filter(has_come).count() >= *wanted;
                verdict(&node.name, (!is_replaced).then_some("it has no replacement yet"))
            }
            KubernetesOperation::Cordon { node, owner, may_be_absent } => {
                if !may_be_absent && self.is_gone(&node.name) {
                    return verdict(&node.name, Some("it is gone"));
                }
                let open = self.cluster.nodes.get_mut(&node.name).filter(|found| !found.is_cordoned());
                open.into_iter().for_each(|found| found.cordon(Some(owner)));
                printed("")
            }
            KubernetesOperation::Uncordon { node, owner, is_doomed: false } => {
                if self.cluster.find(node).is_some_and(|found| found.cordoned_by.as_ref() == Some(owner)) {
                    self.cluster.uncordon(&node.name);
                }
                printed("")
            }
            KubernetesOperation::Patch { resource, name, patch, .. } if resource.plural == NODES => {
                self.patch_node(name, patch, impact, now)
            }
            KubernetesOperation::Apply(resource, object) => {
                let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
                self.cluster.objects.insert((resource.plural.clone(), name), object.clone());
                printed("")
            }
            KubernetesOperation::Delete(resource, name) => {
                self.cluster.nodes.retain(|node, _| resource.plural != NODES || node != name);
                self.cluster.objects.remove(&(resource.plural.clone(), name.clone()));
                printed("")
            }
            _ => printed(""),
        }
    }

    fn patch_node(&mut self, name: &str, patch: &Value, impact: Impact, now: Time) -> Outcome {
        let output = Output::default();
        let refuse = |code| Outcome::Failed { error: format!("status {code}"), code: Some(code), output };
        let Some(node) = self.cluster.nodes.get_mut(name) else { return refuse(404) };
        if patch["metadata"]["resourceVersion"].as_str().is_some_and(|it| it != node.version.to_string()) {
            return refuse(409);
        }
        merge(&mut node.object, patch);
        if node.react() {
            self.restart(name, impact, now);
        }
        printed("")
    }

    fn member(&self, node: &Node) -> Member {
        let provider_id = format!("aws:///made-up/i-{}", node.text("name"));
        let own = [
            ("cluster", UID),
            ("provider_id", provider_id.as_str()),
            ("uid", node.text("uid")),
            ("created", node.text("creationTimestamp")),
            ("control_plane", "false"),
            ("own", "false"),
        ];
        let mut fields = self.fields.clone();
        fields.extend(own.map(|(field, text)| (field.to_owned(), text.into())));
        Member { id: node.text("name").to_owned(), fields }
    }

    /// A selector is one label, with or without its value.
    fn objects(&self, resource: &Resource, selector: &str, now: Time) -> Vec<Value> {
        let is_selected = |object: &Value| match selector.split_once('=') {
            Some((label, value)) => object["metadata"]["labels"][label] == value,
            None => selector.is_empty() || !object["metadata"]["labels"][selector].is_null(),
        };
        if resource.plural != NODES {
            let of_type = self.cluster.objects.iter().filter(|((plural, _), _)| *plural == resource.plural);
            return of_type.map(|(_, object)| object).filter(|it| is_selected(it)).cloned().collect();
        }
        let whole = |(name, node): (&String, &Node)| {
            let (mut object, ready) =
                (node.object.clone(), self.health_error(name, now).map_or("True", |_| "False"));
            object["metadata"]["resourceVersion"] = node.version.to_string().into();
            object["status"] = json!({
                "conditions": [{"type": "Ready", "status": ready}],
                "allocatable": {"cpu": "4", "memory": "8Gi"},
            });
            object
        };
        self.cluster.nodes.iter().filter(|(_, node)| is_selected(&node.object)).map(whole).collect()
    }
}

/// A JSON merge patch.
fn merge(object: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (object.as_object_mut(), patch.as_object()) else {
        return object.clone_from(patch);
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.remove(name);
        } else {
            merge(fields.entry(name).or_insert(json!({})), change);
        }
    }
}
