//! What a rollout says of itself.

use super::{
    AROUND, CanaryEvent, HEALTH_STEP, MemberEvent, Rollout, RolloutSpec, Strategy, WindowEvent,
    health_check::HealthCheckStage, machine::Canary, member::MemberState,
};
use crate::{
    prelude::*,
    run::{BudgetStatus, Hold, Limits, MemberStatus, Progress, StepStatus, wait_id},
    steps::GraphView,
};

impl Rollout {
    pub fn report(&self, spec: RolloutSpec, scope: Scope, report: &mut Report) {
        let blocked =
            if let HealthCheckStage::Blocked { since, .. } = self.survey.stage { Some(since) } else { None };
        let (first_hold, first_reversal) = (report.holds.len(), report.reversals.len());
        report.within(Segment::Step(AROUND.into()), |report| {
            self.around.report(&spec.def.around, scope, report)
        });
        for held in
            report.holds[first_hold..].iter_mut().filter(|_| self.queue.flag_counts.status_flags().busy)
        {
            (held.is_in_use, held.hold.fix) = (true, format!("rollbook resume {}", scope.run.id));
        }
        let of_around = report.reversals.split_off(first_reversal);
        if report.detail == Detail::All && report.at.member().is_none() {
            self.report_steps(spec, report);
            report.budgets.push(BudgetStatus { rollout: report.at.step(), limits: self.limits(spec) });
        }

        let bound = GraphView(&self.around, &spec.def.around);
        let mut reversals = Vec::new();
        let mut visit = |node: usize, report: &mut Report| {
            let member_state = &self.queue[node];
            let rollout = report.at.step();
            report.within(Segment::Member(member_state.member.id.clone()), |report| {
                self.report_member_state(member_state, spec, scope.within(&bound), blocked, report);
                report.members.extend(
                    (member_state.route != Strategy::Keep).then(|| member_state.status(spec, rollout)),
                );
                if let Some(question) = report
                    .questions
                    .last_mut()
                    .filter(|it| it.wait.id == blocked.map(wait_id).unwrap_or_default())
                {
                    question.wait.id += &format!("-{node}");
                }
            });
            let lines = report.reversals.split_off(first_reversal);
            reversals.extend(member_state.graph.as_ref().map(|graph| (graph.began(), lines)));
            !report.is_full()
        };
        match report.detail == Detail::All || blocked.is_some() {
            true => (0..self.queue.len()).all(|node| visit(node, report)),
            false => self.queue.flag_counts.waiting().all(|node| visit(node, report)),
        };
        reversals.sort_by_key(|(began, _)| std::cmp::Reverse(*began));
        report.reversals.extend(reversals.into_iter().flat_map(|(_, lines)| lines).chain(of_around));

        if let (Canary::Asked { since, remaining }, true) = (self.canary, self.queue.line().len() > 0) {
            let question = format!("the canary has passed; go on with the other {remaining}?");
            let wait = wait_id(since);
            let approved = CanaryEvent::Approved { wait: wait.clone(), question: question.clone() };
            let rejected = CanaryEvent::Rejected { wait, question: question.clone() };
            report.ask(
                since,
                question,
                [(Verb::Approve, Decision::record(approved)), (Verb::Reject, Decision::record(rejected))],
            );
        }
        if let Some((WindowEvent::Closed { until }, since)) = &self.window
            && !report.is_muted
            && !scope.run.ignore_windows
        {
            self.report_stuck_around(spec, scope, *since, report);
            let reason = format!("no window is open until {}", until.format("%a %Y-%m-%d %H:%M UTC"));
            let commands = ["wait", "cancel"].map(|name| format!("rollbook {name} {}", scope.run.id));
            report.add_wait(*since, reason, commands.into());
        }
    }

