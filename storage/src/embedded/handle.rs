//! Sends each call to the store's current writer. If there is none, this handle takes the lock and becomes
//! the writer.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::oneshot;

use super::call::{Answer, Job, StoreCall, Write};
use super::client::{CallGuard, Client};
use super::entry::{HandleId, Origin};
use super::files::{self, failed};
use super::handover::{self, HandoverRequest};
use super::limits::{HEARTBEAT, RETRIES, RETRIES_BEFORE_HANDOVER, RETRY_PAUSE};
use super::liveness::{LivenessFile, Lock};
use super::writer::Writer;
use crate::{Error, locked};

pub struct Handle {
    pub id: HandleId,
    pub dir: PathBuf,
    /// `None` once closed.
    open: tokio::sync::Mutex<Option<Open>>,
    writes: Mutex<Writes>,
}

/// An open handle. `liveness` is dropped last, so that other processes can still find a writer that is
/// stopped while it closes.
struct Open {
    role: Option<Role>,
    liveness: LivenessFile,
}

impl Drop for Open {
    fn drop(&mut self) {
        // Unlocking first ensures that the next writer sees this handle's leases as ended.
        self.liveness.unlock();
    }
}

enum Role {
    Writer(Writer),
    Client(Client),
}

#[derive(Default)]
struct Writes {
    last: u64,
    in_flight: BTreeSet<u64>,
}

/// Until this guard is dropped, the write may be sent again, and so writers must remember its outcome.
struct InFlight<'a>(&'a Handle, Origin);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        locked(&self.0.writes).in_flight.remove(&self.1.call);
    }
}

impl Handle {
    pub fn new(dir: &Path) -> Result<Self, Error> {
        files::create_folder(dir)?;
        let dir = dir.canonicalize().map_err(failed("find", dir))?;
        // A killed process with the same pid may have left a request behind.
        HandoverRequest::to_this_process(&dir).remove();
        let liveness = LivenessFile::announce(&dir)?;
        let id = liveness.handle;
        let open = Some(Open { role: None, liveness });
        Ok(Self { id, dir, open: open.into(), writes: Mutex::default() })
    }

    /// Makes a write take effect exactly once, even if the writer changes while it is pending.
    pub async fn write(&self, write: Write) -> Answer {
        let in_flight = {
            let mut writes = locked(&self.writes);
            writes.last += 1;
            let call = writes.last;
            writes.in_flight.insert(call);
            let oldest = writes.in_flight.first().copied().unwrap_or(call);
            InFlight(self, Origin { handle: self.id, call, oldest })
        };
        self.call(StoreCall::Write(Some(in_flight.1), write).into()).await
    }

    /// Sends a call until some writer answers it. Everything except the wait for the answer is boxed to keep
    /// the future small, because each run on a server has one call that may wait for days.
    pub async fn call(&self, call: Arc<StoreCall>) -> Answer {
        let mut tries = 0;
        while tries < RETRIES {
            if let Some((answer, _guard)) = Box::pin(self.submit(&call)).await? {
                let asked = Instant::now();
                match answer.await {
                    Ok(answer) => return answer,
                    // A long wait may outlast any number of writers, so only failures in quick succession
                    // count.
                    Err(_) if asked.elapsed() > HEARTBEAT => tries = 0,
                    Err(_) => {}
                }
            }
            tries += 1;
            if tries % RETRIES_BEFORE_HANDOVER == 0 {
                handover::ask_stopped_writer(&self.dir);
            }
            Box::pin(tokio::time::sleep(RETRY_PAUSE)).await;
        }
        Err(Lock::silent_writer(&self.dir))
    }

    /// Submits a call to the current writer. Returns `None` if the writer is changing at the moment.
    async fn submit(
        &self,
        call: &Arc<StoreCall>,
    ) -> Result<Option<(oneshot::Receiver<Answer>, Option<CallGuard>)>, Error> {
        let mut open = self.open.lock().await;
        let closed = || Error::Unusable(format!("the store in {} has been closed", self.dir.display()));
        let role = &mut open.as_mut().ok_or_else(closed)?.role;
        role.take_if(|role| match role {
            Role::Writer(writer) => writer.has_ended(),
            Role::Client(client) => client.has_ended(),
        });
        if role.is_none() {
            *role = match Lock::take(&self.dir)? {
                Some(lock) => {
                    let started = Writer::start(&self.dir, self.id, lock);
                    let complete_handover =
                        |_: &Error| HandoverRequest::to_this_process(&self.dir).complete();
                    Some(Role::Writer(started.inspect_err(complete_handover)?))
                }
                None => Client::connect(&self.dir).await?.map(Role::Client),
            };
        }
        let (job, answer) = Job::new(call.clone());
        Ok(role.as_ref().map(|role| match role {
            Role::Writer(writer) => {
                writer.submit(job);
                (answer, None)
            }
            Role::Client(client) => (answer, Some(client.submit(job))),
        }))
    }

    pub async fn close(&self) {
        let mut open = self.open.lock().await;
        let closing = open.take();
        let _ = tokio::task::spawn_blocking(move || drop(closing)).await;
    }
}
