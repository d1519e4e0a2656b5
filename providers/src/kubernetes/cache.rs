//! Cached lists of objects. Each is kept current by a watch, and shared by all its readers.
//!
//! A cache is discarded at its watch's first error, and the next reader lists again. A cache is never read
//! while it is behind one of this process's own writes.

use std::{mem, sync::Mutex};

use futures_util::{StreamExt, stream::BoxStream};
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event, watcher},
};
use rollbook_workflows::kubernetes::{Resource, Selection};
use tokio::{sync::watch, time::Instant};

use super::{
    api::{KubeApi, PAGE},
    error::{ErrorKind, KubeError, Result},
    object::{name, namespace, text},
};
use crate::prelude::*;

/// A cache that nobody has read for this long is dropped, together with its watch.
const IDLE: Duration = Duration::from_secs(10 * 60);

/// A watch is renewed this often, which bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 30;

/// How long a watch may lag behind a write before the list is read afresh.
const LAG: Duration = Duration::from_secs(2);

/// A change counts as new for this long after its first reader has seen it. That covers the other readers of the list,
/// which pause between one read and their wait for the next.
const NEW_FOR: Duration = Duration::from_secs(5);

/// After more writes than this, listing again is cheaper than checking each written object.
const WRITES_CHECKED: usize = 16;

/// A namespace, which may be empty, and a name.
pub type Key = (String, String);
/// Objects by their namespaces and names.
pub type Objects = BTreeMap<Key, Value>;
type Events = BoxStream<'static, watcher::Result<Event<DynamicObject>>>;
type Watched = watch::Receiver<Result<Objects>>;

/// Names one list.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListKey {
    pub cluster: String,
    /// Contexts of one cluster may have different permissions, so they do not share a cache.
    pub context: Option<String>,
    pub resource: Resource,
    pub selection: Selection,
}

#[derive(Default)]
pub struct Caches(Arc<Mutex<HashMap<ListKey, Arc<Cache>>>>);

struct Cache {
    copy: tokio::sync::Mutex<Option<Watched>>,
    written: Mutex<BTreeSet<Key>>,
    last_read: Mutex<Instant>,
    /// When a read last found that the list had changed.
    last_change: Mutex<Instant>,
}

impl Caches {
    pub async fn read<T>(&self, api: &KubeApi, list: ListKey, read: impl FnOnce(&Objects) -> T) -> Result<T> {
        let cache = self.find(&list);
        let mut slot = cache.copy.lock().await;
        let written = mem::take(&mut *lock(&cache.written));
        // The slot stays empty if this read fails or is cancelled. The next reader then lists again, and so
        // sees the writes that were just taken from `written`.
        let mut kept = slot.take();
        if let Some(copy) = &kept
            && !catch_up(api, &list, copy, written).await?
        {
            kept = None;
        }
        let is_new = kept.is_none();
        let mut copy = match kept {
            Some(copy) => copy,
            None => start(api, &list.resource, &list.selection).await?,
        };
        let seen = {
            let objects = copy.borrow_and_update();
            if is_new || objects.has_changed() {
                *lock(&cache.last_change) = Instant::now();
            }
            objects.as_ref().map(read).map_err(KubeError::clone)?
        };
        *slot = Some(copy);
        Ok(seen)
    }

    /// Waits until the list changes, or its watch fails. It does not wait if the list is not cached, or has just changed.
    pub async fn await_change(&self, list: &ListKey) {
        let cache = self.find(list);
        let copy = cache.copy.lock().await.clone();
        let is_old = lock(&cache.last_change).elapsed() > NEW_FOR;
        if let Some(mut copy) = copy.filter(|_| is_old) {
            _ = copy.changed().await;
        }
    }

    /// Notes that an object may have been written.
    pub fn written(&self, cluster: &str, resource: &Resource, name: &str) {
        for (list, cache) in lock(&self.0).iter() {
            let listed = &list.resource;
            if list.cluster == cluster
                && (&listed.api_version, &listed.plural) == (&resource.api_version, &resource.plural)
                && (listed.namespace.is_none() || listed.namespace == resource.namespace)
            {
                lock(&cache.written).insert((resource.namespace.clone().unwrap_or_default(), name.into()));
            }
        }
    }

    fn find(&self, list: &ListKey) -> Arc<Cache> {
        let mut caches = lock(&self.0);
        let cache = caches.entry(list.clone()).or_insert_with(|| {
            self.drop_when_idle(list.clone());
            let ((copy, written), now) = (Default::default(), Instant::now());
            Arc::new(Cache { copy, written, last_read: now.into(), last_change: now.into() })
        });
        *lock(&cache.last_read) = Instant::now();
        cache.clone()
    }

