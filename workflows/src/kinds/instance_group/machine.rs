//! The state machine of an `InstanceGroup`. It discovers the account's resources once, plans the changes, and runs
//! them as steps.
//!
//! | Part | Entered by | States |
//! |---|---|---|
//! | discovery | creation | `Init` |
//! | the change plan | planned | `InitCreate`, `InitUpdate` or `InitDelete` |
//! | its questions and its changes | their steps | `ReconcileModifying`, or `Deleting` |
//! | its rollout | `capacity`, `upgrade` | `InitUpgrade` |
//! | the wait for its nodes | `ready` | `ReconcileModified` |
//! | the end | the last step | `Ready`, `Locked` or `Deleted` |
//! | any | refused; a step that fails; a destroy that leaves something | `Error` |
//!
//! A rollback undoes the changes in reverse order. Once the group launches what it did before, the restoration
//! replaces the instances that were launched since. That happens before the earlier changes are undone, because those
//! instances still rely on them. If the run created the group, the restoration comes first, and drains its nodes.

use super::{Provisioning, events::*, resources::*, rules::InstanceGroupState, steps};
use crate::{
    prelude::*,
    run::{Outputs, RunEvent},
    steps::{Graph, GraphEvent, GraphView},
};

/// The steps that change what a scaling group launches, in their order.
pub(super) const LAUNCH_STEPS: [&str; 2] = [TEMPLATE_STEP, SCALING_GROUP_STEP];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProvisioningMachine {
    pub(super) discovery: (Graph, Steps),
    pub(super) refusal: Option<String>,
    pub(super) work: Option<PlannedWork>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PlannedWork {
    pub(super) change_plan: ChangePlan,
    pub(super) graph: Graph,
    /// Set when a rollback begins, if the run had changed what the group launches.
    pub(super) restoration: Option<Graph>,
    /// For each step that did not remove its resource, what stays and why.
    pub(super) kept: BTreeMap<String, String>,
}

impl PlannedWork {
    /// What was to be removed and is still there, with the reasons.
    pub(super) fn remains(&self) -> impl Iterator<Item = &String> {
        self.change_plan.remains.iter().chain(self.kept.values())
    }

    /// True if the run was to delete the group, has done all that it can, and has left something.
    pub(super) fn falls_short(&self) -> bool {
        let deletes = self.change_plan.ends == InstanceGroupState::Deleted;
        deletes && self.graph.is_complete() && self.graph.is_clean() && self.remains().next().is_some()
    }

    /// A change prints something only if it leaves its resource, because that is in use.
    fn note_kept(&mut self, name: &str, event: &Event) {
        let steps = &self.change_plan.steps;
        let action = steps.find(name).map(|step| &steps[step].task.action);
        let Some(Action::Call(Call::Provisioning(operation))) = action else { return };
        let AwsOperation::Change(resource, _) = &**operation else { return };
        let is_skipped = self.graph.state_of(steps, name) == Some(State::Skipped);
        match event.as_job() {
            Some((_, JobEvent::Succeeded { output })) if output.stdout.is_empty() => self.kept.remove(name),
            Some((_, JobEvent::Succeeded { output })) => {
                self.kept.insert(name.into(), output.stdout.trim().into())
            }
            _ if is_skipped && self.change_plan.ends == InstanceGroupState::Deleted => self
                .kept
                .insert(name.into(), format!("{resource} may remain, because the step {name} was skipped")),
            _ => None,
        };
    }
    fn apply(&mut self, at: &[Segment], event: &Event, stamp: Stamp, notes: &mut Notes) -> Applied {
        let ChangePlan { steps, restoration, .. } = &self.change_plan;
        match (at, event, &mut self.restoration) {
            ([Segment::Step(name), ..], _, Some(graph)) if restoration.find(name).is_some() => {
                graph.apply(restoration, at, event, stamp, notes)?;
                // A cancelled rollback may have been begun again before this step was over.
                if let ([_], Event::Step(JobEvent::Cancelled { .. })) = (at, event) {
                    graph.reopen(restoration);
                }
                return Ok(());
            }
            ([], Event::Steps(GraphEvent::Undoing { .. }), Some(graph)) => graph.reopen(restoration),
            ([], Event::Steps(GraphEvent::Undoing { undo, .. }), graph) => {
                let causes =
                    if self.change_plan.creates() { &[SCALING_GROUP_STEP][..] } else { &LAUNCH_STEPS };
                let relaunches = undo.iter().any(|step| causes.contains(&step.as_str()));
                *graph = (relaunches && !restoration.is_empty()).then(|| Graph::new(restoration));
            }
            _ => {}
        }
        self.graph.apply(steps, at, event, stamp, notes)?;
        if let [Segment::Step(name)] = at {
            self.note_kept(name, event);
        }
        Ok(())
    }

    fn decide(&self, scope: Scope, directive: Directive) -> Option<Decision> {
        let ChangePlan { steps, restoration, .. } = &self.change_plan;
        let own = |directive| self.graph.decide(steps, scope, directive, 1);
        let Some(restoring) = &self.restoration else { return own(directive) };
        let restore = |directive| restoring.decide(restoration, scope, directive, 1);
        let first_launch_step = LAUNCH_STEPS.iter().find_map(|name| steps.find(name));
        let is_its_turn = self.change_plan.creates() || self.graph.next_in_script() < first_launch_step;
        let is_due = !restoring.is_complete() && is_its_turn;
        if !is_due {
            return restore(directive.at_most(StopMode::Pause)).or_else(|| own(directive));
        }
        // The upgrade that the rollback interrupted must release its nodes before the restoration begins.
        let paused = directive.at_most(StopMode::Pause);
        own(paused).or_else(|| restore(if self.graph.status_flags().is_idle() { directive } else { paused }))
    }
}

impl ProvisioningMachine {
    /// The graphs of the discovery, the changes and the restoration. Step names are unique across them.
    pub(super) fn parts(&self) -> impl Iterator<Item = GraphView<'_>> {
        let work = self.work.iter().flat_map(|PlannedWork { change_plan, graph, restoration, .. }| {
            let restoration = restoration.as_ref().map(|graph| GraphView(graph, &change_plan.restoration));
            [GraphView(graph, &change_plan.steps)].into_iter().chain(restoration)
        });
        [GraphView(&self.discovery.0, &self.discovery.1)].into_iter().chain(work)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.work.is_some() && self.parts().all(|GraphView(graph, _)| graph.is_complete() && graph.is_clean())
    }
}

