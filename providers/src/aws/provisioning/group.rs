//! Scaling groups, and the settings that hang on them.

use std::collections::BTreeMap;

use rollbook_workflows::kinds::instance_group::{
    LifecycleHook, WarmPool,
    resources::{Found, FoundGroup, Names, ScalingGroup, Shift, Trial},
};
use serde_json::{Value, json};

use super::{
    Session,
    converge::{ENDLESS, Look, Refusal, Refusals, Seen, settle, watch},
    instances::{members, reported_launch},
    wire::{as_request, column, number, optional, tags_at},
};
use crate::aws::{Answer, Call, Fault, Service::AutoScaling, Xml};

type Hooks = BTreeMap<String, LifecycleHook>;

/// Auto Scaling tries a template out, and IAM and EC2 take their time to tell it of a new one.
const OF_LAUNCH: Refusals = &[
    ("AlreadyExists", Refusal::Needless),
    ("Invalid IAM Instance Profile", Refusal::Early),
    ("has no associated IAM Roles", Refusal::Early),
    ("specified launch template", Refusal::Early),
    ("ScalingActivityInProgress", Refusal::Busy),
];

const OF_SETTING: Refusals = &[("ResourceInUse", Refusal::Early), ("name not found", Refusal::Early)];

const OF_REMOVAL: Refusals = &[
    ("not found", Refusal::Needless),
    ("No Lifecycle Hook found", Refusal::Needless),
    ("ScalingActivityInProgress", Refusal::Busy),
    ("ResourceInUse", Refusal::Early),
];

fn write(action: &'static str, group: &str, mut input: Value) -> Call {
    input["AutoScalingGroupName"] = group.into();
    Call::write(AutoScaling, action, input).idempotent()
}

fn seen(group: Xml) -> Seen<Xml> {
    Seen { tags: tags_at(&group, "Tags"), is_leaving: !group.text("Status").is_empty(), state: group }
}

fn settings(group: &Xml) -> Answer<ScalingGroup> {
    let kinds = ["MixedInstancesPolicy", "LaunchTemplate", "LaunchConfigurationName"];
    let launch =
        kinds.into_iter().map(|kind| (kind, group.get(kind).map(|it| as_request(it, str::to_owned))));
    let mut launch: Value =
        launch.filter(|(_, value)| value.as_ref().is_some_and(|it| !it.is_null())).take(1).collect();
    // A request takes a template's name or its id, and a reply has both.
    for path in ["/LaunchTemplate", "/MixedInstancesPolicy/LaunchTemplate/LaunchTemplateSpecification"] {
        let template = launch.pointer_mut(path).and_then(Value::as_object_mut);
        template.filter(|it| it.contains_key("LaunchTemplateName")).map(|it| it.remove("LaunchTemplateId"));
    }
    let tag = |tag: &Xml| {
        (tag.text("Key").to_owned(), (tag.text("Value").into(), tag.text("PropagateAtLaunch") == "true"))
    };
    let subnets = group.text("VPCZoneIdentifier").split(',').map(str::trim).filter(|id| !id.is_empty());
    Ok(ScalingGroup {
        sizes: (number(group, "MinSize")?, number(group, "MaxSize")?),
        subnets: subnets.map(Into::into).collect(),
        launch,
        tags: group.items("Tags").map(tag).filter(|(key, _)| !key.starts_with("aws:")).collect(),
        first_hooks: Vec::new(),
        trial: Trial::Never,
    })
}

fn processes(group: &Xml) -> Names {
    column(group.items("SuspendedProcesses"), "ProcessName")
}

fn metrics(group: &Xml) -> Names {
    column(group.items("EnabledMetrics"), "Metric")
}

fn hook_input(hook: &LifecycleHook) -> Value {
    json!({
        "LifecycleHookName": hook.name,
        "LifecycleTransition": hook.transition,
        "DefaultResult": hook.default_result,
        "HeartbeatTimeout": hook.heartbeat_seconds,
        "NotificationTargetARN": hook.notification_arn,
        "RoleARN": hook.role_arn,
        "NotificationMetadata": hook.metadata,
    })
}

/// The fields that creating a group and updating one have in common.
fn group_input(group: &ScalingGroup, has_launch: bool) -> Value {
    let mut input = if has_launch { group.launch.clone() } else { json!({}) };
    (input["MinSize"], input["MaxSize"]) = (group.sizes.0.into(), group.sizes.1.into());
    input["VPCZoneIdentifier"] = Vec::from_iter(group.subnets.iter().cloned()).join(",").into();
    input
}

