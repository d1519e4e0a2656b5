//! Members, and the lists that they come in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One machine of a fleet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Unique in its list, and never empty.
    pub id: String,
    /// Its other fields, by lower_snake_case name. A scalar is a string, as it was typed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, Value>,
}

/// How to read a list of members.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The field that holds the id, where it is not one of the usual ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}
