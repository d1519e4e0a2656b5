// What is on the screen, as the URL's fragment, so that a link shows someone else the same.

import { queryString } from "./api.js";
import { session } from "./session.js";

/** The filters that each view last had, by its path. @type {Map<string, string>} */
const lastQueries = new Map();
session.addEventListener("end", () => lastQueries.clear());

/** The fragment of the view that is on the screen. */
let shown = "";

/** Notes that the view for the present address is being put on the screen. */
export function noteShown() {
  shown = location.hash;
}

/** Such as `#/runs/web-1?at=12`. */
export function address() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { path: path || "/", query: new URLSearchParams(query) };
}

/** @param {string} run */
export const runLink = (run) => `#/runs/${encodeURIComponent(run)}`;

/**
 * The link to a view as it was left.
 * @param {string} path
 */
export const viewLink = (path) => `#${path}${lastQueries.get(path) ?? ""}`;

/**
 * Notes a view's filters or selection, and leaves the browser's history as long as it was.
 * @param {import("./api.js").Query} query
 */
export function remember(query) {
  // The browser fires `hashchange` a moment after a link is followed. Until then the old view is still drawing.
  if (location.hash !== shown) return;
  lastQueries.set(address().path, queryString(query));
  const fragment = viewLink(address().path);
  if (fragment !== location.hash) history.replaceState(null, "", fragment);
  noteShown();
}

/** Takes a token out of the fragment, so that it is not passed on with a link. */
export function takeToken() {
  const found = location.hash.match(/[#?&]token=([^&]*)/);
  if (!found) return null;
  history.replaceState(
    null,
    "",
    `#${location.hash
      .replace(found[0], "")
      .replace(/^#/, "")
      .replace(/^([^?&]*)&/, "$1?")}`,
  );
  return new URLSearchParams(`token=${found[1].replaceAll("+", "%2B")}`).get("token");
}
