//! The single task that writes. The writes that arrive while one batch is running form the next batch.
//!
//! Each batch has a number and is resent until it is answered. So each write takes effect once and in order,
//! however many replies are lost.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_postgres::types::ToSql;
use tokio_util::task::AbortOnDropHandle;

use super::batch::{Batch, BatchWrite, STATEMENT, WriteKind, WriteOutcome};
use super::limits::{
    BATCH_BYTES, BATCH_WRITES, CLOSE_TIMEOUT, NOTIFY_PAUSE, RETRY_TIMEOUT, STATEMENT_TIMEOUT, WRITE_BYTES,
};
use super::notifications::{self, TopicHash};
use super::pool::{Attempts, ConnectionPool, QueryError, column, signed};
use super::schema;
use super::waits::WaitChecker;
use crate::{Error, locked};

struct QueuedWrite {
    write: Arc<BatchWrite>,
    /// `None` for a write that must be applied even though nobody waits for it.
    caller: Option<oneshot::Sender<Result<WriteOutcome, Error>>>,
}

enum WriterMessage {
    Write(QueuedWrite),
    /// Answered once all earlier writes have been applied and announced.
    Flush(oneshot::Sender<()>),
}

pub struct BatchWriter {
    task: AbortOnDropHandle<()>,
    pool: ConnectionPool,
    messages: mpsc::UnboundedSender<WriterMessage>,
    /// Why the last attempt to send the current batch failed.
    last_error: Arc<Mutex<Option<QueryError>>>,
}

/// A write that a caller is waiting for. If the caller is dropped, any lease that the write was granted is
/// released.
struct PendingWrite<'a> {
    writer: &'a BatchWriter,
    write: Arc<BatchWrite>,
    answer: oneshot::Receiver<Result<WriteOutcome, Error>>,
}

impl Drop for PendingWrite<'_> {
    fn drop(&mut self) {
        self.answer.close();
        if let Some(release) = self.answer.try_recv().ok().and_then(|answer| undo(&self.write, answer)) {
            let _ = self.writer.messages.send(WriterMessage::Write(release));
        }
    }
}

fn undo(write: &BatchWrite, answer: Result<WriteOutcome, Error>) -> Option<QueuedWrite> {
    let (WriteKind::Create | WriteKind::Acquire, Ok(WriteOutcome::Done(epoch))) = (write.kind, answer) else {
        return None;
    };
    let release = BatchWrite::new(WriteKind::Release, &write.run, signed(epoch));
    Some(QueuedWrite { write: release.into(), caller: None })
}

impl BatchWriter {
    pub fn start(pool: ConnectionPool, waits: Arc<WaitChecker>) -> Self {
        let (messages, inbox) = mpsc::unbounded_channel();
        let last_error = Arc::<Mutex<_>>::default();
        let task = WriterTask {
            pool: pool.clone(),
            waits,
            last_error: last_error.clone(),
            sender: rand::random(),
            batches: 0,
            queue: VecDeque::new(),
            unannounced: HashSet::new(),
            announced: Instant::now(),
        };
        Self { pool, messages, last_error, task: AbortOnDropHandle::new(tokio::spawn(task.run(inbox))) }
    }

    pub async fn write(&self, write: Arc<BatchWrite>) -> Result<WriteOutcome, Error> {
        if write.size() > WRITE_BYTES {
            let most = WRITE_BYTES >> 20;
            return Err(Error::Unusable(format!("one write cannot be larger than {most} MiB")));
        }
        let (caller, answer) = oneshot::channel();
        let queued = QueuedWrite { write: write.clone(), caller: Some(caller) };
        let _ = self.messages.send(WriterMessage::Write(queued));
        let mut pending = PendingWrite { writer: self, write, answer };
        let Ok(answer) = timeout(RETRY_TIMEOUT, &mut pending.answer).await else {
            let last_error = locked(&self.last_error).clone();
            return Err(self.pool.error(last_error.unwrap_or(QueryError::Timeout(RETRY_TIMEOUT))));
        };
        answer.unwrap_or_else(|_| Err(self.pool.closed()))
    }

    /// Ends the leases of `process` after all other writes, if the database answers soon.
    pub async fn close(&self, process: Option<i64>) {
        if let Some(process) = process {
            let write = BatchWrite::without_run(WriteKind::Leave, process).into();
            let _ = self.messages.send(WriterMessage::Write(QueuedWrite { write, caller: None }));
        }
        let (caller, flushed) = oneshot::channel();
        let _ = self.messages.send(WriterMessage::Flush(caller));
        let _ = timeout(CLOSE_TIMEOUT, flushed).await;
        self.task.abort();
        self.pool.close();
    }
}

