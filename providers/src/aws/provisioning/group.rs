//! Auto Scaling groups, with their processes, metrics, lifecycle hooks and warm pools.

use rollbook_workflows::kinds::instance_group::{
    LifecycleHook, WarmPool,
    resources::{Found, FoundGroup, Names, NewDefault, ResourceChange, ScalingGroup, Shift, Trial},
};

use super::{
    AwsTask,
    converge::{ENDLESS, ErrorRules, Fetch, Observed, OnError::*, Pattern::*, await_settled, poll_until},
    convert::{as_request, column, join, number, optional, tags_at},
    instances::{members, reported_launch},
    template::marked,
};
use crate::{
    aws::{ApiCall, Result, Service::AutoScaling, Xml},
    prelude::*,
};

type Hooks = BTreeMap<String, LifecycleHook>;

/// Auto Scaling validates the launch template, and may not see a new template or instance profile at once.
const LAUNCH_RULES: ErrorRules = &[
    (Code("AlreadyExists"), Ignore),
    (Message("Invalid IAM Instance Profile"), RetryLag),
    (Message("has no associated IAM Roles"), RetryLag),
    (Message("specified launch template"), RetryLag),
    (Code("ScalingActivityInProgress"), RetryBusy),
];

const SETTING_RULES: ErrorRules = &[(Code("ResourceInUse"), RetryLag), (Message("name not found"), RetryLag)];

const REMOVAL_RULES: ErrorRules = &[
    (Message("not found"), Ignore),
    (Message("No Lifecycle Hook found"), Ignore),
    (Code("ScalingActivityInProgress"), RetryBusy),
    (Code("ResourceInUse"), RetryLag),
];

fn write(action: &'static str, group: &str, mut input: Value) -> ApiCall {
    input["AutoScalingGroupName"] = group.into();
    ApiCall::write(AutoScaling, action, input).idempotent()
}

fn read(action: &'static str, group: &str) -> ApiCall {
    ApiCall::read(AutoScaling, action, json!({"AutoScalingGroupName": group}))
}

pub fn seen(group: Xml) -> Observed<Xml> {
    Observed { tags: tags_at(&group, "Tags"), is_deleting: !group.text("Status").is_empty(), state: group }
}

fn settings(group: &Xml) -> Result<ScalingGroup> {
    let kinds = ["MixedInstancesPolicy", "LaunchTemplate", "LaunchConfigurationName"].into_iter();
    let given = kinds.filter_map(|kind| Some((kind, as_request(group.get(kind)?, str::to_owned))));
    let mut launch: Value = given.filter(|(_, value)| !value.is_null()).take(1).collect();
    // A request takes a template's name or its id, and a reply has both.
    for path in ["/LaunchTemplate", "/MixedInstancesPolicy/LaunchTemplate/LaunchTemplateSpecification"] {
        let template = launch.pointer_mut(path).and_then(Value::as_object_mut);
        if let Some(template) = template.filter(|it| it.contains_key("LaunchTemplateName")) {
            template.remove("LaunchTemplateId");
        }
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
        new_default: None,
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
    input["MinSize"] = group.sizes.0.into();
    input["MaxSize"] = group.sizes.1.into();
    input["VPCZoneIdentifier"] = join(&group.subnets, ",").into();
    input
}

/// A tag's key, its value, and whether the group's instances get the tag too.
type Tag<'a> = (&'a String, &'a (String, bool));

fn tag_input<'a>(group: &str, tags: impl IntoIterator<Item = Tag<'a>>) -> Vec<Value> {
    let tag = |(key, (value, is_propagated)): Tag| json!({"ResourceId": group, "ResourceType": "auto-scaling-group", "Key": key, "Value": value, "PropagateAtLaunch": is_propagated});
    tags.into_iter().map(tag).collect()
}

