//! A seeded clock, store and fleet around the real core. Nothing here does I/O or reads a clock.
//!
//! A [`Simulation`] drives runs while it injects faults at given [`FaultRates`], and checks what the runs do to its
//! [`World`]. [`rehearse`] does that for one definition, and reports what to expect of it.
//!
//! This crate is the inside of the `rollbook` program, and any release may change any item. The library is
//! `rollbook-engine`.

mod checker;
mod clock;
mod faults;
mod kinds;
mod limits;
mod parts;
mod prelude;
mod rehearsal;
mod simulation;
mod store;
mod task_info;
mod timings;
mod world;

pub use checker::{Check, Violation};
pub use faults::{Fault, FaultRates, Rng};
pub use limits::MADE_UP_MEMBERS;
pub use rehearsal::{
    BadRelease, ChaosRuns, FailureOutlook, FleetOutlook, MemberOut, Place, PowerCutOutlook, Rehearsal,
    RehearsalOptions, StepOutlook, StoreLimits, rehearse,
};
pub use simulation::{RunNumber, Simulation, suggested_fix};
pub use store::LogBackend;
pub use timings::Timings;
pub use world::World;
