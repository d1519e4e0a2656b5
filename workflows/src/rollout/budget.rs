//! A budget in numbers of members, and which member may be taken under it.

use super::{
    MemberQueue, RolloutSpec, Strategy,
    member::MemberState,
    queue::{Absence, Absent, MemberCounts},
};
use crate::{definition::Count, permits::OutElsewhere, run::Limits};

/// Which unavailable members a question about the budget counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Counting {
    /// Those that this rollout has out, or has seen down.
    Own,
    /// Also those that others have out.
    WithOthers,
    /// Also those that have come back since the last health check began.
    All,
}

/// How many unavailable members count against taking this one.
fn cost(mut absent: Absent, member: &MemberState, counting: Counting) -> usize {
    absent.count(member.absence(), -1);
    let elsewhere = if counting >= Counting::WithOthers { absent[Absence::Elsewhere] } else { 0 };
    let unconfirmed = if counting == Counting::All { absent[Absence::Unconfirmed] } else { 0 };
    // A member that has waited for a person was not polled meanwhile, and may be serving again.
    let was_polled = !member.flags.must_recheck;
    let others = match member.flags.elsewhere {
        // The member is out of service already, so taking it changes nothing for the others.
        _ if member.stays_down()
            && (was_polled && member.down.is_some() || member.status_flags().holding) =>
        {
            0
        }
        Some(OutElsewhere::Left) => 0,
        Some(OutElsewhere::Shared) if member.flags.is_accepted => 0,
        Some(OutElsewhere::Shared) => absent[Absence::Down],
        _ if member.flags.is_accepted => elsewhere,
        // A group replaces instances that are down. It would soon find out if the check were at fault.
        _ if member.strategy != Strategy::Update && was_polled && member.is_already_down() => elsewhere,
        _ => absent[Absence::Down] + elsewhere,
    };
    // A member to remove is surplus, so only the members that stay count.
    if member.strategy == Strategy::Remove { others } else { absent[Absence::Own] + unconfirmed + others }
}

impl Limits {
    /// The limits for a fleet of this size. The canary and the failures are shares of those that are not `left_out`.
    pub(crate) fn new(spec: RolloutSpec, size: usize, left_out: usize) -> Self {
        let (budget, chosen) = (&spec.def.budget, size.saturating_sub(left_out));
        let max_surge = spec.max_surge.ceil(size);
        let max_unavailable =
            budget.most_down(size).max(usize::from(max_surge == 0 && budget.min_available.is_none()));
        let is_budgeted = matches!(spec.strategy, Strategy::Update | Strategy::Replace);
        let affordable = if is_budgeted { (max_unavailable + max_surge).max(1) } else { usize::MAX };
        Self {
            max_unavailable,
            max_surge,
            canary: if spec.has_canary { budget.first_wave(chosen).min(chosen) } else { 0 },
            max_failures: budget.max_failures.floor(chosen).saturating_sub(spec.earlier_failures),
            at_once: spec.max_parallel.min(affordable),
        }
    }

    /// A rollback has no canary and tolerates no failure.
    pub(super) fn for_undo(self) -> Self {
        Self { canary: 0, max_failures: 0, ..self }
    }

    pub(super) fn is_in_canary(self, counts: &MemberCounts) -> bool {
        counts.proven < self.canary
    }

    /// A canary is there to stop the run, so its failure is never tolerated.
    pub(super) fn tolerates_failure(self, counts: &MemberCounts) -> bool {
        counts.succeeded >= self.canary && counts.failures < self.max_failures
    }

    /// True if one more member may be under way, whichever member that is.
    pub(super) fn has_room(self, counts: &MemberCounts) -> bool {
        let is_canary_full = self.is_in_canary(counts) && counts.proven + counts.running >= self.canary;
        counts.running < self.at_once && !is_canary_full
    }

