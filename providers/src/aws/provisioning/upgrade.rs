//! The `crd` strategy: submits a custom resource, and follows it until its controller has replaced the instances.
//!
//! The resources' names come from the step's key and a count. So a process that takes the step up again finds what was
//! submitted, and how often.

use rollbook_workflows::{
    kinds::instance_group::{
        Concurrency,
        resources::{Names, Standard},
        rules::{UpgradeProgress, UpgradeResource},
    },
    kubernetes::{KubernetesOperation, KubernetesRequest, Selection},
    run::some_of,
};

use super::{
    AwsTask,
    converge::{Fetch, poll_until},
};
use crate::{
    aws::{AwsError, Result, limits},
    kubernetes::{Reply, object::name},
    prelude::*,
};

/// The resources come from a watch, so a look costs the API server nothing.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl AwsTask<'_> {
    pub(super) async fn delegate_upgrade(
        &self,
        standard: &Standard,
        upgrade: &UpgradeResource,
    ) -> Result<()> {
        let series = &self.token("upgrade")[..8];
        let names =
            Vec::from_iter((0..=upgrade.strategy.max_retries).map(|retry| upgrade.name(series, retry + 1)));
        let found = self.upgrades(upgrade).await?;
        let latest = names.iter().rposition(|own| found.iter().any(|it| name(it) == own));
        let outdated: Fetch<Names> = &|| Box::pin(async { Ok(self.find_outdated(standard).await?.1) });
        for (index, own) in names.iter().enumerate().skip(latest.unwrap_or(0)) {
            if latest != Some(index) {
                self.make_room(upgrade).await?;
                if outdated().await?.is_empty() {
                    return Ok(());
                }
                self.call_cluster(KubernetesOperation::Create(upgrade.resource(), upgrade.named(own)))
                    .await?;
            }
            if self.follow(upgrade, own).await? == UpgradeProgress::Succeeded {
                return match poll_until(limits::SETTLING, outdated, Names::is_empty).await? {
                    left if left.is_empty() => Ok(()),
                    left => Err(give_up(
                        upgrade,
                        own,
                        &format!("reports success, but {} are still outdated", some_of(left.iter())),
                    )),
                };
            }
        }
        let last = names.last().map_or("", String::as_str);
        Err(give_up(upgrade, last, &format!("has failed, and was attempt {0} of {0}", names.len())))
    }

    /// Deals with the group's earlier upgrades that are still under way, as `concurrencyPolicy` says.
    async fn make_room(&self, upgrade: &UpgradeResource) -> Result<()> {
        loop {
            let mut active = self.upgrades(upgrade).await?;
            active.retain(|it| upgrade.progress(it).1 == UpgradeProgress::Active);
            let Some(other) = active.first().map(name) else { return Ok(()) };
            match upgrade.strategy.concurrency {
                Concurrency::Allow => return Ok(()),
                Concurrency::Forbid => {}
                Concurrency::Replace => {
                    self.call_cluster(KubernetesOperation::Delete(upgrade.resource(), other.into())).await?;
                }
            }
            self.context.show(&format!("waiting for the earlier {} {other} to end", upgrade.kind()));
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits until the resource with this name has ended.
    async fn follow(&self, upgrade: &UpgradeResource, own: &str) -> Result<UpgradeProgress> {
        loop {
            let (all, kind) = (self.upgrades(upgrade).await?, upgrade.kind());
            let gone = || format!("{kind} {own} was deleted before it ended; a retry submits it again");
            match upgrade.progress(all.iter().find(|it| name(it) == own).ok_or_else(gone)?) {
                (status, UpgradeProgress::Active) => {
                    self.context.show(&format!("waiting for {kind} {own}, whose status is `{status}`"))
                }
                (_, end) => return Ok(end),
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The resources that upgrade this scaling group. The upgrade goes on while the cluster is away, so this waits for it.
    async fn upgrades(&self, upgrade: &UpgradeResource) -> Result<Vec<Value>> {
        let operation = KubernetesOperation::Objects(upgrade.resource(), Selection::Labels(String::new()));
        let site = &self.request.site;
        let request =
            KubernetesRequest { context: site.context.clone(), cluster: site.cluster_uid.clone(), operation };
        let reply = Box::pin(self.context.host.kubernetes.send_patiently(&request)).await;
        let Reply::Objects(_, mut objects) = reply.map_err(|error| error.message)? else {
            return Err("the cluster did not return the list of upgrades".into());
        };
        objects.retain(|it| upgrade.has_scope_of(it));
        Ok(objects)
    }
}

fn give_up(upgrade: &UpgradeResource, name: &str, what: &str) -> AwsError {
    let (resource, kind) = (upgrade.resource(), upgrade.kind());
    let delete =
        format!("kubectl delete {} {name} -n {}", resource.plural, resource.namespace.unwrap_or_default());
    format!("{kind} {name} {what}. To have a retry submit it once more, first run: {delete}").into()
}
