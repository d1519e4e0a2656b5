//! The process that records itself, and then becomes an instance.

use std::{
    collections::{BTreeMap, HashSet},
    error::Error,
    ffi::OsString,
    fs::File,
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{self, ExitCode, Stdio},
};

use rollbook_workflows::{
    definition::Command,
    provider::{Dialect, Tags},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    records::{ID_VARIABLE, Record, Records},
    relay,
};
use crate::command::{Group, boot_id, shell};

/// The name under which the keeper's program is a launcher.
pub const NAME: &str = "launcher";

const NAME_LENGTH: usize = 32;
const HASH_DIGITS: usize = 6;

/// A launcher's standard input. One that arrives in part does not parse, and so starts nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub records: Records,
    pub key: String,
    pub tags: Tags,
    pub logical_id: Option<String>,
    pub command: Command,
    pub folder: OsString,
    pub env: BTreeMap<String, String>,
    /// The texts that must not reach its log.
    pub masked: Vec<String>,
}

/// The id, or why there is no process. A launcher says the id before it tries the program, so a later
/// word overrides it.
type Word = Result<String, String>;

/// The meaning of all that a launcher has said.
pub(super) fn last_word(said: &[u8]) -> Word {
    let words = serde_json::Deserializer::from_slice(said).into_iter::<Word>().map_while(Result::ok);
    words.last().unwrap_or_else(|| Err("the process died before it could start its program".into()))
}

/// A launcher's whole life.
pub fn main() -> ExitCode {
    // Standard output will be the log. This copy closes when the program starts.
    let Ok(engine) = io::stdout().as_fd().try_clone_to_owned().map(File::from) else {
        return ExitCode::FAILURE;
    };
    // The engine may be gone, and the record speaks for itself.
    let say = |word: Word| drop(serde_json::to_vec(&word).map(|bytes| (&engine).write_all(&bytes)));
    match launch(|id| say(Ok(id.to_owned()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(Err(error.to_string()));
            ExitCode::FAILURE
        }
    }
}

/// Returns only if the key has a process already, or on an error.
fn launch(announce: impl Fn(&str)) -> Result<(), Box<dyn Error>> {
    rustix::process::setsid()?;
    close_fds::set_fds_cloexec(3, &[]);
    let Launch { records, key, tags, logical_id, command, folder, env, masked } =
        serde_json::from_reader(io::stdin().lock())?;
    let (program, arguments) = match command {
        Command::Shell(text) => ("/bin/sh".to_owned(), vec!["-c".to_owned(), shell::strict(&text)]),
        Command::Arguments(arguments) => {
            let mut arguments = arguments.into_iter();
            (arguments.next().ok_or("the command names no program")?, arguments.collect())
        }
    };

    let locked = records.lock()?;
    let others = locked.sweep()?;
    if let Some(record) = others.iter().find(|record| record.key == key) {
        announce(&record.id);
        return Ok(());
    }
    let id = free_id(&key, &tags, &others).ok_or("every id for this key is taken")?;
    let port =
        free_port(&others).map_err(|error| format!("cannot find a free port on 127.0.0.1: {error}"))?;
    let record =
        Record { id, key, tags, logical_id, port, boot: boot_id()?, group: Group::of(process::id()) };
    let log = locked.add(&record)?;
    let log: OwnedFd = if masked.is_empty() {
        log.into()
    } else {
        relay::start(log, &masked)
            .map_err(|error| format!("cannot start the process that masks its log: {error}"))?
            .into()
    };
    announce(&record.id);
    let error = process::Command::new(&program)
        .args(arguments)
        .envs(env)
        .env("PORT", port.to_string())
        .env(ID_VARIABLE, &record.id)
        .current_dir(&folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .exec();
    locked.remove(&record)?;
    Err(format!("cannot start `{program}` in {}: {error}", Path::new(&folder).display()).into())
}

/// The group's name and as few digits of the key's hash as tell it from the others.
fn free_id(key: &str, tags: &Tags, others: &[Record]) -> Option<String> {
    let group =
        [Dialect::Rollbook, Dialect::Infrakit].iter().find_map(|dialect| tags.get(dialect.group_tag()));
    let words = group.map_or("", String::as_str).split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(NAME_LENGTH);
    let name = if name.is_empty() { "process" } else { name.trim_end_matches('-') };
    let hash = data_encoding::HEXLOWER.encode(&Sha256::digest(key));
    let mut ids = (HASH_DIGITS..=hash.len()).map(|digits| format!("{name}-{}", &hash[..digits]));
    ids.find(|id| others.iter().all(|other| other.id != *id))
}

/// The system does not know of a port that a process has been given and has yet to bind.
fn free_port(others: &[Record]) -> io::Result<u16> {
    let taken: HashSet<u16> = others.iter().map(|other| other.port).collect();
    // Held, so that the system offers each only once.
    let mut refused = Vec::new();
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        if !taken.contains(&port) {
            return Ok(port);
        }
        refused.push(listener);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(group: &str, others: &[Record]) -> String {
        free_id("abc", &[("infrakit.group".into(), group.into())].into(), others).unwrap()
    }

    #[test]
    fn an_id_is_a_valid_server_name_whatever_the_group_is_called() {
        assert_eq!(id("web", &[]), "web-ba7816");
        assert_eq!(id("../eu west/é;1", &[]), "eu-west-1-ba7816");
        assert_eq!(id("日本", &[]), "process-ba7816");
        assert_eq!(id(&"x".repeat(300), &[]).len(), NAME_LENGTH + 1 + HASH_DIGITS);
    }

    #[test]
    fn an_id_that_another_key_has_gets_longer() {
        let other = Record {
            id: "web-ba7816".into(),
            key: "other".into(),
            tags: Tags::new(),
            logical_id: None,
            port: 1,
            boot: String::new(),
            group: Group::of(process::id()),
        };
        assert_eq!(id("web", &[other]), "web-ba7816b");
    }
}
