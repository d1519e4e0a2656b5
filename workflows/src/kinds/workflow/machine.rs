//! A workflow's machine, which is one step graph.

use super::Workflow;
use crate::{prelude::*, steps::Graph};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkflowMachine(Graph);

impl Kind for WorkflowMachine {
    type Spec = Workflow;

    fn new(def: &Workflow) -> Self {
        Self(Graph::new(&def.steps))
    }

    fn apply(
        &mut self,
        def: &Workflow,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        self.0.apply(&def.steps, at, event, stamp, notes)
    }

    fn reopen(&mut self, def: &Workflow) {
        self.0.reopen(&def.steps);
    }

    fn decide(&self, def: &Workflow, scope: Scope, directive: Directive) -> Option<Decision> {
        self.0.decide(&def.steps, scope, directive, def.max_parallel)
    }

    fn consult(&self, def: &Workflow, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        self.0.consult(&def.steps, scope, at, query)
    }

    fn status_flags(&self) -> StatusFlags {
        self.0.status_flags()
    }

    fn wants_lock(&self, _: &Workflow, _: Scope) -> bool {
        true
    }

    /// A workflow that is told to keep its holds is done without releasing them.
    fn is_done(&self, _: &Workflow, _: Scope, holds: HoldPolicy) -> bool {
        let may_keep_holds = holds == HoldPolicy::Keep && self.0.status_flags().is_idle();
        self.0.is_complete() && (self.0.is_clean() || may_keep_holds)
    }

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    fn has_changed(&self, def: &Workflow) -> bool {
        self.0.has_changed(&def.steps)
    }

    fn rollback(&self) -> Option<&dyn Rollback<Workflow>> {
        Some(self)
    }

    fn child_has_lock(&self) -> bool {
        self.0.has_lock()
    }
}

impl Rollback<Workflow> for WorkflowMachine {
    fn is_undoing(&self) -> bool {
        self.0.is_undoing()
    }

    fn can_plan_undo(&self, _: &Workflow) -> bool {
        true
    }

    fn is_undoable(&self, def: &Workflow) -> bool {
        self.0.is_undoable(&def.steps)
    }

    fn may_undo_by_itself(&self) -> bool {
        true
    }

    fn plan_undo(&self, def: &Workflow) -> Option<Decision> {
        Some(self.0.plan_undo(&def.steps, false, None))
    }
}

impl Inspect for WorkflowMachine {
    fn summary(&self, def: &Workflow) -> KindSummary {
        KindSummary::of(self.0.passed(), def.steps.len())
    }

    fn report(&self, def: &Workflow, scope: Scope, report: &mut Report) {
        self.0.report(&def.steps, scope, report);
    }
}
