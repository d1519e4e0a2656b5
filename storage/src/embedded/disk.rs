//! All file I/O that durability rests on. Every error names the path and the cause.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Error;

/// Wraps the failure of doing `verb` to `path`.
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

/// Opens for reading and writing, and creates for the owner alone.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

pub struct File {
    file: fs::File,
    path: PathBuf,
}

impl File {
    pub fn open(path: PathBuf) -> Result<File, Error> {
        Ok(File { file: private().open(&path).map_err(failed("open", &path))?, path })
    }

    pub fn create(path: PathBuf) -> Result<File, Error> {
        let file = private().create(true).truncate(true).open(&path).map_err(failed("create", &path))?;
        Ok(File { file, path })
    }

    pub fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).map_err(failed("read", &self.path))?;
        Ok(bytes)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all_at(bytes, offset).map_err(failed("write", &self.path))
    }

    pub fn truncate(&self, length: u64) -> Result<(), Error> {
        self.file.set_len(length).map_err(failed("truncate", &self.path))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(failed("sync", &self.path))
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    found(fs::read(path)).map_err(failed("read", path))
}

pub fn length(path: &Path) -> Result<u64, Error> {
    Ok(fs::metadata(path).map_err(failed("inspect", path))?.len())
}

/// Puts a whole file in place durably. A crash leaves the old one or the new one.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let draft = File::create(path.with_extension("new"))?;
    draft.write(0, bytes)?;
    draft.sync()?;
    fs::rename(&draft.path, path).map_err(failed("replace", path))?;
    sync_name(path)
}

/// Makes a file's or a folder's entry in its parent durable.
pub fn sync_name(path: &Path) -> Result<(), Error> {
    let parent = path.parent().unwrap_or(path);
    match fs::File::open(parent) {
        // A store may sit in a folder that its user can enter but not list.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        opened => opened.and_then(|folder| folder.sync_all()).map_err(failed("sync", parent)),
    }
}

pub fn create_folder(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed("create the folder", path))
}

/// Removes whatever is at `path`.
pub fn remove(path: &Path) -> Result<(), Error> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    found(removed).map(drop).map_err(failed("remove", path))
}

/// The names in a folder. One that is missing has none.
pub fn names(path: &Path) -> Result<Vec<String>, Error> {
    let entries = found(fs::read_dir(path)).map_err(failed("list", path))?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<io::Result<_>>().map_err(failed("list", path))
}
