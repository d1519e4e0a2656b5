//! The private copies in which the commands of runs with `files` run.
//!
//! | Path under `copies/` | What it is |
//! |---|---|
//! | `UID/run` | The run's id. An effect has a shared lock on this file for as long as it uses one of the run's copies |
//! | `UID/MANIFEST/` | A copy. It is filled under another name and then renamed, so a copy that exists is whole |

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::Component,
};

use rollbook_storage::{Error as StoreError, RunId, Store};
use rollbook_workflows::{
    definition::{Contents, Manifest},
    effect::PrivateCopy,
};
use tokio::task::spawn_blocking;

use super::{FileStore, stored::FileError};
use crate::prelude::*;

const RUN_FILE: &str = "run";

/// The private copies of one store's runs on this host.
pub struct PrivateCopies {
    folder: PathBuf,
    /// Held while a copy is made, so that the first steps of many members do not each make one.
    making: tokio::sync::Mutex<()>,
}

/// A folder in a copy, which no process removes before this is dropped.
pub struct CopyInUse {
    pub folder: PathBuf,
    _lock: File,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await.map_err(io::Error::other)?
}

/// A path within `root`. A manifest or a folder that would lead out of it did not come from rollbook's loader.
fn inside(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let clean = path_clean::clean(relative);
    if clean.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(root.join(clean).components().collect());
    }
    Err(io::Error::other(format!("{} is outside the copy", relative.display())))
}

/// Takes the shared lock on a run's folder, which is made if there is none.
fn lock_shared(folder: &Path, run: &str) -> io::Result<File> {
    let path = folder.join(RUN_FILE);
    loop {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = match File::options().write(true).create(true).truncate(false).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        file.lock_shared()?;
        let locked = file.metadata()?;
        // Another process may have removed the folder while this one waited for the lock.
        if path.metadata().is_ok_and(|present| present.ino() == locked.ino()) {
            if locked.len() == 0 {
                file.write_all(run.as_bytes())?;
            }
            return Ok(file);
        }
    }
}

/// Makes a copy. All is synced first, since after a power cut an empty script would succeed and do nothing.
fn fill(root: &Path, manifest: &Manifest, contents: &Contents) -> io::Result<()> {
    let draft = tempfile::tempdir_in(root.parent().unwrap_or(root))?;
    let mut folders = BTreeSet::from([draft.path().to_owned()]);
    for (name, entry) in &manifest.private_copy {
        let path = inside(draft.path(), Path::new(name))?;
        let parents = path.ancestors().skip(1).take_while(|folder| *folder != draft.path());
        folders.extend(parents.map(Path::to_owned));
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let mut file = File::create_new(&path)?;
        file.write_all(contents.get(&entry.hash).map_err(io::Error::other)?)?;
        file.set_permissions(Permissions::from_mode(entry.mode & 0o777))?;
        file.sync_all()?;
    }
    folders.iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
    match fs::rename(draft.path(), root) {
        // Another process has made it meanwhile.
        Err(_) if root.is_dir() => Ok(()),
        renamed => renamed,
    }
}

impl PrivateCopies {
    pub(crate) fn beside(spool: &Path) -> Self {
        Self { folder: spool.with_file_name("copies"), making: tokio::sync::Mutex::default() }
    }

    /// Returns the folder `within` a run's copy, and first makes the copy if this host has none.
    pub(crate) async fn open(
        &self,
        files: &FileStore,
        copy: &PrivateCopy,
        within: &Path,
    ) -> Result<CopyInUse, FileError> {
        let (own, run) = (self.folder.join(&copy.uid), copy.run.clone());
        let root = own.join(format!("{:.16}", copy.files.manifest));
        let failed = |error| format!("cannot copy the run's files to {}: {error}", root.display());
        let lock = blocking(move || lock_shared(&own, &run)).await.map_err(failed)?;
        if !root.is_dir() {
            let _making = self.making.lock().await;
            if !root.is_dir() {
                // A run that acts for a sync needs the sync's files for as long as it lasts. The store may be read-only.
                if copy.files.contents.is_none() {
                    _ = files.keep(&copy.run, &copy.files).await;
                }
                let manifest = files.manifest(&copy.files).await?;
                let hashes = manifest.private_copy.values().map(|entry| entry.hash.clone()).collect();
                let (contents, root) = (files.read(&copy.files, hashes).await?, root.clone());
                blocking(move || fill(&root, &manifest, &contents)).await.map_err(failed)?;
            }
        }
        // A child's folder is missing if none of the files is in it.
        let folder = inside(&root, within).and_then(|folder| fs::create_dir_all(&folder).map(|()| folder));
        Ok(CopyInUse { folder: folder.map_err(failed)?, _lock: lock })
    }

    /// Whether this host has a copy for the run with this uid.
    pub fn has_any(&self, uid: &str) -> bool {
        self.folder.join(uid).exists()
    }

    /// Removes the copies of the run with this uid, if the run is finished or gone. A rollback makes them again.
    pub async fn remove_if_finished(&self, store: &dyn Store, uid: &str) {
        self.remove_if(uid, |run| async move {
            match store.info(&run).await {
                Ok(info) => info.finished,
                Err(error) => matches!(error, StoreError::NoRun(_) | StoreError::Pruned(_)),
            }
        })
        .await;
    }

    /// Removes the copies that a plan has made. Its id may be that of a stored run, which has copies of its own.
    pub async fn remove_of_plan(&self, uid: &str) {
        self.remove_if(uid, |_| std::future::ready(true)).await;
    }

    async fn remove_if<F: Future<Output = bool>>(&self, uid: &str, is_over: impl FnOnce(RunId) -> F) {
        let (own, trash) =
            (self.folder.join(uid), self.folder.join(format!(".{uid}-{:08x}", rand::random::<u32>())));
        let removing = async {
            let lock = File::open(own.join(RUN_FILE))?;
            if lock.try_lock().is_err() {
                return Ok(());
            }
            if !is_over(RunId(io::read_to_string(&lock)?)).await {
                return Ok(());
            }
            // A crash in the middle must not leave a part of a copy under its own name.
            fs::rename(&own, &trash)?;
            blocking(move || fs::remove_dir_all(trash)).await
        };
        warn_unless_gone(&own, removing.await);
    }

    /// Removes the copies of every run that is finished or gone, such as one that another server has taken over.
    pub async fn sweep(&self, store: &dyn Store) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if name.starts_with('.') {
                warn_unless_gone(&entry.path(), blocking(move || fs::remove_dir_all(path)).await);
            } else {
                self.remove_if_finished(store, &name).await;
            }
        }
    }
}

fn warn_unless_gone(folder: &Path, removed: io::Result<()>) {
    if let Err(error) = removed
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}
