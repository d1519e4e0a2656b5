// An operator's requests. Each says what it will do, takes a reason, and is sent only once confirmed.

import { get, Problem, post, runPath, Unreachable } from "../api.js";
import { notify, openDialog } from "../dialog.js";
import { fill, h, set, write } from "../dom.js";
import { alertBox, button, choice, field } from "../parts.js";
import { rollbackLists } from "../plan.js";
import { may, me } from "../session.js";

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} route
 * @property {string} effect
 * @property {"primary" | "danger"} [kind]
 * @property {object} [fields]
 * @property {"operate" | "submit"} [role] The role that it needs, where the route does not say.
 * @property {string} [obstacle] Why this person cannot do it.
 * @property {() => Content} [facts] What else to read before confirming.
 */

/** What a request is about, as the person saw it. The server refuses it if that has changed.
 * @typedef {Place & { wait?: string, waits?: string[], state?: State, destroys?: boolean }} Target
 */

/** @satisfies {Record<string, Action>} */
const ACTIONS = {
  approve: { label: "Approve", route: "approve", kind: "primary", effect: "The run goes on." },
  reject: {
    label: "Reject",
    route: "reject",
    kind: "danger",
    effect: "A rejected approval counts as a failure. If a sync asked to remove entries, they stay.",
  },
  retry: { label: "Retry", route: "retry", kind: "primary", effect: "It is tried again." },
  skip: { label: "Skip step", route: "skip", kind: "danger", effect: "The run goes on as if this step had been done." },
  waive: {
    label: "Waive guard",
    route: "skip",
    kind: "danger",
    effect:
      "The rollout goes on, and the members that are not yet updated get the change. This guard cannot stop it again until it has first recovered.",
  },
  giveUp: {
    label: "Skip member",
    route: "skip",
    kind: "danger",
    effect:
      "What runs on the member is stopped. The member is left as it is, and no longer counts against this run's budget. Its holds stay: if it is drained, it stays so until you release them.",
  },
  release: { label: "Release", route: "release", effect: "The step's release is run, which ends the hold." },
  forget: {
    label: "Mark released",
    route: "release",
    fields: { forget: true },
    effect: "Nothing is run. The history records that a person ended the hold.",
  },
  pause: {
    label: "Pause",
    route: "pause",
    effect: "What is under way finishes, and nothing new starts until the run is resumed.",
  },
  resume: { label: "Resume", route: "resume", kind: "primary", effect: "The run continues where it stopped." },
  cancel: {
    label: "Cancel run",
    route: "cancel",
    kind: "danger",
    effect:
      "The run stops for good, and nothing is undone. Its holds are released, except on members that are left changed and do not pass a health check.",
  },
  abandon: {
    label: "Cancel run",
    route: "cancel",
    kind: "danger",
    effect:
      "The rollback stops half-way. Undos that are running are killed, and members that it has not reached stay changed. To stop it gently, pause the run.",
  },
  terminate: {
    label: "Cancel run",
    route: "cancel",
    kind: "danger",
    effect:
      "All that this run owns is removed: every entry that it has added to its target goes, since its definition says to destroy them when it ends. To keep them, pause the run.",
  },
  lift: {
    label: "End",
    route: "cancel",
    kind: "danger",
    effect: "It no longer applies.",
  },
  rollback: {
    label: "Roll back",
    route: "rollback",
    kind: "danger",
    effect: "Steps are undone in reverse order, under the same holds and budget.",
  },
};

export const WAIVER = ACTIONS.waive.effect;

/** The routes that the role `run` may use, on the runs that its token has started. */
const OWN_RUN_ROUTES = ["pause", "resume", "cancel", "rollback", "retry"];

/**
 * The part of a rollback's dialog that says what it would do. The rollback is for that very list.
 * @param {import("./feed.js").Feed} feed
 */
