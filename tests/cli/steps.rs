//! The actions and options of a workflow's steps.

use chrono::Utc;

use crate::harness::*;

#[test]
fn a_graph_runs_branches_at_once_and_joins_them() {
    let bed = Bed::workflow(
        "
        steps:
          join: {needs: [left, right], run: act join}
          left: {needs: root, run: act left; act left-done}
          right: {needs: root, run: act right}
          root: {run: act root}
        ",
    );
    let engine = bed.spawn_until("run job.yaml", "left");
    bed.await_status("job", "the other branch", |status| status.steps().contains("right succeeded"));
    bed.unstall("left");
    engine.exits(0);
    assert_eq!(bed.ledger()[0], "root");
    bed.ledger().assert_order("left-done", "join");
}

#[test]
fn max_parallel_bounds_the_steps_under_way() {
    let step = |name| format!("  {name}: {{run: act begin {name}; act end {name}}}\n");
    let bed =
        Bed::workflow(&format!("max_parallel: 2\nsteps:\n{}", ["a", "b", "c", "d", "e"].map(step).concat()));
    let engine = bed.spawn_until("run job.yaml", "begin a");
    bed.await_line("end e");
    bed.unstall("begin a");
    engine.exits(0);
    assert_eq!(bed.ledger().peak("begin", "end"), 2);
    assert_eq!(bed.ledger().members("begin").split(' ').count(), 5);
}

#[test]
fn a_command_runs_in_the_definitions_folder_with_its_variables() {
    let bed = Bed::new();
    bed.write(
        "deep/job.yaml",
        r#"
        kind: workflow
        params: {app-version: 1}
        steps:
          - name: show
            run: act "$ROLLBOOK_RUN $ROLLBOOK_STEP $ROLLBOOK_ATTEMPT $PARAM_APP_VERSION $IMAGE $OUTER ${PWD##*/}"
            env: {IMAGE: "app:{{ params['app-version'] }}"}
          - run: [act, "$OUTER", "two  words"]
        "#,
    );
    bed.set_env("OUTER", "inherited");
    bed.ok("run deep/job.yaml --id mine --set app-version=a=b");
    bed.saw("mine show 1 a=b app:a=b inherited deep, $OUTER two  words");
}

#[test]
fn each_step_of_each_run_has_its_own_key() {
    let bed = Bed::workflow("steps: [{run: act $ROLLBOOK_KEY}, {run: act $ROLLBOOK_KEY}]");
    bed.ok("run job.yaml --id same");
    bed.ok("run job.yaml --id same --store elsewhere");
    let ledger = bed.ledger();
    assert!(ledger.len() == 4 && ledger.iter().all(|key| ledger.count(key) == 1));
}

#[test]
fn outputs_feed_later_steps_and_a_false_condition_skips_only_its_own() {
    let bed = Bed::workflow(
        r#"
        params: {dry_run: no}
        steps:
          - {name: name, run: echo "  blue  "}
          - {name: state, run: 'echo ''{"ready": true, "ports": [80, 443]}'''}
          - {name: never, if: params.dry_run, run: act never}
          - name: deploy
            if: steps.state.json.ready and steps.name.stdout == "blue"
            env: {TARGET: "{{ steps.name.stdout }}:{{ steps.state.json.ports[1] }}"}
            run: act "$TARGET"
        "#,
    );
    bed.ok("run job.yaml");
    bed.saw("blue:443");
    assert_eq!(bed.status("job").steps(), "name succeeded, state succeeded, never skipped, deploy succeeded");
}

#[test]
fn output_that_a_template_cannot_use_fails_the_step_that_reads_it() {
    let bed = Bed::workflow(
        "steps: [{name: state, run: echo oops}, {name: next, run: act next, env: {X: '{{ steps.state.json.x }}'}}]",
    );
    bed.exits(3, "run job.yaml");
    assert_eq!(bed.status("job").waits_for("state")["step"], "next");
    bed.saw("");
}

#[test]
fn a_failure_shows_its_output_and_waits_for_retry() {
    let bed = Bed::workflow("steps: [{run: act one}, {run: act two}, {run: act three}]");
    bed.spoil("two");
    bed.exits(3, "run job.yaml").says("two is broken");
    bed.mend("two");
    bed.status("job").waits_for("exit status 1");
    bed.ok("retry job").says("rollbook resume");
    bed.saw("one, two");
    bed.ok("resume job");
    bed.saw("one, two, two, three");
}

#[test]
fn a_failure_lets_other_branches_finish_but_starts_nothing_new() {
    for (on_failure, code) in [("pause", 3), ("fail", 1)] {
        let bed = Bed::workflow(&format!(
            "
            on_failure: {on_failure}
            steps:
              bad: {{run: exit 9}}
              slow: {{run: act slow; act slow-done}}
              next: {{needs: slow, run: act next}}
            "
        ));
        let engine = bed.spawn_until("run job.yaml", "slow");
        bed.await_event("job", "step_failed");
        bed.unstall("slow");
        engine.exits(code);
        bed.saw("slow, slow-done");
    }
}

