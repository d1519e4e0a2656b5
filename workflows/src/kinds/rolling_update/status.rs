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
        let failed_and_skipped = Some((rollout.queue.counts.failed, rollout.queue.counts.skipped));
        KindSummary { progress: rollout.progress(), failed_and_skipped, provisioning: None }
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
        if let Some(rollout) = &self.rollout {
            rollout.report(def.spec(), scope, report);
        }
        if let Some(listing) = self.last
            && self.is_blocked_by_holds()
            && !report.is_muted
        {
            report.await_holds(listing.ended, "the next round");
        }
    }
}
