//! A budget in numbers of members, and which member may be taken under it.

use super::{MemberQueue, RolloutSpec, Strategy, member::MemberState, queue::MemberCounts};
use crate::run::Limits;

impl Limits {
    pub(crate) fn new(spec: RolloutSpec, size: usize) -> Self {
        let budget = &spec.def.budget;
        let max_surge = spec.max_surge.ceil(size);
        let max_unavailable = budget.max_unavailable.floor(size).max(usize::from(max_surge == 0));
        let is_budgeted = matches!(spec.strategy, Strategy::Update | Strategy::Replace);
        let affordable = if is_budgeted { max_unavailable + max_surge } else { usize::MAX };
        Self {
            max_unavailable,
            max_surge,
            canary: if spec.has_canary { budget.canary.ceil(size).min(size) } else { 0 },
            max_failures: budget.max_failures.floor(size).saturating_sub(spec.earlier_failures),
            at_once: spec.max_parallel.min(affordable),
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

    /// True if one more member may be under way, whichever member that is.
    pub(super) fn has_room(self, counts: &MemberCounts) -> bool {
        let is_canary_full = self.is_in_canary(counts) && counts.succeeded + counts.running >= self.canary;
        counts.running < self.at_once && !is_canary_full
    }

    /// The member to take next. A canary that is updated in place must be healthy, or its result would prove nothing.
    pub(super) fn next(self, queue: &MemberQueue) -> Option<&MemberState> {
        let is_canary =
            |member: &&MemberState| member.strategy == Strategy::Update && self.is_in_canary(&queue.counts);
        queue.healthy_in_queue().next().filter(is_canary).or_else(|| queue.waiting().next())
    }

    /// The strategy with which the budget lets a member be taken now, if there is one.
    ///
    /// Members that were down before they were taken do not hold back another such member, because taking it costs no
    /// availability. Members that this run took down always count. Otherwise a bad change could run through a whole
    /// fleet whose gate fails until it is updated.
    pub(super) fn afford(self, counts: &MemberCounts, member: &MemberState) -> Option<Strategy> {
        let others_down = if member.is_already_down() { 0 } else { counts.already_down };
        let cost = counts.taken + counts.down_after_change + others_down;
        match member.strategy {
            Strategy::Replace | Strategy::Surge if counts.surging < self.max_surge => Some(Strategy::Surge),
            Strategy::Replace | Strategy::Swap if cost < self.max_unavailable => Some(Strategy::Swap),
            Strategy::Update | Strategy::Spare if cost < self.max_unavailable.max(1) => Some(member.strategy),
            // A member to remove is surplus, but only while the members that stay are healthy.
            Strategy::Remove if others_down < self.max_unavailable.max(1) => Some(member.strategy),
            Strategy::Add | Strategy::Label => Some(member.strategy),
            _ => None,
        }
    }
}
