//! The programs for the `sh` of another host. They need only POSIX, and use `/proc` where there is one.
//!
//! A change has a private folder on its host, which is named after its ticket:
//!
//! | File | Is there once | Holds |
//! |---|---|---|
//! | `boot` | the folder is reserved | the id of that boot |
//! | `claim` | the script has started, or never will | the id of the process that runs it, or `void` |
//! | `out`, `err` | the folder is reserved | what the script has printed |
//! | `exit-N` | the script has exited with the status N | |
//! | `done` | the output is whole | |
//! | `short` | some output could not be written | |
//! | `stop` | rollbook wants the script ended | |
//! | `ending`, `over` | the script is being ended, and has been | |
//!
//! Only one can create `claim`. So the script starts once at most, and a claim by whoever comes to collect the result
//! proves that it never started. A missing folder proves nothing. Variables and secrets are never written to it.

use std::collections::BTreeMap;

use rollbook_engine::Period;

use crate::{
    command::{
        group::GRACE,
        shell::{quote, strict},
    },
    report::End,
};

/// Where a folder may be, in order of preference.
const PLACES: &str = r#""${TMPDIR:-/tmp}" /tmp /var/tmp "${HOME:-/tmp}""#;

/// Each stream is kept up to this many blocks of 512 bytes, and after that only its last bytes.
const OUTPUT_BLOCKS: usize = 16_384;
const TAIL_BYTES: usize = 2 * rollbook_workflows::limits::OUTPUT_BYTES;

const READ_BOOT: &str =
    "{ read -r boot </proc/sys/kernel/random/boot_id || boot=$(sysctl -n kern.boottime); } 2>/dev/null";

/// Sends the signal `$1` to the session and the process group `$2`. Programs such as `timeout` start groups of their own.
const SIGNAL: &str = r#"for file in /proc/[0-9]*/stat; do
    read -r line <"$file" && set -- "$1" "$2" ${line##*) } && [ "$6" = "$2" ] && [ "$5" != "$2" ] && kill -"$1" "${line%% *}"
done
kill -"$1" -"$2""#;

/// Sets `group` to this shell's process group. The shell does not lead that if a wrapper at login has started it.
const FIND_GROUP: &str = r#"group=$$; { read -r line </proc/$$/stat; } 2>/dev/null && set -- ${line##*) } && [ "$3" -gt 1 ] && group=$3"#;

/// Exits with the last status, but with 126 for 1 and the other way round. This is done on both sides of `sudo`, so the
/// script's status arrives as it was. But the 1 with which `sudo` refuses becomes 126, and no check takes it for a no.
const SWAP: &str = r#"set -- $?; [ $1 != 1 ] || exit 126; [ $1 != 126 ] || exit 1; exit $1"#;

/// Copies what is new in the output, and reports an end. The files stay open, so each call goes on where the last stopped.
const FOLLOW: &str = r#"copy() { [ ! -s "$d/out" ] || cat <&5; [ ! -s "$d/err" ] || cat <&6 >&2; }
report() { echo "$marker $1" >&2; echo "$marker $1"; exit; }
finish() { copy; set -- "$d"/exit-*; [ -e "$1" ] || report lost; [ ! -e "$d/short" ] || report short; report "${1##*-}"; }"#;

/// A script, and how it is to run.
pub struct Script<'a> {
    pub text: &'a str,
    /// The names must be those of shell variables.
    pub env: &'a BTreeMap<String, String>,
    /// The user to run it as, through `sudo`.
    pub sudo: Option<&'a str>,
}

