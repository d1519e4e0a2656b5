//! Checks an operator's request, and turns it into events or a refusal.

use super::{
    AddressedHold, Run, Signal, SignalTarget, Wait, lifecycle::Phase, notifications::NotificationEvent,
    quarantine, report::Question,
};
use crate::{prelude::*, rollout::MemberEvent};

impl SignalTarget {
    fn covers(&self, member: Option<&str>, step: Option<&str>) -> bool {
        self.member.as_deref().is_none_or(|wanted| member == Some(wanted))
            && self.step.as_deref().is_none_or(|wanted| step == Some(wanted))
    }

    /// True for a `skip` that names only a member. That gives up the whole member, and not one of its steps.
    fn gives_member_up(&self, verb: Verb) -> bool {
        verb == Verb::Skip && self.member.is_some() && self.step.is_none()
    }
}

const ANSWERED: &str = "it may have been answered already, or the question may have changed";

fn refuse<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(reason.into()))
}

fn non_empty(decisions: Vec<Decision>) -> Result<Vec<Decision>, Refusal> {
    if decisions.is_empty() { refuse("there is nothing for this request to change") } else { Ok(decisions) }
}

/// The first few of some lines, one below the other.
fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 10;
    let more = lines.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
    lines.take(SHOWN).chain(more).map(|line| format!("\n  {line}")).collect()
}

impl Run {
    /// Binds an answer to the waits that it matches now, so that it cannot apply to a wait that comes up later.
    pub fn pin(&self, signal: Signal, now: Time) -> Result<Signal, Refusal> {
        let Signal::Answer { verb, target } = &signal else { return Ok(signal) };
        if target.gives_member_up(*verb) || self.quarantined.is_some() {
            return Ok(signal);
        }
        if let Some(state) = self.ended().filter(|_| !self.status_flags().release_asks) {
            return refuse(self.too_late(&signal, state));
        }
        let report = self.report(Detail::All, now);
        let waits = report.pick(*verb, target)?.iter().map(|question| question.wait.id.clone()).collect();
        Ok(Signal::Answer { verb: *verb, target: SignalTarget { waits, all: true, ..target.clone() } })
    }

    /// `sender` is the name of whoever has sent the signal.
    pub(super) fn validate(
        &self,
        signal: &Signal,
        sender: &str,
        now: Time,
    ) -> Result<Vec<Decision>, Refusal> {
        let (id, phase) = (&self.submission.id, self.machine.phase);
        let release_asks = self.status_flags().release_asks;
        let event = match (signal, self.ended()) {
            (Signal::SetAside { aside, open, ended }, _) => {
                return Ok(quarantine::quarantine(aside, open, *ended));
            }
            (Signal::Imported, _) => RunEvent::Imported {},
            _ if let Some(quarantined) = &self.quarantined => return quarantined.validate(id, signal),
            (Signal::Register, _) => return non_empty(self.report(Detail::All, now).unregistered),
            (_, None) | (Signal::Release { .. }, _)
                if let Some(answer) = self.machine.admit(self.definition(), signal) =>
            {
                return answer;
            }
            (Signal::Unpause, _) if self.imported.is_some() => RunEvent::Unpaused {},
            (Signal::Release { target, forget }, _) => return self.release(target, *forget, now),
            (Signal::Redefine(next), _) if (1..=self.latest().revision).contains(&next.revision) => {
                return refuse(format!("another server has given run {id} this definition, or a later one"));
            }
            (Signal::Redefine(next), ended) => {
                if ended.is_none() {
                    self.latest().definition.check_replacement(id, &next.definition)?;
                }
                self.redefine(next, next.purpose)
            }
            (Signal::Cancel { gently: false }, None) if self.destroys_on_cancel() => {
                self.redefine(self.latest(), Purpose::Terminate)
            }
            (Signal::Move { folder }, _) => {
                self.check_move()?;
                RunEvent::Moved { folder: folder.clone() }
            }
            (Signal::Rollback { .. }, Some(State::RolledBack)) => {
                return refuse(format!("run {id} is rolled back already"));
            }
            (Signal::Rollback { ignore_windows, plan }, ended) => {
                let is_under_way = ended.is_none() && matches!(phase, Phase::Halting | Phase::Undoing);
                if is_under_way && *ignore_windows && !self.ignore_windows {
                    RunEvent::IgnoringWindows {}
                } else if is_under_way {
                    return refuse(format!("run {id} is being rolled back already"));
                } else if !self.machine.is_undoable(self.definition())
                    && self.report(Detail::All, now).reversals.iter().all(|line| line.stays.is_some())
                {
                    return refuse(format!(
                        "run {id} has nothing to roll back, since nothing that it did can be undone. To see what stays: \
                         rollbook rollback {id} --plan"
                    ));
                } else if plan.as_ref().is_some_and(|plan| *plan != self.rollback_plan().id) {
                    return refuse(format!(
                        "run {id} has made progress since you read what its rollback would \
                         do, so it is not rolled back; read the list again, or pause the run first"
                    ));
                } else {
                    RunEvent::RollingBack { cause: None, ignore_windows: *ignore_windows }
                }
            }
            (Signal::Cancel { gently: false }, _) if release_asks => {
                return non_empty(self.give_up_releases(now));
            }
            (Signal::Answer { verb, target }, _) if release_asks => {
                return self.answer(*verb, target, sender, now);
            }
            (Signal::Cancel { gently: false }, Some(_)) if !self.notifications.is_empty() => {
                return Ok(vec![Decision::record(NotificationEvent::Dropped {})]);
            }
            (_, Some(state)) => return refuse(self.too_late(signal, state)),
            (Signal::Answer { verb, target }, None) => return self.answer(*verb, target, sender, now),
            (Signal::Pause, None) if matches!(phase, Phase::Failing | Phase::Cancelling { .. }) => {
                return refuse(format!("run {id} is ending, and cannot be paused"));
            }
            (Signal::Permit(_), None) => return refuse(format!("run {id} has taken no permit by hand")),
            (Signal::BreakFreeze, None) => RunEvent::BreakingFreeze {},
            (Signal::Pause, None) => RunEvent::Paused {},
            (Signal::Unpause, None) => RunEvent::Unpaused {},
            (Signal::Cancel { gently }, None) => {
                RunEvent::Cancelling { gently: *gently && phase != Phase::Cancelling { gently: false } }
            }
        };
        Ok(vec![Decision::record(event)])
    }

