//! Turning a run round.

use crate::harness::*;

/// Rolls back a run that no engine has, and leaves only what that did in the ledger.
#[track_caller]
fn roll_back(bed: &Bed, run: &str, code: i32) {
    bed.clear_ledger();
    bed.ok(&format!("rollback {run} --yes"));
    bed.exits(code, &format!("resume {run}"));
}

#[test]
fn steps_are_undone_last_first_and_the_failed_one_only_if_it_says_so() {
    for (after_failure, undone) in [(false, ""), (true, "undo-three, ")] {
        let bed = Bed::workflow(&format!(
            "
            on_failure: rollback
            steps:
              - {{run: act one, undo: act undo-one}}
              - {{run: act skipped, if: 'false', undo: act undo-skipped}}
              - {{run: act two, undo: act undo-two}}
              - {{run: act three, undo: {{run: act undo-three, after_failure: {after_failure}}}}}
              - {{run: act four, undo: act undo-four}}
            "
        ));
        bed.spoil("three");
        bed.exits(1, "run job.yaml");
        bed.saw(&format!("one, two, three, {undone}undo-two, undo-one"));
        assert_eq!(bed.status("job").state(), "rolled-back");
    }
}

#[test]
fn the_plan_says_what_stays_and_nothing_happens_without_a_yes() {
    let bed = Bed::workflow(
        "steps: [{name: mail, run: act mail}, {name: deploy, run: act deploy, undo: act revert}]",
    );
    assert!(bed.json("plan job.yaml")["irreversible"].to_string().contains("mail"));
    bed.ok("run job.yaml");
    let plan = bed.json("rollback job --plan");
    assert_eq!(column(&plan["steps"], "step"), ["deploy", "mail"]);
    assert!(plan["steps"][0]["stays"].is_null() && plan["steps"][1]["stays"].is_string());
    bed.exits(2, "rollback job").says("--yes");
    bed.ok("resume job");
    bed.saw("mail, deploy");
}

#[test]
fn a_command_under_way_finishes_before_it_is_undone() {
    let bed = Bed::workflow("steps: [{run: act begin; act end, undo: act undo}, {run: act never}]");
    let engine = bed.spawn_until("run job.yaml", "begin");
    let follower = bed.spawn("wait job");
    bed.ok("rollback job --yes");
    bed.unstall("begin");
    engine.exits(1);
    follower.exits(1);
    bed.saw("begin, end, undo");
}

#[test]
fn the_holds_and_their_checks_are_taken_again_for_the_undo() {
    let bed = Bed::workflow(
        "
        steps:
          - {run: act drain, release: act enable}
          - check: {run: act idle}
          - {run: act patch, undo: act revert}
        ",
    );
    bed.ok("run job.yaml");
    roll_back(&bed, "job", 1);
    bed.saw("drain, idle, revert, enable");
    bed.exits(2, "rollback job --yes");
}

#[test]
fn each_member_gets_back_its_own_earlier_version_within_the_budget() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b, c, d, e]
        budget: {max_unavailable: 2}
        around: [{run: act mute, release: act unmute}]
        each:
          - {name: before, run: cat $MEMBER_ID.version}
          - {run: act drain, release: act enable}
          - run: echo new > $MEMBER_ID.version
            env: {BEFORE: "{{ steps.before.stdout }}"}
            undo: echo $BEFORE > $MEMBER_ID.version; act revert
        "#,
    );
    let members = ["a", "b", "c", "d", "e"];
    members.iter().for_each(|id| bed.write(&format!("{id}.version"), &format!("old-{id}")));
    bed.ok("run job.yaml");
    bed.clear_ledger();
    bed.ok("rollback job --yes");
    bed.spawn_until("resume job", "revert c").kill();
    bed.unstall("revert c");
    bed.exits(1, "resume job");
    let ledger = bed.ledger();
    for id in members {
        assert_eq!(bed.read(&format!("{id}.version")), format!("old-{id}\n"));
        assert_eq!(ledger.acts(id), "drain revert enable");
    }
    assert!(ledger.peak("drain", "enable") <= 2);
    assert_eq!((ledger[0].as_str(), ledger[ledger.len() - 1].as_str(), ledger.len()), ("mute", "unmute", 17));
}

