// Keeps one run's status and latest events at hand: as they are now, or as they were at a chosen event.
//
// The stream only says that there is news. The status is then read again, at a pace that follows what it costs.

import { complaint, get, runPath } from "../api.js";
import { QUIET_POLL_MS, RECENT_EVENTS } from "../limits.js";
import { paced } from "../pace.js";
import { withInstances } from "./instances.js";
import { Search } from "./search.js";
import { follow } from "./stream.js";

/** The events after which a run may have other steps. */
const RESHAPING = ["run_renewed", "provisioning_planned", "steps_undoing"];

export class Feed {
  /** The event that was asked for, or null for now. @type {number | null} */
  at;
  /** @type {Status | null} */
  status = null;
  /** Whether that status is of an earlier moment. */
  isPast = false;
  /** @type {PlannedStep[]} */
  outline = [];
  /** The oldest event that has not been pruned. */
  first = 1;
  /** The latest event that the run is known to have. */
  head = 0;
  problem = "";

  /** The latest events, without a gap. @type {Line[]} */
  #tail = [];
  /** The same for an earlier moment that the tail does not reach. @type {Line[]} */
  #earlier = [];
  /** The member whose steps are read with the status. @type {string | undefined} */
  #member;
  #streamed = 0;
  /** @type {AbortController | null} */
  #stream = null;
  #isOutlineStale = true;
  #signal;
  #changed;

  /**
   * @param {string} run
   * @param {number | null} at
   * @param {AbortSignal} signal
   * @param {() => void} changed
   */
  constructor(run, at, signal, changed) {
    this.run = run;
    this.at = at;
    this.#signal = signal;
    this.#changed = changed;
    const failed = (/** @type {unknown} */ error) => {
      this.problem = complaint(error);
      changed();
    };
    this.reading = paced(signal, () => this.#read(), { every: QUIET_POLL_MS, failed });
  }

  /** The events that lead up to the status. */
  get lines() {
    const seq = this.status?.seq ?? 0;
    const lines = this.#reaches(seq) || !this.isPast ? this.#tail : this.#earlier;
    return lines.filter((line) => line.seq <= seq).slice(-RECENT_EVENTS);
  }

  /**
   * An event, if it is at hand.
   * @param {number} seq
   */
  line(seq) {
    return [this.#tail, this.#earlier].map((lines) => lines[seq - lines[0]?.seq]).find(Boolean);
  }

  /** @param {number | null} at */
  goTo(at) {
    this.at = at === null ? null : Math.min(Math.max(this.first, at), this.head);
    this.reading.hurry();
    this.#changed();
  }

  /** @param {string | undefined} member */
  focusOn(member) {
    if (member === this.#member) return;
    this.#member = member;
    if (member) this.reading.hurry();
  }

  /**
   * @param {number | null} at
   * @returns {Promise<Status>}
   */
  async #readStatus(at) {
    const member = this.#member;
    const status = await get(runPath(this.run), { at, member }, this.#signal);
    return { ...status, members: withInstances(status), focus: member };
  }

  /** @param {number} seq */
  #reaches(seq) {
    return this.#streamed >= seq && this.#tail[0]?.seq <= Math.max(this.first, seq - RECENT_EVENTS + 1);
  }

  async #read() {
    if (this.at === null || !this.#stream) await this.#readPresent();
    if (this.at !== null && !(this.isPast && this.status?.seq === this.at && this.status.focus === this.#member)) {
      this.at = Math.min(Math.max(this.first, this.at), this.head);
      await this.#readPast(this.at);
    }
    this.problem = "";
    this.#changed();
  }

  async #readPresent() {
    const status = await this.#readStatus(null);
    // The address may hold a name, which could later mean another run.
    this.run = status.id;
    if (this.#isOutlineStale) {
      this.outline = (await get(runPath(this.run, "graph"), {}, this.#signal)).steps;
      this.#isOutlineStale = false;
    }
    [this.first, this.head] = [(status.trimmed ?? 0) + 1, Math.max(this.head, status.seq)];
    if (!this.#stream || status.seq - this.#streamed > 2 * RECENT_EVENTS) this.#follow(status.seq);
    if (this.at === null) [this.status, this.isPast] = [status, false];
  }

  /** @param {number} at */
  async #readPast(at) {
    const after = Math.max(this.first - 1, at - RECENT_EVENTS);
    const search = new Search(this.run, {}, after, at - after);
    const [status] = await Promise.all([this.#readStatus(at), this.#reaches(at) || search.advance(at, this.#signal)]);
    this.#earlier = search.isReady ? search.lines : this.#tail.filter((line) => line.seq <= at);
    [this.status, this.isPast] = [status, true];
  }

  /**
   * Starts the stream shortly before an event. A stream that has fallen far behind skips ahead in this way.
   * @param {number} seq
   */
  #follow(seq) {
    this.#stream?.abort();
    this.#stream = new AbortController();
    [this.#tail, this.#streamed] = [[], Math.max(0, seq - RECENT_EVENTS)];
    follow(this.run, this.#streamed, AbortSignal.any([this.#signal, this.#stream.signal]), {
      take: (lines) => this.#take(lines),
      broken: this.reading.poke,
    });
  }

  /** @param {Line[]} lines */
  #take(lines) {
    this.#tail = this.#tail.concat(lines).slice(-2 * RECENT_EVENTS);
    this.#streamed = lines[lines.length - 1].seq;
    this.head = Math.max(this.head, this.#streamed);
    const isReshaped = lines.some((line) => RESHAPING.includes(line.type));
    this.#isOutlineStale ||= isReshaped;
    if (isReshaped || this.#streamed > (this.status?.seq ?? 0)) this.reading.poke();
    this.#changed();
  }
}
