//! What users write about AWS.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Retry;
use crate::{
    load::forms::{Named, Several, Short, Text},
    yaml::Spanned,
};

/// How to reach EC2. `{}` leaves it all to the environment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ec2 {
    /// The region. By default, that of the environment or the profile.
    pub region: Option<Text>,
    /// A profile of the AWS config. By default, the standard chain of credentials.
    pub profile: Option<Text>,
}

/// The running EC2 instances that meet all of `tags`, `filters` and `scaling_group`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Instances {
    /// Tags, each with a value or a list of values. `*` and `?` are wildcards.
    pub tags: Option<Named<Several>>,
    /// Filters of DescribeInstances, each with a value or a list of values.
    pub filters: Option<Named<Several>>,
    /// The name of a scaling group that has them in service.
    pub scaling_group: Option<Text>,
    /// The region. By default, that of the environment or the profile.
    pub region: Option<Text>,
    /// A profile of the AWS config. By default, the standard chain of credentials.
    pub profile: Option<Text>,
}

/// The targets of a load balancer's target group.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Elb {
    /// Its ARN or its name.
    pub target_group: Text,
    /// The port to register on. Targets on other ports are then left alone. By default, the group's.
    pub port: Option<Text>,
    /// The region. By default that of the ARN, the environment or the profile.
    pub region: Option<Text>,
    /// A profile of the AWS config. By default, the standard chain of credentials.
    pub profile: Option<Text>,
}

/// Terminates the EC2 instance in the node's provider id. Its scaling group keeps its capacity.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TerminateEc2 {
    /// How to reach EC2.
    pub ec2: Ec2,
    /// The time that one attempt has. By default, 5m.
    pub timeout: Option<Text>,
    /// A number of attempts, or a policy. By default 3, with a backoff of 2s.
    pub retry: Option<Spanned<Short<Retry>>>,
}
