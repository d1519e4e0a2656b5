//! The store in a PostgreSQL database. `docs/postgresql.md` describes its use.
//!
//! The `writer` sends writes in a `batch` to one SQL function, which `migrations/` defines. `heartbeat` keeps
//! this process's leases alive, and `waits` ends waits when `notifications` arrive or by polling.

mod batch;
mod heartbeat;
mod limits;
mod notifications;
mod passfile;
mod pool;
mod reads;
mod schema;
mod target;
mod tls;
mod url;
mod waits;
mod writer;

use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::task::AbortHandle;

use self::batch::{BatchWrite, WriteKind, WriteOutcome};
use self::heartbeat::Heartbeat;
use self::limits::{PRUNED_AT_ONCE, READERS};
use self::pool::{ConnectionPool, QueryError, signed};
use self::reads::Reads;
pub use self::target::{BadTarget, Target, has_password};
pub use self::url::without_password;
use self::waits::WaitChecker;
use self::writer::BatchWriter;
use crate::{
    Backend, Bytes, Cell, CellWrite, Commit, Contents, Error, Lease, LeaseGuard, Message, Query, RunId,
    RunInfo, Snapshot, Store, Until, locked,
};

/// A store in a PostgreSQL database, which any number of processes on any hosts may have open.
///
/// Two handles in one process behave as two processes do. The leases of one that is dropped without
/// [`close`](Store::close) last until their term is over.
pub struct Postgres {
    id: String,
    reads: Reads,
    writer: BatchWriter,
    heartbeat: Heartbeat,
    waits: Arc<WaitChecker>,
    watcher: AbortHandle,
    /// The epoch and the guard of each lease that has not been released.
    held: Mutex<HashMap<RunId, (u64, LeaseGuard)>>,
}

impl Postgres {
    /// Connects, and creates or upgrades the schema. `driver` is this process's display name.
    pub async fn open(target: Target, driver: &str) -> Result<Self, Error> {
        let readers = ConnectionPool::new(&Arc::new(target), READERS, None)?;
        readers.connect_first().await.map_err(|failure| readers.error(failure))?;
        Self::start(readers, driver).await
    }

    /// Like [`open`](Self::open), but where there is no store it returns `None` and creates nothing.
    ///
    /// If no host takes writes from this user, a primary whose transactions are read-only will do.
    /// Reads and waits then work, and every write fails.
    pub async fn open_existing(target: Target, driver: &str) -> Result<Option<Self>, Error> {
        let mut readers = ConnectionPool::new(&Arc::new(target), READERS, None)?;
        let mut reached = readers.connect_first().await;
        if matches!(reached, Err(QueryError::Unconnected { read_only: true, .. })) {
            readers = ConnectionPool::new(&Arc::new(readers.target.read_only()), READERS, None)?;
            reached = readers.connect_first().await;
        }
        reached.map_err(|failure| readers.error(failure))?;
        if !schema::exists(&readers).await? {
            return Ok(None);
        }
        Self::start(readers, driver).await.map(Some)
    }

    async fn start(readers: ConnectionPool, driver: &str) -> Result<Self, Error> {
        let (target, waits) = (readers.target.clone(), Arc::new(WaitChecker::default()));
        let id = schema::prepare(&readers).await?;
        let notified = waits.clone();
        let listening = ConnectionPool::new(
            &target,
            1,
            Some(Arc::new(move |payload| notified.wake(notifications::topics(payload)))),
        )?;
        Ok(Self {
            id,
            reads: Reads(readers),
            writer: BatchWriter::start(ConnectionPool::new(&target, 1, None)?, waits.clone()),
            heartbeat: Heartbeat::new(ConnectionPool::new(&target, 1, None)?, driver),
            watcher: tokio::spawn(waits.clone().run(listening)).abort_handle(),
            waits,
            held: Mutex::default(),
        })
    }

    /// Fails at once if the session is read-only. The server's refusals would otherwise be retried, as during
    /// a failover.
    fn writable(&self) -> Result<(), Error> {
        let target = &self.reads.0.target;
        if target.is_read_only {
            return Err(Error::Unusable(format!("the store in {target} is read-only for this user")));
        }
        Ok(())
    }

    async fn write(&self, write: BatchWrite) -> Result<u64, Error> {
        self.writable()?;
        Ok(match self.writer.write(write.into()).await? {
            WriteOutcome::Done(number) => number,
            WriteOutcome::LeftUndriven | WriteOutcome::IdentityExpired => 0,
        })
    }

