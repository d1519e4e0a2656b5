//! The single task that writes. The writes that arrive while one batch is running form the next batch.
//!
//! Each batch has a number and is resent until it is answered. So each write takes effect once and in order,
//! however many replies are lost.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_postgres::types::ToSql;

use super::batch::{Answer, Batch, Kind, STATEMENT, Write};
use super::limits::{ANSWER_TIME, BATCH_BYTES, BATCH_WRITES, CLOSE_TIME, NEWS_PAUSE, PATIENCE, WRITE_BYTES};
use super::link::{Fault, Link, Tries, column, signed};
use super::news::{self, Topic};
use super::schema;
use super::waits::Waits;
use crate::{Error, locked};

struct Job {
    write: Arc<Write>,
    /// `None` for a write that must be applied even though nobody waits for it.
    caller: Option<oneshot::Sender<Result<Answer, Error>>>,
}

enum Order {
    Write(Job),
    /// Answered once all earlier writes have been applied and announced.
    Flush(oneshot::Sender<()>),
}

pub struct Writer {
    link: Link,
    orders: mpsc::UnboundedSender<Order>,
    /// Why the last attempt to send the current batch failed.
    trouble: Arc<Mutex<Option<Fault>>>,
    task: AbortHandle,
}

/// A write that a caller is waiting for. If the caller is dropped, any lease that the write was granted is
/// released.
struct Pending<'a> {
    writer: &'a Writer,
    write: Arc<Write>,
    answer: oneshot::Receiver<Result<Answer, Error>>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.answer.close();
        if let Some(release) = self.answer.try_recv().ok().and_then(|answer| undo(&self.write, answer)) {
            let _ = self.writer.orders.send(Order::Write(release));
        }
    }
}

fn undo(write: &Write, answer: Result<Answer, Error>) -> Option<Job> {
    let (Kind::Create | Kind::Acquire, Ok(Answer::Done(epoch))) = (write.kind, answer) else { return None };
    Some(Job { write: Write::new(Kind::Release, &write.run, signed(epoch)).into(), caller: None })
}

impl Writer {
    pub fn start(link: Link, waits: Arc<Waits>) -> Writer {
        let (orders, inbox) = mpsc::unbounded_channel();
        let trouble = Arc::<Mutex<_>>::default();
        let task = Task {
            link: link.clone(),
            waits,
            trouble: trouble.clone(),
            sender: rand::random(),
            batches: 0,
            queue: VecDeque::new(),
            news: HashSet::new(),
            announced: Instant::now(),
        };
        Writer { link, orders, trouble, task: tokio::spawn(task.run(inbox)).abort_handle() }
    }

