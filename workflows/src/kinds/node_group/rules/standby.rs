//! Placeholder pods of a low priority, which make an autoscaler keep spare nodes.

use super::{ClusterChange, GROUP_LABEL, NodeState, ObjectChange, ObjectKind, configuration::digest, part};
use crate::{
    kinds::node_group::definition::{Cloud, NodeGroup},
    load::value::is_zero,
    prelude::*,
};

pub const LABEL: &str = "rollbook/standby";
const MANIFEST: &str = "rollbook/manifest";
const PRIORITY_CLASS: &str = "rollbook-standby";
/// Below every ordinary pod, and above the -10 under which the cluster autoscaler ignores a pod.
const PRIORITY: i32 = -1;
const ASSUMED_MILLICORES: u64 = 4000;
const ASSUMED_BYTES: u64 = 8 << 30;

#[derive(Debug, PartialEq)]
pub struct Placeholders {
    pub count: usize,
    pub cpu: String,
    pub memory: String,
}

/// A Kubernetes quantity, in thousandths.
pub fn thousandths(quantity: &str) -> Option<u64> {
    let suffix = quantity.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let power = |letter| "KMGTPE".find(letter).map(|index| index as i32 + 1);
    let (number, scale) = match suffix.as_bytes() {
        b"m" => (quantity.strip_suffix(suffix)?, 1.0),
        [letter] => {
            (quantity.strip_suffix(suffix)?, 1e3 * 1e3f64.powi(power(letter.to_ascii_uppercase() as char)?))
        }
        [letter, b'i'] => (quantity.strip_suffix(suffix)?, 1e3 * 1024f64.powi(power(*letter as char)?)),
        _ => (quantity, 1e3),
    };
    Some((number.parse::<f64>().ok()? * scale).round() as u64)
}

/// The placeholders that the group should have, if any. `held` is how many are ready now.
pub fn placeholders(cloud: &Cloud, nodes: &[NodeState], held: usize) -> Option<Placeholders> {
    let Cloud { standby, min_per_zone, max_per_zone, .. } = cloud;
    if is_zero(standby.count) || min_per_zone == max_per_zone {
        return None;
    }
    let most = max_per_zone * cloud.zones.len();
    let up = nodes.iter().filter(|node| node.is_ready && !node.is_cordoned).count();
    let size =
        |node: &NodeState| Some((node.created, thousandths(&node.cpu)?, thousandths(&node.memory)? / 1000));
    let newest = nodes.iter().filter_map(size).max();
    let (_, millicores, bytes) = newest.unwrap_or((Time::default(), ASSUMED_MILLICORES, ASSUMED_BYTES));
    let rate = u64::from(standby.rate);
    let cpu = millicores / 100 * rate;
    Some(Placeholders {
        count: standby.count.floor(most).min((most + held).saturating_sub(up)).max(1),
        cpu: if cpu.is_multiple_of(1000) { (cpu / 1000).to_string() } else { format!("{cpu}m") },
        memory: format!("{}Mi", (bytes * rate / 100) >> 20),
    })
}

/// How many placeholders are ready.
pub fn held(deployments: &[Value]) -> usize {
    deployments.iter().map(|deployment| part::<usize>(deployment, "/status/readyReplicas")).sum()
}

pub fn changes(
    def: &NodeGroup,
    cloud: &Cloud,
    wanted: Option<&Placeholders>,
    deployments: &[Value],
    classes: &[Value],
) -> Vec<ClusterChange> {
    let name = format!("standby-holder-{}", def.name);
    let present = deployments.iter().find(|it| it["metadata"]["name"] == *name);
    let Some(Placeholders { count, cpu, memory }) = wanted else {
        let delete = ClusterChange::new(ObjectKind::Deployment, &name, "delete it", ObjectChange::Delete);
        return if present.is_some() { vec![delete] } else { Vec::new() };
    };
    // A pod whose class does not exist is refused.
    if classes.is_empty() {
        let class = json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": PRIORITY_CLASS, "labels": {LABEL: ""}},
            "value": PRIORITY,
            "preemptionPolicy": "Never",
        });
        let apply = ObjectChange::Apply(class);
        return vec![ClusterChange::new(ObjectKind::PriorityClass, PRIORITY_CLASS, "create it", apply)];
    }
    let labels = json!({LABEL: def.name});
    let tolerations = def.template.taints.iter().map(
        |taint| json!({"key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect}),
    );
    let one_a_node =
        json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
    let pod = json!({
        "priorityClassName": PRIORITY_CLASS,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "nodeSelector": {GROUP_LABEL: def.name},
        "tolerations": tolerations.collect::<Vec<_>>(),
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [one_a_node]}},
        "containers": [{
            "name": "reserve",
            "image": cloud.standby.image,
            "resources": {"requests": {"cpu": cpu, "memory": memory}},
        }],
    });
    let manifest = digest(&pod);
    let is_as_wanted =
        |it: &Value| it["metadata"]["annotations"][MANIFEST] == *manifest && it["spec"]["replicas"] == *count;
    if present.is_some_and(is_as_wanted) {
        return Vec::new();
    }
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name,
            "namespace": cloud.standby.namespace,
            "labels": labels,
            "annotations": {MANIFEST: manifest},
        },
        "spec": {
            "replicas": count,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    let what = format!("keep {count} placeholders, each with {cpu} CPU and {memory}");
    vec![ClusterChange::new(ObjectKind::Deployment, &name, what, ObjectChange::Apply(deployment))]
}
