//! What `status` and `list` show for a node group.

use super::{NodeGroupEvent, NodeGroupMachine, definition::*, rules::*};
use crate::{
    kinds::group::GroupMachine,
    prelude::*,
    run::{AddressedHold, Hold},
};

/// A node group's resolution, and its nodes as they were last seen.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeGroupStatus {
    /// Its name.
    pub name: String,
    /// Where its nodes come from.
    pub node_type: NodeType,
    /// The instance class, as `KIND/NAME`.
    pub instance_class: Option<String>,
    /// The zones that it has machines in.
    pub zones: Vec<String>,
    /// The container runtime.
    pub runtime: String,
    /// The Kubernetes version for its nodes.
    pub kubernetes_version: Option<String>,
    /// The annotation `manual-rollout-id`.
    pub manual_rollout_id: Option<String>,
    /// The Unix time at which the present four hours end.
    pub update_epoch: String,
    /// The configuration checksum of a node that is up to date.
    pub checksum: String,
    /// How many nodes it has.
    pub nodes: usize,
    /// How many of them are Ready.
    pub ready: usize,
    /// How many have the checksum.
    pub up_to_date: usize,
    /// How many placeholder pods are ready, if it keeps any.
    pub standby: Option<usize>,
    /// How many machines it has, if it makes them.
    pub instances: Option<usize>,
    /// The fewest that it may have.
    pub min: Option<usize>,
    /// The most.
    pub max: Option<usize>,
    /// How many nodes may be updated or replaced at once.
    pub max_concurrent: usize,
    /// The nodes whose update is approved.
    pub updating: Vec<String>,
    /// The nodes that wait for that.
    pub waiting: Vec<String>,
    /// The nodes that wait for a person to approve their disruption.
    #[serde(default)]
    pub awaiting_disruption: Vec<String>,
}

impl NodeGroupStatus {
    pub(super) fn new(def: &NodeGroup, view: &ClusterView, instances: Option<usize>) -> Self {
        let cloud = def.cloud.as_ref();
        Self {
            name: def.name.clone(),
            node_type: def.node_type,
            instance_class: cloud.and_then(|cloud| cloud.class.clone()),
            zones: cloud.map(|cloud| cloud.zones.clone()).unwrap_or_default(),
            runtime: def.runtime.clone(),
            kubernetes_version: view.kubernetes_version.clone(),
            manual_rollout_id: cloud.map(|cloud| cloud.rollout_id.clone()).filter(|id| !id.is_empty()),
            update_epoch: view.epoch.to_string(),
            checksum: view.checksum.clone(),
            nodes: view.nodes,
            ready: view.ready,
            up_to_date: view.up_to_date,
            standby: view.standby,
            instances: cloud.and(instances),
            min: cloud.map(|cloud| cloud.min_per_zone * cloud.zones.len()),
            max: cloud.map(|cloud| cloud.max_per_zone * cloud.zones.len()),
            max_concurrent: view.limit,
            updating: view.updating.iter().cloned().collect(),
            waiting: view.waiting.iter().cloned().collect(),
            awaiting_disruption: view
                .concerns
                .iter()
                .filter(|(_, it)| **it == Concern::Manual)
                .map(|(node, _)| node.clone())
                .collect(),
        }
    }
}

impl Inspect for NodeGroupMachine {
    fn summary(&self, _: &NodeGroup) -> KindSummary {
        KindSummary::of(self.view.ready, self.view.nodes)
    }
    fn report(&self, def: &NodeGroup, scope: Scope, report: &mut Report) {
        if !report.is_muted {
            if let Some(streak) = self.reconciler.failures() {
                report.degrade(streak.began, &streak.error);
            }
            for backoff in self.changes.backoffs.values() {
                report.degrade(backoff.since, backoff.error.as_deref().unwrap_or_default());
            }
            if let Some(((doubt, reason), since)) = &self.doubt {
                let accept = Decision::record(NodeGroupEvent::Accepted { doubt: *doubt });
                report.ask(
                    *since,
                    format!("{reason}. If you intend that, approve"),
                    [(Verb::Approve, accept)],
                );
            }
            self.permits.report(self.view.wanted.as_ref().map(|(node, _)| node.as_str()), report);
            let updating: Vec<&String> = self.updating().collect();
            if updating.len() >= self.view.limit.max(1) && self.zones.values().any(GroupMachine::has_queue) {
                let nodes = some_of(updating.into_iter());
                let reason = format!(
                    "no machine can be taken out of service while these updating nodes use up \
                     maxConcurrent: {nodes}"
                );
                report.tell(self.reconciler.observed, reason);
            }
            for (number, (node, concern)) in self.view.concerns.iter().enumerate() {
                if report.is_full() {
                    break;
                }
                report.within(Segment::Member(node.clone()), |report| {
                    self.report_concern(def, node, concern, report);
                });
                // Several concerns can begin with one observation, so their waits need distinct ids.
                report.questions.last_mut().into_iter().for_each(|it| it.wait.id += &format!("-{number}"));
            }
        }
        for (name, zone, def) in self.zones(def) {
            report.within(Segment::Step(name.into()), |report| zone.report(def, scope, report));
        }
        if report.detail == Detail::All && self.cluster.is_some() {
            let stuck = self.view.releases.iter().map(|release| &release.name);
            let stuck = stuck.filter(|node| self.failed_releases.contains_key(*node));
            for node in self.view.disrupted.iter().chain(stuck) {
                let since = self.reconciler.observed.time;
                let mut fix = format!("kubectl uncordon {node}");
                if self.left_out().any(|it| it == node) {
                    fix += &format!(" && {}", report.member_command("release", node));
                }
                let hold =
                    Hold { step: "disruption".into(), member: Some(node.clone()), since, error: None, fix };
                let at = report.at.clone();
                report.holds.push(AddressedHold { hold, at, is_in_use: true, is_releasing: false });
            }
            let instances = self.zones.values().map(GroupMachine::live).sum();
            report.kinds.node_groups.push(NodeGroupStatus::new(def, &self.view, Some(instances)));
        }
    }
}

impl NodeGroupMachine {
    fn report_concern(&self, def: &NodeGroup, node: &str, concern: &Concern, report: &mut Report) {
        let since = self.concerns_since.get(node).copied().unwrap_or(self.reconciler.observed);
        let reason = concern.describe(def, node);
        match concern {
            Concern::Overdue | Concern::Down | Concern::Irreplaceable => {
                let excuse = Decision::record(NodeGroupEvent::Excused { node: node.into() });
                report.ask(since, reason, [(Verb::Skip, excuse)]);
            }
            Concern::Manual => report.add_wait(since, reason, vec![Concern::manual_approval(node)]),
            Concern::Window(_) | Concern::Stranded(_) => report.tell(since, reason),
        }
    }
}
