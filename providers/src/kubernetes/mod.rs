//! Carries out what a run asks of a Kubernetes cluster.
//!
//! Every operation is idempotent, and is retried for as long as its error is transient.

mod api;
mod cache;
mod cluster;
mod connection;
mod drain;
pub mod eks;
mod error;
mod kubeconfig;
mod nodes;
pub mod object;
mod pods;

use futures_util::{StreamExt, stream::FuturesUnordered};
use rollbook_workflows::kubernetes::{
    KubernetesOperation::{self, *},
    KubernetesRequest,
};
use tokio::{sync::Mutex, time::Instant};

pub use self::{
    api::resource, cache::Objects as ObjectList, connection::Connection, error::KubeError,
    kubeconfig::is_in_pod,
};
use self::{
    cache::{Caches, ListKey},
    cluster::Cluster,
    drain::DrainProgress,
    error::{ErrorKind, Result},
};
use crate::{capture::Capture, environment::Overrides, prelude::*};

const RETRY: Retry = Retry::endless(Period::millis(100), Period::seconds(2));

/// How long a read is retried. This covers a short outage, and reports a longer one well before the timeout.
const READ_RETRY_LIMIT: Duration = Duration::from_secs(10);

/// The clusters that this process has reached, by context.
#[derive(Default)]
pub struct Kubernetes {
    clusters: std::sync::Mutex<HashMap<Option<String>, Slot>>,
    caches: Arc<Caches>,
    /// Changes to the environment of a kubeconfig's credential plugin.
    pub variables: Overrides,
}

type Slot = Arc<Mutex<Option<Arc<Cluster>>>>;

/// What an operation returns, besides its log lines.
pub enum Reply {
    Nothing,
    Members(Vec<Member>),
    /// The UID of the cluster, and the objects.
    Objects(String, Vec<Value>),
}

impl Kubernetes {
    /// Carries out a request. The reply is not yet masked, and is `Nothing` unless the request succeeded.
    pub async fn send(&self, request: &KubernetesRequest, context: Context<'_>) -> (Report, Reply) {
        let limit = context.request.timeout;
        let (mut log, mut latest) = (Vec::new(), None);
        let show = |cause: &str| context.show(cause);
        let attempts =
            timeout(limit.into(), self.send_with_retry(request, false, &mut log, &mut latest, show));
        let (end, reply) = match context.stop.run_until_cancelled(attempts).await {
            Some(Ok(Ok(reply))) => (End::Done, reply),
            Some(Ok(Err(error))) => (failure(error), Reply::Nothing),
            Some(Err(_)) => (timed_out(&request.operation, limit, latest), Reply::Nothing),
            None => (End::Stopped, Reply::Nothing),
        };
        let mut capture = Capture::new(context.mask, false);
        for line in log.iter().filter(|line| !line.is_empty()) {
            capture.push(format!("{line}\n").as_bytes());
        }
        (end.with(Output { stdout: capture.finish().0, stderr: String::new() }), reply)
    }

    /// Carries out a read, for however long the cluster is out of reach.
    pub async fn send_patiently(&self, request: &KubernetesRequest) -> Result<Reply> {
        self.send_with_retry(request, true, &mut Vec::new(), &mut None, |_| {}).await
    }

    /// Waits until one of these listings may have something new. It makes no call.
    pub async fn await_change(&self, lists: Vec<KubernetesRequest>) {
        let changes = lists.into_iter().map(|KubernetesRequest { context, cluster, operation }| async move {
            if let (Some(cluster), Objects(resource, selection)) = (cluster, operation) {
                self.caches.await_change(&ListKey { cluster, context, resource, selection }).await;
            }
        });
        FuturesUnordered::from_iter(changes).next().await;
    }

    /// `show` is told why the request is to be tried again.
    async fn send_with_retry(
        &self,
        request: &KubernetesRequest,
        is_patient: bool,
        log: &mut Vec<String>,
        latest: &mut Option<KubeError>,
        show: impl Fn(&str),
    ) -> Result<Reply> {
        let (start, mut failures, mut drain) = (Instant::now(), 0, DrainProgress::default());
        loop {
            let error = match self.attempt(request, &mut drain, log).await {
                Err(error) if error.kind != ErrorKind::Permanent => error,
                // An API server that has just started denies calls until it has read the RBAC rules.
                Err(error) if error.code() == Some(403) && latest.as_ref().is_some_and(is_outage) => {
                    *latest = Some(error);
                    sleep(RETRY.max_backoff.into()).await;
                    continue;
                }
                result => return result,
            };
            if !is_patient && !is_change(&request.operation) && start.elapsed() > READ_RETRY_LIMIT {
                return Err(error);
            }
            show(&error.message);
            let asked = latest.insert(error).retry_after();
            failures += 1;
            sleep(asked.max(RETRY.pause(failures).into())).await;
        }
    }

    /// Returns an error message if the request would go to a different cluster than the one that it names.
    pub async fn mismatch(&self, request: &KubernetesRequest) -> Option<String> {
        let recorded = request.cluster.as_deref();
        mismatch(recorded, &*self.connect(&request.context, recorded).await.ok()?)
    }

    /// Drops the connection for this context, so that the next request reads the kubeconfig again.
    pub fn disconnect(&self, context: Option<&str>) {
        lock(&self.clusters).remove(&context.map(str::to_owned));
    }

    fn slot(&self, context: &Option<String>) -> Slot {
        lock(&self.clusters).entry(context.clone()).or_default().clone()
    }

