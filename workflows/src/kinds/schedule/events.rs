//! What can happen to a schedule.

use crate::{prelude::*, run::moment};

/// The course of a schedule. `due` is the time that an event concerns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleEvent {
    Planned {
        due: Time,
    },
    Reached {},
    /// The times from `due` on are passed over, but for `kept`, which is due now.
    Missed {
        due: Time,
        kept: Option<Time>,
    },
    Looking {},
    Cleared {},
    Skipped {
        due: Time,
        unfinished: String,
    },
    Queued {
        unfinished: String,
    },
    Starting {
        /// The moment after which the run must not be created.
        deadline: Option<Time>,
    },
    Started {
        due: Time,
        run: String,
    },
    /// The timer or the look was given up.
    Dropped {},
}

impl Describe for ScheduleEvent {
    fn describe(&self) -> Description {
        match self {
            ScheduleEvent::Planned { due } => news(format!("the next run is at {}", moment(due))),
            ScheduleEvent::Reached {} => Description::Routine("the time has come"),
            ScheduleEvent::Missed { due, kept: None } => {
                news(format!("the run of {} was missed", moment(due)))
            }
            ScheduleEvent::Missed { due, kept: Some(kept) } => {
                news(format!("the runs from {} until just before {} were missed", moment(due), moment(kept)))
            }
            ScheduleEvent::Looking {} => Description::Routine("looking for an unfinished run"),
            ScheduleEvent::Cleared {} => Description::Routine("no earlier run is unfinished"),
            ScheduleEvent::Skipped { due, unfinished } => {
                news(format!("the run of {} is skipped, as run {unfinished} has not finished", moment(due)))
            }
            ScheduleEvent::Queued { unfinished } => news(format!("waiting for run {unfinished} to finish")),
            ScheduleEvent::Starting { .. } => Description::Routine("starting a run"),
            ScheduleEvent::Started { run, .. } => news(format!("started run {run}")),
            ScheduleEvent::Dropped {} => Description::Routine("no longer waiting"),
        }
    }
}
