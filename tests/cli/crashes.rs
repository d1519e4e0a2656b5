//! `kill -9` of the engine, and of its keeper and commands too.

use std::{thread, time::Duration};

use rand::RngExt;

use crate::harness::*;

/// Wherever a kill lands, the run has work in flight or a timer to show.
#[track_caller]
fn assert_interrupted(bed: &Bed) {
    let status = bed.status("job");
    assert_eq!(status.state(), "interrupted");
    status.waits_for("no rollbook process");
    assert!(status["activity"][0].is_object(), "{:#}", *status);
}

#[test]
fn fifty_random_kills_repeat_no_step_and_never_exceed_the_budget() {
    const ACTS: [&str; 5] = ["drain", "stop", "patch", "start", "enable"];
    const KILLS: usize = 50;
    let mut random = seeded();
    let members: Vec<_> = (1..=40).map(|number| format!("m{number}")).collect();
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: {file: members.txt}
        budget: {max_unavailable: 3, canary: 1}
        around: [{run: act mute, release: act unmute}]
        each:
          - {run: act drain, release: act enable}
          - run: touch "$MEMBER_ID.down"; act stop
          - run: act patch; sleep 0.02
          - run: act start; rm "$MEMBER_ID.down"
        health: {run: 'test ! -e "$MEMBER_ID.down"'}
        "#,
    );
    bed.write("members.txt", &members.join("\n"));

    // The run cannot end before the last kill, and the kills are spread over all that comes before that.
    bed.stall("enable m40");
    let mut engine = bed.spawn_until("run job.yaml", "mute");
    bed.unstall("mute");
    for kill in 0..KILLS {
        let due = kill * members.len() * ACTS.len() / KILLS;
        until("the roll to move on", || bed.ledger().len() >= due);
        thread::sleep(Duration::from_micros(random.random_range(0..60_000)));
        engine.kill();
        // A `status` would recover the store, which the next engine must sometimes do for itself.
        if random.random() {
            assert_interrupted(&bed);
        }
        engine = bed.spawn("resume job");
    }
    bed.unstall("enable m40");
    engine.exits(0);

    let ledger = bed.ledger();
    for member in &members {
        assert_eq!(ledger.acts(member), ACTS.join(" "), "{member}");
    }
    assert_eq!((ledger.count("mute"), ledger.count("unmute")), (1, 1));
    assert!(ledger.peak("drain", "enable") <= 3);
    bed.await_no_process();
}

#[test]
fn with_probes_a_roll_and_its_rollback_survive_random_deaths_of_every_process() {
    let mut random = seeded();
    // One write is both the change and what its probe looks for.
    let once = |name: &str| {
        let probe = format!(r#"case "$(cat ledger)" in *"{name} $MEMBER_ID"*) ;; *) exit 1;; esac"#);
        format!(
            r#"run: 'sleep 0.01; echo "{name} $MEMBER_ID" >> ledger; sleep 0.01', on_unknown: {{probe: '{probe}'}}"#
        )
    };
    let [drain, enable, patch, revert] = ["drain", "enable", "patch", "revert"].map(once);
    let bed = Bed::with(&format!(
        "
        kind: rolling-update
        members: [a, b, c, d, e, f, g, h]
        budget: {{max_unavailable: 2}}
        around: [{{run: 'true', release: act finish, on_unknown: repeat}}]
        each:
          - {{{drain}, release: {{{enable}}}}}
          - {{{patch}, undo: {{{revert}}}}}
        "
    ));
    for (start, change, code) in [("submit job.yaml", "patch", 0), ("rollback job --yes", "revert", 1)] {
        bed.clear_ledger();
        bed.stall("finish");
        bed.ok(start);
        for due in (0..24).step_by(2) {
            let _engine = bed.spawn("resume job");
            until("the roll to move on", || bed.ledger().len() >= due);
            thread::sleep(Duration::from_micros(random.random_range(0..60_000)));
            bed.kill_everything();
        }
        bed.unstall("finish");
        bed.exits(code, "resume job");
        let ledger = bed.ledger();
        "a b c d e f g h"
            .split(' ')
            .for_each(|id| assert_eq!(ledger.acts(id), format!("drain {change} enable")));
        assert!(ledger.peak("drain", "enable") <= 2);
    }
}

#[test]
fn a_kill_before_and_after_each_effect_changes_each_member_once() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, b, c, d, e]
        each:
          - {run: act will-drain && act drain, release: act will-enable && act enable}
          - run: act will-patch && act patch
        ",
    );
    let acts = ["will-drain", "drain", "will-patch", "patch", "will-enable", "enable"];
    let lines: Vec<_> =
        "abcde".chars().flat_map(|member| acts.map(|act| format!("{act} {member}"))).collect();
    lines.iter().for_each(|line| bed.stall(line));
    let mut engine = bed.spawn("run job.yaml");
    for line in &lines {
        bed.await_line(line);
        engine.kill();
        assert_interrupted(&bed);
        engine = bed.spawn("resume job");
        bed.await_state("job", "running");
        bed.unstall(line);
    }
    engine.exits(0);
    bed.saw(&lines.join(", "));
    assert_eq!(bed.status("job").holds(), "");
}

