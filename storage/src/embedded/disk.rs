//! All file I/O that durability rests on. Every error names the path and the cause.
//!
//! After a failed sync nobody knows what the disk holds, and a second sync may report success without
//! writing anything. So from then on nothing is changed any more.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::files::{failed, found};
use super::volume::{Access, Local, Opened, Volume};
use crate::Error;

/// One process's way to one store's folder.
#[derive(Clone)]
pub struct Disk {
    pub dir: Arc<Path>,
    volume: Arc<dyn Volume>,
    stopped: Arc<OnceLock<Error>>,
    is_read_only: bool,
}

impl Disk {
    pub fn new(dir: &Path, volume: Arc<dyn Volume>) -> Disk {
        Disk { dir: dir.into(), volume, stopped: Arc::default(), is_read_only: false }
    }

    pub fn local(dir: &Path) -> Disk {
        Disk::new(dir, Arc::new(Local))
    }

    /// The same folder, in which every change fails with `refusal`.
    pub fn read_only(self, refusal: Error) -> Disk {
        Disk { stopped: Arc::new(refusal.into()), is_read_only: true, ..self }
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Fails on a read-only disk, and once writing has stopped.
    pub fn writable(&self) -> Result<(), Error> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    fn stop(&self, cause: Error) -> Error {
        let pid = std::process::id();
        let error = format!("{cause}; nothing more is written to the store until process {pid} has left it");
        self.stopped.get_or_init(|| Error::Unusable(error)).clone()
    }

    /// Does something whose failure leaves the disk in doubt.
    fn vital(&self, verb: &str, path: &Path, work: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
        self.writable()?;
        work().map_err(|cause| self.stop(failed(verb, path)(cause)))
    }

    pub fn open(&self, path: PathBuf, access: Access) -> Result<File, Error> {
        let verb = if access == Access::Create { self.writable().map(|()| "create")? } else { "open" };
        let file = self.volume.open(&path, access).map_err(failed(verb, &path))?;
        Ok(File { disk: self.clone(), file, path })
    }

    /// `None` if there is no such file.
    pub fn length(&self, path: &Path) -> Result<Option<u64>, Error> {
        found(self.volume.length(path)).map_err(failed("inspect", path))
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        let read = |length| self.open(path.to_owned(), Access::Read)?.read(0, length);
        self.length(path)?.map(read).transpose()
    }

    /// The names in a folder. One that is missing has none.
    pub fn names(&self, folder: &Path) -> Result<Vec<String>, Error> {
        Ok(found(self.volume.names(folder)).map_err(failed("list", folder))?.unwrap_or_default())
    }

    /// Puts a whole file in place durably. A crash leaves the old one or the new one.
    /// So does an error that stops writing; any other leaves the old one.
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
        self.vital("sync", parent, || self.volume.sync_folder(parent))
    }
}

pub struct File {
    disk: Disk,
    file: Box<dyn Opened>,
    path: PathBuf,
}

impl File {
    pub fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; length as usize];
        let verb = |cause| failed(&format!("read from offset {offset} of"), &self.path)(cause);
        self.file.read(offset, &mut bytes).map_err(verb)?;
        Ok(bytes)
    }

    /// After an error, any part of the bytes may be there.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.disk.writable()?;
        self.file.write(offset, bytes).map_err(failed("write", &self.path))
    }

    /// Shortens the file durably.
    pub fn cut(&self, length: u64) -> Result<(), Error> {
        self.disk.vital("truncate", &self.path, || self.file.truncate(length))?;
        self.sync()
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.disk.vital("sync", &self.path, || self.file.sync())
    }
}
