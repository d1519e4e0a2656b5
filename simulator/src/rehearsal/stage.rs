//! The world in which a definition is rehearsed, and the forms of it that are.

use std::collections::BTreeSet;

use rollbook_engine::Time;
use rollbook_workflows::{
    definition::{Count, Definition},
    kinds::{
        Body,
        group::{Allocation, Group},
        instance_group::Provisioner,
        sync::KeySelector,
    },
    members::{Member, Source},
    rollout::{Budget, HEALTH_STEP},
    run::{Purpose, Selection, Submission},
    steps::Steps,
};

use super::{
    Casting,
    made_up::{self, Values},
};
use crate::{
    limits::{CLEAN_WORK, SAMPLE_MEMBERS, SURVEYED_MEMBERS},
    parts,
    simulation::{Simulation, remedy},
    world::World,
};

const EARLIER_HASH: &str = "earlier";

/// A definition, with the world that it starts in.
pub struct Stage {
    pub definition: Definition,
    past: Simulation,
    /// What had to be assumed for that, in words.
    pub assumptions: BTreeSet<String>,
}

fn submission(id: &str, definition: Definition, seed: u64, purpose: Purpose) -> Submission {
    let (uid, folder, selection) = (format!("{id}-{seed}"), ".".into(), Selection::default());
    Submission { id: id.into(), uid, definition, folder, selection, supersede: false, purpose }
}

impl Stage {
    /// `count` is how many members a live source has.
    pub fn new(mut definition: Definition, count: usize, now: Time) -> Self {
        let values = Values::of(&definition);
        let mut world = World::default();
        (world.inventory, world.fields, world.outputs) =
            (values.members(count), values.fields, values.outputs);
        let mut assumptions = BTreeSet::new();
        parts::rewrite(&mut definition, &mut |part| simplify(part, &mut assumptions));
        world.meet(&submission("", definition.clone(), 0, Purpose::Keep));
        let mut earlier = populate(&definition, count, &mut world, &mut assumptions);
        earlier.extend(syncs(&definition, &world, &mut assumptions));

        let mut past = Simulation::new(0, world, now - std::time::Duration::from_secs(3600));
        for (number, definition) in earlier.into_iter().enumerate() {
            // A past that does not come about shows as a problem of the rehearsal itself.
            if let Ok(run) =
                past.submit(submission(&format!("earlier-{number}"), definition, 0, Purpose::Once))
            {
                past.attend(CLEAN_WORK, &mut remedy, &|past| past.has_ended(run));
            }
        }
        Self { definition, past, assumptions }
    }

    /// A simulation whose one run is a form of the definition.
    pub fn begin(&self, definition: Definition, casting: &Casting, seed: u64) -> Option<Simulation> {
        let mut simulation = self.past.sequel(seed, casting.now);
        simulation.timings = casting.timings.medians();
        simulation.submit(submission("RUN", definition, casting.seed, Purpose::Keep)).ok()?;
        Some(simulation)
    }
}

/// Takes out what only the real world could make sense of.
fn simplify(definition: &mut Definition, assumptions: &mut BTreeSet<String>) {
    (definition.schedule, definition.notify) = Default::default();
    if let Body::Provisioning(group) = &mut definition.body
        && let Some(sync) = group.withdraw.take()
    {
        assumptions
            .insert(format!("The instances of group {} leave and join sync {sync} at once.", group.name));
    }
    if let Body::Sync(sync) = &mut definition.body {
        assumptions
            .insert(format!("The target of sync {} starts empty, and every member has a key.", sync.name));
        sync.key = KeySelector::Id;
        if sync.entry_key != KeySelector::Id {
            sync.entry_key = KeySelector::Tag(sync.dialect.source_tag().into());
        }
    }
}

fn source(body: &Body) -> Option<&Source> {
    match body {
        Body::InPlace(update) => Some(&update.members),
        Body::Sync(sync) => Some(&sync.members),
        _ => None,
    }
}

