//! Polling for operations that make several AWS calls.

use tokio::time::Instant;

use super::limits;
use crate::prelude::*;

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
