//! The sled database under the index. Nothing that comes out of it is believed without a checksum.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use super::bundle::{self, Bundle, END};
use super::disk;
use super::fault::{Fault, contain};
use super::limits::{BUNDLE_BYTES, RETRIES, RETRY_PAUSE, SLED_CACHE_BYTES, SLED_REOPEN_BYTES};

/// Changed rows by key, where `None` is a removal.
pub type Rows = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Changes that sled may not have yet.
#[derive(Default)]
pub struct Layer {
    pub rows: Rows,
    pub snapshots: BTreeMap<String, Vec<u8>>,
}

struct Trees {
    bundles: sled::Db,
    snapshots: sled::Tree,
}

/// One thread may write while others read.
pub struct Database {
    path: PathBuf,
    /// `None` after a failed reopen.
    trees: RwLock<Option<Trees>>,
    bytes_since_open: AtomicUsize,
    failed: AtomicBool,
}

impl Database {
    pub fn open(path: &Path) -> Result<Database, Fault> {
        if !path.is_dir() {
            disk::remove(path)?;
            disk::create_folder(path)?;
        }
        let database = Database {
            path: path.to_owned(),
            trees: RwLock::new(Some(contain(path, || open_trees(path))?)),
            bytes_since_open: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
        };
        database.with(|trees| {
            if trees.bundles.first()?.is_none() {
                for (key, value) in
                    (Bundle { start: vec![], end: END.to_vec(), rows: BTreeMap::new() }).encode()
                {
                    trees.bundles.insert(key, value)?;
                }
            }
            Ok(())
        })?;
        Ok(database)
    }

    /// The bundle whose range includes `key`.
    pub fn bundle(&self, key: &[u8]) -> Result<Bundle, Fault> {
        self.with(|trees| trees.bundles.get_gt(key))?
            .and_then(|(end, value)| Bundle::decode(&end, &value))
            .filter(|bundle| *bundle.start <= *key && *key < *bundle.end)
            .ok_or_else(|| Fault::damaged("rows are missing or fail their checksum"))
    }

    pub fn snapshot(&self, run: &str) -> Result<Option<Vec<u8>>, Fault> {
        let stored = self.with(|trees| trees.snapshots.get(run))?;
        Ok(stored.and_then(|stored| bundle::verified(run.as_bytes(), &stored).map(<[u8]>::to_vec)))
    }

    /// Writes a layer's rows, all or none, and then its snapshots, which so are never ahead of the rows.
    pub fn write(&self, layer: &Layer) -> Result<(), Fault> {
        let (batch, mut bytes) = self.repack(&layer.rows)?;
        self.with(|trees| {
            trees.bundles.apply_batch(batch)?;
            for (run, snapshot) in &layer.snapshots {
                trees.snapshots.insert(run, bundle::checksummed(run.as_bytes(), snapshot))?;
                bytes += snapshot.len();
            }
            trees.bundles.flush()
        })?;
        if self.bytes_since_open.fetch_add(bytes, Relaxed) + bytes >= SLED_REOPEN_BYTES {
            self.reopen()?;
        }
        Ok(())
    }

    fn repack(&self, rows: &Rows) -> Result<(sled::Batch, usize), Fault> {
        let (mut batch, mut bytes) = (sled::Batch::default(), 0);
        let mut changes = rows.iter().peekable();
        while let Some((key, _)) = changes.peek() {
            let mut bundle = self.bundle(key)?;
            loop {
                while let Some((key, value)) = changes.next_if(|(key, _)| **key < bundle.end) {
                    match value {
                        Some(value) => bundle.rows.insert(key.clone(), value.clone()),
                        None => bundle.rows.remove(key),
                    };
                }
                if bundle.end == END || bundle.bytes() >= BUNDLE_BYTES / 4 {
                    break;
                }
                // Joined to its neighbour, so that a scan never wades through emptied bundles.
                let mut next = self.bundle(&bundle.end)?;
                batch.remove(std::mem::replace(&mut bundle.end, next.end));
                bundle.rows.append(&mut next.rows);
            }
            for (key, value) in bundle.encode() {
                bytes += value.len();
                batch.insert(key, value);
            }
        }
        Ok((batch, bytes))
    }

    /// sled saves its page table only when it opens, and the next open reads all that was written since.
    fn reopen(&self) -> Result<(), Fault> {
        let mut trees = self.trees.write().unwrap_or_else(PoisonError::into_inner);
        self.bytes_since_open.store(0, Relaxed);
        *trees = Some(contain(&self.path, || {
            drop(trees.take());
            open_trees(&self.path)
        })?);
        Ok(())
    }

    fn with<T>(&self, work: impl FnOnce(&Trees) -> sled::Result<T>) -> Result<T, Fault> {
        let trees = self.trees.read().unwrap_or_else(PoisonError::into_inner);
        let trees = trees.as_ref().ok_or_else(|| Fault::damaged("it could not be reopened"))?;
        contain(&self.path, || work(trees)).inspect_err(|_| self.failed.store(true, Relaxed))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let trees = self.trees.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        if *self.failed.get_mut() {
            // Closing would wait for ever on a write that the failure cut short.
            std::mem::forget(trees);
        } else {
            // Whatever goes wrong here, the next open finds and mends.
            let _ = contain(&self.path, || {
                drop(trees);
                Ok(())
            });
        }
    }
}

fn open_trees(path: &Path) -> sled::Result<Trees> {
    let mut tries = 0;
    let bundles = loop {
        // No background flusher: a panic on its thread would hang the close.
        match sled::Config::new().path(path).cache_capacity(SLED_CACHE_BYTES).flush_every_ms(None).open() {
            // sled's own lock can outlast the last holder's by a moment.
            Err(sled::Error::Io(cause)) if tries < RETRIES && cause.to_string().contains("acquire lock") => {
                tries += 1;
                std::thread::sleep(RETRY_PAUSE);
            }
            opened => break opened?,
        }
    };
    Ok(Trees { snapshots: bundles.open_tree("snapshots")?, bundles })
}
