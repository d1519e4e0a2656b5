//! x

use serde::{Deserialize, Serialize};

use super::{Http, Ssh};
use crate::{
    aws::Access,
    definition::Command,
    kinds::instance_group::resources::AwsOperation,
    kubernetes::{NodeCall, NodeVerb},
    provider::Flavor,
    syntax::template::Template,
};

/// One request to the outside.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// A command on this host.
    Run(Command),
    /// A command on another host.
    Ssh(Box<Ssh>),
    /// An HTTP request.
    Http(Box<Http>),
    /// A connection to `host:port`.
    Tcp(Template),
    /// A call about a Kubernetes node.
    Node(Box<NodeCall>),
    /// Terminates the EC2 instance of the node at hand.
    TerminateEc2(Box<Access>),
    /// A call about an `InstanceGroup`'s resources, which only its run makes.
    Provisioning(Box<AwsOperation>),
    /// Has an InfraKit flavor drain the member.
    FlavorDrain(Box<Flavor>),
    /// Asks an InfraKit flavor whether the member is healthy.
    FlavorHealth(Box<Flavor>),
}

impl Call {
    /// Whether it changes nothing, and so can simply be repeated.
    pub fn is_read(&self) -> bool {
        match self {
            Self::Run(_) | Self::Ssh(_) | Self::TerminateEc2(_) | Self::FlavorDrain(_) => false,
            Self::Http(http) => http.method == "GET",
            Self::Node(call) => matches!(call.verb, NodeVerb::Health | NodeVerb::Ready),
            Self::Provisioning(operation) => operation.is_read(),
            Self::Tcp(_) | Self::FlavorHealth(_) => true,
        }
    }
}