    fn drop_when_idle(&self, list: ListKey) {
        let caches = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            loop {
                sleep(IDLE / 4).await;
                let Some(caches) = caches.upgrade() else { return };
                let mut caches = lock(&caches);
                if caches.get(&list).is_none_or(|cache| lock(&cache.last_read).elapsed() > IDLE) {
                    caches.remove(&list);
                    return;
                }
            }
        });
    }
}

/// Waits until the cache shows the written objects as the server does. Returns whether the cache is usable.
///
/// The server is asked because only it knows whether a write took an object into the selection, or out of it.
async fn catch_up(api: &KubeApi, list: &ListKey, copy: &Watched, written: BTreeSet<Key>) -> Result<bool> {
    if written.len() > WRITES_CHECKED {
        return Ok(false);
    }
    for key in written {
        let namespace = Some(key.0.clone()).filter(|namespace| !namespace.is_empty());
        let resource = Resource { namespace, ..list.resource.clone() };
        let labels = match &list.selection {
            Selection::Labels(labels) => labels,
            Selection::Name(name) if *name == key.1 => "",
            Selection::Name(_) => continue,
        };
        let latest = api.list(&resource, labels, &format!("metadata.name={}", key.1)).await?;
        let agrees = |objects: &Objects| match (objects.get(&key), latest.first()) {
            (Some(held), Some(latest)) => is_as_new(held, latest),
            (held, latest) => held.is_none() && latest.is_none(),
        };
        // The clone leaves the change unseen, for `read` to note.
        if timeout(LAG, copy.clone().wait_for(|state| state.as_ref().map_or(true, agrees))).await.is_err() {
            return Ok(false);
        }
    }
    match &*copy.borrow() {
        Ok(_) => Ok(copy.has_changed().is_ok()),
        Err(error) if error.code() == Some(403) => Err(error.clone()),
        Err(_) => Ok(false),
    }
}

fn is_as_new(held: &Value, latest: &Value) -> bool {
    let [held, latest] = [held, latest].map(|object| text(object, "/metadata/resourceVersion"));
    held == latest || matches!((held.parse::<u128>(), latest.parse::<u128>()), (Ok(a), Ok(b)) if a > b)
}

/// Lists the objects, and then watches them until the returned receiver is dropped.
pub async fn start(api: &KubeApi, resource: &Resource, selection: &Selection) -> Result<Watched> {
    let Resource { api_version, plural, namespace } = resource.clone();
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let (group, version) = (group.into(), version.into());
    let kind = ApiResource { group, version, api_version, kind: String::new(), plural: plural.clone() };
    let objects = match namespace {
        Some(namespace) => kube::Api::namespaced_with(api.client.clone(), &namespace, &kind),
        None => kube::Api::all_with(api.client.clone(), &kind),
    };
    let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
    let config = match selection {
        Selection::Labels(labels) => config.labels(labels),
        Selection::Name(name) => config.fields(&format!("metadata.name={name}")),
    };
    let mut events: Events = watcher(objects, config).boxed();
    let mut listed = Objects::new();
    loop {
        match next(&mut events, &plural).await? {
            Event::InitDone => break,
            event => apply(&mut listed, event),
        }
    }
    let (sender, copy) = watch::channel(Ok(listed));
    tokio::spawn(async move {
        while sender.borrow().is_ok() {
            let event = tokio::select! {
                event = next(&mut events, &plural) => event,
                () = sender.closed() => return,
            };
            sender.send_modify(|state| match (event, state) {
                (Ok(Event::Init), state) => *state = Err(ended(&plural)),
                (Ok(event), Ok(objects)) => apply(objects, event),
                (Ok(_), Err(_)) => {}
                (Err(error), state) => *state = Err(error),
            });
        }
    });
    Ok(copy)
}

fn ended(plural: &str) -> KubeError {
    KubeError::new(ErrorKind::Transient, format!("the watch of {plural} ended"))
}

async fn next(events: &mut Events, plural: &str) -> Result<Event<DynamicObject>> {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    events.next().await.ok_or_else(|| ended(plural))?.map_err(|error| match error {
        InitialListFailed(error) => KubeError::of(&format!("list {plural}"), error),
        WatchStartFailed(error) | WatchFailed(error) => KubeError::of(&format!("watch {plural}"), error),
        WatchError(status) => KubeError::refused(&format!("watch {plural}"), status),
        NoResourceVersion => KubeError::permanent(format!("cannot watch {plural}: {error}")),
    })
}

fn apply(objects: &mut Objects, event: Event<DynamicObject>) {
    match event {
        Event::Apply(mut object) | Event::InitApply(mut object) => {
            object.metadata.managed_fields = None;
            let object = serde_json::json!(object);
            objects.insert((namespace(&object).into(), name(&object).into()), object);
        }
        Event::Delete(DynamicObject { metadata, .. }) => {
            objects.remove(&(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()));
        }
        Event::Init | Event::InitDone => {}
    }
}
