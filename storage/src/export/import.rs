//! Fills a store from an export.
//!
//! The whole export is verified first. Then the import writes a marker cell, stores all runs as finished, and
//! stores the cells. Only then does it reopen the unfinished runs and remove the marker, so no engine drives
//! a run in a half-filled store.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Seek};

use futures_util::future::try_join_all;

use super::format::Line;
use super::reader::ExportReader;
use super::{Error, ExportCounts};
use crate::{
    Bytes, CellWrite, Commit, Contents, Error as StoreError, Lease, Message, RunId, RunInfo, Store, Until,
};

/// The cell that exists while an import is under way or was interrupted. No run may be created or driven then.
pub const IMPORTING: &str = "import/unfinished";
/// The cell with the checksum of the export that the store was filled from.
const IMPORTED: &str = "import/done";

/// A commit that has reached this size takes no more records or cells.
const COMMIT_BYTES: usize = 256 << 10;
/// How many small writes are sent together.
const CONCURRENT_WRITES: usize = 256;

/// The result of an import.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Imported {
    /// The export was imported, and had these contents.
    Now(ExportCounts),
    /// The same export was imported earlier, so the store was not changed.
    Before(ExportCounts),
}

pub(super) fn is_import_cell(key: &str) -> bool {
    [IMPORTING, IMPORTED].contains(&key)
}

pub(super) fn partial() -> StoreError {
    StoreError::Unusable("an import into this store has not finished; if it was interrupted, run `rollbook store import` again".into())
}

/// Fails if the store holds only a part of an import.
pub async fn refuse_partial(store: &dyn Store) -> Result<(), StoreError> {
    store.cell(IMPORTING).await?.map_or(Ok(()), |_| Err(partial()))
}

/// Fills an empty store, or one whose import was interrupted. The export is read twice.
///
/// The message `warning` is put in the inbox of each unfinished run, before anything can drive the run.
pub async fn import(
    store: &dyn Store,
    from: &mut (impl BufRead + Seek + Send),
    warning: Option<Bytes>,
) -> Result<Imported, Error> {
    let start = from.stream_position()?;
    let mut reader = ExportReader::new(from)?;
    let checksum = loop {
        if let Line::End { sha256 } = reader.next()? {
            break Bytes::from(sha256);
        }
    };
    let (ids, counts) = (reader.ids, reader.counts);
    if store.cell(IMPORTED).await?.is_some_and(|cell| cell.value == checksum) {
        return Ok(Imported::Before(counts));
    }
    from.seek(std::io::SeekFrom::Start(start))?;
    Box::pin(Import::begin(store, &ids).await?.fill(ExportReader::new(from)?, warning)).await?;
    Ok(Imported::Now(counts))
}

fn write(key: &str, expect: Option<u64>, value: Option<Bytes>) -> CellWrite {
    CellWrite { key: key.to_owned(), expect, value }
}

struct Import<'a> {
    store: &'a dyn Store,
    /// The version of the marker cell, which a competing import would change.
    marker: u64,
    /// The runs that an interrupted import has left, each with the ids of its inbox messages.
    left: HashMap<RunId, (RunInfo, Vec<u64>)>,
    old_cells: Vec<String>,
    /// Leases on runs that are complete.
    done: Vec<Lease>,
    /// The commits that reopen the unfinished runs.
    reopenings: Vec<(Lease, Commit)>,
}

impl<'a> Import<'a> {
    async fn begin(store: &'a dyn Store, ids: &HashSet<RunId>) -> Result<Self, Error> {
        let earlier = store.cell(IMPORTING).await?.map(|cell| cell.version);
        let check_importable = |Contents { runs, pruned, cells }: &Contents| {
            let mut held = runs.iter().map(|(run, _)| &run.id).chain(pruned);
            match held.find(|id| earlier.is_none() || !ids.contains(id)) {
                Some(id) if earlier.is_some() => Err(another_export(id)),
                None if earlier.is_some() || cells.iter().all(|cell| is_import_cell(&cell.key)) => Ok(()),
                _ => Err(Error::Occupied(
                    "the store is not empty, and an import neither merges nor replaces; name a new store with --store".into(),
                )),
            }
        };
        check_importable(&store.contents().await?)?;
        store.write_cells(vec![write(IMPORTING, earlier.or(Some(0)), Some(Bytes::new()))]).await?;
        let contents = store.contents().await?;
        if let Err(refusal) = check_importable(&contents) {
            // Another process created a run just before the marker was written.
            if earlier.is_none() {
                store.write_cells(vec![write(IMPORTING, None, None)]).await?;
            }
            return Err(refusal);
        }
        let (markers, cells): (Vec<_>, _) =
            contents.cells.into_iter().partition(|cell| cell.key == IMPORTING);
        let ids_of = |inbox: Vec<Message>| inbox.iter().map(|message| message.id).collect();
        let left = contents.runs.into_iter().map(|(run, inbox)| (run.id.clone(), (run, ids_of(inbox))));
        Ok(Import {
            store,
            marker: markers.first().map_or(u64::MAX, |marker| marker.version),
            left: left.collect(),
            old_cells: cells.into_iter().map(|cell| cell.key).collect(),
            done: Vec::new(),
            reopenings: Vec::new(),
        })
    }

