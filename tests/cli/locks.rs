//! One run changes a fleet at a time.

use crate::harness::*;

#[track_caller]
fn await_queued(bed: &Bed, run: &str, holder: &str) {
    let status = bed.await_status(run, "to name the holder", |status| status.mentions(holder));
    assert_eq!(status.state(), "pending");
}

fn versions(bed: &Bed) -> String {
    ["a", "b", "c"].map(|id| bed.read(&format!("{id}.version")).replace('\n', "")).join(" ")
}

#[test]
fn a_newer_version_waits_for_the_half_done_one_and_names_it() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.spawn_until("run job.yaml --id to-v2", "patch b").kill();
    bed.unstall("patch b");
    assert!(bed.json("plan job.yaml --set version=3")["blockers"].to_string().contains("to-v2"));
    let newer = bed.spawn("run job.yaml --id to-v3 --set version=3 --wait");
    await_queued(&bed, "to-v3", "to-v2");
    assert_eq!(versions(&bed), "2 2 ");
    bed.ok("resume to-v2");
    newer.exits(0);
    assert_eq!(bed.ledger().members("patch"), "a b c a b c");
    assert_eq!(versions(&bed), "3 3 3");
}

#[test]
fn a_run_behind_a_holder_that_nothing_drives_exits_3() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.spawn_until("run job.yaml --id to-v2", "patch a").kill();
    bed.exits(3, "run job.yaml --id to-v3 --set version=3").says("rollbook status to-v2");
    bed.exits(2, "run job.yaml --id to-v3 --set version=3 --supersede").says("without --supersede");
    bed.saw("drain a, patch a");
}

#[test]
fn supersede_lets_members_under_way_finish_and_ends_with_the_new_version() {
    for holder_is_alive in [true, false] {
        let bed = Bed::roll("members: [a, b, c]");
        let older = bed.spawn_until("run job.yaml --id to-v2", "drain b");
        let older = if holder_is_alive {
            Some(older)
        } else {
            older.kill();
            None
        };
        let newer = bed.spawn("run job.yaml --id to-v3 --set version=3 --supersede");
        assert!(text(&bed.await_event("to-v2", "run_cancelling")["reason"]).contains("to-v3"));
        bed.unstall("drain b");
        newer.exits(0);
        if let Some(older) = older {
            older.exits(1);
        }
        assert_eq!(bed.ledger().members("enable"), "a b a b c");
        assert_eq!((versions(&bed).as_str(), bed.ledger().peak("drain", "enable")), ("3 3 3", 1));
        assert_eq!(bed.status("to-v2").state(), "cancelled");
    }
}

#[test]
fn supersede_takes_over_from_a_run_that_waits_on_a_failure() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml --id to-v2");
    bed.mend("patch b");
    bed.ok("run job.yaml --set version=3 --supersede");
    assert_eq!((versions(&bed).as_str(), bed.ledger().peak("drain", "enable")), ("3 3 3", 1));
}

#[test]
fn running_an_interrupted_definition_again_is_refused() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.spawn_until("run job.yaml --id first", "patch a").kill();
    bed.exits(2, "run job.yaml").says("rollbook resume first");
    assert_eq!(column(&bed.json("list"), "id"), ["first"]);
}

#[test]
fn running_a_waiting_or_paused_definition_again_is_refused() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml --id first");
    bed.exits(2, "run job.yaml").says("is waiting").says("rollbook resume first");
    bed.ok("pause first");
    bed.exits(2, "run job.yaml").says("is paused");
    assert_eq!(column(&bed.json("list"), "id"), ["first"]);
}

#[test]
fn a_lock_holds_across_a_hundred_restarts() {
    let bed = Bed::new();
    for name in ["holder", "waiter"] {
        bed.write(
            &format!("{name}.yaml"),
            &format!("kind: rolling-update\nfleet: web\nmembers: [a, b]\neach: [{{run: act {name}}}]"),
        );
    }
    let holder = bed.spawn_until("run holder.yaml --id holder", "holder a");
    let waiter = bed.spawn("run waiter.yaml --id waiter --wait");
    await_queued(&bed, "waiter", "holder");
    [holder, waiter].into_iter().for_each(Process::kill);
    for restart in 0..100 {
        let engine = bed.spawn(["resume --all --wait", "resume waiter --wait", "resume holder"][restart % 3]);
        engine.await_words("resumed");
        engine.kill();
    }
    bed.saw("holder a");
    bed.unstall("holder a");
    bed.ok("resume --all");
    bed.saw("holder a, holder b, waiter a, waiter b");
}

