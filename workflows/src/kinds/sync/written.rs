//! A sync as users write it. The comments here are the descriptions in the JSON Schema.

use crate::{members::WrittenMembers, prelude::*, provider::ProviderUse};

document! {
    "enrollment-sync", "EnrollmentSync",
    /// Keeps a target's entries in step with a source's members.
    pub struct WrittenEnrollmentSync {
        /// A list of ids or of maps with an id, or where to get one.
        pub members: WrittenMembers,
        /// What lists, creates and destroys the entries: a provider, or the name of one.
        pub target: ProviderUse,
        /// A template over `member`, for its key. By default, its id.
        pub key: Option<Text>,
        /// A template over `entry`, for the key of the member that it stands for. By default, its id.
        pub entry_key: Option<Text>,
        /// What the target makes an entry from. Each string in it is a template over `member`.
        pub spec: Option<Spanned<serde_json::Value>>,
        /// How often it looks. By default, 5s.
        pub every: Option<Text>,
        /// When removals wait for a person.
        pub brakes: Option<WrittenBrakes>,
        /// Whether cancelling it removes its entries. By default it does not.
        pub destroy_on_terminate: Option<Text>,
        /// Entries that may be added or removed at once. By default, 4.
        pub max_parallel: Option<Text>,
        /// What becomes of a round's removals when a member has no key. By default, `hold`.
        pub on_key_error: Option<WrittenOnKeyError>,
        /// What becomes of a round's additions when an entry has no key. By default, `add`.
        pub on_entry_key_error: Option<WrittenOnEntryKeyError>,
    }
}

/// What becomes of a round's removals when a member has no key.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "OnKeyError", rename_all = "snake_case")]
pub enum WrittenOnKeyError {
    /// They wait for approval.
    Hold,
    /// There are none.
    Keep,
}

/// What becomes of a round's additions when an entry has no key.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "OnEntryKeyError", rename_all = "snake_case")]
pub enum WrittenOnEntryKeyError {
    /// They go on.
    Add,
    /// There are none.
    Hold,
}

/// When a sync's removals wait for a person.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Brakes", deny_unknown_fields)]
pub struct WrittenBrakes {
    /// Healthy entries that must remain. By default, 1.
    pub min_members: Option<Text>,
    /// Removals allowed within `per`, as `N` or `N%`. By default, 25%. A share rounds down, to at least 1.
    pub max_removals: Option<Text>,
    /// The stretch of time over which removals are counted. By default, 10m.
    pub per: Option<Text>,
}
