// The events of a run that match a filter. Each is fetched once, and only as many as are wanted.

import { get, runPath } from "../api.js";
import { RECENT_EVENTS } from "../limits.js";

export class Search {
  /** @type {Line[]} */
  lines = [];
  /** Whether the server has answered yet. */
  isReady = false;

  /**
   * @param {string} run
   * @param {Place & { search?: string, types?: string }} filter
   * @param {number} after
   * @param {number} wanted
   */
  constructor(run, filter, after, wanted) {
    this.run = run;
    this.filter = filter;
    this.after = after;
    this.wanted = wanted;
  }

  /**
   * Whether there may be more up to an event than was fetched.
   * @param {number} head
   */
  isShortOf(head) {
    return this.lines.length >= this.wanted && this.after < head;
  }

  /**
   * Reads on, until it has as many as are wanted or has passed `head`.
   * @param {number} head
   * @param {AbortSignal} signal
   */
  async advance(head, signal) {
    while (this.after < head && this.lines.length < this.wanted) {
      const limit = Math.min(RECENT_EVENTS, this.wanted - this.lines.length);
      const page = await get(runPath(this.run, "history"), { ...this.filter, after: this.after, limit }, signal);
      this.lines = this.lines.concat(page.events);
      this.after = page.next ?? Math.max(head, page.events.at(-1)?.seq ?? 0);
    }
    this.isReady = true;
  }
}
