//! The commands that only look.

use serde_json::{Value, json};

use crate::harness::*;

fn history(bed: &Bed, options: &str) -> Vec<Value> {
    bed.ok(&format!("history job --json {options}")).json_lines()
}

#[test]
fn plan_reads_the_world_and_changes_and_stores_nothing() {
    let bed = Bed::roll(
        "members: [a, b, c]\nlast: member.id == 'a'\naround: [{run: act mute, release: act unmute}]",
    );
    bed.touch("c.down");
    let rollout = &bed.json("plan job.yaml")["rollouts"][0];
    assert_eq!(
        (&rollout["fleet"], &rollout["order"], &rollout["last"]),
        (&json!("job"), &json!(["c", "b", "a"]), &json!(["a"]))
    );
    assert!(rollout["down"].to_string().contains("\"c\""));
    bed.ok("plan job.yaml").says("drain");
    bed.saw("");
    assert_eq!(bed.json("list"), json!([]));
    bed.await_no_process();
}

#[test]
fn status_leads_with_the_wait_and_the_members() {
    let bed = Bed::roll("members: [web-a, web-b, web-c]");
    bed.spoil("patch web-b");
    bed.exits(3, "run job.yaml");
    let status = bed.status("job");
    assert_eq!(status.members(), "web-a succeeded, web-b failed, web-c pending");
    assert_eq!((&status["kind"], &status["progress"]["total"]), (&json!("rolling-update"), &json!(3)));
    bed.ok("status job").says("web-b").says("exit status 1").says("rollbook retry").says("rollbook release");
}

#[test]
fn status_gives_the_zones_the_budget_and_the_answers_that_a_wait_takes() {
    let bed = Bed::roll(
        "members: [{id: a, rack: r1}, {id: b, rack: r2}]\nbudget: {max_unavailable: 50%, one_at_a_time: rack}",
    );
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml");
    let status = bed.status("job");
    assert_eq!(column(&status["members"], "zone"), ["r1", "r2"]);
    assert_eq!(status["budgets"][0]["max_unavailable"], 1);
    assert_eq!(status.waits_for("exit status 1")["answers"], json!(["retry", "skip"]));
}

#[test]
fn the_fix_of_a_failure_is_a_command_that_works() {
    let bed = Bed::roll("members: [a]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml");
    bed.mend("patch a");
    bed.follow_fix(bed.status("job").waits_for("exit status 1"));
    bed.ok("resume job");
}

#[test]
fn a_killed_run_shows_the_work_or_the_timer_that_it_was_at() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: {run: act list; echo a}
        each:
          - {name: drain, run: act drain}
          - {name: idle, check: {run: act idle}}
          - {name: rest, sleep: 1h}
        health: {run: act survey}
        ",
    );
    let points = [("list", "list"), ("survey a", "survey"), ("drain a", "drain"), ("idle a", "idle")];
    points.iter().for_each(|(line, _)| bed.stall(line));
    bed.ok("submit job.yaml");
    for (line, words) in points {
        bed.spawn_until("resume job", line).kill();
        let status = bed.status("job");
        assert!(status.mentions(words), "{:#}", *status);
        bed.ok("status job").says("rollbook resume");
        bed.unstall(line);
    }
    let engine = bed.spawn("resume job");
    bed.await_status("job", "the sleep", |status| status["activity"][0]["until"].is_string());
    engine.kill();
    assert_eq!(bed.status("job")["activity"][0]["step"], "rest");
}

#[test]
fn a_submitted_or_answered_run_says_that_it_needs_an_engine() {
    let bed = Bed::workflow("steps: [{approve: Go?}, {run: act one}]");
    bed.ok("submit job.yaml");
    bed.ok("status job").says("rollbook resume");
    bed.exits(3, "resume job");
    bed.ok("approve job");
    bed.ok("status job").says("rollbook resume");
}

#[test]
fn status_at_shows_the_run_as_it_was() {
    let bed = Bed::roll("members: [a, b]");
    bed.set_clock("2030-01-01T12:00:00Z");
    bed.spawn_until("run job.yaml", "patch b").kill();
    bed.set_clock("2030-01-01T12:30:00Z");
    let seq = bed.status("job")["seq"].to_string();
    bed.unstall("patch b");
    bed.ok("resume job");
    bed.set_env("TZ", "XXX-2");
    for at in [&seq, "2030-01-01T12:15:00Z", "14:15", "'2030-01-01 14:15:30'"] {
        let status = bed.status(&format!("job --at {at}"));
        assert_eq!(
            (status.state(), status.members().as_str()),
            ("running", "a succeeded, b running"),
            "{at}"
        );
        assert_eq!(status.holds(), "drain b");
    }
    for at in ["0", "yesterday", "2020-01-01T00:00:00Z"] {
        bed.exits(2, &format!("status job --at {at}"));
    }
}

