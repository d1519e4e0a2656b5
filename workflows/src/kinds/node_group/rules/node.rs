//! A Node as the rules see it, and the patch that takes it from one state to another.

use serde::de::DeserializeOwned;
use serde_json::Map;

use crate::{kubernetes::Taint, prelude::*};

pub type Strings = BTreeMap<String, String>;

pub const GROUP_LABEL: &str = "node.deckhouse.io/group";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeState {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Time,
    pub labels: Strings,
    pub annotations: Strings,
    pub taints: Vec<Taint>,
    pub is_cordoned: bool,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub addresses: Vec<String>,
    /// What is allocatable, as quantities.
    pub cpu: String,
    pub memory: String,
}

/// Reads the value at a JSON pointer, or else the default, because the API server leaves out empty values.
pub fn part<T: DeserializeOwned + Default>(object: &Value, pointer: &str) -> T {
    object.pointer(pointer).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

impl NodeState {
    pub fn read(object: &Value) -> Self {
        let list = |pointer| object.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        Self {
            name: part(object, "/metadata/name"),
            uid: part(object, "/metadata/uid"),
            version: part(object, "/metadata/resourceVersion"),
            created: part(object, "/metadata/creationTimestamp"),
            labels: part(object, "/metadata/labels"),
            annotations: part(object, "/metadata/annotations"),
            taints: part(object, "/spec/taints"),
            is_cordoned: part(object, "/spec/unschedulable"),
            is_ready: list("/status/conditions").any(|it| it["type"] == "Ready" && it["status"] == "True"),
            is_terminating: object.pointer("/metadata/deletionTimestamp").is_some_and(Value::is_string),
            addresses: list("/status/addresses").map(|it| part(it, "/address")).collect(),
            cpu: part(object, "/status/allocatable/cpu"),
            memory: part(object, "/status/allocatable/memory"),
        }
    }

    pub fn has(&self, annotation: &str) -> bool {
        self.annotations.contains_key(annotation)
    }

    pub fn set(&mut self, annotation: &str, value: &str) {
        self.annotations.insert(annotation.into(), value.into());
    }

    /// Removes an annotation, and returns whether the node had it.
    pub fn unset(&mut self, annotation: &str) -> bool {
        self.annotations.remove(annotation).is_some()
    }

    /// The merge patch that turns this node into `next`, if they differ.
    pub fn patch(&self, next: &Self) -> Option<Value> {
        let differences = |before: &Strings, after: &Strings| -> Map<String, Value> {
            let keys = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
            keys.map(|key| (key.clone(), json!(after.get(key)))).collect()
        };
        let mut patch = json!({});
        for (field, before, after) in
            [("labels", &self.labels, &next.labels), ("annotations", &self.annotations, &next.annotations)]
        {
            if before != after {
                patch["metadata"][field] = differences(before, after).into();
            }
        }
        if !are_same(&self.taints, &next.taints) {
            patch["spec"]["taints"] = json!(next.taints);
        }
        if self.is_cordoned != next.is_cordoned {
            patch["spec"]["unschedulable"] = next.is_cordoned.into();
        }
        (patch != json!({})).then_some(patch)
    }
}

/// Whether two lists hold the same taints, in any order.
pub fn are_same(some: &[Taint], others: &[Taint]) -> bool {
    some.len() == others.len() && some.iter().all(|taint| others.contains(taint))
}
