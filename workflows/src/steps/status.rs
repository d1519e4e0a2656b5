//! What a step graph adds to a run's report: its steps, questions and holds, and what a rollback would undo.

use super::{
    dag::StepIndex,
    job::JobStage,
    step::{CHILD, Impact, StepState},
};
use crate::{
    prelude::*,
    run::{AddressedHold, Approval, Hold, Question, Reversal, StepStatus, flag},
};

impl Graph {
    pub fn report(&self, def: &Steps, scope: Scope, report: &mut Report) {
        let view = GraphView(self, def);
        let visit = |node: StepIndex, report: &mut Report| {
            report.within(Segment::Step(def[node].name.clone()), |report| {
                self.steps[node].report(&def[node], scope.within(&view), self.status_flags().busy, report);
            });
        };
        match report.detail {
            Detail::FirstWait | Detail::Waits => {
                for node in self.flag_counts.waiting() {
                    visit(node, report);
                    if report.is_full() {
                        break;
                    }
                }
            }
            Detail::All => {
                let mut reversals = Vec::new();
                for node in def.dag().order() {
                    let first = report.reversals.len();
                    visit(node, report);
                    reversals.push((self.steps[node].began, report.reversals.split_off(first)));
                }
                reversals.sort_by_key(|(began, _)| std::cmp::Reverse(*began));
                report.reversals.extend(reversals.into_iter().flat_map(|(_, lines)| lines));
            }
        }
    }

    /// The state of one step, as `status` shows it.
    pub fn state_of(&self, def: &Steps, name: &str) -> Option<State> {
        def.find(name).map(|node| self.steps[node].shown_state(&def[node]))
    }

    /// What is known of the effect of one step's action, over all its attempts.
    pub fn impact_of(&self, def: &Steps, name: &str) -> Impact {
        def.find(name).map_or(Impact::None, |node| self.steps[node].impact)
    }

    /// The name of a step that runs or waits.
    pub fn current_step<'a>(&self, def: &'a Steps) -> Option<&'a str> {
        let is_current = |&node: &StepIndex| {
            self.steps[node].job.is_some() || self.steps[node].status_flags(&def[node]).releasing
        };
        self.flag_counts.live().find(is_current).map(|node| def[node].name.as_str())
    }

    /// Says which step or release has failed, and why.
    pub fn failure_message(&self, def: &Steps) -> String {
        let of_step = |node: StepIndex| {
            let (step, name) = (&self.steps[node], &def[node].name);
            match (step.job.as_deref(), step.hold.as_ref().and_then(|hold| hold.error())) {
                (Some(Job { kind, stage: JobStage::Failed { error, .. }, .. }), _) => {
                    Some(format!("{} failed: {error}", kind.of(&format!("step {name}"))))
                }
                (_, Some(error)) => Some(format!("the release of step {name} failed: {error}")),
                _ => step.status_flags(&def[node]).failing.then(|| format!("a step in {name} failed")),
            }
        };
        self.flag_counts.live().find_map(of_step).unwrap_or_else(|| "a hold could not be released".into())
    }

    /// The sequence number of the event that started the first step, or 0 before that.
    pub fn began(&self) -> u64 {
        self.steps.iter().map(|step| step.began).filter(|&seq| seq > 0).min().unwrap_or(0)
    }
}

impl Step {
    /// Limits who may answer a question of one of the step's jobs, and how.
    fn restrict(&self, job: JobKind, question: &mut Question) {
        if let Some(approval) = &mut question.wait.approval {
            approval.rule = self.approval.as_deref().cloned();
        }
        let has_rule = |child: &Child| !child.definition.approval_rules().is_empty();
        if self.traits().is_essential {
            question.unskippable =
                Some("a create cannot be skipped, since no instance would take the member's place");
        } else if job != JobKind::Undo && (self.approval.is_some() || self.child().is_some_and(has_rule)) {
            question.unskippable = Some("a step that has a rule on who must approve it cannot be skipped");
            // For a member, `skip` stays on offer: it gives the member up, and so passes nothing.
            if question.wait.member.is_none() {
                question.answers.retain(|(verb, _)| *verb != Verb::Skip);
                question.wait.alternatives.retain(|command| !command.starts_with("rollbook skip "));
            }
        }
    }
}

impl JobKind {
    /// Names this job of a step in a message, as in "the undo of step x".
    pub(crate) fn of(self, step: &str) -> String {
        match self {
            Self::Do | Self::Redo => step.to_owned(),
            Self::Undo => format!("the undo of {step}"),
            Self::Release => format!("the release of {step}"),
        }
    }
}

impl StepState {
    fn shown_state(&self, def: &Step) -> State {
        let Some(job) = &self.job else { return self.state };
        let flags = self.status_flags(def);
        match job.stage {
            JobStage::Failed { .. } => State::Failed,
            JobStage::Queued | JobStage::Cancelled { .. } => self.state,
            JobStage::Approving { .. } => State::Waiting,
            _ if flags.waiting && !flags.busy => State::Waiting,
            _ => State::Running,
        }
    }

