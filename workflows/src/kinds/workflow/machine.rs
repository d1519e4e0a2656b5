//! A workflow's machine, which is one step graph under its guards.
//!
//! No step starts while a guard is not good, and the workflow only ends once a poll after its last step is good too.

use super::Workflow;
use crate::{
    guards::{Guard, Guards, Watch},
    prelude::*,
    steps::Graph,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkflowMachine {
    graph: Graph,
    #[serde(default, skip_serializing_if = "Guards::is_empty")]
    guards: Guards,
    /// The number of the event with which the last step passed, or a hold was released after that. It is 0 before.
    #[serde(default, skip_serializing_if = "is_default")]
    completed: u64,
    has_begun: bool,
}

impl WorkflowMachine {
    fn watch<'a>(&self, def: &'a Workflow, run: &RunFacts) -> Watch<'a> {
        Watch {
            guards: &def.guards,
            has_begun: self.has_begun,
            fresh_after: run.epoch.max(self.completed),
            comparison: None,
        }
    }

    /// True while the workflow or a child rolls back. That may be what mends the service, so no guard stops it.
    fn has_rollback(&self) -> bool {
        self.graph.is_undoing() || self.graph.status_flags().undoing
    }

    /// True if the guards have nothing against going on. They never hold up a rollback.
    fn may_go_on(&self, def: &Workflow, run: &RunFacts) -> bool {
        self.graph.is_undoing() || self.guards.allow(&self.watch(def, run))
    }
}

impl Kind for WorkflowMachine {
    type Spec = Workflow;

    fn new(def: &Workflow) -> Self {
        Self {
            graph: Graph::new(&def.steps),
            guards: Guards::new(&def.guards),
            completed: 0,
            has_begun: false,
        }
    }

    fn apply(
        &mut self,
        def: &Workflow,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        if let ([Segment::Part(_)], Event::Guard(event)) = (at, event) {
            return self.guards.apply(&def.guards, at, event, stamp);
        }
        self.graph.apply(&def.steps, at, event, stamp, notes)?;
        self.has_begun = true;
        let is_release = matches!(event, Event::Release(JobEvent::Succeeded { .. }));
        if self.graph.is_complete() && (self.completed == 0 || is_release) {
            self.completed = stamp.seq;
        }
        Ok(())
    }

    fn reopen(&mut self, def: &Workflow) {
        self.graph.reopen(&def.steps);
        self.guards.reopen();
    }

    fn decide(&self, def: &Workflow, scope: Scope, directive: Directive) -> Option<Decision> {
        let is_undoing = self.has_rollback();
        let may_go_on = self.may_go_on(def, scope.run);
        let is_over = directive.is_winding_up() || is_undoing || self.graph.is_complete() && may_go_on;
        let of_guards = if is_over {
            self.guards.stop(&def.guards)
        } else {
            self.guards.decide(&self.watch(def, scope.run))
        };
        of_guards.or_else(|| {
            let is_unwatched = is_undoing && !self.graph.is_undoing() && !def.guards.is_empty();
            let directive = if may_go_on && !is_unwatched { directive } else { directive.paused_by_guard() };
            let directive = directive.ending_leases_if(self.status_flags().troubled);
            self.graph.decide(&def.steps, scope, directive, def.max_parallel)
        })
    }

    fn consult(&self, def: &Workflow, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        if Guard::find(&def.guards, at).is_some() {
            return self.guards.consult(&self.watch(def, scope.run), &Vec::new, scope, at, query);
        }
        self.graph.consult(&def.steps, scope, at, query)
    }

    fn status_flags(&self) -> StatusFlags {
        let guards = self.guards.status_flags();
        self.graph.status_flags() | if self.has_rollback() { guards.muted() } else { guards }
    }

    fn wants_lock(&self, _: &Workflow, _: Scope) -> bool {
        true
    }

    /// A workflow that is told to keep its holds is done without releasing them.
    fn is_done(&self, def: &Workflow, scope: Scope, holds: HoldPolicy) -> bool {
        let may_keep_holds = holds == HoldPolicy::Keep && self.graph.status_flags().is_idle();
        self.graph.is_complete()
            && (self.graph.is_clean() || may_keep_holds)
            && self.may_go_on(def, scope.run)
            && !self.guards.status_flags().busy
    }

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    fn has_changed(&self, def: &Workflow) -> bool {
        self.graph.has_changed(&def.steps)
    }

    fn rollback(&self) -> Option<&dyn Rollback<Workflow>> {
        Some(self)
    }

    fn child_has_lock(&self) -> bool {
        self.graph.has_lock()
    }
}

impl Rollback<Workflow> for WorkflowMachine {
    fn is_undoing(&self) -> bool {
        self.graph.is_undoing()
    }

    fn can_plan_undo(&self, _: &Workflow) -> bool {
        true
    }

    fn is_undoable(&self, def: &Workflow) -> bool {
        self.graph.is_undoable(&def.steps)
    }

    fn may_undo_by_itself(&self) -> bool {
        true
    }

    fn plan_undo(&self, def: &Workflow) -> Option<Decision> {
        Some(self.graph.plan_undo(&def.steps, false, None))
    }
}

impl Inspect for WorkflowMachine {
    fn summary(&self, def: &Workflow) -> KindSummary {
        KindSummary::of(self.graph.passed(), def.steps.len())
    }

    fn report(&self, def: &Workflow, scope: Scope, report: &mut Report) {
        self.graph.report(&def.steps, scope, report);
        report.muted_if(self.has_rollback(), |report| self.guards.report(&def.guards, None, report));
    }
}