#[test]
fn a_result_that_came_while_no_engine_ran_is_collected() {
    let bed = Bed::workflow(
        r#"
        steps:
          - {name: build, run: act build; echo 42}
          - {run: act deploy "$BUILD", env: {BUILD: "{{ steps.build.stdout }}"}}
        "#,
    );
    bed.spawn_until("run job.yaml", "build").kill();
    bed.unstall("build");
    bed.await_no_process();
    bed.saw("build");
    bed.ok("resume job");
    bed.saw("build, deploy 42");
}

#[test]
fn a_failure_that_came_while_no_engine_ran_is_a_failure() {
    let bed = Bed::workflow("on_failure: fail\nsteps: [{run: act one, on_unknown: repeat}, {run: act two}]");
    bed.spoil("one");
    bed.spawn_until("run job.yaml", "one").kill();
    bed.unstall("one");
    bed.await_no_process();
    bed.exits(1, "resume job").says("one is broken");
    bed.saw("one");
}

#[test]
fn a_step_that_was_logged_but_never_began_is_started_without_a_question() {
    let bed = Bed::workflow("steps: [{run: act one}, {approve: Go on?}, {name: two, run: act two}]");
    let engine = bed.spawn("run job.yaml --wait");
    bed.await_state("job", "waiting");
    bed.signal_keeper(Signal::STOP);
    bed.ok("approve job");
    bed.await_status("job", "step two", |status| status.steps().contains("two running"));
    engine.kill();
    bed.kill_everything();
    bed.saw("one");
    bed.ok("resume job");
    bed.saw("one, two");
}

#[test]
fn a_command_that_outlives_its_keeper_is_waited_for_before_it_is_probed() {
    let bed = Bed::workflow("steps: [{run: act begin; echo more; act end, on_unknown: {probe: act probe}}]");
    bed.spawn_until("run job.yaml", "begin").kill();
    bed.signal_keeper(Signal::KILL);
    let engine = bed.spawn("resume job");
    bed.await_state("job", "running");
    bed.unstall("begin");
    engine.exits(0);
    bed.saw("begin, end, probe");
}

#[test]
fn an_engine_that_loses_its_keeper_starts_another() {
    let bed = Bed::workflow("steps: [{run: act one, on_unknown: {probe: act probe}}, {run: act two}]");
    let engine = bed.spawn_until("run job.yaml", "one");
    bed.signal_keeper(Signal::KILL);
    bed.unstall("one");
    engine.exits(0);
    bed.saw("one, probe, two");
}

/// A run whose engine, keeper and command all died during `migrate`.
fn after_a_power_cut(on_unknown: &str) -> Bed {
    let bed = Bed::workflow(&format!(
        r#"
        steps:
          - name: migrate
            run: echo "$ROLLBOOK_KEY $ROLLBOOK_ATTEMPT" >> attempts; act migrate
            undo: act unmigrate
            {on_unknown}
          - run: act deploy
        "#
    ));
    let _engine = bed.spawn_until("run job.yaml", "migrate");
    bed.kill_everything();
    bed.unstall("migrate");
    bed
}

