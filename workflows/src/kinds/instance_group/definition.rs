//! instance-manager's `InstanceGroup`, after its defaults and boundaries.

use std::fmt;

use crate::{
    aws::Access,
    kubernetes::{DrainPolicy, Taint},
    prelude::*,
};

/// A group's file has no place for a region or a profile, so both come from the environment.
pub static ACCESS: Access = Access { region: None, profile: None };

/// What is said of a group that has `bootstrapArguments` and Amazon Linux 2023.
pub const IGNORED_ARGUMENTS: &str = "`bootstrapArguments` has no effect on Amazon Linux 2023, as in instance-manager; \
                                     give the kubelet its flags in a `NodeConfigYaml` stage of `userData`";

/// Worker capacity for one EKS cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provisioning {
    /// The cluster's name in EKS.
    pub cluster: String,
    /// The resource's namespace. With the cluster and the name, it identifies the group.
    pub namespace: String,
    /// The resource's name.
    pub name: String,
    /// What provides the capacity.
    pub provisioner: Provisioner,
    /// The annotation `lock-upgrades`: outdated instances stay.
    pub locks_upgrades: bool,
    /// The kubeconfig's context, where it is not the current one.
    pub context: Option<String>,
    /// The sync that an instance leaves before it is replaced, and that its replacement joins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdraw: Option<String>,
    /// The setting `no_cluster`: there is no cluster to drain, so none is contacted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_cluster: bool,
    /// What a drain may lose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainPolicy,
    /// The time that one attempt at a drain has.
    pub drain_timeout: Period,
    /// The time that new capacity has to become ready.
    pub ready_timeout: Period,
    /// The resource after defaults, in its own layout. It is only ever shown.
    pub resolved: Value,
    /// Where each of its values came from.
    pub origins: Vec<ValueOrigin>,
    /// Warnings about settings in its files that have no effect.
    pub warnings: Vec<String>,
}

/// What provides a group's capacity.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provisioner {
    /// `eks`: a scaling group with a launch template.
    Eks(Box<Eks>),
    /// `eks-managed`: a node group that EKS runs.
    Managed(Box<EksManaged>),
    /// `eks-fargate`: a Fargate profile.
    Fargate(Box<EksFargate>),
}

/// A scaling group, and all that its instances start from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Eks {
    /// The fewest instances.
    pub min_size: u32,
    /// The most instances. It is never below `min_size`.
    pub max_size: u32,
    /// Instances replaced at once. It is never zero, and a share rounds up.
    pub max_unavailable: Count,
    /// Stopped instances that are kept ready. Never with a spot price or mixed instances.
    pub warm_pool: Option<WarmPool>,
    /// Ids or names; at least one.
    pub subnets: Vec<String>,
    /// Ids or names; at least one.
    pub security_groups: Vec<String>,
    /// The instance type.
    pub instance_type: String,
    /// The machine image.
    pub image: Image,
    /// The operating system on that image, unless it is left to discovery.
    pub os_family: Option<OsFamily>,
    /// The EC2 key pair.
    pub key_pair: Option<String>,
    /// The instances' IAM role.
    pub role: NodeRole,
    /// The user's own tags. `rules::tags` gives the full set.
    pub tags: BTreeMap<String, String>,
    /// The launch template's tags for what it launches, by resource type.
    pub tag_specifications: BTreeMap<String, BTreeMap<String, String>>,
    /// Whether the cluster autoscaler is to discover the group.
    pub is_autoscaled: bool,
    /// The disks; at least one.
    pub volumes: Vec<Volume>,
    /// What goes into the user data.
    pub bootstrap: Bootstrap,
    /// The highest hourly price, which makes the instances spot instances.
    pub spot_price: Option<String>,
    /// Several instance types, and a share of spot instances.
    pub mixed: Option<MixedInstances>,
    /// Where instances are placed.
    pub placement: Placement,
    /// The instance metadata service.
    pub metadata_options: MetadataOptions,
    /// The ARNs of licence configurations.
    pub licenses: Vec<String>,
    /// Scaling processes, with `all` spelt out.
    pub suspended_processes: Vec<String>,
    /// Group metrics, with `all` spelt out.
    pub metrics: Vec<String>,
    /// The lifecycle hooks, whose names differ.
    pub hooks: Vec<LifecycleHook>,
    /// The newest versions of the launch template that are kept; at least one.
    pub template_versions: u32,
    /// Set if another controller replaces the outdated instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crd: Option<CrdStrategy>,
    /// Set if the most pods on a node follow from its network interfaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_networking: Option<CustomNetworking>,
}

