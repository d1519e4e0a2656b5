// Repeating work without crowding the server or the browser.

import { PACE_MS, REST_FACTOR, REST_MS, RETRY_MS } from "./limits.js";

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Resolves once the tab can be seen. */
export async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Does `work` now, and again whenever it is poked, until `signal` aborts. Work that fails is tried again.
 * Pokes that come during the work or the rest after it count as one.
 * To hurry is to poke and end the rest, for a person who waits.
 * @param {AbortSignal} signal
 * @param {() => unknown} work
 * @param {{ every?: number, failed: (error: unknown) => void }} options
 */
export function paced(signal, work, { every, failed }) {
  let [poked, hurried] = [Promise.withResolvers(), Promise.withResolvers()];
  const poke = () => poked.resolve(null);
  const hurry = () => {
    poke();
    hurried.resolve(null);
  };
  const timer = every && setInterval(poke, every);
  signal.addEventListener("abort", () => clearInterval(timer));

  (async () => {
    for (await visible(); !signal.aborted; await visible()) {
      [poked, hurried] = [Promise.withResolvers(), Promise.withResolvers()];
      const began = performance.now();
      try {
        await work();
        const rest = Math.min(REST_MS, (performance.now() - began) * REST_FACTOR);
        await Promise.all([sleep(PACE_MS), Promise.race([sleep(rest), hurried.promise]), poked.promise]);
      } catch (error) {
        if (!signal.aborted) failed(error);
        await sleep(RETRY_MS);
      }
    }
  })();
  return { poke, hurry };
}
