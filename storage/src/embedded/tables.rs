//! The rows of the index, and how log entries change them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entry::{Change, HandleId, LogEntry, Origin, Owner, Receipts};
use super::frame::{Checkpoint, Extent};
use super::index::Index;
use super::limits::PAGE_BYTES;
use super::position::Position;
use super::state_error::{Result, StateError};
use crate::{Bytes, Cell, Message, Query, store::BLOBS};

/// Increase this whenever a key or a row changes shape, including [`Cell`] and [`Message`]. An index with
/// another layout is rebuilt.
const LAYOUT: u32 = 5;
const PROGRESS: &[u8] = b"!";
const LEASED: &[u8] = b"o1";
const UNLEASED: &[u8] = b"o0";

/// The current state of a run in the index.
#[derive(Default, Serialize, Deserialize)]
pub struct Head {
    pub name: String,
    pub number: u64,
    pub seq: u64,
    /// How many records have been dropped from the start of the run's history.
    pub trimmed: u64,
    /// The position of the run's last entry that has records.
    pub last: Option<Position>,
    /// The bytes that the run has added to the log since its last page boundary.
    page_bytes: u64,
    pub summary: Bytes,
    pub finished: bool,
    pub epoch: u64,
    /// The handle that took the lease and has not released it. Its process may have died.
    pub owner: Option<Owner>,
    pub last_message: u64,
}

impl Head {
    /// Whether a trim would drop anything, and leave the last record. A run without a commit may be trimmed by any
    /// number, which is how an import or a compaction begins a run in the middle.
    pub fn can_trim(&self, through: u64) -> bool {
        self.trimmed < through && (through < self.seq || self.last.is_none())
    }
}

/// Counters for the store as a whole. They are saved atomically with the rows that they describe.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    layout: u32,
    /// The last frame that the saved rows include.
    pub checkpoint: Option<Checkpoint>,
    pub last_run: u64,
    pub last_cell_version: u64,
    pub receipts: BTreeMap<HandleId, Receipts>,
    /// Whether the log still has records that were pruned or trimmed, or a blob that was removed.
    pub needs_compaction: bool,
}

/// All that is left of a pruned run.
#[derive(Serialize, Deserialize)]
pub struct Pruned {
    pub run: String,
    pub token: u64,
}

/// An unfinished run, indexed by its owner, so that the runs of a dead owner can be found without scanning
/// all runs.
#[derive(Serialize, Deserialize)]
pub struct Owned {
    owner: Option<HandleId>,
    pub number: u64,
    pub run: String,
}

pub struct Tables {
    pub index: Index,
    pub progress: Progress,
    /// The owner under which an unfinished run was most recently indexed. `Some(None)` means that the run has
    /// no owner.
    pub last_indexed_owner: Option<Option<HandleId>>,
}

impl Default for Tables {
    /// Creates empty tables in memory.
    fn default() -> Self {
        let progress = Progress { layout: LAYOUT, ..Progress::default() };
        Self { index: Index::default(), progress, last_indexed_owner: None }
    }
}

impl Tables {
    pub fn load(index: Index) -> Result<Self> {
        let progress = index.get(PROGRESS)?.unwrap_or(Progress { layout: LAYOUT, ..Progress::default() });
        if progress.layout != LAYOUT {
            return Err(StateError::Index("was written by another version of rollbook".into()));
        }
        Ok(Self { index, progress, last_indexed_owner: None })
    }

    /// Prepares the rows for saving. They must include every entry up to `checkpoint` and none after it.
    pub fn set_checkpoint(&mut self, checkpoint: Option<Checkpoint>) {
        self.progress.checkpoint = checkpoint;
        self.index.put(PROGRESS.to_vec(), &self.progress);
        self.index.keep();
    }

