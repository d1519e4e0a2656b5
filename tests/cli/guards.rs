//! Waves, bakes and guards that need no monitoring server. `jobs/guarded_deploy.rs` has those that do.

use chrono::TimeDelta;
use serde_json::json;

use crate::harness::*;

const SMOKE: &str = "guards: {smoke: {run: 'echo >>polls; if [ -e bad ]; then echo errors 20% >&2; exit 1; fi', interval: 50ms}}";

fn await_polls(bed: &Bed, more: usize) {
    let wanted = bed.read("polls").len() + more;
    until("more polls", || bed.read("polls").len() >= wanted);
}

#[test]
fn waves_are_running_totals_and_each_bakes_before_the_next_even_the_last() {
    let bed = Bed::roll(
        "members: [a, b, c, d, e, f]\nbudget: {max_unavailable: 100%, waves: [1, 50%], bake: 400ms}",
    );
    bed.ok("plan job.yaml").says("waves of 1, 2 and 3 members").says("at least 2s");
    assert_eq!(bed.json("plan job.yaml")["rollouts"][0]["waves"], json!([1, 2, 3]));
    bed.ok("run job.yaml --id job");
    let when = |kind: &str, member: &str| {
        time(&bed.events("job", kind).iter().find(|it| it["member"] == member).unwrap()["time"])
    };
    let end = time(&bed.events("job", "run_succeeded")[0]["time"]);
    let ends = [vec!["a"], vec!["b", "c"], vec!["d", "e", "f"]]
        .map(|wave| wave.iter().map(|id| when("member_succeeded", id)).max().unwrap());
    for (ended, next) in ends.into_iter().zip([when("member_started", "b"), when("member_started", "d"), end])
    {
        assert!(next - ended >= TimeDelta::milliseconds(400));
    }
    assert_eq!(bed.status("job")["wave"], json!({"number": 3, "of": 3}));
}

#[test]
fn a_person_approves_after_each_wave_but_the_last() {
    let bed = Bed::roll(
        "members: [a, b, c, d]\nbudget: {max_unavailable: 4, waves: [1, 2], approve_after_wave: true}",
    );
    bed.exits(3, "run job.yaml --id job").says("wave 1 of 3 has passed; go on with the next?");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("wave 2 of 3 has passed");
    assert_eq!(bed.ledger().members("patch"), "a b");
    bed.ok("approve job");
    bed.ok("resume job");

    bed.exits(3, "run job.yaml --id next");
    bed.ok("reject next");
    bed.exits(1, "resume next").says("wave 2 of 3 was rejected");
}

#[test]
fn good_polls_write_nothing_and_a_trip_says_why_everywhere() {
    let chat = Web::start(|_, _| Some((200, "")));
    let bed = Bed::roll(&format!(
        "members: [a, b]\nbudget: {{canary: 1, bake: 1h}}\non_failure: rollback\nnotify: http://{}/\n{SMOKE}",
        chat.address
    ));
    let engine = bed.spawn("run job.yaml --id job");
    let baking = bed.await_status("job", "the bake", |status| status["wave"]["bake_until"].is_string());
    assert_eq!((&baking["wave"]["number"], &baking["guards"][0]["verdict"]), (&json!(1), &json!("good")));
    await_polls(&bed, 10);
    assert_eq!(bed.status("job")["seq"], baking["seq"]);
    bed.touch("bad");
    let why = "guard smoke has tripped after 2 bad polls: exit status 1: errors 20%";
    engine.exits(1).says(why);
    bed.saw("drain a, patch a, enable a, drain a, revert a, enable a");
    assert_eq!(bed.events("job", "guard_bad").len(), 2);
    for command in ["status", "history", "report"] {
        bed.ok(&format!("{command} job")).says(why);
    }
    assert!(chat.requests().last().unwrap().body.contains(why));
}

