//! What the simulator knows about each kind of run. No other module matches on a [`Body`].
//!
//! Every match here lists all kinds and has no wildcard arm, so a new kind does not compile until it is handled.

use rollbook_workflows::{
    guards::Guard,
    kinds::{
        Body,
        instance_group::{Provisioner, Provisioning},
        node_group::NodeGroup,
        rolling_update::{InPlace, PREPARE},
        schedule::Overlap,
        sync::{KeySelector, Sync},
    },
    kubernetes::TERMINATE_STEP,
    rollout::{Budget, HEALTH_STEP},
};

use crate::{
    checker::{InForce, SharedLimit},
    prelude::*,
    rehearsal::{EARLIER_HASH, Sampler, Setup},
    task_info::{GroupBudget, Walk},
};

/// The kinds that only put something into force. They have no steps, and are never rehearsed.
macro_rules! standing {
    () => {
        Body::Budget(_) | Body::HandPermit(_) | Body::Freeze(_)
    };
}

/// The address segment under which a rollout's `around` steps run.
const AROUND: &str = "around";
const CORDON_STEP: &str = "cordon";

/// What the simulator needs to know about a definition, beyond what its `Spec` declares.
#[derive(Default)]
pub struct Facts<'a> {
    /// The groups of instances that it maintains.
    pub groups: Vec<&'a Group>,
    /// True if the instances of those groups join the cluster, as nodes of a group with the definition's name.
    pub joins_cluster: bool,
    /// The sync whose target it maintains.
    pub sync: Option<&'a Sync>,
    /// The name of the sync that it withdraws a member from.
    pub withdraws_from: Option<&'a String>,
    /// The fields that its budget reads, and that made-up members must therefore have.
    pub budget_fields: Vec<&'a String>,
    /// The scope and the members of an update in place that lists them itself.
    pub fixed_list: Option<(&'a str, &'a [Member])>,
    /// True if it must start no run while an earlier one is unfinished.
    pub forbids_overlap: bool,
    pub guards: &'a [Guard],
    pub has_waves: bool,
    /// The budget of an update in place.
    pub budget: Option<&'a Budget>,
}

pub fn facts(body: &Body) -> Facts<'_> {
    let none = Facts::default();
    match body {
        Body::InPlace(update) => {
            let (budget, scope) =
                (&update.rollout.budget, update.rollout.scope.as_deref().unwrap_or_default());
            let budget_fields = budget.one_at_a_time.iter().chain(budget.max_per.keys()).collect();
            Facts {
                budget_fields,
                guards: &update.rollout.guards,
                has_waves: update.rollout.has_waves(),
                budget: Some(budget),
                fixed_list: update.members.fixed_members().map(|list| (scope, list)),
                ..none
            }
        }
        Body::Group(group) => Facts {
            groups: vec![group],
            guards: &group.rollout.guards,
            has_waves: group.rollout.has_waves(),
            ..none
        },
        Body::Workflow(workflow) => Facts { guards: &workflow.guards, ..none },
        Body::Sync(sync) => Facts { sync: Some(sync), ..none },
        Body::NodeGroup(nodes) => {
            Facts { groups: nodes.zone_groups().collect(), joins_cluster: true, ..none }
        }
        Body::Withdrawal(withdrawal) => Facts { withdraws_from: Some(&withdrawal.sync), ..none },
        Body::Schedule(run) => Facts { forbids_overlap: run.schedule.overlap != Overlap::Allow, ..none },
        Body::Provisioning(_) | standing!() => none,
    }
}

fn ids(source: &Source) -> Option<Vec<String>> {
    Some(source.fixed_members()?.iter().map(|member| member.id.clone()).collect())
}

/// The limit of an update in place of plain members. `inventory` is the size of a list that it does not give itself.
pub fn own_limit(body: &Body, inventory: usize) -> Option<SharedLimit> {
    match body {
        Body::InPlace(update) if update.members.nodes().is_none() => {
            let members = ids(&update.members);
            Some(SharedLimit {
                name: format!("the budget of fleet {}", update.rollout.fleet),
                most_down: update
                    .rollout
                    .budget
                    .most_down(members.as_ref().map_or(inventory, Vec::len))
                    .max(1),
                has_gate: update.each.find(HEALTH_STEP).is_some(),
                members,
            })
        }
        Body::Workflow(_) | Body::InPlace(_) | Body::Group(_) | Body::Sync(_) | Body::NodeGroup(_) => None,
        Body::Provisioning(_) | Body::Withdrawal(_) | Body::Schedule(_) | standing!() => None,
    }
}

