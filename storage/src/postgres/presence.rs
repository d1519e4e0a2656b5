//! This process's row in the database. All of the process's leases hold for as long as the row exists.
//!
//! The row is created when the first lease is needed, and then renewed. If another process deletes the row
//! because it is overdue, those leases end, and this process creates a row with a new id.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::limits::{PATIENCE, RENEWALS, SHORTEST_RENEWAL_TIME, TRUSTED_SHARE};
use super::link::{Fault, Link, Tries};
use crate::tenure::{Proof, Warrant};
use crate::{Error, Tenure};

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
    pub tenure: Tenure,
    /// This process takes over no runs before this time. After an outage, that lets the other processes renew
    /// first.
    truce: Instant,
}

#[derive(Clone, Default)]
struct Standing {
    identity: Option<Identity>,
    /// Why the last attempt to create or renew the row failed.
    trouble: Option<Fault>,
}

pub struct Presence {
    link: Link,
    standing: watch::Receiver<Standing>,
    /// Wakes the task, which then creates the row or renews it early.
    urge: Arc<Notify>,
    task: AbortHandle,
}

impl Presence {
    pub fn new(link: Link, name: &str) -> Presence {
        let (told, standing) = watch::channel(Standing::default());
        let urge = Arc::new(Notify::new());
        let task = Task { link: link.clone(), name: name.to_owned(), told, urge: urge.clone() };
        Presence { link, standing, urge, task: tokio::spawn(task.run()).abort_handle() }
    }

    /// Waits until this process has a row whose lease is valid, and returns its identity.
    pub async fn identity(&self) -> Result<Identity, Error> {
        let (mut standing, deadline) = (self.standing.clone(), Instant::now() + PATIENCE);
        let mut is_fresh = false;
        loop {
            let Standing { identity, trouble } = standing.borrow_and_update().clone();
            match (identity, trouble) {
                (Some(identity), _) if identity.tenure.is_proven() => return Ok(identity),
                (_, Some(fault @ Fault::Refused(_))) if is_fresh => return Err(self.link.error(fault)),
                (_, trouble) => {
                    self.urge.notify_one();
                    timeout_at(deadline, standing.changed())
                        .await
                        .map_err(|_| self.link.error(trouble.unwrap_or(Fault::Silence(PATIENCE))))?
                        .map_err(|_| self.link.closed())?;
                    is_fresh = true;
                }
            }
        }
    }

    /// Waits for the end of the grace period in which other processes may renew after an outage.
    pub async fn truce(&self) -> Result<(), Error> {
        let grace_end = self.identity().await?.truce;
        if Instant::now() < grace_end {
            sleep_until(grace_end).await;
        }
        Ok(())
    }

    /// Waits until the heartbeat task has also noticed that the database no longer has this identity.
    pub async fn confirm_lapse(&self, identity: &Identity) {
        self.urge.notify_one();
        let _ = timeout(PATIENCE, identity.tenure.ended()).await;
    }

    /// Stops renewing, which ends every lease guard. Returns the id of the row, for the caller to delete.
    pub async fn close(&self) -> Option<i64> {
        self.task.abort();
        let mut standing = self.standing.clone();
        while standing.changed().await.is_ok() {}
        self.link.close();
        standing.borrow().identity.as_ref().map(|identity| identity.id)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    link: Link,
    name: String,
    told: watch::Sender<Standing>,
    urge: Arc<Notify>,
}

impl Task {
    async fn run(self) {
        let mut tries = Tries::default();
        loop {
            self.urge.notified().await;
            // Each attempt uses a new id, because an attempt that timed out may still be applied.
            let (id, proof, seconds) = (rand::random::<i64>(), self.proof(), self.term().as_secs_f64());
            match self.link.once(tries.time(), JOIN, &[&id, &self.name, &seconds]).await {
                Ok(_) => {
                    self.renew(id, Warrant::new(proof)).await;
                    tracing::warn!("this process's lease ran out, so others may have taken its runs");
                    self.told.send_replace(Standing::default());
                    tries = Tries::default();
                }
                Err(fault) => {
                    tries.pause(&fault).await;
                    self.told.send_modify(|standing| standing.trouble = Some(fault));
                }
            }
        }
    }

    /// Renews the row until another process has deleted it.
    async fn renew(&self, id: i64, warrant: Warrant) {
        let (term, tenure) = (self.term(), warrant.tenure());
        let (mut truce, mut is_failing, mut tries) = (Instant::now(), false, Tries::default());
        loop {
            if !is_failing {
                let identity = Some(Identity { id, tenure: tenure.clone(), truce });
                self.told.send_replace(Standing { identity, trouble: None });
                let _ = timeout(term / RENEWALS, self.urge.notified()).await;
            }
            let proof = self.proof();
            match self.link.once((term / 3).max(SHORTEST_RENEWAL_TIME), RENEW, &[&id]).await {
                Ok(rows) if rows.is_empty() => return,
                Ok(_) => {
                    if !tenure.is_proven() {
                        truce = Instant::now() + term / 2;
                    }
                    if is_failing {
                        tracing::info!("the lease is renewed");
                    }
                    warrant.extend(proof);
                    is_failing = false;
                    tries = Tries::default();
                }
                Err(fault) => {
                    if !is_failing {
                        let error = self.link.error(fault.clone());
                        tracing::warn!("cannot renew the lease, and still trying: {error}");
                    }
                    is_failing = true;
                    tries.pause(&fault).await;
                    self.told.send_modify(|standing| standing.trouble = Some(fault));
                }
            }
        }
    }

    fn term(&self) -> Duration {
        self.link.target.term
    }

    /// The deadline for a request that is about to be sent. It is counted from now, so it always comes before
    /// the end of the term in the database.
    fn proof(&self) -> Proof {
        Proof::lasting(self.term().mul_f64(TRUSTED_SHARE))
    }
}
