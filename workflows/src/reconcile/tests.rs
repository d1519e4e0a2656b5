//! Given these events, the reconcile loop decides this. A sync stands for the kinds that run it.

use super::Reconciler;
use crate::{
    effect::Outcome,
    members::Member,
    run::{RunFacts, Signal, Stamp, tests::Given},
};

const NOTHING: [&str; 0] = [];

fn listed(ids: &[&str]) -> Outcome {
    Outcome::Listed(ids.iter().map(|id| Member { id: id.to_string(), fields: Default::default() }).collect())
}

/// An observation of a source with these members, and of a target without entries.
fn observation(members: &[&str]) -> Outcome {
    Outcome::Many(vec![
        listed(members),
        listed(&[]),
        Outcome::Notes(Default::default()),
        Outcome::Notes(Default::default()),
    ])
}

/// A looping sync that has found nothing to do.
fn watching() -> Given {
    let mut run = Given::definition(
        "{kind: enrollment-sync, members: {run: x}, target: {commands: {list: x, create: x, destroy: x}}}",
    );
    assert_eq!(run.start(), ["sync_looking"]);
    assert!(run.holds_lock());
    assert_eq!(run.outcome("look", observation(&[])), ["sync_read", "sync_looking"]);
    run
}

#[test]
fn while_nothing_changes_it_holds_no_lock_and_records_nothing() {
    let mut run = watching();
    assert_eq!(run.outcome("look", observation(&[])), NOTHING);
    assert!(!run.holds_lock());
}

#[test]
fn a_change_is_only_made_after_a_second_observation_under_the_lock() {
    let mut run = watching();
    assert_eq!(run.outcome("look", observation(&["a"])), ["sync_drifted", "sync_looking"]);
    assert!(run.holds_lock());
    assert_eq!(run.outcome("look", observation(&["b"])), ["sync_read", "b entry_adding"]);
}

#[test]
fn an_error_is_recorded_once_and_the_run_goes_on_watching() {
    let mut run = watching();
    assert_eq!(run.outcome("look", Outcome::failed("down")), ["sync_failed", "sync_looking"]);
    assert_eq!(run.outcome("look", Outcome::failed("down")), NOTHING);
    assert!(!run.holds_lock());
    assert_eq!(run.outcome("look", observation(&[])), ["sync_drifted", "sync_looking"]);
}

#[test]
fn a_run_that_does_not_loop_gives_up_after_its_attempts() {
    let sync = "{kind: enrollment-sync, members: {run: x}, target: {retry: 2, commands: {list: x, create: x, destroy: x}}}";
    let mut run = Given::definition(&format!("{{kind: workflow, steps: {{dns: {{use: {sync}}}}}}}"));
    run.start();
    assert_eq!(run.outcome("dns", Outcome::failed("down")), ["dns sync_failed", "dns sync_looking"]);
    assert_eq!(
        run.outcome("dns", Outcome::failed("down")),
        ["dns sync_failed", "dns child_failing", "dns child_failed", "dns step_failed"]
    );
}

#[test]
fn a_change_that_failed_is_left_out_until_its_backoff_is_over() {
    let mut run = watching();
    run.outcome("look", observation(&["a"]));
    run.outcome("look", observation(&["a"]));
    assert_eq!(run.outcome("a", Outcome::failed("no")), ["a entry_failed", "sync_looking"]);
    assert_eq!(run.outcome("look", observation(&["a", "b"])), ["sync_read", "b entry_adding"]);
}

#[test]
fn a_cancel_drops_the_observation() {
    let mut run = watching();
    assert_eq!(
        run.signal(Signal::Cancel { gently: false }),
        ["run_cancelling", "sync_dropped", "run_cancelled"]
    );
}

#[test]
fn after_a_failure_the_last_observation_is_not_current_until_another_is_recorded() {
    let submission = Given::submission("{kind: workflow, steps: [{run: x}]}");
    let (facts, at) =
        (RunFacts::new(&submission, "", Default::default()), |seq| Stamp { seq, ..Stamp::default() });
    let mut reconciler = Reconciler::default();
    reconciler.on_observed(at(1), true);
    reconciler.on_failed("down", at(2));
    reconciler.on_drifted();
    assert!(!reconciler.is_current(&facts));
    reconciler.on_observed(at(4), true);
    assert!(reconciler.is_current(&facts));
}
