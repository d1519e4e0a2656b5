//! No instance goes undrained, and no change costs more nodes than the budget.

use super::{fleet::*, *};

const NO_DRAIN: &str = "no node can be drained or checked";

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn without_its_cluster_no_instance_is_replaced_removed_or_given_another_role() {
    let fleet = Fleet::running("lost-cluster", 2);
    fleet.plant_role("theirs");
    let (instances, original) = (fleet.instance_ids(), fleet.read("web.yaml"));
    let changes = [
        json!({"configuration": {"image": fleet.aws.images[1]}}),
        json!({"configuration": {"roleName": "theirs", "instanceProfileName": "theirs"}}),
        json!({"configuration": {"subnets": [fleet.aws.subnets[0]]}}),
        json!({"minSize": 1, "maxSize": 1}),
    ];
    fleet.misdirect(&[]);
    for change in changes {
        fleet.write("web.yaml", &original);
        fleet.edit(json!({"spec": {"eks": change}}));
        assert!(fleet.json("plan web.yaml")["blockers"].to_string().contains(NO_DRAIN));
        fleet.exits(1, "run web.yaml").says(NO_DRAIN).says("context dev is for another cluster");
    }
    fleet.exits(1, "destroy web.yaml --yes").says(NO_DRAIN);
    fleet.set_env("KUBECONFIG", fleet.path("absent").to_str().unwrap());
    fleet.exits(1, "run web.yaml").says("there is no kubeconfig").says("--set no_cluster=true");
    fleet.misdirect(&["reader", "admin"]);
    fleet
        .exits(1, "run web.yaml")
        .says("`--set context=reader` or `--set context=admin` selects the right cluster");
    fleet.misdirect(&["prod"]);
    fleet.exits(1, "run web.yaml --set context=dev").says("`--set context=prod` selects the right cluster");
    assert_eq!((fleet.writes(), fleet.instance_ids()), (vec![], instances));

    fleet.write("web.yaml", &original);
    fleet.use_image(1);
    fleet.ok("run web.yaml");
    assert_eq!(fleet.images(), [1, 1]);
    fleet.assert_kept(1);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn no_change_to_the_file_costs_more_nodes_than_the_budget() {
    let fleet = Fleet::running("budget", 3);
    fleet.aws.set("checks_user_data", false.into());
    fleet.plant_role("theirs");
    let [modern, unnamed] =
        ["amazon-eks-node-al2023-x86_64-standard-1.31", "bottlerocket"].map(|it| fleet.register(it));
    let family = |name| json!({"metadata": {"annotations": {"instancemgr.keikoproj.io/os-family": name}}});
    let configuration = |fields| json!({"spec": {"eks": {"configuration": fields}}});
    let original = fleet.read("web.yaml");
    let attempt = |code, edits: &[Value], flags: &str| {
        fleet.write("web.yaml", &original);
        edits.iter().for_each(|edit| fleet.edit(edit.clone()));
        fleet.exits(code, &format!("run web.yaml {flags}"))
    };

    let worker = configuration(json!({"labels": {"node-role.kubernetes.io/worker": ""}}));
    attempt(2, &[worker], "").says("the kubelet does not start");
    attempt(1, &[configuration(json!({"image": modern})), family("amazonlinux2")], "")
        .says("no instance could join");
    attempt(1, &[configuration(json!({"image": "ami-0123456789abcdef0"}))], "").says("there is no image");
    attempt(3, &[json!({"spec": {"eks": {"minSize": null, "maxSize": null}}})], "")
        .says("Remove every instance");
    fleet.ok("cancel web");
    fleet.exits(1, "resume web");
    assert_eq!(fleet.writes(), [""; 0]);
    fleet.assert_kept(3);

    // Nothing tells of these faults but an instance that does not join.
    let wrong_flag = vec![configuration(json!({"bootstrapArguments": "--network-plugin=cni"}))];
    for edits in [wrong_flag, vec![configuration(json!({"image": unnamed})), family("amazonlinux2")]] {
        attempt(3, &edits, "--set ready_timeout=12s").says("has no replacement yet");
        assert_eq!(fleet.aws.boots().iter().filter(|boot| !boot["fault"].is_null()).count(), 1);
        fleet.roll_back("web");
        fleet.await_serving(3);
        fleet.assert_kept(2);
    }

    let fields = json!({
        "image": modern, "bootstrapArguments": "--network-plugin=cni", "roleName": "theirs", "instanceProfileName": "theirs",
    });
    attempt(0, &[configuration(fields)], "").says("`bootstrapArguments` has no effect");
    assert!(fleet.aws.instances().iter().all(|instance| instance["ImageId"] == *modern));
    assert!(fleet.is_mapped("theirs") && !fleet.is_mapped(&fleet.own()));
    fleet.await_serving(3);
    fleet.assert_kept(2);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_pod_that_would_lose_data_blocks_an_upgrade_unless_its_namespace_is_allowed() {
    let fleet = Fleet::running("scratch", 1);
    let patch = json!({"metadata": {"ownerReferences": null}, "spec": {"volumes": [{"name": "data", "emptyDir": {}}]}});
    fleet.place("db", &fleet.instance_ids()[0], patch);
    fleet.use_image(1);
    fleet
        .ok("plan web.yaml")
        .says("pod scratch/db has no controller")
        .says("would lose its emptyDir data (data)");
    fleet
        .exits(3, "run web.yaml --set drain_unowned=true")
        .says("would lose its emptyDir")
        .says("drain_empty_dir");
    assert_eq!((fleet.kubectl("get pods -o name"), fleet.images()), ("pod/db".into(), vec![0]));
    fleet.ok("run web.yaml --supersede --set drain_unowned=true --set drain_empty_dir=other,scratch");
    assert_eq!(fleet.images(), [1]);
    fleet.assert_kept(0);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn an_instance_that_is_detached_and_still_runs_is_not_taken_for_terminated() {
    let fleet = Fleet::running("detached", 1);
    let old = fleet.instance_ids().remove(0);
    fleet.place("db", &old, json!({"metadata": {"ownerReferences": null}}));
    fleet.use_image(1);
    fleet.exits(3, "run web.yaml").says("has no controller");
    let detach = json!({
        "AutoScalingGroupName": fleet.group()["AutoScalingGroupName"], "InstanceIds": [old],
        "ShouldDecrementDesiredCapacity": false,
    });
    fleet.aws.ask("autoscaling", "detach_instances", detach);
    fleet.kubectl("delete pod db");
    fleet.ok("retry web");
    fleet.exits(3, "resume web").says("still exists, but was detached");
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_blocked_drain_names_its_pod_while_it_is_still_trying() {
    let fleet = Fleet::running("blocked", 1);
    fleet.pin(&fleet.instance_ids()[0]);
    fleet.use_image(1);
    let _engine = fleet.spawn("run web.yaml --id next");
    fleet.await_status("next", "the cause", |status| {
        status["activity"].to_string().contains("cannot be evicted")
    });
    fleet.ok("status next").says("running: pod blocked/db cannot be evicted");
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_group_whose_nodes_cannot_be_checked_is_not_said_to_be_in_service() {
    let fleet = Fleet::running("unchecked", 1);
    fleet.ok("plan web.yaml").omits("not fully in service");
    fleet.misdirect(&[]);
    fleet.ok("plan web.yaml").says("is not fully in service: its nodes cannot be checked");
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_lower_max_size_drains_the_surplus_through_a_crash_and_leaves_the_zones_even() {
    let fleet = Fleet::running("surplus", 4);
    let instances = fleet.instance_ids();
    instances.iter().for_each(|id| fleet.place(id, id, json!({})));
    fleet.resize(1, 2);
    fleet.ok("plan web.yaml").says("drain and terminate the instances above 2, 1 at a time");
    fleet.aws.inject(Mishap::HoldReply, "autoscaling:Terminate*", 0, 1);
    let engine = fleet.spawn("run web.yaml --id smaller");
    fleet.aws.await_mishap();
    engine.kill();
    fleet.aws.heal();
    fleet.ok("resume smaller");

    let group = fleet.group();
    assert_eq!([&group["MinSize"], &group["DesiredCapacity"], &group["MaxSize"]], [1, 2, 2]);
    assert_eq!(group["SuspendedProcesses"], json!([]));
    assert_eq!(sorted(&group["Instances"], "AvailabilityZone"), ["eu-west-1a", "eu-west-1b"]);
    assert!(fleet.instance_ids().iter().all(|id| instances.contains(id)));
    fleet.assert_kept(2);
    assert_eq!(fleet.writes_of("run web.yaml --id same"), [""; 0]);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_shrink_that_is_stuck_lets_the_group_heal_but_not_grow_and_is_rolled_back() {
    let fleet = Fleet::running("stuck-shrink", 2);
    fleet.resize(1, 1);
    let going = text(&fleet.json("plan web.yaml")["rollouts"][0]["order"][0]).to_owned();
    fleet.pin(&going);
    fleet.exits(3, "run web.yaml --set drain_timeout=2s").says("pod stuck-shrink/db cannot be evicted");
    assert_eq!(sorted(&fleet.group()["SuspendedProcesses"], "ProcessName"), ["AZRebalance"]);
    assert_eq!(fleet.group()["MaxSize"], 2);
    fleet.roll_back("web");
    let group = fleet.group();
    assert_eq!(json!([group["MinSize"], group["MaxSize"], group["SuspendedProcesses"]]), json!([2, 6, []]));
    fleet.await_serving(2);
    fleet.assert_kept(1);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_change_after_which_auto_scaling_ends_instances_says_how_many_and_asks() {
    let fleet = Fleet::running("rebalance", 4);
    let spot = json!({"spotRatio": 25, "instanceTypes": [{"type": "m5a.large"}]});
    let changes =
        [(json!({"subnets": [fleet.aws.subnets[0]]}), 2), (json!({"mixedInstancesPolicy": spot}), 1)];
    for (change, count) in changes {
        fleet.configure(change);
        let harm = format!("terminates up to {count} of the 4 instances itself, undrained");
        fleet.ok("plan web.yaml").says(&harm);
        fleet.aws.forget_calls();
        fleet.exits(3, "run web.yaml").says(&harm);
        assert_eq!(fleet.writes(), [""; 0]);
        fleet.ok("approve web");
        fleet.ok("resume web");
        assert_eq!(fleet.undrained(), count);
    }
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn the_rollback_of_a_creation_drains_its_nodes_before_it_takes_their_role() {
    let fleet = Fleet::running("unmade", 2);
    fleet.instance_ids().iter().for_each(|id| fleet.place(id, id, json!({})));
    fleet.roll_back("creation");
    fleet.assert_empty();
    assert!(!fleet.is_mapped(&fleet.own()));
    fleet.assert_kept(0);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn an_instance_whose_node_is_new_since_its_drain_was_skipped_is_not_terminated() {
    let fleet = Fleet::running("rejoined", 1);
    let instances = fleet.instance_ids();
    fleet.pin(&instances[0]);
    fleet.use_image(1);
    fleet.exits(3, "run web.yaml --set drain_timeout=1s");
    fleet.kubectl(&format!("delete node {}", instances[0]));
    fleet.await_serving(1);
    fleet.ok("skip web --step upgrade/drain");
    fleet.exits(3, "resume web").says("which this run has not drained");
    assert_eq!(fleet.instance_ids(), instances);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_destroy_that_is_cancelled_halfway_leaves_the_zones_even_and_another_waits_for_a_deletion_under_way() {
    let fleet = Fleet::running("halfway", 4);
    fleet.aws.inject(Mishap::HoldReply, "autoscaling:Terminate*", 1, 1);
    let engine = fleet.spawn("destroy web.yaml --yes");
    fleet.aws.await_mishap();
    fleet.ok("pause web");
    fleet.aws.heal();
    engine.exits(3);
    fleet.ok("cancel web");
    fleet.exits(1, "resume web");
    fleet.exits(2, "rollback web --yes");
    assert_eq!(sorted(&fleet.group()["Instances"], "AvailabilityZone"), ["eu-west-1a", "eu-west-1b"]);
    fleet.assert_kept(2);

    fleet.aws.set("slow", true.into());
    fleet.aws.inject(Mishap::HoldReply, "autoscaling:DeleteAutoScalingGroup", 0, 1);
    let engine = fleet.spawn("destroy web.yaml --yes");
    fleet.aws.await_mishap();
    engine.kill();
    fleet.aws.heal();
    fleet.ok("destroy web.yaml --yes --supersede").omits("shrink");
    fleet.assert_empty();
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn skipping_each_step_of_a_destroy_that_fails_costs_no_node_and_nothing_that_it_needs() {
    let fleet = Fleet::running("skipper", 1);
    let before = fleet.inventory();
    fleet.pin(&fleet.instance_ids()[0]);
    fleet.exits(3, "destroy web.yaml --yes --set drain_timeout=1s");
    fleet.ok("skip web --all");
    for step in ["shrink/fits", "scaling-group"] {
        fleet.exits(3, "resume web").says("may still have pods");
        fleet.ok(&format!("skip web --step {step}"));
    }
    fleet.exits(1, "resume web").says("launch template prod-skipper-web stays");
    assert_eq!((fleet.inventory(), fleet.kubectl("get pods -o name")), (before, "pod/db".into()));
    fleet.assert_kept(0);
}
