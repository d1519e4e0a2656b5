//! The run that starts a definition at the times of its `schedule`.

mod definition;
mod events;
mod load;
mod machine;

pub(crate) use self::{
    definition::Schedule,
    events::ScheduleEvent,
    load::{WrittenSchedule, schedule},
    machine::ScheduleMachine,
};
pub use self::{
    definition::{Overlap, Scheduled},
    machine::ScheduleStatus,
};