    /// Whether two in-memory tables have the same contents. Receipts are ignored, because those of dead
    /// handles are dropped.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let counters = |it: &Progress| (it.last_run, it.last_cell_version, it.needs_compaction);
        let [ours, theirs] = [self, other].map(|it| it.index.rows().filter(|(key, _)| *key != PROGRESS));
        counters(&self.progress) == counters(&other.progress) && ours.eq(theirs)
    }

    /// The change with which a copy of the log ends.
    pub fn counters(&self) -> Change {
        let Progress { last_run, last_cell_version, receipts, .. } = self.progress.clone();
        Change::Counters { last_run, last_cell_version, receipts }
    }

    pub fn pruned(&self, run: &str) -> Result<Option<Pruned>> {
        self.index.get(&pruned_key(run))
    }

    pub fn all_pruned(&self) -> Result<Vec<Pruned>> {
        self.index.scan(&pruned_key(""), &pruned_key(""), usize::MAX)
    }

    /// Whether a run has this id, or had it.
    pub fn is_taken(&self, run: &str) -> Result<bool> {
        Ok(self.head(run)?.is_some() || self.pruned(run)?.is_some())
    }

    pub fn head(&self, run: &str) -> Result<Option<Head>> {
        self.index.get(&head_key(run))
    }

    /// The ids of the runs that a query selects, newest first.
    pub fn runs(&self, query: &Query) -> Result<Vec<String>> {
        let Some(newest) = query.before.map_or(Some(u64::MAX), |before| before.checked_sub(1)) else {
            return Ok(Vec::new());
        };
        let list = list_prefix(query.name.as_deref(), query.unfinished);
        self.index.scan(&list, &numbered(&list, !newest), query.limit.unwrap_or(usize::MAX))
    }

    /// The handles that own unfinished runs.
    pub fn owners(&self) -> Result<Vec<HandleId>> {
        let (mut owners, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let first: Option<Owned> = self.index.scan(LEASED, &owned_prefix(Some(from)), 1)?.pop();
            let owner = first.and_then(|row| row.owner);
            owners.extend(owner);
            next = owner.and_then(|owner| owner.checked_add(1));
        }
        Ok(owners)
    }

    /// An owner's unfinished runs with a number up to `newest`, newest first.
    pub fn owned(&self, owner: Option<HandleId>, newest: u64, limit: usize) -> Result<Vec<Owned>> {
        let list = owned_prefix(owner);
        self.index.scan(&list, &numbered(&list, !newest), limit)
    }

    /// The position of the last entry in the page that contains record `after + 1`. Commits link only
    /// backwards, so a read starts there.
    pub fn page_end(&self, head: &Head, after: u64) -> Result<Option<Position>> {
        let pages = page_prefix(head);
        Ok(self.index.scan(&pages, &numbered(&pages, after + 1), 1)?.pop().or(head.last))
    }

    pub fn messages(&self, head: &Head, after: u64, limit: usize) -> Result<Vec<Message>> {
        if head.last_message <= after {
            return Ok(Vec::new());
        }
        let inbox = inbox_prefix(head);
        self.index.scan(&inbox, &numbered(&inbox, after + 1), limit)
    }

    pub fn cell(&self, key: &str) -> Result<Option<Cell>> {
        self.index.get(&cell_key(key))
    }

    /// The position of the entry that has a blob's value. The blob's cell in the index is empty.
    pub fn blob_position(&self, key: &str) -> Result<Option<Position>> {
        self.index.get(&blob_key(key))
    }

    /// A cell's version, where 0 is "absent".
    pub fn cell_version(&self, key: &str) -> Result<u64> {
        Ok(self.cell(key)?.map_or(0, |cell| cell.version))
    }

    pub fn cells(&self, prefix: &str) -> Result<Vec<Cell>> {
        self.first_cells(prefix, usize::MAX)
    }

    pub fn first_cells(&self, prefix: &str, limit: usize) -> Result<Vec<Cell>> {
        let prefix = cell_key(prefix);
        self.index.scan(&prefix, &prefix, limit)
    }

    /// Applies an entry, both when it is first written and when it is replayed. Returns the epoch or message
    /// id that the entry gives its caller, or 0.
    pub fn apply(&mut self, extent: Extent, entry: LogEntry) -> Result<u64> {
        let mut given = 0;
        for change in entry.changes {
            if let Change::Lease { epoch: number, .. } | Change::Message { id: number, .. } = change {
                given = number;
            }
            self.change(extent, change)?;
        }
        if let Some(Origin { handle, call, oldest }) = entry.origin {
            let receipts = self.progress.receipts.entry(handle).or_default();
            receipts.oldest = receipts.oldest.max(oldest);
            receipts.given = receipts.given.split_off(&receipts.oldest);
            receipts.given.insert(call, given);
        }
        Ok(given)
    }

    fn change(&mut self, extent: Extent, change: Change) -> Result<()> {
        match change {
            Change::Create { run, name, number } => {
                self.progress.last_run = self.progress.last_run.max(number);
                let head = Head { name, number, ..Head::default() };
                for key in list_keys(&head, false).into_iter().chain(list_keys(&head, true)) {
                    self.index.put(key, &run);
                }
                self.index_by_owner(&run, &head);
                self.index.put(head_key(&run), &head);
            }
            Change::Lease { run, epoch, owner } => {
                let before = self.known(&run)?;
                self.unindex_by_owner(&before);
                let head = Head { epoch, owner, ..before };
                self.index_by_owner(&run, &head);
                self.index.put(head_key(&run), &head);
            }
            Change::Commit { run, after, previous, records, summary, finished, answered } => {
                let mut head = Head { summary, ..self.known(&run)? };
                if (head.seq, head.last) != (after, previous) {
                    return Err(StateError::Index(format!("disagrees with the log about run {run}")));
                }
                if !records.is_empty() {
                    self.extend(&mut head, records.len() as u64, extent);
                }
                if head.finished != finished {
                    self.set_finished(&run, &mut head, finished);
                }
                for id in answered {
                    self.index.remove(numbered(&inbox_prefix(&head), id));
                }
                self.index.put(head_key(&run), &head);
            }
            Change::Message { run, id, body } => {
                let head = Head { last_message: id, ..self.known(&run)? };
                self.index.put(numbered(&inbox_prefix(&head), id), &Message { id, body });
                self.index.put(head_key(&run), &head);
            }
            Change::Cell { key, version, value } => {
                self.progress.last_cell_version = self.progress.last_cell_version.max(version);
                let value = if key.starts_with(BLOBS) { self.index_blob(&key, value, extent) } else { value };
                match value {
                    Some(value) => self.index.put(cell_key(&key), &Cell { key, version, value }),
                    None => self.index.remove(cell_key(&key)),
                }
            }
            // The run's pages and messages become unreachable here, and are deleted when the log is
            // compacted.
            Change::Prune { run, token } => {
                if let Some(head) = self.head(&run)? {
                    self.unindex_by_owner(&head);
                    let lists = list_keys(&head, false).into_iter().chain(list_keys(&head, true));
                    lists.chain([head_key(&run)]).for_each(|key| self.index.remove(key));
                    self.progress.needs_compaction = true;
                }
                self.index.put(pruned_key(&run), &Pruned { run, token });
            }
            Change::Trim { run, through } => {
                let before = self.known(&run)?;
                self.progress.needs_compaction |= before.last.is_some();
                let head = Head { trimmed: through, seq: before.seq.max(through), ..before };
                self.index.put(head_key(&run), &head);
            }
            Change::Counters { last_run, last_cell_version, receipts } => {
                let progress = &mut self.progress;
                progress.last_run = progress.last_run.max(last_run);
                progress.last_cell_version = progress.last_cell_version.max(last_cell_version);
                progress.receipts = receipts;
            }
        }
        Ok(())
    }

    /// Notes where the log has a blob, or that the blob is gone. Returns the value for its cell in the index.
    fn index_blob(&mut self, key: &str, value: Option<Bytes>, extent: Extent) -> Option<Bytes> {
        if value.is_some() {
            self.index.put(blob_key(key), &extent.at);
        } else {
            self.index.remove(blob_key(key));
            self.progress.needs_compaction = true;
        }
        value.map(|_| Bytes::new())
    }

    fn extend(&mut self, head: &mut Head, records: u64, extent: Extent) {
        head.seq += records;
        head.last = Some(extent.at);
        head.page_bytes += extent.bytes;
        if head.page_bytes >= PAGE_BYTES {
            head.page_bytes = 0;
            self.index.put(numbered(&page_prefix(head), head.seq), &extent.at);
        }
    }

    fn set_finished(&mut self, run: &str, head: &mut Head, finished: bool) {
        self.unindex_by_owner(head);
        head.finished = finished;
        self.index_by_owner(run, head);
        for key in list_keys(head, true) {
            if finished { self.index.remove(key) } else { self.index.put(key, &run) }
        }
    }

    fn index_by_owner(&mut self, run: &str, head: &Head) {
        if !head.finished {
            let (owner, number) = (head.owner.as_ref().map(|owner| owner.handle), head.number);
            self.index.put(owned_key(head), &Owned { owner, number, run: run.to_owned() });
            self.last_indexed_owner = Some(owner);
        }
    }

    fn unindex_by_owner(&mut self, head: &Head) {
        if !head.finished {
            self.index.remove(owned_key(head));
        }
    }

    /// The head of a run that must exist because the log or a list names it. A missing head means a damaged
    /// index.
    pub fn known(&self, run: &str) -> Result<Head> {
        self.head(run)?.ok_or_else(|| StateError::Index(format!("has lost run {run}")))
    }
}

