//! The index: an ordered map of rows. Recent changes are in memory, and a background thread writes them to
//! the database.

use std::ops::Bound::{Excluded, Included};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bundle::{Bundle, END};
use super::codec;
use super::database::{self, Database, Layer, Rows};
use super::limits::OVERLAY_BYTES;
use super::state_error::{Result, StateError};
use crate::{Error, Snapshot};

pub fn path(dir: &Path) -> PathBuf {
    dir.join("index")
}

/// The default index is empty and in memory.
#[derive(Default)]
pub struct Index {
    /// If this is `None`, all rows stay in memory.
    database: Option<Arc<Database>>,
    /// Changes of a commit that is not on disk yet.
    staged: Rows,
    fresh: Layer,
    fresh_bytes: usize,
    /// The layer that was last flushed to the database. It is kept afterwards, so that busy runs never wait
    /// for sled.
    flushed: Arc<Layer>,
    flusher: Option<JoinHandle<Result<()>>>,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        let mut index = Self::default();
        index.database = Some(Arc::new(Database::open(path)?));
        Ok(index)
    }

    pub fn is_in_memory(&self) -> bool {
        self.database.is_none()
    }

    /// Writes an in-memory index to `path`, replacing what is there. If that fails, the index stays in
    /// memory.
    pub fn move_to(&mut self, path: &Path) -> Result<()> {
        database::discard(path)?;
        let written =
            Database::open(path).and_then(|database| database.write(&self.fresh).map(|()| database));
        self.database = Some(Arc::new(written.inspect_err(|_| _ = database::discard(path))?));
        self.fresh = Layer::default();
        self.fresh_bytes = 0;
        Ok(())
    }

    /// Copies all rows into an in-memory index.
    pub fn to_memory(&self) -> Result<Self> {
        let (mut index, mut from) = (Self::default(), Vec::new());
        while from != END {
            let bundle = self.bundle(&from)?;
            index.fresh.rows.extend(bundle.rows.into_iter().map(|(key, value)| (key, Some(value))));
            from = bundle.end;
        }
        self.layers().into_iter().for_each(|rows| index.fresh.rows.extend(rows.clone()));
        Ok(index)
    }

    /// The committed rows of an in-memory index, in key order.
    pub fn rows(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fresh.rows.iter().filter_map(|(key, value)| Some((&key[..], value.as_deref()?)))
    }

    fn bundle(&self, key: &[u8]) -> Result<Bundle> {
        self.database.as_ref().map_or_else(|| Ok(Bundle::empty()), |database| Ok(database.bundle(key)?.0))
    }

    /// The layers of changes in memory, oldest first.
    fn layers(&self) -> [&Rows; 3] {
        [&self.flushed.rows, &self.fresh.rows, &self.staged]
    }

    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        match (self.layers().iter().rev().find_map(|rows| rows.get(key)), &self.database) {
            (Some(change), _) => change.as_deref().map(decode).transpose(),
            (None, Some(database)) => database.row(key)?.as_deref().map(decode).transpose(),
            (None, None) => Ok(None),
        }
    }

    /// The first `limit` rows from the key `from` on, as far as their keys start with `prefix`.
    pub fn scan<T: DeserializeOwned>(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<T>> {
        let (mut found, mut from) = (Vec::new(), from.to_vec());
        while found.len() < limit && from != END && from.starts_with(prefix) {
            let bundle = self.bundle(&from)?;
            let range = (Included(&from), Excluded(&bundle.end));
            let mut rows: std::collections::BTreeMap<_, _> =
                bundle.rows.range::<Vec<u8>, _>(range).map(|(key, value)| (key, Some(value))).collect();
            for layer in self.layers() {
                let changes = layer.range::<Vec<u8>, _>(range).take_while(|(key, _)| key.starts_with(prefix));
                rows.extend(changes.map(|(key, value)| (key, value.as_ref())));
            }
            let values =
                rows.into_iter().take_while(|(key, _)| key.starts_with(prefix)).filter_map(|row| row.1);
            for value in values.take(limit - found.len()) {
                found.push(decode(value)?);
            }
            from = bundle.end;
        }
        Ok(found)
    }

    pub fn put(&mut self, key: Vec<u8>, value: &impl Serialize) {
        self.staged.insert(key, Some(codec::encode_tersely(value)));
    }

    pub fn remove(&mut self, key: Vec<u8>) {
        self.staged.insert(key, None);
    }

    /// Commits the changes that were staged since the last `keep` or `discard`.
    pub fn keep(&mut self) {
        for (key, value) in std::mem::take(&mut self.staged) {
            self.fresh_bytes += key.len() + value.as_ref().map_or(0, Vec::len);
            self.fresh.rows.insert(key, value);
        }
    }

    pub fn discard(&mut self) {
        self.staged.clear();
    }

    pub fn snapshot(&self, run: &str) -> Result<Option<Snapshot>> {
        let decode = |bytes: &[u8]| codec::decode(bytes).ok().map(|(seq, state)| Snapshot { seq, state });
        match (self.fresh.snapshots.get(run).or_else(|| self.flushed.snapshots.get(run)), &self.database) {
            (None, Some(database)) => Ok(database.snapshot(run)?.and_then(|bytes| decode(&bytes))),
            (recent, _) => Ok(recent.and_then(|bytes| decode(bytes))),
        }
    }

    pub fn save_snapshot(&mut self, run: &str, snapshot: &Snapshot) {
        let bytes = codec::encode(&(snapshot.seq, &snapshot.state));
        self.fresh_bytes += bytes.len();
        self.fresh.snapshots.insert(run.to_owned(), bytes);
    }

    pub fn has_changes(&self) -> bool {
        self.fresh_bytes > 0
    }

    /// Whether the changes must be flushed now, even if that means waiting for the database.
    pub fn is_full(&self) -> bool {
        self.fresh_bytes >= OVERLAY_BYTES
    }

    pub fn is_flushing(&self) -> bool {
        self.flusher.as_ref().is_some_and(|flusher| !flusher.is_finished())
    }

    /// Waits for the previous flush to end, and then starts writing the committed changes to the database.
    pub fn start_flush(&mut self) -> Result<()> {
        let Some(database) = self.database.clone() else { return Ok(()) };
        self.finish_flush()?;
        self.flushed = Arc::new(std::mem::take(&mut self.fresh));
        self.fresh_bytes = 0;
        let layer = self.flushed.clone();
        let flusher = thread::Builder::new().name("store-index".into()).spawn(move || database.write(&layer));
        let no_thread =
            |cause| Error::Unusable(format!("cannot start a thread for the store's index: {cause}"));
        self.flusher = Some(flusher.map_err(no_thread)?);
        Ok(())
    }

    pub fn finish_flush(&mut self) -> Result<()> {
        let Some(flusher) = self.flusher.take() else { return Ok(()) };
        flusher.join().unwrap_or_else(|_| Err(StateError::damaged("a write was cut short")))
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // The database must be closed before its folder is opened again or removed.
        let _ = self.finish_flush();
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(StateError::damaged)
}
