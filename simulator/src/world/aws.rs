//! The resources of instance groups on AWS. A scaling group's instances are nodes of the cluster.

use std::collections::BTreeMap;

use rollbook_engine::Time;
use rollbook_workflows::{
    effect::Outcome,
    kinds::instance_group::resources::{
        AwsOperation, AwsRequest, Capacity, Discovery, FoundGroup, FoundTemplate, Names, ResourceChange,
        ScalingGroup, ScalingInstance, Standard, TemplateVersion, launch,
    },
    members::Member,
};
use serde_json::{Value, json};

use super::{Luck, World, cluster::UID, printed};

/// All that one group has.
#[derive(Clone, Default)]
pub struct Estate {
    /// What a survey finds, but for the instances.
    found: Discovery,
    /// What each instance was launched from.
    instances: BTreeMap<String, String>,
}

impl Estate {
    /// What a new instance is launched from.
    fn launch(&self) -> String {
        let template = self.found.template.state();
        let default = template.and_then(|it| Some(launch(&it.id, &it.default.numbers?.0.to_string())));
        default.unwrap_or_default()
    }

    fn outdated(&self, standard: Option<&Standard>) -> Names {
        let marked = standard.and_then(|it| it.template.as_ref()).zip(self.found.template.state());
        let current = marked.map_or([self.launch()].into(), |((_, mark), template)| template.launches(mark));
        self.instances.iter().filter(|(_, from)| !current.contains(*from)).map(|(id, _)| id.clone()).collect()
    }

    fn survey(&self) -> Discovery {
        let (image, partition, cluster_uid) = ("ami-1".into(), "aws".into(), Some(UID.into()));
        let mut survey = Discovery { image, partition, cluster_uid, ..self.found.clone() };
        if let Some((_, group)) = &mut survey.group.own {
            self.instances.values().for_each(|from| *group.launches.entry(from.clone()).or_default() += 1);
        }
        survey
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
        let (processes, metrics, hooks, warm_pool, launches, warm_launches) = Default::default();
        let (settings, desired) = (settings.clone(), settings.sizes.0 as usize);
        let new =
            FoundGroup { settings, desired, processes, metrics, hooks, warm_pool, launches, warm_launches };
        self.found.group.own.get_or_insert_with(|| (name.into(), new.clone())).1.settings =
            new.settings.clone();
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
        let count = |Estate { found, .. }: &Estate| {
            let Discovery { role, profile, template, group, managed, mapped, .. } = found;
            let own =
                [role.own.is_some(), profile.own.is_some(), template.own.is_some(), group.own.is_some()];
            own.into_iter().chain([managed.own.is_some()]).filter(|it| *it).count() + mapped.present.len()
        };
        (
            self.estates.values().map(count).sum(),
            self.estates.values().map(|it| it.outdated(None).len()).sum(),
        )
    }

    pub(super) fn provision(&mut self, request: &AwsRequest, luck: Luck, now: Time) -> Outcome {
        let owner = request.site.owner.to_string();
        let mut estate = self.estates.remove(&owner).unwrap_or_default();
        let verdict = |result: Result<(), String>| result.map_or_else(Outcome::failed, |()| printed(""));
        let instance = request.instance.as_deref().unwrap_or_default();
        let outcome = match &request.operation {
            AwsOperation::Survey(_) => printed(json!(estate.survey()).to_string()),
            AwsOperation::Change(name, change) => {
                estate.change(name, change);
                self.scale(&mut estate, now);
                printed("")
            }
            AwsOperation::Terminate(_) => {
                if estate.instances.remove(instance).is_some() {
                    let launch = estate.launch();
                    estate
                        .instances
                        .extend(self.terminate(instance, luck.recovery, now).map(|id| (id, launch)));
                }
                printed("")
            }
            AwsOperation::Instances(standard) => Outcome::Listed(members(
                self.capacity(&estate, now).members(&estate.outdated(Some(standard))),
            )),
            AwsOperation::Room(standard, budget) => {
                verdict(self.capacity(&estate, now).has_room(&estate.outdated(Some(standard)), *budget))
            }
            AwsOperation::Health(_) => {
                verdict(self.capacity(&estate, now).health(instance, request.replacement.as_ref()))
            }
            AwsOperation::Ready(_) => verdict(self.capacity(&estate, now).is_ready()),
            AwsOperation::Active(..) => printed(""),
        };
        self.estates.insert(owner, estate);
        outcome
    }

    /// Gives a new scaling group its instances, and takes those of one that is deleted.
    fn scale(&mut self, estate: &mut Estate, now: Time) {
        let desired = estate.found.group.state().map_or(0, |group| group.desired);
        while estate.instances.len() < desired {
            estate.instances.insert(self.cluster.grow(now), estate.launch());
        }
        while estate.instances.len() > desired
            && let Some((id, _)) = estate.instances.pop_first()
        {
            self.cluster.lose(&id);
            self.gone.insert(id);
        }
    }

    fn capacity(&self, estate: &Estate, now: Time) -> Capacity {
        let instance = |id: &String| {
            let (node, flaw) = (self.node(id), self.flaw(id, now).map(|flaw| format!("{id}: {flaw}")));
            ScalingInstance { id: id.clone(), weight: 1, node, flaw }
        };
        let desired = estate.found.group.state().map_or(0, |group| group.desired);
        Capacity { desired, instances: estate.instances.keys().map(instance).collect() }
    }
}

fn members(listing: Value) -> Vec<Member> {
    let member = |item: &Value| {
        let mut fields: BTreeMap<String, Value> = item.as_object()?.clone().into_iter().collect();
        Some(Member { id: fields.remove("id")?.as_str()?.to_owned(), fields })
    };
    listing.as_array().into_iter().flatten().filter_map(member).collect()
}
