//! The tokio tasks that carry out a run's open work.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use rollbook_storage::internal::LeaseGuard;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{Executor, Reader, Result, broken, clock::Clock, locks, retry_while_unreachable};
use crate::{
    Address, CoreError, Ending, Workflow,
    dispatcher::{Completion, Task, TaskCommand},
};

struct RunningTask {
    stop: CancellationToken,
    abort: AbortHandle,
}

/// A run's tasks, by the sequence number of the entry that opened each. A task stays listed until its result
/// is committed.
pub(super) struct Tasks<W: Workflow> {
    executor: Arc<dyn Executor<W>>,
    lease_guard: LeaseGuard,
    clock: Clock,
    by_seq: HashMap<u64, RunningTask>,
    join_set: JoinSet<Result<Completion<W::Outcome>>>,
}

impl<W: Workflow> Tasks<W> {
    pub fn new(executor: Arc<dyn Executor<W>>, lease_guard: LeaseGuard, clock: Clock) -> Self {
        Self { executor, lease_guard, clock, by_seq: HashMap::new(), join_set: JoinSet::new() }
    }

    pub fn execute(&mut self, reader: &Reader<W>, commands: Vec<TaskCommand<W::Effect>>) {
        for command in commands {
            match command {
                TaskCommand::Start { at, seq, task, is_stopping } => {
                    self.start(reader, at, seq, task, is_stopping)
                }
                TaskCommand::Stop(seq) => self.by_seq.get(&seq).iter().for_each(|task| task.stop.cancel()),
                TaskCommand::Abort(seq) => {
                    self.by_seq.remove(&seq).iter().for_each(|task| task.abort.abort())
                }
                TaskCommand::Forget(ticket) => self.executor.forget(&ticket),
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
                async move { Ok(retry_while_unreachable(|| locks::wait(&*store, &run, &at, &request)).await?) }.boxed()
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
        let work = self.lease_guard.clone().run_while_valid(work);
        let abort =
            self.join_set.spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| match result {
                Ok(ending) => ending.map(|ending| Completion { at, seq, ending }),
                Err(_) => Err(broken(&run)(CoreError::at(
                    seq,
                    "rollbook panicked in the work that this event started, which is a bug",
                ))),
            }));
        self.by_seq.insert(seq, RunningTask { stop, abort });
    }

    /// Waits for the next task to end. If there are no tasks, this never returns.
    pub async fn next(&mut self) -> Result<Completion<W::Outcome>> {
        while let Some(joined) = self.join_set.join_next().await {
            if let Ok(completion) = joined {
                return completion;
            }
        }
        std::future::pending().await
    }
}
