//! Permits: the one authority that every run asks before it takes a member out of service.
//!
//! The store has a *ledger* of who has which member out. A part of a run that takes members, such as a rollout, is a
//! *holder*. It registers its list and its limit, asks for a permit, and records the permit in the commit that takes
//! the member.
//!
//! | File | Holds |
//! |---|---|
//! | `ledger.rs` | the records in the store |
//! | `holder.rs` | the state machine that registers, asks, takes and gives back |
//! | `ask.rs`, `view.rs` | one request, and the part of the ledger that bears on it |
//! | `verdict.rs` | what stands in a request's way |
//! | `room.rs` | whether the limits that bind a request have room for it |
//! | `standing.rs`, `checks.rs` | the lists and the checks of standing budgets |
//! | `queue.rs` | who goes first, and which waits would never end |
//!
//! # Why two runs cannot both take the last place
//!
//! Each holder and each standing budget has a *version* note. Holders whose lists overlap are *neighbours*. A grant
//! rewrites the versions of the asker, its neighbours and the member's standing budgets, and the store refuses the
//! commit if any has changed since it was read. So of two grants that bear on one limit, the later one fails, and is
//! asked for again.
//!
//! A holder with no neighbour, no standing budget and no freeze is *alone*. It removes its version, and then takes
//! members without asking, on the condition that the version is still absent. Whoever comes later writes that version
//! before it counts anything, which ends the other's time alone. Each registers before it first reads, so of two
//! that start together at least one sees the other.

mod ask;
mod cache;
mod checks;
mod events;
mod holder;
mod ledger;
mod limit;
mod outside;
mod queue;
mod request;
mod room;
mod standing;
mod verdict;
mod view;

pub use self::{
    ask::{announce, ask, frozen},
    cache::PermitCache,
    ledger::{
        Change, ChangeState, FREEZES, Freeze, Holder, LEDGER, Ledger, Outage, Permit, PermitState, ProcessId,
        is_note_of,
    },
    limit::{Limit, MemberList},
    outside::{Outside, RunCondition, VersionedNotes},
    request::{Answer, FreezeScope, Need, Obstacle, OutElsewhere, PermitRequest, Verdict},
    standing::{StoredBudget, budget_prefix, stored_budget},
};
pub(crate) use self::{
    events::PermitEvent,
    holder::{PERMITS_PART, Permits, Progress as PermitProgress, Want},
    ledger::{BudgetEntry, FREEZE_MARKER, all_permits_resource, budget_notes, freeze_key, permit_resource},
};