    /// The member to take next. A canary that is updated in place must be healthy, or its result would prove nothing.
    pub(super) fn next<'a>(self, spec: RolloutSpec, queue: &'a MemberQueue) -> Option<&'a MemberState> {
        let first = queue.waiting().next()?;
        let is_canary =
            first.strategy == Strategy::Update && self.is_in_canary(&queue.counts) && !first.goes_first();
        let preferred = queue.healthy_in_queue().next().filter(|_| is_canary).unwrap_or(first);
        let fits = |member: &&MemberState| full_value(spec, queue, member, Counting::WithOthers).is_none();
        let may_stand_in = |member: &&MemberState| {
            member.cohort == preferred.cohort && !(is_canary && member.is_already_down())
        };
        let stand_ins = queue.first_of_each_value().filter(may_stand_in);
        std::iter::once(preferred).chain(stand_ins).find(fits).or(Some(preferred))
    }

    /// The strategy with which the budget lets a member be taken now, if there is one.
    ///
    /// In an update in place, a member that is down costs nothing only if all that are down fit in the budget. If more
    /// are down, the check may be what is broken, and the member may be serving.
    pub(super) fn afford(
        self,
        spec: RolloutSpec,
        queue: &MemberQueue,
        member: &MemberState,
        counting: Counting,
    ) -> Option<Strategy> {
        let cost = cost(queue.counts.absent, member, counting);
        let fits = |most: usize| cost < most && fits_in_its_parts(spec, queue, member, counting);
        let is_out = member.flags.was_left_down || member.flags.elsewhere == Some(OutElsewhere::Left);
        match member.strategy {
            Strategy::Replace | Strategy::Surge if queue.counts.surging < self.max_surge => {
                Some(Strategy::Surge)
            }
            Strategy::Replace | Strategy::Swap if fits(self.max_unavailable) => Some(Strategy::Swap),
            Strategy::Update if fits(self.max_unavailable.max(is_out.into())) => Some(member.strategy),
            Strategy::Spare | Strategy::Remove if fits(self.max_unavailable.max(1)) => Some(member.strategy),
            Strategy::Add | Strategy::Label | Strategy::Prepare => Some(member.strategy),
            _ => None,
        }
    }

    /// True if a member under way may go on after a wait for a person. Only members that are down can have used up the
    /// room that it was taken in.
    pub(super) fn may_go_on(self, spec: RolloutSpec, queue: &MemberQueue, member: &MemberState) -> bool {
        let cost = match member.strategy {
            Strategy::Surge if !member.is_already_down() => queue.counts.seen_down,
            _ => cost(queue.counts.absent, member, Counting::WithOthers),
        };
        let fits = cost < self.max_unavailable.max(1)
            && fits_in_its_parts(spec, queue, member, Counting::WithOthers);
        fits || queue.counts.seen_down == 0 || member.flags.is_accepted
    }

    /// The limit of the run's selection, if that leaves no room for this member while the whole fleet has some.
    pub(super) fn blocking_selection(
        self,
        spec: RolloutSpec,
        queue: &MemberQueue,
        member: Option<&MemberState>,
    ) -> Option<usize> {
        let has_room =
            |it: &&MemberState| cost(queue.counts.absent, it, Counting::WithOthers) < self.max_unavailable;
        full_selection(spec, queue, member.filter(has_room)?, Counting::WithOthers)
    }

    /// The limit that leaves no room for this member, in words.
    pub(super) fn describe(
        self,
        spec: RolloutSpec,
        queue: &MemberQueue,
        member: Option<&MemberState>,
    ) -> String {
        if let Some(most) = self.blocking_selection(spec, queue, member) {
            return format!("the budget of {most} for the selected members");
        }
        let full = member.and_then(|member| full_value(spec, queue, member, Counting::WithOthers));
        match (full, spec.def.budget.min_available) {
            (Some((field, value, most)), _) => format!("max_per of {most} with {field} {value}"),
            (None, Some(least)) => format!("min_available of {least}"),
            (None, None) => format!("max_unavailable of {}", self.max_unavailable),
        }
    }
}

/// True if there is room for the member in each part of the fleet that has a limit of its own.
fn fits_in_its_parts(
    spec: RolloutSpec,
    queue: &MemberQueue,
    member: &MemberState,
    counting: Counting,
) -> bool {
    full_selection(spec, queue, member, counting).is_none()
        && full_value(spec, queue, member, counting).is_none()
}

/// How many of the selected members may be out of service, if the run has a selection and its budget is a percentage.
///
/// A percentage of the whole fleet could be all of them, and they may be the only hosts of one service. So the
/// percentage also applies to the selection, as `serial` does under Ansible's `--limit`.
pub(super) fn selection_limit(spec: RolloutSpec, queue: &MemberQueue) -> Option<usize> {
    let (budget, MemberCounts { selected, unselected, .. }) = (&spec.def.budget, queue.counts);
    let is_percentage = matches!(budget.min_available.unwrap_or(budget.max_unavailable), Count::Percent(_));
    (is_percentage && unselected > 0).then(|| budget.most_down(selected).max(1))
}

/// That limit, if it leaves no room for this member.
fn full_selection(
    spec: RolloutSpec,
    queue: &MemberQueue,
    member: &MemberState,
    counting: Counting,
) -> Option<usize> {
    selection_limit(spec, queue).filter(|most| cost(queue.counts.absent_selected, member, counting) >= *most)
}

/// The first field of `max_per` that has no room for this member, with the member's value and the limit.
fn full_value<'a>(
    spec: RolloutSpec<'a>,
    queue: &MemberQueue,
    member: &'a MemberState,
    counting: Counting,
) -> Option<(&'a str, &'a str, usize)> {
    let limits = spec.def.budget.max_per.iter().zip(&member.values).enumerate();
    limits.into_iter().find_map(|(position, ((field, count), value))| {
        let (size, absent) = queue.with_value(position, value);
        let most = count.floor(size).max(1);
        (cost(absent, member, counting) >= most).then_some((field.as_str(), &**value, most))
    })
}
