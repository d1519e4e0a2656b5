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
    definition::EntrySpec,
    events::{EntryEvent, SyncEvent, of_entry, of_sync},
    load::{BRAKES, EVERY, lower},
    machine::{Mode, SyncMachine},
    record::{Head, SyncRecord, is_claim_of},
    written::WrittenEnrollmentSync,
};
pub use self::{
    definition::{KeySelector, Sync},
    plan::SyncPlan,
};
