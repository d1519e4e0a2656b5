//! The section `eks`: a scaling group and its launch template.

use super::{GroupReader, Section, StringMap, bootstrap, fill};
use crate::{
    kinds::instance_group::{definition::*, rules::*},
    load::value::whole_number,
    prelude::*,
};

pub const SETTINGS: [&str; 10] = [
    "context",
    "no_cluster",
    "withdraw",
    "drain_timeout",
    "ready_timeout",
    "upgrade_timeout",
    "config_retention",
    "image_parameter",
    "os_family",
    "disable_windows_cluster_injection",
];
const TEMPLATE_VERSIONS: u32 = 2;
const HEARTBEAT_SECONDS: u32 = 300;
const ANY: u32 = u32::MAX;
const NODE_POLICIES: [&str; 2] = ["AmazonEKSWorkerNodePolicy", "AmazonEC2ContainerRegistryReadOnly"];
const NETWORK_POLICY: &str = "AmazonEKS_CNI_Policy";
const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const TRANSITIONS: [&str; 4] = ["Launch", "Terminate", LAUNCHING, TERMINATING];
const VOLUME_TYPES: [&str; 7] = ["gp2", "gp3", "io1", "io2", "sc1", "st1", "standard"];
const TAGGABLE: [&str; 4] = ["instance", "volume", "network-interface", "spot-instances-request"];
const PROCESSES: [&str; 9] = [
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
];
const METRICS: [&str; 20] = [
    "GroupMinSize",
    "GroupMaxSize",
    "GroupDesiredCapacity",
    "GroupInServiceInstances",
    "GroupPendingInstances",
    "GroupStandbyInstances",
    "GroupTerminatingInstances",
    "GroupTotalInstances",
    "GroupInServiceCapacity",
    "GroupPendingCapacity",
    "GroupStandbyCapacity",
    "GroupTerminatingCapacity",
    "GroupTotalCapacity",
    "WarmPoolDesiredCapacity",
    "WarmPoolWarmedCapacity",
    "WarmPoolPendingCapacity",
    "WarmPoolTerminatingCapacity",
    "WarmPoolTotalCapacity",
    "GroupAndWarmPoolDesiredCapacity",
    "GroupAndWarmPoolTotalCapacity",
];

/// Fills in this section's own defaults.
pub fn complete(resource: &mut Tree) {
    const HOOKS: &str = "spec.eks.configuration.lifecycleHooks";
    fill(resource, "spec.eks.type", &json!("LaunchTemplate"));
    let root_volume = json!([{"name": "/dev/xvda", "type": "gp2", "size": 32}]);
    fill(resource, "spec.eks.configuration.volumes", &root_volume);
    let Some(hooks) = resource.at(HOOKS) else { return };
    let complete = |mut hook: Tree| {
        fill(&mut hook, "defaultResult", &json!("ABANDON"));
        fill(&mut hook, "heartbeatTimeout", &json!(HEARTBEAT_SECONDS));
        if let Some(lifecycle) = hook.get("lifecycle") {
            let transition = match &*lifecycle.text().unwrap_or_default().to_ascii_lowercase() {
                "launch" => LAUNCHING,
                "terminate" => TERMINATING,
                _ => return hook,
            };
            let spelt_out = Tree::from_json(&json!(transition), lifecycle.span, &lifecycle.layer);
            hook.put("lifecycle", Some(spelt_out));
        }
        hook
    };
    let branches = Branches::List(hooks.items().iter().cloned().map(complete).collect());
    resource.put(HOOKS, Some(Tree { branches, ..hooks.clone() }));
}

