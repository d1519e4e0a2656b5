//! Runs shell text so that a failure anywhere in it is a failure, on this host or another.
//!
//! `set -e` stops at a command that fails, but only `pipefail` sees a failure inside a pipe, and the `sh` of
//! Debian 12 and Ubuntu lacks that option. So text with a pipe goes to bash, or to an `sh` that has the option,
//! or else is not run.

/// Options for bash. In a pipe, the last command to fail gives the status. But `grep` and `jq -e` fail with 1
/// when they get no input, and to a probe 1 means "not done". So the trap prefers an earlier, graver status.
const BASH_OPTIONS: &str = concat!(
    "set -eEo pipefail; shopt -s inherit_errexit 2>/dev/null || :; ",
    r#"trap 'for rollbook_status in "${PIPESTATUS[@]}"; do case $-:$rollbook_status in "#,
    r#"*:0|*:1|*:141) ;; *e*) exit $rollbook_status;; esac; done' ERR; "#,
);

/// Shells that take `set -e`, and may take `pipefail`.
const OTHER_SHELLS: [&str; 5] = ["ash", "dash", "ksh", "mksh", "zsh"];

const REFUSAL: &str = "rollbook: this command has a pipe, and this host has no shell that can tell when a part \
                       of a pipe fails; install bash, or write the command without a pipe";

/// A program for `/bin/sh` that runs `text`. The lines of `text` keep their numbers in the shell's errors.
pub fn strict(text: &str) -> String {
    let first_line = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let interpreter: Vec<&str> = first_line.unwrap_or_default().split_whitespace().collect();
    let is_program = |word: &&str| name_of(word) != "env" && !word.starts_with('-') && !word.contains('=');
    let Some(program) = interpreter.iter().position(is_program) else { return for_sh(text) };
    // The options go before the `#!`, which is then a comment.
    let options = match (name_of(interpreter[program]), &interpreter[program + 1..]) {
        ("sh", []) => return for_sh(text),
        ("sh", flags) => return for_sh(&format!("set {}; {text}", quote_all(flags))),
        ("bash", _) => BASH_OPTIONS,
        (name, _) if OTHER_SHELLS.contains(&name) && has_pipe(text) => "set -e; set -o pipefail; ",
        (name, _) if OTHER_SHELLS.contains(&name) => "set -e; ",
        _ => "",
    };
    // As a file on a descriptor of its own, so that standard input stays the command's.
    let end = format!("END_{:032x}", rand::random::<u128>());
    format!("exec {} /dev/fd/9 9<<'{end}'\n{options}{text}\n{end}\n", quote_all(&interpreter))
}

fn for_sh(text: &str) -> String {
    if !has_pipe(text) {
        return format!("set -e; {text}");
    }
    // In place of `sh`, bash reads no startup file, expands no braces, and has the same kind of `echo`.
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
        text = quote(text),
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
