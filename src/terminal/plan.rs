//! What a run, or a rollback, would do.

use rollbook_workflows::{
    kinds::{
        group::PlannedGroup, instance_group::InstanceGroupPlan, node_group::NodeGroupPlan, sync::SyncPlan,
    },
    rollout::PlannedRollout,
    run::{Plan, PlannedStep, RollbackPlan},
};

use super::{columns, harmless, lines, section};

pub fn render(plan: &Plan) -> String {
    let step = |step: &PlannedStep| {
        let notes = [
            step.for_each_member.then(|| "for each member".to_owned()),
            step.takes_hold.then(|| "takes a hold".to_owned()),
            (!step.needs.is_empty()).then(|| format!("after {}", step.needs.join(", "))),
            step.condition.as_ref().map(|condition| format!("if {condition}")),
        ];
        [step.name.clone(), step.action.clone(), notes.into_iter().flatten().collect::<Vec<_>>().join("; ")]
    };
    let blockers = if plan.blockers.is_empty() { "  none\n".into() } else { lines(&plan.blockers) };
    let zone = plan.time_zone.unwrap_or_default();
    let times = plan.times.iter().map(|time| time.with_timezone(&zone).format("%a %F %T %:z").to_string());
    [
        format!("{} {}\n", plan.kind, harmless(&plan.name)),
        section(&format!("Next runs, in {zone}"), lines(times)),
        plan.kinds.instance_groups.iter().map(instance_group).collect(),
        plan.rollouts.iter().map(rollout).collect(),
        plan.kinds.node_groups.iter().map(node_group).collect(),
        plan.kinds.groups.iter().map(group).collect(),
        plan.kinds.syncs.iter().map(sync).collect(),
        section("Plugins", lines(&plan.plugins)),
        section("Steps", columns("  ", plan.steps.iter().map(step))),
        section("Cannot be undone", lines(&plan.irreversible)),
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
            rollout.down.get(id).map(|cause| format!("down: {cause}")),
        ];
        [(position + 1).to_string(), id.clone(), notes.into_iter().flatten().collect::<Vec<_>>().join("; ")]
    });
    let budget = format!(
        "  members {size}, max_unavailable {}, canary {}, max_failures {}\n",
        limits.max_unavailable, limits.canary, limits.max_failures
    );
    let step = rollout.rollout.as_ref().map(|step| format!(", in step {step}")).unwrap_or_default();
    section(&format!("Fleet {}{step}", harmless(&rollout.fleet)), budget + &columns("  ", rows))
}

/// One row for each id, after what becomes of it.
fn fates(fates: &[(&str, &[String])]) -> String {
    columns("  ", fates.iter().flat_map(|(fate, ids)| ids.iter().map(|id| [(*fate).to_owned(), id.clone()])))
}

fn group(PlannedGroup { name, size, hash, limits, difference, unaccounted, .. }: &PlannedGroup) -> String {
    let budget = format!(
        "  size {size}, hash {hash}, max_unavailable {}, max_surge {}, canary {}, max_failures {}\n",
        limits.max_unavailable, limits.max_surge, limits.canary, limits.max_failures
    );
    let new: Vec<String> =
        difference.create.iter().map(|id| id.clone().unwrap_or_else(|| "(a new instance)".into())).collect();
    let rows = fates(&[
        ("adopt", &difference.adopt),
        ("create", &new),
        ("remove", &difference.remove),
        ("replace", &difference.replace),
        ("replace if it stays unhealthy", &difference.unhealthy),
        ("spare, as it runs this engine", difference.spared.as_slice()),
    ]);
    let rows = if rows.trim().is_empty() { "  nothing to do\n".into() } else { rows };
    section(&format!("Group {}", harmless(name)), budget + &rows)
        + &section("No run accounts for", lines(unaccounted))
}

fn node_group(NodeGroupPlan { status, changes }: &NodeGroupPlan) -> String {
    super::status::node_group(status) + &section("Changes in the cluster", lines(changes))
}

fn instance_group(InstanceGroupPlan { status, origins, warnings }: &InstanceGroupPlan) -> String {
    let origins: Vec<String> = origins.iter().map(ToString::to_string).collect();
    super::status::instance_group(status)
        + &section("Values", lines(&origins))
        + &section("Warnings", lines(warnings))
}

fn sync(SyncPlan { name, add, remove, in_step, unaccounted }: &SyncPlan) -> String {
    let rows = fates(&[("add", add), ("remove", remove), ("leave, as it is not this sync's", unaccounted)]);
    section(&format!("Sync {}", harmless(name)), format!("  {in_step} in step\n{rows}"))
}

pub fn destruction(plan: &Plan) -> String {
    let doomed = plan
        .kinds
        .groups
        .iter()
        .map(|group| &group.difference.remove)
        .chain(plan.kinds.node_groups.iter().map(|group| &group.changes))
        .chain(plan.kinds.instance_groups.iter().map(|group| &group.status.changes));
    let text = section("Is destroyed", doomed.map(lines).collect())
        + &section(
            "Is removed from the target",
            plan.kinds.syncs.iter().map(|sync| lines(&sync.remove)).collect(),
        )
        + &section(
            "Left out",
            plan.kinds.instance_groups.iter().map(|group| lines(&group.status.left_out)).collect(),
        )
        + &section("Blockers", lines(&plan.blockers));
    if text.is_empty() { "It owns nothing.".into() } else { text.trim_start().into() }
}

pub fn rollback(plan: &RollbackPlan) -> String {
    let rows = |is_undone: bool| {
        let steps = plan.steps.iter().filter(|step| step.stays.is_none() == is_undone);
        columns(
            "  ",
            steps.map(|step| {
                let name = step
                    .member
                    .as_ref()
                    .map_or(step.step.clone(), |member| format!("{member} {}", step.step));
                [name, step.stays.clone().unwrap_or_default()]
            }),
        )
    };
    let text = section("Is undone, in this order", rows(true)) + &section("Stays as it is", rows(false));
    if text.is_empty() { "The run has changed nothing.".into() } else { text.trim_start().into() }
}
