//! The child of a `withdraw` step: takes one member out of a sync's target, or lets it back in.
//!
//! Users write no document of this kind. Its events are those of a sync.

mod definition;
mod machine;

pub(crate) use self::{definition::Withdrawal, machine::WithdrawalMachine};
