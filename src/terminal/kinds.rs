//! What each kind of run adds to a status or a plan. No other module of the terminal names a kind.
//!
//! [`KindStatuses`] and [`KindPlans`] are destructured in full, so a new field does not compile until it is shown.

use super::{columns, lines, sanitize, section};
use rollbook_workflows::kinds::{
    KindPlans, KindStatuses,
    budget::StandingBudgetStatus,
    group::{GroupStatus, PlannedGroup},
    instance_group::{InstanceGroupPlan, InstanceGroupStatus},
    node_group::{NodeGroupPlan, NodeGroupStatus},
    sync::SyncPlan,
};

/// True if the progress of this kind of run is counted in steps.
pub fn counts_steps(kind: &str) -> bool {
    kind == "workflow"
}

/// The sections for `status`. A group's instances are among the run's members.
pub fn status(
    KindStatuses { groups: _, schedule, standing_budget, node_groups, instance_groups }: &KindStatuses,
) -> String {
    let times =
        schedule.iter().map(|it| format!("starts {} at `{}`, in {}", it.starts, it.cron, it.time_zone));
    let mut text = section("Schedule", lines(times));
    text.extend(standing_budget.iter().map(budget));
    text.extend(node_groups.iter().map(node_group).chain(instance_groups.iter().map(instance_group)));
    text
}

/// What a run that has ended leaves of a surge or of a create that it cut short, as a cancel may.
pub fn left_over(KindStatuses { groups, .. }: &KindStatuses) -> String {
    let mut found = Vec::new();
    for GroupStatus { name, size, instances, unconfirmed, .. } in groups {
        if instances.len() > *size {
            found.push(format!("group {name} has {} instances, and its size is {size}", instances.len()));
        }
        found.extend(
            unconfirmed.iter().map(|key| {
                format!("group {name} may have another instance, with the tag rollbook.key={key}")
            }),
        );
    }
    if !found.is_empty() {
        found.push(
            "The group's next run finds these, and removes any that are too many: rollbook run FILE".into(),
        );
    }
    section("Instances left over", lines(found))
}

/// The sections that a foreground command prints when it exits.
pub fn outcome(
    KindStatuses { groups: _, schedule: _, standing_budget: _, node_groups: _, instance_groups }: &KindStatuses,
) -> String {
    section("Left out", lines(instance_groups.iter().flat_map(|group| &group.left_out)))
}

/// The sections for `plan`, with those of the rollouts, which are given, in their place among them.
pub fn plan(
    KindPlans { groups, node_groups, instance_groups, syncs }: &KindPlans,
    rollouts: String,
) -> String {
    let mut text = instance_groups.iter().map(instance_group_plan).collect::<String>() + &rollouts;
    text.extend(node_groups.iter().map(node_group_plan));
    text.extend(groups.iter().map(group_plan));
    text.extend(syncs.iter().map(sync_plan));
    text
}

/// The sections that `destroy` shows before it asks.
pub fn destruction(KindPlans { groups, node_groups, instance_groups, syncs }: &KindPlans) -> String {
    let mut destroyed = lines(groups.iter().flat_map(|group| &group.difference.remove));
    destroyed += &lines(node_groups.iter().flat_map(|group| &group.changes));
    destroyed += &lines(instance_groups.iter().flat_map(|group| &group.status.changes));
    section("Will be destroyed", destroyed)
        + &section("Will be removed from the target", lines(syncs.iter().flat_map(|sync| &sync.remove)))
        + &section("Left out", lines(instance_groups.iter().flat_map(|group| &group.status.left_out)))
}

/// A table of labels and values, without the rows that have no value.
fn properties<const N: usize>(rows: [(&str, Option<String>); N]) -> String {
    columns("  ", rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?])))
}

/// The names with commas between them, if there are any.
fn listed(names: &[String]) -> Option<String> {
    Some(names.join(", ")).filter(|text| !text.is_empty())
}

fn budget(budget: &StandingBudgetStatus) -> String {
    let max_per = Vec::from_iter(budget.max_per.iter().map(|(field, count)| format!("{field}: {count}")));
    let members = budget.members.as_deref().and_then(listed);
    let rows = [
        ("members", Some(members.unwrap_or_else(|| "listed when a permit is asked for".into()))),
        ("max_unavailable", budget.max_unavailable.clone()),
        ("min_available", budget.min_available.clone()),
        ("max_per", listed(&max_per)),
        ("checks", Some(listed(&budget.checks).unwrap_or_else(|| "none, so it counts only permits".into()))),
        ("to see who is out", Some("rollbook members --out".into())),
    ];
    section(&format!("Standing budget {}", sanitize(&budget.name)), properties(rows))
}

fn node_group(group: &NodeGroupStatus) -> String {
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
    section(&format!("Node group {}", group.name), properties(rows))
}

fn instance_group(group: &InstanceGroupStatus) -> String {
    let rows = [
        ("state", Some(group.state.to_string())),
        ("AWS", group.account.as_ref().map(ToString::to_string)),
        ("resource", group.resource.clone()),
        ("image", group.image.clone()),
    ];
    section(&format!("InstanceGroup {}", sanitize(&group.name)), properties(rows))
        + &section("Changes", lines(&group.changes))
        + &section("Left out", lines(&group.left_out))
}

/// One row for each id, with the action that is planned for it.
fn actions(actions: &[(&str, &[String])]) -> String {
    columns(
        "  ",
        actions.iter().flat_map(|(action, ids)| ids.iter().map(|id| [(*action).to_owned(), id.clone()])),
    )
}

fn group_plan(
    PlannedGroup { name, size, hash, limits, waves, difference, unaccounted, .. }: &PlannedGroup,
) -> String {
    let budget = format!(
        "  size {size}, hash {hash}, max_unavailable {}, max_surge {}, canary {}, max_failures {}\n",
        limits.max_unavailable, limits.max_surge, limits.canary, limits.max_failures
    );
    let new: Vec<String> =
        difference.create.iter().map(|id| id.clone().unwrap_or_else(|| "(a new instance)".into())).collect();
    let rows = actions(&[
        ("adopt", &difference.adopt),
        ("create", &new),
        ("remove", &difference.remove),
        ("replace", &difference.replace),
        ("replace if it stays unhealthy", &difference.unhealthy),
        ("keep, as rollbook is running on it", difference.spared.as_slice()),
    ]);
    let rows = if rows.trim().is_empty() { "  nothing to do\n".into() } else { rows };
    section(&format!("Group {}", sanitize(name)), budget + &super::plan::waves(waves) + &rows)
        + &section("Has the group's tag, but no run created it", lines(unaccounted))
}

fn node_group_plan(NodeGroupPlan { status, changes }: &NodeGroupPlan) -> String {
    node_group(status) + &section("Changes in the cluster", lines(changes))
}

fn instance_group_plan(InstanceGroupPlan { status, origins, warnings, .. }: &InstanceGroupPlan) -> String {
    let origins = lines(origins.iter().map(ToString::to_string));
    instance_group(status) + &section("Values", origins) + &section("Warnings", lines(warnings))
}

fn sync_plan(SyncPlan { name, add, remove, in_step, unaccounted }: &SyncPlan) -> String {
    let rows =
        actions(&[("add", add), ("remove", remove), ("keep, as this sync does not own it", unaccounted)]);
    section(&format!("Sync {}", sanitize(name)), format!("  {in_step} up to date\n{rows}"))
}
