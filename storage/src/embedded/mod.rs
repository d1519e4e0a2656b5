//! The store in a local folder. `docs/reference/local-store.md` describes its files.
//!
//! A call goes from a `handle` to the `writer` thread, either directly or through `client` and `server`.
//! There `rules` turns the call into an `entry`, `log` makes the entry durable, and `tables` applies it to
//! the `index`. After a prune, `compaction` writes a `copy` of the log. A salvage also writes a copy, from
//! the entries that `scan` finds and `assessment` accepts. `handover` takes the store from a writer whose
//! process is stopped. A process that cannot write to the folder reads the log by itself, in `read_only`.

mod assessment;
mod bundle;
mod call;
mod check;
mod client;
mod codec;
mod compaction;
mod copy;
mod database;
mod disk;
mod entry;
mod files;
mod findings;
mod frame;
mod handle;
mod handover;
mod index;
mod limits;
mod liveness;
mod log;
mod manifest;
mod position;
mod process;
mod read_only;
mod recovery;
mod rules;
mod scan;
mod server;
mod state;
mod state_error;
mod tables;
#[cfg(test)]
mod tests;
mod volume;
mod waits;
mod wire;
mod writer;

use std::fmt;
use std::path::Path;

use async_trait::async_trait;
use futures_util::future::Either;

use self::call::{Answer, Read, Reply, StoreCall, Write};
pub use self::check::{check, relocate, salvage};
use self::disk::Disk;
use self::entry::Owner;
pub use self::findings::{Damage, Findings, Loss};
use self::handle::Handle;
use self::read_only::ReadOnly;
use crate::{
    Backend, Bytes, Cell, CellWrite, Commit, Contents, Error, Lease, Message, Query, RunId, RunInfo,
    Snapshot, Store, Until,
};

/// A store in a local folder, which any number of processes on this host may have open.
///
/// Two handles in one process behave as two processes do. Dropping one closes it, blocking the thread briefly.
pub struct Embedded {
    mode: Mode,
    owner: Owner,
}

enum Mode {
    Writable(Handle),
    ReadOnly(ReadOnly),
}

impl Embedded {
    /// Opens the store in `dir`, creating it if necessary. `driver` is this process's display name.
    ///
    /// A store that this process cannot write is opened read-only: reads and waits work, and every write fails.
    ///
    /// The first open wraps the process's panic hook, so that sled prints nothing about a damaged index that
    /// is then rebuilt. A program that has its own hook must set it before opening a store.
    pub async fn open(dir: &Path, driver: &str) -> Result<Self, Error> {
        let has_store = manifest::has_store(&Disk::local(dir)) == Ok(true);
        let read_only = if has_store { ReadOnly::if_unwritable(dir)? } else { None };
        let (handle, mode) = match read_only {
            // A read-only store never takes a lease, so it needs no handle id.
            Some(read_only) => (0, Mode::ReadOnly(read_only)),
            None => {
                let handle = Handle::new(dir)?;
                (handle.id, Mode::Writable(handle))
            }
        };
        let store = Self { mode, owner: Owner { handle, driver: driver.to_owned() } };
        store.call_read(Read::Ready).await?;
        Ok(store)
    }

    /// Like [`open`](Self::open), but where there is no store it returns `None` and creates nothing.
    pub async fn open_existing(dir: &Path, driver: &str) -> Result<Option<Self>, Error> {
        if !manifest::has_store(&Disk::local(dir))? {
            return Ok(None);
        }
        Self::open(dir, driver).await.map(Some)
    }

    /// Whether the store was opened read-only, because this process cannot write its folder.
    pub fn is_read_only(&self) -> bool {
        matches!(self.mode, Mode::ReadOnly(_))
    }

    async fn call_read(&self, read: Read) -> Result<Reply, Error> {
        self.call(StoreCall::Read(read)).await
    }

    /// The returned future is kept small, because each run on a server has one call that may wait for days.
    fn call(&self, call: StoreCall) -> impl Future<Output = Answer> {
        match &self.mode {
            Mode::Writable(handle) => Either::Left(handle.call(call.into())),
            Mode::ReadOnly(read_only) => Either::Right(Box::pin(read_only.call(call))),
        }
    }

    async fn write(&self, write: Write) -> Answer {
        match &self.mode {
            Mode::Writable(handle) => handle.write(write).await,
            Mode::ReadOnly(_) => self.call(StoreCall::Write(None, write)).await,
        }
    }
}

/// Whether a store has been made in `dir`.
pub fn store_exists(dir: &Path) -> bool {
    manifest::path(dir).is_file()
}

/// Rebuilds the index from the log, and rewrites damaged seals.
pub async fn repair(store: &Embedded) -> Result<(), Error> {
    store.call(StoreCall::RebuildIndex).await.map(drop)
}

