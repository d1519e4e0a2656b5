//! What a rolling update in place shows in `status`.

use super::{
    InPlace, InPlaceMachine, ListingEvent,
    machine::{ListingStage, here},
};
use crate::{prelude::*, reconcile::FailureStreak};

impl Inspect for InPlaceMachine {
    fn summary(&self, def: &InPlace) -> KindSummary {
        let Some(rollout) = &self.rollout else {
            return KindSummary::of(0, def.members.fixed_members().map_or(0, <[_]>::len));
        };
        let counts = &rollout.queue.counts;
        KindSummary {
            progress: rollout.progress(),
            setbacks: Some((counts.failed, counts.skipped)),
            provisioning: None,
        }
    }
    fn report(&self, def: &InPlace, scope: Scope, report: &mut Report) {
        if let ListingStage::Failed { error, since } = &self.stage {
            let retry = here(Decision::record(ListingEvent::Dropped {}));
            let reason = format!("the members could not be listed: {error}");
            if let Some(question) = report.ask(*since, reason, [(Verb::Retry, retry)]) {
                question.is_failure = true;
            }
        }
        if let Some(FailureStreak { began, error, .. }) =
            self.reconciler.failures().filter(|_| !report.is_muted)
        {
            report.degrade(*began, &format!("the nodes could not be listed: {error}"));
        }
        if let Some(rollout) = &self.rollout {
            rollout.report(def.spec(), scope, report);
        }
        if let Some(reading) = self.last.filter(|_| self.is_blocked_by_holds() && !report.is_muted) {
            report.await_holds(reading.ended, "the next round");
        }
    }
}
