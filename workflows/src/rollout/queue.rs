//! The members of a rollout, with the line that they wait in and running counts of their states.

use rollbook_engine::IllegalEvent;
use serde::Serializer;

use super::{
    Strategy,
    member::{MemberFlags, MemberState, Wave},
};
use crate::{prelude::*, run::FlagCounts};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<MemberState>")]
pub struct MemberQueue {
    member_states: Vec<MemberState>,
    by_id: HashMap<String, usize>,
    line: BTreeSet<QueuePosition>,
    pub flag_counts: FlagCounts,
    pub counts: MemberCounts,
}

/// Sorts in the order in which members are taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition {
    is_last: bool,
    is_well: bool,
    zone: usize,
    rank: usize,
    node: usize,
}

/// How many members are in each condition.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemberCounts {
    pub running: usize,
    /// Running, and out of service for that.
    pub taken: usize,
    /// With a successor beside them, or a create under way for one.
    pub surging: usize,
    /// Only there to count towards the budget.
    pub kept: usize,
    /// Out of service after we changed them: failed, or seen down since.
    pub lost: usize,
    /// Out of service, and not taken yet or still without the successor that comes first.
    pub already_down: usize,
    /// Lost or ailing on the word of a health poll.
    pub seen_down: usize,
    pub succeeded: usize,
    pub failures: usize,
    /// Those that are shown as failed, and as skipped.
    pub failed: usize,
    pub skipped: usize,
    /// Failed, with the failure answered.
    pub resumable: usize,
    /// Neither in line nor under way.
    pub ended: usize,
}

impl MemberCounts {
    fn count(&mut self, member_state: &MemberState, sign: isize) {
        let is_seen_down = member_state.is_health_checked() && member_state.down.is_some();
        let is_kept = member_state.route == Strategy::Keep;
        let is_pending = member_state.state == State::Pending;
        let is_failed = member_state.state == State::Failed && !member_state.flags.is_skipped;
        let is_surging =
            member_state.route == Strategy::Surge && (member_state.state == State::Running || is_failed);
        for (count, holds) in [
            (&mut self.running, member_state.state == State::Running),
            (&mut self.taken, member_state.state == State::Running && member_state.route != Strategy::Surge),
            (&mut self.surging, is_surging),
            (&mut self.kept, is_kept),
            (
                &mut self.lost,
                is_failed && member_state.route != Strategy::Surge || is_seen_down && !is_pending && !is_kept,
            ),
            (
                &mut self.already_down,
                (is_pending || is_surging) && member_state.is_already_down() || is_seen_down && is_kept,
            ),
            (&mut self.seen_down, is_seen_down),
            (&mut self.succeeded, member_state.state == State::Succeeded && !is_kept),
            (&mut self.failures, member_state.flags.has_failed),
            (&mut self.failed, member_state.state == State::Failed && !is_kept),
            (&mut self.skipped, member_state.state == State::Skipped && !is_kept),
            (&mut self.resumable, member_state.is_resumable()),
            (&mut self.ended, member_state.rank.is_none() && member_state.state != State::Running),
        ] {
            *count = count.saturating_add_signed(sign * isize::from(holds));
        }
    }
}

impl From<Vec<MemberState>> for MemberQueue {
    fn from(member_states: Vec<MemberState>) -> Self {
        let by_id = member_states
            .iter()
            .enumerate()
            .map(|(node, member_state)| (member_state.member.id.clone(), node))
            .collect();
        let mut queue = Self { member_states, by_id, ..Self::default() };
        for node in 0..queue.member_states.len() {
            queue.enter(node, StatusFlags::default());
        }
        queue
    }
}

impl Serialize for MemberQueue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.member_states.serialize(serializer)
    }
}

impl std::ops::Deref for MemberQueue {
    type Target = [MemberState];

    fn deref(&self) -> &[MemberState] {
        &self.member_states
    }
}

impl MemberQueue {
    /// Seats members in the order given. A zone ranks where its first member is listed.
    /// Those that are `kept` only count towards the budget.
    pub fn new(
        members: &[Member],
        kept: &[Member],
        last: &[String],
        zone_field: Option<&str>,
        stamp: Stamp,
    ) -> Self {
        let last: BTreeSet<&String> = last.iter().collect();
        let mut zones = HashMap::new();
        let member_states = members.iter().enumerate().map(|(rank, member)| {
            let next = zones.len();
            let zone = *zones.entry(zone_field.and_then(|field| member.text(field))).or_insert(next);
            MemberState::new(member.clone(), rank, Wave { is_last: last.contains(&member.id), zone }, stamp)
        });
        member_states
            .chain(kept.iter().map(|member| MemberState::kept(member.clone(), stamp)))
            .collect::<Vec<_>>()
            .into()
    }

