//! Given these events, the rollout decides this.

use crate::{
    effect::Outcome,
    run::{
        Signal, Verb,
        tests::{Given, done},
    },
};

fn update(rest: &str) -> Given {
    Given::definition(&format!(
        "{{kind: rolling-update, members: [a, b, c], each: [{{name: patch, run: x, undo: y}}], {rest}}}"
    ))
}

fn down(members: &[&str]) -> Outcome {
    Outcome::HealthChecked(members.iter().map(|id| (id.to_string(), "refused".into())).collect())
}

#[test]
fn the_next_member_starts_as_soon_as_one_has_finished() {
    let mut run = update("budget: {max_unavailable: 2}");
    assert_eq!(
        run.start(),
        [
            "listing_read",
            "a member_started",
            "a patch step_started",
            "b member_started",
            "b patch step_started"
        ]
    );
    assert_eq!(
        run.outcome("b patch", done()),
        ["b patch step_succeeded", "b member_succeeded", "c member_started", "c patch step_started"]
    );
}

#[test]
fn a_failure_stops_the_rollout_unless_the_budget_tolerates_it_and_has_room() {
    let after_failure = |budget: &str| {
        let mut run = update(&format!("budget: {{canary: 0, {budget}}}"));
        run.start();
        run.outcome("a patch", Outcome::failed("no"))
    };
    assert_eq!(after_failure("max_failures: 0"), ["a patch step_failed", "a member_failed"]);
    assert_eq!(
        after_failure("max_failures: 1"),
        ["a patch step_failed", "a member_failed", "survey_blocked"]
    );

    let mut run = update("budget: {max_unavailable: 2, max_failures: 1}");
    run.start();
    run.outcome("a patch", Outcome::failed("no"));
    assert_eq!(run.outcome("b patch", done())[2..], ["c member_started", "c patch step_started"]);
}

#[test]
fn the_canary_goes_alone_and_the_rest_wait_for_approval() {
    let mut run = update("budget: {max_unavailable: 2, canary: 1, approve_after_canary: true}");
    assert_eq!(run.start(), ["listing_read", "a member_started", "a patch step_started"]);
    assert_eq!(
        run.outcome("a patch", done()),
        ["a patch step_succeeded", "a member_succeeded", "canary_waiting"]
    );
    assert_eq!(
        run.answer(Verb::Approve),
        [
            "canary_approved",
            "b member_started",
            "b patch step_started",
            "c member_started",
            "c patch step_started"
        ]
    );
}

#[test]
fn a_member_that_is_down_already_goes_first() {
    let mut run = update("health: {run: ok}");
    assert_eq!(run.start(), ["listing_read", "survey_started"]);
    assert_eq!(
        run.outcome("survey", down(&["c"])),
        ["survey_read", "c member_started", "c patch step_started"]
    );
}

#[test]
fn a_member_that_was_down_is_not_taken_on_a_check_that_left_it_out() {
    let ids = Vec::from_iter((0..40).map(|number| format!("m{number}")));
    let mut run = Given::definition(&format!(
        "{{kind: rolling-update, members: {ids:?}, each: [{{name: patch, run: x}}], health: {{run: ok}},
          budget: {{max_unavailable: 10, canary: 1}}}}"
    ));
    let last_nine = down(&Vec::from_iter(ids[31..].iter().map(String::as_str)));
    run.start();
    run.outcome("survey", last_nine.clone());
    run.outcome("m0 patch", done());
    run.outcome("m0 health", done());
    let events = run.outcome("survey", last_nine);
    assert_eq!(events.iter().filter(|event| event.ends_with("member_started")).count(), 8, "{events:?}");
    assert!(events.contains(&"survey_started".into()), "{events:?}");
}

#[test]
fn no_healthy_member_is_taken_while_one_that_was_changed_is_down() {
    let mut run = update("health: {run: ok}");
    run.start();
    run.outcome("survey", down(&[]));
    run.outcome("a patch", done());
    run.outcome_before_crash("a health", done());
    assert_eq!(run.start(), ["a member_succeeded", "survey_started"]);
    assert_eq!(run.outcome("survey", down(&["a"])), ["survey_read", "survey_blocked"]);
    // Only a was watched, so what is known of the others is old by now.
    assert_eq!(run.outcome("survey", down(&[])), ["survey_read", "survey_started"]);
    assert_eq!(run.outcome("survey", down(&[])), ["survey_read", "b member_started", "b patch step_started"]);
}

#[test]
fn no_member_is_taken_while_no_window_is_open() {
    let mut run = update("windows: [{from: '22:00', to: '23:00'}]");
    assert_eq!(run.start(), ["listing_read", "window_closed"]);
}

#[test]
fn a_rollback_lets_the_command_finish_and_then_takes_the_last_member_first() {
    let mut run = update("");
    run.start();
    run.outcome("a patch", done());
    assert_eq!(
        run.signal(Signal::Rollback { ignore_windows: false, plan: None }),
        ["run_rolling_back", "b member_halted"]
    );
    assert_eq!(
        run.outcome("b patch", done()),
        [
            "b patch step_succeeded",
            "rollout_undoing",
            "b member_started",
            "b steps_undoing",
            "b patch undo_started"
        ]
    );
    assert_eq!(run.outcome("b patch", done())[1..3], ["b member_rolled_back", "a member_started"]);
}
