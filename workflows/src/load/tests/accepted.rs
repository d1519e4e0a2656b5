use serde_json::{Value, json};

use super::{MAIN, load_all, update, workflow};
use crate::{
    definition::Definition,
    kinds::Body,
    limits::{NESTING, USE_DEPTH},
    load::schema,
};

pub fn stored(files: &[(&str, &str)], set: &[(&str, &str)]) -> Value {
    let definition = load_all(files, set).unwrap_or_else(|error| panic!("{error}\n{files:?}"));
    let json = serde_json::to_value(&definition).unwrap();
    assert_eq!(serde_json::from_str::<Definition>(&json.to_string()).unwrap(), definition);
    json
}

pub fn assert_parts(json: &Value, base: &str, parts: &Value) {
    for (path, expected) in parts.as_object().unwrap() {
        assert_eq!(
            json.pointer(&format!("{base}/{path}")).unwrap_or(&Value::Null),
            expected,
            "{path} in {json}"
        );
    }
}

#[test]
fn steps_get_their_defaults() {
    for (steps, parts) in [
        (
            "[{run: true, env: {A: NO, B: 22:00, C: 1.20, D: }}, {name: b, run: [echo, 010]}, {sleep: 1d}]",
            json!({"0/name": "step-1", "0/task/action/call/run": "true", "0/task/timeout": "1h",
                "0/env": {"A": "NO", "B": "22:00", "C": "1.20", "D": ""}, "0/task/on_unknown": "ask",
                "1/needs": ["step-1"], "1/task/action/call/run": ["echo", "010"],
                "2/name": "step-3", "2/needs": ["b"], "2/task/timeout": null}),
        ),
        (
            r#"{a: {run: "docker ps --format '{{.ID}} {{ .member.x }}'"}, b: {needs: a, approve: Go?}}"#,
            json!({"0/task/action/call/run": "docker ps --format '{{.ID}} {{ .member.x }}'", "1/needs": ["a"]}),
        ),
        (
            "[{http: 'http://x'}, {http: {method: post, url: 'https://x', expect: 201, body: {a: 1, b: 1.20}}}]",
            json!({"0/task/timeout": "5m", "0/task/on_unknown": "repeat", "1/task/on_unknown": "ask",
                "1/task/action/call/http/method": "POST", "1/task/action/call/http/expect": [201],
                "1/task/action/call/http/body/json": {"a": 1, "b": "1.20"}}),
        ),
        (
            "[{check: {tcp: 'db:5432'}}, {check: {run: x, duration: 10m, timeout: '{{ params.wait }}m'}}]",
            json!({"0/task/timeout": "5m", "1/task/timeout": "30m", "1/task/action/check/pass/duration": "10m",
                "0/task/action/check":
                    {"poll": {"tcp": "db:5432"}, "pass": {"count": 1}, "interval": "2s", "poll_timeout": "10s"}}),
        ),
        (
            "[{ssh: x, host: h, timeout: 9s, retry: 3, on_unknown: repeat, undo: y, release: {run: z, retry: 1}}]",
            json!({"0/undo/task/action/call/ssh/host": "h", "0/undo/task/timeout": "9s", "0/undo/after_failure": false,
                "0/undo/task/retry/attempts": 3, "0/undo/task/on_unknown": "repeat",
                "0/release/action/call/run": "z", "0/release/retry/attempts": 1}),
        ),
        (
            "[{reboot: true, host: h, timeout: 9s, on_unknown: {probe: p}, undo: {ssh: y, host: i, after_failure: yes}}]",
            json!({"0/task/on_unknown/probe/ssh/script": "p", "0/undo/task/on_unknown": "ask",
                "0/undo/task/timeout": "1h", "0/undo/task/action/call/ssh/host": "i", "0/undo/after_failure": true}),
        ),
        (
            "[{run: a}, {run: b}, {run: c, if: steps.step-1.stdout == 'x', undo: {http: '{{ steps.step-3.json.url }}'}}]",
            json!({"0/exports": true, "1/exports": null, "2/exports": true, "2/if": "steps[\"step-1\"].stdout == 'x'"}),
        ),
    ] {
        assert_parts(&stored(&[(MAIN, &workflow(steps))], &[]), "/body/workflow/steps", &parts);
    }
}

#[test]
fn params_are_text_and_the_last_set_wins() {
    let text = r#"{"kind": "workflow", "params": {"a": 1.20, "b": null, "c": ""}, "steps": [{"run": "x"}]}"#;
    let parts = json!({"name": "main", "params": {"a": "1.20", "b": "2", "c": ""}, "on_failure": null,
        "body/workflow/max_parallel": 16});
    assert_parts(&stored(&[(MAIN, text)], &[("b", "1"), ("b", "2")]), "", &parts);
}

#[test]
fn a_rolling_update_is_lowered_whole() {
    let text = r#"
kind: rolling-update
name: "patch-{{ params.env }}"
params: {env: prod, share: 25}
members: {file: "{{ params.env }}.csv", id: Server}
ssh: {host: "{{ member.ip_address }}", user: ops, port: "{{ params.share }}"}
last: member.role == "primary"
budget: {max_unavailable: "{{ params.share }}%", canary: 1, one_at_a_time: Role}
windows: [{days: [Fri-Mon, wednesday], from: 22:00, to: 24:00, time_zone: Europe/Oslo}]
around: [{name: mute, run: x, release: y}, {name: drain, run: x}]
each:
  drain: {run: x, release: y}
  patch: {needs: drain, ssh: x, env: {A: "{{ steps.mute.stdout }}{{ steps.drain.stdout }}"}}
  other: {run: x}
health: {http: "http://{{ member.id }}:8080/", count: 3}
"#;
    let json = stored(&[(MAIN, text), ("ops/prod.csv", "Server,IP Address,Role\na,10.0.0.1,primary\n")], &[]);
    let parts = json!({"rollout/fleet": "patch-prod", "members/list/0/fields/ip_address": "10.0.0.1",
        "rollout/budget": {"max_unavailable": {"percent": 25}, "canary": {"number": 1},
            "approve_after_canary": false, "max_failures": {"number": 0}, "one_at_a_time": "role"},
        "rollout/windows/0/days": ["Mon", "Wed", "Fri", "Sat", "Sun"], "rollout/windows/0/to": "00:00:00",
        "rollout/around/0/exports": true, "rollout/around/1/exports": null, "each/0/exports": true,
        "each/1/task/action/call/ssh/port": "25", "each/3/name": "health", "each/3/needs": ["patch", "other"]});
    assert_parts(&json, "/body/in_place", &parts);
}

