//! Files of Kubernetes resources as their users keep them, and the options of the controller. Nothing here needs a cluster.

use serde_json::{Value, json};

use crate::harness::*;

fn node_group(name: &str, spec: &str) -> String {
    format!("{{apiVersion: deckhouse.io/v1, kind: NodeGroup, metadata: {{name: {name}}}, spec: {{{spec}}}}}")
}

const CLASS: &str =
    "{apiVersion: deckhouse.io/v1, kind: AWSInstanceClass, metadata: {name: big}, spec: {size: 2}}";
const CLOUD: &str = "nodeType: CloudEphemeral, cloudInstances: {classReference: {kind: AWSInstanceClass, name: big}, minPerZone: 1, maxPerZone: 1}";

#[test]
fn each_group_of_a_file_or_a_list_is_a_definition_whatever_their_order() {
    let bed = Bed::new();
    let documents = [CLASS.to_owned(), node_group("a", "nodeType: Static"), node_group("b", CLOUD)];
    bed.write("stream.yaml", &documents.join("\n---\n"));
    bed.write("list.yaml", &format!("{{apiVersion: v1, kind: List, items: [{}]}}", documents.join(", ")));
    bed.write("big.yaml", "{kind: provider, name: big, commands: {list: x, create: y, destroy: z}}");
    for file in ["stream.yaml", "list.yaml"] {
        assert_eq!(column(&bed.json(&format!("validate {file} --set zones=x")), "name"), ["a", "b"]);
        bed.ok(&format!("validate {file}"))
            .says("is valid: NodeGroup b")
            .says("needs a `kind: provider` named `big`");
        bed.exits(2, &format!("submit {file}")).says("there is no provider named `big`");
        bed.exits(2, &format!("validate {file} --set zone=x"))
            .says("no resource in this file has a setting `zone`");
        bed.exits(2, &format!("submit {file} --with big.yaml --id one")).says("leave out --id");
    }
    assert_eq!(column(&bed.json("submit list.yaml --with big.yaml"), "id"), ["a-nodegroup", "b-nodegroup"]);
    bed.write("twice.yaml", &[&*documents[1], &documents[1]].join("\n---\n"));
    bed.exits(2, "validate twice.yaml").says("has NodeGroup/a twice");
}

#[test]
fn a_server_takes_one_resource_in_each_request() {
    let bed = Bed::new();
    let file = ["a", "b"].map(|name| node_group(name, "nodeType: Static")).join("\n---\n");
    bed.write("two.yaml", &file);
    let server = bed.serve("");
    assert_eq!(column(&bed.json(&server.remote("submit two.yaml")), "id"), ["a-nodegroup", "b-nodegroup"]);
    let mut request = json!({"file": "two.yaml", "files": {"two.yaml": file}});
    assert!(server.api().post("validate", &request).is(400).to_string().contains("NodeGroup/a, NodeGroup/b"));
    request["resource"] = "NodeGroup/b".into();
    assert_eq!(server.api().post("validate", &request).is(200)["name"], "b");
}

#[test]
fn a_definition_is_read_from_standard_input_if_it_has_a_name() {
    let bed = Bed::new();
    let piped = |text: &str, arguments: &str| {
        bed.write("input", text);
        let mut command = bed.command(arguments);
        command.stdin(std::fs::File::open(bed.path("input")).unwrap());
        Process::start(&bed, command)
    };
    piped(&node_group("a", "nodeType: Static"), "validate -").exits(0).says("- is valid: NodeGroup a");
    piped("kind: workflow\nname: hello\nsteps: [{run: touch ran}]", "run -").exits(0);
    assert!(bed.path("ran").exists());
    piped("kind: workflow\nsteps: [{run: x}]", "run -").exits(2).says("give it a `name:`");
    piped("kind: workflow\nstep: []", "validate -").exits(2).says("(standard input):2:1");
    bed.write("group.yaml", &node_group("b", CLOUD));
    assert!(piped(CLASS, "validate group.yaml --with - --json").exits(0).has("\"size\": 2"));
    piped(CLASS, "validate - --with -").exits(2).says("only one file can be `-`");
}

