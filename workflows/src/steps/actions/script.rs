//! `script`: runs a local file on another host, by its own `#!` line.

use super::{Ssh, shell_words};
use crate::{definition::FileHash, effect::Remote, prelude::*, steps::command};

/// Saves its input as a file, and runs its arguments, in which `$rollbook_script` is that file. The interpreter is named, so
/// the folder may be mounted `noexec`.
const RUN: &str = r#"for rollbook_folder in "${TMPDIR:-/tmp}" /tmp /var/tmp "$HOME"; do
    rollbook_script=$(mktemp "$rollbook_folder/.rollbook-script-XXXXXX" 2>/dev/null) && break
done
trap 'rm -f "$rollbook_script"' EXIT; trap 'exit 143' TERM
cat >"$rollbook_script""#;

/// A stored file, and the shell text that runs it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Script {
    /// The file.
    pub file: FileHash,
    /// The host, and shell text that has the file as its input.
    pub ssh: Ssh,
}

impl Renderer<'_> {
    pub fn script(&self, Script { file, ssh }: &Script) -> Result<Target, String> {
        let input = Some(self.context.file(file)?.clone());
        Ok(Remote { input, ..self.remote(ssh, &ssh.script)? }.into())
    }
}

pub fn load(written: &Spanned<Several>, step: &mut StepLoader) -> Result<Action, Problem> {
    let blank = || written.span.problem("this names no file").suggest("write `script: FILE`");
    let (path, arguments) = written.as_slice().split_first().ok_or_else(blank)?;
    let path = step.place.non_empty(path)?;
    let full_path = step.place.scope.folder.join(&path.value);
    let bytes = step.library.read(&full_path, path.span).map_err(|problem| {
        match path.contains(char::is_whitespace) {
            true => problem
                .suggest("write `[FILE, ARGUMENT]` for a file with arguments, or `ssh:` for shell text"),
            false => problem,
        }
    })?;
    let interpreter = interpreter(&bytes)
        .map_err(|(fault, fix)| path.span.problem(format!("{path} {fault}")).suggest(fix))?;
    if !arguments.is_empty() {
        // An argument is never a template, as in `run`.
        command(
            &Several::List([[Text { value: "x".into(), ..path }].as_slice(), arguments].concat()),
            written.span,
        )?;
    }
    step.place.refuse_unresolved(&String::from_utf8_lossy(&bytes), path.span)?;
    let (interpreter, arguments) =
        (shell_words(interpreter), shell_words(arguments.iter().map(|text| text.value.as_str())));
    let script = format!("{RUN}\n{interpreter} \"$rollbook_script\" {arguments} </dev/null");
    let ssh = Ssh { script, ..step.calls.connection(step.place, written.span, None)? };
    Ok(Action::Call(Call::Script(
        Script { file: step.library.store(&full_path, bytes, path.span)?, ssh }.into(),
    )))
}

/// The program in a file's `#!` line, and its one argument if it has any. An error is the fault, with its fix.
fn interpreter(file: &[u8]) -> Result<Vec<&str>, (&'static str, &'static str)> {
    let line = file.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match line {
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Err(("starts with a byte-order mark", "save it as UTF-8 without one"))
        }
        _ if line.contains(&b'\r') => {
            Err(("has Windows line endings", "save it with Unix line endings (LF)"))
        }
        _ => {
            let text = line.strip_prefix(b"#!").and_then(|rest| str::from_utf8(rest).ok()).map(str::trim);
            let text = text.filter(|text| !text.is_empty() && !text.contains('\0'));
            let text = text.ok_or(("has no `#!` line", "start it with one, such as `#!/bin/sh -e`"))?;
            Ok(text.splitn(2, [' ', '\t']).map(str::trim).collect())
        }
    }
}