impl Eks {
    /// The instance types that it names.
    pub fn instance_types(&self) -> impl Iterator<Item = &String> {
        let mixed = self.mixed.iter().flat_map(|mixed| &mixed.instance_types).map(|(name, _)| name);
        mixed.chain([&self.instance_type])
    }

    /// `normal`, `spot` or `mixed`, as instance-manager tells groups apart.
    pub fn lifecycle(&self) -> &'static str {
        lifecycle(self.mixed.as_ref(), self.spot_price.is_some())
    }
}

pub(super) fn lifecycle(mixed: Option<&MixedInstances>, has_spot_price: bool) -> &'static str {
    match mixed {
        Some(mixed) if mixed.spot_percent > 0 => "mixed",
        _ if has_spot_price => "spot",
        _ => "normal",
    }
}

/// The `crd` strategy. `rules::upgrade` renders its resource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CrdStrategy {
    /// The resource, as a Go template of YAML.
    pub template: String,
    /// True if the resource must be in the group's namespace, because that namespace's user wrote the template.
    pub is_confined: bool,
    /// The plural of its kind.
    pub plural: String,
    /// The JSON pointer to its status.
    pub status_pointer: String,
    /// The status of one that has succeeded, in any letter case.
    pub success: String,
    /// The status of one that has failed.
    pub failure: String,
    /// What becomes of an earlier one that is still under way.
    pub concurrency: Concurrency,
    /// How often another is submitted after a failure.
    pub max_retries: u32,
    /// The time that all of them have.
    pub timeout: Period,
}

/// The `concurrencyPolicy` of the `crd` strategy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concurrency {
    /// The earlier resource is awaited.
    Forbid,
    /// It is deleted.
    Replace,
    /// It goes on beside the new one.
    Allow,
}

/// The VPC CNI's custom networking, in which pods get no address of a node's first interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CustomNetworking {
    /// The pods on a node's own network, which need no address.
    pub host_pods: u32,
    /// True if interfaces are given prefixes in place of single addresses.
    pub has_prefixes: bool,
}

/// The sizes of a warm pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmPool {
    /// The fewest instances in it.
    pub min_size: u32,
    /// `MaxGroupPreparedCapacity`. Without it, that is the group's largest size.
    pub max_size: Option<u32>,
}

/// How a machine image is found. `rules::image_parameters` names the parameters to read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Image {
    /// By its id.
    Id(String),
    /// In the Parameter Store.
    Lookup {
        /// The release after `ssm://`. Without it, the latest.
        release: Option<String>,
        /// The setting `image_parameter`, which stands in for the parameters that AWS publishes.
        parameter: Option<String>,
    },
}

/// An operating system for nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OsFamily {
    /// Amazon Linux 2.
    AmazonLinux2,
    /// Amazon Linux 2023.
    AmazonLinux2023,
    /// Bottlerocket.
    Bottlerocket,
    /// Windows Server.
    Windows,
}

impl OsFamily {
    pub(super) const ALL: [Self; 4] =
        [Self::AmazonLinux2, Self::AmazonLinux2023, Self::Bottlerocket, Self::Windows];

