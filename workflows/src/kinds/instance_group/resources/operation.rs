//! What a step of an `InstanceGroup` asks of AWS: the states of its resources, and the changes between them.

use crate::{
    kinds::instance_group::{LifecycleHook, Provisioning, WarmPool, rules::UpgradeResource},
    prelude::*,
    provider::Tags,
};

/// Names, ids or ARNs.
pub type Names = BTreeSet<String>;

/// What AWS is asked. Every change is safe to send again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AwsOperation {
    /// Discovers the group's resources, and prints a `Discovery` as JSON.
    Survey(Box<Provisioning>),
    /// Brings the resource of this name from one state to another.
    Change(String, Box<ResourceChange>),
    /// Lists a scaling group's instances, as `Capacity::members` gives them.
    Instances(Standard),
    /// Succeeds if a rollout with this budget can begin. See `Capacity::has_room`.
    Room(Standard, usize),
    /// Succeeds if the instance of this scaling group is in service, or else its replacement is.
    Health(String),
    /// Terminates the instance, and leaves this scaling group to replace it.
    Terminate(String),
    /// Has another controller replace the instances that are not of this standard, and waits until it has.
    Delegate(Standard, Box<UpgradeResource>),
    /// Lists a scaling group's instances, of which those above this size are to go. See `Capacity::surplus`.
    Surplus(String, usize),
    /// Terminates the instance, and lowers this scaling group's desired capacity and largest size towards this size.
    Remove(String, u32),
    /// Succeeds if this scaling group can have this largest size without ending a node.
    Fits(String, u32),
    /// Succeeds if the instance of this scaling group is in service, or has left it.
    HealthOrGone(String),
    /// Prints how many instances of this scaling group have a node, or may have one. A group that is gone has none.
    NodeCount(String),
    /// Succeeds if this scaling group has all its instances in service.
    Ready(String),
    /// Succeeds if this node group or Fargate profile is active.
    Active(ManagedKind, String),
}

impl AwsOperation {
    /// Whether it changes nothing.
    pub fn is_read(&self) -> bool {
        !matches!(self, Self::Change(..) | Self::Delegate(..)) && !self.ends_instance()
    }

    /// Whether it terminates the instance at hand.
    pub fn ends_instance(&self) -> bool {
        matches!(self, Self::Terminate(_) | Self::Remove(..))
    }
}

/// What the instances of a scaling group should have been launched from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standard {
    /// The scaling group.
    pub group: String,
    /// A launch template, and the mark of its data. Without them, whatever the group launches now.
    pub template: Option<(String, String)>,
}

/// A state as it was found, and as it is to be. For a whole resource, `None` is its absence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shift<T> {
    /// As it was found.
    pub from: T,
    /// As it is to be.
    pub to: T,
}

impl<T: Clone> Shift<T> {
    fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone() }
    }
}

impl Shift<Names> {
    /// The names to add and the names to remove. `seen` is the result of a read, which may lag behind an earlier
    /// write.
    pub fn edits<'a>(&'a self, seen: &'a Names) -> (Vec<&'a String>, Vec<&'a String>) {
        let added = self.to.iter().filter(|name| !(seen.contains(*name) && self.from.contains(*name)));
        (added.collect(), self.from.union(seen).filter(|name| !self.to.contains(*name)).collect())
    }
}