function rollbackPart(feed) {
  let plan = "";
  const [anyHour, anyPlan] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox" })];
  const list = h("div", { class: "stack" }, "Reading what it would do…");
  const moving = set(choice("Also undo whatever else the run does until then", anyPlan), { hidden: true });
  return {
    content: [list, may("operate") && choice("Start on members even outside the maintenance windows", anyHour), moving],
    fields: () => ({ ignore_windows: anyHour.checked, plan: anyPlan.checked ? undefined : plan }),
    /**
     * Reads the list, and says whether it differs from the one that was shown.
     * @param {AbortSignal} signal
     */
    async read(signal) {
      const reading = get(runPath(feed.run, "rollback"), { vet: true, ignore_windows: true }, signal);
      /** @type {RollbackPlan} */
      const found = await reading.finally(() => fill(list));
      const hasChanged = plan !== "" && plan !== found.id;
      plan = found.id;
      fill(list, rollbackLists(found));
      moving.hidden &&= !hasChanged;
      return hasChanged;
    },
  };
}

/** @param {unknown} error */
function explain(error) {
  const doubt = error instanceof Unreachable ? " The history will show whether the request arrived." : "";
  return (error instanceof Error ? error.message : String(error)) + doubt;
}

/**
 * @param {import("./feed.js").Feed} feed
 * @param {Action} action
 * @param {string} subject
 * @param {Target} target
 */
async function confirm(feed, action, subject, target) {
  const rollback = action.route === "rollback" ? rollbackPart(feed) : null;
  const [reason, problem, closed] = [h("input", { autofocus: true }), alertBox(), new AbortController()];
  const go = h(
    "button",
    { class: action.kind === "danger" ? "danger solid" : "primary", disabled: !!rollback },
    action.label,
  );

  async function readRollback() {
    try {
      const again = "The run has done more, so nothing was rolled back. This is the new list; confirm again.";
      if (await rollback?.read(closed.signal)) write(problem, again);
      go.disabled = false;
    } catch (error) {
      write(problem, error instanceof Error ? error.message : String(error));
    }
  }

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    go.disabled = true;
    const flags = rollback?.fields() ?? action.fields;
    try {
      await post(runPath(feed.run, action.route), { ...target, ...flags, reason: reason.value.trim() || undefined });
      dialog.close();
      notify(`${action.label}: recorded.`);
    } catch (error) {
      write(problem, explain(error));
      if (rollback && error instanceof Problem) await readRollback();
      else go.disabled = false;
    }
    feed.reading.hurry();
  }

  const form = h(
    "form",
    { class: "stack", submit },
    h("blockquote", {}, subject),
    h("p", {}, action.effect),
    action.facts?.(),
    rollback?.content,
    field("Reason", reason, `optional; recorded with the name ${me?.name}`),
    problem,
    h(
      "div",
      { class: "buttons" },
      button("Back", () => dialog.close()),
      go,
    ),
  );
  const dialog = openDialog(`${action.label}?`, form);
  dialog.addEventListener("close", () => closed.abort());
  await readRollback();
}

/**
 * The button for an action. There is none in the past, and it is disabled for a role that is too weak.
 * @param {import("./feed.js").Feed} feed
 * @param {keyof typeof ACTIONS} name
 * @param {string} subject What it is about, in words.
 * @param {Target} target
 * @param {Partial<Action>} particulars What it says in this case, in place of the usual.
 */
export function actionButton(feed, name, subject, target = {}, particulars = {}) {
  /** @type {Action} */
  const action = { ...ACTIONS[name], ...particulars };
  const control = button(action.label, () => confirm(feed, action, subject, target), action.kind);
  const role = action.role ?? (OWN_RUN_ROUTES.includes(action.route) ? "run" : "operate");
  const obstacle = may(role) ? action.obstacle : `This needs a token with the role ${role}.`;
  if (obstacle) set(control, { disabled: true, title: obstacle });
  return !feed.isPast && control;
}
