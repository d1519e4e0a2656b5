// One run. What it waits for comes first, since that is what a person on call came for.

import { h, redraw, write } from "../dom.js";
import { alertBox, card } from "../parts.js";
import { instanceGroupCard, nodeGroupCard } from "../plan.js";
import { stepGraph } from "../step-graph.js";
import { details } from "./details.js";
import { fleet } from "./fleet.js";
import { headline } from "./headline.js";
import { history } from "./history.js";
import { Scene } from "./scene.js";
import { schedule } from "./schedule.js";
import { slider } from "./slider.js";
import { timeline } from "./timeline.js";
import { doing, holds, waits } from "./waits.js";
import { waves } from "./waves.js";

/**
 * @param {Scene} scene
 * @returns {import("./scene.js").Part}
 */
function steps(scene) {
  const graph = stepGraph((step) => scene.select({ step }));
  const element = card("Steps", h("span", { class: "quiet" }, "choose one to read its output"), graph.element);
  return {
    element,
    update(status) {
      element.hidden = scene.feed.outline.length + status.steps.length === 0;
      // Outside the rounds of a group or a looping run, its steps have no state.
      const isAtRest = (status.loops || Boolean(status.groups)) && status.steps.length === 0;
      graph.update(scene.feed.outline, isAtRest ? null : status.steps, scene.selected.step);
    },
  };
}

/** @returns {import("./scene.js").Part} */
function clusterGroups() {
  const element = h("div", { class: "stack" });
  return {
    element,
    update({ instance_groups, node_groups }) {
      const cards = () => [instance_groups?.map(instanceGroupCard), node_groups?.map(nodeGroupCard)];
      redraw(element, [instance_groups, node_groups], cards);
    },
  };
}

/**
 * @param {string} run
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function runView(run, query, signal) {
  const scene = new Scene(run, query, signal, draw);
  const [top, time, aside] = [headline(scene), slider(scene), details(scene, signal)];
  const cards = [
    waits(scene),
    doing(scene),
    schedule(signal),
    waves(scene, signal),
    clusterGroups(),
    steps(scene),
    fleet(scene),
    holds(scene),
    timeline(scene),
    history(scene, signal),
  ];
  const column = h(
    "div",
    { class: "stack" },
    cards.map((part) => part.element),
  );
  const body = h(
    "div",
    { class: "stack", hidden: true },
    top.element,
    time.element,
    h("div", { class: "run" }, column, aside.element),
  );
  const [problem, loading] = [alertBox(), h("p", { class: "empty" }, "Loading…")];

  function draw() {
    const { status, problem: words } = scene.feed;
    write(problem, words);
    loading.hidden = Boolean(status || words);
    body.hidden = !status;
    if (status) for (const part of [top, time, aside, ...cards]) part.update(status);
  }

  return [problem, loading, body];
}
