//! Deckhouse's node groups, on a real control plane and under the rules of `node-group-rbac.yaml` alone.

mod controller;
mod machines;

use std::{path::PathBuf, process::Command, sync::LazyLock};

use serde_json::{Value, json};

use crate::harness::*;

const UPDATE: &str = "update.node.deckhouse.io";
const QUICKLY: &str = "--set ready_for=100ms";

const PROVIDER: &str = "{kind: provider, name: small, settle: 1s, commands: {list: sh cloud list, create: sh cloud create, destroy: sh cloud destroy}}";

/// A machine is a file, and registers its Node. The Node outlives it, as it would in a cloud.
const CLOUD: &str = r#"
export KUBECONFIG=$ADMIN_KUBECONFIG
mkdir -p machines
case $1 in
list) echo "[$(cat machines/* 2>/dev/null | paste -sd,)]" ;;
create)
    id=$GROUP-${ROLLBOOK_KEY##*-}
    echo "{\"id\":\"$id\",$(cut -c2-)" > "$id" && mv "$id" machines
    echo "create $id" >> cloud.log
    echo "{apiVersion: v1, kind: Node, metadata: {name: $id, labels: {kubernetes.io/hostname: $id, node.deckhouse.io/group: $GROUP}},
        spec: {taints: [{key: node.deckhouse.io/uninitialized, effect: NoSchedule}]}}" | sed 1i--- | kubectl create --validate=false -f - >&2
    echo "$id" ;;
destroy)
    echo "destroy $MEMBER_ID cordoned=$(kubectl get node "$MEMBER_ID" -o 'jsonpath={.spec.unschedulable}')" >> cloud.log
    rm -f "machines/$MEMBER_ID" ;;
esac
"#;

struct Group {
    bed: Bed,
    name: &'static str,
    run: String,
}

fn cluster() -> &'static Cluster {
    Cluster::shared()
}

impl Group {
    fn new(name: &'static str) -> Self {
        static KUBECONFIG: LazyLock<PathBuf> =
            LazyLock::new(|| cluster().grant("node-group-rbac.yaml", "node-groups"));
        let bed = Bed::new();
        cluster().admit(&bed);
        bed.set_env("KUBECONFIG", KUBECONFIG.to_str().unwrap());
        bed.set_env("GROUP", name);
        bed.write("cloud", CLOUD);
        Self { bed, name, run: format!("{name}-nodegroup") }
    }

    /// A static group of the Ready nodes `NAME-1` to `NAME-N`.
    fn of_nodes(name: &'static str, nodes: usize, spec: &str) -> Self {
        let group = Self::new(name);
        let node = |number| {
            let labels =
                format!("{{kubernetes.io/hostname: {name}-{number}, node.deckhouse.io/group: {name}}}");
            format!(
                "---\n{{apiVersion: v1, kind: Node, metadata: {{name: {name}-{number}, labels: {labels}}}}}\n"
            )
        };
        cluster().apply(&(1..=nodes).map(node).collect::<String>());
        cluster().kubectl(&format!("wait --for condition=Ready --timeout 60s {}", group.selection()));
        group.define(spec);
        group
    }

    fn define(&self, spec: &str) {
        self.write("{}", &format!("nodeType: Static, {spec}"), "");
    }

    fn define_cloud(&self, instances: &str, spec: &str, class: &str, rollout_id: &str) {
        let reference = "classReference: {kind: TestInstanceClass, name: small}";
        let rest = format!(
            "---\n{{apiVersion: deckhouse.io/v1, kind: TestInstanceClass, metadata: {{name: small}}, spec: {{{class}}}}}\n\
             ---\n{PROVIDER}"
        );
        let spec = format!("nodeType: CloudEphemeral, cloudInstances: {{{reference}, {instances}}}, {spec}");
        self.write(&format!("{{manual-rollout-id: '{rollout_id}'}}"), &spec, &rest);
    }

