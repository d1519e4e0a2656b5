//! Runbooks, the role `run`, and SIGHUP.

use serde_json::{Value, json};

use super::*;
use crate::harness::*;

const DEPLOY: &str = r#"
    kind: workflow
    params:
      version: {pattern: '[0-9.]+', description: What to install}
      note: {default: none, pattern: '.*'}
    steps:
      - {run: 'act deploy "$PARAM_VERSION" "$PARAM_NOTE"', undo: act revert}
    "#;

fn bed() -> Bed {
    let bed = Bed::new();
    bed.write("tokens", &format!("{}limited run limited-0123456789abcdef gated,absent\n", unindent(TOKENS)));
    bed.write("books/deploy.yaml", DEPLOY);
    bed.write("books/gated.yml", GATED);
    bed.write("books/inventory.yaml", "all: {hosts: {a: }}");
    bed.write("books/parts/child.yaml", NAP);
    bed.set_env("ROLLBOOK_TOKEN", &token("run"));
    bed
}

fn serve(bed: &Bed) -> Server<'_> {
    bed.serve("--tokens tokens --runbooks books")
}

fn hang_up(server: &Server) {
    let handled = || server.process().said().stderr.matches("SIGHUP has been handled").count();
    let before = handled();
    server.process().signal(Signal::HUP);
    until("the server to read its files", || handled() > before);
}

#[test]
fn a_run_token_lists_plans_starts_and_rolls_back_a_runbook() {
    let bed = bed();
    let server = serve(&bed);
    assert_eq!(column(&bed.json(&server.remote("runbooks")), "name"), ["deploy", "gated"]);
    bed.ok(&server.remote("runbooks")).says("required; matches [0-9.]+").says("What to install");
    bed.exits(2, "runbooks").says("give --server");
    bed.exits(2, &server.remote("run --runbook deplyo")).says("did you mean `deploy`?");
    bed.exits(2, &server.remote("run --runbook deploy")).says("`version` is required");
    bed.exits(2, &server.remote("run --runbook deploy --set version=x")).says("must match");
    bed.exits(2, &server.remote("run --runbook deploy --set other=1")).says("it has version, note");
    bed.ok(&server.remote("plan --runbook deploy --set version=2")).says("step-1");
    let start = "--runbook deploy --id d --set version=2 --set 'note=$(act no); `act no`'";
    bed.ok(&server.remote(&format!("submit {start}")));
    bed.ok(&server.remote(&format!("run {start}")));
    bed.ok(&server.remote("rollback d --yes"));
    bed.exits(1, &server.remote("wait d"));
    bed.saw("deploy 2 $(act no); `act no`, revert");
}

