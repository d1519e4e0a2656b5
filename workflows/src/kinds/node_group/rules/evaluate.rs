//! Works out all the changes that follow from one observation of the cluster. Updates and replacements share one
//! budget, `maxConcurrent`.

use super::{
    ClusterChange, Concern, GROUP_LABEL, NodeState, ObjectChange, ObjectKind,
    approval::{self, APPROVED, Disruption, WAITING},
    certificate,
    configuration::Configuration,
    deletion, priority,
    standby::{self, LABEL},
    template::{self, CONTROL_PLANE_ROLE},
};
use crate::{
    kinds::node_group::NodeGroup,
    kubernetes::Selection,
    prelude::*,
    rollout::window::{self, WindowState},
};

/// Marks a Node as that of one of the group's machines, so that it can be deleted once the machine is gone.
const MACHINE_ZONE: &str = "rollbook/machine-zone";

/// The objects that an observation lists, in the order of [`RuleInput::lists`]. The priorities come last.
pub fn lists(def: &NodeGroup, with_priorities: bool) -> Vec<(ObjectKind, Selection)> {
    let mut lists = vec![
        (ObjectKind::Node, format!("{GROUP_LABEL}={}", def.name)),
        (ObjectKind::Node, CONTROL_PLANE_ROLE.to_owned()),
        (ObjectKind::CertificateRequest, String::new()),
    ];
    if def.cloud.is_some() {
        lists.push((ObjectKind::Deployment, format!("{}={}", LABEL, def.name)));
        lists.push((ObjectKind::PriorityClass, LABEL.to_owned()));
    }
    let priorities =
        with_priorities.then(|| (ObjectKind::Priorities, Selection::Name(priority::CONFIG_MAP.into())));
    lists.into_iter().map(|(kind, labels)| (kind, Selection::Labels(labels))).chain(priorities).collect()
}

/// A machine that has not been destroyed. Its id is the name of its Node.
pub struct ZoneInstance<'a> {
    pub zone: &'a str,
    /// True if the machine is in service, and this process does not run on it.
    pub is_replaceable: bool,
}

/// Everything that the rules read.
#[derive(Default)]
pub struct RuleInput<'a> {
    pub now: Time,
    pub cluster: &'a str,
    pub lists: Vec<&'a [Value]>,
    pub machines: BTreeMap<&'a str, ZoneInstance<'a>>,
    /// The zones whose machines have been listed.
    pub listed_zones: BTreeSet<&'a str>,
    /// Machines that are being replaced or removed, or have been picked for that.
    pub going: BTreeSet<&'a str>,
    /// Machines that this run has destroyed, and whose Nodes may still be there.
    pub destroyed: BTreeSet<&'a str>,
    /// Whether every zone has the machines that it should.
    pub is_steady: bool,
    /// The UIDs of the nodes that have been drained since the last observation.
    pub drained: BTreeSet<&'a str>,
    /// Nodes that a person has taken out of the budget's count.
    pub excused: BTreeSet<&'a str>,
    /// The last observation's [`ClusterView::granted`].
    pub granted: BTreeMap<String, String>,
    /// The nodes whose permits the run has. With `None`, an approval needs no permit.
    pub permitted: Option<BTreeSet<&'a str>>,
    /// When a machine was last picked for its age or by chance.
    pub last_pick: Option<Time>,
    /// The seed for chaos deletions. `None` turns them off.
    pub seed: Option<&'a str>,
    pub is_destroying: bool,
}

