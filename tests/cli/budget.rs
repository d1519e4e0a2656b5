//! How many members may be down or fail, and which go first.

use std::time::Duration;

use crate::harness::*;

#[test]
fn a_slow_member_does_not_hold_up_the_other_slot() {
    let bed = Bed::roll("members: [a, b, c, d, e]\nbudget: {max_unavailable: 50%}");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.await_line("enable e");
    bed.unstall("patch a");
    engine.exits(0);
    assert_eq!(bed.ledger().members("enable"), "b c d e a");
    assert_eq!(bed.ledger().peak("drain", "enable"), 2);
}

#[test]
fn a_member_returns_to_service_only_once_it_is_healthy() {
    let bed = Bed::roll("members: [a, b]");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.touch("a.down");
    bed.unstall("patch a");
    bed.await_status("job", "the gate", |status| status["members"][0]["step"] == "health");
    bed.saw("drain a, patch a");
    bed.remove("a.down");
    engine.exits(0);
    bed.saw("drain a, patch a, enable a, drain b, patch b, enable b");
}

#[test]
fn a_healthy_canary_goes_alone_and_then_those_that_are_down() {
    let bed = Bed::roll("members: [a, b, c, d]\nbudget: {max_unavailable: 3, canary: 1}");
    ["a.down", "d.down"].iter().for_each(|file| bed.touch(file));
    assert_eq!(bed.json("plan job.yaml")["rollouts"][0]["order"], serde_json::json!(["b", "a", "d", "c"]));
    let engine = bed.spawn("run job.yaml");
    bed.await_line("enable b");
    assert_eq!(bed.ledger()[..3], ["drain b", "patch b", "enable b"]);
    bed.await_line("enable c");
    ["a.down", "d.down"].iter().for_each(|file| bed.remove(file));
    engine.exits(0);
}

#[test]
fn a_member_that_is_down_goes_first_and_no_other_goes_until_it_is_up() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.touch("c.down");
    let engine = bed.spawn_until("run job.yaml", "patch c");
    bed.remove("c.down");
    bed.unstall("patch c");
    engine.exits(0);
    assert_eq!(bed.ledger().members("patch"), "c a b");
    assert_eq!(bed.ledger().peak("drain", "enable"), 1);
}

#[test]
fn a_canary_that_never_turns_healthy_halts_the_run_whatever_max_failures_says() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b, c]
        budget: {max_unavailable: 2, canary: 1, max_failures: 2}
        each: [{run: act drain, release: act enable}, {run: act patch; touch down}]
        health: {run: 'test $MEMBER_ID != a || test ! -e down', interval: 50ms, timeout: 500ms}
        "#,
    );
    bed.exits(3, "run job.yaml");
    bed.saw("drain a, patch a");
    assert_eq!(bed.status("job").members(), "a failed, b pending, c pending");
}

#[test]
fn a_gate_that_passes_only_on_the_new_version_does_not_take_the_whole_fleet() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, b, c, d, e]
        budget: {max_unavailable: 2}
        each: [{run: act drain, release: act enable}, {run: touch $MEMBER_ID.new}]
        health: {run: test -e $MEMBER_ID.new, after_update: true}
        ",
    );
    bed.ok("run job.yaml");
    assert!(bed.ledger().len() == 10 && bed.ledger().peak("drain", "enable") <= 2);
}

#[test]
fn one_value_of_a_field_is_finished_before_the_next() {
    let bed = Bed::roll("members: {file: hosts.csv}\nbudget: {max_unavailable: 3, one_at_a_time: zone}");
    bed.write("hosts.csv", "Host,Zone\na,north\nb,south\nc,north\nd,south\n");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.await_status("job", "c to finish", |status| status.members().contains("c succeeded"));
    assert_eq!(bed.status("job").members(), "a running, b pending, c succeeded, d pending");
    bed.unstall("patch a");
    engine.exits(0);
    ["drain b", "drain d"].iter().for_each(|line| bed.ledger().assert_order("enable a", line));
}

#[test]
fn the_third_failure_of_two_allowed_halts_the_run_across_restarts() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [{id: a, n: 1}, {id: b, n: 2}, {id: c, n: 3}, {id: d, n: 4}, {id: e, n: 5}, {id: f, n: 6}]
        budget: {max_unavailable: 6, max_failures: 2, one_at_a_time: n}
        each: [{run: act patch}]
        ",
    );
    ["patch a", "patch c", "patch e"].iter().for_each(|line| bed.spoil(line));
    bed.stall("patch d");
    bed.spawn_until("run job.yaml", "patch b").kill();
    bed.unstall("patch b");
    bed.spawn_until("resume job", "patch d").kill();
    bed.unstall("patch d");
    bed.exits(3, "resume job");
    bed.exits(3, "resume job");
    assert_eq!(bed.ledger().members("patch"), "a b c d e");
}

#[test]
fn a_tolerated_failure_keeps_its_holds_uses_up_the_budget_and_exits_5() {
    let bed = Bed::roll("members: [a, b, c, d]\nbudget: {max_unavailable: 2, max_failures: 1}");
    bed.spoil("patch a");
    bed.exits(5, "run job.yaml");
    assert_eq!(bed.ledger().peak("drain", "enable"), 2);
    let status = bed.status("job");
    assert_eq!(status.members(), "a failed, b succeeded, c succeeded, d succeeded");
    assert_eq!(status.holds(), "drain a");
}

