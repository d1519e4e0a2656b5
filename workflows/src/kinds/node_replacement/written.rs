//! A node replacement as users write it. The comments here are the descriptions in the JSON Schema.

use crate::{
    aws::WrittenTerminateEc2,
    definition::OnFailure,
    guards::WrittenGuards,
    kubernetes::WrittenUnreachable,
    prelude::*,
    rollout::{WrittenBudget, WrittenWindow},
    steps::{WrittenSsh, WrittenStep, WrittenSteps},
    syntax::forms::{Either, Later},
};

document! {
    "node-replacement", "NodeReplacement",
    /// Drains Kubernetes nodes, ends their machines, and waits for others to take their place.
    pub struct WrittenNodeReplacement {
        /// What follows more failures than the budget tolerates. By default the run pauses.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` reaches a node.
        pub ssh: Option<Spanned<WrittenSsh>>,
        /// Runs every command over ssh through `sudo`: `true` for root, or a user.
        pub sudo: Option<Text>,
        /// What it locks against other runs. By default, its name.
        pub fleet: Option<Text>,
        /// Which nodes.
        pub nodes: WrittenNodes,
        /// A sync that each node leaves before its drain, and that its replacement joins before the next goes.
        pub withdraw: Option<Text>,
        /// How each is drained.
        pub drain: Option<WrittenNodeDrain>,
        /// What ends a node's machine: `{ec2: {}}`, or a step whose `MEMBER_ID` is the node's name.
        pub terminate: Later<Either<WrittenStep, WrittenTerminateEc2>>,
        /// The time that a Ready replacement has to appear. By default, 15m.
        pub replacement_timeout: Option<Text>,
        /// With `older_than`: keep replacing nodes as they age, and look this often.
        pub every: Option<Text>,
        /// How many nodes may be out of service, and may fail.
        pub budget: Option<WrittenBudget>,
        /// Checks of the whole service, by name, which stop the run if that gets worse.
        pub guards: Option<WrittenGuards>,
        /// When nodes may be taken. By default, at any time.
        pub windows: Option<Spanned<Vec<WrittenWindow>>>,
        /// Steps before the first node. Their holds are released at the end, and between windows.
        pub around: Option<WrittenSteps>,
    }
}

/// Which nodes are replaced.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Nodes", deny_unknown_fields)]
pub struct WrittenNodes {
    /// A label selector. By default, every node.
    pub selector: Option<Text>,
    /// Only nodes older than this.
    pub older_than: Option<Text>,
    /// The kubeconfig's context. By default, the current one.
    pub context: Option<Text>,
    /// Whether control-plane nodes are replaced too. By default they are not.
    pub control_plane: Option<Text>,
    /// The order. By default, `listed`.
    pub order: Option<WrittenOrder>,
}

/// The order in which nodes are taken.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "Order", rename_all = "snake_case")]
pub enum WrittenOrder {
    /// By name.
    Listed,
    /// At random.
    Random,
}

/// How a node that is replaced is drained.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename = "NodeDrain", deny_unknown_fields)]
pub struct WrittenNodeDrain {
    /// The deadline, after which a person is asked. By default, 10m.
    pub timeout: Option<Text>,
    /// `true`, or the namespaces whose pods may lose their emptyDir volumes. By default, none.
    pub empty_dir: Option<Several>,
    /// `true`, or the namespaces whose pods may go although no controller brings them back. By default, none.
    pub unowned: Option<Several>,
    /// What to do with a node that has stopped reporting. By default, `wait`.
    pub unreachable: Option<WrittenUnreachable>,
    /// Shell text that exits 0 if the node's machine is known to be stopped. It is then not drained.
    pub dead: Option<Text>,
}
