// What a person needs to know before they approve: the rule, who submitted what, and whom it concerns.

import { h } from "../dom.js";
import { names } from "../parts.js";
import { capital, count } from "../words.js";

/** @param {ApprovalRule} rule */
function ruleInWords({ count: needed, by = [], not_submitter }) {
  const people = by.length > 0 ? ` from ${new Intl.ListFormat("en", { type: "disjunction" }).format(by)}` : "";
  return `${count(needed, "approval")}${people}${not_submitter ? ", not from the submitter" : ""}`;
}

/** @param {Approval} approval */
function facts({ rule, submitted_by, params, only, exclude, next, folder, approved_by }) {
  const values = Object.entries(params).map(([name, value]) => h("li", {}, `${name} = `, h("code", {}, value)));
  /** @type {[string, Content][]} */
  const rows = [
    ["Needs", rule && ruleInWords(rule)],
    ["Approved by", approved_by.join(", ")],
    ["Submitted by", submitted_by.join(", ")],
    ["Params", values.length > 0 && h("ul", { class: "names" }, values)],
    ["Only", only.join(", ")],
    ["Without", exclude.join(", ")],
    ["Next steps", next.map((step) => `${step.name} (${step.action})`).join(", ")],
    ["Scripts", rule && folder && `those in ${folder}, which can still be edited`],
  ];
  return h(
    "dl",
    { class: "facts" },
    rows.map(([label, content]) => content && [h("dt", {}, label), h("dd", {}, content)]),
  );
}

/**
 * @param {Wait} wait
 * @returns {Content}
 */
export function approvalFacts({ approval, on_approval, members = [] }) {
  return [approval && facts(approval), on_approval && names(`On approval, ${on_approval}`, members, "names", Infinity)];
}

/**
 * What one more approval does, in a sentence.
 * @param {Wait} wait
 */
export function effectOfApproval({ approval, on_approval }) {
  const missing = approval?.rule ? approval.rule.count - approval.approved_by.length - 1 : 0;
  if (missing > 0) return `After yours, the run still waits for ${count(missing, "more approval")}.`;
  return on_approval ? `${capital(on_approval)}.` : "The run goes on.";
}
