//! All of rollbook's contact with other systems: commands, ssh, HTTP, Kubernetes, AWS, and instance
//! providers.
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
mod context;
mod environment;
mod executor;
mod files;
mod host;
mod kubernetes;
mod listing;
mod mask;
mod network;
mod permits;
mod polling;
mod prelude;
mod provider;
mod report;
mod role;
mod secrets;
mod silence;
mod socket;
mod sync;

pub use aws::throttled_calls;
pub use command::{Error, Leftovers, outage, peek};
pub use environment::host_name;
pub use executor::{HostExecutor, ReleaseHolds, context, has_ended};
pub use files::{FileError, FileStore, PrivateCopies};
pub use host::Host;
pub use kubernetes::{Connection, KubeError, ObjectList, resource};
pub use permits::{is_alive, process_id};
pub use role::keeper_main;
pub use secrets::refuse_secrets_in_files;
