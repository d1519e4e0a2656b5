//! What a process keeps between requests for permits, so that a request costs the same in a fleet of any size.

use std::{
    hash::Hash,
    num::NonZeroUsize,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lru::LruCache;

use super::{MemberList, Outside, ledger::list_key, standing::LoadedBudget};

const LISTS: usize = 64;
const FACTS: usize = 16_384;

/// The lists that a process has read, and what it has worked out from them.
pub struct PermitCache {
    lists: Recent<String, Arc<MemberList>>,
    overlaps: Recent<[String; 2], bool>,
    pub(super) budgets: Recent<String, Arc<LoadedBudget>>,
    first_seen: Recent<String, Duration>,
    /// The members that were given back and have passed a budget's gate, each after that budget's name and version.
    pub(super) passed: Recent<(String, u64, String), ()>,
}

/// A map that forgets the entry that was used longest ago.
pub(super) struct Recent<K, V>(Mutex<LruCache<K, V>>);

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    fn new(capacity: usize) -> Self {
        let mut entries = LruCache::unbounded();
        entries.resize(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN));
        Self(Mutex::new(entries))
    }

    fn entries(&self) -> MutexGuard<'_, LruCache<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries().get(key).cloned()
    }

    pub fn remove(&self, key: &K) {
        self.entries().pop(key);
    }

    pub fn put(&self, key: K, value: V) -> V {
        self.entries().put(key, value.clone());
        value
    }
}

impl Default for PermitCache {
    fn default() -> Self {
        let (lists, budgets) = (Recent::new(LISTS), Recent::new(FACTS));
        Self {
            lists,
            overlaps: Recent::new(FACTS),
            budgets,
            first_seen: Recent::new(FACTS),
            passed: Recent::new(FACTS),
        }
    }
}

impl PermitCache {
    /// A holder's list. There is none if the holder has gone since the ledger was read.
    pub(super) async fn list(
        &self,
        name: &String,
        outside: &impl Outside,
    ) -> Result<Option<Arc<MemberList>>, String> {
        if let Some(list) = self.lists.get(name) {
            return Ok(Some(list));
        }
        let key = list_key(name);
        let Some((_, text)) = outside.notes(&key).await?.remove("") else { return Ok(None) };
        Ok(Some(self.lists.put(name.clone(), MemberList::decode(&key, &text)?.into())))
    }

    /// Whether the lists with these names are known to have a member in common.
    pub(super) fn known_overlap(&self, names: &[String; 2]) -> Option<bool> {
        self.overlaps.get(names)
    }

    pub(super) fn overlap(&self, names: [String; 2], lists: [&MemberList; 2]) -> bool {
        self.known_overlap(&names).unwrap_or_else(|| self.overlaps.put(names, lists[0].overlaps(lists[1])))
    }

    /// For how long a condition has held at every look that this process took.
    pub(super) fn lasted(&self, condition: String, holds: bool, outside: &impl Outside) -> Duration {
        let now = outside.steady_clock();
        if !holds {
            self.first_seen.remove(&condition);
            return Duration::ZERO;
        }
        now.saturating_sub(*self.first_seen.entries().get_or_insert(condition, || now))
    }
}
