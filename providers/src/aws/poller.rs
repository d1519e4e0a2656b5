//! Timeouts and polling for operations that make several AWS calls.

use std::time::Duration;

use rollbook_engine::Period;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{error::Result, limits};
use crate::report::{End, Report};

/// Runs `work` until it finishes, `stop` is cancelled, or `limit` plus the timeout of one request has passed.
/// The extra time lets a [`Poller`] with the same `limit` expire first, so that the error can say what the
/// operation was waiting for.
pub(crate) async fn with_timeout<T>(
    limit: Period,
    stop: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T, Report> {
    let most = Duration::from(limit).saturating_add(limits::REQUEST.into());
    match stop.run_until_cancelled(timeout(most, Box::pin(work))).await {
        Some(Ok(result)) => Ok(result?),
        Some(Err(_)) => Err(End::unanswered(format!("no answer from AWS within {limit}")).into()),
        None => Err(End::Stopped.into()),
    }
}

/// Paces a polling loop, and ends it at a time limit.
pub(crate) struct Poller {
    since: Instant,
    limit: Period,
    polls: u32,
}

impl Poller {
    pub fn new(limit: Period) -> Self {
        Self { since: Instant::now(), limit, polls: 0 }
    }

    /// Sleeps until the next poll is due, with backoff. Returns `false` once the time limit has passed.
    pub async fn wait(&mut self) -> bool {
        let Some(left) = Duration::from(self.limit).checked_sub(self.since.elapsed()) else { return false };
        self.polls += 1;
        // Each delay is used twice, so that a change is noticed soon after AWS has made it.
        sleep(left.min(limits::POLL.pause(self.polls.div_ceil(2)).into())).await;
        true
    }
}
