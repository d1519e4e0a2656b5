//! The writer: the thread of the handle that has the store's lock. Only this thread touches the log and the
//! index.
//!
//! Writes that arrive during one sync share the next sync. Reads run between commits, so no read sees an
//! unsynced write.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::call::{self, Answer, Job, Queue, Reply, StoreCall, Write};
use super::disk::Disk;
use super::entry::HandleId;
use super::files::failed;
use super::handover::HandoverRequest;
use super::limits::{GROUP_CALLS, INDEX_DELAY, WAIT_SWEEP};
use super::liveness::{self, Lock};
use super::recovery::IndexRecovery;
use super::server::Server;
use super::state::State;
use super::waits::{self, Waits};
use super::{database, index};
use crate::Error;

/// Owns the writer's thread. Dropping it blocks until the index is saved and the lock is released.
pub struct Writer {
    queue: Queue,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// Starts the thread and returns at once. While the log is replayed, calls queue up and clients receive
    /// heartbeats.
    pub fn start(dir: &Path, own_handle: HandleId, lock: Lock) -> Result<Self, Error> {
        liveness::sweep(dir)?;
        let (queue, jobs) = mpsc::channel();
        let server = Server::start(dir, queue.clone())?;
        let (handover, index) = (HandoverRequest::to_this_process(dir), index::path(dir));
        let worker = Worker {
            dir: dir.to_owned(),
            handover: handover.clone(),
            queue: queue.clone(),
            recovery: IndexRecovery::new(Disk::local(dir), own_handle),
            waits: Waits::default(),
            compacting: Vec::new(),
            unreleased: Vec::new(),
        };
        let thread = thread::Builder::new().name("store".into()).spawn(move || {
            worker.run(jobs);
            drop(server);
            if handover.is_pending() {
                // If this process stopped while it held sled's lock, the next writer would have to rebuild
                // the index.
                database::await_unlocked(&index);
            }
            drop(lock);
            handover.complete();
        });
        Ok(Self { queue, thread: Some(thread.map_err(failed("start a thread for", dir))?) })
    }

