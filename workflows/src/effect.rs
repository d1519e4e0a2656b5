//! What a run asks of the outside, and what it hears back.
//!
//! An effect is rendered from a run's state each time it is needed and is never stored, so it may hold
//! the values of secrets. An outcome is stored, so it never does.

use std::{path::PathBuf, sync::Arc};

use crate::{
    aws::Accounts,
    definition::{StoredFiles, has_word},
    kinds::{
        group::{Allocation, Goal},
        instance_group::resources::AwsRequest,
    },
    kubernetes::KubernetesRequest,
    limits::OUTPUT_BYTES,
    members::Shape,
    permits::{Answer, Freeze, FreezeScope, PermitRequest},
    prelude::*,
    provider::{Backend, Flavor, Tags},
    steps::Pass,
};

pub use crate::steps::Assertion;

/// What one open intent asks for.
#[derive(Clone)]
pub enum EffectRequest {
    /// One effect.
    One(Box<Effect>),
    /// Looks up the result of a change that an earlier process may have sent. Nothing is rendered for it.
    Lookup(Channel),
    /// Like a `Lookup` of this change over ssh, but its host is asked if the spool has no result. The change is not sent.
    Collect(Box<Effect>),
    /// Reads the notes in the store whose keys have this prefix. The outcome is `Notes`.
    Notes(String),
    /// Like `Notes`, but only this many, in the order of their keys.
    FirstNotes(String, usize),
    /// Lists the unfinished runs with this name. The outcome is `Listed`.
    Unfinished(String),
    /// Stores a run. The outcome is `Done` if a run with its id exists, or `NotStarted` if none does after the
    /// deadline.
    Start {
        /// The run.
        submission: Box<Submission>,
        /// The schedule that starts it.
        by: String,
        /// The last moment at which it may be stored.
        deadline: Option<Time>,
    },
    /// Asks the ledger for permits. The outcome is `Answered`.
    Permits(Box<PermitRequest>),
    /// Asks whether a freeze holds something up. The outcome is `Frozen`.
    Freezes(FreezeScope),
    /// Makes every holder of permits notice a new freeze, or the standing budget with this name.
    Announce(Option<String>),
    /// Has an ended run release the holds that it left on a member. The outcome is `Done` once they are gone.
    Release {
        /// The run.
        run: String,
        /// Its id for the member.
        member: String,
        /// The run that has inherited the member.
        by: String,
    },
    /// Several requests that only read. The outcome is `Many`, in the same order.
    Many(Vec<EffectRequest>),
    /// A request that only reads, after a pause.
    Later(Period, Box<EffectRequest>),
    /// A request that only reads, once there may be something new to read. It may also be made sooner.
    OnChange {
        /// Listings of Kubernetes objects. The wait ends when one changes, or if one has in the last few seconds.
        lists: Vec<KubernetesRequest>,
        /// The longest wait.
        longest: Period,
        /// The request.
        read: Box<EffectRequest>,
    },
}

/// How a change is made, which decides what a later process can find out about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    /// By a command, which outlives the rollbook process and leaves its result in the spool.
    Command,
    /// By a request from the rollbook process itself. The answer is lost if that process ends.
    Request,
}

/// One piece of work on the outside.
#[derive(Clone)]
pub struct Effect {
    /// The folder in which its commands run.
    pub folder: PathBuf,
    /// If set, `folder` is a path within this copy, which must be made before the work starts.
    pub private_copy: Option<PrivateCopy>,
    /// Secrets by name. Commands get them as variables, and their values are masked in every outcome.
    pub secrets: BTreeMap<String, String>,
    /// More texts to mask, such as what a template has made of a secret.
    pub sensitive: Vec<String>,
    /// The AWS accounts that its run has recorded, and that it must keep to.
    pub accounts: Accounts,
    /// The work.
    pub work: Work,
}

/// A run's own copy of some stored files, on the host that carries out its effects.
#[derive(Clone)]
pub struct PrivateCopy {
    /// The run's id.
    pub run: String,
    /// Its uid.
    pub uid: String,
    /// The files.
    pub files: StoredFiles,
}

impl Effect {
    /// The texts that must not appear in its outcome.
    pub fn masked_texts(&self) -> impl Iterator<Item = &String> {
        self.secrets.values().chain(&self.sensitive)
    }
}

