// How often the page asks, and how much it draws.

/** The least time between two fetches of one thing. */
export const PACE_MS = 250;
/** After a fetch the page rests this many times as long as it took, so a slow server is asked less often. */
export const REST_FACTOR = 3;
/** The longest such rest. */
export const REST_MS = 10_000;
/** The time before the next try at a server that does not answer. */
export const RETRY_MS = 1000;
/** A read, or a stream, that is silent for this long is taken to be cut off. */
export const SILENCE_MS = 60_000;
/** A server that takes this long over the cheapest of reads is shown as not answering. */
export const PULSE_MS = 4000;
/** The time that a plan has, which reads the whole fleet. */
export const PLAN_MS = 600_000;
/** How often the list of runs is read, and the output of a command that still runs. */
export const POLL_MS = 2000;
/** How often a run with no new event is read, since a change of driver is no event. */
export const QUIET_POLL_MS = 15_000;

/** The events before the moment shown that are kept for the timeline. */
export const RECENT_EVENTS = 1000;
/** Runs or events in one page. */
export const PAGE = 100;
/** Items of a list that are shown before it is unfolded. */
export const FOLDED = 5;
/** Names in a list that is only read, such as a plan's. */
export const NAMES = 200;
export const GRAPH_STEPS = 300;
export const TIMELINE_ROWS = 24;
export const PLOTTED_EVENTS = 500;
/** The largest fleet whose members are drawn with their names, and the largest drawn as big squares. */
export const NAMED_MEMBERS = 60;
export const BIG_SQUARES = 1500;
/** With more zones than this, a fleet is drawn as one grid. */
export const ZONES = 60;
