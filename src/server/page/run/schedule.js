// A schedule's times, and the runs that it has started.

import { complaint, get } from "../api.js";
import { h, redraw, write } from "../dom.js";
import { arrowKeys } from "../keys.js";
import { FOLDED, POLL_MS } from "../limits.js";
import { paced } from "../pace.js";
import { alertBox, card } from "../parts.js";
import { showRuns } from "../runs.js";
import { clock } from "../words.js";

/**
 * @param {AbortSignal} signal
 * @returns {import("./scene.js").Part}
 */
export function schedule(signal) {
  let name = "";
  const [times, problem, list, none] = [h("p"), alertBox(), h("div", { class: "runs" }), h("p", { class: "quiet" })];
  const all = h("a", { class: "link" }, "All runs of this name");
  const element = card("Schedule", all, times, problem, arrowKeys(list, "Its latest runs"), none);

  async function read() {
    if (!name) return;
    const { runs } = await get("runs", { name, limit: 2 * FOLDED }, signal);
    showRuns(list, runs);
    write(none, runs.length ? "" : "It has started no run yet.");
    write(problem, "");
  }
  const reading = paced(signal, read, { every: POLL_MS, failed: (error) => write(problem, complaint(error)) });

  return {
    element,
    update({ schedule }) {
      element.hidden = !schedule;
      if (!schedule) return;
      if (name !== schedule.starts) reading.hurry();
      name = schedule.starts;
      all.href = `#/?name=${encodeURIComponent(name)}`;
      redraw(times, schedule, () => [
        `Starts ${name} at `,
        h("code", {}, schedule.cron),
        ` in ${schedule.time_zone}.`,
        schedule.next && ` The next time is ${clock(schedule.next)}, by your clock.`,
      ]);
    },
  };
}
