//! InfraKit's groups.

use serde_json::{Value, json};

use super::{each_vector, plugins::Plugins};
use crate::harness::*;

/// InfraKit's hash of `properties(1)`.
const HASH: &str = "4hrxlqfbdwj225k7v3ttd7sg5xfxs5ib";

const ROLL_OF_THREE: &str = "drain i10, destroy i10 rolling_update, provision new-1, \
    drain i2, destroy i2 rolling_update, provision new-2, drain i3, destroy i3 rolling_update, provision new-3";

/// Where rollbook means to differ: the trace, the last exit code, the calls in any order, and the instances left.
/// No trace's plan texts are compared, since `plan` has its own.
const DIFFERENCES: &[(&str, i32, &str, &str)] = &[
    // It grows before it rolls.
    (
        "roll then grow",
        0,
        "provision new-1, drain i10, destroy i10 rolling_update, provision new-2, \
         drain i2, destroy i2 rolling_update, provision new-3",
        "new-1 new-2 new-3",
    ),
    (
        "growth is lost after an aborted roll",
        3,
        "provision new-1, provision new-2, drain i10",
        "i2 i10 new-1 new-2",
    ),
    // A drain that fails in all attempts waits for a person, also when the group shrinks.
    ("drain failure aborts the roll", 3, "drain i10", "i2 i10 i3"),
    ("drain failure does not stop shrinking", 3, "drain i10", "i2 i10 i3"),
    // Stale members are rolled by the first run.
    ("first commit never rolls", 0, ROLL_OF_THREE, "new-1 new-2 new-3"),
    // A stale own host is reported.
    (
        "self is last and only drained",
        5,
        "drain i2, destroy i2 rolling_update, provision new-1 as b, \
         drain i3, destroy i3 rolling_update, provision new-2 as c, drain i1",
        "i1 new-1 new-2",
    ),
    // The own host is never destroyed.
    ("destroy group: self last", 5, "drain i2, destroy i2 terminate, drain i3, destroy i3 terminate", "i1"),
    // Logical ids may change, and their order means nothing.
    ("quorum id reorder refused", 0, "", "i1 i2 i3"),
    // The new members are made before the old ones go.
    (
        "size to logical ids",
        0,
        "provision new-1 as a, provision new-2 as b, \
         drain i10, destroy i10 terminate, drain i2, destroy i2 terminate",
        "new-1 new-2",
    ),
    // No command destroys instances by id.
    ("destroy instances counts unknown ids", 0, "", "i2 i10 i3"),
];

fn properties(version: u32) -> Value {
    json!({
        "Allocation": {"Size": 2},
        "Instance": {"Plugin": "vm", "Properties": {"v": version}},
        "Flavor": {"Plugin": "plain"},
    })
}

fn write(bed: &Bed, properties: &Value) {
    bed.write("g.json", &json!({"ID": "g", "Properties": properties}).to_string());
}

/// The group `g`, with instances i1, i2 and so on that have these hashes, and its file.
fn running(hashes: &[&str], properties: &Value) -> (Bed, Plugins) {
    let instance = |(hash, number)| json!({"ID": format!("i{number}"), "Tags": {"infrakit.group": "g", "infrakit.config.hash": hash}});
    let bed = Bed::new();
    let plugins = Plugins::start(&bed, &hashes.iter().zip(1..).map(instance).collect());
    write(&bed, properties);
    (bed, plugins)
}

fn polls(plugins: &Plugins, id: &str) -> usize {
    plugins.state().polls.iter().filter(|polled| *polled == id).count()
}

fn replay(trace: &Value) {
    let bed = Bed::new();
    let plugins = Plugins::start(&bed, &trace["instances"]);
    bed.set_env("INFRAKIT_GROUP_MAX_PARALLEL_NUM", "1");
    if let Some(id) = trace["self"].as_str() {
        bed.set_env("INFRAKIT_GROUP_SELF_LOGICAL_ID", id);
    }
    let difference = DIFFERENCES.iter().find(|(name, ..)| trace["name"] == *name);
    let code = difference.map_or(0, |difference| difference.1);
    write(&bed, &trace["from"]);
    bed.ok("run g.json --once");
    plugins.state().drain_fails = trace["drain_fails"] == true;
    plugins.state().is_unhealthy = trace["always_unhealthy"] == true;
    write(&bed, trace.get("to").unwrap_or(&trace["from"]));
    if trace["then_destroy_group"] == true {
        bed.exits(code, "destroy g.json --yes");
    } else if trace["always_unhealthy"] == true {
        let _run = bed.spawn("run g.json --once");
        until("the replacement to be polled", || polls(&plugins, "new-1") > 10);
    } else {
        bed.exits(code, "run g.json --once");
    }

    if let Some((_, _, calls, left)) = difference {
        let (mut made, mut calls) = (bed.ledger().to_vec(), Vec::from_iter(calls.split_terminator(", ")));
        made.dedup_by(|next, last| next == last && trace["drain_fails"] == true);
        made.sort();
        calls.sort();
        assert_eq!((made.join(", "), &*plugins.ids()), (calls.join(", "), *left));
    } else {
        let expected =
            |field: &str| trace["expect"][field].as_array().unwrap().iter().map(text).collect::<Vec<_>>();
        bed.saw(&expected("calls").join(", "));
        assert_eq!(plugins.ids(), expected("final_ids").join(" "));
    }
}

