//! `kind: enrollment-sync`: keeps a target's entries in step with a source's members.

mod changes;
mod definition;
mod difference;
mod events;
mod keys;
mod load;
mod machine;
mod next_round;
mod observe;
mod plan;
mod record;
mod sample;
mod status;
mod untrusted;
mod written;

pub(crate) use self::{
    definition::{EntrySpec, target_lock},
    events::{EntryEvent, SyncEvent},
    load::{BRAKES, EVERY, load_document},
    machine::{SyncMachine, SyncMode, SyncWithMode},
    record::{Head, SyncRecord, is_claim_of},
    written::WrittenEnrollmentSync,
};
pub use self::{
    definition::{KeySelector, Sync},
    plan::SyncPlan,
    record::{SYNC_NOTES, files_of_syncs},
};
use self::{
    difference::{Params, Sides, SyncDifference},
    events::{Brake, EntryChange, RemovalReason, SyncObservation, SyncView},
    observe::Comparison,
    record::{EntryState, Owned},
    sample::Sampling,
};
