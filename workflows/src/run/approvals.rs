//! What an approver is shown, and whose approval counts.

use super::{Approval, PlannedStep, Run, report::Question};
use crate::prelude::*;

impl Run {
    /// Who answers for what the run does: whoever submitted it or its schedule, and whoever has moved it since.
    pub fn submitters(&self) -> &[String] {
        &self.submitters
    }

    /// Keeps [`Self::submitters`] and [`Self::has_approval`] up to date.
    pub(super) fn track_approvals(&mut self, entry: &Entry<Event>) {
        let Some(by) = &entry.by else { return };
        match &entry.event {
            Event::Run(RunEvent::Created(submission) | RunEvent::Redefined(submission)) => {
                self.submitters = [std::slice::from_ref(&by.who), &submission.on_behalf_of].concat();
                self.has_approval = false;
            }
            Event::Run(RunEvent::Moved { .. }) if !self.submitters.contains(&by.who) => {
                self.submitters.push(by.who.clone());
            }
            Event::Step(JobEvent::Approved { .. } | JobEvent::Endorsed { .. }) => self.has_approval = true,
            _ => {}
        }
    }

    /// Refuses to move the run to another folder, if that would change the scripts which someone has approved.
    pub(super) fn check_move(&self) -> Result<(), Refusal> {
        let Submission { id, folder, definition, .. } = self.latest();
        if definition.has_private_copy() {
            Err(Refusal(format!(
                "run {id} has `files`, so it runs in its own copy of them and takes no --dir"
            )))
        } else if self.has_approval && !definition.approval_rules().is_empty() {
            Err(Refusal(format!(
                "run {id} was approved with the scripts in {folder}, so it cannot move to another folder. \
                 Put that folder back, or cancel the run. A definition with `files` needs no folder"
            )))
        } else {
            Ok(())
        }
    }

    /// Checks an approval against its step's rule. If more must follow, returns the decision that records this one.
    pub(super) fn endorsement(
        &self,
        question: &Question,
        approver: &str,
    ) -> Result<Option<Decision>, Refusal> {
        let Some(Approval { question: asked, rule: Some(rule), approved_by, .. }) =
            question.wait.approval.as_deref()
        else {
            return Ok(None);
        };
        rule.check(approver, &self.submitters, approved_by).map_err(Refusal)?;
        let missing = rule.count.saturating_sub(approved_by.len() + 1);
        let (wait, approver) = (question.wait.id.clone(), approver.to_owned());
        let event = Event::Step(JobEvent::Endorsed { wait, question: asked.clone(), approver, missing });
        Ok((missing > 0).then(|| Decision::record(event).at(question.at.clone())))
    }

    /// Adds to each approval what the run as a whole knows: who submitted it, its params and what comes next.
    pub(super) fn explain_approvals(&self, questions: &mut [Question]) {
        let outline = std::cell::LazyCell::new(|| self.outline());
        let Submission { folder, definition, selection, .. } = &self.submission;
        for Question { wait, .. } in questions {
            if let (Some(approval), Some(step)) = (&mut wait.approval, &wait.step) {
                approval.submitted_by.clone_from(&self.submitters);
                approval.params.clone_from(&definition.params);
                approval.only.clone_from(&selection.only);
                approval.exclude.clone_from(&selection.exclude);
                approval.folder = (!definition.has_private_copy()).then(|| folder.clone());
                approval.next = steps_after(&outline, step);
            }
        }
    }
}

/// The steps that wait for `gate`, or for a step that it is in, directly or through others.
fn steps_after(outline: &[PlannedStep], gate: &str) -> Vec<PlannedStep> {
    const SHOWN: usize = 20;
    fn parents(name: &str) -> impl Iterator<Item = &str> {
        name.match_indices('/').map(|(end, _)| &name[..end])
    }
    let (mut later, mut steps) = (HashSet::new(), Vec::new());
    let is_gate = |name: &str| name == gate || parents(gate).any(|parent| parent == name);
    for step in outline {
        let waits = step.needs.iter().any(|need| is_gate(need) || later.contains(need.as_str()));
        if steps.len() < SHOWN && (waits || parents(&step.name).any(|parent| later.contains(parent))) {
            later.insert(step.name.as_str());
            steps.push(step.clone());
        }
    }
    steps
}
