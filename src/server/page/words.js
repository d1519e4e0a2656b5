// Times, counts and places, in words.

const UNITS = /** @type {const} */ ([
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
]);

const NUMBER = new Intl.NumberFormat("en");
const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/**
 * Its two largest units, as in `1h 30m`.
 * @param {number} milliseconds
 */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const [[unit, size], finer] = UNITS.slice(first);
  const rest = finer ? Math.floor((seconds % size) / finer[1]) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${finer[0]}` : ""}`;
}

/**
 * The local time, with the day unless that is today.
 * @param {string | number} time
 */
export function clock(time, withMilliseconds = false) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const fraction = withMilliseconds ? `.${String(date.getMilliseconds()).padStart(3, "0")}` : "";
  return `${isToday ? "" : `${DAY.format(date)} `}${TIME.format(date)}${fraction}`;
}

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {Place} place */
export const placeName = ({ step, member }) => [step, member].filter(Boolean).join(" on ");

/** @param {Limits} limits */
export function budget({ max_unavailable, max_surge, canary, max_failures }) {
  const parts = [
    `at most ${number(max_unavailable)} down at once`,
    max_surge && `surge of ${number(max_surge)}`,
    canary && `canary of ${number(canary)}`,
    `${max_failures ? count(max_failures, "failure") : "no failure"} tolerated`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** @param {NodeGroup} group */
export function nodeCensus({ nodes, ready, up_to_date, max_concurrent }) {
  return `${count(nodes, "node")}, ${ready} ready, ${up_to_date} up to date; ${max_concurrent} may be updated at once`;
}

/**
 * A history line, as a terminal shows it.
 * @param {Line} line
 */
export const sentence = ({ member, step, message }) => [member, step, message].filter(Boolean).join(" ");

/**
 * The ids in a text, with spaces or commas between them.
 * @param {string} text
 */
export const idsIn = (text) => text.split(/[\s,]+/).filter(Boolean);

/** @param {State} state */
export const hasEnded = (state) => ["succeeded", "failed", "cancelled", "rolled-back"].includes(state);

/**
 * The members that have failed or were skipped, or nothing if there are none.
 * @param {Listed} run
 */
export const setbacks = ({ failed, skipped }) =>
  [failed && `${number(failed)} failed`, skipped && `${number(skipped)} skipped`].filter(Boolean).join(", ");
