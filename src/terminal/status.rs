//! `status`, `list`, and the last word of a foreground run.

use chrono::Local;
use rollbook_engine::internal::PeriodExt;
use rollbook_engine::{Period, Time};
use rollbook_workflows::{
    kinds::{instance_group::InstanceGroupStatus, node_group::NodeGroupStatus},
    run::{MemberStatus, Progress, State, Status, StepStatus, Summary, WindDown},
};

use super::{columns, harmless, lines, section};
use crate::operations::Listed;

/// A longer list shows only the rows that need attention, and at most this many.
const ROWS_SHOWN: usize = 40;

fn age(since: Time, now: Time) -> String {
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

pub fn list(runs: &[Listed], now: Time) -> String {
    if runs.is_empty() {
        return "No runs yet.".into();
    }
    let heading = ["RUN", "KIND", "STATE", "DONE", "AGE", "WAITS FOR"].map(String::from);
    let rows = runs.iter().map(|Listed { id, summary, .. }| {
        let holding =
            (summary.holding && summary.state != State::Running).then(|| "(holds in force)".to_owned());
        let waits_for = summary.waits_for.clone().or(holding).unwrap_or_default().replace('\n', " ");
        let (state, done) = (state_in_list(summary), fraction(summary.progress));
        [
            id.to_string(),
            summary.kind.clone(),
            state,
            done,
            age(summary.created, now),
            console::truncate_str(&waits_for, 90, "…").into(),
        ]
    });
    columns("", [heading].into_iter().chain(rows))
}

fn headline(status: &Status) -> String {
    let state = console::style(status.summary.state).bold();
    let state = match status.summary.state {
        State::Succeeded if !status.is_blemished() => state.green(),
        State::Failed | State::Cancelled | State::RolledBack => state.red(),
        State::Running | State::Pending => state,
        _ => state.yellow(),
    };
    let counts = match &status.members[..] {
        [] if status.summary.kind != "workflow" => String::new(),
        [] => format!(": {} steps", fraction(status.summary.progress)),
        members => format!(": members {}", census(members.iter().map(|member| member.state))),
    };
    let cause = status.cause.as_ref().map(|cause| format!("{}\n", harmless(cause))).unwrap_or_default();
    let word = status.summary.provisioning.map(|state| format!(" ({state})")).unwrap_or_default();
    let course = match status.course {
        Some(WindDown::Failing) => " (failing)",
        Some(WindDown::Cancelling) => " (cancelling)",
        Some(WindDown::RollingBack) => " (rolling back)",
        None => "",
    };
    format!("{} {state}{word}{course}{counts}\n{cause}", status.id)
}

fn census(states: impl Iterator<Item = State>) -> String {
    let mut counts: Vec<(State, usize)> = Vec::new();
    for state in states {
        match counts.iter_mut().find(|(counted, _)| *counted == state) {
            Some((_, count)) => *count += 1,
            None => counts.push((state, 1)),
        }
    }
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// Lays out all of a short list, or the notable part of a long one.
fn abridged<T>(
    items: &[T],
    is_notable: impl Fn(&T) -> bool,
    lay_out: impl FnOnce(Vec<&T>) -> String,
) -> String {
    let shown: Vec<&T> =
        items.iter().filter(|item| items.len() <= ROWS_SHOWN || is_notable(item)).take(ROWS_SHOWN).collect();
    let hidden = items.len() - shown.len();
    lay_out(shown)
        + &if hidden > 0 { format!("  {hidden} not shown; --json lists all\n") } else { String::new() }
}

fn is_notable(state: State) -> bool {
    !matches!(state, State::Pending | State::Succeeded | State::RolledBack)
}

fn waits(status: &Status, now: Time) -> String {
    let text = abridged(
        &status.waits,
        |_| true,
        |waits| {
            waits
                .iter()
                .map(|wait| {
                    let others: String =
                        wait.alternatives.iter().map(|command| format!("    or {command}\n")).collect();
                    format!("  {} (for {})\n    {}\n{others}", wait.reason, age(wait.since, now), wait.fix)
                })
                .collect()
        },
    );
    section("Waits for", harmless(&text).into())
}

fn still_changed(status: &Status) -> String {
    let text = abridged(
        &status.still_changed,
        |_| true,
        |changes| {
            columns(
                "  ",
                changes.into_iter().map(|change| {
                    let place = change
                        .member
                        .as_ref()
                        .map_or(change.step.clone(), |member| format!("{member} {}", change.step));
                    [place, change.stays.clone().unwrap_or_default()]
                }),
            )
        },
    );
    section("Still changed", text)
}

fn holds(status: &Status, now: Time) -> String {
    let text = abridged(
        &status.holds,
        |_| true,
        |holds| {
            let rows = holds.into_iter().map(|hold| {
                let name = hold
                    .member
                    .as_ref()
                    .map_or(hold.step.clone(), |member| format!("{member} {}", hold.step));
                let error = hold
                    .error
                    .as_ref()
                    .map(|error| format!("its release failed: {error}; "))
                    .unwrap_or_default();
                let fix = if status.summary.state == State::Running { "" } else { &hold.fix };
                [name, format!("for {}", age(hold.since, now)), error + fix]
            });
            columns("  ", rows)
        },
    );
    section("Holds in force", text)
}

fn members(members: &[MemberStatus], now: Time) -> String {
    let row = |member: &MemberStatus| {
        let id =
            member.rollout.as_ref().map_or(member.id.clone(), |rollout| format!("{} ({rollout})", member.id));
        let since = if member.state == State::Pending {
            String::new()
        } else {
            format!("{} ago", age(member.since, now))
        };
        [id, member.state.to_string(), since, member.note.clone().or(member.step.clone()).unwrap_or_default()]
    };
    let is_shown = |member: &MemberStatus| is_notable(member.state) || member.note.is_some();
    section("Members", abridged(members, is_shown, |members| columns("  ", members.into_iter().map(row))))
}

pub fn node_group(group: &NodeGroupStatus) -> String {
    let listed = |names: &[String]| Some(names.join(", ")).filter(|text| !text.is_empty());
    let bounds = group.min.zip(group.max).map(|(min, max)| format!("from {min} to {max}"));
    let machines =
        bounds.map(|bounds| group.instances.map_or(bounds.clone(), |count| format!("{count}, {bounds}")));
    let rows = [
        ("type", Some(format!("{:?}", group.node_type))),
        ("instance class", group.instance_class.clone()),
        ("zones", listed(&group.zones)),
        ("runtime", Some(group.runtime.clone())),
        ("Kubernetes", group.kubernetes_version.clone()),
        ("manual-rollout-id", group.manual_rollout_id.clone()),
        ("update epoch", Some(group.update_epoch.clone())),
        ("nodes", Some(format!("{}, {} ready, {} up to date", group.nodes, group.ready, group.up_to_date))),
        ("machines", machines),
        ("standby", group.standby.map(|count| count.to_string())),
        ("maxConcurrent", Some(group.max_concurrent.to_string())),
        ("approved to update", listed(&group.updating)),
        ("waiting to update", listed(&group.waiting)),
    ];
    let rows = rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    section(&format!("Node group {}", group.name), columns("  ", rows))
}

pub fn instance_group(group: &InstanceGroupStatus) -> String {
    let rows = [
        ("state", Some(group.state.to_string())),
        ("AWS", group.account.as_ref().map(ToString::to_string)),
        ("resource", group.resource.clone()),
        ("image", group.image.clone()),
    ];
    let rows = rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    section(&format!("InstanceGroup {}", harmless(&group.name)), columns("  ", rows))
        + &section("Changes", lines(&group.changes))
        + &section("Left out", lines(&group.left_out))
}

/// What a foreground command leaves on the screen: the state, and whatever needs a person.
pub fn outcome(status: &Status, now: Time) -> String {
    let is_left = |member: &&MemberStatus| matches!(member.state, State::Failed | State::Skipped);
    let left: Vec<MemberStatus> = status.members.iter().filter(is_left).cloned().collect();
    let left_out = status.kinds.instance_groups.iter().map(|group| lines(&group.left_out)).collect();
    headline(status)
        + &section("Left out", left_out)
        + &waits(status, now)
        + &members(&left, now)
        + &still_changed(status)
        + &holds(status, now)
}

pub fn render(status: &Status, now: Time) -> String {
    let summary = &status.summary;
    let created = summary.created.with_timezone(&Local).format("%F %T");
    let driver = status.driver.as_ref().map(|driver| format!(", driven by {driver}")).unwrap_or_default();
    let (kind, name, quiet) = (&summary.kind, harmless(&status.name), age(summary.updated, now));
    let about = format!("{kind} {name}, created {created}{driver}; event {} was {quiet} ago\n", status.seq);

    let step = |step: &StepStatus| {
        let detail = step.error.clone().or(step.progress.map(fraction)).unwrap_or_default();
        [step.name.clone(), step.state.to_string(), detail]
    };
    let steps = abridged(
        &status.steps,
        |step| is_notable(step.state),
        |steps| columns("  ", steps.into_iter().map(step)),
    );
    let activity = abridged(
        &status.activity,
        |_| true,
        |activity| {
            let rows = activity.into_iter().map(|work| {
                let place =
                    [&work.member, &work.step].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
                let until =
                    work.until.map(|until| format!(" until {}", until.with_timezone(&Local).format("%F %T")));
                let what = if work.what == "look" { "watching for a change" } else { &work.what };
                [[place, what.to_owned() + &until.unwrap_or_default()].join("  ").trim_start().to_owned()]
            });
            columns("  ", rows)
        },
    );
    [
        headline(status),
        about,
        status.kinds.node_groups.iter().map(node_group).collect(),
        status.kinds.instance_groups.iter().map(instance_group).collect(),
        section("Asked for, and not yet read by the run's engine", lines(&status.unread)),
        waits(status, now),
        members(&status.members, now),
        still_changed(status),
        holds(status, now),
        section(
            "Not accounted for",
            abridged(
                &status.unaccounted,
                |_| true,
                |ids| columns("  ", ids.into_iter().map(|id| [id.clone()])),
            ),
        ),
        section("Steps", steps),
        section("Under way", activity),
    ]
    .concat()
}
