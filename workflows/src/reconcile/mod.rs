//! What the kinds that look at the world, act and look again have in common. When to do which is each kind's own.

use rollbook_engine::{Conclusion, Ending, Period, Retry, Segment, Time};
use serde::{Deserialize, Serialize};

use crate::{
    effect::{Errand, Outcome},
    run::{Ask, Event, Move, Renderer, Reply, Scope, Stamp},
};

/// The part of a machine at which its look is open.
pub const LOOK: &str = "look";

/// The same move, at the look.
pub fn here(found: Move) -> Move {
    found.under(Segment::Part(LOOK.into()))
}

/// How soon an error that reads differently replaces the last. One with a request's id in it differs every time.
const REWORDING: Retry = Retry::endless(Period::seconds(1), Period::seconds(300));

/// An unbroken row of failures.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trouble {
    /// That of the last.
    pub error: String,
    pub failures: u32,
    /// The entries of the first failure and of the last.
    pub began: Stamp,
    pub since: Stamp,
}

impl Trouble {
    pub fn after(earlier: Option<Self>, error: &str, since: Stamp) -> Self {
        let (failures, began) = earlier.map_or((0, since), |it| (it.failures, it.began));
        Self { error: error.to_owned(), failures: failures.saturating_add(1), began, since }
    }

    /// Whether a run that loops should record this error too.
    pub fn is_outdated_by(&self, error: &str, now: Time) -> bool {
        error != self.error && now >= self.since.time + REWORDING.pause(self.failures)
    }
}

impl Ask<'_> {
    /// The reply of a look, which may have no news.
    pub fn reply_for_look<E: Into<Event>>(
        self,
        scope: Scope,
        errand: impl FnOnce(Renderer) -> Errand,
        conclude: impl FnOnce(&Outcome) -> Conclusion<E>,
    ) -> Option<Reply> {
        self.reply_with(scope, errand, |ending| {
            let Ending::Outcome(outcome) = ending else { return None };
            Some(conclude(outcome).map(Into::into))
        })
    }
}
