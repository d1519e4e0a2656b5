//! Ansible's inventories, which give the hosts, groups and variables that `ansible-inventory` gives.
//!
//! `ini.rs` and `document.rs` each read one file into an [`Inventory`], and `files.rs` finds the files.

pub mod connection;
pub mod document;
pub mod files;
mod host_entry;
pub mod ini;
mod inventory;
pub mod pattern;
mod python;
pub mod ranges;
mod vars;

pub use self::inventory::Inventory;
