//! Definitions as users write them. The comments here are the descriptions in the JSON Schema.

/// Declares a kind of document: the fields that every kind has, and then its own.
macro_rules! document {
    ($kind:literal, $(#[$about:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$about])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The kind of definition.
            #[schemars(extend("const" = $kind))]
            pub kind: Text,
            /// The name of its runs. By default, the stem of the file's name.
            pub name: Option<Text>,
            /// Parameters and their defaults, for `--set`. One that is null is required.
            pub params: Option<Params>,
            /// Environment variables whose values are never stored, and are masked in output.
            pub secrets: Option<Several>,
            /// When a server runs it by itself: a cron pattern, or a map. Not for a run that loops.
            pub schedule: Option<Spanned<Short<$crate::load::syntax::Schedule>>>,
            /// Who hears when it waits, fails or ends: a URL, a map, or a list of those.
            pub notify: Option<Spanned<$crate::load::syntax::Receivers>>,
            $($fields)*
        }
    };
}

mod aws;
mod fleet;
mod nodes;
mod unattended;

pub use aws::*;
pub use fleet::*;
pub use nodes::*;
use schemars::JsonSchema;
use serde::Deserialize;
pub use unattended::*;

use super::forms::{Either, Later, Named, Several, Short, Text};
use crate::{definition::OnFailure, yaml::Spanned};

pub type Document = Either<Workflow, Either<RollingUpdate, Either<EnrollmentSync, NodeReplacement>>>;
pub type Steps = Later<Either<Vec<Step>, Named<Step>>>;
pub type Member = Either<Text, Named<serde_json::Value>>;
pub type Members = Later<Either<Vec<Member>, Listing>>;
pub type Params = Spanned<Named<Option<Text>>>;

document! {
    "workflow",
    /// Steps that run as their dependencies finish.
    pub struct Workflow {
        /// What follows a failure. By default the run pauses, and a child leaves it to its parent.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` and `reboot` reach a host.
        pub ssh: Option<Spanned<Ssh>>,
        /// How many steps may run at once. By default, 16.
        pub max_parallel: Option<Text>,
        /// The steps. A list runs in order, and a map is a graph joined by `needs`.
        pub steps: Steps,
    }
}

document! {
    "rolling-update",
    /// Changes `members` where they stand, or replaces the members of a `group`, a few at a time.
    pub struct RollingUpdate {
        /// What follows more failures than the budget tolerates. By default the run pauses.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` and `reboot` reach a member.
        pub ssh: Option<Spanned<Ssh>>,
        /// What it locks against other runs. By default, its name.
        pub fleet: Option<Text>,
        /// A list of ids or of maps with an id, or where to get one.
        pub members: Option<Members>,
        /// In place of `members` and `each`: instances that are replaced, not changed.
        pub group: Option<Later<Group>>,
        /// With `group`: keep supervising it, and look this often.
        pub every: Option<Text>,
        /// A condition. Members for which it holds wait for all the others.
        pub last: Option<Text>,
        /// How many members may be down, and may fail.
        pub budget: Option<Budget>,
        /// When members may be taken. By default, at any time.
        pub windows: Option<Spanned<Vec<Window>>>,
        /// Steps before the first member. Their holds are released at the end, and between windows.
        pub around: Option<Steps>,
        /// With `members`: the steps for each one.
        pub each: Option<Steps>,
        /// The gate that a member must pass after its steps, or once it is created.
        pub health: Option<Spanned<Gate>>,
    }
}

/// How to reach a host. What is not given comes from the parent definition, then from the user's ssh config.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ssh {
    /// The host. By default, the member's id.
    pub host: Option<Text>,
    /// The user to log in as.
    pub user: Option<Text>,
    /// The port.
    pub port: Option<Text>,
    /// A file to read in place of the user's ssh config.
    pub config: Option<Text>,
}

