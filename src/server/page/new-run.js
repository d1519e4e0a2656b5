// The box in which a definition is validated, planned and submitted.

import { runLink } from "./address.js";
import { Problem, post, Unreachable } from "./api.js";
import { fill, h } from "./dom.js";
import { button, card, choice, field } from "./parts.js";
import { planCards } from "./plan.js";
import { may } from "./session.js";

const EXAMPLE = `kind: rolling-update
name: patch
members: [web-1, web-2, web-3]
budget: {max_unavailable: 1, canary: 1, approve_after_canary: true}
each:
  - name: upgrade
    run: echo "upgrading $MEMBER_ID"`;

const plain = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };

// The controls outlive the view, so that a look at a run does not lose the draft.
const text = h("textarea", { ...plain, rows: 18, wrap: "off", placeholder: EXAMPLE, autofocus: true });
const file = h("input", { ...plain, value: "definition.yaml" });
const params = h("textarea", { ...plain, rows: 2 });
const [folder, id, only, exclude] = Array.from({ length: 4 }, () => h("input", plain));
const reason = h("input");
const [once, supersede] = Array.from({ length: 2 }, () => h("input", { type: "checkbox" }));
const included = h("input", { type: "file", multiple: true });
const supporting = h("input", { type: "file", multiple: true });

/** The last submission that got no answer. Sent again with the same key, it cannot make a second run. */
let unanswered = { body: "", key: "" };

/** @param {HTMLInputElement} input */
const chosen = (input) => [...(input.files ?? [])];

/** @param {HTMLInputElement} input */
const ids = (input) => input.value.split(/[\s,]+/).filter(Boolean);

/** @param {string} line */
function parameter(line) {
  const [name, value] = line.split(/=(.*)/);
  if (value === undefined) throw new Problem({ detail: `The parameter "${line}" is not NAME=VALUE.` });
  return [name.trim(), value];
}

async function definition() {
  const name = file.value.trim() || file.defaultValue;
  const others = [...chosen(included), ...chosen(supporting)];
  const files = await Promise.all(others.map(async (it) => [it.name, await it.text()]));
  return {
    file: name,
    files: Object.fromEntries([...files, [name, text.value]]),
    with: chosen(supporting).map((it) => it.name),
    set: Object.fromEntries(
      params.value
        .split("\n")
        .filter((line) => line.trim())
        .map(parameter),
    ),
    folder: folder.value.trim() || undefined,
  };
}

async function validate() {
  const { kind, name } = await post("validate", await definition());
  return h("p", { class: "card", "data-state": "succeeded" }, `It is valid: ${kind} ${name}`);
}

async function plan() {
  return planCards(await post("plan", { ...(await definition()), only: ids(only), exclude: ids(exclude) }));
}

/** @param {AbortSignal} signal */
async function submit(signal) {
  const body = {
    ...(await definition()),
    only: ids(only),
    exclude: ids(exclude),
    once: once.checked,
    supersede: supersede.checked,
    id: id.value.trim() || undefined,
    reason: reason.value.trim() || undefined,
  };
  if (unanswered.body !== JSON.stringify(body)) {
    // The key becomes the run's id, so it is made as the server makes those.
    const { name } = await post("validate", await definition());
    const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(16).padStart(8, "0");
    unanswered = {
      body: JSON.stringify(body),
      key: `${name.replace(/[^\w.-]/g, "-").slice(0, 64)}-${suffix}`.replace(/^[-.]+/, ""),
    };
  }
  const run = await post("runs", body, body.id ? {} : { "idempotency-key": unanswered.key });
  unanswered = { body: "", key: "" };
  if (!signal.aborted) location.hash = runLink(run.id);
  return null;
}

/** @param {number} line */
function selectLine(line) {
  const lines = text.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, it) => sum + it.length + 1, 0);
  text.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  text.focus();
}

/** @param {unknown} error */
function failure(error) {
  const { file: where, line, suggestion } = error instanceof Problem ? error.body : {};
  const message = error instanceof Error ? error.message : String(error);
  const advice = error instanceof Unreachable ? "It is safe to send the same again." : suggestion;
  return h(
    "div",
    { class: "card", "data-state": "failed", role: "alert" },
    h("pre", {}, message),
    advice && !message.includes(advice) && h("p", {}, advice),
    !!line &&
      where === file.value.trim() &&
      h(
        "p",
        {},
        button(`Go to line ${line}`, () => selectLine(line)),
      ),
  );
}

/** @param {AbortSignal} signal */
export function newRunView(signal) {
  document.title = "New run · rollbook";
  if (!may("submit")) return h("p", { class: "empty" }, "A new run needs a token with the role submit.");

  const hint = "Validate checks the text. Plan reads the fleet, changes nothing, and shows what a run would do.";
  const result = h("div", { class: "stack", "aria-live": "polite" }, h("p", { class: "empty" }, hint));
  let isBusy = false;
  /** @param {(signal: AbortSignal) => Promise<Content>} work */
  const attempt = (work) => async () => {
    if (isBusy) return;
    isBusy = true;
    fill(result, h("p", { class: "empty" }, "Asking the server…"));
    fill(result, await work(signal).catch(failure));
    result.firstElementChild?.scrollIntoView({ block: "nearest" });
    isBusy = false;
  };
  const options = h(
    "details",
    {},
    h("summary", {}, "More options"),
    h(
      "div",
      { class: "fields" },
      field("Files that it includes", included),
      field("Supporting documents", supporting),
      field("File name", file, "names a nameless run"),
      field("Run id", id),
      field("Only these members", only),
      field("Not these members", exclude),
      choice("Converge once, and end", once),
      choice("Cancel a run that holds the fleet", supersede),
    ),
  );
  const form = card(
    "What to run",
    null,
    field("Definition", text, "YAML or JSON"),
    field("Parameters", params, "NAME=VALUE, one a line"),
    h("div", { class: "fields" }, field("Folder", folder, "on the server"), field("Reason", reason)),
    options,
    h(
      "div",
      { class: "buttons" },
      button("Validate", attempt(validate)),
      button("Plan", attempt(plan)),
      button("Submit", attempt(submit), "primary"),
    ),
  );
  return [h("header", { class: "heading" }, h("h1", {}, "New run")), h("div", { class: "halves" }, form, result)];
}
