//! How a withdrawal observes a large sync: it compares its own member and a few others, and not all of them.
//!
//! The others only have to show that the listings are this sync's, and that `min_members` are left. What holds for a
//! sample then holds for the whole. If the sample shows anything else, the withdrawal observes the whole sync.
//!
//! If the sync's members are a fixed list, the withdrawal records only its own member of that. A sample takes the
//! others from the sync's record of each, and the whole comparison takes them from the record's head.

use super::{
    EntryState, KeySelector, Owned, Sync, SyncMachine, SyncObservation, SyncRecord, SyncWithMode,
    observe::Listings,
};
use crate::{kinds::group::RETIRED, limits::SYNC_SAMPLE, prelude::*, run::section};

/// A sync with fewer members is always observed whole.
const LARGE_SYNC: usize = 2 * SYNC_SAMPLE;

/// Whether a withdrawal observes a sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Sampling {
    #[default]
    Off,
    On,
    /// A sample has left a doubt.
    GivenUp,
}

impl Sync {
    /// True if a sample would save work, and if all that the record has of a member is under that member's id.
    pub(super) fn suits_samples(&self, members: &[Member], owned: &BTreeMap<String, Owned>) -> bool {
        members.len() >= LARGE_SYNC
            && self.key == KeySelector::Id
            && !self.members.is_group()
            && owned.iter().all(|(join, owned)| *join == owned.member)
    }

    /// The reads of the record for a sample with this member in it.
    pub(super) fn sample_reads(&self, id: &str) -> [EffectRequest; 4] {
        let owned = SyncRecord::owned_prefix(&self.name);
        [
            EffectRequest::FirstNotes(format!("{owned}{id}"), 1),
            EffectRequest::FirstNotes(owned, self.brakes.min_members.saturating_add(SYNC_SAMPLE)),
            EffectRequest::Notes(SyncRecord::claim_prefix(&self.name)),
            EffectRequest::Notes(RETIRED.into()),
        ]
    }
}

impl SyncMachine {
    /// What a sample with this member in it leads to, or `None` if only the whole sync can tell.
    pub(super) fn observe_sample(
        &self,
        sync: SyncWithMode,
        id: &str,
        scope: Scope,
        outcome: &Outcome,
    ) -> Option<SyncObservation> {
        use Outcome::{Listed, Many, Notes};
        let (def, Many(outcomes)) = (sync.0, outcome) else { return None };
        let [source, Listed(listed), Notes(own), Notes(others), Notes(claims), Notes(retired)] =
            &outcomes[..]
        else {
            return None;
        };
        let mut owned = section::<Owned>(others, "").ok()?;
        owned.retain(|_, it| it.state == EntryState::Listed && it.last_good.is_some());
        owned.remove(id);
        let mut members = def.members.members(source).ok()?;

        if def.members.fixed_members().is_some() {
            members.extend(owned.values().filter_map(|it| it.last_good.clone()));
        }
        // The note whose key is the prefix itself is this member's. Any other is that of a longer id.
        owned.extend(section::<Owned>(own, "").ok()?.remove("").map(|it| (id.to_owned(), it)));

        let is_sampled = |join: &str| join == id || owned.contains_key(join);
        members.retain(|member| is_sampled(&member.id));
        let mut entries = Vec::new();
        for entry in listed {
            if def.entry_key.key(entry, true, scope.params).ok().is_none_or(|join| is_sampled(&join)) {
                entries.push(entry.clone());
            } else if entry.tag(def.dialect.source_tag()).unwrap_or(&entry.id) == id {
                return None;
            }
        }
        let withdrawn = section::<String>(claims, "").ok()?.into_values().collect();
        let record = SyncRecord { head: None, owned, withdrawn };
        let listings = Listings { members: Ok(members), entries: &entries, record, retired };
        let comparison = self.compare_listings(sync, scope, listings).ok()?;
        // One of those with an entry must be another member.
        if comparison.found.matched < 2 {
            return None;
        }
        let observed = self.next_round(sync, scope, comparison).ok()?;
        let view = &observed.view;
        (view.brake.is_none() && view.question.is_none() && view.fault.is_none()).then_some(observed)
    }
}
