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

/// A part of shell text that would be run if it were a variable's value.
pub(crate) struct ProgramText {
    pub text: String,
    /// True for a command's name, and false for what `eval`, `ssh` or an interpreter is given.
    pub is_name: bool,
}

/// The parts of shell text that are run. This reads only the text's words, and knows nothing of the scripts it calls.
pub(crate) fn program_texts(shell: &str) -> Vec<ProgramText> {
    const WRAPPERS: [&str; 17] = [
        "if", "then", "elif", "else", "while", "until", "do", "!", "{", "sudo", "exec", "env", "time",
        "nohup", "command", "xargs", "nice",
    ];
    const INTERPRETERS: [&str; 10] =
        ["sh", "bash", "dash", "zsh", ".", "source", "python", "python3", "perl", "ruby"];
    let mut texts = Vec::new();
    for command in simple_commands(shell) {
        let is_assignment =
            |word: &str| word.split_once('=').is_some_and(|(name, _)| words(name).count() == 1);
        let is_duration = |word: &str| word.trim_end_matches(['s', 'm', 'h', 'd']).parse::<f64>().is_ok();
        // How many of the next words are operands of `timeout`, or values of its options.
        let mut operands = 0;
        let is_prefix = |word: &&String| {
            match word.as_str() {
                "timeout" => operands = 1,
                "-k" | "-s" | "--kill-after" | "--signal" if operands > 0 => operands += 1,
                option if option.starts_with('-') => {}
                _ if operands > 0 => operands -= 1,
                other => return is_duration(other) || WRAPPERS.contains(&other) || is_assignment(other),
            }
            true
        };
        let rest = Vec::from_iter(command.iter().skip_while(is_prefix));
        let Some(name) = rest.first().and_then(|path| path.rsplit('/').next()) else { continue };
        let count = match name {
            "eval" | "ssh" | "su" => rest.len(),
            _ if INTERPRETERS.contains(&name) => {
                2 + rest[1..].iter().take_while(|word| word.starts_with('-') || **word == "pipefail").count()
            }
            _ => 1,
        };
        let run = rest.into_iter().take(count).enumerate();
        texts.extend(run.map(|(index, text)| ProgramText { text: text.clone(), is_name: index == 0 }));
    }
    texts
}

/// Splits shell text into commands, and each into its words without their quotes.
fn simple_commands(shell: &str) -> Vec<Vec<String>> {
    let (mut commands, mut current, mut quote) = (Vec::new(), String::new(), None);
    let lines = Vec::from_iter(shell.lines().filter(|line| !line.trim_start().starts_with('#')));
    for character in lines.join("\n").replace("\\\n", " ").chars().chain(['\n']) {
        match (quote, character) {
            (None, ';' | '&' | '|' | '\n' | '(' | ')' | '`') => commands.push(std::mem::take(&mut current)),
            (None, '"' | '\'') => quote = Some(character),
            (Some(opener), _) if opener == character => quote = None,
            (Some(_), _) if character.is_whitespace() => current.push(','),
            _ => current.push(character),
        }
    }
    commands.push(current);
    commands.iter().map(|command| command.split_whitespace().map(str::to_owned).collect()).collect()
}
