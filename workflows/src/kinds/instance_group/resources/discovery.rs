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

/// How the keys begin of the tags that say which groups rely on an access entry that rollbook made.
const CLAIM_TAG: &str = "rollbook.group/";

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

    /// The key of the tag by which the group relies on an access entry.
    pub fn claim_tag(&self) -> String {
        format!("{CLAIM_TAG}{}", self.names(None).pop().unwrap_or_default())
    }

    /// Whether a resource with these tags is some group's.
    pub fn is_any(tags: &Tags) -> bool {
        tags.contains_key(NAME_TAG)
    }

    /// Separates the group's own resource from the others. Each resource is given with its name and its tags.
    pub fn sort<T>(&self, resources: Vec<(String, Tags, T)>) -> Result<Found<T>, String> {
        let mut found = Found::default();
        for (name, tags, resource) in resources {
            if !self.owns(&tags) {
                found.taken.insert(name, Self::is_any(&tags));
                continue;
            }
            if let Some((first, _)) = found.own.as_ref().filter(|(first, _)| *first != name) {
                return Err(format!(
                    "both {first} and {name} have the tags of {self}; remove the tags from one of them"
                ));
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
#[serde(default)]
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
    /// The kubeconfig's context for the cluster, if that is neither the current one nor given.
    pub context: Option<String>,
    /// Why the cluster is not contacted, if it is not.
    pub unreached: Option<String>,
    /// What its `aws-auth` holds.
    pub mapped: Mapped,
    /// Its access entries, by the ARN of their role.
    pub access_entries: BTreeMap<String, AccessEntry>,
    /// The id of the image.
    pub image: String,
    /// The image's operating system, if its id comes from a parameter that AWS publishes.
    pub published_family: Option<OsFamily>,
    /// What EC2 says of any other image.
    pub image_details: ImageDetails,
    /// True if EC2 does not know the image.
    pub is_image_missing: bool,
    /// The instance types of the group's generations, if it has an instance pool or custom networking.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub instance_types: BTreeMap<String, InstanceType>,
    /// The zone of each subnet that the definition names.
    pub zones: BTreeMap<String, String>,
    /// The ARN of the role that `roleName` names.
    pub given_role: Option<String>,
    /// For a destroy: what uses the group's own role, besides the group.
    pub role_users: Names,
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
    /// The node groups or Fargate profiles that have no group's tags and may be this one's, by name. instance-manager
    /// does not tag those that it makes.
    pub untagged: Vec<(String, Managed)>,
    /// The resources with the group's tags that its provisioner does not make, such as `node group web`.
    pub of_other_provisioners: Vec<String>,
}

impl Discovery {
    /// Reads the JSON that a discovery has printed.
    pub(crate) fn read(printed: &str) -> Result<Self, String> {
        serde_json::from_str(printed)
            .map_err(|error| format!("the output of the step `survey` cannot be read: {error}"))
    }
}

/// What admits a role to a cluster without `aws-auth`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AccessEntry {
    /// Its type, such as `EC2_LINUX`.
    pub kind: String,
    /// True if rollbook made it, and another group relies on it.
    pub is_claimed: bool,
    /// True if this group relies on it.
    pub is_own: bool,
}

impl AccessEntry {
    /// An entry of this type and with these tags, as `owner` sees it.
    pub fn new(kind: &str, tags: &Tags, owner: &Owner) -> Self {
        let own = owner.claim_tag();
        let is_claimed = tags.keys().any(|key| key.starts_with(CLAIM_TAG) && *key != own);
        Self { kind: kind.into(), is_claimed, is_own: tags.contains_key(&own) }
    }
}

/// The name in the ARN of a role.
pub fn role_name(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}

/// What EKS reports of a cluster.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EksCluster {
    /// Its version of Kubernetes, such as `1.31`.
    pub version: String,
    /// True if it admits roles by access entries.
    pub has_access_entries: bool,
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
    /// How many of its instances are in each subnet.
    #[serde(default)]
    pub subnets: BTreeMap<String, usize>,
    /// True if its deletion has begun. Auto Scaling then takes no other change to it.
    #[serde(default)]
    pub is_deleting: bool,
}

impl FoundGroup {
    /// The number of its instances.
    pub fn size(&self) -> usize {
        self.launches.values().sum()
    }
}
