//! When an observation, such as a listing or a health check, is too old to justify taking a member down.

use crate::prelude::*;

const SHORTEST_LIFE: Period = Period::seconds(5);

/// An observation stays fresh for this many times as long as it took. That caps the share of time spent on observing.
const LIFE_PER_COST: u64 = 10;

/// The events that began and ended an observation.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ReadTiming {
    pub began: Stamp,
    pub ended: Stamp,
}

impl ReadTiming {
    /// True if the observation is recent, and no restart or operator's request has come since.
    pub fn is_fresh(&self, run: &RunFacts) -> bool {
        let cost = Period::between(self.began.time.max(run.attached.time), self.ended.time);
        self.ended.seq > run.epoch && run.now < self.ended.time + cost.times(LIFE_PER_COST).max(SHORTEST_LIFE)
    }
}

/// A kind's own condition for taking a member.
pub enum Precondition {
    Met,
    /// Work to meet the condition is under way, or waits for a person.
    Pending,
    /// This decision is the next step towards meeting the condition.
    Needs(Box<Decision>),
}