    async fn lease(&self, run: &RunId, write: &(dyn Fn(i64) -> BatchWrite + Sync)) -> Result<Lease, Error> {
        self.writable()?;
        loop {
            let identity = self.heartbeat.identity().await?;
            if let WriteOutcome::Done(epoch) = self.writer.write(write(identity.id).into()).await? {
                locked(&self.held).insert(run.clone(), (epoch, identity.lease_guard));
                return Ok(Lease { run: run.clone(), epoch });
            }
            self.heartbeat.confirm_expiry(&identity).await;
        }
    }
}

/// The store's random id in hexadecimal, which is the same whichever URL reaches the store.
pub fn store_id(store: &Postgres) -> &str {
    &store.id
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres({})", self.reads.0.target)
    }
}

#[async_trait]
impl Store for Postgres {
    async fn info(&self, run: &RunId) -> Result<RunInfo, Error> {
        self.reads.info(run).await
    }

    async fn list(&self, query: Query) -> Result<Vec<RunInfo>, Error> {
        self.reads.list(query).await
    }

    async fn prune(&self, runs: &[RunId]) -> Result<Vec<RunId>, Error> {
        let mut pruned = Vec::new();
        for runs in runs.chunks(PRUNED_AT_ONCE) {
            let writes: Vec<_> =
                runs.iter().map(|run| self.write(BatchWrite::new(WriteKind::Prune, run, 0))).collect();
            for (run, answer) in runs.iter().zip(join_all(writes).await) {
                match answer {
                    Ok(_) => pruned.push(run.clone()),
                    Err(Error::NoRun(_) | Error::Pruned(_) | Error::Driven { .. } | Error::Conflict(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(pruned)
    }

    async fn close(&self) {
        self.writer.close(self.heartbeat.close().await).await;
        self.watcher.abort();
        self.waits.close(self.reads.0.closed());
        self.reads.0.close();
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn create(&self, run: &RunId, name: &str, first: Commit) -> Result<Lease, Error> {
        self.lease(run, &|process| {
            BatchWrite::new(WriteKind::Create, run, process).named(name).with(first.clone())
        })
        .await
    }

    async fn acquire(&self, run: &RunId) -> Result<Lease, Error> {
        self.writable()?;
        self.heartbeat.takeover_grace().await?;
        self.lease(run, &|process| BatchWrite::new(WriteKind::Acquire, run, process)).await
    }

    async fn release(&self, lease: &Lease) -> Result<(), Error> {
        if let Entry::Occupied(held) = locked(&self.held).entry(lease.run.clone())
            && held.get().0 == lease.epoch
        {
            held.remove();
        }
        self.write(BatchWrite::new(WriteKind::Release, &lease.run, signed(lease.epoch))).await.map(drop)
    }

    fn lease_guard(&self, lease: &Lease) -> LeaseGuard {
        match locked(&self.held).get(&lease.run) {
            Some((epoch, lease_guard)) if *epoch == lease.epoch => lease_guard.clone(),
            _ => LeaseGuard::already_ended(),
        }
    }

    async fn append(&self, lease: &Lease, commit: Commit) -> Result<(), Error> {
        self.write(BatchWrite::new(WriteKind::Append, &lease.run, signed(lease.epoch)).with(commit))
            .await
            .map(drop)
    }

    async fn read(&self, run: &RunId, after: u64) -> Result<Vec<Bytes>, Error> {
        self.reads.records(run, after).await
    }

    async fn contents(&self) -> Result<Contents, Error> {
        self.reads.contents().await
    }

    async fn save_snapshot(&self, run: &RunId, snapshot: Snapshot) -> Result<(), Error> {
        self.writable()?;
        self.reads.save_snapshot(run, snapshot).await
    }

    async fn snapshot(&self, run: &RunId) -> Result<Option<Snapshot>, Error> {
        self.reads.snapshot(run).await
    }

    async fn send(&self, run: &RunId, body: Bytes) -> Result<u64, Error> {
        self.write(
            BatchWrite::new(WriteKind::Send, run, 0).with(Commit { summary: body, ..Commit::default() }),
        )
        .await
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<Message>, Error> {
        self.reads.inbox(run).await
    }

    async fn cell(&self, key: &str) -> Result<Option<Cell>, Error> {
        self.reads.cell(key).await
    }

    async fn cells(&self, prefix: &str) -> Result<Vec<Cell>, Error> {
        self.reads.cells(prefix).await
    }

    async fn write_cells(&self, cells: Vec<CellWrite>) -> Result<(), Error> {
        self.write(BatchWrite::without_run(WriteKind::Cells, 0).with(Commit { cells, ..Commit::default() }))
            .await
            .map(drop)
    }

    async fn wait(&self, until: Until) -> Result<(), Error> {
        self.waits.wait(until).await
    }
}