#[test]
fn every_recorded_trace_ends_as_it_did_but_for_the_known_differences() {
    each_vector("group_traces", &Vec::from_iter(DIFFERENCES.iter().map(|row| row.0)), replay);
}

#[test]
fn a_running_group_is_taken_over_with_no_instance_replaced() {
    let (bed, plugins) = running(&[HASH, "bootstrap"], &properties(1));
    assert_eq!(bed.json("validate g.json")["hash"], HASH);
    assert_eq!(bed.json("plan g.json")["plugins"], json!(["vm/vm", "plain/plain"]));
    bed.saw("");
    let _run = bed.spawn("run g.json");
    until("many looks", || polls(&plugins, "i1") > 10);
    bed.saw("label i2");
    assert_eq!(bed.status("g").members(), "i1 succeeded, i2 succeeded");
    assert_eq!(plugins.state().instances[1]["Tags"]["infrakit.config.hash"], HASH);
}

#[test]
fn a_provision_whose_reply_was_lost_is_adopted_and_has_infrakits_tags() {
    let (bed, plugins) = running(&[HASH], &properties(1));
    plugins.state().loses_replies = true;
    bed.ok("run g.json --once");
    bed.saw("provision new-1");
    let spec = plugins.state().specs[0].clone();
    assert_eq!(
        (
            &spec["Properties"],
            text(&spec["Tags"]["infrakit.group"]),
            text(&spec["Tags"]["infrakit.config.hash"])
        ),
        (&json!({"v": 1}), "g", HASH)
    );
}

#[test]
fn updating_count_is_the_number_of_good_polls_before_the_next_member() {
    let mut properties = properties(2);
    properties["Updating"] = json!({"Count": 8});
    let (bed, plugins) = running(&[HASH, HASH], &properties);
    bed.ok("run g.json --once");
    let polled = plugins.state().polls.clone();
    assert!(polled.iter().take_while(|id| *id != "new-2").filter(|id| *id == "new-1").count() >= 8);
}

#[test]
fn the_variables_set_the_poll_interval_and_the_cap_on_parallel_operations() {
    let mut properties = properties(1);
    properties["Allocation"]["Size"] = json!(5);
    let (bed, plugins) = running(&[], &properties);
    plugins.state().is_unhealthy = true;
    bed.set_env("INFRAKIT_GROUP_MAX_PARALLEL_NUM", "2");
    let _run = bed.spawn("run g.json");
    // At the default interval, these polls would outlast the harness's patience.
    until("many polls", || polls(&plugins, "new-2") > 10);
    assert_eq!(plugins.ids(), "new-1 new-2");
    bed.set_env("INFRAKIT_GROUP_POLL_INTERVAL", "10");
    bed.exits(2, "validate g.json").says("INFRAKIT_GROUP_POLL_INTERVAL");
}

#[test]
fn a_provider_stands_in_for_the_instance_plugin_and_vanilla_is_built_in() {
    let (bed, mut provider, mut properties) = (Bed::new(), cloud(), properties(1));
    (provider["kind"], provider["name"]) = (json!("provider"), json!("vm"));
    properties["Flavor"] =
        json!({"Plugin": "vanilla", "Properties": {"Init": ["boot"], "Tags": {"tier": "web"}}});
    bed.write("vm.yaml", &provider.to_string());
    write(&bed, &properties);
    bed.ok("run g.json --with vm.yaml --once");
    assert_eq!(
        (&*bed.instance_fields("/init"), &*bed.instance_fields("/tags/tier")),
        ("boot boot", "web web")
    );
}

#[test]
fn a_plugin_that_is_not_running_is_named_before_any_member_is_touched() {
    let mut properties = properties(2);
    properties["Flavor"]["Plugin"] = json!("absent");
    properties["Updating"] = json!({"SkipBeforeInstanceDestroy": "drain"});
    let (bed, _plugins) = running(&[HASH, HASH], &properties);
    assert!(bed.spawn("plan g.json --json").exits(0).json()["blockers"].to_string().contains("absent"));
    bed.exits(1, "run g.json --once").says("absent");
    bed.saw("");
}

#[test]
fn properties_that_the_plugin_refuses_cost_no_member() {
    let (bed, _plugins) = running(&[HASH, HASH], &properties(0));
    bed.exits(1, "run g.json --once").says("there is no version 0");
    bed.saw("");
}

#[test]
fn an_enrollment_follows_the_group_in_its_file() {
    let (bed, plugins) = running(&[HASH], &properties(1));
    let enrollment =
        json!({"List": "group/g", "Instance": {"Plugin": "acl/rule", "Labels": {"kind": "rule"}}});
    let both = json!([
        {"kind": "enrollment", "metadata": {"name": "rules"}, "properties": enrollment},
        {"kind": "group", "metadata": {"name": "g"}, "properties": properties(1)},
    ]);
    bed.write("both.json", &both.to_string());
    bed.ok("run both.json");
    let specs = plugins.state().specs.clone();
    let sources = specs[1..].iter().map(|spec| text(&spec["Tags"]["infrakit.enrollment.sourceID"]));
    assert_eq!(Vec::from_iter(sources), ["i1", "new-1"]);
}
