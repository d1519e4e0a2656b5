//! The actions that steps perform. This file is the only list of them, and each has a file beside it.
//!
//! An action that is one request is a [`Call`]. Any other implements [`Perform`]. Those that only one kind of run uses
//! are in that kind's folder. The names of the variants here are stored.

pub(crate) mod approve;
mod call;
pub(crate) mod check;
pub(crate) mod child;
pub(crate) mod copy;
mod ec2;
pub(crate) mod http;
pub(crate) mod node;
pub(crate) mod only_if;
pub(crate) mod reboot;
pub(crate) mod run;
pub(crate) mod script;
pub(crate) mod silence;
pub(crate) mod sleep;
pub(crate) mod ssh;
pub(crate) mod traits;
pub(crate) mod withdraw;

pub use self::check::Pass;
pub(crate) use self::{
    approve::Approve,
    check::Gate,
    child::Child,
    http::Http,
    node::{ClusterMemory, NodeContext, cluster_of, field, node_name},
    ssh::Ssh,
    traits::{ActionTraits, Perform, Start},
};
use self::{
    copy::Copy,
    only_if::{OnlyIf, Recheck},
    reboot::Reboot,
    script::Script,
    silence::Silence,
    sleep::Sleep,
};
use crate::{
    kinds::{group::Provide, instance_group::resources::AwsOperation},
    kubernetes::NodeCall,
    prelude::*,
    provider::Flavor,
};

/// What a step does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// `run`, `ssh`, `script`, `copy` or `http`.
    Call(Call),
    /// Sends this command, and waits for the host's boot id to change.
    Reboot(Reboot),
    /// Polls until a gate passes or the task's timeout ends.
    Check(Box<Gate>),
    /// Finds out whether a member needs its update.
    OnlyIf(OnlyIf),
    /// Finds that out again, if another run has updated the member since.
    Recheck(Recheck),
    /// Silences alerts in Alertmanager, or as a release ends that silence.
    Silence(Box<Silence>),
    /// Waits this long.
    Sleep(Sleep),
    /// Puts this question to a person.
    Approve(Approve),
    /// Runs another definition.
    Use(Box<Child>),
    /// Has a group's provider do something. A group makes these steps as it needs them, so none is stored.
    #[serde(skip)]
    Provide(Provide),
}

impl Action {
    pub(crate) fn performer(&self) -> &dyn Perform {
        match self {
            Self::Call(call) => call,
            Self::Reboot(reboot) => reboot,
            Self::Check(gate) => &**gate,
            Self::OnlyIf(check) => check,
            Self::Recheck(check) => check,
            Self::Silence(silence) => &**silence,
            Self::Sleep(sleep) => sleep,
            Self::Approve(approve) => approve,
            Self::Use(child) => &**child,
            Self::Provide(provide) => provide,
        }
    }

    /// How it reaches its host, if it works over ssh.
    pub(crate) fn ssh(&self) -> Option<&Ssh> {
        match self {
            Self::Call(Call::Ssh(ssh) | Call::Restore(ssh))
            | Self::Reboot(Reboot(ssh))
            | Self::OnlyIf(OnlyIf(Call::Ssh(ssh))) => Some(ssh),
            Self::Call(Call::Script(script)) => Some(&script.ssh),
            Self::Call(Call::Copy(copy)) => Some(&copy.ssh),
            _ => None,
        }
    }
}

/// One request to the outside.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// A command on this host.
    Run(Command),
    /// A command on another host.
    Ssh(Box<Ssh>),
    /// A stored file that runs on another host.
    Script(Box<Script>),
    /// Files for another host.
    Copy(Box<Copy>),
    /// Restores what its step's `copy` has replaced.
    Restore(Box<Ssh>),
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
        self.own_traits().is_read_only
    }

    pub(super) fn own_traits(&self) -> ActionTraits<'_> {
        match self {
            Self::Run(_) => run::traits(),
            Self::Ssh(_) => ActionTraits::command("ssh"),
            Self::Script(_) => ActionTraits::command("script"),
            Self::Copy(_) | Self::Restore(_) => ActionTraits::command("copy"),
            Self::Http(http) => http.traits(),
            Self::Tcp(_) => ActionTraits::read("tcp"),
            Self::Node(call) => call.traits(),
            Self::TerminateEc2(access) => ec2::traits(access),
            Self::Provisioning(operation) => operation.traits(),
            Self::FlavorDrain(_) => ActionTraits::change("flavor"),
            Self::FlavorHealth(_) => ActionTraits::read("flavor"),
        }
    }

    /// Where it goes and what it sends, with its templates rendered.
    pub(crate) fn target(&self, renderer: &Renderer) -> Result<Target, String> {
        let member = || renderer.scope.member.cloned().ok_or("a flavor needs a member");
        match self {
            Self::Run(command) => Ok(Target::Local { command: command.clone(), stdin: None }),
            Self::Ssh(ssh) => renderer.remote(ssh, &ssh.script).map(Target::from),
            Self::Script(script) => renderer.script(script),
            Self::Copy(copy) => renderer.copy(copy),
            Self::Restore(ssh) => renderer.restore(ssh),
            Self::Http(http) => renderer.http(http),
            Self::Tcp(address) => Ok(Target::Tcp(renderer.destination(renderer.text(address)?)?)),
            Self::Node(call) => renderer.node(call),
            Self::TerminateEc2(access) => renderer.terminate_ec2(access),
            Self::Provisioning(operation) => renderer.provisioning(operation),
            Self::FlavorDrain(flavor) => Ok(Target::FlavorDrain(flavor.clone(), member()?)),
            Self::FlavorHealth(flavor) => Ok(Target::FlavorHealth(flavor.clone(), member()?)),
        }
    }
}

/// Words as a shell reads them, whatever they hold.
pub(super) fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}
