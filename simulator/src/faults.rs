//! The seeded random number generator, and the faults that it injects.

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::prelude::*;

/// Random numbers that are the same for one seed on every machine.
#[derive(Clone)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    /// Creates a generator with this seed.
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Returns true with this probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.0.random::<f64>() < probability
    }

    /// Returns a number below `bound`, or 0 if `bound` is 0.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.random_range(0..bound.max(1))
    }

    /// Picks one of the items, if there are any.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len() as u64) as usize)
    }

    /// Returns a period shorter than `longest`.
    pub fn within(&mut self, longest: Period) -> Period {
        Period::millis(self.below(longest.as_millis()))
    }
}

/// The probability of each kind of fault. By default there are no faults.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FaultRates {
    /// A kill, a power cut or a Ctrl-C. It is drawn before and after each append, and as each change begins and ends.
    pub crash: f64,
    /// An append gets no answer, and may have landed.
    pub store: f64,
    /// A call fails.
    pub failure: f64,
    /// A remote call gets no answer.
    pub loss: f64,
    /// A change leaves its member unhealthy.
    pub breakage: f64,
    /// A reply comes late, a listing lags, or a member is slow to come back.
    pub delay: f64,
    /// A process starts without its run's secrets.
    pub missing_secret: f64,
    /// The system clock is set forward or back before a process's turn.
    pub clock_step: f64,
    /// A health poll of a healthy member fails.
    pub lost_poll: f64,
}

impl FaultRates {
    /// A random mix. Leaving some kinds out lets runs get far enough for the others to matter.
    pub fn random(rng: &mut Rng) -> Self {
        let mut rate = |most: f64| most * [0.0, 0.3, 1.0][rng.below(3) as usize];
        Self {
            crash: rate(0.04),
            store: rate(0.04),
            failure: rate(0.15),
            loss: rate(0.25),
            breakage: rate(0.2),
            delay: rate(0.8),
            missing_secret: rate(0.5),
            clock_step: rate(0.03),
            lost_poll: rate(0.3),
        }
    }
}

/// A fault that was injected, or a consequence of one. A simulation counts each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A process was killed. Its commands lived on.
    Kill,
    /// The host went down, with its processes, its commands and their results.
    PowerCut,
    /// A process was asked to exit, as by Ctrl-C.
    Leave,
    /// A crash came between deciding and the append.
    CrashBeforeAppend,
    /// A crash came between the append and its effects.
    CrashAfterAppend,
    /// A crash came while a change was under way.
    CrashInEffect,
    /// A crash came between a change and the append of its outcome.
    CrashAfterEffect,
    /// An append got no answer, and had not landed.
    AppendLost,
    /// An append got no answer, and had landed.
    AppendUnanswered,
    /// Two runs took one lock, and the second append was refused.
    LockConflict,
    /// A run had to queue for a lock.
    LockBusy,
    /// A later process collected a command's result.
    Collected,
    /// A later process found that a command had never started.
    NeverStarted,
    /// A later process could not tell what had become of a change.
    Unknown,
    /// A change failed.
    ChangeFailed,
    /// A change was stopped while under way.
    ChangeStopped,
    /// A read failed.
    ReadFailed,
    /// A reply was lost.
    ReplyLost,
    /// A reply came late.
    ReplyLate,
    /// A listing did not show the world as it was.
    ListingLagged,
    /// A change left a member unhealthy.
    MemberBroken,
    /// A process took a run up without its secrets.
    SecretMissing,
    /// The system clock was set forward or back.
    ClockStepped,
    /// A listing succeeded and was empty, although there was something to list.
    ListingEmpty,
    /// A run cancelled the one that held its fleet.
    Superseded,
    /// A health poll of a healthy member failed.
    PollLost,
    /// A guard's poll had no data.
    NoData,
    /// An append was refused, because a permit or a freeze had changed since the run read them.
    PermitConflict,
    /// A run had the holds released that an earlier one had left.
    Inherited,
}
