//! What the kinds that look at the world, act and look again have in common. When to do which is each kind's own.

use rollbook_engine::{Conclusion, Ending, Segment};
use serde::{Deserialize, Serialize};

use super::{
    drive::{Move, Stamp},
    event::Event,
    scope::{Ask, Renderer, Reply, Scope},
};
use crate::effect::{Errand, Outcome};

/// The part of a machine at which its look is open.
pub const LOOK: &str = "look";

/// The same move, at the look.
pub fn here(found: Move) -> Move {
    found.under(Segment::Part(LOOK.into()))
}

/// An unbroken row of failures.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trouble {
    /// That of the last.
    pub error: String,
    pub failures: u32,
    pub since: Stamp,
}

impl Trouble {
    pub fn after(earlier: Option<Self>, error: &str, since: Stamp) -> Self {
        Self { error: error.to_owned(), failures: earlier.map_or(0, |it| it.failures) + 1, since }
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
