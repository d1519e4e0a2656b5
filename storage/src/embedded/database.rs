//! The sled database that stores the index. Every value that is read from it is verified with a checksum.
//!
//! Damage can also make sled return an old value for one key beside new values for others. So each write also
//! stores the checksums of all current bundles, and a bundle that is not in that list counts as damage.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use super::bundle::{self, Bundle, END};
use super::files;
use super::limits::{
    BUNDLE_BYTES, LARGE_ROW_BYTES, RETRIES, RETRY_PAUSE, SLED_CACHE_BYTES, SLED_CLOSE_TRIES,
    SLED_REOPEN_BYTES,
};
use super::state_error::{Result, StateError, catch_sled_panic};
use crate::Error;

/// The key under which the current bundles' checksums are stored. It sorts after every bundle's key.
const SUMS: &[u8] = &[0xff, 0xff];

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

/// Changes to the bundles.
#[derive(Default)]
struct Repacked {
    bundles: Vec<(Vec<u8>, Vec<u8>)>,
    /// The keys of the bundles that were merged into a neighbour.
    merged: Vec<Vec<u8>>,
    /// The checksums of the bundles that are no longer current.
    replaced: Vec<u32>,
}

/// One thread may write while others read.
pub struct Database {
    path: PathBuf,
    /// `None` after a failed reopen.
    trees: RwLock<Option<Trees>>,
    /// The sorted checksums of the current bundles. During a write, the list has both the old and the new
    /// ones.
    sums: RwLock<Vec<u32>>,
    bytes_since_open: AtomicUsize,
    failed: AtomicBool,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            files::remove(path)?;
            files::create_folder(path)?;
        }
        let database = Self {
            path: path.to_owned(),
            trees: RwLock::new(Some(catch_sled_panic(path, || open_trees(path))?)),
            sums: RwLock::default(),
            bytes_since_open: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
        };
        match database.with(|trees| Ok((trees.bundles.get(SUMS)?, trees.bundles.first()?)))? {
            (None, None) => {
                _ = database.store(Repacked { bundles: Bundle::empty().encode(), ..Repacked::default() })?
            }
            (stored, _) => {
                let sums = stored.as_deref().and_then(|stored| bundle::verified(SUMS, stored));
                let sums = sums.ok_or_else(|| StateError::damaged("its list of checksums is missing"))?;
                database.trust(sums.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect());
            }
        }
        Ok(database)
    }

    /// The bundle whose range includes `key`, and its checksum.
    pub fn bundle(&self, key: &[u8]) -> Result<(Bundle, u32)> {
        self.bundle_with(key, |_| true)
    }

    pub fn row(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.bundle_with(key, |other| other == key)?.0.rows.remove(key))
    }

    fn bundle_with(&self, key: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Result<(Bundle, u32)> {
        let sums = self.sums.read().unwrap_or_else(PoisonError::into_inner);
        self.with(|trees| trees.bundles.get_gt(key))?
            .and_then(|(end, value)| Some((Bundle::decode(&end, &value, wanted)?, bundle::sum(&value))))
            .filter(|(bundle, sum)| {
                *bundle.start <= *key && *key < *bundle.end && sums.binary_search(sum).is_ok()
            })
            .ok_or_else(|| StateError::damaged("rows are missing, stale or fail their checksum"))
    }

    pub fn snapshot(&self, run: &str) -> Result<Option<Vec<u8>>> {
        let stored = self.with(|trees| trees.snapshots.get(run))?;
        Ok(stored.and_then(|stored| bundle::verified(run.as_bytes(), &stored).map(<[u8]>::to_vec)))
    }

    /// Writes a layer's rows atomically, and then its snapshots. In that order, no snapshot is ever ahead of
    /// the rows.
    pub fn write(&self, layer: &Layer) -> Result<()> {
        let mut bytes = self.store(self.repack(&layer.rows)?)?;
        self.with(|trees| {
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

    /// Stores the bundles atomically, and returns the number of bytes written.
    fn store(&self, Repacked { bundles, merged, replaced }: Repacked) -> Result<usize> {
        let mut sums = self.sums.read().unwrap_or_else(PoisonError::into_inner).clone();
        sums.extend(bundles.iter().map(|(_, value)| bundle::sum(value)));
        sums.sort_unstable();
        self.trust(sums.clone());
        for sum in replaced {
            let _ = sums.binary_search(&sum).map(|at| sums.remove(at));
        }
        let listed: Vec<u8> = sums.iter().flat_map(|sum| sum.to_le_bytes()).collect();
        let (mut batch, mut bytes) = (sled::Batch::default(), 0);
        merged.into_iter().for_each(|key| batch.remove(key));
        for (key, value) in bundles.into_iter().chain([(SUMS.to_vec(), bundle::checksummed(SUMS, &listed))]) {
            bytes += value.len();
            batch.insert(key, value);
        }
        self.with(|trees| trees.bundles.apply_batch(batch))?;
        self.trust(sums);
        Ok(bytes)
    }

    fn trust(&self, sums: Vec<u32>) {
        *self.sums.write().unwrap_or_else(PoisonError::into_inner) = sums;
    }

    fn repack(&self, rows: &Rows) -> Result<Repacked> {
        let mut repacked = Repacked::default();
        let mut changes = rows.iter().peekable();
        while let Some((key, _)) = changes.peek() {
            let (mut bundle, sum) = self.bundle(key)?;
            repacked.replaced.push(sum);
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
                // A small bundle is merged with the next one, so that a scan never has to read many empty
                // bundles.
                let (mut next, sum) = self.bundle(&bundle.end)?;
                if next.bytes() > LARGE_ROW_BYTES && !bundle.rows.is_empty() {
                    break;
                }
                repacked.replaced.push(sum);
                repacked.merged.push(std::mem::replace(&mut bundle.end, next.end));
                bundle.rows.append(&mut next.rows);
            }
            repacked.bundles.extend(bundle.encode());
        }
        Ok(repacked)
    }

    /// Reopens sled to keep the next open fast. sled saves its page table only when it opens, and the next
    /// open reads everything that was written since.
    fn reopen(&self) -> Result<()> {
        let mut trees = self.trees.write().unwrap_or_else(PoisonError::into_inner);
        self.bytes_since_open.store(0, Relaxed);
        *trees = Some(catch_sled_panic(&self.path, || {
            drop(trees.take());
            open_trees(&self.path)
        })?);
        Ok(())
    }

    fn with<T>(&self, work: impl FnOnce(&Trees) -> sled::Result<T>) -> Result<T> {
        let trees = self.trees.read().unwrap_or_else(PoisonError::into_inner);
        let trees = trees.as_ref().ok_or_else(|| StateError::damaged("it could not be reopened"))?;
        catch_sled_panic(&self.path, || work(trees)).inspect_err(|_| self.failed.store(true, Relaxed))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let trees = self.trees.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        if *self.failed.get_mut() {
            // Closing would wait for ever on a write that the failure cut short.
            std::mem::forget(trees);
        } else {
            // Errors are ignored, because the next open detects and repairs any damage.
            let _ = catch_sled_panic(&self.path, || {
                drop(trees);
                Ok(())
            });
        }
    }
}

/// Removes a database that nothing uses any more.
pub fn discard(path: &Path) -> Result<(), Error> {
    // A database that failed was never closed, so its file would keep its disk space until this process
    // exits.
    let _ = files::private().truncate(true).open(path.join("db"));
    files::remove(path)
}

/// Waits briefly until sled's threads have released the lock of a database that was closed.
pub fn await_unlocked(path: &Path) {
    let Ok(file) = std::fs::File::open(path.join("db")) else { return };
    for _ in 0..SLED_CLOSE_TRIES {
        if file.try_lock().is_ok() {
            let _ = file.unlock();
            return;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

fn open_trees(path: &Path) -> sled::Result<Trees> {
    let mut tries = 0;
    let bundles = loop {
        // The background flusher is off, because a panic on its thread would make closing hang.
        match sled::Config::new().path(path).cache_capacity(SLED_CACHE_BYTES).flush_every_ms(None).open() {
            // sled's own lock can be held for a moment after the previous writer has released the store's
            // lock.
            Err(sled::Error::Io(cause)) if tries < RETRIES && cause.to_string().contains("acquire lock") => {
                tries += 1;
                std::thread::sleep(RETRY_PAUSE);
            }
            opened => break opened?,
        }
    };
    Ok(Trees { snapshots: bundles.open_tree("snapshots")?, bundles })
}
