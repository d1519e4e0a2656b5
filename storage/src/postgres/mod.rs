//! The store in a PostgreSQL database. `docs/reference/postgresql.md` describes its use.
//!
//! `operations` implements the store's traits. The `writer` sends writes in a `batch` to one SQL function, which `migrations/` defines. `heartbeat` keeps
//! this process's leases alive, and `waits` ends waits when `notifications` arrive or by polling.

mod batch;
mod heartbeat;
mod limits;
mod notifications;
mod operations;
mod passfile;
mod pool;

mod schema;
mod target;
mod tls;
mod url;
mod waits;
mod writer;

use std::{
    collections::hash_map::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use tokio_util::task::AbortOnDropHandle;

use self::{
    batch::{BatchWrite, WriteOutcome},
    heartbeat::Heartbeat,
    limits::READERS,
    pool::{ConnectionPool, Listener, QueryError},
    waits::WaitChecker,
    writer::BatchWriter,
};
use crate::{Error, Lease, LeaseGuard, RunId, locked};

pub use self::target::{BadTarget, Target, has_password};
pub use self::url::without_password;

/// A store in a PostgreSQL database, which any number of processes on any hosts may have open.
///
/// Two handles in one process behave as two processes do. The leases of one that is dropped without
/// [`close`](crate::Store::close) last until their term is over.
pub struct Postgres {
    watcher: AbortOnDropHandle<()>,
    id: String,
    readers: ConnectionPool,
    writer: BatchWriter,
    heartbeat: Heartbeat,
    waits: Arc<WaitChecker>,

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
        let listener: Listener = Arc::new(move |payload| notified.wake(notifications::topics(payload)));
        let listening = ConnectionPool::new(&target, 1, Some(listener))?;
        Ok(Self {
            id,
            readers,
            writer: BatchWriter::start(ConnectionPool::new(&target, 1, None)?, waits.clone()),
            heartbeat: Heartbeat::new(ConnectionPool::new(&target, 1, None)?, driver),
            watcher: AbortOnDropHandle::new(tokio::spawn(waits.clone().run(listening))),
            waits,
            held: Mutex::default(),
        })
    }

    /// Fails at once if the session is read-only. The server's refusals would otherwise be retried, as during
    /// a failover.
    fn writable(&self) -> Result<(), Error> {
        let target = &self.readers.target;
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

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres({})", self.readers.target)
    }
}
