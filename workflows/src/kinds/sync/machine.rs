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

use std::collections::{BTreeMap, BTreeSet};

use rollbook_engine::{Intent, Presence, Segment, Time};
use serde::{Deserialize, Serialize};

use super::{EntryEvent, Sync, SyncEvent, SyncRecord, changes::SyncRound, events::SyncView, record::Owned};
use crate::{
    reconcile::{Trouble, here},
    run::{
        Applied, Ask, Drive, Event, Move, Notes, Pace, Pulse, Purpose, Reply, RunEvent, Scope, Stamp,
        illegal, note, revise,
    },
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SyncMachine {
    /// Whether the look under way, if there is one, began under the lock.
    pub(super) look: Option<bool>,
    /// Whether the last look found nothing to do yet.
    pub(super) is_resting: bool,
    pub(super) owned: BTreeMap<String, Owned>,
    pub(super) picture: Option<SyncView>,
    pub(super) looked: Stamp,
    /// The entry since which a person has been asked the same thing.
    pub(super) braked: Stamp,
    pub(super) approved: BTreeSet<String>,
    pub(super) is_rejected: bool,
    /// The question about the listings to which a person has just said yes.
    pub(super) confirmed: Option<String>,
    pub(super) round: SyncRound,
    /// Changes that were sent and are still asked for, by name.
    pub(super) failing: BTreeMap<String, Failure>,
    pub(super) trouble: Option<Trouble>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) member: String,
    /// Why it last failed, unless it claimed to succeed.
    pub(super) error: Option<String>,
    pub(super) failures: u32,
    pub(super) since: Stamp,
    pub(super) retry_at: Time,
}

impl Failure {
    pub(super) fn new(member: &str, since: Stamp) -> Self {
        Self { member: member.to_owned(), error: None, failures: 0, since, retry_at: since.time }
    }

    pub(super) fn record(&mut self, def: &Sync, event: &EntryEvent, stamp: Stamp) {
        (self.error, self.retry_at) = match event {
            EntryEvent::Failed { error, retry_at, .. } => (Some(error.clone()), *retry_at),
            _ if self.failures == 0 => (None, stamp.time),
            _ => (None, stamp.time + def.target.retry.pause(self.failures)),
        };
        self.failures += 1;
    }
}

/// What a sync's machine is run for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode<'a> {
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

