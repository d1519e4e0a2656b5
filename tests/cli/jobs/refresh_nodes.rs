//! `docs/guides/refresh-nodes.md`: a group, its nodes and its target group, on moto and a real control plane.

use std::{
    collections::BTreeSet,
    fs,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::Guide;
use crate::harness::*;

const USE_IMAGE: &str = r#"sed -i "s/image: .*/image: $IMAGE/" group.yaml"#;
const USE_NEW_IMAGE: &str = r#"sed -i "s/image: .*/image: $NEW_IMAGE/" group.yaml"#;
const APPROVE: &str = "rollbook approve refresh && rollbook resume refresh";
const REGISTER: &str = "elasticloadbalancing:RegisterTargets";
const DEREGISTER: &str = "elasticloadbalancing:DeregisterTargets";
const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";

/// The example, and the account that it names, with only the documented rights.
fn account() -> (Guide, Aws) {
    let (guide, aws) = (Guide::open("refresh-nodes"), Aws::new());
    for file in ["refresh.yaml", "group.yaml", "ingress-lb.yaml", "recycle.yaml"] {
        guide.quotes(file);
    }
    aws.admit(&guide);
    aws.create_cluster("prod", "1.31");
    for (subnet, name) in aws.subnets.iter().zip(["private-a", "private-b"]) {
        aws.ask(
            "ec2",
            "create_tags",
            json!({"Resources": [subnet], "Tags": [{"Key": "Name", "Value": name}]}),
        );
    }
    let targets = json!({"Name": "ingress", "Protocol": "HTTP", "Port": 30080, "VpcId": aws.vpc});
    aws.ask("elbv2", "create_target_group", targets);
    let mut actions = Vec::new();
    for file in ["policy.json", "provisioning-policy.json"] {
        let policy: Value =
            serde_json::from_slice(&fs::read(format!("{CHECKOUT}/examples/aws/{file}")).unwrap()).unwrap();
        let statements = policy["Statement"].as_array().unwrap().iter();
        actions.extend(statements.flat_map(|it| it["Action"].as_array().unwrap()).cloned());
    }
    aws.set("policy", actions.into());
    guide.set_env("IMAGE", &aws.images[0]);
    guide.set_env("NEW_IMAGE", &aws.images[1]);
    guide.enter(0, USE_IMAGE, &[]);
    (guide, aws)
}

fn instances(aws: &Aws) -> BTreeSet<String> {
    aws.instances().iter().map(|it| text(&it["InstanceId"]).to_owned()).collect()
}

/// The number of each instance's image, from the lowest.
fn images(aws: &Aws) -> Vec<usize> {
    let number = |it: &Value| aws.images.iter().position(|image| it["ImageId"] == **image).unwrap();
    let mut numbers: Vec<usize> = aws.instances().iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// The registered targets. On the way to them, none was terminated, and no removal left fewer than two.
#[track_caller]
fn targets(aws: &Aws) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for call in aws.calls().iter().filter(|call| call["is_done"] == true) {
        let input = |name: &str| text(&call["input"][name]).to_owned();
        match text(&call["action"]) {
            REGISTER => drop(targets.insert(input("Targets.member.1.Id"))),
            DEREGISTER => assert!(targets.remove(&input("Targets.member.1.Id")) && targets.len() >= 2),
            TERMINATE => assert!(!targets.contains(&input("InstanceId")), "a target was terminated"),
            _ => {}
        }
    }
    targets
}

/// Gives each instance a node, and takes it away when the instance has ended, until `stop` is closed.
fn play_cloud_controller(aws: &Aws, cluster: &Cluster, stop: &Receiver<()>) {
    let mut known = BTreeSet::new();
    while stop.recv_timeout(Duration::from_millis(300)) == Err(RecvTimeoutError::Timeout) {
        let live = instances(aws);
        for id in known.difference(&live) {
            cluster.kubectl(&format!("delete node ip-{id}"));
        }
        for id in live.difference(&known) {
            let metadata =
                json!({"name": format!("ip-{id}"), "labels": {"node.kubernetes.io/role": "ingress"}});
            let spec = json!({"providerID": format!("aws:///eu-west-1a/{id}")});
            let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec});
            cluster.apply(&node.to_string());
        }
        known = live;
    }
}