    /// Why a run that has ended in this state refuses the signal.
    fn too_late(&self, signal: &Signal, state: State) -> String {
        let id = &self.submission.id;
        match signal {
            Signal::Answer { verb: Verb::Retry, .. } if self.can_rerun_failed() => format!(
                "run {id} has ended: {state}. To run it again on every member that still lacks the change, \
                 including those that it never reached: rollbook rerun {id} --failed"
            ),
            _ => format!("run {id} has ended: {state}"),
        }
    }

    /// Cancels the run, and gives up the releases that still wait for an answer. Their holds stay, and are listed.
    fn give_up_releases(&self, now: Time) -> Vec<Decision> {
        let mut cancelled = self.report(Detail::All, now).asking_releases;
        if self.ended().is_none() {
            cancelled.push(Address::default());
        }
        let cancel = |at| Decision::record(RunEvent::Cancelling { gently: false }).at(at);
        cancelled.into_iter().map(cancel).collect()
    }

    fn redefine(&self, next: &Submission, purpose: Purpose) -> RunEvent {
        let (id, uid) = (self.submission.id.clone(), self.submission.uid.clone());
        RunEvent::Redefined(Submission { id, uid, purpose, ..next.clone() }.into())
    }

    /// True if a cancel removes what the run owns. A second cancel does not, and so stops the removal.
    pub fn destroys_on_cancel(&self) -> bool {
        let latest = self.latest();
        latest.definition.body.traits().destroys_on_cancel && !latest.purpose.destroys()
    }

    fn answer(
        &self,
        verb: Verb,
        target: &SignalTarget,
        sender: &str,
        now: Time,
    ) -> Result<Vec<Decision>, Refusal> {
        let report = self.report(Detail::All, now);
        report.refuse_stale(verb, target)?;
        let give_up = |member: &str| -> Vec<Decision> {
            let places = report.skippable.iter().filter(|at| at.member() == Some(member));
            let event = MemberEvent::Skipped { cause: "an operator skipped it".into() };
            places.map(|at| Decision::record(event.clone()).at(at.clone())).collect()
        };
        if target.gives_member_up(verb)
            && let Some(member) = &target.member
        {
            let skips = give_up(member);
            if !skips.is_empty() {
                return Ok(skips);
            }
            // A member that is in no rollout, such as a node group's node, is given up by answering its wait.
            let is_own = |wait: &Wait| wait.member.as_ref() == Some(member) && wait.step.is_none();
            if !report.questions.iter().any(|question| is_own(&question.wait) && question.takes(verb)) {
                return refuse(match report.members.iter().find(|status| status.id == *member) {
                    Some(status) => format!("{member} is {}, so there is nothing to skip", status.state),
                    None => format!("run {} has no member {member}", self.submission.id),
                });
            }
        }
        let skips_members = verb == Verb::Skip && target.step.is_none();
        let mut decisions: Vec<Decision> = Vec::new();
        for question in report.pick(verb, target)? {
            let offered = question.answers.iter().filter(|(to, _)| *to == verb);
            let answers = match &question.wait.member {
                Some(member) if skips_members && !give_up(member).is_empty() => give_up(member),
                _ if let (Verb::Skip, Some(reason)) = (verb, question.unskippable) => {
                    return refuse(format!(
                        "{reason}; to skip the whole member, use --member without --step"
                    ));
                }
                _ if verb == Verb::Approve
                    && let Some(endorsement) = self.endorsement(question, sender)? =>
                {
                    vec![endorsement]
                }
                _ => offered.map(|(_, decision)| decision.clone()).collect(),
            };
            // Several waits can have one answer: a member's two failed steps, or two members that block the budget.
            for decision in answers {
                if !decisions.contains(&decision) {
                    decisions.push(decision);
                }
            }
        }
        Ok(decisions)
    }

