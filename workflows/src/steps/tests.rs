//! Given these events, the step machine decides this.

use rollbook_engine::Intent;

use crate::{
    effect::Outcome,
    run::{
        Signal, SignalTarget, Verb,
        tests::{Given, done, unknown},
    },
};

fn workflow(steps: &str) -> Given {
    Given::definition(&format!("{{kind: workflow, steps: {steps}}}"))
}

#[test]
fn a_step_starts_once_all_that_it_needs_has_succeeded() {
    let mut run = workflow("{a: {run: x}, b: {run: x}, c: {run: x, needs: [a, b]}}");
    assert_eq!(run.start(), ["a step_started", "b step_started"]);
    assert_eq!(run.outcome("b", done()), ["b step_succeeded"]);
    assert_eq!(run.outcome("a", done()), ["a step_succeeded", "c step_started"]);
    assert_eq!(run.outcome("c", done()), ["c step_succeeded", "run_succeeded"]);
}

#[test]
fn a_failure_backs_off_while_attempts_are_left_and_then_waits_for_a_person() {
    let mut run = workflow("{a: {run: x, retry: 2}}");
    run.start();
    assert_eq!(run.outcome("a", Outcome::failed("no")), ["a step_failed", "a step_delayed"]);
    assert_eq!(run.open_at("a"), Some(&Intent::Timer("2030-01-01T12:00:01Z".parse().unwrap())));
    assert_eq!(run.timer("a"), ["a step_due", "a step_started"]);
    assert_eq!(run.outcome("a", Outcome::failed("no")), ["a step_failed"]);
    assert_eq!(run.answer(Verb::Retry), ["a step_retried", "a step_started"]);
}

#[test]
fn an_unknown_outcome_is_asked_about_repeated_or_probed_as_the_step_says() {
    let after_unknown = |on_unknown: &str| {
        let mut run = workflow(&format!("{{a: {{run: x, on_unknown: {on_unknown}}}}}"));
        run.start();
        run.outcome("a", unknown())
    };
    assert_eq!(after_unknown("ask"), ["a step_unknown", "a step_waiting"]);
    assert_eq!(after_unknown("repeat"), ["a step_unknown", "a step_due", "a step_started"]);
    assert_eq!(after_unknown("{probe: y}"), ["a step_unknown", "a step_probing"]);
}

#[test]
fn an_attempt_that_was_never_sent_starts_again_without_a_question() {
    let mut run = workflow("{a: {run: x}}");
    run.start();
    assert_eq!(run.outcome("a", Outcome::NotStarted), ["a step_missed", "a step_started"]);
}

#[test]
fn a_cancel_stops_the_command_before_it_releases_the_hold() {
    let mut run = workflow("[{name: mute, run: x, release: y}, {name: work, run: x}]");
    run.start();
    run.outcome("mute", done());
    assert_eq!(run.signal(Signal::Cancel { gently: false }), ["run_cancelling", "work step_stopping"]);
    assert_eq!(
        run.outcome("work", Outcome::Stopped(Default::default())),
        ["work step_cancelled", "mute release_started"]
    );
    assert_eq!(run.outcome("mute", done()), ["mute release_succeeded", "run_cancelled"]);
}

#[test]
fn a_rollback_undoes_the_last_step_first() {
    let mut run = workflow("[{name: a, run: x, undo: y}, {name: b, run: x, undo: y}]");
    run.start();
    run.outcome("a", done());
    run.outcome("b", done());
    assert_eq!(
        run.signal(Signal::Rollback { ignore_windows: false, plan: None }),
        ["run_rolling_back", "steps_undoing", "b undo_started"]
    );
    assert_eq!(run.outcome("b", done()), ["b undo_succeeded", "a undo_started"]);
}

#[test]
fn after_a_restart_a_drain_is_repeated_before_each_later_change_whatever_that_is_named() {
    for name in ["terminate", "reimage"] {
        let mut run = workflow(&format!(
            "[{{name: drain, drain: n}}, {{name: {name}, run: x}}, {{name: last, run: x}}]"
        ));
        run.start();
        run.outcome_before_crash("drain", done());
        assert_eq!(run.start(), ["steps_retaking", "drain redo_started"]);
        assert_eq!(
            run.outcome("drain", done()),
            ["drain redo_succeeded".to_owned(), format!("{name} step_started")]
        );
        run.outcome_before_crash(name, done());
        assert_eq!(run.start(), ["steps_retaking", "drain redo_started"]);
    }
}

#[test]
fn a_drain_that_is_being_repeated_does_not_go_on_once_its_cordon_was_released() {
    let mut run = workflow("[{name: cordon, cordon: n}, {name: drain, drain: n}, {name: end, run: x}]");
    run.start();
    run.outcome("cordon", done());
    run.outcome_before_crash("drain", done());
    assert_eq!(run.start(), ["steps_retaking", "drain redo_started"]);
    run.outcome("drain", Outcome::failed("a pod stays"));
    let all = SignalTarget { all: true, ..SignalTarget::default() };
    run.signal(Signal::Release { target: all, forget: false });
    run.outcome("cordon", done());
    let events = run.answer(Verb::Retry);
    assert_eq!(events.last().unwrap(), "cordon redo_started", "{events:?}");
    assert_eq!(run.outcome("cordon", done()), ["cordon redo_succeeded", "drain redo_started"]);
}

#[test]
fn a_hold_between_a_drain_and_the_change_does_not_use_up_the_repeat() {
    let mut run =
        workflow("[{name: drain, drain: n}, {name: mute, run: x, release: y}, {name: end, run: x}]");
    run.start();
    run.outcome("drain", done());
    run.outcome_before_crash("mute", done());
    assert_eq!(run.start(), ["steps_retaking", "drain redo_started"]);
}

#[test]
fn each_drain_is_repeated_for_the_step_that_needs_it_whatever_its_action() {
    let mut run =
        workflow("{a: {drain: a}, b: {drain: b}, patch: {run: x, needs: a}, end: {approve: ok, needs: b}}");
    run.start();
    run.outcome_before_crash("a", done());
    run.outcome_before_crash("b", done());
    assert_eq!(run.start(), ["steps_retaking", "a redo_started"]);
    assert_eq!(
        run.outcome("a", done()),
        ["a redo_succeeded", "patch step_started", "steps_retaking", "b redo_started"]
    );
}
