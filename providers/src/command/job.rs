//! A command, ready for the keeper.

use std::ffi::OsString;

use rollbook_workflows::{definition::Command, effect::Effect};

use super::ssh::{Route, Session};
use crate::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// Set for a change, which has an entry in the spool and outlives the engine.
    pub ticket: Option<String>,
    /// For a job without a ticket: the ticket whose output it shows.
    pub output_of: Option<String>,
    pub listing: bool,
    /// What a job on this host runs.
    pub command: Command,
    pub folder: OsString,
    pub env: BTreeMap<String, String>,
    pub input: Input,
    /// The values to mask.
    pub secrets: Vec<String>,
    pub timeout: Period,
    /// The time that a script on another host has. The job that follows it may have more.
    pub script_timeout: Period,
    /// Whether the command hands its work to another system, where the work may go on after the command is
    /// killed.
    pub delegates: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Input {
    Empty,
    Text(String),
    Ssh(Session),
    /// Shell text for the shell that an ssh connection has anyway.
    Errand(Route, String),
}

impl Job {
    pub fn local(command: &Command, stdin: Option<&str>, context: Context) -> Result<Self, String> {
        if matches!(command, Command::Arguments(arguments) if arguments.is_empty()) {
            return Err("the command names no program".into());
        }
        let input = stdin.map_or(Input::Empty, |text| Input::Text(text.to_owned()));
        Ok(Self {
            ticket: if let Purpose::Change(ticket) = context.purpose {
                Some(ticket.to_owned())
            } else {
                None
            },
            command: command.clone(),
            env: variables(context)?,
            ..Self::for_request(input, folder(context.effect)?.into(), context)
        })
    }

    /// The variables are set only on the remote host, because locally they could change what the ssh client
    /// does.
    pub fn remote(session: Session, context: Context) -> Self {
        let folder = session.route.folder.clone();
        Self { delegates: true, ..Self::for_request(Input::Ssh(session), folder, context) }
    }

    pub fn errand(route: &Route, text: String, timeout: Period) -> Self {
        Self::plain(Input::Errand(route.clone(), text), route.folder.clone(), timeout)
    }

    fn for_request(
        input: Input,
        folder: OsString,
        Context { effect, request, purpose, .. }: Context,
    ) -> Self {
        let (listing, secrets) = (purpose == Purpose::List, effect.masked_texts().cloned().collect());
        Self { listing, secrets, ..Self::plain(input, folder, request.timeout) }
    }

    fn plain(input: Input, folder: OsString, timeout: Period) -> Self {
        let (ticket, output_of, listing, env, secrets, delegates) = Default::default();
        let (command, script_timeout) = (Command::Arguments(Vec::new()), timeout);
        Self {
            ticket,
            output_of,
            listing,
            command,
            folder,
            env,
            input,
            secrets,
            timeout,
            script_timeout,
            delegates,
        }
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