    /// Seats the members of a group's round, and the `others` that only count towards its budget.
    ///
    /// In a rollback, a member that is `down` goes at any hour.
    pub fn of_round<'a>(
        route: Strategy,
        members: &'a [Member],
        others: impl Iterator<Item = &'a Member>,
        down: impl Fn(&str) -> Option<&'a str>,
        is_undoing: bool,
        stamp: Stamp,
    ) -> Self {
        let taken: BTreeSet<&String> = members.iter().map(|member| &member.id).collect();
        let others = others
            .filter(|member| !taken.contains(&member.id))
            .map(|member| MemberState::kept(member.clone(), stamp));
        let member_states = members.iter().enumerate().map(|(rank, member)| MemberState {
            route,
            ..MemberState::new(member.clone(), rank, Wave::default(), stamp)
        });
        let member_states = member_states.chain(others).map(|mut member_state| {
            member_state.down = down(&member_state.member.id).map(Box::from);
            member_state.flags.is_impaired =
                is_undoing && member_state.down.is_some() && member_state.route != Strategy::Keep;
            member_state
        });
        member_states.collect::<Vec<_>>().into()
    }

    /// Adds members that failed in an earlier round, each with the cause, and are still there beside their
    /// successors. They use up the surge until a person gives them up.
    pub fn with_failed_surges<'a>(
        self,
        members: impl Iterator<Item = (&'a Member, Option<&'a str>)>,
        stamp: Stamp,
    ) -> Self {
        let failed = members.map(|(member, cause)| MemberState {
            route: Strategy::Surge,
            state: State::Failed,
            note: cause.map(Box::from),
            flags: MemberFlags { is_halted: true, ..MemberFlags::default() },
            ..MemberState::kept(member.clone(), stamp)
        });
        self.member_states.into_iter().chain(failed).collect::<Vec<_>>().into()
    }

    pub fn find(&self, id: &str) -> Result<usize, IllegalEvent> {
        self.by_id.get(id).copied().ok_or_else(|| illegal(&format!("a rollout with no member {id}")))
    }

    /// Takes no further member.
    pub fn cut(&mut self) {
        while let Some(place) = self.line.first().copied() {
            self.change(place.node, |member_state| member_state.rank = None);
        }
    }

    /// Changes a seat, and keeps the line and the counts in step with it.
    pub fn change<T>(&mut self, node: usize, change: impl FnOnce(&mut MemberState) -> T) -> T {
        let flags = self.member_states[node].status_flags();
        self.counts.count(&self.member_states[node], -1);
        if let Some(place) = self.place(node) {
            self.line.remove(&place);
        }
        let result = change(&mut self.member_states[node]);
        self.enter(node, flags);
        result
    }

    fn enter(&mut self, node: usize, earlier: StatusFlags) {
        self.counts.count(&self.member_states[node], 1);
        self.line.extend(self.place(node));
        self.flag_counts.update(node, earlier, self.member_states[node].status_flags());
    }

    fn place(&self, node: usize) -> Option<QueuePosition> {
        let member_state = &self.member_states[node];
        // A rollback goes by its recorded order alone.
        let Wave { is_last, zone } =
            if member_state.flags.needs_undo { Wave::default() } else { member_state.wave };
        Some(QueuePosition {
            is_last,
            is_well: !member_state.is_already_down(),
            zone,
            rank: member_state.rank?,
            node,
        })
    }

    /// The members in line, first to last.
    pub fn line(&self) -> impl ExactSizeIterator<Item = &MemberState> {
        self.line.iter().map(|place| &self.member_states[place.node])
    }

    /// The healthy members in line that need not wait for all others.
    pub fn well_in_line(&self) -> impl Iterator<Item = &MemberState> {
        let places = self.line.range(QueuePosition { is_well: true, ..QueuePosition::default() }..);
        places.take_while(|place| !place.is_last).map(|place| &self.member_states[place.node])
    }
}
