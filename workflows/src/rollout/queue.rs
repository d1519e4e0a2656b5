//! The members of a rollout, with the order in which they are taken and running counts of their states.

use serde::Serializer;

use super::{
    RolloutSpec, Strategy,
    member::{Cohort, MemberFlags, MemberState},
};
use crate::{
    permits::{Limit, OutElsewhere},
    prelude::*,
    run::{FlagCounts, set_membership},
};

/// The members of a rollout. A snapshot stores only `members`, and the other fields are rebuilt from it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<MemberState>")]
pub struct MemberQueue {
    members: Vec<MemberState>,
    by_id: HashMap<String, usize>,
    queued: BTreeSet<QueuePosition>,
    /// With `max_per`, the queued members that have each combination of values, and the first of each.
    queued_by_values: HashMap<Box<[Box<str>]>, BTreeSet<QueuePosition>>,
    firsts: BTreeSet<QueuePosition>,
    /// For each field of `max_per` and each of its values, how many members have it and how many of those are absent.
    by_value: Vec<HashMap<Box<str>, (usize, Absent)>>,
    seen_down: BTreeSet<usize>,
    skipped: BTreeSet<usize>,
    to_recheck: BTreeSet<usize>,
    pub flag_counts: FlagCounts,
    pub counts: MemberCounts,
}

/// Sorts in the order in which members are taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition {
    is_last: bool,
    urgency: Urgency,
    zone: usize,
    rank: usize,
    index: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// See [`MemberState::goes_first`].
    #[default]
    First,
    /// It will not come back by itself, and its return makes room for those that may.
    StaysDown,
    Down,
    Healthy,
    /// Another holder has it out, and the rest need not wait for that.
    Busy,
}

/// Why a member counts against the budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// This rollout has taken it, and it is under way, has failed, or has been seen down since.
    Own,
    /// It is down, and has not been taken out by this rollout.
    Down,
    /// Another holder has it out.
    Elsewhere,
    /// It has come back since the last health check began.
    Unconfirmed,
}

/// How many members count against the budget, for each reason.
#[derive(Debug, Clone, Copy, Default)]
pub struct Absent([usize; 4]);

impl Absent {
    pub fn count(&mut self, absence: Option<Absence>, sign: isize) {
        if let Some(count) = absence.map(|absence| &mut self.0[absence as usize]) {
            *count = count.saturating_add_signed(sign);
        }
    }
}

impl std::ops::Index<Absence> for Absent {
    type Output = usize;

    fn index(&self, absence: Absence) -> &usize {
        &self.0[absence as usize]
    }
}

