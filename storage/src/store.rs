//! The contract between the engine and every store.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf as Bytes;

use crate::{Error, RunId, Tenure};

/// The sole right to append to a run. It ends when it is released, or its process is gone or long out of touch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The run.
    pub run: RunId,
    /// Higher than that of every earlier lease on the run.
    pub epoch: u64,
}

/// What one append makes durable, all of it or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Commit {
    /// The sequence number that the run must be at. The records follow it, and the first ever is 1.
    pub after: u64,
    /// The new records.
    pub records: Vec<Bytes>,
    /// Replaces the run's summary in the catalogue.
    pub summary: Bytes,
    /// Whether the run has nothing left to do. A later commit may reopen it.
    pub finished: bool,
    /// Inbox messages that these records answer, which leave the inbox.
    pub answered: Vec<u64>,
    /// Cells to write, in order. One whose version differs fails the whole commit.
    pub cells: Vec<CellWrite>,
}

/// A run's line in the catalogue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunInfo {
    /// The run.
    pub id: RunId,
    /// Its name, which other runs may share.
    pub name: String,
    /// Its place in the order of creation.
    pub number: u64,
    /// The sequence number of its last record.
    pub head: u64,
    /// From its last commit.
    #[doc(hidden)]
    pub summary: Bytes,
    /// From its last commit.
    pub finished: bool,
    /// The process that holds a live lease, as a person would name it.
    pub driver: Option<String>,
}

/// Which runs to list. The answer is newest first, and costs no more than its own length.
///
/// Fields will be added, so end one with `..Query::default()`.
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
    /// The last record that the state includes.
    pub seq: u64,
    /// The state.
    pub state: Bytes,
}

/// A message that waits for whoever drives a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Above 0, and higher than that of every earlier message to the run.
    pub id: u64,
    /// What was sent.
    pub body: Bytes,
}

/// A compare-and-set record that runs share, such as a fleet lock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    /// Its key.
    pub key: String,
    /// Above 0, and higher with each write, also after the key was removed and written again.
    pub version: u64,
    /// Its value.
    pub value: Bytes,
}

/// A change to one cell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellWrite {
    /// The cell's key.
    pub key: String,
    /// The version that it must have, where 0 is "absent". `None` writes whatever is there.
    pub expect: Option<u64>,
    /// The new value. `None` removes the cell.
    pub value: Option<Bytes>,
}

/// A store at one moment. Its runs' heads say which records belong to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Picture {
    /// The runs with their inboxes, oldest first.
    pub runs: Vec<(RunInfo, Vec<Message>)>,
    /// The ids of pruned runs.
    pub pruned: Vec<RunId>,
    /// The cells, in key order.
    pub cells: Vec<Cell>,
}

/// What [`Store::wait`] waits for. Each is a state, not an edge, so no change can slip past a caller.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Until {
    /// The run has a record after `head`, or whether it has a driver differs from `driven`.
    RunMoves {
        /// The run.
        run: RunId,
        /// The last sequence number seen.
        head: u64,
        /// Whether it was seen with a driver.
        driven: bool,
    },
    /// The run's inbox holds a message with an id above `after`.
    Mail {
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
/// A write that returns `Ok` is on disk, and no read shows a write before it is. Any call may be
/// dropped before it completes; a dropped write may still land.
///
/// The methods that the engine calls are hidden, so only this crate can implement it.
#[async_trait]
pub trait Store: Send + Sync {
    /// Stores a new run with its first commit, and leases it to the caller.
    #[doc(hidden)]
    async fn create(&self, run: &RunId, name: &str, first: Commit) -> Result<Lease, Error>;

    /// Leases a run that no live lease holds, not even one of this process.
    #[doc(hidden)]
    async fn acquire(&self, run: &RunId) -> Result<Lease, Error>;

    /// Ends a lease. One that has already ended is no error. A store that is out of reach does it when it can.
    #[doc(hidden)]
    async fn release(&self, lease: &Lease) -> Result<(), Error>;

    /// What this process can tell of a lease by itself. Work for the run may go on only while that is proven.
    #[doc(hidden)]
    fn tenure(&self, _lease: &Lease) -> Tenure {
        Tenure::default()
    }

    /// Appends to a run, if the lease is current and the run is where the commit expects it.
    #[doc(hidden)]
    async fn append(&self, lease: &Lease, commit: Commit) -> Result<(), Error>;

    /// The records from `after + 1` on, in order: a page of the store's choosing, empty only at the head.
    #[doc(hidden)]
    async fn read(&self, run: &RunId, after: u64) -> Result<Vec<Bytes>, Error>;

    /// One run's line in the catalogue.
    async fn info(&self, run: &RunId) -> Result<RunInfo, Error>;

    /// Whether the run's driver is known to be stopped, as by Ctrl-Z, and so keeps its lease without working.
    /// A store whose leases run out need not tell.
    #[doc(hidden)]
    async fn is_driver_suspended(&self, _run: &RunId) -> Result<bool, Error> {
        Ok(false)
    }

    /// Lines of the catalogue, newest first.
    async fn list(&self, query: Query) -> Result<Vec<RunInfo>, Error>;

    /// All but the records, as of one moment.
    #[doc(hidden)]
    async fn picture(&self) -> Result<Picture, Error>;

    /// Offers a snapshot to keep in place of the run's last one.
    #[doc(hidden)]
    async fn save_snapshot(&self, run: &RunId, snapshot: Snapshot) -> Result<(), Error>;

    /// The run's last snapshot, if it is still there and whole.
    #[doc(hidden)]
    async fn snapshot(&self, run: &RunId) -> Result<Option<Snapshot>, Error>;

    /// Puts a message in a run's inbox, durably, and returns its id.
    #[doc(hidden)]
    async fn send(&self, run: &RunId, body: Bytes) -> Result<u64, Error>;

    /// The messages that no commit has answered, oldest first.
    #[doc(hidden)]
    async fn inbox(&self, run: &RunId) -> Result<Vec<Message>, Error>;

    /// One cell.
    #[doc(hidden)]
    async fn cell(&self, key: &str) -> Result<Option<Cell>, Error>;

    /// The cells whose keys start with `prefix`, in key order.
    #[doc(hidden)]
    async fn cells(&self, prefix: &str) -> Result<Vec<Cell>, Error>;

    /// Writes cells outside any run's commit, all of them or none.
    #[doc(hidden)]
    async fn write_cells(&self, cells: Vec<CellWrite>) -> Result<(), Error>;

    /// Drops those of the runs that are finished and have no live lease, and returns them in the order given.
    /// Ids that are unknown or pruned already are passed over.
    ///
    /// A pruned run's records, snapshot and inbox go, and it is in no list. Its id and number stay taken:
    /// `create` gives [`Error::Exists`], `release` does nothing, and every other call that names the run,
    /// a wait that is under way included, gives [`Error::Pruned`]. Cells stay.
    async fn prune(&self, runs: &[RunId]) -> Result<Vec<RunId>, Error>;

    /// Returns once the condition holds.
    #[doc(hidden)]
    async fn wait(&self, until: Until) -> Result<(), Error>;

    /// Ends this handle's leases and leaves the store so that the next open is quick.
    async fn close(&self);
}
