// The list of runs, with those that wait for a person first.

import { remember, runLink } from "./address.js";
import { complaint, get } from "./api.js";
import { h, keyed, redraw, write } from "./dom.js";
import { arrowKeys } from "./keys.js";
import { PAGE, POLL_MS } from "./limits.js";
import { paced } from "./pace.js";
import { age, alertBox, bar, button, card, field, runBadge } from "./parts.js";
import { may } from "./session.js";
import { count, hasEnded, number, setbacks } from "./words.js";

const STATES = [
  "waiting",
  "paused",
  "running",
  "pending",
  "interrupted",
  "in-force",
  "succeeded",
  "failed",
  "cancelled",
  "rolled-back",
];

/** @type {[string, (run: Listed) => boolean][]} */
const SECTIONS = [
  ["Waiting for a person", (run) => run.state === "waiting" || run.state === "paused"],
  ["In force", (run) => run.state === "in-force"],
  ["Under way", (run) => !hasEnded(run.state)],
  ["Ended", () => true],
];

/**
 * The newest runs that match, and whether there are more.
 * @param {import("./api.js").Query} filters
 * @param {number} wanted
 * @param {AbortSignal} signal
 */
async function newest(filters, wanted, signal) {
  /** @type {Listed[]} */
  const runs = [];
  let before = null;
  do {
    const page = await get("runs", { ...filters, before, limit: PAGE }, signal);
    runs.push(...page.runs);
    before = page.next;
  } while (before !== null && runs.length < wanted);
  return { runs, hasMore: before !== null };
}

/** @param {Listed} run */
function progress(run) {
  const { done, total } = run.progress;
  if (run.kind === "schedule") return `${count(total, "run")} started`;
  return total > 0 && [bar(run.progress), `${number(done)}/${number(total)}${setbacks(run) && " tried"}`];
}

/**
 * @param {Listed} run
 * @param {Listed | undefined} latest The last run that it has started, if it is a schedule.
 */
function cells(run, latest) {
  const obstacle = run.waits_for ?? (run.holding && hasEnded(run.state) ? "holds are still in force" : "");
  const ofLatest = latest && `its latest run: ${[latest.state, setbacks(latest)].filter(Boolean).join(", ")}`;
  const note = [setbacks(run), obstacle, ofLatest].filter(Boolean).join(" · ");
  return [
    runBadge(run),
    h("span", { class: "who" }, h("strong", {}, run.name), h("small", {}, `${run.id} · ${run.kind}`)),
    h("span", { class: "note", title: note }, note),
    h("span", { class: "progress", "data-state": run.state, "data-in-part": !!setbacks(run) }, progress(run)),
    h("span", { class: "quiet when" }, age(run.updated), " ago"),
  ];
}

/**
 * Gives a list a row for each run.
 * @param {HTMLElement} list
 * @param {Listed[]} runs
 * @param {Listed[]} all The runs among which to look for those of a schedule, newest first.
 */
export function showRuns(list, runs, all = []) {
  keyed(
    list,
    runs,
    (run) => run.id,
    (run) => h("a", { href: runLink(run.id), tabindex: -1 }),
    (row, run) => {
      const latest = run.kind === "schedule" ? all.find((it) => `${it.name}-schedule` === run.name) : undefined;
      redraw(row, [run, latest], () => cells(run, latest));
    },
  );
}

function firstSteps() {
  const to = (/** @type {string} */ href, /** @type {string} */ words) => h("a", { class: "link", href }, words);
  if (!may("run")) return "No runs yet. They appear here once someone submits one.";
  return [
    "No runs yet. ",
    to("#/runbooks", "Start a runbook"),
    may("submit") && [" or ", to("#/new", "write a definition")],
    ".",
  ];
}

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function runsView(query, signal) {
  const name = h("input", { type: "search", value: query.get("name") ?? "", "aria-keyshortcuts": "/" });
  const state = h(
    "select",
    {},
    ["", ...STATES].map((it) => h("option", { value: it }, it || "any")),
  );
  const kind = h("select");
  state.value = query.get("state") ?? "";
  const kinds = new Set(["", query.get("kind") ?? ""]);
  const offerKinds = () => keyed(kind, [...kinds].sort(), String, (it) => h("option", { value: it }, it || "any"));
  offerKinds();
  kind.value = query.get("kind") ?? "";

  const lists = SECTIONS.map(() => h("div", { class: "runs" }));
  const sections = SECTIONS.map(([title], index) => card(title, null, lists[index]));
  const [problem, empty] = [alertBox(), h("p", { class: "empty" }, "Loading…")];
  let wanted = PAGE;
  const more = button("Show older runs", () => {
    wanted += PAGE;
    reading.hurry();
  });
  for (const part of [...sections, more]) part.hidden = true;

  async function read() {
    const filters = { state: state.value, kind: kind.value };
    const words = name.value.trim();
    // The server matches a whole name or id however old the run is; a part of one is matched among the runs at hand.
    const pages = await Promise.all([
      newest({ ...filters, unfinished: true }, wanted * 10, signal),
      newest(filters, wanted, signal),
      ...(words ? ["name", "id"].map((field) => newest({ ...filters, [field]: words }, wanted, signal)) : []),
    ]);
    const runs = [...new Map(pages.flatMap((page) => page.runs).map((run) => [run.id, run])).values()];
    for (const run of runs) kinds.add(run.kind);
    offerKinds();
    show(runs.filter((run) => `${run.name} ${run.id}`.toLowerCase().includes(words.toLowerCase())));
    more.hidden = !pages.some((page) => page.hasMore);
    write(problem, "");
  }

  /** @param {Listed[]} runs */
  function show(runs) {
    runs.sort((a, b) => Date.parse(b.created) - Date.parse(a.created));
    const grouped = Map.groupBy(runs, (run) => SECTIONS.findIndex(([, holds]) => holds(run)));
    for (const [index, list] of lists.entries()) {
      sections[index].hidden = !grouped.has(index);
      showRuns(list, grouped.get(index) ?? [], runs);
    }
    const isFiltered = name.value || state.value || kind.value;
    const noMatch = () => ["No run matches these filters. ", button("Clear them", clear, "link")];
    redraw(empty, [runs.length > 0, !isFiltered], () => runs.length === 0 && (isFiltered ? noMatch() : firstSteps()));
    const waiting = grouped.get(0)?.length;
    document.title = `${waiting ? `(${waiting}) ` : ""}Runs · rollbook`;
  }

  const reading = paced(signal, read, { every: POLL_MS, failed: (error) => write(problem, complaint(error)) });
  const input = () => {
    remember({ name: name.value, state: state.value, kind: kind.value });
    wanted = PAGE;
    reading.hurry();
  };
  const clear = () => {
    for (const control of [name, state, kind]) control.value = "";
    input();
  };
  remember({ name: name.value, state: state.value, kind: kind.value });
  const filters = [field("Name or id", name), field("State", state), field("Kind", kind)];
  return [
    h("header", { class: "heading" }, h("h1", {}, "Runs"), h("search", { class: "row", input }, filters)),
    problem,
    arrowKeys(h("div", { class: "stack" }, sections), "Runs"),
    empty,
    more,
  ];
}
