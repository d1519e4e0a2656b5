//! Keeps runs' files in the store, each once.
//!
//! | Cell | Value |
//! |---|---|
//! | `blob/HASH` | A file, or a manifest |
//! | `files/used/RUN/MANIFEST` | When the run was given that manifest |
//! | `files/version` | Nothing. It is written with each of those |
//!
//! A submission records its use first, and then writes the files that the store lacks. A prune removes files only if
//! `files/version` is still what it was before the prune read the uses. So no prune takes a file from under a submission.

use std::sync::{Mutex, Weak};

use chrono::{TimeDelta, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use rollbook_engine::{Time, runtime};
use rollbook_storage::{
    Error as StoreError, RunId, Store,
    internal::{BLOBS, Cell, CellWrite},
};
use rollbook_workflows::{
    definition::{Contents, FileHash, Manifest, StoredFiles, hash},
    kinds::sync::{SYNC_NOTES, files_of_syncs},
};

use crate::prelude::*;

const USES: &str = "files/used/";
const VERSION: &str = "files/version";

/// Calls to the store that are made at the same time, for the files of one manifest.
const PARALLEL_CALLS: usize = 16;
/// Small files are written together, up to about this size. Reading one of them reads them all.
const WRITE_BYTES: usize = 64 << 10;
/// How long the files of a run that does not exist are kept, since its submission may still be under way.
const SUBMISSION_TIME: TimeDelta = TimeDelta::hours(1);

/// Why files could not be read or stored.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The store refused or failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A file is missing, or is not what its hash says.
    #[error("{0}")]
    Lost(String),
}

impl From<String> for FileError {
    fn from(cause: String) -> Self {
        Self::Lost(cause)
    }
}

/// The files in one store.
pub struct FileStore {
    store: Arc<dyn Store>,
    /// Held while files are stored, so that submissions with the same new files do not each write them.
    storing: tokio::sync::Mutex<()>,
    /// The files that this process's runs send to hosts, by manifest. Runs with the same files share the memory.
    sent: Mutex<HashMap<FileHash, Weak<Contents>>>,
}

fn blob_key(hash: &str) -> String {
    format!("{BLOBS}{hash}")
}

fn put(key: String, value: &[u8]) -> CellWrite {
    CellWrite { key, expect: None, value: Some(value.to_vec().into()) }
}

fn removal(key: String) -> CellWrite {
    CellWrite { key, expect: None, value: None }
}

