//! Keeps the age of a wait across a restart.
//!
//! A process that takes a run up looks at the world for itself, and records anew what it finds. The wait then has a new
//! event and a new id, though for whoever is on call it is the same one.

use super::{Question, Wait};
use crate::prelude::*;

/// How long after a restart an equal wait counts as the same one.
const SECOND_LOOK: Period = Period::seconds(300);

const MOST_KEPT: usize = 1000;

/// The waits that a run had when a process last took it up.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct WaitAges {
    /// Since when each has lasted, by its subject.
    earlier: BTreeMap<String, Time>,
    /// A wait that was recorded after this time is a new one.
    until: Time,
}

fn subject(Wait { step, member, reason, .. }: &Wait) -> String {
    format!("{step:?} {member:?} {reason}")
}

impl WaitAges {
    pub fn on_resumed(&mut self, waits: &[Wait], now: Time) {
        // The last process may have died before it had its second look.
        if now > self.until || !waits.is_empty() {
            self.earlier = waits.iter().take(MOST_KEPT).map(|wait| (subject(wait), wait.since)).collect();
        }
        self.until = now + SECOND_LOOK;
    }

    /// Notes a person's request. What fails again after a retry is a new wait.
    pub fn on_request(&mut self, now: Time) {
        self.until = self.until.min(now);
    }

    pub fn restore(&self, questions: &mut [Question]) {
        for Question { wait, .. } in questions.iter_mut().filter(|it| it.wait.since < self.until) {
            wait.since = self.earlier.get(&subject(wait)).map_or(wait.since, |since| wait.since.min(*since));
        }
    }
}