/// The kinds of work. All but [`Work::Change`] only read, and so start afresh after a restart.
#[derive(Clone)]
pub enum Work {
    /// A request that changes something. It is sent at most once, and a command outlives the process.
    Change(Request),
    /// A request that changes nothing. It never has an unknown outcome: no answer is a failure.
    Read(Request),
    /// A read over HTTP whose answer is needed whole. That is masked but not cut, so it must not be stored.
    Fetch(Request),
    /// A read that asks whether a change was made. Like a gate's poll, it does not follow a redirect to another page.
    Probe(Request),
    /// Polls until a gate passes (`Done`) or its deadline comes (`Failed`).
    Gate(Polling),
    /// Reads a list of members. The outcome is `Listed` or `Failed`.
    List(Request, Shape),
    /// Polls the health of members. The outcome is `HealthChecked`.
    HealthCheck(HealthPolls),
    /// Nothing: the outcome is known already, as when a template does not render.
    Settled(Outcome),
}

/// A call with its templates rendered.
#[derive(Clone)]
pub struct Request {
    /// Where it goes.
    pub target: Target,
    /// Variables for a command, here or on another host. A local command also inherits those of the process.
    pub env: BTreeMap<String, String>,
    /// The time that the request may take.
    pub timeout: Period,
}

/// Where a request goes.
#[derive(Clone)]
pub enum Target {
    /// A command on this host.
    Local {
        /// The command.
        command: Command,
        /// Its standard input, which is otherwise empty.
        stdin: Option<String>,
    },
    /// Shell text on another host.
    Ssh(Box<Remote>),
    /// An HTTP request.
    Http {
        /// The method.
        method: String,
        /// The URL.
        url: String,
        /// The headers.
        headers: Vec<(String, String)>,
        /// The body.
        body: Option<String>,
        /// The statuses that count as success. None listed means any from 200 to 299.
        expect: Vec<u16>,
        /// What else must be true of the answer.
        assertion: Option<Box<Assertion>>,
    },
    /// A silence in Alertmanager.
    Silence(Box<SilenceRequest>),
    /// A TCP connection to `host:port`.
    Tcp(String),
    /// A provider. Its commands and relative paths start from the effect's folder.
    Provider(Box<Backend>, Box<ProviderOperation>),
    /// A Kubernetes cluster.
    Kubernetes(Box<KubernetesRequest>),
    /// The account and the cluster of an `InstanceGroup`.
    Provisioning(Box<AwsRequest>),
    /// Has an InfraKit flavor drain this member.
    FlavorDrain(Box<Flavor>, Member),
    /// Asks an InfraKit flavor about this member. Only "healthy" is a success.
    FlavorHealth(Box<Flavor>, Member),
}

/// Something to do about one step's silence in Alertmanager.
#[derive(Clone)]
pub struct SilenceRequest {
    /// The server, without a `/` at its end.
    pub url: String,
    /// The headers of each request.
    pub headers: Vec<(String, String)>,
    /// The labels of the alerts to silence.
    pub labels: BTreeMap<String, String>,
    /// Tells the step's silence from all others.
    pub comment: String,
    /// How long the silence is to last from now.
    pub lease: Period,
    /// What to do.
    pub operation: SilenceOperation,
}

/// What is done about a silence. Each can be repeated safely.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SilenceOperation {
    /// Extends the silence, or makes it.
    Set,
    /// Extends it, if it is in force. If it is not, the output is its comment.
    Renew,
    /// Ends it now.
    End,
    /// Ends it once the alerts that began under it have resolved, or have had the time to.
    EndOnceResolved,
}

/// Shell text for another host.
#[derive(Clone)]
pub struct Remote {
    /// The text.
    pub script: String,
    /// How the host is reached.
    pub login: Login,
    /// The user to run it as, through `sudo`.
    pub sudo: Option<String>,
    /// Its standard input, which is otherwise empty. Only a change has any.
    pub input: Option<Arc<[u8]>>,
    /// True for a read that must not use the present connection to the host, which may have been rebooted.
    pub needs_new_connection: bool,
}

/// How ssh reaches a host. What is not given comes from its config.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Login {
    /// The host, which may be any text at all.
    pub host: String,
    /// The user.
    pub user: Option<String>,
    /// The port.
    pub port: Option<u16>,
    /// A file to read in place of the user's ssh config.
    pub config: Option<String>,
    /// Further arguments for the client, from an inventory.
    pub arguments: Vec<String>,
}

