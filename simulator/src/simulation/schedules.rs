//! What a schedule asks of the store.

use super::{RunNumber, Simulation};
use crate::{kinds, prelude::*, world::printed};

impl Simulation {
    /// The runs with this name that have not ended, other than its schedule.
    pub(super) fn unfinished(&self, name: &str) -> Vec<Member> {
        let is_at_work = |run: &RunNumber| {
            let definition = &self.submission(*run).definition;
            definition.name == name
                && definition.body.spec().scheduled().is_none()
                && self.core(*run).standing() != Standing::Finished
        };
        let member = |run| Member { id: self.submission(run).id.clone(), fields: Default::default() };
        self.runs().filter(is_at_work).map(member).collect()
    }

    /// Creates a schedule's run, unless it exists or is too late.
    pub(super) fn start_scheduled(
        &mut self,
        schedule: RunNumber,
        submission: &Submission,
        deadline: Option<Time>,
    ) -> Outcome {
        if self.runs().any(|run| self.submission(run).id == submission.id) {
            return printed("");
        }
        if deadline.is_some_and(|deadline| self.wall_clock() > deadline) {
            return Outcome::NotStarted;
        }
        // A run that a person has acted on is no overlap, since it may have been rolled back after the schedule
        // checked.
        let is_untouched = |run: RunNumber| self.history(run).iter().skip(1).all(|entry| entry.by.is_none());
        let is_in_the_way = |run: RunNumber| run != schedule && is_untouched(run) && !self.has_ended(run);
        let forbids_overlap = kinds::facts(&self.submission(schedule).definition.body).forbids_overlap;
        if forbids_overlap && self.runs().any(is_in_the_way) {
            self.checker
                .violate(Check::Overlap, format!("{} starts beside an unfinished run", submission.id));
        }
        if let Err(violation) = self.submit(submission.clone()) {
            self.checker.violate(Check::State, violation.detail);
        }
        printed("")
    }
}
