//! Checkpoints: events from which a sync or a schedule can be replayed, so that a prune can drop all before them.
//!
//! A run only records one while it has no question, hold, lock or notification open, so there is little to keep.
//! These types are part of the stored format.

use super::{Run, Summary};
use crate::{
    aws::Accounts,
    kinds::{schedule::Scheduled, sync::Sync},
    limits::CHECKPOINT_EVENTS,
    prelude::*,
};

/// All that a run needs of its past. The fields mean what those of [`Run`] do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    submission: Submission,
    created: Time,
    submitted: Time,
    submitters: Vec<String>,
    host: String,
    accounts: Accounts,
    clock_offset_millis: i64,
    freeze_broken: Option<Time>,
    kind: KindCheckpoint,
}

/// What the run's kind adds to a checkpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KindCheckpoint {
    Sync {},
    /// The last time that was due, and how many runs have been started.
    Schedule {
        due: Time,
        started: usize,
    },
}

impl Summary {
    /// Whether the run is of a kind that records checkpoints, so that its history is worth searching for one.
    pub fn has_checkpoints(&self) -> bool {
        self.loops && [Sync::KIND, Scheduled::KIND].contains(&&*self.kind)
    }
}

impl Run {
    /// The checkpoint to record now, if one is due and nothing would be lost with the present state.
    pub(super) fn due_checkpoint(&self) -> Option<Checkpoint> {
        let events = Some(self.last.seq - self.began).filter(|events| *events >= CHECKPOINT_EVENTS)?;
        let kind = self.machine.checkpoint(events)?;
        let is_undisturbed = self.submission.purpose == Purpose::Keep
            && self.next.is_none()
            && self.lacking.is_none()
            && self.quarantined.is_none()
            && !self.is_paused()
            && self.notifications.is_empty();
        is_undisturbed.then(|| Checkpoint {
            submission: self.submission.clone(),
            created: self.created,
            submitted: self.submitted,
            submitters: self.submitters.clone(),
            host: self.host.clone(),
            accounts: self.accounts.clone(),
            clock_offset_millis: self.clock_offset_millis,
            freeze_broken: self.freeze_broken,
            kind,
        })
    }

    /// The state after a checkpoint. It is that of a run which a process has just taken up.
    pub(super) fn from_checkpoint(checkpoint: &Checkpoint, stamp: Stamp) -> Self {
        let Checkpoint {
            submission,
            created,
            submitted,
            submitters,
            host,
            accounts,
            clock_offset_millis,
            freeze_broken,
            kind,
        } = checkpoint.clone();
        let mut run = Self {
            created,
            submitted,
            submitters,
            host,
            accounts,
            clock_offset_millis,
            attached: Some(stamp),
            epoch: stamp.seq,
            freeze_broken,
            ..Self::new(&submission, stamp)
        };
        run.start.has_passed = true;
        run.machine.restore(&kind);
        run
    }
}
