//! The tasks that do a run's open work.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use chrono::Utc;
use futures_util::FutureExt;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{Error, Executor, Reader, broken, locks, patiently};
use crate::{Address, CoreError, Ending, Intent, Open, Period, Time, Workflow};

/// A timer looks at the wall clock at least this often, since that clock can be set or the host suspended.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// Work that has ended, and whose end is not committed yet.
pub(super) struct Landing<O> {
    pub at: Address,
    pub seq: u64,
    pub ending: Ending<O>,
}

struct Flight {
    stop: CancellationToken,
    task: AbortHandle,
}

/// Tasks by the entry that opened their work. One stays listed until its end is committed.
pub(super) struct Flights<W: Workflow> {
    executor: Arc<dyn Executor<W>>,
    listed: HashMap<u64, Flight>,
    tasks: JoinSet<Result<Landing<W::Outcome>, Error>>,
}

impl<W: Workflow> Flights<W> {
    pub fn new(executor: Arc<dyn Executor<W>>) -> Self {
        Self { executor, listed: HashMap::new(), tasks: JoinSet::new() }
    }

    /// Makes sure that open work has its task, and that the task knows whether to stop.
    pub fn tend(
        &mut self,
        reader: &Reader<W>,
        context: &W::Context,
        (at, open): (&Address, &Open),
        inherited: bool,
        pause: Option<Period>,
    ) -> Result<(), Error> {
        if let Some(flight) = self.listed.get(&open.seq) {
            if open.stopping {
                flight.stop.cancel();
            }
            return Ok(());
        }
        let stop = CancellationToken::new();
        if open.stopping {
            stop.cancel();
        }
        let (run, seq) = (reader.run.clone(), open.seq);
        tracing::debug!(%run, seq, intent = ?open.intent, inherited, "starting");
        let work = match open.intent.clone() {
            Intent::Timer(until) => sleep_until(until).map(|()| Ok(Ending::Elapsed)).boxed(),
            Intent::Lock(request) => {
                let (store, run, at) = (reader.store.clone(), run.clone(), at.clone());
                async move { Ok(patiently(|| locks::wait(&*store, &run, &at, &request)).await?) }.boxed()
            }
            Intent::Effect => {
                let effect = reader.core.state().effect(at, context);
                let effect =
                    effect.ok_or_else(|| broken(&run)(CoreError::at(seq, "it opened no known effect")))?;
                let (executor, ticket, stop) =
                    (self.executor.clone(), reader.core.ticket(open), stop.clone());
                let site = inherited.then(|| open.site.clone());
                async move {
                    if let Some(pause) = pause {
                        tokio::time::sleep(pause.into()).await;
                    }
                    Ok(Ending::Outcome(executor.perform(&ticket, site.as_deref(), effect, stop).await))
                }
                .boxed()
            }
        };
        let at = at.clone();
        let task = self.tasks.spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| match result {
            Ok(ending) => ending.map(|ending| Landing { at, seq, ending }),
            Err(_) => Err(broken(&run)(CoreError::at(seq, "the work that it opened panicked"))),
        }));
        self.listed.insert(seq, Flight { stop, task });
        Ok(())
    }

    /// Drops the task of the work that entry `seq` opened.
    pub fn unlist(&mut self, seq: u64) {
        if let Some(flight) = self.listed.remove(&seq) {
            flight.task.abort();
        }
    }

    /// The entries whose work has a task.
    pub fn listed(&self) -> Vec<u64> {
        self.listed.keys().copied().collect()
    }

    /// The next task to end. With none left, it waits for ever.
    pub async fn next(&mut self) -> Result<Landing<W::Outcome>, Error> {
        while let Some(joined) = self.tasks.join_next().await {
            if let Ok(landing) = joined {
                return landing;
            }
        }
        std::future::pending().await
    }
}

async fn sleep_until(until: Time) {
    while let Ok(left) = (until - Utc::now()).to_std() {
        tokio::time::sleep(left.min(LONGEST_NAP)).await;
    }
}