#[test]
fn a_tolerated_failure_that_fills_the_budget_stops_the_roll_and_is_named() {
    let bed = Bed::roll("members: [web-a, web-b]\nbudget: {max_failures: 2}");
    bed.spoil("patch web-a");
    bed.exits(3, "run job.yaml");
    assert!(bed.status("job").mentions("web-a"));
    bed.saw("drain web-a, patch web-a");
    bed.mend("patch web-a");
    bed.ok("retry job --member web-a");
    bed.ok("resume job");
    bed.saw("drain web-a, patch web-a, patch web-a, enable web-a, drain web-b, patch web-b, enable web-b");
}

#[test]
fn a_dead_host_is_given_up_with_skip_and_keeps_its_holds() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.touch("b.down");
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml");
    bed.ok("skip job --member b --reason 'disk has died'");
    bed.exits(5, "resume job");
    bed.saw("drain b, patch b, drain a, patch a, enable a, drain c, patch c, enable c");
    let status = bed.status("job");
    assert_eq!(status.members(), "a succeeded, b skipped, c succeeded");
    assert_eq!(status.holds(), "drain b");
}

#[test]
fn a_member_that_goes_down_after_its_update_stops_the_roll_until_it_is_mended() {
    let bed = Bed::roll("members: [web-a, web-b, web-c]");
    bed.spawn_until("run job.yaml", "patch web-b").kill();
    bed.touch("web-a.down");
    bed.unstall("patch web-b");
    bed.exits(3, "resume job");
    bed.status("job").waits_for("web-a");
    let engine = bed.spawn("resume job --wait");
    bed.await_status("job", "the wait", |status| status.is_driven() && status.state() == "waiting");
    assert_eq!(bed.ledger().members("drain"), "web-a web-b");
    bed.remove("web-a.down");
    engine.exits(0);
    assert_eq!(bed.ledger().members("enable"), "web-a web-b web-c");
}

#[test]
fn failing_lets_members_under_way_finish_and_releases_around() {
    let bed = Bed::roll(
        "
        members: [a, b, c]
        on_failure: fail
        budget: {max_unavailable: 2}
        around: [{run: act mute, release: act unmute}]
        ",
    );
    bed.spoil("patch a");
    bed.stall("patch a");
    let engine = bed.spawn_until("run job.yaml", "drain b");
    bed.unstall("patch a");
    bed.await_event("job", "member_failed");
    bed.unstall("drain b");
    engine.exits(1);
    let ledger = bed.ledger();
    assert_eq!(["a", "b", "c"].map(|id| ledger.acts(id)), ["drain patch", "drain patch enable", ""]);
    ledger.assert_order("enable b", "unmute");
}

#[test]
fn ten_thousand_members_are_one_run_that_survives_a_kill() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: {run: seq 10000}
        budget: {max_unavailable: 1%}
        each: [{run: 'echo "patch $MEMBER_ID" >> ledger; test $MEMBER_ID != 10000 || act last'}]
        "#,
    );
    bed.stall("last 10000");
    let engine = bed.spawn("run job.yaml");
    (1..=10).for_each(|part| until("the roll to move on", || bed.ledger().len() >= part * 500));
    engine.kill();
    bed.unstall("last 10000");
    bed.spawn("resume job").exits_within(Duration::from_secs(600), 0);
    let mut patched: Vec<u32> =
        bed.ledger().members("patch").split(' ').map(|id| id.parse().unwrap()).collect();
    patched.sort_unstable();
    assert!(patched.into_iter().eq(1..=10_000));
    assert_eq!(bed.status("job")["progress"]["done"], 10_000);
    assert!(bed.ok("status job").stdout.lines().count() < 100);
}

#[test]
fn no_member_starts_until_around_has_passed() {
    let bed = Bed::roll("members: [a]\naround: [{run: act mute, release: act unmute}]");
    bed.spoil("mute");
    bed.exits(3, "run job.yaml");
    bed.mend("mute");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("mute, mute, drain a, patch a, enable a, unmute");
}

#[test]
fn skipping_the_canary_makes_the_next_member_the_canary() {
    let bed = Bed::roll("members: [a, b, c, d]\nbudget: {max_unavailable: 3, canary: 1}");
    ["patch a", "patch b"].iter().for_each(|line| bed.spoil(line));
    bed.exits(3, "run job.yaml");
    bed.ok("skip job");
    bed.exits(3, "resume job");
    assert_eq!(bed.ledger().members("patch"), "a b");
}

#[test]
fn skipping_the_last_member_asks_for_a_resume_and_not_for_its_release() {
    let bed = Bed::roll("members: [a]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml --id job");
    bed.ok("skip job");
    let status = bed.status("job");
    assert_eq!(status["state"], "interrupted");
    assert_eq!(column(&status["waits"], "fix"), ["rollbook resume job"]);
    bed.exits(5, "resume job");
    assert_eq!(bed.ledger().members("enable"), "");
}

#[test]
fn a_member_whose_hold_was_released_by_hand_is_drained_again_before_its_retry() {
    let bed = Bed::roll("members: [a]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml");
    bed.ok("release job --member a");
    bed.exits(3, "resume job");
    bed.mend("patch a");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("drain a, patch a, enable a, drain a, patch a, enable a");
}