impl std::fmt::Display for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "{user}[{}]:{port}", self.host),
            Some(port) => write!(f, "{user}{}:{port}", self.host),
            None => write!(f, "{user}{}", self.host),
        }
    }
}

impl Target {
    /// True if the target is a command. A change then outlives the process, and its result can be collected later.
    pub fn is_command(&self) -> bool {
        match self {
            Self::Local { .. } | Self::Ssh { .. } => true,
            Self::Provider(backend, _) => backend.capabilities().channel == Channel::Command,
            Self::Http { .. }
            | Self::Silence(_)
            | Self::Tcp(_)
            | Self::Kubernetes(_)
            | Self::Provisioning(_)
            | Self::FlavorDrain(..)
            | Self::FlavorHealth(..) => false,
        }
    }

    /// The text of a step's command, with that of its script.
    pub(crate) fn command_text(&self) -> String {
        match self {
            Self::Local { command: Command::Shell(text), .. } => text.clone(),
            Self::Local { command: Command::Arguments(arguments), .. } => arguments.join(" "),
            Self::Ssh(remote) => {
                let script =
                    remote.input.as_deref().filter(|input| input.starts_with(b"#!")).unwrap_or_default();
                format!("{} {}", remote.script, String::from_utf8_lossy(script))
            }
            _ => String::new(),
        }
    }

    /// The size of the text of its command.
    pub(crate) fn command_bytes(&self) -> usize {
        match self {
            Self::Local { command: Command::Shell(text), .. } => text.len(),
            Self::Ssh(remote) => remote.script.len(),
            Self::Local { command: Command::Arguments(arguments), .. } => {
                arguments.iter().map(String::len).sum()
            }
            _ => 0,
        }
    }

    /// Whether the text of its command names this variable.
    pub(crate) fn mentions(&self, variable: &str) -> bool {
        match self {
            Self::Local { .. } | Self::Ssh(_) => has_word(&self.command_text(), variable),
            Self::Provider(backend, operation) => match (&**backend, &**operation) {
                (Backend::Commands { create, .. }, ProviderOperation::Create(_)) => create.mentions(variable),
                (Backend::Commands { destroy, .. }, ProviderOperation::Destroy { .. }) => {
                    destroy.mentions(variable)
                }
                _ => false,
            },
            _ => false,
        }
    }
}

/// What a provider is asked to do.
#[derive(Clone)]
pub enum ProviderOperation {
    /// Checks a goal before anything is made from it. It is a [`Work::Read`].
    Validate(Goal),
    /// Lists its members, each with a `tags` field if it keeps tags. It is a [`Work::List`].
    ///
    /// A provider may leave out those that lack one of these tags, and need not.
    List(Tags),
    /// Like `List`, but if a member has these tags and this key, the others may be left out.
    Search {
        /// The tags.
        tags: Tags,
        /// The key of a create.
        key: String,
    },
    /// Makes a member, and prints its id.
    Create(Creation),
    /// Destroys a member by its id. Where the provider can tell, one that is gone already is a success.
    Destroy {
        /// The member, as it was listed.
        member: Member,
        /// True if it is being replaced, and false if it is only removed.
        is_replaced: bool,
    },
    /// Adds tags to a member. Only InfraKit's plugins can.
    Label {
        /// The member's id.
        id: String,
        /// The tags.
        tags: Tags,
    },
}

/// What a provider makes a member from.
#[derive(Clone)]
pub struct Creation {
    /// The same for every attempt, and for no other creation.
    pub key: String,
    /// The spec.
    pub spec: serde_json::Value,
    /// The tags that it must keep. A flavor cannot change these.
    pub tags: Tags,
    /// Its logical id, in a group that has those.
    pub logical_id: Option<String>,
    /// The member that it stands for, in a sync's target.
    pub member: Option<Member>,
    /// The flavor that prepares it, with its group's name and allocation.
    pub flavor: Option<(Flavor, String, Allocation)>,
}

/// A gate under way.
#[derive(Clone)]
pub struct Polling {
    /// One poll.
    pub poll: Request,
    /// When it has passed.
    pub pass: Pass,
    /// The pause between polls.
    pub interval: Period,
    /// The time left to pass. A gate that is resumed with none left may still pass, if no poll fails.
    pub time_left: Period,
    /// If set, a poll is only good when it prints something, and not this.
    pub unlike: Option<String>,
}