#[test]
fn no_request_of_a_run_token_causes_a_command_that_is_not_its_runbooks() {
    let bed = bed();
    let server = serve(&bed);
    let [admin, run, limited] = ["submit", "run", "limited"].map(|role| server.api().bearing(&token(role)));
    let foreign =
        "kind: workflow\nsteps: [{run: act foreign, undo: act foreign, release: act held}, {run: 'false'}]";
    admin.post("runs", &proposal("theirs", foreign)).is(201);
    limited.post("runs", &json!({"runbook": "gated", "id": "colleagues"})).is(201);
    run.post("runs", &json!({"runbook": "gated", "id": "own"})).is(201);
    ["theirs", "colleagues", "own"].iter().for_each(|id| drop(bed.await_state(id, "waiting")));
    bed.clear_ledger();

    let evil = "kind: rolling-update\nmembers: {run: act evil}\neach: [{run: act evil}]";
    for route in ["runs", "plan", "destroy"] {
        run.post(route, &proposal("evil", evil)).is(403);
        limited.post(route, &json!({"runbook": "deploy", "set": {"version": "1"}})).is(403);
        for (field, value, status) in [
            ("file", json!("gated.yml"), 400),
            ("files", json!({bed.path("books/gated.yml").to_str().unwrap(): evil}), 400),
            ("with", json!(["inventory.yaml"]), 400),
            ("folder", json!(bed.path("output")), 400),
            ("runbook", json!("parts/child"), 404),
            ("runbook", json!("../books/gated"), 404),
            ("destroy", json!(true), 403),
            ("supersede", json!(true), 403),
            ("break_freeze", json!(true), 403),
            ("exclude", json!(["a"]), 403),
            ("under", json!("theirs"), 403),
        ] {
            let mut body = json!({"runbook": "gated", "reason": "because"});
            body[field] = value;
            run.post(route, &body).is(if route == "destroy" { 403 } else { status });
        }
    }
    run.post("runs", &json!({"runbook": "gated", "id": "theirs", "attended": true})).is(409);
    for action in
        ["pause", "resume", "cancel", "rollback", "retry", "release", "approve", "reject", "skip", "rerun"]
    {
        for id in ["theirs", "colleagues", "job"] {
            run.post(&format!("runs/{id}/{action}"), &json!({})).is(403);
        }
    }
    for (action, body) in [
        ("approve", json!({})),
        ("skip", json!({})),
        ("rerun", json!({})),
        ("resume", json!({"folder": bed.path("output")})),
        ("resume", json!({"break_freeze": true, "reason": "because"})),
        ("rollback", json!({"ignore_windows": true})),
    ] {
        run.post(&format!("runs/own/{action}"), &body).is(403);
    }
    for action in ["pause", "resume", "cancel"] {
        run.post(&format!("runs/own/{action}"), &json!({})).is(200);
    }
    assert_eq!(column(&limited.get("runbooks").is(200), "name"), ["gated"]);
    bed.await_state("own", "cancelled");
    bed.saw("");
    assert_eq!(bed.json("list").as_array().unwrap().len(), 3);
}

