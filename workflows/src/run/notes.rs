//! Maps that runs share as notes in the store, one note a key, as JSON.

use serde::{Deserializer, de::DeserializeOwned};

use crate::prelude::*;

pub type Notes = Vec<Note>;

/// A note that holds a value, or the removal of one.
pub fn note(key: String, value: Option<&impl Serialize>) -> Note {
    Note { key, text: value.map(|value| serde_json::json!(value).to_string()) }
}

/// Reads a field that is there as `Some`, even if it is null. Otherwise `Some(None)` would come back as `None`.
pub fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

pub fn parse<T: DeserializeOwned>(key: &str, text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| format!("the store's note `{key}` cannot be read: {error}"))
}

/// The notes under a prefix, by the rest of their keys.
pub fn section<T: DeserializeOwned>(
    notes: &BTreeMap<String, String>,
    prefix: &str,
) -> Result<BTreeMap<String, T>, String> {
    let under = notes.iter().filter_map(|(key, text)| Some((key.strip_prefix(prefix)?, text)));
    under.map(|(key, text)| Ok((key.to_owned(), parse(key, text)?))).collect()
}

/// The keys whose values in `next` differ from those in one of the earlier maps.
pub fn difference<T: Clone + PartialEq>(
    earlier: [&BTreeMap<String, T>; 2],
    next: &BTreeMap<String, T>,
) -> BTreeMap<String, Option<T>> {
    let keys = earlier.iter().flat_map(|map| map.keys()).chain(next.keys());
    let changed = keys.filter(|key| earlier.iter().any(|map| map.get(*key) != next.get(*key)));
    changed.map(|key| (key.clone(), next.get(key).cloned())).collect()
}

/// Makes changes to a map and to its notes.
pub fn revise<T: Clone + Serialize>(
    map: &mut BTreeMap<String, T>,
    changes: &BTreeMap<String, Option<T>>,
    prefix: &str,
    notes: &mut Notes,
) {
    for (key, value) in changes {
        notes.push(note(format!("{prefix}{key}"), value.as_ref()));
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}
