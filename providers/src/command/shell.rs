//! Wraps a shell script so that it fails if any of its commands fails, on this host or another.
//!
//! `set -e` stops at a command that fails, but only `pipefail` sees a failure inside a pipe, and the `sh` of
//! Debian 12 and Ubuntu lacks that option. So text with a pipe goes to bash, or to an `sh` that has the option,
//! or else is not run.

/// Options and traps for bash. Each trap hides its own commands from `set -x`.
const BASH_OPTIONS: &str = concat!(
    "set -eETo pipefail; shopt -s inherit_errexit 2>/dev/null || :; ",
    // In a pipe, the last command to fail gives the status. But `grep` and `jq -e` fail with 1 when they get no
    // input, and to a probe 1 means "not done". So an earlier, graver status is preferred.
    r#"trap '{ for rollbook_status in "${PIPESTATUS[@]}"; do case $-:$rollbook_status in "#,
    r#"*:0|*:1|*:141) ;; *e*) trap - DEBUG; exit $rollbook_status;; esac; done; "#,
    r#"case $- in *e*) trap - DEBUG;; esac; } 2>/dev/null' ERR; "#,
    // When `grep -q` finds its text early, SIGPIPE ends the command before it and the pipe counts as failed.
    // In a condition that would invert the answer. So the next command, unless it is `true`, ends the script.
    r#"trap '{ case $SHELLOPTS:" ${PIPESTATUS[*]}":$BASH_COMMAND in *:true|*::) ;; "#,
    r#"*errexit*pipefail*:*" 141 "*:*) trap - DEBUG; exit 141;; esac; } 2>/dev/null' DEBUG RETURN; "#,
);

/// Appended to a bash script, so that the DEBUG trap also runs after the script's last pipe.
const BASH_END: &str = "\n\nexit";

/// Other shells that have `pipefail`.
const OTHER_SHELLS: [&str; 3] = ["ksh", "mksh", "zsh"];

const REFUSAL: &str = "rollbook: this command has a pipe, and this host has no shell that can tell when a part \
                       of a pipe fails; install bash, or write the command without a pipe";

/// A program for `/bin/sh` that runs `text`. The lines of `text` keep their numbers in the shell's errors.
pub fn strict(text: &str) -> String {
    let first_line = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let interpreter: Vec<&str> = first_line.unwrap_or_default().split_whitespace().collect();
    let is_program = |word: &&str| name_of(word) != "env" && !word.starts_with('-') && !word.contains('=');
    let Some(program) = interpreter.iter().position(is_program) else { return for_sh(text) };
    let command = quote_all(&interpreter);
    // The options go before the `#!`, which is then a comment.
    let script = match (name_of(interpreter[program]), &interpreter[program + 1..]) {
        ("sh" | "ash" | "dash", []) => return for_sh(text),
        ("sh" | "ash" | "dash", flags) => return for_sh(&format!("set {}; {text}", quote_all(flags))),
        ("bash", _) => format!("{BASH_OPTIONS}{text}{BASH_END}"),
        (name, _) if OTHER_SHELLS.contains(&name) => format!("set -e; set -o pipefail; {text}"),
        // Some programs, such as node, only read a script from a file that has a name.
        _ => {
            let cleanup = r#"trap 'rm -f "$rollbook_script"' EXIT; trap 'exit 143' TERM"#;
            return format!(
                "rollbook_script=$(mktemp) || exit; {cleanup}; cat >\"$rollbook_script\" {}{command} \"$rollbook_script\"",
                here_document(text)
            );
        }
    };
    // The script is passed on its own descriptor, so that standard input stays free for the command.
    format!("exec {command} /dev/fd/9 9{}", here_document(&script))
}

fn here_document(text: &str) -> String {
    let end = format!("END_{:032x}", rand::random::<u128>());
    format!("<<'{end}'\n{text}\n{end}\n")
}

fn for_sh(text: &str) -> String {
    if !has_pipe(text) {
        return format!("set -e; {text}");
    }
    // With these flags bash behaves like `sh`: it reads no startup file, expands no braces, and has the same
    // `echo`.
    format!(
        r#"set -- {text} {options}
[ -z "${{BASH_VERSION-}}" ] || exec /bin/sh -c "$2$1" sh
if command -v bash >/dev/null; then
    case $(echo '\\') in '\') set -- "$@" -O;; *) set -- "$@" +O;; esac
    exec bash --norc -p +B "$3" xpg_echo -c "$2$1" sh
fi
if (set -o pipefail) 2>/dev/null; then exec /bin/sh -e -o pipefail -c "$1" sh; fi
echo '{REFUSAL}' >&2
exit 126
"#,
        text = quote(&format!("{text}{BASH_END}")),
        options = quote(BASH_OPTIONS),
    )
}

/// A `|` in quotes counts too, since `eval` and `$(…)` can make a pipe of it.
fn has_pipe(text: &str) -> bool {
    text.split("||").any(|part| part.contains('|'))
}

fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn quote_all(words: &[&str]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}
