//! The contract between the engine and every store.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf as Bytes;

use crate::{Error, LeaseGuard, RunId};

/// The exclusive right to append to a run. A lease ends when it is released, or when its process has exited
/// or has not reached the store for too long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The run.
    pub run: RunId,
    /// A fencing token, which is higher than that of every earlier lease on the run.
    pub epoch: u64,
}

/// The changes that one append makes atomically.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Commit {
    /// The sequence number that the run's last record must have. It is 0 for a new run, whose first record is
    /// 1.
    pub after: u64,
    /// The new records.
    pub records: Vec<Bytes>,
    /// Replaces the run's summary in the catalogue.
    pub summary: Bytes,
    /// Whether the run has nothing left to do. A later commit may reopen it.
    pub finished: bool,
    /// The ids of the inbox messages that these records answer. The commit removes them from the inbox.
    pub answered: Vec<u64>,
    /// The cells to write, in order. If any has an unexpected version, the whole commit fails.
    pub cells: Vec<CellWrite>,
}

/// A run's entry in the store's catalogue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunInfo {
    /// The run.
    pub id: RunId,
    /// The run's name, which other runs may share.
    pub name: String,
    /// The run's position in the order of creation.
    pub number: u64,
    /// The sequence number of the run's last record.
    pub head: u64,
    /// How many records have been dropped from the start of the run's history.
    pub trimmed: u64,
    /// The encoded summary from the run's last commit.
    pub(crate) summary: Bytes,
    /// Whether the run had nothing left to do at its last commit.
    pub finished: bool,
    /// The display name of the process that holds a live lease on the run.
    pub driver: Option<String>,
}

/// The summary from a run's last commit, as the engine encoded it.
pub fn encoded_summary(info: &RunInfo) -> &Bytes {
    &info.summary
}

/// Selects the runs to list. Runs are listed newest first, and the cost depends only on how many are
/// returned.
///
/// Later releases may add fields, so build a query with `..Query::default()`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Query {
    /// Only runs with this name.
    pub name: Option<String>,
    /// Only runs that are not finished.
    pub unfinished: bool,
    /// Only runs that are not finished and have no live lease.
    pub undriven: bool,
    /// Only runs with a lower [`RunInfo::number`], for paging.
    pub before: Option<u64>,
    /// At most this many.
    pub limit: Option<usize>,
}

/// A run's state at one sequence number. It is a cache, which a store may drop at any time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The sequence number of the last record that the state includes.
    pub seq: u64,
    /// The state.
    pub state: Bytes,
}

/// A message in a run's inbox, which the run's driver has yet to answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Ids start at 1 and increase with each message to the run.
    pub id: u64,
    /// What was sent.
    pub body: Bytes,
}

/// A compare-and-set record that runs share, such as a fleet lock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    /// The cell's key.
    pub key: String,
    /// Versions are above 0 and increase with each write, even if the key was removed in between.
    pub version: u64,
    /// The cell's value.
    pub value: Bytes,
}

/// The start of the keys of blobs: cells that may be large, and whose key always stands for the same value.
///
/// Only [`Backend::cell`] gives a blob's value. Lists of cells have the blob with an empty one.
pub const BLOBS: &str = "blob/";

/// A change to one cell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellWrite {
    /// The cell's key.
    pub key: String,
    /// The version that the cell must have, where 0 means absent. `None` makes the write unconditional.
    pub expect: Option<u64>,
    /// The new value. `None` removes the cell.
    pub value: Option<Bytes>,
}

/// Everything in a store at one moment, except the records. Each run's head says which records existed then.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// The runs with their inboxes, oldest first.
    pub runs: Vec<(RunInfo, Vec<Message>)>,
    /// The ids of pruned runs.
    pub pruned: Vec<RunId>,
    /// The cells, in key order, without the values of [blobs](BLOBS).
    pub cells: Vec<Cell>,
}

/// The condition that [`Backend::wait`] waits for. Conditions are level-triggered, so a caller cannot miss a
/// change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Until {
    /// The run has a record after `head`, or whether it has a driver differs from `driven`.
    RunMoves {
        /// The run.
        run: RunId,
        /// The last sequence number seen.
        head: u64,
        /// Whether the caller last saw the run with a driver.
        driven: bool,
    },
    /// The run's inbox holds a message with an id above `after`.
    #[serde(rename = "Mail")]
    NewMessage {
        /// The run.
        run: RunId,
        /// The last id seen, or 0.
        after: u64,
    },
    /// The cell's version differs from `version`, where 0 is "absent".
    CellChanges {
        /// The cell's key.
        key: String,
        /// The version seen.
        version: u64,
    },
    /// Some run is not finished and has no live lease.
    Undriven {
        /// Runs that do not count.
        except: Vec<RunId>,
    },
}

