//! InfraKit's enrollments.

use serde_json::{Value, json};

use super::{each_vector, plugins::Plugins};
use crate::harness::*;

const NAME: &str = "infrakit.enrollment.name";
const SOURCE: &str = "infrakit.enrollment.sourceID";

#[derive(Clone, Copy)]
enum Difference {
    /// The file is refused with these words.
    Refused(&'static str),
    /// It makes these calls, and its removals wait for approval.
    Held(&'static str),
    /// It makes these calls, and exits with this code.
    Ends(i32, &'static str),
    /// It makes the recorded calls, and reports with exit code 1 what it left out.
    Degraded,
}

use Difference::*;

/// Where rollbook means to differ.
const DIFFERENCES: &[(&str, Difference)] = &[
    // The brakes.
    ("empty source removes all", Held("destroy e1, destroy e2")),
    ("source parse error, EnableDestroy", Held(r#"provision b {"host":"b"}, destroy e1"#)),
    ("duplicate stale enrollments: last only", Held("destroy e1, destroy e2")),
    // A round that is not whole is not in step.
    ("untagged enrollment, DisableProvision", Held("destroy e2")),
    ("source parse error, DisableDestroy", Degraded),
    ("both errors, both disabled", Degraded),
    ("duplicate source key: last wins", Degraded),
    ("properties render failure skips one entry", Degraded),
    // InfraKit's faults.
    ("duplicate enrollments of a live source stay", Ends(0, "destroy e2")),
    ("properties template with double quotes", Ends(0, r#"provision a {"z":"s"}"#)),
    ("rendered value is not JSON-escaped", Ends(0, r#"provision a {"z":"x\"y"}"#)),
    ("labels leak into later queries", Ends(0, "provision a {}, provision b {}")),
    ("terminate, DestroyOnTerminate", Ends(0, "destroy e1")),
    ("bad source selector destroys everything", Refused("Id")),
    ("List absent", Refused("List")),
    ("source selector without enrollment selector", Refused("EnrollmentKeySelector")),
    // Its own words for the same refusal.
    ("invalid policy", Refused("DisableDestroy")),
];

fn provision(tags: &Value, properties: &Value) -> String {
    format!("provision {} {properties}", text(&tags[SOURCE]))
}

fn recorded_calls(vector: &Value) -> String {
    let call = |call: &Value| match call["properties_text"].as_str() {
        Some(properties) => provision(&call["tags"], &serde_json::from_str(properties).unwrap()),
        None => format!("destroy {}", text(&call["id"])),
    };
    vector["expect"]["calls"].as_array().unwrap().iter().map(call).collect::<Vec<_>>().join(", ")
}

fn calls(bed: &Bed, plugins: &Plugins) -> String {
    let (ledger, state) = (bed.ledger(), plugins.state());
    let mut specs = state.specs.iter().map(|spec| provision(&spec["Tags"], &spec["Properties"]));
    let call =
        |line: &String| line.strip_suffix(" terminate").map(String::from).or_else(|| specs.next()).unwrap();
    ledger.iter().map(call).collect::<Vec<_>>().join(", ")
}

fn replay(vector: &Value) {
    // The vectors leave out the name that InfraKit gives its entries, by which rollbook knows them for its own.
    let (bed, mut enrolled) = (Bed::new(), vector["enrolled"].clone());
    for tags in enrolled.as_array_mut().unwrap().iter_mut().filter_map(|entry| entry.get_mut("Tags")) {
        tags[NAME] = json!("acl/ore");
    }
    let plugins = Plugins::start(&bed, &enrolled);
    let mut spec = vector["spec"].clone();
    let zone = |source: &Value| Some((text(&source["ID"]).into(), source.pointer("/Tags/zone")?.clone()));
    plugins.state().zones =
        spec["properties"]["List"].as_array().into_iter().flatten().filter_map(zone).collect();
    spec["options"]["SyncInterval"] = json!("100ms");
    bed.write("acl.json", &spec.to_string());

    let difference = DIFFERENCES.iter().find(|(name, _)| vector["name"] == *name).map(|row| row.1);
    let (code, expected) = match difference {
        None => (0, recorded_calls(vector)),
        Some(Degraded) => (1, recorded_calls(vector)),
        Some(Ends(code, calls)) => (code, calls.into()),
        Some(Held(calls)) => (3, calls.into()),
        Some(Refused(words)) => {
            bed.exits(2, "run acl.json --once").says(words);
            return bed.saw("");
        }
    };
    for _ in 0..vector["rounds"].as_u64().unwrap_or(1) {
        bed.exits(code, "run acl.json --once");
    }
    if code == 3 {
        assert_eq!(bed.ledger().members("destroy"), "");
        bed.ok("approve acl-ore");
        let _run = bed.spawn("resume acl-ore");
        until("the removals", || calls(&bed, &plugins).len() >= expected.len());
    }
    if vector["terminate"] == true {
        let run = bed.spawn("run acl.json");
        bed.await_status("acl-ore", "a look", |status| {
            status.is_driven() && status.members() == "a succeeded"
        });
        bed.ok("cancel acl-ore");
        run.exits(1);
    }
    assert_eq!(calls(&bed, &plugins), expected);
    let labels = spec["properties"]["Instance"]["Labels"].as_object().cloned().unwrap_or_default();
    for tags in plugins.state().specs.iter().map(|spec| &spec["Tags"]) {
        assert!(tags[NAME] == "acl/ore" && labels.iter().all(|(name, value)| tags[name] == *value), "{tags}");
    }
}

#[test]
fn every_recorded_enrollment_makes_the_same_calls_but_for_the_known_differences() {
    each_vector("enrollment", &Vec::from_iter(DIFFERENCES.iter().map(|row| row.0)), replay);
}

#[test]
fn entries_without_the_enrollments_name_are_not_its_to_remove() {
    let bed = Bed::new();
    let entries = json!([
        {"ID": "matched", "Tags": {SOURCE: "a"}},
        {"ID": "nameless", "Tags": {SOURCE: "b"}},
        {"ID": "theirs", "Tags": {SOURCE: "c", NAME: "other"}},
    ]);
    let _plugins = Plugins::start(&bed, &entries);
    let properties = json!({"List": [{"ID": "a"}], "Instance": {"Plugin": "acl/rule"}});
    bed.write(
        "acl.json",
        &json!({"kind": "enrollment", "metadata": {"name": "acl"}, "properties": properties}).to_string(),
    );
    assert_eq!(bed.json("plan acl.json")["plugins"], json!(["acl/rule"]));
    bed.ok("run acl.json --once");
    bed.saw("");
}
