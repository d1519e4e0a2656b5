//! What can happen between a holder and the ledger. This type is part of the stored format.

use super::{Answer, Holder, Verdict};
use crate::prelude::*;

/// `holder.rs` has the transitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermitEvent {
    /// The holder is entered in the ledger with its list, and with a permit for each member that it has out already.
    Registered {
        name: String,
        record: Box<Holder>,
    },
    /// With `is_final`, the holder's own checks are done.
    Asking {
        is_final: bool,
    },
    Answered(Box<Answer>),
    /// The holder no longer asks, and has left the queue.
    Dropped {},
    /// A person lets the holder take a member over from another run.
    Approved {
        wait: String,
        question: String,
        members: Vec<String>,
    },
    /// The holder has these members' permits. A rollout records a take with the member's own event.
    Taken {
        members: Vec<String>,
    },
    /// The holder takes no more members, and keeps only the permits of those with a hold in force.
    Closed {},
    /// A person says that these members, which the ended run had kept permits for, are back in service.
    Returned {
        members: Vec<String>,
    },
    /// The run has ended, so another may inherit the permits that it keeps.
    Left {},
}

impl Describe for PermitEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Registered { .. } => Description::Routine("members registered for permits"),
            Self::Asking { .. } => Description::Routine("asking for permits"),
            Self::Answered(answer) if !answer.warnings.is_empty() => {
                news(format!("warning: {}", answer.warnings.join("; ")))
            }
            Self::Answered(answer) => match &answer.verdict {
                Verdict::Alone => Description::Routine("no other run or budget covers the members"),
                Verdict::Ready => Description::Routine("permits read"),
                Verdict::Granted { .. } => Description::Routine("permit granted"),
                Verdict::Wait(obstacle) => news(format!("waiting: {}", obstacle.explain())),
                Verdict::Deadlock(cause) => news(format!("cannot wait: {cause}")),
            },
            Self::Dropped {} => Description::Routine("no longer asking for permits"),
            Self::Approved { members, .. } => {
                news(format!("approved to take over {}", some_of(members.iter())))
            }
            Self::Taken { members } => news(format!("has the permit for {}", some_of(members.iter()))),
            Self::Returned { members } => {
                news(format!("gave back the permit for {}", some_of(members.iter())))
            }
            Self::Closed {} => Description::Routine("no more permits needed"),
            Self::Left {} => Description::Routine("members with a hold in force stay out of service"),
        }
    }
}
