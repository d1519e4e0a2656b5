//! What can happen to a sync, and to one of its entries.

use super::{Head, record::Owned};
use crate::{
    prelude::*,
    reconcile::QueuedChange,
    run::{Weight, moment},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncEvent {
    /// A look at both sides began. It goes on until it has news.
    Looking {
        locked: bool,
    },
    /// A look without the lock has news, so the lock is taken and the look repeated.
    Drifted {},
    Read(Box<SyncObservation>),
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

/// What a look under the lock found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SyncObservation {
    /// What other runs need to act for this sync, where that is not stored yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owned: BTreeMap<String, Option<Owned>>,
    /// What is done next. Additions and removals never share a round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<EntryChange>,
    pub picture: SyncView,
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
    /// Whether `max_removals` counts it. It does not count what rollbook has brought about itself.
    pub fn is_counted(self) -> bool {
        !matches!(self, Self::Withdrawn | Self::Retired)
    }
}

impl EntryChange {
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

/// All that a person would want to know of a look, besides the changes.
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
    /// What keeps it from being in step, other than a change that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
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
    pub cause: String,
}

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
    /// Only the next listings can tell.
    Unknown {
        cause: String,
    },
    Missed {},
    Stopping {},
    /// A person asked for a doubtful addition to be sent again.
    Retried {
        join: String,
    },
}

impl Describe for SyncEvent {
    /// A withdrawal's observation is routine, unless it has run into a brake.
    fn weight(&self, at: &Address) -> Weight {
        match self {
            Self::Read(observed) if at.member().is_some() && observed.picture.brake.is_none() => {
                Weight::Routine
            }
            _ => Weight::News,
        }
    }
    fn describe(&self) -> Description {
        match self {
            SyncEvent::Looking { .. } => Description::Routine("looking at both sides"),
            SyncEvent::Drifted {} => Description::Routine("something has changed"),
            SyncEvent::Dropped {} => Description::Routine("no longer looking"),
            SyncEvent::Found { .. } => Description::Routine("sync looked up"),
            SyncEvent::Claimed { .. } => Description::Routine("claimed, so that the sync keeps it out"),
            SyncEvent::Unclaimed { .. } => Description::Routine("no longer claimed"),
            SyncEvent::Failed { error } => news(format!("degraded: {error}")),
            SyncEvent::Approved { entries, .. } => {
                news(format!("removal approved: {}", some_of(entries.iter())))
            }
            SyncEvent::Rejected { entries, .. } => {
                news(format!("removal rejected: {}", some_of(entries.iter())))
            }
            SyncEvent::Confirmed { .. } => news("the listings are confirmed as right"),
            SyncEvent::Read(reading) if let Some(question) = &reading.picture.question => news(question),
            SyncEvent::Read(reading) => match (&reading.picture, reading.changes.len()) {
                (picture, 0) if picture.outstanding.is_empty() || picture.brake.is_some() => {
                    news(match (&picture.brake, &picture.fault) {
                        (Some(brake), _) => format!(
                            "a brake holds the removal of {}: {}",
                            some_of(brake.entries.iter()),
                            brake.cause
                        ),
                        (None, Some(fault)) => format!("degraded: {fault}"),
                        (None, None) if !picture.doubtful.is_empty() => {
                            format!("sent and never listed: {}", some_of(picture.doubtful.values()))
                        }
                        (None, None) => "in step".into(),
                    })
                }
                _ => Description::Routine("both sides read"),
            },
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
            EntryEvent::Adding { .. } => Description::Routine("adding"),
            EntryEvent::Removing { .. } => Description::Routine("removing"),
            EntryEvent::Missed {} => Description::Routine("had not begun when the engine stopped"),
            EntryEvent::Added {} => news("added to the target"),
            EntryEvent::Removed {} => news("removed from the target"),
            EntryEvent::Failed { error, retry_at, .. } => {
                news(format!("failed: {error}; trying again at {}", moment(retry_at)))
            }
            EntryEvent::Unknown { cause } => {
                news(format!("has an unknown outcome: {cause}; the listing will tell"))
            }
            EntryEvent::Stopping {} => news("is being stopped"),
            EntryEvent::Retried { .. } => news("is to be added again"),
        }
    }
}
