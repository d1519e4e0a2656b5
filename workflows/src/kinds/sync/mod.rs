//! `kind: enrollment-sync`: keeps a target's entries in step with a source's members.

mod changes;
mod definition;
mod difference;
mod doubt;
mod events;
mod keys;
mod load;
mod machine;
mod observe;
mod plan;
mod record;
mod status;
mod written;

pub(crate) use self::{
    definition::{EntrySpec, target_lock},
    events::{EntryEvent, SyncEvent},
    load::{BRAKES, EVERY, load_document},
    machine::{SyncMachine, SyncMode},
    record::{Head, SyncRecord, is_claim_of},
    written::WrittenEnrollmentSync,
};
pub use self::{
    definition::{KeySelector, Sync},
    plan::SyncPlan,
};
