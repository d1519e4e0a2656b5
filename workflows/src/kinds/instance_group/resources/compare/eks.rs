//! The comparison for `provisioner: eks`.

use super::{Comparer, StepList, creation, differing, edit, removal, step_for};
use crate::{
    kinds::instance_group::{definition::*, resources::*},
    prelude::*,
};

const EC2: &str = "ec2.amazonaws.com";

/// A terminated instance is only replaced while neither is suspended.
const LAUNCH: &str = "Launch";
const TERMINATE: &str = "Terminate";

impl Comparer<'_> {
    pub(super) fn scaling_group(&self, eks: &Eks) -> Result<ResourceDiff, String> {
        let (discovery, found) = (self.discovery, self.discovery.group.state());
        let name = discovery.group.sole_name("scaling group", self.owner.names(None))?;
        let template_name = discovery.template.name("launch template", self.owner.names(None))?;
        let mut diff = ResourceDiff::new(&name, found.is_some());

        let (role, profile) = self.identity(eks, &mut diff.before)?;
        self.admit(eks, &role, &mut diff);
        diff.admission = self.admission(eks, &role, &profile).map(|question| (diff.before.len(), question));
        let template = self.wanted_template(eks, &profile);
        let group = self.wanted_scaling_group(eks, &name, &template_name);
        let processes: Names = eks.suspended_processes.iter().cloned().collect();

        let current = discovery.template.state().map(|it| it.launches(&template.mark)).unwrap_or_default();
        let launches = found.iter().flat_map(|group| &group.launches);
        let outdated =
            launches.filter(|(launch, _)| !current.contains(*launch)).map(|(_, count)| count).sum();
        let new_template = self.template(&template_name, &template);
        let launches_anew =
            found.is_some_and(|it| new_template.is_some() || !it.settings.launches_as(&group));
        let is_stale = launches_anew || found.is_some_and(|group| !group.warm_launches.is_subset(&current));
        let blocker = if self.def.locks_upgrades {
            Some("lock-upgrades is set")
        } else if !can_replace(&processes) {
            Some("the process Launch or Terminate is suspended")
        } else {
            None
        };
        if let Some(cause) = blocker
            && (outdated > 0 || is_stale && new_template.is_some())
        {
            diff.is_locked = true;
            diff.left_out.push(format!("{outdated} outdated instances are not replaced, because {cause}"));
        }
        let mut pool = found.and_then(|group| group.warm_pool);
        let needs_upgrade = blocker.is_none() && (outdated > 0 || is_stale);
        if needs_upgrade && let Some(found) = found {
            // The warm pool is emptied first, because it would supply outdated instances as replacements.
            diff.before.extend(warm_pool("empty-warm-pool", &name, pool.take(), None));
            let template = Some((template_name.clone(), template.mark.clone()));
            let standard = Standard { group: name.clone(), template };
            let budget = budget(eks, found);
            diff.upgrade = Some(Upgrade { standard, budget, outdated });
            if launches_anew && can_replace(&found.processes) {
                diff.restoration = Some(Upgrade { standard: self.former(&name, &group), budget, outdated });
            }
        }

        let is_relaunched = new_template.is_some();
        diff.before.extend(new_template);
        diff.before.extend(self.settings(&name, group, is_relaunched));
        self.attachments(eks, &name, processes.clone(), &mut diff.before);
        diff.after.extend(warm_pool("warm-pool", &name, pool, eks.warm_pool));
        if processes.contains(LAUNCH) {
            diff.left_out.push("instances are not awaited, because the process Launch is suspended".into());
        } else if !diff.is_locked {
            diff.readiness = Some(AwsOperation::Ready(name));
        }
        if !diff.is_locked {
            self.remove_former_identity(eks, &role, &profile, &mut diff.cleanup);
        }
        diff.cleanup.extend(self.retention(eks, &template_name, current.is_empty()));
        Ok(diff)
    }

    /// Plans the instances' role and instance profile, and returns their names.
    fn identity(&self, eks: &Eks, steps: &mut StepList) -> Result<(String, String), String> {
        let role = match &eks.role {
            NodeRole::Existing { role, profile } => return Ok((role.clone(), profile.clone())),
            NodeRole::Owned { policies } => self.role(EC2, policies, steps)?,
        };
        let name = self.discovery.profile.name("instance profile", self.iam_names())?;
        let shift = Shift { from: self.discovery.profile.state().cloned(), to: Some([role.clone()].into()) };
        let summary = match shift.from {
            Some(_) => format!("put role {role} in instance profile {name}"),
            None => format!("create instance profile {name}"),
        };
        if shift.from != shift.to {
            steps.push(step_for("instance-profile", summary, &name, ResourceChange::Profile(shift)));
        }
        Ok((role, name))
    }

    /// Maps the role in `aws-auth` before any instance has it, so that the first instance can join the cluster.
    fn admit(&self, eks: &Eks, role: &str, diff: &mut ResourceDiff) {
        let (arn, mapped) = (self.role_arn(role), &self.discovery.mapped);
        if let Some(cause) = &self.discovery.unreached {
            diff.left_out.push(format!(
                "{cause}, so nodes are neither drained nor awaited, health is the scaling group's, and {arn} is not mapped in aws-auth"
            ));
        }
        if self.discovery.cluster.ignores_aws_auth {
            diff.left_out.push(format!("the cluster does not read aws-auth, so {arn} needs an access entry"));
        } else if self.discovery.cluster_uid.is_some()
            && (!mapped.present.contains(&arn) || mapped.claimed.contains(&arn) && !mapped.own.contains(&arn))
        {
            let change = ResourceChange::Mapping(creation(node_groups(eks)));
            diff.before.push(step_for("aws-auth", format!("map {arn} in aws-auth"), &arn, change));
        }
    }

    /// The question to ask before instances get a new role while the cluster cannot be reached. An instance that
    /// cannot join would then pass for healthy, and the rollout would replace every instance with one like it.
    fn admission(&self, eks: &Eks, role: &str, profile: &str) -> Option<String> {
        let cause = self.discovery.unreached.as_ref()?;
        let has_instances = self.discovery.group.state().is_some_and(|group| !group.launches.is_empty());
        let template = self.discovery.template.state();
        let is_in_use = template.is_some_and(|it| it.default.data["IamInstanceProfile"]["Name"] == profile);
        if !matches!(eks.role, NodeRole::Owned { .. }) || !has_instances || is_in_use {
            return None;
        }
        let arn = self.role_arn(role);
        Some(format!(
            "Does the cluster admit nodes with the new role {arn}? Map it in aws-auth or give it an access entry first: {cause}, so no node is checked"
        ))
    }

    fn template(&self, name: &str, wanted: &TemplateVersion) -> Option<ResourceStep> {
        let from = self.discovery.template.state().map(|found| found.default.clone());
        let summary = match &from {
            Some(found) if found.mark == wanted.mark => return None,
            Some(found) => {
                let keys = [&wanted.data, &found.data].into_iter().filter_map(|it| it.as_object()).flatten();
                let differs = |key: &&str| match &wanted.data[*key] {
                    Value::Null => *key != "TagSpecification" && found.data[*key] != "",
                    value => !operation::is_met(value, &found.data[*key]),
                };
                let fields: Names =
                    keys.map(|(key, _)| key.as_str()).filter(differs).map(Into::into).collect();
                let fields = Vec::from_iter(fields).join(", ");
                let cause = if fields.is_empty() { fields } else { format!(": {fields}") };
                format!("give launch template {name} another default version{cause}")
            }
            None => format!("create launch template {name}"),
        };
        let change = ResourceChange::Template(Shift { from, to: Some(wanted.clone()) });
        Some(step_for(TEMPLATE_STEP, summary, name, change))
    }

    fn settings(&self, name: &str, wanted: ScalingGroup, is_relaunched: bool) -> Option<ResourceStep> {
        let wanted = if is_relaunched { ScalingGroup { trial: Trial::Always, ..wanted } } else { wanted };
        let from = self.discovery.group.state().map(|found| found.settings.clone());
        let summary = match &from {
            None => format!("create scaling group {name}"),
            Some(found) => {
                let parts = differing([
                    ("sizes", found.sizes != wanted.sizes),
                    ("subnets", found.subnets != wanted.subnets),
                    ("tags", found.tags != wanted.tags),
                    ("what it launches", is_relaunched || !found.launches_as(&wanted)),
                ]);
                format!("update scaling group {name}: {}", parts?)
            }
        };
        Some(step_for(
            SCALING_GROUP_STEP,
            summary,
            name,
            ResourceChange::Group(Shift { from, to: Some(wanted) }),
        ))
    }

    fn attachments(&self, eks: &Eks, name: &str, processes: Names, steps: &mut StepList) {
        let found = self.discovery.group.state();
        let (suspended, collected) =
            found.map(|it| (it.processes.clone(), it.metrics.clone())).unwrap_or_default();
        let processes = Shift { from: suspended, to: processes };
        let metrics = Shift { from: collected, to: eks.metrics.iter().cloned().collect() };
        let settings = [
            edit("suspended-processes", ["suspend", "resume"], name, processes, ResourceChange::Processes),
            edit("metrics", ["collect", "stop collecting"], name, metrics, ResourceChange::Metrics),
        ];
        for mut setting in settings.into_iter().flatten() {
            // For a new group the undo changes nothing: the rollback deletes the group, which must not start
            // launching just before that.
            if let (None, Some(ResourceChange::Processes(undo) | ResourceChange::Metrics(undo))) =
                (found, &mut setting.undo)
            {
                undo.to = undo.from.clone();
            }
            steps.push(setting);
        }
        steps.extend(hooks(name, found.map(|it| it.hooks.clone()).unwrap_or_default(), &eks.hooks));
    }

    /// What the group launched at the time of discovery.
    fn former(&self, name: &str, wanted: &ScalingGroup) -> Standard {
        let was_ours = self.discovery.group.state().is_some_and(|it| it.settings.launches_as(wanted));
        let own =
            self.discovery.template.own.as_ref().filter(|(_, it)| was_ours && !it.default.mark.is_empty());
        let template = own.map(|(name, it)| (name.clone(), it.default.mark.clone()));
        Standard { group: name.into(), template }
    }

    fn retention(&self, eks: &Eks, name: &str, adds_version: bool) -> Option<ResourceStep> {
        let (found, keep) = (self.discovery.template.state()?, eks.template_versions as usize);
        let change =
            ResourceChange::Retention { keep, former: found.default.numbers.map(|(number, _)| number) };
        let summary = format!("delete all but {keep} of the versions of launch template {name}");
        let has_too_many = found.marks.len() + usize::from(adds_version) > keep;
        has_too_many.then(|| step_for("template-versions", summary, name, change))
    }

    /// Removes what the group made for its instances before it was given another role.
    fn remove_former_identity(&self, eks: &Eks, role: &str, profile: &str, steps: &mut StepList) {
        self.unmap("old-", eks, Some(&self.role_arn(role)), steps);
        let Some((own_role, _)) = &self.discovery.role.own else { return };
        if own_role != role && self.discovery.profile.own.as_ref().is_none_or(|(name, _)| name != profile) {
            self.remove_profile("old-", steps);
            self.remove_role("old-", EC2, steps);
        }
    }

    fn unmap(&self, prefix: &str, eks: &Eks, kept: Option<&String>, steps: &mut StepList) {
        for (number, arn) in (1..).zip(self.discovery.mapped.own.iter().filter(|arn| Some(*arn) != kept)) {
            let step =
                if number == 1 { format!("{prefix}aws-auth") } else { format!("{prefix}aws-auth-{number}") };
            let summary = format!("take {arn} out of aws-auth, unless another group relies on it");
            steps.push(step_for(&step, summary, arn, ResourceChange::Mapping(removal(node_groups(eks)))));
        }
    }

    fn remove_profile(&self, prefix: &str, steps: &mut StepList) {
        let Some((name, roles)) = &self.discovery.profile.own else { return };
        let step = format!("{prefix}instance-profile");
        let change = ResourceChange::Profile(removal(roles.clone()));
        steps.push(step_for(&step, format!("delete instance profile {name}"), name, change));
    }

    pub(super) fn remove_scaling_group(&self, eks: &Eks) -> ResourceDiff {
        let mut diff = ResourceDiff::for_removal(&self.discovery.group);
        if let Some((name, found)) = &self.discovery.group.own {
            let count: usize = found.launches.values().sum();
            let summary = format!("delete scaling group {name}, and its {count} instances");

            diff.before.extend(warm_pool("warm-pool", name, found.warm_pool, None));
            diff.before.extend(hooks(name, found.hooks.clone(), &[]));
            let change = ResourceChange::Group(removal(found.settings.clone()));
            diff.before.push(step_for(SCALING_GROUP_STEP, summary, name, change));
        }
        if let Some((name, found)) = &self.discovery.template.own {
            let change = ResourceChange::Template(removal(found.default.clone()));
            diff.before.push(step_for(TEMPLATE_STEP, format!("delete launch template {name}"), name, change));
        }
        self.unmap("", eks, None, &mut diff.before);
        self.remove_profile("", &mut diff.before);
        self.remove_role("", EC2, &mut diff.before);
        if let Some(cause) = &self.discovery.unreached {
            diff.left_out.push(format!("{cause}, so aws-auth stays as it is"));
        }
        diff
    }
}

