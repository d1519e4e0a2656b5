//! A command, ready for the keeper.

use std::ffi::OsString;

use rollbook_workflows::{definition::Command, effect::Effect};

use super::ssh::{self, SshSession, SshTarget};
use crate::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// Set for a change, which has an entry in the spool and outlives the engine.
    pub ticket: Option<String>,
    pub listing: bool,
    pub command: Command,
    pub folder: OsString,
    pub env: BTreeMap<String, String>,
    pub input: Input,
    /// The values to mask.
    pub secrets: Vec<String>,
    pub timeout: Period,
    /// Whether the command hands its work to another system, where the work may go on after the command is
    /// killed.
    pub delegates: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Input {
    Empty,
    Text(String),
    Ssh(SshSession),
}

impl Job {
    pub fn local(command: &Command, stdin: Option<&str>, context: Context) -> Result<Self, String> {
        if matches!(command, Command::Arguments(arguments) if arguments.is_empty()) {
            return Err("the command names no program".into());
        }
        let input = stdin.map_or(Input::Empty, |text| Input::Text(text.to_owned()));
        let job = Self::new(command.clone(), input, context)?;
        Ok(Self { env: variables(context)?, ..job })
    }

    /// The variables are set only on the remote host, because locally they could change what the ssh client
    /// does.
    pub fn remote(script: &str, login: &SshTarget, context: Context) -> Result<Self, String> {
        let session = SshSession::new(script, &variables(context)?)?;
        let command = Command::Arguments(ssh::arguments(login, &session)?);
        Ok(Self { delegates: true, ..Self::new(command, Input::Ssh(session), context)? })
    }

    fn new(command: Command, input: Input, context: Context) -> Result<Self, String> {
        let Context { effect, request, purpose, .. } = context;
        Ok(Self {
            ticket: if let Purpose::Change(ticket) = purpose { Some(ticket.to_owned()) } else { None },
            listing: purpose == Purpose::List,
            command,
            folder: folder(effect)?.into(),
            env: BTreeMap::new(),
            input,
            secrets: effect.masked_texts().cloned().collect(),
            timeout: request.timeout,
            delegates: false,
        })
    }
}

/// The effect's folder as an absolute path, since the keeper has a different working directory.
pub fn folder(effect: &Effect) -> Result<PathBuf, String> {
    std::path::absolute(Path::new(".").join(&effect.folder))
        .map_err(|error| format!("cannot find the folder {}: {error}", effect.folder.display()))
}

/// The command's environment. Fails on names and values that a shell would drop or read as code.
pub fn variables(Context { effect, request, .. }: Context) -> Result<BTreeMap<String, String>, String> {
    let check = |(name, value): (&String, &String)| {
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!("`{name}` cannot name a variable: use letters, digits and `_`"));
        }
        if value.contains('\0') {
            return Err(format!("the variable {name} holds a NUL byte"));
        }
        Ok((name.clone(), value.clone()))
    };
    effect.secrets.iter().chain(&request.env).map(check).collect()
}
