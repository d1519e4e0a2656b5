//! A budget in numbers of members, and who may be taken under it.

use serde::Serialize;

use super::{
    roster::{Census, Roster},
    seat::Seat,
};
use crate::definition::Budget;

/// A budget resolved for a fleet of some size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Limits {
    /// Members that may be down at once.
    pub max_unavailable: usize,
    /// Members that go first, alone.
    pub canary: usize,
    /// Failed members that the run tolerates.
    pub max_failures: usize,
}

impl Limits {
    pub(in crate::run) fn new(budget: &Budget, size: usize) -> Self {
        Self {
            max_unavailable: budget.max_unavailable.floor(size).max(1),
            canary: budget.canary.ceil(size).min(size),
            max_failures: budget.max_failures.floor(size),
        }
    }

    /// A rollback has no canary and tolerates no failure.
    pub(super) fn for_undo(self) -> Self {
        Self { canary: 0, max_failures: 0, ..self }
    }

    pub(super) fn is_in_canary(self, census: &Census) -> bool {
        census.succeeded < self.canary
    }

    /// A canary is there to stop the run, so its failure is never tolerated.
    pub(super) fn tolerates_failure(self, census: &Census) -> bool {
        !self.is_in_canary(census) && census.failures < self.max_failures
    }

    /// Whether another member may be under way at all, whoever it is.
    pub(super) fn has_room(self, census: &Census) -> bool {
        let is_canary_full = self.is_in_canary(census) && census.succeeded + census.running >= self.canary;
        census.running < self.max_unavailable && !is_canary_full
    }

    /// Whose turn it is. A canary must be healthy to prove anything, so it is, wherever one is.
    pub(super) fn next(self, roster: &Roster) -> Option<&Seat> {
        let canary = roster.well_in_line().next().filter(|_| self.is_in_canary(&roster.census));
        canary.or_else(|| roster.line().next())
    }

    /// Taking a member that is down already costs no availability. Those that we took down still count
    /// against it, so that a bad change cannot run through a fleet whose gate fails until it is updated.
    pub(super) fn affords(self, census: &Census, seat: &Seat) -> bool {
        let others = if seat.is_ailing() { 0 } else { census.ailing };
        census.running + census.lost + others < self.max_unavailable
    }
}