#[test]
fn a_member_that_fails_its_gate_is_rolled_back_first_and_the_untouched_are_left_alone() {
    let bed = Bed::with(
        "
        kind: rolling-update
        on_failure: rollback
        members: [a, b, c, d]
        each:
          - {run: act drain, release: act enable}
          - {run: act patch; touch $MEMBER_ID.new, undo: act revert; rm $MEMBER_ID.new}
        health: {run: 'test ! -e c.new || test $MEMBER_ID != c', interval: 50ms, timeout: 5s}
        ",
    );
    bed.exits(1, "run job.yaml");
    assert_eq!(
        bed.ledger()[6..].join(", "),
        "drain c, patch c, revert c, enable c, drain b, revert b, enable b, drain a, revert a, enable a"
    );
    assert_eq!(bed.status("job").members(), "a rolled-back, b rolled-back, c rolled-back, d pending");
}

#[test]
fn a_failed_undo_stops_the_rollback_whatever_max_failures_says() {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {max_failures: 3}");
    bed.ok("run job.yaml");
    bed.spoil("revert b");
    roll_back(&bed, "job", 3);
    bed.exits(3, "wait job");
    bed.saw("drain c, revert c, enable c, drain b, revert b");
    bed.mend("revert b");
    bed.clear_ledger();
    bed.ok("retry job");
    bed.exits(1, "resume job");
    bed.saw("revert b, enable b, drain a, revert a, enable a");
}

#[test]
fn a_member_that_is_unhealthy_after_its_undo_is_not_returned_to_service() {
    let bed = Bed::roll("members: [a, b]");
    bed.ok("run job.yaml");
    bed.clear_ledger();
    bed.ok("rollback job --yes");
    let engine = bed.spawn_until("resume job", "revert b");
    bed.touch("b.down");
    bed.unstall("revert b");
    bed.await_status("job", "the gate", |status| status["members"][1]["step"] == "health");
    bed.saw("drain b, revert b");
    bed.remove("b.down");
    engine.exits(1);
    assert_eq!(bed.ledger().members("enable"), "b a");
}

#[test]
fn a_skipped_member_is_left_alone() {
    let bed = Bed::roll("members: [a, b]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml");
    bed.ok("skip job");
    bed.exits(5, "resume job");
    roll_back(&bed, "job", 1);
    bed.saw("drain b, revert b, enable b");
}

const MUTED: &str = "steps: [{run: act mute, release: act unmute}, {run: act one, undo: act undo-one}]";

#[test]
fn a_hold_that_failed_and_was_skipped_is_taken_for_the_rollback() {
    let bed = Bed::workflow(&format!("on_failure: pause\n{MUTED}"));
    bed.spoil("mute");
    bed.exits(3, "run job.yaml");
    bed.ok("skip job");
    bed.ok("resume job");
    bed.mend("mute");
    roll_back(&bed, "job", 1);
    bed.saw("mute, undo-one, unmute");
}

#[test]
fn a_hold_whose_retaking_has_an_unknown_outcome_is_asked_about_before_an_undo() {
    let bed = Bed::workflow(&format!("on_failure: pause\n{}", MUTED.replace("}]", "}, {run: act two}]")));
    bed.spoil("two");
    bed.exits(3, "run job.yaml");
    bed.ok("release job --forget");
    bed.ok("retry job");
    bed.clear_ledger();
    let engine = bed.spawn_until("resume job", "mute");
    bed.kill_everything();
    drop(engine);
    bed.unstall("mute");
    bed.exits(3, "resume job");

    roll_back(&bed, "job", 3);
    bed.saw("");
    bed.ok("retry job");
    bed.exits(1, "resume job");
    bed.saw("mute, undo-one, unmute");
}

#[test]
fn a_cancelled_run_can_be_rolled_back_and_a_rollback_can_be_cancelled() {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {canary: 2, approve_after_canary: true}");
    bed.exits(3, "run job.yaml");
    bed.ok("cancel job");
    bed.exits(1, "resume job");
    bed.clear_ledger();
    bed.ok("rollback job --yes");
    let engine = bed.spawn_until("resume job", "drain a");
    bed.ok("cancel job");
    engine.exits(1);
    bed.saw("drain b, revert b, enable b, drain a, enable a");
    assert_eq!(bed.status("job").state(), "cancelled");
}

