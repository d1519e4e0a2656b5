//! The tokio tasks that carry out a run's open work.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use rollbook_storage::Tenure;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{Error, Executor, Reader, broken, clock::Clock, locks, patiently};
use crate::{Address, CoreError, Ending, Landing, Order, Task, Workflow};

struct Flight {
    stop: CancellationToken,
    task: AbortHandle,
}

/// A run's tasks, by the sequence number of the entry that opened each. A task stays listed until its result
/// is committed.
pub(super) struct Flights<W: Workflow> {
    executor: Arc<dyn Executor<W>>,
    tenure: Tenure,
    clock: Clock,
    listed: HashMap<u64, Flight>,
    tasks: JoinSet<Result<Landing<W::Outcome>, Error>>,
}

impl<W: Workflow> Flights<W> {
    pub fn new(executor: Arc<dyn Executor<W>>, tenure: Tenure, clock: Clock) -> Self {
        Self { executor, tenure, clock, listed: HashMap::new(), tasks: JoinSet::new() }
    }

    pub fn obey(&mut self, reader: &Reader<W>, orders: Vec<Order<W::Effect>>) {
        for order in orders {
            match order {
                Order::Start { at, seq, task, is_stopping } => self.start(reader, at, seq, task, is_stopping),
                Order::Stop(seq) => self.listed.get(&seq).iter().for_each(|flight| flight.stop.cancel()),
                Order::Drop(seq) => self.listed.remove(&seq).iter().for_each(|flight| flight.task.abort()),
                Order::Forget(ticket) => self.executor.forget(&ticket),
            }
        }
    }

    fn start(&mut self, reader: &Reader<W>, at: Address, seq: u64, task: Task<W::Effect>, is_stopping: bool) {
        let (run, stop) = (reader.run.clone(), CancellationToken::new());
        if is_stopping {
            stop.cancel();
        }
        let inherited = matches!(task, Task::Effect { inherited: Some(_), .. });
        tracing::debug!(%run, seq, inherited, "starting");
        let work = match task {
            Task::Timer(until) => self.clock.clone().timer(until).map(|()| Ok(Ending::Elapsed)).boxed(),
            Task::Alarm(until) => self.clock.clone().alarm(until).map(|()| Ok(Ending::Elapsed)).boxed(),
            Task::Lock(request) => {
                let (store, run, at) = (reader.store.clone(), run.clone(), at.clone());
                async move { Ok(patiently(|| locks::wait(&*store, &run, &at, &request)).await?) }.boxed()
            }
            Task::Effect { effect, ticket, inherited, pause } => {
                let (executor, stop) = (self.executor.clone(), stop.clone());
                async move {
                    if let Some(pause) = pause {
                        tokio::time::sleep(pause.into()).await;
                    }
                    Ok(Ending::Outcome(executor.perform(&ticket, inherited.as_deref(), effect, stop).await))
                }
                .boxed()
            }
        };
        // The lease guards the whole task and not only its start, because a drain or a provider's call keeps
        // making requests for as long as it is polled.
        let work = self.tenure.clone().guard(work);
        let task = self.tasks.spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| match result {
            Ok(ending) => ending.map(|ending| Landing { at, seq, ending }),
            Err(_) => Err(broken(&run)(CoreError::at(seq, "the work that it opened panicked"))),
        }));
        self.listed.insert(seq, Flight { stop, task });
    }

    /// Waits for the next task to end. If there are no tasks, this never returns.
    pub async fn next(&mut self) -> Result<Landing<W::Outcome>, Error> {
        while let Some(joined) = self.tasks.join_next().await {
            if let Ok(landing) = joined {
                return landing;
            }
        }
        std::future::pending().await
    }
}
