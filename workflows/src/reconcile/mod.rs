//! The reconcile loop: observe the world, act on what differs, and observe again.
//!
//! Groups, syncs, node groups and looping node replacements all run it. A kind says what to observe and what counts
//! as a change, by implementing [`Reconcile`]. The loop says when to observe, when to lock and when to retry.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | active, or watching | started | observing |
//! | observing, nothing has changed | none: the observation is repeated after the interval | observing |
//! | observing without the lock, something has changed | drifted | active, so it locks and observes again |
//! | observing with the lock, there is work | observed | active: the kind makes its changes |
//! | observing with the lock, there is none | observed | watching |
//! | observing, the observation fails | failed | watching; a run that does not loop backs off, and in the end gives up |
//! | observing, no longer wanted | dropped | as before |
//!
//! A looping run holds its lock only while it is active. So a quiet run writes nothing and blocks nobody, and every
//! change rests on an observation that began under the lock.

mod changes;
mod failures;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    changes::{ChangeQueue, InFlight, QueuedChange},
    failures::FailureStreak,
};
use crate::prelude::*;

use crate::run::RunFacts;

/// The part of a machine's address at which its observation is open. The name is stored.
pub const OBSERVATION_PART: &str = "look";

/// Addresses a decision to the observation.
pub fn at_observation(decision: Decision) -> Decision {
    decision.under(Segment::Part(OBSERVATION_PART.into()))
}

/// The state of the loop.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reconciler {
    stage: LoopStage,
    /// True if the last observation found nothing to do, and nothing has happened since.
    is_resting: bool,
    /// The event that recorded the last good observation.
    pub observed: Stamp,
    /// The observations that have failed since.
    failures: Option<FailureStreak>,
    /// True if an observation has failed since then. Unlike `failures`, this outlasts a drift.
    has_failed: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum LoopStage {
    #[default]
    Idle,
    Observing {
        began_locked: bool,
    },
}

/// An event of the loop. Each kind stores these as events of its own.
#[derive(Debug, PartialEq)]
pub enum LoopEvent<O> {
    Started { locked: bool },
    Drifted,
    Observed(O),
    Failed(String),
    Dropped,
}

/// How a kind wants the loop to behave at this moment.
pub struct Policy {
    /// True if the run goes on for ever, so that it never gives up.
    pub is_looping: bool,
    /// The pause between observations that find no change.
    pub interval: Period,
    /// The backoff after a failed observation, for a run that does not loop.
    pub retry: Retry,
    /// The pause before the first observation.
    pub delay: Period,
    pub lock: LockNeed,
    /// True if a question about the last observation waits for a person.
    pub is_asking: bool,
    /// True if the observation only watches, so that it does not show the run as working.
    pub is_background: bool,
    /// True if the run has reached its goal and is about to end.
    pub is_done: bool,
    /// Why the run fails, if it is to give up now.
    pub fatal_error: Option<String>,
}

/// Whether a kind needs its lock.
#[derive(Clone, Copy, PartialEq)]
pub enum LockNeed {
    /// Not while it only watches.
    Released,
    /// For the work at hand. An observation that began without the lock does not count.
    Wanted,
    /// From the start of the run to its end.
    Throughout,
}

impl LockNeed {
    pub fn wanted_if(condition: bool) -> Self {
        if condition { Self::Wanted } else { Self::Released }
    }
}

/// A kind that runs the loop. `S` is its definition, with whatever else it needs to know.
pub trait Reconcile<S: Copy> {
    /// What one good observation finds, and what the kind will do about it.
    type Observed;

    /// The part of the address at which the observation is open.
    const PART: &'static str = OBSERVATION_PART;

    fn reconciler(&self) -> &Reconciler;

    fn policy(&self, def: S, scope: Scope) -> Policy;

    /// The reads that make up one observation.
    fn query(&self, def: S, renderer: Renderer) -> EffectRequest;

    /// Interprets the outcome of those reads.
    fn observe(&self, def: S, scope: Scope, outcome: &Outcome) -> Result<Self::Observed, String>;

    /// True if an observation differs from the last one that was recorded.
    fn is_news(&self, def: S, scope: Scope, observed: &Self::Observed) -> bool;

    /// The event as this kind stores it. Its `apply` passes each one back to the [`Reconciler`].
    fn stored(event: LoopEvent<Self::Observed>) -> Event;
}

impl Reconciler {
    pub fn on_started(&mut self, began_locked: bool) {
        self.stage = LoopStage::Observing { began_locked };
    }

    pub fn on_drifted(&mut self) {
        self.stage = LoopStage::Idle;
        self.start_over();
    }

    pub fn on_observed(&mut self, stamp: Stamp, is_resting: bool) {
        *self =
            Self { stage: LoopStage::Idle, is_resting, observed: stamp, failures: None, has_failed: false };
    }

    pub fn on_failed(&mut self, error: &str, stamp: Stamp) {
        self.stage = LoopStage::Idle;
        self.has_failed = true;
        self.failures = Some(FailureStreak::after(self.failures.take(), error, stamp));
    }

