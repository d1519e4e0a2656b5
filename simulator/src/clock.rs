//! Time, which only moves from one planned thing to the next.

use std::collections::BTreeMap;

use rollbook_engine::Time;

pub struct Clock<T> {
    now: Time,
    /// Things planned for one moment happen in the order in which they were planned.
    agenda: BTreeMap<(Time, u64), T>,
    planned: u64,
}

impl<T> Clock<T> {
    pub fn new(now: Time) -> Self {
        Self { now, agenda: BTreeMap::new(), planned: 0 }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Gives a number that no other plan has.
    pub fn plan(&mut self, time: Time, thing: T) -> u64 {
        self.planned += 1;
        self.agenda.insert((time.max(self.now), self.planned), thing);
        self.planned
    }

    /// Moves on to the next plan that is still `wanted`, going by its number.
    pub fn next(&mut self, wanted: impl Fn(u64, &T) -> bool) -> Option<T> {
        let mut plans = std::iter::from_fn(|| self.agenda.pop_first());
        let ((time, _), thing) = plans.find(|((_, number), thing)| wanted(*number, thing))?;
        self.now = time;
        Some(thing)
    }
}
