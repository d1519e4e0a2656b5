//! The rollout: takes members through a graph of steps, a few at a time, under an availability budget.

mod budget;
mod definition;
mod events;
mod freshness;
mod health_check;
mod load;
mod machine;
mod member;
mod queue;
mod status;
pub(crate) mod window;

pub use self::definition::{Budget, HEALTH_STEP};
pub(crate) use self::{
    definition::RolloutSettings,
    events::{CanaryEvent, MemberEvent, RolloutEvent, Route, SurveyEvent, WindowEvent, of_member},
    freshness::{Hurdle, ReadTiming},
    load::{WrittenBudget, WrittenRollout, WrittenWindow, rollout},
    machine::{AROUND, Plans, Rollout, Terms},
    queue::Roster,
};