/// One health check of many members.
#[derive(Clone, Default)]
pub struct HealthPolls {
    /// A poll for each member, by id, or why it has none and so cannot count as healthy.
    pub polls: Vec<(String, Result<Request, String>)>,
    /// The members that were down at the last check. They are polled first, and once. A bad poll of any other member is
    /// repeated before that member counts as down.
    pub known_down: BTreeSet<String>,
    /// If set, the bad polls of `known_down` are repeated too. That is for when such a member may be taken because it is
    /// down: it may have recovered, and one lost poll must not hide that.
    pub doubts_known_down: bool,
    /// If set, the polls are repeated with this pause, and the check only ends once one of the members is healthy.
    pub until_recovery: Option<Period>,
}

/// How an effect ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// It succeeded.
    Done(Output),
    /// It failed, and is over.
    Failed {
        /// The cause in one line, such as `exit status 3`.
        error: String,
        /// The exit status or HTTP status, if there was one.
        code: Option<i32>,
        /// What it printed.
        output: Output,
    },
    /// It was sent, and may or may not have happened.
    Unknown {
        /// Why nobody knows, in one line.
        reason: String,
        /// Whether that is because rollbook or its host went down, and not because of the other side.
        interrupted: bool,
        /// What it printed.
        output: Output,
    },
    /// It is certain that nothing was sent, and that nothing will be.
    NotStarted,
    /// It was asked to stop, and is over. A change may have been made in part.
    Stopped(Output),
    /// The members.
    Listed(Vec<Member>),
    /// The members whose poll was not good, each with the cause.
    HealthChecked(BTreeMap<String, String>),
    /// What the ledger says to a request for permits.
    Answered(Box<Answer>),
    /// The freeze that holds something up, if one does.
    Frozen(Option<Box<Freeze>>),
    /// Notes, by the rest of their keys.
    Notes(BTreeMap<String, String>),
    /// Kubernetes objects, with the UID of their cluster.
    Objects(String, Vec<serde_json::Value>),
    /// The outcomes of an [`EffectRequest::Many`].
    Many(Vec<Outcome>),
}

impl Outcome {
    /// Why a read gave no result, in one line.
    pub(crate) fn error_message(&self) -> String {
        match self {
            Self::Failed { error, output, .. } => output.explain(error),
            _ => "it could not be read".into(),
        }
    }

    /// A failure with no status and no output.
    pub fn failed(error: impl ToString) -> Self {
        Self::Failed { error: error.to_string(), code: None, output: Output::default() }
    }
}

/// What a command printed, or the body of an HTTP answer as `stdout`. It is masked and cut to its limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// Standard output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stdout: String,
    /// Standard error.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stderr: String,
}

impl Output {
    /// The bytes kept of each end of a stream that is too long. This leaves room for the marker.
    const KEPT_BYTES: usize = OUTPUT_BYTES / 2 - 32;

    /// Replaces the middle of a long stream with a marker. `dropped` bytes of that middle are missing from `text`
    /// already.
    pub fn cut(text: &str, dropped: usize) -> String {
        let from = text.floor_char_boundary(Self::KEPT_BYTES);
        let to = text.ceil_char_boundary(text.len() - Self::KEPT_BYTES);
        format!("{}\n[... {} bytes cut ...]\n{}", &text[..from], dropped + to - from, &text[to..])
    }

    /// Whether a stream was [`cut`](Self::cut). The marker starts at the last character boundary that was kept.
    pub(crate) fn is_cut(text: &str) -> bool {
        let starts = Self::KEPT_BYTES - 3..=Self::KEPT_BYTES;
        let markers = starts.filter_map(|at| text.get(at..)?.strip_prefix("\n[... "));
        let mut ends = markers.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        ends.any(|end| end.starts_with(" bytes cut ...]\n"))
    }

    /// Whether nothing was printed.
    pub fn is_empty(&self) -> bool {
        self.stdout.is_empty() && self.stderr.is_empty()
    }

    /// An error, followed by the last line of standard error where that adds to it.
    pub fn explain(&self, error: &str) -> String {
        match self.stderr.lines().map(str::trim).rfind(|line| !line.is_empty()) {
            // The ssh client's failure quotes the line that matters already.
            Some(line) if !error.contains(line) && !error.starts_with("ssh: ") => {
                format!("{error}: {}", line.chars().take(200).collect::<String>())
            }
            _ => error.to_owned(),
        }
    }
}