struct WriterTask {
    pool: ConnectionPool,
    waits: Arc<WaitChecker>,
    last_error: Arc<Mutex<Option<QueryError>>>,
    sender: i64,
    batches: i64,
    queue: VecDeque<QueuedWrite>,
    /// The changed topics that other processes have not been notified of yet.
    unannounced: HashSet<TopicHash>,
    announced: Instant,
}

impl WriterTask {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<WriterMessage>) {
        let (mut messages, mut flushes) = (Vec::new(), Vec::new());
        loop {
            if self.queue.is_empty() {
                tokio::select! {
                    received = inbox.recv_many(&mut messages, usize::MAX) => if received == 0 { return },
                    () = sleep_until(self.announced + NOTIFY_PAUSE), if !self.unannounced.is_empty() => {}
                }
            }
            for message in messages.drain(..).chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
                match message {
                    WriterMessage::Write(job) => self.queue.push_back(job),
                    WriterMessage::Flush(caller) => flushes.push(caller),
                }
            }
            let jobs = self.take_batch();
            if !jobs.is_empty() {
                self.execute(jobs).await;
            }
            let is_flushing = self.queue.is_empty() && !flushes.is_empty();
            if !self.unannounced.is_empty() && (is_flushing || self.announced.elapsed() >= NOTIFY_PAUSE) {
                self.announce().await;
            }
            if is_flushing {
                flushes.drain(..).for_each(|caller| _ = caller.send(()));
            }
        }
    }

    fn take_batch(&mut self) -> Vec<QueuedWrite> {
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while jobs.len() < BATCH_WRITES
            && bytes < BATCH_BYTES
            && let Some(job) = self.queue.pop_front()
        {
            let is_abandoned = job.caller.as_ref().is_some_and(|caller| caller.is_closed());
            if job.write.kind == WriteKind::Release || !is_abandoned {
                bytes += job.write.size();
                jobs.push(job);
            }
        }
        jobs
    }

    async fn execute(&mut self, jobs: Vec<QueuedWrite>) {
        match self.send(&jobs).await {
            // The database rejected the whole batch. Each write is sent alone, so that only the offending one
            // fails.
            Err(_) if jobs.len() > 1 => {
                for job in jobs {
                    let response = self.send(std::slice::from_ref(&job)).await;
                    self.deliver(vec![job], response);
                }
            }
            response => self.deliver(jobs, response),
        }
    }

    /// Sends a batch until it is answered. An error means that the batch had no effect.
    async fn send(&mut self, jobs: &[QueuedWrite]) -> Result<Vec<String>, Error> {
        self.batches += 1;
        let mut batch = Batch::default();
        jobs.iter().for_each(|job| batch.push(&job.write));
        let mut parameters: Vec<&(dyn ToSql + Sync)> = vec![&schema::VERSION, &self.sender, &self.batches];
        parameters.extend(batch.arrays());
        let mut attempts = Attempts::default();
        let answer = loop {
            match self.pool.once(attempts.time(), STATEMENT, &parameters).await {
                Ok(rows) => break rows.first().map_or(Ok(Vec::new()), |row| column(row, 0)),
                Err(failure @ QueryError::Refused(_)) => break Err(self.pool.error(failure)),
                Err(failure) => {
                    *locked(&self.last_error) = Some(failure.clone());
                    attempts.pause(&failure).await;
                }
            }
        };
        *locked(&self.last_error) = None;
        answer
    }

    fn deliver(&mut self, jobs: Vec<QueuedWrite>, response: Result<Vec<String>, Error>) {
        let mut changed = Vec::new();
        for (place, QueuedWrite { write, caller }) in jobs.into_iter().enumerate() {
            let answer = match &response {
                Ok(response) => write.answer(response.get(place).map_or("", String::as_str)),
                Err(error) => Err(error.clone()),
            };
            changed.extend(answer.iter().flat_map(|answer| write.topics(answer)));
            if let Some(Err(undelivered)) = caller.map(|caller| caller.send(answer)) {
                self.queue.extend(undo(&write, undelivered));
            }
        }
        self.unannounced.extend(&changed);
        self.waits.wake(changed);
    }

    /// Notifies other processes of the changed topics. A transaction that notifies holds a database-wide lock
    /// while it commits, so this uses a separate transaction that has nothing to sync. If a notification is
    /// lost, polling finds the change.
    async fn announce(&mut self) {
        let payloads = notifications::payloads(std::mem::take(&mut self.unannounced));
        let notify = "SELECT pg_notify('rollbook', payload) FROM unnest($1::text[]) payload";
        let _ = self.pool.once(STATEMENT_TIMEOUT.backoff.into(), notify, &[&payloads]).await;
        self.announced = Instant::now();
    }
}
