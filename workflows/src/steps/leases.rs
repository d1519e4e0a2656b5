//! What a graph does about holds that have a lease, as a silence has.
//!
//! Such a hold ends as soon as something may be broken, so that the alert reaches a person. It is taken again when the
//! work goes on, and after a restart, since it may have lapsed meanwhile.

use super::{dag::StepIndex, step::Impact};
use crate::prelude::*;

impl Graph {
    /// The steps with a lease that have begun, each with its last event.
    pub(super) fn leases<'a>(&'a self, def: &'a Steps) -> impl Iterator<Item = (StepIndex, u64)> + 'a {
        self.after_restart_seqs
            .iter()
            .map(|(&node, &seq)| (node, seq))
            .filter(|(node, _)| def[*node].traits().has_lease)
    }

    /// Asks for the release of a lease that is in force. Only with `is_final` is that of a step which has failed meant.
    pub(super) fn end_lease(&self, def: &Steps, is_final: bool) -> Option<Decision> {
        let (node, _) = self.leases(def).find(|&(node, _)| {
            let step = &self.steps[node];
            step.hold.as_ref().is_some_and(|hold| hold.release.is_none())
                && step.job.as_ref().is_none_or(|job| is_final && !job.is_active())
        })?;
        Some(
            Decision::record(Event::Release(JobEvent::Requested {}))
                .under(Segment::Step(def[node].name.clone())),
        )
    }

    /// True if a lease has been ended, or may have lapsed.
    pub fn lacks_lease(&self, def: &Steps, run: &RunFacts) -> bool {
        self.leases(def).any(|(node, _)| self.steps[node].is_hold_released(&def[node]))
            || !self.stale_leases(def, run).is_empty()
    }

    /// The steps whose leases an earlier process took, and which are still needed.
    pub fn stale_leases(&self, def: &Steps, run: &RunFacts) -> Vec<String> {
        let is_stale = |&(node, seq): &(StepIndex, u64)| {
            let step = &self.steps[node];
            seq < run.attached.seq
                && step.impact == Impact::Done
                && step.job.is_none()
                && step.hold.as_ref().is_some_and(|hold| hold.release.is_none())
        };
        self.leases(def).filter(is_stale).map(|(node, _)| def[node].name.clone()).collect()
    }
}
