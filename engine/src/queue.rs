//! The queue for a lock that runs share: which run goes next, and whether waiting would deadlock.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Ending, LockRequest, Period, Time};

/// A run's place in the queue for a lock. It is stored as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waiter {
    /// The run that waits.
    pub run: String,
    /// The lock that it waits for.
    pub lock: String,
    /// What it holds and cannot give back until it has that lock.
    pub within: Vec<String>,
    pub(crate) since: Time,
}

impl Waiter {
    /// True if this waiter comes before one that makes `request`, and has the place `own` or none yet.
    pub(crate) fn is_ahead(&self, request: &LockRequest, own: Option<&Self>) -> bool {
        self.lock == request.name && own.is_none_or(|own| self.since < own.since)
    }
}

/// What a run that wants a lock should do next.
pub enum LockStep<O> {
    /// The lock is free, and these runs are ahead in the queue. Take the lock unless one of them is being
    /// driven. A run without a driver keeps its place but delays nobody.
    Free(Vec<String>),
    /// Store this place in the queue, and then check again.
    Join(Waiter),
    /// The wait ends with this result.
    End(Ending<O>),
    /// Check again when the lock's holder has changed.
    Wait,
}

/// The key of the note that is a lock's memo.
pub fn memo_key(lock: &str) -> String {
    format!("lock/{lock}")
}

/// How often a waiting run checks whether the runs ahead of it in the queue are still being driven.
pub const QUEUE_POLL_INTERVAL: Period = Period::millis(250);

/// Decides what `run` does next, given the lock's holder, the run's own place in the queue and all other
/// places.
pub fn next_lock_step<O>(
    request: &LockRequest,
    run: &str,
    holder: Option<String>,
    own: Option<&Waiter>,
    others: &[Waiter],
    now: Time,
) -> LockStep<O> {
    match (holder, own) {
        (None, _) => {
            let ahead = others.iter().filter(|waiter| waiter.is_ahead(request, own));
            LockStep::Free(ahead.map(|waiter| waiter.run.clone()).collect())
        }
        // A run joins the queue before it looks for a cycle. So if two runs complete a cycle at the same
        // time, at least one of them sees it.
        (Some(_), None) => LockStep::Join(Waiter {
            run: run.to_owned(),
            lock: request.name.clone(),
            within: request.within.clone(),
            since: now,
        }),
        (Some(holder), _) if closes_cycle(request, others) => LockStep::End(Ending::Deadlock { holder }),
        (Some(holder), _) if request.holder.as_ref() != Some(&holder) => {
            LockStep::End(Ending::Busy { holder })
        }
        (Some(_), _) => LockStep::Wait,
    }
}

fn closes_cycle(request: &LockRequest, waiters: &[Waiter]) -> bool {
    let mut seen = BTreeSet::new();
    let mut wanted = vec![&request.name];
    while let Some(lock) = wanted.pop() {
        if request.within.contains(lock) {
            return true;
        }
        if seen.insert(lock) {
            let holders = waiters.iter().filter(|waiter| waiter.within.contains(lock));
            wanted.extend(holders.map(|waiter| &waiter.lock));
        }
    }
    false
}
