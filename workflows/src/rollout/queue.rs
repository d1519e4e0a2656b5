//! The members of a rollout, with the line that they wait in and running counts of their states.

use std::collections::{BTreeSet, HashMap};

use rollbook_engine::IllegalEvent;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    Route,
    member::{MemberFlags, Seat, Wave},
};
use crate::{
    members::Member,
    run::{Pulse, Stamp, State, Tally, illegal},
};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<Seat>")]
pub struct Roster {
    seats: Vec<Seat>,
    by_id: HashMap<String, usize>,
    line: BTreeSet<Place>,
    pub tally: Tally,
    pub census: Census,
}

/// Sorts in the order in which members are taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    is_last: bool,
    is_well: bool,
    zone: usize,
    rank: usize,
    node: usize,
}

/// How many members are in each condition.
#[derive(Debug, Clone, Copy, Default)]
pub struct Census {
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
    pub ailing: usize,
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

impl Census {
    fn count(&mut self, seat: &Seat, sign: isize) {
        let is_seen_down = seat.is_surveyed() && seat.down.is_some();
        let is_kept = seat.route == Route::Keep;
        let is_pending = seat.state == State::Pending;
        let is_failed = seat.state == State::Failed && !seat.flags.is_excused;
        let is_surging = seat.route == Route::Surge && (seat.state == State::Running || is_failed);
        for (count, holds) in [
            (&mut self.running, seat.state == State::Running),
            (&mut self.taken, seat.state == State::Running && seat.route != Route::Surge),
            (&mut self.surging, is_surging),
            (&mut self.kept, is_kept),
            (
                &mut self.lost,
                is_failed && seat.route != Route::Surge || is_seen_down && !is_pending && !is_kept,
            ),
            (&mut self.ailing, (is_pending || is_surging) && seat.is_ailing() || is_seen_down && is_kept),
            (&mut self.seen_down, is_seen_down),
            (&mut self.succeeded, seat.state == State::Succeeded && !is_kept),
            (&mut self.failures, seat.flags.has_failed),
            (&mut self.failed, seat.state == State::Failed && !is_kept),
            (&mut self.skipped, seat.state == State::Skipped && !is_kept),
            (&mut self.resumable, seat.is_resumable()),
            (&mut self.ended, seat.rank.is_none() && seat.state != State::Running),
        ] {
            *count = count.saturating_add_signed(sign * isize::from(holds));
        }
    }
}

impl From<Vec<Seat>> for Roster {
    fn from(seats: Vec<Seat>) -> Self {
        let by_id = seats.iter().enumerate().map(|(node, seat)| (seat.member.id.clone(), node)).collect();
        let mut roster = Self { seats, by_id, ..Self::default() };
        for node in 0..roster.seats.len() {
            roster.enter(node, Pulse::default());
        }
        roster
    }
}

impl Serialize for Roster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.seats.serialize(serializer)
    }
}

impl std::ops::Deref for Roster {
    type Target = [Seat];

    fn deref(&self) -> &[Seat] {
        &self.seats
    }
}

impl Roster {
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
        let seats = members.iter().enumerate().map(|(rank, member)| {
            let next = zones.len();
            let zone = *zones.entry(zone_field.and_then(|field| member.text(field))).or_insert(next);
            Seat::new(member.clone(), rank, Wave { is_last: last.contains(&member.id), zone }, stamp)
        });
        seats.chain(kept.iter().map(|member| Seat::kept(member.clone(), stamp))).collect::<Vec<_>>().into()
    }

    /// Seats the members of a group's round, and the `others` that only count towards its budget.
    ///
    /// In a rollback, a member that is `down` goes at any hour.
    pub fn of_round<'a>(
        route: Route,
        members: &'a [Member],
        others: impl Iterator<Item = &'a Member>,
        down: impl Fn(&str) -> Option<&'a str>,
        is_undoing: bool,
        stamp: Stamp,
    ) -> Self {
        let taken: BTreeSet<&String> = members.iter().map(|member| &member.id).collect();
        let others = others
            .filter(|member| !taken.contains(&member.id))
            .map(|member| Seat::kept(member.clone(), stamp));
        let seats = members
            .iter()
            .enumerate()
            .map(|(rank, member)| Seat { route, ..Seat::new(member.clone(), rank, Wave::default(), stamp) });
        let seats = seats.chain(others).map(|mut seat| {
            seat.down = down(&seat.member.id).map(Box::from);
            seat.flags.is_impaired = is_undoing && seat.down.is_some() && seat.route != Route::Keep;
            seat
        });
        seats.collect::<Vec<_>>().into()
    }

    /// Adds members that failed in an earlier round, each with the cause, and are still there beside their
    /// successors. They use up the surge until a person gives them up.
    pub fn with_failed_surges<'a>(
        self,
        members: impl Iterator<Item = (&'a Member, Option<&'a str>)>,
        stamp: Stamp,
    ) -> Self {
        let failed = members.map(|(member, cause)| Seat {
            route: Route::Surge,
            state: State::Failed,
            note: cause.map(Box::from),
            flags: MemberFlags { is_halted: true, ..MemberFlags::default() },
            ..Seat::kept(member.clone(), stamp)
        });
        self.seats.into_iter().chain(failed).collect::<Vec<_>>().into()
    }

    pub fn find(&self, id: &str) -> Result<usize, IllegalEvent> {
        self.by_id.get(id).copied().ok_or_else(|| illegal(&format!("a rollout with no member {id}")))
    }

    /// Takes no further member.
    pub fn cut(&mut self) {
        while let Some(place) = self.line.first().copied() {
            self.change(place.node, |seat| seat.rank = None);
        }
    }

    /// Changes a seat, and keeps the line and the counts in step with it.
    pub fn change<T>(&mut self, node: usize, change: impl FnOnce(&mut Seat) -> T) -> T {
        let pulse = self.seats[node].pulse();
        self.census.count(&self.seats[node], -1);
        if let Some(place) = self.place(node) {
            self.line.remove(&place);
        }
        let result = change(&mut self.seats[node]);
        self.enter(node, pulse);
        result
    }

    fn enter(&mut self, node: usize, earlier: Pulse) {
        self.census.count(&self.seats[node], 1);
        self.line.extend(self.place(node));
        self.tally.update(node, earlier, self.seats[node].pulse());
    }

    fn place(&self, node: usize) -> Option<Place> {
        let seat = &self.seats[node];
        // A rollback goes by its recorded order alone.
        let Wave { is_last, zone } = if seat.flags.needs_undo { Wave::default() } else { seat.wave };
        Some(Place { is_last, is_well: !seat.is_ailing(), zone, rank: seat.rank?, node })
    }

    /// The members in line, first to last.
    pub fn line(&self) -> impl ExactSizeIterator<Item = &Seat> {
        self.line.iter().map(|place| &self.seats[place.node])
    }

    /// The healthy members in line that need not wait for all others.
    pub fn well_in_line(&self) -> impl Iterator<Item = &Seat> {
        let places = self.line.range(Place { is_well: true, ..Place::default() }..);
        places.take_while(|place| !place.is_last).map(|place| &self.seats[place.node])
    }
}