#[test]
fn retry_doubles_its_wait_up_to_the_limit_and_then_gives_up() {
    let bed = Bed::workflow(
        "
        on_failure: fail
        steps: [{run: act $ROLLBOOK_ATTEMPT; false, retry: {attempts: 5, backoff: 50ms, max_backoff: 150ms}}]
        ",
    );
    bed.exits(1, "run job.yaml");
    bed.saw("1, 2, 3, 4, 5");
    let failures = bed.events("job", "step_failed");
    let waits = failures[..4]
        .iter()
        .map(|event| (time(&event["retry_at"]) - time(&event["time"])).num_milliseconds());
    assert_eq!(waits.collect::<Vec<_>>(), [50, 100, 150, 150]);
}

#[test]
fn attempts_and_backoff_survive_a_kill() {
    let bed = Bed::workflow(
        "on_failure: fail\nsteps: [{run: act $ROLLBOOK_ATTEMPT; false, retry: {attempts: 2, backoff: 4m}}]",
    );
    bed.set_clock("2030-01-01T12:00:00Z");
    let engine = bed.spawn("run job.yaml");
    let due = bed.await_event("job", "step_failed")["retry_at"].clone();
    engine.kill();
    bed.set_clock("2030-01-01T12:02:00Z");
    let engine = bed.spawn("resume job");
    assert_eq!(bed.await_state("job", "running")["activity"][0]["until"], due);
    engine.kill();
    bed.saw("1");
    bed.set_clock("2030-01-01T12:06:00Z");
    bed.exits(1, "resume job");
    bed.saw("1, 2");
}

#[test]
fn a_sleep_keeps_its_end_across_a_restart() {
    let bed = Bed::workflow("steps: [{sleep: 10h}, {run: act awake}]");
    bed.set_clock("2030-01-01T00:00:00Z");
    let engine = bed.spawn("run job.yaml");
    let end = time(&bed.await_state("job", "running")["activity"][0]["until"]);
    engine.kill();
    bed.set_clock(&(end - chrono::TimeDelta::seconds(2)).to_rfc3339());
    bed.ok("resume job");
    assert!(time(&bed.events("job", "step_started")[1]["time"]) >= end);
    bed.saw("awake");
}

#[test]
fn a_timeout_fails_the_step_and_ends_all_that_it_started() {
    let bed = Bed::workflow(
        "on_failure: fail\nsteps: [{run: sleep 600 & sleep 600, timeout: 300ms}, {run: act next}]",
    );
    bed.exits(1, "run job.yaml").says("300ms");
    bed.saw("");
    bed.await_no_process();
}

#[test]
fn a_timeout_applies_while_no_engine_runs() {
    let bed = Bed::workflow("on_failure: fail\nsteps: [{run: act slow, timeout: 3s}]");
    bed.spawn_until("run job.yaml", "slow").kill();
    bed.await_no_process();
    bed.exits(1, "resume job");
    bed.saw("slow");
}

#[test]
fn a_daemon_does_not_hold_up_its_step_and_lives_on() {
    let bed = Bed::workflow("steps: [{run: '{ act daemon; echo noise; act alive; } &'}]");
    bed.spawn_until("run job.yaml", "daemon").exits(0);
    bed.unstall("daemon");
    bed.await_line("alive");
    bed.await_no_process();
}

#[test]
fn a_check_needs_its_good_polls_in_a_row() {
    let bed = Bed::workflow(
        "steps: [{check: {run: act poll; test $(wc -l < ledger) != 3, count: 3, interval: 10ms}}, {run: act next}]",
    );
    bed.ok("run job.yaml");
    bed.saw("poll, poll, poll, poll, poll, poll, next");
}

#[test]
fn a_check_with_a_duration_lasts_that_long() {
    let bed = Bed::workflow("steps: [{check: {run: act poll, duration: 500ms, interval: 50ms}}]");
    let start = Utc::now();
    bed.ok("run job.yaml");
    assert!((Utc::now() - start).num_milliseconds() >= 500 && bed.ledger().len() >= 2);
}

#[test]
fn a_check_whose_polls_hang_never_passes() {
    let bed = Bed::workflow(
        "
        on_failure: fail
        steps: [{check: {run: sleep 600, poll_timeout: 100ms, interval: 10ms, timeout: 500ms}}, {run: act next}]
        ",
    );
    bed.exits(1, "run job.yaml");
    bed.saw("");
    bed.await_no_process();
}

#[test]
fn a_check_starts_afresh_after_a_kill_without_a_question() {
    let bed = Bed::workflow("steps: [{check: {run: act poll}}, {run: act next}]");
    bed.spawn_until("run job.yaml", "poll").kill();
    bed.await_no_process();
    bed.unstall("poll");
    bed.ok("resume job");
    bed.saw("poll, poll, next");
}