#[test]
fn members_may_be_live_or_come_from_params() {
    for (members, parts) in [
        (
            "{run: ./list, id: InstanceId}",
            json!({"live": {"call": {"run": "./list"}, "shape": {"id": "instance_id"}}}),
        ),
        ("['{{ params.host }}', 007]", json!({"list": [{"id": "a"}, {"id": "007"}]})),
    ] {
        let text =
            format!("kind: rolling-update\nparams: {{host: a}}\nmembers: {members}\neach: [{{run: x}}]");
        assert_parts(&stored(&[(MAIN, &text)], &[]), "/body/in_place/members", &parts);
    }
}

#[test]
fn a_field_that_some_members_lack_may_be_read_behind_a_condition() {
    for step in [
        "{run: x, if: member.zone == 'x', env: {A: '{{ member.role }}'}}",
        "{run: x, if: member.zone == 'x' and member.role == 'db'}",
        "{run: x, if: member.rack is defined, env: {A: '{{ member.rack }}'}}",
        "{run: x, env: {A: '{{ member.rack | default(1) }}'}}",
    ] {
        stored(&[(MAIN, &update(&format!("each: [{step}]")))], &[]);
    }
}

#[test]
fn children_are_included_with_their_params_secrets_and_folders() {
    let main = r#"
kind: rolling-update
params: {domain: lan}
members: [a]
ssh: {host: "{{ member.id }}.{{ params.domain }}", config: ssh.conf}
each:
  file: {use: sub/web.yaml, params: {image: "app-{{ params.domain }}", host: "{{ member.id }}"}}
  inline: {use: {kind: workflow, steps: [{approve: "{{ member.id }}?"}]}}
  later: {use: later}
  given: {use: given}
---
{kind: workflow, name: later, steps: [{run: x}]}
"#;
    let web =
        "{kind: workflow, params: {image: , host: none}, secrets: KEY, ssh: {user: web}, steps: [{ssh: x}]}";
    let given = "{kind: workflow, steps: [{run: x}]}";
    let json = stored(&[(MAIN, main), ("ops/sub/web.yaml", web), ("with/given.yaml", given)], &[]);
    assert_eq!(json["secrets"], json!(["KEY"]));
    let ssh = json!({"script": "x", "host": "{{ member.id }}.{{ \"lan\" }}", "user": "web", "port": null, "config": "../ssh.conf"});
    for (step, parts) in [
        json!({"folder": "sub", "params": {"host": "{{ member.id }}"}, "definition/name": "web",
            "definition/params": {"image": "app-lan"}, "definition/body/workflow/steps/0/task/action/call/ssh": ssh}),
        json!({"folder": "", "definition/name": "inline"}),
        json!({"folder": "", "definition/name": "later"}),
        json!({"folder": "../with", "definition/name": "given"}),
    ]
    .iter()
    .enumerate()
    {
        assert_parts(&json, &format!("/body/in_place/each/{step}/task/action/use"), parts);
    }
}

#[test]
fn the_deepest_definition_can_be_stored_and_read_back() {
    let body = format!("{}1{}", "[".repeat(NESTING - 4), "]".repeat(NESTING - 4));
    let link = |n| format!("{{kind: workflow, name: d{n}, steps: [{{use: d{}}}]}}\n---\n", n + 1);
    let chain: String = (0..USE_DEPTH).map(link).collect();
    let last = format!(
        "name: d8\n{}",
        workflow(&format!("[{{http: {{method: PUT, url: 'http://x', body: {body}}}}}]"))
    );
    assert_eq!(stored(&[(MAIN, &(chain + &last))], &[])["name"], "d0");
}

#[test]
fn a_long_chain_may_read_any_earlier_step_and_no_later_one() {
    let chain = |last: usize| {
        let step = |n: usize| {
            format!("\n- {{run: x, if: steps.step-{}.stdout}}", if n == 900 { last } else { n / 2 })
        };
        load_all(
            &[(MAIN, &workflow(&format!("\n- run: x{}", (2..=1000).map(step).collect::<String>())))],
            &[],
        )
    };
    let Body::Workflow(loaded) = chain(899).unwrap().body else { panic!("not a workflow") };
    assert_eq!(loaded.steps.iter().filter(|step| step.exports).count(), 501);
    assert_eq!(chain(901).unwrap_err().line(), Some(904));
}

#[test]
fn the_schema_describes_every_field() {
    let schema = schema();
    assert_eq!(schema["definitions"]["Workflow"]["properties"]["kind"]["const"], "workflow");
    assert_eq!(schema["definitions"]["Step"]["additionalProperties"], false);
    assert_eq!(schema["definitions"]["EnrollmentSync"]["required"], json!(["kind", "members", "target"]));
    let types = schema["definitions"].as_object().unwrap().values();
    for (name, field) in types.filter_map(|definition| definition["properties"].as_object()).flatten() {
        assert!(field["description"].is_string(), "{name}");
    }
}
