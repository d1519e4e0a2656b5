//! An event as it is stored, with what the engine needs to know of it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Address, Time};

/// The first byte of every stored entry and signal. What follows is MessagePack with named fields.
const FORMAT: u8 = 1;

/// One line of a run's history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry<E> {
    /// Its place in the history, from 1.
    pub seq: u64,
    /// When it was recorded. This is the run's own time, which does not follow a step of the system clock.
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub time: Time,
    /// Where it belongs.
    pub at: Address,
    /// What it means to the engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The operator who asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Actor>,
    /// What it means to the workflow.
    pub event: E,
}

impl<E> Entry<E> {
    /// An entry at the root of a run, that means nothing to the engine. A workflow's tests can apply it.
    pub fn new(seq: u64, time: Time, event: E) -> Self {
        Self { seq, time, at: Address::default(), role: None, by: None, event }
    }
}

/// Who asked for something, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Actor {
    /// Their name.
    pub who: String,
    /// What they gave as the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The inbox message that carried the request, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub message: Option<u64>,
}

impl Actor {
    /// A person or a program, by name.
    pub fn new(who: String, reason: Option<String>) -> Self {
        Self { who, reason, message: None }
    }
}

/// What an entry does to the engine's own books.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A process took up the run. The intents that follow were made at its site.
    Attaches {
        /// Where that process leaves the results of its effects.
        site: String,
    },
    /// Work starts at this address once the entry is committed.
    Opens(Intent, Presence),
    /// The work at this address is asked to stop. Its outcome is still to come.
    Stops,
    /// The work at this address is over.
    Closes,
    /// The system clock was stepped. The run's own time goes on evenly.
    StepsClock {
        /// How far the system clock is now ahead of the run's time, in milliseconds.
        offset_millis: i64,
    },
    /// A signal from the inbox was refused, for this reason.
    Refuses(String),
}

/// Work that a run has set in motion.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Intent {
    /// Whatever [`Workflow::effect`](crate::Workflow::effect) gives for the address.
    Effect,
    /// Waiting until this moment of the run's own time, which setting the system clock does not change.
    Timer(Time),
    /// Waiting until the system clock shows this time, as for a date in a calendar.
    Alarm(Time),
    /// Waiting for a lock.
    Lock(LockRequest),
}

/// A request for a lock that all runs of a store share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LockRequest {
    /// The lock.
    pub name: String,
    /// Locks that cannot be given back until this one is had. A cycle among such waits is refused.
    pub within: Vec<String>,
    /// The run that is known to hold it. Any other holder is news, and ends the wait.
    pub holder: Option<String>,
}

/// How much open work needs its engine to stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// It only keeps watch. A run with nothing else open may be waiting for a person.
    Background,
    /// It moves the run on by itself, and loses nothing if the engine leaves.
    Patient,
    /// An engine that is asked to leave sees it through first.
    Urgent,
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = vec![FORMAT];
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| error.to_string())?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match bytes {
        [FORMAT, rest @ ..] => rmp_serde::from_slice(rest).map_err(|error| error.to_string()),
        [format, ..] => {
            Err(format!("it has format {format}, and this rollbook reads {FORMAT}; upgrade rollbook"))
        }
        [] => Err("it is empty".into()),
    }
}
