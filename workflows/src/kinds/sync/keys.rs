//! Renders the join keys of members and entries, and the spec of a member's entry.

use super::{EntrySpec, KeySelector, Params};
use crate::{
    kinds::infrakit,
    prelude::*,
    syntax::template::{self, Root},
};

impl KeySelector {
    /// The key of a member, or of an entry. It is never empty, since that would match all who lack one.
    pub fn key(&self, item: &Member, is_entry: bool, params: &Params) -> Result<String, String> {
        let key = match self {
            Self::Id => item.id.clone(),
            Self::Tag(name) => item.tag(name).ok_or_else(|| format!("it has no tag `{name}`"))?.to_owned(),
            Self::Jinja(source) => {
                let root = if is_entry { Root::Entry } else { Root::Member };
                template::render_item(source.as_str(), root, item, params).map_err(|it| it.to_string())?
            }
            Self::Go(source) => infrakit::template::render(source, item)?,
        };
        if key.is_empty() { Err("its key is empty".to_owned()) } else { Ok(key) }
    }
}

impl EntrySpec {
    /// The spec of a member's entry.
    pub fn render(&self, member: &Member, params: &Params) -> Result<Value, String> {
        match self {
            Self::Jinja(json) => template::map_strings(json, false, &|source| {
                template::render_item(source, Root::Member, member, params).map_err(|error| error.to_string())
            }),
            Self::Go(json) => template::map_strings(json, true, &|it| infrakit::template::render(it, member)),
            Self::Description => Ok(infrakit::description(member)),
        }
    }
}
