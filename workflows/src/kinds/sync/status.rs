//! What a sync shows in `status`.

use super::{Brake, EntryEvent, EntryState, Sync, SyncEvent, SyncMachine, SyncView};
use crate::{
    prelude::*,
    run::{MemberStatus, wait_id},
};

impl Inspect for SyncMachine {
    fn summary(&self, _: &Sync) -> KindSummary {
        if self.changes.in_flight.is_empty() {
            let states = || self.owned.values().map(|owned| &owned.state);
            let done = states().filter(|it| **it == EntryState::Listed).count();
            return KindSummary::of(done, done + states().filter(|it| it.awaits_listing()).count());
        }
        let total = self.view.as_ref().map_or(0, |view| view.outstanding.len());
        let left = self.changes.pending.len() + self.changes.in_flight.len();
        KindSummary::of(total.saturating_sub(left), total)
    }

    fn report(&self, _: &Sync, _: Scope, report: &mut Report) {
        self.report_waits(report);
        let (Some(view), Detail::All) = (&self.view, report.detail) else { return };
        let owned = self.owned.values().filter(|owned| !matches!(owned.state, EntryState::Removed { .. }));
        let state_of =
            |state: &EntryState| if state.awaits_listing() { State::Pending } else { State::Succeeded };
        let mut members = BTreeMap::from_iter(owned.map(|it| (&it.member, (state_of(&it.state), None))));
        members.extend(view.outstanding.iter().map(|id| (id, (State::Pending, None))));
        members.extend(view.withdrawn.iter().map(|id| (id, (State::Paused, Some("withdrawn")))));
        let in_maintenance = "in maintenance on the target; rollbook leaves it so until you enable it there";
        members.extend(view.maintenance.iter().map(|id| (id, (State::Paused, Some(in_maintenance)))));
        let held = view.brake.iter().flat_map(Brake::members);
        members.extend(held.map(|id| (id, (State::Waiting, Some("a brake blocks its removal")))));
        members.extend(view.doubtful.values().map(|id| (id, (State::Waiting, None))));
        let failed = self.changes.backoffs.values().filter(|it| it.error.is_some());
        members.extend(failed.map(|it| (&it.subject, (State::Failed, it.error.as_deref()))));
        let since = self.reconciler.observed.time;
        for (id, (state, note)) in members {
            let (id, rollout, note) = (id.clone(), report.at.step(), note.map(str::to_owned));
            report.members.push(MemberStatus { id, state, since, rollout, note, ..MemberStatus::default() });
        }
        report.unaccounted.extend(view.foreign.iter().cloned());
    }
}

impl SyncMachine {
    /// Adds the sync's questions and faults to a report.
    pub fn report_waits(&self, report: &mut Report) {
        if report.is_muted {
            return;
        }
        if let Some(streak) = self.reconciler.failures() {
            return report.degrade(streak.began, &streak.error);
        }
        let Some(view) = &self.view else { return };
        if self.reconciler.is_resting() {
            self.report_questions(view, report);
        }
        let most = if report.detail == Detail::All { usize::MAX } else { 1 };
        for (name, failure) in self.changes.backoffs.iter().take(most) {
            if let Some(error) = &failure.error {
                report.degrade(failure.since, &format!("could not {name}: {error}"));
            }
        }
        if let Some(fault) = &view.fault {
            report.degrade(self.reconciler.observed, fault);
        }
    }

    fn report_questions(&self, view: &SyncView, report: &mut Report) {
        if let Some(question) = &view.question {
            let confirmed = SyncEvent::Confirmed { wait: wait_id(self.asked), question: question.clone() };
            let reason = format!(
                "{question}. If a listing is broken, fix it. If this is another environment, give its sync \
                 another name. If the listings are right, approve"
            );
            report.ask(self.asked, reason, [(Verb::Approve, Decision::record(confirmed))]);
        }
        if let Some(brake @ Brake { entries, cause, .. }) = &view.brake {
            let (count, some) = (entries.len(), some_of(brake.members()));
            let approve = SyncEvent::Approved { wait: wait_id(self.asked), entries: entries.clone() };
            let reject = SyncEvent::Rejected { wait: wait_id(self.asked), entries: entries.clone() };
            let mut answers = vec![(Verb::Approve, Decision::record(approve))];
            if !self.is_rejected {
                answers.push((Verb::Reject, Decision::record(reject)));
            }
            let noun = if count == 1 { "entry" } else { "entries" };
            let reason = format!("a brake blocks the removal of {count} {noun} ({some}): {cause}");
            if let Some(question) = report.ask(self.asked, reason, answers) {
                question
                    .approves("the entries of these members are removed", brake.members().cloned().collect());
            }
        }
        for (number, (join, member)) in view.doubtful.iter().enumerate() {
            report.within(Segment::Member(member.clone()), |report| {
                let reason = format!(
                    "a request to add the entry for {member} was sent, but the target lists none with the \
                     key {join}; check the target first, since a retry may create a duplicate"
                );
                let retry = Decision::record(EntryEvent::Retried { join: join.clone() });
                if let Some(question) = report.ask(self.reconciler.observed, reason, [(Verb::Retry, retry)]) {
                    question.wait.id += &format!("-{number}");
                }
            });
        }
    }
}
