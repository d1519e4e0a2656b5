//! One test's part of a cluster: nodes with its label, a namespace of its name, and a watch from outside.

use std::{
    collections::BTreeSet,
    fs::File,
    ops::Deref,
    process::{Child, Stdio},
};

use serde_json::{Value, json};

use crate::harness::*;

/// Plays the cloud. It notes the pods that go down with the node, and has an autoscaler's effect.
const CLOUD: &str = r#"
    set -eu
    export KUBECONFIG="$ADMIN_KUBECONFIG"
    kubectl get pods -n "$POOL" --field-selector "spec.nodeName=$MEMBER_ID" -o name >>lost
    act terminate
    kubectl delete node "$MEMBER_ID" --wait=false
    [ -e sold-out ] || sed "s/NAME/$MEMBER_ID$SUFFIX/" node.json | kubectl create --validate=false -f -
    act terminated
"#;

pub struct Pool<'a> {
    pub cluster: &'a Cluster,
    bed: Bed,
    name: &'a str,
    size: usize,
    watch: Child,
}

impl Deref for Pool<'_> {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.bed
    }
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().unwrap()
}

pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn node(pool: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"pool": pool}}})
}

impl<'a> Pool<'a> {
    /// The Ready nodes `NAME-1` to `NAME-SIZE` in the shared cluster, and a `job.yaml` that replaces them.
    pub fn new(name: &'a str, size: usize) -> Self {
        Self::on(Cluster::shared(), name, size)
    }