/// A change to one resource, or to one setting of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceChange {
    /// An IAM role, by the service that may assume it.
    Role(Shift<Option<String>>),
    /// The ARNs of a role's policies.
    Policies(Shift<Names>),
    /// An instance profile, by the roles in it.
    Profile(Shift<Option<Names>>),
    /// A role's entry in `aws-auth`, by its Kubernetes groups. The resource's name is the role's ARN.
    Mapping(Shift<Option<Vec<String>>>),
    /// A role's access entry, by its type. The resource's name is the role's ARN.
    AccessEntry(Shift<Option<String>>),
    /// A launch template, by its default version.
    Template(Shift<Option<TemplateVersion>>),
    /// Deletes all but some versions of a launch template.
    Retention {
        /// How many stay: the default, then the former default, then the newest.
        keep: usize,
        /// The default version before this run, which its rollback would return to.
        former: Option<u64>,
    },
    /// A scaling group.
    Group(Shift<Option<ScalingGroup>>),
    /// Its fewest instances, and its most. Here and in `Group`, the most is never set so low that a node would be ended.
    Sizes(Shift<(u32, u32)>),
    /// Its suspended processes.
    Processes(Shift<Names>),
    /// Its metrics.
    Metrics(Shift<Names>),
    /// Its lifecycle hooks, by name.
    Hooks(Shift<BTreeMap<String, LifecycleHook>>),
    /// Its warm pool.
    WarmPool(Shift<Option<WarmPool>>),
    /// A node group or a Fargate profile.
    Managed(ManagedKind, Shift<Option<Managed>>),
    /// Whether a node group or a Fargate profile has the group's tags.
    Ownership(ManagedKind, Shift<bool>),
    /// Has EKS replace the nodes of a node group.
    Release(Release),
}

impl ResourceChange {
    /// True for a creation that leaves nothing to undo if it fails. It may fail because the resource already exists,
    /// and an undo would then delete that.
    pub(crate) fn is_whole_creation(&self) -> bool {
        matches!(
            self,
            Self::Template(Shift { from: None, .. })
                | Self::Group(Shift { from: None, .. })
                | Self::Managed(_, Shift { from: None, .. })
        )
    }

    /// True if EKS replaces nodes for it.
    pub(crate) fn replaces_nodes(&self) -> bool {
        matches!(self, Self::Release(_))
    }

    /// The role that this change to the resource `name` would take from whatever uses that role, if it would.
    pub fn withdrawn_role<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        match self {
            Self::Role(Shift { to: None, .. }) => Some(name),
            Self::Policies(shift) if shift.to.is_empty() => Some(name),
            Self::Profile(Shift { from, to }) if to.as_ref().is_none_or(Names::is_empty) => {
                from.as_ref()?.first().map(String::as_str)
            }
            Self::Mapping(Shift { to: None, .. }) | Self::AccessEntry(Shift { to: None, .. }) => {
                Some(super::role_name(name))
            }
            _ => None,
        }
    }

    /// The change that undoes this one, if there is one.
    pub(crate) fn reversed(&self) -> Option<Self> {
        Some(match self {
            Self::Role(shift) => Self::Role(shift.reversed()),
            Self::Policies(shift) => Self::Policies(shift.reversed()),
            Self::Profile(shift) => Self::Profile(shift.reversed()),
            Self::Mapping(shift) => Self::Mapping(shift.reversed()),
            Self::AccessEntry(shift) => Self::AccessEntry(shift.reversed()),
            Self::Sizes(shift) => Self::Sizes(shift.reversed()),
            Self::Ownership(kind, shift) => Self::Ownership(*kind, shift.reversed()),
            Self::Template(shift) => Self::Template(shift.reversed()),
            Self::Group(shift) => Self::Group(shift.reversed()),
            Self::Processes(shift) => Self::Processes(shift.reversed()),
            Self::Metrics(shift) => Self::Metrics(shift.reversed()),
            Self::Hooks(shift) => Self::Hooks(shift.reversed()),
            Self::WarmPool(shift) => Self::WarmPool(shift.reversed()),
            Self::Managed(kind, shift) => Self::Managed(*kind, shift.reversed()),
            Self::Retention { .. } | Self::Release(_) => return None,
        })
    }
}

/// One version of a launch template.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TemplateVersion {
    /// The version's description, which identifies its data because a version never changes. It is empty unless
    /// rollbook made the version.
    pub mark: String,
    /// `LaunchTemplateData`, with the names that it has in a request and every scalar as text.
    pub data: Value,
    /// For a discovered version: its number, and the template's highest version number at that time.
    pub numbers: Option<(u64, u64)>,
}

