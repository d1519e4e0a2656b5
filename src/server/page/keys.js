// The keyboard: shortcuts, and arrow keys within lists and grids.

import { openDialog } from "./dialog.js";
import { h, set } from "./dom.js";

const HELP = [
  ["r", "Go to the runs"],
  ["f", "Go to the members of all fleets"],
  ["b", "Go to the runbooks"],
  ["n", "Write a new run"],
  ["/", "Search the history, or filter a list"],
  ["m", "Find a member"],
  ["[ ]", "Show the event before, or after"],
  ["l", "Return to now"],
  ["Tab", "Move between controls, lists and grids"],
  ["← ↑ ↓ →", "Move within a list or a grid"],
  ["Enter", "Open a run, a step or a member"],
  ["Esc", "Close a dialog or the details"],
  ["t", "Switch between light and dark"],
  ["?", "Show these keys"],
];

export function showKeys() {
  const rows = HELP.map(([key, meaning]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, meaning)]);
  const close = h("form", { method: "dialog", class: "buttons" }, h("button", {}, "Close"));
  openDialog("Keys", h("dl", { class: "keys" }, rows), close);
}

// A control names its own shortcut, so a key works exactly when its control is there.
document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("textarea, select, input:not([type=range])");
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (isChord || (isTyping && event.key !== "Escape") || document.querySelector("dialog")) return;
  if (isTyping && event.target instanceof HTMLInputElement && !event.target.value) event.target.blur();
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!(control instanceof HTMLElement && control.checkVisibility())) return;
  event.preventDefault();
  if (control instanceof HTMLInputElement) control.focus();
  else control.click();
});

/**
 * The item in the next row of a grid, or the previous, that is nearest to the column of the one at `from`.
 * @param {HTMLElement[]} items
 * @param {number} from
 * @param {number} direction
 */
function acrossRows(items, from, direction) {
  const start = items[from].getBoundingClientRect();
  let best = { index: from, top: start.top, distance: Infinity };
  for (let index = from + direction; items[index]; index += direction) {
    const { top, left } = items[index].getBoundingClientRect();
    if ((top - start.top) * direction < start.height / 2) continue;
    if (best.index !== from && Math.abs(top - best.top) > start.height / 2) break;
    const distance = Math.abs(left - start.left);
    if (distance < best.distance) best = { index, top, distance };
  }
  return best.index;
}

/**
 * Makes a container one stop for Tab, in which the arrow keys move between the items that have `tabindex="-1"`.
 * @template {HTMLElement} E
 * @param {E} container
 * @param {string} label
 * @param {"list" | "grid"} shape
 */
export function arrowKeys(container, label, shape = "list") {
  /** @param {KeyboardEvent} event */
  const keydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !/^(Arrow|Home|End)/.test(event.key)) return;
    const items = /** @type {HTMLElement[]} */ ([...container.querySelectorAll('[tabindex="-1"]')]);
    const at = items.indexOf(/** @type {HTMLElement} */ (event.target));
    const direction = /Up|Left|End/.test(event.key) ? -1 : 1;
    event.preventDefault();
    if (at < 0 || !event.key.startsWith("Arrow")) items.at(direction < 0 ? -1 : 0)?.focus();
    else if (shape === "grid" && /Up|Down/.test(event.key)) items[acrossRows(items, at, direction)].focus();
    else items[at + direction]?.focus();
  };
  return set(container, { tabindex: 0, role: "group", "aria-label": label, keydown });
}
