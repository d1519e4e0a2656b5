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
            Self::Shell(text) => has_word(text, variable),
            Self::Arguments(arguments) => arguments.iter().any(|argument| has_word(argument, variable)),
        }
    }
}

/// Whether a text has this name as a whole word, and not only as a part of a longer name.
pub(crate) fn has_word(text: &str, name: &str) -> bool {
    words(text).any(|word| word == name)
}

/// The parts of a text that could be the names of variables.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}
