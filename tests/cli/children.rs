//! Steps that `use` another definition.

use crate::harness::*;

const CHILD: &str = "
    steps:
      - {name: mute, run: act mute, release: act unmute}
      - {name: one, run: act one, undo: act undo-one}
      - {name: two, run: act two, undo: act undo-two}
    ";

/// A parent with these fields, and [`CHILD`] with those in `child.yaml`.
fn family(parent: &str, child: &str) -> Bed {
    let bed = Bed::workflow(parent);
    bed.write("child.yaml", &format!("kind: workflow\n{child}\n{}", unindent(CHILD)));
    bed
}

#[test]
fn a_child_comes_from_a_file_a_document_with_or_in_place_and_gets_its_params() {
    let bed = Bed::workflow(
        r#"
        params: {version: 1.20}
        steps:
          - {name: tag, run: echo built}
          - {name: filed, use: parts/filed.yaml, params: {word: "{{ params.version }}"}}
          - {use: following, params: {word: "{{ steps.tag.stdout }}"}}
          - {use: given, env: {WORD: inherited}}
          - use: {kind: workflow, steps: [{run: act inline}]}
        ---
        kind: workflow
        name: following
        params: {word: null}
        steps: [{run: act following $PARAM_WORD}]
        "#,
    );
    bed.write(
        "parts/filed.yaml",
        "kind: workflow\nparams: {word: null}\nsteps: [{name: say, run: 'act $PARAM_WORD ${PWD##*/}'}]",
    );
    bed.write("extra.yaml", "kind: workflow\nname: given\nsteps: [{run: act given $WORD}]");
    bed.ok("run job.yaml --with extra.yaml");
    bed.saw("1.20 parts, following built, given inherited, inline");
    assert!(bed.status("job").steps().contains("filed/say succeeded"));
    assert_eq!(column(&bed.json("list"), "name"), ["job"]);
}

#[test]
fn a_childs_failure_waits_under_its_full_name_and_goes_on_from_there() {
    let bed = family("steps: [{name: web, use: child.yaml}, {run: act after}]", "");
    bed.spoil("two");
    bed.exits(3, "run job.yaml");
    assert_eq!(bed.status("job").waits_for("exit status 1")["step"], "web/two");
    bed.ok("logs job web/two").says("two is broken");
    bed.mend("two");
    bed.ok("retry job --step web/two");
    bed.ok("resume job");
    bed.saw("mute, one, two, two, unmute, after");
}

#[test]
fn a_childs_failure_fails_a_parent_that_says_so() {
    let bed = family("on_failure: fail\nsteps: [{use: child.yaml}, {run: act after}]", "");
    bed.spoil("two");
    bed.exits(1, "run job.yaml");
    bed.saw("mute, one, two, unmute");
}

#[test]
fn another_attempt_goes_on_from_where_the_child_stopped_with_its_hold() {
    let bed = family(
        "on_failure: fail\nsteps: [{use: child.yaml, retry: {attempts: 2, backoff: 10ms}}]",
        "on_failure: fail",
    );
    bed.spoil("two");
    bed.exits(1, "run job.yaml");
    bed.saw("mute, one, two, unmute, mute, two, unmute");
}

#[test]
fn another_attempt_starts_afresh_if_the_child_was_rolled_back() {
    let bed = family("steps: [{use: child.yaml}]", "on_failure: rollback");
    bed.spoil("two");
    bed.exits(3, "run job.yaml");
    bed.saw("mute, one, two, undo-one, unmute");
    bed.clear_ledger();
    bed.mend("two");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("mute, one, two, unmute");
}

#[test]
fn a_parents_rollback_rolls_its_child_back_unless_the_step_has_an_undo() {
    for (undo, undone) in [("", "mute, undo-two, undo-one, unmute"), ("undo: act instead", "instead")] {
        let bed = family(
            &format!("on_failure: rollback\nsteps: [{{use: child.yaml, {undo}}}, {{run: act after}}]"),
            "",
        );
        bed.spoil("after");
        bed.exits(1, "run job.yaml");
        bed.saw(&format!("mute, one, two, unmute, after, {undone}"));
    }
}

#[test]
fn a_timeout_cancels_the_child_and_releases_its_holds() {
    let bed = family("on_failure: fail\nsteps: [{use: child.yaml, timeout: 1h}, {run: act after}]", "");
    bed.set_clock("2030-01-01T12:00:00Z");
    bed.spawn_until("run job.yaml", "one").kill();
    bed.set_clock("2030-01-01T13:05:00Z");
    bed.exits(1, "resume job");
    bed.saw("mute, one, unmute");
    bed.await_no_process();
}

#[test]
fn a_cancel_reaches_into_a_child() {
    let bed = family("steps: [{run: act outer, release: act free-outer}, {use: child.yaml}]", "");
    let engine = bed.spawn_until("run job.yaml", "one");
    bed.ok("cancel job");
    engine.exits(1);
    bed.saw("outer, mute, one, unmute, free-outer");
}

#[test]
fn a_child_of_each_member_sees_that_member_across_a_kill() {
    let bed = family("", "");
    bed.write("job.yaml", "kind: rolling-update\nmembers: [a, b]\neach: [{use: child.yaml}]");
    bed.spawn_until("run job.yaml", "one a").kill();
    bed.unstall("one a");
    bed.ok("resume job");
    bed.saw("mute a, one a, two a, unmute a, mute b, one b, two b, unmute b");
}

