//! The members of a rollout, with the order in which they are taken and running counts of their states.

use serde::Serializer;

use super::{
    Strategy,
    member::{MemberFlags, MemberState, Wave},
};
use crate::{prelude::*, run::FlagCounts};

/// The members of a rollout. A snapshot stores only `members`, and the other fields are rebuilt from it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<MemberState>")]
pub struct MemberQueue {
    members: Vec<MemberState>,
    by_id: HashMap<String, usize>,
    queued: BTreeSet<QueuePosition>,
    pub flag_counts: FlagCounts,
    pub counts: MemberCounts,
}

/// Sorts in the order in which members are taken. A member that is down goes before a healthy one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition {
    is_last: bool,
    is_healthy: bool,
    zone: usize,
    rank: usize,
    index: usize,
}

/// How many members are in each condition.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemberCounts {
    pub running: usize,
    /// Running, and therefore out of service.
    pub taken: usize,
    /// With a successor beside them, or a create under way for one.
    pub surging: usize,
    /// Only there to count towards the budget.
    pub kept: usize,
    /// Out of service after this run changed them: failed, or seen down since.
    pub down_after_change: usize,
    /// Out of service, and either not taken yet or still waiting for the successor that a surge creates.
    pub already_down: usize,
    /// Down according to their last health poll.
    pub seen_down: usize,
    pub succeeded: usize,
    /// Those that count against `max_failures`.
    pub failures: usize,
    /// Those that are shown as failed, and as skipped.
    pub failed: usize,
    pub skipped: usize,
    /// Failed, with the failure answered.
    pub resumable: usize,
    /// Neither queued nor running.
    pub ended: usize,
}

impl MemberCounts {
    fn count(&mut self, member: &MemberState, sign: isize) {
        let is_seen_down = member.is_health_checked() && member.down.is_some();
        let is_kept = member.strategy == Strategy::Keep;
        let is_surge = member.strategy == Strategy::Surge;
        let is_pending = member.state == State::Pending;
        let is_failed = member.state == State::Failed && !member.flags.is_skipped;
        let is_surging = is_surge && (member.state == State::Running || is_failed);
        let is_down_untaken = (is_pending || is_surging) && member.is_already_down();
        for (count, holds) in [
            (&mut self.running, member.state == State::Running),
            (&mut self.taken, member.state == State::Running && !is_surge),
            (&mut self.surging, is_surging),
            (&mut self.kept, is_kept),
            (&mut self.down_after_change, is_failed && !is_surge || is_seen_down && !is_pending && !is_kept),
            (&mut self.already_down, is_down_untaken || is_seen_down && is_kept),
            (&mut self.seen_down, is_seen_down),
            (&mut self.succeeded, member.state == State::Succeeded && !is_kept),
            (&mut self.failures, member.flags.has_failed),
            (&mut self.failed, member.state == State::Failed && !is_kept),
            (&mut self.skipped, member.state == State::Skipped && !is_kept),
            (&mut self.resumable, member.is_resumable()),
            (&mut self.ended, member.rank.is_none() && member.state != State::Running),
        ] {
            *count = count.saturating_add_signed(sign * isize::from(holds));
        }
    }
}

impl From<Vec<MemberState>> for MemberQueue {
    fn from(members: Vec<MemberState>) -> Self {
        let by_id = members.iter().map(|member| member.id().to_owned()).zip(0..).collect();
        let mut queue = Self { members, by_id, ..Self::default() };
        for index in 0..queue.members.len() {
            queue.enter(index, StatusFlags::default());
        }
        queue
    }
}

impl Serialize for MemberQueue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.members.serialize(serializer)
    }
}

impl std::ops::Deref for MemberQueue {
    type Target = [MemberState];

    fn deref(&self) -> &[MemberState] {
        &self.members
    }
}

impl MemberQueue {
    /// Queues members in the order given. A zone ranks where its first member is listed. The members in `kept` only
    /// count towards the budget.
    pub fn new(
        members: &[Member],
        kept: &[Member],
        last: &[String],
        zone_field: Option<&str>,
        stamp: Stamp,
    ) -> Self {
        let last: BTreeSet<&String> = last.iter().collect();
        let mut zones = HashMap::new();
        let queued = members.iter().enumerate().map(|(rank, member)| {
            let next = zones.len();
            let zone = *zones.entry(zone_field.and_then(|field| member.text(field))).or_insert(next);
            MemberState::new(member.clone(), rank, Wave { is_last: last.contains(&member.id), zone }, stamp)
        });
        let kept = kept.iter().map(|member| MemberState::kept(member.clone(), stamp));
        Vec::from_iter(queued.chain(kept)).into()
    }

