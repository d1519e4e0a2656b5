//! A budget in numbers of members, and who may be taken under it.

use super::{MemberQueue, RolloutSpec, Strategy, member::MemberState, queue::MemberCounts};
use crate::run::Limits;

impl Limits {
    pub(crate) fn new(spec: RolloutSpec, size: usize) -> Self {
        let budget = &spec.def.budget;
        let max_surge = spec.max_surge.ceil(size);
        let max_unavailable = budget.max_unavailable.floor(size).max(usize::from(max_surge == 0));
        let is_budgeted = matches!(spec.route, Strategy::Update | Strategy::Replace);
        Self {
            max_unavailable,
            max_surge,
            canary: if spec.has_canary { budget.canary.ceil(size).min(size) } else { 0 },
            max_failures: budget.max_failures.floor(size).saturating_sub(spec.earlier_failures),
            at_once: if is_budgeted {
                spec.max_parallel.min(max_unavailable + max_surge)
            } else {
                spec.max_parallel
            },
        }
    }

    /// A rollback has no canary and tolerates no failure.
    pub(super) fn for_undo(self) -> Self {
        Self { canary: 0, max_failures: 0, ..self }
    }

    pub(super) fn is_in_canary(self, counts: &MemberCounts) -> bool {
        counts.succeeded < self.canary
    }

    /// A canary is there to stop the run, so its failure is never tolerated.
    pub(super) fn tolerates_failure(self, counts: &MemberCounts) -> bool {
        !self.is_in_canary(counts) && counts.failures < self.max_failures
    }

    /// Whether another member may be under way at all, whoever it is.
    pub(super) fn has_room(self, counts: &MemberCounts) -> bool {
        let is_canary_full = self.is_in_canary(counts) && counts.succeeded + counts.running >= self.canary;
        counts.running < self.at_once && !is_canary_full
    }

    /// Whose turn it is. A canary that is changed in place must be healthy to prove anything.
    pub(super) fn next(self, queue: &MemberQueue) -> Option<&MemberState> {
        let canary = queue.well_in_line().next().filter(|member_state| {
            member_state.route == Strategy::Update && self.is_in_canary(&queue.counts)
        });
        canary.or_else(|| queue.line().next())
    }

    /// The way in which the budget lets a member be taken, if there is one.
    ///
    /// Taking a member that is down already costs no availability. Those that we took down still count
    /// against it, so that a bad change cannot run through a fleet whose gate fails until it is updated.
    pub(super) fn afford(self, counts: &MemberCounts, member_state: &MemberState) -> Option<Strategy> {
        let cost =
            counts.taken + counts.lost + if member_state.is_already_down() { 0 } else { counts.already_down };
        match member_state.route {
            Strategy::Replace | Strategy::Surge if counts.surging < self.max_surge => Some(Strategy::Surge),
            Strategy::Replace | Strategy::Swap => (cost < self.max_unavailable).then_some(Strategy::Swap),
            Strategy::Update | Strategy::Spare => {
                (cost < self.max_unavailable.max(1)).then_some(member_state.route)
            }
            // It is one too many, but only while those that are to stay are well.
            Strategy::Remove => (member_state.is_already_down()
                || counts.already_down < self.max_unavailable.max(1))
            .then_some(member_state.route),
            Strategy::Add | Strategy::Label => Some(member_state.route),
            Strategy::Surge | Strategy::Keep => None,
        }
    }
}
