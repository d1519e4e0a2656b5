//! The machines of a `NodeGroup`: how they are made, replaced and removed.

use super::*;

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn machines_are_kept_between_their_bounds_and_rolled_one_at_a_time_over_all_zones() {
    let group = Group::new("roll");
    let define = |min, max, class, id| {
        group.define_cloud(&format!("zones: [a, b], minPerZone: {min}, maxPerZone: {max}"), "", class, id);
    };
    define(1, 2, "cores: 2", "");
    group.bed.ok("plan group.yaml").says("Group roll.b").says("(a new instance)");
    group.once(QUICKLY);
    let (first, status) = (group.names(), group.status());
    assert_eq!(
        [&status["nodes"], &status["ready"], &status["instances"], &status["min"], &status["max"]],
        [2, 2, 2, 2, 4]
    );
    assert_eq!(
        (&status["zones"], &status["instance_class"]),
        (&json!(["a", "b"]), &json!("TestInstanceClass/small"))
    );
    assert!(!json!(group.nodes()).to_string().contains("uninitialized"));
    assert!(group.bed.read(&format!("machines/{}", first[0])).contains(r#""classSpec":{"cores":2}"#));

    define(0, 2, "cores: 2", "");
    group.once(QUICKLY);
    assert_eq!(group.names(), first);

    for (class, id) in [("cores: 4", ""), ("cores: 4", "again")] {
        let before = group.names();
        group.bed.remove("cloud.log");
        define(1, 2, class, id);
        group.once(QUICKLY);
        assert_eq!(group.verbs(), "create destroy create destroy");
        assert_eq!(group.bed.read("cloud.log").matches("cordoned=true").count(), 2);
        let after = group.names();
        assert!(after.len() == 2 && after.iter().all(|name| !before.contains(name)), "{after:?}");
    }

    define(0, 0, "cores: 4", "again");
    group.once(QUICKLY);
    assert_eq!(group.nodes().len(), 0);
}

/// A group of two machines, whose one place is taken by an update until the returned node finishes it.
fn with_its_place_taken(name: &'static str, spec: &str, class: &str) -> (Group, String) {
    let group = Group::new(name);
    group.define_cloud("minPerZone: 2, maxPerZone: 2", "", class, "");
    group.once(QUICKLY);
    let busy = group.names().remove(0);
    ask(&busy, "waiting-for-approval");
    group.define_cloud("minPerZone: 2, maxPerZone: 2", spec, class, "");
    group.bed.remove("cloud.log");
    (group, busy)
}

#[track_caller]
fn assert_replaces_only_once_the_place_is_free(group: &Group, busy: &str, flags: &str, cause: &str) {
    let _running = group.start(&format!("{QUICKLY} {flags}"));
    group.await_status("updating", json!([busy]));
    group.bed.await_status(&group.run, "its machines to be seen", |it| {
        it.members().matches("succeeded").count() == 2
    });
    // A look that comes after that has had every reason to pick a machine, but for the budget.
    cluster().kubectl(&format!("label node {busy} --overwrite node.deckhouse.io/type=other"));
    await_node(busy, |node| node["metadata"]["labels"]["node.deckhouse.io/type"] == "CloudEphemeral");
    group.bed.ok(&format!("history {}", group.run)).omits(cause);
    take_configuration(busy);
    until("a machine to be replaced", || group.verbs().starts_with("create destroy"));
    group.bed.ok(&format!("history {}", group.run)).says(cause);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn an_old_preemptible_machine_is_replaced_within_the_budget() {
    let (group, busy) = with_its_place_taken("spot", "", "preemptible: true");
    assert_replaces_only_once_the_place_is_free(
        &group,
        &busy,
        "--set preemptible_age=1s",
        "it is preemptible",
    );
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn chaos_replaces_a_machine_within_the_budget() {
    let (group, busy) = with_its_place_taken("chaos", "chaos: {mode: DrainAndDelete, period: 1m}", "");
    assert_replaces_only_once_the_place_is_free(&group, &busy, "", "`chaos` picked it at random");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_roll_waits_for_the_place_of_an_update_and_repeats_nothing_after_a_kill() {
    let (group, busy) = with_its_place_taken("held", "", "cores: 2");
    group.define_cloud("minPerZone: 2, maxPerZone: 2", "", "cores: 4", "");
    let running = group.start(QUICKLY);
    group.await_wait("updating nodes use up maxConcurrent");
    assert_eq!(group.verbs(), "");
    take_configuration(&busy);
    until("a machine to be made", || !group.verbs().is_empty());
    running.kill();
    let _running = group.bed.spawn("resume held-nodegroup");
    until("both machines to go", || {
        group.verbs().matches("destroy").count() == 2 && group.nodes().len() == 2
    });
    assert_eq!(group.verbs(), "create destroy create destroy");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn in_rolling_update_mode_an_approved_node_hands_its_place_to_its_replacement() {
    let (group, busy) = with_its_place_taken("swap", "disruptions: {approvalMode: RollingUpdate}", "");
    ask(&busy, "rolling-update");
    let _running = group.start(QUICKLY);
    until("the node to go", || !group.names().contains(&busy));
    assert_eq!((group.verbs().as_str(), group.nodes().len()), ("create destroy", 2));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_machine_without_a_node_is_removed_and_a_ready_node_outlives_a_wrong_listing() {
    let group = Group::new("lost");
    group.define_cloud("zones: [a], minPerZone: 2, maxPerZone: 2", "", "cores: 2", "");
    group.once(QUICKLY);
    let names = group.names();
    cluster().kubectl(&format!("delete node {}", names[0]));
    group.bed.remove(&format!("machines/{}", names[1]));
    group.bed.remove("cloud.log");
    group.define_cloud("zones: [a], minPerZone: 0, maxPerZone: 0", "", "cores: 2", "");
    group.bed.set_env("ROLLBOOK_STORE", group.bed.path("new-store").to_str().unwrap());
    group.once(QUICKLY);
    assert_eq!((group.verbs(), group.names()), ("destroy".into(), vec![names[1].clone()]));
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn nodes_that_another_controller_made_are_not_doubled_unasked() {
    let group = Group::of_nodes("foreign", 2, "");
    group.define_cloud("minPerZone: 2, maxPerZone: 2", "", "", "");
    let doubt = "already has 2 nodes that are not among rollbook's machines";
    assert!(group.bed.json("plan group.yaml")["blockers"].to_string().contains(doubt));
    group.bed.exits(3, &format!("run group.yaml --once {QUICKLY}")).says(doubt);
    assert_eq!(group.verbs(), "");
    group.bed.ok("approve foreign-nodegroup");
    group.bed.ok("resume foreign-nodegroup");
    assert_eq!(group.verbs(), "create create");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_class_or_zones_that_are_left_out_replace_no_machine_unasked_and_are_not_said_to_be_destroyed() {
    let group = Group::new("omitted");
    group.define_cloud("zones: [a], minPerZone: 1, maxPerZone: 1", "", "cores: 2", "");
    group.once(QUICKLY);
    let whole = group.bed.read("group.yaml");
    let is_class = |line: &&str| line.contains("kind: TestInstanceClass, metadata");
    let without_class = whole.replace(&format!("---\n{}\n", whole.lines().find(is_class).unwrap()), "");
    for (text, doubt) in [
        (without_class, "the instance class TestInstanceClass/small is not given"),
        (whole.replace("zones: [a], ", ""), "not among rollbook's machines in its zones"),
    ] {
        group.bed.write("group.yaml", &text);
        assert!(group.bed.json("plan group.yaml")["blockers"].to_string().contains(doubt));
        group.bed.exits(3, &format!("run group.yaml --once {QUICKLY}")).says(doubt);
        assert_eq!(group.verbs(), "create");
    }
    group.bed.exits(1, "destroy group.yaml --yes").says("zone a");
    assert_eq!(group.nodes().len(), 1);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_pod_with_scratch_data_keeps_its_machine_unless_its_loss_is_allowed() {
    let group = Group::new("cache");
    let define = |class| group.define_cloud("minPerZone: 1, maxPerZone: 1", "", class, "");
    define("cores: 2");
    group.once(QUICKLY);
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "App", "name": "web", "uid": "1", "controller": true});
    let metadata = json!({"name": "cache", "namespace": "default", "ownerReferences": [owner]});
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    let spec = json!({"nodeName": group.names()[0], "containers": [{"name": "c", "image": "none"}], "volumes": volumes});
    cluster()
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string());
    define("cores: 4");
    let loss = "pod default/cache would lose its emptyDir data";
    group.bed.ok("plan group.yaml").says(loss);
    group.bed.exits(3, &format!("run group.yaml --once {QUICKLY}")).says(loss);
    assert_eq!(group.verbs(), "create create");
    group.once(&format!("{QUICKLY} --set drain_empty_dir=default"));
    assert_eq!(group.verbs(), "create create destroy");
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn static_instances_are_joined_and_given_back_by_the_groups_provider() {
    let group = Group::new("hosts");
    // The provider takes the first free host, so one that was given back comes again under the same id.
    let first_free = "for id in $GROUP-1 $GROUP-2; do test -e machines/$id || break; done";
    group.bed.write("cloud", &CLOUD.replace("id=$GROUP-${ROLLBOOK_KEY##*-}", first_free));
    let keep = |count: usize, role: &str| {
        let spec = format!(
            "nodeType: Static, staticInstances: {{count: {count}, labelSelector: {{matchLabels: {{role: {role}}}}}}}"
        );
        group.write("{}", &spec, &format!("---\n{}", PROVIDER.replace("small", "hosts")));
        group.once(QUICKLY);
        assert_eq!(group.names().len(), count);
    };
    keep(1, "worker");
    let request: Value = serde_json::from_str(&group.bed.read("machines/hosts-1")).unwrap();
    assert_eq!(request["spec"]["labelSelector"]["matchLabels"], json!({"role": "worker"}));
    keep(2, "spare");
    keep(1, "spare");
    keep(2, "spare");
    keep(0, "spare");
    assert_eq!(group.verbs(), "create create destroy create destroy destroy");
    assert_eq!(group.bed.read("cloud.log").matches("cordoned=true").count(), 3);
}
