//! Given these answers, a guard has this verdict, and its run decides this.

mod measurement;

use super::{GuardVerdict, Subject, SubjectStage, comparison::compare, judge::Judgement};
use crate::{
    prelude::*,
    run::tests::{Given, done},
};

fn printed(json: Value) -> Outcome {
    Outcome::Done(Output { stdout: json.to_string(), stderr: String::new() })
}

fn vector(series: &[(&str, &str)]) -> Outcome {
    let result = series.iter().map(|(host, value)| json!({"metric": {"host": host}, "value": [1.5, value]}));
    printed(json!({"status": "success", "data": {"resultType": "vector", "result": Vec::from_iter(result)}}))
}

/// The judgement of a guard, when a is updated and warm, b has just come back, and c is untouched.
fn judged(guard: &str, outcome: Outcome) -> (GuardVerdict, String) {
    let text =
        format!("{{kind: rolling-update, members: [a, b, c], each: [{{run: x}}], guards: {{g: {guard}}}}}");
    let submission = Given::submission(&text);
    let Body::InPlace(update) = &submission.definition.body else { unreachable!() };
    let now = Time::default() + Period::seconds(120);
    let updated = |since| SubjectStage::Updated { since, is_in_wave: true };
    let stages = [updated(Time::default()), updated(now), SubjectStage::Untouched];
    let members = update.members.fixed_members().unwrap();
    let subjects = || members.iter().zip(stages).map(|(member, stage)| Subject { member, stage }).collect();
    let run = RunFacts::new(&submission, "", now);
    let scope = Scope::new(&run, &submission.definition.params);
    let Judgement { verdict, finding } = update.rollout.guards[0].judge(scope, false, &subjects, &outcome);
    (verdict, finding.cause)
}

#[track_caller]
fn assert_verdict(guard: &str, outcome: Outcome, verdict: GuardVerdict, words: &str) {
    let (found, cause) = judged(guard, outcome);
    assert!(found == verdict && cause.contains(words), "{found:?}: {cause}");
}

const BY_MEMBER: &str = "{prometheus: {url: 'http://p', query: q, member_label: host}, min: 0, max: 0.5}";
const WHOLE: &str = "{prometheus: {url: 'http://p', query: q}, max: 0.5}";