#[test]
fn a_rollback_is_refused_after_a_later_run_until_that_is_rolled_back() {
    let bed = Bed::roll("members: [a]");
    bed.ok("run job.yaml --id to-v2");
    bed.ok("run job.yaml --id to-v3 --set version=3");
    bed.exits(2, "rollback to-v2 --yes").says("to-v3");
    assert_eq!(bed.status("to-v2").state(), "succeeded");
    for run in ["to-v3", "to-v2"] {
        roll_back(&bed, run, 1);
        bed.saw("drain a, revert a, enable a");
    }
}

#[test]
fn a_later_run_that_changed_nothing_does_not_bar_a_rollback() {
    let bed = Bed::roll("members: [a]\nfleet: web");
    bed.write_roll("later.yaml", "members: {run: 'false'}\nfleet: web\non_failure: fail");
    bed.ok("run job.yaml");
    bed.exits(1, "run later.yaml");
    roll_back(&bed, "job", 1);
    bed.saw("drain a, revert a, enable a");
}

#[test]
fn a_recorded_rollback_never_undoes_a_run_that_got_in_before_it() {
    let bed = Bed::roll("members: [a]");
    bed.ok("run job.yaml --id to-v2");
    bed.ok("rollback to-v2 --yes");
    let later = bed.spawn("run job.yaml --id to-v3 --set version=3 --wait");
    bed.await_status("to-v3", "to end or queue", |status| {
        status.state() == "succeeded" || status.mentions("to-v2")
    });
    let _rollback = bed.spawn("resume to-v2");
    later.exits(0);
    bed.await_status("to-v2", "to settle", |status| {
        !["pending", "running", "interrupted"].contains(&status.state())
    });
    assert!(bed.ledger().acts("a").ends_with("drain patch enable"));
}

#[test]
fn a_rollback_stops_while_another_member_is_down() {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {canary: 1, approve_after_canary: true}");
    bed.exits(3, "run job.yaml");
    bed.touch("c.down");
    roll_back(&bed, "job", 3);
    bed.saw("");
    bed.remove("c.down");
    bed.exits(1, "resume job");
    bed.saw("drain a, revert a, enable a");
}

#[test]
fn a_rollback_asks_before_it_restarts_a_member_that_may_be_coming_up_while_another_is_down() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b, c]
        each: [{run: act patch; touch "$MEMBER_ID.down", undo: act unpatch; rm "$MEMBER_ID.down"}]
        health: {run: 'test ! -e "$MEMBER_ID.down"', interval: 50ms, timeout: 1h}
        "#,
    );
    let engine = bed.spawn("run job.yaml --id job");
    engine.await_words("a health: started");
    bed.touch("b.down");
    bed.ok("rollback job --yes");
    engine.exits(3).says("may be about to come up");
    bed.remove("a.down");
    bed.exits(3, "resume job").says("b is down").omits("a is down");
    bed.touch("a.down");
    bed.exits(3, "resume job").says("rollbook approve job");
    bed.saw("patch a");
    bed.ok("approve job --member a");
    bed.exits(1, "resume job").says("rolled-back");
    bed.saw("patch a, unpatch a");
}

#[test]
fn a_rollback_makes_room_with_the_member_that_failed_before_it_takes_one_that_may_be_coming_up() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b, c]
        budget: {max_unavailable: 2}
        each:
          - {run: touch "$MEMBER_ID.down", undo: act unpatch; rm "$MEMBER_ID.down"}
          - {run: act patch}
        health: {run: 'test ! -e "$MEMBER_ID.down"', interval: 50ms, timeout: 1h}
        "#,
    );
    bed.spoil("patch a");
    let engine = bed.spawn("run job.yaml --id job");
    engine.await_words("b health: started");
    engine.await_words("a step-2: failed");
    bed.touch("c.down");
    bed.ok("rollback job --yes");
    engine.exits(3).says("a may be serving; should it be rolled back anyway?");
    bed.ok("approve job --member a");
    bed.exits(1, "resume job").says("rolled-back");
    assert_eq!(bed.ledger().members("unpatch"), "a b");
}

#[test]
fn a_rollback_warns_of_a_broken_check_if_its_question_covers_a_member_that_may_be_serving() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b]
        each: [{run: 'test "$MEMBER_ID" = a || touch check.off', undo: act unpatch}]
        health: {run: test ! -e check.off, interval: 50ms, timeout: 1h}
        "#,
    );
    let engine = bed.spawn("run job.yaml --id job");
    engine.await_words("b health: started");
    bed.ok("rollback job --yes");
    engine.exits(3).says("they may still be serving").says("Take a, b out of service anyway?");
}