    pub fn submit(&self, job: Job) {
        let _ = self.queue.send(Some(job));
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.queue.send(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    dir: PathBuf,
    handover: HandoverRequest,
    queue: Queue,
    recovery: IndexRecovery,
    waits: Waits,
    /// The calls that wait for compaction to finish.
    compacting: Vec<Job>,
    /// Releases that could not be written. They are retried, because otherwise a full disk would leave runs
    /// leased for ever.
    unreleased: Vec<Arc<StoreCall>>,
}

impl Worker {
    fn run(mut self, jobs: Receiver<Option<Job>>) {
        let (mut sweep_at, mut index_at) = (None, None);
        loop {
            let slice_at = self.compacting.first().map(|_| Instant::now());
            let (group, stop) = next_group(&jobs, [sweep_at, index_at, slice_at].into_iter().flatten().min());
            if self.handover.is_pending() {
                self.release_abandoned_leases(group.into_iter().chain(jobs.try_iter().flatten()));
                break;
            }
            if !group.is_empty() {
                self.serve(group);
                // The store could not be opened. Exiting frees the lock for a repair, and the next call
                // starts a new writer.
                if self.recovery.state.is_none() {
                    return;
                }
            }
            if stop {
                break;
            }
            self.compact();
            let now = Instant::now();
            if sweep_at.take_if(|at| *at <= now).is_some() {
                self.waits.sweep(&self.dir).into_iter().for_each(|job| self.serve_one(job));
            }
            let due = index_at.take_if(|at| *at <= now).is_some();
            if due {
                let releases = self.unreleased.drain(..).map(|call| Job::new(call).0).collect();
                self.serve(releases);
            }
            // An error is ignored here, because the next call runs into it again and reports it.
            let _ = self.recovery.with(if due { State::index } else { State::index_if_behind });

            if self.waits.needs_sweeps() {
                sweep_at.get_or_insert(now + WAIT_SWEEP);
            }
            if self.recovery.state.as_ref().is_some_and(State::has_unindexed) || !self.unreleased.is_empty() {
                index_at.get_or_insert(now + INDEX_DELAY);
            }
        }
        self.recovery.close();
    }

    /// At a handover, serves the queued releases whose callers have gone, because nobody would send those
    /// again. Other calls are dropped, so their callers retry with the next writer.
    fn release_abandoned_leases(&mut self, left: impl Iterator<Item = Job>) {
        let is_abandoned_release =
            |job: &Job| job.caller.is_closed() && matches!(*job.call, StoreCall::Write(_, Write::Release(_)));
        let mut releases: Vec<Job> = left.filter(is_abandoned_release).collect();
        releases.extend(self.unreleased.drain(..).map(|call| Job::new(call).0));
        self.serve(releases);
    }

    fn compact(&mut self) {
        if self.compacting.is_empty() {
            return;
        }
        let outcome = self.recovery.with(State::compact);
        if outcome != Ok(false) {
            for job in std::mem::take(&mut self.compacting) {
                self.answer(job, outcome.clone().map(|_| Reply::Done));
            }
        }
    }

    fn serve(&mut self, group: Vec<Job>) {
        let (writes, others): (Vec<_>, Vec<_>) =
            group.into_iter().partition(|job| matches!(*job.call, StoreCall::Write(..)));
        if !writes.is_empty() {
            let calls = writes.iter().filter_map(|job| match &*job.call {
                StoreCall::Write(origin, write) => Some((*origin, write)),
                _ => None,
            });
            match self.recovery.with(|state| state.write(calls.clone())) {
                Ok(answers) => {
                    writes.into_iter().zip(answers).for_each(|(job, answer)| self.answer(job, answer))
                }
                Err(error) => {
                    for job in writes {
                        if matches!(*job.call, StoreCall::Write(_, Write::Release(_))) {
                            self.unreleased.push(job.call.clone());
                        }
                        self.answer(job, Err(error.clone()));
                    }
                }
            }
        }
        let changed =
            self.recovery.state.as_mut().map(|state| std::mem::take(&mut state.changed)).unwrap_or_default();
        self.waits.wake(changed).into_iter().chain(others).for_each(|job| self.serve_one(job));
    }

    fn serve_one(&mut self, job: Job) {
        let answer = match &*job.call {
            StoreCall::Write(..) => return self.serve(vec![job]),
            StoreCall::Compact => return self.compacting.push(job),
            StoreCall::RebuildIndex => self.recovery.rebuild().map(|()| Reply::Done),
            StoreCall::Read(read) => self.recovery.with(|state| state.read(read)),
            StoreCall::SaveSnapshot(run, snapshot) => {
                self.recovery.with(|state| state.save_snapshot(run, snapshot)).map(|()| Reply::Done)
            }
            StoreCall::Wait(until) => match self.recovery.with(|state| waits::trigger(&state.rules(), until))
            {
                Ok(Some(trigger)) => return self.waits.park(trigger, job),
                outcome => outcome.map(|_| Reply::Done),
            },
        };
        self.answer(job, answer);
    }

    fn answer(&self, job: Job, answer: Answer) {
        if let Some(undo) = job.caller.send(answer).err().and_then(call::undo) {
            let _ = self.queue.send(Some(Job::new(undo).0));
        }
    }
}

/// Waits for a call or the deadline. Returns the queued calls, and whether the thread should stop after them.
fn next_group(jobs: &Receiver<Option<Job>>, deadline: Option<Instant>) -> (Vec<Job>, bool) {
    let first = match deadline.map(|at| jobs.recv_timeout(at.saturating_duration_since(Instant::now()))) {
        Some(Err(RecvTimeoutError::Timeout)) => return (Vec::new(), false),
        Some(received) => received.ok().flatten(),
        None => jobs.recv().ok().flatten(),
    };
    let mut group = Vec::new();
    for job in std::iter::once(first).chain(jobs.try_iter()).take(GROUP_CALLS) {
        match job {
            Some(job) => group.push(job),
            None => return (group, true),
        }
    }
    (group, false)
}
