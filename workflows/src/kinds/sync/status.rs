//! What a sync says of itself.

use super::{EntryEvent, Sync, SyncEvent, SyncMachine, events::Brake, record::EntryState};
use crate::{
    prelude::*,
    run::{MemberStatus, Progress, wait_id},
};

impl SyncMachine {
    fn progress(&self) -> Progress {
        let count = |wanted: fn(&EntryState) -> bool| {
            self.owned.values().filter(|owned| wanted(&owned.standing)).count()
        };
        if self.changes.in_flight.is_empty() {
            let done = count(|standing| *standing == EntryState::Listed);
            return Progress {
                done,
                total: done + count(|it| matches!(it, EntryState::Adding { .. } | EntryState::Failed { .. })),
            };
        }
        let total = self.picture.as_ref().map_or(0, |picture| picture.outstanding.len());
        Progress {
            done: total.saturating_sub(self.changes.pending.len() + self.changes.in_flight.len()),
            total,
        }
    }

    pub fn report_waits(&self, report: &mut Report) {
        if report.is_muted {
            return;
        }
        if let Some(trouble) = self.reconciler.failures() {
            return report.degrade(trouble.began, &trouble.error);
        }
        let Some(picture) = &self.picture else { return };
        if let Some(question) = picture.question.as_ref().filter(|_| self.reconciler.is_resting()) {
            let confirmed = SyncEvent::Confirmed { wait: wait_id(self.braked), question: question.clone() };
            let reason = format!(
                "{question}. If a listing is broken, mend it. If this is another environment, give its sync another name. \
If the listings are right, approve"
            );
            report.ask(self.braked, reason, [(Verb::Approve, Decision::record(confirmed))]);
        }
        if let Some(Brake { entries, cause }) =
            picture.brake.as_ref().filter(|_| self.reconciler.is_resting())
        {
            let reason = format!(
                "a brake holds the removal of {} ({}): {cause}",
                entries.len(),
                some_of(entries.iter())
            );
            let (wait, entries) = (wait_id(self.braked), entries.clone());
            let approve = (
                Verb::Approve,
                Decision::record(SyncEvent::Approved { wait: wait.clone(), entries: entries.clone() }),
            );
            let reject = (Verb::Reject, Decision::record(SyncEvent::Rejected { wait, entries }));
            report.ask(
                self.braked,
                reason,
                [approve].into_iter().chain((!self.is_rejected).then_some(reject)),
            );
        }
        for (number, (join, member)) in
            picture.doubtful.iter().enumerate().filter(|_| self.reconciler.is_resting())
        {
            report.within(Segment::Member(member.clone()), |report| {
                let reason = format!("the entry for {member} was sent, and none with the key {join} is listed; sending it again may make a second");
                let retry = Decision::record(EntryEvent::Retried { join: join.clone() });
                if let Some(question) = report.ask(self.reconciler.observed, reason, [(Verb::Retry, retry)]) {
                    question.wait.id += &format!("-{number}");
                }
            });
        }
        for (name, failure) in
            self.changes.backoffs.iter().take(if report.detail == Detail::All { usize::MAX } else { 1 })
        {
            if let Some(error) = &failure.error {
                report.degrade(failure.since, &format!("could not {name}: {error}"));
            }
        }
        if let Some(fault) = &picture.fault {
            report.degrade(self.reconciler.observed, fault);
        }
    }
}

impl Inspect for SyncMachine {
    fn summary(&self, _: &Sync) -> KindSummary {
        KindSummary { progress: self.progress(), ..KindSummary::default() }
    }

    fn report(&self, _: &Sync, _: Scope, report: &mut Report) {
        self.report_waits(report);
        let Some(picture) = self.picture.as_ref().filter(|_| report.detail == Detail::All) else { return };
        let owned = self.owned.values().filter(|owned| !matches!(owned.standing, EntryState::Removed { .. }));
        let mut members: BTreeMap<&String, _> =
            owned.map(|owned| (&owned.member, (State::Succeeded, None))).collect();
        members.extend(picture.outstanding.iter().map(|id| (id, (State::Pending, None))));
        members
            .extend(picture.withdrawn.iter().map(|id| (id, (State::Paused, Some("withdrawn".to_owned())))));
        let in_maintenance =
            (State::Paused, Some("in maintenance, and left so until a person enables it".to_owned()));
        members.extend(picture.maintenance.iter().map(|id| (id, in_maintenance.clone())));
        for entry in picture.brake.iter().flat_map(|brake| &brake.entries) {
            if let Some(member) = members.get_mut(entry) {
                *member = (State::Waiting, Some("a brake holds its removal".to_owned()));
            }
        }
        members.extend(picture.doubtful.values().map(|id| (id, (State::Waiting, None))));
        members.extend(
            self.changes
                .backoffs
                .values()
                .filter(|it| it.error.is_some())
                .map(|it| (&it.subject, (State::Failed, it.error.clone()))),
        );
        let (since, rollout) = (self.reconciler.observed.time, report.at.step());
        let status = |(id, (state, note)): (&String, _)| MemberStatus {
            id: id.clone(),
            state,
            since,
            rollout: rollout.clone(),
            zone: None,
            step: None,
            note,
        };
        report.members.extend(members.into_iter().map(status));
        report.unaccounted.extend(picture.foreign.iter().cloned());
    }
}
