//! `only_if` and `prepare`, and what counts as a canary.

use crate::harness::*;

/// A member needs its update until it has the version.
const ONLY_IF: &str =
    r#"only_if: {run: 'test ! -e "$MEMBER_ID.unsure" || exit 2; test ! -e "$MEMBER_ID.version"'}"#;

fn roll(fields: &str) -> Bed {
    Bed::roll(&format!(
        "members: [a, b, c, d]\n{ONLY_IF}\nprepare: [{{name: download, run: act download}}]\nmax_parallel: 1\n{fields}"
    ))
}

#[test]
fn members_that_need_nothing_are_left_alone_and_the_rest_are_all_prepared_first() {
    let bed = roll("budget: {canary: 1, max_unavailable: 3, approve_after_canary: true}");
    bed.touch("a.version");
    bed.exits(3, "run job.yaml --id first").says("go on with the other 2?");
    bed.saw("download b, download c, download d, drain b, patch b, enable b");
    bed.ok("approve first");
    bed.ok("resume first").says("3 succeeded, 1 unchanged");
    assert_eq!(bed.ledger().acts("a"), "");

    bed.clear_ledger();
    bed.ok("run job.yaml").says("members 4 unchanged");
    bed.saw("");
    bed.ok("rollback first --yes");
    bed.exits(1, "resume first");
    assert_eq!((bed.ledger().count("revert b"), &*bed.ledger().acts("a")), (1, ""));
}

#[test]
fn a_failure_in_the_preparation_stops_the_run_before_any_member_is_taken() {
    let bed = roll("");
    bed.spoil("download c");
    bed.touch("d.unsure");
    bed.exits(3, "run job.yaml")
        .says("step prepare/download on c failed")
        .says("members 3 pending, 1 failed");
    bed.mend("download c");
    bed.ok("retry job --member c");
    bed.exits(3, "resume job").says("`only_if` could not tell: exit status 2");
    bed.saw("download a, download b, download c, download c");
    bed.ok("skip job --member d");
    bed.exits(5, "resume job").says("3 succeeded, 1 skipped");
    assert_eq!(bed.ledger().members("patch"), "a b c");
}

#[test]
fn a_member_that_fails_its_preparation_uses_up_max_failures_and_is_not_taken() {
    let bed = roll("budget: {max_failures: 1, max_unavailable: 2}");
    bed.spoil("download a");
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml").says("step patch on b failed");
    assert_eq!(bed.ledger().acts("a"), "download");
}

#[test]
fn a_member_that_needs_nothing_still_counts_against_the_budget() {
    let bed = roll("");
    bed.touch("a.version");
    bed.touch("a.down");
    let engine = bed.spawn("run job.yaml --wait");
    engine.await_words("To continue, type in another terminal:");
    assert_eq!(bed.ledger().members("drain"), "");
    bed.remove("a.down");
    engine.exits(0);
}

#[test]
fn a_member_that_an_earlier_run_left_drained_is_needed_whatever_only_if_says() {
    let bed = roll("on_failure: fail");
    bed.spoil("patch a");
    bed.exits(1, "run job.yaml --id first");
    bed.mend("patch a");
    bed.clear_ledger();
    bed.ok("run job.yaml").says("members 4 succeeded");
    assert!(bed.ledger().acts("a").starts_with("download drain patch enable"));
}

#[test]
fn a_member_that_another_run_has_updated_since_its_check_is_checked_again() {
    let bed = roll("");
    bed.write("other.yaml", &bed.read("job.yaml").replace("act download", "'true'"));
    let engine = bed.spawn_until("run job.yaml", "download d");
    bed.ok("run other.yaml --only a,b");
    bed.unstall("download d");
    engine.exits(0).says("2 unchanged, 2 succeeded");
    assert_eq!((&*bed.ledger().members("drain"), &*bed.ledger().members("patch")), ("a b c d", "a b c d"));
}

#[test]
fn without_a_gate_a_member_that_does_not_answer_its_check_counts_as_down() {
    let bed = Bed::with(&format!(
        "kind: rolling-update\nmembers: [a, b]\n{ONLY_IF}\nbudget: {{max_failures: 1}}\neach: [{{run: act patch}}]"
    ));
    bed.touch("a.unsure");
    bed.exits(3, "run job.yaml").says("a is down");
    bed.saw("");
    bed.ok("skip job --member a");
    bed.exits(5, "resume job");
    bed.saw("patch b");
}

#[test]
fn an_approval_before_any_certain_change_is_asked_for_again() {
    let each = "[{name: needs, run: 'test $MEMBER_ID = a && echo no || echo yes'}, {if: steps.needs.stdout, run: act patch}]";
    let bed = Bed::with(&format!(
        "kind: rolling-update\nmembers: [a, b, c]\nbudget: {{canary: 1, approve_after_canary: true}}\neach: {each}"
    ));
    bed.exits(3, "run job.yaml").says("may have needed no change");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("the canary has passed; go on with the other 1?");
    bed.saw("patch b");
}

#[test]
fn a_preparation_is_carried_on_after_a_kill_and_ended_by_a_cancel() {
    let bed = roll("");
    bed.spawn_until("run job.yaml", "download b").kill();
    bed.stall("download c");
    bed.unstall("download b");
    let engine = bed.spawn("resume job");
    bed.await_line("download c");
    bed.ok("cancel job");
    engine.exits(1);
    bed.saw("download a, download b, download c");
}

#[test]
fn a_steps_only_if_skips_it_and_takes_no_hold_and_is_not_asked_again_after_a_failure() {
    let bed = Bed::workflow(
        "
        steps:
          - {run: act mute, release: act unmute, only_if: 'false'}
          - {name: patch, run: touch half; act patch, only_if: test ! -e half}
          - {run: act never, only_if: exit 3}
        ",
    );
    bed.spoil("patch");
    bed.exits(3, "run job.yaml");
    bed.mend("patch");
    bed.ok("retry job");
    bed.exits(3, "resume job").says("`only_if` could not tell: exit status 3");
    bed.saw("patch, patch");
}

#[test]
fn a_member_whose_change_was_skipped_is_no_canary() {
    let by_if = r#"[{name: needs, run: 'test $MEMBER_ID = a && echo no || echo yes'}, {name: patch, if: steps.needs.stdout, run: act patch}]"#;
    let in_child =
        "[{name: patch, use: {kind: workflow, steps: [{only_if: test $MEMBER_ID != a, run: act patch}]}}]";
    for (each, state) in [
        (in_child, "unchanged"),
        (by_if, "succeeded"),
        ("[{name: patch, only_if: test $MEMBER_ID != a, run: act patch}]", "unchanged"),
    ] {
        let bed = Bed::with(&format!(
            "kind: rolling-update\nmembers: [a, b, c, d]\nbudget: {{canary: 1, max_unavailable: 3}}\neach: {each}"
        ));
        bed.spoil("patch b");
        bed.exits(3, "run job.yaml");
        bed.saw("patch b");
        assert_eq!(bed.json("status job")["members"][0]["state"], state);
        bed.mend("patch b");
        bed.ok("retry job");
        bed.ok("resume job");
        bed.ok("status job").says("succeeded  3/3");
    }
}

#[test]
fn rehearse_knows_that_a_preparation_takes_no_member_down() {
    roll("").ok("rehearse job.yaml").says("prepare/download");
}
