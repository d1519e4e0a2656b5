//! The run of `rollbook permit`: it holds permits for work that rollbook does not do itself.

mod definition;
mod events;
mod machine;

pub use self::definition::{HandPermit, PermitOrder};
pub(crate) use self::{events::HandEvent, machine::HandPermitMachine};
