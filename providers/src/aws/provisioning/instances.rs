//! The instances of a scaling group, with their nodes.

use rollbook_workflows::{
    kinds::instance_group::resources::{
        AwsOperation::{Delegate, Instances, Room},
        Capacity, LAUNCH, Names, ScalingInstance, Standard, launch,
    },
    kubernetes::{KubernetesOperation, NodeRef},
    run::some_of,
};
use tokio::{sync::Mutex, time::Instant};

use super::{
    AwsTask,
    converge::{Fetch, Observed, OnError::*, Pattern::*, poll_until},
    convert::{column, number, optional, tags_at},
};
use crate::{
    aws::{ApiCall, Delivery, Result, Service, Xml, limits},
    kubernetes::Reply,
    prelude::*,
};

/// Caches the latest read of each run's scaling groups, so that polling all their instances costs one call.
#[derive(Default)]
pub struct Snapshots(std::sync::Mutex<HashMap<(String, String), Slot>>);

type Slot = Arc<Mutex<Option<(Instant, Arc<Capacity>)>>>;

fn is_fresh(snapshot: &Option<(Instant, Arc<Capacity>)>) -> bool {
    snapshot.as_ref().is_some_and(|(taken, _)| taken.elapsed() < limits::SNAPSHOT_AGE)
}

/// The instances that count towards the desired capacity: not those that are leaving, warm or on standby.
pub fn members(group: &Xml) -> Vec<&Xml> {
    group.items("Instances").filter(|instance| counts(instance.text("LifecycleState"))).collect()
}

fn counts(lifecycle_state: &str) -> bool {
    lifecycle_state == "InService" || lifecycle_state.starts_with("Pending")
}

/// What has become of an instance that is to be terminated.
#[derive(PartialEq, Eq)]
enum Standing {
    Member,
    /// Terminated, or on its way there.
    Ending,
    /// Not terminated, although it was detached or put on standby.
    SetAside,
}

/// What Auto Scaling says that an instance was launched from.
pub fn reported_launch(instance: &Xml) -> String {
    optional(instance, "LaunchConfigurationName").unwrap_or_else(|| {
        launch(instance.text("LaunchTemplate/LaunchTemplateId"), instance.text("LaunchTemplate/Version"))
    })
}

/// How a scaling group names its launch template, if it has one.
pub fn template_of(group: &Xml) -> Option<&Xml> {
    let mixed = group.get("MixedInstancesPolicy/LaunchTemplate/LaunchTemplateSpecification");
    mixed.or(group.get("LaunchTemplate")).filter(|it| !it.children.is_empty())
}

/// Where an instance came from.
pub struct Origin {
    /// What it was launched from.
    pub launch: String,
    /// Its subnet, which is empty until EC2 lists the instance.
    pub subnet: String,
}

