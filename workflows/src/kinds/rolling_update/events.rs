//! What can happen to the listing of the members. This type is part of the stored format.

use crate::prelude::*;

/// An event of the listing of the members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListingEvent {
    Started {},
    /// The first listing, which fixes the set. `last` names those who wait for all others.
    Read {
        members: Vec<Member>,
        last: Vec<String>,
        /// Members that only count towards the budget.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<Member>,
        /// How many of those are kept because `--only` or `--exclude` leaves them out.
        #[serde(default, skip_serializing_if = "is_default")]
        left_out: usize,
        /// The UIDs of all the nodes listed, and of their cluster.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        known: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
    },
    /// A run that loops has no round under way. `fault` is why it cannot list the nodes.
    Resting {
        fault: Option<String>,
    },
    /// A listing without the lock found a change, so the lock is taken and the listing repeated.
    Drifted {},
    /// A later listing: the members whose fields differ, and those that it lacks.
    Reread {
        changed: Vec<Member>,
        last: Vec<String>,
        gone: Vec<String>,
        /// How many new nodes have come that replace none of this run's members.
        #[serde(default)]
        spare: usize,
        /// The fields that differ for many members. See `relisting.rs`.
        #[serde(default, skip_serializing_if = "is_default")]
        volatile: BTreeSet<String>,
        /// If `changed` leaves out members that differ only in such fields, the members that are up to date.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        refreshed: Option<BTreeSet<String>>,
    },
    Failed {
        error: String,
    },
    Dropped {},
}

impl Describe for ListingEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Started {} => Description::Routine("listing the members"),
            Self::Read { members, .. } => news(format!("members listed: {}", members.len())),
            Self::Reread { gone, .. } if gone.is_empty() => Description::Routine("members listed again"),
            Self::Reread { gone, .. } => news(format!("no longer listed: {}", some_of(gone.iter()))),
            Self::Failed { error } => news(format!("the members could not be listed: {error}")),
            Self::Resting { fault: Some(fault) } => news(format!("degraded: {fault}")),
            Self::Resting { fault: None } => news("waiting for a node to be due"),
            Self::Drifted {} => Description::Routine("something has changed"),
            Self::Dropped {} => Description::Routine("listing dropped"),
        }
    }
}