#[test]
fn a_node_groups_harmless_fields_are_taken_and_its_broken_ones_are_refused() {
    let bed = Bed::new();
    let quick =
        "nodeType: CloudEphemeral, cloudInstances: {minPerZone: 1, maxPerZone: 1, quickShutdown: true}";
    for (spec, code, words) in [
        ("nodeType: Static, fencing: {mode: Disabled}, staticInstances: {count: 0}", 0, "\"cloud\": null"),
        ("nodeType: Static, gpu: {sharing: MIG, mig: {partedConfig: all-1g.5gb}}", 0, "all-1g.5gb"),
        (quick, 0, "\"drain_timeout\": \"5m\""),
        ("nodeType: Static, fencing: {mode: Watchdog}", 2, "does not support fencing"),
        ("nodeType: Static, gpu: {sharing: Mig}", 2, "unknown value `Mig`"),
        ("nodeType: Static, kubelet: {maxPod: 3}", 2, "unknown field `maxPod`"),
        ("nodeType: Static, kubelet: {maxPods: lots}", 2, "lots"),
        ("nodeType: Static, cri: {typo: Docker}", 2, "unknown field `typo`"),
        ("nodeType: Static, nodeTemplate: {labels: {team: web team}}", 2, "does not accept `team=web team`"),
        ("nodeType: Static, nodeTemplate: {taints: [{key: a b, effect: NoSchedule}]}", 2, "does not accept"),
        ("nodeType: CloudPermanent, staticInstances: {count: 1}", 2, "only a Static or CloudStatic group"),
    ] {
        bed.write("group.yaml", &node_group("a", spec));
        bed.exits(code, "validate group.yaml --json").says(words);
    }
    bed.write("group.yaml", &node_group("a, deletionTimestamp: '2030-01-01T00:00:00Z'", "nodeType: Static"));
    bed.exits(2, "validate group.yaml").says("use `rollbook destroy`");
}

#[test]
fn the_controller_refuses_an_option_that_would_do_nothing() {
    let bed = Bed::new();
    for (arguments, words) in [
        ("serve --namespace shop", "--namespace needs `--watch instancegroups`"),
        ("serve --watch instancegroups --with x.yaml", "--with needs `--watch nodegroups`"),
        ("serve --watch nodegroups --with x.yaml", "x.yaml: No such file"),
        ("serve --watch nodegroups --set zone=a", "did you mean `zones`?"),
        ("serve --watch nodegroups --listen 127.0.0.1:0", "no cluster is configured"),
        ("manifests --watch instancegroups --instance-class AWSInstanceClass", "needs `--watch nodegroups`"),
        ("manifests --upgrade-resource rollingupgrades", "NAMESPACE/PLURAL.GROUP"),
    ] {
        bed.exits(2, arguments).says(words);
    }
}

#[test]
fn a_controller_outside_the_cluster_gets_only_the_resource_definitions() {
    let bed = Bed::new();
    assert_eq!(column(&bed.json("manifests --only-crds")["items"], "kind"), ["CustomResourceDefinition"; 2]);
    bed.exits(2, "manifests --only-crds --image mine").says("cannot be used with");
}

#[test]
fn a_controller_for_one_namespace_gets_no_right_to_the_groups_of_another() {
    let list = Bed::new()
        .json("manifests --watch instancegroups --namespace shop --upgrade-resource ops/rolls.example.com");
    let place = |resource: &str| {
        let names_it = |role: &&Value| role["rules"].to_string().contains(&format!("[\"{resource}\"]"));
        let roles = list["items"].as_array().unwrap().iter().filter(names_it);
        Vec::from_iter(roles.map(|role| role["metadata"]["namespace"].as_str().unwrap_or("all")))
    };
    assert_eq!(
        ["instancegroups", "events", "rolls", "nodegroups"].map(place),
        [vec!["shop"], vec!["shop"], vec!["ops"], vec![]]
    );
}
