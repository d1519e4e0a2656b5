//! Providers: the instances of groups and the entries of syncs, behind listings that lag.

use std::sync::Arc;

use rollbook_workflows::{
    effect::Creation,
    kinds::{
        group::Allocation,
        sync::{KeySelector, Sync},
    },
    provider::{Backend, KEY_TAG, Provider, Tags},
};
use serde_json::json;

use super::{Impact, World};
use crate::prelude::*;

/// The instances or entries of one provider.
#[derive(Clone)]
pub struct Account {
    provider: Provider,
    /// The sync that has this provider as its target.
    pub sync: Option<Arc<Sync>>,
    items: BTreeMap<String, Item>,
}

#[derive(Clone)]
struct Item {
    member: Member,
    listed_from: Time,
    /// When listings stop showing the item. It is set once the item is destroyed.
    listed_until: Option<Time>,
}

impl Account {
    /// The instances or entries that exist, whatever a listing says.
    pub fn existing(&self) -> impl Iterator<Item = &Member> {
        self.items.values().filter(|item| item.listed_until.is_none()).map(|item| &item.member)
    }

    /// Whether an entry has its member's id, and so cannot be there twice.
    fn is_keyed(&self) -> bool {
        self.sync.as_ref().is_some_and(|sync| sync.entry_key == KeySelector::Id)
    }

    /// The existing item that a create would return in place of making a new one.
    pub fn duplicate(&self, creation: &Creation) -> Option<&Member> {
        match &creation.member {
            Some(member) if self.is_keyed() => {
                self.items.get(&member.id).filter(|item| item.listed_until.is_none()).map(|item| &item.member)
            }
            _ if self.provider.deduplicates => {
                self.existing().find(|it| it.tag(KEY_TAG) == Some(&creation.key))
            }
            _ => None,
        }
    }

    fn lag(&self, percent: u64) -> Period {
        Period::millis(self.provider.settle.as_millis() * percent / 100)
    }
}

impl World {
    /// The entries that a sync's target has.
    pub fn entries(&self, sync: &str) -> Vec<&Member> {
        let is_its = |account: &&Account| account.sync.as_ref().is_some_and(|it| it.name == sync);
        self.accounts.iter().filter(is_its).flat_map(Account::existing).collect()
    }

    /// Adds an entry that belongs to no sync to a target.
    pub fn add_entry(&mut self, target: &Provider, id: &str) {
        let member = Member { id: id.to_owned(), fields: BTreeMap::new() };
        let item = Item { member, listed_from: Time::default(), listed_until: None };
        self.open_account(target).items.insert(id.to_owned(), item);
    }

    /// Gives a group the instances that its goal asks for.
    pub(crate) fn add_instances(&mut self, Group { name, goal, dialect, provider, .. }: &Group) {
        let logical_ids = match &goal.allocation {
            Allocation::Size(size) => vec![None; *size],
            Allocation::LogicalIds(ids) => ids.iter().cloned().map(Some).collect(),
        };
        for logical_id in logical_ids {
            let mut tags = Tags::from([(dialect.group_tag().into(), name.clone())]);
            tags.insert(dialect.hash_tag().into(), goal.hash.clone());
            tags.extend(logical_id.clone().map(|id| (dialect.logical_id_tag().into(), id)));
            let (key, spec) = (format!("made-up-{}", self.made), json!({}));
            let creation = Creation { key, spec, tags, logical_id, member: None, flavor: None };
            self.create(
                &TaskInfo::default(),
                &provider.backend,
                &creation,
                Impact::default(),
                Time::default(),
            );
        }
    }

    /// Terminates an instance from outside any run.
    pub fn vanish(&mut self, id: &str, now: Time) {
        for state in self.groups.values_mut() {
            state.vanished += usize::from(state.live.contains_key(id));
        }
        self.destroy(id, None, 0, now);
    }