    /// A release that failed as the window closed is not tried again by itself until the next one has closed.
    fn report_stuck_around(&self, spec: RolloutSpec, scope: Scope, since: Stamp, report: &mut Report) {
        let (flags, is_in_use) = (self.around.status_flags(), self.queue.flag_counts.status_flags().busy);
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

    fn report_member_state(
        &self,
        member_state: &MemberState,
        spec: RolloutSpec,
        scope: Scope,
        blocked: Option<Stamp>,
        report: &mut Report,
    ) {
        let (first_question, first_reversal) = (report.questions.len(), report.reversals.len());
        if let Some(graph) = &member_state.graph {
            let scope = Scope { member: Some(&member_state.member), ..scope };
            report.muted_if(member_state.flags.is_halted, |report| {
                graph.report(spec.steps(member_state.route), scope, report)
            });
        }
        // A seat is named after the old instance, but its gate is about the new one.
        if let Some(created) = member_state.created() {
            let gate = report.at.join(Segment::Step(HEALTH_STEP.into())).step();
            for question in report.questions[first_question..].iter_mut().filter(|it| it.wait.step == gate) {
                question.wait.reason += &format!("; the new instance is {}", created.id);
            }
        }
        let is_stuck = member_state.state == State::Failed
            && !member_state.flags.is_halted
            && member_state.is_troubled();
        if is_stuck && !report.is_muted && report.questions.len() == first_question {
            let (release, note) =
                (report.command("release"), member_state.note.as_deref().unwrap_or_default());
            let commands = vec![release.clone(), release + " --forget", report.command("skip")];
            report.add_wait(
                member_state.since,
                format!("{} failed: {note}", member_state.member.id),
                commands,
            );
            report.questions[first_question].is_failure = true;
        }
        let is_tolerated = member_state.state == State::Failed && member_state.flags.is_tolerated;
        for question in report.questions[first_question..].iter_mut().filter(|_| is_tolerated) {
            question.is_optional = blocked.is_none();
            if blocked.is_some() {
                question.wait.reason += "; the budget has no room while it is down";
            }
        }
        for reversal in
            report.reversals[first_reversal..].iter_mut().filter(|_| member_state.flags.is_skipped)
        {
            reversal.stays = Some("its member was skipped".into());
        }
        let is_done = matches!(member_state.state, State::Succeeded | State::RolledBack)
            && !member_state.is_already_down();
        if !(report.is_muted || member_state.flags.is_skipped || is_done) {
            report.skippable.push(report.at.clone());
        }
        let is_down = member_state.state == State::Failed
            || member_state.is_health_checked() && member_state.is_already_down();
        if let Some(since) = blocked
            .filter(|_| is_down && !member_state.flags.is_skipped && report.questions.len() == first_question)
        {
            let cause = member_state
                .down
                .as_deref()
                .or(member_state.note.as_deref())
                .unwrap_or("it was left out of service");
            let (id, limits) = (&member_state.member.id, self.limits(spec));
            let (trouble, limit, budget) = match (member_state.route, member_state.state) {
                (Strategy::Surge, State::Failed) => ("has failed", "max_surge", limits.max_surge),
                _ => ("is down", "max_unavailable", limits.max_unavailable),
            };
            let reason =
                format!("{id} {trouble} ({cause}), and {limit} of {budget} leaves no room for another");
            let skip = Decision::record(MemberEvent::Skipped { cause: "a person gave it up".into() });
            let member_state_at = report.at.0.pop();
            let look_again = self
                .survey
                .drop()
                .map(|found| report.at.0.iter().rev().cloned().fold(found, Decision::under));
            report.at.0.extend(member_state_at);
            let retry = report.command("retry");
            if let Some(question) = report.ask(since, reason, [(Verb::Skip, skip)]) {
                question.answers.extend(look_again.map(|found| (Verb::Retry, found)));
                question.wait.alternatives.push(retry);
            }
        }
    }

    /// Lists each member step once, in the state that most needs attention.
    fn report_steps(&self, spec: RolloutSpec, report: &mut Report) {
        use State::*;
        let surges = spec.route == Strategy::Replace && self.limits(spec).max_surge > 0;
        let usual = if surges { Strategy::Surge } else { spec.route };
        let steps = spec.steps(usual);
        for name in steps.dag().order().into_iter().map(|node| &steps[node].name) {
            let counted = self.queue.iter().filter(|member_state| {
                !member_state.flags.is_skipped && member_state.route != Strategy::Keep
            });
            let state_in = |member_state: &MemberState| {
                member_state.graph.as_ref()?.state_of(spec.steps(member_state.route), name)
            };
            let states: Vec<State> =
                counted.map(|member_state| state_in(member_state).unwrap_or_default()).collect();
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
        let down =
            self.down.as_ref().filter(|_| self.is_health_checked()).map(|cause| format!("down: {cause}"));
        let to_undo =
            (self.flags.needs_undo && self.state == State::Pending).then(|| "not rolled back yet".to_owned());
        let successor = self.created().map(|created| format!("its successor is {}", created.id));
        let is_removed = self.route == Strategy::Remove && self.state == State::Succeeded;
        let fate = if self.route == Strategy::Add {
            self.created().map(|created| format!("it is {}", created.id))
        } else {
            successor
        };
        let fate = fate.filter(|_| self.state != State::Running).or(is_removed.then(|| "removed".to_owned()));
        MemberStatus {
            id: self.member.id.clone(),
            state: if self.state == State::Running && self.status_flags().waiting {
                State::Waiting
            } else {
                self.state
            },
            since: self.since.time,
            rollout,
            zone: spec.def.zone_of(&self.member),
            step: self
                .graph
                .as_ref()
                .and_then(|graph| graph.current_step(spec.steps(self.route)))
                .map(str::to_owned),
            note: to_undo.or(self.note.as_deref().map(str::to_owned)).or(down).or(fate),
        }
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