#[test]
fn a_guard_that_is_bad_from_the_start_is_waived_only_until_it_is_good() {
    let bed = Bed::roll(&format!("members: [a, b]\nbudget: {{canary: 1, bake: 1h}}\n{SMOKE}"));
    bed.touch("bad");
    assert_eq!(
        bed.json("plan job.yaml")["blockers"],
        json!(["guard smoke is bad: exit status 1: errors 20%"])
    );
    bed.exits(3, "run job.yaml --id job").says("has not begun its changes");
    bed.exits(3, "resume job");
    bed.saw("");
    bed.ok("approve job");
    let engine = bed.spawn("resume job");
    bed.await_event("job", "wave_counting");
    await_polls(&bed, 3);
    bed.remove("bad");
    bed.await_event("job", "guard_good");
    bed.touch("bad");
    engine.exits(3).says("guard smoke has tripped").says("rollbook rollback job");
    assert_eq!(bed.ledger().members("patch"), "a");
}

#[test]
fn a_workflow_under_a_guard_stops_at_a_spike_that_a_gate_would_forgive() {
    let bed = Bed::workflow(&format!(
        "on_failure: fail\n{SMOKE}\nsteps: [{{run: act deploy}}, {{sleep: 1h}}, {{run: act next}}]"
    ));
    let engine = bed.spawn("run job.yaml --id job");
    bed.await_line("deploy");
    bed.touch("bad");
    engine.exits(1).says("errors 20%");
    bed.saw("deploy");
}

#[test]
fn a_workflow_keeps_its_fleet_between_its_children() {
    let wave = |id| {
        format!(
            "{{use: {{kind: rolling-update, fleet: app, members: [{id}], each: [{{run: act $V}}]}}, env: {{V: '{{{{ params.v }}}}'}}}}"
        )
    };
    let bed = Bed::workflow(&format!(
        "fleet: app\nparams: {{v: null}}\nsteps: [{}, {{run: act bake-$PARAM_V}}, {}]",
        wave("a"),
        wave("b")
    ));
    let first = bed.spawn_until("run job.yaml --set v=2 --id v2", "bake-2");
    let second = bed.spawn("run job.yaml --set v=3 --id v3");
    bed.await_status("v3", "the lock", |status| status.mentions("v2"));
    bed.unstall("bake-2");
    first.exits(0);
    second.exits(0);
    bed.saw("2 a, bake-2, 2 b, 3 a, bake-3, 3 b");
}

