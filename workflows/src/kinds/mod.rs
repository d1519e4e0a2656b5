//! The part of a machine that differs by kind. A new kind joins the run here.

pub mod group;
pub mod infrakit;
pub mod instance_group;
pub mod node_group;
pub(crate) mod node_replacement;
pub mod rolling_update;
pub mod schedule;
pub mod sync;
mod withdrawal;
pub(crate) mod workflow;

use rollbook_engine::Segment;
use serde::{Deserialize, Serialize};

use self::{
    group::{Group, GroupEvent, GroupMachine},
    instance_group::{Provisioning, ProvisioningMachine, rules::State},
    node_group::{NodeGroup, NodeGroupMachine},
    node_replacement::WrittenNodeReplacement,
    rolling_update::{InPlace, InPlaceMachine, WrittenRollingUpdate},
    schedule::{ScheduleMachine, Scheduled},
    sync::{Mode, Sync, SyncMachine, WrittenEnrollmentSync},
    withdrawal::{Withdrawal, WithdrawalMachine},
    workflow::{Workflow, WrittenWorkflow},
};
use crate::{
    definition::Definition,
    members::Source,
    rollout::Rollout,
    run::{
        Applied, Ask, Drive, Event, Holds, Move, Notes, Progress, Pulse, Reply, Report, Scope, Stamp, illegal,
    },
    steps::{Action, Graph},
    syntax::forms::Either,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum KindState {
    Workflow(Box<Graph>),
    Schedule(Box<ScheduleMachine>),
    InPlace(Box<InPlaceMachine>),
    Group(Box<GroupMachine>),
    Sync(Box<SyncMachine>),
    NodeGroup(Box<NodeGroupMachine>),
    Provisioning(Box<ProvisioningMachine>),
    Withdrawal(Box<WithdrawalMachine>),
}

impl Body {
    /// The lock that it takes: that of its fleet, or that of a sync's target.
    pub fn fleet(&self) -> Option<String> {
        let target_of = |sync: &str| format!("{sync} (target)");
        match self {
            Self::Workflow(_) | Self::Schedule(_) => None,
            Self::Provisioning(def) => Some(def.fleet()),
            Self::InPlace(def) => Some(def.rollout.fleet.clone()),
            Self::Group(def) => Some(def.rollout.fleet.clone()),
            Self::NodeGroup(def) => Some(format!("{} (node group)", def.name)),
            Self::Sync(def) => Some(target_of(&def.name)),
            Self::Withdrawal(def) => Some(target_of(&def.sync)),
        }
    }

    /// Whether a run of it goes on for ever.
    pub fn loops(&self) -> bool {
        match self {
            Self::Sync(_) | Self::NodeGroup(_) | Self::Schedule(_) => true,
            Self::Group(group) => group.every.is_some(),
            Self::InPlace(update) => update.nodes().is_some_and(|nodes| nodes.every.is_some()),
            _ => false,
        }
    }

    /// Whether it owns something that `destroy` can remove.
    pub fn owns(&self) -> bool {
        matches!(self, Self::Sync(_) | Self::Group(_) | Self::NodeGroup(_) | Self::Provisioning(_))
    }
}

impl KindState {
    pub fn new(def: &Body) -> Self {
        match def {
            Body::Workflow(def) => Self::Workflow(Graph::new(&def.steps).into()),
            Body::Provisioning(def) => Self::Provisioning(ProvisioningMachine::new(def).into()),
            Body::Schedule(_) => Self::Schedule(Box::default()),
            Body::InPlace(_) => Self::InPlace(Box::default()),
            Body::Group(_) => Self::Group(Box::default()),
            Body::NodeGroup(def) => Self::NodeGroup(NodeGroupMachine::new(def).into()),
            Body::Sync(_) => Self::Sync(Box::default()),
            Body::Withdrawal(def) => Self::Withdrawal(WithdrawalMachine::new(def).into()),
        }
    }

    fn rollout(&self) -> Option<&Rollout> {
        if let Self::InPlace(update) = self { update.rollout.as_ref() } else { None }
    }

    pub fn apply(
        &mut self,
        def: &Body,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => graph.apply(&def.steps, at, event, stamp, notes),
            (Self::Provisioning(group), _) => group.apply(at, event, stamp, notes),
            (Self::Schedule(schedule), _) => schedule.apply(event),
            (Self::InPlace(update), Body::InPlace(def)) => update.apply(def, at, event, stamp, notes),
            (Self::Group(group), Body::Group(def)) => group.apply(def, at, event, stamp, notes),
            (Self::NodeGroup(group), Body::NodeGroup(def)) => group.apply(def, at, event, stamp, notes),
            (Self::Sync(sync), Body::Sync(def)) => sync.apply(def, at, event, stamp, notes),
            (Self::Withdrawal(withdrawal), _) => withdrawal.apply(at, event, stamp, notes),
            _ => Err(illegal("a run of this kind")),
        }
    }

    pub fn reopen(&mut self, def: &Body) {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => graph.reopen(&def.steps),
            (Self::Provisioning(group), Body::Provisioning(def)) => group.reopen(def),
            (Self::InPlace(update), Body::InPlace(def)) => {
                update.rollout.iter_mut().for_each(|it| it.reopen(def.terms()))
            }
            (Self::Group(group), _) => group.start_over(),
            (Self::NodeGroup(group), _) => group.start_over(),
            (Self::Sync(sync), _) => sync.start_over(),
            (Self::Withdrawal(withdrawal), _) => withdrawal.start_over(),
            _ => {}
        }
    }

    pub fn pulse(&self) -> Pulse {
        match self {
            Self::Workflow(graph) => graph.pulse(),
            Self::Provisioning(group) => group.pulse(),
            Self::Schedule(schedule) => schedule.pulse(),
            Self::InPlace(update) => update.pulse(),
            Self::Group(group) => group.pulse(),
            Self::NodeGroup(group) => group.pulse(),
            Self::Sync(sync) => sync.pulse(),
            Self::Withdrawal(withdrawal) => withdrawal.pulse(),
        }
    }

    pub fn wants_lock(&self, def: &Body, scope: Scope) -> bool {
        match (self, def) {
            (Self::Group(group), Body::Group(def)) => group.wants_lock(def, scope),
            (Self::NodeGroup(group), Body::NodeGroup(def)) => group.wants_lock(def, scope),
            (Self::Sync(sync), _) => sync.wants_lock(Mode::of(scope)),
            (Self::Withdrawal(withdrawal), _) => withdrawal.wants_lock(),
            (Self::InPlace(update), _) => !update.is_resting(),
            _ => true,
        }
    }

    /// Whether one of its children holds a lock.
    pub fn has_lock(&self) -> bool {
        matches!(self, Self::Workflow(graph) if graph.has_lock())
    }

    /// Whether no holder of its lock keeps that while it waits for a person.
    pub fn locks_briefly(&self) -> bool {
        matches!(self, Self::Withdrawal(_))
    }

    /// A withdrawal's hold is its step's. Were it to stay for that, its lock would block the release of others.
    pub fn has_own_holds(&self) -> bool {
        !matches!(self, Self::Withdrawal(_))
    }

    /// Whether it may end with holds that go when its parent's do.
    pub fn can_owe_holds(&self) -> bool {
        matches!(self, Self::Workflow(_))
    }

    /// Drops what it has left in the store for a hold that a person has released.
    pub fn forget(&self, notes: &mut Notes) {
        if let Self::Withdrawal(withdrawal) = self {
            withdrawal.forget(notes);
        }
    }

    pub fn may_undo_by_itself(&self) -> bool {
        !matches!(self, Self::Group(group) if !group.may_undo_by_itself())
    }

    pub fn provisioning_state(&self) -> Option<State> {
        if let Self::Provisioning(group) = self { Some(group.state()) } else { None }
    }

    /// A workflow that is told to keep its holds is done without releasing them.
    pub fn is_done(&self, def: &Body, scope: Scope, holds: Holds) -> bool {
        match (self, def) {
            (Self::Workflow(graph), _) => {
                graph.is_through() && (graph.is_clean() || holds == Holds::Keep && graph.pulse().is_still())
            }
            (Self::Provisioning(group), _) => group.is_done(),
            (Self::Group(group), Body::Group(def)) => group.is_done(def, scope),
            (Self::NodeGroup(group), Body::NodeGroup(def)) => group.is_done(def, scope),
            (Self::Sync(sync), _) => sync.is_done(Mode::of(scope)),
            (Self::Withdrawal(withdrawal), _) => withdrawal.is_done(),
            (Self::InPlace(update), Body::InPlace(def)) => update.is_done(def, scope),
            _ => false,
        }
    }

    /// Whether a kind that loops has converged or cannot, or `None` while it is at work.
    pub fn verdict(&self) -> Option<bool> {
        match self {
            Self::Group(group) => group.verdict(),
            Self::NodeGroup(group) => group.verdict(),
            Self::Sync(sync) => sync.verdict(),
            Self::InPlace(update) => update.verdict(),
            _ => None,
        }
    }

    pub fn is_undoing(&self) -> bool {
        match self {
            Self::Workflow(graph) => graph.is_undoing(),
            Self::Provisioning(group) => group.is_undoing(),
            Self::Group(group) => group.is_undoing(),
            _ => self.rollout().is_some_and(Rollout::is_undoing),
        }
    }

    pub fn progress(&self, def: &Body) -> Progress {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => {
                Progress { done: graph.passed(), total: def.steps.len() }
            }
            (Self::Provisioning(group), _) => group.progress(),
            (Self::Schedule(schedule), _) => schedule.progress(),
            (Self::Group(group), Body::Group(def)) => group.progress(def),
            (Self::NodeGroup(group), _) => group.progress(),
            (Self::Sync(sync), _) => sync.progress(),
            (_, Body::InPlace(def)) => {
                self.rollout().map(Rollout::progress).unwrap_or_else(|| match &def.members {
                    Source::List(members) => Progress { done: 0, total: members.len() },
                    _ => Progress::default(),
                })
            }
            _ => Progress::default(),
        }
    }

    /// How many members of its own rollout have failed and been skipped, if it has one.
    pub fn setbacks(&self) -> Option<(usize, usize)> {
        self.rollout().map(|rollout| (rollout.roster.census.failed, rollout.roster.census.skipped))
    }

    /// Whether it may have changed something that no release takes back.
    pub fn has_changed(&self, def: &Body) -> bool {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => graph.has_changed(&def.steps),
            (Self::Provisioning(group), _) => group.has_changed(),
            (Self::Group(group), _) => group.has_begun(),
            _ => self.rollout().is_some_and(|rollout| rollout.has_begun),
        }
    }

    pub fn is_undoable(&self, def: &Body) -> bool {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => graph.is_undoable(&def.steps),
            (Self::Provisioning(group), _) => group.is_undoable(),
            (Self::Group(group), Body::Group(def)) => group.is_undoable(def),
            (_, Body::InPlace(def)) => self.rollout().is_some_and(|rollout| rollout.is_undoable(def.terms())),
            _ => false,
        }
    }

    /// Whether it has a rollback of its own. One that has not is only stopped.
    pub fn can_turn(&self, def: &Body) -> bool {
        let has_graph = matches!(self, Self::Provisioning(group) if group.has_agenda());
        has_graph || matches!(self, Self::Workflow(_)) || self.rollout().is_some() || self.is_undoable(def)
    }

    /// The event that turns it round.
    pub fn plan_undo(&self, def: &Body) -> Option<Move> {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => Some(graph.plan_undo(&def.steps, false, None)),
            (Self::Provisioning(group), _) => group.plan_undo(),
            (Self::Group(_), _) => Some(Move::record(GroupEvent::Undoing {})),
            (_, Body::InPlace(def)) => Some(self.rollout()?.plan_undo(def.terms())),
            _ => None,
        }
    }

    pub fn decide(&self, def: &Body, scope: Scope, drive: Drive) -> Option<Move> {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => {
                graph.decide(&def.steps, scope, drive, def.max_parallel)
            }
            (Self::Provisioning(group), Body::Provisioning(def)) => group.decide(def, scope, drive),
            (Self::Schedule(schedule), Body::Schedule(def)) => {
                schedule.decide(def, scope.run.wall_clock(), drive)
            }
            (Self::InPlace(update), Body::InPlace(def)) => update.decide(def, scope, drive),
            (Self::Group(group), Body::Group(def)) => group.decide(def, scope, drive),
            (Self::NodeGroup(group), Body::NodeGroup(def)) => group.decide(def, scope, drive),
            (Self::Sync(sync), Body::Sync(def)) => sync.decide(def, Mode::of(scope), scope, drive),
            (Self::Withdrawal(withdrawal), Body::Withdrawal(def)) => withdrawal.decide(def, scope, drive),
            _ => None,
        }
    }

    pub fn consult(&self, def: &Body, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => graph.consult(&def.steps, scope, at, ask),
            (Self::Provisioning(group), Body::Provisioning(def)) => group.consult(def, scope, at, ask),
            (Self::Schedule(schedule), Body::Schedule(def)) => schedule.consult(def, scope, ask),
            (Self::InPlace(update), Body::InPlace(def)) => update.consult(def, scope, at, ask),
            (Self::Group(group), Body::Group(def)) => group.consult(def, scope, at, ask),
            (Self::NodeGroup(group), Body::NodeGroup(def)) => group.consult(def, scope, at, ask),
            (Self::Sync(sync), Body::Sync(def)) => sync.consult(def, Mode::of(scope), scope, at, ask),
            (Self::Withdrawal(withdrawal), Body::Withdrawal(def)) => withdrawal.consult(def, scope, at, ask),
            _ => None,
        }
    }

    pub fn report(&self, def: &Body, scope: Scope, report: &mut Report) {
        match (self, def) {
            (Self::Workflow(graph), Body::Workflow(def)) => graph.report(&def.steps, scope, report),
            (Self::Provisioning(group), Body::Provisioning(def)) => group.report(def, scope, report),
            (Self::InPlace(update), Body::InPlace(def)) => update.report(def, scope, report),
            (Self::Group(group), Body::Group(def)) => group.report(def, scope, report),
            (Self::NodeGroup(group), Body::NodeGroup(def)) => group.report(def, scope, report),
            (Self::Sync(sync), _) => sync.report(report),
            (Self::Withdrawal(withdrawal), _) => withdrawal.report(report),
            _ => {}
        }
    }
}

