//! Whether a run takes an operator's request, and as which events.

use rollbook_engine::Refusal;

use super::{
    AddressedHold, Run, RunEvent, Signal, SignalTarget, Submission, lifecycle::Phase,
    notifications::NotificationEvent, quarantine, report::Question,
};
use crate::{prelude::*, rollout::MemberEvent};

impl SignalTarget {
    fn covers(&self, member: Option<&str>, step: Option<&str>) -> bool {
        self.member.as_deref().is_none_or(|wanted| member == Some(wanted))
            && self.step.as_deref().is_none_or(|wanted| step == Some(wanted))
    }

    fn gives_member_up(&self, verb: Verb) -> bool {
        verb == Verb::Skip && self.member.is_some() && self.step.is_none() && self.waits.is_empty()
    }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(reason.into()))
}

/// The first few of some lines, one below the other.
fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 10;
    let more = lines.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
    lines.take(SHOWN).chain(more).map(|line| format!("\n  {line}")).collect()
}

impl Run {
    /// Ties an answer to the waits that it means now, so that it cannot land on one that comes up later.
    pub fn pin(&self, signal: Signal, now: Time) -> Result<Signal, Refusal> {
        match signal {
            Signal::Answer { verb, target }
                if !target.gives_member_up(verb) && self.quarantined.is_none() =>
            {
                let report = self.report(Detail::All, now);
                let waits = self
                    .pick(&report, verb, &target)?
                    .iter()
                    .map(|question| question.wait.id.clone())
                    .collect();
                Ok(Signal::Answer { verb, target: SignalTarget { waits, all: true, ..target } })
            }
            other => Ok(other),
        }
    }

    pub(super) fn validate(&self, signal: &Signal, now: Time) -> Result<Vec<Decision>, Refusal> {
        let (id, course) = (&self.submission.id, self.machine.course);
        let is_release_asking = self.machine.status_flags(self.definition()).release_asks;
        let event = match (signal, self.ended()) {
            (Signal::SetAside { aside, open, ended }, _) => {
                return Ok(quarantine::quarantine(aside, open, *ended));
            }
            (Signal::Imported, _) => RunEvent::Imported {},
            _ if let Some(quarantined) = &self.quarantined => return quarantined.validate(id, signal),
            (Signal::Unpause, _) if self.imported.is_some() => RunEvent::Unpaused {},
            (Signal::Release { target, forget }, _) => return self.release(target, *forget, now),
            (Signal::Redefine(next), _) => self.redefine(next, next.purpose),
            (Signal::Cancel { gently: false }, None) if self.destroys_on_cancel() => {
                self.redefine(self.latest(), Purpose::Terminate)
            }
            (Signal::Move { folder }, _) => RunEvent::Moved { folder: folder.clone() },
            (Signal::Rollback { .. }, Some(State::RolledBack)) => {
                return refuse(format!("run {id} is rolled back already"));
            }
            (Signal::Rollback { ignore_windows }, ended) => {
                let is_under_way = ended.is_none() && matches!(course, Phase::Halting | Phase::Undoing);
                if is_under_way && *ignore_windows && !self.ignore_windows {
                    RunEvent::IgnoringWindows {}
                } else if is_under_way {
                    return refuse(format!("run {id} is being rolled back already"));
                } else if !self.machine.is_undoable(self.definition())
                    && self.report(Detail::All, now).reversals.iter().all(|line| line.stays.is_some())
                {
                    return refuse(format!("run {id} has done nothing that has an undo"));
                } else {
                    RunEvent::RollingBack { cause: None, ignore_windows: *ignore_windows }
                }
            }
            (Signal::Cancel { gently: false }, _) if is_release_asking => {
                return Ok(self.give_up_releases(now));
            }
            (Signal::Answer { verb, target }, _) if is_release_asking => {
                return self.answer(*verb, target, now);
            }
            (Signal::Cancel { gently: false }, Some(_)) if !self.notifications.is_empty() => {
                return Ok(vec![Decision::record(NotificationEvent::Dropped {})]);
            }
            (_, Some(state)) => return refuse(format!("run {id} has ended: {state}")),
            (Signal::Answer { verb, target }, None) => return self.answer(*verb, target, now),
            (Signal::Pause, None) if matches!(course, Phase::Failing | Phase::Cancelling { .. }) => {
                return refuse(format!("run {id} is ending, and cannot be paused"));
            }
            (Signal::Pause, None) => RunEvent::Paused {},
            (Signal::Unpause, None) => RunEvent::Unpaused {},
            (Signal::Cancel { gently }, None) => {
                RunEvent::Cancelling { gently: *gently && course != Phase::Cancelling { gently: false } }
            }
        };
        Ok(vec![Decision::record(event)])
    }

    /// Cancels the run. Releases that were left asking when it began to wind up are given up, and their holds listed.
    fn give_up_releases(&self, now: Time) -> Vec<Decision> {
        let mut cancelled = self.report(Detail::All, now).asking_releases;
        if self.ended().is_none() {
            cancelled.push(Address::default());
        }
        cancelled
            .into_iter()
            .map(|at| Decision::record(RunEvent::Cancelling { gently: false }).at(at))
            .collect()
    }

    fn redefine(&self, next: &Submission, purpose: Purpose) -> RunEvent {
        let (id, uid) = (self.submission.id.clone(), self.submission.uid.clone());
        RunEvent::Redefined(Submission { id, uid, purpose, ..next.clone() }.into())
    }

    /// A second cancel stops the removal.
    fn destroys_on_cancel(&self) -> bool {
        let latest = self.latest();
        latest.definition.body.traits().destroys_on_cancel && !latest.purpose.destroys()
    }