/// Makes the instances and nodes, and gives the groups as they were before.
fn populate(
    root: &Definition,
    count: usize,
    world: &mut World,
    assumptions: &mut BTreeSet<String>,
) -> Vec<Definition> {
    let (parts, mut earlier) = (parts::definitions(root), Vec::new());
    let mut known = BTreeSet::new();
    for (part, group) in
        parts.iter().flat_map(|part| parts::groups(&part.body).into_iter().map(move |it| (part, it)))
    {
        if known.insert(group.name.clone()) {
            let (group, size) = (as_before(group), group.goal.allocation.size());
            world.add_instances(&group);
            assumptions
                .insert(format!("Group {} has {size} made-up instances, all of an older spec.", group.name));
            earlier.push(Definition { body: Body::Group(group.into()), ..(*part).clone() });
        }
    }
    for part in parts {
        let made_up = |what: &str| format!("The {count} {what} are made up; --members N sets how many.");
        match (source(&part.body), &part.body) {
            (Some(Source::Live { .. }), _) => drop(assumptions.insert(made_up("members"))),
            (Some(Source::Kubernetes(_)), _) => {
                (1..=count).for_each(|number| world.add_node(&format!("node-{number}"), None));
                assumptions.insert(made_up("nodes"));
            }
            (Some(Source::Group(name)), _) if known.insert(name.clone()) => {
                if let Some(definition @ Definition { body: Body::Group(group), .. }) =
                    &made_up::group(name, count)
                {
                    world.meet(&submission("", definition.clone(), 0, Purpose::Keep));
                    world.add_instances(group);
                    earlier.push(definition.clone());
                }
                assumptions.insert(made_up(&format!("members of group {name}")));
            }
            (_, Body::Provisioning(group)) => {
                let mut before = group.clone();
                assumptions.insert(if let Provisioner::Eks(eks) = &mut before.provisioner {
                    eks.instance_type = EARLIER_HASH.into();
                    let size = eks.min_size;
                    earlier.push(Definition { body: Body::Provisioning(before), ..part.clone() });
                    format!(
                        "Group {} has {size} made-up instances, all of an older launch template.",
                        group.name
                    )
                } else {
                    format!("Group {} does not exist yet.", group.name)
                });
            }
            (_, Body::NodeGroup(nodes)) if nodes.cloud.is_none() => {
                (1..=count).for_each(|number| {
                    world.add_node(&format!("{}-{number}", nodes.name), Some(&nodes.name))
                });
                assumptions.insert(made_up("nodes") + " Each asks for an update with a disruption.");
            }
            _ => {}
        }
    }
    earlier
}

fn as_before(group: &Group) -> Group {
    let mut before = group.clone();
    before.goal.hash = EARLIER_HASH.into();
    (before.health, before.every, before.rollout.around) = (None, None, Steps::default());
    before
}

/// The syncs that `withdraw` steps name, and that the definition does not run itself.
fn syncs(root: &Definition, world: &World, assumptions: &mut BTreeSet<String>) -> Vec<Definition> {
    let parts = parts::definitions(root);
    let withdraws_from = |part: &Definition, name: &str| {
        parts::definitions(part).iter().any(|it| matches!(&it.body, Body::Withdrawal(it) if it.sync == name))
    };
    let names: BTreeSet<&String> = parts
        .iter()
        .filter_map(|part| if let Body::Withdrawal(it) = &part.body { Some(&it.sync) } else { None })
        .collect();
    let is_own =
        |name: &String| parts.iter().any(|part| matches!(&part.body, Body::Sync(it) if it.name == *name));
    let mut syncs = Vec::new();
    for name in names.into_iter().filter(|name| !is_own(name)) {
        let (mut ids, mut group) = (BTreeSet::new(), None);
        for part in parts.iter().filter(|part| withdraws_from(part, name)) {
            match (source(&part.body), &part.body) {
                (Some(Source::List(members)), _) => {
                    ids.extend(members.iter().map(|member| member.id.clone()))
                }
                (Some(Source::Live { .. }), _) => {
                    ids.extend(world.inventory.iter().map(|member| member.id.clone()))
                }
                (Some(Source::Kubernetes(_)), _) => ids.extend(world.cluster.names().cloned()),
                (Some(Source::Group(name)), _) => group = Some(name),
                (_, Body::Group(own)) => group = Some(&own.name),
                _ => {}
            }
        }
        let listed = ids.into_iter().map(|id| Member { id, fields: Default::default() }).collect();
        syncs.extend(made_up::sync(name, group.cloned().map_or(Source::List(listed), Source::Group)));
        assumptions.insert(format!("Sync {name} has every member, and no brake holds a withdrawal."));
    }
    syncs
}

