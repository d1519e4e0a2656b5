// Every machine across runs: who has it out, its holds and its last change. Above it are the budgets and the permits.

import { remember, runLink } from "./address.js";
import { complaint, get } from "./api.js";
import { h, keyed, redraw, write } from "./dom.js";
import { arrowKeys } from "./keys.js";
import { FOLDED, PAGE, POLL_MS } from "./limits.js";
import { paced } from "./pace.js";
import { age, alertBox, badge, bar, button, card, field, names } from "./parts.js";
import { count, number } from "./words.js";

/** @param {MemberRecord} member */
const hasFailed = (member) => member.last_state === "failed" || member.last_state === "skipped";

/** @type {Record<string, [string, (member: MemberRecord) => boolean]>} */
const FILTERS = {
  "": ["all", () => true],
  out: ["out of service", (member) => member.out],
  failed: ["last change failed or was skipped", hasFailed],
};

const BY_NAME = new Intl.Collator("en", { numeric: true });

/** @param {string} run */
const runOf = (run, query = "") => h("a", { class: "link", href: runLink(run) + query, tabindex: -1 }, run);

/** @param {MemberRecord} member */
function cells({ id, scope, holder, reason, since, holds, last_run, last_state, last_time, params = {} }) {
  const here = `?member=${encodeURIComponent(id)}`;
  const values = Object.entries(params).map(([name, value]) => `${name}=${value}`);
  /** @type {(label: string, ...content: Content[]) => Content} */
  const cell = (label, ...content) => h("td", { "data-label": label }, content);
  return [
    h("th", { scope: "row" }, id, scope && h("small", {}, ` in ${scope}`)),
    cell("Permit held by", holder && [runOf(holder, here), since && [" for ", age(since)], h("small", {}, reason)]),
    cell("Holds", holds.length > 0 && holds.join(", ")),
    cell(
      "Last change",
      last_run && [
        last_state && (last_state === "destroyed" ? "destroyed" : badge(last_state)),
        " ",
        runOf(last_run, here),
        last_time && [" ", age(last_time), " ago"],
        values.length > 0 && h("small", {}, values.join(" ")),
      ],
    ),
  ];
}

/**
 * The most members that could still be taken, and the values of `max_per` fields that have no room.
 * @param {StandingBudget} budget
 * @param {Set<string>} taken
 */
function roomIn({ max_unavailable, max_per, members }, taken) {
  const ids = Object.keys(members);
  let room = Math.min(max_unavailable - taken.size, ids.filter((id) => !taken.has(id)).length);
  const full = [];
  for (const [name, limit] of Object.entries(max_per)) {
    let ofField = 0;
    for (const [value, alike] of Map.groupBy(ids, (id) => members[id][name] ?? "")) {
      const most = Math.max(1, limit.number ?? Math.floor((alike.length * (limit.percent ?? 0)) / 100));
      const left = Math.min(most, alike.length) - alike.filter((id) => taken.has(id)).length;
      ofField += Math.max(0, left);
      if (left <= 0) full.push(`${name} ${value}`);
    }
    room = Math.min(room, ofField);
  }
  return { room: Math.max(0, room), full };
}

/** @param {StandingBudget} budget */
function limitsOf({ max_unavailable, max_per, members }) {
  const perField = Object.entries(max_per).map(([name, it]) => `, ${it.number ?? `${it.percent}%`} in each ${name}`);
  return `at most ${number(max_unavailable)} of ${count(Object.keys(members).length, "member")}${perField.join("")}`;
}

/** @param {StandingBudget} budget */
function budgetRow(budget) {
  const { name, run, out, missing } = budget;
  const taken = new Set([...out, ...missing]);
  const { room, full } = roomIn(budget, taken);
  return h(
    "li",
    { class: "stack" },
    h(
      "p",
      { class: "row" },
      h("a", { class: "link", href: runLink(run) }, h("strong", {}, name)),
      h(
        "span",
        { class: "progress", "data-state": room ? "running" : "waiting" },
        bar({ done: taken.size, total: taken.size + room }),
        room ? `room for ${number(room)} more` : "no room",
      ),
      h("span", { class: "quiet" }, limitsOf(budget)),
    ),
    names("Out", out),
    names("No longer listed, and so counted as down", missing),
    names("No room in", full),
  );
}

