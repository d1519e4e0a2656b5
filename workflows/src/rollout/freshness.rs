//! When a reading of the world is too old to take a member down on.

use crate::{prelude::*, run::RunFacts};

const SHORTEST_LIFE: Period = Period::seconds(5);

/// A reading lasts this many times as long as it took, which caps the share of time spent on readings.
const LIFE_PER_COST: u64 = 10;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ReadTiming {
    pub began: Stamp,
    pub ended: Stamp,
}

impl ReadTiming {
    pub fn is_fresh(&self, run: &RunFacts) -> bool {
        let cost = Period::between(self.began.time.max(run.attached.time), self.ended.time);
        self.ended.seq > run.epoch && run.now < self.ended.time + cost.times(LIFE_PER_COST).max(SHORTEST_LIFE)
    }
}

/// Something that must be seen to before a member is taken.
pub enum Precondition {
    Met,
    /// It is being seen to, or waits for a person.
    Pending,
    Needs(Box<Decision>),
}
