//! A standing budget: a limit that every run and every permit obeys, whoever asks.
//!
//! Its run only puts it into the ledger, and takes it out when it is cancelled. Those who ask for a permit make its
//! checks, in `permits/standing.rs`.

mod definition;
mod events;
mod load;
mod machine;

pub use self::definition::{StandingBudget, StandingBudgetStatus};
pub(crate) use self::{
    events::BudgetEvent,
    load::{WrittenStandingBudget, load_document},
    machine::BudgetMachine,
};