    fn release(&self, target: &SignalTarget, forget: bool, now: Time) -> Result<Vec<Decision>, Refusal> {
        let id = &self.submission.id;
        let report = self.report(Detail::All, now);
        let is_meant =
            |held: &&AddressedHold| target.covers(held.hold.member.as_deref(), Some(&held.hold.step));
        let mut meant: Vec<&AddressedHold> = report.holds.iter().filter(is_meant).collect();
        let owners: BTreeSet<_> = meant.iter().map(|held| &held.hold.member).collect();
        if meant.is_empty() {
            return refuse(format!(
                "run {id} has no matching hold to release; `rollbook status {id}` lists its holds"
            ));
        }
        if owners.len() > 1 && !target.all {
            let fixes = listed(meant.iter().map(|held| held.hold.fix.clone()));
            return refuse(format!("run {id} has several holds; name one, or say --all:{fixes}"));
        }
        let is_busy = |held: &&AddressedHold| held.is_in_use || held.is_releasing;
        // With `--all`, holds that are in use are left out, because another part of the run may be waiting for the
        // rest to go.
        if target.all && !meant.iter().all(is_busy) {
            meant.retain(|held| !is_busy(held));
        }
        if let Some(held) = meant.iter().copied().find(is_busy) {
            let step = &held.hold.step;
            if held.is_releasing {
                return refuse(format!("the hold of step {step} is being released"));
            }
            return refuse(format!(
                "steps that rely on the hold of step {step} are under way; let them finish, or cancel the run"
            ));
        }
        let event = if forget { JobEvent::Forgotten {} } else { JobEvent::Requested {} };
        let release = Decision::record(Event::Release(event));
        Ok(meant.iter().map(|held| release.clone().at(held.at.clone())).collect())
    }
}

impl Report<'_> {
    /// Refuses an answer for a member that is no longer as the person saw it.
    fn refuse_stale(&self, verb: Verb, target: &SignalTarget) -> Result<(), Refusal> {
        let Some(member) = &target.member else { return Ok(()) };
        let has_wait = |id: &String| {
            self.questions.iter().any(|Question { wait, .. }| wait.id == *id && wait.member == target.member)
        };
        if target.gives_member_up(verb)
            && let Some(gone) = target.waits.iter().find(|id| !has_wait(id))
        {
            return refuse(format!("run {} has no wait {gone} to skip; {ANSWERED}", self.run));
        }
        let states = Vec::from_iter(self.members.iter().filter(|it| it.id == *member).map(|it| it.state));
        // A member can be in several rollouts, and the answer would reach the one in which it is under way.
        let under_way = states.iter().find(|state| matches!(state, State::Running | State::Waiting));
        let as_seen = states.iter().find(|state| Some(**state) == target.state);
        match (target.state, under_way.or(as_seen).or(states.last())) {
            (Some(seen), Some(now)) if seen != *now => {
                refuse(format!("{member} was {seen} when you last saw it, but is now {now}"))
            }
            _ => Ok(()),
        }
    }
    /// The questions that an answer is meant for. It is refused if it fits none, or is ambiguous.
    fn pick(&self, verb: Verb, target: &SignalTarget) -> Result<Vec<&Question>, Refusal> {
        let (id, command) = (self.run, verb.command());
        let describe =
            |Question { wait, .. }: &Question| format!("{}: {} ({})", wait.id, wait.reason, wait.fix);
        let is_meant = |question: &&Question| {
            question.takes(verb)
                && (target.waits.is_empty() || target.waits.contains(&question.wait.id))
                && target.covers(question.wait.member.as_deref(), question.wait.step.as_deref())
        };
        let mut meant: Vec<&Question> = self.questions.iter().filter(is_meant).collect();
        if !target.all && meant.iter().any(|question| !question.is_optional) {
            meant.retain(|question| !question.is_optional);
        }
        if meant.len() < target.waits.len().max(1) {
            let mut problem = match &target.waits[..] {
                [] if self.questions.iter().any(|question| question.takes(verb)) => {
                    format!("run {id} has nothing to {command} for that member or step")
                }
                [] => format!("run {id} has nothing to {command}"),
                waits => format!("run {id} has no wait {} to {command}; {ANSWERED}", waits.join(", ")),
            };
            if !self.questions.is_empty() {
                problem += &format!(". It waits for:{}", listed(self.questions.iter().map(describe)));
            }
            return refuse(problem);
        }
        if meant.len() > 1 && !target.all && target.member.is_none() && target.waits.is_empty() {
            let waits = listed(meant.into_iter().map(describe));
            return refuse(format!("run {id} has several waits; name one, or say --all:{waits}"));
        }
        Ok(meant)
    }
}