#[test]
fn a_callers_value_chooses_no_command_file_or_fleet_that_the_runbook_does_not_allow() {
    let roll = |fields: &str| format!("kind: rolling-update\neach: [{{run: act}}]\n{fields}");
    let step = |step: &str| format!("kind: workflow\nsteps: [{step}]");
    let child = |inner: &str| {
        step(&format!(
            "{{use: {{kind: workflow, params: {{q: null}}, steps: [{inner}]}}, params: {{q: 'P'}}}}"
        ))
    };
    // Each has the param where `P` is, with a value that a param without a rule may have there, if there is one.
    let uses = [
        (roll("members: ['P']"), None),
        (roll("members: {file: 'P'}"), None),
        (roll("members: {run: 'echo $PARAM_P'}"), None),
        (roll("members: {http: 'http://localhost:1/P'}"), None),
        (roll("members: {run: echo a, where: 'member.id == params.p'}"), None),
        (roll("members: [a]\nfleet: 'P'"), None),
        (roll("members: [a]\nname: 'P'"), None),
        (roll("members: [a]\nscope: \"{{ params['p'] }}\""), None),
        (roll("members: [a]\nscope: '{% for name in params %}{{ params[name] }}{% endfor %}'"), None),
        (step("{use: 'P'}"), None),
        (step("{script: 'P', host: h}"), None),
        (step("{copy: {from: 'P', to: x}, host: h}"), None),
        (step("{copy: {content: x, to: 'P'}, host: h}"), None),
        (step("{ssh: act, host: 'P'}"), None),
        (step("{ssh: act, host: h, sudo: 'P'}"), None),
        (step("{ssh: 'sudo $PARAM_P', host: h}"), None),
        (step("{run: 'true && \"$PARAM_P\" now'}"), None),
        (step("{run: 'eval act $PARAM_P'}"), None),
        (step("{run: [sh, -c, 'act $PARAM_P']}"), None),
        (step("{run: 'ssh h deploy \"$PARAM_P\"'}"), None),
        (step("{run: act, env: {BASH_ENV: 'P'}}"), None),
        (step("{http: 'http://P/x'}"), None),
        (step("{approve: {question: Go?, by: 'P'}}"), None),
        (child("{ssh: act, host: '{{ params.q }}'}"), None),
        (step("{use: {kind: workflow, steps: [{ssh: act, host: h}]}}") + "\nssh: {config: 'P'}", None),
        (step("{http: 'http://localhost:1/P'}"), Some("v1.2")),
        (step("{copy: {content: 'echo P', to: x}, host: h}"), Some("v1.2")),
        (step("{run: 'sh parts/any \"$PARAM_P\"', env: {NOTE: 'P'}}"), Some("v1.2")),
        (step("{run: 'out=\"$(ssh h echo $V)\"', env: {V: 'P'}}"), Some("v1.2")),
        (step("{run: 'timeout 60 bash -o pipefail -c \"$PARAM_P\"'}"), None),
        (step("{run: \"# don't\\nssh h $PARAM_P\"}"), None),
        (step("{use: parts/nodes.yaml, params: {context: 'P'}}"), None),
        (step("{run: 'timeout -k 5s -s HUP 30s $PARAM_P'}"), None),
        (step("{run: act}"), Some("v1.2")),
        (step("{run: '10-prepare \"$PARAM_P\"; timeout \"$PARAM_P\" act'}"), Some("v1.2")),
        (child("{approve: '{{ params.q }}'}"), Some("v1.2")),
    ];
    let bed = bed();
    bed.write("books/parts/any", "#!/bin/sh\n");
    let nodes = "apiVersion: deckhouse.io/v1\nkind: NodeGroup\nmetadata: {name: w}\nspec: {nodeType: Static}";
    bed.write("books/parts/nodes.yaml", nodes);
    for (number, (definition, _)) in uses.iter().enumerate() {
        let definition = definition.replace("P'", "{{ params.p }}'").replace("_{{ params.p }}", "_P");
        let definition = definition.replace("//P/", "//{{ params.p }}/");
        bed.write(&format!("books/free-{number}.yaml"), &format!("params: {{p: null}}\n{definition}"));
        bed.write(
            &format!("books/ruled-{number}.yaml"),
            &format!("params: {{p: {{pattern: '.*'}}}}\n{definition}"),
        );
    }
    let server = serve(&bed);
    server.process().await_words("caller cannot set it");
    let refusal = |runbook: String, value: &str| {
        let answer = server
            .api()
            .bearing(&token("run"))
            .post("validate", &json!({"runbook": runbook, "set": {"p": value}}));
        answer.body.contains("the param `p`")
    };
    for (number, (definition, allowed)) in uses.iter().enumerate() {
        for value in ["v1.2", "../any; text"] {
            let is_allowed = *allowed == Some(value);
            assert_eq!(refusal(format!("free-{number}"), value), !is_allowed, "{value} in {definition}");
        }
        assert!(!refusal(format!("ruled-{number}"), "parts/any"), "{definition}");
        for value in ["parts/../../tokens", "/etc/passwd", "-oProxyCommand=act"] {
            assert_eq!(
                refusal(format!("ruled-{number}"), value),
                allowed.is_none(),
                "{value} in {definition}"
            );
        }
    }
    bed.saw("");
}

#[test]
fn sighup_reads_runbooks_and_tokens_again_and_a_fault_leaves_the_last_good_ones() {
    let bed = bed();
    let write = |word: &str| {
        bed.write("books/say.yaml", "kind: workflow\nfiles: [say.sh]\nsteps: [{run: sh say.sh}]");
        bed.write("books/say.sh", &format!("act {word}"));
    };
    write("first");
    let server = serve(&bed);
    let say = || drop(bed.ok(&server.remote("run --runbook say")));
    write("second");
    say();
    bed.write("books/broken.yaml", "kind: workflow\nsteps: [{rnu: act}]");
    bed.write("tokens", "half a line");
    hang_up(&server);
    server.process().said().says("broken.yaml:2").says("last good runbooks").says("last good tokens");
    say();
    bed.exits(2, "serve --listen 127.0.0.1:0 --runbooks books").says("broken.yaml:2");

    let old = server.api().bearing(&token("run"));
    old.post("runs", &json!({"runbook": "gated", "id": "g"})).is(201);
    let mut stream = old.events("runs/g/events");
    assert!(stream.next().is_some());
    bed.remove("books/broken.yaml");
    bed.write("tokens", "\u{feff}job run renewed-0123456789abcdef say\r\n");
    hang_up(&server);
    old.get("me").is(401);
    stream.for_each(drop);
    bed.set_env("ROLLBOOK_TOKEN", &token("renewed"));
    say();
    assert_eq!(
        server.api().bearing(&token("renewed")).get("me").is(200),
        json!({"name": "job", "role": "run", "runbooks": ["say"]})
    );
    assert_eq!(
        Vec::from_iter(bed.ledger().iter().filter(|line| *line != "before")),
        ["first", "first", "second"]
    );
}