fn tag_input<'a>(group: &str, tags: impl Iterator<Item = (&'a String, &'a (String, bool))>) -> Vec<Value> {
    let tag = |(key, (value, is_propagated)): (&String, &(String, bool))| json!({"ResourceId": group, "ResourceType": "auto-scaling-group", "Key": key, "Value": value, "PropagateAtLaunch": is_propagated});
    tags.map(tag).collect()
}

impl Session<'_> {
    async fn groups(&self, input: Value) -> Answer<Vec<Xml>> {
        self.aws.list(&Call::read(AutoScaling, "DescribeAutoScalingGroups", input), "AutoScalingGroups").await
    }

    async fn group(&self, name: &str) -> Answer<Option<Seen<Xml>>> {
        Ok(self.groups(json!({"AutoScalingGroupNames": [name]})).await?.pop().map(seen))
    }

    /// The group, which must be there and this group's own.
    pub(super) async fn own_group(&self, name: &str) -> Answer<Xml> {
        self.resource(format!("scaling group {name}"), &|| Box::pin(self.group(name))).existing().await
    }

    /// The same, or nothing where only a removal is wanted of a group that is gone or going.
    async fn group_to_set(&self, name: &str, only_removes: bool) -> Answer<Option<Xml>> {
        if !only_removes {
            return self.own_group(name).await.map(Some);
        }
        let look: Look<_> = &|| Box::pin(self.group(name));
        let seen = self.resource(format!("scaling group {name}"), look).before_removal().await?;
        Ok(seen.filter(|seen| !seen.is_leaving).map(|seen| seen.state))
    }

    /// A group is found by its tags, whatever its name, and so is one that instance-manager made.
    pub(super) async fn find_group(&self) -> Answer<Found<FoundGroup>> {
        let owner = &self.request.site.owner;
        let filters =
            owner.tags.iter().map(|(key, value)| json!({"Name": format!("tag:{key}"), "Values": [value]}));
        let tagged = self.groups(json!({"Filters": filters.collect::<Value>()})).await?;
        let mut groups = Vec::new();
        // A search by tags may lag further behind than a look at one name.
        for name in
            column(&tagged, "AutoScalingGroupName").into_iter().chain(owner.names(None)).collect::<Names>()
        {
            groups.extend(self.group(&name).await?);
        }
        let staying = groups.into_iter().filter(|it| !it.is_leaving || self.request.is_destroying);
        let named = staying.map(|it| (it.state.text("AutoScalingGroupName").to_owned(), it.tags, it.state));
        let found = owner.sort(named.collect()).map_err(Fault::failed)?;
        let Some((name, group)) = &found.own else { return Ok(found.with(None)) };
        let (pool, mut launches) = (self.warm_pool(name).await?, BTreeMap::new());
        for launch in self.launches(name, members(group)).await?.into_values() {
            *launches.entry(launch).or_default() += 1;
        }
        let state = FoundGroup {
            settings: settings(group)?,
            desired: number(group, "DesiredCapacity")?,
            processes: processes(group),
            metrics: metrics(group),
            hooks: self.hooks(name).await?,
            warm_pool: pool.as_ref().filter(|pool| !pool.is_leaving).map(|pool| pool.state),
            launches,
            warm_launches: if pool.is_some() { self.warm_launches(name).await? } else { Names::new() },
        };
        Ok(found.with(Some(state)))
    }

    pub(super) async fn change_group(&self, name: &str, shift: &Shift<Option<ScalingGroup>>) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.group(name));
        let group = self.resource(format!("scaling group {name}"), look);
        match (&shift.from, &shift.to) {
            (_, None) => {
                if let Some(seen) = group.before_removal().await?.filter(|seen| !seen.is_leaving) {
                    if processes(&seen.state).contains("Terminate") {
                        let resume =
                            write("ResumeProcesses", name, json!({"ScalingProcesses": ["Terminate"]}));
                        self.insist(resume, OF_REMOVAL).await?;
                    }
                    let delete = write("DeleteAutoScalingGroup", name, json!({"ForceDelete": true}));
                    self.insist(delete, OF_REMOVAL).await?;
                }
                group.removed().await
            }
            (None, Some(wanted)) => group.create(Box::pin(self.create_group(name, wanted))).await,
            (Some(former), Some(wanted)) => {
                self.update_group(name, [former, &settings(&group.existing().await?)?], wanted).await?;
                // What follows counts the instances against the desired capacity, which the sizes may have moved.
                group.showing(|group| settings(group).is_ok_and(|shown| shown.sizes == wanted.sizes)).await?;
                let is_shown = |it: ScalingGroup| {
                    it.launches_as(wanted) && (&it.tags, &it.subnets) == (&wanted.tags, &wanted.subnets)
                };
                settle(&|| Box::pin(self.own_group(name)), |group| settings(group).is_ok_and(is_shown)).await
            }
        }
    }

    async fn create_group(&self, name: &str, wanted: &ScalingGroup) -> Answer<()> {
        let mut input = group_input(wanted, true);
        let price = input.pointer_mut("/MixedInstancesPolicy/InstancesDistribution/SpotMaxPrice");
        price.filter(|price| **price == "").map(Value::take);
        (input["DesiredCapacity"], input["Tags"]) =
            (wanted.sizes.0.into(), tag_input(name, wanted.tags.iter()).into());
        if !wanted.first_hooks.is_empty() {
            input["LifecycleHookSpecificationList"] = wanted.first_hooks.iter().map(hook_input).collect();
        }
        // A repeat is left to the step's next attempt, which looks first.
        input["AutoScalingGroupName"] = name.into();
        self.insist(Call::write(AutoScaling, "CreateAutoScalingGroup", input), OF_LAUNCH).await
    }

    /// `earlier` is what the survey found, and what a look finds now.
    async fn update_group(
        &self,
        name: &str,
        earlier: [&ScalingGroup; 2],
        wanted: &ScalingGroup,
    ) -> Answer<()> {
        let relaunches = earlier.iter().any(|it| !it.launches_as(wanted));
        let is_resized = earlier.iter().any(|it| (it.sizes, &it.subnets) != (wanted.sizes, &wanted.subnets));
        if relaunches || is_resized || wanted.trial == Trial::Always {
            let has_launch = relaunches || wanted.trial != Trial::Never;
            self.insist(write("UpdateAutoScalingGroup", name, group_input(wanted, has_launch)), OF_LAUNCH)
                .await?;
        }
        let gone: BTreeMap<_, _> = earlier
            .iter()
            .flat_map(|it| &it.tags)
            .filter(|(key, _)| !wanted.tags.contains_key(*key))
            .collect();
        let new =
            wanted.tags.iter().filter(|(key, tag)| earlier.iter().any(|it| it.tags.get(*key) != Some(tag)));
        let edits =
            [("DeleteTags", tag_input(name, gone.into_iter())), ("CreateOrUpdateTags", tag_input(name, new))];
        for (action, tags) in edits.into_iter().filter(|(_, tags)| !tags.is_empty()) {
            self.insist(Call::write(AutoScaling, action, json!({"Tags": tags})).idempotent(), OF_SETTING)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn change_processes(&self, name: &str, shift: &Shift<Names>) -> Answer<()> {
        if shift.from == shift.to {
            return Ok(());
        }
        let seen = processes(&self.own_group(name).await?);
        let (added, removed) = shift.edits(&seen);
        // With no process named, either call would mean all of them.
        for (action, names) in [("SuspendProcesses", added), ("ResumeProcesses", removed)] {
            if !names.is_empty() {
                self.insist(write(action, name, json!({"ScalingProcesses": names})), OF_SETTING).await?;
            }
        }
        settle(&|| Box::pin(self.own_group(name)), |group| processes(group) == shift.to).await
    }

    pub(super) async fn change_metrics(&self, name: &str, shift: &Shift<Names>) -> Answer<()> {
        if shift.from == shift.to {
            return Ok(());
        }
        let seen = metrics(&self.own_group(name).await?);
        let (added, removed) = shift.edits(&seen);
        if !added.is_empty() {
            let input = json!({"Metrics": shift.to, "Granularity": "1Minute"});
            self.insist(write("EnableMetricsCollection", name, input), OF_SETTING).await?;
        }
        if !removed.is_empty() {
            self.insist(write("DisableMetricsCollection", name, json!({"Metrics": removed})), OF_SETTING)
                .await?;
        }
        settle(&|| Box::pin(self.own_group(name)), |group| metrics(group) == shift.to).await
    }

    async fn hooks(&self, group: &str) -> Answer<Hooks> {
        let account = self.aws.account().await?.id;
        let call = Call::read(AutoScaling, "DescribeLifecycleHooks", json!({"AutoScalingGroupName": group}));
        let hook = |hook: &Xml| {
            // Auto Scaling cannot be passed a role of another account, so with one there is no notification.
            let role_arn = optional(hook, "RoleARN").filter(|arn| arn.split(':').nth(4) == Some(&account));
            let hook = LifecycleHook {
                name: hook.required("LifecycleHookName")?.into(),
                transition: hook.text("LifecycleTransition").into(),
                default_result: hook.text("DefaultResult").into(),
                heartbeat_seconds: number(hook, "HeartbeatTimeout")?,
                notification_arn: role_arn.as_ref().and(optional(hook, "NotificationTargetARN")),
                role_arn,
                metadata: optional(hook, "NotificationMetadata"),
            };
            Ok((hook.name.clone(), hook))
        };
        self.aws.query(&call).await?.items("LifecycleHooks").map(hook).collect()
    }

    pub(super) async fn change_hooks(&self, name: &str, Shift { from, to }: &Shift<Hooks>) -> Answer<()> {
        if self.group_to_set(name, to.is_empty()).await?.is_none() {
            return Ok(());
        }
        let seen = self.hooks(name).await?;
        // Putting a hook keeps each field that it leaves out, so one that is to lose a field is made anew.
        let must_go = |old: &&LifecycleHook| {
            to.get(&old.name).is_none_or(|new| {
                old.role_arn.is_some() && new.role_arn.is_none()
                    || old.metadata.is_some() && new.metadata.is_none()
            })
        };
        let gone: Names =
            from.values().chain(seen.values()).filter(must_go).map(|it| it.name.clone()).collect();
        for hook in &gone {
            self.insist(write("DeleteLifecycleHook", name, json!({"LifecycleHookName": hook})), OF_REMOVAL)
                .await?;
        }
        for hook in to.values().filter(|hook| [from, &seen].iter().any(|it| it.get(&hook.name) != Some(hook)))
        {
            self.insist(write("PutLifecycleHook", name, hook_input(hook)), OF_SETTING).await?;
        }
        settle(&|| Box::pin(self.hooks(name)), |hooks| hooks == to).await
    }

    async fn warm_pool(&self, group: &str) -> Answer<Option<Seen<WarmPool>>> {
        let reply = self.aws.query(&describe_warm_pool(group)).await?;
        let Some(pool) = reply.get("WarmPoolConfiguration").filter(|pool| !pool.children.is_empty()) else {
            return Ok(None);
        };
        let state = WarmPool {
            min_size: number(pool, "MinSize").unwrap_or(0),
            max_size: number(pool, "MaxGroupPreparedCapacity").ok(),
        };
        Ok(Some(Seen { tags: BTreeMap::new(), is_leaving: pool.text("Status") == "PendingDelete", state }))
    }

    async fn warm_launches(&self, group: &str) -> Answer<Names> {
        Ok(self
            .aws
            .list(&describe_warm_pool(group), "Instances")
            .await?
            .iter()
            .map(reported_launch)
            .collect())
    }

    pub(super) async fn change_warm_pool(&self, name: &str, shift: &Shift<Option<WarmPool>>) -> Answer<()> {
        if self.group_to_set(name, shift.to.is_none()).await?.is_none() {
            return Ok(());
        }
        let look: Look<_> = &|| Box::pin(self.warm_pool(name));
        let seen = watch(ENDLESS, look, |pool| pool.as_ref().is_none_or(|pool| !pool.is_leaving)).await?;
        let Some(WarmPool { min_size, max_size }) = shift.to else {
            let delete = write("DeleteWarmPool", name, json!({"ForceDelete": true}));
            // AWS has no code of its own for a pool that is not there.
            let refusals: Refusals =
                if seen.is_none() { &[("ValidationError", Refusal::Needless)] } else { OF_REMOVAL };
            self.insist(delete, refusals).await?;
            return watch(ENDLESS, look, Option::is_none).await.map(drop);
        };
        let had_limit = shift.from.into_iter().chain(seen.map(|it| it.state)).any(|it| it.max_size.is_some());
        let limit = max_size.map(i64::from).or(had_limit.then_some(-1));
        let input = json!({"MinSize": min_size, "MaxGroupPreparedCapacity": limit});
        self.insist(write("PutWarmPool", name, input), OF_SETTING).await?;
        settle(look, |pool| pool.as_ref().map(|pool| pool.state) == shift.to).await
    }
}

fn describe_warm_pool(group: &str) -> Call {
    Call::read(AutoScaling, "DescribeWarmPool", json!({"AutoScalingGroupName": group}))
}