    /// Its name in the annotation `os-family`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::AmazonLinux2 => "amazonlinux2",
            Self::AmazonLinux2023 => "amazonlinux2023",
            Self::Bottlerocket => "bottlerocket",
            Self::Windows => "windows",
        }
    }
}

impl fmt::Display for OsFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The IAM role of a group's instances.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeRole {
    /// The group makes a role and an instance profile.
    Owned {
        /// All of the role's policies, EKS's own included. Each is an ARN, or the name of one of AWS's.
        policies: Vec<String>,
    },
    /// The role and the instance profile exist already, and are never changed.
    Existing {
        /// The role's name.
        role: String,
        /// The instance profile's name.
        profile: String,
    },
}

/// An EBS volume.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// The device's name.
    pub device: String,
    /// Its type, such as `gp3`.
    pub volume_type: String,
    /// Its size.
    pub size_gib: Option<u32>,
    /// Provisioned operations a second.
    pub iops: Option<u32>,
    /// Provisioned MiB a second.
    pub throughput: Option<u32>,
    /// Whether it is encrypted, where that is not left to the account.
    pub encrypted: Option<bool>,
    /// Whether the volume is deleted with its instance.
    pub delete_on_termination: bool,
    /// The snapshot that it starts from.
    pub snapshot: Option<String>,
    /// Where the user data mounts it.
    pub mount: Option<Mount>,
}

/// A file system that is made and mounted at the first boot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// `xfs` or `ext4`.
    pub file_system: String,
    /// An absolute path.
    pub path: String,
    /// Whether it is mounted again after a reboot.
    pub persists: bool,
}

/// How an instance joins its cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    /// The node's labels, except the one that names its image.
    pub labels: BTreeMap<String, String>,
    /// The node's taints.
    pub taints: Vec<Taint>,
    /// More of the kubelet's arguments, as typed.
    pub arguments: String,
    /// The most pods on a node.
    pub max_pods: Option<u32>,
    /// `containerd` or `dockerd`.
    pub container_runtime: Option<String>,
    /// The `PreBootstrap` stages, decoded.
    pub before: Vec<String>,
    /// The `PostBootstrap` stages, decoded.
    pub after: Vec<String>,
    /// The `NodeConfigYaml` stages, decoded.
    pub node_configs: Vec<String>,
    /// Whether a Windows node is left to look up the cluster's endpoint and certificate by itself.
    pub omits_cluster_details: bool,
}

/// A mixed instances policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MixedInstances {
    /// `SpotAllocationStrategy`: `capacity-optimized` or `lowest-price`.
    pub strategy: String,
    /// The pools that `lowest-price` spreads over.
    pub spot_pools: Option<u32>,
    /// The capacity that is always on demand.
    pub base_capacity: u32,
    /// The share of spot instances above that, in percent.
    pub spot_percent: u32,
    /// Each instance type with its weight. The group's own type is among them.
    pub instance_types: Vec<(String, u32)>,
    /// True if discovery adds the types that are like the group's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_pool: bool,
}

/// Where instances are placed. What is missing is left to AWS.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The availability zone.
    pub zone: Option<String>,
    /// The ARN of a host resource group.
    pub host_resource_group: Option<String>,
    /// `default`, `dedicated` or `host`.
    pub tenancy: Option<String>,
}

/// The instance metadata service. What is missing is left to AWS.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataOptions {
    /// `enabled` or `disabled`.
    pub endpoint: Option<String>,
    /// `optional` or `required`.
    pub tokens: Option<String>,
    /// The hops that a token's reply may take.
    pub hop_limit: Option<u32>,
}

/// A lifecycle hook, in the words of the Auto Scaling API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LifecycleHook {
    /// Its name.
    pub name: String,
    /// `autoscaling:EC2_INSTANCE_LAUNCHING` or `autoscaling:EC2_INSTANCE_TERMINATING`.
    pub transition: String,
    /// `ABANDON` or `CONTINUE`.
    pub default_result: String,
    /// The time until that result applies.
    pub heartbeat_seconds: u32,
    /// The ARN of the queue or topic that is notified.
    pub notification_arn: Option<String>,
    /// The ARN of the role that may publish to that queue or topic.
    pub role_arn: Option<String>,
    /// Text that goes with each notification.
    pub metadata: Option<String>,
}

