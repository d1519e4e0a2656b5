//! When a node group asks before it touches its machines: it would double them, or replace them all, by what may be
//! a mistake.

use super::{NodeGroup, NodeGroupMachine, rules::ClusterView};
use crate::{
    kinds::group::{Group, GroupMachine},
    prelude::*,
};

/// A reason to ask. Each is asked once in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// The group has nodes, and rollbook has made none of them in a zone that the definition knows.
    ForeignNodes,
    /// The definition lacks the instance class that the machines may have been made from.
    MissingClass,
}

impl NodeGroup {
    pub(super) fn foreign_nodes(&self, view: &ClusterView) -> Option<String> {
        if view.foreign.is_empty() {
            return None;
        }
        Some(format!(
            "node group {} already has {} nodes that are not among rollbook's machines in its zones ({}). \
             New machines would be added beside them, and any that the provider lists would be replaced",
            self.name,
            view.foreign.len(),
            some_of(view.foreign.iter())
        ))
    }

    pub(super) fn missing_class(&self, zone: &GroupMachine, def: &Group) -> Option<String> {
        let class = self.cloud.as_ref()?.class.as_ref()?;
        let lacks_class = |spec: &Value| spec["classSpec"].is_null();
        let lacked_it_before = zone.record.version.as_ref().is_some_and(|it| lacks_class(&it.goal.spec));
        if !lacks_class(&def.goal.spec) || lacked_it_before || !zone.has_outdated(def) {
            return None;
        }
        Some(format!(
            "the instance class {class} is not given, so the machines of node group {} would be replaced by ones \
             that are made without it. Put the class after the group, or give it with `--with`",
            self.name
        ))
    }
}

impl NodeGroupMachine {
    /// Notes the first doubt that no person has answered.
    pub(super) fn update_doubt(&mut self, def: &NodeGroup, stamp: Stamp) {
        let have_zones_begun = self.last_zone_event > 0;
        let foreign = if have_zones_begun { None } else { def.foreign_nodes(&self.view) };
        let class = self.zones(def).find_map(|(_, zone, group)| def.missing_class(zone, group));
        let doubts = [(Doubt::ForeignNodes, foreign), (Doubt::MissingClass, class)];
        let mut open = doubts.into_iter().filter(|(doubt, _)| !self.accepted.contains(doubt));
        let open = open.find_map(|(doubt, reason)| Some((doubt, reason?))).filter(|_| !self.is_leaving);
        if open.as_ref() != self.doubt.as_ref().map(|(asked, _)| asked) {
            self.doubt = open.map(|open| (open, stamp));
        }
    }
}
