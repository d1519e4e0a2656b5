//! Runs a [`Workflow`] on tokio, against a store.
//!
//! A [`Reader`] follows a run without driving it. A [`Session`] holds the run's lease, and so may append to
//! it. [`drive`] carries out the work that a session's run opens, and [`signal`] sends a request to a run,
//! whichever process drives it.

pub(crate) mod clock;
pub(crate) mod driver;
pub(crate) mod locks;
mod passivation;
pub(crate) mod reader;
mod session;
pub(crate) mod signal;
mod tasks;

use std::{panic::AssertUnwindSafe, sync::Arc};

pub use async_trait::async_trait;
pub use driver::{Conduct, drive};
use futures_util::{FutureExt, future::BoxFuture};
pub use locks::{holder, holders, memo, notes};
pub use reader::{Reader, entries, summary};
use rollbook_storage::{Error as StoreError, RunId, Store, internal::Until};
pub use session::Session;
pub use signal::{Delivery, signal};
pub use tokio_util::sync::CancellationToken;

use crate::{CoreError, Period, Refusal, Retry, Workflow};

/// Carries out a workflow's effects.
#[async_trait]
pub trait Executor<W: Workflow>: Send + Sync + 'static {
    /// Names the place where this executor's effects leave their results.
    fn site(&self) -> String;

    /// Returns what this process adds to a run's effects. Finding that out may involve I/O.
    fn context(&self, _state: &W) -> BoxFuture<'_, W::Context> {
        Box::pin(async { W::Context::default() })
    }

    /// Called just before the intent of a change is committed. `lookup` is the change's [`Workflow::lookup`].
    ///
    /// An executor can leave a marker here, from which a later process can prove that the change never
    /// started.
    fn reserve(&self, _ticket: &str, _lookup: &W::Effect) {}

    /// Whether the change with this [`Workflow::lookup`] continues after this process exits, and leaves its
    /// outcome where the next process finds it.
    fn outlives_process(&self, _lookup: &W::Effect) -> bool {
        false
    }

    /// Performs an effect. When `stop` is cancelled, the effect should end early and still return an outcome.
    ///
    /// `inherited` is the site of an earlier process that recorded the intent and may have acted on it.
    /// Work that changes something must then be looked up by its ticket, and never sent again.
    async fn perform(
        &self,
        ticket: &str,
        inherited: Option<&str>,
        effect: W::Effect,
        stop: CancellationToken,
    ) -> W::Outcome;

    /// Called once the effect's outcome is committed. The executor can then delete its records of the effect.
    fn forget(&self, _ticket: &str) {}
}

/// Why a run could not be read, driven or signalled.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store refused or failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// This run cannot be read or continued. Other runs are not affected.
    #[error("run {run} cannot be continued: {cause}")]
    Broken {
        /// The run.
        run: RunId,
        /// What is wrong with the run.
        cause: CoreError,
    },
    /// The run refused a signal.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

type Result<T, E = Error> = std::result::Result<T, E>;

fn broken(run: &RunId) -> impl FnOnce(CoreError) -> Error {
    move |cause| Error::Broken { run: run.clone(), cause }
}

/// Turns a panic into an error of this run, so that its lease is released and other runs continue.
fn catch_panic<T>(
    run: &RunId,
    seq: u64,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    let panicked = move |_| {
        Err(broken(run)(CoreError::at(seq, "rollbook panicked at or after this event, which is a bug")))
    };
    AssertUnwindSafe(work).catch_unwind().map(move |result| result.unwrap_or_else(panicked))
}

/// Waits until a run's inbox has a message after the one with this id.
fn wait_for_message(
    store: &Arc<dyn Store>,
    run: &RunId,
    after: u64,
) -> BoxFuture<'static, Result<(), StoreError>> {
    let (store, run) = (store.clone(), run.clone());
    async move { retry_while_unreachable(|| store.wait(Until::NewMessage { run: run.clone(), after })).await }
        .boxed()
}

/// Repeats a call, with backoff, for as long as the store is unreachable.
async fn retry_while_unreachable<T, F>(call: impl Fn() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    const BACKOFF: Retry = Retry::endless(Period::millis(50), Period::seconds(5));
    let mut failures = 0;
    loop {
        match call().await {
            Err(error @ StoreError::Unreachable(_)) if failures == 0 => {
                tracing::warn!("{error}; still trying")
            }
            Err(StoreError::Unreachable(_)) => {}
            result => return result,
        }
        failures += 1;
        tokio::time::sleep(BACKOFF.pause(failures).into()).await;
    }
}
