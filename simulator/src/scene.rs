//! What a piece of work is for, going by the definition alone. It tells the world what a command would do.

use rollbook_engine::{Address, Entry, Segment, Time};
use rollbook_workflows::{
    definition::{Count, Definition},
    kinds::{
        Body,
        group::Group,
        instance_group::{Provisioner, Provisioning},
        node_group::NodeGroup,
        rolling_update::InPlace,
    },
    kubernetes::TERMINATE_STEP,
    members::Source,
    rollout::HEALTH_STEP,
    run::{Event, Purpose, Submission},
    steps::{Action, OnUnknown, Step, Steps},
};

/// The name under which a rollout's own steps go.
const AROUND: &str = "around";
const CORDON_STEP: &str = "cordon";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Do,
    Undo,
    Release,
}

impl Phase {
    pub fn of(event: &Event) -> Self {
        match event {
            Event::Undo(_) => Self::Undo,
            Event::Release(_) => Self::Release,
            _ => Self::Do,
        }
    }

    /// Names this task of a step.
    pub fn label(self, step: &str) -> String {
        match self {
            Self::Do => step.to_owned(),
            Self::Undo => format!("{step} (undo)"),
            Self::Release => format!("{step} (release)"),
        }
    }
}

/// What a step does to its member, beyond being a change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    Hold,
    Withdrawal,
    Reboot,
    Terminate,
    Health,
}

#[derive(Debug, Clone, Default)]
pub struct Scene {
    pub run: usize,
    /// When its intent was recorded.
    pub intended: Time,
    pub phase: Phase,
    /// Whether its step has been done before, as when a rollback passes a gate again.
    pub is_redo: bool,
    pub role: Role,
    pub step: String,
    /// Names the task in timings and reports. A read that is no step's has none.
    pub label: Option<String>,
    pub member: Option<String>,
    /// The innermost fleet that it works on.
    pub fleet: Option<Fleet>,
    pub may_repeat: bool,
    /// The holds that its step needs directly.
    pub relies_on: Vec<String>,
    /// Whether its run is to remove all that it owns.
    pub is_destroying: bool,
}

#[derive(Debug, Clone)]
pub struct Fleet {
    pub name: String,
    /// The step whose child keeps it, which tells two updates of one fleet apart.
    pub path: String,
    pub has_gate: bool,
    /// Members that may be out of service. A group alone is judged by those that are in service.
    pub most_down: Option<Count>,
    /// How many members it has, where the definition says so.
    pub size: Option<usize>,
    pub group: Option<Quota>,
}

/// What a group's budget says.
#[derive(Debug, Clone)]
pub struct Quota {
    pub name: String,
    pub max_unavailable: Count,
    pub max_surge: Count,
}

impl Fleet {
    fn in_place(update: &InPlace, path: String) -> Self {
        Self {
            name: update.rollout.fleet.clone(),
            path,
            has_gate: update.each.find(HEALTH_STEP).is_some(),
            most_down: Some(update.rollout.budget.max_unavailable),
            size: if let Source::List(members) = &update.members { Some(members.len()) } else { None },
            group: None,
        }
    }

    fn of_group(group: &Group, path: String) -> Self {
        let (max_unavailable, max_surge) = (group.rollout.budget.max_unavailable, group.max_surge);
        Self {
            name: group.rollout.fleet.clone(),
            path,
            has_gate: group.health.is_some(),
            most_down: None,
            size: None,
            group: Some(Quota { name: group.name.clone(), max_unavailable, max_surge }),
        }
    }

    /// A simulated scaling group has its least size.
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

/// A walk down a definition along an address.
struct Walk<'a> {
    definition: &'a Definition,
    /// The steps passed before this definition.
    path: Vec<&'a str>,
    zone: Option<&'a Group>,
    graph: Option<&'a Steps>,
    step: Option<&'a Step>,
    fleet: Option<Fleet>,
}