fn numbered(prefix: &[u8], number: u64) -> Vec<u8> {
    [prefix, &number.to_be_bytes()].concat()
}

fn head_key(run: &str) -> Vec<u8> {
    [b"h", run.as_bytes()].concat()
}

fn pruned_key(run: &str) -> Vec<u8> {
    [b"x", run.as_bytes()].concat()
}

fn cell_key(key: &str) -> Vec<u8> {
    [b"c", key.as_bytes()].concat()
}

fn blob_key(key: &str) -> Vec<u8> {
    [b"b", key.as_bytes()].concat()
}

fn inbox_prefix(head: &Head) -> Vec<u8> {
    numbered(b"i", head.number)
}

fn page_prefix(head: &Head) -> Vec<u8> {
    numbered(b"p", head.number)
}

fn owned_prefix(owner: Option<HandleId>) -> Vec<u8> {
    owner.map_or(UNLEASED.to_vec(), |handle| numbered(LEASED, handle))
}

fn owned_key(head: &Head) -> Vec<u8> {
    numbered(&owned_prefix(head.owner.as_ref().map(|owner| owner.handle)), !head.number)
}

/// Each combination of filters has a list of its own, so that no query skips rows.
fn list_prefix(name: Option<&str>, unfinished: bool) -> Vec<u8> {
    let table = if unfinished { b'u' } else { b'a' };
    match name {
        // The byte 0xff never occurs in UTF-8, so no name's list starts with the prefix of another's.
        Some(name) => [&[table, 1], name.as_bytes(), &[0xff]].concat(),
        None => vec![table, 0],
    }
}

/// Numbers are inverted, which puts the newest run first.
fn list_keys(head: &Head, unfinished: bool) -> [Vec<u8>; 2] {
    [None, Some(&*head.name)].map(|name| numbered(&list_prefix(name, unfinished), !head.number))
}
