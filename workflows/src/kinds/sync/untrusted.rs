//! What a sync does when a listing fails, or has nothing in common with its record.

use super::{EntryState, KeySelector, Sides, Sync, SyncDifference, SyncMode};
use crate::prelude::*;

/// A listing that may be broken, or be that of another environment whose sync has the same name.
pub struct Mismatch {
    /// What a person is asked.
    pub question: String,
    pub is_about_target: bool,
}

impl Sync {
    /// True if the record was made for this target.
    pub(super) fn is_own_record(&self, sides: &Sides) -> bool {
        let Some(head) = &sides.record.head else { return false };
        head.definition.target.backend == self.target.backend && head.params == *sides.params
    }

    /// The members whose addition has failed, if it may have made an entry and another attempt would make a second.
    fn doubtful_additions<'a>(&self, sides: &Sides<'a>) -> Vec<&'a String> {
        if self.target.deduplicates || self.entry_key == KeySelector::Id || sides.is_destroying {
            return Vec::new();
        }
        let failed = sides.record.owned.values().filter(|it| matches!(it.state, EntryState::Failed { .. }));
        failed.map(|owned| &owned.member).collect()
    }

    /// The mismatch, if the source or the target lists none of the members that the record has as enrolled.
    pub(super) fn mismatch(&self, mode: SyncMode, sides: &Sides, found: &SyncDifference) -> Option<Mismatch> {
        // The entry of a destroyed instance may have gone with it, so its absence is no cause to ask. But a listing
        // that lacks it may also be broken, and is then no proof that a failed addition made no entry.
        let doubtful = self.doubtful_additions(sides);
        let is_expected = |id: &&String| !doubtful.is_empty() || !sides.retired.contains(*id);
        let listed = sides.record.owned.values().filter(|owned| owned.state == EntryState::Listed);
        let known = Vec::from_iter(listed.map(|it| &it.member).filter(is_expected));
        if known.is_empty() {
            return None;
        }
        let is_deleting = matches!(mode, SyncMode::Withdraw(_) | SyncMode::Destroy);
        // An empty list is left to the brakes, unless there is no entry for them to hold.
        let is_left_to_brakes = sides.members.is_empty() && found.knows_an_entry;
        let is_trusted = self.members.capabilities().is_trusted;
        let is_about_source = !(found.knows_a_member || is_left_to_brakes || is_trusted || is_deleting);
        // A balancer forgets its entries when it reloads. That is expected of the built-in balancers, and with any other
        // target it is harmless to add an entry again if the entry has its member's id.
        let may_have_reloaded =
            self.target.capabilities().is_balancer() || self.entry_key == KeySelector::Id && !is_deleting;
        // An entry without a key may be one of the sync's, and the sync then holds for that reason.
        let may_know_an_entry =
            found.knows_an_entry || self.hold_on_entry_key_error && !found.entry_key_errors.is_empty();
        let is_about_target = !(may_know_an_entry || may_have_reloaded && self.is_own_record(sides));
        let lack = match (is_about_source, is_about_target) {
            (false, false) => return None,
            (true, false) if sides.members.is_empty() => "the source lists none".to_owned(),
            (true, false) => {
                format!("the source lists {} and none", some_of(sides.members.iter().map(|it| &it.id)))
            }
            (false, true) => "the target has an entry for none".to_owned(),
            (true, true) => "neither the source nor the target lists any".to_owned(),
        };
        let known = some_of(known.into_iter());
        let mut question = format!("{lack} of the members that sync {} had ({known})", self.name);
        if is_about_target && !doubtful.is_empty() {
            let members = some_of(doubtful.into_iter());
            question += &format!(", so it may also hide an entry from the failed addition of {members}");
        }
        Some(Mismatch { question, is_about_target })
    }

    /// What it takes to give the members of the last good listing their entries again. Nothing is removed or forgotten.
    pub(super) fn restoration(&self, sides: &Sides) -> SyncDifference {
        let last_good = sides.record.owned.values().filter_map(|owned| owned.last_good.clone());
        let members: Vec<Member> = last_good.filter(|it| !sides.retired.contains(&it.id)).collect();
        let mut found = self.difference(&Sides { members: &members, ..*sides });
        let current = std::mem::replace(&mut found.owned, sides.record.owned.clone());
        found.owned.extend(current.into_iter().filter(|(_, owned)| owned.last_good.is_some()));
        SyncDifference { removals: Vec::new(), departing: Default::default(), doubtful: Vec::new(), ..found }
    }
}
