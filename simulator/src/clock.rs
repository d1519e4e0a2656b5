//! Simulated time, which jumps from one timer to the next.

use crate::prelude::*;

pub struct Clock<T> {
    now: Time,
    /// Timers that are due at the same time fire in the order in which they were set.
    timers: BTreeMap<(Time, u64), T>,
    last_timer: u64,
}

impl<T> Clock<T> {
    pub fn new(now: Time) -> Self {
        Self { now, timers: BTreeMap::new(), last_timer: 0 }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Sets a timer, and returns its unique number.
    pub fn set(&mut self, time: Time, event: T) -> u64 {
        self.last_timer += 1;
        self.timers.insert((time.max(self.now), self.last_timer), event);
        self.last_timer
    }

    /// Advances to the next timer that `wanted` accepts. Earlier timers count as cancelled, and are dropped.
    pub fn next(&mut self, wanted: impl Fn(u64, &T) -> bool) -> Option<T> {
        let mut due = std::iter::from_fn(|| self.timers.pop_first());
        let ((time, _), event) = due.find(|((_, number), event)| wanted(*number, event))?;
        self.now = time;
        Some(event)
    }
}
