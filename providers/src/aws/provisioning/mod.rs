//! Carries out what a provisioning run asks of AWS.
//!
//! Each change reads before it writes, and touches only resources that have the group's tags. Reads may lag
//! behind writes. So an idempotent write is sent even if a read suggests that it is not needed, and a
//! creation ends only once a read shows the resource.

mod access;
mod converge;
mod convert;
mod discovery;
mod eks;
mod group;
mod iam;
mod instances;
mod template;
mod upgrade;

use rollbook_workflows::{
    kinds::instance_group::resources::{AwsOperation, AwsRequest, ResourceChange, Shift, Site},
    kubernetes::{KubernetesOperation, KubernetesRequest},
};
use sha2::{Digest, Sha256};

use super::{AwsError, Client, Result};
use crate::{kubernetes::Reply, prelude::*};

pub use self::instances::Snapshots;

/// One provisioning request, with the client for its account.
pub struct AwsTask<'a> {
    pub aws: Client,
    pub request: &'a AwsRequest,
    pub context: Context<'a>,
}

impl AwsTask<'_> {
    pub async fn send(&self) -> Report {
        match self.context.on_aws(self.operate()).await {
            Err(_) if self.context.stop.is_cancelled() => End::Stopped.into(),
            Ok(report) | Err(report) => report,
        }
    }

    async fn operate(&self) -> Result<Report> {
        match &self.request.operation {
            AwsOperation::Survey(def) => {
                let stdout = json!(Box::pin(self.discover(def)).await?).to_string();
                return Ok(End::Done.with(Output { stdout, ..Output::default() }));
            }
            AwsOperation::Instances(standard) => {
                let (capacity, outdated) = self.find_outdated(standard).await?;
                return Ok(listed(&capacity.members(&outdated)));
            }
            AwsOperation::Surplus(group, size) => return Ok(listed(&self.surplus(group, *size).await?)),
            AwsOperation::NodeCount(group) => {
                let stdout = self.node_count(group).await?.to_string();
                return Ok(End::Done.with(Output { stdout, ..Output::default() }));
            }
            AwsOperation::Room(standard, budget) => {
                self.check_launch(standard).await?;
                let (capacity, outdated) = self.find_outdated(standard).await?;
                capacity.has_room(&outdated, *budget)?;
            }
            AwsOperation::Health(group) => {
                self.snapshot(group).await?.health(self.instance()?, self.request.replacement.as_ref())?;
            }
            AwsOperation::Ready(group) => self.readiness(group).await?.is_ready()?,
            AwsOperation::HealthOrGone(group) => {
                self.snapshot(group)
                    .await?
                    .health_or_gone(self.instance()?, self.request.replacement.is_some())?;
            }
            AwsOperation::Terminate(group) => self.terminate(group, self.instance()?, None).await?,
            AwsOperation::Remove(group, size) => {
                self.terminate(group, self.instance()?, Some(*size)).await?;
                self.resize(group, None, *size).await?;
            }
            AwsOperation::Delegate(standard, upgrade) => {
                Box::pin(self.delegate_upgrade(standard, upgrade)).await?
            }
            AwsOperation::Fits(group, size) => self.check_fits(group, *size).await?,
            AwsOperation::Active(kind, name) => self.active(*kind, name).await?,
            AwsOperation::Change(name, change) => {
                if let Some(output) = Box::pin(self.spare_if_in_use(name, change)).await? {
                    return Ok(End::Done.with(output));
                }
                if let Some(output) = Box::pin(self.update_if_too_large(name, change)).await? {
                    return Ok(End::Done.with(output));
                }
                match (Box::pin(self.change(name, change)).await, &**change) {
                    // Failing to delete old template versions does no harm, and the next run tries again.
                    (Err(error), ResourceChange::Retention { .. }) => {
                        let stderr = self.context.mask.text(&format!(
                            "old launch template versions were not deleted: {}\n",
                            error.message
                        ));
                        return Ok(End::Done.with(Output { stderr, ..Output::default() }));
                    }
                    (result, _) => result?,
                }
            }
        }
        Ok(End::Done.into())
    }

    async fn change(&self, name: &str, change: &ResourceChange) -> Result<()> {
        match change {
            ResourceChange::Role(shift) => self.change_role(name, shift.to.as_deref()).await,
            ResourceChange::Policies(shift) => self.change_policies(name, shift).await,
            ResourceChange::Profile(shift) => self.change_profile(name, shift.to.as_ref()).await,
            ResourceChange::Template(shift) => self.change_template(name, shift).await,
            ResourceChange::Retention { keep, former } => self.retain_versions(name, *keep, *former).await,
            ResourceChange::Group(shift) => self.change_group(name, shift).await,
            ResourceChange::Processes(shift) => self.change_processes(name, shift).await,
            ResourceChange::Metrics(shift) => self.change_metrics(name, shift).await,
            ResourceChange::Hooks(shift) => self.change_hooks(name, shift).await,
            ResourceChange::WarmPool(shift) => self.change_warm_pool(name, shift).await,
            ResourceChange::Managed(kind, shift) => self.change_managed(*kind, name, shift).await,
            ResourceChange::Release(release) => self.change_release(name, release).await,
            ResourceChange::Sizes(shift) => self.resize(name, Some(shift.to.0), shift.to.1).await,
            ResourceChange::Ownership(kind, shift) => self.change_ownership(*kind, name, shift.to).await,
            ResourceChange::Mapping(shift) => self.map_role(name, shift.to.clone(), false).await,
            ResourceChange::AccessEntry(Shift { to: Some(kind), .. }) => {
                self.claim_access_entry(name, kind).await
            }
            ResourceChange::AccessEntry(_) => self.give_up_access_entry(name, false).await,
        }
    }

    fn instance(&self) -> Result<&str> {
        self.request.instance.as_deref().ok_or_else(|| AwsError::failed("this needs an instance"))
    }

    /// A client token for this step. EC2 takes at most 64 characters, and EKS at least 33.
    fn token(&self, purpose: &str) -> String {
        let digest = Sha256::digest(format!("{} {purpose}", self.request.key));
        data_encoding::HEXLOWER.encode(&digest)
    }

    async fn call_cluster(&self, operation: KubernetesOperation) -> Result<Reply> {
        self.call_cluster_at(&self.request.site, operation).await
    }

    async fn call_cluster_at(&self, site: &Site, operation: KubernetesOperation) -> Result<Reply> {
        let request =
            KubernetesRequest { context: site.context.clone(), cluster: site.cluster_uid.clone(), operation };
        let (report, reply) = Box::pin(self.context.host.kubernetes.send(&request, self.context)).await;
        match report.end {
            End::Done => Ok(reply),
            End::Failed { error, .. }
            | End::Unknown { reason: error, .. }
            | End::Disconnected { cause: error, .. } => Err(AwsError::failed(error)),
            End::NotStarted | End::Stopped => Err("it was stopped".into()),
        }
    }
}

fn listed(members: &Value) -> Report {
    Report { listing: members.to_string().into(), ..End::Done.into() }
}
