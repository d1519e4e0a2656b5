// What a run waits for, what it is doing and what it holds, each with the actions that move it on.

import { h, keyed, redraw, set, write } from "../dom.js";
import { FOLDED, PAGE } from "../limits.js";
import { age, button, card, names } from "../parts.js";
import { capital, clock, count, hasEnded, number, placeName } from "../words.js";
import { actionButton, WAIVER } from "./actions.js";
import { approvalFacts, effectOfApproval, whyNotMe } from "./approval.js";
import { tasksIn } from "./spans.js";

/** @typedef {import("./scene.js").Scene} Scene */
/** @typedef {import("./scene.js").Part} Part */

/**
 * A list that shows its first few items, and more on request.
 * @template T
 * @param {Scene} scene
 * @param {(item: T) => unknown} keyOf
 * @param {(item: T) => Content} build
 */
function folded(scene, keyOf, build) {
  let shown = FOLDED;
  const list = h("ul", { class: "items" });
  const unfold = () => {
    shown += PAGE;
    scene.changed();
  };
  const more = button("", unfold, "link");
  return {
    content: [list, more],
    /** @param {T[]} items */
    show(items) {
      const update = (/** @type {HTMLElement} */ row, /** @type {T} */ item) =>
        redraw(row, [item, scene.moment, scene.feed.status?.state], () => build(item));
      keyed(list, items.slice(0, shown), keyOf, () => h("li"), update);
      more.hidden = items.length <= shown;
      write(more, `Show more of the other ${number(items.length - shown)}`);
    },
  };
}

/**
 * @param {Scene} scene
 * @param {Wait} wait
 */
function answers({ feed }, wait) {
  const { id, reason, member, step, guard, answers, fix, alternatives } = wait;
  const effect = guard ? WAIVER : effectOfApproval(wait);
  const approval = { effect, facts: () => approvalFacts(wait), obstacle: whyNotMe(wait) };
  const mayBeMended = feed.status?.state === "waiting" && fix === `rollbook resume ${feed.run}`;
  const offersSkip = answers.includes("skip") || alternatives.some((it) => it.startsWith("rollbook skip "));
  return [
    answers.map(
      (verb) => verb !== "skip" && actionButton(feed, verb, reason, { wait: id }, verb === "approve" ? approval : {}),
    ),
    answers.includes("skip") &&
      (step || guard) &&
      actionButton(feed, guard ? "waive" : "skip", reason, { wait: id, step }),
    offersSkip && member && actionButton(feed, "giveUp", reason, { wait: id, member }),
    mayBeMended && actionButton(feed, "resume", reason),
  ];
}

/**
 * @param {Scene} scene
 * @returns {Part}
 */
export function waits(scene) {
  /** @param {Wait} wait */
  const row = (wait) => [
    h(
      "div",
      {},
      h("p", { class: "reason" }, wait.reason),
      approvalFacts(wait),
      h(
        "p",
        { class: "quiet" },
        "for ",
        age(wait.since, scene.moment),
        " · ",
        h("code", { class: "command" }, wait.fix),
      ),
    ),
    h(
      "div",
      { class: "row" },
      answers(scene, wait),
      (wait.step || wait.member) && button("Details", () => scene.select(wait)),
    ),
  ];
  const list = folded(scene, (wait) => `${wait.id} ${wait.reason}`, row);
  const together = h("div", { class: "row" });
  const element = card("Waits for", together, list.content);
  return {
    element,
    update({ waits, steps, members }) {
      const isFailing =
        waits.some((wait) => wait.answers.includes("retry")) &&
        [...steps, ...members].some((it) => it.state === "failed");
      set(element, { hidden: waits.length === 0, "data-state": isFailing ? "failed" : "waiting" });
      list.show(waits);
      const retried = waits.filter((wait) => wait.answers.includes("retry"));
      const [ids, reasons] = [[...new Set(retried.map((wait) => wait.id))], retried.map((wait) => wait.reason)];
      const all = { label: "Retry all", facts: () => names("Each of these", reasons, "lines") };
      redraw(together, [ids, scene.moment], () => [
        ids.length > 1 && actionButton(scene.feed, "retry", count(retried.length, "wait"), { waits: ids }, all),
      ]);
    },
  };
}

