//! The rollout: takes members through a graph of steps, a few at a time, under an availability budget.

mod admission;
mod budget;
mod definition;
mod events;
mod freshness;
mod health_check;
mod load;
mod machine;
mod member;
mod permits;
mod plan;
mod queue;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod waves;
pub(crate) mod window;

pub(crate) use self::{
    definition::RolloutSettings,
    events::{CanaryEvent, HealthCheckEvent, MemberEvent, RolloutEvent, Strategy, WaveEvent, WindowEvent},
    freshness::{Precondition, ReadTiming, listing_life},
    load::{WrittenBudget, WrittenRollout, WrittenWindow, max_per, rollout},
    machine::{AROUND, Rollout},
    member::MemberState,
    queue::MemberQueue,
    spec::{MemberSteps, RolloutSpec},
    waves::Waves,
};
pub use self::{
    definition::{Budget, HEALTH_STEP},
    plan::{PlannedRollout, PlannedWaves},
};
