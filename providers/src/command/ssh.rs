//! Builds the `ssh` command line and the program for the remote shell, and parses their output.
//!
//! The login shell only has to start `/bin/sh`, which prints a marker and then reads its program from
//! standard input. Nothing is sent before that marker arrives, so without the marker the script has certainly
//! not run. A second marker carries the script's exit status, because the client's own status 255 could mean
//! either a failed script or a failed connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    group::GRACE,
    shell::{quote, strict},
};
use crate::mask::unfinished;

const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    "RemoteCommand=none",
];

/// Sent after the program, this stops the script. The end of the input does not, since that means a lost
/// connection.
pub const STOP: &[u8] = b"\n";

/// How to reach a host.
pub struct SshTarget<'a> {
    pub host: &'a str,
    pub user: Option<&'a str>,
    pub port: Option<u16>,
    pub config: Option<&'a str>,
}

/// One run of a script over ssh.
#[derive(Clone, Serialize, Deserialize)]
pub struct SshSession {
    nonce: String,
    /// The program to send to the remote `sh` once that is ready.
    pub program: String,
}

impl SshSession {
    /// The names in `env` must be those of shell variables.
    pub fn new(script: &str, env: &BTreeMap<String, String>) -> Result<Self, String> {
        if script.contains('\0') {
            return Err("the script holds a NUL byte".into());
        }
        let nonce = format!("{:032x}", rand::random::<u128>());
        let exports: String =
            env.iter().map(|(name, value)| format!("export {name}={}\n", quote(value))).collect();
        let (script, grace) = (quote(&strict(script)), GRACE.as_secs());
        // The outer braces make it one command, of which no part runs until all has arrived.
        // `relay` reads on when the connection is gone, so neither the script nor its daemons meet SIGPIPE.
        // `signal` also reaches the groups that programs such as `timeout` start, where `/proc` shows the session.
        let program = format!(
            r#"{{
relay() {{ trap '' TERM; cat 2>/dev/null; exec cat >/dev/null 2>&1; }}
signal() {{
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" && set -- "$1" ${{line##*) }} && [ "$5" = $$ ] && [ "$4" != $$ ] && kill -"$1" "${{line%% *}}"
    done
    kill -"$1" -$$
}}
exec 3<&0
{{ trap '' TERM; read -r _ <&3 && signal TERM && {{ sleep {grace}; signal KILL; }}; }} >/dev/null 2>&1 &
{{ {{
(
{exports}export ROLLBOOK_SCRIPT={script}
exec /bin/sh -c 'eval "unset ROLLBOOK_SCRIPT; $ROLLBOOK_SCRIPT"' sh
)
set -- "rollbook-{nonce} $?"; echo "$1"; echo "$1" >&2
}} 2>&1 >&4 4>&- | relay >&2 4>&-; }} 4>&1 3<&- </dev/null | relay
exit
}}
"#
        );
        Ok(Self { nonce, program })
    }

    pub fn markers(&self) -> Markers {
        Markers { start: format!("rollbook-{} ", self.nonce).into_bytes(), held: Vec::new() }
    }
}

/// The client's command line.
pub fn arguments(login: &SshTarget, session: &SshSession) -> Result<Vec<String>, String> {
    let port = login.port.map(|port| port.to_string());
    let user = login.user.map(|user| validate_name("user", user)).transpose()?;
    // The empty quotes keep a client that logs its command from printing the marker.
    let ready = format!(r#"echo rollbook-""{} ready"#, session.nonce);
    let greeting = format!("exec /bin/sh -c '{ready} >&2; {ready}; exec /bin/sh -s'");

    let mut arguments = vec!["ssh", "-T"];
    arguments.extend(OPTIONS.iter().flat_map(|option| ["-o", option]));
    for (flag, value) in [("-F", login.config), ("-l", user), ("-p", port.as_deref())] {
        arguments.extend(value.into_iter().flat_map(|value| [flag, value]));
    }
    arguments.extend(["--", validate_name("host", login.host)?, &greeting]);
    Ok(arguments.into_iter().map(String::from).collect())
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

/// A part of the ssh client's output.
#[derive(Debug, PartialEq)]
pub enum Segment {
    Text(Vec<u8>),
    Ready,
    Exited(i32),
}

/// Takes the markers out of one stream.
pub struct Markers {
    start: Vec<u8>,
    held: Vec<u8>,
}

impl Markers {
    pub fn split(&mut self, bytes: &[u8]) -> Vec<Segment> {
        self.held.extend_from_slice(bytes);
        let mut pieces = Vec::new();
        loop {
            let found = self.held.windows(self.start.len()).position(|window| window == self.start);
            let text = found.unwrap_or_else(|| self.held.len() - unfinished(&self.held, &self.start));
            pieces.push(Segment::Text(self.held.drain(..text).collect()));
            let Some(end) = found.and_then(|_| self.held.iter().position(|&byte| byte == b'\n')) else {
                return pieces;
            };
            let word = String::from_utf8_lossy(&self.held[self.start.len()..end]);
            pieces.extend(match word.trim() {
                "ready" => Some(Segment::Ready),
                status => status.parse().ok().map(Segment::Exited),
            });
            self.held.drain(..=end);
        }
    }

    /// Returns the bytes held back at the end of the stream, unless they are clearly a truncated marker.
    pub fn rest(self) -> Vec<u8> {
        if self.held.len() > "rollbook-".len() { Vec::new() } else { self.held }
    }
}

/// Picks the line of a failed ssh client's output that gives the cause.
pub fn failure_cause<'a>(lines: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    /// Lines that the client prints around the real cause when a jump host or a `ProxyCommand` fails.
    const NOISE: [&str; 4] = [
        "Warning:",
        "stdio forwarding failed",
        "kex_exchange_identification:",
        "Connection closed by UNKNOWN",
    ];
    let lines = lines.map(|line| line.trim().trim_start_matches("ssh: ")).filter(|line| !line.is_empty());
    // `max_by_key` returns the last of equal items, so this is the last line that is not noise.
    lines.max_by_key(|line| !NOISE.iter().any(|words| line.starts_with(words)))
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn markers_are_found_in_pieces_of_any_size() {
        let session = SshSession::new("", &BTreeMap::new()).unwrap();
        let stream =
            format!("noiserollbook-{0} ready\nrollbook-1\nno newlinerollbook-{0} 255\n", session.nonce);
        for size in 1..=stream.len() {
            let mut markers = session.markers();
            let shown: String = (stream.as_bytes().chunks(size).flat_map(|bytes| markers.split(bytes)))
                .map(|piece| match piece {
                    Segment::Text(text) => String::from_utf8(text).unwrap(),
                    marker => format!("<{marker:?}>"),
                })
                .collect();
            assert_eq!(shown, "noise<Ready>rollbook-1\nno newline<Exited(255)>");
        }
    }

    #[test]
    fn no_part_of_a_program_runs_without_the_rest() {
        let env = BTreeMap::from([("WORD".into(), "'\n}\nran".into())]);
        let program = SshSession::new("echo \"$WORD\"\n", &env).unwrap().program;
        let printed = |part: &str| {
            let (input, output) = (Stdio::piped(), Stdio::piped());
            let mut shell =
                Command::new("/bin/sh").stdin(input).stdout(output).stderr(Stdio::null()).spawn().unwrap();
            shell.stdin.take().unwrap().write_all(part.as_bytes()).unwrap();
            String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap()
        };
        assert!(printed(&program).starts_with("'\n}\nran\n"));
        for length in 0..program.trim_end().len() {
            assert_eq!(printed(&program[..length]), "", "after {length} bytes");
        }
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