    pub async fn write(&self, write: Arc<Write>) -> Result<Answer, Error> {
        if write.size() > WRITE_BYTES {
            return Err(Error::Unusable(format!(
                "one write cannot be larger than {} MiB",
                WRITE_BYTES >> 20
            )));
        }
        let (caller, answer) = oneshot::channel();
        let _ = self.orders.send(Order::Write(Job { write: write.clone(), caller: Some(caller) }));
        let mut pending = Pending { writer: self, write, answer };
        match timeout(PATIENCE, &mut pending.answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(self.link.closed())),
            Err(_) => Err(self.link.error(locked(&self.trouble).clone().unwrap_or(Fault::Silence(PATIENCE)))),
        }
    }

    /// Ends the leases of `process` after all other writes, if the database answers soon.
    pub async fn close(&self, process: Option<i64>) {
        if let Some(process) = process {
            let leave = Job { write: Write::apart(Kind::Leave, process).into(), caller: None };
            let _ = self.orders.send(Order::Write(leave));
        }
        let (caller, flushed) = oneshot::channel();
        let _ = self.orders.send(Order::Flush(caller));
        let _ = timeout(CLOSE_TIME, flushed).await;
        self.task.abort();
        self.link.close();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    link: Link,
    waits: Arc<Waits>,
    trouble: Arc<Mutex<Option<Fault>>>,
    sender: i64,
    batches: i64,
    queue: VecDeque<Job>,
    /// The changed topics that other processes have not been notified of yet.
    news: HashSet<Topic>,
    announced: Instant,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Order>) {
        let (mut orders, mut flushes) = (Vec::new(), Vec::new());
        loop {
            if self.queue.is_empty() {
                tokio::select! {
                    received = inbox.recv_many(&mut orders, usize::MAX) => if received == 0 { return },
                    () = sleep_until(self.announced + NEWS_PAUSE), if !self.news.is_empty() => {}
                }
            }
            for order in orders.drain(..).chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
                match order {
                    Order::Write(job) => self.queue.push_back(job),
                    Order::Flush(caller) => flushes.push(caller),
                }
            }
            let jobs = self.take();
            if !jobs.is_empty() {
                self.carry_out(jobs).await;
            }
            let is_flushing = self.queue.is_empty() && !flushes.is_empty();
            if !self.news.is_empty() && (is_flushing || self.announced.elapsed() >= NEWS_PAUSE) {
                self.announce().await;
            }
            if is_flushing {
                flushes.drain(..).for_each(|caller| _ = caller.send(()));
            }
        }
    }

    fn take(&mut self) -> Vec<Job> {
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while jobs.len() < BATCH_WRITES
            && bytes < BATCH_BYTES
            && let Some(job) = self.queue.pop_front()
        {
            if job.write.kind == Kind::Release || job.caller.as_ref().is_none_or(|caller| !caller.is_closed())
            {
                bytes += job.write.size();
                jobs.push(job);
            }
        }
        jobs
    }

    async fn carry_out(&mut self, jobs: Vec<Job>) {
        match self.send(&jobs).await {
            // The database rejected the whole batch. Each write is sent alone, so that only the offending one
            // fails.
            Err(_) if jobs.len() > 1 => {
                for job in jobs {
                    let said = self.send(std::slice::from_ref(&job)).await;
                    self.deliver(vec![job], said);
                }
            }
            said => self.deliver(jobs, said),
        }
    }

    /// Sends a batch until it is answered. An error means that the batch had no effect.
    async fn send(&mut self, jobs: &[Job]) -> Result<Vec<String>, Error> {
        self.batches += 1;
        let mut batch = Batch::default();
        jobs.iter().for_each(|job| batch.push(&job.write));
        let mut parameters: Vec<&(dyn ToSql + Sync)> = vec![&schema::VERSION, &self.sender, &self.batches];
        parameters.extend(batch.arrays());
        let mut tries = Tries::default();
        let answer = loop {
            match self.link.once(tries.time(), STATEMENT, &parameters).await {
                Ok(rows) => break rows.first().map_or(Ok(Vec::new()), |row| column(row, 0)),
                Err(fault @ Fault::Refused(_)) => break Err(self.link.error(fault)),
                Err(fault) => {
                    *locked(&self.trouble) = Some(fault.clone());
                    tries.pause(&fault).await;
                }
            }
        };
        *locked(&self.trouble) = None;
        answer
    }

    fn deliver(&mut self, jobs: Vec<Job>, said: Result<Vec<String>, Error>) {
        let mut changed = Vec::new();
        for (place, Job { write, caller }) in jobs.into_iter().enumerate() {
            let answer = match &said {
                Ok(said) => write.answer(said.get(place).map_or("", String::as_str)),
                Err(error) => Err(error.clone()),
            };
            changed.extend(answer.iter().flat_map(|answer| write.topics(answer)));
            if let Some(Err(unheard)) = caller.map(|caller| caller.send(answer)) {
                self.queue.extend(undo(&write, unheard));
            }
        }
        self.news.extend(&changed);
        self.waits.stir(changed);
    }

    /// Notifies other processes of the changed topics. A transaction that notifies holds a database-wide lock
    /// while it commits, so this uses a separate transaction that has nothing to sync. If a notification is
    /// lost, polling finds the change.
    async fn announce(&mut self) {
        let payloads = news::payloads(std::mem::take(&mut self.news));
        let notify = "SELECT pg_notify('rollbook', payload) FROM unnest($1::text[]) payload";
        let _ = self.link.once(ANSWER_TIME, notify, &[&payloads]).await;
        self.announced = Instant::now();
    }
}