    pub fn on_dropped(&mut self) {
        self.stage = LoopStage::Idle;
    }

    /// Ends the rest, because something has happened that the next observation must take into account.
    pub fn wake(&mut self) {
        self.is_resting = false;
    }

    pub fn forget_failures(&mut self) {
        self.failures = None;
    }

    pub fn start_over(&mut self) {
        self.wake();
        self.forget_failures();
    }

    /// True if this process has recorded an observation, and none has failed since.
    pub fn is_current(&self, run: &RunFacts) -> bool {
        !self.has_failed && self.observed.seq > run.attached.seq
    }

    pub fn is_observing(&self) -> bool {
        self.stage != LoopStage::Idle
    }

    pub fn is_resting(&self) -> bool {
        self.is_resting
    }

    /// True if there is nothing to do but observe: the last observation found no work, or failed.
    pub fn is_watching(&self) -> bool {
        self.is_resting || self.failures.is_some()
    }

    /// True if the last observation succeeded and found no work.
    pub fn is_settled(&self) -> bool {
        self.is_resting && self.failures.is_none()
    }

    pub fn failures(&self) -> Option<&FailureStreak> {
        self.failures.as_ref()
    }

    /// The last error, if this many observations in a row have failed.
    pub fn error_after(&self, attempts: u32) -> Option<String> {
        self.failures().filter(|streak| streak.failures >= attempts).map(|streak| streak.error.clone())
    }
}

/// Starts or drops an observation, or gives up. A kind calls this whenever it has no changes to make.
pub fn decide<S: Copy, K: Reconcile<S>>(
    kind: &K,
    def: S,
    scope: Scope,
    directive: Directive,
) -> Option<Decision> {
    let (state, policy) = (kind.reconciler(), kind.policy(def, scope));
    let at_observation = |decision: Decision| Some(decision.under(Segment::Part(K::PART.into())));
    // A process that takes the run up observes for itself before it puts a question to a person.
    let is_question_stale = policy.is_asking && state.observed.seq < scope.run.attached.seq;
    if let LoopStage::Observing { began_locked } = state.stage {
        let lacks_lock = !began_locked && policy.lock == LockNeed::Wanted;
        if directive.is_winding_up() || is_question_stale || lacks_lock || policy.fatal_error.is_some() {
            return at_observation(Decision::abandon(K::stored(LoopEvent::Dropped)));
        }
        return None;
    }
    if is_question_stale && !directive.is_winding_up() {
        return at_observation(Decision::record(K::stored(LoopEvent::Drifted)));
    }
    if directive.stop_mode != StopMode::Continue || policy.is_done {
        return None;
    }
    if let Some(cause) = policy.fatal_error {
        return Some(Decision::record(RunEvent::Failing { cause }));
    }
    let locked = policy.lock != LockNeed::Released;
    let is_foreground = locked && !policy.is_asking && !policy.is_background;
    let presence = if is_foreground { scope.presence_of_wait() } else { Presence::Background };
    at_observation(Decision::open(K::stored(LoopEvent::Started { locked }), Intent::Effect, presence))
}

/// Gives the reads of the open observation, or says what their outcome means.
pub fn consult<S: Copy, K: Reconcile<S>>(
    kind: &K,
    def: S,
    scope: Scope,
    query: WorkQuery,
) -> Option<WorkReply> {
    let policy = kind.policy(def, scope);
    let pause = match kind.reconciler().failures() {
        Some(streak) if !policy.is_looping => policy.retry.delay(streak.failures).unwrap_or_default(),
        _ => policy.delay,
    };
    let effect = |renderer: Renderer| EffectRequest::Later(pause, kind.query(def, renderer).into());
    query.reply_with(scope, effect, |ending| {
        let Ending::Outcome(outcome) = ending else { return None };
        Some(match conclude(kind, def, scope, &policy, outcome) {
            Some(event) => Conclusion::Event(K::stored(event)),
            None => Conclusion::Again(policy.interval),
        })
    })
}

/// The event for an outcome, or `None` if it holds nothing new.
fn conclude<S: Copy, K: Reconcile<S>>(
    kind: &K,
    def: S,
    scope: Scope,
    policy: &Policy,
    outcome: &Outcome,
) -> Option<LoopEvent<K::Observed>> {
    let state = kind.reconciler();
    let is_known =
        |error: &str| state.failures().is_some_and(|streak| !streak.is_outdated_by(error, scope.run.now));
    let is_locked =
        state.stage == LoopStage::Observing { began_locked: true } || policy.lock == LockNeed::Throughout;
    match kind.observe(def, scope, outcome) {
        Err(error) if policy.is_looping && is_known(&error) => None,
        Err(error) => Some(LoopEvent::Failed(error)),
        Ok(observed) if state.is_settled() && !kind.is_news(def, scope, &observed) => None,
        Ok(observed) if is_locked => Some(LoopEvent::Observed(observed)),
        Ok(_) => Some(LoopEvent::Drifted),
    }
}