/// Puts a pod that its budget keeps in place on an instance's node.
fn pin_pod(cluster: &Cluster, instance: &str) {
    let spec = json!({"nodeName": format!("ip-{instance}"), "containers": [{"name": "c", "image": "none"}]});
    let owner = json!({"apiVersion": "example.com/v1", "kind": "App", "name": "cart", "uid": "1", "controller": true});
    let metadata = json!({"name": "cart", "namespace": "default", "labels": {"app": "cart"}, "ownerReferences": [owner]});
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string());
    cluster.kubectl("create pdb cart --selector app=cart --min-available 1");
    cluster.await_get("pdb cart", |budget| budget["status"]["currentHealthy"] == 1);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn nodes_are_provisioned_half_replaced_and_rolled_back_with_the_balancer_in_step() {
    let ((guide, aws), cluster) = (account(), Cluster::start(0));
    cluster.admit(&guide);
    cluster.kubectl(&format!("apply -f '{CHECKOUT}/examples/aws/aws-auth-rbac.yaml'"));
    let server = cluster.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    aws.set("cluster", json!({"endpoint": server}));
    let (guide, aws, cluster) = (&guide, &aws, &cluster);
    thread::scope(|scope| {
        let (_playing, stop) = mpsc::channel();
        scope.spawn(move || play_cloud_controller(aws, cluster, &stop));
        provision(guide, aws);
        let stuck = replace_until_stuck(guide, aws, cluster);
        take_over_and_roll_back(guide, aws, cluster, &stuck);
        export(guide);

        cluster.kubectl("delete pod/cart pdb/cart");
        let before = instances(aws);
        guide.enter(0, "rollbook run recycle.yaml", &["succeeded: members 3 succeeded"]);
        assert!(instances(aws).is_disjoint(&before));
        assert_eq!((images(aws), targets(aws)), (vec![0, 0, 0], instances(aws)));
    });
}

fn provision(guide: &Guide, aws: &Aws) {
    guide.enter(
        0,
        "rollbook plan refresh.yaml",
        &["create scaling group prod-shop-ingress", "Blockers\n  none"],
    );
    guide.enter(3, "rollbook run refresh.yaml", &["asks: Is the change to the ingress nodes signed off?"]);
    assert_eq!(aws.writes(), [""; 0]);
    guide.enter(0, APPROVE, &["succeeded: members 3 succeeded"]);
    assert_eq!((images(aws), targets(aws)), (vec![0, 0, 0], instances(aws)));
}

