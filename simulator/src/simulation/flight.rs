//! How far open work has come.

use rollbook_engine::{Ending, LockRequest, Time};
use rollbook_workflows::effect::{EffectRequest, Outcome};

use crate::scene::Scene;

pub enum Stage {
    Queueing(LockRequest),
    Reading(Box<Reading>),
    /// It waits for the system clock to show this time.
    Alarm(Time),
    /// It waits for the change with this ticket.
    Calling(String),
    /// Its end is on its way to the engine.
    Ended(Ending<Outcome>),
    Landed,
}

pub struct Reading {
    pub scene: Scene,
    pub effect_request: EffectRequest,
    pub began: Time,
    /// How many good polls there have been in a row, and since when.
    pub good: Option<(u32, Time)>,
    /// Whether every poll of its gate is to be bad.
    pub is_doomed: bool,
}