#[test]
fn an_unknown_outcome_asks_by_default_and_retry_sends_it_again() {
    let bed = after_a_power_cut("");
    bed.exits(3, "resume job").says("rollbook retry");
    bed.exits(3, "resume job");
    bed.saw("migrate");
    assert_eq!(bed.status("job").waits_for("unknown")["step"], "migrate");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("migrate, migrate, deploy");
}

#[test]
fn an_unknown_outcome_is_not_covered_by_retry_and_skip_takes_it_as_done() {
    let bed = after_a_power_cut("retry: 3");
    bed.exits(3, "resume job");
    bed.ok("skip job --step migrate");
    bed.ok("resume job");
    bed.saw("migrate, deploy");
}

#[test]
fn an_unknown_outcome_is_repeated_with_the_same_key_and_the_next_attempt() {
    let bed = after_a_power_cut("on_unknown: repeat");
    bed.ok("resume job");
    bed.saw("migrate, migrate, deploy");
    let attempts = bed.read("attempts");
    let key = attempts.split(' ').next().unwrap();
    assert_eq!(attempts, format!("{key} 1\n{key} 2\n"));
}

#[test]
fn repeats_after_crashes_never_run_out() {
    let bed = after_a_power_cut("on_unknown: repeat");
    bed.stall("migrate");
    for attempt in 2..=6 {
        let _engine = bed.spawn("resume job");
        until("the repeat", || bed.ledger().count("migrate") == attempt);
        bed.kill_everything();
    }
    bed.unstall("migrate");
    bed.ok("resume job");
    assert_eq!(bed.ledger().count("deploy"), 1);
}

#[test]
fn a_probe_that_says_done_moves_on() {
    let bed = after_a_power_cut("on_unknown: {probe: act probe}");
    bed.ok("resume job");
    bed.saw("migrate, probe, deploy");
}

#[test]
fn a_probe_that_says_not_done_sends_the_step_again() {
    let bed = after_a_power_cut("on_unknown: {probe: act probe; exit 1}");
    bed.ok("resume job");
    bed.saw("migrate, probe, migrate, deploy");
}

#[test]
fn a_probe_with_any_other_answer_asks() {
    let bed = after_a_power_cut("on_unknown: {probe: act probe; exit 7}");
    bed.exits(3, "resume job");
    bed.saw("migrate, probe");
    assert_eq!(bed.status("job").state(), "waiting");
}

#[test]
fn a_rollback_asks_before_it_undoes_a_step_with_an_unknown_outcome() {
    let bed = after_a_power_cut("");
    bed.ok("rollback job --yes");
    bed.exits(3, "resume job");
    bed.saw("migrate");
    bed.ok("retry job");
    bed.exits(1, "resume job");
    bed.saw("migrate, unmigrate");
    assert_eq!(bed.status("job").state(), "rolled-back");
}

#[test]
fn members_with_unknown_outcomes_stay_drained_and_are_answered_by_name() {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {max_unavailable: 2}");
    bed.stall("patch b");
    let _engine = bed.spawn_until("run job.yaml", "patch a");
    bed.await_line("patch b");
    bed.kill_everything();
    ["patch a", "patch b"].iter().for_each(|line| bed.unstall(line));
    bed.clear_ledger();
    bed.exits(3, "resume job");
    bed.saw("");
    assert_eq!(bed.status("job").waits().len(), 2);
    bed.exits(2, "retry job").says("--all");
    bed.ok("retry job --member a");
    bed.ok("skip job --member b --step patch");
    bed.ok("resume job");
    let ledger = bed.ledger();
    assert_eq!(["a", "b", "c"].map(|id| ledger.acts(id)), ["patch enable", "enable", "drain patch enable"]);
}

#[test]
fn a_stored_run_keeps_its_definition_when_the_files_change() {
    let bed = Bed::workflow("steps: [{run: act one}, {use: child.yaml}]");
    bed.write("child.yaml", "kind: workflow\nsteps: [{run: act two}]");
    bed.spawn_until("run job.yaml", "one").kill();
    bed.remove("job.yaml");
    bed.write("child.yaml", "kind: workflow\nsteps: [{run: act other}]");
    bed.unstall("one");
    bed.ok("resume job");
    bed.saw("one, two");
}
