//! The comparison for `provisioner: eks`.

use std::collections::BTreeMap;

use super::{Sides, creation, differing, edit, item, removal};
use crate::kinds::instance_group::{
    Eks, LifecycleHook, NodeRole, WarmPool,
    definition::OsFamily,
    resources::{
        AwsOperation, FoundGroup, Item, LaunchTemplate, Names, ResourceChange, ResourceDifference,
        SCALING_GROUP_STEP, ScalingGroup, Shift, Standard, TEMPLATE_STEP, Trial, Upgrade, operation::is_met,
        wanted,
    },
};

const EC2: &str = "ec2.amazonaws.com";

/// A terminated instance is only replaced while neither is suspended.
const LAUNCH: &str = "Launch";
const TERMINATE: &str = "Terminate";

fn can_replace(suspended: &Names) -> bool {
    !(suspended.contains(LAUNCH) || suspended.contains(TERMINATE))
}

fn node_groups(eks: &Eks) -> Vec<String> {
    let windows = (eks.os_family == OsFamily::Windows).then_some("eks:kube-proxy-windows");
    ["system:bootstrappers", "system:nodes"].into_iter().chain(windows).map(Into::into).collect()
}

fn hooks(name: &str, from: BTreeMap<String, LifecycleHook>, to: &[LifecycleHook]) -> Option<Item> {
    let to: BTreeMap<_, _> = to.iter().map(|hook| (hook.name.clone(), hook.clone())).collect();
    let put = to.values().filter(|hook| from.get(&hook.name) != Some(hook));
    let said = put.map(|hook| format!("put hook {}", hook.name));
    let gone = from.keys().filter(|name| !to.contains_key(*name)).map(|name| format!("delete hook {name}"));
    let said = said.chain(gone).collect::<Vec<_>>().join("; ");
    (from != to).then(|| item("lifecycle-hooks", said, name, ResourceChange::Hooks(Shift { from, to })))
}

fn warm_pool(step: &str, name: &str, from: Option<WarmPool>, to: Option<WarmPool>) -> Option<Item> {
    let said = to
        .map_or("delete the warm pool".into(), |to| format!("keep a warm pool of at least {}", to.min_size));
    (from != to).then(|| item(step, said, name, ResourceChange::WarmPool(Shift { from, to })))
}