    pub(super) fn open_account(&mut self, provider: &Provider) -> &mut Account {
        let known = self.accounts.iter().position(|account| account.provider.backend == provider.backend);
        let index = known.unwrap_or_else(|| {
            self.accounts.push(Account { provider: provider.clone(), sync: None, items: BTreeMap::new() });
            self.accounts.len() - 1
        });
        &mut self.accounts[index]
    }

    pub(crate) fn account(&self, backend: &Backend) -> Option<&Account> {
        self.accounts.iter().find(|account| account.provider.backend == *backend)
    }

    /// What a provider lists, and whether that lags behind what it has.
    pub(crate) fn list(&self, backend: &Backend, tags: &Tags, now: Time) -> (Vec<Member>, bool) {
        let items = self.account(backend).into_iter().flat_map(|account| account.items.values());
        let (mut listed, mut lags) = (Vec::new(), false);
        for item in items.filter(|item| tags.iter().all(|(name, value)| item.member.tag(name) == Some(value)))
        {
            let is_listed = item.listed_from <= now && item.listed_until.is_none_or(|until| now < until);
            lags |= is_listed != item.listed_until.is_none();
            listed.extend(is_listed.then(|| item.member.clone()));
        }
        (listed, lags)
    }

    /// Creates an instance or an entry, and returns its id.
    pub(super) fn create(
        &mut self,
        info: &TaskInfo,
        backend: &Backend,
        creation: &Creation,
        impact: Impact,
        now: Time,
    ) -> String {
        let Some(account) = self.accounts.iter_mut().find(|it| it.provider.backend == *backend) else {
            return String::new();
        };
        if let Some(duplicate) = account.duplicate(creation) {
            return duplicate.id.clone();
        }
        self.made += 1;
        let is_tagged =
            |name: &String, tag| creation.member.is_none() && creation.tags.get(tag) == Some(name);
        let state = self.groups.iter_mut().find(|(name, state)| is_tagged(name, state.tag));
        let id = match (&creation.member, &state) {
            (Some(member), _) if account.is_keyed() => member.id.clone(),
            (None, Some((name, _))) => format!("{name}-{}", self.made),
            _ => format!("entry-{}", self.made),
        };
        let mut member = Member { id: id.clone(), fields: self.fields.clone() };
        let tags = member.fields.entry("tags".into()).or_insert(json!({}));
        if let Some(tags) = tags.as_object_mut() {
            tags.extend(creation.tags.iter().map(|(name, value)| (name.clone(), json!(value))));
        } else {
            *tags = json!(creation.tags);
        }
        let listed_from = now + account.lag(impact.lag);
        account.items.insert(id.clone(), Item { member: member.clone(), listed_from, listed_until: None });
        if let Some((_, state)) = state {
            state.live.insert(id.clone(), member);
            if let Some(pool) = &state.pool {
                self.cluster.join(&id, Some(pool), now, false);
            }
            self.successors.extend(info.member.clone().map(|old| (old, id.clone())));
            if info.fleet.as_ref().is_some_and(|fleet| fleet.has_gate) {
                self.restart(&id, impact, now);
            }
        }
        id
    }

    pub(super) fn destroy(&mut self, id: &str, backend: Option<&Backend>, lag: u64, now: Time) {
        let is_meant = |account: &&mut Account| match backend {
            Some(backend) => account.provider.backend == *backend,
            None => account.sync.is_none(),
        };
        for account in self.accounts.iter_mut().filter(is_meant) {
            let until = now + account.lag(lag);
            account.items.retain(|_, item| item.listed_until.is_none_or(|until| now < until));
            if let Some(item) = account.items.get_mut(id) {
                item.listed_until.get_or_insert(until);
            }
            if account.sync.is_none() && self.groups.values_mut().any(|state| state.live.remove(id).is_some())
            {
                self.gone.insert(id.to_owned());
                self.unhealthy.remove(id);
                self.back_at.remove(id);
            }
        }
    }
}
