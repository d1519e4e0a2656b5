//! `vectors.json` has what Deckhouse's own functions gave. Where that was wrong, it is kept under `deckhouse`.

use std::path::Path;

use data_encoding::BASE64;
use rollbook_engine::{Period, Time};
use serde_json::{Value, json};

use super::{
    Concern, Findings, RuleInput,
    approval::{self, APPROVED, WAITING},
    certificate::{self, Rejection},
    configuration::update_epoch,
    deletion,
    node::{NodeState, Strings, are_same, part},
    standby,
    template::{self, NO_SCALE_DOWN},
};
use crate::{
    definition::Count,
    kinds::{Body, node_group::NodeGroup},
    kubernetes::Taint,
    load::{Files, load},
};

const REQUIRED: &str = "update.node.deckhouse.io/disruption-required";

fn each_vector(group: &str, check: impl Fn(&Value, &Value, &str)) {
    let vectors: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
    for vector in vectors[group].as_array().unwrap() {
        check(&vector["input"], &vector["expected"], vector["name"].as_str().unwrap());
    }
}

struct OneFile(String);

impl Files for OneFile {
    fn read(&self, _: &Path) -> std::io::Result<Vec<u8>> {
        Ok(self.0.clone().into_bytes())
    }
}

/// The group `g` with this spec, and these documents after it.
fn loaded(spec: &str, rest: &str, set: &[(&str, &str)]) -> Result<NodeGroup, String> {
    let provider =
        if spec.contains("CloudEphemeral") { "---\n{kind: provider, name: g, process: x}\n" } else { "" };
    let text = format!(
        "apiVersion: deckhouse.io/v1\nkind: NodeGroup\nmetadata: {{name: g}}\nspec: {spec}\n{provider}{rest}"
    );
    let set: Vec<_> = set.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    match load(Path::new("g.yaml"), &[], &set, &OneFile(text)).map_err(|error| error.to_string())?.body {
        Body::NodeGroup(group) => Ok(*group),
        other => panic!("{other:?}"),
    }
}

fn group(spec: &str) -> NodeGroup {
    loaded(spec, "", &[("checksum", "new")]).unwrap()
}

fn cloud(fields: &str) -> String {
    format!("{{nodeType: CloudEphemeral, cloudInstances: {{minPerZone: 1, maxPerZone: 3, {fields}}}}}")
}

fn noon() -> Time {
    "2026-01-05T12:00:00Z".parse().unwrap()
}

fn node(name: &str, is_ready: bool, annotations: &[&str]) -> Value {
    let annotations: Strings = annotations.iter().map(|name| ((*name).into(), String::new())).collect();
    json!({
        "metadata": {"name": name, "uid": name, "resourceVersion": "1", "annotations": annotations},
        "status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }}]},
    })
}

fn world(nodes: &[Value]) -> RuleInput<'_> {
    RuleInput { now: noon(), lists: vec![nodes], ..RuleInput::default() }
}

fn approved(found: &Findings) -> Vec<&str> {
    found.view.granted.keys().map(String::as_str).collect()
}

#[test]
fn maps_and_taints_are_merged_three_ways() {
    each_vector("template_map", |input, expected, name| {
        let [actual, wanted, last] =
            ["/actual", "/template", "/lastApplied"].map(|it| part::<Strings>(input, it));
        let merged = template::merge_map(&actual, &wanted, &last);
        assert_eq!(json!({"changed": merged != actual, "result": merged}), *expected, "{name}");
    });
    each_vector("taints_apply", |input, expected, name| {
        let [actual, wanted, last] =
            ["/actual", "/template", "/lastApplied"].map(|it| part::<Vec<Taint>>(input, it));
        let merged = template::merge_taints(&actual, &wanted, &last);
        assert_eq!(json!({"changed": !are_same(&merged, &actual), "result": merged}), *expected, "{name}");
    });
}

#[test]
fn a_node_is_initialized_once_it_has_the_taints_of_the_template() {
    each_vector("taints_cloud_node", |input, expected, name| {
        let mut taints: Vec<Taint> = part(input, "/actual");
        template::initialize(&mut taints, &part::<Vec<_>>(input, "/template"));
        assert!(are_same(&taints, &part::<Vec<_>>(expected, "/result")), "{name}");
    });
}

#[test]
fn a_template_is_applied_with_its_history() {
    each_vector("node_template", |input, expected, name| {
        let mut node = NodeState::read(&json!({"metadata": input["node"], "spec": input["node"]}));
        let node_type = serde_json::from_value(input["group"]["nodeType"].clone()).unwrap();
        template::apply(&mut node, "edge", node_type, &part(input, "/group"));
        assert!(node.unset(NO_SCALE_DOWN));
        let got = json!({"annotations": node.annotations, "labels": node.labels, "taints": node.taints});
        assert_eq!(got, *expected, "{name}");
    });
}