/// Where to get members: one of `file`, `run`, `http`, `group`, `kubernetes` and `ec2`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// A file, which is read with the definition.
    pub file: Option<Text>,
    /// A command that prints them.
    pub run: Option<Spanned<Several>>,
    /// A URL that answers with them.
    pub http: Option<Spanned<Short<Http>>>,
    /// The time that `run` or `http` has. By default, 5m.
    pub timeout: Option<Text>,
    /// The name of a group, whose members in service these are.
    pub group: Option<Text>,
    /// A label selector, whose Kubernetes nodes these are.
    pub kubernetes: Option<Text>,
    /// With `kubernetes`: the kubeconfig's context. By default, the current one.
    pub context: Option<Text>,
    /// With `kubernetes`: whether control-plane nodes are members too. By default they are not.
    pub control_plane: Option<Text>,
    /// EC2 instances, by their tags, filters or scaling group.
    pub ec2: Option<Spanned<Instances>>,
    /// The field that holds the id. By default `id`, `name`, `host` or `hostname`.
    pub id: Option<Text>,
}

/// How many members may be down, and may fail. A count is `N` or `N%`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// Members that may be down at once. By default 1, or 0 beside `max_surge`. A share rounds down.
    pub max_unavailable: Option<Text>,
    /// With `group`: instances that may exist beyond its size. By default, none. A share rounds up.
    pub max_surge: Option<Text>,
    /// Healthy members that go first, alone. By default, none.
    pub canary: Option<Text>,
    /// Whether a person must approve before the rest follow the canary.
    pub approve_after_canary: Option<Text>,
    /// Failed members that the whole run tolerates. By default, none.
    pub max_failures: Option<Text>,
    /// A field. All members with one value of it are finished before the next value.
    pub one_at_a_time: Option<Text>,
}

/// A weekly stretch of time in which members may be taken.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The days on which it opens, such as `[Tue, Wed]` or `Mon-Fri`. By default, every day.
    pub days: Option<Spanned<Several>>,
    /// When it opens, such as `22:00`.
    pub from: Text,
    /// When it closes. A time that is not after `from` is on the next day.
    pub to: Text,
    /// A zone such as `Europe/Oslo`. By default, UTC.
    pub time_zone: Option<Text>,
}

/// One action, with its options.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Runs shell text, or a program with a list of arguments. Never a template: values come as variables.
    pub run: Option<Spanned<Several>>,
    /// Runs shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// Reboots over ssh and waits for a new boot id: `true`, or the command that does it.
    pub reboot: Option<Text>,
    /// Sends a request. A bare URL is a GET.
    pub http: Option<Spanned<Short<Http>>>,
    /// Polls until a health gate passes.
    pub check: Option<Spanned<Gate>>,
    /// Waits for a duration, such as `90s`.
    pub sleep: Option<Text>,
    /// Puts this question to a person.
    pub approve: Option<Text>,
    /// Runs another definition: a file, the name of a supporting document, or one written here.
    #[serde(rename = "use")]
    pub child: Option<Later<Either<Text, Document>>>,
    /// Takes the member out of the target of the sync with this name, as a hold.
    pub withdraw: Option<Text>,
    /// Cordons a Kubernetes node, as a hold: `true` for the member, or a node's name.
    pub cordon: Option<Spanned<Short<NodeStep>>>,
    /// Evicts the pods of a cordoned node and waits until they are gone: `true` for the member, or a node's name.
    pub drain: Option<Spanned<Short<NodeStep>>>,
    /// Its name, in a list. By default `step-1`, `step-2` and so on.
    pub name: Option<Text>,
    /// The steps that it waits for, in a map.
    pub needs: Option<Spanned<Several>>,
    /// A condition. When it is false the step is skipped, and its dependents still run.
    #[serde(rename = "if")]
    pub condition: Option<Text>,
    /// Environment variables for its commands.
    pub env: Option<Spanned<Named<Text>>>,
    /// The host for its commands over ssh.
    pub host: Option<Text>,
    /// Parameters for the definition in `use`.
    pub params: Option<Spanned<Named<Text>>>,
    /// The time that one attempt has. By default 1h, or 5m for `http` and `check`.
    pub timeout: Option<Text>,
    /// A number of attempts, or a policy. By default, one attempt.
    pub retry: Option<Spanned<Short<Retry>>>,
    /// What follows when nobody knows whether the action happened. By default, `ask`.
    pub on_unknown: Option<Spanned<Short<Probing, Answer>>>,
    /// What takes the step back in a rollback. Bare text runs where the step ran.
    pub undo: Option<Spanned<Short<Reversal>>>,
    /// Makes the step a hold, which this ends. Bare text runs where the step ran.
    pub release: Option<Spanned<Short<Reversal>>>,
}

