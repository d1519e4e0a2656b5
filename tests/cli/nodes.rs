//! Kubernetes nodes, on a real control plane and under the documented RBAC rules.

mod drains;
mod ec2;
mod kubeconfigs;
mod pool;
mod relay;

use std::time::Duration;

use serde_json::{Value, json};

use self::{
    drains::guarded,
    pool::Pool,
    relay::{Relay, Trap},
};
use crate::harness::*;

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn six_busy_nodes_are_replaced_within_the_limit_through_ten_kills() {
    let pool = Pool::new("busy-six", 6);
    let mut web = pool.workload("Deployment", "web");
    web["spec"]["replicas"] = 6.into();
    pool.create([web, pool.workload("DaemonSet", "agent")]);
    pool.await_ready_pods(12);
    pool.protect("web", 5, 6);
    pool.define("", "budget: {max_unavailable: 2}");

    // An eviction that is cut off can spend the budget and leave the pod. Kubernetes forgets that after two minutes.
    let forget = || {
        pool.kubectl(
            r#"patch pdb web --subresource status --type merge -p '{"status": {"disruptedPods": null}}'"#,
        )
    };
    pool.ok("submit job.yaml");
    pool.stall("terminate busy-six-6");
    for progress in [1, 2, 3, 5, 6, 8, 9, 11, 13, 15] {
        let engine = pool.spawn("resume job");
        pool.await_status("job", "a driver", |status| status.is_driven());
        forget();
        until("progress", || pool.ever_cordoned().len() + pool.ledger().len() >= progress);
        engine.kill();
    }
    pool.unstall("terminate busy-six-6");
    forget();
    pool.ok("resume job");

    pool.assert_replaced();
    assert_eq!(pool.peak(), 2);
    let lost = pool.read("lost");
    assert!(lost.lines().count() == 6 && lost.lines().all(|pod| pod.starts_with("pod/agent-")), "{lost}");
    assert!(pool.evictions().iter().all(|eviction| eviction.starts_with("web-")));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_kill_before_and_after_each_effect_replaces_no_node_twice() {
    let pool = Pool::new("kills", 5);
    pool.create((1..=5).map(|n| pool.pod(&format!("web-{n}"), n)));
    let relay = Relay::start(&pool);
    let kill_at = |request: &str, trap| {
        relay.set(request, trap);
        let engine = pool.spawn("resume job");
        relay.await_catch();
        engine.kill();
    };
    pool.ok("submit job.yaml");
    for n in 1..=5 {
        let [before, after] = ["terminate", "terminated"].map(|act| format!("{act} kills-{n}"));
        for request in
            [format!("PATCH /api/v1/nodes/kills-{n}"), format!("POST /api/v1/namespaces/kills/pods/web-{n}")]
        {
            kill_at(&request, Trap::Before);
            kill_at(&request, Trap::After);
        }
        pool.stall(&after);
        pool.spawn_until("resume job", &before).kill();
        pool.unstall(&before);
        pool.spawn_until("resume job", &after).kill();
        pool.unstall(&after);
        kill_at(&format!("GET /api/v1/nodes/kills-{n} "), Trap::After);
    }
    pool.ok("resume job");
    pool.assert_replaced();
    assert_eq!((pool.peak(), pool.read("lost")), (1, String::new()));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn no_further_node_is_taken_while_no_replacement_arrives() {
    let pool = Pool::new("short", 2);
    pool.define("", "replacement_timeout: 3s\nbudget: {max_failures: 1}");
    pool.touch("sold-out");
    pool.exits(3, "run job.yaml").says("node short-1 has no replacement yet");
    assert_eq!((pool.nodes(), pool.ever_cordoned()), ("short-2".into(), vec!["short-1".into()]));

    pool.remove("sold-out");
    pool.cluster.apply(&pool.read("node.json").replace("NAME", "short-1-new"));
    pool.ok("retry job");
    pool.ok("resume job");
    pool.assert_replaced();
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_replacement_that_reuses_a_name_is_not_touched() {
    let pool = Pool::new("reuse", 2);
    pool.set_env("SUFFIX", "");
    pool.spawn_until("run job.yaml", "terminated reuse-1").kill();
    pool.unstall("terminated reuse-1");
    pool.ok("resume job");
    assert_eq!((pool.terminated(), pool.nodes()), ("reuse-1 reuse-2".into(), "reuse-1, reuse-2".into()));
    assert_eq!((pool.ever_cordoned().len(), pool.peak()), (2, 1));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_node_that_another_has_replaced_in_the_meantime_is_not_terminated() {
    for (name, is_drained) in [("swapped", false), ("swapped-late", true)] {
        let (pool, node) = (guarded(Cluster::shared(), name, 1), format!("{name}-1"));
        let engine = pool.spawn("run job.yaml");
        until("the drain", || !pool.evictions().is_empty());
        if is_drained {
            pool.spoil(&format!("terminate {node}"));
            pool.kubectl("delete pdb keep");
            engine.exits(3);
            pool.clear_ledger();
            pool.ok("retry job");
        } else {
            engine.kill();
        }
        pool.kubectl(&format!("delete node {node}"));
        pool.cluster.apply(&pool.read("node.json").replace("NAME", &node));
        pool.ok("resume job");
        assert_eq!((pool.terminated(), pool.nodes()), (String::new(), node));
    }
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_retry_of_terminate_spares_the_node_that_has_taken_the_name() {
    let pool = Pool::new("renamed", 1);
    pool.set_env("SUFFIX", "");
    let failing = "run: 'sh cloud; exit 1', retry: {attempts: 2, backoff: 100ms}";
    pool.write("job.yaml", &pool.read("job.yaml").replace("run: sh cloud", failing));
    pool.ok("run job.yaml");
    assert_eq!(pool.terminated(), "renamed-1");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn anothers_cordon_counts_against_the_budget_and_is_never_lifted() {
    let pool = guarded(Cluster::shared(), "theirs", 2);
    pool.kubectl("cordon theirs-1");
    pool.define("", "drain: {timeout: 2s}");
    pool.exits(3, "run job.yaml");
    pool.ok("cancel job");
    pool.exits(1, "resume job");
    assert_eq!(pool.nodes(), "theirs-1 cordoned, theirs-2");
    assert_eq!(pool.ever_cordoned(), ["theirs-1"]);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn nodes_are_replaced_as_they_age_for_as_long_as_the_run_lasts() {
    let pool = Pool::new("aging", 1);
    pool.define("older_than: 4s", "every: 200ms");
    let engine = pool.spawn_until("run job.yaml", "terminate aging-1-new");
    assert_eq!(pool.terminated(), "aging-1 aging-1-new");
    let node = pool.cluster.get("node aging-1-new");
    let calls = pool.cluster.calls();
    let cordon =
        calls.iter().find(|call| call["verb"] == "patch" && call["objectRef"]["name"] == "aging-1-new");
    let age =
        time(&cordon.unwrap()["requestReceivedTimestamp"]) - time(&node["metadata"]["creationTimestamp"]);
    assert!(age.to_std().unwrap() >= Duration::from_secs(4), "{age}");
    pool.ok("cancel job");
    engine.exits(1);
    assert_eq!(pool.nodes(), "aging-1-new");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_random_order_differs_between_runs_and_survives_a_restart() {
    let pool = Pool::new("dice", 4);
    pool.define("order: random", "");
    let order = || pool.json("plan job.yaml")["rollouts"][0]["order"].take();
    let first = order();
    until("another order", || order() != first);

    let engine = pool.spawn("run job.yaml");
    until("the first node", || !pool.terminated().is_empty());
    engine.kill();
    let recorded = column(&pool.status("job")["members"], "id").join(" ");
    pool.ok("resume job");
    assert_eq!(pool.terminated(), recorded);
    pool.assert_replaced();
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn control_plane_nodes_are_replaced_only_when_asked_for() {
    let pool = Pool::new("plane", 2);
    pool.kubectl("label node plane-1 node-role.kubernetes.io/control-plane=");
    pool.ok("run job.yaml");
    assert_eq!(pool.nodes(), "plane-1, plane-2-new");
    pool.define("control_plane: true", "");
    pool.ok("run job.yaml --only plane-1");
    assert_eq!(pool.nodes(), "plane-1-new, plane-2-new");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn nodes_are_patched_in_place_while_cordoned_and_empty() {
    let pool = Pool::new("patch", 2);
    pool.create([pool.pod("web-1", 1), pool.pod("web-2", 2)]);
    pool.write(
        "job.yaml",
        "
        kind: rolling-update
        members: {kubernetes: pool=patch}
        each:
          - cordon: true
          - drain: true
          - run: act patch
        ",
    );
    let engine = pool.spawn_until("run job.yaml", "patch patch-1");
    assert_eq!(pool.nodes(), "patch-1 cordoned, patch-2");
    assert_eq!(pool.kubectl("get pods -o name"), "pod/web-2");
    pool.unstall("patch patch-1");
    engine.exits(0);
    pool.saw("patch patch-1, patch patch-2");
    assert_eq!((pool.nodes(), pool.peak()), ("patch-1, patch-2".into(), 1));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_denied_call_and_a_bad_selector_are_named_and_never_an_empty_list() {
    let pool = Pool::new("denied", 0);
    pool.write("bad.yaml", &pool.read("job.yaml").replace("pool=denied", "'pool in'"));
    pool.exits(3, "run bad.yaml").says("cannot list nodes: status 400");

    let mut config: Value =
        serde_json::from_slice(&std::fs::read(pool.cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["token"] = pool.kubectl("create token default").into();
    pool.write("powerless", &config.to_string());
    pool.set_env("KUBECONFIG", pool.path("powerless").to_str().unwrap());
    pool.exits(3, "run job.yaml").says("not allowed to get namespaces");
}

#[test]
fn a_missing_kubeconfig_is_named() {
    let bed = Bed::workflow("steps: [{cordon: node-1}]");
    bed.set_env("KUBECONFIG", bed.path("absent").to_str().unwrap());
    bed.exits(3, "run job.yaml").says("cannot use the kubeconfig").says("absent");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_roll_goes_on_over_a_restart_of_the_api_server_but_not_on_another_cluster() {
    let cluster = Cluster::start(0);
    let (pool, twin) = (guarded(&cluster, "moved", 3), Pool::new("moved", 3));
    pool.stall("terminated moved-2");
    let engine = pool.spawn("run job.yaml");
    until("the drain", || !pool.evictions().is_empty());
    cluster.restart_api(|| assert_eq!(pool.status("job").state(), "running"));
    pool.kubectl("delete pdb keep");
    pool.await_line("terminated moved-2");
    engine.kill();

    twin.cluster.admit(&pool);
    pool.unstall("terminated moved-2");
    pool.exits(3, "resume job").says("the kubeconfig leads to another cluster");
    assert_eq!((twin.nodes(), twin.ever_cordoned()), ("moved-1, moved-2, moved-3".into(), Vec::new()));

    cluster.admit(&pool);
    pool.ok("retry job --all");
    pool.ok("resume job");
    assert_eq!(pool.nodes(), "moved-1-new, moved-2-new, moved-3-new");
    assert_eq!(pool.terminated(), "moved-1 moved-2 moved-3");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn many_nodes_are_listed_in_pages_and_not_polled_one_by_one() {
    let cluster = Cluster::start(0);
    let pool = Pool::on(&cluster, "many", 0);
    pool.create((1..=510).map(|n| pool.frozen_node(n, "True")));
    let plan = pool.json("plan job.yaml");
    assert_eq!(plan["rollouts"][0]["order"].as_array().unwrap().len(), 510);
    assert_eq!(plan["blockers"], json!([]));
    let calls = cluster.calls();
    assert!(calls.iter().any(|call| text(&call["requestURI"]).contains("continue=")));
    assert!(calls.len() < 20, "{} calls", calls.len());
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_node_that_came_for_another_reason_is_no_replacement() {
    let pool = Pool::new("spare", 2);
    pool.define("", "replacement_timeout: 3s\naround: [{approve: Go?}]");
    pool.exits(3, "run job.yaml");
    pool.cluster.apply(&pool.read("node.json").replace("NAME", "spare-extra"));
    pool.touch("sold-out");
    pool.ok("approve job");
    pool.exits(3, "resume job").says("no replacement yet");
    assert_eq!(pool.terminated(), "spare-1");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_recorded_node_replacement_is_carried_out() {
    let cluster = Cluster::start(0);
    from_recorded(
        "node-replacement",
        &[],
        |_| {
            cluster.kubectl("delete nodes --all");
            Pool::on(&cluster, "recorded", 2)
        },
        |pool| {
            pool.ok("run job.yaml --id first");
            pool.ok("submit job.yaml --id second");
        },
        |pool| {
            pool.ok("resume second --dir .");
            assert_eq!(pool.nodes(), "recorded-1-new, recorded-2-new");
        },
    );
}