/// What a run of a standing kind has in force, while it has anything.
pub fn in_force(body: &Body) -> Option<InForce> {
    match body {
        Body::Budget(budget) => {
            let members = ids(&budget.members)?;
            let (name, most_down) =
                (format!("budget {}", budget.name), budget.limit(members.len()).max_unavailable);
            Some(InForce::Budget(SharedLimit {
                name,
                members: Some(members),
                most_down,
                has_gate: budget.health.is_some(),
            }))
        }
        Body::HandPermit(permit) => Some(InForce::Permits(permit.members.clone())),
        Body::Freeze(freeze) => Some(InForce::Freeze { fleet: freeze.fleet.clone(), until: freeze.until }),
        Body::Workflow(_) | Body::InPlace(_) | Body::Group(_) | Body::Sync(_) | Body::NodeGroup(_) => None,
        Body::Provisioning(_) | Body::Withdrawal(_) | Body::Schedule(_) => None,
    }
}

/// The parts of a definition that a rehearsal rewrites in the same way for every kind.
#[derive(Default)]
pub struct PartsMut<'a> {
    /// The steps that run once.
    pub steps: Option<&'a mut Steps>,
    /// The steps that run for each member.
    pub each: Option<&'a mut Steps>,
    pub source: Option<&'a mut Source>,
}

pub fn parts_mut(body: &mut Body) -> PartsMut<'_> {
    let none = PartsMut::default();
    match body {
        Body::Workflow(workflow) => PartsMut { steps: Some(&mut workflow.steps), ..none },
        Body::InPlace(update) => {
            let InPlace { rollout, each, members, .. } = &mut **update;
            PartsMut { steps: Some(&mut rollout.around), each: Some(each), source: Some(members) }
        }
        Body::Group(group) => {
            PartsMut { steps: Some(&mut group.rollout.around), each: Some(&mut group.drain), ..none }
        }
        Body::Sync(sync) => PartsMut { source: Some(&mut sync.members), ..none },
        Body::NodeGroup(_)
        | Body::Provisioning(_)
        | Body::Withdrawal(_)
        | Body::Schedule(_)
        | standing!() => none,
    }
}

/// Sets the name by which other runs refer to a group or a sync.
pub fn set_name(body: &mut Body, name: &str) {
    match body {
        Body::Group(group) => {
            group.name = name.to_owned();
            group.rollout.fleet = name.to_owned();
        }
        Body::Sync(sync) => sync.name = name.to_owned(),
        Body::Workflow(_) | Body::InPlace(_) | Body::NodeGroup(_) | Body::Provisioning(_) => {}
        Body::Withdrawal(_) | Body::Schedule(_) | standing!() => {}
    }
}

/// The body of a run that maintains only this group.
pub fn group_body(group: Group) -> Body {
    Body::Group(group.into())
}

/// Removes the settings that only the real world could satisfy, and records what is assumed in their place.
pub fn simplify(body: &mut Body, setup: &mut Setup) {
    match body {
        Body::Provisioning(group) => {
            if let Some(sync) = group.withdraw.take() {
                let name = &group.name;
                setup.assume(format!("The instances of group {name} leave and join sync {sync} at once."));
            }
        }
        Body::Sync(sync) => {
            let name = &sync.name;
            setup.assume(format!("The target of sync {name} starts empty, and every member has a key."));
            sync.key = KeySelector::Id;
            if sync.entry_key != KeySelector::Id {
                sync.entry_key = KeySelector::Tag(sync.dialect.source_tag().into());
            }
        }
        Body::Workflow(_) | Body::InPlace(_) | Body::Group(_) | Body::NodeGroup(_) => {}
        Body::Withdrawal(_) | Body::Schedule(_) | standing!() => {}
    }
}

