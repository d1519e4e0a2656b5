//! The state machine, which has no I/O and no clock.
//!
//! | Stage | Event | Next stage |
//! |---|---|---|
//! | ready | `Moving`, which opens the effect | moving |
//! | moving | `Moved` | moved |
//! | moving | `Missed` | ready, with the same shard |
//! | moving | `Failed` | ready, and stopped |
//! | moved | `Settling`, which opens a timer | settling |
//! | settling | `Settled` | ready |

use std::collections::VecDeque;

use rollbook_engine::{
    Activity, Address, Conclusion, Decision, Ending, Entry, IllegalEvent, Intent, Moment, Note, Period,
    Presence, Refusal, Standing, Time, Workflow,
};
use serde::{Deserialize, Serialize};

const SETTLE: Period = Period::millis(200);

/// Events are stored permanently, so a field that is added later needs a default.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Created { uid: String, shards: Vec<String> },
    TakenUp,
    Moving { shard: String },
    Moved,
    Missed,
    Failed { cause: String },
    Settling,
    Settled,
    Stopped,
    Refused { cause: String },
}

impl From<Refusal> for Event {
    fn from(Refusal(cause): Refusal) -> Self {
        Self::Refused { cause }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Signal {
    /// Finish the current move, and begin no other.
    Stop,
}

pub struct Move {
    pub shard: String,
}

pub enum Outcome {
    Moved,
    /// An earlier process recorded the intent, and its request never arrived.
    NotSent,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Rebalance {
    uid: String,
    left: VecDeque<String>,
    stage: Stage,
    is_stopped: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    Ready,
    Moving,
    Moved,
    Settling,
}

impl Rebalance {
    fn next(&self) -> Option<&String> {
        if self.is_stopped { None } else { self.left.front() }
    }
}

impl Workflow for Rebalance {
    type Event = Event;
    type Signal = Signal;
    type Effect = Move;
    type Outcome = Outcome;
    type Context = ();
    /// How many shards are left.
    type Summary = usize;

    const LAYOUT: &'static str = "rebalance 1";

    fn begin(first: &Entry<Event>) -> Result<Self, IllegalEvent> {
        let Event::Created { uid, shards } = &first.event else {
            return Err(IllegalEvent("a run must begin with its creation".into()));
        };
        Ok(Self { uid: uid.clone(), left: shards.clone().into(), stage: Stage::Ready, is_stopped: false })
    }

    fn apply(&mut self, entry: &Entry<Event>) -> Result<Vec<Note>, IllegalEvent> {
        match (self.stage, &entry.event) {
            (Stage::Ready, Event::Moving { .. }) => self.stage = Stage::Moving,
            (Stage::Moving, Event::Moved) => {
                self.left.pop_front();
                self.stage = Stage::Moved;
            }
            (Stage::Moving, Event::Missed) | (Stage::Settling, Event::Settled) => self.stage = Stage::Ready,
            (Stage::Moving, Event::Failed { .. }) => {
                self.stage = Stage::Ready;
                self.is_stopped = true;
            }
            (Stage::Moved, Event::Settling) => self.stage = Stage::Settling,
            (_, Event::Stopped) => self.is_stopped = true,
            (_, Event::TakenUp | Event::Refused { .. }) => {}
            (_, event) => return Err(IllegalEvent(format!("{event:?} cannot come here"))),
        }
        Ok(Vec::new())
    }

    fn uid(&self) -> &str {
        &self.uid
    }

    fn attach(&self, _: &()) -> Event {
        Event::TakenUp
    }

    fn admit(&self, signal: &Signal, _: Time) -> Result<Vec<Decision<Event>>, Refusal> {
        match signal {
            Signal::Stop if self.next().is_none() => Err(Refusal("no move is left to stop".into())),
            Signal::Stop => Ok(vec![Decision::record(Event::Stopped)]),
        }
    }

    fn decide(&self, moment: Moment) -> Option<Decision<Event>> {
        match self.stage {
            Stage::Ready if !moment.leaving => {
                let shard = self.next()?.clone();
                Some(Decision::open(Event::Moving { shard }, Intent::Effect, Presence::Urgent))
            }
            Stage::Moved => {
                Some(Decision::open(Event::Settling, Intent::Timer(moment.now + SETTLE), Presence::Patient))
            }
            _ => None,
        }
    }

    fn effect(&self, _: &Address, _: &()) -> Option<Move> {
        Some(Move { shard: self.left.front()?.clone() })
    }

    fn conclude(&self, _: &Address, ending: &Ending<Outcome>, _: Time) -> Option<Conclusion<Event>> {
        Some(Conclusion::Event(match ending {
            Ending::Outcome(Outcome::Moved) => Event::Moved,
            Ending::Outcome(Outcome::NotSent) => Event::Missed,
            Ending::Outcome(Outcome::Failed(cause)) => Event::Failed { cause: cause.clone() },
            Ending::Elapsed => Event::Settled,
            _ => return None,
        }))
    }

    fn standing(&self, _: Activity) -> Standing {
        if self.stage == Stage::Ready && self.next().is_none() {
            Standing::Finished
        } else {
            Standing::Working
        }
    }

    fn summary(&self, _: Activity) -> usize {
        self.left.len()
    }
}
