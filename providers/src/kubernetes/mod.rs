//! Carries out what a run asks of a Kubernetes cluster.
//!
//! An operation is an attempt that is safe to repeat, and is repeated for as long as its fault may pass.

mod api;
mod cache;
mod cluster;
mod drain;
pub mod eks;
mod fault;
mod nodes;
mod object;
mod pods;

use std::{collections::HashMap, sync::Arc, time::Duration};

use rollbook_engine::{Period, Retry};
use rollbook_workflows::{
    effect::Output,
    kubernetes::{KubernetesOperation, KubernetesRequest},
    members::Member,
};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    cache::Caches,
    cluster::Cluster,
    fault::{Answer, Fault, Kind},
};
use crate::{
    capture::Capture,
    environment::Overrides,
    mask::Mask,
    report::{End, Report},
};

const RETRY: Retry = Retry::endless(Period::millis(100), Period::seconds(2));

/// A read rides out a short outage, and reports a longer one well before its timeout.
const READ_PATIENCE: Duration = Duration::from_secs(10);

/// The clusters that this process has reached, by context.
#[derive(Default)]
pub struct Kubernetes {
    clusters: std::sync::Mutex<HashMap<Option<String>, Slot>>,
    caches: Arc<Caches>,
    variables: Overrides,
}

type Slot = Arc<Mutex<Option<Arc<Cluster>>>>;

/// What an operation gives, besides what it prints.
pub enum Reply {
    Nothing,
    Members(Vec<Member>),
    /// With the UID of their cluster.
    Objects(String, Vec<Value>),
}

impl Kubernetes {
    /// Changes the environment of a kubeconfig's credential plugin.
    pub fn set_variable(&mut self, name: &'static str, value: Option<String>) {
        self.variables.0.push((name, value));
    }

    /// The reply is not yet masked, and is `Nothing` unless the report is of a success.
    pub async fn send(
        &self,
        request: &KubernetesRequest,
        limit: Period,
        mask: &Mask,
        stop: &CancellationToken,
    ) -> (Report, Reply) {
        let (mut log, mut last) = (Vec::new(), None);
        let attempts = timeout(limit.into(), self.persist(request, &mut log, &mut last));
        let (end, reply) = match stop.run_until_cancelled(attempts).await {
            Some(Ok(Ok(reply))) => (End::Done, reply),
            Some(Ok(Err(fault))) => (failure(fault), Reply::Nothing),
            Some(Err(_)) => (overdue(&request.operation, limit, last), Reply::Nothing),
            None => (End::Stopped, Reply::Nothing),
        };
        let mut capture = Capture::new(mask, false);
        for line in log.iter().filter(|line| !line.is_empty()) {
            capture.push(format!("{line}\n").as_bytes());
        }
        (end.with(Output { stdout: capture.finish().0, stderr: String::new() }), reply)
    }

    async fn persist(
        &self,
        request: &KubernetesRequest,
        log: &mut Vec<String>,
        last: &mut Option<Fault>,
    ) -> Answer<Reply> {
        let (start, mut failures) = (Instant::now(), 0);
        loop {
            let fault = match self.attempt(request, log).await {
                Err(fault) if fault.kind != Kind::Final => fault,
                // An API server that has just started denies calls until it has read the RBAC rules.
                Err(fault) if fault.code() == Some(403) && last.as_ref().is_some_and(is_outage) => {
                    *last = Some(fault);
                    sleep(RETRY.max_backoff.into()).await;
                    continue;
                }
                answer => return answer,
            };
            if !is_change(&request.operation) && start.elapsed() > READ_PATIENCE {
                return Err(fault);
            }
            let asked = last.insert(fault).retry_after();
            failures += 1;
            sleep(asked.max(RETRY.pause(failures).into())).await;
        }
    }

    /// Says so if the request would go to another cluster than the one that it names.
    pub async fn mismatch(&self, request: &KubernetesRequest) -> Option<String> {
        mismatch(request, &*self.connect(request).await.ok()?)
    }

    /// Has the next request for this context read the kubeconfig again.
    pub fn disconnect(&self, context: Option<&str>) {
        cache::lock(&self.clusters).remove(&context.map(str::to_owned));
    }

    fn slot(&self, request: &KubernetesRequest) -> Slot {
        cache::lock(&self.clusters).entry(request.context.clone()).or_default().clone()
    }

    async fn connect(&self, request: &KubernetesRequest) -> Answer<Arc<Cluster>> {
        let slot = self.slot(request);
        let mut slot = slot.lock().await;
        let cluster = match slot.take() {
            Some(cluster) => cluster,
            None => Arc::new(
                Cluster::connect(request.context.clone(), self.caches.clone(), &self.variables).await?,
            ),
        };
        // A kubeconfig that leads astray may be put right before the next request.
        *slot = mismatch(request, &cluster).is_none().then(|| cluster.clone());
        Ok(cluster)
    }