pub fn load(reader: &mut GroupReader, section: &Section, strategy: &Section) -> Result<Eks, Problem> {
    if section.get("type").required_word(&["LaunchTemplate", "LaunchConfiguration"])? != "LaunchTemplate" {
        let problem = section.get("type").problem("is `LaunchConfiguration`, which is not supported");
        let fix = "use `type: LaunchTemplate`; AWS no longer adds to launch configurations";
        return Err(problem.suggest(fix));
    }
    let configuration = section.get("configuration");
    let field = |name| configuration.get(name);
    let (min_size, max_size) = section.sizes()?;
    let instance_type = field("instanceType").required_text()?;
    let mixed = Some(field("mixedInstancesPolicy")).filter(Section::is_set);
    let mixed = optional(&mixed, |policy| mixed_instances(policy, &instance_type))?;
    let spot_price = spot_price(&configuration)?;
    let lifecycle = lifecycle(mixed.as_ref(), spot_price.is_some());
    if field("mixedInstancesPolicy").get("instancePool").is_set()
        && mixed.as_ref().is_some_and(|it| !it.has_pool)
    {
        reader
            .warnings
            .push("`instancePool` has no effect beside `instanceTypes`, as in instance-manager".into());
    }
    let os_family = bootstrap::os_family(reader)?;
    let retention =
        optional(&reader.settings.get("config_retention"), |it| whole_number(it, it.span, 0..=ANY))?;
    let licenses = field("licenseSpecifications");
    licenses.items().iter().try_for_each(|license| license.arn().map(drop))?;
    let options = field("metadataOptions");
    Ok(Eks {
        min_size,
        max_size,
        max_unavailable: max_unavailable(&strategy.get("rollingUpdate").get("maxUnavailable"))?,
        warm_pool: warm_pool(section)?,
        subnets: field("subnets").required()?.texts(),
        security_groups: field("securityGroups").required()?.texts(),
        instance_type,
        image: image(reader, &field("image"))?,
        os_family,
        key_pair: field("keyPairName").text(),
        role: role(reader, &configuration)?,
        tags: field("tags").tags()?,
        tag_specifications: tag_specifications(&field("tagSpecifications"))?,
        is_autoscaled: reader.is_on("cluster-autoscaler-enabled")?,
        volumes: named(&field("volumes"))?.iter().map(volume).collect::<Result<_, _>>()?,
        bootstrap: bootstrap::load(reader, &configuration, os_family, lifecycle)?,
        spot_price,
        mixed,
        placement: placement(&field("placement"))?,
        metadata_options: MetadataOptions {
            endpoint: options.get("httpEndpoint").choice(&["enabled", "disabled"])?,
            tokens: options.get("httpTokens").choice(&["optional", "required"])?,
            hop_limit: options.get("httpPutHopLimit").unless_zero(1..=64)?,
        },
        licenses: licenses.texts(),
        suspended_processes: some_or_all(&field("suspendProcesses"), &PROCESSES)?,
        metrics: some_or_all(&field("metricsCollection"), &METRICS)?,
        hooks: named(&field("lifecycleHooks"))?.iter().map(hook).collect::<Result<_, _>>()?,
        template_versions: retention.filter(|count| *count > 0).unwrap_or(TEMPLATE_VERSIONS),
        crd: None,
        custom_networking: bootstrap::custom_networking(reader, &configuration)?,
    })
}

fn max_unavailable(field: &Section) -> Result<Count, Problem> {
    Ok(match field.percent()? {
        Some(percent @ 1..) => Count::Percent(percent as usize),
        _ => Count::Number(field.unless_zero(1..=ANY)?.unwrap_or(1) as usize),
    })
}

fn warm_pool(section: &Section) -> Result<Option<WarmPool>, Problem> {
    let pool = section.get("warmPool");
    if !pool.is_set() {
        return Ok(None);
    }
    for name in ["spotPrice", "mixedInstancesPolicy"] {
        let field = section.get("configuration").get(name);
        field.forbid("cannot go with a `warmPool`", "remove one of the two")?;
    }
    let min_size = pool.get("minSize").number(0..=ANY)?.unwrap_or(0);
    // AWS reads -1 as the group's largest size.
    let most = Some(pool.get("maxSize")).filter(|most| most.integer() != Some(-1));
    let max_size = optional(&most, |most| most.unless_zero(min_size..=ANY))?.flatten();
    Ok(Some(WarmPool { min_size, max_size }))
}

