//! The events of a node group as a whole. Each zone's machines have the events of a group.

use super::{
    doubt::Doubt,
    rules::{ClusterChange, Findings},
};
use crate::prelude::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeGroupEvent {
    /// An observation of the cluster began. It is repeated until it finds a change.
    Looking {
        locked: bool,
    },
    /// An observation without the lock found a change, so the run takes the lock and observes again.
    Drifted {},
    Read(Box<NodeGroupObservation>),
    Failed {
        error: String,
    },
    /// The observation is abandoned, and so are the changes that have not begun.
    Dropped {},
    Changing {
        change: Box<ClusterChange>,
    },
    Stopping {},
    Changed {
        what: String,
    },
    /// The change met a conflict, or its outcome is unknown. The next observation shows whether it is still needed.
    Missed {},
    Refused {
        error: String,
    },
    /// A person has taken a node out of the budget's count.
    Excused {
        node: String,
    },
    /// A person has let the zones go on in spite of this.
    Accepted {
        doubt: Doubt,
    },
}

/// What an observation under the lock found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeGroupObservation {
    /// The UID of the cluster.
    pub cluster: String,
    /// Whether the group is being destroyed, and so no longer belongs to that cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
    /// What the rules found. Changes that are still in backoff are left out.
    pub found: Findings,
    /// The keys of all the changes that are wanted, including those in backoff.
    pub outstanding: Vec<String>,
}

impl Describe for NodeGroupEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Looking { .. } => Description::Routine("checking the cluster"),
            Self::Drifted {} => Description::Routine("something has changed"),
            Self::Dropped {} => Description::Routine("stopped checking"),
            Self::Changing { change } if change.is_drain() => news(format!("draining node {}", change.name)),
            Self::Changing { .. } => Description::Routine("making a change"),
            Self::Stopping {} => Description::Routine("stopping a drain"),
            Self::Missed {} => Description::Routine("a change may not have been made; checking again"),
            Self::Changed { what } => news(format!("done for {what}")),
            Self::Failed { error } | Self::Refused { error } => news(format!("degraded: {error}")),
            Self::Accepted { .. } => news("approved: the group's machines may be created and replaced"),
            Self::Excused { .. } => news("no longer counts against maxConcurrent"),
            Self::Read(observed) if observed.found.condemned.is_empty() => {
                Description::Routine("cluster read")
            }
            Self::Read(observed) => {
                let condemned = observed.found.condemned.iter();
                let lines = condemned.map(|(id, cause)| format!("{id} is to be replaced, as {cause}"));
                news(lines.collect::<Vec<_>>().join("; "))
            }
        }
    }
}
