//! `approve` as a map: who must approve, and that no command goes round them.

use crate::harness::*;

const RULE: &str = "{question: Ship it?, by: [ana, ben, ci], count: 2, not_submitter: true}";

fn gated(options: &str) -> Bed {
    let bed = Bed::workflow(&format!(
        "params: {{version: 1}}\nsteps: [{{name: gate, approve: {RULE}{options}}}, {{name: ship, run: act ship}}]"
    ));
    bed.set_env("USER", "ci");
    bed
}

#[track_caller]
fn as_user(bed: &Bed, user: &str, code: i32, command: &str) -> Said {
    bed.set_env("USER", user);
    let said = bed.exits(code, command);
    bed.set_env("USER", "ci");
    said
}

#[test]
fn only_different_named_people_who_did_not_submit_count_with_or_without_an_engine() {
    for has_engine in [false, true] {
        let bed = gated(", timeout: 1h");
        let waiting = bed.exits(3, "run job.yaml --set 'version=2, x=y'");
        for fact in [
            "submitted by: ci@",
            "params: version=\"2, x=y\"",
            "next steps: ship (run)",
            "2 approvals from ana or",
        ] {
            waiting.says(fact);
        }
        let _engine = has_engine.then(|| bed.spawn("resume job --wait"));
        let wait =
            text(&bed.await_status("job", "its engine", |it| it.is_driven() == has_engine).waits()[0]["id"])
                .to_owned();
        as_user(&bed, "ci", 2, "approve job").says("submitted this run");
        as_user(&bed, "eve", 2, "approve job --all").says("only these may: ana, ben, ci");
        as_user(&bed, "ana", 0, "approve job").says("submitted by: ci@").says("1 more must approve");
        as_user(&bed, "ana", 2, "approve job").says("has approved this already");
        bed.ok("status job").says("approved so far by: ana@");
        bed.saw("");
        as_user(&bed, "ben", 0, &format!("approve job {wait}"));
        bed.ok("resume job");
        bed.saw("ship");
        bed.ok("report job").says("ana@").says("ben@");
    }
}

#[test]
fn a_token_and_the_local_user_of_its_name_are_one_person() {
    let bed = gated("");
    bed.write("tokens", "ana operate ana-0123456789abcdef\nci operate ci-0123456789abcdef");
    let server = bed.serve("--tokens tokens");
    bed.exits(3, "run job.yaml --id r");
    let approve = |name: &str| {
        server.api().bearing(&format!("{name}-0123456789abcdef")).call("POST", "runs/r/approve", "")
    };
    approve("ci").unwrap().is(409);
    approve("ana").unwrap().is(200);
    as_user(&bed, "ana", 2, "approve r").says("has approved this already");
    bed.saw("");
}

#[test]
fn after_a_timeout_skip_is_refused_and_retry_asks_everyone_again() {
    let bed = gated(", timeout: 4s");
    let _server = bed.serve("");
    bed.exits(3, "run job.yaml");
    as_user(&bed, "ana", 0, "approve job");
    let status = bed.await_status("job", "the timeout", |status| status.mentions("nobody approved"));
    assert_eq!(status.waits()[0]["answers"], serde_json::json!(["retry"]));
    for options in ["", "--all", "--step gate"] {
        as_user(&bed, "ben", 2, &format!("skip job {options}"));
    }
    bed.ok("retry job");
    bed.await_status("job", "the question", |status| status.mentions("Ship it?"));
    as_user(&bed, "ben", 0, "approve job").says("1 more must approve");
    bed.saw("");
}

#[test]
fn skip_passes_neither_a_failed_child_with_a_rule_nor_a_members_step() {
    let child =
        format!("{{kind: workflow, on_failure: fail, steps: [{{run: act build}}, {{approve: {RULE}}}]}}");
    let bed = Bed::workflow(&format!("steps: [{{name: checks, use: {child}}}, {{run: act ship}}]"));
    bed.spoil("build");
    bed.exits(3, "run job.yaml").omits("rollbook skip");
    bed.exits(2, "skip job --step checks");

    let each = format!("[{{name: gate, approve: {RULE}, timeout: 1ms}}, {{run: act ship}}]");
    bed.write("roll.yaml", &format!("kind: rolling-update\nmembers: [a]\neach: {each}"));
    let engine = bed.spawn("run roll.yaml --wait");
    engine.await_words("nobody approved");
    bed.exits(2, "skip roll --member a --step gate").says("cannot be skipped");
    bed.ok("skip roll --member a");
    engine.exits(5);
    bed.saw("build");
}

