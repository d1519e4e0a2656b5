//! What a rollout adds to a run's report and to a plan.

use super::{
    AROUND, CanaryEvent, HEALTH_STEP, MemberEvent, Rollout, RolloutSpec, Strategy, WindowEvent,
    machine::Canary, member::MemberState,
};
use crate::{
    prelude::*,
    run::{BudgetStatus, Hold, MemberStatus, StepStatus},
};

impl Rollout {
    pub fn report(&self, spec: RolloutSpec, scope: Scope, report: &mut Report) {
        let blocked = self.health_check.blocked_since();
        let (first_hold, first_reversal) = (report.holds.len(), report.reversals.len());
        report.within(Segment::Step(AROUND.into()), |report| {
            self.around.report(&spec.def.around, scope, report)
        });
        if self.queue.status_flags().busy {
            for held in &mut report.holds[first_hold..] {
                held.is_in_use = true;
                held.hold.fix = format!("rollbook resume {}", scope.run.id);
            }
        }
        let of_around = report.reversals.split_off(first_reversal);
        if report.detail == Detail::All && report.at.member().is_none() {
            self.report_steps(spec, report);
            report.budgets.push(BudgetStatus { rollout: report.at.step(), limits: self.limits(spec) });
        }

        let view = GraphView(&self.around, &spec.def.around);
        let mut reversals = Vec::new();
        let mut visit = |index: usize, report: &mut Report| {
            let member = &self.queue[index];
            let rollout = report.at.step();
            report.within(Segment::Member(member.id().to_owned()), |report| {
                self.report_member(member, spec, scope.within(&view), report);
                if member.strategy != Strategy::Keep {
                    report.members.push(member.status(spec, rollout));
                }
                let blocked_id = blocked.map(wait_id).unwrap_or_default();
                if let Some(question) = report.questions.last_mut().filter(|last| last.wait.id == blocked_id)
                {
                    question.wait.id += &format!("-{index}");
                }
            });
            let lines = report.reversals.split_off(first_reversal);
            reversals.extend(member.graph.as_ref().map(|graph| (graph.began(), lines)));
            !report.is_full()
        };
        // `all` stops the walk as soon as the report is full.
        if report.detail == Detail::All || blocked.is_some() {
            (0..self.queue.len()).all(|index| visit(index, report));
        } else {
            self.queue.flag_counts.waiting().all(|index| visit(index, report));
        }
        reversals.sort_by_key(|(began, _)| std::cmp::Reverse(*began));
        report.reversals.extend(reversals.into_iter().flat_map(|(_, lines)| lines).chain(of_around));

        if let Canary::Asked { since, remaining } = self.canary
            && self.queue.waiting().len() > 0
        {
            let question = format!("the canary has passed; go on with the other {remaining}?");
            let wait = wait_id(since);
            let approve =
                Decision::record(CanaryEvent::Approved { wait: wait.clone(), question: question.clone() });
            let reject = Decision::record(CanaryEvent::Rejected { wait, question: question.clone() });
            report.ask(since, question, [(Verb::Approve, approve), (Verb::Reject, reject)]);
        }
        if let Some((WindowEvent::Closed { until }, since)) = &self.window
            && !report.is_muted
            && !scope.run.ignore_windows
        {
            self.report_stuck_around(spec, scope, *since, report);
            let reason = format!("no window is open until {}", until.format("%a %Y-%m-%d %H:%M UTC"));
            report.add_wait(*since, reason, report.run_commands(&["wait", "cancel"]));
        }
    }

    /// Reports the holds of `around` whose release failed when the window closed. Such a release is not tried again
    /// by itself until the next window has closed.
    fn report_stuck_around(&self, spec: RolloutSpec, scope: Scope, since: Stamp, report: &mut Report) {
        let (flags, is_in_use) = (self.around.status_flags(), self.queue.status_flags().busy);
        // A rejection is the run's cause only while no other failure is reported.
        if !flags.holding || flags.releasing || is_in_use || self.canary == Canary::Rejected {
            return;
        }
        let mut around = Report::new(scope.run.id, Detail::All);
        around.at = report.at.join(Segment::Step(AROUND.into()));
        self.around.report(&spec.def.around, scope, &mut around);
        for (number, held) in around.holds.into_iter().enumerate() {
            let Hold { step, error: Some(error), fix, .. } = held.hold else { continue };
            let reason =
                format!("the release of step {step} failed, so its hold stays between windows: {error}");
            report.add_wait(since, reason, vec![fix.clone(), fix + " --forget"]);
            if let Some(question) = report.questions.last_mut() {
                question.is_failure = true;
                question.wait.id += &format!("-hold-{number}");
            }
        }
    }

