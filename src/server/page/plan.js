// What a run, or a rollback, would do.

import { withLabels } from "./advice.js";
import { h } from "./dom.js";
import { card, names } from "./parts.js";
import { stepGraph } from "./step-graph.js";
import { budget, clock, count, nodeCensus, number, placeName } from "./words.js";

/** @param {string} text */
const aside = (text) => h("span", { class: "quiet" }, text);

/** @param {Plan["rollouts"][number]} rollout */
function rolloutCard(rollout) {
  return card(
    `Fleet ${rollout.fleet}`,
    aside(
      budget(rollout) +
        (rollout.max_unavailable_selected
          ? `; ${number(rollout.max_unavailable_selected)} of the selected members may be out at once`
          : ""),
    ),
    names("In this order", rollout.order),
    names("After all others", rollout.last),
    names("Members in each wave", (rollout.waves ?? []).map(number)),
    names("Out of service, with a permit", rollout.out ?? []),
    names(
      "Down",
      Object.entries(rollout.down).map(([id, cause]) => `${id}: ${cause}`),
      "lines",
    ),
  );
}

/** @param {Plan["groups"][number]} group */
function groupCard(group) {
  const fates = [
    names("Adopts", group.adopt),
    names(
      "Creates",
      group.create.map((id) => id ?? "a new instance"),
    ),
    names("Removes", group.remove),
    names("Replaces", group.replace),
    names("Replaces if they stay unhealthy", group.unhealthy),
  ];
  return card(
    `Group ${group.name}`,
    aside(`${count(group.size, "instance")}; ${budget(group)}`),
    fates.some(Boolean) ? fates : h("p", {}, "There is nothing to do."),
    names("Has the group's tag, but no run created it", group.unaccounted),
  );
}

/** @param {Plan["syncs"][number]} sync */
function syncCard(sync) {
  return card(
    `Sync ${sync.name}`,
    aside(`${number(sync.in_step)} up to date`),
    names("Adds", sync.add),
    names("Removes", sync.remove),
    names("Keeps, as this sync does not own them", sync.unaccounted),
  );
}

/** @param {NodeGroup} group */
export function nodeGroupCard(group) {
  return card(
    `Node group ${group.name}`,
    aside(nodeCensus(group)),
    names("Changes", group.changes ?? [], "lines"),
    names("Approved to update", group.updating),
    names("Waiting to update", group.waiting),
    names("Waiting for a person to approve their disruption", group.awaiting_disruption),
  );
}

/** @param {InstanceGroup} group */
export function instanceGroupCard({ name, state, account, resource, image, changes, left_out, warnings = [] }) {
  const facts = [state, account && `account ${account.id} in ${account.region}`, resource, image];
  return card(
    `InstanceGroup ${name}`,
    aside(facts.filter(Boolean).join(" · ")),
    names("Changes", changes, "lines"),
    names("Left out", left_out, "lines"),
    names("Warnings", warnings, "lines"),
  );
}

/** @param {Plan} plan */
export function planCards(plan) {
  const { warnings = [], guards = [] } = plan;
  const graph = stepGraph();
  graph.update(plan.steps, null);
  const verdict = plan.blockers.length ? "Something would hold it up." : "Nothing would hold it up.";
  const summary = card(
    `Plan for ${plan.kind} ${plan.name}`,
    null,
    h("p", {}, `${verdict} Planning has changed nothing.`),
    names("Blockers", plan.blockers.map(withLabels), "lines"),
    names("Warnings", warnings, "lines"),
    names(
      "Guards",
      guards.map((it) => `${it.name} is ${it.verdict.replace("-", " ")}: ${it.note}`),
      "lines",
    ),
    names("Standing budgets", plan.standing_budgets ?? []),
    names("Cannot be undone", plan.irreversible),
    names(
      "Next runs",
      (plan.times ?? []).map((time) => clock(time)),
    ),
    names("Plugins", plan.plugins),
  );
  summary.dataset.state = plan.blockers.length + warnings.length ? "waiting" : "succeeded";
  return [
    summary,
    plan.steps.length > 0 && card("Steps", null, graph.element),
    plan.instance_groups?.map(instanceGroupCard),
    plan.rollouts.map(rolloutCard),
    plan.node_groups?.map(nodeGroupCard),
    plan.groups.map(groupCard),
    plan.syncs.map(syncCard),
  ];
}

/** @param {RollbackPlan} plan */
export function rollbackLists({ steps }) {
  const [undone, staying] = [steps.filter((step) => !step.stays), steps.filter((step) => step.stays)];
  return [
    names("Will be undone, in this order", undone.map(placeName), "lines") || h("p", {}, "No step would be undone."),
    names(
      "Will not be undone",
      staying.map((step) => `${placeName(step)}: ${step.stays}`),
      "lines",
    ),
  ];
}