    async fn fill(mut self, mut reader: ExportReader<'_>, warning: Option<Bytes>) -> Result<(), Error> {
        let mut cells: Vec<_> = self.old_cells.iter().map(|key| write(key, None, None)).collect();
        let (mut pruned, mut bytes) = (Vec::new(), 0);
        let mut current = RunId(String::new());
        let checksum = loop {
            match reader.next()? {
                Line::Run { id, name, head, trimmed, finished, summary } => {
                    let last = Commit { after: head, summary, finished, ..Commit::default() };
                    self.run(&id, &name, trimmed, last, &mut reader).await?;
                    current = id;
                }
                Line::Message { data } => drop(self.store.send(&current, data).await?),
                Line::Pruned { id } => pruned.push(id),
                Line::Cell { key, data } if !is_import_cell(&key) => {
                    bytes += key.len() + data.len();
                    cells.push(write(&key, None, Some(data)));
                }
                Line::Cell { .. } | Line::Record { .. } => {}
                Line::End { sha256 } => break sha256,
            }
            if bytes >= COMMIT_BYTES {
                self.store.write_cells(std::mem::take(&mut cells)).await?;
                bytes = 0;
            }
            if self.done.len() >= CONCURRENT_WRITES {
                self.release().await?;
            }
        };
        self.store.write_cells(cells).await?;
        self.create_pruned(&pruned).await?;

        let store = self.store;
        for chunk in self.reopenings.chunks(CONCURRENT_WRITES) {
            if let Some(warning) = &warning {
                let sends: Vec<_> =
                    chunk.iter().map(|(lease, _)| store.send(&lease.run, warning.clone())).collect();
                try_join_all(sends).await?;
            }
            let appends: Vec<_> =
                chunk.iter().map(|(lease, commit)| store.append(lease, commit.clone())).collect();
            try_join_all(appends).await?;
        }
        let done = write(IMPORTED, None, Some(checksum.into_bytes().into()));
        store.write_cells(vec![write(IMPORTING, Some(self.marker), None), done]).await?;
        self.done.extend(self.reopenings.drain(..).map(|(lease, _)| lease));
        self.release().await
    }

    /// Reads and stores a run's records. `last` has the run's final head, summary and finished flag.
    async fn run(
        &mut self,
        id: &RunId,
        name: &str,
        trimmed: u64,
        last: Commit,
        reader: &mut ExportReader<'_>,
    ) -> Result<(), Error> {
        let mut next = || match reader.next()? {
            Line::Record { data, .. } => Ok(data),
            _ => Err(another_export(id)),
        };
        let (mut lease, mut after, mut answered) = (None, trimmed, Vec::new());
        if let Some((left, inbox)) = self.left.remove(id) {
            if left.name != name || left.head > last.after || left.head > 0 && left.trimmed != trimmed {
                return Err(another_export(id));
            }
            lease = Some(self.acquire(id).await?);
            answered = inbox;
            while let page @ [_, ..] = &self.store.read(id, after).await?[..] {
                for record in page {
                    after += 1;
                    if after > last.after || *record != next()? {
                        return Err(another_export(id));
                    }
                }
            }
        }
        if trimmed > 0 {
            if lease.is_none() {
                let empty = Commit { after: 0, finished: true, ..last.clone() };
                lease = Some(self.store.create(id, name, empty).await?);
            }
            self.store.trim(id, trimmed).await?;
        }
        let lease = loop {
            let (mut records, mut bytes) = (Vec::new(), 0);
            while after + (records.len() as u64) < last.after && bytes < COMMIT_BYTES {
                let record = next()?;
                bytes += record.len() + 1;
                records.push(record);
            }
            let (head, answered) = (after + records.len() as u64, std::mem::take(&mut answered));
            let commit = Commit { after, records, answered, finished: true, ..last.clone() };
            let held = match lease {
                Some(lease) => self.store.append(&lease, commit).await.map(|()| lease)?,
                None => self.store.create(id, name, commit).await?,
            };
            if head == last.after {
                break held;
            }
            lease = Some(held);
            after = head;
        };
        if last.finished {
            self.done.push(lease)
        } else {
            self.reopenings.push((lease, last))
        }
        Ok(())
    }

    /// Stores these ids as pruned runs, so that they cannot be used again.
    async fn create_pruned(&mut self, ids: &[RunId]) -> Result<(), Error> {
        let (store, ended) = (self.store, |after| Commit { after, finished: true, ..Commit::default() });
        let (left, fresh): (Vec<_>, Vec<_>) = ids.iter().partition(|id| self.left.contains_key(id));
        for id in left {
            let lease = self.acquire(id).await?;
            store.append(&lease, ended(store.info(id).await?.head)).await?;
            self.done.push(lease);
        }
        for chunk in fresh.chunks(CONCURRENT_WRITES) {
            let creations: Vec<_> = chunk.iter().map(|id| store.create(id, "", ended(0))).collect();
            for created in futures_util::future::join_all(creations).await {
                match created {
                    Err(StoreError::Exists(_)) => {}
                    created => self.done.push(created?),
                }
            }
        }
        self.release().await?;
        if !ids.is_empty() {
            store.prune(ids).await?;
        }
        Ok(())
    }

    /// Leases a run, first waiting for the lease of a killed import to expire.
    async fn acquire(&self, run: &RunId) -> Result<Lease, StoreError> {
        loop {
            match self.store.acquire(run).await {
                Err(StoreError::Driven { driver, .. }) => {
                    tracing::warn!("waiting for the earlier import, by {driver}, to lose its lease");
                    let released = Until::RunMoves { run: run.clone(), head: u64::MAX, driven: true };
                    self.store.wait(released).await?;
                }
                result => return result,
            }
        }
    }

    async fn release(&mut self) -> Result<(), Error> {
        for chunk in std::mem::take(&mut self.done).chunks(CONCURRENT_WRITES) {
            let releases: Vec<_> = chunk.iter().map(|lease| self.store.release(lease)).collect();
            try_join_all(releases).await?;
        }
        Ok(())
    }
}

fn another_export(run: &RunId) -> Error {
    Error::Occupied(format!(
        "an interrupted import left run {run} in the store, and this export does not match it; \
         import the same export again, or a later one of the same store"
    ))
}
