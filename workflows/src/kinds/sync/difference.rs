//! What stands between a target's entries and a source's members. No brake is applied here.

use std::net::SocketAddr;

use super::{
    Sync, SyncRecord,
    events::{EntryChange, RemovalReason},
    record::{EntryState, Owned},
};
use crate::{
    prelude::*,
    provider::SpecForm,
    reconcile::QueuedChange,
    syntax::template::{budget::WorkBudget, truth_of},
};

#[derive(Debug, Default)]
pub struct SyncDifference {
    /// Ownership, brought up to date.
    pub owned: BTreeMap<String, Owned>,
    pub additions: Vec<EntryChange>,
    pub removals: Vec<EntryChange>,
    /// Members whose addition is sent and not listed yet.
    pub arriving: BTreeSet<String>,
    /// Members whose removal is sent and still listed.
    pub departing: BTreeSet<String>,
    /// Additions that were sent and never listed. Sending one again could make a second entry.
    pub doubtful: Vec<EntryChange>,
    /// Wanted members that have their entry.
    pub matched: usize,
    /// Those of them whose entry the target reports as unhealthy.
    pub unhealthy: usize,
    /// Entries that are not the sync's.
    pub foreign: Vec<String>,
    /// What is wrong with members' keys.
    pub key_errors: Vec<String>,
    pub entry_key_errors: Vec<String>,
    /// Members whose entry a person has put in maintenance, where it stays.
    pub maintenance: Vec<String>,
    /// Whether the record knows any of the members, and any of the entries.
    pub knows_a_member: bool,
    pub knows_an_entry: bool,
}

/// The two sides of a sync, as one look found them.
pub struct Sides<'a> {
    pub members: &'a [Member],
    pub entries: &'a [Member],
    pub record: &'a SyncRecord,
    /// The instances that groups have destroyed on purpose, by id.
    pub retired: &'a BTreeSet<String>,
    /// Whether the sync is to remove all that it owns.
    pub is_destroying: bool,
}

pub fn is_marked(entry: &Member, field: &str) -> bool {
    entry.text(field).and_then(|text| truth_of(&text)) == Some(true)
}

impl SyncDifference {
    /// Whether a removal takes an entry that serves. Any other costs the target nothing.
    pub fn removes_a_serving_entry(&self) -> bool {
        let serves = |entry: &Member| !is_marked(entry, "incomplete") && !is_marked(entry, "unhealthy");
        self.removals
            .iter()
            .any(|change| matches!(change, EntryChange::Remove { entry, .. } if serves(entry)))
    }
}

impl Sync {
    pub(super) fn difference(
        &self,
        params: &BTreeMap<String, String>,
        sides: &Sides,
        now: Time,
    ) -> SyncDifference {
        let _budget = WorkBudget::for_members(sides.members.len() + sides.entries.len());
        let mut difference = SyncDifference::default();
        let mut members: BTreeMap<String, &Member> = BTreeMap::new();
        for member in sides.members {
            match self.key.key(member, false, params) {
                Err(error) => difference.key_errors.push(format!("{} has no key: {error}", member.id)),
                Ok(join) => {
                    let twin = members.insert(join.clone(), member);
                    difference.key_errors.extend(
                        twin.map(|twin| format!("{} and {} have the same key, {join}", twin.id, member.id)),
                    );
                }
            }
        }
        let mut entries: BTreeMap<String, Vec<&Member>> = BTreeMap::new();
        let mut taken = BTreeSet::new();
        let is_labelled =
            |entry: &&Member| self.labels.iter().all(|(name, value)| entry.tag(name) == Some(value));
        for entry in sides.entries.iter().filter(is_labelled) {
            let is_anothers = entry.tag(self.dialect.sync_tag()).is_some_and(|owner| owner != self.name);
            match self.entry_key.key(entry, true, params) {
                join if is_anothers => {
                    taken.extend(join.ok());
                    difference.foreign.push(entry.id.clone());
                }
                Ok(join) => entries.entry(join).or_default().push(entry),
                Err(error) => {
                    difference.entry_key_errors.push(format!("entry {} has no key: {error}", entry.id))
                }
            }
        }

        difference.knows_a_member = members.keys().any(|join| sides.record.owned.contains_key(join));
        difference.knows_an_entry =
            entries.keys().chain(&taken).any(|join| sides.record.owned.contains_key(join));
        let joins: BTreeSet<&String> =
            members.keys().chain(entries.keys()).chain(sides.record.owned.keys()).collect();
        for join in joins {
            let mut listed = entries.get(join).cloned().unwrap_or_default();
            listed.sort_by_key(|entry| &entry.id);
            let pair = Pair {
                join,
                member: members.get(join).copied(),
                entries: listed,
                owned: sides.record.owned.get(join),
            };
            let owned = match pair.member.filter(|member| !sides.record.withdrawn.contains(&member.id)) {
                Some(_) if pair.entries.is_empty() && taken.contains(join) => None,
                Some(member) => {
                    self.enroll(&pair, member, params, now, &mut difference).map(|standing| Owned {
                        member: member.id.clone(),
                        standing,
                        last_good: Some(self.last_good(&pair, member, params)),
                    })
                }
                None => self.dismiss(&pair, sides, now, &mut difference),
            };
            difference.owned.extend(owned.map(|owned| (join.clone(), owned)));
        }
        difference.additions.sort_by(|a, b| a.member().cmp(b.member()));
        difference.removals.sort_by_key(QueuedChange::key);
        difference
    }