fn image(reader: &GroupReader, field: &Section) -> Result<Image, Problem> {
    let text = field.required_text()?;
    let setting = reader.settings.get("image_parameter").filter(|_| !reader.settings.are_shared);
    let parameter = reader.settings.text("image_parameter");
    let image = match text.strip_prefix("ssm://") {
        None if text.eq_ignore_ascii_case("latest") => return Ok(Image::Lookup { release: None, parameter }),
        Some(path) if path.starts_with('/') => {
            Image::Lookup { release: None, parameter: Some(path.to_owned()) }
        }
        Some(release) if !release.is_empty() => {
            return Ok(Image::Lookup { release: Some(release.to_owned()), parameter });
        }
        None if text.starts_with("ami-") => Image::Id(text),
        _ => {
            let fix = "write an id such as `ami-0abc`, `latest`, `ssm://RELEASE` or `ssm:///A/PARAMETER`";
            return Err(field.problem(&format!("cannot be `{text}`")).suggest(fix));
        }
    };
    refuse("image_parameter", setting.map(|it| it.span), "`image` is neither `latest` nor a release")?;
    Ok(image)
}

fn role(reader: &mut GroupReader, configuration: &Section) -> Result<NodeRole, Problem> {
    let (profile, own) = (configuration.get("instanceProfileName"), configuration.get("managedPolicies"));
    if let Some(role) = configuration.get("roleName").text() {
        if own.is_set() {
            let warning = format!("`managedPolicies` has no effect: the role `{role}` is never changed");
            reader.warnings.push(warning);
        }
        return Ok(NodeRole::Existing { role, profile: profile.required_text()? });
    }
    profile.forbid("needs a `roleName`", "name the profile's role, or remove this to have both made")?;
    let network = (!reader.is_on("irsa-enabled")?).then_some(NETWORK_POLICY);
    let mut policies: Vec<String> = NODE_POLICIES.into_iter().chain(network).map(str::to_owned).collect();
    let added: Vec<String> = own.texts().into_iter().filter(|policy| !policies.contains(policy)).collect();
    policies.extend(added);
    Ok(NodeRole::Owned { policies })
}

fn spot_price(configuration: &Section) -> Result<Option<String>, Problem> {
    let field = configuration.get("spotPrice");
    if configuration.get("mixedInstancesPolicy").is_set() {
        let fix = "remove it, and set that policy's `spotRatio`";
        field.forbid("cannot go with a `mixedInstancesPolicy`", fix)?;
    }
    let is_price = |text: String| text.parse::<f64>().is_ok_and(|price| price.is_normal() && price > 0.0);
    if !field.text().is_none_or(is_price) {
        return Err(field.problem("is not a price").suggest("write US dollars an hour, such as `0.12`"));
    }
    Ok(field.text())
}

fn mixed_instances(policy: &Section, own_type: &str) -> Result<MixedInstances, Problem> {
    let types = policy.get("instanceTypes");
    let has_pool = policy.get("instancePool").word(&["SubFamilyFlexible"])?.is_some() && !types.is_set();
    let mut instance_types: Vec<(String, u32)> = Vec::new();
    for item in if has_pool { Vec::new() } else { types.required()?.items() } {
        let name = item.get("type").required_text()?;
        if instance_types.iter().any(|(other, _)| *other == name) {
            return Err(item.problem(&format!("repeats `{name}`")).suggest("keep one"));
        }
        instance_types.push((name, item.get("weight").unless_zero(1..=999)?.unwrap_or(1)));
    }
    if instance_types.iter().all(|(name, _)| name != own_type) {
        instance_types.insert(0, (own_type.to_owned(), 1));
    }
    let pools = policy.get("spotPools");
    let strategy = policy.get("strategy").word(&["CapacityOptimized", "LowestPrice"])?;
    let is_by_price = strategy.map_or(pools.is_set(), |strategy| strategy == "LowestPrice");
    if !is_by_price {
        pools.forbid("goes only with the strategy `LowestPrice`", "remove one of the two")?;
    }
    let ratio = policy.get("spotRatio");
    Ok(MixedInstances {
        strategy: if is_by_price { "lowest-price" } else { "capacity-optimized" }.to_owned(),
        spot_pools: pools.unless_zero(1..=20)?,
        base_capacity: policy.get("baseCapacity").number(0..=ANY)?.unwrap_or(0),
        spot_percent: ratio.percent()?.or(ratio.number(0..=100)?).unwrap_or(0),
        instance_types,
        has_pool,
    })
}

fn placement(section: &Section) -> Result<Placement, Problem> {
    let tenancy = section.get("tenancy").word(&["default", "dedicated", "host"])?;
    let hosts = section.get("hostResourceGroupArn");
    if tenancy != Some("host") {
        hosts.forbid("needs `tenancy: host`", "set that, or remove this")?;
    }
    let zone = section.get("availabilityZone").text();
    Ok(Placement { zone, host_resource_group: hosts.arn()?, tenancy: tenancy.map(str::to_owned) })
}

