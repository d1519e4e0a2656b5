//! The controller's access to the cluster whose resources it keeps.

use rollbook_workflows::kubernetes::{Resource, Selection};
use tokio::time::Instant;

use super::{
    Kubernetes, RETRY,
    cache::{self, Objects},
    cluster::Cluster,
    error::{KubeError, Result},
};
use crate::{Host, prelude::*};

/// A watch that fails is begun again at growing intervals, up to this one.
const LONGEST_WATCH_PAUSE: Period = Period::seconds(30);

/// A connection that is opened again as needed, and only ever to the cluster that it first reached.
pub struct Connection {
    kubernetes: Kubernetes,
    context: Option<String>,
    uid: String,
}

impl Connection {
    /// Reaches the cluster of this context, or else of the current one or of the pod that this process runs in.
    pub async fn open(host: &Host, context: Option<String>) -> Result<Self> {
        let kubernetes = Kubernetes { variables: host.kubernetes.variables.clone(), ..Kubernetes::default() };
        let uid = kubernetes.connect(&context, None).await?.uid.clone();
        Ok(Self { kubernetes, context, uid })
    }

    /// The UID of the cluster's `kube-system` namespace.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl FnOnce(Arc<Cluster>) -> F,
    ) -> Result<T> {
        self.kubernetes.with_cluster(&self.context, Some(&self.uid), call).await
    }

    /// Reads an object from the API server itself, so that it is never out of date.
    pub async fn get(&self, resource: &Resource, name: &str) -> Result<Option<Value>> {
        self.call(async |cluster| cluster.api.get(resource, name).await).await
    }

    /// Merges `patch` into an object, or into its subresource `part`, and returns the object as it is then.
    pub async fn patch(
        &self,
        resource: &Resource,
        name: &str,
        part: Option<&str>,
        patch: &Value,
    ) -> Result<Value> {
        self.call(async |cluster| cluster.patch(resource, name, part, patch).await).await
    }

    /// Creates an object.
    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<()> {
        self.call(async |cluster| cluster.create(resource, object).await).await
    }

    /// Shows `visit` all the selected objects, at first and after each change, or why they cannot be watched just now.
    pub async fn watch(
        &self,
        resource: &Resource,
        selection: &Selection,
        mut visit: impl FnMut(Result<&Objects, &KubeError>) + Send,
    ) -> ! {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            match self.call(async |cluster| cache::start(&cluster.api, resource, selection).await).await {
                Ok(mut objects) => loop {
                    visit(objects.borrow_and_update().as_ref());
                    if objects.changed().await.is_err() {
                        break;
                    }
                },
                Err(error) => visit(Err(&error)),
            }
            failures = if began.elapsed() > Duration::from(LONGEST_WATCH_PAUSE) { 1 } else { failures + 1 };
            sleep(Retry { max_backoff: LONGEST_WATCH_PAUSE, ..RETRY }.pause(failures).into()).await;
        }
    }
}