    /// The earlier listing is kept while it gives the same entry, so that a field such as an uptime writes nothing.
    fn last_good(&self, pair: &Pair, member: &Member, params: &BTreeMap<String, String>) -> Member {
        let is_as_good = |earlier: &&Member| {
            *earlier == member
                || earlier.id == member.id
                    && self.spec.render(earlier, params) == self.spec.render(member, params)
        };
        pair.owned.and_then(|owned| owned.last_good.as_ref()).filter(is_as_good).unwrap_or(member).clone()
    }

    /// A member that should have an entry.
    fn enroll(
        &self,
        pair: &Pair,
        member: &Member,
        params: &BTreeMap<String, String>,
        now: Time,
        difference: &mut SyncDifference,
    ) -> Option<EntryState> {
        let standing = pair.owned.map(|owned| &owned.standing);
        let add = |key: Option<&String>| EntryChange::Add {
            join: pair.join.clone(),
            member: member.clone(),
            key: key.cloned(),
        };
        match (standing, &pair.entries[..]) {
            // What is listed may be the entry that was just removed.
            (Some(standing @ EntryState::Removing { until, .. }), [_, ..]) if now < *until => {
                difference.arriving.insert(member.id.clone());
                return Some(standing.clone());
            }
            _ if pair.is_in_maintenance() => {
                difference.matched += 1;
                difference.unhealthy += 1;
                difference.maintenance.push(member.id.clone());
                return Some(EntryState::Listed);
            }
            // It goes as a removal, so that the brakes hold against a source that has every address wrong.
            (_, [first, ..]) if !is_marked(first, "incomplete") && self.has_moved(member, first, params) => {
                difference.removals.push(pair.removal(&member.id, first, RemovalReason::Moved));
                return Some(EntryState::Listed);
            }
            (_, [first, others @ ..]) if !is_marked(first, "incomplete") => {
                difference.matched += 1;
                difference.unhealthy += usize::from(is_marked(first, "unhealthy"));
                difference.removals.extend(
                    others.iter().map(|entry| pair.removal(&member.id, entry, RemovalReason::Duplicate)),
                );
                return Some(EntryState::Listed);
            }
            (Some(EntryState::Adding { until, .. }), []) if now < *until => {
                difference.arriving.insert(member.id.clone());
            }
            (Some(EntryState::Adding { key, .. }), []) if !self.target.deduplicates => {
                difference.doubtful.push(add(Some(key)))
            }
            (Some(EntryState::Adding { key, .. } | EntryState::Failed { key, .. }), _) => {
                difference.additions.push(add(Some(key)))
            }
            _ => difference.additions.push(add(None)),
        }
        // While an entry is half removed, the record must go on saying that this is the sync's doing.
        standing
            .filter(|standing| match standing {
                EntryState::Adding { .. } | EntryState::Failed { .. } => true,
                EntryState::Removing { .. } => !pair.entries.is_empty(),
                EntryState::Listed | EntryState::Removed { .. } => false,
            })
            .cloned()
    }

