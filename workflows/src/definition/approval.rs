//! Who must approve a step.

use crate::prelude::*;

/// The rule of an `approve` step that is written as a map.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalRule {
    /// The names of those who may approve. If there are none, anybody may.
    pub by: Vec<String>,
    /// How many different people must approve.
    pub count: usize,
    /// True if whoever submitted the run may not approve.
    pub not_submitter: bool,
}

/// The person behind a name in a history. `ana@laptop`, `ana@bastion` and the token `ana` are one person.
pub(crate) fn person(name: &str) -> &str {
    name.split('@').next().unwrap_or(name)
}

impl ApprovalRule {
    /// Says why an approval from `approver` does not count, if it does not.
    pub fn check(&self, approver: &str, submitters: &[String], earlier: &[String]) -> Result<(), String> {
        let includes_approver = |names: &[String]| names.iter().any(|name| person(name) == person(approver));
        if !self.by.is_empty() && !self.by.iter().any(|name| name == approver || name == person(approver)) {
            Err(format!("{approver} may not approve this; only these may: {}", self.by.join(", ")))
        } else if self.not_submitter && includes_approver(submitters) {
            Err(format!("{approver} submitted this run, so someone else must approve it"))
        } else if includes_approver(earlier) {
            Err(format!("{approver} has approved this already, and it needs {} different people", self.count))
        } else {
            Ok(())
        }
    }

    fn is_as_strict_as(&self, other: &Self) -> bool {
        let has_no_new_approver = !self.by.is_empty() && self.by.iter().all(|name| other.by.contains(name));
        self.count >= other.count
            && (self.not_submitter || !other.not_submitter)
            && (other.by.is_empty() || has_no_new_approver)
    }
}

impl std::fmt::Display for ApprovalRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} approval{}", self.count, if self.count == 1 { "" } else { "s" })?;
        if !self.by.is_empty() {
            write!(f, " from {}", self.by.join(if self.count == self.by.len() { " and " } else { " or " }))?;
        }
        f.write_str(if self.not_submitter { ", not from the submitter" } else { "" })
    }
}

impl Definition {
    /// The rules of its own `approve` steps, of its children's, and of the definition that it schedules.
    pub fn approval_rules(&self) -> Vec<&ApprovalRule> {
        let own = self.body.steps().filter_map(|step| step.approval.as_deref());
        let others = self.body.children().chain(self.body.spec().scheduled());
        own.chain(others.flat_map(Self::approval_rules)).collect()
    }

    /// Refuses to let `next` take the place of this definition in the run `id`, if that would lift an approval rule.
    pub fn check_replacement(&self, id: &str, next: &Self) -> Result<(), Refusal> {
        let mut unmatched = next.approval_rules();
        for rule in self.approval_rules() {
            let equal = unmatched.iter().position(|other| *other == rule);
            let Some(found) =
                equal.or_else(|| unmatched.iter().position(|other| other.is_as_strict_as(rule)))
            else {
                return Err(Refusal(format!(
                    "run {id} has a step that needs {rule}, and the new definition has none that is as strict. \
                     If the rule is meant to go, first run: rollbook cancel {id}"
                )));
            };
            unmatched.remove(found);
        }
        Ok(())
    }
}
