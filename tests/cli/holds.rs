//! However a run ends, each hold is released or listed.

use crate::harness::*;

fn scaler(on_failure: &str) -> Bed {
    let bed = Bed::workflow(&format!(
        r#"
        on_failure: {on_failure}
        steps:
          - name: quiet
            run: cp scaler scaler.start; echo off > scaler; act pause
            release: act restore && cp scaler.start scaler
          - {{run: act work, undo: act unwork}}
        "#
    ));
    bed.write("scaler", "min=3");
    bed
}

#[track_caller]
fn assert_restored(bed: &Bed, ledger: &str) {
    bed.saw(ledger);
    assert_eq!((bed.read("scaler"), bed.status("job").holds()), ("min=3".into(), String::new()));
}

#[test]
fn a_hold_is_released_after_success() {
    let bed = scaler("pause");
    bed.ok("run job.yaml");
    assert_restored(&bed, "pause, work, restore");
}

#[test]
fn a_hold_is_released_after_a_failure_even_of_its_own_step() {
    for on_failure in ["fail", "rollback"] {
        for (broken, ledger) in [("work", "pause, work, restore"), ("pause", "pause, restore")] {
            let bed = scaler(on_failure);
            bed.spoil(broken);
            bed.exits(1, "run job.yaml");
            assert_restored(&bed, ledger);
        }
    }
}

#[test]
fn a_hold_is_released_after_a_cancel_even_during_its_own_step() {
    for (line, ledger) in [("work", "pause, work, restore"), ("pause", "pause, restore")] {
        let bed = scaler("pause");
        let engine = bed.spawn_until("run job.yaml", line);
        bed.ok("cancel job");
        engine.exits(1);
        assert_restored(&bed, ledger);
    }
}

#[test]
fn a_hold_is_listed_after_a_kill_and_released_once_on_resume() {
    for line in ["pause", "work", "restore"] {
        let bed = scaler("pause");
        bed.spawn_until("run job.yaml", line).kill();
        assert_eq!(bed.status("job").holds(), "quiet");
        assert_eq!(bed.json("list")[0]["holding"], true);
        bed.unstall(line);
        bed.ok("resume job");
        assert_restored(&bed, "pause, work, restore");
    }
}

#[test]
fn a_release_that_fails_is_listed_and_can_be_run_again_after_the_end() {
    let bed = scaler("pause");
    bed.spoil("restore");
    bed.exits(5, "run job.yaml").says("rollbook release");
    let status = bed.status("job");
    assert!(text(&status["holds"][0]["error"]).contains("exit status 1"));
    bed.mend("restore");
    bed.follow_fix(&status["holds"][0]);
    bed.ok("resume job");
    assert_restored(&bed, "pause, work, restore, restore");
}

#[test]
fn forget_strikes_a_hold_off_without_running_anything() {
    let bed = scaler("pause");
    bed.spoil("restore");
    bed.exits(5, "run job.yaml");
    bed.ok("release job --forget --reason 'done in the console'");
    assert_eq!(bed.status("job").holds(), "");
    bed.ok("resume job");
    bed.exits(2, "release job");
    bed.saw("pause, work, restore");
    bed.ok("history job").says("done in the console");
}

#[test]
fn a_hold_that_was_released_by_hand_is_taken_again_before_a_retry() {
    let bed = scaler("pause");
    bed.spoil("work");
    bed.exits(3, "run job.yaml");
    assert_eq!(bed.status("job").holds(), "quiet");
    bed.ok("release job");
    bed.exits(3, "resume job");
    assert_restored(&bed, "pause, work, restore");
    bed.mend("work");
    bed.ok("retry job");
    bed.ok("resume job");
    assert_restored(&bed, "pause, work, restore, pause, work, restore");
}

#[test]
fn holds_are_released_last_first_and_one_failure_does_not_strand_the_rest() {
    let bed = Bed::workflow(
        "
        steps:
          - {name: outer, run: act outer, release: act free-outer}
          - {name: inner, run: act inner, release: {run: act free-inner, retry: {attempts: 2, backoff: 10ms}}}
          - run: act work
        ",
    );
    bed.spoil("free-inner");
    bed.exits(5, "run job.yaml");
    bed.saw("outer, inner, work, free-inner, free-inner, free-outer");
    assert_eq!(bed.status("job").holds(), "inner");
}

#[test]
fn a_hold_lasts_as_long_as_its_dependents_and_no_longer() {
    let bed = Bed::workflow(
        "
        steps:
          mute: {run: act mute, release: act unmute}
          one: {needs: mute, run: act one}
          two: {needs: one, run: act two}
          apart: {run: act apart}
        ",
    );
    let engine = bed.spawn_until("run job.yaml", "apart");
    bed.await_line("unmute");
    bed.ledger().assert_order("two", "unmute");
    bed.unstall("apart");
    engine.exits(0);
}

#[test]
fn a_member_that_cannot_be_released_has_failed_and_keeps_its_slot() {
    let bed = Bed::roll("members: [a, b]");
    bed.spoil("enable a");
    bed.exits(3, "run job.yaml");
    assert_eq!(bed.status("job").members(), "a failed, b pending");
    bed.mend("enable a");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("drain a, patch a, enable a, enable a, drain b, patch b, enable b");
}

#[test]
fn the_holds_of_failed_members_are_released_by_name_or_all_at_once() {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {max_unavailable: 3}\non_failure: fail");
    ["patch a", "patch b", "patch c"].iter().for_each(|line| bed.spoil(line));
    bed.exits(1, "run job.yaml");
    bed.exits(2, "release job");
    bed.ok("release job --member b");
    bed.exits(1, "resume job");
    assert_eq!(bed.status("job").holds(), "drain a, drain c");
    bed.ok("release job --all");
    bed.exits(1, "resume job");
    ["a", "b", "c"].iter().for_each(|id| assert_eq!(bed.ledger().acts(id), "drain patch enable"));
}
