//! The resources of instance groups on AWS. A scaling group's instances are nodes of the cluster.

use rollbook_workflows::kinds::instance_group::resources::{
    AwsOperation, AwsRequest, Capacity, Discovery, FoundGroup, FoundTemplate, LAUNCH, Names, ResourceChange,
    ScalingGroup, ScalingInstance, Standard, TemplateVersion, launch,
};
use serde_json::json;

use super::{Impact, World, cluster::UID, printed};
use crate::prelude::*;

/// The AWS resources of one instance group.
#[derive(Clone, Default)]
pub struct GroupResources {
    /// What discovery finds, except for the instances.
    found: Discovery,
    /// What each instance was launched from.
    instances: BTreeMap<String, String>,
}

impl GroupResources {
    /// What a new instance is launched from.
    fn launch(&self) -> String {
        let template = self.found.template.state();
        let default = template.and_then(|it| Some(launch(&it.id, &it.default.numbers?.0.to_string())));
        default.unwrap_or_default()
    }

    fn may_launch(&self) -> bool {
        self.found.group.state().is_none_or(|group| !group.processes.contains(LAUNCH))
    }

    fn outdated(&self, standard: Option<&Standard>) -> Names {
        let marked = standard.and_then(|it| it.template.as_ref()).zip(self.found.template.state());
        let current = marked.map_or([self.launch()].into(), |((_, mark), template)| template.launches(mark));
        self.instances.iter().filter(|(_, from)| !current.contains(*from)).map(|(id, _)| id.clone()).collect()
    }

    fn discovery(&self) -> Discovery {
        let (image, partition, cluster_uid) = ("ami-1".into(), "aws".into(), Some(UID.into()));
        let mut discovery = Discovery { image, partition, cluster_uid, ..self.found.clone() };
        if let Some((_, group)) = &mut discovery.group.own {
            self.instances.values().for_each(|from| *group.launches.entry(from.clone()).or_default() += 1);
        }
        discovery
    }

    fn set_template(&mut self, name: &str, wanted: &TemplateVersion) {
        let mut marks = self.found.template.own.take().map(|(_, it)| it.marks).unwrap_or_default();
        let highest = marks.keys().max().copied().unwrap_or(0);
        let number = marks.iter().find(|(_, mark)| **mark == wanted.mark).map_or(highest + 1, |(it, _)| *it);
        marks.insert(number, wanted.mark.clone());
        let default = TemplateVersion { numbers: Some((number, highest.max(number))), ..wanted.clone() };
        self.found.template.own = Some((name.into(), FoundTemplate { id: "lt-1".into(), default, marks }));
    }

    fn set_group(&mut self, name: &str, settings: &ScalingGroup) {
        let (processes, metrics, hooks, warm_pool, launches, warm_launches, subnets) = Default::default();
        let (settings, desired) = (settings.clone(), settings.sizes.0 as usize);
        let new = FoundGroup {
            settings,
            desired,
            processes,
            metrics,
            hooks,
            warm_pool,
            launches,
            warm_launches,
            subnets,
            is_deleting: false,
        };
        let (_, group) = self.found.group.own.get_or_insert_with(|| (name.into(), new.clone()));
        let sizes = new.settings.sizes;
        group.settings = ScalingGroup { sizes: group.settings.sizes, ..new.settings };
        resize(group, sizes);
    }

    fn change(&mut self, name: &str, change: &ResourceChange) {
        let Discovery { role, profile, mapped, template, group, managed, .. } = &mut self.found;
        match (change, &mut group.own) {
            (ResourceChange::Role(shift), _) => {
                role.own = shift.to.as_ref().map(|_| role.own.take().unwrap_or((name.into(), Names::new())))
            }
            (ResourceChange::Policies(shift), _) => {
                role.own.iter_mut().for_each(|(_, it)| it.clone_from(&shift.to))
            }
            (ResourceChange::Profile(shift), _) => {
                profile.own = shift.to.clone().map(|roles| (name.into(), roles))
            }
            (ResourceChange::Mapping(shift), _) => {
                for names in [&mut mapped.present, &mut mapped.claimed, &mut mapped.own] {
                    names.remove(name);
                    names.extend(shift.to.as_ref().map(|_| name.to_owned()));
                }
            }
            (ResourceChange::Template(shift), _) => match &shift.to {
                Some(wanted) => self.set_template(name, wanted),
                None => template.own = None,
            },
            (ResourceChange::Group(shift), own) => match &shift.to {
                Some(settings) => self.set_group(name, settings),
                None => *own = None,
            },
            (ResourceChange::Sizes(shift), Some((_, group))) => resize(group, shift.to),
            (ResourceChange::Processes(shift), Some((_, group))) => group.processes.clone_from(&shift.to),
            (ResourceChange::Metrics(shift), Some((_, group))) => group.metrics.clone_from(&shift.to),
            (ResourceChange::Hooks(shift), Some((_, group))) => group.hooks.clone_from(&shift.to),
            (ResourceChange::WarmPool(shift), Some((_, group))) => group.warm_pool = shift.to,
            (ResourceChange::Managed(_, shift), _) => {
                managed.own = shift.to.clone().map(|it| (name.into(), it))
            }
            _ => {}
        }
    }
}

