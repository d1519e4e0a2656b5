//! Bounds on work that makes several calls, and the pauses of work that waits for AWS.

use std::time::Duration;

use rollbook_engine::Period;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{fault::Answer, limits};
use crate::report::{End, Report};

/// Ends `work` when it is told to stop, or has outlasted `limit` by more than one request may take.
/// So work that waits with a [`Patience`] of `limit` gets to say what it waited for.
pub(crate) async fn within<T>(
    limit: Period,
    stop: &CancellationToken,
    work: impl Future<Output = Answer<T>>,
) -> Result<T, Report> {
    let most = Duration::from(limit).saturating_add(limits::REQUEST.into());
    match stop.run_until_cancelled(timeout(most, Box::pin(work))).await {
        Some(Ok(answer)) => Ok(answer?),
        Some(Err(_)) => Err(End::unanswered(format!("no answer from AWS within {limit}")).into()),
        None => Err(End::Stopped.into()),
    }
}

/// Spaces the looks of one wait.
pub(crate) struct Patience {
    since: Instant,
    limit: Period,
}

impl Patience {
    pub fn new(limit: Period) -> Self {
        Self { since: Instant::now(), limit }
    }

    /// Pauses, the longer the longer the wait has lasted. Gives `false` once the time is up.
    pub async fn pause(&self) -> bool {
        let waited = self.since.elapsed();
        let Some(left) = Duration::from(self.limit).checked_sub(waited) else { return false };
        sleep((waited / 2).clamp(limits::SHORTEST_PAUSE, limits::LONGEST_PAUSE).min(left)).await;
        true
    }
}
