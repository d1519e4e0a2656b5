//! Turns what discovery found into the steps of a run.

use super::{Provisioning, events::ChangePlan, resources::*, rules::InstanceGroupState, steps::*};
use crate::prelude::*;

impl ChangePlan {
    /// Builds the plan from `printed`, which is the JSON that the discovery step printed.
    pub fn read(def: &Provisioning, printed: &str, is_destroying: bool) -> Result<Self, String> {
        Self::new(def, &Discovery::read(printed)?, is_destroying)
    }

    pub fn new(def: &Provisioning, discovery: &Discovery, is_destroying: bool) -> Result<Self, String> {
        let diff = compare(def, discovery, is_destroying)?;
        let context = discovery.context.clone().or_else(|| def.context.clone());
        let site = Site { cluster_uid: discovery.cluster_uid.clone(), context, ..Site::of(def) };
        let rollouts = Rollouts { def, site: &site };
        let changes = diff.summaries();

        let ask = |Question { step, text }| approval(step, &text);
        let mut before: Vec<Step> = diff.before.into_iter().map(change).collect();
        if let Some((position, question)) = diff.admission {
            before.insert(position, ask(question));
        }
        let mut steps: Vec<Step> = diff.questions.into_iter().map(ask).collect();
        steps.extend(diff.shrink.map(|shrink| rollouts.shrink(SHRINK_STEP, shrink)));
        steps.extend(before);
        if let Some(upgrade) = diff.upgrade {
            steps.extend(rollouts.replace(upgrade, [CAPACITY_STEP, UPGRADE_STEP]));
        }
        steps.extend(diff.after.into_iter().map(change));
        steps.extend(diff.readiness.map(|poll| Step::plain(READY_STEP, gate(poll, def.ready_timeout))));
        steps.extend(diff.cleanup.into_iter().map(change));
        let restoring = diff.restoration.map(|it| rollouts.replace(it, ["restore-capacity", RESTORE_STEP]));
        let restoration = restoring.or_else(|| diff.evacuation.map(|shrink| rollouts.evacuate(shrink)));
        let (begins, ends) = match (diff.exists, diff.is_locked) {
            _ if is_destroying => (InstanceGroupState::InitDelete, InstanceGroupState::Deleted),
            (false, _) => (InstanceGroupState::InitCreate, InstanceGroupState::Ready),
            (true, false) => (InstanceGroupState::InitUpdate, InstanceGroupState::Ready),
            (true, true) => (InstanceGroupState::InitUpdate, InstanceGroupState::Locked),
        };
        Ok(Self {
            begins,
            ends,
            account: discovery.account.clone(),
            resource: Some(diff.name).filter(|name| !name.is_empty()),
            image: Some(discovery.image.clone()).filter(|id| !id.is_empty()),
            changes,
            left_out: diff.left_out,
            remains: diff.remains,
            steps: in_order(steps),
            restoration: in_order(restoration.into_iter().flatten()),
            site,
        })
    }

    /// True if a rollback deletes the group. Its restoration then empties the group, before anything is undone.
    pub fn creates(&self) -> bool {
        self.begins == InstanceGroupState::InitCreate
    }
}
