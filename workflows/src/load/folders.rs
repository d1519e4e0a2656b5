//! Reads the folders that a definition names.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::{FolderEntry, Library};
use crate::{
    limits::{FOLDER_DEPTH, FOLDER_FILES},
    prelude::*,
};

/// Whether to take a file, or to look into a folder, given its name and whether it is a folder.
type Wanted<'a> = &'a dyn Fn(&str, bool) -> bool;

impl Library<'_> {
    /// What a folder has, in the order of the names, or `None` if the path is no folder.
    pub fn entries(&self, folder: &Path, named_at: Span) -> Result<Option<Vec<FolderEntry>>, Problem> {
        match self.files.list(folder) {
            Ok(entries) => Ok(Some(BTreeSet::from_iter(entries).into_iter().collect())),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(named_at.problem(format!("cannot read {}: {error}", folder.display()))),
        }
    }

    /// The files in a folder and in the folders within it, as paths from there, or `None` if the path is no folder.
    pub fn files_under(
        &self,
        folder: &Path,
        named_at: Span,
        is_wanted: Wanted,
    ) -> Result<Option<Vec<PathBuf>>, Problem> {
        let Some(entries) = self.entries(folder, named_at)? else { return Ok(None) };
        let within = |parent: &Path, entries: Vec<FolderEntry>| {
            let wanted =
                entries.into_iter().filter(|entry| is_wanted(&entry.name.to_string_lossy(), entry.is_folder));
            Vec::from_iter(wanted.rev().map(|entry| (parent.join(entry.name), entry.is_folder)))
        };
        let (mut files, mut pending, mut seen) = (Vec::new(), within(Path::new(""), entries), 0);
        while let Some((path, is_folder)) = pending.pop() {
            seen += 1;
            if seen > FOLDER_FILES || path.components().count() > FOLDER_DEPTH {
                let limits =
                    format!("over {FOLDER_FILES} files, or folders that are nested over {FOLDER_DEPTH} deep");
                return Err(named_at.problem(format!("{} has {limits}", folder.display())));
            }
            if is_folder {
                pending
                    .extend(within(&path, self.entries(&folder.join(&path), named_at)?.unwrap_or_default()));
            } else {
                files.push(path);
            }
        }
        Ok(Some(files))
    }
}