/// The group as an observation found it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterView {
    pub kubernetes_version: Option<String>,
    pub epoch: i64,
    pub checksum: String,
    pub nodes: usize,
    pub ready: usize,
    pub up_to_date: usize,
    pub standby: Option<usize>,
    /// `maxConcurrent`, in nodes.
    pub limit: usize,
    /// The nodes whose update is approved, and so counts against the limit.
    pub updating: BTreeSet<String>,
    /// The nodes that wait for approval.
    pub waiting: BTreeSet<String>,
    /// The nodes that this observation approves, each with its resource version. A later listing that still shows
    /// that version may lag behind the approval, so the node keeps its place.
    pub granted: BTreeMap<String, String>,
    /// The excused nodes that are still updating or not Ready.
    pub excused: BTreeSet<String>,
    pub concerns: BTreeMap<String, Concern>,
    /// The patches that uncordon the nodes being drained, in case the run ends.
    pub releases: Vec<ClusterChange>,
    /// The nodes whose cordon stays until their update is seen to finish, even if the run ends.
    pub disrupted: BTreeSet<String>,
    /// The next node to approve, which lacks only its permit, with the number of places that are free for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<(String, usize)>,
    /// While a node is wanted or updating, the names of all nodes, and of those that are not Ready.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub names: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub down: BTreeSet<String>,
    /// The names of all nodes, if the group makes machines and none of its nodes is marked as one in a known zone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub foreign: BTreeSet<String>,
    /// True if the autoscaler's priorities have an entry for the group, or are to get one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_priority: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    #[serde(rename = "picture")]
    pub view: ClusterView,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ClusterChange>,
    /// Machines to replace, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub condemned: BTreeMap<String, String>,
}

/// A node as it was found and as it should become, with the reasons for the edits.
pub struct NodeEdit<'a> {
    found: &'a NodeState,
    next: NodeState,
    reasons: Vec<&'static str>,
}

impl NodeEdit<'_> {
    fn edit(&mut self, reason: &'static str, edit: impl FnOnce(&mut NodeState)) {
        let before = self.next.clone();
        edit(&mut self.next);
        self.reasons.extend(before.patch(&self.next).map(|_| reason));
    }

    fn change(&self) -> Option<ClusterChange> {
        let NodeState { name, version, .. } = self.found;
        let patch = self.found.patch(&self.next)?;
        Some(ClusterChange::guarded(ObjectKind::Node, name, version, &self.reasons.join(", "), patch))
    }
}

/// The concern about a node whose machine is in a zone that the definition does not know.
fn stranded(def: &NodeGroup, node: &NodeState) -> Option<Concern> {
    let is_known = |zone: &&String| def.cloud.iter().any(|cloud| cloud.machines.contains_key(*zone));
    node.annotations.get(MACHINE_ZONE).filter(|zone| !is_known(zone)).cloned().map(Concern::Stranded)
}

