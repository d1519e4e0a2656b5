//! What a graph does about holds that have a lease, as a silence has.
//!
//! Such a hold ends as soon as something may be broken, so that the alert reaches a person. It is taken again when the
//! work goes on. `run/leases.rs` renews it meanwhile.

use super::{dag::StepIndex, job::JobStage};
use crate::prelude::*;

impl Graph {
    /// The steps with a lease that have begun.
    pub(super) fn leases<'a>(&'a self, def: &'a Steps) -> impl Iterator<Item = StepIndex> + 'a {
        self.after_restart_seqs.keys().copied().filter(|node| def[*node].traits().has_lease)
    }

    /// True if a lease is in force, unless its release has failed.
    pub fn has_lease(&self, def: &Steps) -> bool {
        let is_in_force =
            |node: StepIndex| self.steps[node].hold.as_ref().is_some_and(|hold| hold.error().is_none());
        self.leases(def).any(is_in_force)
    }

    /// True if a lease has been ended.
    pub fn lacks_lease(&self, def: &Steps) -> bool {
        self.leases(def).any(|node| self.steps[node].is_hold_released(&def[node]))
    }

    /// Ends the leases that are to end, or takes them again as soon as the work goes on.
    pub(super) fn decide_leases(&self, def: &Steps, scope: Scope, directive: Directive) -> Option<Decision> {
        let is_halting =
            directive.stop_mode == StopMode::FinishCommands && directive.holds == HoldPolicy::Keep;
        if (is_halting || directive.leases == LeasePolicy::End)
            && let Some(decision) = self.hurry_release(def)
        {
            return Some(decision);
        }
        let is_final = directive.holds == HoldPolicy::Leave;
        if directive.leases == LeasePolicy::Keep && !is_final {
            return self.retake_leases(def, directive);
        }
        // A step that has failed may be tried again, and keeps its hold for that.
        let node = self.leases(def).find(|&node| {
            let step = &self.steps[node];
            step.hold.as_ref().is_some_and(|hold| hold.release.is_none())
                && step.job.as_ref().is_none_or(|job| is_final && !job.is_active())
        })?;
        let decision = match directive.leases {
            LeasePolicy::Release => self.steps[node].start(&def[node], JobKind::Release, scope),
            LeasePolicy::Keep | LeasePolicy::End => Decision::record(Event::Release(JobEvent::Requested {})),
        };
        Some(decision.under(Segment::Step(def[node].name.clone())))
    }

    /// Cuts short a release that waits for alerts to resolve. They may only resolve through the rollback that is due.
    fn hurry_release(&self, def: &Steps) -> Option<Decision> {
        self.leases(def).find_map(|node| {
            let release = self.steps[node].hold.as_ref()?.release.as_ref().filter(|job| !job.is_requested)?;
            let decision = match release.stage {
                JobStage::Running => Decision::stop(Event::Release(JobEvent::Stopping {})),
                JobStage::BackingOff { .. } | JobStage::Queued => {
                    release.close(false, JobEvent::Requested {})
                }
                _ => return None,
            };
            Some(decision.under(Segment::Step(def[node].name.clone())))
        })
    }

    /// Other holds are taken again before the next step. A lease cannot wait for that, since a child may go on first.
    fn retake_leases(&self, def: &Steps, directive: Directive) -> Option<Decision> {
        let flags = self.status_flags();
        let is_going = directive.stop_mode == StopMode::Continue && !flags.waiting && !flags.releasing;
        let is_needed = |node| !self.schedule.is_clear(node);
        let is_lost = |node: StepIndex| is_needed(node) && self.steps[node].is_hold_released(&def[node]);
        let has_script = self.is_undoing() || self.next_in_script().is_some();
        (is_going && self.has_lost_hold && !has_script && self.leases(def).any(is_lost))
            .then(|| Decision::record(GraphEvent::Retaking { redo: self.retakes(def, is_needed) }))
    }
}
