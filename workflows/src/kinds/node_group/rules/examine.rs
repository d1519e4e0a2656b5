//! One look at a group's part of a cluster, and all that follows from it under the group's one budget.

use super::{
    ClusterChange, Concern,
    approval::{self, APPROVED, Disruption, WAITING},
    certificate,
    change::{ObjectChange, ObjectKind},
    configuration::Configuration,
    deletion,
    node::{GROUP_LABEL, Node},
    standby::{self, LABEL},
    template::{self, CONTROL_PLANE_ROLE},
};
use crate::{
    kinds::node_group::NodeGroup,
    prelude::*,
    rollout::window::{self, WindowState},
};

/// Marks a Node as that of one of the group's machines, so that it can be deleted once the machine is gone.
const MACHINE_ZONE: &str = "rollbook/machine-zone";

/// What a look lists, each with its label selector, in the order of [`World::lists`].
pub fn lists(def: &NodeGroup) -> Vec<(ObjectKind, String)> {
    let mut lists = vec![
        (ObjectKind::Node, format!("{GROUP_LABEL}={}", def.name)),
        (ObjectKind::Node, CONTROL_PLANE_ROLE.to_owned()),
        (ObjectKind::CertificateRequest, String::new()),
    ];
    if def.cloud.is_some() {
        lists.push((ObjectKind::Deployment, format!("{}={}", LABEL, def.name)));
        lists.push((ObjectKind::PriorityClass, LABEL.to_owned()));
    }
    lists
}

/// A machine that has not been destroyed. Its id is the name of its Node.
pub struct ZoneInstance<'a> {
    pub zone: &'a str,
    /// Whether it is in service, and does not run this engine.
    pub is_replaceable: bool,
}

/// All that the rules go by.
#[derive(Default)]
pub struct World<'a> {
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
    /// The UIDs of the nodes that have been emptied since the last look.
    pub drained: BTreeSet<&'a str>,
    /// Nodes that a person has taken out of the budget's count.
    pub excused: BTreeSet<&'a str>,
    /// The last look's [`ClusterView::granted`].
    pub granted: BTreeMap<String, String>,
    /// When a machine was last picked for its age or by chance.
    pub last_pick: Option<Time>,
    /// What chaos draws from. Without it there is none.
    pub seed: Option<&'a str>,
    pub is_destroying: bool,
}

/// The group as a look found it.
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
    /// The nodes that have a place in it for an update.
    pub updating: BTreeSet<String>,
    /// The nodes that wait for one.
    pub waiting: BTreeSet<String>,
    /// The nodes that this look approves, each with the version that it had. A listing that still shows that
    /// version may lag behind the approval, so the place stays the node's.
    pub granted: BTreeMap<String, String>,
    /// The excused nodes that still need to be.
    pub excused: BTreeSet<String>,
    pub concerns: BTreeMap<String, Concern>,
    /// What takes back the cordons of the drains under way, should the run end.
    pub releases: Vec<ClusterChange>,
    /// The nodes whose cordon stays until their update is seen to finish, even if the run ends.
    pub disrupted: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub picture: ClusterView,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ClusterChange>,
    /// Machines to replace, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub condemned: BTreeMap<String, String>,
}

/// A node as it is to be, with what the edits are for.
pub struct Draft<'a> {
    found: &'a Node,
    next: Node,
    reasons: Vec<&'static str>,
}

impl Draft<'_> {
    fn edit(&mut self, reason: &'static str, edit: impl FnOnce(&mut Node)) {
        let before = self.next.clone();
        edit(&mut self.next);
        self.reasons.extend(before.patch(&self.next).map(|_| reason));
    }

    fn change(&self) -> Option<ClusterChange> {
        let Node { name, version, .. } = self.found;
        Some(ClusterChange::guarded(
            ObjectKind::Node,
            name,
            version,
            self.reasons.join(", "),
            self.found.patch(&self.next)?,
        ))
    }
}

