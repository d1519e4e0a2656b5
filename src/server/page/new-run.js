// The form in which a definition is written, to be validated, planned and submitted.

import { LABELS } from "./advice.js";
import { Problem } from "./api.js";
import { h } from "./dom.js";
import { button, card, choice, field, plain } from "./parts.js";
import { may, session } from "./session.js";
import { Submission } from "./submission.js";
import { idsIn } from "./words.js";

const EXAMPLE = `kind: rolling-update
name: patch
members: [web-1, web-2, web-3]
budget: {max_unavailable: 1, canary: 1, approve_after_canary: true}
each:
  - name: upgrade
    run: echo "upgrading $MEMBER_ID"`;

// The controls outlive the view, so that a look at a run does not lose the draft.
const text = h("textarea", { ...plain, rows: 18, wrap: "off", placeholder: EXAMPLE, autofocus: true });
const file = h("input", { ...plain, placeholder: "definition.yaml" });
const params = h("textarea", { ...plain, rows: 2 });
const [folder, id, only, exclude] = Array.from({ length: 4 }, () => h("input", plain));
const reason = h("input");
const [once, supersede] = Array.from({ length: 2 }, () => h("input", { type: "checkbox" }));
const [included, supporting] = Array.from({ length: 2 }, () => h("input", { type: "file", multiple: true }));
const foldedFields = [included, supporting, file, id, only, exclude];

function clear() {
  for (const control of [text, params, folder, reason, ...foldedFields]) control.value = "";
  for (const box of [once, supersede]) box.checked = false;
}
session.addEventListener("end", clear);

const fileName = () => file.value.trim() || file.placeholder;

/** @param {HTMLInputElement} input */
const chosen = (input) => [...(input.files ?? [])];

/**
 * A file's very bytes, so that the server decodes or refuses them as the command line would.
 * @param {File} attached
 * @returns {Promise<[string, { base64: string }]>}
 */
function bytesOf(attached) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve([attached.name, { base64: String(reader.result).split(",")[1] ?? "" }]);
    reader.onerror = () => reject(new Error(`${attached.name} cannot be read. If it has changed, attach it again.`));
    reader.readAsDataURL(attached);
  });
}

/** @param {string} line */
function parameter(line) {
  const [name, value] = line.split(/=(.*)/);
  if (value === undefined) throw new Problem({ detail: `The parameter "${line}" is not NAME=VALUE.` });
  return [name.trim(), value];
}

/** @returns {Promise<Proposal>} */
async function proposal() {
  const files = await Promise.all([...chosen(included), ...chosen(supporting)].map(bytesOf));
  const lines = params.value.split("\n").filter((line) => line.trim());
  return {
    file: fileName(),
    files: Object.fromEntries([...files, [fileName(), text.value]]),
    with: chosen(supporting).map((it) => it.name),
    set: Object.fromEntries(lines.map(parameter)),
    folder: folder.value.trim() || undefined,
    only: idsIn(only.value),
    exclude: idsIn(exclude.value),
    once: once.checked,
    supersede: supersede.checked,
    id: id.value.trim() || undefined,
    reason: reason.value.trim() || undefined,
  };
}

/** @param {number} line */
function selectLine(line) {
  const lines = text.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, it) => sum + it.length + 1, 0);
  text.focus();
  text.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  text.scrollTo(0, (text.scrollHeight * (line - 0.5)) / lines.length - text.clientHeight / 2);
  text.scrollIntoView({ block: "nearest" });
}

/** @param {Problem} problem */
function pointAt({ body: { file: where, line } }) {
  const control = line && where === fileName() && button(`Go to line ${line}`, () => selectLine(line));
  return control ? h("p", {}, control) : null;
}

/** @param {AbortSignal} signal */
export function newRunView(signal) {
  document.title = "New run · rollbook";
  if (!may("submit")) return h("p", { class: "empty" }, "A new run needs a token with the role submit.");

  const hint = "Validate checks the text. Plan reads the fleet, changes nothing, and shows what a run would do.";
  const submission = new Submission({ proposal, clear, pointAt }, hint, signal);
  // An option of a draft is never in force out of sight.
  const hasOptions = foldedFields.some((control) => control.value) || once.checked || supersede.checked;
  const options = h(
    "details",
    { open: hasOptions },
    h("summary", {}, "More options"),
    h(
      "div",
      { class: "fields" },
      field("Files that it includes", included),
      field(LABELS.with, supporting),
      field("File name", file, "the default name of the run"),
      field(LABELS.id, id),
      field(LABELS.only, only),
      field(LABELS.exclude, exclude),
      choice(LABELS.once, once),
      choice(LABELS.supersede, supersede),
    ),
  );
  const form = card(
    "What to run",
    null,
    field("Definition", text, "YAML or JSON"),
    field(LABELS.set, params, "NAME=VALUE, one a line"),
    h("div", { class: "fields" }, field(LABELS.dir, folder, "on the server"), field("Reason", reason)),
    options,
    h(
      "div",
      { class: "buttons" },
      submission.validateButton("Validate"),
      submission.planButton("Plan"),
      submission.submitButton("Submit"),
    ),
  );
  form.addEventListener("input", ({ target }) => target === reason || submission.edited());
  return [
    h("header", { class: "heading" }, h("h1", {}, "New run")),
    h("div", { class: "halves" }, form, submission.element),
  ];
}