/// Gives the instance that cannot be drained, which is the second.
fn replace_until_stuck(guide: &Guide, aws: &Aws, cluster: &Cluster) -> String {
    guide.enter(0, USE_NEW_IMAGE, &[]);
    let stuck = text(&guide.json("plan refresh.yaml")["rollouts"][0]["order"][1]).to_owned();
    pin_pod(cluster, &stuck);
    let planned = ["replace 3 outdated instances, 1 at a time", "under the disruption budget cart"];
    guide.enter(0, "rollbook plan refresh.yaml", &planned);
    guide.set_env("USER", "ana");
    guide.enter(3, r#"rollbook run refresh.yaml --set drain_timeout=5s --reason "kernel fix""#, &[]);
    guide.enter(3, "rollbook approve refresh --reason CHG-1042 && rollbook resume refresh", &[]);
    let serving: BTreeSet<_> = instances(aws).into_iter().filter(|id| *id != stuck).collect();
    assert_eq!((images(aws), targets(aws)), (vec![0, 0, 1], serving));
    stuck
}

fn take_over_and_roll_back(guide: &Guide, aws: &Aws, cluster: &Cluster, stuck: &str) {
    guide.set_env("USER", "ben");
    guide.enter(0, "rollbook list", &["step nodes/upgrade/drain on"]);
    let why = ["members 1 succeeded, 1 failed, 1 pending", "pod default/cart cannot be evicted"];
    guide.enter(0, "rollbook status refresh", &why).says(&format!("{stuck} nodes/upgrade/withdraw"));
    guide.enter(0, "rollbook history refresh --brief", &["(by ana@", "kernel fix)", "CHG-1042)"]);
    guide.ok(&format!("logs refresh nodes/upgrade/drain --member {stuck}")).says("has printed nothing");
    guide.ok("graph refresh").says("nodes/upgrade/drain").omits("nodes/role");

    let rollback = r#"rollbook rollback refresh --yes --reason "cart cannot move tonight""#;
    guide.enter(0, rollback, &["nodes/launch-template\n  nodes/restore"]);
    guide.enter(
        1,
        "rollbook resume refresh",
        &["rolled-back: members 2 succeeded, 1 rolled-back, 1 pending"],
    );
    assert_eq!((images(aws), targets(aws)), (vec![0, 0, 0], instances(aws)));
    assert_ne!(cluster.get(&format!("node ip-{stuck}"))["spec"]["unschedulable"], true);
    assert_eq!(cluster.get("pod cart")["status"]["phase"], "Running");
    guide.ok("status refresh").omits("Holds in force").omits(&aws.images[1]);
}

fn export(guide: &Guide) {
    guide.enter(0, "rollbook history refresh --json > refresh.jsonl", &[]);
    guide.enter(0, "rollbook store export > store.jsonl", &[]);
    let history = guide.read("refresh.jsonl");
    let events = history.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let asked =
        events.filter_map(|it| Some(format!("{}: {}", &it["by"].as_str()?[..3], text(&it["reason"]))));
    assert_eq!(Vec::from_iter(asked), ["ana: kernel fix", "ana: CHG-1042", "ben: cart cannot move tonight"]);
    let mut import = guide.command("store import --store copy");
    import.stdin(fs::File::open(guide.path("store.jsonl")).unwrap());
    Process::start(guide, import).exits(0);
    assert_eq!(guide.ok("history refresh --json --store copy").stdout, history);
}

#[test]
#[ignore = "needs moto"]
fn a_replacement_that_cannot_join_stops_the_rollout_through_a_crash_and_is_rolled_back() {
    let (guide, aws) = account();
    guide.write(
        "refresh.yaml",
        &guide
            .read("refresh.yaml")
            .replace("drain_timeout: \"{{ params.drain_timeout }}\"", "no_cluster: true"),
    );
    provision(&guide, &aws);
    guide.enter(0, USE_NEW_IMAGE, &[]);
    guide.exits(3, "run refresh.yaml");
    guide.ok("approve refresh");
    aws.inject(Mishap::HoldReply, TERMINATE, 0, 1);
    let engine = guide.spawn("resume refresh");
    aws.await_mishap();
    engine.kill();
    aws.heal();

    aws.inject(Mishap::Deny, REGISTER, 0, Aws::ALWAYS);
    guide.exits(3, "resume refresh").says("step nodes/upgrade/enroll on");
    assert_eq!((images(&aws), targets(&aws).len()), (vec![0, 0, 1], 2));
    aws.heal();
    guide.ok("rollback refresh --yes");
    guide.exits(1, "resume refresh").says("rolled-back");
    assert_eq!((images(&aws), targets(&aws)), (vec![0, 0, 0], instances(&aws)));
}

#[test]
fn the_examples_rehearse_without_a_problem() {
    let guide = Guide::open("refresh-nodes");
    for file in ["refresh.yaml", "recycle.yaml"] {
        guide.ok(&format!("rehearse {file} --members 2")).says("No guarantee was broken").omits("Goes wrong");
    }
}
