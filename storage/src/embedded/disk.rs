//! All file I/O that durability depends on. Every error names the path and the cause.
//!
//! After a failed sync the contents of the disk are unknown, and a second sync may report success without
//! writing anything. So after one failure, every further change is refused.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::files::{failed, found};
use super::volume::{Access, Local, Volume, VolumeFile};
use crate::Error;

/// One process's access to one store's folder.
#[derive(Clone)]
pub struct Disk {
    pub dir: Arc<Path>,
    volume: Arc<dyn Volume>,
    stopped: Arc<OnceLock<Error>>,
    is_read_only: bool,
}

impl Disk {
    pub fn new(dir: &Path, volume: Arc<dyn Volume>) -> Self {
        Self { dir: dir.into(), volume, stopped: Arc::default(), is_read_only: false }
    }

    pub fn local(dir: &Path) -> Self {
        Self::new(dir, Arc::new(Local))
    }

    /// Makes every change to the folder fail with the error `refusal`.
    pub fn read_only(self, refusal: Error) -> Self {
        Self { stopped: Arc::new(refusal.into()), is_read_only: true, ..self }
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Fails if the disk is read-only, or if writing has stopped after a failure.
    pub fn writable(&self) -> Result<(), Error> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    fn stop(&self, cause: Error) -> Error {
        let pid = std::process::id();
        let error =
            format!("{cause}; nothing more is written to the store until rollbook process {pid} has exited");
        self.stopped.get_or_init(|| Error::Unusable(error)).clone()
    }

    /// Runs an operation whose failure leaves the disk in an unknown state, and stops all writing if it
    /// fails.
    fn stop_on_error(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Error> {
        self.writable()?;
        work().map_err(|cause| self.stop(failed(verb, path)(cause)))
    }

    pub fn open(&self, path: PathBuf, access: Access) -> Result<File, Error> {
        let verb = if access == Access::Create { self.writable().map(|()| "create")? } else { "open" };
        let file = self.volume.open(&path, access).map_err(failed(verb, &path))?;
        Ok(File { disk: self.clone(), file, path })
    }

    /// The length of a file, or `None` if there is no such file.
    pub fn length(&self, path: &Path) -> Result<Option<u64>, Error> {
        found(self.volume.length(path)).map_err(failed("inspect", path))
    }

    /// The contents of a file, or `None` if there is no such file.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        let read = |length| self.open(path.to_owned(), Access::Read)?.read(0, length);
        self.length(path)?.map(read).transpose()
    }

    /// The names in a folder. A missing folder counts as empty.
    pub fn names(&self, folder: &Path) -> Result<Vec<String>, Error> {
        Ok(found(self.volume.names(folder)).map_err(failed("list", folder))?.unwrap_or_default())
    }

    /// Replaces a file atomically and durably. After a crash, or an error that stops writing, either the old
    /// or the new file is there. After any other error, the old file is.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let draft = self.open(path.with_extension("new"), Access::Create)?;
        draft.write(0, bytes)?;
        draft.sync()?;
        self.rename(&draft.path, path)?;
        self.sync_name(path)
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<(), Error> {
        self.writable()?;
        self.volume.rename(from, to).map_err(|cause| {
            let is_refused =
                matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            let error = failed("replace", to)(cause);
            if is_refused { error } else { self.stop(error) }
        })
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> Result<(), Error> {
        self.writable()?;
        found(self.volume.remove(path)).map(drop).map_err(failed("remove", path))
    }

    pub fn create_folder(&self, path: &Path) -> Result<(), Error> {
        self.writable()?;
        self.volume.create_folder(path).map_err(failed("create the folder", path))
    }

    /// Makes a file's or a folder's entry in its parent durable.
    pub fn sync_name(&self, path: &Path) -> Result<(), Error> {
        let parent = path.parent().unwrap_or(path);
        self.stop_on_error("sync", parent, || self.volume.sync_folder(parent))
    }
}

pub struct File {
    disk: Disk,
    file: Box<dyn VolumeFile>,
    path: PathBuf,
}

impl File {
    pub fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; length as usize];
        let verb = |cause| failed(&format!("read from offset {offset} of"), &self.path)(cause);
        self.file.read(offset, &mut bytes).map_err(verb)?;
        Ok(bytes)
    }

    /// Writes without syncing. After an error, any part of the bytes may have been written.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.disk.writable()?;
        self.file.write(offset, bytes).map_err(failed("write", &self.path))
    }

    /// Shortens the file durably.
    pub fn cut(&self, length: u64) -> Result<(), Error> {
        self.disk.stop_on_error("truncate", &self.path, || self.file.truncate(length))?;
        self.sync()
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.disk.stop_on_error("sync", &self.path, || self.file.sync())
    }
}
