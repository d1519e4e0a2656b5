// A run's events as they happen. EventSource cannot send a token, so the stream is read with fetch.

import { request, runPath } from "../api.js";
import { POLL_MS, RETRY_MS, SILENCE_MS } from "../limits.js";
import { sleep, visible } from "../pace.js";

/**
 * The lines in some whole server-sent events.
 * @param {string[]} events
 * @returns {Line[]}
 */
function parse(events) {
  const data = events.map((event) => [...event.matchAll(/(?:^|\n)data: ?([^\n]*)/g)].map((it) => it[1]).join("\n"));
  return data.filter(Boolean).map((text) => JSON.parse(text));
}

/**
 * Reads one connection to its end. A hidden tab hangs up, since a browser opens only six connections to a server.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(lines: Line[]) => void} take
 */
async function readOnce(path, signal, take) {
  const hangUp = new AbortController();
  document.addEventListener("visibilitychange", () => hangUp.abort(), { signal: hangUp.signal });
  let watchdog = setTimeout(() => hangUp.abort(), SILENCE_MS);
  try {
    const { body } = await request(path, { signal: AbortSignal.any([signal, hangUp.signal]) });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => hangUp.abort(), SILENCE_MS);
      const events = (rest + chunk.value).split("\n\n");
      rest = events.pop() ?? "";
      take(parse(events));
    }
  } finally {
    clearTimeout(watchdog);
    hangUp.abort();
  }
}

/**
 * Hands over each event after `after` once and in order, across lost connections, until `signal` aborts.
 * @param {string} run
 * @param {number} after
 * @param {AbortSignal} signal
 * @param {{ take: (lines: Line[]) => void, broken: () => void }} listener
 */
export async function follow(run, after, signal, { take, broken }) {
  let last = after;
  for (await visible(); !signal.aborted; await visible()) {
    try {
      await readOnce(`${runPath(run, "events")}?after=${last}`, signal, (lines) => {
        if (lines.length === 0 || signal.aborted) return;
        last = lines[lines.length - 1].seq;
        take(lines);
      });
      // The stream of a finished run ends, but a rollback or a release can still add to it.
      await sleep(POLL_MS);
    } catch {
      broken();
      await sleep(RETRY_MS);
    }
  }
}
