//! What differs between a target's entries and a source's members. No brake is applied here.
//!
//! Members and entries are matched by their join key, which the definition's `key` and `entry_key` give.

use std::net::SocketAddr;

use super::{EntryChange, EntryState, Owned, RemovalReason, Sync, SyncRecord};
use crate::{
    prelude::*,
    provider::SpecForm,
    reconcile::QueuedChange,
    syntax::template::{budget::WorkBudget, truth_of},
};

/// The values of a definition's parameters, by name.
pub type Params = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct SyncDifference {
    /// The record's entries, brought up to date.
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
    /// Whether the record knows any of the listed members, and any of the listed entries.
    pub knows_a_member: bool,
    pub knows_an_entry: bool,
}

/// The two sides of a sync as one observation found them, and what they are judged by.
pub struct Sides<'a> {
    pub members: &'a [Member],
    pub entries: &'a [Member],
    pub record: &'a SyncRecord,
    /// The instances that groups have destroyed on purpose, by id.
    pub retired: &'a BTreeSet<String>,
    /// Whether the sync is to remove all that it owns.
    pub is_destroying: bool,
    pub params: &'a Params,
    pub now: Time,
}

/// All that has one join key.
struct Pair<'a> {
    join: &'a String,
    member: Option<&'a Member>,
    entries: Vec<&'a Member>,
    owned: Option<&'a Owned>,
}

impl SyncDifference {
    /// True if a removal takes an entry that serves. Any other removal costs the target nothing.
    pub fn removes_a_serving_entry(&self) -> bool {
        let serves = |entry: &Member| !is_marked(entry, "incomplete") && !is_marked(entry, "unhealthy");
        self.removals.iter().map(EntryChange::item).any(serves)
    }

    /// Keeps only what concerns one member. With `all_additions`, the additions of other members are kept too.
    pub fn narrow(&mut self, id: &str, all_additions: bool) {
        self.additions.retain(|change| all_additions || change.member() == id);
        self.doubtful.retain(|change| all_additions || change.member() == id);
        self.arriving.retain(|member| all_additions || member == id);
        self.removals.retain(|it| it.member() == id && it.reason() == Some(RemovalReason::Withdrawn));
        self.departing.retain(|member| member == id);
    }
}

impl Sync {
    pub(super) fn difference(&self, sides: &Sides) -> SyncDifference {
        let (params, record) = (sides.params, sides.record);
        let _budget = WorkBudget::for_members(sides.members.len() + sides.entries.len());
        let mut difference = SyncDifference::default();
        let mut members: BTreeMap<String, &Member> = BTreeMap::new();
        let mut keyless = BTreeSet::new();
        for member in sides.members {
            match self.key.key(member, false, params) {
                Err(error) => {
                    keyless.insert(&member.id);
                    difference.key_errors.push(format!("{} has no key: {error}", member.id));
                }
                Ok(join) => {
                    if let Some(twin) = members.insert(join.clone(), member) {
                        let error = format!("{} and {} have the same key, {join}", twin.id, member.id);
                        difference.key_errors.push(error);
                    }
                }
            }
        }
        let mut entries: BTreeMap<String, Vec<&Member>> = BTreeMap::new();
        let mut taken = BTreeSet::new();
        let is_labelled = |it: &&Member| self.labels.iter().all(|(name, value)| it.tag(name) == Some(value));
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

        let is_known = |join| record.owned.contains_key(join);
        // A member that has lost its key is known by its id, and is left to `on_key_error`.
        difference.knows_a_member = members.keys().any(is_known)
            || record.owned.values().any(|owned| keyless.contains(&owned.member));
        difference.knows_an_entry = entries.keys().chain(&taken).any(is_known);
        for join in BTreeSet::from_iter(members.keys().chain(entries.keys()).chain(record.owned.keys())) {
            let mut listed = entries.get(join).cloned().unwrap_or_default();
            listed.sort_by_key(|entry| &entry.id);
            let member = members.get(join).copied();
            let pair = Pair { join, member, entries: listed, owned: record.owned.get(join) };
            let owned = match member.filter(|member| !record.withdrawn.contains(&member.id)) {
                Some(_) if pair.entries.is_empty() && taken.contains(join) => None,
                Some(member) => self.compare_wanted(&pair, member, sides, &mut difference).map(|state| {
                    let last_good = Some(self.last_good(&pair, member, params));
                    Owned { member: member.id.clone(), state, last_good }
                }),
                None => self.compare_unwanted(&pair, sides, &mut difference),
            };
            difference.owned.extend(owned.map(|owned| (join.clone(), owned)));
        }
        difference.additions.sort_by(|a, b| a.member().cmp(b.member()));
        difference.removals.sort_by_key(QueuedChange::key);
        difference
    }

