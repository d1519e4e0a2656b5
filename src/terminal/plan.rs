//! What a run, or a rollback, would do.

use rollbook_workflows::{
    guards::PlannedGuard,
    rollout::{PlannedRollout, PlannedWaves},
    run::Reversal,
};

use super::{columns, join_present, kinds, lines, member_step, sanitize, section};
use crate::prelude::*;

pub fn render(plan: &Plan) -> String {
    let step = |step: &PlannedStep| {
        let notes = [
            step.for_each_member.then(|| "for each member".to_owned()),
            step.takes_hold.then(|| "takes a hold".to_owned()),
            (!step.needs.is_empty()).then(|| format!("after {}", step.needs.join(", "))),
            step.condition.as_ref().map(|condition| format!("if {condition}")),
        ];
        [step.name.clone(), step.action.clone(), join_present(notes, "; ")]
    };
    let guard = |guard: &PlannedGuard| [guard.name.clone(), guard.verdict.to_string(), guard.note.clone()];
    let blockers = if plan.blockers.is_empty() { "  none\n".into() } else { lines(&plan.blockers) };
    let zone = plan.time_zone.clone().unwrap_or_default();
    let times = plan.times.iter().map(|time| zone.local(*time).format("%a %F %T %:z").to_string());
    [
        format!("{} {}\n", plan.kind, sanitize(&plan.name)),
        section(&format!("Next runs, in {zone}"), lines(times)),
        kinds::plan(&plan.kinds, plan.rollouts.iter().map(rollout).collect()),
        section("Guards, as they are now", columns("  ", plan.guards.iter().map(guard))),
        section("Standing budgets", lines(&plan.standing_budgets)),
        section("Plugins", lines(&plan.plugins)),
        section("Steps", columns("  ", plan.steps.iter().map(step))),
        section("Cannot be undone", lines(&plan.irreversible)),
        section("Warnings", lines(&plan.warnings)),
        section("Blockers", blockers),
    ]
    .concat()
}

/// The line for a rollout's waves, if it has any.
pub(super) fn waves(PlannedWaves { sizes, least_seconds }: &PlannedWaves) -> String {
    let least = (*least_seconds > 0)
        .then(|| format!("; warm-ups and bakes take at least {}", Period::seconds(*least_seconds)));
    match &Vec::from_iter(sizes.iter().map(usize::to_string))[..] {
        [] => String::new(),
        [_] => format!("  one wave{}\n", least.unwrap_or_default()),
        [first @ .., last] => {
            format!("  waves of {} and {last} members{}\n", first.join(", "), least.unwrap_or_default())
        }
    }
}

fn rollout(rollout: &PlannedRollout) -> String {
    let sizes = if rollout.waves.sizes.len() > 1 { &rollout.waves.sizes[..] } else { &[] };
    let mut wave_numbers =
        sizes.iter().zip(1..).flat_map(|(size, number)| std::iter::repeat_n(number, *size));
    let (limits, size) = (rollout.limits, rollout.order.len());
    let last: std::collections::HashSet<&String> = rollout.last.iter().collect();
    let rows = rollout.order.iter().enumerate().map(|(position, id)| {
        let notes = [
            wave_numbers.next().map(|number: usize| format!("wave {number}")),
            (position < limits.canary).then(|| "canary".to_owned()),
            last.contains(id).then(|| "last".to_owned()),
            rollout.out.contains(id).then(|| "out".to_owned()),
            rollout.down.get(id).map(|cause| format!("down: {cause}")),
        ];
        let address = rollout.addresses.get(id).filter(|address| *address != id).cloned();
        [
            (position + 1).to_string(),
            id.clone(),
            join_present([address, Some(join_present(notes, "; "))], "  "),
        ]
    });
    let budget = format!(
        "  members {size}, max_unavailable {}, canary {}, max_failures {}\n",
        limits.max_unavailable, limits.canary, limits.max_failures
    );
    let of_selection = rollout.max_unavailable_selected.map(|count| {
        format!("  of the selected members, {count} may be out at once: the percentage applies to them too\n")
    });
    let step = rollout.rollout.as_ref().map(|step| format!(", in step {step}")).unwrap_or_default();
    section(
        &format!("Fleet {}{step}", sanitize(&rollout.fleet)),
        budget + &of_selection.unwrap_or_default() + &waves(&rollout.waves) + &columns("  ", rows),
    )
}

pub fn destruction(plan: &Plan) -> String {
    let text = kinds::destruction(&plan.kinds)
        + &section("Warnings", lines(&plan.warnings))
        + &section("Blockers", lines(&plan.blockers));
    if text.is_empty() {
        "It owns nothing, so there is nothing to destroy.".into()
    } else {
        text.trim_start().into()
    }
}

/// The row for one step of a rollback: the step, and why it stays if it cannot be undone.
pub fn reversal(Reversal { member, step, stays, .. }: &Reversal) -> [String; 2] {
    [member_step(member, step), stays.clone().unwrap_or_default()]
}

pub fn rollback(plan: &RollbackPlan) -> String {
    let rows = |is_undone: bool| {
        columns("  ", plan.steps.iter().filter(|step| step.stays.is_none() == is_undone).map(reversal))
    };
    let text =
        section("Will be undone, in this order", rows(true)) + &section("Will not be undone", rows(false));
    if text.is_empty() { "The run has changed nothing.".into() } else { text.trim_start().into() }
}
