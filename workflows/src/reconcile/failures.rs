//! Counting the failures in a row of one observation.

use crate::prelude::*;

/// How soon a different error message is recorded. The pause grows, because a message that holds a request's id
/// differs every time.
const REWORDING: Retry = Retry::endless(Period::seconds(1), Period::seconds(300));

/// An unbroken row of failures.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailureStreak {
    /// The error of the last failure.
    pub error: String,
    pub failures: u32,
    /// The event of the first failure.
    pub began: Stamp,
    /// The event of the last failure.
    pub since: Stamp,
}

impl FailureStreak {
    pub fn after(earlier: Option<Self>, error: &str, since: Stamp) -> Self {
        let (failures, began) = earlier.map_or((0, since), |it| (it.failures, it.began));
        Self { error: error.to_owned(), failures: failures.saturating_add(1), began, since }
    }

    /// Whether a run that loops should record this error too.
    pub fn is_outdated_by(&self, error: &str, now: Time) -> bool {
        error != self.error && now >= self.since.time + REWORDING.pause(self.failures)
    }
}
