//! Members of a fleet, and the parsers for lists of members.

mod ansible;
mod builder;
mod filter;
mod format;
mod host;
mod load;
mod memory;
mod non_member;
mod server_error;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod unresolved;

use std::borrow::Cow;

use self::format::read;
pub(crate) use self::{
    ansible::pattern::wildcard,
    builder::field_name,
    host::{NumericHost, check_host},
    load::{WrittenMembers, load, load_with_limit, reread},
    memory::member_bytes,
    source::LISTING_TIMEOUT,
};
pub use self::{
    filter::Filter,
    source::{MemberOrigin, Source},
};
use crate::{limits::LISTING_BYTES, prelude::*, syntax::source::SourceText};

/// The field that holds a member's tags.
pub(crate) const TAGS_FIELD: &str = "tags";

/// Marks a member that an earlier run has begun to change, and has not finished.
pub(crate) const UNFINISHED_FIELD: &str = "_is_unfinished";

/// Whether a field is one of rollbook's own marks on a member. No list can have such a field, and no step sees it.
pub(crate) fn is_reserved(field: &str) -> bool {
    field.starts_with('_')
}

/// One machine of a fleet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The id, which is unique in the list and never empty.
    pub id: String,
    /// The other fields, by lower_snake_case name. A scalar is kept as a string, exactly as it was typed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, Value>,
}

/// How to read a list of members.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The field that holds the id, if it is not a default one such as `id` or `name`. With dots, it is a path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The `format` of the list, or else the extension of its file. A known extension decides the format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    /// The fields that steps use as a host to connect to; `id` means the member's id. A bare number in one of these
    /// fields is an error.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub host_fields: BTreeSet<String>,
}

impl Member {
    /// Returns the member's id or one of its fields as text. A nested value is returned as JSON.
    pub fn text(&self, field: &str) -> Option<Cow<'_, str>> {
        if field == "id" { Some(Cow::Borrowed(&self.id)) } else { self.fields.get(field).map(text_of) }
    }

    /// Returns the value of a tag. If the member has no `tags` field, as in CSV, the column named after the tag is
    /// used.
    pub fn tag(&self, name: &str) -> Option<&str> {
        match self.fields.get(TAGS_FIELD) {
            Some(tags) => tags.get(name)?.as_str(),
            None if self.fields.is_empty() => None,
            None => self.fields.get(&field_name(name))?.as_str().filter(|value| !value.is_empty()),
        }
    }

    /// The fields that its list gave it.
    pub(crate) fn listed_fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.fields.iter().filter(|(name, _)| !is_reserved(name))
    }

    /// `MEMBER_ID`, and `MEMBER_<FIELD>` for each field.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let fields = self.listed_fields().filter(|(name, _)| *name != "id");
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
/// Empty input is an empty list. Any input that might drop or invent a member is an error.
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