fn tag_specifications(list: &Section) -> Result<BTreeMap<String, StringMap>, Problem> {
    let mut specifications: BTreeMap<String, StringMap> = BTreeMap::new();
    for item in list.items() {
        let resource = item.get("resourceType").required_word(&TAGGABLE)?;
        specifications.entry(resource.to_owned()).or_default().extend(item.get("tags").required()?.tags()?);
    }
    Ok(specifications)
}

fn some_or_all(list: &Section, known: &[&'static str]) -> Result<Vec<String>, Problem> {
    let choices = [known, &["all"]].concat();
    let items = list.items();
    let words: Vec<_> = items.iter().map(|item| item.required_word(&choices)).collect::<Result<_, _>>()?;
    let chosen = known.iter().filter(|word| words.contains(word) || words.contains(&"all"));
    Ok(chosen.map(|word| (*word).to_owned()).collect())
}

/// The items of a list, after checking that each has a unique name.
fn named<'a>(list: &Section<'a>) -> Result<Vec<Section<'a>>, Problem> {
    let (items, mut seen) = (list.items(), HashSet::new());
    for item in &items {
        let name = item.get("name").required_text()?;
        if !seen.insert(name.to_lowercase()) {
            return Err(item.problem(&format!("repeats the name `{name}`")).suggest("keep one"));
        }
    }
    Ok(items)
}

fn volume(item: &Section) -> Result<Volume, Problem> {
    let volume_type = item.get("type").required_word(&VOLUME_TYPES)?;
    let provisioned = |name, least, types: &[&str]| match item.get(name).unless_zero(least..=ANY)? {
        Some(_) if !types.contains(&volume_type) => {
            let problem =
                item.get(name).problem(&format!("cannot be set on a volume of the type `{volume_type}`"));
            Err(problem.suggest(format!("remove it, or use {}", types.join(" or "))))
        }
        number => Ok(number),
    };
    let (size_gib, snapshot) = (item.get("size").unless_zero(1..=ANY)?, item.get("snapshotId"));
    if size_gib.is_some() {
        snapshot.forbid("cannot go with a `size`", "remove one of the two")?;
    }
    Ok(Volume {
        device: item.get("name").required_text()?,
        volume_type: volume_type.to_owned(),
        size_gib,
        iops: provisioned("iops", 100, &["io1", "io2", "gp3"])?,
        throughput: provisioned("throughput", 1, &["gp3"])?,
        encrypted: item.get("encrypted").flag(),
        delete_on_termination: item.get("deleteOnTermination").flag().unwrap_or(true),
        snapshot: snapshot.text(),
        mount: optional(&Some(item.get("mountOptions")).filter(Section::is_set), mount)?,
    })
}

fn mount(options: &Section) -> Result<Mount, Problem> {
    let path = options.get("mount").required_text()?;
    if !path.starts_with('/') || path.contains(char::is_whitespace) {
        return Err(options.get("mount").problem("must be an absolute path without spaces"));
    }
    let file_system = options.get("fileSystem").required_word(&["xfs", "ext4"])?.to_owned();
    Ok(Mount { file_system, path, persists: options.get("persistance").flag().unwrap_or(true) })
}

fn hook(item: &Section) -> Result<LifecycleHook, Problem> {
    let (notification_arn, role_arn) = (item.get("notificationArn").arn()?, item.get("roleArn").arn()?);
    if notification_arn.is_some() != role_arn.is_some() {
        return Err(item.problem("needs both `notificationArn` and `roleArn`, or neither"));
    }
    Ok(LifecycleHook {
        name: item.get("name").required_text()?,
        transition: item.get("lifecycle").required_word(&TRANSITIONS)?.into(),
        default_result: item.get("defaultResult").required_word(&["ABANDON", "CONTINUE"])?.into(),
        heartbeat_seconds: item.get("heartbeatTimeout").unless_zero(30..=7200)?.unwrap_or(HEARTBEAT_SECONDS),
        notification_arn,
        role_arn,
        metadata: item.get("metadata").text(),
    })
}