impl AwsTask<'_> {
    async fn group(&self, name: &str) -> Result<Option<Observed<Xml>>> {
        Ok(self.aws.scaling_groups(json!({"AutoScalingGroupNames": [name]})).await?.pop().map(seen))
    }

    /// Reads the scaling group, which must exist and have the owner's tags.
    pub(super) async fn own_group(&self, name: &str) -> Result<Xml> {
        self.resource(format!("scaling group {name}"), &|| Box::pin(self.group(name))).existing().await
    }

    /// Like `own_group`. With `only_removes`, a group that is gone or being deleted gives `None`, not an
    /// error.
    pub(super) async fn group_to_set(&self, name: &str, only_removes: bool) -> Result<Option<Xml>> {
        if !only_removes {
            return self.own_group(name).await.map(Some);
        }
        let fetch: Fetch<_> = &|| Box::pin(self.group(name));
        let seen = self.resource(format!("scaling group {name}"), fetch).before_removal().await?;
        Ok(seen.filter(|seen| !seen.is_deleting).map(|seen| seen.state))
    }

    /// Finds the scaling group by its tags, whatever its name. This also finds one that instance-manager
    /// made.
    pub(super) async fn find_group(&self) -> Result<Found<FoundGroup>> {
        let owner = &self.request.site.owner;
        let filters =
            owner.tags.iter().map(|(key, value)| json!({"Name": format!("tag:{key}"), "Values": [value]}));
        let tagged = self.aws.scaling_groups(json!({"Filters": filters.collect::<Value>()})).await?;
        let mut groups = Vec::new();
        // A search by tags may lag further behind than a read by name.
        let mut names = column(&tagged, "AutoScalingGroupName");
        names.extend(owner.names(None));
        for name in names {
            groups.extend(self.group(&name).await?);
        }
        let staying = groups.into_iter().filter(|it| !it.is_deleting || self.request.is_destroying);
        let named = staying.map(|it| (it.state.text("AutoScalingGroupName").to_owned(), it.tags, it.state));
        let found = owner.sort(named.collect())?;
        let Some((name, group)) = &found.own else { return Ok(found.with(None)) };
        let (pool, mut launches, mut subnets) =
            (self.warm_pool(name).await?, BTreeMap::new(), BTreeMap::new());
        for origin in self.origins(name, members(group)).await?.into_values() {
            *launches.entry(origin.launch).or_default() += 1;
            *subnets.entry(origin.subnet).or_default() += 1;
        }
        let state = FoundGroup {
            settings: settings(group)?,
            desired: number(group, "DesiredCapacity")?,
            processes: processes(group),
            metrics: metrics(group),
            hooks: self.hooks(name).await?,
            warm_pool: pool.as_ref().filter(|pool| !pool.is_deleting).map(|pool| pool.state),
            launches,
            subnets,
            is_deleting: seen(group.clone()).is_deleting,
            warm_launches: if pool.is_some() { self.warm_launches(name).await? } else { Names::new() },
        };
        Ok(found.with(Some(state)))
    }

    pub(super) async fn change_group(&self, name: &str, shift: &Shift<Option<ScalingGroup>>) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.group(name));
        let group = self.resource(format!("scaling group {name}"), fetch);
        match (&shift.from, &shift.to) {
            (_, None) => {
                if let Some(seen) = group.before_removal().await?.filter(|seen| !seen.is_deleting) {
                    // A person may have skipped the steps that were to drain the nodes.
                    if self.request.site.cluster_uid.is_some() {
                        self.check_fits(name, 0).await?;
                    }
                    if processes(&seen.state).contains("Terminate") {
                        let resume =
                            write("ResumeProcesses", name, json!({"ScalingProcesses": ["Terminate"]}));
                        self.apply(resume, REMOVAL_RULES).await?;
                    }
                    let delete = write("DeleteAutoScalingGroup", name, json!({"ForceDelete": true}));
                    self.apply(delete, REMOVAL_RULES).await?;
                }
                group.removed().await
            }
            (None, Some(wanted)) => group.create(Box::pin(self.create_group(name, wanted))).await,
            (Some(former), Some(wanted)) => {
                let present = settings(&group.existing().await?)?;
                self.update_group(name, [former, &present], wanted).await?;
                // Later steps compare the instances with the desired capacity, which new sizes may have
                // changed.
                group.await_change(|it| settings(it).is_ok_and(|shown| shown.sizes == wanted.sizes)).await?;
                let is_shown = |it: ScalingGroup| {
                    it.launches_as(wanted) && (&it.tags, &it.subnets) == (&wanted.tags, &wanted.subnets)
                };
                await_settled(&|| Box::pin(self.own_group(name)), |group| settings(group).is_ok_and(is_shown))
                    .await
            }
        }
    }

    /// Sets the smallest size, if one is given, and the largest as near to `most` as it can be without ending a node.
    pub(super) async fn resize(&self, name: &str, least: Option<u32>, most: u32) -> Result<()> {
        let most = self.excess(name, most).await?.map_or(most, |(size, _)| size);
        self.apply(
            write("UpdateAutoScalingGroup", name, json!({"MinSize": least, "MaxSize": most})),
            LAUNCH_RULES,
        )
        .await
    }

    /// Takes the place of an update whose largest size would end nodes, because the group has grown since the survey or
    /// since the run that is rolled back. The rest of the update is made, and the output's `stdout` says what is not.
    pub(super) async fn update_if_too_large(
        &self,
        name: &str,
        change: &ResourceChange,
    ) -> Result<Option<Output>> {
        let ResourceChange::Group(Shift { from: from @ Some(_), to: Some(wanted) }) = change else {
            return Ok(None);
        };
        let (least, most) = wanted.sizes;
        if most >= settings(&self.own_group(name).await?)?.sizes.1 {
            return Ok(None);
        }
        let Some((size, _)) = self.excess(name, most).await? else { return Ok(None) };
        let to = Some(ScalingGroup { sizes: (least, size), ..wanted.clone() });
        self.change_group(name, &Shift { from: from.clone(), to }).await?;
        let stdout = format!(
            "the maxSize of scaling group {name} is {size} and not {most}, because it has grown; a run with the lower size \
             drains the surplus"
        );
        Ok(Some(Output { stdout, ..Output::default() }))
    }

    /// Sends an update that has Auto Scaling try a new default version out. If it fails, the former one is put back.
    async fn try_out(
        &self,
        update: ApiCall,
        NewDefault { template, mark, former }: &NewDefault,
    ) -> Result<()> {
        if self.request.attempt > 1 {
            self.set_default_version(template, |found| marked(found, mark)).await?;
        }
        let Err(mut error) = self.apply(update, LAUNCH_RULES).await else { return Ok(()) };
        error.message += &match self.set_default_version(template, |_| Some(*former)).await {
            Ok(()) => format!("; version {former} of the launch template is its default again"),
            Err(other) => {
                format!("; the group may be unable to launch until you roll back: {}", other.message)
            }
        };
        Err(error)
    }

    async fn create_group(&self, name: &str, wanted: &ScalingGroup) -> Result<()> {
        let mut input = group_input(wanted, true);
        let price = input.pointer_mut("/MixedInstancesPolicy/InstancesDistribution/SpotMaxPrice");
        if let Some(price) = price.filter(|price| **price == "") {
            *price = Value::Null;
        }
        input["DesiredCapacity"] = wanted.sizes.0.into();
        input["Tags"] = tag_input(name, &wanted.tags).into();
        if !wanted.first_hooks.is_empty() {
            input["LifecycleHookSpecificationList"] = wanted.first_hooks.iter().map(hook_input).collect();
        }
        // The call is not marked idempotent. The step's next attempt checks for the group before it repeats
        // this.
        input["AutoScalingGroupName"] = name.into();
        self.apply(ApiCall::write(AutoScaling, "CreateAutoScalingGroup", input), LAUNCH_RULES).await
    }

    /// `earlier` holds the settings as discovery found them, and as they are now.
    async fn update_group(
        &self,
        name: &str,
        earlier: [&ScalingGroup; 2],
        wanted: &ScalingGroup,
    ) -> Result<()> {
        let relaunches = earlier.iter().any(|it| !it.launches_as(wanted));
        let is_resized = earlier.iter().any(|it| (it.sizes, &it.subnets) != (wanted.sizes, &wanted.subnets));
        if relaunches || is_resized || wanted.trial == Trial::Always {
            let has_launch = relaunches || wanted.trial != Trial::Never;
            let update = write("UpdateAutoScalingGroup", name, group_input(wanted, has_launch));
            match &wanted.new_default {
                Some(new_default) => self.try_out(update, new_default).await?,
                None => self.apply(update, LAUNCH_RULES).await?,
            }
        }
        let old = earlier.iter().flat_map(|it| &it.tags);
        let gone: BTreeMap<_, _> = old.filter(|(key, _)| !wanted.tags.contains_key(*key)).collect();
        let new =
            wanted.tags.iter().filter(|(key, tag)| earlier.iter().any(|it| it.tags.get(*key) != Some(tag)));
        let edits = [("DeleteTags", tag_input(name, gone)), ("CreateOrUpdateTags", tag_input(name, new))];
        for (action, tags) in edits.into_iter().filter(|(_, tags)| !tags.is_empty()) {
            let call = ApiCall::write(AutoScaling, action, json!({"Tags": tags}));
            self.apply(call.idempotent(), SETTING_RULES).await?;
        }
        Ok(())
    }

    pub(super) async fn change_processes(&self, name: &str, shift: &Shift<Names>) -> Result<()> {
        if shift.from == shift.to {
            return Ok(());
        }
        let seen = processes(&self.own_group(name).await?);
        let (added, removed) = shift.edits(&seen);
        // With no process named, either call would mean all of them.
        for (action, names) in [("SuspendProcesses", added), ("ResumeProcesses", removed)] {
            if !names.is_empty() {
                self.apply(write(action, name, json!({"ScalingProcesses": names})), SETTING_RULES).await?;
            }
        }
        await_settled(&|| Box::pin(self.own_group(name)), |group| processes(group) == shift.to).await
    }

    pub(super) async fn change_metrics(&self, name: &str, shift: &Shift<Names>) -> Result<()> {
        if shift.from == shift.to {
            return Ok(());
        }
        let seen = metrics(&self.own_group(name).await?);
        let (added, removed) = shift.edits(&seen);
        if !added.is_empty() {
            let input = json!({"Metrics": shift.to, "Granularity": "1Minute"});
            self.apply(write("EnableMetricsCollection", name, input), SETTING_RULES).await?;
        }
        if !removed.is_empty() {
            self.apply(write("DisableMetricsCollection", name, json!({"Metrics": removed})), SETTING_RULES)
                .await?;
        }
        await_settled(&|| Box::pin(self.own_group(name)), |group| metrics(group) == shift.to).await
    }

    async fn hooks(&self, group: &str) -> Result<Hooks> {
        let account = self.aws.account().await?.id;
        let call = read("DescribeLifecycleHooks", group);
        let hook = |hook: &Xml| {
            // Auto Scaling cannot be given another account's role, so a hook with such a role sends no
            // notification.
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

    pub(super) async fn change_hooks(&self, name: &str, Shift { from, to }: &Shift<Hooks>) -> Result<()> {
        if self.group_to_set(name, to.is_empty()).await?.is_none() {
            return Ok(());
        }
        let seen = self.hooks(name).await?;
        // PutLifecycleHook keeps the fields that it omits, so a hook that must lose a field is deleted first.
        let needs_delete = |old: &&LifecycleHook| {
            to.get(&old.name).is_none_or(|new| {
                old.role_arn.is_some() && new.role_arn.is_none()
                    || old.metadata.is_some() && new.metadata.is_none()
            })
        };
        let gone: Names =
            from.values().chain(seen.values()).filter(needs_delete).map(|it| it.name.clone()).collect();
        for hook in &gone {
            self.apply(write("DeleteLifecycleHook", name, json!({"LifecycleHookName": hook})), REMOVAL_RULES)
                .await?;
        }
        for hook in to.values().filter(|hook| [from, &seen].iter().any(|it| it.get(&hook.name) != Some(hook)))
        {
            self.apply(write("PutLifecycleHook", name, hook_input(hook)), SETTING_RULES).await?;
        }
        await_settled(&|| Box::pin(self.hooks(name)), |hooks| hooks == to).await
    }

    async fn warm_pool(&self, group: &str) -> Result<Option<Observed<WarmPool>>> {
        let reply = self.aws.query(&read("DescribeWarmPool", group)).await?;
        let pool = reply.get("WarmPoolConfiguration").filter(|pool| !pool.children.is_empty());
        let Some(pool) = pool else { return Ok(None) };
        let min_size = number(pool, "MinSize").unwrap_or(0);
        let state = WarmPool { min_size, max_size: number(pool, "MaxGroupPreparedCapacity").ok() };
        let is_deleting = pool.text("Status") == "PendingDelete";
        Ok(Some(Observed { tags: BTreeMap::new(), is_deleting, state }))
    }

    async fn warm_launches(&self, group: &str) -> Result<Names> {
        let instances = self.aws.list(&read("DescribeWarmPool", group), "Instances").await?;
        Ok(instances.iter().map(reported_launch).collect())
    }

    pub(super) async fn change_warm_pool(&self, name: &str, shift: &Shift<Option<WarmPool>>) -> Result<()> {
        if self.group_to_set(name, shift.to.is_none()).await?.is_none() {
            return Ok(());
        }
        let fetch: Fetch<_> = &|| Box::pin(self.warm_pool(name));
        let seen =
            poll_until(ENDLESS, fetch, |pool| pool.as_ref().is_none_or(|pool| !pool.is_deleting)).await?;
        let Some(WarmPool { min_size, max_size }) = shift.to else {
            let delete = write("DeleteWarmPool", name, json!({"ForceDelete": true}));
            // AWS has no code of its own for a pool that is not there.
            let rules: ErrorRules =
                if seen.is_none() { &[(Code("ValidationError"), Ignore)] } else { REMOVAL_RULES };
            self.apply(delete, rules).await?;
            return poll_until(ENDLESS, fetch, Option::is_none).await.map(drop);
        };
        let had_limit = shift.from.into_iter().chain(seen.map(|it| it.state)).any(|it| it.max_size.is_some());
        let limit = max_size.map(i64::from).or(had_limit.then_some(-1));
        let input = json!({"MinSize": min_size, "MaxGroupPreparedCapacity": limit});
        self.apply(write("PutWarmPool", name, input), SETTING_RULES).await?;
        await_settled(fetch, |pool| pool.as_ref().map(|pool| pool.state) == shift.to).await
    }
}
