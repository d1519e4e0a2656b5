// The small pieces that several views show.

import { h, styled, write } from "./dom.js";
import { NAMES } from "./limits.js";
import { clock, duration, number, setbacks } from "./words.js";

/** The attributes of a field for code or ids, which a browser must not correct. */
export const plain = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };

/** @param {State} state */
export const badge = (state) => h("span", { class: "badge", "data-state": state }, state.replace("-", " "));

/**
 * A run's state. A run can succeed with members that it has given up, and must not look as if all were well.
 * @param {Listed} run
 */
export function runBadge(run) {
  if (run.state !== "succeeded" || !setbacks(run)) return badge(run.state);
  return h("span", { class: "badge", "data-state": run.state, "data-in-part": true }, "succeeded in part");
}

/** @param {Progress} progress */
export function bar({ done, total }) {
  const filled = styled(h("span"), { width: `${total ? (100 * done) / total : 0}%` });
  return h("span", { class: "bar", "aria-hidden": "true" }, filled);
}

/**
 * The time since a moment: until `end`, or else until now, and then it keeps counting.
 * @param {string} since
 * @param {string | null} [end]
 */
export function age(since, end) {
  const text = duration((end ? Date.parse(end) : Date.now()) - Date.parse(since));
  return h("time", { datetime: since, title: clock(since), "data-counts": !end }, text);
}

setInterval(() => {
  for (const time of document.querySelectorAll("time[data-counts]")) {
    write(time, duration(Date.now() - Date.parse(time.getAttribute("datetime") ?? "")));
  }
}, 1000);

/**
 * @param {string} label
 * @param {() => void} click
 * @param {string} [kind]
 */
export const button = (label, click, kind) => h("button", { type: "button", class: kind, click }, label);

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", {}, label, hint && h("small", {}, ` ${hint}`)), control);
}

/**
 * @param {string} label
 * @param {HTMLInputElement} box
 */
export const choice = (label, box) => h("label", { class: "choice" }, box, label);

/** A place for an error, which takes no room while it is empty. */
export const alertBox = () => h("p", { class: "alert", role: "alert" });

/**
 * A titled part of a view.
 * @param {string} title
 * @param {Content} tools
 * @param {Content[]} content
 */
export function card(title, tools, ...content) {
  const header = h("header", {}, h("h2", {}, title), tools);
  return h("section", { class: "card", "aria-label": title }, header, content);
}

/**
 * A list of names under a label, or nothing if there are none.
 * @param {string} label
 * @param {string[]} items
 * @param {"names" | "lines"} layout
 */
export function names(label, items, layout = "names", most = NAMES) {
  const shown = items.slice(0, most).map((item) => h("li", {}, item));
  const more = items.length > most && h("li", { class: "quiet" }, `and ${number(items.length - most)} more`);
  const heading = h("h3", {}, label, " ", h("small", {}, number(items.length)));
  return items.length > 0 && h("div", { class: "listing" }, heading, h("ol", { class: layout }, shown, more));
}
