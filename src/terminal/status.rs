//! The output of `status` and `list`, and the summary at the end of a foreground run.

use std::collections::BTreeSet;

use rollbook_engine::Time;
use rollbook_workflows::{
    guards::{GuardStatus, GuardVerdict},
    run::{Activity, Hold, MemberStatus, Progress, StepStatus, Wait, WaveStatus, WindDown},
};

use super::{columns, join_present, kinds, lines, member_step, one_line, plan::reversal, sanitize, section};
use crate::prelude::*;

/// A longer list shows only the rows that need attention, and at most this many.
const ROWS_SHOWN: usize = 40;

pub(super) fn age(since: Time, now: Time) -> String {
    Period::seconds(Period::between(since, now).as_millis() / 1000).rounded().to_string()
}

fn fraction(Progress { done, total }: Progress) -> String {
    format!("{done}/{total}")
}

/// A run's state, with the members that have failed or were skipped.
fn state_in_list(&Summary { state, failed, skipped, .. }: &Summary) -> String {
    let counts = [(failed, "failed"), (skipped, "skipped")].into_iter().filter(|(count, _)| *count > 0);
    match counts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ") {
        counts if counts.is_empty() => state.to_string(),
        counts => format!("{state} ({counts})"),
    }
}

pub fn list(runs: &[RunSummary], now: Time) -> String {
    if runs.is_empty() {
        return "No runs yet.".into();
    }
    let heading = ["RUN", "KIND", "STATE", "DONE", "AGE", "WAITS FOR"].map(String::from);
    let rows = runs.iter().map(|RunSummary { id, summary, .. }| {
        let holding =
            (summary.holding && summary.state != State::Running).then(|| "(holds in force)".to_owned());
        let waits_for = summary.waits_for.clone().or(holding).unwrap_or_default().replace('\n', " ");
        let (state, done) = (state_in_list(summary), fraction(summary.progress));
        let waits_for = console::truncate_str(&waits_for, 90, "…").into();
        let title = summary
            .title
            .as_ref()
            .map(|title| format!("`{}`", console::truncate_str(&one_line(title), 40, "…")));
        [
            id.to_string(),
            title.unwrap_or_else(|| summary.kind.clone()),
            state,
            done,
            age(summary.created, now),
            waits_for,
        ]
    });
    columns("", [heading].into_iter().chain(rows))
}

pub fn headline(status: &Status) -> String {
    let state = console::style(status.summary.state).bold();
    let state = match status.summary.state {
        State::Succeeded if !status.needs_attention() => state.green(),
        State::Failed | State::Cancelled | State::RolledBack => state.red(),
        State::Running | State::Pending | State::InForce => state,
        _ => state.yellow(),
    };
    let counts = match &status.members[..] {
        [] if !kinds::counts_steps(&status.summary.kind) => String::new(),
        [] => format!(": {} steps", fraction(status.summary.progress)),
        members => format!(": members {}", count_states(members.iter().map(|member| member.state))),
    };
    let cause = status.cause.as_ref().map(|cause| format!("{}\n", sanitize(cause))).unwrap_or_default();
    let word = status.summary.provisioning.map(|state| format!(" ({state})")).unwrap_or_default();
    let course = match status.course {
        Some(WindDown::Failing) => " (failing)",
        Some(WindDown::Cancelling) => " (cancelling)",
        Some(WindDown::RollingBack) => " (rolling back)",
        None if status.summary.state == State::Succeeded && status.summary.failed > 0 => " (with failures)",
        None => "",
    };
    format!("{} {state}{word}{course}{counts}\n{cause}", status.id)
}