/// The part of a definition that differs by kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// `kind: workflow`.
    Workflow(Workflow),
    /// `kind: rolling-update` with `members`.
    InPlace(Box<InPlace>),
    /// `kind: rolling-update` with `group`, or an InfraKit group.
    Group(Box<Group>),
    /// `kind: enrollment-sync`, or an InfraKit enrollment.
    Sync(Box<Sync>),
    /// Deckhouse's `NodeGroup`.
    NodeGroup(Box<NodeGroup>),
    /// instance-manager's `InstanceGroup`.
    Provisioning(Box<Provisioning>),
    /// The child that a `withdraw` step, or its release, runs.
    Withdrawal(Withdrawal),
    /// The run that starts a definition at the times of its `schedule`.
    Schedule(Box<Scheduled>),
}

impl Body {
    /// The definitions that its steps use.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Definition> {
        let graphs = match self {
            Self::Sync(_)
            | Self::NodeGroup(_)
            | Self::Provisioning(_)
            | Self::Withdrawal(_)
            | Self::Schedule(_) => Vec::new(),
            Self::Group(group) => vec![&group.rollout.around, &group.drain],
            Self::Workflow(workflow) => vec![&workflow.steps],
            Self::InPlace(update) => vec![&update.rollout.around, &update.each],
        };
        graphs.into_iter().flat_map(|steps| steps.iter()).filter_map(|step| match &step.task.action {
            Action::Use(child) => Some(&child.definition),
            _ => None,
        })
    }
}

pub type WrittenDocument = Either<
    WrittenWorkflow,
    Either<WrittenRollingUpdate, Either<WrittenEnrollmentSync, WrittenNodeReplacement>>,
>;
