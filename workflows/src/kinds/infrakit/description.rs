//! Converts between members and InfraKit's instance descriptions.

use crate::{members::TAGS_FIELD, prelude::*};

const LOGICAL_ID_FIELD: &str = "logical_id";
const PROPERTIES_FIELD: &str = "properties";

/// The fields of a description, in InfraKit's spelling.
pub(crate) const FIELDS: [&str; 4] = ["ID", "LogicalID", "Tags", "Properties"];

/// A member as InfraKit describes an instance: `{ID, LogicalID, Tags, Properties}`.
pub fn description(member: &Member) -> Value {
    let mut description = json!({"ID": member.id, "LogicalID": logical_id(member), "Tags": tags(member)});
    if let Some(properties) = properties(member) {
        description["Properties"] = properties.clone();
    }
    description
}

/// A description as a member with the fields `logical_id`, `tags` and `properties`, each absent if it is null.
pub fn member(description: &Value) -> Result<Member, String> {
    let entries = description.as_object().ok_or("a description is not a map")?;
    let [id, logical_id, tags, properties] = FIELDS.map(|name| {
        let found = entries.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value).filter(|value| !value.is_null())
    });
    let id = id.and_then(Value::as_str).filter(|id| !id.trim().is_empty());
    let id = id.ok_or("a description has no `ID` that is text")?;
    if id.contains(char::is_control) {
        return Err(format!("the `ID` {id:?} holds a control character"));
    }
    if logical_id.is_some_and(|value| !value.is_string()) {
        return Err(format!("the `LogicalID` of `{id}` is not text"));
    }
    if tags.is_some_and(|tags| !tags.as_object().is_some_and(|tags| tags.values().all(Value::is_string))) {
        return Err(format!("the `Tags` of `{id}` are not a map of text"));
    }
    let fields = [(LOGICAL_ID_FIELD, logical_id), (TAGS_FIELD, tags), (PROPERTIES_FIELD, properties)];
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.clone())));
    Ok(Member { id: id.to_owned(), fields: fields.collect() })
}

pub(super) fn logical_id(member: &Member) -> Option<&str> {
    member.fields.get(LOGICAL_ID_FIELD)?.as_str().filter(|id| !id.is_empty())
}

pub(super) fn tags(member: &Member) -> Option<&Value> {
    member.fields.get(TAGS_FIELD).filter(|tags| tags.is_object())
}

pub(super) fn properties(member: &Member) -> Option<&Value> {
    member.fields.get(PROPERTIES_FIELD)
}