pub(super) fn count_states(states: impl Iterator<Item = State>) -> String {
    let mut counts: Vec<(State, usize)> = Vec::new();
    for state in states {
        match counts.iter_mut().find(|(counted, _)| *counted == state) {
            Some((_, count)) => *count += 1,
            None => counts.push((state, 1)),
        }
    }
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// Selects all of a short list, or the notable part of a long one. Also returns a line about the rest, if there is any.
fn abridge<T>(items: &[T], is_notable: impl Fn(&T) -> bool) -> (Vec<&T>, String) {
    let is_shown = |item: &&T| items.len() <= ROWS_SHOWN || is_notable(item);
    let shown: Vec<&T> = items.iter().filter(is_shown).take(ROWS_SHOWN).collect();
    match items.len() - shown.len() {
        0 => (shown, String::new()),
        hidden => (shown, format!("  {hidden} not shown; --json lists all\n")),
    }
}

/// An abridged list as a table.
fn table<T, const N: usize>(
    items: &[T],
    is_notable: fn(&T) -> bool,
    row: impl Fn(&T) -> [String; N],
) -> String {
    let (shown, rest) = abridge(items, is_notable);
    columns("  ", shown.into_iter().map(row)) + &rest
}

fn is_notable(state: State) -> bool {
    !matches!(state, State::Pending | State::Succeeded | State::Unchanged | State::RolledBack)
}

/// What an approver needs to know about a wait, a line each.
fn approval_facts(wait: &Wait, indent: &str) -> String {
    wait.facts().into_iter().map(|line| format!("{indent}{line}\n")).collect()
}

/// A question that is about to be approved.
pub fn question(wait: &Wait) -> String {
    sanitize(&format!("{}\n{}", wait.reason, approval_facts(wait, "  "))).into()
}

fn waits(status: &Status, now: Time) -> String {
    let text = |wait: &Wait| {
        let others: String = wait.alternatives.iter().map(|command| format!("    or {command}\n")).collect();
        let facts = approval_facts(wait, "    ");
        format!("  {} (for {})\n{facts}    {}\n{others}", wait.reason, age(wait.since, now), wait.fix)
    };
    let (shown, rest) = abridge(&status.waits, |_| true);
    section("Waits for", sanitize(&shown.into_iter().map(text).chain([rest]).collect::<String>()).into())
}

/// The extra instances, the changes and the holds that are still there.
fn in_force(status: &Status, now: Time) -> String {
    let row = |Hold { member, step, since, error, fix, .. }: &Hold| {
        let error = error.as_ref().map(|error| format!("its release failed: {error}; ")).unwrap_or_default();
        let fix = if status.summary.state == State::Running { "" } else { fix };
        [member_step(member, step), format!("for {}", age(*since, now)), error + fix]
    };
    let left_over =
        if status.summary.state.is_final() { kinds::left_over(&status.kinds) } else { String::new() };
    let holding = BTreeSet::from_iter(status.holds.iter().filter_map(|hold| hold.member.as_ref()));
    let is_kept_out = |member: &MemberStatus| member.state == State::Failed && holding.contains(&member.id);
    let caution = (status.summary.state != State::Running && status.members.iter().any(is_kept_out)).then(|| {
        format!(
            "`release` puts a failed member back as it is. To see what can be undone first: rollbook rollback {} --plan",
            status.id
        )
    });
    left_over
        + &section("Still changed", table(&status.still_changed, |_| true, reversal))
        + &section("Holds in force", table(&status.holds, |_| true, row) + &lines(caution))
}

fn activity(work: &Activity) -> [String; 1] {
    let place = join_present([work.member.clone(), work.step.clone()], " ");
    let until = work.until.map(|until| format!(" until {}", until.with_timezone(&Local).format("%F %T")));
    let what = match work.what.as_str() {
        "look" => "watching for a change",
        "survey" => "checking the members' health",
        "listing" => "listing the members",
        "permits" => "asking for permits",
        other => other,
    };
    let line = work.last_line.as_ref().map(|line| format!(": {line}")).unwrap_or_default();
    [format!("{place}  {what}{}{line}", until.unwrap_or_default()).trim_start().to_owned()]
}

/// The work that the run has begun and not ended.
fn under_way(status: &Status) -> String {
    let heading = if status.driver.is_some() { "Under way" } else { "Under way when rollbook last ran it" };
    // The renewal of silences stays open after they have ended. Those in force are listed with the holds.
    let work = Vec::from_iter(status.activity.iter().filter(|work| work.what != "silences").cloned());
    section(heading, table(&work, |_| true, activity))
}

fn members(members: &[MemberStatus], now: Time) -> String {
    let row = |member: &MemberStatus| {
        let id =
            member.rollout.as_ref().map_or(member.id.clone(), |rollout| format!("{} ({rollout})", member.id));
        let since = match member.state {
            State::Pending => String::new(),
            _ => format!("{} ago", age(member.since, now)),
        };
        [id, member.state.to_string(), since, member.note.clone().or(member.step.clone()).unwrap_or_default()]
    };
    let is_shown = |member: &MemberStatus| is_notable(member.state) || member.note.is_some();
    section("Members", table(members, is_shown, row))
}

/// The wave that an unfinished run is in, and what its guards say.
fn waves_and_guards(status: &Status, now: Time) -> String {
    let wave = status.wave.as_ref().filter(|_| !status.summary.state.is_final() && status.course.is_none());
    let wave = wave.map(|WaveStatus { number, of, bake_until, .. }| {
        let until = bake_until.map(|until| {
            format!(", which bakes until {} at the earliest", until.with_timezone(&Local).format("%F %T"))
        });
        format!("wave {number} of {of}{}\n", until.unwrap_or_default())
    });
    let end = if status.driver.is_some() { now } else { status.summary.updated };
    let row = |guard: &GuardStatus| {
        let name = join_present([guard.rollout.clone(), Some(guard.name.clone())], "/");
        [
            name,
            guard.verdict.to_string(),
            format!("for {}", age(guard.since, now.min(end))),
            guard.note.clone(),
        ]
    };
    let heading = if status.driver.is_some() { "Guards" } else { "Guards, when they were last polled" };
    wave.unwrap_or_default() + &section(heading, table(&status.guards, |_| true, row))
}

/// What a foreground command leaves on the screen: the state, and whatever needs a person.
pub fn outcome(status: &Status, now: Time) -> String {
    let is_left = |member: &&MemberStatus| matches!(member.state, State::Failed | State::Skipped);
    let left: Vec<MemberStatus> = status.members.iter().filter(is_left).cloned().collect();
    let kinds = kinds::outcome(&status.kinds);
    let is_waived = |guard: &&GuardStatus| {
        status.summary.state == State::Succeeded && guard.verdict != GuardVerdict::Good
    };
    let waived =
        status.guards.iter().filter(is_waived).map(|guard| format!("{}: {}", guard.name, guard.note));
    let waived = section("Guards that were waived, and had not recovered by the end", lines(waived));
    [headline(status), kinds, waived, waits(status, now), members(&left, now), in_force(status, now)].concat()
}

pub fn render(status: &Status, now: Time) -> String {
    let summary = &status.summary;
    let created = summary.created.with_timezone(&Local).format("%F %T");
    let driver = status.driver.as_ref().map(|driver| format!(", being run by {driver}")).unwrap_or_default();
    let (kind, name, quiet) = (&summary.kind, sanitize(&status.name), age(summary.updated, now));
    let title = summary.title.as_ref().map(|title| format!(" `{}`", one_line(title))).unwrap_or_default();
    let about =
        format!("{kind} {name}{title}, created {created}{driver}; event {} was {quiet} ago\n", status.seq);

    let step = |step: &StepStatus| {
        let detail = step.error.clone().or(step.progress.map(fraction)).unwrap_or_default();
        [step.name.clone(), step.state.to_string(), detail]
    };

    [
        headline(status),
        about,
        waves_and_guards(status, now),
        kinds::status(&status.kinds),
        section("Requested, but not yet read by a rollbook process", lines(&status.unread)),
        waits(status, now),
        members(&status.members, now),
        in_force(status, now),
        section(
            "Found, but not created by this group or sync",
            table(&status.unaccounted, |_| true, |id| [id.clone()]),
        ),
        section("Steps", table(&status.steps, |step| is_notable(step.state), step)),
        under_way(status),
    ]
    .concat()
}