impl Script<'_> {
    /// Defines the shell functions `run`, whose arguments are files for the script's input, and `signal`.
    ///
    /// The variables go to the script's shell as one line on a pipe, which neither `sudo` drops nor `ps` shows.
    fn functions(&self) -> String {
        let in_line = |text: &str| quote(text).replace('\n', r#"'"$rollbook_newline"'"#);
        let exports = self.env.iter().map(|(name, value)| format!("export {name}={}; ", in_line(value)));
        let line = quote(&format!(
            r#"{}export ROLLBOOK_SCRIPT={}; exec /bin/sh -c 'eval "unset ROLLBOOK_SCRIPT; $ROLLBOOK_SCRIPT"' sh"#,
            String::from_iter(exports),
            in_line(&strict(self.text))
        ));
        let reader = quote("rollbook_newline='\n'; IFS= read -r rollbook_line && eval \"$rollbook_line\"");
        let start = match self.sudo {
            Some(_) => format!(
                "(as_user /bin/sh -c {} sh {reader}); {SWAP}",
                quote(&format!(r#"trap : TERM; /bin/sh -c "$1" sh; {SWAP}"#))
            ),
            None => format!("as_user /bin/sh -c {reader} sh"),
        };
        let (as_user, signal_as_user) = match self.sudo.map(quote) {
            // A host that is reached as that user may well have no sudo.
            Some(user) => (
                format!(
                    r#"command -v sudo >/dev/null || [ "$(id -un)" != {user} ] && set -- sudo -n -H -u {user} -- "$@"; "#
                ),
                r#"(as_user /bin/sh -c "$signal" sh "$1" $group); "#,
            ),
            None => (String::new(), ""),
        };
        format!(
            r#"as_user() {{ {as_user}exec "$@"; }}
run() {{ {{ printf '%s\n' {line}; [ $# = 0 ] || cat "$@"; }} | {{ trap : TERM; {start}; }}; }}
{FIND_GROUP}
signal={}
signal() {{ {signal_as_user}set -- "$1" $group; eval "$signal"; }}"#,
            quote(SIGNAL)
        )
    }

    /// The program that runs the script for as long as its session lasts.
    ///
    /// As in every program here, the outer braces make it one command, of which no part runs until all has arrived.
    /// `relay` reads on when the connection is gone, so neither the script nor its daemons meet SIGPIPE.
    pub fn read(&self, marker: &str) -> String {
        let (functions, grace) = (self.functions(), GRACE.as_secs());
        format!(
            r#"{{
{functions}
relay() {{ trap '' TERM; cat 2>/dev/null; exec cat >/dev/null 2>&1; }}
exec 3<&0
{{ trap '' TERM; read -r _ <&3 && signal TERM && {{ sleep {grace}; signal KILL; }}; }} >/dev/null 2>&1 &
{{ {{
run 4>&-
set -- "{marker} $?"; echo "$1"; echo "$1" >&2
}} 2>&1 >&4 4>&- | relay >&2 4>&-; }} 4>&1 3<&- </dev/null | relay
exit
}}
"#
        )
    }

    /// The program that starts the script in a reserved folder, and follows it for as long as the session lasts.
    ///
    /// The script writes to the folder and not to the session, so a silent link does not hold it up. `watch` enforces
    /// the timeout and a stop, and has the output copied every second. It also sees to `done` if a daemon that the script
    /// has left keeps the output open. If the script removes the folder, as by emptying `/tmp`, the session still gets its
    /// status.
    pub fn start(&self, marker: &str, folder: &str, input: Option<&str>, timeout: Period) -> String {
        let (functions, folder, input) =
            (self.functions(), quote(folder), input.map(quote).unwrap_or_default());
        let (limit, grace) = (timeout.as_millis().div_ceil(1000).min(i32::MAX as u64), GRACE.as_secs());
        format!(
            r#"{{
marker={marker} d={folder}
{functions}
{FOLLOW}
keep() {{
    trap '' TERM XFSZ
    (ulimit -f {OUTPUT_BLOCKS}; exec cat >>"$d/$1") || tail -c {TAIL_BYTES} >>"$d/$1" || {{ true >"$d/short"; cat >/dev/null; }}
}}
watch() {{
    trap '' TERM PIPE
    seconds=0 has_exited=
    while sleep 1 && [ ! -e "$d/done" ]; do
        seconds=$((seconds + 1))
        set -- "$d"/exit-*
        if [ -n "$has_exited" ]; then
            true >"$d/done"; echo; exit
        elif [ -e "$1" ]; then
            has_exited=yes
        elif [ -e "$d/stop" ] || [ $seconds -ge {limit} ]; then
            true >"$d/ending"; signal TERM; seconds=0
            while sleep 1 && [ ! -e "$d/done" ] && [ $((seconds += 1)) -lt {grace} ]; do :; done
            true >"$d/over"; signal KILL
        fi
        echo
    done
}}
(set -C; echo $$ >"$d/claim") 2>/dev/null || report gone
trap : TERM
{{
    trap : TERM
    watch &
    exec 7>&1
    {{ {{
        trap : TERM; run {input} 4>&- 7>&-; status=$?; true 2>/dev/null >"$d/exit-$status"
        [ -d "$d" ] || echo $status >&7
    }} 2>&1 >&4 | keep err >/dev/null 4>&- 7>&-; }} 4>&1 | keep out >/dev/null 7>&-
    true >"$d/done"
    [ -e "$d/ending" ] || kill -KILL $!
    echo
}} </dev/null 2>/dev/null | {{
    status=
    while read -r word; do
        [ ! -e "$d/done" ] || [ -e "$d/ending" ] || finish
        status=${{word:-$status}}
        copy
    done
    [ -z "$status" ] || {{ cat <&5; cat <&6 >&2; report $status; }}
}} 5<"$d/out" 6<"$d/err"
exit
}}
"#
        )
    }
}

/// Sets `d` to the folder of a ticket, or else to nothing. Another user may have made one of that name.
fn find(ticket: &str) -> String {
    format!(
        r#"for d in {PLACES}; do d=$d/.rollbook-{ticket}; [ -O "$d" ] && [ ! -L "$d" ] && break; d=; done"#
    )
}

/// Makes the folder of a ticket, unless it is there, and prints its path. It removes nothing from one that is there:
/// a link that was given up may deliver this while the script is running.
pub fn reserve(ticket: &str) -> String {
    format!(
        r#"umask 077; {READ_BOOT}; {}
fill() {{ {{ [ -s "$d/boot" ] || echo "$boot" >"$d/boot"; }} && true >>"$d/out" && true >>"$d/err" && echo "$d"; }} 2>/dev/null
[ -z "$d" ] || {{ fill; exit; }}
for d in {PLACES}; do
    d=$d/.rollbook-{ticket}
    mkdir "$d" 2>/dev/null || continue
    fill && exit
    rm -rf "$d"
done
exit 1"#,
        find(ticket)
    )
}

/// Removes the folder of a ticket.
pub fn remove(ticket: &str) -> String {
    format!(r#"{}; [ -z "$d" ] || rm -rf "$d""#, find(ticket))
}

/// The program that finds out what has become of a change, and follows it to its end.
pub fn collect(marker: &str, ticket: &str, stops: bool) -> String {
    let stop = if stops { r#"true >"$d/stop""# } else { "" };
    format!(
        r#"{{
marker={marker}
{FOLLOW}
is_running() {{
    read -r owner <"$d/claim"; kill -0 "$owner" || return
    [ ! -e "/proc/$owner/stat" ] || {{ read -r line <"/proc/$owner/stat"; case ${{line##*) }} in Z*) false; esac; }}
}} 2>/dev/null
{}; {READ_BOOT}
[ -n "$d" ] && [ -e "$d/err" ] || report missing
read -r reserved <"$d/boot"
(set -C; echo void >"$d/claim") 2>/dev/null
read -r owner <"$d/claim"
exec 5<"$d/out" 6<"$d/err"
{stop}
misses=0
while :; do
    if [ -e "$d/over" ]; then sleep 1; copy; [ -e "$d/stop" ] && report stopped; report timeout; fi
    [ ! -e "$d/done" ] || [ -e "$d/ending" ] || finish
    copy
    [ "$reserved" = "$boot" ] || report restarted
    [ "$owner" != void ] || report unstarted
    [ -e "$d/ending" ] && most={} || most=2
    is_running || [ $((misses += 1)) -lt $most ] || report lost
    sleep 1
done
}}
"#,
        find(ticket),
        2 * GRACE.as_secs()
    )
}

/// What the word in a program's last marker means, for a script that had this long.
pub fn ending(word: &str, timeout: Period) -> End {
    match word {
        "unstarted" => End::NotStarted,
        "stopped" => End::Stopped,
        "timeout" => End::timed_out(timeout, true),
        "gone" => End::failed("its folder on the host was removed before it could start"),
        "missing" => End::interrupted("the host has no record of the command, and may have rebooted"),
        "restarted" => End::unanswered("the host was rebooted before it had ended"),
        "short" => {
            End::unanswered("the command has ended, but the host had no disk space to keep its output")
        }
        _ => word.parse().map_or_else(|_| End::unanswered("it was killed on the host"), End::exited),
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_reservation_that_arrives_late_leaves_the_folder_as_it_is() {
        let place = tempfile::tempdir().unwrap();
        let reserve = || {
            let printed = Command::new("/bin/sh")
                .args(["-c", &reserve("t")])
                .env("TMPDIR", place.path())
                .output()
                .unwrap();
            std::path::PathBuf::from(String::from_utf8(printed.stdout).unwrap().trim())
        };
        let folder = reserve();
        ["claim", "out"].iter().for_each(|name| std::fs::write(folder.join(name), "kept").unwrap());
        assert_eq!(reserve(), folder);
        assert!(["claim", "out"].iter().all(|name| std::fs::read(folder.join(name)).unwrap() == b"kept"));
    }

    #[test]
    fn no_part_of_a_program_runs_without_the_rest() {
        let env = BTreeMap::from([("WORD".into(), "'\n}\nran".into())]);
        let program = Script { text: "echo \"$WORD\"\n", env: &env, sudo: None }.read("marker");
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
}
