//! Commands on other hosts, through the `ssh` program.
//!
//! The keeper has one connection to each host (`keeper/connections.rs`), and each command is a session on it. The login
//! shell only has to start `/bin/sh`, which prints a marker and then reads its program from standard input. Nothing is
//! sent before that marker arrives, so without the marker the script has certainly not run. A second marker carries the
//! script's exit status, because the client's own status 255 could mean either a failed script or a failed connection.
//!
//! A read ends with its session. A change does not: `programs.rs` has what runs on the host, and `change.rs` what the
//! engine does about it.

mod change;
mod markers;
pub mod programs;

use std::ffi::OsString;

use rollbook_workflows::effect::Login;

pub use self::{
    change::HostFolders,
    markers::{Markers, Segment},
};
use crate::prelude::*;

const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "RemoteCommand=none",
];

/// Sent after the program of a read, this stops the script. The end of the input does not, since that means a lost
/// connection.
pub const STOP: &[u8] = b"\n";

/// All that decides where a connection leads. Commands with equal routes share one.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    /// The folder in which the client starts, since its config may be named by a relative path.
    pub folder: OsString,
    pub login: Login,
}

impl Route {
    /// The client's command line, with these further options, up to the remote command.
    pub fn arguments(&self, options: &[&str]) -> Result<Vec<String>, String> {
        let Login { host, user, port, config, arguments: extra } = &self.login;
        let port = port.map(|port| port.to_string());
        let user = user.as_deref().map(|user| validate_name("user", user)).transpose()?;
        let mut arguments = vec!["ssh"];
        arguments.extend(OPTIONS.iter().flat_map(|option| ["-o", option]).chain(options.iter().copied()));
        for (flag, value) in [("-l", user), ("-p", port.as_deref())] {
            arguments.extend(value.into_iter().flat_map(|value| [flag, value]));
        }
        // Of options that are given twice the first counts, but of `-F` and `-T` the last.
        arguments.extend(extra.iter().map(String::as_str));
        arguments.extend(config.iter().flat_map(|file| ["-F", file]));
        arguments.extend(["-T", "--", validate_name("host", host)?]);
        Ok(arguments.into_iter().map(String::from).collect())
    }
}

/// What a session is for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionKind {
    /// Runs a script, which [`STOP`] ends.
    Read,
    /// Starts a change or follows one. The script goes on whatever becomes of the session.
    Change,
    /// Writes the rest of its input to the file that its first line names.
    Upload,
}

/// One session on a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub route: Route,
    pub kind: SessionKind,
    /// True if the present connection must not be used, as when the host is rebooting.
    pub needs_new_connection: bool,
    nonce: String,
    /// What is sent once the other side is ready.
    #[serde(with = "serde_bytes")]
    pub input: Vec<u8>,
}

impl Session {
    /// `input` is given the text with which the session's markers start.
    pub fn new(route: &Route, kind: SessionKind, input: impl FnOnce(&str) -> Vec<u8>) -> Self {
        let nonce = format!("{:032x}", rand::random::<u128>());
        let input = input(&format!("rollbook-{nonce}"));
        Self { route: route.clone(), kind, needs_new_connection: false, nonce, input }
    }

    pub fn markers(&self) -> Markers {
        Markers::new(&self.nonce)
    }

    /// The command for the login shell, which may be any shell at all.
    pub fn greeting(&self) -> String {
        // The empty quotes keep a client that logs its command from printing the marker.
        let say =
            |word: &str| format!(r#"echo rollbook-""{0} {word} >&2; echo rollbook-""{0} {word}"#, self.nonce);
        let rest = match self.kind {
            SessionKind::Read | SessionKind::Change => "exec /bin/sh -s".to_owned(),
            SessionKind::Upload => {
                format!(r#"IFS= read -r file && cat >"$file"; status=$?; {}"#, say("$status"))
            }
        };
        format!("exec /bin/sh -c '{}; {rest}'", say("ready"))
    }
}

/// `--` is not enough: a `ProxyCommand` or `Match exec` in the user's config hands `%h` and `%r` to a shell.
fn validate_name<'a>(what: &str, name: &'a str) -> Result<&'a str, String> {
    let harmless = name.chars().all(|c| c.is_alphanumeric() || "._-:@%+".contains(c));
    if harmless && name.split('@').all(|part| !part.is_empty() && !part.starts_with('-')) {
        return Ok(name);
    }
    let name = name.replace(char::is_control, " ");
    Err(format!("`{name}` is no ssh {what}: use letters, digits and `._-:@%+`, with no `-` first"))
}

