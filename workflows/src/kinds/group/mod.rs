//! `kind: rolling-update` with `group`: keeps a number of instances, and updates them by replacing them.

mod action;
mod definition;
mod difference;
mod embedded;
mod events;
mod load;
mod machine;
mod next_round;
mod observe;
mod plan;
mod record;
mod status;
mod strategies;
mod unlisted;

pub(crate) use self::{
    action::Provide,
    events::GroupEvent,
    load::{WrittenGroup, hash, load, logical_ids},
    machine::GroupMachine,
    record::{GroupRecord, RETIRED, recently_retired},
};
use self::{
    definition::CREATE_STEP,
    difference::Difference,
    events::{GroupObservation, Next},
    record::{Changes, Down, Instance, Service, Version},
};
pub use self::{
    definition::{Allocation, DESTROY_STEP, Goal, Group},
    plan::PlannedGroup,
    status::GroupStatus,
};