/// Creates what a rehearsed definition works on, other than its groups and the members of its source.
pub fn populate(definition: &Definition, setup: &mut Setup) {
    match &definition.body {
        Body::Provisioning(group) => {
            let (mut before, name) = (group.clone(), &group.name);
            let Provisioner::Eks(eks) = &mut before.provisioner else {
                return setup.assume(format!("Group {name} does not exist yet."));
            };
            eks.instance_type = EARLIER_HASH.into();
            let instances = format!("{} made-up instances", eks.min_size);
            setup.assume(format!("Group {name} has {instances}, all of an older launch template."));
            setup.earlier.push(Definition { body: Body::Provisioning(before), ..definition.clone() });
        }
        Body::NodeGroup(nodes) if nodes.cloud.is_none() => {
            for number in 1..=setup.count {
                setup.world.add_node(&format!("{}-{number}", nodes.name), Some(&nodes.name));
            }
            setup.assume(setup.made_up("nodes") + " Each asks for an update with a disruption.");
        }
        Body::Workflow(_) | Body::InPlace(_) | Body::Group(_) | Body::Sync(_) | Body::NodeGroup(_) => {}
        Body::Withdrawal(_) | Body::Schedule(_) | standing!() => {}
    }
}

pub fn clear_windows(body: &mut Body) {
    match body {
        Body::InPlace(update) => update.rollout.windows.clear(),
        Body::Group(group) => group.rollout.windows.clear(),
        Body::NodeGroup(nodes) => {
            nodes.windows.clear();
            zone_groups_mut(nodes).for_each(|group| group.rollout.windows.clear());
        }
        Body::Workflow(_)
        | Body::Sync(_)
        | Body::Provisioning(_)
        | Body::Withdrawal(_)
        | Body::Schedule(_)
        | standing!() => {}
    }
}

/// Reduces a definition's fleet to a sample, which keeps the budget of the whole fleet.
pub fn shrink(body: &mut Body, sampler: &mut Sampler) {
    match body {
        Body::InPlace(update) => sampler.source(&mut update.members, Some(&mut update.rollout.budget)),
        Body::Sync(sync) => sampler.source(&mut sync.members, None),
        Body::Group(group) => sampler.group(group),
        Body::NodeGroup(nodes) => zone_groups_mut(nodes).for_each(|group| sampler.group(group)),
        Body::Provisioning(group) => {
            if let Provisioner::Eks(eks) = &mut group.provisioner {
                eks.max_unavailable = Count::Number(eks.max_unavailable.ceil(eks.min_size as usize));
                eks.min_size = sampler.cap(eks.min_size as usize) as u32;
            }
        }
        Body::Workflow(_) | Body::Withdrawal(_) | Body::Schedule(_) | standing!() => {}
    }
}

fn zone_groups_mut(nodes: &mut NodeGroup) -> impl Iterator<Item = &mut Group> {
    nodes.cloud.iter_mut().flat_map(|cloud| cloud.machines.values_mut())
}

/// Updates a walk that has just entered its definition.
pub fn enter(walk: &mut Walk) {
    match &walk.definition.body {
        Body::Workflow(workflow) => walk.graph = Some(&workflow.steps),
        Body::NodeGroup(nodes) => walk.fleet = Some(Fleet::of_nodes(nodes, None, walk.path.clone())),
        // The work of a withdrawal counts as that of the `withdraw` step, so the walk stays at that step.
        Body::Withdrawal(_) => return,
        Body::InPlace(_)
        | Body::Group(_)
        | Body::Sync(_)
        | Body::Provisioning(_)
        | Body::Schedule(_)
        | standing!() => {}
    }
    walk.step = None;
}

