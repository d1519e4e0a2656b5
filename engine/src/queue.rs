//! The queue for a lock that runs share: which run goes next, and whether waiting would deadlock.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Ending, LockRequest, Period, Time};

/// A run's place in the queue for a lock. It is stored as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waiter {
    /// The run that waits.
    pub run: String,
    lock: String,
    within: Vec<String>,
    since: Time,
}

/// What a run that wants a lock should do next.
pub enum Turn<O> {
    /// The lock is free, and these runs are ahead in the queue. Take the lock unless one of them is being
    /// driven. A run without a driver keeps its place but delays nobody.
    Free(Vec<String>),
    /// Store this place in the queue, and then check again.
    Join(Waiter),
    /// The wait ends with this result.
    News(Ending<O>),
    /// Check again when the lock's holder has changed.
    Wait,
}

#[doc(hidden)]
impl LockRequest {
    /// How often a waiting run checks whether the runs ahead of it in the queue are still being driven.
    pub const PATIENCE: Period = Period::millis(250);

    /// Decides what `run` does next, given the lock's holder, the run's own place in the queue and all other
    /// places.
    pub fn turn<O>(
        &self,
        run: &str,
        holder: Option<String>,
        own: Option<&Waiter>,
        others: &[Waiter],
        now: Time,
    ) -> Turn<O> {
        match (holder, own) {
            (None, _) => {
                let since = own.map_or(Time::MAX_UTC, |waiter| waiter.since);
                let ahead = others.iter().filter(|waiter| waiter.lock == self.name && waiter.since < since);
                Turn::Free(ahead.map(|waiter| waiter.run.clone()).collect())
            }
            // A run joins the queue before it looks for a cycle. So if two runs complete a cycle at the same
            // time, at least one of them sees it.
            (Some(_), None) => Turn::Join(Waiter {
                run: run.to_owned(),
                lock: self.name.clone(),
                within: self.within.clone(),
                since: now,
            }),
            (Some(holder), _) if self.closes_cycle(others) => Turn::News(Ending::Deadlock { holder }),
            (Some(holder), _) if self.holder.as_ref() != Some(&holder) => Turn::News(Ending::Busy { holder }),
            (Some(_), _) => Turn::Wait,
        }
    }

    fn closes_cycle(&self, waiters: &[Waiter]) -> bool {
        let mut seen = BTreeSet::new();
        let mut wanted = vec![&self.name];
        while let Some(lock) = wanted.pop() {
            if self.within.contains(lock) {
                return true;
            }
            if seen.insert(lock) {
                wanted.extend(
                    waiters.iter().filter(|waiter| waiter.within.contains(lock)).map(|waiter| &waiter.lock),
                );
            }
        }
        false
    }
}
