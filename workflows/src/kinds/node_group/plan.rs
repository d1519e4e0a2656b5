//! What a run of a node group would do.

use super::{
    NodeGroup, NodeGroupMachine, NodeGroupStatus, definition::Approval, events::*, rules::ClusterChange,
};
use crate::{prelude::*, reconcile::Reconcile};

/// What a node group's first observation would change in the cluster. Its machines are planned as groups.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeGroupPlan {
    /// The group as it is.
    #[serde(flatten)]
    pub status: NodeGroupStatus,
    /// The changes, in words.
    pub changes: Vec<String>,
}

impl Preview for NodeGroup {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        if certainty != Certainty::Known {
            return;
        }
        let machine = NodeGroupMachine::new(self);
        let renderer = Renderer::new(scope, at, planner.context);
        let outcome = (planner.read)(machine.query(self, renderer));
        match machine.observe(self, scope, &outcome) {
            Ok(NodeGroupObservation { found, .. }) => {
                let blockers = found.view.concerns.iter().map(|(node, concern)| concern.describe(self, node));
                planner.plan.blockers.extend(blockers.chain(self.foreign_nodes(&found.view)));
                if self.approval == (Approval::Automatic { drains: true }) {
                    let due = found.view.waiting.union(&found.view.updating).cloned().collect();
                    planner.preview_drain(self.context.clone(), due, &self.drain, renderer);
                }
                planner.plan.kinds.node_groups.push(NodeGroupPlan {
                    status: NodeGroupStatus::new(self, &found.view, None),
                    changes: found.changes.iter().map(ClusterChange::describe).collect(),
                });
            }
            Err(error) => planner.plan.blockers.push(format!("in node group {}, {error}", self.name)),
        }
        let mut missing_class = None;
        for zone in self.zone_groups() {
            let machine = zone.plan_instances(planner, at, scope);
            missing_class = missing_class.or_else(|| self.missing_class(&machine?, zone));
        }
        planner.plan.blockers.extend(missing_class.filter(|_| !scope.purpose().destroys()));
    }
}
