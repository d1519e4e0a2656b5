//! Guards watch a whole service while a run changes it, and stop the run if the service gets worse.
//!
//! `poll.rs` makes a guard's request, `judge.rs` and `comparison.rs` turn the answer into a verdict, and `machine.rs`
//! says what follows from verdicts. A rollout and a workflow each own a [`Guards`], and tell it what to judge with a
//! [`Watch`].

mod comparison;
mod definition;
mod events;
mod judge;
mod load;
mod machine;
mod plan;
mod poll;
mod prometheus;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    comparison::FEWEST_TO_COMPARE,
    definition::AlertMatch,
    events::GuardEvent,
    judge::{Subject, SubjectStage},
    load::{GuardedMembers, WrittenGuards, alert_match, guards},
    machine::{Guards, THIRDS, Watch},
    poll::ComparedPeriods,
};
pub use self::{
    definition::{Guard, GuardSource, Metric, Rule},
    events::GuardVerdict,
    plan::PlannedGuard,
    status::GuardStatus,
};
