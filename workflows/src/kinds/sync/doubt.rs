//! What a sync's record is good for when a listing fails, or has nothing in common with it.

use super::{
    KeySelector, Sync, SyncMode, SyncRecord,
    difference::{Sides, SyncDifference},
    record::EntryState,
};
use crate::prelude::*;

/// A listing that may be broken, or be that of another environment whose sync has the same name.
pub struct Doubt {
    pub question: String,
    pub is_about_target: bool,
}

impl Sync {
    /// Whether the record was made for this target.
    pub(super) fn has_made(&self, record: &SyncRecord, params: &BTreeMap<String, String>) -> bool {
        record.head.as_ref().is_some_and(|head| {
            head.definition.target.backend == self.target.backend && head.params == *params
        })
    }

    pub(super) fn doubt(
        &self,
        mode: SyncMode,
        scope: Scope,
        sides: &Sides,
        found: &SyncDifference,
    ) -> Option<Doubt> {
        let listed = sides.record.owned.values().filter(|owned| owned.standing == EntryState::Listed);
        let known: Vec<&String> =
            listed.map(|owned| &owned.member).filter(|id| !sides.retired.contains(*id)).collect();
        if known.is_empty() || !found.key_errors.is_empty() || !found.entry_key_errors.is_empty() {
            return None;
        }
        let is_deleting = matches!(mode, SyncMode::Withdraw(_) | SyncMode::Destroy);
        // An empty list is left to the brakes, unless there is no entry for them to hold.
        let is_left_to_brakes = sides.members.is_empty() && found.knows_an_entry;
        let is_source_trusted = self.members.capabilities().is_trusted;
        let is_source_foreign =
            !(found.knows_a_member || is_left_to_brakes || is_source_trusted || is_deleting);
        // A balancer forgets its entries when it reloads. rollbook reads some itself, and elsewhere it is harmless
        // to add an entry again if that has its member's id.
        let may_have_reloaded =
            self.target.capabilities().is_balancer() || self.entry_key == KeySelector::Id && !is_deleting;
        let is_about_target =
            !(found.knows_an_entry || may_have_reloaded && self.has_made(sides.record, scope.params));
        let lack = match (is_source_foreign, is_about_target) {
            (false, false) => return None,
            (true, false) if sides.members.is_empty() => "the source lists none".to_owned(),
            (true, false) => {
                format!("the source lists {} and none", some_of(sides.members.iter().map(|it| &it.id)))
            }
            (false, true) => "the target has an entry for none".to_owned(),
            (true, true) => "neither the source nor the target lists any".to_owned(),
        };
        let question =
            format!("{lack} of the members that sync {} had ({})", self.name, some_of(known.into_iter()),);
        Some(Doubt { question, is_about_target })
    }

    /// What it takes to give the members of the last good listing their entries again. Nothing is removed or forgotten.
    pub(super) fn restoration(&self, scope: Scope, sides: &Sides) -> SyncDifference {
        let members: Vec<Member> = sides
            .record
            .owned
            .values()
            .filter_map(|owned| owned.last_good.clone())
            .filter(|it| !sides.retired.contains(&it.id))
            .collect();
        let mut found = self.difference(scope.params, &Sides { members: &members, ..*sides }, scope.run.now);
        let current = std::mem::replace(&mut found.owned, sides.record.owned.clone());
        found.owned.extend(current.into_iter().filter(|(_, owned)| owned.last_good.is_some()));
        SyncDifference { removals: Vec::new(), departing: Default::default(), doubtful: Vec::new(), ..found }
    }
}
