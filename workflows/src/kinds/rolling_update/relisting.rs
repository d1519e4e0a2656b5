//! Keeps the cost of listing a large fleet again in proportion to the members that are taken.
//!
//! A listing is as long as the fleet, so recording all of it cannot be afforded for each member. A field such as an
//! uptime differs in every listing. If nothing reads it of a member that waits, it is recorded only for the members
//! that are next, and no other member is taken on that listing.

use super::InPlace;
use crate::{
    limits::{FRESH_FOR, MEMBERS_A_MILLISECOND, MEMBERS_AHEAD, VOLATILE_MEMBERS},
    members::is_reserved,
    prelude::*,
    rollout::{MemberState, Rollout},
};

/// What the last listing has left for the next one to do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Relisting {
    /// How many members were queued then.
    waiting: usize,
    /// The fields that differed for many members.
    volatile: BTreeSet<String>,
    /// The members whose fields were brought up to date, unless that is all of them.
    refreshed: Option<BTreeSet<String>>,
}

/// A queued member, and what a listing says of it instead.
pub type Difference<'a> = (&'a MemberState, &'a Member);

/// What a listing records of the members that differ.
pub struct Recorded {
    pub changed: Vec<Member>,
    pub volatile: BTreeSet<String>,
    pub refreshed: Option<BTreeSet<String>>,
}

/// For how long after its start a listing is good for `last`, although members have ended since.
///
/// That is a moment: no time at all for a quorum, and half a second for 10,000 members. So only steps that are about as
/// quick as reading the list share a listing, and the time spent on listing them grows no faster than the fleet.
pub fn life_for_last(rollout: &Rollout) -> Period {
    Period::millis((rollout.queue.len() / MEMBERS_A_MILLISECOND) as u64).min(FRESH_FOR)
}

fn differing_fields<'a>((known, listed): &Difference<'a>) -> impl Iterator<Item = &'a String> {
    let (old, new) = (&known.member.fields, &listed.fields);
    let removed = old.keys().filter(|name| !new.contains_key(*name));
    new.keys().filter(|name| old.get(*name) != new.get(*name)).chain(removed)
}

/// False only if it is certain that nothing reads this field of a member that waits its turn.
fn may_be_read_early(def: &InPlace, field: &str) -> bool {
    let is_polled = match def.spec().health.map(|gate| &gate.poll) {
        None => false,
        Some(Call::Http(http)) => {
            let text = serde_json::json!(http).to_string();
            // Any use of `member` but `member.NAME` may be of all its fields.
            let mut uses = text.split("member").skip(1);
            uses.any(|rest| rest.strip_prefix('.').is_none_or(|name| name.starts_with(field)))
        }
        // A command is given every field.
        Some(_) => true,
    };
    is_polled || is_reserved(field) || !def.rollout.guards.is_empty()
}

impl Relisting {
    /// The state after a listing.
    pub fn new(rollout: &Rollout, volatile: BTreeSet<String>, refreshed: Option<BTreeSet<String>>) -> Self {
        Self { waiting: rollout.queue.waiting().len(), volatile, refreshed }
    }

    /// True if the member that is to be taken next has the fields that were last listed.
    pub fn has_refreshed_next(&self, def: &InPlace, rollout: &Rollout) -> bool {
        let is_refreshed =
            |ids: &BTreeSet<String>| rollout.candidate(def.spec()).is_none_or(|it| ids.contains(it.id()));
        self.refreshed.as_ref().is_none_or(is_refreshed)
    }

    /// Chooses what to record of a listing. `last` has those of the members for which that condition now holds.
    pub fn choose(
        &self,
        def: &InPlace,
        rollout: &Rollout,
        differences: &[Difference],
        last: &[String],
    ) -> Recorded {
        let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
        differences.iter().flat_map(differing_fields).for_each(|name| *counts.entry(name).or_default() += 1);
        // Under `max_per`, the next members may come from anywhere in the queue.
        let is_in_order = def.rollout.budget.max_per.is_empty();
        counts
            .retain(|name, count| is_in_order && *count > VOLATILE_MEMBERS && !may_be_read_early(def, name));

        let taken = self.waiting.saturating_sub(rollout.queue.waiting().len());
        let ahead = rollout.queue.waiting().take(MEMBERS_AHEAD + 2 * taken);
        let next =
            BTreeSet::from_iter(rollout.candidate(def.spec()).into_iter().chain(ahead).map(MemberState::id));
        let last = BTreeSet::from_iter(last);
        let can_wait = |difference @ (known, listed): &&Difference| {
            !next.contains(known.id())
                && known.down.is_none()
                && known.cohort.is_last == last.contains(&listed.id)
                && differing_fields(difference)
                    .all(|name| self.volatile.contains(name) && counts.contains_key(name))
        };
        let changed = Vec::from_iter(
            differences.iter().filter(|it| !can_wait(it)).map(|(_, listed)| (*listed).clone()),
        );
        let refreshed = (changed.len() < differences.len()).then(|| {
            next.iter().copied().chain(changed.iter().map(|it| &*it.id)).map(str::to_owned).collect()
        });
        Recorded { changed, volatile: counts.into_keys().cloned().collect(), refreshed }
    }
}
