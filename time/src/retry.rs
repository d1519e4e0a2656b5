//! The retry policy that all backoff uses.

use serde::{Deserialize, Serialize};

use crate::Period;

/// How often to try, and how long to wait in between. The wait doubles with each failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The total number of attempts, including the first.
    pub attempts: u32,
    /// The wait after the first failure.
    pub backoff: Period,
    /// The longest wait, unless `backoff` itself is longer.
    pub max_backoff: Period,
}

impl Retry {
    /// A policy with one attempt and no retries.
    pub const NEVER: Self =
        Self { attempts: 1, backoff: Period::seconds(1), max_backoff: Period::seconds(300) };

    /// A policy that never gives up.
    pub const fn endless(backoff: Period, max_backoff: Period) -> Self {
        Self { attempts: u32::MAX, backoff, max_backoff }
    }

    /// The wait that follows this many failures, or `None` when no attempt is left.
    pub fn delay(&self, failures: u32) -> Option<Period> {
        if failures < self.attempts { Some(self.pause(failures)) } else { None }
    }

    /// The wait that follows this many failures, whether or not an attempt is left.
    pub fn pause(&self, failures: u32) -> Period {
        let doubled = self.backoff.times(2u64.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.max_backoff.max(self.backoff))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_cap_and_ends_with_the_attempts() {
        let retry = Retry { attempts: 100, backoff: Period::seconds(2), max_backoff: Period::seconds(5) };
        let waits = [1, 2, 3, 99, 100].map(|failures| retry.delay(failures).map(Period::as_millis));
        assert_eq!(waits, [Some(2000), Some(4000), Some(5000), Some(5000), None]);
        assert_eq!(retry.pause(100), Period::seconds(5));
    }
}