impl Sides<'_> {
    pub(super) fn scaling_group(&self, eks: &Eks) -> Result<ResourceDifference, String> {
        let (survey, found) = (self.survey, self.survey.group.state());
        let name = survey.group.sole_name("scaling group", self.owner.names(None))?;
        let template_name = survey.template.name("launch template", self.owner.names(None))?;
        let mut all = ResourceDifference {
            name: name.clone(),
            exists: found.is_some(),
            ..ResourceDifference::default()
        };

        let (role, profile) = self.identity(eks, &mut all.first)?;
        self.admit(eks, &role, &mut all);
        all.admission = self.admission(eks, &role, &profile).map(|question| (all.first.len(), question));
        let template = wanted::template(self.def, eks, survey, &profile);
        let group = wanted::scaling_group(self.def, eks, survey, &name, &template_name);
        let processes: Names = eks.suspended_processes.iter().cloned().collect();

        let current = survey.template.state().map(|it| it.launches(&template.mark)).unwrap_or_default();
        let launches = found.iter().flat_map(|group| &group.launches);
        let outdated =
            launches.filter(|(launch, _)| !current.contains(*launch)).map(|(_, count)| count).sum();
        let new_template = self.template(&template_name, &template);
        let launches_anew =
            found.is_some_and(|it| new_template.is_some() || !it.settings.launches_as(&group));
        let is_stale = launches_anew || found.is_some_and(|group| !group.warm_launches.is_subset(&current));
        let hindrance = match () {
            () if self.def.locks_upgrades => Some("lock-upgrades is set"),
            () if !can_replace(&processes) => Some("the process Launch or Terminate is suspended"),
            () => None,
        };
        if let Some(cause) = hindrance.filter(|_| outdated > 0 || is_stale && new_template.is_some()) {
            all.is_locked = true;
            all.left_out.push(format!("{outdated} outdated instances are not replaced, because {cause}"));
        }
        let mut pool = found.and_then(|group| group.warm_pool);
        if let Some(found) = found.filter(|_| hindrance.is_none() && (outdated > 0 || is_stale)) {
            // It would hand out outdated instances as replacements.
            all.first.extend(warm_pool("empty-warm-pool", &name, pool.take(), None));
            let template = Some((template_name.clone(), template.mark.clone()));
            let standard = Standard { group: name.clone(), template };
            all.upgrade = Some(Upgrade { standard, budget: budget(eks, found), outdated });
            all.restoration = (launches_anew && can_replace(&found.processes)).then(|| Upgrade {
                standard: self.former(&name, &group),
                budget: budget(eks, found),
                outdated,
            });
        }

        let is_relaunched = new_template.is_some();
        all.first.extend(new_template);
        all.first.extend(self.settings(&name, group, is_relaunched));
        self.attachments(eks, &name, processes.clone(), &mut all.first);
        all.then.extend(warm_pool("warm-pool", &name, pool, eks.warm_pool));
        if processes.contains(LAUNCH) {
            all.left_out.push("instances are not awaited, because the process Launch is suspended".into());
        } else if !all.is_locked {
            all.readiness = Some(AwsOperation::Ready(name));
        }
        if !all.is_locked {
            self.remove_former_identity(eks, &role, &profile, &mut all.last);
        }
        all.last.extend(self.retention(eks, &template_name, current.is_empty()));
        Ok(all)
    }

    /// Sees to the instances' role and profile, and gives their names.
    fn identity(&self, eks: &Eks, items: &mut Vec<Item>) -> Result<(String, String), String> {
        let role = match &eks.role {
            NodeRole::Existing { role, profile } => return Ok((role.clone(), profile.clone())),
            NodeRole::Owned { policies } => self.role(EC2, policies, items)?,
        };
        let name = self.survey.profile.name("instance profile", self.iam_names())?;
        let shift = Shift { from: self.survey.profile.state().cloned(), to: Some([role.clone()].into()) };
        let said = match shift.from {
            Some(_) => format!("put role {role} in instance profile {name}"),
            None => format!("create instance profile {name}"),
        };
        items.extend(
            (shift.from != shift.to)
                .then(|| item("instance-profile", said, &name, ResourceChange::Profile(shift))),
        );
        Ok((role, name))
    }

    /// Maps the role before any instance has it, so that the first can join.
    fn admit(&self, eks: &Eks, role: &str, all: &mut ResourceDifference) {
        let (arn, mapped) = (self.role_arn(role), &self.survey.mapped);
        if let Some(cause) = &self.survey.unreached {
            all.left_out.push(format!(
                "{cause}, so nodes are neither drained nor awaited, health is the scaling group's, and {arn} is not mapped in aws-auth"
            ));
        }
        if self.survey.cluster.ignores_aws_auth {
            all.left_out.push(format!("the cluster does not read aws-auth, so {arn} needs an access entry"));
        } else if self.survey.cluster_uid.is_some()
            && (!mapped.present.contains(&arn) || mapped.claimed.contains(&arn) && !mapped.own.contains(&arn))
        {
            let change = ResourceChange::Mapping(creation(node_groups(eks)));
            all.first.push(item("aws-auth", format!("map {arn} in aws-auth"), &arn, change));
        }
    }

    /// Without the cluster, an instance that cannot join passes for healthy, and so would all that replace the rest.
    fn admission(&self, eks: &Eks, role: &str, profile: &str) -> Option<String> {
        let cause = self.survey.unreached.as_ref()?;
        let has_instances = self.survey.group.state().is_some_and(|group| !group.launches.is_empty());
        let template = self.survey.template.state();
        let is_in_use = template.is_some_and(|it| it.default.data["IamInstanceProfile"]["Name"] == profile);
        (matches!(eks.role, NodeRole::Owned { .. }) && has_instances && !is_in_use).then(|| {
            format!(
                "Does the cluster admit nodes with the new role {}? Map it in aws-auth or give it an access entry first: {cause}, so no node is checked",
                self.role_arn(role)
            )
        })
    }

    fn template(&self, name: &str, wanted: &LaunchTemplate) -> Option<Item> {
        let from = self.survey.template.state().map(|found| found.default.clone());
        let said = match &from {
            Some(found) if found.mark == wanted.mark => return None,
            Some(found) => {
                let keys = [&wanted.data, &found.data].into_iter().filter_map(|it| it.as_object()).flatten();
                let differs = |key: &&str| match &wanted.data[*key] {
                    serde_json::Value::Null => *key != "TagSpecification" && found.data[*key] != "",
                    value => !is_met(value, &found.data[*key]),
                };
                let fields: Names =
                    keys.map(|(key, _)| key.as_str()).filter(differs).map(Into::into).collect();
                let fields = Vec::from_iter(fields).join(", ");
                let cause = if fields.is_empty() { fields } else { format!(": {fields}") };
                format!("give launch template {name} another default version{cause}")
            }
            None => format!("create launch template {name}"),
        };
        Some(item(
            TEMPLATE_STEP,
            said,
            name,
            ResourceChange::Template(Shift { from, to: Some(wanted.clone()) }),
        ))
    }

    fn settings(&self, name: &str, wanted: ScalingGroup, is_relaunched: bool) -> Option<Item> {
        let wanted = if is_relaunched { ScalingGroup { trial: Trial::Always, ..wanted } } else { wanted };
        let from = self.survey.group.state().map(|found| found.settings.clone());
        let said = match &from {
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
        Some(item(SCALING_GROUP_STEP, said, name, ResourceChange::Group(Shift { from, to: Some(wanted) })))
    }

    fn attachments(&self, eks: &Eks, name: &str, processes: Names, items: &mut Vec<Item>) {
        let found = self.survey.group.state();
        let processes =
            Shift { from: found.map(|it| it.processes.clone()).unwrap_or_default(), to: processes };
        let metrics: Names = eks.metrics.iter().cloned().collect();
        let metrics = Shift { from: found.map(|it| it.metrics.clone()).unwrap_or_default(), to: metrics };
        let settings = [
            edit("suspended-processes", ["suspend", "resume"], name, processes, ResourceChange::Processes),
            edit("metrics", ["collect", "stop collecting"], name, metrics, ResourceChange::Metrics),
        ];
        for mut setting in settings.into_iter().flatten() {
            // They go with a new group, which must not start to launch in the moment before it is deleted.
            if let (None, Some(ResourceChange::Processes(undo) | ResourceChange::Metrics(undo))) =
                (found, &mut setting.undo)
            {
                undo.to = undo.from.clone();
            }
            items.push(setting);
        }
        items.extend(hooks(name, found.map(|it| it.hooks.clone()).unwrap_or_default(), &eks.hooks));
    }

    /// What the group launched when it was surveyed.
    fn former(&self, name: &str, wanted: &ScalingGroup) -> Standard {
        let was_ours = self.survey.group.state().is_some_and(|it| it.settings.launches_as(wanted));
        let own = self.survey.template.own.as_ref().filter(|(_, it)| was_ours && !it.default.mark.is_empty());
        Standard {
            group: name.into(),
            template: own.map(|(name, it)| (name.clone(), it.default.mark.clone())),
        }
    }

    fn retention(&self, eks: &Eks, name: &str, adds_version: bool) -> Option<Item> {
        let (found, keep) = (self.survey.template.state()?, eks.template_versions as usize);
        let change =
            ResourceChange::Retention { keep, former: found.default.numbers.map(|(number, _)| number) };
        let said = format!("delete all but {keep} of the versions of launch template {name}");
        (found.marks.len() + usize::from(adds_version) > keep)
            .then(|| item("template-versions", said, name, change))
    }

    /// Removes what the group made for its instances before it was given another role.
    fn remove_former_identity(&self, eks: &Eks, role: &str, profile: &str, items: &mut Vec<Item>) {
        self.unmap("old-", eks, Some(&self.role_arn(role)), items);
        let Some((own_role, _)) = &self.survey.role.own else { return };
        if own_role != role && self.survey.profile.own.as_ref().is_none_or(|(name, _)| name != profile) {
            self.remove_profile("old-", items);
            self.remove_role("old-", EC2, items);
        }
    }

    fn unmap(&self, prefix: &str, eks: &Eks, kept: Option<&String>, items: &mut Vec<Item>) {
        for (number, arn) in (1..).zip(self.survey.mapped.own.iter().filter(|arn| Some(*arn) != kept)) {
            let step =
                if number == 1 { format!("{prefix}aws-auth") } else { format!("{prefix}aws-auth-{number}") };
            let said = format!("take {arn} out of aws-auth, unless another group relies on it");
            items.push(item(&step, said, arn, ResourceChange::Mapping(removal(node_groups(eks)))));
        }
    }

    fn remove_profile(&self, prefix: &str, items: &mut Vec<Item>) {
        items.extend(self.survey.profile.own.iter().map(|(name, roles)| {
            let (step, said) =
                (format!("{prefix}instance-profile"), format!("delete instance profile {name}"));
            item(&step, said, name, ResourceChange::Profile(removal(roles.clone())))
        }));
    }

    pub(super) fn remove_scaling_group(&self, eks: &Eks) -> ResourceDifference {
        let mut all =
            ResourceDifference { exists: self.survey.group.own.is_some(), ..ResourceDifference::default() };
        if let Some((name, found)) = &self.survey.group.own {
            let count: usize = found.launches.values().sum();
            let said = format!("delete scaling group {name}, and its {count} instances");
            all.name.clone_from(name);
            all.first.extend(warm_pool("warm-pool", name, found.warm_pool, None));
            all.first.extend(hooks(name, found.hooks.clone(), &[]));
            all.first.push(item(
                SCALING_GROUP_STEP,
                said,
                name,
                ResourceChange::Group(removal(found.settings.clone())),
            ));
        }
        all.first.extend(self.survey.template.own.iter().map(|(name, found)| {
            let said = format!("delete launch template {name}");
            item(TEMPLATE_STEP, said, name, ResourceChange::Template(removal(found.default.clone())))
        }));
        self.unmap("", eks, None, &mut all.first);
        self.remove_profile("", &mut all.first);
        self.remove_role("", EC2, &mut all.first);
        all.left_out
            .extend(self.survey.unreached.iter().map(|cause| format!("{cause}, so aws-auth stays as it is")));
        all
    }
}

/// A share of the instances rounds up, and no more than the desired capacity go at once.
fn budget(eks: &Eks, found: &FoundGroup) -> usize {
    eks.max_unavailable.ceil(found.launches.values().sum()).min(found.desired).max(1)
}
