//! A workflow as users write it.

use crate::{
    definition::OnFailure,
    steps::{WrittenSsh, WrittenSteps},
    syntax::{forms::Text, yaml::Spanned},
};

document! {
    "workflow", "Workflow",
    /// Steps that run as their dependencies finish.
    pub struct WrittenWorkflow {
        /// What follows a failure. By default the run pauses, and a child leaves it to its parent.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` and `reboot` reach a host.
        pub ssh: Option<Spanned<WrittenSsh>>,
        /// How many steps may run at once. By default, 16.
        pub max_parallel: Option<Text>,
        /// The steps. A list runs in order, and a map is a graph joined by `needs`.
        pub steps: WrittenSteps,
    }
}
