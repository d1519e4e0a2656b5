//! What a rollout adds to a run's report.

use super::{
    AROUND, CanaryEvent, HEALTH_STEP, HealthCheckEvent, MemberEvent, Rollout, RolloutSpec, Strategy,
    WaveEvent, WindowEvent,
    health_check::at_health_check,
    machine::Canary,
    member::MemberState,
    waves::{Approval, at_bake},
};
use crate::{
    guards::FEWEST_TO_COMPARE,
    prelude::*,
    run::{BudgetStatus, Hold, MemberStatus, StepStatus, WaveStatus},
};

impl Rollout {
    /// Since when members that are down have used up its own budget. It also watches them while it waits for a permit.
    fn blocked_since(&self) -> Option<Stamp> {
        self.health_check.blocked_since().filter(|_| self.permits.obstacle().is_none_or(|it| !it.counts_down))
    }
    pub fn report(&self, spec: RolloutSpec, scope: Scope, report: &mut Report) {
        let blocked = self.blocked_since();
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

        if self.is_unregistered(spec, scope.run.has_ended) && report.detail == Detail::All {
            report.unregistered.push(report.address(self.register(spec, scope)));
        }
        let reclaimed = self.to_reclaim();
        if !report.is_muted || reclaimed.is_some() {
            let member = reclaimed.or_else(|| self.candidate(spec)).map(MemberState::id);
            report.releasing_if(reclaimed.is_some(), |report| self.permits.report(member, report));
        }
        let is_doubting = blocked.is_some_and(|since| self.report_doubt(spec, since, report));

        let view = GraphView(&self.around, &spec.def.around);
        let mut reversals = Vec::new();
        let mut visit = |index: usize, report: &mut Report| {
            let member = &self.queue[index];
            let rollout = report.at.step();
            report.within(Segment::Member(member.id().to_owned()), |report| {
                let first_question = report.questions.len();
                self.report_member(member, spec, scope.within(&view), report);
                if let Some(since) = blocked.filter(|_| report.questions.len() == first_question) {
                    self.report_blocking(member, spec, since, is_doubting, report);
                    report.questions[first_question..]
                        .iter_mut()
                        .for_each(|it| it.wait.id += &format!("-{index}"));
                }
                if member.strategy != Strategy::Keep {
                    report.members.push(member.status(spec, rollout));
                }
            });
            let lines = report.reversals.split_off(first_reversal);
            reversals.extend(member.graph.as_ref().map(|graph| (graph.began(), lines)));
            !report.is_full()
        };
        // `all` stops the walk as soon as the report is full.
        if report.detail == Detail::All || blocked.is_some() {
            // For a large fleet, growing the list would leave as much garbage again.
            report.members.reserve(self.queue.len());
            (0..self.queue.len()).all(|index| visit(index, report));
        } else {
            self.queue.flag_counts.waiting().all(|index| visit(index, report));
        }
        reversals.sort_by_key(|(began, _)| std::cmp::Reverse(*began));
        report.reversals.extend(reversals.into_iter().flat_map(|(_, lines)| lines).chain(of_around));

        if let Some(since) = blocked {
            self.report_blocked(spec, since, report);
        }
        if let Canary::Asked { since, remaining } = self.canary
            && self.queue.waiting().len() > 0
        {
            let question = match self.limits(spec).is_in_canary(&self.queue.counts) {
                true => format!(
                    "the canary has passed, but may have needed no change; go on with the other \
                     {remaining}, treating them as canaries until one is certainly changed?"
                ),
                false => format!("the canary has passed; go on with the other {remaining}?"),
            };
            let wait = wait_id(since);
            let approve =
                Decision::record(CanaryEvent::Approved { wait: wait.clone(), question: question.clone() });
            let reject = Decision::record(CanaryEvent::Rejected { wait, question: question.clone() });
            report.ask(since, question, [(Verb::Approve, approve), (Verb::Reject, reject)]);
        }
        if spec.is_release && spec.def.has_waves() {
            report.muted_if(self.is_undoing(), |report| self.report_waves(spec, scope, report));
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

    fn report_waves(&self, spec: RolloutSpec, scope: Scope, report: &mut Report) {
        let (wave, of) = self.wave_number(spec);
        let uncompared = self.too_few_to_compare(spec).filter(|_| !self.is_undoing()).map(|rest| {
            format!("wave {wave} cannot be compared, since that needs {FEWEST_TO_COMPARE} members not yet updated and there are {rest}")
        });
        self.waves.guards.report(&spec.def.guards, uncompared, report);
        if report.at.member().is_none() && report.wave.as_ref().is_none_or(|other| other.is_over) {
            let bake_until = self.bake_until(spec, scope.run);
            report.wave = Some(WaveStatus { number: wave, of, bake_until, is_over: self.is_done() });
        }
        match self.waves.approval {
            Approval::Asked(since) if self.queue.waiting().len() > 0 => {
                let question = format!(
                    "wave {} of {of} has passed; go on with the next?",
                    wave.saturating_sub(1).max(1)
                );
                let approve = WaveEvent::Approved { wait: wait_id(since), question: question.clone() };
                let reject = WaveEvent::Rejected { wait: wait_id(since), question: question.clone() };
                let answers = [(Verb::Approve, approve), (Verb::Reject, reject)];
                report.ask(
                    since,
                    question,
                    answers.map(|(verb, event)| (verb, at_bake(Decision::record(event)))),
                );
            }
            Approval::Rejected(since) => {
                let ask_again = at_bake(Decision::record(WaveEvent::Waiting { wave, of }));
                if let Some(question) =
                    report.ask(since, format!("wave {wave} of {of} was rejected"), [(Verb::Retry, ask_again)])
                {
                    question.is_failure = true;
                }
            }
            Approval::NotNeeded | Approval::Due | Approval::Asked(_) => {}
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
        let blocked = self.blocked_since();
        let (first_question, first_reversal) = (report.questions.len(), report.reversals.len());
        let is_tolerated = member.state == State::Failed && member.flags.is_tolerated;
        let is_optional = is_tolerated && blocked.is_none();
        if let Some(graph) = &member.graph {
            let scope = Scope { member: Some(&member.member), ..scope };
            let steps = spec.steps(member.strategy);
            report.tolerated_if(is_optional, |report| {
                report.muted_if(member.flags.is_halted, |report| graph.report(steps, scope, report))
            });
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
            report.questions[first_question].is_optional |= is_optional;
        }
        if is_tolerated && blocked.is_some() {
            for question in &mut report.questions[first_question..] {
                question.wait.reason += "; the budget has no room while it is down";
            }
        }
        if member.flags.is_skipped {
            for reversal in &mut report.reversals[first_reversal..] {
                reversal.stays = Some("its member was skipped".into());
            }
        }
        if let Some((inherited, retry)) = member.inherited.as_ref().zip(member.hand_back())
            && let Some(((error, since), (run, _))) = inherited.error.as_ref().zip(inherited.runs.first())
            && !member.flags.is_halted
        {
            let reason =
                format!("the holds that run {run} left on {} could not be released: {error}", member.id());
            let others = [format!("rollbook status {run}"), report.command("skip")];
            if let Some(question) = report.ask(*since, reason, [(Verb::Retry, retry)]) {
                question.wait.alternatives.extend(others);
            }
        }
        let is_done = matches!(member.state, State::Succeeded | State::RolledBack)
            && !member.is_already_down()
            && member.flags.elsewhere.is_none();
        if !(report.is_muted || member.flags.is_skipped || is_done) {
            report.skippable.push(report.at.clone());
        }
    }

    /// Asks what to do if more members are down than the budget allows, and some are still to be updated in place.
    /// Returns true if it asks.
    fn report_doubt(&self, spec: RolloutSpec, since: Stamp, report: &mut Report) -> bool {
        let Some(next) = self.candidate(spec).filter(|next| next.state == State::Pending) else {
            return false;
        };
        let limits = self.limits(spec);
        let most = limits.blocking_selection(spec, &self.queue, Some(next)).unwrap_or(limits.max_unavailable);
        let down = self.queue.seen_down().filter(|it| self.counts_against(spec, it, Some(next))).count();
        let doubtful = Vec::from_iter(self.queue.seen_down().filter(|it| it.is_doubtful()));
        let members = Vec::from_iter(doubtful.iter().map(|it| it.id().to_owned()));
        if members.is_empty() || most == 0 || down <= most && !next.is_doubtful() {
            return false;
        }
        let cause = self.queue.seen_down().find_map(|member| member.down.as_deref()).unwrap_or_default();
        let (limit, some) = (limits.describe(spec, &self.queue, Some(next)), some_of(members.iter()));
        // An approval goes for all these members, so it needs the warning if any of them may be serving.
        let is_starting = doubtful.iter().all(|it| it.flags.may_be_starting);
        let reason = if is_starting {
            format!(
                "{limit} has no room, because members are down ({cause}). Stopped in the middle of an update, {some} \
                 may be about to come up. Go on with {some} anyway?"
            )
        } else {
            let excess = match down > most {
                true => format!("which is more than {limit} allows"),
                false => format!("and {limit} has no room"),
            };
            format!(
                "{down} members are down ({cause}), {excess}. If the health check is \
                 broken, they may still be serving. Take {some} out of service anyway? If `health` passes only on \
                 updated members, give it `after_update: true`"
            )
        };
        let approve = at_health_check(Decision::record(HealthCheckEvent::Approved {
            wait: wait_id(since),
            members: members.clone(),
        }));
        let check_again =
            self.health_check.stop().filter(|_| !is_starting).map(|decision| (Verb::Retry, decision));
        if let Some(question) =
            report.ask(since, reason, [(Verb::Approve, approve)].into_iter().chain(check_again))
        {
            question.approves("these members are updated although they seem to be down", members);
        }
        true
    }

    /// False for a member outside the selection, if only the selection's limit keeps `next` from being taken.
    pub(super) fn counts_against(
        &self,
        spec: RolloutSpec,
        member: &MemberState,
        next: Option<&MemberState>,
    ) -> bool {
        !member.flags.is_unselected || self.limits(spec).blocking_selection(spec, &self.queue, next).is_none()
    }

    /// Adds the wait for one member that uses up the budget, if this one does.
    fn report_blocking(
        &self,
        member: &MemberState,
        spec: RolloutSpec,
        since: Stamp,
        is_doubting: bool,
        report: &mut Report,
    ) {
        let next = self.candidate(spec);
        let is_down = match next {
            // The member that waits its turn, and is up again, is not in its own way.
            Some(next) if next.id() == member.id() && next.state == State::Pending => member.is_seen_down(),
            Some(_) => {
                member.state == State::Failed || member.is_health_checked() && member.is_already_down()
            }
            None => member.is_seen_down() && member.strategy != Strategy::Keep,
        };
        if !is_down || member.flags.is_skipped || !self.counts_against(spec, member, next) {
            return;
        }
        let cause = member.down.as_deref().or(member.note.as_deref()).unwrap_or("it was left out of service");
        let (id, limits) = (member.id(), self.limits(spec));
        let reason = match (member.strategy, member.state) {
            _ if next.is_none() => {
                format!("{id} has been down since its update ({cause}), so the rollout cannot succeed")
            }
            (Strategy::Surge, State::Failed) => {
                format!(
                    "{id} has failed ({cause}), and max_surge of {} leaves no room for another",
                    limits.max_surge
                )
            }
            (_, State::Pending) if member.flags.may_be_starting && !member.is_seen_down() => format!(
                "{id} is up, but counts against {} until it has had its turn, because its update was stopped",
                limits.describe(spec, &self.queue, next)
            ),
            _ => format!(
                "{id} is down ({cause}), and {} leaves no room for another",
                limits.describe(spec, &self.queue, next)
            ),
        };
        let skip = Decision::record(MemberEvent::Skipped { cause: "an operator skipped it".into() });
        let is_doubted = is_doubting && member.is_doubtful();
        let approve = HealthCheckEvent::Approved { wait: wait_id(since), members: vec![id.to_owned()] };
        let approve = is_doubted.then(|| (Verb::Approve, at_health_check(Decision::record(approve))));
        let of_rollout =
            self.health_check.stop().map(|decision| (Verb::Retry, decision)).into_iter().chain(approve);
        // The health check is addressed from the rollout, which is one level above this member.
        let member_segment = report.at.0.pop();
        let of_rollout = Vec::from_iter(of_rollout.map(|(verb, decision)| (verb, report.address(decision))));
        report.at.0.extend(member_segment);
        let retry = report.command("retry");
        if let Some(question) = report.ask(since, reason, [(Verb::Skip, skip)]) {
            question.answers.extend(of_rollout);
            question.wait.alternatives.push(retry);
            question.is_optional |= is_doubted;
        }
    }

    /// Adds the waits of a blocked rollout that are about its next member, and not about one that is down.
    fn report_blocked(&self, spec: RolloutSpec, since: Stamp, report: &mut Report) {
        let (Some(next), limits) = (self.candidate(spec), self.limits(spec)) else { return };
        if next.flags.must_recheck {
            let members = vec![next.id().to_owned()];
            let approve = Decision::record(HealthCheckEvent::Approved { wait: wait_id(since), members });
            let id = next.id();
            let reason = match self.is_undoing() {
                true => format!(
                    "other members are down, and {id} may be serving; should it be rolled back anyway?"
                ),
                false => format!(
                    "{id} has waited for a person, and other members are down now; should its update continue anyway?"
                ),
            };
            if let Some(question) = report.ask(since, reason, [(Verb::Approve, at_health_check(approve))]) {
                question.wait.member = Some(next.id().to_owned());
            }
        } else if limits.max_unavailable + limits.max_surge == 0 && !report.is_muted {
            let limit = limits.describe(spec, &self.queue, None);
            let reason =
                format!("the fleet has {} members, so {limit} lets none be taken out of service", self.size);
            report.add_wait(since, reason, report.run_commands(&["cancel"]));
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
                .filter(|member| !member.flags.is_skipped && member.strategy != Strategy::Keep)
                // A step is only counted for the members that need it.
                .filter(|member| {
                    !member.flags.is_unchanged
                        && !member
                            .graph
                            .as_ref()
                            .is_some_and(|it| it.is_needless(spec.steps(member.strategy), name))
                });
            let state_in =
                |member: &MemberState| member.graph.as_ref()?.state_of(spec.steps(member.strategy), name);
            let states: Vec<State> = counted.map(|member| state_in(member).unwrap_or_default()).collect();
            let done = states.iter().filter(|state| matches!(state, Succeeded | Skipped)).count();
            let by_urgency = [Failed, Waiting, Running, Cancelled, RolledBack, Pending, Succeeded];
            // A step is not rolled back while it stands on some member.
            let applies = |state: &State| {
                states.contains(state) && (*state != RolledBack || !states.contains(&Succeeded))
            };
            report.steps.push(StepStatus {
                name: report.at.join(Segment::Step(name.clone())).step().unwrap_or_default(),
                state: by_urgency.into_iter().find(applies).unwrap_or(Skipped),
                progress: Some(Progress { done, total: states.len() }),
                error: None,
            });
        }
    }
}

impl MemberState {
    /// True if the member seems to be down before its update in place, and no person has said that it may be taken.
    fn is_doubtful(&self) -> bool {
        let is_due = self.strategy == Strategy::Update && self.rank.is_some();
        is_due && self.is_seen_down() && !self.flags.is_accepted && !self.stays_down()
    }

    fn status(&self, spec: RolloutSpec, rollout: Option<String>) -> MemberStatus {
        let note = match (&self.note, &self.down, self.created()) {
            _ if self.flags.needs_undo && self.state == State::Pending => Some("not rolled back yet".into()),
            (Some(note), ..) => Some(note.to_string()),
            (_, Some(cause), _) if self.is_health_checked() => Some(format!("down: {cause}")),
            _ if self.state == State::Running => None,
            _ if self.flags.may_be_unchanged
                && !self.flags.is_unchanged
                && spec.def.budget.first_wave(1) > 0 =>
            {
                Some(
                    "not counted as a canary: an `if` skipped a step, so it may be unchanged; use \
                    `only_if` to make that certain"
                        .into(),
                )
            }
            (.., Some(created)) if self.strategy == Strategy::Add => Some(format!("it is {}", created.id)),
            (.., Some(created)) => Some(format!("its successor is {}", created.id)),
            _ if self.strategy == Strategy::Remove && self.state == State::Succeeded => {
                Some("removed".into())
            }
            _ => None,
        };
        let is_waiting = self.state == State::Running && self.status_flags().waiting;
        let state = match self.state {
            _ if is_waiting => State::Waiting,
            State::Succeeded if self.flags.is_unchanged => State::Unchanged,
            state => state,
        };
        let step = self.graph.as_ref().and_then(|graph| graph.current_step(spec.steps(self.strategy)));
        let (step, zone) = (step.map(str::to_owned), spec.def.zone_of(&self.member));
        let (id, awaits_undo) = (self.id().to_owned(), self.flags.needs_undo && self.state == State::Pending);
        MemberStatus { id, state, since: self.since.time, rollout, zone, step, awaits_undo, note }
    }
}
