//! Reading a source of members.

use rollbook_engine::Period;
use serde::{Deserialize, Serialize};

use super::{Member, Shape};
use crate::{
    aws::Ec2,
    effect::{Errand, Outcome, ProviderOperation, Target, Work},
    kinds::group::GroupRecord,
    kubernetes::{KubernetesOperation, KubernetesRequest, Nodes},
    provider::{Backend, Tags},
    run::Renderer,
    steps::Call,
};

pub const LISTING_TIMEOUT: Period = Period::seconds(300);

impl Source {
    pub(crate) fn errand(&self, renderer: Renderer) -> Errand {
        match self {
            Self::List(members) => renderer.errand(|_| Ok(Work::Settled(Outcome::Listed(members.clone())))),
            Self::Live { call, shape, timeout } => renderer.errand(|renderer| {
                Ok(Work::List(renderer.request(call, timeout.unwrap_or(LISTING_TIMEOUT))?, shape.clone()))
            }),
            Self::Kubernetes(nodes) => renderer.errand(|renderer| {
                let cluster = renderer.scope.cluster.and_then(|cluster| cluster.memory.cluster.clone());
                let request = KubernetesRequest {
                    context: nodes.context.clone(),
                    cluster,
                    operation: KubernetesOperation::Nodes(nodes.selector.clone()),
                };
                Ok(Work::List(
                    renderer.request_to(Target::Kubernetes(request.into()), LISTING_TIMEOUT)?,
                    Default::default(),
                ))
            }),
            Self::Ec2(ec2) => renderer.errand(|renderer| {
                let list = ProviderOperation::List(Tags::new());
                let target = Target::Provider(Backend::Ec2(ec2.clone()).into(), list.into());
                Ok(Work::List(renderer.request_to(target, LISTING_TIMEOUT)?, Default::default()))
            }),
            Self::Group(name) => Errand::Notes(GroupRecord::prefix(name)),
        }
    }

    /// The members that the errand found. An error is never an empty list.
    pub(crate) fn members(&self, outcome: &Outcome) -> Result<Vec<Member>, String> {
        match (self, outcome) {
            (Self::Group(name), Outcome::Notes(notes)) if notes.is_empty() => {
                Err(format!("no run in this store has made a group named {name}"))
            }
            (_, Outcome::Notes(notes)) => Ok(GroupRecord::read(notes)?.serving()),
            (_, Outcome::Listed(members)) => Ok(members.clone()),
            _ => Err(outcome.complaint()),
        }
    }
}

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
}