#[test]
fn a_skipped_member_of_a_child_makes_the_parent_exit_5() {
    let bed = Bed::workflow("steps: [{name: web, use: roll.yaml}, {run: act after}]");
    bed.write_roll("roll.yaml", "members: [a, b]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml");
    assert_eq!(column(&bed.status("job")["members"], "rollout"), ["web", "web"]);
    bed.ok("skip job --member a");
    bed.exits(5, "resume job");
    bed.saw("drain a, patch a, drain b, patch b, enable b, after");
}

#[test]
fn a_timeout_ends_a_child_that_waits_for_a_person() {
    let parent = "on_failure: fail\nsteps: [{use: {kind: workflow, steps: [{approve: Go?}]}, timeout: TIME}]";
    Bed::workflow(&parent.replace("TIME", "200ms")).exits(1, "run job.yaml --wait");
    let bed = Bed::workflow(&parent.replace("TIME", "1h"));
    bed.set_clock("2030-01-01T12:00:00Z");
    bed.exits(3, "run job.yaml");
    bed.set_clock("2030-01-01T13:05:00Z");
    bed.exits(1, "resume job");
}

#[test]
fn skipping_a_childs_step_goes_on_inside_the_child() {
    let bed = family("steps: [{name: web, use: child.yaml}, {run: act after}]", "");
    bed.spoil("one");
    bed.exits(3, "run job.yaml");
    bed.ok("skip job --step web/one");
    bed.ok("resume job");
    bed.saw("mute, one, two, unmute, after");
}

#[test]
fn a_failure_beside_a_rollout_lets_its_member_finish_and_starts_no_other() {
    let bed = Bed::workflow("on_failure: fail\nsteps:\n  web: {use: roll.yaml}\n  other: {run: act other}");
    bed.write_roll("roll.yaml", "members: [a, b]");
    bed.spoil("other");
    bed.stall("other");
    let engine = bed.spawn_until("run job.yaml", "drain a");
    bed.unstall("other");
    bed.await_event("job", "step_failed");
    bed.unstall("drain a");
    engine.exits(1);
    assert_eq!(["a", "b"].map(|id| bed.ledger().acts(id)), ["drain patch enable", ""]);
}

#[test]
fn a_step_that_was_cut_short_is_not_sent_again_blindly_by_another_attempt() {
    let bed = Bed::workflow(
        r#"
        steps:
          child:
            retry: {attempts: 2, backoff: 1ms}
            use:
              kind: workflow
              on_failure: fail
              steps:
                pay: {run: 'echo "$ROLLBOOK_KEY" >> keys; act pay; test -e again || kill -9 $$'}
                other: {run: 'act other; test $ROLLBOOK_ATTEMPT = 2'}
        "#,
    );
    let engine = bed.spawn_until("run job.yaml", "other");
    bed.await_event("job", "step_waiting");
    bed.unstall("other");
    engine.exits(3).says("cut short");
    assert_eq!(bed.ledger().count("pay"), 1);
    bed.touch("again");
    bed.ok("retry job");
    bed.ok("resume job");
    let keys = bed.read("keys");
    assert!(matches!(keys.lines().collect::<Vec<_>>()[..], [first, second] if first == second), "{keys}");
}

#[test]
fn a_rollback_does_not_wait_for_a_fleet_that_its_own_halted_child_holds() {
    let bed = Bed::workflow(
        "
        steps:
          - use: {kind: rolling-update, fleet: web, members: [a], each: [{run: act one, undo: act back}]}
          - use: {kind: rolling-update, fleet: web, members: [a], each: [{run: act two}]}
        ",
    );
    bed.spoil("two a");
    bed.exits(3, "run job.yaml");
    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    bed.saw("one a, two a, back a");
}

const SHARED_STEPS: &str = "
kind: rolling-update
members: [a]
each:
  - use:
      kind: workflow
      steps:
        - {run: act drain, release: act enable}
        - {run: act patch, undo: act revert}
        - {run: act post}
health: {run: act poll, interval: 10ms, timeout: 1s}
";

#[test]
fn holds_in_a_members_child_go_only_after_its_gate() {
    let bed = Bed::with(SHARED_STEPS);
    bed.ok("run job.yaml");
    assert_eq!(bed.ledger().acts("a"), "poll drain patch post poll enable poll");
}

#[test]
fn holds_in_a_members_child_stay_if_it_fails_or_its_rollback_does() {
    let bed = Bed::with(&SHARED_STEPS.replace("kind: workflow", "kind: workflow\n      on_failure: fail"));
    bed.spoil("post a");
    bed.exits(3, "run job.yaml");
    bed.spoil("poll a");
    bed.ok("rollback job --yes");
    bed.exits(3, "resume job");
    assert_eq!((bed.ledger().count("revert a"), bed.ledger().count("enable a")), (1, 0));
    assert_eq!(bed.status("job").holds(), "step-1/step-1 a");
    bed.mend("poll a");
    bed.ok("retry job");
    bed.exits(1, "resume job");
    assert_eq!(bed.ledger().count("enable a"), 1);
}

#[test]
fn a_failure_in_a_child_that_holds_a_fleet_is_put_to_a_person() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, b]
        budget: {max_unavailable: 2, max_failures: 1}
        each: [{use: {kind: rolling-update, fleet: db, members: [db], each: [{run: act touch}]}}]
        ",
    );
    bed.spoil("touch db");
    bed.exits(3, "run job.yaml").says("rollbook retry");
    bed.mend("touch db");
    bed.ok("retry job");
    bed.ok("resume job");
    assert_eq!(bed.ledger().count("touch db"), 3);
}
