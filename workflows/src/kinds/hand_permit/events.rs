//! What can happen to permits that were taken by hand. This type is part of the stored format.

use crate::{permits::ProcessId, prelude::*};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandEvent {
    /// The permits wait for whoever asked, who may have gone meanwhile.
    Offered {},
    /// Nobody has come for them in time, so they go back.
    Lapsed {},
    Confirmed {},
    Running {
        processes: Vec<ProcessId>,
    },
    Exited {
        status: u8,
    },
    Released {
        members: Vec<String>,
    },
}

impl Describe for HandEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Offered {} => Description::Routine("waiting for whoever asked to use the permits"),
            Self::Lapsed {} => news("the process that asked for the permits has gone, so they are released"),
            Self::Confirmed {} => Description::Routine("the permits are in use"),
            Self::Running { processes } if processes.len() == 1 => {
                Description::Routine("starting the command")
            }
            Self::Running { .. } => news("the command is running"),
            Self::Exited { status: 0 } => news("the command has succeeded"),
            Self::Exited { status } => news(format!(
                "the command has failed with exit status {status}, so the permits stay in force"
            )),
            Self::Released { members } => {
                news(format!("gave back the permit for {}", some_of(members.iter())))
            }
        }
    }
}