/// Durable, shared storage for runs.
///
/// A write that returns `Ok` is on disk, and no read shows a write before then. Any call may be dropped
/// before it completes, but a dropped write may still be applied.
///
/// The trait is sealed: its supertrait, which has the methods that the engine calls, is internal.
#[async_trait]
pub trait Store: Backend {
    /// Returns one run's catalogue entry.
    async fn info(&self, run: &RunId) -> Result<RunInfo, Error>;

    /// Lists the catalogue entries that match the query, newest first.
    async fn list(&self, query: Query) -> Result<Vec<RunInfo>, Error>;

    /// Deletes those of the runs that are finished and have no live lease, and returns their ids in the order
    /// given. Ids that are unknown or already pruned are skipped.
    ///
    /// A pruned run's records, snapshot and inbox are deleted, and no list includes the run. Its id and
    /// number stay taken: `create` returns [`Error::Exists`], `release` does nothing, and every other call
    /// that names the run returns [`Error::Pruned`], including a wait that has already begun. Cells are kept.
    ///
    /// This also gives back the space of removed blobs and trimmed records, even if `runs` is empty.
    async fn prune(&self, runs: &[RunId]) -> Result<Vec<RunId>, Error>;

    /// Ends this handle's leases and leaves the store so that the next open is quick.
    async fn close(&self);
}

/// The operations of a [`Store`] that only the engine and the `rollbook` program call.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Stores a new run with its first commit, and leases it to the caller.
    async fn create(&self, run: &RunId, name: &str, first: Commit) -> Result<Lease, Error>;

    /// Leases a run. Fails if the run has a live lease, even one of this process.
    async fn acquire(&self, run: &RunId) -> Result<Lease, Error>;

    /// Ends a lease. Releasing a lease that has already ended is not an error. If the store is unreachable,
    /// it ends the lease later.
    async fn release(&self, lease: &Lease) -> Result<(), Error>;

    /// Returns a guard that tracks the lease locally. Work for the run may proceed only while the guard is
    /// valid.
    fn lease_guard(&self, _lease: &Lease) -> LeaseGuard {
        LeaseGuard::default()
    }

    /// Appends to a run, if the lease is current and the run is where the commit expects it.
    async fn append(&self, lease: &Lease, commit: Commit) -> Result<(), Error>;

    /// Reads a page of records, starting at `after + 1`. The store chooses the page's size, and the page is
    /// empty only if there are no such records.
    async fn read(&self, run: &RunId, after: u64) -> Result<Vec<Bytes>, Error>;

    /// Drops a run's records up to and including `through`, after which a read of them is [`Error::Trimmed`]. The
    /// run's last record is never dropped.
    ///
    /// A run that has no records yet goes on after `through`. That is how an import restores a trimmed run.
    async fn trim(&self, run: &RunId, through: u64) -> Result<(), Error>;

    /// Whether the run's driver is known to be suspended, as by Ctrl-Z, and so keeps its lease without
    /// working. A store whose leases expire can always return false.
    async fn is_driver_suspended(&self, _run: &RunId) -> Result<bool, Error> {
        Ok(false)
    }

    /// Reads everything except the records, as of one moment.
    async fn contents(&self) -> Result<Contents, Error>;

    /// Offers a snapshot to keep in place of the run's last one.
    async fn save_snapshot(&self, run: &RunId, snapshot: Snapshot) -> Result<(), Error>;

    /// The run's last snapshot, if the store still has it intact.
    async fn snapshot(&self, run: &RunId) -> Result<Option<Snapshot>, Error>;

    /// Puts a message in a run's inbox, durably, and returns its id.
    async fn send(&self, run: &RunId, body: Bytes) -> Result<u64, Error>;

    /// The messages that no commit has answered, oldest first.
    async fn inbox(&self, run: &RunId) -> Result<Vec<Message>, Error>;

    /// One cell.
    async fn cell(&self, key: &str) -> Result<Option<Cell>, Error>;

    /// The cells whose keys start with `prefix`, in key order, without the values of [blobs](BLOBS).
    async fn cells(&self, prefix: &str) -> Result<Vec<Cell>, Error> {
        self.first_cells(prefix, usize::MAX).await
    }

    /// The first `limit` of those cells.
    async fn first_cells(&self, prefix: &str, limit: usize) -> Result<Vec<Cell>, Error>;

    /// Writes cells atomically, outside any run's commit.
    async fn write_cells(&self, cells: Vec<CellWrite>) -> Result<(), Error>;

    /// Returns once the condition holds.
    async fn wait(&self, until: Until) -> Result<(), Error>;
}