impl Kind for ProvisioningMachine {
    type Spec = Provisioning;

    fn new(def: &Provisioning) -> Self {
        let steps = steps::discovery(def);
        Self { discovery: (Graph::new(&steps), steps), refusal: None, work: None }
    }

    fn apply(
        &mut self,
        _: &Provisioning,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (at, event, &mut self.work) {
            ([], Event::Provisioning(ProvisioningEvent::Planned(change_plan)), work) => {
                let graph = Graph::new(&change_plan.steps);
                let change_plan = (**change_plan).clone();
                *work = Some(PlannedWork { graph, change_plan, restoration: None, kept: BTreeMap::new() });
            }
            ([], Event::Provisioning(ProvisioningEvent::Refused { cause }), _) => {
                self.refusal = Some(cause.clone())
            }
            ([Segment::Step(name), ..], _, _) if name == steps::DISCOVERY_STEP => {
                self.discovery.0.apply(&self.discovery.1, at, event, stamp, notes)?;
            }
            (_, _, Some(work)) => work.apply(at, event, stamp, notes)?,
            (_, _, None) => return Err(illegal("a group that has not been surveyed")),
        }
        Ok(())
    }

    fn reopen(&mut self, def: &Provisioning) {
        match &mut self.work {
            Some(work) => work.graph.reopen(&work.change_plan.steps),
            None => *self = Self::new(def),
        }
    }

    fn status_flags(&self) -> StatusFlags {
        self.parts().fold(StatusFlags::default(), |flags, GraphView(graph, _)| flags | graph.status_flags())
    }

    fn has_changed(&self, _: &Provisioning) -> bool {
        self.parts().any(|GraphView(graph, steps)| graph.has_changed(steps))
    }

    fn decide(&self, def: &Provisioning, scope: Scope, directive: Directive) -> Option<Decision> {
        let (discovery, steps) = &self.discovery;
        if let Some(work) = &self.work {
            if work.falls_short() && directive.stop_mode == StopMode::Continue {
                let cause = Vec::from_iter(work.remains().map(String::as_str)).join("; ");
                return Some(Decision::record(RunEvent::Failing { cause }));
            }
            return work.decide(scope, directive);
        }
        if !discovery.is_complete() {
            return discovery.decide(steps, scope, directive, 1);
        }
        if directive.stop_mode != StopMode::Continue {
            return None;
        }
        if let Some(cause) = &self.refusal {
            return Some(Decision::record(RunEvent::Failing { cause: cause.clone() }));
        }
        let change_plan = match GraphView(discovery, steps).stdout(steps::DISCOVERY_STEP) {
            Some(printed) => ChangePlan::read(def, printed, scope.purpose().destroys()),
            None => Err("the run cannot continue without the step `survey`, which was skipped".into()),
        };
        Some(Decision::record(match change_plan {
            Ok(change_plan) => ProvisioningEvent::Planned(change_plan.into()),
            Err(cause) => ProvisioningEvent::Refused { cause },
        }))
    }

    fn consult(&self, def: &Self::Spec, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        let site = self.work.as_ref().map_or_else(|| Site::of(def), |work| work.change_plan.site.clone());
        self.parts().find_map(|GraphView(graph, steps)| graph.consult(steps, scope.at_site(&site), at, query))
    }

    fn wants_lock(&self, _: &Provisioning, _: Scope) -> bool {
        true
    }

    fn is_done(&self, _: &Provisioning, _: Scope, _: HoldPolicy) -> bool {
        self.is_complete() && !self.work.as_ref().is_some_and(PlannedWork::falls_short)
    }

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    fn rollback(&self) -> Option<&dyn Rollback<Provisioning>> {
        Some(self)
    }
}

impl Rollback<Provisioning> for ProvisioningMachine {
    fn is_undoing(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.graph.is_undoing())
    }

    fn is_undoable(&self, _: &Provisioning) -> bool {
        self.work.as_ref().is_some_and(|PlannedWork { change_plan, graph, restoration, .. }| {
            graph.is_undoable(&change_plan.steps) || restoration.as_ref().is_some_and(|it| !it.is_complete())
        })
    }

    fn can_plan_undo(&self, _: &Provisioning) -> bool {
        self.work.is_some()
    }

    fn may_undo_by_itself(&self) -> bool {
        true
    }

    fn plan_undo(&self, _: &Provisioning) -> Option<Decision> {
        self.work.as_ref().map(|work| work.graph.plan_undo(&work.change_plan.steps, false, None))
    }
}
