// The server words its advice for a terminal. Here it names the page's own fields and links.

import { runLink } from "./address.js";
import { h } from "./dom.js";

/** The label of the field that stands for each option. */
export const LABELS = {
  set: "Parameters",
  dir: "Folder",
  with: "Supporting documents",
  id: "Run id",
  only: "Only these members",
  exclude: "Not these members",
  once: "Make the changes once, then end",
  supersede: "Cancel a run that has locked the fleet",
};

const OPTION = new RegExp(`\`?(?<![\\w-])--(${Object.keys(LABELS).join("|")})(?![\\w-])(?: ([^\`\\s]+)\`|\`)?`, "g");
const RUN_COMMAND = /(?:run: |`)rollbook (wait|resume|cancel) ([\w.:+@-]+)(?:`|$)/m;

/** @param {string} text */
export function withLabels(text) {
  return text
    .replace(", or `folder` in the API", "")
    .replace(OPTION, (_, /** @type {keyof typeof LABELS} */ option, value) =>
      value ? `${value} under “${LABELS[option]}”` : `“${LABELS[option]}”`,
    );
}

/**
 * @param {string} text
 * @returns {Content}
 */
export function inPageWords(text) {
  const found = RUN_COMMAND.exec(text);
  if (!found) return withLabels(text);
  const [whole, verb, run] = found;
  return [
    withLabels(text.slice(0, found.index)),
    verb === "cancel" ? "cancel " : "the page of ",
    h("a", { class: "link", href: runLink(run) }, `run ${run}`),
    inPageWords(text.slice(found.index + whole.length)),
  ];
}
