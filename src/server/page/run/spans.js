// From events to stretches of time, and from times to places on an axis.

/**
 * One attempt at one task. It has no end while it lasts.
 * @typedef {Place & { key: string, phase: string, state: State, start: number, end?: number }} Span
 */

/** @type {Record<string, State | undefined>} */
const ENDINGS = {
  succeeded: "succeeded",
  approved: "succeeded",
  found: "succeeded",
  added: "succeeded",
  removed: "succeeded",
  failed: "failed",
  rejected: "failed",
  unknown: "interrupted",
  missed: "interrupted",
  cancelled: "cancelled",
  skipped: "skipped",
  checked: "skipped",
};

/** A stretch with no event is shortened on the axis only if it is longer than this. */
const LULL_MS = 30_000;

/**
 * @param {Line[]} lines The latest events, without a gap.
 * @param {Status} status
 */
export function spansOf(lines, status) {
  /** @type {Span[]} */
  const spans = [];
  /** @type {Map<string, Span>} */
  const latest = new Map();
  if (lines.length === 0) return spans;
  const [isCut, first] = [lines[0].seq > 1, Date.parse(lines[0].time)];
  /** @type {(place: Place, phase: string) => string} */
  const taskOf = ({ member, step }, phase) => JSON.stringify([member, step, phase]);
  /** @type {(place: Place, phase: string, state: State, start: number, seq?: number) => Span} */
  const open = ({ member, step }, phase, state, start, seq) => {
    const task = taskOf({ member, step }, phase);
    const span = { key: `${task}${seq}`, member, step, phase, state, start };
    latest.set(task, span);
    spans.push(span);
    return span;
  };

  for (const line of lines) {
    const [, phase, event] = line.type.match(/^(step|redo|undo|release|entry)_(.*)/) ?? [];
    if (!phase) continue;
    const [time, ending, known] = [Date.parse(line.time), ENDINGS[event], latest.get(taskOf(line, phase))];
    if (["started", "adding", "removing"].includes(event)) {
      if (known) known.end ??= time;
      const span = open(line, phase, line.question ? "waiting" : "running", time, line.seq);
      if (phase === "entry") span.phase = event;
    } else if (ending) {
      const span = known ?? (isCut && ending !== "skipped" ? open(line, phase, "running", first) : undefined);
      if (span && span.end === undefined) [span.state, span.end] = [ending, time];
    }
  }

  // What began before the first of these events, and still lasts, shows only in the status.
  const lasting = status.steps.filter((it) => !it.progress && ["running", "waiting"].includes(it.state));
  const places = [
    ...lasting.map(({ name, state }) => ({ step: name, state })),
    ...status.activity.filter((it) => it.step),
  ];
  const shown = new Set(spans.filter((span) => span.end === undefined).map((span) => taskOf(span, "")));
  for (const place of isCut ? places : []) {
    if (!shown.has(taskOf(place, ""))) open(place, "step", "state" in place ? place.state : "running", first);
  }
  return spans.sort((a, b) => a.start - b.start);
}

/**
 * Names the task that a step last began, since a status does not tell its action from its undo or release.
 * @param {Line[]} lines
 * @returns {(place: Place) => string} `undo `, `release ` or nothing.
 */
export function tasksIn(lines) {
  const begun = lines.filter((line) => line.step && line.type.endsWith("_started"));
  const types = new Map(begun.map((line) => [`${line.member}\n${line.step}`, line.type]));
  return ({ member, step }) =>
    types
      .get(`${member}\n${step}`)
      ?.match(/^(undo|release)_/)?.[1]
      .concat(" ") ?? "";
}

/**
 * An axis from 0 to 1 over some times. A long lull, such as a night at a gate, is shortened to leave room for the work.
 * @param {number[]} all
 */
export function axisOver(all) {
  const times = [...new Set(all)].sort((a, b) => a - b);
  const gaps = times.slice(1).map((time, index) => time - times[index]);
  const total = times[times.length - 1] - times[0];
  const isLull = (/** @type {number} */ gap) => gap > Math.max(LULL_MS, total / 5);
  const work = gaps.filter((gap) => !isLull(gap)).reduce((sum, gap) => sum + gap, 0);
  const isShortened = work > 0 && work < total / 3;
  const offsets = [0];
  for (const gap of gaps) offsets.push(offsets[offsets.length - 1] + (isShortened && isLull(gap) ? work / 6 : gap));
  const places = offsets.map((offset) => offset / (offsets[offsets.length - 1] || 1));
  const placeOf = new Map(times.map((time, index) => [time, places[index]]));
  return {
    /** @param {number} time One of those that were given. */
    place: (time) => placeOf.get(time) ?? 0,
    /** @param {number} place */
    time(place) {
      const index = Math.min(
        gaps.length - 1,
        places.findLastIndex((it) => it <= place),
      );
      if (index < 0) return times[0];
      return times[index] + (gaps[index] * (place - places[index])) / (places[index + 1] - places[index]);
    },
    lulls: gaps.flatMap((gap, index) =>
      isShortened && isLull(gap) ? { from: times[index], to: times[index + 1] } : [],
    ),
  };
}
