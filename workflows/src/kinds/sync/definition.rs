//! A sync as a run stores it.

use crate::{
    prelude::*,
    provider::{Dialect, Provider, Tags},
};

/// Keeps a target's entries in step with a source's members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sync {
    /// Its name, by which `withdraw` finds it.
    pub name: String,
    /// Where the members come from.
    pub members: Source,
    /// Where the entries live.
    pub target: Provider,
    /// Whether the entries' tags have rollbook's names or InfraKit's.
    pub dialect: Dialect,
    /// Tags that the sync gives to its entries. It ignores any entry that lacks one of them.
    pub labels: Tags,
    /// A member's key.
    pub key: KeySelector,
    /// An entry's key. An entry stands for the member with the same key.
    pub entry_key: KeySelector,
    /// What the target makes a member's entry from.
    pub spec: EntrySpec,
    /// Whether a round in which a member's key fails removes nothing.
    pub keep_on_key_error: bool,
    /// Whether a round in which an entry's key fails adds nothing.
    pub hold_on_entry_key_error: bool,
    /// How often both sides are observed.
    pub every: Period,
    /// When removals wait for a person.
    pub brakes: Brakes,
    /// Whether cancelling it removes its entries.
    pub destroy_on_terminate: bool,
    /// Entries that may be added or removed at once.
    pub max_parallel: usize,
    /// The plugins that InfraKit would start for it.
    pub plugins: Vec<String>,
}

/// Gives the key of a member or of an entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeySelector {
    /// Its id.
    Id,
    /// The value of this tag, which it must have.
    Tag(String),
    /// A Jinja template over `params`, and `member` or `entry`.
    Jinja(Template),
    /// A Go template over its InfraKit description.
    Go(String),
}

/// What the target makes a member's entry from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntrySpec {
    /// JSON in which each string is a Jinja template over `params` and `member`.
    Jinja(Value),
    /// JSON in which each string is a Go template over the member's InfraKit description.
    Go(Value),
    /// The member's InfraKit description itself.
    Description,
}

/// When a sync's removals wait for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Brakes {
    /// Entries that must remain.
    pub min_members: usize,
    /// Removals allowed within `per`. A percentage rounds down, to at least 1.
    pub max_removals: Count,
    /// The stretch of time over which removals are counted.
    pub per: Period,
}

impl Sync {
    /// The word after `kind:`.
    pub const KIND: &str = "enrollment-sync";
}

impl Spec for Sync {
    fn traits(&self) -> KindTraits {
        KindTraits {
            looping_suffix: Some("sync"),
            owns_resources: true,
            starts_in_freeze: true,
            // It goes on adding while a brake holds, and the brake lets go by itself when the source recovers.
            works_while_waiting: true,
            destroys_on_cancel: self.destroy_on_terminate,
            // A `withdraw` step runs the sync's commands there.
            shares_folder: true,
            ..KindTraits::named(Self::KIND)
        }
    }

    fn lock(&self) -> Option<String> {
        Some(target_lock(&self.name))
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        vec![DefinitionPart::Source(&self.members), DefinitionPart::Provider(&self.target)]
    }
}

/// The name of the lock on the target of the sync with this name.
pub fn target_lock(sync: &str) -> String {
    format!("{sync} (target)")
}
