//! What a schedule asks of the store.

use rollbook_engine::{Standing, Time};
use rollbook_workflows::{
    effect::Outcome,
    kinds::{Body, schedule::Overlap},
    members::Member,
    run::Submission,
};

use super::{RunNumber, Simulation};
use crate::{judge::Check, world::printed};

impl Simulation {
    fn submission(&self, run: RunNumber) -> &Submission {
        self.core(run).state().submission()
    }

    /// The runs with this name that have not ended, other than its schedule.
    pub(super) fn unfinished(&self, name: &str) -> Vec<Member> {
        let is_at_work = |run: &RunNumber| {
            let definition = &self.submission(*run).definition;
            definition.name == name
                && !matches!(definition.body, Body::Schedule(_))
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
        // A person may have rolled an earlier run back since the schedule looked.
        let is_untouched = |run: RunNumber| self.history(run).iter().skip(1).all(|entry| entry.by.is_none());
        let is_in_the_way = |run: RunNumber| run != schedule && is_untouched(run) && !self.has_ended(run);
        if matches!(&self.submission(schedule).definition.body, Body::Schedule(it) if it.schedule.overlap != Overlap::Allow)
            && self.runs().any(is_in_the_way)
        {
            self.judge.object(Check::Overlap, format!("{} starts beside an unfinished run", submission.id));
        }
        if let Err(violation) = self.submit(submission.clone()) {
            self.judge.object(Check::State, violation.detail);
        }
        printed("")
    }
}
