//! Helpers for files that need not survive a power cut: the index, locks and sockets. Every error names the
//! path and the cause.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use super::volume::{Local, Volume};
use crate::Error;

/// Converts an I/O error into a store error that says "cannot `verb` `path`".
pub fn failed<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::Unusable(format!("cannot {verb} {}: {cause}", path.display()))
}

/// Turns "not found" into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Options for reading and writing. A new file is accessible only to its owner.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// A builder for folders that are accessible only to their owner.
pub fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700);
    builder
}

pub fn create_folder(path: &Path) -> Result<(), Error> {
    private_folder().create(path).map_err(failed("create the folder", path))
}

/// Removes whatever is at `path`.
pub fn remove(path: &Path) -> Result<(), Error> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    found(removed).map(drop).map_err(failed("remove", path))
}

/// The names in a folder. A missing folder counts as empty.
pub fn names(path: &Path) -> Result<Vec<String>, Error> {
    Ok(found(Local.names(path)).map_err(failed("list", path))?.unwrap_or_default())
}

/// Copies a folder recursively, and skips files that disappear during the copy.
pub fn copy_folder(from: &Path, to: &Path) -> Result<(), Error> {
    create_folder(to)?;
    for name in names(from)? {
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            copy_folder(&from, &to)?;
        } else if from.is_file() {
            found(fs::copy(&from, &to)).map_err(failed(&format!("copy {} to", from.display()), &to))?;
        }
    }
    Ok(())
}
