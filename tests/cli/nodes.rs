//! Kubernetes nodes, on a real control plane.

use crate::harness::{Bed, Cluster};

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn the_documented_rules_allow_no_forced_deletion() {
    let cluster = Cluster::shared();
    cluster.apply("---\n{apiVersion: v1, kind: Namespace, metadata: {name: rules}}");
    let bed = Bed::workflow("steps: [{name: force, run: kubectl delete pod web -n rules --force}]");
    cluster.admit(&bed);
    bed.exits(3, "run job.yaml");
    assert!(
        cluster.calls().iter().any(|call| call["verb"] == "delete" && call["responseStatus"]["code"] == 403)
    );
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn the_test_cluster_keeps_its_nodes_over_a_restart() {
    let cluster = Cluster::start(2);
    cluster.restart_api(|| assert!(!cluster.command("get nodes").output().unwrap().status.success()));
    cluster.await_get("nodes", |nodes| nodes["items"].as_array().unwrap().len() == 2);
}
