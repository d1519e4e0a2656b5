//! An enrollment sync: looks at a source and a target, makes one round of changes, and looks again.
//!
//! | From | Event | To |
//! |---|---|---|
//! | idle | looking | looking |
//! | looking | read | a round of additions or of removals; with neither to make, at rest |
//! | looking, at rest, without the lock | drifted | idle, wanting the lock |
//! | looking | failed | idle; after the last attempt, a run that does not loop fails |
//! | a round | its last entry's end, or dropped | idle |
//!
//! A withdrawal is the same machine, narrowed to one member.

use super::{
    Sync, SyncEvent, SyncRecord,
    events::{EntryChange, SyncView},
    record::Owned,
};
use crate::{
    prelude::*,
    reconcile::{self, ChangeQueue, Reconciler, at_observation},
    run::{note, revise},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SyncMachine {
    pub(super) reconciler: Reconciler,
    pub(super) owned: BTreeMap<String, Owned>,
    pub(super) picture: Option<SyncView>,
    /// The entry since which a person has been asked the same thing.
    pub(super) braked: Stamp,
    pub(super) approved: BTreeSet<String>,
    pub(super) is_rejected: bool,
    /// The question about the listings to which a person has just said yes.
    pub(super) confirmed: Option<String>,
    pub(super) changes: ChangeQueue<EntryChange>,
}

/// What a sync's machine is run for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncMode<'a> {
    Loop,
    Once,
    Destroy,
    /// To take this member out.
    Withdraw(&'a str),
    /// To let this member back in.
    Return(&'a str),
    /// To add all who lack an entry, now that this member has been replaced.
    Enroll(&'a str),
}

impl<'a> SyncMode<'a> {
    /// The member of another run that it acts for.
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

impl SyncMachine {
    /// A run that loops only locks its target for a round, and no run keeps it while it waits for a person.
    pub fn wants_lock_in(&self, mode: SyncMode) -> bool {
        !(mode == SyncMode::Loop && self.reconciler.is_watching() || self.is_asking())
    }

    pub(super) fn is_asking(&self) -> bool {
        let asks = |picture: &SyncView| {
            picture.brake.is_some() && !self.is_rejected
                || !picture.doubtful.is_empty()
                || picture.question.is_some()
        };
        self.reconciler.is_settled() && self.picture.as_ref().is_some_and(asks)
    }

    /// What keeps it from being in step, and will not pass by itself within `attempts`.
    pub(super) fn complaint(&self, attempts: u32) -> Option<String> {
        if !self.reconciler.is_settled() {
            return self.reconciler.error_after(attempts);
        }
        let picture = self.picture.as_ref()?;
        // A change that seemed to succeed gets one more attempt, since the listing may only have lagged.
        let exhausted = self
            .changes
            .backoffs
            .iter()
            .find(|(_, it)| it.attempts >= attempts + u32::from(it.error.is_none()));
        let failed = exhausted.map(|(name, it)| {
            format!("could not {name}: {}", it.error.as_deref().unwrap_or("the listing does not show it"))
        });
        let rejected = self.is_rejected.then(|| "the removals were rejected".to_owned());
        failed
            .or(rejected)
            .or(picture.fault.clone().filter(|_| picture.outstanding.is_empty() && !self.is_asking()))
    }

    pub fn is_done_in(&self, mode: SyncMode) -> bool {
        mode != SyncMode::Loop
            && self.convergence() == Convergence::Converged
            && !self.reconciler.is_observing()
    }

    pub fn decide_in(
        &self,
        def: &Sync,
        mode: SyncMode,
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

    pub fn consult_in(
        &self,
        def: &Sync,
        mode: SyncMode,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        match at {
            [_, Segment::Part(key)] => self.consult_change(def, scope, key, query),
            _ => reconcile::consult(self, (def, mode), scope, query),
        }
    }
}

impl Kind for SyncMachine {
    type Spec = Sync;

    fn new(_: &Sync) -> Self {
        Self::default()
    }

    fn decide(&self, def: &Sync, scope: Scope, directive: Directive) -> Option<Decision> {
        self.decide_in(def, SyncMode::of(scope), scope, directive)
    }

    fn consult(&self, def: &Sync, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        self.consult_in(def, SyncMode::of(scope), scope, at, query)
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
                self.picture.iter_mut().for_each(|picture| picture.brake = None);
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
            SyncEvent::Dropped {} => {
                self.reconciler.on_dropped();
                self.changes.pending.clear();
            }
            SyncEvent::Failed { error } => self.reconciler.on_failed(error, stamp),
            SyncEvent::Read(reading) => {
                notes.extend(
                    reading.head.as_ref().map(|head| note(SyncRecord::head_key(&def.name), Some(head))),
                );
                revise(&mut self.owned, &reading.owned, &SyncRecord::owned_prefix(&def.name), notes);
                let asked = |picture: &SyncView| {
                    (picture.brake.as_ref().map(|brake| brake.entries.clone()), picture.question.clone())
                };
                if self.picture.as_ref().map(asked).unwrap_or_default() != asked(&reading.picture) {
                    (self.braked, self.is_rejected) = (stamp, false);
                }
                let outstanding = &reading.picture.outstanding;
                self.changes.refill(&reading.changes, |member| outstanding.binary_search(member).is_ok());
                self.approved.clone_from(&reading.picture.approved);
                self.confirmed = None;
                self.picture = Some(reading.picture.clone());
                self.reconciler.on_observed(stamp, reading.changes.is_empty());
            }
            _ => return Err(illegal("a sync")),
        }
        Ok(())
    }

    fn reopen(&mut self, _: &Sync) {
        self.reconciler.start_over();
        self.is_rejected = false;
        self.changes.backoffs.clear();
    }

    fn status_flags(&self) -> StatusFlags {
        StatusFlags {
            busy: self.reconciler.is_observing() || !self.changes.in_flight.is_empty(),
            waiting: self.is_asking(),
            ..StatusFlags::default()
        }
    }

    fn convergence(&self) -> Convergence {
        let is_in_step =
            self.reconciler.is_settled() && self.picture.as_ref().is_some_and(|it| it.outstanding.is_empty());
        if self.complaint(1).is_some() {
            Convergence::Degraded
        } else if is_in_step && !self.is_asking() {
            Convergence::Converged
        } else {
            Convergence::Working
        }
    }
}
