// Plans and submits what a form holds, and shows the result beside it for as long as the form is unchanged.

import { runLink } from "./address.js";
import { inPageWords } from "./advice.js";
import { get, Problem, post, Unreachable } from "./api.js";
import { fill, h, set } from "./dom.js";
import { PLAN_MS } from "./limits.js";
import { button, names } from "./parts.js";
import { planCards } from "./plan.js";
import { unansweredKey } from "./session.js";

/**
 * @typedef {object} Form
 * @property {() => Promise<Proposal>} proposal
 * @property {() => void} [clear] Empties it, once its run has started.
 * @property {(problem: Problem) => Content} [pointAt] A control that leads to the place of a fault.
 */

/** @param {string} run */
const linkTo = (run) => h("a", { class: "link", href: runLink(run) }, run);

/** @param {Content[]} content */
const question = (...content) => h("div", { class: "card", "data-state": "waiting", role: "alert" }, content);

/**
 * An idempotency key. It becomes the run's id, so it is made as the server makes those.
 * @param {string} name
 */
function newKey(name) {
  const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(16).padStart(8, "0");
  return `${name.replace(/[^\w.-]/g, "-").slice(0, 64)}-${suffix}`.replace(/^[-.]+/, "");
}

export class Submission {
  element = h("div", { class: "stack", "aria-live": "polite" });
  /** Ends the wait for the request under way. */
  #asking = new AbortController();
  #isSubmitting = false;
  /** The id of the plan that is shown, to which a submission is then bound. @type {string | undefined} */
  #plan;
  /** @type {HTMLButtonElement[]} */
  #buttons = [];
  #form;
  #hint;
  #signal;

  /**
   * @param {Form} form
   * @param {string} hint
   * @param {AbortSignal} signal
   */
  constructor(form, hint, signal) {
    this.#form = form;
    this.#hint = hint;
    this.#signal = signal;
    this.edited();
  }

  /** Takes away what was said of the form as it was before. */
  edited() {
    this.#plan = undefined;
    if (this.#isSubmitting) return;
    this.#asking.abort();
    fill(this.element, h("p", { class: "empty" }, this.#hint));
  }

  /** @param {string} label */
  validateButton(label) {
    return this.#button(label, async (proposal, signal) => {
      const { kind, name, warnings = [] } = await post("validate", proposal, { signal });
      const verdict = h("p", {}, `It is valid: ${kind} ${name}`);
      return h("div", { class: "card", "data-state": "succeeded" }, verdict, names("Warnings", warnings, "lines"));
    });
  }

  /**
   * @param {string} label
   * @param {string} [startLabel] The words of a button below the plan, which submits what was planned.
   */
  planButton(label, startLabel) {
    const plan = async (/** @type {Proposal} */ proposal, /** @type {AbortSignal} */ signal) => {
      const found = await post("plan", proposal, { signal, patience: PLAN_MS });
      this.#plan = found.id;
      return [planCards(found), startLabel && h("div", { class: "buttons" }, this.submitButton(startLabel))];
    };
    return this.#button(label, plan, startLabel && "primary");
  }

  /**
   * @param {string} label
   * @param {Proposal} [asked] What a question was about. The form may hold something else by now.
   */
  submitButton(label, asked) {
    const submit = (/** @type {Proposal} */ proposal, /** @type {AbortSignal} */ signal) =>
      this.#whileSubmitting(() => this.#submit(asked ?? { ...proposal, only_new: true, plan: this.#plan }, signal));
    return this.#button(label, submit, asked ? "danger" : "primary");
  }

  /**
   * @param {string} label
   * @param {(proposal: Proposal, signal: AbortSignal) => Promise<Content>} work
   * @param {string} [kind]
   */
  #button(label, work, kind) {
    const click = async () => {
      this.#asking.abort();
      this.#asking = new AbortController();
      const signal = AbortSignal.any([this.#signal, this.#asking.signal]);
      fill(this.element, h("p", { class: "empty" }, "Asking the server…"));
      const answer = this.#form.proposal().then((proposal) => work(proposal, signal));
      const content = await answer.catch((error) => this.#failure(error));
      if (signal.aborted) return;
      fill(this.element, content);
      this.element.firstElementChild?.scrollIntoView({ block: "nearest" });
    };
    const control = button(label, click, kind);
    this.#buttons = [...this.#buttons.filter((it) => it.textContent !== label), control];
    return control;
  }

  /** @param {() => Promise<Content>} work */
  async #whileSubmitting(work) {
    /** @param {boolean} isSubmitting */
    const show = (isSubmitting) => {
      this.#isSubmitting = isSubmitting;
      for (const control of this.#buttons) set(control, { disabled: isSubmitting });
    };
    const waiting = new AbortController();
    const givenUp = new Promise((_, reject) => {
      waiting.signal.addEventListener("abort", () => reject(new Unreachable("The server has not answered yet.")));
    });
    show(true);
    const stop = button("Stop waiting", () => waiting.abort());
    fill(this.element, h("p", { class: "empty" }, "Submitting… ", stop));
    return /** @type {Promise<Content>} */ (Promise.race([work(), givenUp])).finally(() => show(false));
  }

  /**
   * @param {Proposal} proposal
   * @param {AbortSignal} signal
   * @returns {Promise<Content>}
   */
  async #submit(proposal, signal) {
    const { name } = await post("validate", proposal, { signal });
    const slot = unansweredKey(name);
    const earlier = localStorage.getItem(slot);
    if (earlier && (await get("runs", { id: earlier }, signal)).runs.length > 0) {
      localStorage.removeItem(slot);
      return question(
        h("p", {}, "Your earlier submission had no answer, but it did arrive: it is run ", linkTo(earlier), "."),
        h("p", {}, "Nothing new has started."),
        h("div", { class: "buttons" }, this.submitButton("Start another run", proposal)),
      );
    }
    // If the earlier one is still on its way, the same key makes the two one run.
    const key = proposal.id ?? earlier ?? newKey(name);
    localStorage.setItem(slot, key);
    const sending = post("runs", proposal, { signal, headers: proposal.id ? {} : { "idempotency-key": key } });
    const run = await sending.catch((error) => {
      // A refusal settles this request, but not an earlier one that had no answer.
      const isRefused = error instanceof Problem && (error.body.status ?? 500) < 500;
      if (isRefused && key !== earlier) localStorage.removeItem(slot);
      throw error;
    });
    localStorage.removeItem(slot);
    if (run.outcome === "kept") {
      return question(
        h("p", {}, "Run ", linkTo(run.id), ` has the name ${name} too, and another definition. Nothing has changed.`),
        h("p", {}, "To have both, give this one a `name:` of its own."),
        h("div", { class: "buttons" }, this.submitButton("Replace its definition", { ...proposal, only_new: false })),
      );
    }
    this.#form.clear?.();
    location.hash = runLink(run.id);
    return null;
  }

  /** @param {unknown} error */
  #failure(error) {
    const whole = error instanceof Error ? error.message : String(error);
    // A value that a runbook refuses is no fault of its file.
    const message = this.#form.pointAt ? whole : whole.replace(/^.*:\d+:\d+: (?=the param )/, "");
    const advice = error instanceof Problem ? error.body.suggestion : undefined;
    return h(
      "div",
      { class: "card", "data-state": "failed", role: "alert" },
      h("pre", {}, inPageWords(message)),
      advice && !message.includes(advice) && h("p", {}, inPageWords(advice)),
      error instanceof Unreachable &&
        h("p", {}, "It is safe to submit the same again, even after a reload, which empties the form."),
      error instanceof Problem && this.#form.pointAt?.(error),
    );
  }
}
