//! Entries: events in their stored form, with the fields that the engine adds.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Address, CoreError, Time};

/// The first byte of every stored entry and signal. What follows is MessagePack with named fields.
const FORMAT: u8 = 1;

/// One event in a run's history, with its sequence number, time and address.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry<E> {
    /// The entry's position in the history, starting at 1.
    pub seq: u64,
    /// When the entry was recorded, in the run's own time, which ignores steps of the system clock.
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub time: Time,
    /// The part of the run that the event belongs to.
    pub at: Address,
    /// What the entry means to the engine, such as that work starts or ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The operator whose request caused the entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Actor>,
    /// The workflow's own event.
    pub event: E,
}

impl<E> Entry<E> {
    /// Creates an entry at the root of a run, with no role. This is useful in a workflow's tests.
    pub fn new(seq: u64, time: Time, event: E) -> Self {
        Self { seq, time, at: Address::default(), role: None, by: None, event }
    }

    /// Whether the run can be replayed from this entry, without those before it.
    pub fn is_checkpoint(&self) -> bool {
        matches!(self.role, Some(Role::Checkpoints { .. }))
    }
}

/// Who asked for something, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Actor {
    /// The name of the person or program.
    pub who: String,
    /// The reason that was given for the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The id of the inbox message that carried the request, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<u64>,
}

impl Actor {
    /// Creates an actor from the name of a person or program.
    pub fn new(who: String, reason: Option<String>) -> Self {
        Self { who, reason, message: None }
    }
}

/// How an entry changes what the engine tracks about the run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A process started to drive the run. Work that later entries open belongs to this process's site.
    Attaches {
        /// Where that process leaves the results of its effects.
        site: String,
    },
    /// Work starts at this address once the entry is committed.
    Opens(Intent, Presence),
    /// The work at this address is asked to stop. Its outcome is still to come.
    Stops,
    /// The work at this address has ended.
    Closes,
    /// The system clock was stepped. The run's own time continues without a jump.
    StepsClock {
        /// How far the system clock is now ahead of the run's time, in milliseconds.
        offset_millis: i64,
    },
    /// A signal from the inbox was refused, for this reason.
    Refuses(String),
    /// No work is open, and the run's state [begins again](crate::Workflow::checkpoint) from this entry alone. So
    /// the entries before it can be dropped.
    Checkpoints {
        /// The site of the process that drives the run.
        site: String,
        /// How far the system clock is ahead of the run's time, in milliseconds.
        clock_offset_millis: i64,
    },
}

/// The kinds of work that a run can start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Intent {
    /// The effect that [`Workflow::effect`](crate::Workflow::effect) returns for the address.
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
    /// The name of the lock.
    pub name: String,
    /// The locks that the run holds and cannot release until it has this one. The engine uses them to detect
    /// deadlocks.
    pub within: Vec<String>,
    /// The run that is known to hold the lock. If another run holds it, the wait ends with
    /// [`Ending::Busy`](crate::Ending::Busy).
    pub holder: Option<String>,
}

/// Whether a piece of open work needs the engine to keep running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// The work only monitors something. A run with no other open work may be waiting for a person.
    Background,
    /// The work moves the run forward, and can be resumed without loss if the engine exits.
    Patient,
    /// An engine that is asked to exit finishes this work first.
    Urgent,
}

/// Encodes an entry for the store.
pub fn encode_entry<E: Serialize>(entry: &Entry<E>) -> Result<Vec<u8>, CoreError> {
    encode(entry).map_err(|cause| CoreError::at(entry.seq, cause))
}

/// Decodes a stored entry, and checks that it has the sequence number `seq`.
pub fn decode_entry<E: DeserializeOwned>(seq: u64, bytes: &[u8]) -> Result<Entry<E>, CoreError> {
    let entry: Entry<E> = decode(bytes).map_err(|cause| CoreError::at(seq, cause))?;
    if entry.seq == seq { Ok(entry) } else { Err(CoreError::at(seq, format!("found event {}", entry.seq))) }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(256);
    encode_into(value, &mut bytes)?;
    Ok(bytes)
}

/// The writer is not a type parameter, because each type of writer would have all encoders compiled again.
pub(crate) fn encode_into(value: &impl Serialize, out: &mut dyn std::io::Write) -> Result<(), String> {
    out.write_all(&[FORMAT]).map_err(|error| error.to_string())?;
    rmp_serde::encode::write_named(out, value).map_err(|error| error.to_string())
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
