//! Keeps the cost of listing a large fleet again in proportion to the members that are taken.
//!
//! A listing is as long as the fleet, so neither making one nor recording all of it can be afforded for each member.
//!
//! - With `last`, a small fleet is listed after every member. In a large one the number of members between two
//!   listings doubles for as long as `last` selects the same members, and is 1 again once it does not.
//! - A field such as an uptime differs in every listing. It is recorded only for the members that are next, and no
//!   other member is taken on that listing.

use super::InPlace;
use crate::{
    limits::{LISTINGS_FOR_LAST, SMALL_FLEET},
    members::{is_address, is_reserved},
    prelude::*,
    rollout::{MemberState, Rollout},
};

/// What the last listing has left for the next one to do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Relisting {
    /// How many members were queued then.
    waiting: usize,
    /// How many members may be taken before `last` needs another listing.
    stride: usize,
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

fn differing_fields<'a>((known, listed): &Difference<'a>) -> impl Iterator<Item = &'a String> {
    let (old, new) = (&known.member.fields, &listed.fields);
    let removed = old.keys().filter(|name| !new.contains_key(*name));
    new.keys().filter(|name| old.get(*name) != new.get(*name)).chain(removed)
}

impl Relisting {
    /// The state after a listing. `has_last_moved` is true if `last` selects other members than before.
    pub fn after(
        &self,
        rollout: &Rollout,
        has_last_moved: bool,
        volatile: BTreeSet<String>,
        refreshed: Option<BTreeSet<String>>,
    ) -> Self {
        let longest = rollout.queue.len().div_ceil(LISTINGS_FOR_LAST);
        let stride = if has_last_moved { 1 } else { (2 * self.stride).min(longest).max(1) };
        Self { waiting: rollout.queue.waiting().len(), stride, volatile, refreshed }
    }

    fn taken(&self, rollout: &Rollout) -> usize {
        self.waiting.saturating_sub(rollout.queue.waiting().len())
    }

    /// True if `last` needs another listing, given that a member has ended since this one began.
    pub fn is_due_for_last(&self, rollout: &Rollout) -> bool {
        self.stride <= 1 || self.taken(rollout) >= self.stride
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
        // The budget and the health polls read these fields of members that are not next.
        let matters = |name: &String| {
            is_reserved(name) || is_address(name) || def.rollout.budget.max_per.contains_key(name)
        };
        counts.retain(|name, count| *count > SMALL_FLEET && !matters(name));

        let ahead = SMALL_FLEET + 2 * self.stride.max(self.taken(rollout));
        let next = rollout.candidate(def.spec()).into_iter().chain(rollout.queue.waiting().take(ahead));
        let mut refreshed = BTreeSet::from_iter(next.map(|it| it.id().to_owned()));
        let last = BTreeSet::from_iter(last);
        let can_wait = |difference @ (known, listed): &&Difference| {
            !refreshed.contains(known.id())
                && known.down.is_none()
                && known.cohort.is_last == last.contains(&listed.id)
                && differing_fields(difference)
                    .all(|name| self.volatile.contains(name) && counts.contains_key(name))
        };
        let changed = Vec::from_iter(
            differences.iter().filter(|it| !can_wait(it)).map(|(_, listed)| (*listed).clone()),
        );
        let is_partial = changed.len() < differences.len();
        refreshed.extend(changed.iter().filter(|_| is_partial).map(|member| member.id.clone()));
        let volatile = counts.into_keys().cloned().collect();
        Recorded { changed, volatile, refreshed: is_partial.then_some(refreshed) }
    }
}
