//! What `list`, `status` and notifications say when a run has not simply done its work.

use crate::harness::*;

const NOTIFY: &str = r#"notify: [{run: 'echo "$ROLLBOOK_TEXT" >> failures', on: fails}]"#;

#[test]
fn a_rollback_that_could_undo_nothing_ends_as_failed() {
    let each = "each: [{name: upgrade, run: act upgrade}, {name: restart, run: act restart}]";
    let bed =
        Bed::with(&format!("kind: rolling-update\nmembers: [a, b]\non_failure: rollback\n{NOTIFY}\n{each}"));
    bed.spoil("restart b");
    bed.exits(1, "run job.yaml").says("nothing was rolled back").says("Still changed");
    let status = bed.status("job");
    assert_eq!(status.state(), "failed");
    assert_eq!(column(&status["still_changed"], "member"), ["b", "b", "a", "a"]);
    assert!(bed.read("failures").contains("has ended, failed"), "{}", bed.read("failures"));
}

#[test]
fn a_rollback_lists_what_it_left_changed() {
    let steps = "steps: [{name: migrate, run: act migrate}, {run: act deploy, undo: act revert}, {check: {run: 'false', timeout: 100ms}}]";
    let bed = Bed::workflow(&format!("on_failure: rollback\n{NOTIFY}\n{steps}"));
    bed.exits(1, "run job.yaml").says("rolled-back").says("migrate  it has no undo");
    assert_eq!(column(&bed.status("job")["still_changed"], "step"), ["migrate"]);
    assert!(bed.read("failures").contains("changes that were not undone: 1"), "{}", bed.read("failures"));
}

#[test]
fn a_tolerated_failure_shows_in_the_list_and_is_notified_as_one() {
    let roll = "kind: rolling-update, members: [a, b, c], budget: {max_unavailable: 2, max_failures: 1}, each: [{run: act patch}]";
    for definition in
        [format!("{{{roll}, {NOTIFY}}}"), format!("kind: workflow\n{NOTIFY}\nsteps: [{{use: {{{roll}}}}}]")]
    {
        let bed = Bed::with(&definition);
        bed.spoil("patch b");
        bed.exits(5, "run job.yaml").says("1 failed");
        bed.ok("list").says("succeeded (1 failed)");
        assert_eq!(bed.json("list")[0]["failed"], 1);
        assert!(bed.read("failures").contains("members failed or skipped: 1"), "{}", bed.read("failures"));
    }
}

#[test]
fn the_list_shows_a_child_that_waits_for_a_lock() {
    let bed = Bed::roll("members: [a]");
    bed.write("parent.yaml", "kind: workflow\nsteps: [{use: job.yaml}]");
    let _holder = bed.spawn_until("run job.yaml --id holder", "patch a");
    let _parent = bed.spawn("run parent.yaml");
    bed.await_event("parent", "fleet_busy");
    bed.ok("list").says("fleet job is locked by run holder");
}

#[test]
fn status_shows_a_cancel_that_nothing_has_acted_on() {
    let bed = Bed::roll("members: [a]");
    let run = bed.spawn_until("run job.yaml", "patch a");
    run.signal(Signal::STOP);
    let cancel = bed.spawn("cancel job");
    bed.await_status("job", "an unread cancel", |status| {
        status["unread"][0].as_str().is_some_and(|it| it.starts_with("cancel, by tester"))
    });
    bed.ok("status job").says("not yet read");
    run.kill();
    cancel.exits(0);
    bed.ok("status job")
        .says("(cancelling)")
        .says("it has been cancelled, but no rollbook process is running it");
}

#[test]
fn a_group_with_no_spec_to_return_to_is_not_called_rolled_back() {
    let changes =
        serde_json::json!({"on_failure": "rollback", "params": {"size": 1}, "health": {"timeout": "200ms"}});
    let bed = Bed::with(&group(changes));
    bed.plant("old", serde_json::json!({"rollbook.group": "job"}));
    bed.exits(1, "run job.yaml --set image=bad").says("nothing was rolled back").says("Still changed");
    assert_eq!((bed.status("job").state(), &*bed.images()), ("failed", "bad"));
}
