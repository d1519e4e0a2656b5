// Asks for a token.

import { h, write } from "./dom.js";
import { alertBox, choice, field } from "./parts.js";
import { keepToken } from "./session.js";

/**
 * Whether a header can carry it.
 * @param {string} text
 */
export const isToken = (text) => /^[!-~]+$/.test(text);

/** @param {string} refusal */
export function signInView(refusal) {
  const token = h("input", { type: "password", autocomplete: "current-password", required: true, autofocus: true });
  const stays = h("input", { type: "checkbox" });
  const problem = alertBox();
  write(problem, refusal);

  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    if (!isToken(token.value.trim())) return write(problem, "A token has only ASCII letters, digits and punctuation.");
    keepToken(token.value.trim(), stays.checked);
  };
  return h(
    "form",
    { class: "card sign-in", submit },
    h("h1", {}, "Sign in"),
    h("p", { class: "quiet" }, "When it starts, ", h("code", {}, "rollbook serve"), " says where its tokens are."),
    field("Token", token),
    choice("Keep it in this browser after the tab closes", stays),
    problem,
    h("button", { class: "primary" }, "Sign in"),
  );
}