impl FileStore {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, storing: tokio::sync::Mutex::default(), sent: Mutex::default() }
    }

    /// Records that a run uses these files, and stores those that are new. Call it before the run is given them.
    pub async fn keep(&self, run: &str, files: &StoredFiles) -> Result<(), FileError> {
        let _storing = self.storing.lock().await;
        let listing = self.file(files, &files.manifest).await?;
        loop {
            let version = self.store.cell(VERSION).await?.map_or(0, |cell| cell.version);
            let mut writes = vec![
                put(format!("{USES}{run}/{}", files.manifest), Utc::now().to_rfc3339().as_bytes()),
                CellWrite { expect: Some(version), ..put(VERSION.into(), b"") },
            ];
            // A prune can only spare the files of a manifest that it can read, so that is stored with its use.
            if !self.has(&files.manifest).await? {
                writes.push(put(blob_key(&files.manifest), &listing));
            }
            match self.store.write_cells(writes).await {
                Err(StoreError::Conflict(_)) => {}
                written => break written?,
            }
        }
        let hashes = Vec::from_iter(Manifest::parse(&listing)?.hashes().into_iter().cloned());
        let check = async |hash: FileHash| Ok::<_, StoreError>((!self.has(&hash).await?).then_some(hash));
        let missing: Vec<_> = stream::iter(hashes).map(check).buffered(PARALLEL_CALLS).try_collect().await?;
        let (mut writes, mut bytes) = (Vec::new(), 0);
        for hash in missing.into_iter().flatten() {
            let file = self.file(files, &hash).await?;
            if bytes + file.len() > WRITE_BYTES && !writes.is_empty() {
                self.store.write_cells(std::mem::take(&mut writes)).await?;
                bytes = 0;
            }
            bytes += file.len();
            writes.push(put(blob_key(&hash), &file));
        }
        if !writes.is_empty() {
            self.store.write_cells(writes).await?;
        }
        Ok(())
    }

    async fn has(&self, hash: &str) -> Result<bool, StoreError> {
        Ok(!self.store.cells(&blob_key(hash)).await?.is_empty())
    }

    /// One file: from the definition if this process has just read that, and otherwise from the store.
    async fn file(&self, files: &StoredFiles, wanted: &str) -> Result<Arc<[u8]>, FileError> {
        if let Some(contents) = &files.contents {
            return Ok(contents.get(wanted)?.clone());
        }
        match self.store.cell(&blob_key(wanted)).await? {
            Some(Cell { value, .. }) if hash(&value) == wanted => Ok(value.into_vec().into()),
            Some(_) => Err(format!("the run's file {wanted} is damaged in the store").into()),
            None => Err(format!(
                "the store has lost the run's file {wanted}; submitting the same files puts it back"
            )
            .into()),
        }
    }

    pub(crate) async fn manifest(&self, files: &StoredFiles) -> Result<Manifest, FileError> {
        Ok(Manifest::parse(&self.file(files, &files.manifest).await?)?)
    }

    pub(crate) async fn read(
        &self,
        files: &StoredFiles,
        hashes: BTreeSet<FileHash>,
    ) -> Result<Contents, FileError> {
        let read = async |hash: FileHash| self.file(files, &hash).await;
        let all: Vec<_> = stream::iter(hashes).map(read).buffered(PARALLEL_CALLS).try_collect().await?;
        let mut contents = Contents::default();
        all.into_iter().for_each(|file| _ = contents.add(file));
        Ok(contents)
    }

    /// The files that `copy` and `script` steps send to hosts.
    pub async fn sent(&self, files: &StoredFiles) -> Result<Arc<Contents>, FileError> {
        if let Some(contents) = lock(&self.sent).get(&files.manifest).and_then(Weak::upgrade) {
            return Ok(contents);
        }
        let contents = Arc::new(self.read(files, self.manifest(files).await?.sent).await?);
        let mut shared = lock(&self.sent);
        shared.retain(|_, contents| contents.strong_count() > 0);
        let first = shared.entry(files.manifest.clone()).or_insert_with(|| Arc::downgrade(&contents));
        Ok(first.upgrade().unwrap_or(contents))
    }

    /// Reads each of these files from the store, to see that it is whole.
    pub async fn verify(&self, files: &StoredFiles) -> Result<(), FileError> {
        let hashes = self.manifest(files).await?.hashes().into_iter().cloned().collect();
        self.read(files, hashes).await.map(drop)
    }

    /// Removes the files that no run and no sync uses. If a run is submitted meanwhile, it starts over, a few times.
    pub async fn prune(&self) -> Result<(), FileError> {
        const TRIES: usize = 10;
        for _ in 0..TRIES {
            let Some(version) = self.store.cell(VERSION).await? else { return Ok(()) };
            let mut removals = self.unused().await?;
            if removals.is_empty() {
                return Ok(());
            }
            removals.push(CellWrite { expect: Some(version.version), ..put(VERSION.into(), b"") });
            match self.store.write_cells(removals).await {
                Err(StoreError::Conflict(_)) => {}
                written => return Ok(written.and(self.store.prune(&[]).await).map(drop)?),
            }
        }
        Ok(())
    }

    /// The writes that remove the uses of runs which are gone, and the files that are then left over.
    async fn unused(&self) -> Result<Vec<CellWrite>, FileError> {
        let notes = runtime::notes(&*self.store, SYNC_NOTES).await?;
        let mut manifests = BTreeSet::from_iter(files_of_syncs(&notes).map(|files| files.manifest));
        let mut removals = Vec::new();
        for Cell { key, value, .. } in self.store.cells(USES).await? {
            let (run, manifest) = key[USES.len()..].rsplit_once('/').unwrap_or_default();
            let since = String::from_utf8_lossy(&value).parse::<Time>().unwrap_or_default();
            match self.store.info(&RunId(run.to_owned())).await {
                Err(StoreError::Pruned(_)) => removals.push(removal(key)),
                Err(StoreError::NoRun(_)) if Utc::now() - since > SUBMISSION_TIME => {
                    removals.push(removal(key))
                }
                Ok(_) | Err(StoreError::NoRun(_)) => _ = manifests.insert(manifest.to_owned()),
                Err(error) => return Err(error.into()),
            }
        }
        let mut used = HashSet::new();
        for manifest in manifests {
            // After a salvage a manifest may be missing. Its files are then of no use to anybody.
            if let Some(listing) = self.store.cell(&blob_key(&manifest)).await? {
                used.extend(Manifest::parse(&listing.value)?.hashes().into_iter().map(|hash| blob_key(hash)));
                used.insert(listing.key);
            }
        }
        let blobs = self.store.cells(BLOBS).await?.into_iter().map(|cell| cell.key);
        removals.extend(blobs.filter(|key| !used.contains(key)).map(removal));
        Ok(removals)
    }
}