impl<'a> Mode<'a> {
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
    pub fn apply(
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
                (self.is_resting, self.is_rejected) = (false, false);
            }
            SyncEvent::Rejected { .. } => self.is_rejected = true,
            SyncEvent::Confirmed { question, .. } => {
                (self.confirmed, self.is_resting) = (Some(question.clone()), false)
            }
            SyncEvent::Looking { .. } => {}
            SyncEvent::Drifted {} => (self.is_resting, self.trouble) = (false, None),
            SyncEvent::Dropped {} => self.round.queue.clear(),
            SyncEvent::Failed { error } => {
                self.trouble = Some(Trouble::after(self.trouble.take(), error, stamp));
            }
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
                self.failing.retain(|_, failure| outstanding.binary_search(&failure.member).is_ok());
                self.approved.clone_from(&reading.picture.approved);
                self.confirmed = None;
                self.round.queue = reading.changes.iter().cloned().collect();
                (self.picture, self.looked, self.trouble) = (Some(reading.picture.clone()), stamp, None);
                self.is_resting = reading.changes.is_empty();
            }
            _ => return Err(illegal("a sync")),
        }
        if matches!(at, [Segment::Part(_)]) {
            self.look = if let SyncEvent::Looking { locked } = *event { Some(locked) } else { None };
        }
        Ok(())
    }

    /// Forgets its failures, for another attempt.
    pub fn start_over(&mut self) {
        (self.is_resting, self.trouble, self.is_rejected) = (false, None, false);
        self.failing.clear();
    }

    /// A run that loops only locks its target for a round, and no run keeps it while it waits for a person.
    pub fn wants_lock(&self, mode: Mode) -> bool {
        let is_watching = self.is_resting && (mode == Mode::Loop || self.is_asking());
        !(is_watching || mode == Mode::Loop && self.trouble.is_some())
    }

    fn is_asking(&self) -> bool {
        let asks = |picture: &SyncView| {
            picture.brake.is_some() && !self.is_rejected
                || !picture.doubtful.is_empty()
                || picture.question.is_some()
        };
        self.is_resting && self.trouble.is_none() && self.picture.as_ref().is_some_and(asks)
    }

    /// What keeps it from being in step, and will not pass by itself within `attempts`.
    pub(super) fn complaint(&self, attempts: u32) -> Option<String> {
        if let Some(trouble) = &self.trouble {
            return (trouble.failures >= attempts).then(|| trouble.error.clone());
        }
        let picture = self.picture.as_ref().filter(|_| self.is_resting)?;
        let exhausted =
            self.failing.iter().find(|(_, it)| it.failures >= attempts + u32::from(it.error.is_none()));
        let failed = exhausted.map(|(name, it)| {
            format!("could not {name}: {}", it.error.as_deref().unwrap_or("the listing does not show it"))
        });
        let rejected = self.is_rejected.then(|| "the removals were rejected".to_owned());
        failed
            .or(rejected)
            .or(picture.fault.clone().filter(|_| picture.outstanding.is_empty() && !self.is_asking()))
    }

    /// Whether it has converged, or why it cannot, or `None` while it is at work.
    pub fn verdict(&self) -> Option<bool> {
        let is_settled = self.is_resting
            && self.trouble.is_none()
            && self.picture.as_ref().is_some_and(|it| it.outstanding.is_empty());
        if self.complaint(1).is_some() {
            Some(false)
        } else {
            (is_settled && !self.is_asking()).then_some(true)
        }
    }

    pub fn is_done(&self, mode: Mode) -> bool {
        mode != Mode::Loop && self.verdict() == Some(true) && self.look.is_none()
    }

    pub fn pulse(&self) -> Pulse {
        Pulse {
            busy: self.look.is_some() || !self.round.flying.is_empty(),
            waiting: self.is_asking(),
            ..Pulse::default()
        }
    }

    pub fn decide(&self, def: &Sync, mode: Mode, scope: Scope, drive: Drive) -> Option<Move> {
        let dropped = SyncEvent::Dropped {};
        let complaint = self.complaint(def.target.retry.attempts).filter(|_| mode != Mode::Loop);
        // What was found before a restart is neither acted on nor asked about after it.
        let is_stale = self.looked.seq < scope.run.attached.seq;
        if let Some(is_locked) = self.look {
            let is_needless =
                drive.is_winding_up() || complaint.is_some() || !is_locked && self.wants_lock(mode);
            return (is_needless || is_stale && self.is_asking()).then(|| here(Move::abandon(dropped)));
        }
        if is_stale && self.is_asking() && !drive.is_winding_up() {
            return Some(here(Move::record(SyncEvent::Drifted {})));
        }
        if !self.round.queue.is_empty() && (drive.is_winding_up() || is_stale) {
            return Some(here(Move::record(dropped)));
        }
        if !self.round.queue.is_empty() || !self.round.flying.is_empty() {
            return self.round.decide(def, scope, drive);
        }
        if drive.pace != Pace::Go || self.is_done(mode) {
            return None;
        }
        if let Some(cause) = complaint {
            return Some(Move::record(RunEvent::Failing { cause }));
        }
        let locked = self.wants_lock(mode);
        let presence = if locked { scope.presence_of_wait() } else { Presence::Background };
        Some(here(Move::open(SyncEvent::Looking { locked }, Intent::Effect, presence)))
    }

    pub fn consult(&self, def: &Sync, mode: Mode, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        if let [_, Segment::Part(name)] = at {
            let failures = self.failing.get(name).map_or(0, |failure| failure.failures);
            return self.round.consult(def, scope, name, failures, ask);
        }
        ask.reply_for_look(
            scope,
            |renderer| self.errand(def, mode, renderer),
            |outcome| self.conclude(def, mode, scope, outcome),
        )
    }
}