fn can_replace(suspended: &Names) -> bool {
    !(suspended.contains(LAUNCH) || suspended.contains(TERMINATE))
}

fn node_groups(eks: &Eks) -> Vec<String> {
    let windows = (eks.os_family == OsFamily::Windows).then_some("eks:kube-proxy-windows");
    ["system:bootstrappers", "system:nodes"].into_iter().chain(windows).map(Into::into).collect()
}

fn hooks(name: &str, from: BTreeMap<String, LifecycleHook>, to: &[LifecycleHook]) -> Option<ResourceStep> {
    let to: BTreeMap<_, _> = to.iter().map(|hook| (hook.name.clone(), hook.clone())).collect();
    let put = to.values().filter(|hook| from.get(&hook.name) != Some(hook));
    let summary = put.map(|hook| format!("put hook {}", hook.name));
    let gone = from.keys().filter(|name| !to.contains_key(*name)).map(|name| format!("delete hook {name}"));
    let summary = summary.chain(gone).collect::<Vec<_>>().join("; ");
    (from != to)
        .then(|| step_for("lifecycle-hooks", summary, name, ResourceChange::Hooks(Shift { from, to })))
}

fn warm_pool(step: &str, name: &str, from: Option<WarmPool>, to: Option<WarmPool>) -> Option<ResourceStep> {
    let summary = to
        .map_or("delete the warm pool".into(), |to| format!("keep a warm pool of at least {}", to.min_size));
    (from != to).then(|| step_for(step, summary, name, ResourceChange::WarmPool(Shift { from, to })))
}

/// How many instances may be replaced at once. A percentage rounds up, and the desired capacity is the upper limit.
fn budget(eks: &Eks, found: &FoundGroup) -> usize {
    eks.max_unavailable.ceil(found.launches.values().sum()).min(found.desired).max(1)
}
