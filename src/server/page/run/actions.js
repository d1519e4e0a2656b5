// An operator's requests. Each says what it will do, takes a reason, and is sent only once confirmed.

import { get, post, runPath, Unreachable } from "../api.js";
import { notify, openDialog } from "../dialog.js";
import { fill, h, set, write } from "../dom.js";
import { alertBox, button, choice, field } from "../parts.js";
import { rollbackLists } from "../plan.js";
import { may, me } from "../session.js";

/** @typedef {{ label: string, route: string, effect: string, kind?: "primary" | "danger", fields?: object }} Action */

/** @satisfies {Record<string, Action>} */
const ACTIONS = {
  approve: { label: "Approve", route: "approve", kind: "primary", effect: "The run goes on." },
  reject: {
    label: "Reject",
    route: "reject",
    kind: "danger",
    effect: "A rejected gate counts as a failure. A rejected brake goes on holding its removals.",
  },
  retry: { label: "Retry", route: "retry", kind: "primary", effect: "It is tried again." },
  skip: { label: "Skip step", route: "skip", kind: "danger", effect: "The run goes on as if this step had been done." },
  giveUp: {
    label: "Skip member",
    route: "skip",
    kind: "danger",
    effect: "The member is given up as it stands, and no longer counts against the budget.",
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
  resume: { label: "Resume", route: "resume", kind: "primary", effect: "The run carries on where it stopped." },
  cancel: {
    label: "Cancel run",
    route: "cancel",
    kind: "danger",
    effect:
      "The run stops for good, and nothing is undone. Its holds are released, but for those of members left changed and unhealthy.",
  },
  lift: {
    label: "End",
    route: "cancel",
    kind: "danger",
    effect: "It no longer applies, so runs may take the members that it kept from them.",
  },
  rollback: {
    label: "Roll back",
    route: "rollback",
    kind: "danger",
    effect: "Steps are undone in reverse order, under the same holds and budget.",
  },
};

/** @param {unknown} error */
function explain(error) {
  const doubt = error instanceof Unreachable ? " The history will show whether the request arrived." : "";
  return (error instanceof Error ? error.message : String(error)) + doubt;
}

/**
 * @param {import("./feed.js").Feed} feed
 * @param {Action} action
 * @param {string} subject
 * @param {object} target
 */
async function confirm(feed, action, subject, target) {
  const isRollback = action.route === "rollback";
  const [reason, anyHour] = [h("input", { autofocus: true }), h("input", { type: "checkbox" })];
  const [problem, plan] = [alertBox(), h("div", { class: "stack" }, isRollback && "Reading what it would do…")];
  const go = h(
    "button",
    { class: action.kind === "danger" ? "danger solid" : "primary", disabled: isRollback },
    action.label,
  );

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    go.disabled = true;
    const flags = isRollback ? { ignore_windows: anyHour.checked } : action.fields;
    try {
      await post(runPath(feed.run, action.route), { ...target, ...flags, reason: reason.value.trim() || undefined });
      dialog.close();
      notify(`${action.label}: recorded.`);
    } catch (error) {
      write(problem, explain(error));
      go.disabled = false;
    }
    feed.reading.hurry();
  }

  const form = h(
    "form",
    { class: "stack", submit },
    h("blockquote", {}, subject),
    h("p", {}, action.effect),
    plan,
    isRollback && choice("Take members even while no window is open", anyHour),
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
  if (!isRollback) return;
  const closed = new AbortController();
  dialog.addEventListener("close", () => closed.abort());
  try {
    fill(
      plan,
      rollbackLists(await get(runPath(feed.run, "rollback"), { vet: true, ignore_windows: true }, closed.signal)),
    );
    go.disabled = false;
  } catch (error) {
    fill(plan);
    write(problem, error instanceof Error ? error.message : String(error));
  }
}

/**
 * The button for an action. There is none in the past, and it is disabled for a role that is too weak.
 * @param {import("./feed.js").Feed} feed
 * @param {keyof typeof ACTIONS} name
 * @param {string} subject What it is about, in words.
 * @param {Place & { wait?: string, all?: boolean }} target
 */
export function actionButton(feed, name, subject, target = {}) {
  /** @type {Action} */
  const action = ACTIONS[name];
  const label = target.all ? `${action.label} all` : action.label;
  const control = button(label, () => confirm(feed, { ...action, label }, subject, target), action.kind);
  if (!may("operate")) set(control, { disabled: true, title: "This needs a token with the role operate." });
  return !feed.isPast && control;
}
