// The members as a grid for each zone. A cell is made once, and touched again only when its member changes.

import { fill, h, keyed, redraw, set, styled, write } from "../dom.js";
import { arrowKeys } from "../keys.js";
import { BIG_SQUARES, NAMED_MEMBERS, ZONES } from "../limits.js";
import { card, names } from "../parts.js";
import { budget, count, number } from "../words.js";
import { shortVersion } from "./instances.js";
import { tasksIn } from "./spans.js";

/** @type {State[]} */
const BY_URGENCY = [
  "failed",
  "waiting",
  "interrupted",
  "running",
  "paused",
  "skipped",
  "cancelled",
  "rolled-back",
  "succeeded",
  "unchanged",
  "pending",
];

/** @param {Member} member */
const keyOf = (member) => `${member.rollout ?? ""}\n${member.id}`;

/** @param {Group} group */
function census({ name, version, instances }) {
  const current = instances.filter((instance) => instance.is_current).length;
  return `Group ${name}: version ${shortVersion(version)} is on ${number(current)} of ${count(instances.length, "instance")}`;
}

/** @param {Member[]} members */
function byZone(members) {
  const hasSeveral = members.some((member) => member.rollout !== members[0].rollout);
  const zones = Map.groupBy(members, (it) => [hasSeveral && it.rollout, it.zone].filter(Boolean).join(" · "));
  if (zones.size > ZONES) return [{ name: "", members }];
  return [...zones].map(([name, members]) => ({ name: name || (zones.size > 1 ? "no zone" : ""), members }));
}

/**
 * @param {import("./scene.js").Scene} scene
 * @returns {import("./scene.js").Part}
 */
export function fleet(scene) {
  const { filters } = scene;
  /** @type {unknown[]} */
  let drawn = [];
  /** @type {WeakMap<Element, string>} */
  const looks = new WeakMap();

  /** @param {MouseEvent} event */
  const click = ({ target }) => {
    const cell = target instanceof Element ? target.closest("button") : null;
    if (cell) scene.select({ member: cell.value });
  };
  const zones = arrowKeys(h("div", { class: "zones", click }), "Members", "grid");
  const find = h("input", {
    type: "search",
    placeholder: "Find a member",
    "aria-label": "Find a member",
    "aria-keyshortcuts": "m",
    value: filters.find,
    input: () => {
      filters.find = find.value;
      scene.changed();
    },
  });
  const [legend, notes] = [h("div", { class: "row legend" }), h("div", { class: "quiet" })];
  const extras = h("div", { class: "stack" });
  const none = h("p", { class: "quiet" });
  const element = card("Fleet", [legend, find], notes, zones, none, extras);

  /**
   * @param {HTMLElement} cell
   * @param {Member} member
   * @param {((place: Place) => string) | null} taskOf Only for cells with names.
   */
  function paint(cell, { id, state, step, note, rollout, instance, awaits_undo }, taskOf) {
    const version = instance && `${instance.is_current ? "" : "old "}version ${shortVersion(instance.version)}`;
    const task = step && taskOf?.({ member: id, step: rollout ? `${rollout}/${step}` : step });
    const isSelected = id === scene.selected.member;
    const look = `${state} ${step} ${note} ${isSelected} ${task} ${!taskOf} ${version}`;
    if (looks.get(cell) === look) return;
    looks.set(cell, look);
    const words = [id, state, step, note, version].filter(Boolean).join(" · ");
    set(cell, {
      "data-state": state,
      "data-awaits-undo": awaits_undo,
      title: words,
      "aria-label": words,
      "aria-current": isSelected && "true",
    });
    const detail =
      (awaits_undo && "still changed") ||
      (state === "running" && step && task + step) ||
      (state === "pending" && note) ||
      state.replace("-", " ");
    fill(
      cell,
      taskOf && [h("strong", {}, id), h("small", {}, detail), version && h("span", { class: "version" }, version)],
    );
  }

  /** @param {Member[]} members */
  function drawLegend(members) {
    const counts = Map.groupBy(members, (member) => member.state);
    const toggle = (/** @type {State} */ state) => () => {
      filters.show = filters.show === state ? "" : state;
      scene.changed();
    };
    keyed(
      legend,
      BY_URGENCY.filter((state) => counts.has(state) || state === filters.show),
      String,
      (state) =>
        h("button", {
          type: "button",
          class: "badge",
          "data-state": state,
          title: "Show only these",
          click: toggle(state),
        }),
      (chip, state) => {
        write(chip, `${number(counts.get(state)?.length ?? 0)} ${state.replace("-", " ")}`);
        set(chip, { "aria-pressed": String(state === filters.show) });
      },
    );
  }

  /** @param {Member[]} members */
  function drawZones(members) {
    const isNamed = members.length <= NAMED_MEMBERS;
    const taskOf = isNamed ? tasksIn(scene.feed.lines) : null;
    zones.dataset.size = isNamed ? "named" : members.length <= BIG_SQUARES ? "big" : "small";
    if (isNamed) styled(zones, { "--longest": `${Math.max(0, ...members.map((it) => it.id.length))}ch` });
    keyed(
      zones,
      byZone(members),
      (zone) => zone.name,
      () => h("div", { class: "zone" }, h("h3"), h("div", { class: "cells" })),
      ({ children: [heading, cells] }, { name, members }) => {
        const done = members.filter((member) => member.state === "succeeded").length;
        const fraction = `${number(done)}/${number(members.length)}`;
        redraw(heading, [name, fraction], () => name && [name, " ", h("small", {}, fraction)]);
        const create = (/** @type {Member} */ { id }) => h("button", { type: "button", tabindex: -1, value: id });
        keyed(cells, members, keyOf, create, (cell, member) => paint(cell, member, taskOf));
      },
    );
  }

  return {
    element,
    update(status) {
      const inputs = [status, scene.feed.line(status.seq), filters.show, filters.find, scene.selected.member];
      if (inputs.every((input, index) => input === drawn[index])) return;
      drawn = inputs;
      const { members, budgets, unaccounted, groups = [] } = status;
      element.hidden = members.length + unaccounted.length === 0;
      find.hidden = members.length === 0;
      const [words, only] = [filters.find.trim().toLowerCase(), BY_URGENCY.find((it) => it === filters.show)];
      const shown = members.filter((it) => (!only || it.state === only) && it.id.toLowerCase().includes(words));
      drawLegend(members);
      drawZones(shown);
      write(none, members.length > 0 && shown.length === 0 ? "No member matches." : "");
      const lines = [
        ...budgets.map((it) => `Budget${it.rollout ? ` of ${it.rollout}` : ""}: ${budget(it)}`),
        ...groups.map(census),
      ];
      redraw(notes, lines, () => lines.map((line) => h("p", {}, line)));
      redraw(extras, unaccounted, () => names("Found, but not created by this group or sync", unaccounted));
    },
  };
}