#[test]
fn only_members_that_are_updated_and_warm_are_judged() {
    use GuardVerdict::*;
    assert_verdict(BY_MEMBER, vector(&[("a", "0.5"), ("b", "9"), ("c", "9")]), Good, "a is 0.5");
    assert_verdict(BY_MEMBER, vector(&[("a", "0.51234")]), Bad, "a is 0.5123, above the max of 0.5");
    assert_verdict(BY_MEMBER, vector(&[("a:9100", "-1")]), Bad, "a is -1, below the min of 0");
    assert_verdict(BY_MEMBER, vector(&[("a", "+Inf")]), Bad, "above the max");
    assert_verdict(BY_MEMBER, vector(&[("a", "0"), ("a", "1")]), Bad, r#"{host="a"} is 1"#);
    assert_verdict(WHOLE, vector(&[("a", "0"), ("c", "9"), ("d", "NaN")]), Bad, r#"{host="c"} is 9"#);
}

#[test]
fn whatever_does_not_show_a_value_is_no_data() {
    let scalar = |value: &str| printed(json!({"data": {"resultType": "scalar", "result": [1, value]}}));
    let dead = json!({"metric": {"__name__": "up", "host": "a"}, "value": [1, "0"]});
    let dead = printed(json!({"data": {"resultType": "vector", "result": [dead]}}));
    let partial =
        json!({"warnings": ["a store is down"], "data": {"resultType": "scalar", "result": [1, "0"]}});
    let refused = Output { stdout: r#"{"error": "parse error"}"#.into(), stderr: String::new() };
    for (guard, outcome, words) in [
        (WHOLE, vector(&[]), "empty"),
        (WHOLE, scalar("NaN"), "no current value"),
        (WHOLE, printed(partial), "may be incomplete: a store is down"),
        (WHOLE, printed(json!("<html>")), "not the result of a query"),
        (
            WHOLE,
            Outcome::Failed { error: "HTTP status 400".into(), code: Some(400), output: refused },
            "400: parse error",
        ),
        (
            WHOLE,
            Outcome::failed("GET http://p/api/v1/query?query=q: refused"),
            "GET http://p/api/v1/query: refused",
        ),
        (BY_MEMBER, vector(&[("c", "0")]), "no current value for a"),
        (BY_MEMBER, vector(&[("a", "NaN")]), "no current value for a"),
        (BY_MEMBER, vector(&[("x", "0")]), "no series has a label `host` that names a member"),
        (BY_MEMBER, Outcome::Many(vec![vector(&[("a", "0")]), dead]), "a, whose target"),
        (
            BY_MEMBER,
            Outcome::Many(vec![vector(&[("a", "0")]), Outcome::failed("HTTP status 503")]),
            "`up` cannot be read",
        ),
        ("{ssh: x, host: h}", Outcome::failed("ssh: no route"), "no route"),
        (
            "{run: x}",
            Outcome::Failed { error: "exit status 127".into(), code: Some(127), output: Output::default() },
            "127",
        ),
        ("{http: 'http://h', assert: response.json.ok}", Outcome::failed("refused"), "refused"),
        ("{alertmanager: {url: 'http://a'}}", printed(json!({})), "not a list of alerts"),
    ] {
        assert_verdict(guard, outcome, GuardVerdict::NoData, words);
    }
    assert_verdict(WHOLE, scalar("0.1"), GuardVerdict::Good, "the value is 0.1");
    assert_verdict("{tcp: 'h:1'}", Outcome::failed("refused"), GuardVerdict::Bad, "refused");
}

#[test]
fn an_alert_is_bad_if_it_has_every_label() {
    let guard = "{alertmanager: {url: 'http://a', match: {service: web, env: prod}}}";
    let alert = |env| json!({"labels": {"alertname": "Slow", "service": "web", "env": env, "host": "c"}});
    assert_verdict(guard, printed(json!([alert("test")])), GuardVerdict::Good, "no alert");
    assert_verdict(
        guard,
        printed(json!([alert("prod")])),
        GuardVerdict::Bad,
        r#"firing: Slow{env="prod", host="c""#,
    );
}

#[test]
fn a_wave_is_worse_only_beyond_both_the_margin_and_chance() {
    let rest = |spread: f64| Vec::from_iter((0..10).map(|n| 0.7 + if n % 2 == 0 { spread } else { -spread }));
    let is_worse = |ratio: f64, spread, higher_is_better| {
        compare(&[0.7 + ratio.ln()], &rest(spread), 0.2, higher_is_better).is_worse
    };
    assert_eq!([1.19, 1.21, 0.5].map(|ratio| is_worse(ratio, 0.0, false)), [false, true, false]);
    assert_eq!([0.81, 0.79, 2.0].map(|ratio| is_worse(ratio, 0.0, true)), [false, true, false]);
    // The standard error is 0.1106, so four of them are a ratio of 1.556.
    assert_eq!([1.55, 1.56].map(|ratio| is_worse(ratio, 0.1, false)), [false, true]);
}

fn bad() -> Outcome {
    Outcome::Failed { error: "exit status 1".into(), code: Some(1), output: Output::default() }
}

fn blind() -> Outcome {
    Outcome::failed("it could not start")
}

/// A run whose first member has been updated, and bakes for three minutes.
fn baking(rest: &str) -> Given {
    let mut run = Given::definition(&format!(
        "{{kind: rolling-update, members: [a, b, c], each: [{{name: patch, run: x, undo: y}}], guards: {{g: {{run: z}}}},
          budget: {{max_unavailable: 3, waves: [1], bake: 3m{rest}}}"
    ));
    assert_eq!(run.start(), ["listing_read", "guard_polling"]);
    assert_eq!(
        run.outcome("guard g", done()),
        ["guard_good", "guard_polling", "a member_started", "a patch step_started"]
    );
    assert_eq!(run.outcome("a patch", done())[2..], ["wave_baking", "wave_counting"]);
    run
}

/// Lets so many minutes of a bake pass, and returns what the last one leads to.
fn bake(run: &mut Given, minutes: usize) -> Vec<String> {
    for _ in 1..minutes {
        assert_eq!(run.timer("bake"), ["wave_counted", "wave_counting"]);
    }
    run.timer("bake")
}

const CONFIRMING: [&str; 3] = ["wave_counted", "guard_dropped", "guard_polling"];

#[test]
fn a_wave_ends_on_a_poll_that_follows_its_bake_and_so_does_the_last() {
    let mut run = baking("}");
    assert_eq!(run.outcome("guard g", done()), [""; 0]);
    assert_eq!(bake(&mut run, 3), CONFIRMING);
    assert_eq!(
        run.outcome("guard g", done())[2..5],
        ["wave_passed", "b member_started", "b patch step_started"]
    );
    run.outcome("b patch", done());
    assert_eq!(run.outcome("c patch", done())[2..], ["wave_baking", "wave_counting"]);
    assert_eq!(bake(&mut run, 3), CONFIRMING);
    assert!(run.holds_lock());
    assert_eq!(run.outcome("guard g", done())[2..], ["wave_passed", "guard_stopped", "run_succeeded"]);
}

#[test]
fn bad_polls_add_up_over_a_wave_although_good_ones_come_between() {
    let mut run = baking("}, on_failure: rollback");
    assert_eq!(run.outcome("guard g", bad()), ["guard_bad", "guard_polling"]);
    assert_eq!(run.outcome("guard g", done()), ["guard_good", "guard_polling"]);
    let events = run.outcome("guard g", bad());
    assert_eq!(events[..3], ["guard_bad", "guard_tripped", "run_rolling_back"]);
    assert_eq!(events.last().unwrap(), "a patch undo_started");
    assert_eq!(run.open_at("guard g"), None);
}

#[test]
fn a_good_value_is_recorded_only_as_it_climbs_towards_its_bound() {
    let text = format!("{{kind: rolling-update, members: [a], each: [{{run: x}}], guards: {{g: {WHOLE}}}}}");
    let mut run = Given::definition(&text);
    run.start();
    let is_recorded =
        |value| run.outcome("guard g", vector(&[("a", value)])).contains(&"guard_good".to_owned());
    assert_eq!(["0.1", "0.14", "0.2", "0.01", "0.4"].map(is_recorded), [true, false, true, false, true]);
}

#[test]
fn a_bake_counts_neither_a_crash_nor_a_time_without_data() {
    let mut run = baking("}");
    run.timer("bake");
    assert_eq!(run.start(), ["wave_counted", "guard_dropped", "guard_polling"]);
    assert_eq!(run.outcome("guard g", done()), ["guard_good", "guard_polling", "wave_counting"]);
    assert_eq!(bake(&mut run, 2), CONFIRMING);
    // The data may have been missing for an interval and a poll's timeout, which are baked again.
    assert_eq!(run.outcome("guard g", blind()), ["guard_no_data", "wave_counted", "guard_polling"]);
    assert_eq!(run.open_at("bake"), None);
    assert_eq!(run.outcome("guard g", done()), ["guard_good", "guard_polling", "wave_counting"]);
    assert_eq!(run.open_at("bake"), Some(&Intent::Timer("2030-01-01T12:03:30Z".parse().unwrap())));
}

#[test]
fn a_bake_goes_on_even_if_every_other_poll_has_no_data() {
    let mut run = baking("}");
    for _ in 0..6 {
        run.wait(15);
        run.outcome("guard g", blind());
        run.wait(15);
        run.outcome("guard g", done());
    }
    // Six spells of 15 seconds with data have counted half each, so 15 seconds of the first minute are left.
    assert_eq!(run.open_at("bake"), Some(&Intent::Timer("2030-01-01T12:03:15Z".parse().unwrap())));
}

#[test]
fn a_member_that_failed_fills_no_wave() {
    let mut run = Given::definition(
        "{kind: rolling-update, members: [a, b, c, d, e], each: [{name: patch, run: x}], budget: {max_unavailable: 5, waves: [1, 2]}}",
    );
    run.start();
    run.outcome("a patch", bad());
    assert_eq!(run.answer(Verb::Skip).last().unwrap(), "b patch step_started");
    let started = |lines: Vec<String>| lines.iter().filter(|line| line.ends_with("member_started")).count();
    assert_eq!(started(run.outcome("b patch", done())), 1);
    assert_eq!(started(run.outcome("c patch", done())), 2);
}

#[test]
fn a_last_wave_that_only_has_tolerated_failures_is_watched_too() {
    let mut run = baking(", max_failures: 2}");
    bake(&mut run, 3);
    run.outcome("guard g", done());
    run.outcome("b patch", bad());
    assert_eq!(run.outcome("c patch", bad())[2..], ["wave_baking", "wave_counting"]);
}

#[test]
fn a_member_that_was_not_disrupted_only_goes_on_once_the_guards_are_good() {
    let mut run = Given::definition(
        "{kind: rolling-update, members: [a], each: [{name: ask, approve: go}, {name: patch, run: x}], guards: {g: {run: z}}}",
    );
    run.start();
    run.outcome("guard g", done());
    assert_eq!(run.answer(Verb::Approve), ["a ask step_approved", "guard_dropped", "guard_polling"]);
    assert_eq!(run.outcome("guard g", blind()), ["guard_no_data", "guard_polling"]);
    assert_eq!(run.outcome("guard g", done()).last().unwrap(), "a patch step_started");
}

#[test]
fn a_workflows_guard_neither_holds_up_nor_interrupts_a_childs_rollback() {
    let child = "{kind: rolling-update, on_failure: rollback, members: [a, b], each: [{name: patch, run: x, undo: y}]}";
    let mut run = Given::definition(&format!(
        "{{kind: workflow, guards: {{g: {{run: z}}}}, steps: [{{name: roll, use: {child}}}]}}"
    ));
    run.start();
    run.outcome("guard g", done());
    run.outcome("a roll/patch", done());
    run.outcome("guard g", bad());
    assert!(run.outcome("b roll/patch", bad()).contains(&"a roll/patch undo_started".into()));
    assert_eq!(run.open_at("guard g"), None);
}

const SILENCE: &str = "{name: mute, silence: {alertmanager: 'http://a', match: {service: web}}, retry: 1}";

#[test]
fn the_last_poll_follows_the_end_of_a_silence() {
    let guarded = |kind: &str| {
        let mut run = Given::definition(&format!("{{guards: {{g: {{run: z}}}}, {kind}}}"));
        run.start();
        run.outcome("guard g", done());
        run
    };
    let mut run = guarded(&format!("kind: workflow, steps: [{SILENCE}, {{name: patch, run: x}}]"));
    run.outcome("mute", done());
    run.outcome("patch", done());
    run.outcome("guard g", done());
    assert_eq!(run.outcome("mute", done()), ["mute release_succeeded", "guard_polling"]);

    let mut run = guarded(&format!(
        "kind: rolling-update, members: [a], around: [{SILENCE}], each: [{{name: patch, run: x}}]"
    ));
    run.outcome("around/mute", done());
    assert_eq!(run.outcome("a patch", done())[2..], ["around/mute release_started"]);
    assert_eq!(run.outcome("around/mute", done())[1..], ["guard_dropped", "guard_polling"]);
    assert_eq!(run.outcome("guard g", bad()), ["guard_bad", "guard_polling"]);
}

/// A run whose only member has been patched, and whose silence is being released.
fn unsilencing() -> Given {
    let mut run = Given::definition(&format!(
        "{{kind: rolling-update, members: [a], each: [{SILENCE}, {{name: patch, run: x, undo: y}}]}}"
    ));
    run.start();
    run.outcome("a mute", done());
    assert_eq!(run.outcome("a patch", done())[1..], ["a mute release_started"]);
    run
}

#[test]
fn a_silence_that_cannot_be_ended_is_waited_out_except_by_a_rollback() {
    let mut run = unsilencing();
    for _ in 0..17 {
        assert_eq!(run.outcome("a mute", blind()), ["a mute release_failed", "a mute release_delayed"]);
        run.timer("a mute");
    }
    assert_eq!(run.outcome("a mute", blind())[..2], ["a mute release_skipped", "a member_succeeded"]);

    run.signal(crate::run::Signal::Rollback { ignore_windows: false, plan: None });
    assert_eq!(run.outcome("a mute", blind()), ["a mute redo_skipped", "a patch undo_started"]);
    run.outcome("a patch", done());
    for _ in 0..2 {
        run.outcome("a mute", blind());
        run.timer("a mute");
    }
    assert_eq!(run.outcome("a mute", blind())[..2], ["a mute release_skipped", "a member_rolled_back"]);
}

#[test]
fn a_rollback_does_not_wait_for_the_bad_releases_alerts_to_resolve() {
    let mut run = unsilencing();
    let halting = run.signal(crate::run::Signal::Rollback { ignore_windows: false, plan: None });
    assert_eq!(halting.last().unwrap(), "a mute release_stopping");
    let stopped = Outcome::Stopped(Output::default());
    assert_eq!(run.outcome("a mute", stopped), ["a mute release_requested", "a mute release_started"]);
    assert_eq!(run.outcome("a mute", done()).last().unwrap(), "a mute redo_started");
}

#[test]
fn a_member_that_is_only_silenced_waits_for_the_guards_too() {
    let mut run = Given::definition(&format!(
        "{{kind: rolling-update, members: [a], each: [{SILENCE}, {{name: ask, approve: go}}, {{name: patch, run: x}}], guards: {{g: {{run: z}}}}}}"
    ));
    run.start();
    run.outcome("guard g", done());
    run.outcome("a mute", done());
    run.answer(Verb::Approve);
    assert_eq!(run.outcome("guard g", bad()), ["guard_bad", "guard_polling"]);
}

#[test]
fn a_silence_around_ends_before_a_person_is_asked_about_a_wave_or_a_parents_trip() {
    let roll = |budget: &str| {
        format!(
            "{{kind: rolling-update, members: [a, b], around: [{SILENCE}], each: [{{name: patch, run: x}}], budget: {{{budget}}}}}"
        )
    };
    let mut run = Given::definition(&roll("waves: [1], approve_after_wave: true"));
    run.start();
    run.outcome("around/mute", done());
    assert_eq!(run.outcome("a patch", done())[2..], ["around/mute release_started"]);
    assert_eq!(run.outcome("around/mute", done()).last().unwrap(), "wave_waiting");

    let mut run = Given::definition(&format!(
        "{{kind: workflow, guards: {{g: {{run: z, failures: 1}}}}, steps: [{{name: roll, use: {}}}]}}",
        roll("")
    ));
    run.start();
    run.outcome("guard g", done());
    run.outcome("roll/around/mute", done());
    assert_eq!(run.outcome("guard g", bad()), ["guard_bad", "guard_tripped"]);
    assert_eq!(run.outcome("a roll/patch", done()).last().unwrap(), "roll/around/mute release_started");
}

#[test]
fn a_retry_after_a_trip_bakes_from_the_start() {
    let mut run = baking("}");
    run.timer("bake");
    run.outcome("guard g", bad());
    assert_eq!(run.outcome("guard g", bad()), ["guard_bad", "guard_tripped", "wave_counted"]);
    assert_eq!(run.answer(Verb::Retry), ["guard_retried", "guard_polling", "wave_baking"]);
    run.outcome("guard g", done());
    assert_eq!(bake(&mut run, 3), CONFIRMING);
}

#[test]
fn the_question_follows_the_bake() {
    let mut run = baking(", approve_after_wave: true}");
    bake(&mut run, 3);
    assert_eq!(run.outcome("guard g", done())[2..], ["wave_passed", "wave_waiting"]);
    assert_eq!(run.answer(Verb::Approve), ["wave_approved", "guard_dropped", "guard_polling"]);
    assert_eq!(run.outcome("guard g", done())[2], "b member_started");
}
