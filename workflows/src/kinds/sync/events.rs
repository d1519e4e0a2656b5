//! What can happen to a sync, and to one of its entries.

use super::{Head, Owned};
use crate::{
    prelude::*,
    reconcile::QueuedChange,
    run::{Weight, moment},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncEvent {
    /// An observation of both sides began. It is repeated until it finds a change.
    Looking {
        locked: bool,
    },
    /// An observation without the lock found a change, so the lock is taken and the observation repeated.
    Drifted {},
    Read(Box<SyncObservation>),
    /// A withdrawal's sample of the members has left a doubt, so all are observed.
    Inconclusive {},
    Failed {
        error: String,
    },
    Dropped {},
    /// A withdrawal has found the sync that it acts for, if there is one.
    Found {
        sync: Option<Box<Head>>,
    },
    /// A member was claimed, so that no round puts it back.
    Claimed {
        claim: String,
        id: String,
    },
    Unclaimed {
        claim: String,
    },
    Approved {
        wait: String,
        entries: Vec<String>,
    },
    Rejected {
        wait: String,
        entries: Vec<String>,
    },
    /// A person says that the listings are right, although they have nothing in common with the record.
    Confirmed {
        wait: String,
        question: String,
    },
}

/// What an observation under the lock found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SyncObservation {
    /// What other runs need to act for this sync, where that is not stored yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    /// The changes to the record's entries, by join key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owned: BTreeMap<String, Option<Owned>>,
    /// What is done next. Additions and removals never share a round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<EntryChange>,
    #[serde(rename = "picture")]
    pub view: SyncView,
}

/// One change to the target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryChange {
    Add {
        join: String,
        member: Member,
        /// The key of the create, which an earlier attempt may have fixed.
        key: Option<String>,
    },
    Remove {
        join: String,
        member: String,
        entry: Member,
        why: RemovalReason,
    },
}

/// Why an entry goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalReason {
    /// The source lacks its member.
    Unlisted,
    /// A run has withdrawn its member.
    Withdrawn,
    /// Another entry stands for its member.
    Duplicate,
    /// Its member has another address now, and gets a new entry afterwards.
    Moved,
    /// A group has destroyed its member on purpose.
    Retired,
}

impl RemovalReason {
    /// True if `max_removals` counts the removal. It does not count what rollbook has brought about itself.
    pub fn is_counted(self) -> bool {
        !matches!(self, Self::Withdrawn | Self::Retired)
    }
}

impl EntryChange {
    /// The join key of the member and its entry.
    pub fn join(&self) -> &String {
        let (Self::Add { join, .. } | Self::Remove { join, .. }) = self;
        join
    }

    /// What the provider is given: the member to add, or the entry to remove.
    pub fn item(&self) -> &Member {
        let (Self::Add { member: item, .. } | Self::Remove { entry: item, .. }) = self;
        item
    }

    pub fn reason(&self) -> Option<RemovalReason> {
        if let Self::Remove { why, .. } = self { Some(*why) } else { None }
    }

    /// The member's id.
    pub fn member(&self) -> &str {
        match self {
            Self::Add { member, .. } => &member.id,
            Self::Remove { member, .. } => member,
        }
    }
}

impl QueuedChange for EntryChange {
    fn subject(&self) -> String {
        self.member().to_owned()
    }

    fn key(&self) -> String {
        match self {
            Self::Add { member, .. } => format!("add {}", member.id),
            Self::Remove { entry, .. } => format!("remove {}", entry.id),
        }
    }
}

/// All that a person would want to know of an observation, besides the changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncView {
    /// Members with a change that is still to be made, or to be seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outstanding: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brake: Option<Brake>,
    /// Members whose addition was sent and never listed, by their keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub doubtful: BTreeMap<String, String>,
    /// What keeps the sync from being in step, other than a change that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Entries that are not the sync's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<String>,
    /// The entries whose removal was approved, and is still to be made.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub approved: BTreeSet<String>,
    /// What a person is asked, because a listing has nothing in common with the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// Members whose entry a person has put in maintenance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<String>,
}

