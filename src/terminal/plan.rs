//! What a run, or a rollback, would do.

use rollbook_workflows::{rollout::PlannedRollout, run::Reversal};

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
    let blockers = if plan.blockers.is_empty() { "  none\n".into() } else { lines(&plan.blockers) };
    let zone = plan.time_zone.clone().unwrap_or_default();
    let times = plan.times.iter().map(|time| zone.local(*time).format("%a %F %T %:z").to_string());
    [
        format!("{} {}\n", plan.kind, sanitize(&plan.name)),
        section(&format!("Next runs, in {zone}"), lines(times)),
        kinds::plan(&plan.kinds, plan.rollouts.iter().map(rollout).collect()),
        section("Standing budgets", lines(&plan.standing_budgets)),
        section("Plugins", lines(&plan.plugins)),
        section("Steps", columns("  ", plan.steps.iter().map(step))),
        section("Cannot be undone", lines(&plan.irreversible)),
        section("Warnings", lines(&plan.warnings)),
        section("Blockers", blockers),
    ]
    .concat()
}

fn rollout(rollout: &PlannedRollout) -> String {
    let (limits, size) = (rollout.limits, rollout.order.len());
    let last: std::collections::HashSet<&String> = rollout.last.iter().collect();
    let rows = rollout.order.iter().enumerate().map(|(position, id)| {
        let notes = [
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
    let step = rollout.rollout.as_ref().map(|step| format!(", in step {step}")).unwrap_or_default();
    section(&format!("Fleet {}{step}", sanitize(&rollout.fleet)), budget + &columns("  ", rows))
}

pub fn destruction(plan: &Plan) -> String {
    let text = kinds::destruction(&plan.kinds)
        + &section("Warnings", lines(&plan.warnings))
        + &section("Blockers", lines(&plan.blockers));
    if text.is_empty() { "It owns nothing.".into() } else { text.trim_start().into() }
}

/// The row for one step of a rollback: the step, and why it stays if it cannot be undone.
pub fn reversal(Reversal { member, step, stays, .. }: &Reversal) -> [String; 2] {
    [member_step(member, step), stays.clone().unwrap_or_default()]
}

pub fn rollback(plan: &RollbackPlan) -> String {
    let rows = |is_undone: bool| {
        columns("  ", plan.steps.iter().filter(|step| step.stays.is_none() == is_undone).map(reversal))
    };
    let text = section("Is undone, in this order", rows(true)) + &section("Stays as it is", rows(false));
    if text.is_empty() { "The run has changed nothing.".into() } else { text.trim_start().into() }
}
