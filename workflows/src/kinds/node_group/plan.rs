//! What a run of a node group would do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeGroup, NodeGroupMachine, NodeGroupStatus, rules::ClusterChange};
use crate::{
    effect::{Errand, Outcome},
    run::Renderer,
};

/// What a node group's first look would change in the cluster. Its machines are planned as groups.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeGroupPlan {
    /// The group as it is.
    #[serde(flatten)]
    pub status: NodeGroupStatus,
    /// The changes, in words.
    pub changes: Vec<String>,
}

impl NodeGroupMachine {
    /// What a new run would do first, and what would hold it up.
    pub fn preview(
        def: &NodeGroup,
        renderer: Renderer,
        look: &mut dyn FnMut(Errand) -> Outcome,
    ) -> Result<(NodeGroupPlan, Vec<String>), String> {
        let group = Self::new(def);
        let found = group.read(def, renderer.scope, &look(group.errand(def, renderer)))?.found;
        let blockers = found.picture.concerns.iter().map(|(node, concern)| concern.describe(def, node));
        let changes = found.changes.iter().map(ClusterChange::describe).collect();
        Ok((
            NodeGroupPlan { status: NodeGroupStatus::new(def, &found.picture, None), changes },
            blockers.collect(),
        ))
    }
}