    fn write(&self, annotations: &str, spec: &str, rest: &str) {
        let metadata = format!("{{name: {}, annotations: {annotations}}}", self.name);
        let text = format!(
            "apiVersion: deckhouse.io/v1\nkind: NodeGroup\nmetadata: {metadata}\nspec: {{{spec}}}\n{rest}"
        );
        self.bed.write("group.yaml", &text);
    }

    fn once(&self, flags: &str) {
        self.bed.ok(&format!("run group.yaml --once {flags}"));
    }

    fn start(&self, flags: &str) -> Process {
        self.bed.spawn(&format!("run group.yaml {flags}"))
    }

    fn selection(&self) -> String {
        format!("nodes -l node.deckhouse.io/group={}", self.name)
    }

    fn nodes(&self) -> Vec<Value> {
        cluster().get(&self.selection())["items"].as_array().unwrap().clone()
    }

    fn names(&self) -> Vec<String> {
        self.nodes().iter().map(|node| text(&node["metadata"]["name"]).to_owned()).collect()
    }

    fn status(&self) -> Value {
        self.bed.status(&self.run)["node_groups"][0].clone()
    }

    #[track_caller]
    fn await_status(&self, field: &str, value: Value) {
        self.bed.await_status(&self.run, &format!("{field} to be {value}"), |it| {
            it["node_groups"][0][field] == value
        });
    }

    #[track_caller]
    fn await_wait(&self, words: &str) -> Value {
        let find =
            |status: &Status| status.waits().iter().find(|it| text(&it["reason"]).contains(words)).cloned();
        find(&self.bed.await_status(&self.run, words, |status| find(status).is_some())).unwrap()
    }

