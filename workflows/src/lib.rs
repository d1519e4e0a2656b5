//! What users write, and the state machines that carry it out. Nothing here does I/O or reads a clock.
//!
//! This crate is the inside of the `rollbook` program, and any release may change any item. The library is
//! `rollbook-engine`.

// A loader or an action that is missing from its list is dead code, and must not compile.
#![deny(dead_code)]

#[macro_use]
mod header;

pub mod aws;
pub mod definition;
pub mod effect;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod guards;
#[macro_use]
pub mod kinds;
pub mod kubernetes;
pub mod limits;
pub mod load;
pub mod members;
pub mod permits;
mod prelude;
#[cfg(test)]
mod properties;
pub mod provider;
mod reconcile;
pub mod rollout;
pub mod run;
pub mod steps;
pub mod syntax;
mod time_zone;

pub use self::time_zone::Zone;