impl AwsTask<'_> {
    /// The origin of each instance. EC2's own tags take precedence once EC2 lists the instance.
    pub(super) async fn origins(&self, group: &str, members: Vec<&Xml>) -> Result<BTreeMap<String, Origin>> {
        let reported = |it: &Xml| Origin { launch: reported_launch(it), subnet: String::new() };
        let mut origins: BTreeMap<_, _> =
            members.into_iter().map(|it| (it.text("InstanceId").to_owned(), reported(it))).collect();
        let input = json!({"Filter": [{"Name": "tag:aws:autoscaling:groupName", "Value": [group]}], "MaxResults": limits::INSTANCES_PER_PAGE});
        for instance in &self.aws.instances(input).await? {
            let Some(origin) = origins.get_mut(instance.text("instanceId")) else { continue };
            origin.subnet = instance.text("subnetId").into();
            let tags = tags_at(instance, "tagSet");
            if let Some(id) = tags.get("aws:ec2launchtemplate:id")
                && let Some(version) = tags.get("aws:ec2launchtemplate:version")
            {
                origin.launch = launch(id, version);
            }
        }
        Ok(origins)
    }

    /// Fails unless the group launches what its outdated instances are to be replaced with.
    pub(super) async fn check_launch(&self, Standard { group, template }: &Standard) -> Result<()> {
        let Some((name, mark)) = template else { return Ok(()) };
        let current = self.template(name).await?.map(|seen| seen.state.launches(mark)).unwrap_or_default();
        let present = self.present_launch(&self.own_group(group).await?).await?;
        if present.is_some_and(|launch| current.contains(&launch)) {
            return Ok(());
        }
        Err(format!("scaling group {group} does not launch the wanted version of launch template {name}")
            .into())
    }

    /// The listing in which the instances above `size` are to go.
    pub(super) async fn surplus(&self, group: &str, size: usize) -> Result<Value> {
        let (mut capacity, outdated) =
            self.find_outdated(&Standard { group: group.into(), template: None }).await?;
        // Auto Scaling ends the rest of a group that is emptied, so those that never joined need not be taken in turn.
        capacity.instances.retain(|instance| size > 0 || self.may_have_node(instance));
        Ok(capacity.surplus(&outdated, size))
    }

    fn may_have_node(&self, instance: &ScalingInstance) -> bool {
        instance.node.is_some() || self.request.site.cluster_uid.is_none()
    }

    pub(super) async fn node_count(&self, group: &str) -> Result<usize> {
        let Some(group) = self.group_to_set(group, true).await? else { return Ok(0) };
        Ok(self.capacity(&group, None).await?.instances.iter().filter(|it| self.may_have_node(it)).count())
    }

    /// If a largest size of `most` would have Auto Scaling end instances that may have pods, returns the lowest size that
    /// would not, and those instances.
    pub(super) async fn excess(&self, name: &str, most: u32) -> Result<Option<(u32, Names)>> {
        let group = self.own_group(name).await?;
        let capacity = self.capacity(&group, None).await?;
        let is_over = capacity.exceeds(most as usize);
        let in_service = capacity.instances.iter().filter(|it| is_over && self.may_have_node(it));
        let on_standby =
            group.items("Instances").filter(|it| most == 0 && it.text("LifecycleState") == "Standby");
        let ids: Names = in_service.map(|it| it.id.clone()).chain(column(on_standby, "InstanceId")).collect();
        let size = capacity.size().max(capacity.desired).min(number(&group, "MaxSize")?) as u32;
        Ok((!ids.is_empty()).then_some((size.max(most), ids)))
    }

    pub(super) async fn check_fits(&self, name: &str, most: u32) -> Result<()> {
        let excess: Fetch<_> = &|| Box::pin(self.excess(name, most));
        let Some((_, ids)) = poll_until(limits::SETTLING, excess, Option::is_none).await? else {
            return Ok(());
        };
        Err(format!(
            "scaling group {name} has more than {most} instances, and these may still have pods: {}. They \
             were skipped, were launched later, or are on standby. Clear what blocks their drain, cancel \
             this run, and start a new one with the same command",
            some_of(ids.iter())
        )
        .into())
    }

    /// Why the group's last launch failed, if it did. Faults of quota, capacity or keys show nowhere else.
    async fn launch_error(&self, group: &str) -> Option<String> {
        let input = json!({"AutoScalingGroupName": group, "MaxRecords": limits::ACTIVITIES});
        let reply = match self
            .aws
            .query(&ApiCall::read(Service::AutoScaling, "DescribeScalingActivities", input))
            .await
        {
            Ok(reply) => reply,
            Err(error) => return Some(format!("its activities cannot be read: {}", error.message)),
        };
        // The newest comes first.
        let last = reply.items("Activities").find(|it| it.text("Description").starts_with("Launching"))?;
        let has_failed = matches!(last.text("StatusCode"), "Failed" | "Cancelled");
        has_failed.then(|| format!("its last launch failed: {}", last.text("StatusMessage")))
    }

    /// The group's capacity, and the ids of its outdated instances.
    pub(super) async fn find_outdated(&self, standard: &Standard) -> Result<(Capacity, Names)> {
        let group = self.own_group(&standard.group).await?;
        let current = match &standard.template {
            Some((name, mark)) => self.template(name).await?.map(|seen| seen.state.launches(mark)),
            None => self.present_launch(&group).await?.map(|launch| [launch].into()),
        };
        // Without a current version every instance would count as outdated, and so would each replacement.
        let current: Names = current.unwrap_or_default();
        if current.is_empty()
            && !self.request.is_planning
            && matches!(self.request.operation, Instances(_) | Room(..) | Delegate(..))
        {
            return Err(format!("the launch template version for {} is not there", standard.group).into());
        }
        let origins = self.origins(&standard.group, members(&group)).await?;
        let outdated = origins.into_iter().filter(|(_, it)| !current.contains(&it.launch)).map(|(id, _)| id);
        Ok((self.capacity(&group, Some(&self.request.run)).await?, outdated.collect()))
    }

    async fn present_launch(&self, group: &Xml) -> Result<Option<String>> {
        let Some(given) = template_of(group) else {
            return Ok(optional(group, "LaunchConfigurationName"));
        };
        let Some(Observed { state: found, .. }) = self.template(given.text("LaunchTemplateName")).await?
        else {
            return Ok(None);
        };
        let version = match (given.text("Version"), found.default.numbers) {
            ("$Latest", Some((_, latest))) => latest.to_string(),
            ("$Default" | "", Some((default, _))) => default.to_string(),
            (number, _) => number.to_owned(),
        };
        Ok(Some(launch(&found.id, &version)))
    }

    /// Reads the state of each instance and its node. A cordon by `run` does not count against a node. If
    /// `run` is `None`, no cordon does.
    async fn capacity(&self, group: &Xml, run: Option<&str>) -> Result<Capacity> {
        let nodes = if self.request.site.cluster_uid.is_some() { Some(self.nodes().await?) } else { None };
        let mut instances = Vec::new();
        for instance in members(group) {
            let [id, state, health] =
                ["InstanceId", "LifecycleState", "HealthStatus"].map(|it| instance.text(it));
            let node = nodes.as_ref().and_then(|nodes| nodes.get(id)).cloned();
            let flaw = match &node {
                _ if state != "InService" => Some(format!("{id} is {state}")),
                _ if !health.eq_ignore_ascii_case("healthy") => Some(format!("{id} is {health}")),
                None => nodes.as_ref().map(|_| format!("{id} has no node")),
                Some(node) => {
                    let node = NodeRef { name: node.id.clone(), uid: node.text("uid").map(Into::into) };
                    let poll = match run {
                        Some(run) => KubernetesOperation::InService { node, owner: run.into() },
                        None => KubernetesOperation::Ready(node),
                    };
                    self.call_cluster(poll).await.err().map(|error| error.message)
                }
            };
            let weight = number(instance, "WeightedCapacity").unwrap_or(1);
            let zone = instance.text("AvailabilityZone").into();
            instances.push(ScalingInstance { id: id.into(), weight, zone, node, flaw });
        }
        let is_launch_suspended = column(group.items("SuspendedProcesses"), "ProcessName").contains(LAUNCH);
        let desired = number(group, "DesiredCapacity")?;
        let mut capacity = Capacity { desired, instances, launch_error: None, is_launch_suspended };
        if capacity.size() < capacity.desired {
            capacity.launch_error = self.launch_error(group.text("AutoScalingGroupName")).await;
        }
        Ok(capacity)
    }

    /// The cluster's nodes, by the ids of their instances.
    async fn nodes(&self) -> Result<HashMap<String, Member>> {
        let Reply::Members(nodes) = self.call_cluster(KubernetesOperation::Nodes(String::new())).await?
        else {
            return Err("the cluster gave no list of nodes".into());
        };
        let instance_of = |node: &Member| Some(node.text("provider_id")?.rsplit('/').next()?.to_owned());
        Ok(nodes.into_iter().filter_map(|node| Some((instance_of(&node)?, node))).collect())
    }

    pub(super) async fn readiness(&self, group: &str) -> Result<Capacity> {
        self.capacity(&self.own_group(group).await?, None).await
    }

    fn slot(&self, group: &str) -> Slot {
        let mut slots = lock(&self.context.host.snapshots.0);
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|it| is_fresh(&it)));
        slots.entry((self.request.run.clone(), group.into())).or_default().clone()
    }

    pub(super) async fn snapshot(&self, group: &str) -> Result<Arc<Capacity>> {
        let slot = self.slot(group);
        let mut snapshot = slot.lock().await;
        if let Some((_, capacity)) = &*snapshot
            && is_fresh(&snapshot)
        {
            return Ok(capacity.clone());
        }
        let capacity = Arc::new(self.capacity(&self.own_group(group).await?, Some(&self.request.run)).await?);
        *snapshot = Some((Instant::now(), capacity.clone()));
        Ok(capacity)
    }

    async fn standing(&self, group: &str, id: &str) -> Result<Standing> {
        let group = self.own_group(group).await?;
        let listed = group.items("Instances").find(|instance| instance.text("InstanceId") == id);
        match listed.map(|instance| instance.text("LifecycleState")) {
            Some(state) if state.starts_with("Terminat") => return Ok(Standing::Ending),
            Some(state) if counts(state) => return Ok(Standing::Member),
            _ => {}
        }
        let found = self.aws.instances(json!({"Filter": [{"Name": "instance-id", "Value": [id]}]})).await?;
        Ok(if found.iter().all(crate::provider::ec2::has_ended) {
            Standing::Ending
        } else {
            Standing::SetAside
        })
    }

    /// Whether the instance is ending, once reads have had time to show that. It fails for one that is set aside.
    async fn is_ending(&self, group: &str, id: &str, is_final: fn(&Standing) -> bool) -> Result<bool> {
        let fetch: Fetch<Standing> = &|| Box::pin(self.standing(group, id));
        match poll_until(limits::SETTLING, fetch, is_final).await? {
            Standing::SetAside => Err(format!(
                "{id} still exists, but was detached from scaling group {group} or put on standby. Terminate it \
                 yourself and retry, or skip it"
            )
            .into()),
            standing => Ok(standing == Standing::Ending),
        }
    }

    /// Terminates an instance. It is replaced, unless the group is to shrink to `size` and has not yet.
    pub(super) async fn terminate(&self, group: &str, id: &str, size: Option<u32>) -> Result<()> {
        if self.is_ending(group, id, |standing| *standing != Standing::SetAside).await? {
            return Ok(());
        }
        if self.request.site.cluster_uid.is_some()
            && let Some(node) = self.nodes().await?.get(id)
            && node.text("uid").as_deref() != self.request.node_uid.as_deref()
        {
            let fix = "cancel this run, and start another";
            return Err(format!(
                "{id} has registered the node {}, which this run has not drained; {fix}",
                node.id
            )
            .into());
        }
        let decrements = match size {
            Some(size) => number::<u32>(&self.own_group(group).await?, "DesiredCapacity")? > size,
            None => false,
        };
        let input = json!({"InstanceId": id, "ShouldDecrementDesiredCapacity": decrements});
        let call = ApiCall::write(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup", input);
        let result = self.apply(call, &[(Code("ScalingActivityInProgress"), RetryBusy)]).await;
        *self.slot(group).lock().await = None;
        match result {
            // AWS refuses to terminate an instance that is already leaving, and reads may be slow to show
            // that.
            Err(error) if error.delivery == Delivery::Unknown || error.code == "ValidationError" => {
                let is_ending = self.is_ending(group, id, |standing| *standing == Standing::Ending).await?;
                if is_ending { Ok(()) } else { Err(error) }
            }
            result => result,
        }
    }
}