/** @type {Record<string, string>} */
const WORK = {
  timer: "waiting",
  survey: "checking health",
  look: "watching for a change",
  fleet: "taking the fleet's lock",
  listing: "listing the members",
  window: "watching the window",
};

/**
 * @param {Scene} scene
 * @param {(Activity & { task: string })[]} alike Work of one kind in one step.
 */
function workRow(scene, alike) {
  const [{ step, what, until, task }] = alike;
  const members = alike.flatMap((it) => it.member ?? []);
  const others = members.length - 2 * FOLDED;
  return h(
    "li",
    {},
    step
      ? [task && `${task}of `, button(step, () => scene.select({ step }), "link"), ` ${WORK[what] ?? what}`]
      : capital(WORK[what] ?? what),
    until && ` until ${clock(until)}`,
    members.length > 0 && " on ",
    members
      .slice(0, 2 * FOLDED)
      .map((member, index) => [index > 0 && ", ", button(member, () => scene.select({ member }), "link")]),
    others > 0 && ` and ${number(others)} more`,
  );
}

/**
 * What is under way, or why the run ended as it did.
 * @param {Scene} scene
 * @returns {Part}
 */
export function doing(scene) {
  const [cause, list] = [h("p", { class: "reason" }), h("ul", { class: "work" })];
  const [heading, left] = [h("h2"), h("div")];
  const body = h("div", {}, cause, list, left);
  const element = h("section", { class: "card doing", "aria-label": "Under way" }, heading, body);
  return {
    element,
    update({ state, activity, cause: why, course, waits, still_changed: changes = [], unread = [] }) {
      // It stays while a run runs, so that what is below does not jump between two steps.
      const hasNews = Boolean(why || course) || changes.length + unread.length > 0;
      const isShown = hasNews || state === "running" || (activity.length > 0 && waits.length === 0);
      set(element, {
        hidden: !isShown,
        "data-state": course === "rolling-back" ? "rolled-back" : why ? "failed" : "running",
      });
      write(heading, hasEnded(state) ? "Cause" : capital(course?.replace("-", " ") ?? "under way"));
      write(cause, why ? `${hasEnded(state) ? "" : "because "}${why}` : "");
      const staying = changes.map((change) => `${placeName(change)}: ${change.stays}`);
      redraw(left, [staying, unread], () => [names("Still changed", staying), names("Requests not yet read", unread)]);
      const taskOf = tasksIn(scene.feed.lines);
      const work = activity.map((it) => ({ ...it, task: taskOf(it) }));
      const kinds = [...Map.groupBy(work, (it) => `${it.what} ${it.task} ${it.step}`).values()];
      redraw(list, [work, state], () => [
        kinds.slice(0, FOLDED).map((alike) => workRow(scene, alike)),
        kinds.length > FOLDED && h("li", {}, `and ${count(kinds.length - FOLDED, "more step")}`),
        kinds.length === 0 && state === "running" && h("li", {}, "Between two steps"),
      ]);
    },
  };
}

/**
 * @param {Scene} scene
 * @returns {Part}
 */
export function holds(scene) {
  /** @param {Hold} hold */
  const row = (hold) => {
    const [name, target] = [placeName(hold), { step: hold.step, member: hold.member }];
    const isFree = scene.feed.status?.state !== "running" && hold.fix.startsWith("rollbook release ");
    const isOurs = hold.fix.startsWith("rollbook ");
    return [
      h(
        "p",
        {},
        button(name, () => scene.select(hold), "link"),
        h("span", { class: "quiet" }, " for ", age(hold.since, scene.moment)),
        hold.error && ` · its release failed: ${hold.error}`,
        !isOurs && [" · ", h("code", { class: "command" }, hold.fix)],
      ),
      isFree &&
        h(
          "div",
          { class: "row" },
          actionButton(scene.feed, "release", `The hold of ${name}`, target),
          actionButton(scene.feed, "forget", `The hold of ${name}`, target),
        ),
    ];
  };
  const list = folded(scene, placeName, row);
  const element = card(
    "Holds in force",
    h("span", { class: "quiet" }, "temporary changes that are not yet released"),
    list.content,
  );
  return {
    element,
    update({ holds, state }) {
      set(element, { class: "card holds", hidden: holds.length === 0, "data-state": hasEnded(state) && "waiting" });
      list.show(holds);
    },
  };
}
