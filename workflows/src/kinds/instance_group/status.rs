//! What a provisioning run says of itself, and of what it would do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Provisioning, ProvisioningMachine,
    agenda::{CAPACITY_STEP, READY_STEP, RESTORE_STEP, UPGRADE_STEP},
    events::Agenda,
    machine::{LAUNCH_STEPS, PlannedWork},
    rules::{State, is_retryable},
};
use crate::{
    aws::Account,
    kinds::contract::{Inspect, Kind, KindSummary, Rollback},
    run::{self, Detail, Report, Reversal, Scope},
    steps::Bound,
};

pub(super) fn status(def: &Provisioning, state: State, agenda: Option<&Agenda>) -> InstanceGroupStatus {
    InstanceGroupStatus {
        name: def.fleet(),
        state,
        retryable: is_retryable(&state.to_string()),
        account: agenda.and_then(|it| it.account.clone()),
        resource: agenda.and_then(|it| it.resource.clone()),
        image: agenda.and_then(|it| it.image.clone()),
        changes: agenda.map(|it| it.changes.clone()).unwrap_or_default(),
        left_out: agenda.map(|it| it.left_out.clone()).unwrap_or_default(),
    }
}

impl ProvisioningMachine {
    pub fn state(&self) -> State {
        let is_failing = self.refusal.is_some() || self.pulse().failing;
        let Some(PlannedWork { agenda, graph, restoration }) = self.work.as_ref().filter(|_| !is_failing)
        else {
            return if is_failing { State::Error } else { State::Init };
        };
        let has_begun =
            |name| graph.state_of(&agenda.steps, name).is_some_and(|it| it != run::State::Pending);
        let current = agenda.steps.get(graph.passed()).map(|step| step.name.as_str());
        match (agenda.begins, graph.is_undoing(), self.is_through()) {
            (_, false, true) => agenda.ends,
            (State::InitCreate, true, true) => State::Deleted,
            (_, true, true) => State::Ready,
            (State::InitCreate, true, _) => State::Deleting,
            (_, true, _) if restoration.as_ref().is_some_and(|it| it.began() > 0 && !it.is_through()) => {
                State::InitUpgrade
            }
            (_, true, _) => State::ReconcileModifying,
            _ if graph.began() == 0 => agenda.begins,
            (State::InitDelete, ..) => State::Deleting,
            _ if matches!(current, Some(CAPACITY_STEP | UPGRADE_STEP)) => State::InitUpgrade,
            _ if has_begun(READY_STEP) => State::ReconcileModified,
            _ => State::ReconcileModifying,
        }
    }
}

/// An `InstanceGroup`, as instance-manager would report it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InstanceGroupStatus {
    /// Its cluster, namespace and name, which is also the fleet that it locks.
    pub name: String,
    /// Its state.
    pub state: State,
    /// Whether a group in that state has more to do without being asked.
    pub retryable: bool,
    /// The account and the region.
    pub account: Option<Account>,
    /// The name of its scaling group, node group or Fargate profile.
    pub resource: Option<String>,
    /// The id of its image.
    pub image: Option<String>,
    /// What the run changes.
    pub changes: Vec<String>,
    /// What the run does not do, and why.
    pub left_out: Vec<String>,
}

impl Inspect for ProvisioningMachine {
    fn summary(&self, _: &Provisioning) -> KindSummary {
        let (done, total) =
            self.work.as_ref().map_or((0, 0), |work| (work.graph.passed(), work.agenda.steps.len()));
        KindSummary { provisioning: Some(self.state()), ..KindSummary::of(done, total) }
    }
    fn report(&self, def: &Provisioning, scope: Scope, report: &mut Report) {
        let first = report.reversals.len();
        self.parts().for_each(|Bound(graph, steps)| graph.report(steps, scope, report));
        if report.detail != Detail::All {
            return;
        }
        let mut own = status(def, self.state(), self.work.as_ref().map(|work| &work.agenda));
        // The image is the one that the run was to bring.
        own.image.take_if(|_| self.is_undoing());
        report.kinds.instance_groups.push(own);
        report
            .generated_steps
            .insert(report.at.step(), self.parts().map(|Bound(_, steps)| steps.clone()).collect());
        let Some(work) = self.work.as_ref().filter(|work| !work.agenda.restoration.is_empty()) else {
            return;
        };
        // No instance comes back, but one like it does.
        let name_of =
            |step: &str| report.at.step().map_or(step.to_owned(), |outer| format!("{outer}/{step}"));
        let (launch_steps, step, own) =
            (LAUNCH_STEPS.map(name_of), name_of(RESTORE_STEP), report.at.member());
        let restore = Reversal { step, member: own.map(Into::into), stays: None };
        let mut lines = report.reversals.split_off(first);
        lines.retain(|line| line.member == restore.member);
        let is_owed = work.restoration.as_ref().is_some_and(|graph| !graph.is_through());
        let last_launch_step = lines.iter().rposition(|line| launch_steps.contains(&line.step));
        if let Some(place) = last_launch_step.map(|place| place + 1).or(is_owed.then_some(0)) {
            lines.insert(place, restore);
        }
        report.reversals.extend(lines);
    }
}
