// The top of a run's view: its name, state and progress, and the actions on it as a whole.

import { h, redraw } from "../dom.js";
import { age, bar, runBadge } from "../parts.js";
import { clock, count, hasEnded, number, setbacks } from "../words.js";
import { actionButton } from "./actions.js";

/** @param {Status} status */
function progress(status) {
  const { kind, state, members, course } = status;
  const { done, total } = status.progress;
  if (kind === "schedule") return { words: `${count(total, "run")} started` };
  // A member that has failed has had its turn, but must not fill the bar.
  if (setbacks(status) && state !== "rolled-back" && course !== "rolling-back") {
    const counted = members.filter((member) => !member.isNew);
    const good = counted.filter((member) => ["succeeded", "unchanged"].includes(member.state)).length;
    const words = `${number(good)} of ${count(counted.length, "member")} succeeded`;
    return { words, share: { done: good, total: counted.length } };
  }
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
      redraw(title, [name, state, trouble, words], () => [
        h("h1", {}, name),
        runBadge(status),
        trouble && h("span", { class: "badge", "data-state": "failed" }, trouble),
        words && h("span", { class: "progress", "data-state": state }, share && bar(share), words),
      ]);
      redraw(about, [updated, driver, moment], () => [
        `${id} · ${kind} · created ${clock(created)}`,
        !moment && [" · last event ", age(updated), " ago"],
        driver && h("span", { class: "wide-only" }, ` · driven by ${driver}`),
      ]);
      const destroys = status.destroys_on_cancel ?? false;
      redraw(actions, [state, feed.isPast, destroys], () => {
        const subject = `${kind} ${name} (${id})`;
        if (state === "in-force") return [actionButton(feed, "lift", subject)];
        return [
          !hasEnded(state) && actionButton(feed, state === "paused" ? "resume" : "pause", subject),
          !hasEnded(state) && actionButton(feed, destroys ? "terminate" : "cancel", subject, { destroys }),
          state !== "rolled-back" && kind !== "schedule" && actionButton(feed, "rollback", subject),
        ];
      });
    },
  };
}
