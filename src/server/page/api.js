// Requests to the server, and whether it answers. Paths are relative, so a proxy may put the page under a prefix.

import { SILENCE_MS } from "./limits.js";
import { dropToken, token } from "./session.js";

/** The server gave no answer. */
export class Unreachable extends Error {}

/** The server answered with an error. */
export class Problem extends Error {
  /** @param {{ status?: number, title?: string, detail?: string, file?: string, line?: number, suggestion?: string }} body */
  constructor(body) {
    super(body.detail ?? body.title);
    this.body = body;
  }
}

/** Fires `change` when the server stops or starts answering. */
export const link = new EventTarget();

/** @type {number | null} */
export let lostAt = null;

let heardAt = Date.now();

/** @param {boolean} isAnswered */
function heard(isAnswered) {
  if (isAnswered) heardAt = Date.now();
  if (isAnswered === (lostAt === null)) return;
  lostAt = isAnswered ? null : heardAt;
  link.dispatchEvent(new Event("change"));
}

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/**
 * The query string for the values that are set, with its question mark.
 * @param {Query} query
 */
export function queryString(query) {
  const pairs = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * @param {string} run
 * @param {string} [part]
 */
export const runPath = (run, part) => `runs/${encodeURIComponent(run)}${part ? `/${part}` : ""}`;

/**
 * Resolves with a response that is a success, before its body is read.
 * @param {string} path
 * @param {RequestInit} init
 */
export async function request(path, init) {
  const sent = token();
  const headers = { ...init.headers, authorization: `Bearer ${sent}` };
  const response = await fetch(`api/v1/${path}`, { ...init, headers, cache: "no-store" }).catch(cutOff);
  const isProblem = response.headers.get("content-type")?.includes("json");
  // A proxy answers for a server that is down.
  if (response.status >= 502 && !isProblem) cutOff(new Error(response.statusText));
  heard(true);
  if (response.ok) return response;
  if (response.status === 401 && sent === token()) dropToken("The server does not know this token.");
  const title = `The server answered ${response.status}`;
  throw new Problem({ title, ...(isProblem ? await response.json().catch(cutOff) : {}) });
}

/**
 * @param {Error} cause
 * @returns {never}
 */
function cutOff(cause) {
  if (cause.name === "AbortError") throw cause;
  heard(false);
  throw new Unreachable("The server does not answer.", { cause });
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 */
export async function get(path, query, signal, patience = SILENCE_MS) {
  return (await request(path + queryString(query), { signal: limited(signal, patience) })).json().catch(cutOff);
}

/**
 * @param {AbortSignal | undefined} signal
 * @param {number} patience
 */
const limited = (signal, patience) => AbortSignal.any([signal ?? [], AbortSignal.timeout(patience)].flat());

/**
 * @param {string} path
 * @param {object} body
 * @param {{ signal?: AbortSignal, patience?: number, headers?: Record<string, string> }} options
 */
export async function post(path, body, { signal, patience = SILENCE_MS, headers } = {}) {
  const init = { body: JSON.stringify(body), headers: { ...headers, "content-type": "application/json" } };
  return (await request(path, { method: "POST", signal: limited(signal, patience), ...init })).json().catch(cutOff);
}

/**
 * What a view has to say of a read that failed. The banner speaks for a server that does not answer.
 * @param {unknown} error
 */
export function complaint(error) {
  if (!(error instanceof Problem || error instanceof Unreachable)) reportError(error);
  return error instanceof Unreachable ? "" : String(error instanceof Error ? error.message : error);
}
