//! Reading a source of members.

use super::{Filter, Shape, ansible::connection::ARGUMENTS, unresolved};
use crate::{
    aws::{Access, Ec2},
    effect::ProviderOperation,
    kinds::group::GroupRecord,
    kubernetes::{KubernetesOperation, KubernetesRequest, Nodes},
    prelude::*,
    provider::{Backend, Tags},
};

pub const LISTING_TIMEOUT: Period = Period::seconds(300);

/// Where members come from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Listed in the definition, or in a file that was read with it.
    List(Vec<Member>),
    /// The output of a command or the answer to a GET, read as the run goes.
    Live {
        /// What to ask.
        call: Call,
        /// How to read the answer.
        shape: Shape,
        /// The time that it has, where that is not the usual.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout: Option<Period>,
    },
    /// The members that the group of this name has in service, as its runs have recorded them.
    Group(String),
    /// The nodes of a Kubernetes cluster.
    Kubernetes(Nodes),
    /// EC2 instances.
    Ec2(Ec2),
    /// Another source that is read as the run goes, with its `where` and its `limit`.
    Filtered(Box<Source>, Filter),
}

/// What the rest of rollbook needs to know about a source.
pub struct SourceCapabilities<'a> {
    /// What its members are. `rehearse` makes up a stand-in for each origin.
    pub origin: MemberOrigin<'a>,
    /// True if its listing can neither break nor be another environment's.
    pub is_trusted: bool,
    /// True if its members are running EC2 instances. It then leaves out any instance that is not running.
    pub lists_ec2_instances: bool,
    /// How it reaches AWS, if it does.
    pub aws: Option<&'a Access>,
}

/// Who knows a source's members.
#[derive(Clone, Copy)]
pub enum MemberOrigin<'a> {
    /// The definition lists them.
    Definition(&'a [Member]),
    /// Some other system does.
    Inventory,
    /// The store has them, as the record of the group with this name.
    Group(&'a str),
    /// They are the nodes of a Kubernetes cluster.
    Cluster(&'a Nodes),
}

impl Source {
    /// The one table of what each source is and does.
    pub fn capabilities(&self) -> SourceCapabilities<'_> {
        let plain = |origin, is_trusted| SourceCapabilities {
            origin,
            is_trusted,
            lists_ec2_instances: false,
            aws: None,
        };
        match self {
            Self::List(members) => plain(MemberOrigin::Definition(members), true),
            Self::Live { .. } => plain(MemberOrigin::Inventory, false),
            Self::Group(name) => plain(MemberOrigin::Group(name), true),
            Self::Kubernetes(nodes) => plain(MemberOrigin::Cluster(nodes), false),
            Self::Filtered(whole, _) => whole.capabilities(),
            Self::Ec2(ec2) => SourceCapabilities {
                lists_ec2_instances: true,
                aws: Some(&ec2.access),
                ..plain(MemberOrigin::Inventory, false)
            },
        }
    }

    /// The source without its filter.
    pub fn whole(&self) -> &Self {
        if let Self::Filtered(whole, _) = self { whole } else { self }
    }

    pub(crate) fn whole_mut(&mut self) -> &mut Self {
        if let Self::Filtered(whole, _) = self { whole } else { self }
    }

    /// The members, if the definition itself lists them.
    pub fn fixed_members(&self) -> Option<&[Member]> {
        if let MemberOrigin::Definition(members) = self.capabilities().origin { Some(members) } else { None }
    }

    /// Which nodes the members are, if they are those of a Kubernetes cluster.
    pub fn nodes(&self) -> Option<&Nodes> {
        if let MemberOrigin::Cluster(nodes) = self.capabilities().origin { Some(nodes) } else { None }
    }

    /// True if the members are the instances of a group in this store.
    pub(crate) fn is_group(&self) -> bool {
        matches!(self.capabilities().origin, MemberOrigin::Group(_))
    }

    /// The read that lists the members.
    pub(crate) fn effect(&self, renderer: Renderer) -> EffectRequest {
        let list = |target| {
            renderer.effect(|it| Ok(Work::List(it.request_to(target, LISTING_TIMEOUT)?, Shape::default())))
        };
        match self {
            Self::List(members) => renderer.effect(|_| Ok(Work::Settled(Outcome::Listed(members.clone())))),
            Self::Live { call, shape, timeout } => renderer.effect(|renderer| {
                Ok(Work::List(renderer.request(call, timeout.unwrap_or(LISTING_TIMEOUT))?, shape.clone()))
            }),
            Self::Kubernetes(nodes) => {
                let cluster = renderer.scope.cluster.and_then(|cluster| cluster.memory.cluster.clone());
                let operation = KubernetesOperation::Nodes(nodes.selector.clone());
                let request = KubernetesRequest { context: nodes.context.clone(), cluster, operation };
                list(Target::Kubernetes(request.into()))
            }
            Self::Ec2(ec2) => {
                let operation = ProviderOperation::List(Tags::new());
                list(Target::Provider(Backend::Ec2(ec2.clone()).into(), operation.into()))
            }
            Self::Group(name) => EffectRequest::Notes(GroupRecord::prefix(name)),
            Self::Filtered(whole, _) => whole.effect(renderer),
        }
    }

    /// The members in the outcome of [`effect`](Self::effect). A listing that failed is an error, never an empty list.
    pub(crate) fn members(&self, outcome: &Outcome) -> Result<Vec<Member>, String> {
        match (self, outcome) {
            (Self::Filtered(whole, filter), _) => filter.apply(whole.members(outcome)?),
            (Self::Live { call: Call::Http(_), .. }, Outcome::Listed(members)) => {
                Ok(members.iter().cloned().map(without_ssh_arguments).collect())
            }
            (Self::Group(name), Outcome::Notes(notes)) if notes.is_empty() => {
                Err(format!("no run in this store has made a group named {name}"))
            }
            (_, Outcome::Notes(notes)) => Ok(GroupRecord::read(notes)?.serving()),
            (_, Outcome::Listed(members)) => Ok(members.clone()),
            _ => Err(outcome.error_message()),
        }
    }
}

/// Whoever answers at a URL must not be able to start a program on this host.
fn without_ssh_arguments(mut member: Member) -> Member {
    for name in ARGUMENTS {
        if member.text(name).is_some_and(|text| !text.is_empty()) {
            unresolved::mark(&mut member.fields, name, "from a URL, and could start a program on this host");
        }
    }
    member
}
