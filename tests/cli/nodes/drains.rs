//! What a drain evicts, what it passes over, and what it waits for.

use serde_json::json;

use super::{
    pool::Pool,
    relay::{Relay, Trap},
};
use crate::harness::*;

/// A pool whose one pod is on its first node, under a budget that allows no disruption.
pub fn guarded<'a>(cluster: &'a Cluster, name: &'a str, size: usize) -> Pool<'a> {
    let pool = Pool::on(cluster, name, size);
    pool.create([pool.pod("web-1", 1)]);
    pool.protect("keep", 1, 1);
    pool
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_budget_that_allows_nothing_is_named_and_cancel_uncordons() {
    let pool = guarded(Cluster::shared(), "spent", 2);
    pool.define("", "drain: {timeout: 3s}");
    let blocker =
        "node spent-1: pod spent/web-1 is under the disruption budget keep, which allows no disruption";
    assert_eq!(pool.blockers(), [blocker]);
    assert!(pool.ever_cordoned().is_empty() && pool.evictions().is_empty());

    pool.exits(3, "run job.yaml")
        .says("pod spent/web-1 cannot be evicted: the disruption budget keep needs 1");
    assert!(pool.status("job").mentions("budget keep"));
    assert_eq!(pool.nodes(), "spent-1 cordoned, spent-2");
    pool.ok("cancel job");
    pool.exits(1, "resume job");
    assert_eq!((pool.nodes(), pool.terminated()), ("spent-1, spent-2".into(), String::new()));
    pool.await_ready_pods(1);
    assert!(!pool.kubectl("get node spent-1 -o json").contains("cordoned-by"));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_refused_eviction_is_asked_again_until_the_budget_allows_it() {
    let pool = guarded(Cluster::shared(), "later", 1);
    let engine = pool.spawn("run job.yaml");
    until("three refusals", || pool.evictions().len() >= 3);
    assert_eq!(pool.terminated(), "");
    pool.kubectl(r#"patch pdb keep --type merge -p '{"spec": {"minAvailable": 0}}'"#);
    engine.exits(0);
    let mut evictions = pool.evictions();
    evictions.dedup();
    assert_eq!(evictions, ["web-1 429", "web-1 201"]);
    pool.ok("logs job drain").says("evicted pod later/web-1");
    pool.assert_replaced();
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn overlapping_budgets_block_at_once_and_both_are_named() {
    let pool = Pool::new("overlap", 1);
    pool.create([pool.pod("web-1", 1)]);
    pool.protect("one", 0, 1);
    pool.protect("two", 0, 1);
    let cause =
        "pod overlap/web-1 cannot be evicted while it is under more than one disruption budget: one and two";
    assert_eq!(pool.blockers(), [format!("node overlap-1: {cause}")]);
    pool.exits(3, "run job.yaml").says(cause);
    assert_eq!((pool.evictions(), pool.terminated()), (vec!["web-1 500".into()], String::new()));

    pool.kubectl("delete pdb two");
    pool.ok("retry job");
    pool.ok("resume job");
    pool.assert_replaced();
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn an_unrelated_server_error_and_throttling_are_retried() {
    let pool = Pool::new("busy", 3);
    pool.create([pool.pod("web-1", 1), pool.pod("web-2", 2)]);
    let relay = Relay::start(&pool);
    relay.set("POST ", Trap::Refuse(500));
    let engine = pool.spawn_until("run job.yaml", "terminate busy-1");
    relay.await_catch();
    relay.set("POST ", Trap::Refuse(429));
    pool.stall("terminate busy-2");
    pool.unstall("terminate busy-1");
    pool.await_line("terminate busy-2");
    relay.await_catch();
    relay.set("PATCH ", Trap::Refuse(503));
    pool.unstall("terminate busy-2");
    relay.await_catch();
    engine.exits(0);
    assert_eq!(pool.read("lost"), "");
    pool.assert_replaced();
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn daemon_mirror_and_finished_pods_get_no_eviction() {
    let pool = Pool::new("stay", 1);
    let (mut mirror, mut finished, mut slow) =
        (pool.pod("mirror", 1), pool.pod("finished", 1), pool.pod("slow", 1));
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    mirror["metadata"]["ownerReferences"] = json!([]);
    finished["metadata"]["ownerReferences"] = json!([]);
    slow["metadata"]["finalizers"] = json!(["example.com/slow"]);
    pool.create([mirror, finished, slow, pool.workload("DaemonSet", "agent")]);
    pool.await_ready_pods(4);
    pool.kubectl(r#"patch pod finished --subresource status -p '{"status": {"phase": "Succeeded"}}'"#);
    assert_eq!(pool.blockers(), [""; 0]);

    let engine = pool.spawn("run job.yaml");
    until("the drain", || !pool.evictions().is_empty());
    pool.kubectl("delete pod -l app=agent");
    until("the daemon to come back", || !pool.kubectl("get pod -l app=agent -o name").is_empty());
    pool.kubectl(r#"patch pod slow --type merge -p '{"metadata": {"finalizers": null}}'"#);
    engine.exits(0);
    assert_eq!(pool.evictions(), ["slow 201"]);
    assert_eq!(pool.read("lost").lines().count(), 3);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn scratch_data_and_unowned_pods_block_before_any_eviction_unless_their_namespace_is_allowed() {
    let (pool, other) = (Pool::new("loss", 1), Pool::new("loss-other", 0));
    let (mut scratch, mut bare) = (pool.pod("scratch", 1), pool.pod("bare", 1));
    scratch["spec"]["volumes"] = json!([{"name": "cache", "emptyDir": {}}]);
    bare["metadata"]["ownerReferences"] = json!([]);
    let mut foreign = scratch.clone();
    foreign["metadata"]["namespace"] = "loss-other".into();
    pool.create([scratch, bare, foreign, pool.pod("plain", 1)]);
    let mut blockers = pool.blockers();
    blockers.sort();
    assert_eq!(
        blockers,
        [
            "node loss-1: pod loss-other/scratch would lose its emptyDir data (cache)",
            "node loss-1: pod loss/bare has no controller to bring it back",
            "node loss-1: pod loss/scratch would lose its emptyDir data (cache)",
        ]
    );

    pool.define("", "drain: {empty_dir: [loss], unowned: true}");
    pool.exits(3, "run job.yaml").says("pod loss-other/scratch would lose").omits("pod loss/");
    assert!(pool.evictions().is_empty() && other.evictions().is_empty());
    other.kubectl("delete pod scratch");
    pool.ok("retry job");
    pool.ok("resume job");
    assert_eq!(pool.evictions(), ["bare 201", "plain 201", "scratch 201"]);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_finalizer_is_named_at_the_deadline_and_never_removed() {
    let pool = Pool::new("held", 1);
    let mut pod = pool.pod("web-1", 1);
    pod["metadata"]["finalizers"] = json!(["example.com/backup"]);
    pool.create([pod]);
    pool.define("", "drain: {timeout: 3s}");
    let cause = "pod held/web-1 is held by the finalizer example.com/backup";
    pool.exits(3, "run job.yaml").says(cause);
    assert!(pool.blockers().contains(&format!("node held-1: {cause}")));
    assert_eq!(pool.kubectl("get pod web-1 -o jsonpath={.metadata.finalizers[0]}"), "example.com/backup");
    assert_eq!((pool.evictions(), pool.terminated()), (vec!["web-1 201".into()], String::new()));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_pod_that_tolerates_the_cordon_is_named_and_evicted_once() {
    let pool = Pool::new("tolerant", 1);
    let mut deployment = pool.workload("Deployment", "agent");
    deployment["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let mut slow = pool.pod("slow", 1);
    slow["metadata"]["finalizers"] = json!(["example.com/slow"]);
    pool.create([deployment, slow]);
    pool.await_ready_pods(2);
    pool.ok("plan job.yaml").says("tolerates the cordon, so it may come back");
    let agents = || pool.kubectl("get pods -l app=agent --field-selector status.phase=Running -o name");
    let first = agents();

    let engine = pool.spawn("run job.yaml");
    until("the pod to come back", || !agents().is_empty() && !agents().contains(&first));
    pool.kubectl(r#"patch pod slow --type merge -p '{"metadata": {"finalizers": null}}'"#);
    engine.exits(0);
    assert_eq!(pool.evictions().len(), 2);
    pool.ok("logs job drain").says("was scheduled in spite of the cordon");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn an_evicted_pod_counts_until_it_is_deleted_and_not_only_until_it_has_ended() {
    let pool = Pool::new("unmount", 1);
    let mut pod = pool.pod("web-1", 1);
    pod["metadata"]["annotations"] = json!({"stand-in/frozen": "true"});
    pod["metadata"]["finalizers"] = json!(["example.com/volume"]);
    pool.create([pod]);
    pool.define("", "drain: {timeout: 2s}");
    pool.exits(3, "run job.yaml");
    pool.kubectl(r#"patch pod web-1 --subresource status -p '{"status": {"phase": "Succeeded"}}'"#);
    pool.ok("retry job");
    pool.exits(3, "resume job").says("pod unmount/web-1");
    assert_eq!(pool.terminated(), "");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn after_a_restart_the_drain_is_repeated_before_each_step_that_disrupts_the_node() {
    let pool = Pool::new("again", 1);
    let each = "[cordon: true, drain: true, run: act patch, {name: wait, approve: Reboot?}, run: act reboot]";
    pool.write(
        "job.yaml",
        &format!("kind: rolling-update\nmembers: {{kubernetes: pool=again}}\neach: {each}"),
    );
    pool.exits(3, "run job.yaml").says("Reboot?");
    pool.create([pool.pod("late", 1)]);
    pool.ok("approve job");
    let _engine = pool.spawn_until("resume job", "reboot again-1");
    assert_eq!(
        (pool.kubectl("get pods -o name"), pool.evictions()),
        (String::new(), vec!["late 201".into()])
    );
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_name_that_another_machine_has_taken_is_not_terminated_after_a_drain_that_did_not_run() {
    let skipped = guarded(Cluster::shared(), "taken-skipped", 1);
    skipped.define("", "drain: {timeout: 1s}");
    skipped.exits(3, "run job.yaml");
    skipped.ok("skip job --step drain");
    let dead = unreachable("taken-dead", "{dead: act dead}");
    dead.spawn_until("run job.yaml", "dead taken-dead-1").kill();

    for (pool, node) in [(skipped, "taken-skipped-1"), (dead, "taken-dead-1")] {
        pool.kubectl(&format!("delete node {node}"));
        pool.cluster.apply(&pool.read("node.json").replace("NAME", node));
        if node.contains("dead") {
            pool.unstall("dead taken-dead-1");
        }
        pool.ok("resume job");
        assert_eq!((pool.terminated(), pool.nodes()), (String::new(), node.into()));
    }
}

/// One node that has stopped reporting, with a pod.
fn unreachable<'a>(name: &'a str, drain: &str) -> Pool<'a> {
    let pool = Pool::new(name, 0);
    pool.create([pool.frozen_node(1, "Unknown"), pool.pod("web-1", 1)]);
    pool.define("", &format!("drain: {drain}"));
    pool
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn an_unreachable_node_that_may_be_running_waits_for_a_person() {
    let pool = unreachable("silent", "{timeout: 3s, dead: 'false'}");
    assert!(pool.blockers().iter().any(|line| line.starts_with("node silent-1 has stopped reporting")));
    pool.exits(3, "run job.yaml").says("node silent-1 has stopped reporting, so its pods cannot end");
    assert_eq!(pool.terminated(), "");
    pool.ok("skip job --step drain");
    pool.ok("resume job");
    assert_eq!(pool.nodes(), "silent-1-new");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn an_unreachable_node_is_not_drained_if_the_policy_or_the_provider_says_so() {
    for (name, drain, step, reason) in [
        ("skipped", "{unreachable: skip}", "drain", "has stopped reporting, so its drain is skipped"),
        ("dead", "{dead: echo the machine is stopped}", "dead", "the machine is stopped"),
    ] {
        let pool = unreachable(name, drain);
        pool.ok("run job.yaml");
        pool.ok(&format!("logs job {step}")).says(reason);
        assert_eq!((pool.evictions(), pool.nodes()), (Vec::new(), format!("{name}-1-new")));
    }
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_machine_that_never_joined_needs_no_drain_and_an_uncordoned_node_gets_none() {
    let pool = Pool::new("loose", 1);
    pool.create([pool.pod("web-1", 1)]);
    pool.write("job.yaml", "kind: workflow\nsteps: [{name: absent, drain: loose-9}, {drain: loose-1}]");
    pool.exits(3, "run job.yaml").says("node loose-1 is not cordoned");
    pool.ok("logs job absent").says("node loose-9 is gone, so there is nothing to drain");
    assert!(pool.evictions().is_empty());
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn our_own_node_goes_last_and_only_with_consent_and_our_own_pod_after_the_others() {
    let pool = Pool::new("own", 2);
    pool.create([pool.pod("engine", 1), pool.pod("web-1", 1)]);
    pool.set_env("POD_NAMESPACE", "own");
    pool.set_env("POD_NAME", "engine");
    assert_eq!(pool.json("plan job.yaml")["rollouts"][0]["order"], json!(["own-2", "own-1"]));
    pool.exits(3, "run job.yaml").says("rollbook runs on this node");
    assert_eq!(pool.nodes(), "own-1, own-2-new");
    pool.ok("approve job");
    pool.ok("resume job");
    assert_eq!(pool.evictions(), ["web-1 201", "engine 201"]);

    pool.set_env("NODE_NAME", "own-1-new");
    assert_eq!(pool.json("plan job.yaml")["rollouts"][0]["order"], json!(["own-2-new", "own-1-new"]));
}
