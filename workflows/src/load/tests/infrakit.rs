use serde_json::{Value, json};

use super::{
    MAIN,
    accepted::{assert_parts, stored},
    load_all,
    refused::assert_refused,
    workflow,
};
use crate::{
    kinds::{
        Body,
        group::Group,
        infrakit::{instance_hash, tests::vectors},
    },
    limits::MEMBERS,
    load::Error,
    members::Source,
};

const PLUGINS: &str = "Instance: {Plugin: vm/small}, Flavor: {Plugin: plain}";
const BINDING: &str = "commands: {list: l, create: c, destroy: d}";

fn group(text: &str) -> Result<Group, Error> {
    let Body::Group(group) = load_all(&[(MAIN, text)], &[])?.body else { panic!("not a group: {text}") };
    Ok(*group)
}

fn legacy(id: &str, rest: &str) -> String {
    format!("{{ID: {id}, Properties: {{Allocation: {{Size: 2}}, {PLUGINS}, {rest}}}}}")
}

fn spec(metadata: &str, rest: &str) -> String {
    format!(
        "{{kind: group, metadata: {metadata}, properties: {{Allocation: {{Size: 2}}, {PLUGINS}}}, {rest}}}"
    )
}

fn enrollment(list: &str, options: &str) -> String {
    format!(
        "{{kind: enrollment, metadata: {{name: acl/ore}}, properties: {{List: {list}, Instance: {{Plugin: acl}}}}, options: {{{options}}}}}"
    )
}

