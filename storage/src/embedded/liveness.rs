//! Tracks which handles are alive. Each handle keeps a file locked, and the kernel unlocks the file when the
//! process ends. The file contains the process's pid.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::entry::HandleId;
use super::files::{self, failed};
use super::process;
use crate::Error;

/// The folder of the handles' files and the writer's socket. Only the store's owner can enter it.
pub fn folder(dir: &Path) -> PathBuf {
    dir.join("live")
}

fn path_of(dir: &Path, handle: HandleId) -> PathBuf {
    folder(dir).join(format!("{handle:016x}"))
}

/// The locked file that shows a handle to be alive, until this value is dropped.
pub struct LivenessFile {
    pub handle: HandleId,
    path: PathBuf,
    file: File,
}

impl LivenessFile {
    pub fn announce(dir: &Path) -> Result<Self, Error> {
        files::create_folder(&folder(dir))?;
        loop {
            let handle = rand::random();
            let path = path_of(dir, handle);
            let file = files::private().create_new(true).open(&path).map_err(failed("create", &path))?;
            // Until the file is locked it looks stale, so another process's sweep may have removed it.
            if try_lock(file.try_lock(), &path)?
                && file.metadata().map_err(failed("inspect", &path))?.nlink() > 0
            {
                // The pid only matters if this process gets stopped, so a full disk need not fail the open.
                let _ = file.write_all_at(std::process::id().to_string().as_bytes(), 0);
                return Ok(Self { handle, path, file });
            }
        }
    }

    /// Ends the handle's leases. The process's pid can still be read from the file until this value is
    /// dropped.
    pub fn unlock(&self) {
        let _ = self.file.unlock();
    }
}

impl Drop for LivenessFile {
    fn drop(&mut self) {
        // If the removal fails, the file is still unlocked, which also shows that the handle is gone.
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether the handle is still open. If it is not, its file is removed.
pub fn is_alive(dir: &Path, handle: HandleId) -> Result<bool, Error> {
    let path = path_of(dir, handle);
    let Some(file) = files::found(File::open(&path)).map_err(failed("open", &path))? else {
        return Ok(false);
    };
    if !try_lock(file.try_lock_shared(), &path)? {
        return Ok(true);
    }
    files::remove(&path)?;
    Ok(false)
}

/// Whether the handle is still open, for a process that may change nothing.
/// A handle whose file this process may not read counts as open.
pub fn seems_alive(dir: &Path, handle: HandleId) -> bool {
    match files::found(File::open(path_of(dir, handle))) {
        Ok(Some(file)) => file.try_lock_shared().is_err(),
        Ok(None) => false,
        Err(_) => true,
    }
}

/// Whether the handle's process is stopped, as by Ctrl-Z.
pub fn is_suspended(dir: &Path, handle: HandleId) -> bool {
    pid_of(dir, handle)
        .is_some_and(|pid| process::is_stopped(pid) && process::has_lock(pid, &path_of(dir, handle)))
}

/// The pids in the handles' files. Some may belong to processes that have ended.
pub fn processes(dir: &Path) -> impl Iterator<Item = Pid> {
    handles(dir).unwrap_or_default().into_iter().filter_map(|handle| pid_of(dir, handle))
}

fn pid_of(dir: &Path, handle: HandleId) -> Option<Pid> {
    let pid: u32 = fs::read_to_string(path_of(dir, handle)).ok()?.parse().ok()?;
    Pid::from_raw(pid.try_into().ok()?)
}

fn handles(dir: &Path) -> Result<Vec<HandleId>, Error> {
    let names = files::names(&folder(dir))?;
    Ok(names.iter().filter_map(|name| HandleId::from_str_radix(name, 16).ok()).collect())
}

/// Removes the files that killed processes left.
pub fn sweep(dir: &Path) -> Result<(), Error> {
    handles(dir)?.into_iter().try_for_each(|handle| is_alive(dir, handle).map(drop))
}

/// The lock that makes a handle the writer.
pub struct Lock(File);

impl Lock {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("lock")
    }

    /// Takes the lock. Returns `None` if another handle has it.
    pub fn take(dir: &Path) -> Result<Option<Self>, Error> {
        let path = Self::path(dir);
        let file = files::private().create(true).open(&path).map_err(failed("open", &path))?;
        if !try_lock(file.try_lock(), &path)? {
            return Ok(None);
        }
        // The pid only serves an error message, so a full disk need not stop the open.
        let _ = file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);
        Ok(Some(Self(file)))
    }

    /// Takes the same kind of lock on another file. Returns `None` if that is not possible at the moment.
    pub fn on(file: File) -> Option<Self> {
        file.try_lock().ok().map(|()| Self(file))
    }

    /// Whether some handle has the lock. This changes no file.
    pub fn is_taken(dir: &Path) -> Result<bool, Error> {
        let path = Self::path(dir);
        let Some(file) = files::found(File::open(&path)).map_err(failed("open", &path))? else {
            return Ok(false);
        };
        let probe = Self(file);
        Ok(!try_lock(probe.0.try_lock_shared(), &path)?)
    }

    /// The error for a writer that has the lock and does not answer.
    pub fn silent_writer(dir: &Path) -> Error {
        let pid = fs::read_to_string(Self::path(dir)).ok().and_then(|text| text.trim().parse::<u32>().ok());
        let writer = pid.map_or("another process".into(), |pid| format!("process {pid}"));
        Error::Unreachable(format!(
            "{writer} holds {} and does not answer; if it is suspended, continue it or end it",
            dir.display()
        ))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

fn try_lock(attempt: Result<(), TryLockError>, path: &Path) -> Result<bool, Error> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(failed("lock", path)(cause)),
    }
}
