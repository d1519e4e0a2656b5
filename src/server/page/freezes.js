// The banner for the freezes in force. Reading them is also how every view notices a server that hangs.

import { runLink } from "./address.js";
import { get, Problem, Unreachable } from "./api.js";
import { h, redraw } from "./dom.js";
import { POLL_MS, PULSE_MS } from "./limits.js";
import { paced } from "./pace.js";
import { clock } from "./words.js";

export const freezeBanner = h("ul", { class: "freezes", "aria-label": "Freezes" });

/** @param {Freeze} freeze */
function line({ run, fleet, since, until, reason }) {
  return h(
    "li",
    {},
    h("strong", {}, fleet ? `Fleet ${fleet} is frozen` : "Everything is frozen"),
    reason && `: ${reason}`,
    `. No new run or member starts, since ${clock(since)}${until ? ` and until ${clock(until)}` : ""}. `,
    h("a", { class: "link", href: runLink(run) }, "Details"),
  );
}

/** @param {Freeze[]} freezes */
export const showFreezes = (freezes) => redraw(freezeBanner, freezes, () => freezes.map(line));

/** @param {AbortSignal} signal */
export function watchFreezes(signal) {
  const read = async () => showFreezes(await get("freezes", {}, signal, PULSE_MS));
  const failed = (/** @type {unknown} */ error) =>
    error instanceof Problem || error instanceof Unreachable || reportError(error);
  paced(signal, read, { every: POLL_MS, failed });
}