/// A whole document for a vector that holds only a group's properties.
fn around(vector: &Value) -> String {
    let text = vector["text"].as_str().unwrap();
    match text.strip_prefix('{') {
        _ if text.contains("Allocation") => {
            format!(r#"{{"ID": "g", "Properties": {}}}"#, text.replace(r#""Extra":1,"#, ""))
        }
        Some(rest) => format!(r#"{{"ID": "g", "Properties": {{"Allocation": {{"Size": 1}}, {rest}}}"#),
        None => format!("ID: g\nProperties:\n  Allocation: {{Size: 1}}\n  {}", text.replace('\n', "\n  ")),
    }
}

#[test]
fn the_hash_is_infrakits() {
    for vector in vectors("instance_hash") {
        let hash = match vector["text"] == "{}" {
            true => Ok(instance_hash([("", &Value::Null); 2])),
            // Go reads half of a surrogate pair as U+FFFD. rollbook refuses it, so the user must write that.
            false if vector["name"] == "lone surrogate" => {
                assert!(group(&around(vector)).is_err_and(|error| error.message().contains("surrogate")));
                group(&around(vector).replace(r"\ud800", r"\ufffd")).map(|group| group.goal.hash)
            }
            false => group(&around(vector)).map(|group| group.goal.hash),
        };
        assert_eq!(hash.as_deref().ok(), vector["expect"]["hash"].as_str(), "{}: {hash:?}", vector["name"]);
    }
}

#[test]
fn plugins_get_the_values_that_were_written() {
    let json = "{\n\t\"ID\": \"g\",\n\t\"Properties\": {\"Allocation\": {\"Size\": 1}, \"Instance\": {\"Plugin\": \"vm\",\n\t\t\
        \"Properties\": {\"n\": 9007199254740993, \"y\": \"\\ud83d\\ude80 \\\\ud800 \\u007b\\u007b\", \"z\": -0}}}}";
    let expected = json!({"n": 9007199254740993u64, "y": "🚀 \\ud800 {{", "z": -0.0});
    assert_eq!(group(json).unwrap().goal.spec.to_string(), expected.to_string());
    let yaml = "ID: g\nProperties: {Allocation: {Size: 2.0}, Instance: {Plugin: vm, Properties: \
        {a: &a {'n': 1e3, s: 1.2.3}, b: {<<: *a, s: -inf, t: 0b11, u: _1, v: \\x}}}}";
    let expected =
        json!({"a": {"n": 1000, "s": "1.2.3"}, "b": {"n": 1000, "s": "-inf", "t": 3, "u": "_1", "v": "\\x"}});
    assert_eq!(group(yaml).unwrap().goal.spec, expected);
}

#[test]
fn a_group_passes_the_checks_of_a_commit() {
    for vector in vectors("group_validation") {
        let outcome = match group(vector["text"].as_str().unwrap()) {
            Ok(group) => format!("Managing {} instances", group.goal.allocation.size()),
            Err(error) => error.message().to_owned(),
        };
        let expected = match vector["name"].as_str().unwrap() {
            "duplicate ids" => "duplicate logical id `a`",
            "unknown skip value" => "SkipBeforeInstanceDestroy value 'Drain'",
            // It passes every check but the last, for which the vector's plugins accept even a blank name.
            "lower-case fields" => "Failed to find Instance plugin ''",
            _ => vector["expect"]["plan"].as_str().or(vector["expect"]["error"].as_str()).unwrap(),
        };
        let expected = expected.split("json: ").next().unwrap();
        assert!(outcome.starts_with(expected), "{}: {outcome}", vector["name"]);
    }
}

#[test]
fn a_field_takes_the_durations_that_go_does() {
    for vector in vectors("duration") {
        let loaded =
            group(&legacy("g", &format!("Updating: {{Duration: {}}}", vector["json"].as_str().unwrap())));
        let expected = vector["expect"]["error"].as_str().map(|error| format!("Invalid properties: {error}"));
        assert_eq!(loaded.err().map(|error| error.message().to_owned()), expected);
    }
}

#[test]
fn a_group_lists_the_plugins_that_it_depends_on() {
    for vector in vectors("group_dependencies") {
        let expected = vector["expect"]["dependencies"].as_array().unwrap().iter();
        let expected: Vec<&str> = expected.map(|dependency| dependency["plugin"].as_str().unwrap()).collect();
        assert_eq!(group(&around(vector)).unwrap().plugins, expected);
    }
}

#[test]
fn every_shape_gives_the_same_group() {
    let plain = legacy("web", "");
    for text in [
        format!("{{Plugin: group, Properties: {plain}}}"),
        format!("[{{Plugin: group, Properties: {plain}}}]"),
        format!("{{{{/* a\ncomment */}}}}\n# {{{{ not one }}}}\n{}", legacy("w {{- /* c */ -}} eb", "")),
        "{id: web, PROPERTIES: {allocation: {size: 2}, instance: {plugin: vm/small}, flavor: {plugin: plain}}}".to_owned(),
        spec("{name: web, tags: {a: b}}", "version: Group/0.1.0, options: {a: 1}"),
        spec("{name: stack/web/more}", ""),
        format!("[{}]", spec("{name: other, id: web}", "")),
    ] {
        assert_eq!(stored(&[(MAIN, &text)], &[]), stored(&[(MAIN, &plain)], &[]));
    }
}

#[test]
fn a_group_rolls_one_at_a_time_through_its_flavor() {
    let json =
        stored(&[(MAIN, &legacy("web", "Updating: {Count: 3, SkipBeforeInstanceDestroy: drain}"))], &[]);
    let flavor = json!({"plugin": "plain", "properties": null});
    let parts = json!({
        "name": "web", "rollout/fleet": "web", "dialect": "infrakit", "every": "10s", "skip_drain": true,
        "max_surge/number": 0, "rollout/budget/max_unavailable/number": 1, "max_parallel": MEMBERS,
        "provider/backend/infrakit/plugin": "vm/small", "goal/flavor": flavor,
        "drain/0/name": "drain", "drain/0/task/action/call/flavor_drain": flavor, "drain/0/task/on_unknown": "repeat",
        "health/action/check/poll/flavor_health": flavor, "health/action/check/pass/count": 3, "health/timeout": "30m30s",
    });
    assert_parts(&json, "/body/group", &parts);
    let json = stored(&[(MAIN, &legacy("web", "Updating: {Duration: 1.5h}"))], &[]);
    assert_parts(
        &json,
        "/body/group/health",
        &json!({"action/check/pass/duration": "1h30m", "timeout": "2h10s"}),
    );
}

#[test]
fn the_controllers_options_come_from_the_environment() {
    let text = legacy("web", "");
    let with = |interval| {
        let variables = [
            ("$INFRAKIT_GROUP_POLL_INTERVAL", interval),
            ("$INFRAKIT_GROUP_MAX_PARALLEL_NUM", "3"),
            ("$INFRAKIT_GROUP_SELF_LOGICAL_ID", "10.0.0.1"),
        ];
        [&[(MAIN, &*text)], &variables[..]].concat()
    };
    let parts = json!({"every": "500ms", "health/action/check/interval": "500ms", "max_parallel": 3, "own_host": "10.0.0.1"});
    assert_parts(&stored(&with(".5s"), &[]), "/body/group", &parts);
    assert!(load_all(&with("0"), &[]).unwrap_err().message().contains("INFRAKIT_GROUP_POLL_INTERVAL"));
}

#[test]
fn an_enrollment_becomes_a_sync() {
    let json = stored(&[(MAIN, &enrollment("stack/web", r"SourceKeySelector: '\{\{ .ID \}\}'"))], &[]);
    assert_eq!(json["name"], "acl-ore");
    let parts = json!({
        "name": "acl/ore", "members/group": "web", "key": "id", "entry_key/tag": "infrakit.enrollment.sourceID",
        "spec": "description", "every": "5s", "plugins": ["acl/acl"], "brakes/min_members": 1,
        "keep_on_key_error": false, "hold_on_entry_key_error": false, "destroy_on_terminate": false,
    });
    assert_parts(&json, "/body/sync", &parts);
    let options = "SourceKeySelector: '{{.Tags.a}}', EnrollmentKeySelector: '{{.ID}}', SyncInterval: 1m, \
        SourceParseErrPolicy: DisableDestroy, EnrollmentParseErrPolicy: DisableProvision, DestroyOnTerminate: yes";
    let parts = json!({
        "key/go": "{{.Tags.a}}", "entry_key/go": "{{.ID}}", "every": "1m", "members/list": [],
        "keep_on_key_error": true, "hold_on_entry_key_error": true, "destroy_on_terminate": true,
    });
    assert_parts(&stored(&[(MAIN, &enrollment("[]", options))], &[]), "/body/sync", &parts);
}

#[test]
fn entries_get_the_properties_that_infrakit_gives_them() {
    for vector in vectors("enrollment") {
        let name = vector["name"].as_str().unwrap();
        let loaded = load_all(&[(MAIN, &vector["spec"].to_string())], &[]);
        let refusal = match name {
            "bad source selector destroys everything" => Some("did you mean `ID`?"),
            "List absent" => Some("`List` is missing"),
            "source selector without enrollment selector" => Some("no entry would match"),
            _ => vector["expect"]["error"].as_str(),
        };
        if let Some(refusal) = refusal {
            assert!(loaded.unwrap_err().message().contains(refusal), "{name}");
            continue;
        }
        let Body::Sync(sync) = loaded.unwrap().body else { panic!("not a sync: {name}") };
        let Source::List(members) = &sync.members else { panic!("not a list: {name}") };
        let render = |id: &str| {
            sync.spec.render(members.iter().find(|member| member.id == id).unwrap(), &Default::default())
        };
        match name {
            "properties template with double quotes" => assert_eq!(render("a"), Ok(json!({"z": "s"}))),
            "rendered value is not JSON-escaped" => assert_eq!(render("a"), Ok(json!({"z": "x\"y"}))),
            "properties render failure skips one entry" => assert!(render("a").is_err()),
            _ => {}
        }
        for call in vector["expect"]["calls"].as_array().unwrap() {
            if let Some(Ok(expected)) = call["properties_text"].as_str().map(serde_json::from_str::<Value>) {
                assert_eq!(
                    render(call["tags"][sync.dialect.source_tag()].as_str().unwrap()),
                    Ok(expected),
                    "{name}"
                );
                assert!(sync.labels.iter().all(|(label, value)| call["tags"][label] == **value), "{name}");
            }
        }
    }
}

#[test]
fn several_documents_run_in_order_after_what_they_need() {
    let items = [
        enrollment("stack/b", ""),
        spec("{name: a}", "depends: [{kind: group, name: stack/c}]"),
        spec("{name: b}", ""),
        spec("{name: stack/c}", ""),
    ];
    for text in [format!("[{}]", items.join(", ")), items.join("\n---\n")] {
        let parts = json!({
            "0/name": "b", "1/name": "acl-ore", "2/name": "c", "3/name": "a", "3/needs": ["c"],
            "3/task/action/use/definition/body/group/name": "a",
        });
        assert_parts(&stored(&[(MAIN, &text)], &[]), "/body/workflow/steps", &parts);
    }
}

#[test]
fn a_workflow_uses_them_by_file_by_name_or_in_place() {
    let main = workflow(&format!("[{{use: a.json}}, {{use: b}}, {{use: {}}}]", legacy("c", "")));
    let json =
        stored(&[(MAIN, &format!("{main}---\n{}", legacy("b", ""))), ("ops/a.json", &legacy("a", ""))], &[]);
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        assert_parts(
            &json,
            &format!("/body/workflow/steps/{index}/task/action/use"),
            &json!({"definition/body/group/name": name}),
        );
    }
}

#[test]
fn a_provider_document_replaces_the_plugin_and_leaves_the_hash() {
    let text = legacy("web", "");
    let hash = group(&text).unwrap().goal.hash;
    for name in ["vm", "vm/small"] {
        let provider = format!("kind: provider\nname: {name}\n{BINDING}");
        let parts = |folder| json!({"provider/backend/commands/list": "l", "provider/folder": folder, "goal/hash": hash});
        assert_parts(
            &stored(&[(MAIN, &text), ("with/p.yaml", &provider)], &[]),
            "/body/group",
            &parts("../with"),
        );
        assert_parts(&stored(&[(MAIN, &format!("{text}\n---\n{provider}"))], &[]), "/body/group", &parts(""));
    }
    let other = format!("§kind: provider\nname: vm/large\n{BINDING}");
    assert_refused(&[(MAIN, &text), ("with/p.yaml", &other)], &[], "nothing uses", "instance plugin");
}

#[test]
fn a_faulty_document() {
    let needing = |name: &str, other: &str| {
        spec(&format!("{{name: {name}}}"), &format!("depends: [{{name: {other}}}]"))
    };
    for (text, message, suggestion) in [
        (legacy("g", "§Updatign: {}"), "unknown field", "`Updating`"),
        (legacy("g", "§allocation: {}"), "given twice", "remove"),
        (legacy("§12", ""), "is not text", "quotes"),
        (
            format!("{{{{/* a\nb */}}}}\n{}", legacy("g", "Updating: {SkipBeforeInstanceDestroy: §Drain}")),
            "'Drain'",
            "`drain`",
        ),
        (legacy("§'{{ var \"id\" }}'", ""), "preprocessing", "render it first"),
        (legacy("g", "Updating: {Count: {§{ var \"n\" }} }"), "text as a key", "needs quotes"),
        (spec("{name: §a/}", ""), "must not be blank", "`ID`"),
        (spec("{name: a}", "template: §x.tpl"), "`template` is not supported", "render"),
        (spec("{name: a}", "depends: [{name: b, bind: §{a: b}}]"), "`bind` is not supported", "values"),
        (format!("[{}, {{kind: §ingress}}]", legacy("g", "")), "unknown kind", "group, enrollment"),
        (format!("[{}, {}]", legacy("g", ""), legacy("§g", "")), "given twice", "rename"),
        (format!("[{}, {}]", legacy("workers", ""), needing("a", "§wrokers")), "has no", "`workers`"),
        (format!("[{}, {}]", needing("§a", "b"), needing("b", "a")), "cycle", "`depends`"),
        (enrollment("§web", ""), "names no group", "lookup/GROUP"),
        (enrollment("[{ID: a}, §{ID: a}]", ""), "duplicate id", "once"),
        (enrollment("[{ID: a, §Tag: {}}]", ""), "unknown field", "`Tags`"),
        (enrollment("[]", "SyncInterval: §0s"), "greater than 0", "5s"),
        (enrollment("[]", "EnrollmentKeySelector: §'{{ env `A` }}'"), "no function `env`", "preprocessing"),
    ] {
        assert_refused(&[(MAIN, &text)], &[], message, suggestion);
    }
    assert_refused(
        &[(MAIN, &format!("§{}", legacy("g", "")))],
        &[("size", "3")],
        "no params",
        "in the document",
    );
}
