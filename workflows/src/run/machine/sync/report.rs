//! What a sync says of itself.

use std::collections::BTreeMap;

use rollbook_engine::Segment;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, Sync, look::Comparison};
use crate::{
    definition,
    effect::{Errand, Outcome},
    run::{
        drive::Move,
        event::sync::{Brake, Change, EntryEvent, SyncEvent},
        ledger::sync::Standing,
        plan::Obstacle,
        report::{Detail, Report, some_of, wait_id},
        scope::Renderer,
        status::{MemberStatus, Progress, State, Verb},
    },
};

/// What a sync's next rounds would do.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SyncPlan {
    /// The sync's name.
    pub name: String,
    /// The members that it would add.
    pub add: Vec<String>,
    /// The entries that it would remove.
    pub remove: Vec<String>,
    /// How many members have their entry.
    pub in_step: usize,
    /// The entries that are not its own, and stay.
    pub unaccounted: Vec<String>,
}

impl Sync {
    pub fn progress(&self) -> Progress {
        let count = |wanted: fn(&Standing) -> bool| {
            self.owned.values().filter(|owned| wanted(&owned.standing)).count()
        };
        if self.round.flying.is_empty() {
            let done = count(|standing| *standing == Standing::Listed);
            return Progress {
                done,
                total: done + count(|it| matches!(it, Standing::Adding { .. } | Standing::Failed { .. })),
            };
        }
        let total = self.picture.as_ref().map_or(0, |picture| picture.outstanding.len());
        Progress { done: total.saturating_sub(self.round.queue.len() + self.round.flying.len()), total }
    }

    pub fn report_waits(&self, report: &mut Report) {
        if report.is_muted {
            return;
        }
        if let Some(trouble) = &self.trouble {
            return report.degrade(trouble.began, &trouble.error);
        }
        let Some(picture) = &self.picture else { return };
        if let Some(question) = picture.question.as_ref().filter(|_| self.is_resting) {
            let confirmed = SyncEvent::Confirmed { wait: wait_id(self.braked), question: question.clone() };
            let reason = format!(
                "{question}. If a listing is broken, mend it. If this is another environment, give its sync another name. \
If the listings are right, approve"
            );
            report.ask(self.braked, reason, [(Verb::Approve, Move::record(confirmed))]);
        }
        if let Some(Brake { entries, cause }) = picture.brake.as_ref().filter(|_| self.is_resting) {
            let reason = format!(
                "a brake holds the removal of {} ({}): {cause}",
                entries.len(),
                some_of(entries.iter())
            );
            let (wait, entries) = (wait_id(self.braked), entries.clone());
            let approve = (
                Verb::Approve,
                Move::record(SyncEvent::Approved { wait: wait.clone(), entries: entries.clone() }),
            );
            let reject = (Verb::Reject, Move::record(SyncEvent::Rejected { wait, entries }));
            report.ask(
                self.braked,
                reason,
                [approve].into_iter().chain((!self.is_rejected).then_some(reject)),
            );
        }
        for (number, (join, member)) in picture.doubtful.iter().enumerate().filter(|_| self.is_resting) {
            report.within(Segment::Member(member.clone()), |report| {
                let reason = format!("the entry for {member} was sent, and none with the key {join} is listed; sending it again may make a second");
                let retry = Move::record(EntryEvent::Retried { join: join.clone() });
                if let Some(question) = report.ask(self.looked, reason, [(Verb::Retry, retry)]) {
                    question.wait.id += &format!("-{number}");
                }
            });
        }
        for (name, failure) in
            self.failing.iter().take(if report.detail == Detail::All { usize::MAX } else { 1 })
        {
            if let Some(error) = &failure.error {
                report.degrade(failure.since, &format!("could not {name}: {error}"));
            }
        }
        if let Some(fault) = &picture.fault {
            report.degrade(self.looked, fault);
        }
    }

    pub fn report(&self, report: &mut Report) {
        self.report_waits(report);
        let Some(picture) = self.picture.as_ref().filter(|_| report.detail == Detail::All) else { return };
        let owned = self.owned.values().filter(|owned| !matches!(owned.standing, Standing::Removed { .. }));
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
            self.failing
                .values()
                .filter(|it| it.error.is_some())
                .map(|it| (&it.member, (State::Failed, it.error.clone()))),
        );
        let (since, rollout) = (self.looked.time, report.at.step());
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

    /// What a new run would do, and what would hold it up.
    pub fn preview(
        def: &definition::Sync,
        renderer: Renderer,
        look: &mut dyn FnMut(Errand) -> Outcome,
    ) -> Result<(SyncPlan, Vec<String>), Obstacle> {
        let (sync, scope) = (Self::default(), renderer.scope);
        let mode = Mode::of(scope);
        let Comparison { mut found, fault, question, .. } = sync
            .compare(def, mode, scope, &look(sync.errand(def, mode, renderer)))
            .map_err(Obstacle::Error)?;
        if let Some(obstacle) = fault.map(Obstacle::Error).or(question.map(Obstacle::Unrecognized)) {
            return Err(obstacle);
        }
        let in_step = found.matched;
        found.matched += found.additions.len();
        let brake = sync.brake(def, mode, scope, &found).filter(|brake| !brake.entries.is_empty());
        let brake = brake.map(|brake| format!("a brake would hold the removals: {}", brake.cause));
        let id = |change: &Change| match change {
            Change::Add { member: item, .. } | Change::Remove { entry: item, .. } => item.id.clone(),
        };
        let (add, remove) =
            (found.additions.iter().map(id).collect(), found.removals.iter().map(id).collect());
        let blockers = found.key_errors.into_iter().chain(found.entry_key_errors).chain(brake).collect();
        Ok((SyncPlan { name: def.name.clone(), add, remove, in_step, unaccounted: found.foreign }, blockers))
    }
}
