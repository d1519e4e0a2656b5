//! A budget in numbers of members, and who may be taken under it.

use super::{Roster, Route, Terms, member::Seat, queue::Census};
use crate::run::Limits;

impl Limits {
    pub(crate) fn new(terms: Terms, size: usize) -> Self {
        let budget = &terms.def.budget;
        let max_surge = terms.max_surge.ceil(size);
        let max_unavailable = budget.max_unavailable.floor(size).max(usize::from(max_surge == 0));
        let is_budgeted = matches!(terms.route, Route::Update | Route::Replace);
        Self {
            max_unavailable,
            max_surge,
            canary: if terms.has_canary { budget.canary.ceil(size).min(size) } else { 0 },
            max_failures: budget.max_failures.floor(size).saturating_sub(terms.earlier_failures),
            at_once: if is_budgeted {
                terms.max_parallel.min(max_unavailable + max_surge)
            } else {
                terms.max_parallel
            },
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
        census.running < self.at_once && !is_canary_full
    }

    /// Whose turn it is. A canary that is changed in place must be healthy to prove anything.
    pub(super) fn next(self, roster: &Roster) -> Option<&Seat> {
        let canary = roster
            .well_in_line()
            .next()
            .filter(|seat| seat.route == Route::Update && self.is_in_canary(&roster.census));
        canary.or_else(|| roster.line().next())
    }

    /// The way in which the budget lets a member be taken, if there is one.
    ///
    /// Taking a member that is down already costs no availability. Those that we took down still count
    /// against it, so that a bad change cannot run through a fleet whose gate fails until it is updated.
    pub(super) fn afford(self, census: &Census, seat: &Seat) -> Option<Route> {
        let cost = census.taken + census.lost + if seat.is_ailing() { 0 } else { census.ailing };
        match seat.route {
            Route::Replace | Route::Surge if census.surging < self.max_surge => Some(Route::Surge),
            Route::Replace | Route::Swap => (cost < self.max_unavailable).then_some(Route::Swap),
            Route::Update | Route::Spare => (cost < self.max_unavailable.max(1)).then_some(seat.route),
            // It is one too many, but only while those that are to stay are well.
            Route::Remove => {
                (seat.is_ailing() || census.ailing < self.max_unavailable.max(1)).then_some(seat.route)
            }
            Route::Add | Route::Label => Some(seat.route),
            Route::Surge | Route::Keep => None,
        }
    }
}
