//! What a rehearsal found.

use rollbook_simulator::{BadRelease, ChaosRuns, FailureOutlook, Place, Rehearsal};

use super::{columns, join_present, lines, sanitize, section};
use crate::prelude::*;

/// The most names shown in one line. The JSON has them all.
const SHOWN: usize = 8;

fn some_of<T: AsRef<str>>(names: &[T], between: &str) -> String {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match names.split_last() {
        Some((last, _)) if names.len() > SHOWN => {
            format!("{}{between}…{between}{last} ({} in all)", names[..SHOWN - 2].join(between), names.len())
        }
        _ => names.join(between),
    }
}

pub fn render(found: &Rehearsal) -> String {
    let failures =
        found.failures.iter().map(|failure| [failure.place.step.clone(), failure_outlook(failure)]);
    let asking: Vec<&String> =
        found.power_cuts.iter().filter(|cut| cut.needs_person).map(|cut| &cut.step).collect();
    let power_cut = match &asking[..] {
        _ if found.power_cuts.is_empty() => String::new(),
        [] => "  No step needs a person.\n".into(),
        _ => format!("  A person must say whether these were done: {}\n", sanitize(&some_of(&asking, ", "))),
    };
    [
        format!("Rehearsal of {} {}. Nothing real was touched.\n\n", found.kind, sanitize(&found.name)),
        columns("  ", outline(found).into_iter().filter(|[_, text]| !text.is_empty())),
        section("Goes wrong even without a fault", lines(&found.problems)),
        section(
            "If the release is bad, and passes `health`",
            lines(found.bad_release.as_ref().map(bad_release)),
        ),
        section("If a step fails", columns("  ", failures)),
        section("If the power fails during a step", power_cut),
        section("Under random crashes and failures", storms(&found.storms, found.seed)),
        section("Assumed", lines(&found.assumptions)),
    ]
    .concat()
}

fn outline(found: &Rehearsal) -> Vec<[String; 2]> {
    let steps = |is_skipped| {
        let steps = found.steps.iter().filter(|step| step.is_skipped == is_skipped);
        steps.map(|step| &step.name).collect::<Vec<_>>()
    };
    let down = found.fleets.iter().map(|fleet| {
        let extra = (fleet.most_extra > 0).then(|| format!(", and {} extra", fleet.most_extra));
        let name = (found.fleets.len() > 1).then(|| format!(" in {}", fleet.name));
        format!("{} at once{}{}", fleet.most_down, name.unwrap_or_default(), extra.unwrap_or_default())
    });
    let basis = match found.earlier_runs {
        0 => "on assumed times".into(),
        1 => "based on 1 earlier run".into(),
        runs => format!("based on {runs} earlier runs"),
    };
    let windows = (found.window_wait.as_millis() > 0)
        .then(|| format!("; {} of that waiting for windows", found.window_wait.rounded()));
    let rows = [
        ("Steps", some_of(&steps(false), " → ")),
        ("Skipped", some_of(&steps(true), ", ")),
        ("Members", some_of(&found.order, " → ")),
        ("Most down", some_of(&down.collect::<Vec<_>>(), "; ")),
        ("Takes", format!("about {}, {basis}{}", found.duration.rounded(), windows.unwrap_or_default())),
    ];
    let approvals = found.approvals.iter().map(|question| ("Waits while", question.clone()));
    rows.into_iter().chain(approvals).map(|(name, text)| [name.to_owned(), text]).collect()
}

fn bad_release(BadRelease { reached, of, stopped_by }: &BadRelease) -> String {
    match stopped_by {
        Some(guard) => format!("It reaches {reached} of {of} members before guard {guard} stops it."),
        None => format!("It reaches {reached} of {of} members, and no guard stops it."),
    }
}

fn failure_outlook(failure: &FailureOutlook) -> String {
    let places = |places: &[Place]| {
        let name = |place: &Place| match &place.member {
            Some(member) if place.member != failure.place.member => format!("{} on {member}", place.step),
            _ => place.step.clone(),
        };
        some_of(&places.iter().map(name).collect::<Vec<_>>(), ", ")
    };
    let course = match failure.state {
        State::Waiting | State::Paused => "waits for a person",
        State::RolledBack => "is rolled back",
        State::Succeeded => "continues to its end",
        State::Failed | State::Cancelled => "fails",
        _ => "keeps trying",
    };
    let other = if failure.place.member.is_some() { "other " } else { "" };
    let left = [
        Some(format!("the run {course}")),
        (!failure.down.is_empty()).then(|| format!("down: {}", some_of(&failure.down, ", "))),
        (!failure.holds.is_empty()).then(|| format!("still held: {}", places(&failure.holds))),
        (!failure.done.is_empty()).then(|| format!("stays done: {}", places(&failure.done))),
        (failure.others_changed > 0).then(|| format!("{other}members changed: {}", failure.others_changed)),
        (failure.extra_instances > 0).then(|| format!("extra instances: {}", failure.extra_instances)),
        (failure.extra_instances < 0).then(|| format!("missing instances: {}", -failure.extra_instances)),
    ];
    join_present(left, "; ")
}

fn storms(ChaosRuns { runs, crashes, failures, violations }: &ChaosRuns, seed: u64) -> String {
    let verdict = if violations.is_empty() { "No guarantee was broken." } else { "These went wrong:" };
    let head =
        format!("  Runs: {runs}, crashes: {crashes}, failures: {failures} (--seed {seed}). {verdict}\n");
    if *runs == 0 { String::new() } else { head + &lines(violations) }
}