    /// The member as it is to be recorded. The earlier listing is kept while it gives the same entry, so that a field
    /// such as an uptime causes no write.
    fn last_good<'a>(&self, pair: &Pair<'a>, member: &'a Member, params: &Params) -> Member {
        let spec = |member| self.spec.render(member, params);
        let is_as_good = |it: &&'a Member| *it == member || it.id == member.id && spec(*it) == spec(member);
        pair.owned.and_then(|owned| owned.last_good.as_ref()).filter(is_as_good).unwrap_or(member).clone()
    }

    /// Notes what differs for a member that should have an entry, and gives the state to record for it.
    fn compare_wanted(
        &self,
        pair: &Pair,
        member: &Member,
        sides: &Sides,
        found: &mut SyncDifference,
    ) -> Option<EntryState> {
        let (now, state) = (sides.now, pair.owned.map(|owned| &owned.state));
        let add = |key| EntryChange::Add { join: pair.join.clone(), member: member.clone(), key };
        match (state, &pair.entries[..]) {
            // What is listed may be the entry that was just removed.
            (Some(state @ EntryState::Removing { until, .. }), [_, ..]) if now < *until => {
                found.arriving.insert(member.id.clone());
                return Some(state.clone());
            }
            _ if pair.is_in_maintenance() => {
                found.matched += 1;
                found.unhealthy += 1;
                found.maintenance.push(member.id.clone());
                return Some(EntryState::Listed);
            }
            // A move counts as a removal, so that the brakes hold against a source that has every address wrong.
            (_, [first, ..]) if !is_marked(first, "incomplete") && self.has_moved(member, first, sides) => {
                found.removals.push(pair.removal(&member.id, first, RemovalReason::Moved));
                return Some(EntryState::Listed);
            }
            (_, [first, others @ ..]) if !is_marked(first, "incomplete") => {
                found.matched += 1;
                found.unhealthy += usize::from(is_marked(first, "unhealthy"));
                let duplicates =
                    others.iter().map(|it| pair.removal(&member.id, it, RemovalReason::Duplicate));
                found.removals.extend(duplicates);
                return Some(EntryState::Listed);
            }
            (Some(EntryState::Adding { until, .. }), []) if now < *until => {
                found.arriving.insert(member.id.clone());
            }
            (Some(EntryState::Adding { key, .. }), []) if !self.target.deduplicates => {
                found.doubtful.push(add(Some(key.clone())))
            }
            (Some(EntryState::Adding { key, .. } | EntryState::Failed { key, .. }), _) => {
                found.additions.push(add(Some(key.clone())))
            }
            _ => found.additions.push(add(None)),
        }
        // While an entry is half removed, the record must go on saying that this is the sync's doing.
        match state? {
            EntryState::Listed | EntryState::Removed { .. } => None,
            EntryState::Removing { .. } if pair.entries.is_empty() => None,
            _ => state.cloned(),
        }
    }

    /// True if an HAProxy server has another address than its member. No other target lists the spec that it was given.
    fn has_moved(&self, member: &Member, entry: &Member, sides: &Sides) -> bool {
        let addresses = || -> Option<(SocketAddr, SocketAddr)> {
            let spec = self.spec.render(member, sides.params).ok()?;
            Some((spec.get("address")?.as_str()?.parse().ok()?, entry.text("address")?.parse().ok()?))
        };
        self.target.capabilities().spec == SpecForm::Address
            && addresses().is_some_and(|(wanted, listed)| wanted != listed)
    }

    /// Notes what differs for a key that should have no entry, and gives what to record for it.
    fn compare_unwanted(&self, pair: &Pair, sides: &Sides, found: &mut SyncDifference) -> Option<Owned> {
        let (now, state) = (sides.now, pair.owned.map(|owned| &owned.state));
        let counted = state.and_then(EntryState::counted).filter(|at| now < *at + self.brakes.per);
        let tagged = pair.entries.iter().find(|entry| entry.tag(self.dialect.sync_tag()) == Some(&self.name));
        let member = pair.member.map(|it| it.id.as_str()).or(pair.owned.map(|it| it.member.as_str()));
        let member = member.or(tagged.map(|entry| entry.tag(self.dialect.source_tag()).unwrap_or(&entry.id)));
        let is_own = pair.member.is_some()
            || tagged.is_some()
            || state.is_some_and(|it| !matches!(it, EntryState::Removed { .. }));
        // With `deduplicates` a failed create is settled at once, but only for another one with the same key.
        let key_life =
            if self.target.deduplicates { super::changes::listing_lag(self) } else { Period::default() };
        let may_appear = |state: &EntryState| match *state {
            EntryState::Adding { until, .. } => now < until,
            EntryState::Failed { settled, .. } => now < settled + key_life,
            _ => false,
        };
        let state = match state {
            // A create may yet show its entry, even one that failed. If it were forgotten, the next could make a second.
            Some(state) if pair.entries.is_empty() && may_appear(state) => {
                found.departing.extend(member.map(str::to_owned));
                state.clone()
            }
            _ if pair.entries.is_empty() || !is_own => {
                found.foreign.extend(pair.entries.iter().map(|entry| entry.id.clone()));
                EntryState::Removed { counted: counted? }
            }
            Some(state @ EntryState::Removing { until, .. }) if now < *until => {
                found.departing.extend(member.map(str::to_owned));
                state.clone()
            }
            // The entry is out of service already, and would be put back in service if it were removed and added again.
            _ if pair.is_in_maintenance() && !sides.is_destroying && !sides.retired.contains(member?) => {
                found.maintenance.push(member?.to_owned());
                EntryState::Listed
            }
            _ => {
                let member = member?;
                let why = match member {
                    member if sides.record.withdrawn.contains(member) => RemovalReason::Withdrawn,
                    member if sides.retired.contains(member) => RemovalReason::Retired,
                    _ => RemovalReason::Unlisted,
                };
                let is_incomplete = pair.entries.iter().any(|entry| is_marked(entry, "incomplete"));
                found.removals.extend(pair.entries.iter().map(|entry| pair.removal(member, entry, why)));
                let kept = state.filter(|it| is_incomplete || matches!(it, EntryState::Removing { .. }));
                kept.cloned().unwrap_or(EntryState::Listed)
            }
        };
        // An empty listing does not replace the last good one until its removals have been made.
        let is_doubted = sides.members.is_empty() && state == EntryState::Listed;
        let last_good = if is_doubted { pair.owned.and_then(|owned| owned.last_good.clone()) } else { None };
        Some(Owned { member: member?.to_owned(), state, last_good })
    }
}

impl Pair<'_> {
    /// True if the entry is out of service, and no change of the sync's was left unfinished.
    fn is_in_maintenance(&self) -> bool {
        let state = self.owned.map(|owned| &owned.state);
        let is_settled = matches!(state, None | Some(EntryState::Listed | EntryState::Removed { .. }));
        is_settled && self.entries.first().is_some_and(|entry| is_marked(entry, "maintenance"))
    }

    fn removal(&self, member: &str, entry: &Member, why: RemovalReason) -> EntryChange {
        EntryChange::Remove { join: self.join.clone(), member: member.to_owned(), entry: entry.clone(), why }
    }
}

/// True if the target lists an entry with this flag set.
pub fn is_marked(entry: &Member, field: &str) -> bool {
    entry.text(field).and_then(|text| truth_of(&text)) == Some(true)
}
