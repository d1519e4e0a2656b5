//! A command on this host.

use serde::{Deserialize, Serialize};

/// A local command. It is never a template.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    /// Shell text, which stops at the first command that fails.
    Shell(String),
    /// A program and its arguments.
    Arguments(Vec<String>),
}

impl Command {
    pub(crate) fn mentions(&self, variable: &str) -> bool {
        match self {
            Self::Shell(text) => text.contains(variable),
            Self::Arguments(arguments) => arguments.iter().any(|argument| argument.contains(variable)),
        }
    }
}
