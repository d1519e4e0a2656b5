//! What a node group says of itself.

use rollbook_engine::Segment;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NodeGroup;
use crate::{
    deckhouse::{Change, Concern, Picture},
    definition,
    effect::{Errand, Outcome},
    run::{
        drive::Move,
        event::node_group::NodeGroupEvent,
        machine::group::Group,
        report::{Detail, HoldAt, Report, some_of},
        scope::{Renderer, Scope},
        status::{Hold, NodeGroupStatus, Progress, Verb},
    },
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

impl NodeGroupStatus {
    fn new(def: &definition::NodeGroup, picture: &Picture, instances: Option<usize>) -> Self {
        let cloud = def.cloud.as_ref();
        Self {
            name: def.name.clone(),
            node_type: def.node_type,
            instance_class: cloud.and_then(|cloud| cloud.class.clone()),
            zones: cloud.map(|cloud| cloud.zones.clone()).unwrap_or_default(),
            runtime: def.runtime.clone(),
            kubernetes_version: picture.kubernetes_version.clone(),
            manual_rollout_id: cloud.map(|cloud| cloud.rollout_id.clone()).filter(|id| !id.is_empty()),
            update_epoch: picture.epoch.to_string(),
            checksum: picture.checksum.clone(),
            nodes: picture.nodes,
            ready: picture.ready,
            up_to_date: picture.up_to_date,
            standby: picture.standby,
            instances: cloud.and(instances),
            min: cloud.map(|cloud| cloud.min_per_zone * cloud.zones.len()),
            max: cloud.map(|cloud| cloud.max_per_zone * cloud.zones.len()),
            max_concurrent: picture.limit,
            updating: picture.updating.iter().cloned().collect(),
            waiting: picture.waiting.iter().cloned().collect(),
        }
    }
}

impl NodeGroup {
    pub fn progress(&self) -> Progress {
        Progress { done: self.picture.ready, total: self.picture.nodes }
    }

    pub fn report(&self, def: &definition::NodeGroup, scope: Scope, report: &mut Report) {
        if !report.is_muted {
            for failure in self.trouble.iter().chain(self.failing.values()) {
                report.degrade(failure.began, &failure.error);
            }
            let updating: Vec<&String> = self.updating().collect();
            if updating.len() >= self.picture.limit.max(1) && self.zones.values().any(Group::has_line) {
                let nodes = some_of(updating.into_iter());
                report.tell(
                    self.looked,
                    format!("no machine can go while updates use up maxConcurrent: {nodes}"),
                );
            }
            for (number, (node, concern)) in self.picture.concerns.iter().enumerate() {
                if report.is_full() {
                    break;
                }
                report.within(Segment::Member(node.clone()), |report| {
                    self.report_concern(def, node, concern, report);
                });
                // Several concerns can begin with one look.
                report.questions.last_mut().into_iter().for_each(|it| it.wait.id += &format!("-{number}"));
            }
        }
        for (name, zone, def) in self.zones(def) {
            report.within(Segment::Step(name.into()), |report| zone.report(def, scope, report));
        }
        if report.detail == Detail::All && self.cluster.is_some() {
            let stuck = self.picture.releases.iter().map(|release| &release.name);
            let stuck = stuck.filter(|node| self.failed_releases.contains_key(*node));
            for node in self.picture.disrupted.iter().chain(stuck) {
                let (step, member, fix) =
                    ("disruption".into(), Some(node.clone()), format!("kubectl uncordon {node}"));
                let hold = Hold { step, member, since: self.looked.time, error: None, fix };
                report.holds.push(HoldAt {
                    hold,
                    at: report.at.clone(),
                    is_in_use: true,
                    is_releasing: false,
                });
            }
            report.node_groups.push(NodeGroupStatus::new(def, &self.picture, Some(self.instances())));
        }
    }

    fn report_concern(
        &self,
        def: &definition::NodeGroup,
        node: &str,
        concern: &Concern,
        report: &mut Report,
    ) {
        let (since, reason) =
            (self.concerned.get(node).copied().unwrap_or(self.looked), concern.describe(def, node));
        match concern {
            Concern::Overdue | Concern::Down | Concern::Irreplaceable => {
                report.ask(
                    since,
                    reason,
                    [(Verb::Skip, Move::record(NodeGroupEvent::Excused { node: node.into() }))],
                );
            }
            Concern::Manual => report.add_wait(since, reason, vec![Concern::manual_approval(node)]),
            Concern::Window(_) | Concern::Stranded(_) => report.tell(since, reason),
        }
    }

    /// What a new run would do first, and what would hold it up.
    pub fn preview(
        def: &definition::NodeGroup,
        renderer: Renderer,
        look: &mut dyn FnMut(Errand) -> Outcome,
    ) -> Result<(NodeGroupPlan, Vec<String>), String> {
        let group = Self::new(def);
        let found = group.read(def, renderer.scope, &look(group.errand(def, renderer)))?.found;
        let blockers = found.picture.concerns.iter().map(|(node, concern)| concern.describe(def, node));
        let changes = found.changes.iter().map(Change::describe).collect();
        Ok((
            NodeGroupPlan { status: NodeGroupStatus::new(def, &found.picture, None), changes },
            blockers.collect(),
        ))
    }
}
