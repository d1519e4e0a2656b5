//! `terminate: {ec2: {}}`, on a real control plane and moto.

use serde_json::json;

use super::pool::Pool;
use crate::{aws::Cloud, harness::*};

/// A pool whose nodes have these provider ids, and that reaches the cloud's account.
fn pool<'a>(name: &'a str, cloud: &Cloud, provider_ids: &[String]) -> Pool<'a> {
    let pool = Pool::new(name, provider_ids.len());
    cloud.aws.admit(&pool);
    for (number, id) in (1..).zip(provider_ids) {
        pool.kubectl(&format!("patch node {name}-{number} -p '{}'", json!({"spec": {"providerID": id}})));
    }
    pool.write("job.yaml", &pool.read("job.yaml").replace("{run: sh cloud}", "{ec2: {}, retry: 1}"));
    pool
}

#[test]
#[ignore = "needs a Kubernetes control plane and moto"]
fn an_instance_is_terminated_once_through_crashes_and_its_scaling_group_keeps_its_capacity() {
    let cloud = Cloud::new();
    cloud.scaling_group(2);
    let (lone, pooled) = (cloud.launch("node"), cloud.pooled());
    let ids = [&pooled[0], &lone];
    let pool = pool("ec2", &cloud, &ids.map(|id| format!("aws:///eu-west-1a/{id}")));
    pool.ok("submit job.yaml");
    for (number, id) in (1..).zip(ids) {
        for mishap in [Mishap::HoldRequest, Mishap::HoldReply] {
            cloud.aws.inject(mishap, "write", 0, 1);
            let engine = pool.spawn("resume job");
            cloud.aws.await_mishap();
            engine.kill();
            cloud.aws.heal();
        }
        assert!(!cloud.ids().contains(id));
        pool.kubectl(&format!("delete node ec2-{number}"));
        pool.create([serde_json::from_str(
            &pool.read("node.json").replace("NAME", &format!("ec2-{number}-new")),
        )
        .unwrap()]);
    }
    pool.ok("resume job");

    let done =
        cloud.aws.calls().into_iter().filter(|call| call["is_write"] == true && call["is_done"] == true);
    assert_eq!(
        column(&done.collect(), "action"),
        ["autoscaling:TerminateInstanceInAutoScalingGroup", "ec2:TerminateInstances"]
    );
    assert!(
        cloud.pooled().len() == 2 && cloud.pooled().contains(&pooled[1]) && cloud.ids() == cloud.pooled()
    );
}

#[test]
#[ignore = "needs a Kubernetes control plane and moto"]
fn a_node_whose_instance_is_not_in_this_account_does_not_count_as_terminated() {
    for (name, id, cause) in [
        (
            "elsewhere",
            "aws:///us-east-1a/i-0123456789abcdef0",
            "EC2 knows no instance i-0123456789abcdef0 in account",
        ),
        ("other-cloud", "gce://shop/zone/i-1", "is not an EC2 instance"),
    ] {
        let cloud = Cloud::new();
        pool(name, &cloud, &[id.into()]).exits(3, "run job.yaml").says(cause);
        assert_eq!(cloud.aws.writes(), [""; 0]);
    }
}

#[test]
#[ignore = "needs a Kubernetes control plane and moto"]
fn a_fargate_node_is_a_blocker_and_is_not_drained() {
    let cloud = Cloud::new();
    let pool = pool("fargate", &cloud, &["aws:///eu-west-1a/0a1b2c/fargate-ip-10-0-1-7.internal".into()]);
    pool.create([pool.pod("web-1", 1)]);
    assert!(pool.blockers()[0].contains("cannot terminate a node that is not an EC2 instance: fargate-1"));
    pool.exits(3, "run job.yaml").says("compute-type!=fargate");
    assert!(pool.ever_cordoned().is_empty() && pool.evictions().is_empty());
}

#[test]
#[ignore = "needs a Kubernetes control plane and moto"]
fn the_example_job_gets_a_pod_whose_successor_carries_its_run_on_and_asks_before_its_own_node() {
    let (cluster, cloud) = (Cluster::start(0), Cloud::new());
    let (pool, ids) = (Pool::on(&cluster, "workers", 2), [cloud.launch("node"), cloud.launch("node")]);
    cloud.aws.admit(&pool);
    for (number, id) in (1..).zip(&ids) {
        let patch = json!({"spec": {"providerID": format!("aws:///eu-west-1a/{id}")}});
        pool.kubectl(&format!("patch node workers-{number} -p '{patch}'"));
    }
    cluster.apply_strictly(include_str!("../../../examples/kubernetes/replace-nodes-job.yaml"));
    cluster.await_get("pods -n rollbook", |pods| pods["items"][0].is_object());

    // What the kubelet would make of the pod, on the first node.
    let pod = &cluster.get("pods -n rollbook")["items"][0];
    let uid = text(&pod["metadata"]["labels"]["batch.kubernetes.io/controller-uid"]);
    let arguments =
        Vec::from_iter(pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text)).join(" ");
    let arguments = arguments.replace("$(JOB_UID)", uid).replace("/etc/rollbook/", "");
    pool.write(
        "workers.yaml",
        text(&cluster.get("configmap replace-nodes -n rollbook")["data"]["workers.yaml"]),
    );
    pool.set_env("NODE_NAME", "workers-1");
    let replace = |number: usize| {
        until("the instance to end", || !cloud.ids().contains(&ids[number - 1]));
        pool.kubectl(&format!("delete node workers-{number}"));
        cluster.apply(&pool.read("node.json").replace("NAME", &format!("workers-{number}-new")));
    };

    let first = pool.spawn(&arguments);
    replace(2);
    first.kill();
    let second = pool.spawn(&arguments);
    second.await_words("rollbook approve");
    assert_eq!(cloud.ids(), ids[..1]);
    pool.ok("approve workers");
    replace(1);
    second.exits(0);
    assert_eq!((pool.runs(), cloud.aws.writes().len()), ("workers succeeded".into(), 2));
}
