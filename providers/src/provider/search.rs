//! Finds the instance that a create has made, without a whole listing for each create.

use std::{
    sync::{Mutex, Weak},
    time::Instant,
};

use rollbook_workflows::provider::{Backend, KEY_TAG};

use super::{contract::Result, list};
use crate::prelude::*;

/// The last listing that was made for the searches under way, and when it began.
type LastListing = tokio::sync::Mutex<Option<(Instant, Result<Vec<Member>>)>>;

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

/// Lists the instances with these tags and this key. If there is none, it lists all, which may say why.
pub async fn search(backend: &Backend, tags: &Tags, key: &str, context: Context<'_>) -> Result<Vec<Member>> {
    let (asked, mut wanted) = (Instant::now(), tags.clone());
    wanted.insert(KEY_TAG.into(), key.into());
    let matching = |listed: &[Member]| {
        let is_wanted = |it: &&Member| wanted.iter().all(|(name, value)| it.tag(name) == Some(value));
        Some(Vec::from_iter(listed.iter().filter(is_wanted).cloned())).filter(|found| !found.is_empty())
    };
    // Only a user's command cannot be asked for some of the instances.
    if !matches!(backend, Backend::Commands { .. })
        && let Some(found) = matching(&list(backend, &wanted, context).await?)
    {
        return Ok(found);
    }
    let shared = context.host.listings.join(tags, context);
    let mut last = context.stop.run_until_cancelled(shared.lock()).await.ok_or(End::NotStarted)?;
    // A listing that began before this search may be older than the create.
    let listing = match &*last {
        Some((began, listing)) if *began >= asked => listing,
        _ => {
            let (began, listing) = (Instant::now(), list(backend, tags, context).await);
            if context.stop.is_cancelled() {
                return listing;
            }
            &last.insert((began, listing)).1
        }
    };
    let listed = listing.as_ref().map_err(Report::clone)?;
    Ok(matching(listed).unwrap_or_else(|| listed.clone()))
}