/// An HTTP request.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// The method. By default, GET.
    pub method: Option<Text>,
    /// The URL.
    pub url: Text,
    /// The headers.
    pub headers: Option<Named<Text>>,
    /// Text is sent as it is, and a map or a list as JSON.
    pub body: Option<Spanned<Body>>,
    /// The statuses that count as success. By default, 200 to 299.
    pub expect: Option<Several>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Body {
    Text(Text),
    List(serde_json::Value),
    Map(serde_json::Value),
}

/// A health gate, which polls one of `http`, `tcp`, `run` and `ssh`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// A request that must succeed.
    pub http: Option<Spanned<Short<Http>>>,
    /// A `host:port` that must take a connection.
    pub tcp: Option<Text>,
    /// A command that must exit with 0.
    pub run: Option<Spanned<Several>>,
    /// Shell text that must exit with 0 on the member, or on `host`.
    pub ssh: Option<Text>,
    /// The host for `ssh`.
    pub host: Option<Text>,
    /// Good polls in a row that pass the gate. By default, 1.
    pub count: Option<Text>,
    /// In place of `count`, how long the polls must all be good.
    pub duration: Option<Text>,
    /// The pause between polls. By default, 2s.
    pub interval: Option<Text>,
    /// The time that one poll has. By default, 10s.
    pub poll_timeout: Option<Text>,
    /// The time that the gate has to pass. By default, 5m.
    pub timeout: Option<Text>,
}

/// How often to try, and how long to wait in between.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// Tries in all, the first included.
    pub attempts: Text,
    /// The wait after the first failure, which doubles with each further one. By default, 1s.
    pub backoff: Option<Text>,
    /// The longest wait. By default, 5m.
    pub max_backoff: Option<Text>,
}

/// What to do about an unknown outcome.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Wait for a person.
    Ask,
    /// Do it again.
    Repeat,
}

/// Finds out whether the action happened.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probing {
    /// Success means done, exit status 1 or HTTP 404 means not done, and anything else asks a person.
    pub probe: Spanned<Short<Probe>>,
}

/// One of `run`, `ssh` and `http`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// A command on this host.
    pub run: Option<Spanned<Several>>,
    /// Shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// A request.
    pub http: Option<Spanned<Short<Http>>>,
    /// The host for `ssh`. By default, the step's.
    pub host: Option<Text>,
}

/// An `undo` or a `release`: one of `run`, `ssh` and `http`, with its options.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reversal {
    /// A command on this host.
    pub run: Option<Spanned<Several>>,
    /// Shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// A request.
    pub http: Option<Spanned<Short<Http>>>,
    /// The host for `ssh`. By default, the step's.
    pub host: Option<Text>,
    /// The time that one attempt has. By default the step's, if the step is a command.
    pub timeout: Option<Text>,
    /// A number of attempts, or a policy. By default, the step's.
    pub retry: Option<Spanned<Short<Retry>>>,
    /// What follows an unknown outcome. By default `repeat` if the step says so, and otherwise `ask`.
    pub on_unknown: Option<Spanned<Short<Probing, Answer>>>,
    /// For `undo`: whether it also runs when the step itself failed. By default it does not.
    pub after_failure: Option<Text>,
}
