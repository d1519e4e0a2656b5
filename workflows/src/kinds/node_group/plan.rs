//! What a run of a node group would do.

use super::{NodeGroup, NodeGroupMachine, NodeGroupStatus, events::*, rules::ClusterChange};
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
        let outcome = (planner.read)(machine.query(self, Renderer::new(scope, at, planner.context)));
        match machine.observe(self, scope, &outcome) {
            Ok(NodeGroupObservation { found, .. }) => {
                let blockers = found.view.concerns.iter().map(|(node, concern)| concern.describe(self, node));
                planner.plan.blockers.extend(blockers);
                planner.plan.kinds.node_groups.push(NodeGroupPlan {
                    status: NodeGroupStatus::new(self, &found.view, None),
                    changes: found.changes.iter().map(ClusterChange::describe).collect(),
                });
            }
            Err(error) => planner.plan.blockers.push(format!("in node group {}, {error}", self.name)),
        }
        for zone in self.zone_groups() {
            zone.plan_instances(planner, at, scope);
        }
    }
}