    fn answer(&self, verb: Verb, target: &SignalTarget, now: Time) -> Result<Vec<Decision>, Refusal> {
        let report = self.report(Detail::All, now);
        let give_up = |member: &str| -> Vec<Decision> {
            let member_states = report.skippable.iter().filter(|at| at.member() == Some(member));
            let event = MemberEvent::Skipped { cause: "a person gave it up".into() };
            member_states.map(|at| Decision::record(event.clone()).at(at.clone())).collect()
        };
        // A node group's node has no seat in a rollout, and is given up by answering its wait.
        let has_member_state_or_no_wait = |member: &&String| {
            !give_up(member).is_empty()
                || !report.questions.iter().any(|question| {
                    question.wait.member.as_ref() == Some(member)
                        && question.wait.step.is_none()
                        && question.answers.iter().any(|(to, _)| *to == verb)
                })
        };
        if let Some(member) = target
            .member
            .as_ref()
            .filter(|_| target.gives_member_up(verb))
            .filter(has_member_state_or_no_wait)
        {
            return match (give_up(member), report.members.iter().find(|status| status.id == *member)) {
                (moves, _) if !moves.is_empty() => Ok(moves),
                (_, Some(status)) => {
                    refuse(format!("{member} is {}, so there is nothing to skip", status.state))
                }
                (_, None) => refuse(format!("run {} has no member {member}", self.submission.id)),
            };
        }
        let mut moves: Vec<Decision> = Vec::new();
        for question in self.pick(&report, verb, target)? {
            let answers = match question
                .wait
                .member
                .as_ref()
                .filter(|_| verb == Verb::Skip && target.step.is_none())
            {
                Some(member) if !give_up(member).is_empty() => give_up(member),
                _ if verb == Verb::Skip && question.is_essential => {
                    return refuse(
                        "a create cannot be skipped, since no instance would take the member's place; give the member up with --member alone",
                    );
                }
                _ => question
                    .answers
                    .iter()
                    .filter(|(to, _)| *to == verb)
                    .map(|(_, found)| found.clone())
                    .collect(),
            };
            // Several waits can have one answer: a member's two failed steps, or two members that block the budget.
            for found in answers {
                if !moves.contains(&found) {
                    moves.push(found);
                }
            }
        }
        Ok(moves)
    }

    fn pick<'a>(
        &self,
        report: &'a Report,
        verb: Verb,
        target: &SignalTarget,
    ) -> Result<Vec<&'a Question>, Refusal> {
        let (id, command) = (&self.submission.id, verb.command());
        let describe = |question: &&Question| {
            format!("{}: {} ({})", question.wait.id, question.wait.reason, question.wait.fix)
        };
        let is_meant = |question: &&Question| {
            question.answers.iter().any(|(to, _)| *to == verb)
                && (target.waits.is_empty() || target.waits.contains(&question.wait.id))
                && target.covers(question.wait.member.as_deref(), question.wait.step.as_deref())
        };
        let mut meant: Vec<&Question> = report.questions.iter().filter(is_meant).collect();
        if !target.all && meant.iter().any(|question| !question.is_optional) {
            meant.retain(|question| !question.is_optional);
        }
        if meant.len() < target.waits.len().max(1) {
            let open: Vec<_> = report.questions.iter().collect();
            let problem = match &target.waits[..] {
                [] => format!("run {id} has no such wait to {command}"),
                waits => format!(
                    "run {id} has no wait {} to {command}; it may have been answered, or ask something else by now",
                    waits.join(", ")
                ),
            };
            return refuse(if open.is_empty() {
                problem
            } else {
                format!("{problem}. It waits for:{}", listed(open.iter().map(describe)))
            });
        }
        if meant.len() > 1 && !target.all && target.member.is_none() && target.waits.is_empty() {
            return refuse(format!(
                "run {id} has several waits; name one, or say --all:{}",
                listed(meant.iter().map(describe))
            ));
        }
        Ok(meant)
    }

    fn release(&self, target: &SignalTarget, forget: bool, now: Time) -> Result<Vec<Decision>, Refusal> {
        let id = &self.submission.id;
        let report = self.report(Detail::All, now);
        let is_meant =
            |held: &&AddressedHold| target.covers(held.hold.member.as_deref(), Some(&held.hold.step));
        let mut meant: Vec<&AddressedHold> = report.holds.iter().filter(is_meant).collect();
        let owners: BTreeSet<_> = meant.iter().map(|held| &held.hold.member).collect();
        if meant.is_empty() {
            return refuse(format!("run {id} has no such hold in force"));
        }
        if owners.len() > 1 && !target.all {
            let fixes = listed(meant.iter().map(|held| held.hold.fix.clone()));
            return refuse(format!("run {id} has several holds; name one, or say --all:{fixes}"));
        }
        let is_busy = |held: &&AddressedHold| held.is_in_use || held.is_releasing;
        // One part of a run may wait for its holds to go while another part relies on its own.
        if target.all && !meant.iter().all(is_busy) {
            meant.retain(|held| !is_busy(held));
        }
        if let Some(held) = meant.iter().copied().find(is_busy) {
            let step = &held.hold.step;
            return refuse(match held.is_releasing {
                true => format!("the hold of step {step} is being released"),
                false => format!(
                    "steps that rely on the hold of step {step} are under way; let them finish, or cancel the run"
                ),
            });
        }
        let event = if forget { JobEvent::Forgotten {} } else { JobEvent::Requested {} };
        Ok(meant
            .iter()
            .map(|held| Decision::record(Event::Release(event.clone())).at(held.at.clone()))
            .collect())
    }
}