    pub fn on(cluster: &'a Cluster, name: &'a str, size: usize) -> Self {
        let bed = Bed::new();
        cluster.admit(&bed);
        bed.set_env("POOL", name);
        bed.set_env("SUFFIX", "-new");
        bed.write("cloud", CLOUD);
        bed.write("node.json", &node(name, "NAME").to_string());
        let mut watch =
            cluster.command(&format!("get --raw /api/v1/nodes?watch=1&labelSelector=pool%3D{name}"));
        let watch =
            watch.stdout(File::create(bed.path("watch")).unwrap()).stderr(Stdio::null()).spawn().unwrap();
        let pool = Self { cluster, bed, name, size, watch };
        let space = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}});
        pool.create(
            [space, account].into_iter().chain((1..=size).map(|n| node(name, &format!("{name}-{n}")))),
        );
        until("the nodes to be Ready", || pool.in_service().last().unwrap_or(&0) == &size);
        pool.define("", "");
        pool
    }

    /// Rewrites `job.yaml`, with further fields of `nodes` and of the whole.
    pub fn define(&self, nodes: &str, fields: &str) {
        let head = format!("kind: node-replacement\nnodes: {{selector: pool={}, {nodes}}}", self.name);
        self.write("job.yaml", &format!("{head}\nterminate: {{run: sh cloud}}\n{}", unindent(fields)));
    }

    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
        self.cluster.apply(&list.to_string());
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.cluster.kubectl(&format!("-n {} {arguments}", self.name))
    }

    /// A node that the kubelet leaves alone, and whose Ready condition stays as given.
    pub fn frozen_node(&self, number: usize, ready: &str) -> Value {
        let mut node = node(self.name, &format!("{}-{number}", self.name));
        node["metadata"]["annotations"] = json!({"stand-in/frozen": "true"});
        node["status"] = json!({"conditions": [{"type": "Ready", "status": ready}]});
        node
    }

    /// A pod with the label `app=web`, whose controller is not in this cluster and so makes no other.
    pub fn pod(&self, name: &str, node: usize) -> Value {
        let owner = json!({"apiVersion": "example.com/v1", "kind": "App", "name": "web", "uid": "1", "controller": true});
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": self.name, "labels": {"app": "web"}, "ownerReferences": [owner]},
            "spec": {"nodeName": format!("{}-{node}", self.name), "containers": [{"name": "c", "image": "none"}]},
        })
    }

    /// A `Deployment` or a `DaemonSet` that keeps to this pool.
    pub fn workload(&self, kind: &str, app: &str) -> Value {
        let pod = json!({
            "nodeSelector": {"pool": self.name},
            "containers": [{"name": "c", "image": "none"}],
        });
        json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": app, "namespace": self.name},
            "spec": {
                "selector": {"matchLabels": {"app": app}},
                "template": {"metadata": {"labels": {"app": app}}, "spec": pod},
            },
        })
    }

    #[track_caller]
    pub fn await_ready_pods(&self, count: usize) {
        let ready = |pods: &Value| items(pods).iter().filter(|pod| is_ready(pod)).count() == count;
        self.cluster.await_get(&format!("pods -n {}", self.name), ready);
    }

    /// Puts `app=web` under a disruption budget, and waits until that has counted `healthy` pods.
    #[track_caller]
    pub fn protect(&self, budget: &str, least: usize, healthy: usize) {
        self.kubectl(&format!("create pdb {budget} --selector app=web --min-available {least}"));
        let counted = |budget: &Value| budget["status"]["currentHealthy"] == healthy;
        self.cluster.await_get(&format!("pdb {budget} -n {}", self.name), counted);
    }

    /// The evictions that rollbook has asked for, as the API server logged them: a pod and a status each.
    pub fn evictions(&self) -> Vec<String> {
        let mut calls = self.cluster.calls();
        calls.retain(|call| call["objectRef"]["namespace"] == self.name && call["verb"] == "create");
        let line =
            |call: &Value| format!("{} {}", text(&call["objectRef"]["name"]), call["responseStatus"]["code"]);
        calls.iter().map(line).collect()
    }

    /// The watch's events so far.
    pub fn seen(&self) -> Vec<Value> {
        self.read("watch").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// How many nodes were Ready and uncordoned after each event.
    fn in_service(&self) -> Vec<usize> {
        let mut serving = BTreeSet::new();
        let count = |event: Value| {
            let node = &event["object"];
            if event["type"] != "DELETED" && is_ready(node) && !is_cordoned(node) {
                serving.insert(name(node).to_owned());
            } else {
                serving.remove(name(node));
            }
            serving.len()
        };
        self.seen().into_iter().map(count).collect()
    }

    /// The most nodes that were ever missing from service at once.
    pub fn peak(&self) -> usize {
        self.size - self.in_service().into_iter().skip_while(|count| *count < self.size).min().unwrap()
    }

    /// The nodes that were ever cordoned, in that order.
    pub fn ever_cordoned(&self) -> Vec<String> {
        let mut uids = BTreeSet::new();
        let nodes = self.seen().into_iter().map(|mut event| event["object"].take()).filter(is_cordoned);
        nodes
            .filter(|node| uids.insert(node["metadata"]["uid"].to_string()))
            .map(|node| name(&node).into())
            .collect()
    }

    /// Such as `"a-1, a-2 cordoned"`.
    pub fn nodes(&self) -> String {
        let line = |node| format!("{}{}", name(node), if is_cordoned(node) { " cordoned" } else { "" });
        let nodes = self.cluster.get(&format!("nodes -l pool={}", self.name));
        items(&nodes).iter().map(line).collect::<Vec<_>>().join(", ")
    }

    pub fn terminated(&self) -> String {
        self.ledger().members("terminate")
    }

    pub fn blockers(&self) -> Vec<String> {
        serde_json::from_value(self.json("plan job.yaml")["blockers"].take()).unwrap()
    }

    /// Each old node was terminated once, no new one was touched, and nothing is cordoned.
    #[track_caller]
    pub fn assert_replaced(&self) {
        let old: Vec<_> = (1..=self.size).map(|n| format!("{}-{n}", self.name)).collect();
        let mut terminated: Vec<_> = self.terminated().split(' ').map(String::from).collect();
        let mut cordoned = self.ever_cordoned();
        terminated.sort();
        cordoned.sort();
        assert_eq!((&terminated, &cordoned), (&old, &old));
        assert_eq!(self.nodes(), old.iter().map(|name| format!("{name}-new")).collect::<Vec<_>>().join(", "));
        assert_eq!(self.status("job").holds(), "");
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        let _ = self.watch.kill();
        let _ = self.watch.wait();
    }
}
