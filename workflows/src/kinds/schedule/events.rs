//! What can happen to a schedule.

use crate::{prelude::*, run::moment};

/// An event of a schedule. `due` is the time that it concerns.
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
    /// The timer, or the search for an unfinished run, was given up.
    Dropped {},
}

impl Describe for ScheduleEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Planned { due } => news(format!("the next run is at {}", moment(due))),
            Self::Reached {} => Description::Routine("the next run is due"),
            Self::Missed { due, kept: None } => news(format!("the run due at {} was missed", moment(due))),
            Self::Missed { due, kept: Some(kept) } => {
                news(format!("the runs from {} until just before {} were missed", moment(due), moment(kept)))
            }
            Self::Looking {} => Description::Routine("checking for an unfinished run"),
            Self::Cleared {} => Description::Routine("no earlier run is unfinished"),
            Self::Skipped { due, unfinished } => news(format!(
                "the run due at {} is skipped, as run {unfinished} has not finished",
                moment(due)
            )),
            Self::Queued { unfinished } => news(format!("waiting for run {unfinished} to finish")),
            Self::Starting { .. } => Description::Routine("starting a run"),
            Self::Started { run, .. } => news(format!("started run {run}")),
            Self::Dropped {} => Description::Routine("no longer waiting"),
        }
    }
}