#[test]
fn the_epoch_and_the_limit_are_those_of_deckhouse() {
    each_vector("update_epoch", |input, expected, name| {
        let [cluster, group] = ["/clusterUUID", "/nodeGroup"].map(|it| part::<String>(input, it));
        assert_eq!(
            expected["epoch"],
            update_epoch(&cluster, &group, part(input, "/timestamp")).to_string(),
            "{name}"
        );
    });
    each_vector("max_concurrent", |input, expected, name| {
        let def =
            group(&format!("{{nodeType: Static, update: {{maxConcurrent: {}}}}}", input["maxConcurrent"]));
        assert_eq!(expected["limit"], approval::limit(def.max_concurrent, part(input, "/nodes")), "{name}");
    });
}

#[test]
fn placeholders_are_sized_by_the_newest_node() {
    each_vector("standby", |input, expected, name| {
        let mut spec = json!({"nodeType": input["nodeType"]});
        if input["nodeType"] != "Static" {
            for field in ["minPerZone", "maxPerZone", "zones", "standby"] {
                spec["cloudInstances"][field] = input[field].clone();
            }
            spec["cloudInstances"]["standbyHolder"] =
                json!({"overprovisioningRate": input["overprovisioningRate"]});
        }
        let zones = part::<Vec<String>>(input, "/providerZones").join(",");
        let def = loaded(&spec.to_string(), "", &[("zones", &*zones)][..zones.len().min(1)]).unwrap();
        let read = |node: &Value| NodeState {
            cpu: part(node, "/cpu"),
            memory: part(node, "/memory"),
            is_ready: part(node, "/ready"),
            is_cordoned: part(node, "/unschedulable"),
            created: part(node, "/created"),
            ..NodeState::default()
        };
        let nodes: Vec<NodeState> = input["nodes"].as_array().unwrap().iter().map(read).collect();
        let got = match def
            .cloud
            .and_then(|it| standby::placeholders(&it, &nodes, part(input, "/readyHolderPods")))
        {
            Some(it) => {
                json!({"needStandby": true, "reserveCPU": it.cpu, "reserveMemory": it.memory, "standby": it.count})
            }
            None => json!({"needStandby": false}),
        };
        assert_eq!(got, *expected, "{name}");
    });
}

#[test]
fn a_certificate_request_fails_on_its_first_fault() {
    each_vector("csr", |input, expected, name| {
        let mut spec = input.clone();
        spec["request"] = BASE64.encode(part::<String>(input, "/request").as_bytes()).into();
        let fault = certificate::check(&spec, &["w1.example.test".into(), "192.0.2.10".into()]).err();
        let got = fault.map(|fault| match fault {
            Rejection::ForeignAddress(_) => "foreignaddress".into(),
            fault => format!("{fault:?}").to_lowercase(),
        });
        assert_eq!(got, expected["failedCheck"].as_str().map(|check| check.replace('-', "")), "{name}");
    });
}

#[test]
fn nodes_that_are_down_or_going_take_places_and_a_lagging_listing_frees_none() {
    let def = group("{nodeType: Static, update: {maxConcurrent: 2}}");
    let mut nodes = ["c", "b", "a"].map(|name| node(name, true, &[WAITING])).to_vec();
    assert_eq!(approved(&world(&nodes).evaluate(&def)), ["a", "b"]);
    assert_eq!(approved(&RuleInput { going: ["x"].into(), ..world(&nodes) }.evaluate(&def)), ["a"]);
    let granted = [("c".to_owned(), "1".to_owned())].into();
    assert_eq!(approved(&RuleInput { granted, ..world(&nodes) }.evaluate(&def)), ["a", "c"]);

    nodes.push(node("d", false, &[]));
    let found = world(&nodes).evaluate(&def);
    assert_eq!((approved(&found), &found.view.concerns["d"]), (vec!["a"], &Concern::Down));
    assert_eq!(approved(&RuleInput { excused: ["d"].into(), ..world(&nodes) }.evaluate(&def)), ["a", "b"]);
    nodes.push(node("e", false, &[WAITING]));
    assert_eq!(approved(&world(&nodes).evaluate(&def)), ["e"]);
}

