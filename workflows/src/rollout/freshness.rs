//! When a listing is too old to justify taking a member down.

use crate::{limits::FRESH_FOR, prelude::*};

/// A listing stays fresh for this many times as long as it took. That caps the share of time spent on listing.
const LIFE_PER_COST: u64 = 10;

/// How long a listing stays fresh, if it took this long.
pub fn listing_life(cost: Period) -> Period {
    cost.times(LIFE_PER_COST).max(FRESH_FOR)
}

/// The events that began and ended a listing or a health check.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ReadTiming {
    pub began: Stamp,
    pub ended: Stamp,
}

impl ReadTiming {
    /// True if the listing was recent at the time `as_of`, and no restart or operator's request has come since.
    pub fn is_fresh(&self, run: &RunFacts, as_of: Time) -> bool {
        let cost = Period::between(self.began.time.max(run.attached.time), self.ended.time);
        self.ended.seq > run.epoch && as_of < self.ended.time + listing_life(cost)
    }
}

/// A kind's own condition for taking a member.
pub enum Precondition {
    Met,
    /// Work to meet the condition is under way.
    Pending,
    /// The condition waits for a person, or for other work to end.
    Held,
    /// This decision is the next step towards meeting the condition.
    Needs(Box<Decision>),
}
