//! The launcher: a process that writes its own record, and then execs the instance's program.

use std::{
    error::Error,
    ffi::OsString,
    fs::File,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{self, ExitCode, Stdio},
};

use rollbook_workflows::{definition::Command, provider::Dialect};
use sha2::{Digest, Sha256};

use super::{
    records::{ID_VARIABLE, ProcessRecord, Records},
    relay,
};
use crate::{
    command::{Group, boot_id, shell},
    prelude::*,
};

/// The `argv[0]` that makes the keeper's program run as a launcher.
pub const NAME: &str = "launcher";

const NAME_LENGTH: usize = 32;
const HASH_DIGITS: usize = 6;

/// A launcher's standard input. Truncated input does not parse, and so starts nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub records: Records,
    pub key: String,
    pub tags: Tags,
    pub logical_id: Option<String>,
    pub command: Command,
    pub folder: OsString,
    pub env: BTreeMap<String, String>,
    /// The texts that must not reach the instance's log.
    pub masked: Vec<String>,
}

/// The instance's id, or why there is no process. A launcher prints the id before it execs the program, so a
/// later error overrides the id.
type LaunchResult = Result<String, String>;

/// Returns the last result that a launcher has printed.
pub(super) fn parse_result(printed: &[u8]) -> LaunchResult {
    let results = serde_json::Deserializer::from_slice(printed).into_iter::<LaunchResult>();
    let last = results.map_while(Result::ok).last();
    last.unwrap_or_else(|| Err("the process died before it could start its program".into()))
}

/// The launcher's entry point.
pub fn main() -> ExitCode {
    // Standard output will become the log. This copy of the pipe to the engine closes on exec.
    let Ok(engine) = io::stdout().as_fd().try_clone_to_owned().map(File::from) else {
        return ExitCode::FAILURE;
    };
    // Write errors are ignored: if the engine is gone, the next one finds the record.
    let report =
        |result: LaunchResult| drop(serde_json::to_vec(&result).map(|bytes| (&engine).write_all(&bytes)));
    match launch(|id| report(Ok(id.to_owned()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(Err(error.to_string()));
            ExitCode::FAILURE
        }
    }
}

/// Execs the program. Returns only if the key has a process already, or on an error.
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
        ProcessRecord { id, key, tags, logical_id, port, boot: boot_id()?, group: Group::of(process::id()) };
    let log = locked.add(&record)?;
    let log: OwnedFd = if masked.is_empty() {
        log.into()
    } else {
        let relay = relay::start(log, &masked);
        relay.map_err(|error| format!("cannot start the process that masks its log: {error}"))?.into()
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

/// Makes an id from the group's name and enough digits of the key's hash to be unique.
fn free_id(key: &str, tags: &Tags, others: &[ProcessRecord]) -> Option<String> {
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

/// Skips the ports of other records, because a process may have been given a port and not have bound it yet.
fn free_port(others: &[ProcessRecord]) -> io::Result<u16> {
    let taken: HashSet<u16> = others.iter().map(|other| other.port).collect();
    // Rejected ports stay bound, so that the system does not offer them again.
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

    fn id(group: &str, others: &[ProcessRecord]) -> String {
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
        let other = ProcessRecord {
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