    fn report(&self, def: &Step, scope: Scope, is_in_use: bool, report: &mut Report) {
        let (name, member) = (report.at.step().unwrap_or_default(), report.at.member().map(str::to_owned));
        if member.is_none() || member.as_deref() == report.focus {
            let (state, error) = (self.shown_state(def), self.error.as_deref().map(str::to_owned));
            let steps = if member.is_none() { &mut report.steps } else { &mut report.focused_steps };
            steps.push(StepStatus { name: name.clone(), state, progress: None, error });
        }
        if let Some(job) = &self.job {
            let first = report.questions.len();
            job.report(scope, report);
            for question in &mut report.questions[first..] {
                def.restrict(job.kind, question);
            }
        }
        if let Some(hold) = &self.hold {
            // A failed release is a question if it holds a member up. Anywhere else the hold is only listed.
            let release = if member.is_some() { hold.release.as_ref() } else { hold.pending_release() };
            if let Some(job) = release {
                report.releasing_if(hold.pending_release().is_some(), |report| job.report(scope, report));
            }
            let (since, error) = (hold.since.time, hold.error().map(str::to_owned));
            let is_releasing = hold.release.as_ref().is_some_and(|job| job.status_flags(false).busy);
            let is_in_use = is_in_use || self.child.as_ref().is_some_and(|child| child.ended().is_none());
            let resume = format!("rollbook resume {}", scope.run.id);
            let fix = if is_in_use || is_releasing { resume } else { report.command("release") };
            let hold = Hold { step: name.clone(), member: member.clone(), since, error, fix };
            report.holds.push(AddressedHold { hold, at: report.at.clone(), is_in_use, is_releasing });
        }
        let first = report.reversals.len();
        let report_child = |report: &mut Report| {
            self.in_child(def, scope, |child, def, scope| {
                child.report(def, scope, report);
                Some(())
            });
        };
        report.within(Segment::Part(CHILD.into()), |report| {
            if self.is_child_releasing(def) {
                report.within_release(report_child)
            } else {
                report_child(report)
            }
        });
        if self.child.is_some() && def.undo.is_none() {
            return;
        }
        report.reversals.truncate(first);
        let is_running = self.state == State::Running && def.undo.is_some();
        let stays = match self.impact {
            _ if self.is_undoable(def) || is_running => None,
            _ if !self.has_changed(def) => return,
            Impact::Failed if def.undo.is_some() => Some("it failed, and its undo has no `after_failure`"),
            _ => Some("it has no undo"),
        };
        report.reversals.push(Reversal { step: name, member, stays: stays.map(Into::into) });
    }
}

impl Job {
    fn report(&self, scope: Scope, report: &mut Report) {
        let subject = self.kind.of(&report.subject());
        let pass = match self.kind {
            JobKind::Release => JobEvent::Forgotten {},
            _ => JobEvent::Skipped { cause: "an operator skipped it".into() },
        };
        let answers = [(Verb::Retry, self.record(JobEvent::Retried {})), (Verb::Skip, self.record(pass))];
        match &self.stage {
            JobStage::Approving { question, approvers } => {
                let (wait, asked) = (wait_id(self.since), question.clone());
                let approved = JobEvent::Approved { wait: wait.clone(), question: asked.clone() };
                let answers =
                    [(Verb::Approve, approved), (Verb::Reject, JobEvent::Rejected { wait, question: asked })];
                if self.deadline.is_none_or(|deadline| scope.run.now < deadline) {
                    let answers = answers.map(|(verb, event)| (verb, self.close(false, event)));
                    if let Some(asked) =
                        report.ask(self.since, format!("{subject} asks: {question}"), answers)
                    {
                        let (question, approved_by) = (question.clone(), approvers.clone());
                        asked.wait.approval =
                            Some(Approval { question, approved_by, ..Approval::default() }.into());
                    }
                } else if !report.is_muted {
                    report.tell(self.since, format!("{subject} was not approved in time"));
                }
            }
            JobStage::Asking { question } => {
                // With a member, a plain `skip` gives the whole member up.
                let step = report.at.member().and(report.at.step()).map(|step| flag("step", &step));
                let it_did_finish = step.map(|step| report.command("skip") + &step);
                let advice = match (self.kind, self.attempt) {
                    (JobKind::Undo, 0) => {
                        "Retry runs the undo. Skip the step only if there is nothing to undo"
                    }
                    _ => "If it did finish, skip the step; if not, retry it",
                };
                let reason = format!("{subject} {question}. {advice}");
                if let Some(question) = report.ask(self.since, reason, answers) {
                    question.wait.alternatives.splice(..0, it_did_finish);
                }
            }
            JobStage::Failed { error, .. } => {
                if let Some(question) = report.ask(self.since, format!("{subject} failed: {error}"), answers)
                {
                    question.is_failure = true;
                }
            }
            _ => {}
        }
    }
}
