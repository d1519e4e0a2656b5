//! What each pod means for a drain.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use rollbook_workflows::kubernetes::DrainPolicy;

use super::object::{is_ready, is_terminating, items, name, namespace, text};
use crate::prelude::*;

/// Such as `pod shop/web-1`.
pub fn title(pod: &Value) -> String {
    format!("pod {}/{}", namespace(pod), name(pod))
}

fn controller(pod: &Value) -> Option<&Value> {
    items(pod, "/metadata/ownerReferences").iter().find(|owner| owner["controller"] == true)
}

/// The UID of the pod's controller, if it has one.
pub fn controller_uid(pod: &Value) -> Option<&str> {
    controller(pod)?["uid"].as_str()
}

/// True if the pod's controller may put its successor on the same node, although that is cordoned.
pub fn tolerates_cordon(pod: &Value) -> bool {
    let tolerates = |it: &Value| {
        matches!(text(it, "/key"), "" | "node.kubernetes.io/unschedulable")
            && matches!(text(it, "/effect"), "" | "NoSchedule")
    };
    controller(pod).is_some() && items(pod, "/spec/tolerations").iter().any(tolerates)
}

/// Whether a drain must see this pod gone. DaemonSet, mirror and finished pods may stay. But an evicted pod reaches its
/// last phase before its volumes are unmounted, so it counts until it is deleted.
pub fn needs_eviction(pod: &Value) -> bool {
    (is_terminating(pod) || !matches!(text(pod, "/status/phase"), "Succeeded" | "Failed"))
        && pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
        && controller(pod).is_none_or(|owner| owner["kind"] != "DaemonSet")
}

/// Describes what an eviction would destroy without the policy's permission.
pub fn losses(pod: &Value, policy: &DrainPolicy) -> Vec<String> {
    let mut losses = Vec::new();
    if is_terminating(pod) {
        return losses;
    }
    if controller(pod).is_none() && !policy.unowned.has(namespace(pod)) {
        losses.push(format!("{} has no controller to bring it back", title(pod)));
    }
    let scratch = items(pod, "/spec/volumes").iter().filter(|volume| !volume["emptyDir"].is_null());
    let scratch: Vec<_> = scratch.map(|volume| text(volume, "/name")).collect();
    if !scratch.is_empty() && !policy.empty_dir.has(namespace(pod)) {
        losses.push(format!("{} would lose its emptyDir data ({})", title(pod), scratch.join(", ")));
    }
    losses
}

/// Names the finalizers that hold a pod, if any do.
pub fn finalizers(pod: &Value) -> Option<String> {
    let names: Vec<_> = items(pod, "/metadata/finalizers").iter().filter_map(Value::as_str).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!("{} is held by the finalizer {}", title(pod), names.join(" and ")))
}

/// Why the disruption budgets, as they stand, would refuse the pod's eviction.
pub fn refusal(pod: &Value, budgets: &[Value]) -> Option<String> {
    if is_terminating(pod) || text(pod, "/status/phase") == "Pending" {
        return None;
    }
    let labels = BTreeMap::<String, String>::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
    let covers = |budget: &&Value| {
        let selector = LabelSelector::deserialize(&budget["spec"]["selector"]).ok();
        let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
        namespace(budget) == namespace(pod) && selector.is_some_and(|selector| selector.matches(&labels))
    };
    let covering: Vec<_> = budgets.iter().filter(covers).collect();
    let (title, names) =
        (title(pod), Vec::from_iter(covering.iter().map(|budget| name(budget))).join(" and "));
    match covering[..] {
        [] => None,
        [budget] if allows(budget, pod) => None,
        [_] => Some(format!("{title} is under the disruption budget {names}, which allows no disruption")),
        _ => Some(format!(
            "{title} cannot be evicted while it is under more than one disruption budget: {names}"
        )),
    }
}

fn allows(budget: &Value, pod: &Value) -> bool {
    let [allowed, healthy, desired] = ["disruptionsAllowed", "currentHealthy", "desiredHealthy"]
        .map(|field| budget["status"][field].as_i64().unwrap_or_default());
    let spares_unready =
        budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || (healthy >= desired && desired > 0);
    allowed > 0 || (!is_ready(pod) && spares_unready)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(ready: &str) -> Value {
        json!({
            "metadata": {"namespace": "shop", "name": "web-1", "labels": {"app": "web"}},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    fn spent(namespace: &str, selector: Value) -> [Value; 1] {
        [json!({
            "metadata": {"namespace": namespace, "name": "web"},
            "spec": {"selector": selector},
            "status": {"disruptionsAllowed": 0, "currentHealthy": 2, "desiredHealthy": 2},
        })]
    }

    #[test]
    fn an_empty_selector_covers_its_namespace_and_a_missing_one_covers_nothing() {
        assert!(refusal(&pod("True"), &spent("shop", json!({}))).is_some());
        assert_eq!(refusal(&pod("True"), &spent("other", json!({}))), None);
        assert_eq!(refusal(&pod("True"), &spent("shop", Value::Null)), None);
    }

    #[test]
    fn an_unready_pod_may_go_while_enough_others_are_healthy() {
        let budgets = spent("shop", json!({"matchLabels": {"app": "web"}}));
        assert!(refusal(&pod("True"), &budgets).is_some());
        assert_eq!(refusal(&pod("False"), &budgets), None);
    }
}
