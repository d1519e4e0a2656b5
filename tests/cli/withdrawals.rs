//! `withdraw`, which takes a member out of a sync's target.

use serde_json::json;

use crate::harness::*;

/// The sync `job` has enrolled a and b, and `roll.yaml` withdraws and patches these members.
fn bed(members: &str) -> Bed {
    let bed = Bed::enrolled("a b", json!({}));
    let each = "[{name: leave, withdraw: job}, {name: patch, run: act patch}]";
    bed.write("roll.yaml", &format!("kind: rolling-update\nmembers: [{members}]\neach: {each}"));
    bed
}

#[test]
fn members_leave_and_return_in_turn_whether_or_not_the_sync_is_running() {
    for is_running in [false, true] {
        let bed = bed("a, b");
        let _sync = is_running.then(|| bed.spawn("run job.yaml"));
        bed.ok("run roll.yaml");
        bed.saw("remove a, patch a, add a, remove b, patch b, add b");
    }
}

#[test]
fn the_sync_never_puts_a_withdrawn_member_back_and_removes_it_if_another_does() {
    let bed = bed("a");
    let _sync = bed.spawn("run job.yaml");
    bed.spawn_until("run roll.yaml", "patch a").kill();
    bed.assert_quiet("job", "dns");
    bed.ok("status job").says("withdrawn");
    bed.touch("dns/a");
    bed.await_records("b");
    bed.unstall("patch a");
    bed.ok("resume roll");
    bed.saw("remove a, patch a, remove a, add a");
}

#[test]
fn a_failed_member_stays_out_until_it_is_released_or_the_hold_is_forgotten() {
    for forget in ["", "--forget"] {
        let bed = bed("a");
        bed.spoil("patch a");
        bed.exits(3, "run roll.yaml");
        bed.ok("skip roll");
        bed.exits(5, "resume roll");
        bed.ok("run job.yaml --once");
        assert_eq!((&*bed.records(), &*bed.status("roll").holds()), ("b", "leave a"));
        bed.ok(&format!("release roll --member a {forget}"));
        bed.exits(5, "resume roll");
        bed.ok("run job.yaml --once");
        assert_eq!((&*bed.records(), &*bed.status("roll").holds()), ("a b", ""));
    }
}

#[test]
fn a_member_that_left_the_source_meanwhile_is_not_put_back() {
    let bed = bed("a");
    let run = bed.spawn_until("run roll.yaml", "patch a");
    bed.source("b");
    bed.unstall("patch a");
    run.exits(0);
    bed.saw("remove a, patch a");
}

#[test]
fn the_last_member_is_not_withdrawn_without_approval() {
    let bed = bed("a");
    bed.source("a");
    bed.ok("run job.yaml --once");
    bed.exits(3, "run roll.yaml").says("min_members");
    bed.saw("remove b");
    bed.ok("approve roll");
    bed.ok("resume roll");
    bed.saw("remove b, remove a, patch a, add a");
}

#[test]
fn the_last_healthy_member_stays_until_another_recovers_and_an_unhealthy_one_may_go() {
    let bed = bed("a");
    let list = r#"for id in $(dns list); do test -e ill.$id && ill=yes || ill=no
        echo "{\"id\": \"$id\", \"incomplete\": false, \"unhealthy\": \"$ill\"}"; done"#;
    bed.write("job.yaml", &sync(json!({"target": {"commands": {"list": list}}})));
    bed.touch("ill.b");
    bed.ok("run job.yaml --once");
    bed.exits(3, "run roll.yaml").says("leave 0 healthy and 1 unhealthy");
    bed.saw("");
    std::fs::remove_file(bed.path("ill.b")).unwrap();
    bed.ok("resume roll");
    bed.saw("remove a, patch a, add a");

    bed.clear_ledger();
    bed.touch("ill.a");
    bed.touch("ill.b");
    bed.ok("run roll.yaml");
    bed.saw("remove a, patch a, add a");
}

#[test]
fn a_member_that_cannot_be_withdrawn_is_not_touched() {
    for (member, words) in [("a", "remove a is broken"), ("stranger", "no member stranger")] {
        let bed = bed(member);
        bed.spoil("remove a");
        bed.exits(3, "run roll.yaml").says(words);
        assert_eq!(bed.ledger().members("patch"), "");
    }
}

#[test]
fn withdrawing_from_a_sync_that_never_ran_fails_and_names_it() {
    let bed = Bed::with("kind: rolling-update\nmembers: [a]\neach: [{withdraw: web-dns}, {run: act patch}]");
    bed.exits(3, "run job.yaml").says("web-dns");
    bed.saw("");
}

#[test]
fn a_new_instance_is_enrolled_before_the_old_one_leaves_and_is_drained() {
    let drain = json!([{"withdraw": "zone"}, {"run": "act drain"}]);
    let bed =
        Bed::grown(json!({"params": {"size": 1}, "group": {"drain": drain}, "budget": {"max_surge": 1}}));
    bed.write("zone.yaml", &sync(json!({"members": {"run": null, "group": "job"}})));
    bed.ok("run zone.yaml --once");
    bed.ok("run job.yaml --set image=v2");
    bed.ok("run zone.yaml --once");
    bed.saw("add i01, create i02, add i02, remove i01, drain i01, destroy i01");
    assert_eq!(bed.status("zone").members(), "i02 succeeded");
}

#[test]
fn two_rollouts_that_withdraw_one_member_keep_it_out_until_both_are_done() {
    let bed = bed("a");
    // In one scope, the second rollout would wait for the member's permit.
    bed.write(
        "other.yaml",
        "kind: rolling-update\nscope: tuning\nmembers: [a]\neach: [{withdraw: job}, {run: act tune}]",
    );
    let roll = bed.spawn_until("run roll.yaml", "patch a");
    bed.ok("run other.yaml");
    assert_eq!(bed.records(), "b");
    bed.unstall("patch a");
    roll.exits(0);
    bed.saw("remove a, patch a, tune a, add a");
}

#[test]
fn an_old_instance_whose_drain_failed_is_enrolled_again_by_a_rollback() {
    let drain = json!([{"withdraw": "zone"}, {"run": "act drain"}]);
    let bed =
        Bed::grown(json!({"params": {"size": 1}, "group": {"drain": drain}, "budget": {"max_surge": 1}}));
    bed.write("zone.yaml", &sync(json!({"members": {"run": null, "group": "job"}})));
    bed.ok("run zone.yaml --once");
    bed.spoil("drain i01");
    bed.exits(3, "run job.yaml --set image=v2");
    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    assert_eq!((&*bed.instances(), &*bed.records()), ("i01", "i01"));
    assert_eq!((&*bed.ledger().members("add"), &*bed.ledger().members("remove")), ("i01 i02 i01", "i01 i02"));
}

#[test]
fn a_withdrawal_that_a_person_skipped_is_not_tried_again() {
    let bed = bed("stranger");
    bed.exits(3, "run roll.yaml");
    bed.ok("skip roll --step leave");
    bed.ok("resume roll");
    bed.saw("patch stranger");
}
