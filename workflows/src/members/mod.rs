//! Members, and the lists that they come in.

mod failure;
mod format;
mod host;
mod ini;
mod inventory;
mod load;
mod mention;
mod roster;
mod source;
mod stray;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod weight;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::source::Source;
pub(crate) use self::{
    format::read,
    host::{NumericHost, check_host},
    load::{WrittenMembers, lower, reread},
    roster::field_name,
    source::LISTING_TIMEOUT,
    weight::of_member,
};
use crate::{
    limits::LISTING_BYTES,
    syntax::source::{Problem, SourceText},
};

/// The field that holds a member's tags.
pub(crate) const TAGS_FIELD: &str = "tags";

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
    /// The extension of the file that holds the list. It settles the format where the content leaves that open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    /// The fields, with `id` for the id, that steps connect to. A number in one of them is an error.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub host_fields: BTreeSet<String>,
}

impl Member {
    /// Its id or one of its fields, with a nested value as JSON.
    pub fn text(&self, field: &str) -> Option<Cow<'_, str>> {
        if field == "id" { Some(Cow::Borrowed(&self.id)) } else { self.fields.get(field).map(text_of) }
    }

    /// The value of one of its tags. Without a field `tags`, as in CSV, a column named after the tag stands in.
    pub fn tag(&self, name: &str) -> Option<&str> {
        match self.fields.get(TAGS_FIELD) {
            Some(tags) => tags.get(name)?.as_str(),
            None => self.fields.get(&field_name(name))?.as_str().filter(|value| !value.is_empty()),
        }
    }

    /// `MEMBER_ID`, and `MEMBER_<FIELD>` for each field.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let fields = self.fields.iter().filter(|(name, _)| *name != "id");
        let fields = fields.map(|(name, value)| (variable_name("MEMBER", name), text_of(value).into_owned()));
        [("MEMBER_ID".to_owned(), self.id.clone())].into_iter().chain(fields)
    }
}

fn text_of(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// The environment variable for a name: `PARAM` (or `PARAM_`) and `dry-run` give `PARAM_DRY_RUN`.
pub fn variable_name(prefix: &str, name: &str) -> String {
    let letters = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' });
    prefix.trim_end_matches('_').chars().chain(['_']).chain(letters).collect()
}

/// Why some bytes are not a list of members.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ListError(String);

/// Reads lines of ids, CSV, JSON, JSON Lines, YAML or an Ansible inventory, told apart by the shape's extension
/// or else by their content.
///
/// Empty input is an empty list. Whatever might drop or invent a member is an error.
pub fn parse(bytes: &[u8], shape: &Shape) -> Result<Vec<Member>, ListError> {
    let (source, decoded) = SourceText::decode(0, bytes, LISTING_BYTES);
    let error = |problem: Problem| {
        let Problem { span, message, suggestion } = problem.shortened();
        let line = span.map(|span| format!("line {}: ", source.position(span).0)).unwrap_or_default();
        let suggestion = suggestion.map(|text| format!("; {text}")).unwrap_or_default();
        ListError(format!("{line}{message}{suggestion}"))
    };
    let members = decoded.and_then(|()| read(&source, shape)).map_err(error)?;
    for field in &shape.host_fields {
        members.iter().try_for_each(|member| member.check_host(field)).map_err(error)?;
    }
    Ok(members)
}
