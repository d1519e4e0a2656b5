//! Reads the fields of objects. A field that is absent counts as empty.

use serde_json::Value;

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub fn namespace(object: &Value) -> &str {
    text(object, "/metadata/namespace")
}

pub fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

pub fn is_terminating(object: &Value) -> bool {
    !text(object, "/metadata/deletionTimestamp").is_empty()
}

/// The status of a node's or a pod's Ready condition: `True`, `False` or `Unknown`.
pub fn readiness(object: &Value) -> &str {
    let ready = items(object, "/status/conditions").iter().find(|condition| condition["type"] == "Ready");
    ready.map_or("", |condition| text(condition, "/status"))
}

pub fn is_ready(object: &Value) -> bool {
    readiness(object) == "True"
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}