/** @param {[string, MemberRecord[]]} permits */
function permitRow([run, members]) {
  const { reason, since } = members[0];
  const others = members.length - 2 * FOLDED;
  const ids = members.slice(0, 2 * FOLDED).map((member) => member.id);
  return h(
    "li",
    {},
    h("a", { class: "link", href: runLink(run) }, h("strong", {}, run)),
    ` has ${ids.join(", ")}${others > 0 ? ` and ${number(others)} more` : ""}`,
    h("span", { class: "quiet" }, since && [" for ", age(since)], reason && ` · ${reason}`),
  );
}

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function membersView(query, signal) {
  document.title = "Members · rollbook";
  const find = h("input", { type: "search", value: query.get("find") ?? "", "aria-keyshortcuts": "/" });
  const options = Object.entries(FILTERS).map(([value, [label]]) => h("option", { value }, label));
  const show = h("select", {}, options);
  show.value = Object.keys(FILTERS).find((it) => it === query.get("show")) ?? "";
  /** @type {MemberRecord[] | null} */
  let members = null;
  let wanted = PAGE;

  const [budgets, permits, rows] = [h("ul", { class: "stack" }), h("ul", { class: "stack" }), h("tbody")];
  const aside = (/** @type {string} */ text) => h("span", { class: "quiet" }, text);
  const budgetCard = card("Standing budgets", aside("a member that is down counts too"), budgets);
  const permitCard = card("Permits", aside("who has members out of service"), permits);
  const headings = ["Member", "Permit held by", "Holds", "Last change"].map((it) => h("th", { scope: "col" }, it));
  const table = h("table", { class: "table" }, h("thead", {}, h("tr", {}, headings)), rows);
  const more = button("Show more", () => draw(wanted + PAGE), "link");
  const tally = aside("");
  const memberCard = card("Machines", tally, arrowKeys(h("div", {}, table), "Machines", "grid"), more);
  const [problem, empty] = [alertBox(), h("p", { class: "empty" }, "Loading…")];
  for (const part of [budgetCard, permitCard, memberCard]) part.hidden = true;

  /** @param {number} limit */
  function draw(limit) {
    wanted = limit;
    if (!members) return;
    const [words, [, passes]] = [find.value.trim().toLowerCase(), FILTERS[show.value]];
    const matching = members.filter((it) => passes(it) && it.id.toLowerCase().includes(words));
    keyed(
      rows,
      matching.slice(0, wanted),
      (member) => `${member.scope}\n${member.id}`,
      () => h("tr"),
      (row, member) => redraw(row, member, () => cells(member)),
    );
    [memberCard.hidden, more.hidden] = [matching.length === 0, matching.length <= wanted];
    const [out, failed] = [members.filter((it) => it.out).length, members.filter(hasFailed).length];
    const shown = matching.length < members.length ? `${number(matching.length)} of ` : "";
    write(tally, `${shown}${number(members.length)}; ${number(out)} out, ${number(failed)} failed or skipped`);
    const first = "No run has changed a member yet. Machines appear here once a rolling update has started on them.";
    write(empty, matching.length ? "" : members.length ? "No member matches these filters." : first);
  }

  async function read() {
    /** @type {[MemberRecord[], StandingBudget[]]} */
    const [records, standing] = await Promise.all([get("members", {}, signal), get("budgets", {}, signal)]);
    const urgency = (/** @type {MemberRecord} */ it) => (it.out ? 2 : hasFailed(it) ? 1 : 0);
    members = records.sort((a, b) => urgency(b) - urgency(a) || BY_NAME.compare(a.id, b.id));
    const out = members.filter((member) => member.holder);
    const holders = [...Map.groupBy(out, (member) => String(member.holder))];
    redraw(budgets, standing, () => standing.map(budgetRow));
    redraw(permits, out, () => holders.map(permitRow));
    [budgetCard.hidden, permitCard.hidden] = [standing.length === 0, holders.length === 0];
    write(problem, "");
    draw(wanted);
  }

  paced(signal, read, { every: POLL_MS, failed: (error) => write(problem, complaint(error)) });
  const input = () => {
    remember({ find: find.value, show: show.value });
    draw(PAGE);
  };
  const filters = h("search", { class: "row", input }, field("Member", find), field("Show", show));
  return [
    h("header", { class: "heading" }, h("h1", {}, "Members"), filters),
    problem,
    h("div", { class: "pair" }, budgetCard, permitCard),
    memberCard,
    empty,
  ];
}