    /// Queues the members of one round, all with the same strategy. The `others` only count towards the budget.
    ///
    /// In a rollback, a member that is `down` is taken even while no window is open.
    pub fn of_round<'a>(
        strategy: Strategy,
        members: &'a [Member],
        others: impl Iterator<Item = &'a Member>,
        down: impl Fn(&str) -> Option<&'a str>,
        is_undoing: bool,
        stamp: Stamp,
    ) -> Self {
        let taken: BTreeSet<&String> = members.iter().map(|member| &member.id).collect();
        let others = others.filter(|member| !taken.contains(&member.id));
        let kept = others.map(|member| MemberState::kept(member.clone(), stamp));
        let queued = members.iter().enumerate().map(|(rank, member)| MemberState {
            strategy,
            ..MemberState::new(member.clone(), rank, Wave::default(), stamp)
        });
        let mut all = Vec::from_iter(queued.chain(kept));
        for member in &mut all {
            member.down = down(member.id()).map(Box::from);
            member.flags.was_left_down =
                is_undoing && member.down.is_some() && member.strategy != Strategy::Keep;
        }
        all.into()
    }

    /// Adds members that failed in an earlier round, each with the cause, and are still there beside their
    /// successors. They use up the surge until a person gives them up.
    pub fn with_failed_surges<'a>(
        self,
        members: impl Iterator<Item = (&'a Member, Option<&'a str>)>,
        stamp: Stamp,
    ) -> Self {
        let failed = members.map(|(member, cause)| MemberState {
            strategy: Strategy::Surge,
            state: State::Failed,
            note: cause.map(Box::from),
            flags: MemberFlags { is_halted: true, ..MemberFlags::default() },
            ..MemberState::kept(member.clone(), stamp)
        });
        self.members.into_iter().chain(failed).collect::<Vec<_>>().into()
    }

    pub fn status_flags(&self) -> StatusFlags {
        self.flag_counts.status_flags()
    }

    pub fn find(&self, id: &str) -> Result<usize, IllegalEvent> {
        self.by_id.get(id).copied().ok_or_else(|| illegal(&format!("a rollout with no member {id}")))
    }

    /// Empties the queue, so that no further member is taken.
    pub fn take_no_more(&mut self) {
        while let Some(position) = self.queued.first().copied() {
            self.change(position.index, |member| member.rank = None);
        }
    }

    /// Changes a member's state, and updates the queue and the counts to match.
    pub fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut MemberState) -> T) -> T {
        let flags = self.members[index].status_flags();
        self.counts.count(&self.members[index], -1);
        if let Some(position) = self.position(index) {
            self.queued.remove(&position);
        }
        let result = change(&mut self.members[index]);
        self.enter(index, flags);
        result
    }

    fn enter(&mut self, index: usize, earlier: StatusFlags) {
        self.counts.count(&self.members[index], 1);
        self.queued.extend(self.position(index));
        self.flag_counts.update(index, earlier, self.members[index].status_flags());
    }

    fn position(&self, index: usize) -> Option<QueuePosition> {
        let member = &self.members[index];
        // A rollback ignores waves, and follows the order that it recorded.
        let Wave { is_last, zone } = if member.flags.needs_undo { Wave::default() } else { member.wave };
        Some(QueuePosition {
            is_last,
            is_healthy: !member.is_already_down(),
            zone,
            rank: member.rank?,
            index,
        })
    }

    /// The queued members, first to last.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &MemberState> {
        self.queued.iter().map(|position| &self.members[position.index])
    }

    /// The healthy queued members, without those that must wait for all others.
    pub fn healthy_in_queue(&self) -> impl Iterator<Item = &MemberState> {
        let positions = self.queued.range(QueuePosition { is_healthy: true, ..QueuePosition::default() }..);
        positions.take_while(|position| !position.is_last).map(|position| &self.members[position.index])
    }
}
