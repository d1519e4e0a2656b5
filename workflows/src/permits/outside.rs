//! What a request for permits needs of the store and of the world. The program and the simulator each provide it.

use std::time::Duration;

use rollbook_engine::{CheckedNote, internal::Waiter as LockWaiter};

use super::ProcessId;
use crate::{prelude::*, run::Context};

/// Notes by the rest of their keys, each with its version and its text.
pub type VersionedNotes = BTreeMap<String, (u64, String)>;

/// How another run is doing.
#[derive(Clone, Copy)]
pub struct RunCondition {
    /// Its state at its last commit.
    pub state: State,
    /// Whether a process is working on it.
    pub is_driven: bool,
}

/// The store, the clocks and the effects of the process that asks.
#[allow(async_fn_in_trait, reason = "the simulator's futures are not Send, and the program's are")]
pub trait Outside {
    /// What the system clock shows.
    fn wall_clock(&self) -> Time;

    /// The time since some fixed moment, which setting the system clock does not change.
    fn steady_clock(&self) -> Duration;

    /// The notes whose keys start with `prefix`, as they are at one moment.
    async fn notes(&self, prefix: &str) -> Result<VersionedNotes, String>;

    /// Writes all the notes or none. Returns false if one has another version by now.
    async fn write(&self, notes: &[CheckedNote]) -> Result<bool, String>;

    /// The places in the queues of all fleet locks.
    async fn lock_waiters(&self) -> Result<Vec<LockWaiter>, String>;

    /// How a run is doing, if the store can say.
    async fn run(&self, id: &str) -> Option<RunCondition>;

    /// False if the process is known to have ended. Nothing is known of one on another host.
    fn may_be_alive(&self, process: &ProcessId) -> bool;

    /// What this process has and lacks for the work of another run.
    fn context(&self, submission: &Submission) -> Context;

    /// Carries out an effect that only reads.
    async fn read(&self, effect: EffectRequest) -> Outcome;
}