#[test]
fn history_is_numbered_from_one_and_filters_by_member_and_step() {
    let bed = Bed::workflow("steps: [{name: web, use: roll.yaml}, {name: website, run: 'true'}]");
    bed.write_roll("roll.yaml", "members: [a, ab]");
    bed.ok("run job.yaml");
    let all = history(&bed, "");
    assert!(all.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert!(all.is_sorted_by_key(|event| time(&event["time"])));
    assert_eq!((text(&all[0]["type"]), text(&all[all.len() - 1]["type"])), ("run_created", "run_succeeded"));

    let having =
        |check: &dyn Fn(&Value) -> bool| all.iter().filter(|event| check(event)).cloned().collect::<Vec<_>>();
    assert_eq!(history(&bed, "--member a"), having(&|event| event["member"] == "a"));
    let in_web =
        |event: &Value| event["step"].as_str().is_some_and(|step| step.split('/').next() == Some("web"));
    assert_eq!(history(&bed, "--step web"), having(&in_web));
    let patch = json!(history(&bed, "--member ab --step web/patch"));
    assert_eq!(column(&patch, "type"), ["step_started", "step_succeeded"]);
}

#[test]
fn follow_prints_each_event_once_across_a_kill_and_ends_with_the_run() {
    let bed = Bed::roll("members: [a, b]");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    let follower = bed.spawn("history job --follow --json");
    follower.await_words("patch");
    engine.kill();
    bed.unstall("patch a");
    bed.ok("resume job");
    assert_eq!(follower.exits(0).json_lines(), history(&bed, ""));
}

#[test]
fn logs_has_every_attempt_the_undo_and_the_release() {
    let bed = Bed::workflow(
        "
        on_failure: rollback
        steps:
          - name: work
            run: echo out-$ROLLBOOK_ATTEMPT; echo err-$ROLLBOOK_ATTEMPT >&2; test $ROLLBOOK_ATTEMPT = 2
            retry: {attempts: 2, backoff: 10ms}
            undo: echo undone
            release: echo released
          - run: 'false'
        ",
    );
    bed.exits(1, "run job.yaml");
    let logs = bed.json("logs job work");
    assert_eq!(column(&logs, "stdout"), ["out-1\n", "out-2\n", "undone\n", "released\n"]);
    assert_eq!(column(&logs, "stderr")[..2], ["err-1\n", "err-2\n"]);
    bed.exits(2, "logs job wrok").says("work");
}

#[test]
fn logs_keeps_members_apart_and_both_ends_of_a_flood() {
    let bed = Bed::with(
        r"
        kind: rolling-update
        members: [a, b]
        each: [{name: flood, run: echo first-$MEMBER_ID; seq 300000; printf '\377\000'; echo last-$MEMBER_ID}]
        ",
    );
    bed.ok("run job.yaml").omits("first-a");
    let logs = bed.ok("logs job flood --member b");
    logs.says("first-b").says("last-b").omits("first-a");
    assert!(logs.stdout.len() < 300 * 1024);
    assert_eq!(column(&bed.json("logs job flood"), "member"), ["a", "b"]);
}

#[test]
fn graph_draws_a_file_or_a_run_in_both_formats() {
    let bed = Bed::workflow("steps:\n  build: {run: 'true'}\n  'ship \"it\"': {needs: build, run: 'false'}");
    bed.ok("graph job.yaml --format dot").says("digraph").says("->").says(r#"ship \"it\""#);
    bed.ok("graph job.yaml --format mermaid").says("flowchart").says("-->").says("build");
    bed.exits(3, "run job.yaml");
    bed.ok("graph job").says("succeeded");
}

#[test]
fn list_has_the_latest_fifty_and_every_unfinished_run() {
    let bed = Bed::workflow("steps: [{sleep: 1ms}]");
    bed.ok("submit job.yaml --id unfinished");
    (1..=51).for_each(|number| drop(bed.ok(&format!("run job.yaml --id run-{number}"))));
    let list = bed.json("list");
    let ids = column(&list, "id");
    assert_eq!((ids.len(), ids[0], ids[49], ids[50]), (51, "run-51", "run-2", "unfinished"));
    assert_eq!(list[0]["progress"], json!({"done": 1, "total": 1}));
    assert_eq!(column(&bed.json("list --all"), "id").len(), 52);
}

#[test]
fn history_has_only_the_types_and_fields_that_the_manual_names() {
    let manual = std::fs::read_to_string(format!("{CHECKOUT}/docs/reference/json-output.md")).unwrap();
    let (roll, replace, enroll) =
        (Bed::roll("members: [a]"), Bed::with(&group(json!({}))), Bed::with(&sync(json!({}))));
    enroll.source("a b");
    for (bed, options) in [(roll, ""), (replace, ""), (enroll, "--once")] {
        bed.ok(&format!("run job.yaml {options}"));
        for event in history(&bed, "") {
            let (subject, verb) = text(&event["type"]).split_once('_').unwrap();
            let is_named =
                |row: &str| row.contains(&format!("`{subject}_`")) && row.contains(&format!("`{verb}`"));
            assert!(manual.lines().any(is_named), "{event}");
            for (field, value) in event.as_object().unwrap() {
                assert!(manual.contains(&format!("`{field}`")) && !value.is_null(), "{field} in {event}");
            }
        }
    }
}

#[test]
fn history_says_when_its_filter_matches_nothing() {
    let bed = Bed::roll("members: [a]");
    bed.ok("run job.yaml");
    assert_eq!(bed.ok("history job --member b").says("No event").stdout, "");
    bed.ok("history job --member a").omits("No event");
}

#[test]
fn a_hint_fits_what_is_missing_or_has_ended() {
    let bed = Bed::workflow("steps: [{sleep: 1ms}]");
    bed.exits(2, "graph jbo.yaml").says("cannot read");
    bed.ok("run job.yaml --id done");
    bed.ok("submit job.yaml --id done").says("has ended").omits("resume");
}