/// How many members are in each condition.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemberCounts {
    pub running: usize,
    /// Running, and waiting for the budget to be checked again.
    pub to_recheck: usize,
    pub absent: Absent,
    /// Outside the run's selection.
    pub unselected: usize,
    /// In the selection, and not skipped. One that a listing lacks is skipped.
    pub selected: usize,
    /// Those of the absent that are in the selection.
    pub absent_selected: Absent,
    /// With a successor beside them, or a create under way for one.
    pub surging: usize,
    /// Only there to count towards the budget.
    pub kept: usize,
    /// Updated in place, and seen down since.
    pub updated_down: usize,
    /// Down according to their last health poll.
    pub seen_down: usize,
    /// Those that have succeeded, without those that needed nothing.
    pub succeeded: usize,
    /// Those of them that were certainly changed, and so count as canaries.
    pub proven: usize,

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
        let is_seen_down = member.is_seen_down();
        let is_kept = member.strategy == Strategy::Keep;
        let is_failed = member.state == State::Failed && !member.flags.is_skipped;
        let is_surging = member.strategy == Strategy::Surge && (member.state == State::Running || is_failed);
        let is_updated = member.strategy == Strategy::Update && member.state == State::Succeeded;
        let has_succeeded = member.state == State::Succeeded && !is_kept && !member.flags.is_unchanged;
        let has_ended = member.rank.is_none() && member.state != State::Running;
        let absence = member.absence();
        self.absent.count(absence, sign);
        self.absent_selected.count(absence.filter(|_| !member.flags.is_unselected), sign);
        for (count, holds) in [
            (&mut self.running, member.state == State::Running),
            (&mut self.to_recheck, member.flags.must_recheck),
            (&mut self.surging, is_surging),
            (&mut self.kept, is_kept),
            (&mut self.unselected, member.flags.is_unselected),
            (&mut self.selected, !member.flags.is_unselected && !member.flags.is_skipped),
            (&mut self.updated_down, is_seen_down && is_updated),
            (&mut self.seen_down, is_seen_down),
            (&mut self.succeeded, has_succeeded),
            (&mut self.proven, has_succeeded && !member.flags.may_be_unchanged),
            (&mut self.failures, member.flags.has_failed),
            (&mut self.failed, member.state == State::Failed && !is_kept),
            (&mut self.skipped, member.state == State::Skipped && !is_kept),
            (&mut self.resumable, member.is_resumable()),
            (&mut self.ended, has_ended),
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
            MemberState::new(member.clone(), rank, Cohort { is_last: last.contains(&member.id), zone }, stamp)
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
            ..MemberState::new(member.clone(), rank, Cohort::default(), stamp)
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

    /// Gives each member its values of the fields that `max_per` names.
    pub fn with_values(mut self, max_per: &BTreeMap<String, Count>) -> Self {
        for index in 0..if max_per.is_empty() { 0 } else { self.len() } {
            self.change(index, |member| member.read_values(max_per));
        }
        self
    }

    /// How many members have this value of the field at this position in `max_per`, and how many of those are absent.
    pub fn with_value(&self, position: usize, value: &str) -> (usize, Absent) {
        self.by_value.get(position).and_then(|values| values.get(value)).copied().unwrap_or_default()
    }

    pub fn status_flags(&self) -> StatusFlags {
        self.flag_counts.status_flags()
    }

    pub fn find(&self, id: &str) -> Result<usize, IllegalEvent> {
        self.by_id.get(id).copied().ok_or_else(|| illegal(&format!("a rollout with no member {id}")))
    }

    /// Empties the queue, so that no further member is taken.
    pub(super) fn take_no_more(&mut self) {
        while let Some(position) = self.queued.first().copied() {
            self.change(position.index, |member| member.rank = None);
        }
    }

    /// Changes a member's state, and updates the queue and the counts to match.
    pub fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut MemberState) -> T) -> T {
        let flags = self.members[index].status_flags();
        self.index(index, false);
        let result = change(&mut self.members[index]);
        self.enter(index, flags);
        result
    }

    fn enter(&mut self, index: usize, earlier: StatusFlags) {
        self.index(index, true);
        let member = &self.members[index];
        self.flag_counts.update(index, earlier, member.status_flags());
        set_membership(&mut self.seen_down, index, member.is_seen_down());
        set_membership(&mut self.skipped, index, member.flags.is_skipped);
        set_membership(&mut self.to_recheck, index, member.flags.must_recheck);
    }

    /// Puts a member into the counts and the queue, or takes it out of them.
    fn index(&mut self, index: usize, is_in: bool) {
        let (member, sign) = (&self.members[index], if is_in { 1 } else { -1 });
        self.counts.count(member, sign);
        self.by_value.resize_with(self.by_value.len().max(member.values.len()), HashMap::new);
        for (values, value) in self.by_value.iter_mut().zip(&member.values) {
            let (size, absent) = values.entry(value.clone()).or_default();
            *size = size.saturating_add_signed(sign);
            absent.count(member.absence(), sign);
        }
        let Some(position) = self.position(index) else { return };
        set_membership(&mut self.queued, position, is_in);
        if !member.values.is_empty() {
            let alike = self.queued_by_values.entry(member.values.clone()).or_default();
            if let Some(first) = alike.first() {
                self.firsts.remove(first);
            }
            set_membership(alike, position, is_in);
            self.firsts.extend(alike.first());
        }
    }

    fn position(&self, index: usize) -> Option<QueuePosition> {
        let member = &self.members[index];
        // A rollback ignores cohorts, and follows the order that it recorded.
        let Cohort { is_last, zone } =
            if member.flags.needs_undo { Cohort::default() } else { member.cohort };
        let urgency = match member.flags.elsewhere {
            _ if member.goes_first() => Urgency::First,
            Some(OutElsewhere::Busy) => Urgency::Busy,
            _ if member.stays_down() && member.down.is_some() => Urgency::StaysDown,
            _ if member.is_already_down() => Urgency::Down,
            _ => Urgency::Healthy,
        };
        let is_last = is_last && urgency != Urgency::First;
        Some(QueuePosition { is_last, urgency, zone, rank: member.rank?, index })
    }

    /// The queued members, first to last.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &MemberState> {
        self.queued.iter().map(|position| &self.members[position.index])
    }

    /// The healthy queued members, without those that must wait for all others.
    pub fn healthy_in_queue(&self) -> impl Iterator<Item = &MemberState> {
        let positions =
            self.queued.range(QueuePosition { urgency: Urgency::Healthy, ..QueuePosition::default() }..);
        positions.take_while(|position| !position.is_last).map(|position| &self.members[position.index])
    }

    /// With `max_per`, the first queued member of each combination of values, first to last.
    pub fn first_of_each_value(&self) -> impl Iterator<Item = &MemberState> {
        self.firsts.iter().map(|position| &self.members[position.index])
    }

    /// The members whose last health poll was bad.
    pub fn seen_down(&self) -> impl Iterator<Item = &MemberState> {
        self.seen_down.iter().map(|&index| &self.members[index])
    }

    pub fn skipped(&self) -> impl Iterator<Item = &MemberState> {
        self.skipped.iter().map(|&index| &self.members[index])
    }

    /// The next member that waits for the budget to be checked again. One that may be out of service goes first,
    /// since the others may have to wait for it.
    pub fn to_recheck(&self, spec: RolloutSpec) -> Option<&MemberState> {
        let members = self.to_recheck.iter().map(|&index| &self.members[index]);
        members.min_by_key(|member| {
            std::cmp::Reverse((
                member.inherited.is_some(),
                member.outage(spec),
                member.flags.is_likelier_granted,
            ))
        })
    }
}

impl MemberState {
    /// Reads the member's values of the fields that `max_per` names.
    pub fn read_values(&mut self, max_per: &BTreeMap<String, Count>) {
        self.values = Limit::values(max_per, &self.member).into_iter().map(Box::from).collect();
    }
}