impl RuleInput<'_> {
    fn list(&self, index: usize) -> &[Value] {
        self.lists.get(index).copied().unwrap_or_default()
    }

    pub fn evaluate(&self, def: &NodeGroup) -> Findings {
        let mut nodes: Vec<NodeState> = self.list(0).iter().map(NodeState::read).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let (orphans, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| self.is_orphan(node));
        let configuration = Configuration::new(def, self.cluster, self.list(1), self.now);
        let disrupted = nodes.iter().filter(|node| approval::is_disrupted(node));
        let view = ClusterView {
            kubernetes_version: configuration.kubernetes_version.clone(),
            epoch: configuration.epoch,
            checksum: configuration.checksum.clone(),
            nodes: nodes.len(),
            ready: nodes.iter().filter(|node| node.is_ready).count(),
            up_to_date: nodes.iter().filter(|node| configuration.is_on(node)).count(),
            disrupted: disrupted.map(|node| node.name.clone()).collect(),
            limit: approval::limit(def.max_concurrent, nodes.len()),
            ..ClusterView::default()
        };
        let delete = |node: &NodeState| ClusterChange::of_orphan(&node.name);
        let changes = orphans.iter().filter(|node| !node.is_terminating).map(delete).collect();
        let mut found = Findings { view, changes, ..Findings::default() };
        if let Some(cloud) = &def.cloud {
            let is_own = |node: &NodeState| node.has(MACHINE_ZONE) && stranded(def, node).is_none();
            if !nodes.iter().any(is_own) && self.machines.is_empty() && !self.is_destroying {
                found.view.foreign = nodes.iter().map(|node| node.name.clone()).collect();
            }
            let held = standby::held(self.list(3));
            let wanted = if self.is_destroying { None } else { standby::placeholders(cloud, &nodes, held) };
            found.view.standby = wanted.is_some().then_some(held);
            found.changes.extend(standby::changes(def, cloud, wanted.as_ref(), self.list(3), self.list(4)));
        }
        if self.is_destroying {
            found.view.concerns =
                nodes.iter().filter_map(|it| Some((it.name.clone(), stranded(def, it)?))).collect();
            return found;
        }
        let window = window::phase(&def.windows, self.now);
        let mut drafts: Vec<NodeEdit> =
            nodes.iter().map(|node| self.edit_node(def, &configuration, node, window, &mut found)).collect();
        let free = self.admit(&mut drafts, &mut found.view);
        found.changes.extend(drafts.iter().filter_map(NodeEdit::change));
        let answers =
            self.list(2).iter().filter_map(|request| certificate::answer(request, &nodes, self.now));
        found.changes.extend(answers);
        if matches!(window, WindowState::Open { .. }) && self.is_steady && free > 0 {
            self.pick(def, &nodes, free, &mut found);
        }
        found
    }

    /// Adds the change to the autoscaler's priorities, which are the last list.
    pub fn evaluate_priority(&self, def: &NodeGroup, found: &mut Findings) -> Result<(), String> {
        let wanted = def.priority.filter(|_| !self.is_destroying);
        let change = priority::change(def, wanted, self.lists.last().and_then(|list| list.first()))?;
        found.view.has_priority = wanted.is_some() || change.is_some();
        found.changes.extend(change);
        Ok(())
    }

    /// True if the node's machine is gone. A listing can be wrong, so a Ready node only counts if this run destroyed
    /// its machine.
    fn is_orphan(&self, node: &NodeState) -> bool {
        let zone = node.annotations.get(MACHINE_ZONE);
        (!node.is_ready || self.destroyed.contains(node.name.as_str()))
            && zone.is_some_and(|zone| self.listed_zones.contains(zone.as_str()))
            && !self.machines.contains_key(node.name.as_str())
    }

    /// Makes the edits to one node that do not depend on the other nodes.
    fn edit_node<'a>(
        &self,
        def: &NodeGroup,
        configuration: &Configuration,
        node: &'a NodeState,
        window: WindowState,
        found: &mut Findings,
    ) -> NodeEdit<'a> {
        let mut draft = NodeEdit { found: node, next: node.clone(), reasons: Vec::new() };
        let (name, machine) = (node.name.as_str(), self.machines.get(node.name.as_str()));
        draft.edit("apply the template", |next| {
            template::apply(next, &def.name, def.node_type, &def.template)
        });
        draft.edit("publish the configuration", |next| configuration.publish(next));
        if let Some(machine) = machine {
            draft.edit("record its machine's zone", |next| next.set(MACHINE_ZONE, machine.zone));
        }
        if node.has(APPROVED) && node.is_ready && configuration.is_on(node) {
            draft.edit("finish its update", approval::finish);
        } else if node.has(APPROVED) && approval::approved_at(node).is_none() {
            draft.edit("start its update timeout", |next| approval::approve(next, self.now));
        }
        let mut concern = stranded(def, node);
        let is_late =
            approval::approved_at(&draft.next).is_some_and(|at| self.now >= at + def.update_timeout);
        if is_late && draft.next.has(APPROVED) && !self.excused.contains(name) && !self.going.contains(name) {
            concern = Some(Concern::Overdue);
        }
        let (is_alone, is_drained) = (found.view.nodes == 1, self.drained.contains(node.uid.as_str()));
        // An excused node has no place in the budget, so it must not be disrupted.
        let disruption = if self.excused.contains(name) {
            Disruption::Unasked
        } else {
            approval::disrupt(def, &mut draft.next, window, is_alone, is_drained)
        };
        match disruption {
            Disruption::Unasked => {}
            Disruption::Edited(reason) => draft.reasons.push(reason),
            Disruption::Held(held) => concern = Some(held),
            Disruption::Drain => {
                let until = if let WindowState::Open { until } = window { until } else { None };
                let action = ObjectChange::Drain { uid: node.uid.clone(), until };
                found.changes.push(ClusterChange::new(ObjectKind::Node, name, "drain it", action));
            }
            Disruption::Replace if self.going.contains(name) => {}
            Disruption::Replace if machine.is_some_and(|it| it.is_replaceable) => {
                found.condemned.insert(name.into(), "its update needs a new machine".into());
            }
            Disruption::Replace => concern = Some(Concern::Irreplaceable),
        }
        if self.excused.contains(name) && approval::is_draining(node) {
            draft.edit("cancel its drain", approval::call_off_drain);
        }
        // The run may end before or after this edit is applied, so a cordon in either state counts.
        if approval::is_disrupted(&draft.next) {
            found.view.disrupted.insert(name.into());
        } else if let Some(cordoned) = [&draft.next, node].into_iter().find(|it| approval::is_draining(it))
            && !approval::is_disrupted(node)
        {
            let mut released = cordoned.clone();
            approval::call_off_drain(&mut released);
            let release = |patch| {
                ClusterChange::new(ObjectKind::Node, name, "cancel its drain", ObjectChange::Patch(patch))
            };
            found.view.releases.extend(cordoned.patch(&released).map(release));
        }
        found.view.concerns.extend(concern.map(|concern| (name.into(), concern)));
        draft
    }

    /// Approves waiting nodes in the order of their names, and returns the number of places that stay free.
    ///
    /// A place is only given out once an observation has shown it to be free. A node that is down takes a place
    /// without asking, so approving that node costs no availability.
    fn admit(&self, drafts: &mut [NodeEdit], view: &mut ClusterView) -> usize {
        let is_granted = |node: &NodeState| self.granted.get(&node.name) == Some(&node.version);
        let (mut taken, mut down) = (self.going.clone(), BTreeSet::new());
        for node in drafts.iter().map(|draft| draft.found) {
            let (name, is_approved) = (node.name.as_str(), node.has(APPROVED) || is_granted(node));
            if self.excused.contains(name) && (is_approved || !node.is_ready) {
                view.excused.insert(name.into());
            } else if is_approved {
                taken.insert(name);
                view.updating.insert(name.into());
            } else if !node.is_ready && !self.going.contains(name) {
                down.insert(name);
            }
        }
        drafts.sort_by_key(|draft| draft.found.is_ready);
        for draft in drafts.iter_mut().filter(|draft| draft.found.has(WAITING) && !draft.found.has(APPROVED))
        {
            let (node, name) = (draft.found, draft.found.name.as_str());
            let cost = taken.len() + if node.is_ready { down.len() } else { 0 };
            let is_held = self.going.contains(name) || view.excused.contains(name);
            let (has_room, has_permit) =
                (cost < view.limit && !is_held, self.permitted.as_ref().is_none_or(|it| it.contains(name)));
            if is_granted(node) || has_room && has_permit {
                draft.edit("approve its update", |next| approval::approve(next, self.now));
                down.remove(name);
                taken.insert(name);
                view.updating.insert(name.into());
                view.granted.insert(name.into(), node.version.clone());
            } else {
                view.waiting.insert(name.into());
                if has_room {
                    view.wanted.get_or_insert((name.into(), view.limit - cost));
                }
            }
        }
        if view.wanted.is_some() || !view.updating.is_empty() {
            view.names = drafts.iter().map(|draft| draft.found.name.clone()).collect();
            view.down = down.iter().map(|name| (*name).into()).collect();
        }
        if view.wanted.is_some() {
            return 0;
        }
        if !view.waiting.is_empty() && taken.len() < view.limit {
            view.concerns.extend(down.iter().map(|name| ((*name).into(), Concern::Down)));
        }
        view.limit.saturating_sub(taken.len() + down.len())
    }

    /// Picks machines to replace for their age or by chance, within the places that are free.
    fn pick(&self, def: &NodeGroup, nodes: &[NodeState], free: usize, found: &mut Findings) {
        let Some(cloud) = &def.cloud else { return };
        let is_candidate = |node: &&NodeState| {
            self.machines.get(node.name.as_str()).is_some_and(|machine| machine.is_replaceable)
                && !found.view.updating.contains(&node.name)
        };
        let candidates: Vec<&NodeState> = nodes.iter().filter(is_candidate).collect();
        if let Some(age) = cloud.preemptible_age {
            let old = deletion::preemptible(nodes, &candidates, age, self.last_pick, self.now);
            let reason = format!("it is preemptible, and over {age} old");
            let picked = old.into_iter().take(free).map(|node| (node.name.clone(), reason.clone()));
            found.condemned.extend(picked);
        }
        let is_whole = nodes.len() > 1 && found.view.ready == nodes.len() && found.condemned.is_empty();
        if is_whole && let Some((seed, minutes)) = self.seed.zip(cloud.chaos_minutes) {
            let victim = deletion::chaos(seed, &candidates, minutes, self.last_pick, self.now);
            found
                .condemned
                .extend(victim.map(|node| (node.name.clone(), "`chaos` picked it at random".into())));
        }
    }
}
