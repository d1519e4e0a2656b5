//! What a run asks of AWS, and what it remembers of it.

mod load;

use std::fmt;

pub(crate) use self::load::{
    WrittenEc2, WrittenElb, WrittenInstances, WrittenTerminateEc2, access, ec2, elb, launch, source,
};
use crate::prelude::*;

/// How a definition reaches AWS. What it leaves out comes from the environment.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Access {
    /// The region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// A profile of the shared configuration, which then wins over keys in the environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
}

impl Access {
    /// True if `name` could be a region's, and so is safe to put in a host name.
    pub fn is_region(name: &str) -> bool {
        !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    }
}

/// Where calls land. A run records it, so that it never goes on anywhere else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    /// The account's twelve digits.
    pub id: String,
    /// The region.
    pub region: String,
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "account {} in {}", self.id, self.region)
    }
}

/// For each way in which a run reaches AWS, the account that it first led to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accounts(Vec<(Access, Account)>);

impl Accounts {
    /// No accounts.
    pub const NONE: &Self = &Self(Vec::new());

    /// The account for `access`, if it has one yet.
    pub fn get(&self, access: &Access) -> Option<&Account> {
        self.0.iter().find(|(known, _)| known == access).map(|(_, account)| account)
    }

    /// Gives `access` its account, unless it has one.
    pub fn pin(&mut self, access: &Access, account: &Account) {
        if self.get(access).is_none() {
            self.0.push((access.clone(), account.clone()));
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Access, Account)> {
        self.0.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// EC2 instances, as a group's provider or as a source of members.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ec2 {
    /// How to reach the instances.
    pub access: Access,
    /// Filters of DescribeInstances, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filters: BTreeMap<String, Vec<String>>,
    /// Only those that this scaling group has in service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaling_group: Option<String>,
}

/// The filter on an instance's state. Without it a listing has all that are not terminated.
pub const STATE_FILTER: &str = "instance-state-name";

/// The targets of a load balancer's target group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Elb {
    /// How to reach the target group.
    pub access: Access,
    /// The target group's ARN or name.
    pub target_group: String,
    /// If set, targets are registered on this port, and those on other ports are left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

/// The `spec` of a group on EC2. Instances carry the hash of its JSON, so a field that is not given is left out.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    /// The template that the other fields add to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_template: Option<LaunchTemplate>,
    /// The id of an image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The instance type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    /// The id of a subnet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    /// The ids of security groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<String>,
    /// The name of a key pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_name: Option<String>,
    /// The name or the ARN of an instance profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    /// User data, as plain text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
    /// Tags besides rollbook's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

/// One version of a launch template.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchTemplate {
    /// Its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// In place of the name, its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The version's number.
    pub version: String,
}

impl Launch {
    /// What would keep the spec from launching the same thing every time: the field, the fault and the remedy.
    pub fn flaw(&self) -> Option<[&'static str; 3]> {
        let template = self.launch_template.as_ref();
        let is_reserved = |tag: &String| tag.starts_with("aws:") || tag.starts_with("rollbook.");
        Some(if template.is_none() && (self.image.is_none() || self.instance_type.is_none()) {
            let remedy = "write `launch_template`, or both `image` and `instance_type`";
            ["", "this spec does not say what to launch", remedy]
        } else if template.is_some_and(|it| it.name.is_some() == it.id.is_some()) {
            ["launch_template", "this must name one launch template", "write either `name` or `id`"]
        } else if template.is_some_and(|it| !it.version.parse().is_ok_and(|number: u64| number > 0)) {
            [
                "launch_template",
                "the version must be a fixed number, or rollbook could not tell when the template changes",
                "write the version's number",
            ]
        } else if self.image.as_ref().is_some_and(|image| !image.starts_with("ami-")) {
            ["image", "this is not the id of an image", "write one that starts with `ami-`"]
        } else if self.tags.keys().any(is_reserved) {
            ["tags", "tags that start with `aws:` or `rollbook.` are reserved", "choose another name"]
        } else {
            return None;
        })
    }
}

/// The instance in a Node's provider id, which is `aws:///ZONE/ID`.
pub(crate) fn instance_of(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws://")?.rsplit('/').next().and_then(instance_id)
}

/// The text, if it is an instance's id.
pub(crate) fn instance_id(text: &str) -> Option<&str> {
    text.starts_with("i-").then_some(text)
}