/// Removals that wait for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Brake {
    pub entries: Vec<String>,
    /// The member that an entry is for, unless the entry has that member's id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, String>,
    pub cause: String,
}

impl Brake {
    /// The member of each entry.
    pub fn members(&self) -> impl ExactSizeIterator<Item = &String> {
        self.entries.iter().map(|entry| self.members.get(entry).unwrap_or(entry))
    }
}

/// What can happen to one change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryEvent {
    Adding {
        key: String,
    },
    Added {},
    Removing {
        entry: String,
    },
    Removed {},
    Failed {
        error: String,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
        retry_at: Time,
    },
    /// The outcome is not known, and only the next listings can tell.
    Unknown {
        cause: String,
    },
    /// The call had not begun when the process stopped.
    Missed {},
    Stopping {},
    /// A person asked for a doubtful addition to be sent again.
    Retried {
        join: String,
    },
}

impl EntryEvent {
    /// True if the change is still under way after this event.
    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Adding { .. } | Self::Removing { .. } | Self::Stopping {})
    }
}

impl Describe for SyncEvent {
    /// A withdrawal's observation is routine, unless it has run into a brake.
    fn weight(&self, at: &Address) -> Weight {
        let Self::Read(observed) = self else { return Weight::News };
        if at.member().is_some() && observed.view.brake.is_none() { Weight::Routine } else { Weight::News }
    }

    fn describe(&self) -> Description {
        match self {
            Self::Looking { .. } => Description::Routine("listing the source and the target"),
            Self::Drifted {} => Description::Routine("something has changed"),
            Self::Inconclusive {} => {
                Description::Routine("a sample was not conclusive, so comparing all members")
            }
            Self::Dropped {} => Description::Routine("stopped checking"),
            Self::Found { .. } => Description::Routine("sync looked up"),
            Self::Claimed { .. } => {
                Description::Routine("marked as withdrawn, so that the sync keeps it out of the target")
            }
            Self::Unclaimed { .. } => Description::Routine("no longer marked as withdrawn"),
            Self::Failed { error } => news(format!("degraded: {error}")),
            Self::Approved { entries, .. } => news(format!("removal approved: {}", some_of(entries.iter()))),
            Self::Rejected { entries, .. } => news(format!("removal rejected: {}", some_of(entries.iter()))),
            Self::Confirmed { .. } => news("the listings are confirmed as right"),
            Self::Read(observed) => observed.describe(),
        }
    }
}

impl SyncObservation {
    fn describe(&self) -> Description {
        let SyncView { question, outstanding, brake, fault, doubtful, .. } = &self.view;
        if let Some(question) = question {
            news(question)
        } else if !self.changes.is_empty() || !outstanding.is_empty() && brake.is_none() {
            Description::Routine("source and target listed")
        } else if let Some(brake) = brake {
            news(format!("a brake blocks the removal of {}: {}", some_of(brake.members()), brake.cause))
        } else if let Some(fault) = fault {
            news(format!("degraded: {fault}"))
        } else if !doubtful.is_empty() {
            news(format!("sent to the target, but not listed by it: {}", some_of(doubtful.values())))
        } else {
            news("in step")
        }
    }
}

impl Describe for EntryEvent {
    fn output(&self) -> Option<&Output> {
        if let Self::Failed { output, .. } = self { Some(output) } else { None }
    }

    fn weight(&self, _: &Address) -> Weight {
        if matches!(self, Self::Failed { .. }) { Weight::Trouble } else { Weight::News }
    }

    fn describe(&self) -> Description {
        match self {
            Self::Adding { .. } => Description::Routine("adding"),
            Self::Removing { .. } => Description::Routine("removing"),
            Self::Missed {} => Description::Routine("had not begun when the rollbook process stopped"),
            Self::Added {} => news("added to the target"),
            Self::Removed {} => news("removed from the target"),
            Self::Failed { error, retry_at, .. } => {
                news(format!("failed: {error}; trying again at {}", moment(retry_at)))
            }
            Self::Unknown { cause } => {
                news(format!("has an unknown outcome: {cause}; the next listing will show whether it worked"))
            }
            Self::Stopping {} => news("is being stopped"),
            Self::Retried { .. } => news("is to be added again"),
        }
    }
}