impl World {
    /// How many resources all instance groups have, and how many of their instances are outdated.
    pub fn aws_resources(&self) -> (usize, usize) {
        let count = |GroupResources { found, .. }: &GroupResources| {
            let Discovery { role, profile, template, group, managed, mapped, .. } = found;
            let launching = [template.own.is_some(), group.own.is_some(), managed.own.is_some()];
            let own = [role.own.is_some(), profile.own.is_some()].into_iter().chain(launching);
            own.filter(|exists| *exists).count() + mapped.present.len()
        };
        let outdated = self.aws_groups.values().map(|it| it.outdated(None).len()).sum();
        (self.aws_groups.values().map(count).sum(), outdated)
    }

    pub(super) fn provision(&mut self, request: &AwsRequest, impact: Impact, now: Time) -> Outcome {
        let owner = request.site.owner.to_string();
        let mut resources = self.aws_groups.remove(&owner).unwrap_or_default();
        let verdict = |result: Result<(), String>| result.map_or_else(Outcome::failed, |()| printed(""));
        let capacity = || self.capacity(&resources, now);
        let instance = request.instance.as_deref().unwrap_or_default();
        let outcome = match &request.operation {
            AwsOperation::Survey(_) => printed(json!(resources.discovery()).to_string()),
            AwsOperation::Change(name, change) => {
                resources.change(name, change);
                self.scale(&mut resources, now);
                printed("")
            }
            AwsOperation::Terminate(_) if !resources.may_launch() => {
                self.end_instance(&mut resources, instance);
                printed("")
            }
            AwsOperation::Terminate(_) => {
                if resources.instances.remove(instance).is_some()
                    && let Some(successor) = self.terminate(instance, impact.recovery, now)
                {
                    resources.instances.insert(successor, resources.launch());
                }
                printed("")
            }
            AwsOperation::Remove(_, size) => {
                if self.end_instance(&mut resources, instance)
                    && let Some((_, group)) = &mut resources.found.group.own
                {
                    group.desired -= usize::from(group.desired > *size as usize);
                    resize(group, (group.settings.sizes.0, *size));
                    self.scale(&mut resources, now);
                }
                printed("")
            }
            AwsOperation::Fits(_, size) if capacity().exceeds(*size as usize) => {
                Outcome::failed("it has instances that were skipped; cancel this run, and start a new one")
            }
            AwsOperation::Fits(..) => printed(""),
            AwsOperation::Surplus(_, size) => {
                Outcome::Listed(members(capacity().surplus(&resources.outdated(None), *size)))
            }
            AwsOperation::HealthOrGone(_) => {
                verdict(capacity().health_or_gone(instance, request.replacement.is_some()))
            }
            AwsOperation::NodeCount(_) => printed(resources.instances.len().to_string()),
            AwsOperation::Instances(standard) => {
                Outcome::Listed(members(capacity().members(&resources.outdated(Some(standard)))))
            }
            AwsOperation::Room(standard, budget) => {
                verdict(capacity().has_room(&resources.outdated(Some(standard)), *budget))
            }
            AwsOperation::Health(_) => verdict(capacity().health(instance, request.replacement.as_ref())),
            AwsOperation::Ready(_) => verdict(capacity().is_ready()),
            AwsOperation::Active(..) => printed(""),
            // The other controller keeps to its own budget, which is not rollbook's to check.
            AwsOperation::Delegate(standard, _) => {
                for id in resources.outdated(Some(standard)) {
                    self.end_instance(&mut resources, &id);
                    self.scale(&mut resources, now);
                }
                printed("")
            }
        };
        self.aws_groups.insert(owner, resources);
        outcome
    }

    /// Ends an instance and launches no other. Returns false if it had ended before.
    fn end_instance(&mut self, resources: &mut GroupResources, id: &str) -> bool {
        self.cluster.lose(id);
        self.gone.insert(id.into());
        resources.instances.remove(id).is_some()
    }

    /// Launches or removes instances until a scaling group has its desired size, which is 0 once it is deleted.
    fn scale(&mut self, resources: &mut GroupResources, now: Time) {
        let desired = resources.found.group.state().map_or(0, |group| group.desired);
        while resources.may_launch() && resources.instances.len() < desired {
            resources.instances.insert(self.cluster.grow(now), resources.launch());
        }
        while resources.instances.len() > desired
            && let Some((id, _)) = resources.instances.pop_first()
        {
            self.cluster.lose(&id);
            self.gone.insert(id);
        }
    }

    fn capacity(&self, resources: &GroupResources, now: Time) -> Capacity {
        let instance = |id: &String| {
            let flaw = self.health_error(id, now).map(|error| format!("{id}: {error}"));
            ScalingInstance { id: id.clone(), weight: 1, zone: String::new(), node: self.node(id), flaw }
        };
        let desired = resources.found.group.state().map_or(0, |group| group.desired);
        Capacity {
            desired,
            instances: resources.instances.keys().map(instance).collect(),
            launch_error: None,
            is_launch_suspended: !resources.may_launch(),
        }
    }
}

/// As in the real provider, the largest size is never set below the present one.
fn resize(group: &mut FoundGroup, (least, most): (u32, u32)) {
    group.settings.sizes = (least, most.max(group.desired as u32));
    group.desired = group.desired.max(least as usize);
}

fn members(listing: Value) -> Vec<Member> {
    let member = |item: &Value| {
        let mut fields: BTreeMap<String, Value> = item.as_object()?.clone().into_iter().collect();
        Some(Member { id: fields.remove("id")?.as_str()?.to_owned(), fields })
    };
    listing.as_array().into_iter().flatten().filter_map(member).collect()
}
