//! What a rolling update in place shows in `status`.

use super::{
    InPlace, InPlaceMachine, ListingEvent,
    machine::{ListingStage, at_listing},
};
use crate::prelude::*;

impl Inspect for InPlaceMachine {
    fn summary(&self, def: &InPlace) -> KindSummary {
        let Some(rollout) = &self.rollout else {
            return KindSummary::of(0, def.members.fixed_members().map_or(0, <[_]>::len));
        };
        let prepared = self.preparation.rollout.as_ref();
        let counts = || prepared.into_iter().chain([rollout]).map(|rollout| &rollout.queue.counts);
        let failed_and_skipped =
            Some((counts().map(|it| it.failed).sum(), counts().map(|it| it.skipped).sum()));
        let current = prepared.filter(|_| self.preparing(def).is_some()).unwrap_or(rollout);
        KindSummary { progress: current.progress(), failed_and_skipped, provisioning: None }
    }

    fn report(&self, def: &InPlace, scope: Scope, report: &mut Report) {
        if let ListingStage::Failed { error, since } = &self.stage {
            let retry = at_listing(Decision::record(ListingEvent::Dropped {}));
            let reason = format!("the members could not be listed: {error}");
            if let Some(question) = report.ask(*since, reason, [(Verb::Retry, retry)]) {
                question.is_failure = true;
            }
        }
        if !report.is_muted
            && let Some(streak) = self.reconciler.failures()
        {
            report.degrade(streak.began, &format!("the nodes could not be listed: {}", streak.error));
        }
        // Until a preparation has ended, it has every member that the rollout has.
        let is_prepared = self.preparation.rollout.is_none() || self.preparation.has_ended;
        if let Some(rollout) = self.rollout.as_ref().filter(|_| is_prepared) {
            rollout.report(def.spec(), scope, report);
        }
        self.report_preparation(def, scope, report);
        if let Some(listing) = self.last
            && self.is_blocked_by_holds()
            && !report.is_muted
        {
            report.await_holds(listing.ended, "the next round");
        }
    }
}