/// A node group that EKS runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EksManaged {
    /// The fewest nodes.
    pub min_size: u32,
    /// The most nodes.
    pub max_size: u32,
    /// The ARN of the nodes' role.
    pub node_role: String,
    /// Ids or names; at least one.
    pub subnets: Vec<String>,
    /// The groups from which ssh is allowed. Only with a key pair.
    pub security_groups: Vec<String>,
    /// The EC2 key pair.
    pub key_pair: Option<String>,
    /// The instance type.
    pub instance_type: Option<String>,
    /// The size of the root volume.
    pub disk_gib: Option<u32>,
    /// The kind of image, such as `AL2_x86_64`.
    pub ami_type: Option<String>,
    /// The image's release.
    pub release_version: Option<String>,
    /// The Kubernetes version.
    pub version: Option<String>,
    /// The nodes' labels.
    pub labels: BTreeMap<String, String>,
    /// The user's own tags.
    pub tags: BTreeMap<String, String>,
}

/// A Fargate profile.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EksFargate {
    /// The ARN of the pods' execution role. Without it, the group makes one.
    pub pod_execution_role: Option<String>,
    /// Ids or names. Without any, EKS takes the cluster's.
    pub subnets: Vec<String>,
    /// The pods that run on Fargate; at least one.
    pub selectors: Vec<FargateSelector>,
    /// The user's own tags.
    pub tags: BTreeMap<String, String>,
}

impl EksFargate {
    /// Its selectors, as EKS takes and reports them.
    pub fn selectors(&self) -> Vec<Value> {
        self.selectors.iter().map(|it| json!({"namespace": it.namespace, "labels": it.labels})).collect()
    }
}

/// Pods in one namespace that carry some labels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FargateSelector {
    /// The namespace.
    pub namespace: String,
    /// The labels.
    pub labels: BTreeMap<String, String>,
}

/// Where one value came from. It prints as a line for `plan`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ValueOrigin {
    /// The field, with the key or the value of a list's item in brackets.
    pub path: String,
    /// Its value, unless a boundary cleared it.
    pub value: Option<Value>,
    /// Who gave it: the group, the defaults, a conditional or rollbook.
    pub source: String,
    /// The boundary under which it was given.
    pub boundary: Option<String>,
    /// The group's own value, if the boundary overrode that.
    pub overrode: Option<Value>,
}

impl fmt::Display for ValueOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 120;
        let short = |value: &Value| match value.to_string() {
            text if text.len() > SHOWN => format!("{}…", &text[..text.floor_char_boundary(SHOWN)]),
            text => text,
        };
        match &self.value {
            Some(value) => write!(f, "{} = {}, from {}", self.path, short(value), self.source)?,
            None => write!(f, "{} is cleared", self.path)?,
        }
        if let Some(boundary) = &self.boundary {
            write!(f, " ({boundary})")?;
        }
        self.overrode.iter().try_for_each(|own| write!(f, ", overriding the group's {}", short(own)))
    }
}

impl Provisioning {
    /// Its cluster, namespace and name, which together identify its resources.
    pub fn fleet(&self) -> String {
        format!("{}/{}/{}", self.cluster, self.namespace, self.name)
    }
}

impl Spec for Provisioning {
    fn traits(&self) -> KindTraits {
        KindTraits { owns_resources: true, ..KindTraits::named("InstanceGroup") }
    }

    fn lock(&self) -> Option<String> {
        Some(self.fleet())
    }

    /// It has no steps yet, because those are generated after discovery.
    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        vec![DefinitionPart::Aws(&ACCESS)]
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn resolved(&self) -> Option<&Value> {
        Some(&self.resolved)
    }
}
