// The top of a run's view: its name, state and progress, and the actions on it as a whole.

import { h, redraw } from "../dom.js";
import { age, bar, runBadge } from "../parts.js";
import { clock, count, hasEnded, number, setbacks } from "../words.js";
import { actionButton } from "./actions.js";

/** What it means to end each kind of run that is in force. @type {Record<string, string>} */
const ENDINGS = {
  budget: "The budget no longer limits how many of its members may be out of service at once.",
  freeze: "The freeze is lifted. Runs that it has held up go on, and new ones may start.",
  permit: "Its members count as back in service, so runs may start on them and others. Be sure the work is over.",
};

const WITHOUT_UNDO = [...Object.keys(ENDINGS), "schedule", "enrollment-sync"];

/** @param {Status} status */
function progress(status) {
  const { kind, state, members, course } = status;
  const { done, total } = status.progress;
  if (kind === "schedule") return { words: `${count(total, "run")} started` };
  const [back, due] = [members.filter((it) => it.state === "rolled-back"), members.filter((it) => it.awaits_undo)];
  if (due.length > 0 || (back.length > 0 && kind !== "workflow")) {
    const unsure = members.filter((it) => ["cancelled", "failed"].includes(it.state)).length;
    const parts = [
      `${count(back.length, "member")} rolled back`,
      due.length > 0 && `${number(due.length)} still changed`,
      unsure > 0 && `${number(unsure)} left half-way`,
    ];
    return { words: parts.filter(Boolean).join(", ") };
  }
  // A member that has failed has had its turn, but must not fill the bar.
  if (setbacks(status) && state !== "rolled-back" && course !== "rolling-back") {
    const counted = members.filter((member) => !member.isNew);
    const good = counted.filter((member) => ["succeeded", "unchanged"].includes(member.state)).length;
    const words = `${number(good)} of ${count(counted.length, "member")} succeeded`;
    return { words, share: { done: good, total: counted.length } };
  }
  if (kind === "NodeGroup") return { words: `${number(done)} of ${count(total, "node")} ready` };
  const noun = kind === "workflow" || kind === "InstanceGroup" ? "step" : "member";
  return total > 0 ? { words: `${number(done)} of ${count(total, noun)}`, share: status.progress } : {};
}

/**
 * @param {import("./scene.js").Scene} scene
 * @returns {import("./scene.js").Part}
 */
export function headline(scene) {
  const [title, about] = [h("div", { class: "row title" }), h("p", { class: "quiet" })];
  const actions = h("div", { class: "row" });
  return {
    element: h("header", { class: "heading" }, h("div", {}, title, about), actions),
    update(status) {
      const { id, name, kind, state, created, updated, driver } = status;
      const { feed, moment } = scene;
      document.title = `${name} ${state} · rollbook`;
      const trouble = setbacks(status);
      const { words, share } = progress(status);
      redraw(title, [name, state, status.course, trouble, words], () => [
        h("h1", {}, name),
        runBadge(status),
        status.course && h("span", { class: "badge", "data-state": "rolled-back" }, status.course.replace("-", " ")),
        trouble && h("span", { class: "badge", "data-state": "failed" }, trouble),
        words && h("span", { class: "progress", "data-state": state }, share && bar(share), words),
      ]);
      redraw(about, [updated, driver, moment], () => [
        `${id} · ${kind} · created ${clock(created)}`,
        !moment && [" · last event ", age(updated), " ago"],
        driver && h("span", { class: "wide-only" }, ` · being run by ${driver}`),
      ]);
      const destroys = status.destroys_on_cancel ?? false;
      const inForce = state === "in-force" ? status.waits[0]?.reason : undefined;
      const isRollingBack = status.course === "rolling-back";
      redraw(actions, [state, feed.isPast, destroys, inForce, isRollingBack], () => {
        const subject = `${kind} ${name} (${id})`;
        if (state === "in-force") {
          const toMembers = h("a", { class: "link", href: "#/members" }, "Budgets and permits");
          const role = kind === "permit" ? "operate" : "submit";
          return [toMembers, actionButton(feed, "lift", inForce ?? subject, {}, { effect: ENDINGS[kind], role })];
        }
        const cancel = destroys ? "terminate" : isRollingBack ? "abandon" : "cancel";
        return [
          !hasEnded(state) && actionButton(feed, state === "paused" ? "resume" : "pause", subject),
          !hasEnded(state) && actionButton(feed, cancel, subject, { destroys }),
          state !== "rolled-back" && !WITHOUT_UNDO.includes(kind) && actionButton(feed, "rollback", subject),
        ];
      });
    },
  };
}
