// One guard's recorded values over time, with its threshold, the ends of the waves, and the moments when it tripped.

import { h, styled, svg } from "../dom.js";
import { clock } from "../words.js";
import { axisOver } from "./spans.js";

const PERCENT = new Intl.NumberFormat("en", { style: "percent", signDisplay: "exceptZero" });
const FIGURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {Record<string, State | undefined>} */
export const VERDICTS = { good: "succeeded", bad: "failed", "no-data": "waiting" };

/** @param {Line} line */
const stateOf = (line) => VERDICTS[line.type.replace("guard_", "").replace("_", "-")];

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(2)}%`;

/**
 * A scale from 1 at the lowest of some values to 0 at the highest, with a margin.
 * @param {number[]} values
 */
function heights(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  return { low, high, of: (/** @type {number} */ value) => 0.9 - (0.72 * (value - low)) / (high - low || 1) };
}

/**
 * @param {Guard} guard
 * @param {Line[]} all The events of every guard and wave of its rollout, oldest first. All its plots have one time axis.
 * @param {(seq: number) => void} goTo
 */
export function guardPlot(guard, all, goTo) {
  const lines = all.filter((line) => (line.guard ?? guard.name) === guard.name);
  const polls = lines.filter(stateOf);
  const hasValues = polls.some((poll) => poll.value !== undefined);
  const words = (/** @type {number} */ value) => (guard.is_relative ? PERCENT : FIGURE).format(value);
  // A comparison's values are differences from the rest, which is therefore at zero.
  const restOf = (/** @type {Line} */ poll) => (guard.is_relative && poll.value !== undefined ? 0 : poll.rest);
  const bounds = /** @type {const} */ (["min", "max"]).flatMap((name) => {
    const value = guard[name];
    return hasValues && value !== undefined ? { name, value } : [];
  });
  const values = polls.flatMap((poll) => [poll.value ?? [], restOf(poll) ?? []].flat());
  const scale = heights([...values, ...bounds.map((bound) => bound.value)]);
  const axis = axisOver(all.map((line) => Date.parse(line.time)));
  const x = (/** @type {Line} */ line) => 0.02 + 0.96 * axis.place(Date.parse(line.time));

  /** @type {(name: string, valueAt: (poll: Line) => number | undefined) => Content} */
  const series = (name, valueAt) => {
    const points = polls.flatMap((poll) => [valueAt(poll) ?? []].flat().map((it) => `${x(poll)} ${scale.of(it)}`));
    return points.length > 0 && svg("path", { class: name, d: `M${points.join("L")}l0 0` });
  };
  const curves = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" });
  const paths = [series("rest", restOf), series("updated", (poll) => poll.value)];
  curves.append(...paths.filter((path) => path instanceof Node));

  /** @param {Line} poll */
  const dot = (poll) => {
    const rest = poll.rest === undefined ? "" : `; the rest: ${words(poll.rest)}`;
    const label = `${clock(poll.time)} ${poll.message}${rest}`;
    const attributes = { type: "button", tabindex: -1, title: label, "aria-label": label, "data-state": stateOf(poll) };
    const control = h("button", { ...attributes, "data-blank": hasValues && poll.value === undefined });
    control.addEventListener("click", () => goTo(poll.seq));
    const top = poll.value === undefined ? (hasValues ? 1 : 0.65) : scale.of(poll.value);
    return styled(control, { left: percent(x(poll)), top: percent(top) });
  };
  /** @type {(name: string, label: string, line: Line) => Content} */
  const moment = (name, label, line) =>
    styled(h("span", { class: `moment ${name}`, "data-is-early": x(line) < 0.3 }, h("span", {}, label)), {
      left: percent(x(line)),
    });
  /** @type {(name: string, label: string, value: number) => Content} */
  const level = (name, label, value) => styled(h("span", { class: name }, label), { top: percent(scale.of(value)) });

  const ticks = hasValues ? [...new Set([scale.low, scale.high])] : [];
  const plot = h(
    "div",
    { class: "plot", "data-is-flat": !hasValues },
    curves,
    ticks.map((value) => level("tick", words(value), value)),
    bounds.map(({ name, value }) => level("bound", `${name} ${words(value)}`, value)),
    lines.map((line) => line.type === "wave_passed" && moment("wave", `wave ${line.wave} passed`, line)),
    lines.map((line) => line.type === "guard_tripped" && moment("trip", `tripped ${clock(line.time)}`, line)),
    polls.map(dot),
  );
  const hasRest = polls.some((poll) => restOf(poll) !== undefined);
  const key = hasRest && [
    h("span", { class: "key updated" }, guard.is_relative ? "the wave, relative to the rest" : "worst updated member"),
    h("span", { class: "key rest" }, guard.is_relative ? "the rest" : "worst of the rest"),
  ];
  const [first, last] = [all[0], all[all.length - 1]].map((line) => h("time", {}, clock(line.time)));
  return [plot, h("p", { class: "plot-foot" }, first, h("span", { class: "row" }, key), last)];
}
