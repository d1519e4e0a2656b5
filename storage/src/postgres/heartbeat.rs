//! This process's row in the database. All of the process's leases hold for as long as the row exists.
//!
//! The row is created when the first lease is needed, and then renewed. If another process deletes the row
//! because it is overdue, those leases end, and this process creates a row with a new id.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::limits::{RENEWALS, RETRY_TIMEOUT, SHORTEST_RENEWAL_TIMEOUT, TRUSTED_SHARE};
use super::pool::{Attempts, ConnectionPool, QueryError};
use crate::lease_guard::{LeaseDeadline, LeaseRenewer};
use crate::{Error, LeaseGuard};

/// Creates this process's row, and deletes the rows and receipts of processes that exited long ago.
const JOIN: &str = "
    WITH gone AS (
        DELETE FROM rollbook.processes WHERE id IN (
            SELECT id FROM rollbook.processes WHERE renewed < now() - interval '1 day' FOR UPDATE SKIP LOCKED)
    ), read AS (
        DELETE FROM rollbook.receipts WHERE sender IN (
            SELECT sender FROM rollbook.receipts WHERE written < now() - interval '7 days' FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO rollbook.processes VALUES ($1, $2, make_interval(secs => $3), clock_timestamp())";
const RENEW: &str = "UPDATE rollbook.processes SET renewed = clock_timestamp() WHERE id = $1 RETURNING id";

#[derive(Clone)]
pub struct Identity {
    pub id: i64,
    pub lease_guard: LeaseGuard,
    /// This process takes over no runs before this time. After an outage, that lets the other processes renew
    /// first.
    takeover_grace: Instant,
}

#[derive(Clone, Default)]
struct HeartbeatStatus {
    identity: Option<Identity>,
    /// Why the last attempt to create or renew the row failed.
    last_error: Option<QueryError>,
}

pub struct Heartbeat {
    task: AbortOnDropHandle<()>,
    pool: ConnectionPool,
    status: watch::Receiver<HeartbeatStatus>,
    /// Wakes the task, which then creates the row or renews it early.
    wakeup: Arc<Notify>,
}

impl Heartbeat {
    pub fn new(pool: ConnectionPool, name: &str) -> Self {
        let (status_sender, status) = watch::channel(HeartbeatStatus::default());
        let wakeup = Arc::new(Notify::new());
        let name = name.to_owned();
        let task = HeartbeatTask { pool: pool.clone(), name, status_sender, wakeup: wakeup.clone() };
        Self { pool, status, wakeup, task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    /// Waits until this process has a row whose lease is valid, and returns its identity.
    pub async fn identity(&self) -> Result<Identity, Error> {
        let (mut status, deadline) = (self.status.clone(), Instant::now() + RETRY_TIMEOUT);
        let mut is_fresh = false;
        loop {
            let HeartbeatStatus { identity, last_error } = status.borrow_and_update().clone();
            match (identity, last_error) {
                (Some(identity), _) if identity.lease_guard.is_valid() => return Ok(identity),
                (_, Some(failure @ QueryError::Refused(_))) if is_fresh => {
                    return Err(self.pool.error(failure));
                }
                (_, last_error) => {
                    self.wakeup.notify_one();
                    let timed_out =
                        |_| self.pool.error(last_error.unwrap_or(QueryError::Timeout(RETRY_TIMEOUT)));
                    let changed = timeout_at(deadline, status.changed()).await.map_err(timed_out)?;
                    changed.map_err(|_| self.pool.closed())?;
                    is_fresh = true;
                }
            }
        }
    }

    /// Waits for the end of the grace period in which other processes may renew after an outage.
    pub async fn takeover_grace(&self) -> Result<(), Error> {
        let grace_end = self.identity().await?.takeover_grace;
        if Instant::now() < grace_end {
            sleep_until(grace_end).await;
        }
        Ok(())
    }

    /// Waits until the heartbeat task has also noticed that the database no longer has this identity.
    pub async fn confirm_expiry(&self, identity: &Identity) {
        self.wakeup.notify_one();
        let _ = timeout(RETRY_TIMEOUT, identity.lease_guard.ended()).await;
    }

    /// Stops renewing, which ends every lease guard. Returns the id of the row, for the caller to delete.
    pub async fn close(&self) -> Option<i64> {
        self.task.abort();
        let mut status = self.status.clone();
        while status.changed().await.is_ok() {}
        self.pool.close();
        status.borrow().identity.as_ref().map(|identity| identity.id)
    }
}

struct HeartbeatTask {
    pool: ConnectionPool,
    name: String,
    status_sender: watch::Sender<HeartbeatStatus>,
    wakeup: Arc<Notify>,
}

impl HeartbeatTask {
    async fn run(self) {
        let mut attempts = Attempts::default();
        loop {
            self.wakeup.notified().await;
            // Each attempt uses a new id, because an attempt that timed out may still be applied.
            let (id, deadline, seconds) = (rand::random::<i64>(), self.deadline(), self.term().as_secs_f64());
            match self.pool.once(attempts.time(), JOIN, &[&id, &self.name, &seconds]).await {
                Ok(_) => {
                    self.renew(id, LeaseRenewer::new(deadline)).await;
                    tracing::warn!(
                        "this process's lease ran out, so other rollbook processes may have taken over its \
                         runs"
                    );
                    self.status_sender.send_replace(HeartbeatStatus::default());
                    attempts = Attempts::default();
                }
                Err(failure) => {
                    attempts.pause(&failure).await;
                    self.status_sender.send_modify(|status| status.last_error = Some(failure));
                }
            }
        }
    }

    /// Renews the row until another process has deleted it.
    async fn renew(&self, id: i64, renewer: LeaseRenewer) {
        let (term, lease_guard) = (self.term(), renewer.lease_guard());
        let (mut takeover_grace, mut is_failing, mut attempts) = (Instant::now(), false, Attempts::default());
        loop {
            if !is_failing {
                let identity = Some(Identity { id, lease_guard: lease_guard.clone(), takeover_grace });
                self.status_sender.send_replace(HeartbeatStatus { identity, last_error: None });
                let _ = timeout(term / RENEWALS, self.wakeup.notified()).await;
            }
            let deadline = self.deadline();
            match self.pool.once((term / 3).max(SHORTEST_RENEWAL_TIMEOUT), RENEW, &[&id]).await {
                Ok(rows) if rows.is_empty() => return,
                Ok(_) => {
                    if !lease_guard.is_valid() {
                        takeover_grace = Instant::now() + term / 2;
                    }
                    if is_failing {
                        tracing::info!("the lease is renewed");
                    }
                    renewer.extend(deadline);
                    is_failing = false;
                    attempts = Attempts::default();
                }
                Err(failure) => {
                    if !is_failing {
                        let error = self.pool.error(failure.clone());
                        tracing::warn!("cannot renew the lease, and still trying: {error}");
                    }
                    is_failing = true;
                    attempts.pause(&failure).await;
                    self.status_sender.send_modify(|status| status.last_error = Some(failure));
                }
            }
        }
    }

    fn term(&self) -> Duration {
        self.pool.target.term
    }

    /// The deadline for a request that is about to be sent. It is counted from now, so it always comes before
    /// the end of the term in the database.
    fn deadline(&self) -> LeaseDeadline {
        LeaseDeadline::after(self.term().mul_f64(TRUSTED_SHARE))
    }
}
