//! The queue of changes that an observation asks for, with a backoff for each change that does not take effect.

use std::collections::VecDeque;

use crate::prelude::*;

/// A change to one thing outside.
pub trait QueuedChange {
    /// Names the change. At most one change with a key is in flight.
    fn key(&self) -> String;

    /// Names what it is about. Its backoff lasts for as long as observations find work to do on that.
    fn subject(&self) -> String;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChangeQueue<C> {
    /// The changes that have not begun, in order.
    pub pending: VecDeque<C>,
    /// By key.
    pub in_flight: BTreeMap<String, InFlight<C>>,
    /// By key.
    pub backoffs: BTreeMap<String, Backoff>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InFlight<C> {
    pub change: C,
    pub began: Stamp,
    /// True once it has been asked to stop.
    pub is_stopping: bool,
}

/// The attempts at a change that is still wanted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Backoff {
    pub subject: String,
    /// Why the last attempt failed. It is `None` if that seemed to succeed.
    pub error: Option<String>,
    pub attempts: u32,
    /// The event that ended the first attempt.
    pub since: Stamp,
    retry_at: Time,
}

impl<C> Default for ChangeQueue<C> {
    fn default() -> Self {
        Self { pending: VecDeque::new(), in_flight: BTreeMap::new(), backoffs: BTreeMap::new() }
    }
}

impl<C: QueuedChange + Clone> ChangeQueue<C> {
    /// Replaces the pending changes with those of a new observation, and forgets the backoffs that it has outdated.
    pub fn refill(&mut self, changes: &[C], is_outstanding: impl Fn(&String) -> bool) {
        self.pending = changes.iter().cloned().collect();
        self.backoffs.retain(|_, backoff| is_outstanding(&backoff.subject));
    }

    pub fn begin(&mut self, change: C, began: Stamp) {
        let key = change.key();
        if let Some(position) = self.pending.iter().position(|pending| pending.key() == key) {
            self.pending.remove(position);
        }
        self.in_flight.insert(key, InFlight { change, began, is_stopping: false });
    }

    pub fn get_mut(&mut self, key: &str) -> Result<&mut InFlight<C>, IllegalEvent> {
        self.in_flight.get_mut(key).ok_or_else(|| illegal("a change that has not begun"))
    }

    pub fn end(&mut self, key: &str) -> Result<InFlight<C>, IllegalEvent> {
        self.in_flight.remove(key).ok_or_else(|| illegal("a change that has not begun"))
    }

    /// Counts an attempt at a change, and holds the next one back until `retry_at`.
    pub fn back_off(&mut self, change: &C, error: Option<String>, retry_at: Time, stamp: Stamp) {
        let (attempts, since) =
            self.backoffs.get(&change.key()).map_or((0, stamp), |last| (last.attempts, last.since));
        let attempts = attempts.saturating_add(1);
        let backoff = Backoff { subject: change.subject(), error, attempts, since, retry_at };
        self.backoffs.insert(change.key(), backoff);
    }

    /// How many attempts at a change have ended without its being seen to take effect.
    pub fn attempts(&self, key: &str) -> u32 {
        self.backoffs.get(key).map_or(0, |backoff| backoff.attempts)
    }

    /// True if a change is neither in flight nor backing off.
    pub fn is_due(&self, change: &C, now: Time) -> bool {
        let key = change.key();
        !self.in_flight.contains_key(&key)
            && self.backoffs.get(&key).is_none_or(|backoff| now >= backoff.retry_at)
    }

    /// True if no change is pending or in flight.
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.in_flight.is_empty()
    }
}