    /// Whether an HAProxy server leads elsewhere than to its member. No other target shows what it was given.
    fn has_moved(&self, member: &Member, entry: &Member, params: &BTreeMap<String, String>) -> bool {
        let addresses = || -> Option<(SocketAddr, SocketAddr)> {
            let spec = self.spec.render(member, params).ok()?;
            Some((spec.get("address")?.as_str()?.parse().ok()?, entry.text("address")?.parse().ok()?))
        };
        self.target.capabilities().spec == SpecForm::Address
            && addresses().is_some_and(|(wanted, listed)| wanted != listed)
    }

    /// A key that should have no entry.
    fn dismiss(
        &self,
        pair: &Pair,
        sides: &Sides,
        now: Time,
        difference: &mut SyncDifference,
    ) -> Option<Owned> {
        let standing = pair.owned.map(|owned| &owned.standing);
        let counted =
            standing.and_then(EntryState::counted).filter(|counted| now < *counted + self.brakes.per);
        let tagged = pair.entries.iter().find(|entry| entry.tag(self.dialect.sync_tag()) == Some(&self.name));
        let member =
            pair.member.map(|member| member.id.as_str()).or(pair.owned.map(|owned| owned.member.as_str()));
        let member = member.or(tagged.map(|entry| entry.tag(self.dialect.source_tag()).unwrap_or(&entry.id)));
        let is_own = pair.member.is_some()
            || tagged.is_some()
            || standing.is_some_and(|it| !matches!(it, EntryState::Removed { .. }));
        let standing = match standing {
            Some(standing @ EntryState::Adding { until, .. }) if pair.entries.is_empty() && now < *until => {
                difference.departing.extend(member.map(str::to_owned));
                standing.clone()
            }
            _ if pair.entries.is_empty() || !is_own => {
                difference.foreign.extend(pair.entries.iter().map(|entry| entry.id.clone()));
                EntryState::Removed { counted: counted? }
            }
            Some(standing @ EntryState::Removing { until, .. }) if now < *until => {
                difference.departing.extend(member.map(str::to_owned));
                standing.clone()
            }
            // It is out of service already, and would be put back in service if it were removed and added again.
            _ if pair.is_in_maintenance() && !sides.is_destroying && !sides.retired.contains(member?) => {
                difference.maintenance.push(member?.to_owned());
                EntryState::Listed
            }
            _ => {
                let why = match member? {
                    member if sides.record.withdrawn.contains(member) => RemovalReason::Withdrawn,
                    member if sides.retired.contains(member) => RemovalReason::Retired,
                    _ => RemovalReason::Unlisted,
                };
                let is_incomplete = pair.entries.iter().any(|entry| is_marked(entry, "incomplete"));
                difference
                    .removals
                    .extend(pair.entries.iter().filter_map(|entry| Some(pair.removal(member?, entry, why))));
                standing
                    .filter(|it| is_incomplete || matches!(it, EntryState::Removing { .. }))
                    .cloned()
                    .unwrap_or(EntryState::Listed)
            }
        };
        // A listing of nothing is not the last good one until its removals have been made.
        let is_doubted = sides.members.is_empty() && standing == EntryState::Listed;
        let last_good = pair.owned.and_then(|owned| owned.last_good.clone()).filter(|_| is_doubted);
        Some(Owned { member: member?.to_owned(), standing, last_good })
    }
}

/// All that has one key.
struct Pair<'a> {
    join: &'a String,
    member: Option<&'a Member>,
    entries: Vec<&'a Member>,
    owned: Option<&'a Owned>,
}

impl Pair<'_> {
    /// Whether its entry is out of service, and no change of the sync's was left unfinished.
    fn is_in_maintenance(&self) -> bool {
        let is_settled = self
            .owned
            .is_none_or(|it| matches!(it.standing, EntryState::Listed | EntryState::Removed { .. }));
        is_settled && self.entries.first().is_some_and(|entry| is_marked(entry, "maintenance"))
    }
    fn removal(&self, member: &str, entry: &Member, why: RemovalReason) -> EntryChange {
        EntryChange::Remove { join: self.join.clone(), member: member.to_owned(), entry: entry.clone(), why }
    }
}
