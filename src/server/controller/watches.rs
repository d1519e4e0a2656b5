//! Wakes workers. A watch is only a signal: a worker reads what it needs from the API server itself, so a watch that
//! lags or lacks something can delay a pass, and never mislead one.

use std::collections::BTreeMap;

use rollbook_providers::{KubeError, ObjectList};
use rollbook_workflows::kubernetes::{Resource, Selection};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Controller, Key, Kind, text, worker::Worker};
use crate::{limits::CONTROLLER_RETRY, prelude::*, server::lock};

impl Controller {
    pub(super) fn start_watches(self: &Arc<Self>) {
        for &kind in &self.options.watch {
            let resource =
                kind.resource(self.options.namespace.as_deref().filter(|_| kind.names().is_namespaced));
            self.watch(resource, Selection::Labels(String::new()), move |controller, namespace, name| {
                controller.wake(Key { kind, namespace: namespace.into(), name: name.into() });
            });
            kind.watch_supports(self);
        }
    }

    /// Calls `changed` with the namespace and the name of each object that appears, goes, or changes in more than its
    /// status.
    pub(super) fn watch(
        self: &Arc<Self>,
        resource: Resource,
        selection: Selection,
        changed: impl Fn(&Arc<Self>, &str, &str) + Send + Sync + 'static,
    ) {
        let controller = self.clone();
        self.spawn(async move {
            let (mut known, mut is_failing) = (BTreeMap::<(String, String), Seen>::new(), false);
            let visit = |objects: Result<&ObjectList, &KubeError>| {
                let was_failing = std::mem::replace(&mut is_failing, objects.is_err());
                let objects = match objects {
                    Ok(objects) => objects,
                    Err(_) if was_failing => return,
                    Err(error) if error.code() == Some(404) => {
                        return tracing::warn!(
                            "{error}; still trying. If the cluster lacks its CustomResourceDefinition, \
                             `rollbook manifests --only-crds` prints that"
                        );
                    }
                    Err(error) => return tracing::warn!("{error}; still trying"),
                };
                for ((namespace, name), _) in known.extract_if(.., |key, _| !objects.contains_key(key)) {
                    changed(&controller, &namespace, &name);
                }
                for (key, object) in objects {
                    if known
                        .get(key)
                        .is_some_and(|seen| seen.version == text(&object["metadata"]["resourceVersion"]))
                    {
                        continue;
                    }
                    let seen = Seen::of(object);
                    if known.get(key).is_none_or(|earlier| earlier.content != seen.content) {
                        changed(&controller, &key.0, &key.1);
                    }
                    known.insert(key.clone(), seen);
                }
            };
            controller.cluster.watch(&resource, &selection, visit).await
        });
    }

    /// Has the resource's worker make a pass, and starts one if it has none.
    fn wake(self: &Arc<Self>, key: Key) {
        let mut workers = lock(&self.workers);
        let worker = workers.entry(key).or_insert_with_key(|key| {
            let (sender, wakes) = mpsc::channel(1);
            self.spawn(Worker::new(self.clone(), key.clone()).run(wakes));
            sender
        });
        // A full channel means that a pass is due already.
        _ = worker.try_send(());
    }

    /// Wakes the workers of one kind, in one namespace or in all.
    pub(super) fn wake_all(&self, kind: Kind, namespace: Option<&str>) {
        let is_meant =
            |key: &Key| key.kind == kind && namespace.is_none_or(|namespace| namespace == key.namespace);
        lock(&self.workers)
            .iter()
            .filter(|(key, _)| is_meant(key))
            .for_each(|(_, worker)| _ = worker.try_send(()));
    }

    /// Wakes each resource that the store has a run for, since no watch tells of one that went while the server was down.
    pub(super) async fn wake_recorded(self: &Arc<Self>) {
        for failures in 1.. {
            match self.recorded().await {
                Ok(keys) => return keys.into_iter().for_each(|key| self.wake(key)),
                Err(_) => tokio::time::sleep(CONTROLLER_RETRY.pause(failures).into()).await,
            }
        }
    }
}

/// An object as a watch last showed it.
struct Seen {
    version: String,
    /// All that a pass could act on. A custom resource's `generation` stands for its `spec`.
    content: Value,
}

impl Seen {
    fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let fields = ["uid", "generation", "annotations", "finalizers", "deletionTimestamp"]
            .map(|name| &metadata[name]);
        Self { version: text(&metadata["resourceVersion"]).into(), content: json!([fields, object["data"]]) }
    }
}
