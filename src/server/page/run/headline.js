// The top of a run's view: its name, state and progress, and the actions on it as a whole.

import { h, redraw } from "../dom.js";
import { age, badge, bar } from "../parts.js";
import { clock, count, hasEnded, number, setbacks } from "../words.js";
import { actionButton } from "./actions.js";

/** @param {Status} status */
function progress({ kind, state, progress }) {
  const total = count(progress.total, kind === "workflow" || kind === "InstanceGroup" ? "step" : "member");
  const words = `${number(progress.done)} of ${total}`;
  return progress.total > 0 && h("span", { class: "progress", "data-state": state }, bar(progress), words);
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
      redraw(title, [name, state, trouble, status.progress], () => [
        h("h1", {}, name),
        badge(state),
        trouble && h("span", { class: "badge", "data-state": "failed" }, trouble),
        progress(status),
      ]);
      redraw(about, [updated, driver, moment], () => [
        `${id} · ${kind} · created ${clock(created)}`,
        !moment && [" · last event ", age(updated), " ago"],
        driver && h("span", { class: "wide-only" }, ` · driven by ${driver}`),
      ]);
      redraw(actions, [state, feed.isPast], () => {
        const subject = `${kind} ${name} (${id})`;
        if (state === "in-force") return [actionButton(feed, "lift", subject)];
        return [
          !hasEnded(state) && actionButton(feed, state === "paused" ? "resume" : "pause", subject),
          !hasEnded(state) && actionButton(feed, "cancel", subject),
          state !== "rolled-back" && actionButton(feed, "rollback", subject),
        ];
      });
    },
  };
}
