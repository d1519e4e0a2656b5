//! What discovery finds of a group in an account, and how the group's own resources are recognised.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::{Managed, ManagedKind, Names, ScalingGroup, TemplateVersion, aws_auth::Mapped};
use crate::{
    aws::Account,
    kinds::instance_group::{definition::*, rules::*},
    prelude::*,
    provider::Tags,
};

/// IAM is global, while a cluster's name is only unique in its region. So IAM resources are also tagged with the
/// region.
const REGION_TAG: &str = "rollbook.region";

/// The longest name that IAM, EC2, Auto Scaling and EKS all take.
const LONGEST_NAME: usize = 63;

/// A group, as the owner of resources.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// Its cluster's name.
    pub cluster: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The tags that mark a resource as this group's. A resource must have all of them, with exactly these values.
    pub tags: Tags,
}

impl Owner {
    pub(crate) fn of(def: &Provisioning) -> Self {
        let Provisioning { cluster, namespace, name, .. } = def.clone();
        Self { cluster, namespace, name, tags: identity_tags(def) }
    }

    /// The same group, as the owner of IAM resources.
    pub fn in_region(&self, region: &str) -> Self {
        let mut owner = self.clone();
        owner.tags.insert(REGION_TAG.into(), region.into());
        owner
    }

    /// Whether a resource with these tags is its own.
    pub fn owns(&self, tags: &Tags) -> bool {
        self.tags.iter().all(|(key, value)| tags.get(key) == Some(value))
    }

    /// The names that the group's resource may have, in order of preference. The last ends in a hash, so no other
    /// group has it.
    pub fn names(&self, kind: Option<ManagedKind>) -> Vec<String> {
        let Self { cluster, namespace, name, tags } = self;
        let plain = match kind {
            None => format!("{cluster}-{namespace}-{name}"),
            Some(ManagedKind::NodeGroup) => name.replace('.', "-"),
            Some(ManagedKind::FargateProfile) => format!("{cluster}-{namespace}-{name}").replace('.', "-"),
        };
        // EKS keeps this prefix for its own Fargate profiles.
        let is_reserved = kind == Some(ManagedKind::FargateProfile) && plain.starts_with("eks-");
        let plain = if is_reserved { format!("fp-{plain}") } else { plain };
        let suffix = &digest(&serde_json::json!(tags).to_string())[..10];
        let stem: String = plain.chars().take(LONGEST_NAME - 1 - suffix.len()).collect();
        let unique = format!("{stem}-{suffix}");
        Some(plain).filter(|plain| plain.len() <= LONGEST_NAME).into_iter().chain([unique]).collect()
    }

    /// Separates the group's own resource from the others. Each resource is given with its name and its tags.
    pub fn sort<T>(&self, resources: Vec<(String, Tags, T)>) -> Result<Found<T>, String> {
        let mut found = Found::default();
        for (name, tags, resource) in resources {
            if !self.owns(&tags) {
                found.taken.insert(name, tags.contains_key(NAME_TAG));
                continue;
            }
            if let Some((first, _)) = found.own.as_ref().filter(|(first, _)| *first != name) {
                return Err(format!("both {first} and {name} have the tags of {self}; take them off one"));
            }
            found.own = Some((name, resource));
        }
        Ok(found)
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.cluster, self.namespace, self.name)
    }
}

pub(super) fn digest(text: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(text))
}

/// The resources of one type that concern a group.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Found<T> {
    /// The name and the state of the group's own resource.
    pub own: Option<(String, T)>,
    /// The names of the others, each with whether it belongs to another group.
    pub taken: BTreeMap<String, bool>,
}

impl<T> Default for Found<T> {
    fn default() -> Self {
        Self { own: None, taken: BTreeMap::new() }
    }
}

impl<T> Found<T> {
    /// The state of the group's own resource.
    pub fn state(&self) -> Option<&T> {
        self.own.as_ref().map(|(_, state)| state)
    }

    /// Replaces the state of the group's own resource. `None` means that the resource does not exist.
    pub fn with<U>(self, state: Option<U>) -> Found<U> {
        Found { own: self.own.map(|(name, _)| name).zip(state), taken: self.taken }
    }
}

/// Everything that a comparison needs. Parts that the group's provisioner does not use are empty. A step prints this
/// as JSON, so its field names are stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Discovery {
    /// The account and the region that were searched.
    pub account: Option<Account>,
    /// The AWS partition, which is the second field of an ARN.
    pub partition: String,
    /// Errors about things that the definition names, and that the account lacks or has twice.
    pub faults: Vec<String>,
    /// The cluster.
    pub cluster: EksCluster,
    /// The UID of the cluster, if the kubeconfig leads to it.
    pub cluster_uid: Option<String>,
    /// Why the cluster is not contacted, if it is not.
    pub unreached: Option<String>,
    /// What its `aws-auth` holds.
    pub mapped: Mapped,
    /// The id of the image.
    pub image: String,
    /// The ids of the subnets.
    pub subnets: Names,
    /// The ids of the security groups.
    pub security_groups: Names,
    /// The role, by the ARNs of its policies.
    pub role: Found<Names>,
    /// The instance profile, by its roles.
    pub profile: Found<Names>,
    /// The launch template.
    pub template: Found<FoundTemplate>,
    /// The scaling group.
    pub group: Found<FoundGroup>,
    /// The node group or the Fargate profile.
    pub managed: Found<Managed>,
}

/// What EKS reports of a cluster.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EksCluster {
    /// Its ARN.
    pub arn: String,
    /// The URL of its API server, which goes into user data and is never contacted.
    pub endpoint: String,
    /// Its certificate authority, in base64.
    pub certificate: String,
    /// The range of its services' addresses.
    pub service_cidr: Option<String>,
    /// True if the cluster admits nodes by access entries alone, and ignores `aws-auth`.
    pub ignores_aws_auth: bool,
}

/// A launch template.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FoundTemplate {
    /// Its id.
    pub id: String,
    /// Its default version.
    pub default: TemplateVersion,
    /// The mark of each version.
    pub marks: BTreeMap<u64, String>,
}

impl FoundTemplate {
    /// The [`launch`] of each version that has this mark.
    pub fn launches(&self, mark: &str) -> Names {
        let marked = self.marks.iter().filter(|(_, found)| *found == mark);
        marked.map(|(number, _)| launch(&self.id, &number.to_string())).collect()
    }
}

/// Identifies the template version that an instance was launched from.
pub fn launch(template_id: &str, version: &str) -> String {
    format!("{template_id}:{version}")
}

/// A discovered scaling group, with its processes, metrics, hooks, warm pool and instances.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FoundGroup {
    /// Its own settings.
    pub settings: ScalingGroup,
    /// Its desired capacity.
    pub desired: usize,
    /// Its suspended processes.
    pub processes: Names,
    /// Its metrics.
    pub metrics: Names,
    /// Its lifecycle hooks.
    pub hooks: BTreeMap<String, LifecycleHook>,
    /// Its warm pool.
    pub warm_pool: Option<WarmPool>,
    /// How many of its instances come from each [`launch`].
    pub launches: BTreeMap<String, usize>,
    /// The launches of the instances in its warm pool.
    pub warm_launches: Names,
}
