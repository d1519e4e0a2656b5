//! The built program, used as a person would use it, and judged by the ledgers that its commands write.
//!
//! Tests that need a real server are ignored by default; `tests/with-servers` runs them.
#![allow(clippy::unwrap_used, reason = "a panic in the harness is a failed test")]

mod harness;

mod approval_rules;
mod approvals;
mod aws;
mod balancers;
mod brakes;
mod budget;
mod cancel;
mod children;
mod clocks;
mod compatibility;
mod crashes;
mod definitions;
mod endings;
mod examples;
mod failover;
mod foreground;
mod freezes;
mod groups;
mod guards;
mod hand_permits;
mod health;
mod holds;
mod hosts;
mod http;
mod infrakit;
mod inspection;
mod instance_groups;
mod jobs;
mod leaks;
mod locks;
mod manifests;
mod manual;
mod members;
mod namesakes;
mod node_groups;
mod nodes;
mod notifications;
mod page;
mod params;
mod permits;
mod postgres;
mod provisioning;
mod quorum;
mod rehearsals;
mod rollback;
mod schedules;
mod secrets;
mod server;
mod shells;
mod ssh;
mod stalls;
mod standing_budgets;
mod steps;
mod stored_files;
mod supervision;
mod syncs;
mod terminals;
mod transfers;
mod upkeep;
mod windows;
mod withdrawals;