    async fn attempt(&self, request: &KubernetesRequest, log: &mut Vec<String>) -> Answer<Reply> {
        let cluster = self.connect(request).await?;
        if let Some(error) = mismatch(request, &cluster) {
            return Err(Fault::last(error));
        }
        let answer = operate(&cluster, &request.operation, log).await;
        // The credentials may have been renewed, and whatever answers next may be another cluster.
        if answer.as_ref().is_err_and(|fault| is_outage(fault) || fault.code() == Some(401)) {
            self.slot(request).lock().await.take_if(|held| Arc::ptr_eq(held, &cluster));
        }
        answer
    }
}

fn mismatch(request: &KubernetesRequest, Cluster { uid, .. }: &Cluster) -> Option<String> {
    let recorded = request.cluster.as_ref().filter(|recorded| *recorded != uid)?;
    Some(format!("the kubeconfig leads to another cluster: its kube-system is {uid}, and not {recorded}"))
}

async fn operate(cluster: &Cluster, operation: &KubernetesOperation, log: &mut Vec<String>) -> Answer<Reply> {
    match operation {
        KubernetesOperation::Nodes(selector) => {
            return nodes::list(cluster, selector).await.map(Reply::Members);
        }
        KubernetesOperation::Objects { resource, selector } => {
            let objects = cluster.watched(resource, selector, |all| all.values().cloned().collect()).await?;
            return Ok(Reply::Objects(cluster.uid.clone(), objects));
        }
        KubernetesOperation::Get(resource, name) => {
            return Ok(Reply::Objects(
                cluster.uid.clone(),
                Vec::from_iter(cluster.api.get(resource, name).await?),
            ));
        }
        KubernetesOperation::MapRole(claim) => eks::map_role(cluster, claim).await?,
        KubernetesOperation::InService { node, owner } => {
            nodes::in_service(cluster, node, Some(owner)).await?
        }
        KubernetesOperation::Ready(node) => nodes::in_service(cluster, node, None).await?,
        KubernetesOperation::Replaced { node, selector, known, wanted } => {
            nodes::replaced(cluster, node, selector, known, *wanted).await?;
        }
        KubernetesOperation::Cordon { node, owner, may_be_absent } => {
            log.push(nodes::cordon(cluster, node, owner, *may_be_absent).await?)
        }
        KubernetesOperation::Uncordon { node, is_doomed: true, .. } => {
            log.push(format!("node {} stays cordoned, because its instance is terminated", node.name))
        }
        KubernetesOperation::Uncordon { node, owner, .. } => {
            log.push(nodes::uncordon(cluster, node, owner).await?)
        }
        KubernetesOperation::Drain(node, policy) => drain::round(cluster, node, policy, log).await?,
        KubernetesOperation::Blockers(names, policy) => {
            log.extend(drain::blockers(cluster, names, policy).await?)
        }
        KubernetesOperation::Patch { resource, name, subresource, patch } => {
            cluster.patch(resource, name, *subresource, patch).await?;
        }
        KubernetesOperation::Apply(resource, object) => {
            let name = object::name(object);
            cluster.write(resource, name, cluster.api.apply(resource, name, object)).await?;
        }
        KubernetesOperation::Delete(resource, name) => {
            cluster.write(resource, name, cluster.api.delete(resource, name)).await?;
        }
    }
    Ok(Reply::Nothing)
}

fn is_change(operation: &KubernetesOperation) -> bool {
    use KubernetesOperation::{Blockers, Get, InService, Nodes, Objects, Ready, Replaced};
    !matches!(
        operation,
        Nodes(_) | Get(..) | Objects { .. } | InService { .. } | Ready(_) | Replaced { .. } | Blockers(..)
    )
}

fn is_outage(fault: &Fault) -> bool {
    fault.kind == Kind::Unanswered
}

fn failure(fault: Fault) -> End {
    End::Failed { code: fault.code().map(i32::from), error: fault.error }
}

fn overdue(operation: &KubernetesOperation, limit: Period, last: Option<Fault>) -> End {
    let last = last.unwrap_or_else(|| Fault::new(Kind::Unanswered, "no answer from the cluster"));
    if let KubernetesOperation::Drain(node, _) = operation {
        return End::failed(format!("node {} is not empty after {limit}: {}", node.name, last.error));
    }
    let error = format!("timed out after {limit}: {}", last.error);
    if is_outage(&last) { End::unanswered(error) } else { failure(Fault { error, ..last }) }
}