#[test]
fn a_run_token_takes_neither_the_schedule_nor_the_id_of_another() {
    let bed = bed();
    bed.write(
        "books/nightly.yaml",
        "kind: workflow\nparams: {v: a}\nschedule: 0 3 1 1 *\nsteps: [{run: act}]\nname: nightly",
    );
    let server = serve(&bed);
    let [admin, run] = ["submit", "run"].map(|role| server.api().bearing(&token(role)));
    let nightly = |value: &str| json!({"runbook": "nightly", "set": {"v": value}});
    run.post("runs", &nightly("b")).is(201);
    run.post("runs", &nightly("c")).is(200);
    admin.post("runs", &nightly("d")).is(200);
    until("the new definition", || bed.events("nightly-schedule", "run_renewed").len() == 2);
    run.post("runs", &nightly("e")).is(403);
    for id in ["etcd-budget", "backup-schedule", "web-sync-2", "nightly-29990101T030000Z"] {
        run.post("runs", &json!({"runbook": "gated", "id": id})).is(403);
    }
    for id in ["sync-job-20200101T030000Z", "patch-nodes-12345678"] {
        run.post("runs", &json!({"runbook": "gated", "id": id})).is(201);
    }
}

#[test]
fn a_plan_holds_only_for_the_runbook_and_the_schedule_that_it_was_made_with() {
    let bed = bed();
    let text = "kind: workflow\nname: nightly\nparams: {v: a}\nschedule: 0 3 1 1 *\nsteps: [{run: act}]";
    bed.write("books/nightly.yaml", text);
    let server = serve(&bed);
    let api = server.api().bearing(&token("submit"));
    let nightly = |value: &str| json!({"runbook": "nightly", "set": {"v": value}, "id": "nightly-schedule"});
    let planned = |mut body: Value| {
        body["plan"] = api.post("plan", &body).is(200)["id"].clone();
        body
    };
    api.post("runs", &planned(nightly("a"))).is(201);
    let overtaken = planned(nightly("b"));
    let later = planned(nightly("c"));
    for outcome in ["redefined", "existing"] {
        assert_eq!(api.post("runs", &later).is(200)["outcome"], outcome);
    }
    api.post("runs", &overtaken).is(409);

    let deploy = planned(json!({"runbook": "deploy", "set": {"version": "1"}}));
    bed.write("books/deploy.yaml", &DEPLOY.replace("act deploy", "act unseen"));
    hang_up(&server);
    api.post("runs", &deploy).is(409);
    bed.saw("");
}

#[test]
fn a_retried_job_finds_its_run_after_the_runbook_was_edited() {
    let bed = bed();
    let server = serve(&bed);
    let job = |version: u8| server.remote(&format!("run --runbook deploy --id d --set version={version}"));
    bed.ok(&job(2));
    bed.write("books/deploy.yaml", &DEPLOY.replace("act revert", "act undo"));
    hang_up(&server);
    bed.ok(&job(2));
    bed.exits(2, &job(3)).says("exists with another definition");
    bed.saw("deploy 2 none");
}

#[test]
fn only_a_run_token_takes_a_list_of_runbooks() {
    let bed = Bed::new();
    for (line, words) in
        [("a submit TOKEN deploy", "only the role run"), ("a run TOKEN deploy, other", "no spaces")]
    {
        bed.write("tokens", &line.replace("TOKEN", &token("any")));
        bed.exits(2, "serve --listen 127.0.0.1:0 --tokens tokens").says("tokens:1").says(words);
    }
}
