//! The part of a machine that differs by kind. A new kind joins the run here.

use rollbook_engine::Segment;
use serde::{Deserialize, Serialize};

use super::{
    graph::Graph,
    group::Group,
    in_place::InPlace,
    node_group::NodeGroup,
    provisioning::Provisioning,
    rollout::Rollout,
    schedule::Schedule,
    sync::{Mode, Sync, Withdrawal},
};
use crate::{
    definition::{Body as Def, Source},
    run::{
        drive::{Applied, Drive, Holds, Move, Pulse, Stamp, illegal},
        event::{Event, group::GroupEvent},
        notes::Notes,
        report::Report,
        scope::{Ask, Reply, Scope},
        status::Progress,
    },
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Body {
    Workflow(Box<Graph>),
    Schedule(Box<Schedule>),
    InPlace(Box<InPlace>),
    Group(Box<Group>),
    Sync(Box<Sync>),
    NodeGroup(Box<NodeGroup>),
    Provisioning(Box<Provisioning>),
    Withdrawal(Box<Withdrawal>),
}

impl Def {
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

impl Body {
    pub fn new(def: &Def) -> Self {
        match def {
            Def::Workflow(def) => Self::Workflow(Graph::new(&def.steps).into()),
            Def::Provisioning(def) => Self::Provisioning(Provisioning::new(def).into()),
            Def::Schedule(_) => Self::Schedule(Box::default()),
            Def::InPlace(_) => Self::InPlace(Box::default()),
            Def::Group(_) => Self::Group(Box::default()),
            Def::NodeGroup(def) => Self::NodeGroup(NodeGroup::new(def).into()),
            Def::Sync(_) => Self::Sync(Box::default()),
            Def::Withdrawal(def) => Self::Withdrawal(Withdrawal::new(def).into()),
        }
    }

    fn rollout(&self) -> Option<&Rollout> {
        if let Self::InPlace(update) = self { update.rollout.as_ref() } else { None }
    }

    pub fn apply(
        &mut self,
        def: &Def,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.apply(&def.steps, at, event, stamp, notes),
            (Self::Provisioning(group), _) => group.apply(at, event, stamp, notes),
            (Self::Schedule(schedule), _) => schedule.apply(event),
            (Self::InPlace(update), Def::InPlace(def)) => update.apply(def, at, event, stamp, notes),
            (Self::Group(group), Def::Group(def)) => group.apply(def, at, event, stamp, notes),
            (Self::NodeGroup(group), Def::NodeGroup(def)) => group.apply(def, at, event, stamp, notes),
            (Self::Sync(sync), Def::Sync(def)) => sync.apply(def, at, event, stamp, notes),
            (Self::Withdrawal(withdrawal), _) => withdrawal.apply(at, event, stamp, notes),
            _ => Err(illegal("a run of this kind")),
        }
    }

    pub fn reopen(&mut self, def: &Def) {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.reopen(&def.steps),
            (Self::Provisioning(group), Def::Provisioning(def)) => group.reopen(def),
            (Self::InPlace(update), Def::InPlace(def)) => {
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

    pub fn wants_lock(&self, def: &Def, scope: Scope) -> bool {
        match (self, def) {
            (Self::Group(group), Def::Group(def)) => group.wants_lock(def, scope),
            (Self::NodeGroup(group), Def::NodeGroup(def)) => group.wants_lock(def, scope),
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

    pub fn provisioning_state(&self) -> Option<crate::instance_manager::State> {
        if let Self::Provisioning(group) = self { Some(group.state()) } else { None }
    }

    /// A workflow that is told to keep its holds is done without releasing them.
    pub fn is_done(&self, def: &Def, scope: Scope, holds: Holds) -> bool {
        match (self, def) {
            (Self::Workflow(graph), _) => {
                graph.is_through() && (graph.is_clean() || holds == Holds::Keep && graph.pulse().is_still())
            }
            (Self::Provisioning(group), _) => group.is_done(),
            (Self::Group(group), Def::Group(def)) => group.is_done(def, scope),
            (Self::NodeGroup(group), Def::NodeGroup(def)) => group.is_done(def, scope),
            (Self::Sync(sync), _) => sync.is_done(Mode::of(scope)),
            (Self::Withdrawal(withdrawal), _) => withdrawal.is_done(),
            (Self::InPlace(update), Def::InPlace(def)) => update.is_done(def, scope),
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

    pub fn progress(&self, def: &Def) -> Progress {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => {
                Progress { done: graph.passed(), total: def.steps.len() }
            }
            (Self::Provisioning(group), _) => group.progress(),
            (Self::Schedule(schedule), _) => schedule.progress(),
            (Self::Group(group), Def::Group(def)) => group.progress(def),
            (Self::NodeGroup(group), _) => group.progress(),
            (Self::Sync(sync), _) => sync.progress(),
            (_, Def::InPlace(def)) => {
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
    pub fn has_changed(&self, def: &Def) -> bool {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.has_changed(&def.steps),
            (Self::Provisioning(group), _) => group.has_changed(),
            (Self::Group(group), _) => group.has_begun(),
            _ => self.rollout().is_some_and(|rollout| rollout.has_begun),
        }
    }

    pub fn is_undoable(&self, def: &Def) -> bool {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.is_undoable(&def.steps),
            (Self::Provisioning(group), _) => group.is_undoable(),
            (Self::Group(group), Def::Group(def)) => group.is_undoable(def),
            (_, Def::InPlace(def)) => self.rollout().is_some_and(|rollout| rollout.is_undoable(def.terms())),
            _ => false,
        }
    }

    /// Whether it has a rollback of its own. One that has not is only stopped.
    pub fn can_turn(&self, def: &Def) -> bool {
        let has_graph = matches!(self, Self::Provisioning(group) if group.has_agenda());
        has_graph || matches!(self, Self::Workflow(_)) || self.rollout().is_some() || self.is_undoable(def)
    }

    /// The event that turns it round.
    pub fn plan_undo(&self, def: &Def) -> Option<Move> {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => Some(graph.plan_undo(&def.steps, false, None)),
            (Self::Provisioning(group), _) => group.plan_undo(),
            (Self::Group(_), _) => Some(Move::record(GroupEvent::Undoing {})),
            (_, Def::InPlace(def)) => Some(self.rollout()?.plan_undo(def.terms())),
            _ => None,
        }
    }

    pub fn decide(&self, def: &Def, scope: Scope, drive: Drive) -> Option<Move> {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => {
                graph.decide(&def.steps, scope, drive, def.max_parallel)
            }
            (Self::Provisioning(group), Def::Provisioning(def)) => group.decide(def, scope, drive),
            (Self::Schedule(schedule), Def::Schedule(def)) => {
                schedule.decide(def, scope.run.wall_clock(), drive)
            }
            (Self::InPlace(update), Def::InPlace(def)) => update.decide(def, scope, drive),
            (Self::Group(group), Def::Group(def)) => group.decide(def, scope, drive),
            (Self::NodeGroup(group), Def::NodeGroup(def)) => group.decide(def, scope, drive),
            (Self::Sync(sync), Def::Sync(def)) => sync.decide(def, Mode::of(scope), scope, drive),
            (Self::Withdrawal(withdrawal), Def::Withdrawal(def)) => withdrawal.decide(def, scope, drive),
            _ => None,
        }
    }

    pub fn consult(&self, def: &Def, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.consult(&def.steps, scope, at, ask),
            (Self::Provisioning(group), Def::Provisioning(def)) => group.consult(def, scope, at, ask),
            (Self::Schedule(schedule), Def::Schedule(def)) => schedule.consult(def, scope, ask),
            (Self::InPlace(update), Def::InPlace(def)) => update.consult(def, scope, at, ask),
            (Self::Group(group), Def::Group(def)) => group.consult(def, scope, at, ask),
            (Self::NodeGroup(group), Def::NodeGroup(def)) => group.consult(def, scope, at, ask),
            (Self::Sync(sync), Def::Sync(def)) => sync.consult(def, Mode::of(scope), scope, at, ask),
            (Self::Withdrawal(withdrawal), Def::Withdrawal(def)) => withdrawal.consult(def, scope, at, ask),
            _ => None,
        }
    }

    pub fn report(&self, def: &Def, scope: Scope, report: &mut Report) {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.report(&def.steps, scope, report),
            (Self::Provisioning(group), Def::Provisioning(def)) => group.report(def, scope, report),
            (Self::InPlace(update), Def::InPlace(def)) => update.report(def, scope, report),
            (Self::Group(group), Def::Group(def)) => group.report(def, scope, report),
            (Self::NodeGroup(group), Def::NodeGroup(def)) => group.report(def, scope, report),
            (Self::Sync(sync), _) => sync.report(report),
            (Self::Withdrawal(withdrawal), _) => withdrawal.report(report),
            _ => {}
        }
    }
}
