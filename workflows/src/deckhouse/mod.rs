//! The rules of Deckhouse's node groups, as functions from what a cluster holds to what should change in it.

mod approval;
mod certificate;
mod change;
mod configuration;
mod deletion;
mod examine;
mod node;
pub(crate) mod standby;
mod template;
#[cfg(test)]
mod tests;

pub use self::{
    approval::Concern,
    change::Change,
    configuration::parse_version,
    examine::{Findings, Machine, Picture, World, lists},
};