#[test]
fn an_assertion_judges_the_whole_answer_and_passes_nothing_that_is_missing() {
    let long = format!(r#"{{"padding": "{}", "errors": 1}}"#, "x".repeat(300_000)).leak();
    let web = Web::start(|line, _| match line {
        "GET /empty" => Some((200, r#"{"data": {"result": []}}"#)),
        "GET /text" => Some((200, r#"{"up": "0", "lag": null}"#)),
        "GET /long" => Some((200, &*long)),
        "GET /down" => Some((503, r#"{"errors": 0}"#)),
        _ => Some((200, "<html>")),
    });
    for (path, assertion, failure) in [
        ("empty", "response.json.data.result | length > 0", Some("is false for: HTTP status 200")),
        ("empty", "response.json.errors | int < 5", Some("`response.json.errors` is undefined")),
        ("text", "response.json.up >= 18", Some("text is compared with a number")),
        ("text", "response.json.up != 0", Some("text is compared with a number")),
        (
            "text",
            "[response.json.up] | select(\">\", 5) | list | length == 0",
            Some("text is compared with a number"),
        ),
        ("text", "response.json.lag < 5 < 10", Some("null is compared with a number")),
        ("text", "response.json.lag < 5", Some("null is compared with a number")),
        ("text", "response.json.up | float == 0", None),
        ("page", "response.json.errors < 5", Some("the answer is not JSON")),
        ("down", "response.json.errors < 5", Some("HTTP status 503")),
        ("down", "response.status == 503", None),
        ("long", "response.json.errors == 1", None),
        ("page", "member.id in response.text or \"html\" in response.text", None),
    ] {
        let gate = format!(
            "{{http: 'http://{}/{path}', assert: '{assertion}', after_update: true, timeout: 2s}}",
            web.address
        );
        let bed = Bed::with(&format!(
            "kind: rolling-update\non_failure: fail\nmembers: [a]\neach: [{{run: act patch}}]\nhealth: {gate}"
        ));
        bed.exits(failure.is_some().into(), "run job.yaml").says(failure.unwrap_or("succeeded"));
    }
}

#[test]
fn a_secret_reaches_prometheus_and_never_the_history() {
    let web =
        Web::start(|_, _| Some((400, r#"{"status": "error", "error": "the token swordfish is wrong"}"#)));
    let bed = Bed::roll(&format!(
        "members: [a]\nsecrets: [TOKEN]\nguards:\n  errors:\n    prometheus: {{url: 'http://{}/prom/', query: 'e{{a=\"b&c\"}}', headers: {{Authorization: 'Bearer {{{{ secrets.TOKEN }}}}'}}}}\n    max: 1\n    interval: 50ms\n    no_data_timeout: 100ms",
        web.address
    ));
    bed.set_env("TOKEN", "swordfish");
    bed.exits(3, "run job.yaml --id job")
        .says("has no data: HTTP status 400 Bad Request: the token *** is wrong");
    bed.saw("");
    bed.ok("history job --json").omits("swordfish");
    let request = &web.requests()[0];
    assert_eq!(
        (&*request.line, &*request.headers["authorization"]),
        ("GET /prom/api/v1/query?query=e%7Ba%3D%22b%26c%22%7D", "Bearer swordfish")
    );
}

#[test]
fn a_group_is_replaced_in_waves_and_rolled_back_by_its_guard() {
    let bed = Bed::grown(json!({"group": {"size": 4}}));
    let before = bed.images();
    let budget = json!({"max_unavailable": 4, "waves": [1], "bake": "1h"});
    bed.write("next.yaml", &next_group(budget, json!({"on_failure": "rollback"})).to_string());
    bed.ok("plan next.yaml").says("waves of 1 and 3 members");
    let engine = bed.spawn("run next.yaml --id next");
    bed.await_event("next", "wave_counting");
    assert_eq!(bed.images().matches("v2").count(), 1);
    bed.touch("bad");
    engine.exits(1).says("guard smoke has tripped");
    assert_eq!(bed.images(), before);
}

/// A group of four that goes to a new image in waves, under a guard that is bad while the file `bad` exists.
fn next_group(budget: serde_json::Value, more: serde_json::Value) -> serde_json::Value {
    let guards = json!({"smoke": {"run": "test ! -e bad", "interval": "50ms"}});
    let mut next: serde_json::Value = group(
        json!({"name": "job", "params": {"image": "v2", "size": 4}, "budget": budget, "guards": guards}),
    )
    .parse()
    .unwrap();
    next.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    next
}

#[test]
fn a_group_that_is_tried_again_still_owes_its_last_bake() {
    let bed = Bed::grown(json!({"group": {"size": 4}}));
    let child = next_group(json!({"max_unavailable": 4, "bake": "1h"}), json!({"on_failure": "fail"}));
    let retry = json!({"attempts": 2, "backoff": "10ms"});
    bed.write(
        "next.yaml",
        &json!({"kind": "workflow", "steps": [{"use": child, "retry": retry}]}).to_string(),
    );
    let engine = bed.spawn("run next.yaml --id next");
    bed.await_event("next", "wave_counting");
    bed.touch("bad");
    engine.exits(3).says("guard smoke has tripped");
    assert_eq!(bed.events("next", "guard_tripped").len(), 2);
}

#[test]
fn so_does_the_next_run_of_a_group_whose_last_bake_was_cut_short() {
    let bed = Bed::grown(json!({"group": {"size": 4}}));
    let next = |bake| next_group(json!({"max_unavailable": 4, "bake": bake}), json!({"on_failure": "fail"}));
    bed.write("next.yaml", &next("1h").to_string());
    let engine = bed.spawn("run next.yaml --id cut");
    bed.await_event("cut", "wave_counting");
    bed.touch("bad");
    engine.exits(1).says("guard smoke has tripped");
    bed.clear_ledger();

    bed.write("next.yaml", &next("200ms").to_string());
    bed.ok("plan next.yaml").says("guard smoke");
    bed.exits(3, "run next.yaml --id second").says("guard smoke is bad");
    bed.remove("bad");
    bed.ok("resume second");
    bed.ok("run next.yaml --id third");
    assert_eq!(["second", "third"].map(|run| bed.events(run, "wave_passed").len()), [1, 0]);
    bed.saw("");
}

#[test]
fn a_workflows_guard_that_has_tripped_lets_a_childs_rollback_finish() {
    let bed = Bed::with(
        "kind: workflow
guards: {smoke: {run: test ! -e bad, interval: 50ms}}
steps:
  - use:
      kind: rolling-update
      on_failure: rollback
      members: [a, b]
      health: {run: 'true', count: 2, interval: 50ms}
      each: [{run: 'test $MEMBER_ID = a || { touch bad; until test -e fail; do sleep 0.05; done; false; }', undo: act undo}]",
    );
    let engine = bed.spawn("run job.yaml --id job");
    bed.await_event("job", "guard_tripped");
    bed.touch("fail");
    engine.exits(3);
    assert_eq!(bed.events("job", "member_rolled_back").len(), 2);
}

#[test]
fn a_groups_canary_that_is_given_up_is_no_first_wave() {
    let bed = Bed::grown(json!({"group": {"size": 4}}));
    let health = json!({"health": {"run": "cloud healthy", "interval": "50ms", "timeout": "1s"}});
    bed.write(
        "next.yaml",
        &next_group(json!({"max_surge": 4, "waves": [1], "bake": "1h"}), health).to_string(),
    );
    bed.touch("i05.down");
    bed.exits(3, "run next.yaml --id next");
    let member = text(&bed.status("next").waits()[0]["member"]).to_owned();
    bed.ok(&format!("skip next --member {member}"));
    let _engine = bed.spawn("resume next");
    until("the bake of a good canary", || {
        bed.status("next")["wave"]["bake_until"].is_string()
            && bed.events("next", "member_succeeded").len() > 1
    });
    assert_eq!((bed.images().matches("v2").count(), bed.events("next", "wave_passed").len()), (1, 0));
}

#[test]
fn no_guard_keeps_a_group_from_healing_or_growing() {
    let bed = Bed::grown(json!({"guards": {"smoke": {"run": "test ! -e bad"}}}));
    bed.touch("bad");
    bed.remove("cloud/i01");
    bed.ok("run job.yaml --set size=4");
    assert_eq!(bed.instances().split(' ').count(), 4);
    bed.ok("run job.yaml --set size=0");
    bed.ok("run job.yaml --set size=2 --set image=v2");
    assert_eq!(bed.images().matches("v2").count(), 2);
}

#[test]
fn a_rehearsal_says_how_many_members_a_bad_release_reaches() {
    let reach = |budget: &str, guards: &str| {
        let bed = Bed::roll(&format!(
            "members: ['web-[01:20]']\nbudget: {{max_unavailable: 2, {budget}}}\n{guards}"
        ));
        bed.json("rehearse job.yaml")["bad_release"].clone()
    };
    let guard = |rule| {
        format!(
            "guards: {{errors: {{prometheus: {{url: 'http://p', query: q, member_label: host}}, {rule}}}}}"
        )
    };
    let stopped = |reached| json!({"reached": reached, "of": 20, "stopped_by": "errors"});
    assert_eq!(reach("waves: [2, 50%], bake: 5m", &guard("max: 1")), stopped(2));
    assert_eq!(reach("waves: [3], bake: 5m", &guard("worse_than_rest: 20%")), stopped(3));
    // The last member is taken before the first has warmed up.
    assert_eq!(reach("bake: 5m", &guard("max: 1, warm_up: 1h")), stopped(20));
    assert_eq!(reach("waves: [15], bake: 5m", &guard("worse_than_rest: 20%"))["stopped_by"], json!(null));
    assert_eq!(reach("waves: [1], bake: 5m", ""), json!({"reached": 20, "of": 20, "stopped_by": null}));
}
