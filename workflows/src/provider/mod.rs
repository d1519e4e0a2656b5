//! What lists, creates and destroys instances or entries.

mod load;

pub(crate) use self::load::{ProviderUse, RETRY, WrittenProvider, by_name, for_plugin, load, unbound};
use crate::{
    aws::{Access, Ec2, Elb},
    definition::Command,
    members::Shape,
    prelude::*,
    steps::REQUEST_TIMEOUT,
};

/// A provider, with how far it is trusted. Its parameters are rendered when it is loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// What the provider talks to.
    pub backend: Backend,
    /// The folder of the document that defines it, relative to the definition's own.
    pub folder: String,
    /// How long a listing may lag behind a change.
    pub settle: Period,
    /// True if the user has set `settle`, so that it is not only the default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_known_to_lag: bool,
    /// The time that one call has.
    pub timeout: Period,
    /// What follows a create or a destroy that failed.
    pub retry: Retry,
    /// Whether a create that is sent twice with one key makes one instance.
    pub deduplicates: bool,
}

/// The kinds of provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// The user's own commands.
    Commands {
        /// Prints the members, with their `tags`.
        list: Command,
        /// Reads a request as JSON, and prints the new id.
        create: Command,
        /// Destroys the member in `MEMBER_ID`.
        destroy: Command,
        /// How to read what `list` prints.
        shape: Shape,
    },
    /// Processes on this host, each with a port of its own.
    Process {
        /// What each one runs.
        command: Command,
        /// The time between SIGTERM and SIGKILL.
        grace: Period,
    },
    /// The servers of one HAProxy backend, through the runtime API.
    Haproxy {
        /// The path of a unix socket, or `host:port`.
        socket: String,
        /// The backend.
        backend: String,
        /// What follows the address in `add server`.
        options: String,
    },
    /// An InfraKit instance plugin.
    Infrakit {
        /// Its name: `lookup` or `lookup/type`.
        plugin: String,
    },
    /// EC2 instances.
    Ec2(Ec2),
    /// The targets of a load balancer's target group.
    Elb(Elb),
}

/// What the rest of rollbook needs to know about a kind of provider.
pub struct ProviderCapabilities<'a> {
    /// The field that chooses it in a definition.
    pub keyword: &'static str,
    /// Set if it can only be a group's provider, or only a sync's target.
    pub only_role: Option<ProviderRole>,
    /// What it makes a member from.
    pub spec: SpecForm,
    /// How it makes a change, which decides what a later process can find out about that.
    pub channel: Channel,
    /// The time that one call has, unless the definition says.
    pub default_timeout: Period,
    /// True if the provider keeps its own state, so that a listing never lags behind a change.
    pub lists_at_once: bool,
    /// True if a create that is sent twice with one key makes one instance.
    pub deduplicates: bool,
    /// True if its members all end when this host restarts.
    pub ends_with_host: bool,
    /// True if it is a plugin that can check a spec beforehand, and add tags to an instance.
    pub is_plugin: bool,
    /// How it reaches AWS, if it does.
    pub aws: Option<&'a Access>,
}

impl ProviderCapabilities<'_> {
    /// True if it is a load balancer, which may forget all its entries when it reloads.
    pub fn is_balancer(&self) -> bool {
        self.only_role == Some(ProviderRole::Entries)
    }
}

/// What a provider is asked to hold.
#[derive(Clone, Copy, PartialEq)]
pub enum ProviderRole {
    /// The instances of a group.
    Instances,
    /// The entries in a sync's target.
    Entries,
}

/// What a provider makes a member from.
#[derive(Clone, Copy, PartialEq)]
pub enum SpecForm {
    /// Any JSON.
    Free,
    /// The settings of an EC2 launch.
    Ec2Launch,
    /// An `address`, which its listing shows too.
    Address,
    /// Nothing but the member's key.
    TargetId,
}

impl Backend {
    /// The one table of what each provider is and does.
    pub fn capabilities(&self) -> ProviderCapabilities<'_> {
        let plain = |keyword| ProviderCapabilities {
            keyword,
            only_role: None,
            spec: SpecForm::Free,
            channel: Channel::Request,
            default_timeout: REQUEST_TIMEOUT,
            lists_at_once: false,
            deduplicates: false,
            ends_with_host: false,
            is_plugin: false,
            aws: None,
        };
        let local =
            |keyword| ProviderCapabilities { lists_at_once: true, deduplicates: true, ..plain(keyword) };
        match self {
            Self::Commands { .. } => ProviderCapabilities { channel: Channel::Command, ..plain("commands") },
            Self::Process { .. } => ProviderCapabilities { ends_with_host: true, ..local("process") },
            Self::Haproxy { .. } => ProviderCapabilities {
                only_role: Some(ProviderRole::Entries),
                spec: SpecForm::Address,
                ..local("haproxy")
            },
            Self::Infrakit { .. } => ProviderCapabilities { is_plugin: true, ..plain("infrakit") },
            Self::Ec2(ec2) => ProviderCapabilities {
                only_role: Some(ProviderRole::Instances),
                spec: SpecForm::Ec2Launch,
                deduplicates: true,
                aws: Some(&ec2.access),
                ..plain("ec2")
            },
            Self::Elb(elb) => ProviderCapabilities {
                only_role: Some(ProviderRole::Entries),
                spec: SpecForm::TargetId,
                // A target group's deregistration delay is 5 minutes unless it has been changed.
                default_timeout: Period::seconds(900),
                deduplicates: true,
                aws: Some(&elb.access),
                ..plain("elb")
            },
        }
    }
}

impl Provider {
    /// What its backend is and does.
    pub fn capabilities(&self) -> ProviderCapabilities<'_> {
        self.backend.capabilities()
    }
}

/// An InfraKit flavor plugin, with its properties.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flavor {
    /// Its name: `lookup` or `lookup/type`.
    pub plugin: String,
    /// Its properties.
    pub properties: Value,
}

/// Tags on an instance or an entry.
pub type Tags = BTreeMap<String, String>;

/// Whether tags have rollbook's names or InfraKit's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// `rollbook.group` and so on.
    Rollbook,
    /// `infrakit.group` and so on.
    Infrakit,
}

/// The tag that holds the key of the create, in either dialect.
pub const KEY_TAG: &str = "rollbook.key";

impl Dialect {
    /// The tag that names an instance's group.
    pub fn group_tag(self) -> &'static str {
        self.pick("rollbook.group", "infrakit.group")
    }

    /// The tag that holds the hash of the spec that an instance was made from.
    pub fn hash_tag(self) -> &'static str {
        self.pick("rollbook.hash", "infrakit.config.hash")
    }

    /// The tag that holds an instance's logical id.
    pub fn logical_id_tag(self) -> &'static str {
        self.pick("rollbook.logical_id", "infrakit.logical_id")
    }

    /// The tag that names the sync that made an entry.
    pub fn sync_tag(self) -> &'static str {
        self.pick("rollbook.group", "infrakit.enrollment.name")
    }

    /// The tag that holds the id of the member that an entry was made for.
    pub fn source_tag(self) -> &'static str {
        self.pick("rollbook.member", "infrakit.enrollment.sourceID")
    }

    fn pick(self, rollbook: &'static str, infrakit: &'static str) -> &'static str {
        if self == Self::Rollbook { rollbook } else { infrakit }
    }
}