impl World<'_> {
    fn list(&self, index: usize) -> &[Value] {
        self.lists.get(index).copied().unwrap_or_default()
    }

    pub fn examine(&self, def: &NodeGroup) -> Findings {
        let mut nodes: Vec<Node> = self.list(0).iter().map(Node::read).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let (orphans, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| self.is_orphan(node));
        let configuration = Configuration::new(def, self.cluster, self.list(1), self.now);
        let picture = ClusterView {
            kubernetes_version: configuration.kubernetes_version.clone(),
            epoch: configuration.epoch,
            checksum: configuration.checksum.clone(),
            nodes: nodes.len(),
            ready: nodes.iter().filter(|node| node.is_ready).count(),
            up_to_date: nodes.iter().filter(|node| configuration.is_on(node)).count(),
            disrupted: nodes
                .iter()
                .filter(|node| approval::is_disrupted(node))
                .map(|node| node.name.clone())
                .collect(),
            limit: approval::limit(def.max_concurrent, nodes.len()),
            ..ClusterView::default()
        };
        let delete = |node: &Node| ClusterChange::of_orphan(&node.name);
        let mut found = Findings {
            picture,
            changes: orphans.iter().filter(|node| !node.is_terminating).map(delete).collect(),
            ..Findings::default()
        };
        if let Some(cloud) = &def.cloud {
            let held = standby::held(self.list(3));
            let wanted = standby::placeholders(cloud, &nodes, held).filter(|_| !self.is_destroying);
            found.picture.standby = wanted.is_some().then_some(held);
            found.changes.extend(standby::changes(def, cloud, wanted.as_ref(), self.list(3), self.list(4)));
        }
        if self.is_destroying {
            return found;
        }
        let phase = window::phase(&def.windows, self.now);
        let mut drafts: Vec<Draft> =
            nodes.iter().map(|node| self.tend(def, &configuration, node, phase, &mut found)).collect();
        let free = self.admit(&mut drafts, &mut found.picture);
        found.changes.extend(drafts.iter().filter_map(Draft::change));
        let answers =
            self.list(2).iter().filter_map(|request| certificate::answer(request, &nodes, self.now));
        found.changes.extend(answers);
        if matches!(phase, WindowState::Open { .. }) {
            self.pick(def, &nodes, free, &mut found);
        }
        found
    }

    /// A listing can be wrong, so a node that still reports is only deleted if we destroyed its machine.
    fn is_orphan(&self, node: &Node) -> bool {
        (!node.is_ready || self.destroyed.contains(node.name.as_str()))
            && node
                .annotations
                .get(MACHINE_ZONE)
                .is_some_and(|zone| self.listed_zones.contains(zone.as_str()))
            && !self.machines.contains_key(node.name.as_str())
    }

    /// Does all for one node that does not depend on the others.
    fn tend<'a>(
        &self,
        def: &NodeGroup,
        configuration: &Configuration,
        node: &'a Node,
        phase: WindowState,
        found: &mut Findings,
    ) -> Draft<'a> {
        let mut draft = Draft { found: node, next: node.clone(), reasons: Vec::new() };
        let (name, machine) = (node.name.as_str(), self.machines.get(node.name.as_str()));
        draft.edit("apply the template", |next| {
            template::apply(next, &def.name, def.node_type, &def.template)
        });
        draft.edit("publish the configuration", |next| configuration.publish(next));
        if let Some(machine) = machine {
            draft.edit("note its machine", |next| next.set(MACHINE_ZONE, machine.zone));
        }
        if node.has(APPROVED) && node.is_ready && configuration.is_on(node) {
            draft.edit("finish its update", approval::finish);
        } else if node.has(APPROVED) && approval::approved_at(node).is_none() {
            draft.edit("start its deadline", |next| approval::approve(next, self.now));
        }
        let is_known = |zone: &&String| def.cloud.iter().any(|cloud| cloud.machines.contains_key(*zone));
        let stranded = node.annotations.get(MACHINE_ZONE).filter(|zone| !is_known(zone));
        let mut concern = stranded.cloned().map(Concern::Stranded);
        let is_late =
            approval::approved_at(&draft.next).is_some_and(|at| self.now >= at + def.update_timeout);
        if is_late && draft.next.has(APPROVED) && !self.excused.contains(name) && !self.going.contains(name) {
            concern = Some(Concern::Overdue);
        }
        let (is_alone, is_drained) = (found.picture.nodes == 1, self.drained.contains(node.uid.as_str()));
        // One that a person has given up has no place in the budget, so nothing more is done to it.
        let disruption = match self.excused.contains(name) {
            true => Disruption::Unasked,
            false => approval::disrupt(def, &mut draft.next, phase, is_alone, is_drained),
        };
        match disruption {
            Disruption::Unasked => {}
            Disruption::Edited(reason) => draft.reasons.push(reason),
            Disruption::Held(held) => concern = Some(held),
            Disruption::Drain => {
                let until = if let WindowState::Open { until } = phase { until } else { None };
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
            draft.edit("call its drain off", approval::call_off_drain);
        }
        // The run may end with this look's edit made or not, so a cordon on either side of it counts.
        if approval::is_disrupted(&draft.next) {
            found.picture.disrupted.insert(name.into());
        } else if let Some(cordoned) = [&draft.next, node].into_iter().find(|it| approval::is_draining(it))
            && !approval::is_disrupted(node)
        {
            let mut released = cordoned.clone();
            approval::call_off_drain(&mut released);
            let release = |patch| {
                ClusterChange::new(ObjectKind::Node, name, "call its drain off", ObjectChange::Patch(patch))
            };
            found.picture.releases.extend(cordoned.patch(&released).map(release));
        }
        found.picture.concerns.extend(concern.map(|concern| (name.into(), concern)));
        draft
    }

    /// Approves waiting nodes by name, and gives the number of places that stay free.
    ///
    /// A place is only given out once a look has shown it to be free. A node that is down takes one without
    /// asking, so approving that node costs no availability.
    fn admit(&self, drafts: &mut [Draft], picture: &mut ClusterView) -> usize {
        let is_granted = |node: &Node| self.granted.get(&node.name) == Some(&node.version);
        let (mut taken, mut down) = (self.going.clone(), BTreeSet::new());
        for node in drafts.iter().map(|draft| draft.found) {
            let (name, is_approved) = (node.name.as_str(), node.has(APPROVED) || is_granted(node));
            if self.excused.contains(name) && (is_approved || !node.is_ready) {
                picture.excused.insert(name.into());
            } else if is_approved {
                taken.insert(name);
                picture.updating.insert(name.into());
            } else if !node.is_ready && !self.going.contains(name) {
                down.insert(name);
            }
        }
        drafts.sort_by_key(|draft| draft.found.is_ready);
        for draft in drafts.iter_mut().filter(|draft| draft.found.has(WAITING) && !draft.found.has(APPROVED))
        {
            let (node, name) = (draft.found, draft.found.name.as_str());
            let cost = taken.len() + if node.is_ready { down.len() } else { 0 };
            let is_held = self.going.contains(name) || picture.excused.contains(name);
            if is_granted(node) || cost < picture.limit && !is_held {
                draft.edit("approve its update", |next| approval::approve(next, self.now));
                down.remove(name);
                taken.insert(name);
                picture.updating.insert(name.into());
                picture.granted.insert(name.into(), node.version.clone());
            } else {
                picture.waiting.insert(name.into());
            }
        }
        if !picture.waiting.is_empty() && taken.len() < picture.limit {
            picture.concerns.extend(down.iter().map(|name| ((*name).into(), Concern::Down)));
        }
        picture.limit.saturating_sub(taken.len() + down.len())
    }

    /// Picks machines to replace for their age or by chance, within the places that are free.
    fn pick(&self, def: &NodeGroup, nodes: &[Node], free: usize, found: &mut Findings) {
        let Some(cloud) = def.cloud.as_ref().filter(|_| self.is_steady && free > 0) else { return };
        let is_candidate = |node: &&Node| {
            self.machines.get(node.name.as_str()).is_some_and(|machine| machine.is_replaceable)
                && !found.picture.updating.contains(&node.name)
        };
        let candidates: Vec<&Node> = nodes.iter().filter(is_candidate).collect();
        if let Some(age) = cloud.preemptible_age {
            let old = deletion::preemptible(nodes, &candidates, age, self.last_pick, self.now);
            let reason = format!("it is preemptible, and over {age} old");
            found
                .condemned
                .extend(old.into_iter().take(free).map(|node| (node.name.clone(), reason.clone())));
        }
        let is_whole = nodes.len() > 1 && found.picture.ready == nodes.len() && found.condemned.is_empty();
        let victim = self.seed.zip(cloud.chaos_minutes).filter(|_| is_whole).and_then(|(seed, minutes)| {
            deletion::chaos(seed, &candidates, minutes, self.last_pick, self.now)
        });
        found.condemned.extend(victim.map(|node| (node.name.clone(), "chaos has drawn it".into())));
    }
}
