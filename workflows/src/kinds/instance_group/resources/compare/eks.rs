//! The comparison for `provisioner: eks`.

use super::{Comparer, Question, StepList, differing, edit, removal};
use crate::{
    kinds::instance_group::{
        definition::*,
        resources::*,
        rules::{UpgradeFacts, UpgradeResource},
    },
    prelude::*,
};

/// A terminated instance is only replaced while neither of these processes is suspended.
pub const LAUNCH: &str = "Launch";
const TERMINATE: &str = "Terminate";

impl Comparer<'_> {
    pub(super) fn scaling_group(&self, eks: &Eks) -> Result<ResourceDiff, String> {
        let (discovery, found) = (self.discovery, self.discovery.group.state());
        let name = discovery.group.sole_name("scaling group", self.owner.names(None))?;
        let template_name = discovery.template.name("launch template", self.owner.names(None))?;
        let mut diff = ResourceDiff::new(&name, found.is_some());

        let family = self.os_family(eks, &mut diff)?;
        if let Some(cause) = &discovery.unreached {
            diff.left_out.push(format!("nodes will not be drained or waited for, because {cause}"));
        }
        let identity = self.identity(eks, &mut diff.before)?;
        self.admit(eks, &identity, family, &mut diff)?;
        let template = self.wanted_template(eks, family, &identity.profile)?;
        let group = self.wanted_scaling_group(eks, &name, &template_name);
        let processes: Names = eks.suspended_processes.iter().cloned().collect();
        match found {
            Some(found) => self.resize(eks, found, &group, &mut diff)?,
            None if self.def.no_cluster => {}
            None => {
                let sizes = Shift { from: group.sizes, to: (0, 0) };
                let budget = eks.max_unavailable.ceil(eks.min_size as usize).max(1);
                let (group, processes) = (name.clone(), processes.clone());
                diff.evacuation = Some(Shrink { group, sizes, processes, budget, has_undo: false });
            }
        }

        let current = discovery.template.state().map(|it| it.launches(&template.mark)).unwrap_or_default();
        let launches = found.iter().flat_map(|group| &group.launches);
        let outdated: usize =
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
            if outdated > 0 {
                self.require_cluster(&format!("{outdated} instances would be replaced"))?;
            }
            let template = Some((template_name.clone(), template.mark.clone()));
            let standard = Standard { group: name.clone(), template };
            let (budget, outdated) = (budget(eks, found), outdated.min(eks.max_size as usize));
            // A group that is empty now may have instances by the time of the upgrade, or of a rollback.
            if eks.crd.is_some() && self.def.no_cluster && outdated > 0 {
                return Err(format!(
                    "{outdated} instances are outdated, and the `crd` strategy needs a cluster to replace them"
                ));
            }
            if self.may_end_instances() && (eks.crd.is_none() || !self.def.no_cluster) {
                let resource = self.upgrade_resource(eks, &name, &template_name, &discovery.image)?;
                diff.upgrade = Some(Upgrade { standard, budget, outdated, resource });
                if launches_anew && can_replace(&found.processes) {
                    let image = discovery.template.state().and_then(|it| it.default.data["ImageId"].as_str());
                    let resource =
                        self.upgrade_resource(eks, &name, &template_name, image.unwrap_or_default())?;
                    diff.restoration =
                        Some(Upgrade { standard: self.former(&name, &group), budget, outdated, resource });
                }
            }
        }

        let is_relaunched = new_template.is_some();
        let former = discovery.template.state().and_then(|it| it.default.numbers).filter(|_| is_relaunched);
        let new_default = former.map(|(former, _)| NewDefault {
            template: template_name.clone(),
            mark: template.mark.clone(),
            former,
        });
        diff.before.extend(new_template);
        // An earlier run may have stopped between making a version the default and having Auto Scaling try it.
        let needs_trial = is_relaunched || diff.upgrade.is_some() && outdated > 0;
        diff.before.extend(self.settings(&name, ScalingGroup { new_default, ..group }, needs_trial));
        self.attachments(eks, &name, processes.clone(), &mut diff.before);
        diff.after.extend(warm_pool("warm-pool", &name, pool, eks.warm_pool));
        if processes.contains(LAUNCH) {
            diff.left_out
                .push("instances will not be waited for, because the process Launch is suspended".into());
        } else if !diff.is_locked {
            diff.readiness = Some(AwsOperation::Ready(name));
        }
        if !diff.is_locked {
            self.remove_former_identity(&identity, family, &mut diff.cleanup);
        }
        diff.cleanup.extend(self.retention(eks, &template_name, current.is_empty()));
        Ok(diff)
    }

    fn upgrade_resource(
        &self,
        eks: &Eks,
        scaling_group: &str,
        template: &str,
        image: &str,
    ) -> Result<Option<UpgradeResource>, String> {
        let Provisioning { cluster, namespace, name, .. } = self.def;
        let sizes = (eks.min_size, eks.max_size);
        let facts = UpgradeFacts { cluster, namespace, name, sizes, image, scaling_group, template };
        let rendered = eks.crd.as_ref().map(|strategy| strategy.render(&facts)).transpose();
        rendered.map_err(|cause| format!("`spec.strategy.crd.spec` cannot be submitted: {cause}"))
    }

    fn may_end_instances(&self) -> bool {
        self.discovery.unreached.is_none() || self.def.no_cluster
    }

    /// Fails if the cluster cannot be reached, unless the group is said to have none. `harm` is what the run would do.
    fn require_cluster(&self, harm: &str) -> Result<(), String> {
        match &self.discovery.unreached {
            Some(cause) if !self.may_end_instances() => Err(format!(
                "{harm}, and no node can be drained or checked, because {cause}. Give rollbook a kubeconfig for the \
                 cluster, as `aws eks update-kubeconfig --name {}` writes it. If there is no cluster to drain, add \
                 `--set no_cluster=true`",
                self.def.cluster
            )),
            _ => Ok(()),
        }
    }

    /// Plans for the instances that the group's new settings would cost.
    fn resize(
        &self,
        eks: &Eks,
        found: &FoundGroup,
        wanted: &ScalingGroup,
        diff: &mut ResourceDiff,
    ) -> Result<(), String> {
        let name = &diff.name;
        if let Some(harm) = self.rebalancing(eks, found, wanted) {
            self.require_cluster("Auto Scaling would replace instances")?;
            let text = format!("Change scaling group {name}? {harm}. A rollback has the same effect");
            diff.questions.push(Question { step: "rebalance", text });
        }
        if found.desired.max(found.size()) <= eks.max_size as usize {
            return Ok(());
        }
        self.require_cluster("instances above the new maxSize would be terminated")?;
        if eks.max_size == 0 {
            let text =
                format!("Remove every instance of scaling group {name}? Its maxSize is 0, or is not given");
            diff.questions.push(Question { step: "empty", text });
        }
        // An instance that weighs more than 1 may take the desired capacity below the final size, for a while.
        let weights = eks.mixed.iter().flat_map(|mixed| &mixed.instance_types).map(|(_, weight)| *weight);
        let least = eks
            .min_size
            .min(found.settings.sizes.0)
            .saturating_sub(weights.max().unwrap_or(1).saturating_sub(1));
        diff.shrink = Some(Shrink { has_undo: true, ..shrink(eks, name, found, (least, eks.max_size)) });
        Ok(())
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
        Some(ResourceStep::new(TEMPLATE_STEP, summary, name, change))
    }

    fn settings(&self, name: &str, wanted: ScalingGroup, needs_trial: bool) -> Option<ResourceStep> {
        let wanted = if needs_trial { ScalingGroup { trial: Trial::Always, ..wanted } } else { wanted };
        let from = self.discovery.group.state().map(|found| found.settings.clone());
        let summary = match &from {
            None => format!("create scaling group {name}"),
            Some(found) => {
                let parts = differing([
                    ("sizes", found.sizes != wanted.sizes),
                    ("subnets", found.subnets != wanted.subnets),
                    ("tags", found.tags != wanted.tags),
                    ("what it launches", needs_trial || !found.launches_as(&wanted)),
                ]);
                format!("update scaling group {name}: {}", parts?)
            }
        };
        Some(ResourceStep::new(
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
        has_too_many.then(|| ResourceStep::new("template-versions", summary, name, change))
    }

    pub(super) fn remove_scaling_group(&self, eks: &Eks) -> Result<ResourceDiff, String> {
        let mut diff = ResourceDiff::for_removal(&self.discovery.group);
        // Such a group may have lost a tag, and still launch from the template.
        if let Some(name) = self.discovery.group.untagged().next() {
            diff.remains.push(format!(
                "scaling group {name} and the resources that it may use are not deleted, because it lacks \
                 this group's tags"
            ));
            return Ok(diff);
        }
        if diff.exists || self.discovery.role.own.is_some() {
            self.require_cluster("the group would be destroyed")?;
        }
        if let Some((name, found)) = &self.discovery.group.own {
            let count = found.size();
            let mut summary = format!("delete scaling group {name}");
            if self.discovery.cluster_uid.is_none() {
                summary += &format!(", and its {count} instances, undrained");
            } else if !found.is_deleting {
                diff.shrink = Some(shrink(eks, name, found, (0, 0)));
            }
            diff.before.extend(warm_pool("warm-pool", name, found.warm_pool, None));
            diff.before.extend(hooks(name, found.hooks.clone(), &[]));
            let change = ResourceChange::Group(removal(found.settings.clone()));
            diff.before.push(ResourceStep::new(SCALING_GROUP_STEP, summary, name, change));
        }
        if let Some((name, found)) = &self.discovery.template.own {
            let change = ResourceChange::Template(removal(found.default.clone()));
            diff.before.push(ResourceStep::new(
                TEMPLATE_STEP,
                format!("delete launch template {name}"),
                name,
                change,
            ));
        }
        self.remove_identity(&mut diff.before);
        if let Some(cause) = &self.discovery.unreached {
            diff.left_out.push(format!("aws-auth stays as it is, because {cause}"));
        }
        Ok(diff)
    }
}

fn shrink(eks: &Eks, name: &str, found: &FoundGroup, sizes: (u32, u32)) -> Shrink {
    let sizes = Shift { from: found.settings.sizes, to: sizes };
    let (processes, budget) = (found.processes.clone(), budget(eks, found));
    Shrink { group: name.into(), sizes, processes, budget, has_undo: false }
}

fn can_replace(suspended: &Names) -> bool {
    !(suspended.contains(LAUNCH) || suspended.contains(TERMINATE))
}

fn hooks(name: &str, from: BTreeMap<String, LifecycleHook>, to: &[LifecycleHook]) -> Option<ResourceStep> {
    let to: BTreeMap<_, _> = to.iter().map(|hook| (hook.name.clone(), hook.clone())).collect();
    let put = to.values().filter(|hook| from.get(&hook.name) != Some(hook));
    let summary = put.map(|hook| format!("put hook {}", hook.name));
    let gone = from.keys().filter(|name| !to.contains_key(*name)).map(|name| format!("delete hook {name}"));
    let summary = summary.chain(gone).collect::<Vec<_>>().join("; ");
    (from != to).then(|| {
        ResourceStep::new("lifecycle-hooks", summary, name, ResourceChange::Hooks(Shift { from, to }))
    })
}

fn warm_pool(step: &str, name: &str, from: Option<WarmPool>, to: Option<WarmPool>) -> Option<ResourceStep> {
    let summary = to
        .map_or("delete the warm pool".into(), |to| format!("keep a warm pool of at least {}", to.min_size));
    (from != to).then(|| ResourceStep::new(step, summary, name, ResourceChange::WarmPool(Shift { from, to })))
}

/// How many instances may be replaced at once. A percentage rounds up, and the desired capacity is the upper limit.
fn budget(eks: &Eks, found: &FoundGroup) -> usize {
    eks.max_unavailable.ceil(found.size()).min(found.desired).max(1)
}
