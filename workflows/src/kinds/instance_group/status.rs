//! What `status` and `list` show for an InstanceGroup.

use super::{
    Provisioning, ProvisioningMachine,
    events::ChangePlan,
    machine::{LAUNCH_STEPS, PlannedWork},
    resources::SCALING_GROUP_STEP,
    rules::{InstanceGroupState, is_retryable},
    steps::{CAPACITY_STEP, EVACUATE_STEP, READY_STEP, RESTORE_STEP, UPGRADE_STEP},
};
use crate::{aws::Account, prelude::*, run::Reversal, steps::GraphView};

/// An `InstanceGroup`, as instance-manager would report it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InstanceGroupStatus {
    /// Its cluster, namespace and name, which is also the fleet that it locks.
    pub name: String,
    /// Its state.
    pub state: InstanceGroupState,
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

impl InstanceGroupStatus {
    pub(super) fn new(def: &Provisioning, state: InstanceGroupState, plan: Option<&ChangePlan>) -> Self {
        Self {
            name: def.fleet(),
            state,
            retryable: is_retryable(&state.to_string()),
            account: plan.and_then(|it| it.account.clone()),
            resource: plan.and_then(|it| it.resource.clone()),
            image: plan.and_then(|it| it.image.clone()),
            changes: plan.map(|it| it.changes.clone()).unwrap_or_default(),
            left_out: plan.map(|it| [&it.left_out[..], &it.remains].concat()).unwrap_or_default(),
        }
    }
}

impl ProvisioningMachine {
    pub fn state(&self) -> InstanceGroupState {
        if self.refusal.is_some() || self.status_flags().failing {
            return InstanceGroupState::Error;
        }
        let Some(work @ PlannedWork { change_plan, graph, restoration, .. }) = &self.work else {
            return InstanceGroupState::Init;
        };
        let has_begun =
            |name| graph.state_of(&change_plan.steps, name).is_some_and(|it| it != State::Pending);
        let current = change_plan.steps.get(graph.passed()).map(|step| step.name.as_str());
        match (change_plan.begins, graph.is_undoing(), self.is_complete()) {
            _ if work.falls_short() => InstanceGroupState::Error,
            (_, false, true) => change_plan.ends,
            (InstanceGroupState::InitCreate, true, true) if work.remains().next().is_some() => {
                InstanceGroupState::Error
            }
            (InstanceGroupState::InitCreate, true, true) => InstanceGroupState::Deleted,
            (_, true, true) => InstanceGroupState::Ready,
            (InstanceGroupState::InitCreate, true, _) => InstanceGroupState::Deleting,
            (_, true, _) if restoration.as_ref().is_some_and(|it| it.began() > 0 && !it.is_complete()) => {
                InstanceGroupState::InitUpgrade
            }
            (_, true, _) => InstanceGroupState::ReconcileModifying,
            _ if graph.began() == 0 => change_plan.begins,
            (InstanceGroupState::InitDelete, ..) => InstanceGroupState::Deleting,
            _ if matches!(current, Some(CAPACITY_STEP | UPGRADE_STEP)) => InstanceGroupState::InitUpgrade,
            _ if has_begun(READY_STEP) => InstanceGroupState::ReconcileModified,
            _ => InstanceGroupState::ReconcileModifying,
        }
    }
}

impl Inspect for ProvisioningMachine {
    fn summary(&self, _: &Provisioning) -> KindSummary {
        let (done, total) =
            self.work.as_ref().map_or((0, 0), |work| (work.graph.passed(), work.change_plan.steps.len()));
        KindSummary { provisioning: Some(self.state()), ..KindSummary::of(done, total) }
    }
    fn report(&self, def: &Provisioning, scope: Scope, report: &mut Report) {
        let first = report.reversals.len();
        self.parts().for_each(|GraphView(graph, steps)| graph.report(steps, scope, report));
        if report.detail != Detail::All {
            return;
        }
        let change_plan = self.work.as_ref().map(|work| &work.change_plan);
        let mut own = InstanceGroupStatus::new(def, self.state(), change_plan);
        // The image is the one that the run was rolling out, so it no longer applies during a rollback.
        own.image.take_if(|_| self.is_undoing());
        own.left_out.extend(self.work.iter().flat_map(|work| work.kept.values().cloned()));
        report.kinds.instance_groups.push(own);
        let graphs = self.parts().map(|GraphView(_, steps)| steps.clone()).collect();
        report.generated_steps.insert(report.at.step(), graphs);
        let Some(work) = self.work.as_ref().filter(|work| !work.change_plan.restoration.is_empty()) else {
            return;
        };
        // A terminated instance cannot come back, but the restoration launches one like it. So the rollback lists
        // that one step in place of the members' steps.
        let name_of =
            |step: &str| report.at.step().map_or(step.to_owned(), |outer| format!("{outer}/{step}"));
        let launch_steps = LAUNCH_STEPS.map(name_of);
        let member = report.at.member().map(Into::into);
        let creates = work.change_plan.creates();
        let step = name_of(if creates { EVACUATE_STEP } else { RESTORE_STEP });
        let restore = Reversal { step, member, stays: None };
        let mut lines = report.reversals.split_off(first);
        lines.retain(|line| line.member == restore.member);
        let is_owed = work.restoration.as_ref().is_some_and(|graph| !graph.is_complete());
        let last_launch_step = lines.iter().rposition(|line| launch_steps.contains(&line.step));
        let place = match creates {
            true => lines.iter().any(|line| line.step == name_of(SCALING_GROUP_STEP)).then_some(0),
            false => last_launch_step.map(|place| place + 1),
        };
        if let Some(place) = place.or(is_owed.then_some(0)) {
            lines.insert(place, restore);
        }
        report.reversals.extend(lines);
    }
}
