//! `cordon` and `drain`, and the other calls about one Kubernetes node.

use std::sync::Arc;

use crate::{
    kinds::instance_group::resources::NODE_FIELD,
    kubernetes::{
        self, DRAIN_TIMEOUT, KubernetesOperation, KubernetesRequest, NodeCall, NodeRef, NodeVerb, Nodes,
        WrittenNodeStep, uncordon,
    },
    prelude::*,
};

/// What a run remembers of a cluster.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ClusterMemory {
    pub cluster: Option<String>,
    /// The UIDs of all that the round's first listing had. Any other node is a replacement.
    pub known: Arc<BTreeSet<String>>,
    /// The members whose `terminate` has started, each with the number of that event. Whatever it reported, their machines
    /// may have ended.
    pub sent_terminate: BTreeMap<String, u64>,
    /// The members whose machines were ended, in that order.
    pub terminated: Vec<String>,
    /// Those of them that were skipped while nobody knew whether their `terminate` had gone through.
    pub perhaps_terminated: BTreeSet<String>,
    /// The number of new nodes that came for another reason, and so replace no terminated node.
    pub spare: usize,
    /// The UIDs of nodes that failed or were skipped, which no later round takes.
    pub passed_over: BTreeSet<String>,
}

/// What the calls of a rollout over nodes need to know.
pub struct NodeContext<'a> {
    /// The definition of the nodes. There is none if the members are the instances of a scaling group.
    pub def: Option<&'a Nodes>,
    pub memory: &'a ClusterMemory,
    /// For each terminated member, how many new nodes there must be before that member counts as replaced.
    pub owed: HashMap<&'a str, usize>,
}

pub fn field(member: &Member, name: &str) -> Option<String> {
    member.text(name).filter(|text| !text.is_empty()).map(|text| text.into_owned())
}

/// The UID of the cluster that these nodes, or the nodes on these instances, were listed from.
pub fn cluster_of<'a>(mut members: impl Iterator<Item = &'a Member>) -> Option<String> {
    members.find_map(|member| field(member, "cluster"))
}

/// The name of the node that a listed member is, or that runs on it.
pub fn node_name(member: &Member) -> String {
    field(member, NODE_FIELD).unwrap_or_else(|| member.id.clone())
}

impl Renderer<'_> {
    pub fn node(&self, call: &NodeCall) -> Result<Target, String> {
        let Scope { member, cluster, run, .. } = self.scope;
        let (node, recorded) = match (&call.node, member) {
            (Some(name), _) => (NodeRef { name: self.text(name)?, uid: None }, None),
            // The field `uid` is a node's UID only if the member was listed from a cluster.
            (None, Some(member)) => {
                let recorded = cluster.and(field(member, "cluster"));
                let name = if recorded.is_some() { node_name(member) } else { member.id.clone() };
                (NodeRef { name, uid: recorded.as_ref().and(field(member, "uid")) }, recorded)
            }
            (None, None) => return Err("this needs a node".into()),
        };
        let owner = run.uid.to_owned();
        let is_terminated =
            cluster.zip(member).is_some_and(|(it, member)| it.owed.contains_key(member.id.as_str()));
        // A lifecycle hook or a load balancer keeps a terminated instance's node Ready, and pods would move to it.
        let is_doomed = is_terminated
            && cluster.zip(member).is_some_and(|(it, member)| {
                it.def.is_none() && !it.memory.perhaps_terminated.contains(&member.id)
            });
        let may_be_terminated =
            cluster.zip(member).is_some_and(|(it, member)| it.memory.sent_terminate.contains_key(&member.id));
        let may_be_absent = is_terminated || may_be_terminated || self.scope.cluster_uid.is_some();
        let owed = cluster.and_then(|cluster| Some((cluster, *cluster.owed.get(node.name.as_str())?)));
        let operation = match (&call.verb, owed) {
            (NodeVerb::Cordon, _) => KubernetesOperation::Cordon { node, owner, may_be_absent },
            (NodeVerb::Uncordon, _) => KubernetesOperation::Uncordon { node, owner, is_doomed },
            (NodeVerb::Drain(policy), _) => KubernetesOperation::Drain(node, policy.clone()),
            (NodeVerb::Identify, _) => KubernetesOperation::Identify(node),
            (NodeVerb::Ready, _) => KubernetesOperation::Ready(node),
            (NodeVerb::Health, None) => KubernetesOperation::InService { node, owner },
            (NodeVerb::Health, Some((cluster, wanted))) => KubernetesOperation::Replaced {
                node,
                selector: cluster.def.map(|def| def.selector.clone()).unwrap_or_default(),
                known: cluster.memory.known.clone(),
                wanted,
            },
        };
        let context = call.context.clone().or_else(|| cluster?.def?.context.clone());
        let cluster = recorded.or(self.scope.cluster_uid.map(str::to_owned));
        Ok(Target::Kubernetes(KubernetesRequest { context, cluster, operation }.into()))
    }
}

type WrittenNode = Spanned<Short<WrittenNodeStep>>;

pub fn load_cordon(written: &WrittenNode, step: &mut StepLoader) -> Result<Action, Problem> {
    let release = step.written.release.as_ref().map(|release| release.span);
    refuse("release", release, "a `cordon` is a hold that releases itself")?;
    let cordon = kubernetes::action(step.place, written, false)?;
    step.release = Some(uncordon(&cordon).into());
    Ok(Action::Call(Call::Node(cordon.into())))
}

pub fn load_drain(written: &WrittenNode, step: &mut StepLoader) -> Result<Action, Problem> {
    Ok(Action::Call(Call::Node(kubernetes::action(step.place, written, true)?.into())))
}

impl NodeCall {
    pub(super) fn traits(&self) -> ActionTraits<'static> {
        // Evicted pods start elsewhere, so the node is as good as it was once its cordon is lifted.
        let change = |keyword| ActionTraits {
            leaves_change: false,
            never_unknown: Some("a cordon or a drain is simply done again"),
            ..ActionTraits::change(keyword)
        };
        match self.verb {
            NodeVerb::Cordon | NodeVerb::Uncordon => change("cordon"),
            NodeVerb::Drain(_) => ActionTraits {
                repeat: Repeat::AfterRestart,
                default_timeout: Some(DRAIN_TIMEOUT),
                ..change("drain")
            },
            // An attempt of `terminate` may go through although it fails, and a new node may then take the name.
            NodeVerb::Identify => ActionTraits {
                repeat: Repeat::AfterRestart,
                repeats_before_retry: true,
                ..ActionTraits::read("check")
            },
            NodeVerb::Health | NodeVerb::Ready => ActionTraits::read("check"),
        }
    }
}
