//! What the runs that act for a sync share. It is kept in the store's notes, under the target's lock.

use super::Sync;
use crate::{
    aws::Accounts,
    definition::StoredFiles,
    prelude::*,
    run::{parse, section},
};

const HEAD: &str = "head";
const OWNED: &str = "owned/";
const CLAIM: &str = "claim/";

#[derive(Debug, Clone, Default)]
pub struct SyncRecord {
    pub head: Option<Head>,
    /// The entries that the sync has created or matched to a member, by join key.
    pub owned: BTreeMap<String, Owned>,
    /// The members that a run has withdrawn.
    pub withdrawn: BTreeSet<String>,
}

/// All that another run needs to act for the sync.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub definition: Sync,
    pub params: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "Accounts::is_empty")]
    pub accounts: Accounts,
    /// The folder in which its commands run. With `files`, it is a path within a copy of those.
    pub folder: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<StoredFiles>,
    pub is_destroyed: bool,
    /// True if a withdrawal may observe only a sample of the members. See `sample.rs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suits_samples: bool,
}

/// What is known of one of the sync's entries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    /// The id of the entry's member.
    pub member: String,
    #[serde(rename = "standing")]
    pub state: EntryState,
    /// The member as the source last listed it. While the source is down, a lost entry is restored from this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_good: Option<Member>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryState {
    /// A create with this key was sent, and its entry may take until then to be listed.
    Adding {
        key: String,
        until: Time,
    },
    /// A create with this key failed. It may have made its entry, so no run sends another before `settled`.
    Failed {
        key: String,
        settled: Time,
    },
    Listed,
    /// A destroy was sent, and the entry may stay listed until then. `counted` is when it began, if the
    /// brake counts it.
    Removing {
        until: Time,
        counted: Option<Time>,
    },
    /// The entry is gone and no longer the sync's. The state is kept for the brake to count.
    Removed {
        counted: Time,
    },
}

impl EntryState {
    /// True if a create has been sent, and the target has not listed its entry.
    pub fn awaits_listing(&self) -> bool {
        matches!(self, Self::Adding { .. } | Self::Failed { .. })
    }

    /// When the entry's removal began, if the brake counts it.
    pub fn counted(&self) -> Option<Time> {
        match *self {
            Self::Removing { counted, .. } => counted,
            Self::Removed { counted } => Some(counted),
            _ => None,
        }
    }
}

/// The start of the keys of every sync's notes.
pub const SYNC_NOTES: &str = "sync/";

/// The files that other runs need in order to act for the syncs that have these notes.
pub fn files_of_syncs(notes: &BTreeMap<String, String>) -> impl Iterator<Item = StoredFiles> {
    let heads = notes.iter().filter(|(key, _)| key.ends_with(&format!("/{HEAD}")));
    let heads = heads.filter_map(|(key, text)| parse::<Head>(key, text).ok());
    heads.filter(|head| !head.is_destroyed).filter_map(|head| head.files)
}

/// True if a note's key is that of a claim by the run with this uid.
pub fn is_claim_of(key: &str, uid: &str) -> bool {
    key.starts_with(SYNC_NOTES) && key.contains(&format!("/{CLAIM}{uid}/"))
}

impl SyncRecord {
    pub fn prefix(sync: &str) -> String {
        format!("{SYNC_NOTES}{}/", json!(sync))
    }

    pub fn head_key(sync: &str) -> String {
        Self::prefix(sync) + HEAD
    }

    pub fn owned_prefix(sync: &str) -> String {
        Self::prefix(sync) + OWNED
    }

    pub fn claim_prefix(sync: &str) -> String {
        Self::prefix(sync) + CLAIM
    }

    /// A claim is only ever written by the run that it names, so it needs no lock.
    pub fn claim_key(sync: &str, run: &str, member: &str) -> String {
        format!("{}{run}/{member}", Self::claim_prefix(sync))
    }

    pub fn read(notes: &BTreeMap<String, String>) -> Result<Self, String> {
        Ok(Self {
            head: notes.get(HEAD).map(|text| parse(HEAD, text)).transpose()?,
            owned: section(notes, OWNED)?,
            withdrawn: section::<String>(notes, CLAIM)?.into_values().collect(),
        })
    }
}
