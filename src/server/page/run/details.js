// The step or member that is selected: its state, and its events with what each attempt printed.

import { complaint, get, runPath } from "../api.js";
import { h, keyed, redraw, set, write } from "../dom.js";
import { FOLDED, NAMED_MEMBERS, PAGE } from "../limits.js";
import { paced } from "../pace.js";
import { age, alertBox, badge, button } from "../parts.js";
import { describeStep } from "../step-graph.js";
import { clock, hasEnded, number, placeName } from "../words.js";
import { actionButton } from "./actions.js";
import { byline } from "./history.js";
import { shortVersion } from "./instances.js";
import { Search } from "./search.js";

// biome-ignore lint/suspicious/noControlCharactersInRegex: it matches a terminal's colour codes.
const COLOURS = /\x1b\[[0-9;]*[A-Za-z]/g;

/**
 * @param {HTMLElement} box
 * @param {Output | undefined} output
 */
function showOutput(box, output) {
  const streams = /** @type {const} */ (["stdout", "stderr"]).filter((stream) => output?.[stream]);
  keyed(
    box,
    streams,
    String,
    (stream) => h("pre", { class: stream, title: stream }),
    (pre, stream) => {
      const isAtEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8;
      write(pre, output?.[stream]?.replace(COLOURS, "") ?? "");
      if (isAtEnd) pre.scrollTop = pre.scrollHeight;
    },
  );
  return box;
}

const FAILURES = "_failed,_unknown,_rejected";

/**
 * What the status says of the selection.
 * @param {Place} selected
 * @param {Status} status
 */
function lookUp({ step, member }, status) {
  const isWithin = (/** @type {Member} */ it) => !step || !it.rollout || `${step}/`.startsWith(`${it.rollout}/`);
  // A member has its own state for each step, and one for each rollout that it is in.
  const steps = (member ? status.focus === member && status.member_steps : status.steps) || [];
  return {
    members: status.members.filter((it) => it.id === member && isWithin(it)),
    steps: member && !step ? steps : [],
    step: steps.find((it) => it.name === step),
    isOpen: !hasEnded(status.state) && !status.loops,
    isOver: hasEnded(status.state),
    loops: status.loops,
  };
}

/**
 * @param {import("./scene.js").Scene} scene
 * @param {Member} member
 * @param {ReturnType<typeof lookUp>} found
 */
function memberFacts({ selected, feed, moment }, member, { isOpen, isOver, loops }) {
  const { id, state, since, rollout, zone, note, instance, isNew } = member;
  const canSkip = isOpen && !isNew && ["pending", "running", "waiting", "failed"].includes(state);
  const version = instance && `version ${shortVersion(instance.version)}, ${instance.is_current ? "current" : "old"}`;
  const about = [rollout && `in ${rollout}`, zone && `zone ${zone}`, version].filter(Boolean).join(" · ");
  // The members of a loop have the time of its last look, which says nothing of them.
  const lasted = !loops && !instance && ["for ", age(since, moment), about && " · "];
  return [
    h(
      "div",
      { class: "row" },
      selected.step ? `${id} as a whole: ${state.replace("-", " ")}` : badge(state),
      h("span", { class: "quiet" }, lasted, about),
    ),
    !selected.step && h("p", { class: "reason" }, note),
    h(
      "div",
      { class: "row" },
      state === "failed" && !isOver && !isNew && actionButton(feed, "retry", id, { member: id, state }),
      canSkip && actionButton(feed, "giveUp", `${id}, which is ${state}`, { member: id, state }),
    ),
  ];
}

/**
 * @param {import("./scene.js").Scene} scene
 * @param {ReturnType<typeof lookUp>} found
 */
function facts(scene, found) {
  const { step, steps, members } = found;
  const { selected, feed } = scene;
  const planned = feed.outline.find((it) => it.name === selected.step);
  const passed =
    step?.progress && `${number(step.progress.done)} of ${number(step.progress.total)} members have passed`;
  /** @param {Step} own */
  const row = ({ name, state }) =>
    h(
      "li",
      { class: "row" },
      badge(state),
      button(name, () => scene.select({ ...selected, step: name }), "link"),
    );
  return [
    h("div", { class: "row step-state" }, step && badge(step.state), passed),
    planned && h("p", { class: "quiet" }, describeStep(planned)),
    h("p", { class: "reason" }, step?.error),
    members.map((member) => memberFacts(scene, member, found)),
    steps.length > 0 && h("h3", {}, "Its steps"),
    h("ol", { class: "own-steps", "aria-label": "Its steps" }, steps.map(row)),
    selected.member &&
      selected.step &&
      h(
        "p",
        {},
        button("All its steps", () => scene.select({ member: selected.member })),
      ),
  ];
}

/**
 * @param {import("./scene.js").Scene} scene
 * @param {AbortSignal} signal
 * @returns {import("./scene.js").Part}
 */
export function details(scene, signal) {
  const { feed } = scene;
  /** @type {Search | null} */
  let search = null;
  /** The selection that is searched for. @type {Place | null} */
  let searched = null;
  /** The events that made the selected instance, which are another member's. @type {Search | null} */
  let making = null;
  let madeBy = Infinity;
  /** @type {(Logged & Place)[]} */
  let underWay = [];
  /** @type {Element | null} */
  let opener = null;

  const [title, about, problem] = [h("h2"), h("div", { class: "stack" }), alertBox()];
  const [events, running, none] = [
    h("ol", { class: "attempts" }),
    h("ol", { class: "attempts" }),
    h("p", { class: "quiet" }),
  ];
  const close = set(
    button("Close", () => scene.select({})),
    { "aria-keyshortcuts": "Escape" },
  );
  const showLater = () => {
    if (search) search.wanted += PAGE;
    reading.hurry();
  };
  const later = button("Show later events", showLater, "link");
  /** @param {boolean} onlyFailures */
  const begin = (onlyFailures) => {
    search = new Search(feed.run, { ...scene.selected, types: onlyFailures ? FAILURES : undefined }, 0, PAGE);
    reading.hurry();
    drawEvents();
  };
  const which = button("", () => begin(!search?.filter.types), "link");
  const element = h(
    "aside",
    { class: "card details", "aria-label": "Details", tabindex: -1, hidden: true },
    h("header", {}, title, close),
    [about, problem, which, running, events, none, later],
  );

  /**
   * What the selected commands that still run have printed so far.
   * @param {Place} place
   * @param {Status} status
   */
  async function readUnderWay({ step, member }, status) {
    const isMeant = (/** @type {Activity} */ it) =>
      it.what === "running" && it.step && (!step || it.step === step) && (!member || it.member === member);
    const work = feed.isPast ? [] : status.activity.filter(isMeant);
    // Without a member the answer holds every member's output, which is too much of a large fleet.
    const places =
      member || status.members.length > NAMED_MEMBERS ? work.slice(0, FOLDED) : work.slice(0, 1).map(() => ({ step }));
    const logs = places.map(async (/** @type {Place} */ { step, member }) => {
      /** @type {Logged[]} */
      const attempts = await get(runPath(feed.run, "logs"), { step, member }, signal);
      return attempts.filter((it) => !it.time).map((it) => ({ ...it, step }));
    });
    return /** @type {(Logged & Place)[]} */ ((await Promise.all(logs)).flat());
  }

  async function read() {
    const asked = search;
    if (!asked || !feed.status) return;
    const [found] = await Promise.all([
      readUnderWay(asked.filter, feed.status),
      asked.advance(feed.head, signal),
      making?.advance(Math.min(madeBy, feed.head), signal),
    ]);
    if (asked !== search) return;
    underWay = found;
    write(problem, "");
    drawEvents();
  }
  const reading = paced(signal, read, { failed: (error) => write(problem, complaint(error)) });

  /** @param {{ step?: string, member?: string | null }} place */
  const rest = ({ step, member }) => [
    member && member !== scene.selected.member && [button(member, () => scene.select({ member }), "link"), " "],
    step && step !== scene.selected.step && [h("b", {}, step), " "],
  ];

  function drawEvents() {
    const seq = feed.status?.seq ?? 0;
    const made = making?.lines.filter((line) => line.seq <= madeBy) ?? [];
    const lines = [...made, ...(search?.lines ?? [])].filter((line) => line.seq <= seq);
    /** @param {Line} line */
    const row = (line) =>
      h(
        "li",
        {},
        h("p", {}, h("time", { datetime: line.time }, clock(line.time)), " ", rest(line), line.message, byline(line)),
        showOutput(h("div"), line.output),
      );
    keyed(events, lines, (line) => `${placeName(scene.selected)} ${line.seq}`, row);
    keyed(
      running,
      feed.isPast ? [] : underWay,
      (it) => `${it.step} ${it.member}`,
      (it) => h("li", { "data-state": "running" }, h("p", {}, rest(it), "under way"), h("div")),
      (item, it) => showOutput(/** @type {HTMLElement} */ (item.children[1]), it),
    );
    const onlyFailures = Boolean(search?.filter.types);
    const nothing = onlyFailures ? "It has no failure of its own." : "This run has recorded nothing here.";
    write(none, lines.length ? "" : search?.isReady ? nothing : "Loading…");
    write(which, onlyFailures ? "These are its failures. Show all events" : "Show only its failures");
    which.hidden = Boolean(scene.selected.member);
    later.hidden = !search?.isShortOf(seq);
  }

  return {
    element,
    update(status) {
      const { selected } = scene;
      const isOpen = Boolean(selected.step || selected.member);
      if (!isOpen && search && opener instanceof HTMLElement && element.contains(document.activeElement))
        opener.focus();
      element.hidden = !isOpen;
      if (!isOpen) {
        search = searched = null;
        return;
      }
      const found = lookUp(selected, status);
      if (searched !== selected) {
        [searched, making, underWay] = [selected, null, []];
        begin(!selected.member && found.step?.state === "failed");
        if (!element.contains(document.activeElement)) opener = document.activeElement;
        element.focus({ preventScroll: true });
      }
      const origin = selected.step ? undefined : found.members[0]?.instance?.origin;
      if (origin && origin.member !== selected.member) {
        making ??= new Search(feed.run, { member: origin.member }, origin.after, PAGE);
        madeBy = origin.until ?? Infinity;
      }
      write(title, placeName(selected));
      redraw(about, [selected, found, scene.moment], () => facts(scene, found));
      drawEvents();
      reading.poke();
    },
  };
}