/// What [`failure_cause`] starts with if it is not the host that is out of reach, but a jump host on the way there.
const JUMP_HOST_DOWN: &str = "the jump host or proxy is out of reach";

/// Picks the line that gives the cause from the output of an ssh client that has failed to reach `host`.
pub fn failure_cause(output: &str, host: &str) -> Option<String> {
    /// The client's name for the other end of a jump host or a `ProxyCommand`.
    const PROXY: &str = "UNKNOWN port 65535";
    const PROXY_CLOSED: &str = "Connection closed by UNKNOWN";
    /// What either client says if the link to the jump host drops while a connection is being set up.
    const LINK_DROPPED: [&str; 4] =
        ["Connection closed by", "Connection reset by", "closed by remote host", "Broken pipe"];
    /// Lines that the client prints around the real cause when a jump host or a `ProxyCommand` fails.
    const NOISE: [&str; 4] =
        ["Warning:", "stdio forwarding failed", "kex_exchange_identification:", PROXY_CLOSED];
    let lines =
        output.lines().map(|line| line.trim().trim_start_matches("ssh: ")).filter(|line| !line.is_empty());
    // `max_by_key` returns the last of equal items, so this is the last line that is not noise.
    let line = lines.max_by_key(|line| !NOISE.iter().any(|words| line.starts_with(words)))?;
    // A jump host that cannot reach the host says "connect failed" instead.
    let unreached = line.strip_prefix("connect to host ").and_then(|rest| rest.split(' ').next());
    let is_unreached =
        unreached.is_some_and(|name| !host.rsplit('@').take(1).any(|own| own.eq_ignore_ascii_case(name)));
    let has_dropped =
        LINK_DROPPED.iter().any(|words| line.contains(words)) && !line.starts_with(PROXY_CLOSED);
    let is_jump_host = output.contains(PROXY) && (is_unreached || has_dropped);
    Some(if is_jump_host { format!("{JUMP_HOST_DOWN}: {line}") } else { line.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_host_that_drops_the_link_is_told_from_a_host_that_is_down() {
        let is_jump_host = |said: &str| failure_cause(said, "web-1").unwrap().starts_with(JUMP_HOST_DOWN);
        let through_jump_host = |said: &str| {
            let after = "kex_exchange_identification: Connection closed by remote host";
            is_jump_host(&format!("{said}\n{after}\nConnection closed by UNKNOWN port 65535"))
        };
        assert!(through_jump_host("Connection reset by 192.0.2.1 port 22"));
        assert!(through_jump_host("Connection to bastion closed by remote host."));
        assert!(is_jump_host("ssh_dispatch_run_fatal: Connection to UNKNOWN port 65535: Broken pipe"));
        assert!(!through_jump_host("channel 0: open failed: connect failed: No route to host"));
        assert!(!through_jump_host("ops@bastion: Permission denied (publickey)."));
        assert!(!through_jump_host(""));
        assert!(!is_jump_host("Connection closed by 192.0.2.7 port 22"));
    }

    #[test]
    fn a_name_is_never_an_option_or_shell_text() {
        for name in ["web-1.example.org", "ops@10.0.0.1", "fe80::1%eth0"] {
            assert_eq!(validate_name("host", name), Ok(name));
        }
        for name in ["", "-oProxyCommand=x", "-v", "a@-v", "a b", "$(x)", "`x`", "a;b", "a\nb", "a'b", "a*"] {
            assert!(validate_name("host", name).is_err(), "{name}");
        }
    }
}