#[test]
fn a_drain_ends_with_its_window_and_is_called_off_after_it() {
    let def =
        group("{nodeType: Static, disruptions: {automatic: {windows: [{from: '22:00', to: '12:01'}]}}}");
    let mut nodes = [node("a", true, &[APPROVED, REQUIRED, "rollbook/cordoned-for-update"])];
    nodes[0]["metadata"]["annotations"]["update.node.deckhouse.io/draining"] = "bashible".into();
    nodes[0]["spec"]["unschedulable"] = true.into();
    let closes = noon() + Period::seconds(60);
    assert_eq!(world(&nodes).evaluate(&def).changes[0].until(), Some(closes));

    let late = RuleInput { now: closes, drained: ["a"].into(), ..world(&nodes) }.evaluate(&def);
    let change = json!(late.changes);
    assert_eq!(change[0]["action"]["patch"]["spec"], json!({"unschedulable": false}));
    assert!(!change.to_string().contains("disruption-approved"));
}

#[test]
fn chaos_replays_from_its_seed_and_keeps_to_its_period() {
    let nodes = ["a", "b", "c"].map(|name| NodeState::read(&node(name, true, &[])));
    let draws = |seed| -> Vec<_> {
        let draw = |minute: u64| {
            deletion::chaos(seed, &nodes.each_ref(), 10, None, noon() + Period::seconds(60 * minute))
        };
        (0..2000).map(draw).collect()
    };
    assert!(draws("one") == draws("one") && draws("one") != draws("two"));
    assert!((150..250).contains(&draws("one").iter().flatten().count()));
    assert_eq!(
        deletion::chaos("one", &nodes.each_ref(), 1, Some(noon()), noon() + Period::seconds(59)),
        None
    );
}

#[test]
fn the_class_changes_the_hash_and_scaling_does_not() {
    let hash = |fields: &str, cores: u32| {
        let class = format!(
            "---\n{{apiVersion: deckhouse.io/v1, kind: AInstanceClass, metadata: {{name: g}}, spec: {{cores: {cores}}}}}"
        );
        let spec = cloud(&format!("classReference: {{kind: AInstanceClass, name: g}}, {fields}"));
        loaded(&spec, &class, &[]).unwrap().cloud.unwrap().machines["a"].goal.hash.clone()
    };
    assert_eq!(hash("zones: [a]", 2), hash("zones: [a, b], standby: 1", 2));
    assert_ne!(hash("zones: [a]", 2), hash("zones: [a]", 4));
}

#[test]
fn the_runtime_and_the_zones_are_resolved() {
    let runtime =
        |cri: &str, set| loaded(&format!("{{nodeType: Static, cri: {cri}}}"), "", set).unwrap().runtime;
    assert_eq!(runtime("{}", &[]), "Containerd");
    assert_eq!(runtime("{}", &[("kubernetes_version", "1.18")]), "Docker");
    assert_eq!(runtime("{docker: {manage: false}}", &[("default_cri", "Docker")]), "NotManaged");
    let spec = cloud("zones: [a], maxSurgePerZone: 0, maxUnavailablePerZone: 1");
    let machines = loaded(&spec, "", &[("zones", "a,b")]).unwrap().cloud.unwrap().machines;
    assert_eq!([machines["a"].max_size, machines["b"].max_size], [Some(3), Some(0)]);
    assert_eq!(machines["a"].max_surge, Count::Number(0));
}

#[test]
fn what_cannot_be_resolved_or_honoured_is_refused() {
    let chaos = cloud("").replacen('{', "{chaos: {period: 0m}, ", 1);
    for (spec, set, words) in [
        ("{nodeType: Static, fencing: {mode: Watchdog}}", None, "rollbook does not support fencing"),
        ("{nodeType: Static, gpu: {sharing: Shared}}", None, "`Shared`"),
        ("{nodeType: Static, chaos: {mode: DrainAndDelete}}", None, "`chaos` means nothing"),
        (
            "{nodeType: Static, disruptions: {approvalMode: Manual, automatic: {}}}",
            None,
            "`automatic` means nothing",
        ),
        ("{nodeType: Static}", Some(("zones", "a")), "no setting `zones`"),
        (
            "{nodeType: Static, cri: {type: Containerd}}",
            Some(("kubernetes_version", "1.18")),
            "needs Kubernetes 1.19",
        ),
        (&cloud("zones: [c]"), Some(("zones", "a,b")), "unknown zone `c`"),
        (&cloud("classReference: {kind: AInstanceClass, name: big}"), None, "no provider named `big`"),
        (&cloud("maxSurgePerZone: 0"), None, "no machine could be replaced"),
        (&chaos, None, "under a minute"),
    ] {
        let error = loaded(spec, "", set.as_slice()).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