/// Follows an address segment whose meaning depends on the kind: a member, or a name outside any step graph.
pub fn descend(walk: &mut Walk, segment: &Segment) {
    let path = walk.path.clone();
    let is_member = matches!(segment, Segment::Member(_));
    let is_around = matches!(segment, Segment::Step(name) if name == AROUND);
    match &walk.definition.body {
        Body::InPlace(update) if is_around => walk.graph = Some(&update.rollout.around),
        Body::InPlace(update)
            if let Some(preparation) = &update.preparation
                && matches!(segment, Segment::Step(name) if name == PREPARE) =>
        {
            walk.graph = Some(&preparation.steps);
            walk.is_preparing = true;
        }
        Body::InPlace(_) if walk.is_preparing => {}
        Body::InPlace(update) if is_member => {
            walk.graph = Some(&update.each);
            walk.fleet = Some(Fleet::in_place(update, path));
        }
        Body::Group(group) if is_around => walk.graph = Some(&group.rollout.around),
        Body::Group(group) if is_member => {
            walk.graph = Some(&group.drain);
            walk.fleet = Some(Fleet::of_group(group, path));
        }
        Body::NodeGroup(nodes) if let Segment::Step(zone) = segment => {
            walk.zone = nodes.cloud.as_ref().and_then(|cloud| cloud.machines.get(zone));
            walk.fleet = Some(Fleet::of_nodes(nodes, walk.zone, path));
        }
        Body::NodeGroup(_) if is_member => walk.graph = walk.zone.map(|zone| &zone.drain),
        Body::Provisioning(group) if is_member => {
            walk.fleet = Fleet::of_instances(group, walk.passed.join("/"))
        }
        Body::InPlace(_) | Body::Group(_) | Body::NodeGroup(_) | Body::Provisioning(_) => {}
        Body::Workflow(_) | Body::Sync(_) | Body::Withdrawal(_) | Body::Schedule(_) | standing!() => {}
    }
}

/// The role that a kind gives to its step of this name.
pub fn role(body: &Body, step: Option<&str>) -> Role {
    let replaces_nodes = body.source().and_then(Source::nodes).is_some_and(|nodes| nodes.are_replaced);
    match body {
        Body::Withdrawal(_) => Role::Withdrawal,
        // An InstanceGroup derives its steps from discovery, so only their names say what they do.
        Body::Provisioning(_) if step == Some(CORDON_STEP) => Role::Hold,
        Body::Provisioning(_) if step == Some(TERMINATE_STEP) => Role::Terminate,
        Body::InPlace(_) if step == Some(TERMINATE_STEP) && replaces_nodes => Role::Terminate,
        Body::Workflow(_) | Body::InPlace(_) | Body::Group(_) | Body::Sync(_) => Role::Plain,
        Body::NodeGroup(_) | Body::Provisioning(_) | Body::Schedule(_) | standing!() => Role::Plain,
    }
}

impl Fleet {
    fn in_place(update: &InPlace, path: String) -> Self {
        Self {
            name: update.rollout.fleet.clone(),
            path,
            has_gate: update.each.find(HEALTH_STEP).is_some(),
            most_down: Some(match (update.rollout.budget.min_available, update.members.fixed_members()) {
                (None, _) => update.rollout.budget.max_unavailable,
                (Some(_), Some(members)) => Count::Number(update.rollout.budget.most_down(members.len())),
                (Some(_), None) => Count::Percent(100),
            }),
            size: update.members.fixed_members().map(<[Member]>::len),
            group: None,
        }
    }

    fn of_group(group: &Group, path: String) -> Self {
        let (budget, max_surge) = (&group.rollout.budget, group.max_surge);
        let beyond_least =
            budget.min_available.map(|_| Count::Number(budget.most_down(group.goal.allocation.size())));
        let max_unavailable = beyond_least.unwrap_or(budget.max_unavailable);
        Self {
            name: group.rollout.fleet.clone(),
            path,
            has_gate: group.health.is_some(),
            most_down: None,
            size: None,
            group: Some(GroupBudget { name: group.name.clone(), max_unavailable, max_surge }),
        }
    }

    /// A simulated scaling group always has its minimum size.
    fn of_instances(group: &Provisioning, path: String) -> Option<Self> {
        let Provisioner::Eks(eks) = &group.provisioner else { return None };
        let size = eks.min_size as usize;
        let (name, most_down) = (group.name.clone(), Some(Count::Number(eks.max_unavailable.ceil(size))));
        Some(Self { name, path, has_gate: true, most_down, size: Some(size), group: None })
    }

    fn of_nodes(nodes: &NodeGroup, zone: Option<&Group>, path: String) -> Self {
        let group = zone.and_then(|zone| Self::of_group(zone, String::new()).group);
        let (name, most_down) = (nodes.name.clone(), Some(nodes.max_concurrent));
        Self { name, path, has_gate: true, most_down, size: None, group }
    }
}
