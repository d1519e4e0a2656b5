// How far a rollout is through its waves, and what its guards have found.

import { complaint } from "../api.js";
import { h, keyed, redraw, write } from "../dom.js";
import { arrowKeys } from "../keys.js";
import { PLOTTED_EVENTS } from "../limits.js";
import { paced } from "../pace.js";
import { alertBox, card } from "../parts.js";
import { clock, hasEnded, number } from "../words.js";
import { guardPlot, VERDICTS } from "./guard-plot.js";
import { Search } from "./search.js";

const TYPES = "guard_good,guard_bad,guard_no_data,guard_tripped,wave_passed";

/** @param {Status} status */
function standing({ wave, members, state }) {
  const counted = members.filter((member) => !member.isNew);
  const tally = (/** @type {State} */ wanted) => counted.filter((it) => it.state === wanted && !it.awaits_undo).length;
  const updated = tally("succeeded") + counted.filter((member) => member.awaits_undo).length;
  const [rest, back] = [tally("pending"), tally("rolled-back")];
  const others = counted.length - updated - rest - back - tally("unchanged");
  const parts = [
    wave && `Wave ${wave.number} of ${wave.of}`,
    wave?.bake_until && !hasEnded(state) && `baking until ${clock(wave.bake_until)} at the earliest`,
    `${number(updated)} updated, ${number(rest)} not updated${back ? `, ${number(back)} rolled back` : ""}`,
    others > 0 && `${number(others)} under way, failed or skipped`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/**
 * @param {import("./scene.js").Scene} scene
 * @param {AbortSignal} signal
 * @returns {import("./scene.js").Part}
 */
export function waves(scene, signal) {
  const { feed } = scene;
  /** @type {Search | null} */
  let search = null;
  const [summary, problem, list] = [h("span"), alertBox(), h("div", { class: "stack" })];
  const note = h("p", { class: "quiet" });
  const element = card("Waves and guards", summary, problem, list, note);

  async function read() {
    if (!search) return;
    const known = search.lines.length;
    await search.advance(feed.head, signal);
    write(problem, "");
    if (search.lines.length > known) scene.changed();
  }
  const reading = paced(signal, read, { failed: (error) => write(problem, complaint(error)) });

  /** @type {(box: HTMLElement, guard: Guard, recorded: Line[]) => void} */
  function drawGuard(box, guard, recorded) {
    const lines = recorded.filter((line) => line.step === guard.rollout).slice(-PLOTTED_EVENTS);
    const [heading, plot] = box.children;
    redraw(heading, guard, () => [
      h("h3", {}, [guard.rollout, guard.name].filter(Boolean).join(" · ")),
      h("span", { class: "badge", "data-state": VERDICTS[guard.verdict] }, guard.verdict.replace("-", " ")),
      h("span", {}, guard.note),
    ]);
    redraw(plot, lines.at(-1)?.seq, () => lines.length > 0 && guardPlot(guard, lines, (seq) => feed.goTo(seq)));
  }

  return {
    element,
    update(status) {
      const { wave, guards = [] } = status;
      element.hidden = !wave && guards.length === 0;
      if (element.hidden) return;
      write(summary, standing(status));
      if (guards.length > 0) search ??= new Search(feed.run, { types: TYPES }, 0, Infinity);
      reading.poke();
      const recorded = search?.lines.filter((line) => line.seq <= status.seq) ?? [];
      keyed(
        list,
        guards,
        (guard) => `${guard.rollout}\n${guard.name}`,
        (guard) =>
          h("div", { class: "guard" }, h("div", { class: "row" }), arrowKeys(h("div"), `Polls of ${guard.name}`)),
        (box, guard) => drawGuard(box, guard, recorded),
      );
      write(
        note,
        guards.length
          ? "A dot is a recorded poll. A good poll after a good one is only recorded if it is clearly worse."
          : "",
      );
    },
  };
}
