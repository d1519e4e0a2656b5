//! Every kind of run under seeded faults, judged by the simulated world.
#![allow(clippy::unwrap_used, reason = "a panic in the harness is a failed test")]

mod corners;
mod medium;
mod rehearsals;
mod scenarios;
mod seeds;
mod trial;
mod year;
