//! What can happen to a node group as a whole. Its machines' events are a group's.

use super::rules::{ClusterChange, Findings};
use crate::prelude::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeGroupEvent {
    /// A look at the cluster began. It goes on until it has news.
    Looking {
        locked: bool,
    },
    /// A look without the lock has news, so the lock is taken and the look repeated.
    Drifted {},
    Read(Box<NodeGroupObservation>),
    Failed {
        error: String,
    },
    /// The look is given up, and with it the changes that have not begun.
    Dropped {},
    Changing {
        change: Box<ClusterChange>,
    },
    Stopping {},
    Changed {
        what: String,
    },
    /// The object had changed meanwhile, or nobody knows what came of it. The next look tells.
    Missed {},
    Refused {
        error: String,
    },
    /// A person has taken a node out of the budget's count.
    Excused {
        node: String,
    },
}

/// What a look under the lock found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeGroupObservation {
    /// The UID of the cluster.
    pub cluster: String,
    /// Whether the group is being destroyed, and so no longer belongs to that cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
    /// Its changes are only those that can begin now.
    pub found: Findings,
    /// The keys of all the changes that are wanted.
    pub outstanding: Vec<String>,
}

impl Describe for NodeGroupEvent {
    fn describe(&self) -> Description {
        match self {
            NodeGroupEvent::Looking { .. } => Description::Routine("looking at the cluster"),
            NodeGroupEvent::Drifted {} => Description::Routine("something has changed"),
            NodeGroupEvent::Dropped {} => Description::Routine("no longer looking"),
            NodeGroupEvent::Changing { change } if change.is_drain() => {
                news(format!("draining node {}", change.name))
            }
            NodeGroupEvent::Changing { .. } => Description::Routine("making a change"),
            NodeGroupEvent::Stopping {} => Description::Routine("stopping a drain"),
            NodeGroupEvent::Missed {} => {
                Description::Routine("a change may not have been made; looking again")
            }
            NodeGroupEvent::Changed { what } => news(format!("done for {what}")),
            NodeGroupEvent::Failed { error } | NodeGroupEvent::Refused { error } => {
                news(format!("degraded: {error}"))
            }
            NodeGroupEvent::Excused { .. } => news("no longer counts against maxConcurrent"),
            NodeGroupEvent::Read(reading) if reading.found.condemned.is_empty() => {
                Description::Routine("cluster read")
            }
            NodeGroupEvent::Read(reading) => {
                let lines = reading
                    .found
                    .condemned
                    .iter()
                    .map(|(id, cause)| format!("{id} is to be replaced, as {cause}"));
                news(lines.collect::<Vec<_>>().join("; "))
            }
        }
    }
}
