//! The part of a machine that differs by kind. A new kind joins the run here.

use rollbook_engine::Segment;
use serde::{Deserialize, Serialize};

use super::{
    drive::{Applied, Drive, Move, Pulse, Stamp, illegal},
    event::Event,
    graph::Graph,
    in_place::InPlace,
    report::Report,
    rollout::Rollout,
    scope::{Ask, Reply, Scope},
    status::Progress,
};
use crate::definition::{self, Body as Def};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Body {
    Workflow(Box<Graph>),
    InPlace(Box<InPlace>),
}

impl Def {
    /// The fleet that it locks.
    pub fn fleet(&self) -> Option<&str> {
        match self {
            Self::Workflow(_) | Self::Group(_) | Self::Sync(_) | Self::Withdrawal(_) => None,
            Self::InPlace(def) => Some(&def.rollout.fleet),
        }
    }
}

impl Body {
    pub fn new(def: &Def) -> Self {
        match def {
            Def::Workflow(def) => Self::Workflow(Graph::new(&def.steps)),
            _ => Self::InPlace(Box::default()),
        }
    }

    fn rollout(&self) -> Option<&Rollout> {
        match self {
            Self::Workflow(_) => None,
            Self::InPlace(update) => update.rollout.as_ref(),
        }
    }

    pub fn apply(&mut self, def: &Def, at: &[Segment], event: &Event, stamp: Stamp) -> Applied {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.apply(&def.steps, at, event, stamp),
            (Self::InPlace(update), Def::InPlace(def)) => update.apply(def, at, event, stamp),
            _ => Err(illegal("a run of this kind")),
        }
    }

    pub fn reopen(&mut self, def: &Def) {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.reopen(&def.steps),
            (Self::InPlace(update), Def::InPlace(def)) => {
                update.rollout.iter_mut().for_each(|it| it.reopen(def.terms()))
            }
            _ => {}
        }
    }

    pub fn pulse(&self) -> Pulse {
        match self {
            Self::Workflow(graph) => graph.pulse(),
            Self::InPlace(update) => update.pulse(),
        }
    }

    pub fn is_done(&self) -> bool {
        match self {
            Self::Workflow(graph) => graph.is_through() && graph.is_clean(),
            Self::InPlace(update) => {
                update.rollout.as_ref().is_some_and(Rollout::is_done) && update.pulse().is_still()
            }
        }
    }

    pub fn is_undoing(&self) -> bool {
        match self {
            Self::Workflow(graph) => graph.is_undoing(),
            _ => self.rollout().is_some_and(Rollout::is_undoing),
        }
    }

    pub fn progress(&self, def: &Def) -> Progress {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => {
                Progress { done: graph.passed(), total: def.steps.len() }
            }
            (_, Def::InPlace(def)) => {
                self.rollout().map(Rollout::progress).unwrap_or_else(|| match &def.members {
                    definition::Source::List(members) => Progress { done: 0, total: members.len() },
                    _ => Progress::default(),
                })
            }
            _ => Progress::default(),
        }
    }

    /// Whether it may have changed something that no release takes back.
    pub fn has_changed(&self, def: &Def) -> bool {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.has_changed(&def.steps),
            _ => self.rollout().is_some_and(|rollout| rollout.has_begun),
        }
    }

    pub fn is_undoable(&self, def: &Def) -> bool {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.is_undoable(&def.steps),
            (_, Def::InPlace(def)) => self.rollout().is_some_and(|rollout| rollout.is_undoable(def.terms())),
            _ => false,
        }
    }

    /// The event that turns it round. One that has not begun has none, and is rolled back as it is.
    pub fn plan_undo(&self, def: &Def) -> Option<Move> {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => Some(graph.plan_undo(&def.steps, false, None)),
            (_, Def::InPlace(def)) => Some(self.rollout()?.plan_undo(def.terms())),
            _ => None,
        }
    }

    pub fn decide(&self, def: &Def, scope: Scope, drive: Drive) -> Option<Move> {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => {
                graph.decide(&def.steps, scope, drive, def.max_parallel)
            }
            (Self::InPlace(update), Def::InPlace(def)) => update.decide(def, scope, drive),
            _ => None,
        }
    }

    pub fn consult(&self, def: &Def, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.consult(&def.steps, scope, at, ask),
            (Self::InPlace(update), Def::InPlace(def)) => update.consult(def, scope, at, ask),
            _ => None,
        }
    }

    pub fn report(&self, def: &Def, scope: Scope, report: &mut Report) {
        match (self, def) {
            (Self::Workflow(graph), Def::Workflow(def)) => graph.report(&def.steps, scope, report),
            (Self::InPlace(update), Def::InPlace(def)) => update.report(def, scope, report),
            _ => {}
        }
    }
}
