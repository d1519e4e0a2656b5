// What the parts of a run's view share: the feed, and the step or member that is selected.

import { remember } from "../address.js";
import { PACE_MS, POLL_MS } from "../limits.js";
import { Feed } from "./feed.js";

/**
 * One part of the view. It is updated whenever anything may have changed, and touches only what has.
 * @typedef {{ element: HTMLElement, update: (status: Status) => void }} Part
 */

export class Scene {
  /** @type {Place} */
  selected;
  /** The state of the members that are shown, the text in their ids, and the text to search the history for. */
  filters;
  #draw;
  #timer = 0;
  #signal;

  /**
   * @param {string} run
   * @param {URLSearchParams} query
   * @param {AbortSignal} signal
   * @param {() => void} draw
   */
  constructor(run, query, signal, draw) {
    this.#signal = signal;
    this.#draw = draw;
    this.selected = { step: query.get("step") ?? undefined, member: query.get("member") ?? undefined };
    this.filters = { show: query.get("show") ?? "", find: query.get("find") ?? "", search: query.get("search") ?? "" };
    const at = Number(query.get("at"));
    this.feed = new Feed(run, Number.isInteger(at) && at > 0 ? at : null, signal, () => this.changed());
    this.feed.focusOn(this.selected.member);
    const ticker = setInterval(() => this.changed(), POLL_MS);
    signal.addEventListener("abort", () => clearInterval(ticker));
  }

  /** The moment that is shown, or null for now. */
  get moment() {
    return this.feed.isPast ? (this.feed.status?.updated ?? null) : null;
  }

  /** Draws soon, and once for all that changes until then. */
  changed() {
    this.#timer ||= setTimeout(() => this.#drawNow(), PACE_MS / 2);
  }

  /** @param {Place} place */
  select({ step, member }) {
    this.selected = { step, member };
    this.feed.focusOn(member);
    this.#drawNow();
  }

  #drawNow() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    if (this.#signal.aborted || document.hidden) return;
    remember({ at: this.feed.at, ...this.selected, ...this.filters });
    this.#draw();
  }
}