    fn report_member(&self, member: &MemberState, spec: RolloutSpec, scope: Scope, report: &mut Report) {
        let blocked = self.health_check.blocked_since();
        let (first_question, first_reversal) = (report.questions.len(), report.reversals.len());
        if let Some(graph) = &member.graph {
            let scope = Scope { member: Some(&member.member), ..scope };
            let steps = spec.steps(member.strategy);
            report.muted_if(member.flags.is_halted, |report| graph.report(steps, scope, report));
        }
        // The member's id is that of the old instance, but its health gate polls the new one.
        if let Some(created) = member.created() {
            let gate = report.at.join(Segment::Step(HEALTH_STEP.into())).step();
            for question in report.questions[first_question..].iter_mut().filter(|it| it.wait.step == gate) {
                question.wait.reason += &format!("; the new instance is {}", created.id);
            }
        }
        let is_stuck = member.state == State::Failed && !member.flags.is_halted && member.has_failure();
        if is_stuck && !report.is_muted && report.questions.len() == first_question {
            let (release, note) = (report.command("release"), member.note.as_deref().unwrap_or_default());
            let commands = vec![release.clone(), release + " --forget", report.command("skip")];
            report.add_wait(member.since, format!("{} failed: {note}", member.id()), commands);
            report.questions[first_question].is_failure = true;
        }
        if member.state == State::Failed && member.flags.is_tolerated {
            for question in &mut report.questions[first_question..] {
                question.is_optional = blocked.is_none();
                if blocked.is_some() {
                    question.wait.reason += "; the budget has no room while it is down";
                }
            }
        }
        if member.flags.is_skipped {
            for reversal in &mut report.reversals[first_reversal..] {
                reversal.stays = Some("its member was skipped".into());
            }
        }
        let is_done =
            matches!(member.state, State::Succeeded | State::RolledBack) && !member.is_already_down();
        if !(report.is_muted || member.flags.is_skipped || is_done) {
            report.skippable.push(report.at.clone());
        }
        let is_down = member.state == State::Failed || member.is_health_checked() && member.is_already_down();
        let is_blocking = is_down && !member.flags.is_skipped && report.questions.len() == first_question;
        if is_blocking && let Some(since) = blocked {
            let cause =
                member.down.as_deref().or(member.note.as_deref()).unwrap_or("it was left out of service");
            let (id, limits) = (member.id(), self.limits(spec));
            let (condition, limit, budget) = match (member.strategy, member.state) {
                (Strategy::Surge, State::Failed) => ("has failed", "max_surge", limits.max_surge),
                _ => ("is down", "max_unavailable", limits.max_unavailable),
            };
            let reason =
                format!("{id} {condition} ({cause}), and {limit} of {budget} leaves no room for another");
            let skip = Decision::record(MemberEvent::Skipped { cause: "a person gave it up".into() });
            // The health check is addressed from the rollout, which is one level above this member.
            let member_segment = report.at.0.pop();
            let check_again = self.health_check.stop().map(|decision| report.address(decision));
            report.at.0.extend(member_segment);
            let retry = report.command("retry");
            if let Some(question) = report.ask(since, reason, [(Verb::Skip, skip)]) {
                question.answers.extend(check_again.map(|decision| (Verb::Retry, decision)));
                question.wait.alternatives.push(retry);
            }
        }
    }

    /// Lists each member step once, in the state that most needs attention.
    fn report_steps(&self, spec: RolloutSpec, report: &mut Report) {
        use State::*;
        let surges = spec.strategy == Strategy::Replace && self.limits(spec).max_surge > 0;
        let usual = if surges { Strategy::Surge } else { spec.strategy };
        let steps = spec.steps(usual);
        for name in steps.dag().order().into_iter().map(|index| &steps[index].name) {
            let counted = self
                .queue
                .iter()
                .filter(|member| !member.flags.is_skipped && member.strategy != Strategy::Keep);
            let state_in =
                |member: &MemberState| member.graph.as_ref()?.state_of(spec.steps(member.strategy), name);
            let states: Vec<State> = counted.map(|member| state_in(member).unwrap_or_default()).collect();
            let done = states.iter().filter(|state| matches!(state, Succeeded | Skipped)).count();
            let by_urgency = [Failed, Waiting, Running, Cancelled, RolledBack, Pending, Succeeded];
            report.steps.push(StepStatus {
                name: report.at.join(Segment::Step(name.clone())).step().unwrap_or_default(),
                state: by_urgency.into_iter().find(|state| states.contains(state)).unwrap_or(Skipped),
                progress: Some(Progress { done, total: states.len() }),
                error: None,
            });
        }
    }
}

impl MemberState {
    fn status(&self, spec: RolloutSpec, rollout: Option<String>) -> MemberStatus {
        let note = match (&self.note, &self.down, self.created()) {
            _ if self.flags.needs_undo && self.state == State::Pending => Some("not rolled back yet".into()),
            (Some(note), ..) => Some(note.to_string()),
            (_, Some(cause), _) if self.is_health_checked() => Some(format!("down: {cause}")),
            _ if self.state == State::Running => None,
            (.., Some(created)) if self.strategy == Strategy::Add => Some(format!("it is {}", created.id)),
            (.., Some(created)) => Some(format!("its successor is {}", created.id)),
            _ if self.strategy == Strategy::Remove && self.state == State::Succeeded => {
                Some("removed".into())
            }
            _ => None,
        };
        let is_waiting = self.state == State::Running && self.status_flags().waiting;
        let state = if is_waiting { State::Waiting } else { self.state };
        let step = self.graph.as_ref().and_then(|graph| graph.current_step(spec.steps(self.strategy)));
        let (step, zone) = (step.map(str::to_owned), spec.def.zone_of(&self.member));
        MemberStatus { id: self.id().to_owned(), state, since: self.since.time, rollout, zone, step, note }
    }
}

/// One rolling update of a plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlannedRollout {
    /// The `use` step that it runs as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The fleet that it locks.
    pub fleet: String,
    /// Its budget, in numbers of members.
    #[serde(flatten)]
    pub limits: Limits,
    /// The members, in the order in which they would be taken.
    pub order: Vec<String>,
    /// The members that wait for all others.
    pub last: Vec<String>,
    /// The members whose health poll is bad, each with the cause.
    pub down: BTreeMap<String, String>,
}