impl TemplateVersion {
    /// How every mark of a version with this image and instance type begins.
    pub fn mark_prefix(image: &str, instance_type: &str) -> String {
        format!("rollbook {image} {instance_type} ")
    }
}

/// What `CreateAutoScalingGroup` and the calls for tags set. The desired capacity is the autoscaler's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScalingGroup {
    /// The fewest instances, and the most.
    pub sizes: (u32, u32),
    /// The ids of its subnets.
    pub subnets: Names,
    /// An object with `LaunchTemplate`, `MixedInstancesPolicy` or `LaunchConfigurationName`, as in a request.
    pub launch: Value,
    /// Its tags, each with whether instances get it too.
    pub tags: BTreeMap<String, (String, bool)>,
    /// The lifecycle hooks that a new group starts with, so that its first instances pass through them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_hooks: Vec<LifecycleHook>,
    /// Whether an update names the launch template even though that is unchanged.
    pub trial: Trial,
    /// The change of the template's default version that an update tries out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_default: Option<NewDefault>,
}

/// A launch template's new default version. If Auto Scaling refuses it, the former one is put back, or the group could
/// launch nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewDefault {
    /// The template's name.
    pub template: String,
    /// The mark of the new version.
    pub mark: String,
    /// The number of the former default version.
    pub former: u64,
}

impl ScalingGroup {
    /// True if this group launches what `wanted` does. A discovered group may also have fields that AWS filled in.
    pub fn launches_as(&self, wanted: &Self) -> bool {
        is_met(&wanted.launch, &self.launch)
            || self.trial != Trial::Never && is_met(&self.launch, &wanted.launch)
    }
}

/// When an update names the launch template. Auto Scaling tries out a template that an update names, and refuses one
/// that cannot launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    /// For a discovered state, because a rollback returns to it while a bad version is still the default.
    Never,
    /// Only if the group is updated for another reason.
    Incidental,
    /// For a new default version, so that a bad one fails before any instance is terminated.
    Always,
}

/// The capacity that EKS runs by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ManagedKind {
    /// A managed node group.
    NodeGroup,
    /// A Fargate profile.
    FargateProfile,
}

impl std::fmt::Display for ManagedKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::NodeGroup { "node group" } else { "Fargate profile" })
    }
}

/// A node group or a Fargate profile.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Managed {
    /// The fields that only its creation can set, as in that request. Lists of ids are sorted.
    pub fixed: Value,
    /// A node group's fewest nodes, and its most.
    pub sizes: Option<(u32, u32)>,
    /// A node group's desired size at the time of discovery. No change has EKS end more nodes than it would have then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired: Option<u32>,
    /// Its nodes' labels.
    pub labels: BTreeMap<String, String>,
    /// What its nodes run.
    pub release: Release,
    /// Its tags.
    pub tags: Tags,
}

/// What the nodes of a node group run. What is missing is left to EKS.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// The version of Kubernetes.
    pub kubernetes: Option<String>,
    /// The release of the image.
    pub image: Option<String>,
}

impl Release {
    /// Whether nodes that run `found` are as this asks.
    pub fn is_met_by(&self, found: &Self) -> bool {
        (self.kubernetes.is_none() || self.kubernetes == found.kubernetes)
            && (self.image.is_none() || self.image == found.image)
    }
}

/// Whether what was found has all that is wanted. AWS fills in what a request leaves out.
pub(crate) fn is_met(wanted: &Value, found: &Value) -> bool {
    match (wanted, found) {
        (Value::Object(fields), _) => fields.iter().all(|(key, wanted)| is_met(wanted, &found[key])),
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len()
                && wanted.iter().zip(found).all(|(wanted, found)| is_met(wanted, found))
        }
        (wanted, Value::Null) => wanted == "",
        _ => wanted == found,
    }
}
