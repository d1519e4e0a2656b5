// Chooses the view for the address. A view lasts until its signal aborts.

import { address, noteShown, takeToken } from "./address.js";
import { complaint, get } from "./api.js";
import { closeDialogs } from "./dialog.js";
import { fill, h, write } from "./dom.js";
import { main, mountFrame, updateFrame } from "./frame.js";
import { showFreezes, watchFreezes } from "./freezes.js";
import { membersView } from "./members.js";
import { newRunView } from "./new-run.js";
import { paced } from "./pace.js";
import { alertBox } from "./parts.js";
import { runView } from "./run/view.js";
import { runbooksView } from "./runbooks.js";
import { runsView } from "./runs.js";
import { keepToken, me, session, signedIn, token } from "./session.js";
import { isToken, signInView } from "./sign-in.js";

let current = new AbortController();

/** @param {AbortSignal} signal */
function greetingView(signal) {
  const problem = alertBox();
  const greet = async () => {
    signedIn(await get("me", {}, signal));
    show();
  };
  paced(signal, greet, { failed: (error) => write(problem, complaint(error)) });
  return [h("p", { class: "empty" }, "Signing in…"), problem];
}

/**
 * @param {string} refusal
 * @param {AbortSignal} signal
 */
function view(refusal, signal) {
  const { path, query } = address();
  if (!me) showFreezes([]);
  if (!token()) return signInView(refusal);
  watchFreezes(signal);
  if (!me) return greetingView(signal);
  const [, section, name] = path.match(/^\/(\w*)\/?(.*)/s) ?? [];
  // Unlike decodeURIComponent, this takes a link that was cut in the middle of an escape.
  const subject = new URLSearchParams(`name=${name?.replaceAll("+", "%2B") ?? ""}`).get("name") || null;
  if (section === "new") return newRunView(signal);
  if (section === "members") return membersView(query, signal);
  if (section === "runbooks") return runbooksView(subject, signal);
  return section === "runs" && subject ? runView(subject, query, signal) : runsView(query, signal);
}

/** @param {string} refusal Why the last token was given up. */
function show(refusal = "") {
  const given = takeToken();
  // The end of the last session shows the view.
  if (given && isToken(given) && given !== token()) return keepToken(given, false);
  noteShown();
  current.abort();
  current = new AbortController();
  closeDialogs();
  document.title = "rollbook";
  updateFrame(address().path);
  fill(main, view(refusal, current.signal));
  const first = main.querySelector("[autofocus]");
  (first instanceof HTMLElement ? first : main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

mountFrame();
addEventListener("hashchange", () => show());
session.addEventListener("end", (event) => show(/** @type {CustomEvent<string>} */ (event).detail));
show();