#[test]
fn waiters_go_in_the_order_they_came_and_a_cancelled_one_leaves_the_queue() {
    let bed = Bed::with(
        "kind: rolling-update\nparams: {release: 0}\nmembers: [a]\neach: [{run: act $ROLLBOOK_RUN}]",
    );
    let holder = bed.spawn_until("run job.yaml --id holder", "holder a");
    let [zulu, quitter, alpha] = ["zulu", "quitter", "alpha"].map(|id| {
        let waiter = bed.spawn(&format!("run job.yaml --id {id} --set release={id} --wait"));
        await_queued(&bed, id, "locked");
        waiter
    });
    bed.ok("cancel quitter");
    quitter.exits(1);
    bed.unstall("holder a");
    [holder, zulu, alpha].into_iter().for_each(|run| drop(run.exits(0)));
    bed.saw("holder a, zulu a, alpha a");
}

fn free_with_a_killed_waiter() -> Bed {
    let bed = Bed::with(
        "kind: rolling-update\nparams: {release: 0}\nmembers: [a]\neach: [{run: act $ROLLBOOK_RUN}]",
    );
    let holder = bed.spawn_until("run job.yaml --id holder", "holder a");
    let waiter = bed.spawn("run job.yaml --id waiter --set release=1 --wait");
    await_queued(&bed, "waiter", "holder");
    waiter.kill();
    bed.unstall("holder a");
    holder.exits(0);
    bed
}

#[test]
fn a_waiter_that_was_killed_does_not_block_a_free_fleet() {
    let bed = free_with_a_killed_waiter();
    bed.ok("run job.yaml --id later --supersede");
    bed.saw("holder a, later a");
}

#[test]
fn a_waiter_goes_on_though_the_holder_that_it_knew_has_been_pruned() {
    let bed = free_with_a_killed_waiter();
    assert_eq!(bed.json("store prune --older-than 0s")["pruned"][0], "holder");
    bed.ok("resume waiter");
    bed.saw("holder a, waiter a");
}

#[test]
fn other_fleets_are_not_held_up() {
    let bed = Bed::roll("members: [a]");
    bed.write_roll("other.yaml", "members: [b]");
    let _holder = bed.spawn_until("run job.yaml", "patch a");
    bed.ok("run other.yaml");
    assert_eq!(bed.ledger().acts("b"), "drain patch enable");
}

#[test]
fn a_child_shares_the_lock_of_the_rollout_that_it_is_in() {
    let bed = Bed::with(
        "
        kind: rolling-update
        fleet: web
        members: [rack]
        each: [{use: {kind: rolling-update, fleet: web, members: [a, b], each: [{run: act patch}]}}]
        ",
    );
    bed.ok("run job.yaml");
    bed.saw("patch a, patch b");
}

#[test]
fn two_children_of_one_run_take_turns_on_a_fleet() {
    let bed = Bed::workflow("steps:\n  left: {use: roll.yaml}\n  right: {use: roll.yaml}");
    bed.write_roll("roll.yaml", "members: [a, b]");
    bed.ok("run job.yaml");
    bed.saw(&["drain a, patch a, enable a, drain b, patch b, enable b"; 2].join(", "));
}

#[test]
fn a_wait_that_would_close_a_cycle_fails_and_the_other_run_goes_on() {
    let bed = Bed::new();
    let [east, west] = [("east", "west"), ("west", "east")].map(|(own, other)| {
        let definition = format!(
            "
            kind: rolling-update
            on_failure: fail
            members: [{own}]
            each:
              - run: act outer
              - use: {{kind: rolling-update, fleet: {other}, members: [{own}], each: [{{run: act inner}}]}}
            "
        );
        bed.write(&format!("{own}.yaml"), &definition);
        bed.spawn_until(&format!("run {own}.yaml"), &format!("outer {own}"))
    });
    bed.unstall("outer east");
    bed.await_event("east", "fleet_busy");
    bed.unstall("outer west");
    west.exits(1).says("east");
    east.exits(0);
    bed.saw("outer east, outer west, inner east");
}
