//! All that touches the outside: commands, ssh, HTTP, Kubernetes, AWS, and the providers of instances.
//!
//! A [`Host`] turns an effect into its outcome. Commands are started by a keeper process, which outlives
//! the engine and leaves each result in a spool, so a program that uses a `Host` must also call
//! [`keeper_main`] when its only argument is `__keeper`.
//!
//! This crate is the inside of the `rollbook` program, and any release may change any item. The library is
//! `rollbook-engine`.

mod aws;
mod capture;
mod command;
mod environment;
mod executor;
mod host;
mod hostname;
mod kubernetes;
mod listing;
mod mask;
mod network;
mod polling;
mod provider;
mod report;
mod role;
mod secrets;
mod socket;

pub use aws::throttled_calls;
pub use command::{Error, Leftovers, peek};
pub use executor::{Outside, context, has_ended};
pub use host::Host;
pub use hostname::host_name;
pub use role::keeper_main;
