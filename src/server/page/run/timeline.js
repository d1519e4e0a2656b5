// When each step ran: a row for each step of the run, and one for each member.

import { h, keyed, redraw, set, styled, write } from "../dom.js";
import { arrowKeys } from "../keys.js";
import { TIMELINE_ROWS } from "../limits.js";
import { card } from "../parts.js";
import { clock, duration, number, placeName } from "../words.js";
import { axisOver, spansOf } from "./spans.js";

/** @typedef {import("./spans.js").Span} Span */

const TICKS = [0, 0.25, 0.5, 0.75, 1];

/** @param {Span} span */
function nameOf({ step = "", phase, member }) {
  const words = [phase !== "step" && phase, member && step.slice(step.lastIndexOf("/") + 1)];
  return words.filter(Boolean).join(" ");
}

/**
 * The rows to draw. Of too many, those that have failed or still last are kept, and then the latest.
 * @param {Span[]} spans
 */
function chooseRows(spans) {
  const rows = [...Map.groupBy(spans, (span) => (span.member ? `member ${span.member}` : `step ${span.step}`))];
  const urgency = (/** @type {Span[]} */ row) =>
    row.at(-1)?.state === "failed" ? 2 : row.some((it) => !it.end) ? 1 : 0;
  const kept = new Set(rows.toSorted(([, a], [, b]) => urgency(a) - urgency(b)).slice(-TIMELINE_ROWS));
  return { rows: rows.filter((row) => kept.has(row)), total: rows.length };
}

/**
 * A lane for each span, so that those which overlap lie below one another.
 * @param {Span[]} spans
 */
function lanesOf(spans) {
  /** @type {number[]} */
  const ends = [];
  const lanes = spans.map((span) => {
    const free = ends.findIndex((end) => end <= span.start);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = span.end ?? Infinity;
    return { span, lane };
  });
  return { lanes, count: ends.length };
}

/**
 * @param {import("./scene.js").Scene} scene
 * @returns {import("./scene.js").Part}
 */
export function timeline(scene) {
  const [ticks, lulls, list] = [h("div", { class: "ticks" }), h("div", { class: "lulls" }), h("div")];
  const note = h("span", { class: "quiet" });
  const element = card(
    "Timeline",
    note,
    arrowKeys(h("div", { class: "timeline" }, ticks, list, lulls), "Steps in time", "grid"),
  );

  /** @param {[string, Span[]]} row */
  const createRow = ([, [{ member, step }]]) =>
    h("div", { class: "track" }, h("span", { title: member ?? step }, member ?? step), h("div"));

  /** @param {{ span: Span }} lane */
  const createBar = ({ span }) =>
    h(
      "button",
      { type: "button", tabindex: -1, "data-phase": span.phase, click: () => scene.select(span) },
      h("span", {}, nameOf(span)),
    );

  return {
    element,
    update(status) {
      const { lines } = scene.feed;
      const { rows, total } = chooseRows(spansOf(lines, status));
      element.hidden = rows.length === 0;
      if (element.hidden) return;
      const longest = Math.max(...rows.map(([, [{ member, step }]]) => (member ?? step ?? "").length));
      styled(element, { "--longest": `${longest + 2}ch` });
      const now = Math.max(Date.parse(status.updated), scene.moment ? 0 : Date.now());
      const axis = axisOver(rows.flatMap(([, spans]) => spans.flatMap((span) => [span.start, span.end ?? now])));
      /** @type {(from: number, to: number) => Record<string, string>} */
      const stretch = (from, to) => ({
        left: `${100 * axis.place(from)}%`,
        width: `${100 * (axis.place(to) - axis.place(from))}%`,
      });

      /** @type {(bar: HTMLElement, lane: { span: Span, lane: number }) => void} */
      const updateBar = (bar, { span, lane }) => {
        const lasted = (span.end ?? now) - span.start;
        const took = lasted < 1000 ? `${lasted}ms` : duration(lasted);
        const task = span.phase === "step" ? "" : `${span.phase} `;
        const words = `${task}${placeName(span)} · ${span.state} · ${clock(span.start)}, ${took}`;
        set(bar, { "data-state": span.state, title: words, "aria-label": words });
        write(bar.children[0], nameOf(span) || took);
        styled(bar, { ...stretch(span.start, span.end ?? now), "--lane": String(lane) });
      };
      keyed(
        list,
        rows,
        ([key]) => key,
        createRow,
        (row, [, spans]) => {
          const { lanes, count } = lanesOf(spans);
          styled(row, { "--lanes": String(count) });
          keyed(row.children[1], lanes, ({ span }) => span.key, createBar, updateBar);
        },
      );

      const isBrief = axis.time(0.25) - axis.time(0) < 1000;
      const labels = TICKS.map((place) => clock(axis.time(place), isBrief));
      redraw(ticks, labels, () => labels.map((label) => h("span", {}, label)));
      const bands = axis.lulls.map(({ from, to }) => ({ styles: stretch(from, to), words: duration(to - from) }));
      redraw(lulls, bands, () => bands.map(({ styles, words }) => styled(h("span", {}, words), styles)));
      const notes = [
        lines[0].seq > scene.feed.first && `from event ${number(lines[0].seq)}; the slider shows earlier ones`,
        total > rows.length && `${rows.length} of ${number(total)} rows`,
        bands.length > 0 && "hatched stretches are shortened",
      ];
      write(note, notes.filter(Boolean).join(" · "));
    },
  };
}
