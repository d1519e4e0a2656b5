//! A sync's machine. It runs the loop of [`crate::reconcile`] over a source of members and a target.
//!
//! An observation leads to one round of changes, which are either all additions or all removals (see `next_round.rs`).
//! This much is particular to a sync:
//!
//! - No run keeps the target's lock while it waits for a person: at a brake, about an addition that was never listed,
//!   or about a listing that has nothing in common with the record.
//! - A change that fails backs off by itself, and does not hold up the others. A run that does not loop fails once a
//!   change or the observation has used up the target's attempts.
//! - The changes that are still queued at a restart are dropped, and both sides are observed again.
//! - There is no rollback.
//!
//! A withdrawal embeds this machine and narrows it to one member, which is why most methods take a [`SyncMode`].

use super::{EntryChange, Owned, Sampling, Sync, SyncEvent, SyncRecord, SyncView};
use crate::{
    prelude::*,
    reconcile::{self, ChangeQueue, Reconciler, at_observation},
    run::{KindCheckpoint, note, revise},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SyncMachine {
    pub(super) reconciler: Reconciler,
    /// The record's entries, by join key.
    pub(super) owned: BTreeMap<String, Owned>,
    /// What the last observation found.
    pub(super) view: Option<SyncView>,
    /// The event since which a person has been asked the same thing.
    pub(super) asked: Stamp,
    /// The entries whose removal a person has approved.
    pub(super) approved: BTreeSet<String>,
    /// True if a person has rejected the removals that the brake holds.
    pub(super) is_rejected: bool,
    /// The question about the listings to which a person has just said yes.
    pub(super) confirmed: Option<String>,
    /// The join keys whose create a person has allowed to be sent again, each with the time of the observation that asked.
    pub(super) retried: BTreeMap<String, Time>,
    pub(super) changes: ChangeQueue<EntryChange>,
    pub(super) sampling: Sampling,
}

/// What a sync's machine is run for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncMode<'a> {
    /// To keep the target in step for ever.
    Loop,
    /// To bring the target in step once.
    Once,
    /// To remove all of the sync's entries.
    Destroy,
    /// To take this member out.
    Withdraw(&'a str),
    /// To let this member back in.
    Return(&'a str),
    /// To add all who lack an entry, now that this member has been replaced.
    Enroll(&'a str),
}

/// A sync, and what its machine is run for.
pub type SyncWithMode<'a> = (&'a Sync, SyncMode<'a>);

impl<'a> SyncMode<'a> {
    /// The member of another run that the machine acts for.
    pub(super) fn member(self) -> Option<&'a str> {
        match self {
            Self::Withdraw(id) | Self::Return(id) | Self::Enroll(id) => Some(id),
            Self::Loop | Self::Once | Self::Destroy => None,
        }
    }

    pub fn of(scope: Scope) -> Self {
        match scope.purpose() {
            Purpose::Keep => Self::Loop,
            Purpose::Once => Self::Once,
            Purpose::Destroy | Purpose::Terminate => Self::Destroy,
        }
    }
}

impl Kind for SyncMachine {
    type Spec = Sync;

    fn new(_: &Sync) -> Self {
        Self::default()
    }

    fn decide(&self, def: &Sync, scope: Scope, directive: Directive) -> Option<Decision> {
        self.decide_in((def, SyncMode::of(scope)), scope, directive)
    }

    fn consult(&self, def: &Sync, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        self.consult_in((def, SyncMode::of(scope)), scope, at, query)
    }

    fn wants_lock(&self, _: &Sync, scope: Scope) -> bool {
        self.wants_lock_in(SyncMode::of(scope))
    }

    fn is_done(&self, _: &Sync, scope: Scope, _: HoldPolicy) -> bool {
        self.is_done_in(SyncMode::of(scope))
    }

    /// The next sync mends whatever this one did, so a rollback has nothing to take back.
    fn has_changed(&self, _: &Sync) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<Sync>> {
        None
    }

    fn apply(
        &mut self,
        def: &Sync,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let event = match event {
            Event::Entry(event) => return self.apply_entry(def, at, event, stamp, notes),
            Event::Sync(event) => event,
            _ => return Err(illegal("a sync")),
        };
        match event {
            SyncEvent::Approved { entries, .. } => {
                self.approved = entries.iter().cloned().collect();
                self.view.iter_mut().for_each(|view| view.brake = None);
                self.is_rejected = false;
                self.reconciler.wake();
            }
            SyncEvent::Rejected { .. } => self.is_rejected = true,
            SyncEvent::Confirmed { question, .. } => {
                self.confirmed = Some(question.clone());
                self.reconciler.wake();
            }
            SyncEvent::Looking { locked } => self.reconciler.on_started(*locked),
            SyncEvent::Drifted {} => self.reconciler.on_drifted(),
            SyncEvent::Inconclusive {} => {
                self.sampling = Sampling::GivenUp;
                self.reconciler.on_drifted();
            }
            SyncEvent::Dropped {} => {
                self.reconciler.on_dropped();
                self.changes.pending.clear();
            }
            SyncEvent::Failed { error } => self.reconciler.on_failed(error, stamp),
            SyncEvent::Read(observed) => {
                let (head, view) = (observed.head.as_ref(), &observed.view);
                notes.extend(head.map(|head| note(SyncRecord::head_key(&def.name), Some(head))));
                revise(&mut self.owned, &observed.owned, &SyncRecord::owned_prefix(&def.name), notes);
                let question =
                    |it: &SyncView| (it.brake.clone().map(|brake| brake.entries), it.question.clone());
                if self.view.as_ref().map(question).unwrap_or_default() != question(view) {
                    self.asked = stamp;
                    self.is_rejected = false;
                }
                self.changes.refill(&observed.changes, |id| view.outstanding.binary_search(id).is_ok());
                self.approved.clone_from(&view.approved);
                self.confirmed = None;
                self.view = Some(view.clone());
                self.reconciler.on_observed(stamp, observed.changes.is_empty());
            }
            _ => return Err(illegal("a sync")),
        }
        Ok(())
    }

    /// A sync that is in step needs nothing but its record. The next machine copies every entry of that into an event.
    fn checkpoint(&self, events: u64) -> Option<KindCheckpoint> {
        let is_in_step = self.convergence() == Convergence::Converged && !self.is_rejected;
        (is_in_step && events > 2 * self.owned.len() as u64).then_some(KindCheckpoint::Sync {})
    }

    fn reopen(&mut self, _: &Sync) {
        self.reconciler.start_over();
        self.is_rejected = false;
        self.changes.backoffs.clear();
    }

    fn status_flags(&self) -> StatusFlags {
        let busy = self.reconciler.is_observing() || !self.changes.in_flight.is_empty();
        StatusFlags { busy, waiting: self.is_asking(), ..StatusFlags::default() }
    }

    fn convergence(&self) -> Convergence {
        let is_in_step = self.view.as_ref().is_some_and(|it| it.outstanding.is_empty());
        if self.lasting_error(1).is_some() {
            Convergence::Degraded
        } else if is_in_step && self.reconciler.is_settled() && !self.is_asking() {
            Convergence::Converged
        } else {
            Convergence::Working
        }
    }
}

impl SyncMachine {
    /// A machine for a withdrawal that observes a sample of the members.
    pub fn sampling() -> Self {
        Self { sampling: Sampling::On, ..Self::default() }
    }

    /// A run that loops only locks its target for a round, and no run keeps it while it waits for a person.
    pub fn wants_lock_in(&self, mode: SyncMode) -> bool {
        !(mode == SyncMode::Loop && self.reconciler.is_watching() || self.is_asking())
    }

    pub(super) fn is_asking(&self) -> bool {
        let Some(view) = &self.view else { return false };
        let is_braked = view.brake.is_some() && !self.is_rejected;
        self.reconciler.is_settled() && (is_braked || !view.doubtful.is_empty() || view.question.is_some())
    }

    /// What keeps the sync from being in step, and has not passed by itself within `attempts`.
    pub(super) fn lasting_error(&self, attempts: u32) -> Option<String> {
        if !self.reconciler.is_settled() {
            return self.reconciler.error_after(attempts);
        }
        let view = self.view.as_ref()?;
        // A change that seemed to succeed gets one more attempt, since the listing may only have lagged.
        let mut backoffs = self.changes.backoffs.iter();
        let exhausted = backoffs.find(|(_, it)| it.attempts >= attempts + u32::from(it.error.is_none()));
        if let Some((name, backoff)) = exhausted {
            let error = backoff
                .error
                .as_deref()
                .unwrap_or("the change reported success, but the target's listing does not show it");
            return Some(format!("could not {name}: {error}"));
        }
        if self.is_rejected {
            return Some("the removals were rejected".into());
        }
        if view.outstanding.is_empty() && !self.is_asking() { view.fault.clone() } else { None }
    }

    pub fn is_done_in(&self, mode: SyncMode) -> bool {
        let is_converged = self.convergence() == Convergence::Converged;
        mode != SyncMode::Loop && is_converged && !self.reconciler.is_observing()
    }

    /// Decides as [`Kind::decide`] does, in the given mode.
    pub fn decide_in(
        &self,
        (def, mode): SyncWithMode,
        scope: Scope,
        directive: Directive,
    ) -> Option<Decision> {
        if self.changes.is_empty() {
            return reconcile::decide(self, (def, mode), scope, directive);
        }
        // What was observed before a restart is not acted on after it.
        let is_stale = self.reconciler.observed.seq < scope.run.attached.seq;
        if !self.changes.pending.is_empty() && (directive.is_winding_up() || is_stale) {
            return Some(at_observation(Decision::record(SyncEvent::Dropped {})));
        }
        self.decide_change(def, scope, directive)
    }

    /// Answers as [`Kind::consult`] does, in the given mode.
    pub fn consult_in(
        &self,
        sync: SyncWithMode,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        match at {
            [_, Segment::Part(key)] => self.consult_change(sync.0, scope, key, query),
            _ => reconcile::consult(self, sync, scope, query),
        }
    }
}