pub fn without_windows(mut definition: Definition) -> Definition {
    parts::rewrite(&mut definition, &mut |part| {
        let groups = match &mut part.body {
            Body::InPlace(update) => return update.rollout.windows.clear(),
            Body::NodeGroup(nodes) => {
                nodes.windows.clear();
                nodes.cloud.iter_mut().flat_map(|cloud| cloud.machines.values_mut()).collect()
            }
            Body::Group(group) => vec![&mut **group],
            _ => Vec::new(),
        };
        groups.into_iter().for_each(|group| group.rollout.windows.clear());
    });
    definition
}

/// The form for the run without faults. A step that fails there waits, so that the rest can be rehearsed.
pub fn for_clean_run(stage: &mut Stage) -> Definition {
    let mut definition = stage.definition.clone();
    parts::rewrite(&mut definition, &mut |part| {
        part.on_failure = None;
        let Body::InPlace(update) = &mut part.body else { return };
        if matches!(update.members, Source::Live { .. }) {
            update.members = Source::List(stage.past.world.inventory.clone());
        }
        if matches!(&update.members, Source::List(members) if members.len() > SURVEYED_MEMBERS) {
            // Only a gate of that name is surveyed. No step needs it, and no user's step can have the new one.
            parts::rewrite_steps(&mut update.each, &mut |step| {
                if step.name == HEALTH_STEP {
                    step.name = UNSURVEYED.into();
                    stage.assumptions.insert("The time for surveys of the whole fleet is left out.".into());
                }
            });
        }
    });
    definition
}

/// The name of a gate that is not surveyed.
pub const UNSURVEYED: &str = "\u{0}health";

/// The same on a few members, among them those in `needed`, with the budget that the whole fleet has.
/// Also gives whether that leaves any out.
pub fn sample(mut definition: Definition, count: usize, needed: &BTreeSet<&String>) -> (Definition, bool) {
    let mut is_cut = false;
    parts::rewrite(&mut definition, &mut |part| {
        let mut cut = |source: &mut Source| {
            let size = if let Source::List(members) = source { members.len() } else { count };
            if let Source::List(members) = source {
                let mut places = 0..SAMPLE_MEMBERS;
                members.retain(|member| places.next().is_some() || needed.contains(&member.id));
            }
            is_cut |= size > SAMPLE_MEMBERS;
            size
        };
        let groups = match &mut part.body {
            Body::InPlace(update) => return resolve(&mut update.rollout.budget, cut(&mut update.members)),
            Body::Provisioning(group) => {
                if let Provisioner::Eks(eks) = &mut group.provisioner {
                    eks.max_unavailable = Count::Number(eks.max_unavailable.ceil(eks.min_size as usize));
                    is_cut |= eks.min_size as usize > SAMPLE_MEMBERS;
                    eks.min_size = eks.min_size.min(SAMPLE_MEMBERS as u32);
                }
                Vec::new()
            }
            Body::Sync(sync) => {
                cut(&mut sync.members);
                Vec::new()
            }
            Body::NodeGroup(nodes) => {
                nodes.cloud.iter_mut().flat_map(|it| it.machines.values_mut()).collect()
            }
            Body::Group(group) => vec![&mut **group],
            _ => Vec::new(),
        };
        for group in groups {
            let size = group.goal.allocation.size();
            resolve(&mut group.rollout.budget, size);
            group.max_surge = Count::Number(group.max_surge.ceil(size));
            is_cut |= size > SAMPLE_MEMBERS;
            match &mut group.goal.allocation {
                Allocation::Size(size) => *size = SAMPLE_MEMBERS.min(*size),
                Allocation::LogicalIds(ids) => ids.truncate(SAMPLE_MEMBERS),
            }
        }
    });
    (without_windows(definition), is_cut)
}

fn resolve(budget: &mut Budget, size: usize) {
    budget.max_unavailable = Count::Number(budget.max_unavailable.floor(size));
    budget.max_failures = Count::Number(budget.max_failures.floor(size));
    budget.canary = Count::Number(budget.canary.ceil(size));
}
