// The server's runbooks, and the form that plans and starts one.

import { LABELS } from "./advice.js";
import { complaint, get, Problem } from "./api.js";
import { fill, h, write } from "./dom.js";
import { arrowKeys } from "./keys.js";
import { paced } from "./pace.js";
import { alertBox, card, field, plain } from "./parts.js";
import { may } from "./session.js";
import { Submission } from "./submission.js";
import { idsIn } from "./words.js";

/** @param {Runbook[]} runbooks */
function list(runbooks) {
  const row = (/** @type {Runbook} */ { name, kind, params }) =>
    h(
      "a",
      { href: `#/runbooks/${encodeURIComponent(name)}`, tabindex: -1 },
      h("span", { class: "who" }, h("strong", {}, name), h("small", {}, kind)),
      h("span", { class: "quiet" }, params.map((param) => param.name).join(", ") || "no params"),
    );
  const none = "There is no runbook for this token. A server offers the definitions in its folder of runbooks.";
  if (runbooks.length === 0) return h("p", { class: "empty" }, none);
  return card("Choose one", null, arrowKeys(h("div", { class: "runs runbooks" }, runbooks.map(row)), "Runbooks"));
}

/** @param {Param} param */
function controlFor({ choices, default: usual }) {
  // A required choice starts empty, so that nobody gets the first one by oversight.
  const options = (usual === null ? ["", ...choices] : choices).map((it) => h("option", { value: it }, it));
  const control = choices.length > 0 ? h("select", {}, options) : h("input", plain);
  control.value = usual ?? "";
  return control;
}

/**
 * @param {Runbook} runbook
 * @param {AbortSignal} signal
 */
function form({ name, kind, params }, signal) {
  const controls = params.map(controlFor);
  const [only, reason] = [h("input", plain), h("input")];

  /** @returns {Promise<Proposal>} */
  async function proposal() {
    const unset = params.findIndex((param, index) => param.default === null && controls[index].value === "");
    if (unset >= 0) {
      controls[unset].focus();
      throw new Problem({ detail: `The param ${params[unset].name} needs a value.` });
    }
    const set = Object.fromEntries(params.map((param, index) => [param.name, controls[index].value]));
    return { runbook: name, set, only: idsIn(only.value), reason: reason.value.trim() || undefined };
  }

  const hint = "Plan reads the fleet, changes nothing, and shows what the run would do. You can then start it.";
  const submission = new Submission({ proposal }, hint, signal);
  const fields = params.map(({ name, description, pattern, default: usual }, index) => {
    const notes = [description, usual === null && "required", pattern && `must match ${pattern}`];
    return field(name, controls[index], notes.filter(Boolean).join(" · "));
  });
  const plan = submission.planButton("Plan", "Start");
  const element = card(
    "Params",
    h("span", { class: "quiet" }, kind),
    fields,
    kind === "rolling-update" && field(LABELS.only, only, "optional"),
    field("Reason", reason, "optional"),
    may("run") ? h("div", { class: "buttons" }, plan) : h("p", {}, "Starting it needs a token with the role run."),
  );
  element.addEventListener("input", ({ target }) => target === reason || submission.edited());
  element.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target instanceof HTMLInputElement && plan.isConnected) plan.click();
  });
  return h("div", { class: "halves" }, element, may("run") && submission.element);
}

/**
 * @param {string | null} name
 * @param {AbortSignal} signal
 */
export function runbooksView(name, signal) {
  const title = name ? `Runbook ${name}` : "Runbooks";
  document.title = `${title} · rollbook`;
  const [problem, body] = [alertBox(), h("div", {}, h("p", { class: "empty" }, "Loading…"))];
  async function read() {
    /** @type {Runbook[]} */
    const runbooks = await get("runbooks", {}, signal);
    const chosen = runbooks.find((it) => it.name === name);
    write(problem, name && !chosen ? `There is no runbook ${name} for this token.` : "");
    fill(body, chosen ? form(chosen, signal) : list(runbooks));
  }
  paced(signal, read, { failed: (error) => write(problem, complaint(error)) });
  return [h("header", { class: "heading" }, h("h1", {}, title)), problem, body];
}