    /// What the cloud has been asked, such as `"create destroy"`.
    fn verbs(&self) -> String {
        self.bed
            .read("cloud.log")
            .lines()
            .filter_map(|line| line.split(' ').next())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn ask(nodes: &str, annotation: &str) {
    cluster().kubectl(&format!("annotate node {nodes} {UPDATE}/{annotation}="));
}

fn has(node: &Value, annotation: &str) -> bool {
    !node["metadata"]["annotations"][format!("{UPDATE}/{annotation}")].is_null()
}

fn node(name: &str) -> Value {
    cluster().get(&format!("node {name}"))
}

#[track_caller]
fn await_node(name: &str, check: impl Fn(&Value) -> bool) {
    cluster().await_get(&format!("node {name}"), check);
}

/// Does what a node's agent does at the end of an update.
fn take_configuration(name: &str) {
    let wanted = node(name)["metadata"]["annotations"]["rollbook/configuration-checksum"].clone();
    cluster()
        .kubectl(&format!("annotate node {name} node.deckhouse.io/configuration-checksum={}", text(&wanted)));
}

#[test]
fn the_example_is_valid_and_a_class_that_nothing_names_is_refused() {
    let bed = Bed::new();
    let example = format!("{CHECKOUT}/examples/kubernetes/node-group.yaml");
    assert_eq!(bed.json(&format!("validate '{example}'"))["kind"], "NodeGroup");
    bed.write(
        "class.yaml",
        "{apiVersion: deckhouse.io/v1, kind: AWSInstanceClass, metadata: {name: medium}}",
    );
    bed.exits(2, &format!("validate '{example}' --with class.yaml")).says("classReference");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_template_is_merged_and_what_others_own_survives() {
    let template = "nodeTemplate: {labels: {tier: web}, annotations: {owner: net}, taints: [{key: k, effect: NoExecute}]}";
    let group = Group::of_nodes("merge", 1, template);
    cluster().kubectl("taint node merge-1 k:NoSchedule node.deckhouse.io/uninitialized:NoSchedule");
    cluster()
        .kubectl("annotate node merge-1 rack=7 node-manager.deckhouse.io/last-applied-node-template={oops");
    let taints = |node: &Value| -> Vec<String> {
        let taints = node["spec"]["taints"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| !text(&it["key"]).contains("not-ready"));
        taints.map(|taint| format!("{}:{}", text(&taint["key"]), text(&taint["effect"]))).collect()
    };
    group.bed.ok("plan group.yaml").says("node merge-1: apply the template");
    assert!(node("merge-1")["metadata"]["labels"]["tier"].is_null());

    group.once("--set kubernetes_version=1.31.2");
    let merged = node("merge-1");
    assert_eq!(taints(&merged), ["k:NoExecute", "k:NoSchedule"]);
    assert_eq!(merged["metadata"]["labels"]["tier"], "web");
    assert_eq!(merged["metadata"]["annotations"]["owner"], "net");
    let status = group.status();
    let epoch: i64 = text(&status["update_epoch"]).parse().unwrap();
    assert!((-60..=14400).contains(&(epoch - chrono::Utc::now().timestamp())));
    let published: Value =
        serde_json::from_str(text(&merged["metadata"]["annotations"]["rollbook/configuration"])).unwrap();
    assert_eq!(
        published,
        json!({"cri": {"type": "Containerd"}, "kubernetesVersion": "1.31", "updateEpoch": epoch.to_string()})
    );
    group
        .bed
        .ok("status merge-nodegroup")
        .says("1, 1 ready, 0 up to date")
        .says("Containerd")
        .says(&epoch.to_string());

    group.define("");
    group.once("");
    let emptied = node("merge-1");
    assert_eq!(taints(&emptied), ["k:NoSchedule"]);
    assert!(
        emptied["metadata"]["labels"]["tier"].is_null()
            && emptied["metadata"]["annotations"]["owner"].is_null()
    );
    assert_eq!(emptied["metadata"]["annotations"]["rack"], "7");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_write_that_conflicts_is_made_again() {
    let group = Group::of_nodes("race", 8, "nodeTemplate: {labels: {tier: web}}");
    let _running = group.start("");
    group.await_status("nodes", json!(8));
    let mut round = 0;
    until("a patch to meet a conflict", || {
        round += 1;
        let relabel =
            |side| cluster().command(&format!("label {} --overwrite tier={side}{round}", group.selection()));
        std::thread::scope(|scope| {
            for mut command in ["a", "b", "c"].map(relabel) {
                scope.spawn(move || command.output().unwrap());
            }
        });
        !group.bed.events(&group.run, "node_group_missed").is_empty()
    });
    until("every label to be right", || {
        group.nodes().iter().all(|node| node["metadata"]["labels"]["tier"] == "web")
    });
    assert_eq!(group.bed.events(&group.run, "node_group_refused").len(), 0);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn updates_keep_to_max_concurrent_across_a_kill_and_a_late_node_is_put_to_a_person() {
    let group = Group::of_nodes("turns", 3, "disruptions: {approvalMode: Manual}");
    ask("turns-1 turns-2 turns-3", "waiting-for-approval");
    let approved = || -> Vec<bool> { group.nodes().iter().map(|node| has(node, "approved")).collect() };
    let running = group.start("");
    await_node("turns-1", |node| has(node, "approved") && !has(node, "waiting-for-approval"));
    running.kill();
    let _running = group.bed.spawn("resume turns-nodegroup");
    ask("turns-1", "disruption-required");
    let wait = group.await_wait("a person must approve");
    assert_eq!(approved(), [true, false, false]);
    cluster().kubectl(text(&wait["fix"]).strip_prefix("kubectl ").unwrap());
    take_configuration("turns-1");
    await_node("turns-2", |node| has(node, "approved"));
    assert_eq!(approved(), [false, true, false]);
    assert!(!has(&node("turns-1"), "disruption-approved"));
    assert_eq!(group.status()["up_to_date"], 1);

    cluster().kubectl("annotate node turns-2 --overwrite rollbook/approved-at=2020-01-01T00:00:00Z");
    let wait = group.await_wait("turns-2 has not finished its update");
    assert_eq!(approved(), [false, true, false]);
    group.bed.follow_fix(&wait);
    await_node("turns-3", |node| has(node, "approved"));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_disruption_waits_for_its_window_and_for_a_drain_that_really_ends() {
    let hour = |hours| (chrono::Utc::now() + chrono::TimeDelta::hours(hours)).format("'%H:%M'");
    let spec = |from, to| {
        let window = format!("{{from: {}, to: {}}}", hour(from), hour(to));
        format!("nodeDrainTimeoutSecond: 2, disruptions: {{automatic: {{windows: [{window}]}}}}")
    };
    let group = Group::of_nodes("drain", 1, &spec(2, 3));
    cluster().apply(
        "
        ---
        {apiVersion: v1, kind: Namespace, metadata: {name: drain}}
        ---
        {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: strict, namespace: drain},
         spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
        ---
        {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: drain},
         spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
           spec: {nodeSelector: {node.deckhouse.io/group: drain}, containers: [{name: web, image: web}]}}}}
        ",
    );
    cluster().await_get("deployment web -n drain", |it| it["status"]["readyReplicas"] == 1);
    ask("drain-1", "waiting-for-approval");
    ask("drain-1", "disruption-required");
    let running = group.start("");
    group.await_wait("no window is open");
    assert!(node("drain-1")["spec"]["unschedulable"].is_null());

    group.define(&spec(-1, 1));
    let _witness = group.start("");
    group.await_wait("strict");
    let blocked = node("drain-1");
    assert!(
        blocked["spec"]["unschedulable"] == true
            && !has(&blocked, "drained")
            && !has(&blocked, "disruption-approved")
    );
    group.bed.ok("cancel drain-nodegroup");
    group.bed.await_state(&group.run, "cancelled");
    assert!(node("drain-1")["spec"]["unschedulable"].is_null());
    drop(running);

    cluster().kubectl("delete pdb strict -n drain");
    let _running = group.start("");
    await_node("drain-1", |node| has(node, "disruption-approved") && has(node, "drained"));
    assert_eq!(cluster().kubectl("get pods -n drain --field-selector spec.nodeName=drain-1 -o name"), "");
    group.bed.await_status(&group.run, "its cordon", |status| status.holds() == "disruption drain-1");
    take_configuration("drain-1");
    await_node("drain-1", |node| !has(node, "approved") && node["spec"]["unschedulable"].is_null());
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn only_a_serving_certificate_that_matches_its_node_is_approved() {
    let group = Group::of_nodes("certs", 1, "");
    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.10"}]}});
    cluster().kubectl(&format!("patch node certs-1 --subresource status -p '{addresses}'"));
    for (name, signer, address) in [
        ("own", "kubernetes.io/kubelet-serving", "192.0.2.10"),
        ("foreign", "kubernetes.io/kubelet-serving", "192.0.2.11"),
        ("other", "example.test/other", "192.0.2.10"),
    ] {
        let script = format!(
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key \
             -subj /O=system:nodes/CN=system:node:certs-1 -addext subjectAltName=IP:{address} | base64 -w0"
        );
        let pem =
            Command::new("sh").args(["-c", &script]).current_dir(group.bed.path("")).output().unwrap().stdout;
        let spec = json!({"signerName": signer, "usages": ["digital signature", "server auth"], "request": String::from_utf8(pem).unwrap()});
        let request = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec});
        group.bed.write("request.json", &request.to_string());
        let file = group.bed.path("request.json");
        cluster().kubectl(&format!(
            "create --validate=false --as system:node:certs-1 --as-group system:nodes -f '{}'",
            file.display()
        ));
    }
    let _running = group.start("");
    cluster().await_get("csr own", |request| request["status"]["certificate"].is_string());
    cluster().await_get("csr foreign", |request| request["status"]["conditions"][0]["type"] == "Denied");
    assert!(
        cluster().get("csr foreign").to_string().contains("192.0.2.11 is not among the node's addresses")
    );
    assert!(cluster().get("csr other")["status"]["conditions"].is_null());
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn standby_pods_reserve_their_share_at_a_low_priority_until_the_group_is_destroyed() {
    let group = Group::new("spare");
    let template = "nodeTemplate: {taints: [{key: ship, value: frigate, effect: NoExecute}]}";
    group.define_cloud("minPerZone: 1, maxPerZone: 3, standby: 50%", template, "", "");
    let running = group.start(QUICKLY);
    group.await_status("standby", json!(1));
    cluster().await_get("pods -n rollbook-standby -l rollbook/standby=spare", |pods| {
        let pod = &pods["items"][0];
        pod["status"]["phase"] == "Running"
            && pod["spec"]["priority"] == -1
            && pod["spec"]["containers"][0]["resources"]["requests"] == json!({"cpu": "4", "memory": "16Gi"})
    });
    running.kill();
    group.bed.ok("destroy group.yaml --yes");
    assert_eq!(group.nodes().len(), 0);
    assert_eq!(
        cluster().kubectl("get deployments -n rollbook-standby -l rollbook/standby=spare -o name"),
        ""
    );
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn on_another_cluster_a_group_changes_nothing_and_says_so() {
    let group = Group::new("moved");
    group.define_cloud("minPerZone: 0, maxPerZone: 1", "", "", "");
    group.once("");
    let other = Cluster::start(0);
    group.bed.set_env("KUBECONFIG", other.grant("node-group-rbac.yaml", "node-groups").to_str().unwrap());
    group.define_cloud("minPerZone: 1, maxPerZone: 1", "", "", "");
    let _running = group.start("");
    group.await_wait("another cluster");
    assert_eq!(group.verbs(), "");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_recorded_node_group_takes_up_its_new_definition() {
    from_recorded(
        "node-group",
        &[],
        |_| {
            let group = Group::new("recorded");
            cluster().kubectl(&format!("delete {}", group.selection()));
            group.define_cloud("zones: [a], minPerZone: 1, maxPerZone: 1", "", "cores: 2", "");
            Box::new(group.bed)
        },
        |bed| {
            for command in ["run group.yaml --once", "destroy group.yaml --yes", "submit group.yaml --once"] {
                bed.ok(&format!("{command} {QUICKLY}"));
            }
        },
        |bed| {
            bed.ok("resume recorded --dir .");
            assert_eq!(bed.read("cloud.log").lines().count(), 1);
            assert_eq!(
                cluster().get("nodes -l node.deckhouse.io/group=recorded")["items"][0]["kind"],
                "Node"
            );
        },
    );
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_priority_is_put_among_the_autoscalers_and_taken_out_again() {
    const MAP: &str = "configmap cluster-autoscaler-priority-expander -n kube-system";
    let group = Group::new("cheap");
    let keep = |priority: &str| {
        group.define_cloud(&format!("minPerZone: 0, maxPerZone: 1, {priority}"), "", "", "");
        group.once("");
        cluster().kubectl(&format!("get {MAP} -o jsonpath={{.data.priorities}}"))
    };
    assert_eq!(keep("priority: 50"), "1: [\".*\"]\n50: [\"^cheap\\\\..+$\"]");
    let edited = json!({"data": {"priorities": "10:\n  - .*spot.*\n50:\n  - ^cheap\\..+$\n"}});
    cluster().kubectl(&format!("patch {MAP} -p '{edited}'"));
    assert_eq!(keep("priority: 10"), "10: [\".*spot.*\",\"^cheap\\\\..+$\"]");
    assert_eq!(keep(""), "10: [\".*spot.*\"]");
}

#[test]
#[ignore = "needs a Kubernetes control plane, Chromium and Playwright"]
fn the_web_page_shows_a_group() {
    let group = Group::of_nodes("shown", 3, "disruptions: {approvalMode: Manual}");
    ask("shown-1 shown-2 shown-3", "waiting-for-approval");
    let running = group.start("");
    await_node("shown-1", |node| has(node, "approved"));
    ask("shown-1", "disruption-required");
    group.await_wait("a person must approve");
    running.kill();
    crate::page::play(&group.bed, "a_node_group_shows_its_nodes_and_those_that_wait");
}
