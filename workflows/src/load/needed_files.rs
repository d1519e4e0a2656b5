//! Refuses a script that could not run in a run's private copy. An undo's script would otherwise fail only in a
//! rollback, and a run's files cannot be mended once it has started.

use std::path::{Path, PathBuf};

use super::{Files, closest, library::relative_path};
use crate::{
    definition::{Contents, Manifest},
    prelude::*,
};

/// A path that a document names, and that commands on this host seem to need.
pub struct NeededFile {
    pub path: PathBuf,
    pub named_at: Span,
    pub need: FileNeed,
}

/// How a file is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum FileNeed {
    /// It is read, as a list of members is.
    Read,
    /// It is a word of a command, which counts only if the file is a script.
    Mentioned,
    /// A command starts with its path.
    Executed,
}

impl NeededFile {
    pub(super) fn check(
        &self,
        files: &dyn Files,
        root: &Path,
        manifest: &Manifest,
        contents: &Contents,
    ) -> Result<(), Problem> {
        let name = relative_path(root, &self.path).unwrap_or_default().to_string_lossy().into_owned();
        let refuse = |message: String, fix: &str| Err(self.named_at.problem(message).suggest(fix));
        let Ok(mode) = files.mode(&self.path) else { return self.refuse_misspelt(&name, manifest) };
        let is_executable = mode & 0o100 != 0;
        let is_script = self.need == FileNeed::Executed
            || is_executable
            || self.path.extension().is_some_and(|end| end == "sh" || end == "py");
        if self.need == FileNeed::Mentioned && !is_script {
            return Ok(());
        }
        let Some(entry) = manifest.private_copy.get(&name) else {
            let fix = "add it there: commands run in a copy of those files, and see no others";
            return refuse(format!("this needs {name}, which is not among the definition's `files`"), fix);
        };
        let bytes = contents.get(&entry.hash).map_or(&[][..], |bytes| bytes);
        let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let is_shell_text = first_line.starts_with(b"#!") || name.ends_with(".sh");
        match self.need {
            FileNeed::Read => Ok(()),
            // The shell would pass over the `#!` line with its `-e`, and the script would go on after a failure.
            _ if bytes.starts_with("\u{feff}#!".as_bytes()) => refuse(
                format!("{name} has a byte-order mark before its `#!`"),
                "save it as UTF-8 without one",
            ),
            _ if is_shell_text && first_line.ends_with(b"\r") => {
                refuse(format!("{name} has Windows line endings"), "save it with LF in place of CRLF")
            }
            FileNeed::Executed if !is_executable => {
                refuse(format!("{name} is not executable"), &format!("run: chmod +x {name}"))
            }
            _ => Ok(()),
        }
    }

    /// A missing program may be one that an earlier step builds, so it is only refused among the stored ones.
    fn refuse_misspelt(&self, name: &str, manifest: &Manifest) -> Result<(), Problem> {
        let path = Path::new(name);
        let beside = manifest.private_copy.keys().map(Path::new).filter(|it| it.parent() == path.parent());
        let beside = Vec::from_iter(beside.filter_map(|it| it.file_name()?.to_str()));
        let own = path.file_name().and_then(|it| it.to_str()).unwrap_or_default();
        let is_in_stored_folder = name.contains('/') && !beside.is_empty();
        if self.need != FileNeed::Executed
            || !is_in_stored_folder && closest(own, beside.iter().copied()).is_none()
        {
            return Ok(());
        }
        let problem = self.named_at.problem(format!(
            "there is no {name} among the definition's `files`; if a step makes it, write \"$PWD/{name}\""
        ));
        Err(problem.choose(own, beside))
    }
}
