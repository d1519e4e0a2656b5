// What a person needs to know before they approve: the rule, who submitted what, and whom it concerns.

import { h } from "../dom.js";
import { names } from "../parts.js";
import { me } from "../session.js";
import { capital, count } from "../words.js";

/** @param {ApprovalRule} rule */
function ruleInWords({ count: needed, by = [], not_submitter }) {
  const people = by.length > 0 ? ` from ${new Intl.ListFormat("en", { type: "disjunction" }).format(by)}` : "";
  return `${count(needed, "approval")}${people}${not_submitter ? ", not from the submitter" : ""}`;
}

/**
 * Whether a name in a history, such as `ana@laptop`, is one of these people's.
 * @param {string[]} people
 * @param {string} name
 */
const isAmong = (people, name) => people.some((it) => it.split("@")[0] === name.split("@")[0]);

/**
 * Why the rule takes no approval from the person who is signed in, if it does not.
 * @param {Wait} wait
 */
export function whyNotMe({ approval }) {
  if (!approval?.rule || !me) return undefined;
  const { rule, submitted_by, approved_by } = approval;
  if (rule.by?.length && !isAmong(rule.by, me.name)) return "You are not among those who may approve this.";
  if (rule.not_submitter && isAmong(submitted_by, me.name)) return "You submitted this run, so others must approve.";
  return isAmong(approved_by, me.name) ? "You have approved this already." : undefined;
}

/** @param {Approval} approval */
function facts({ rule, submitted_by, params, only, exclude, next, folder, approved_by }) {
  const eligible = rule?.by?.filter((name) => !(rule.not_submitter && isAmong(submitted_by, name))) ?? [];
  const isUnreachable = rule?.by?.length && eligible.length < rule.count;
  const values = Object.entries(params).map(([name, value]) => h("li", {}, `${name} = `, h("code", {}, value)));
  /** @type {[string, Content][]} */
  const rows = [
    ["Needs", rule && ruleInWords(rule)],
    ["Cannot be met", !!isUnreachable && "Too few approvers besides the submitter. Cancel; let someone else start it."],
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
