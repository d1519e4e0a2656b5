//! What the engine and the `rollbook` program need beyond the documented interface.
//!
//! Anything here may change in any release.

pub use crate::{
    embedded::{Damage, Findings, Loss, check, relocate, repair, salvage, store_exists},
    lease_guard::LeaseGuard,
    postgres::{has_password, store_id, without_password},
    store::{
        BLOBS, Backend, Bytes, Cell, CellWrite, Commit, Contents, Lease, Message, Snapshot, Until,
        encoded_summary,
    },
};

/// Exports and imports of a whole store.
pub mod export {
    pub use crate::export::*;
}
