//! Finds the instance that a create has made, without a whole listing for each create.

use std::{
    sync::{Mutex, Weak},
    time::Instant,
};

use rollbook_workflows::provider::{Backend, KEY_TAG};

use super::{contract::Result, list};
use crate::prelude::*;

/// The last listing that was made for the searches under way, and when it began.
type LastListing = tokio::sync::Mutex<Option<(Instant, Result<Listing>)>>;

/// A run's id, and the tags of one of its groups.
type GroupInRun = (Option<String>, Tags);

/// The listings that searches share.
#[derive(Default)]
pub struct SharedListings(Mutex<HashMap<GroupInRun, Weak<LastListing>>>);

impl SharedListings {
    fn join(&self, tags: &Tags, context: Context) -> Arc<LastListing> {
        let mut all = lock(&self.0);
        all.retain(|_, listing| listing.strong_count() > 0);
        let entry = all.entry((context.request.env.get("ROLLBOOK_RUN").cloned(), tags.clone())).or_default();
        let shared = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&shared);
        shared
    }
}

/// Instances, in the order of their keys.
struct Listing(Vec<Member>);

impl Listing {
    fn new(mut instances: Vec<Member>) -> Self {
        instances.sort_by_cached_key(|it| it.tag(KEY_TAG).map(str::to_owned));
        Self(instances)
    }

    /// The instances that have this key and these tags, if any do.
    fn find(&self, key: &str, tags: &Tags) -> Option<Vec<Member>> {
        let from_key = &self.0[self.0.partition_point(|it| it.tag(KEY_TAG) < Some(key))..];
        let with_key = from_key.iter().take_while(|it| it.tag(KEY_TAG) == Some(key));
        let found = with_key.filter(|it| tags.iter().all(|(name, value)| it.tag(name) == Some(value)));
        Some(Vec::from_iter(found.cloned())).filter(|found| !found.is_empty())
    }
}

/// Lists the instances with these tags and this key. If there is none, it lists all, which may say why.
pub async fn search(backend: &Backend, tags: &Tags, key: &str, context: Context<'_>) -> Result<Vec<Member>> {
    let asked = Instant::now();
    // Only a user's command cannot be asked for some of the instances.
    if !matches!(backend, Backend::Commands { .. }) {
        let mut with_key = tags.clone();
        with_key.insert(KEY_TAG.into(), key.into());
        if let Some(found) = Listing::new(list(backend, &with_key, context).await?).find(key, tags) {
            return Ok(found);
        }
    }
    let shared = context.host.listings.join(tags, context);
    let mut last = context.stop.run_until_cancelled(shared.lock()).await.ok_or(End::NotStarted)?;
    // A listing that began before this search may be older than the create.
    let listing = match &*last {
        Some((began, listing)) if *began >= asked => listing,
        _ => {
            let (began, listed) = (Instant::now(), list(backend, tags, context).await);
            if context.stop.is_cancelled() {
                return listed;
            }
            &last.insert((began, listed.map(Listing::new))).1
        }
    };
    let listing = listing.as_ref().map_err(Report::clone)?;
    Ok(listing.find(key, tags).unwrap_or_else(|| listing.0.clone()))
}