    /// `recorded` is the UID of the cluster that the context should lead to.
    async fn connect(&self, context: &Option<String>, recorded: Option<&str>) -> Result<Arc<Cluster>> {
        let slot = self.slot(context);
        let mut slot = slot.lock().await;
        let cluster = match slot.take() {
            Some(cluster) => cluster,
            None => Arc::new(Cluster::connect(context.clone(), self).await?),
        };
        // A connection to the wrong cluster is not kept, because the user may fix the kubeconfig before the
        // next request.
        *slot = if mismatch(recorded, &cluster).is_none() { Some(cluster.clone()) } else { None };
        Ok(cluster)
    }

    async fn attempt(
        &self,
        request: &KubernetesRequest,
        drain: &mut DrainProgress,
        log: &mut Vec<String>,
    ) -> Result<Reply> {
        let call =
            |cluster: Arc<Cluster>| async move { operate(&cluster, &request.operation, drain, log).await };
        self.with_cluster(&request.context, request.cluster.as_deref(), call).await
    }

    /// Makes a call to the cluster of this context, unless that is another than the one with the UID `recorded`.
    async fn with_cluster<T, F: Future<Output = Result<T>>>(
        &self,
        context: &Option<String>,
        recorded: Option<&str>,
        call: impl FnOnce(Arc<Cluster>) -> F,
    ) -> Result<T> {
        let cluster = self.connect(context, recorded).await?;
        if let Some(error) = mismatch(recorded, &cluster) {
            return Err(KubeError::permanent(error));
        }
        let result = call(cluster.clone()).await;
        // Reconnect next time: the credentials may have been renewed, or another cluster may answer at this
        // address.
        if result.as_ref().is_err_and(|error| is_outage(error) || error.code() == Some(401)) {
            self.slot(context).lock().await.take_if(|held| Arc::ptr_eq(held, &cluster));
        }
        result
    }
}

fn mismatch(recorded: Option<&str>, Cluster { uid, .. }: &Cluster) -> Option<String> {
    let recorded = recorded.filter(|recorded| recorded != uid)?;
    Some(format!(
        "the kubeconfig leads to another cluster: its kube-system has the UID {uid}, but this run expects \
         {recorded}"
    ))
}

async fn operate(
    cluster: &Cluster,
    operation: &KubernetesOperation,
    drain: &mut DrainProgress,
    log: &mut Vec<String>,
) -> Result<Reply> {
    match operation {
        Nodes(selector) => return nodes::list(cluster, selector).await.map(Reply::Members),
        Objects(resource, selection) => {
            let objects =
                cluster.watched(resource, selection.clone(), |all| all.values().cloned().collect()).await?;
            return Ok(Reply::Objects(cluster.uid.clone(), objects));
        }
        Get(resource, name) => {
            let object = cluster.api.get(resource, name).await?;
            return Ok(Reply::Objects(cluster.uid.clone(), Vec::from_iter(object)));
        }
        MapRole(claim) => eks::map_role(cluster, claim).await?,
        InService { node, owner } => nodes::in_service(cluster, node, Some(owner)).await?,
        Ready(node) => nodes::in_service(cluster, node, None).await?,
        Replaced { node, selector, known, wanted } => {
            nodes::replaced(cluster, node, selector, known, *wanted).await?;
        }
        Cordon { node, owner, may_be_absent } => {
            log.push(nodes::cordon(cluster, node, owner, *may_be_absent).await?)
        }
        Uncordon { node, is_doomed: true, .. } => {
            log.push(format!("node {} stays cordoned, because its instance is terminated", node.name))
        }
        Uncordon { node, owner, .. } => log.push(nodes::uncordon(cluster, node, owner).await?),
        Identify(node) => log.extend(nodes::successor(cluster, node).await?),
        Drain(node, policy) => drain::round(cluster, node, policy, drain, log).await?,
        Blockers(names, policy) => log.extend(drain::blockers(cluster, names, policy).await?),
        Patch { resource, name, subresource, patch } => {
            cluster.patch(resource, name, *subresource, patch).await?;
        }
        Apply(resource, object) => cluster.apply(resource, object::name(object), object).await?,
        Create(resource, object) => match cluster.create(resource, object).await {
            Err(error) if error.code() == Some(409) => {}
            result => result?,
        },
        Delete(resource, name) => cluster.delete(resource, name).await?,
    }
    Ok(Reply::Nothing)
}

fn is_change(operation: &KubernetesOperation) -> bool {
    !matches!(
        operation,
        Nodes(_)
            | Get(..)
            | Objects(..)
            | InService { .. }
            | Ready(_)
            | Identify(_)
            | Replaced { .. }
            | Blockers(..)
    )
}

fn is_outage(error: &KubeError) -> bool {
    error.kind == ErrorKind::NoResponse
}

fn failure(error: KubeError) -> End {
    End::Failed { code: error.code().map(i32::from), error: error.message }
}

fn timed_out(operation: &KubernetesOperation, limit: Period, latest: Option<KubeError>) -> End {
    let latest =
        latest.unwrap_or_else(|| KubeError::new(ErrorKind::NoResponse, "no answer from the cluster"));
    if let Drain(node, _) = operation {
        return End::failed(format!("node {} is not empty after {limit}: {}", node.name, latest.message));
    }
    let message = format!("timed out after {limit}: {}", latest.message);
    if is_outage(&latest) { End::unanswered(message) } else { failure(KubeError { message, ..latest }) }
}