impl fmt::Debug for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedded").field("driver", &self.owner.driver).finish_non_exhaustive()
    }
}

/// Awaits a call and unpacks the expected variant of its reply.
macro_rules! reply {
    ($kind:ident, $call:expr) => {
        match $call.await? {
            Reply::$kind(value) => Ok(value),
            _ => Err(Error::Unusable(
                "the process that holds the store sent a reply that does not match the request".into(),
            )),
        }
    };
}

#[async_trait]
impl Store for Embedded {
    async fn info(&self, run: &RunId) -> Result<RunInfo, Error> {
        reply!(Info, self.call_read(Read::Info(run.clone())))
    }

    async fn list(&self, query: Query) -> Result<Vec<RunInfo>, Error> {
        reply!(Runs, self.call_read(Read::List(query)))
    }

    async fn prune(&self, runs: &[RunId]) -> Result<Vec<RunId>, Error> {
        let write = Write::Prune { runs: runs.to_vec(), token: rand::random() };
        let pruned = reply!(Pruned, self.write(write))?;
        self.call(StoreCall::Compact).await.map_err(|error| match error {
            Error::Unusable(cause) => Error::Unusable(format!(
                "the runs are pruned, but only a later prune can give their space back: {cause}"
            )),
            other => other,
        })?;
        Ok(pruned)
    }

    async fn close(&self) {
        match &self.mode {
            Mode::Writable(handle) => handle.close().await,
            Mode::ReadOnly(read_only) => read_only.close(),
        }
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn create(&self, run: &RunId, name: &str, first: Commit) -> Result<Lease, Error> {
        let (run, name, owner) = (run.clone(), name.to_owned(), self.owner.clone());
        reply!(Lease, self.write(Write::Create { run, name, first, owner }))
    }

    async fn acquire(&self, run: &RunId) -> Result<Lease, Error> {
        reply!(Lease, self.write(Write::Acquire { run: run.clone(), owner: self.owner.clone() }))
    }

    async fn release(&self, lease: &Lease) -> Result<(), Error> {
        self.call(StoreCall::Write(None, Write::Release(lease.clone()))).await.map(drop)
    }

    async fn append(&self, lease: &Lease, commit: Commit) -> Result<(), Error> {
        self.write(Write::Append(lease.clone(), commit)).await.map(drop)
    }

    async fn read(&self, run: &RunId, after: u64) -> Result<Vec<Bytes>, Error> {
        reply!(Records, self.call_read(Read::Records { run: run.clone(), after }))
    }

    async fn trim(&self, run: &RunId, through: u64) -> Result<(), Error> {
        self.write(Write::Trim { run: run.clone(), through }).await.map(drop)
    }

    async fn is_driver_suspended(&self, run: &RunId) -> Result<bool, Error> {
        let driver = reply!(Driver, self.call_read(Read::Driver(run.clone())))?;
        let dir = match &self.mode {
            Mode::Writable(handle) => &handle.dir,
            Mode::ReadOnly(read_only) => read_only.dir(),
        };
        Ok(driver.is_some_and(|handle| liveness::is_suspended(dir, handle)))
    }

    async fn contents(&self) -> Result<Contents, Error> {
        reply!(Contents, self.call_read(Read::Contents))
    }

    async fn save_snapshot(&self, run: &RunId, snapshot: Snapshot) -> Result<(), Error> {
        self.call(StoreCall::SaveSnapshot(run.clone(), snapshot)).await.map(drop)
    }

    async fn snapshot(&self, run: &RunId) -> Result<Option<Snapshot>, Error> {
        reply!(Snapshot, self.call_read(Read::Snapshot(run.clone())))
    }

    async fn send(&self, run: &RunId, body: Bytes) -> Result<u64, Error> {
        reply!(Sent, self.write(Write::Send(run.clone(), body)))
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<Message>, Error> {
        reply!(Inbox, self.call_read(Read::Inbox(run.clone())))
    }

    async fn cell(&self, key: &str) -> Result<Option<Cell>, Error> {
        reply!(Cell, self.call_read(Read::Cell(key.to_owned())))
    }

    async fn first_cells(&self, prefix: &str, limit: usize) -> Result<Vec<Cell>, Error> {
        reply!(Cells, self.call_read(Read::Cells(prefix.to_owned(), limit)))
    }

    async fn write_cells(&self, cells: Vec<CellWrite>) -> Result<(), Error> {
        self.write(Write::Cells(cells)).await.map(drop)
    }

    async fn wait(&self, until: Until) -> Result<(), Error> {
        self.call(StoreCall::Wait(until)).await.map(drop)
    }
}
