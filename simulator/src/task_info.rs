//! What a task is for, as derived from the definition alone. The world uses this to decide what a command does.

use std::rc::Rc;

use rollbook_workflows::{
    guards::Guard,
    rollout::HEALTH_STEP,
    steps::{Action, OnUnknown, Step},
};

use crate::{kinds, prelude::*};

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

    /// The label of a step's task in this phase.
    pub fn label(self, step: &str) -> String {
        match self {
            Self::Do => step.to_owned(),
            Self::Undo => format!("{step} (undo)"),
            Self::Release => format!("{step} (release)"),
        }
    }
}

/// What a step does to its member, apart from changing it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    Hold,
    Withdrawal,
    Reboot,
    Terminate,
    Health,
    /// It disrupts nothing, and only a hold with a lease is taken by it.
    Silence,
    /// It disrupts nothing.
    Preparation,
}

#[derive(Debug, Clone, Default)]
pub struct TaskInfo {
    pub run: usize,
    /// When the task's intent was recorded.
    pub intended: Time,
    pub phase: Phase,
    /// True if the step has been done before, as when a rollback passes a gate again.
    pub is_redo: bool,
    /// True if an earlier attempt at the step was recorded, whether or not a crash kept it from being sent.
    pub is_later_attempt: bool,
    /// True if the task is an `only_if`.
    pub asks_need: bool,
    pub role: Role,
    pub step: String,
    /// Names the task in timings and reports. A read that belongs to no step has no label.
    pub label: Option<String>,
    pub member: Option<String>,
    /// The innermost fleet that the task works on.
    pub fleet: Option<Fleet>,
    pub may_repeat: bool,
    /// The holds that the task's step needs directly.
    pub relies_on: Vec<String>,
    /// True if the task's run removes everything that it owns.
    pub is_destroying: bool,
    /// The guard that the task polls, and the members that its definition lists itself.
    pub guard: Option<Rc<(Guard, Vec<String>)>>,
}

#[derive(Debug, Clone)]
pub struct Fleet {
    pub name: String,
    /// The path of the step whose child works on the fleet. It tells two updates of one fleet apart.
    pub path: String,
    pub has_gate: bool,
    /// How many members may be out of service. A plain group has no such limit: its check counts the members in
    /// service.
    pub most_down: Option<Count>,
    /// The number of members, if the definition gives it.
    pub size: Option<usize>,
    pub group: Option<GroupBudget>,
}

/// The budget of a group.
#[derive(Debug, Clone)]
pub struct GroupBudget {
    pub name: String,
    pub max_unavailable: Count,
    pub max_surge: Count,
}

/// A walk down a definition and its children, along the address of a task.
pub struct Walk<'a> {
    /// The innermost definition that has been entered.
    pub definition: &'a Definition,
    /// The steps that lead to that definition, joined by `/`.
    pub path: String,
    /// The names of all steps passed so far.
    pub passed: Vec<&'a str>,
    /// The group of the node group's zone that has been entered.
    pub zone: Option<&'a Group>,
    pub graph: Option<&'a Steps>,
    pub step: Option<&'a Step>,
    /// True within the steps that run on members before any is taken.
    pub is_preparing: bool,
    pub fleet: Option<Fleet>,
}

impl<'a> Walk<'a> {
    fn along(definition: &'a Definition, at: &'a Address) -> Self {
        let (path, passed) = Default::default();
        let mut walk = Self {
            definition,
            path,
            passed,
            zone: None,
            graph: None,
            step: None,
            is_preparing: false,
            fleet: None,
        };
        kinds::enter(&mut walk);
        for segment in &at.0 {
            match (segment, walk.graph) {
                (Segment::Step(name), Some(graph)) => walk.step = graph.find(name).map(|node| &graph[node]),
                (Segment::Part(_), Some(_)) if let Some(child) = walk.step.and_then(Step::child) => {
                    let (definition, path) = (&child.definition, walk.passed.join("/"));
                    walk = Self { definition, path, zone: None, graph: None, ..walk };
                    kinds::enter(&mut walk);
                }
                _ => kinds::descend(&mut walk, segment),
            }
            if let Segment::Step(name) = segment {
                walk.passed.push(name);
            }
        }
        walk
    }
}

impl TaskInfo {
    /// Describes the task that the event `opening` started.
    pub fn new(run: usize, submission: &Submission, opening: &Entry<Event>) -> Self {
        let at = &opening.at;
        let walk = Walk::along(&submission.definition, at);
        let (phase, step) = (Phase::of(&opening.event), walk.passed.join("/"));
        let task = walk.step.and_then(|step| match phase {
            Phase::Do => Some(&step.task),
            Phase::Undo => step.undo.as_ref().map(|undo| &undo.task),
            Phase::Release => step.release.as_deref(),
        });
        let parents = walk.passed.split_last().map_or(&[][..], |(_, parents)| parents);
        let sibling = |name: &String| [parents, &[name.as_str()]].concat().join("/");
        let is_hold = |name: &&String| {
            walk.graph.is_some_and(|graph| graph.find(name).is_some_and(|node| graph[node].release.is_some()))
        };
        let relies_on = walk.step.iter().flat_map(|step| &step.needs).filter(is_hold);
        let facts = kinds::facts(&walk.definition.body);
        let guard = Guard::find(facts.guards, &at.0[at.0.len().saturating_sub(1)..]).map(|index| {
            let members = facts.fixed_list.iter().flat_map(|(_, list)| *list).map(|member| member.id.clone());
            Rc::new((facts.guards[index].clone(), members.collect()))
        });
        let attempt = Line::full(opening).fields.get("attempt").and_then(Value::as_u64);
        Self {
            run,
            intended: opening.time,
            phase,
            is_redo: matches!(opening.event, Event::Redo(_)),
            is_later_attempt: attempt.is_some_and(|number| number > 1),
            asks_need: walk.step.is_some_and(|step| step.only_if.is_some())
                && Line::full(opening).r#type == "step_checking"
                || task.is_some_and(|task| matches!(task.action, Action::OnlyIf(_))),
            role: role(&walk, task.map(|task| &task.action), at),
            label: label(at, phase, &step).filter(|_| guard.is_none()),
            guard,
            member: at.member().map(str::to_owned),
            may_repeat: task.is_none_or(|task| task.on_unknown == OnUnknown::Repeat),
            relies_on: relies_on.map(sibling).collect(),
            is_destroying: matches!(submission.purpose, Purpose::Destroy | Purpose::Terminate),
            step,
            fleet: walk.fleet,
        }
    }
}

fn role(walk: &Walk, action: Option<&Action>, at: &Address) -> Role {
    let name = walk.passed.last().copied();
    let is_member_step = matches!(at.0[..], [.., Segment::Member(_), Segment::Step(_)]);
    match kinds::role(&walk.definition.body, name) {
        Role::Withdrawal => Role::Withdrawal,
        _ if walk.is_preparing => Role::Preparation,
        _ if matches!(action, Some(Action::Reboot(_))) => Role::Reboot,
        _ if matches!(action, Some(Action::Silence(_))) => Role::Silence,
        _ if walk.step.is_some_and(|step| step.release.is_some()) => Role::Hold,
        _ if is_member_step && name == Some(HEALTH_STEP) => Role::Health,
        role => role,
    }
}

/// The label of the task at an address. A change that is not a step, such as `add web-1`, is labelled with its verb.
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
