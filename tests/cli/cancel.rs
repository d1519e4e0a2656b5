//! `pause` and `cancel`.

use crate::harness::*;

const HELD: &str =
    "steps: [{run: act mute, release: act unmute}, {run: act work}, {approve: Go on?}, {run: act never}]";

/// Cancels a run that no engine has, and carries that out.
#[track_caller]
fn cancel(bed: &Bed, from: &str, ledger: &str) {
    assert_eq!(bed.status("job").state(), from);
    bed.ok("cancel job --reason 'not today'");
    bed.exits(1, "resume job");
    assert_eq!(bed.status("job").state(), "cancelled");
    bed.saw(ledger);
    bed.await_no_process();
}

#[test]
fn a_pending_run_is_cancelled_without_starting() {
    let bed = Bed::workflow(HELD);
    bed.ok("submit job.yaml");
    cancel(&bed, "pending", "");
}

#[test]
fn cancelling_an_interrupted_run_stops_the_command_that_it_left() {
    let bed = Bed::workflow(HELD);
    bed.spawn_until("run job.yaml", "work").kill();
    cancel(&bed, "interrupted", "mute, work, unmute");
}

#[test]
fn a_run_that_waits_on_a_question_or_a_failure_is_cancelled() {
    for broken in ["nothing", "work"] {
        let bed = Bed::workflow(HELD);
        bed.spoil(broken);
        bed.exits(3, "run job.yaml");
        cancel(&bed, "waiting", "mute, work, unmute");
    }
}

#[test]
fn a_run_with_an_unknown_outcome_is_cancelled_without_a_question() {
    let bed = Bed::workflow(HELD);
    let _engine = bed.spawn_until("run job.yaml", "work");
    bed.kill_everything();
    bed.await_state("job", "interrupted");
    cancel(&bed, "interrupted", "mute, work, unmute");
}

#[test]
fn a_paused_run_is_cancelled() {
    let bed = Bed::workflow(HELD);
    let engine = bed.spawn_until("run job.yaml", "mute");
    bed.ok("pause job");
    bed.unstall("mute");
    engine.exits(3);
    cancel(&bed, "paused", "mute, unmute");
}

#[test]
fn a_cancel_ends_a_sleep_a_backoff_and_a_check_at_once() {
    for step in ["sleep: 1d", "run: 'false', retry: {attempts: 2, backoff: 5m}", "check: {run: 'false'}"] {
        let bed = Bed::workflow(&format!("steps: [{{{step}}}, {{run: act never}}]"));
        let engine = bed.spawn("run job.yaml");
        bed.await_event("job", if step.contains("retry") { "step_failed" } else { "step_started" });
        bed.ok("cancel job");
        engine.exits(1);
        bed.saw("");
    }
}

#[test]
fn a_run_that_has_ended_refuses_to_be_steered() {
    let bed = Bed::workflow("steps: [{run: act one}]");
    bed.ok("run job.yaml");
    for command in ["cancel", "pause", "retry", "skip", "approve", "reject", "release"] {
        bed.exits(2, &format!("{command} job"));
    }
    bed.ok("resume job");
    bed.saw("one");
}

#[test]
fn a_command_gets_sigterm_and_its_hold_is_released_only_once_it_has_ended() {
    let bed = Bed::workflow(
        r#"steps: [{run: act mute, release: act unmute}, {run: "trap 'act tidy; act tidied; exit 1' TERM; act work"}]"#,
    );
    let engine = bed.spawn_until("run job.yaml", "work");
    bed.ok("cancel job");
    engine.exits(1);
    bed.saw("mute, work, tidy, tidied, unmute");
}

#[test]
fn a_command_that_ignores_sigterm_is_killed() {
    let bed = Bed::workflow(r#"steps: [{run: "trap '' TERM; act work"}]"#);
    let engine = bed.spawn_until("run job.yaml", "work");
    bed.ok("cancel job");
    engine.exits(1);
    bed.await_no_process();
}

#[test]
fn a_second_cancel_or_a_kill_does_not_cut_a_release_short() {
    let bed = Bed::workflow("steps: [{run: act mute, release: act unmute; act unmuted}, {run: act work}]");
    bed.stall("unmute");
    let engine = bed.spawn_until("run job.yaml", "work");
    bed.ok("cancel job");
    bed.await_line("unmute");
    bed.ok("cancel job");
    engine.kill();
    bed.unstall("unmute");
    bed.exits(1, "resume job");
    bed.saw("mute, work, unmute, unmuted");
}

#[test]
fn only_a_member_left_changed_and_unhealthy_keeps_its_holds() {
    let bed = Bed::roll("members: [drained, fit, unfit, later]\nbudget: {max_unavailable: 3}");
    let lines = ["drain drained", "patch fit", "patch unfit"];
    lines.iter().for_each(|line| bed.stall(line));
    let engine = bed.spawn("run job.yaml");
    lines.iter().for_each(|line| bed.await_line(line));
    ["drained.down", "unfit.down"].iter().for_each(|file| bed.touch(file));
    bed.ok("cancel job");
    engine.exits(1).says("rollbook release");
    let acts = ["drained", "fit", "unfit", "later"].map(|id| bed.ledger().acts(id));
    assert_eq!(acts, ["drain enable", "drain patch enable", "drain patch", ""]);
    assert_eq!(bed.status("job").holds(), "drain unfit");
}

#[test]
fn without_a_gate_a_changed_member_keeps_its_holds() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: [a]\neach: [{name: drain, run: act drain, release: act enable}, {run: act patch}]",
    );
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.ok("cancel job");
    engine.exits(1);
    assert_eq!(bed.status("job").holds(), "drain a");
    bed.saw("drain a, patch a");
}

#[test]
fn a_member_whose_undo_or_last_gate_is_cut_short_keeps_its_holds() {
    let gate = "health: {run: 'test ! -e reverted || { act poll; false; }', interval: 50ms}";
    for (health, last_line) in [("", "revert a"), (gate, "poll a")] {
        let undo = "{run: act patch, undo: touch reverted; act revert}";
        let steps = format!("each: [{{name: drain, run: act drain, release: act enable}}, {undo}]");
        let bed = Bed::with(&format!("kind: rolling-update\nmembers: [a]\n{steps}\n{health}"));
        bed.ok("run job.yaml");
        if health.is_empty() {
            bed.stall(last_line);
        }
        bed.ok("rollback job --yes");
        let engine = bed.spawn("resume job");
        bed.await_line(last_line);
        bed.ok("cancel job");
        engine.exits(1);
        assert_eq!(bed.status("job").holds(), "drain a");
        assert_eq!(bed.ledger().count("enable a"), 1);
        if health.is_empty() {
            bed.ok("rollback job --yes");
            bed.exits(3, "resume job").says("earlier undo, which was cut short").says("Retry runs the undo");
        }
    }
}

#[test]
fn a_pause_finishes_members_under_way_keeps_around_and_lasts_until_resume() {
    let bed = Bed::roll("members: [a, b]\naround: [{run: act mute, release: act unmute}]");
    let engine = bed.spawn_until("run job.yaml --id mine", "drain a");
    bed.ok("pause mine");
    bed.unstall("drain a");
    engine.exits(3);
    bed.exits(3, "run job.yaml --id mine");
    assert_eq!(bed.status("mine").state(), "paused");
    bed.saw("mute, drain a, patch a, enable a");
    bed.ok("resume mine --reason 'lunch is over'");
    bed.saw("mute, drain a, patch a, enable a, drain b, patch b, enable b, unmute");
    assert_eq!(bed.events("mine", "run_unpaused")[0]["reason"], "lunch is over");
}