impl<'a> Walk<'a> {
    fn enter(&mut self, definition: &'a Definition, passed: &[&'a str]) {
        (self.definition, self.path, self.zone) = (definition, passed.to_vec(), None);
        self.graph = if let Body::Workflow(it) = &definition.body { Some(&it.steps) } else { None };
        if let Body::NodeGroup(nodes) = &definition.body {
            self.fleet = Some(Fleet::of_nodes(nodes, None, self.path.join("/")));
        }
        if !matches!(definition.body, Body::Withdrawal(_)) {
            self.step = None;
        }
    }

    fn follow(&mut self, segment: &'a Segment, passed: &[&'a str]) {
        let path = self.path.join("/");
        match (segment, &self.definition.body, self.graph) {
            (Segment::Step(name), _, Some(graph)) => self.step = graph.find(name).map(|node| &graph[node]),
            (Segment::Step(name), Body::InPlace(it), _) if name == AROUND => {
                self.graph = Some(&it.rollout.around)
            }
            (Segment::Step(name), Body::Group(it), _) if name == AROUND => {
                self.graph = Some(&it.rollout.around)
            }
            (Segment::Step(name), Body::NodeGroup(nodes), _) => {
                self.zone = nodes.cloud.as_ref().and_then(|cloud| cloud.machines.get(name));
                self.fleet = Some(Fleet::of_nodes(nodes, self.zone, path));
            }
            (Segment::Member(_), Body::InPlace(it), _) => {
                (self.graph, self.fleet) = (Some(&it.each), Some(Fleet::in_place(it, path)))
            }
            (Segment::Member(_), Body::Group(it), _) => {
                (self.graph, self.fleet) = (Some(&it.drain), Some(Fleet::of_group(it, path)))
            }
            (Segment::Member(_), Body::NodeGroup(_), _) => self.graph = self.zone.map(|zone| &zone.drain),
            (Segment::Member(_), Body::Provisioning(it), _) => {
                self.fleet = Fleet::of_instances(it, passed.join("/"))
            }
            (Segment::Part(_), _, Some(_)) => {
                if let Some(child) = self.step.and_then(Step::child) {
                    self.enter(&child.definition, passed);
                }
            }
            _ => {}
        }
    }
}

impl Scene {
    /// The scene of the work that an entry opened.
    pub fn new(run: usize, submission: &Submission, opening: &Entry<Event>) -> Self {
        let (at, root) = (&opening.at, &submission.definition);
        let mut walk =
            Walk { definition: root, path: Vec::new(), zone: None, graph: None, step: None, fleet: None };
        let mut passed = Vec::new();
        walk.enter(root, &passed);
        for segment in &at.0 {
            walk.follow(segment, &passed);
            if let Segment::Step(name) = segment {
                passed.push(name);
            }
        }
        let (phase, step) = (Phase::of(&opening.event), passed.join("/"));
        let task = walk.step.and_then(|step| match phase {
            Phase::Do => Some(&step.task),
            Phase::Undo => step.undo.as_ref().map(|undo| &undo.task),
            Phase::Release => step.release.as_deref(),
        });
        let beside = |name: &str| {
            passed.iter().rev().skip(1).rev().chain([&name]).copied().collect::<Vec<_>>().join("/")
        };
        let is_hold = |name: &&String| {
            walk.graph.is_some_and(|graph| graph.find(name).is_some_and(|node| graph[node].release.is_some()))
        };
        let relies_on = walk.step.iter().flat_map(|step| &step.needs).filter(is_hold);
        Self {
            run,
            intended: opening.time,
            phase,
            is_redo: matches!(opening.event, Event::Redo(_)),
            role: role(&walk, task.map(|task| &task.action), passed.last().copied(), at),
            label: label(at, phase, &step),
            member: at.member().map(str::to_owned),
            may_repeat: task.is_none_or(|task| task.on_unknown == OnUnknown::Repeat),
            relies_on: relies_on.map(|name| beside(name)).collect(),
            is_destroying: matches!(submission.purpose, Purpose::Destroy | Purpose::Terminate),
            step,
            fleet: walk.fleet,
        }
    }
}

fn role(walk: &Walk, action: Option<&Action>, name: Option<&str>, at: &Address) -> Role {
    let is_members = matches!(at.0[..], [.., Segment::Member(_), Segment::Step(_)]);
    match (&walk.definition.body, name) {
        (Body::Withdrawal(_), _) => Role::Withdrawal,
        _ if matches!(action, Some(Action::Reboot(_))) => Role::Reboot,
        _ if walk.step.is_some_and(|step| step.release.is_some()) => Role::Hold,
        // Its steps follow from its survey, so only their names say what they are.
        (Body::Provisioning(_), Some(CORDON_STEP)) => Role::Hold,
        (Body::Provisioning(_), Some(TERMINATE_STEP)) => Role::Terminate,
        (_, Some(HEALTH_STEP)) if is_members => Role::Health,
        (Body::InPlace(update), Some(TERMINATE_STEP)) if matches!(&update.members, Source::Kubernetes(nodes) if nodes.are_replaced) => {
            Role::Terminate
        }
        _ => Role::Plain,
    }
}

/// A change that is no step of its own, such as `add web-1`, goes by its verb.
pub fn label(at: &Address, phase: Phase, step: &str) -> Option<String> {
    match at.0.last()? {
        Segment::Step(_) => Some(phase.label(step)),
        Segment::Part(name) => Some(verb_label(step, name.split_once(' ')?.0)),
        Segment::Member(_) => None,
    }
}

pub fn verb_label(step: &str, verb: &str) -> String {
    if step.is_empty() { verb.to_owned() } else { format!("{step}/{verb}") }
}