#[test]
fn neither_supersede_nor_a_new_definition_lifts_a_rule_or_inherits_an_approval() {
    let bed = Bed::new();
    let write = |file: &str, fields: &str, approve: &str| {
        bed.write(
            file,
            &format!("kind: workflow\n{fields}\nsteps: [{{approve: {approve}}}, {{run: act ship}}]"),
        );
    };
    write("job.yaml", "fleet: web", RULE);
    bed.exits(3, "run job.yaml --id first");
    as_user(&bed, "ana", 0, "approve first");
    for weaker in [
        "Ship it?".into(),
        RULE.replace("count: 2", "count: 1"),
        RULE.replace("ben", "eve"),
        RULE.replace("true", "no"),
    ] {
        write("weak.yaml", "fleet: web", &weaker);
        bed.exits(2, "run weak.yaml --supersede").says("rollbook cancel first");
    }
    bed.write(
        "outer.yaml",
        "kind: workflow\nsteps: [{use: {kind: workflow, fleet: web, steps: [{run: act ship}]}}]",
    );
    bed.exits(1, "run outer.yaml --supersede");
    assert_eq!(bed.status("first").state(), "waiting");
    bed.exits(3, "run job.yaml --id second --supersede").omits("approved so far");

    write("nightly.yaml", "schedule: '@daily'", RULE);
    bed.ok("submit nightly.yaml");
    write("nightly.yaml", "schedule: '@daily'", "Ship it?");
    bed.exits(2, "submit nightly.yaml").says("none that is as strict");
    bed.ok("cancel nightly-schedule");
    bed.ok("submit nightly.yaml");
    bed.saw("");
}

#[test]
fn whoever_submitted_a_schedule_or_moved_a_run_counts_as_a_submitter() {
    let bed = gated("");
    bed.exits(3, "run job.yaml --id r").says("can still be edited");
    as_user(&bed, "ana", 3, "resume r --dir output");
    as_user(&bed, "ana", 2, "approve r").says("submitted this run");
    as_user(&bed, "ben", 0, "approve r");
    bed.exits(2, "resume r --dir .").says("was approved with the scripts in");

    bed.write("tick.yaml", &format!("schedule: '* * * * * *'\n{}", bed.read("job.yaml")));
    bed.ok("submit tick.yaml");
    let _server = bed.serve("");
    until("a scheduled run to ask", || bed.ok("list").stdout.matches("Ship it?").count() == 2);
    bed.exits(2, "approve tick").says("submitted this run");
}

#[test]
fn on_a_terminal_an_approver_sees_the_facts_before_answering() {
    let bed = gated("");
    bed.exits(3, "run job.yaml");
    bed.set_env("USER", "ana");
    for (answer, code, endorsements) in [("n\n", 1, 0), ("y\n", 0, 1)] {
        let mut terminal = Terminal::open(&bed, "approve job");
        terminal.await_words("Approve?");
        assert!(terminal.has("params: version=1"));
        terminal.type_in(answer);
        terminal.exits(code);
        assert_eq!(bed.events("job", "step_endorsed").len(), endorsements);
    }
}

#[test]
fn a_rule_is_rehearsed_and_one_that_cannot_be_met_is_an_error() {
    let bed = gated("");
    assert_eq!(bed.json("rehearse job.yaml")["problems"], serde_json::json!([]));
    bed.write(
        "job.yaml",
        "kind: workflow\nsteps: [{approve: {question: Go?, by: [ana, ana@laptop], count: 2}}]",
    );
    bed.exits(2, "validate job.yaml").says("this names 1 of the 2 who must approve");
}
