//! Converts between the XML of replies and the JSON of requests.

use std::str::FromStr;

use rollbook_workflows::kinds::instance_group::resources::Names;

use crate::{
    aws::{AwsError, Result, Xml},
    prelude::*,
};

/// Reads a list of tags. EC2 spells the field names in lower case, and the other services capitalize them.
pub fn tags_at(xml: &Xml, path: &str) -> Tags {
    let field = |tag: &Xml, names: [&str; 2]| names.map(|name| tag.text(name)).concat();
    xml.items(path).map(|tag| (field(tag, ["Key", "key"]), field(tag, ["Value", "value"]))).collect()
}

pub fn tag_list(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

/// Collects one field from each item.
pub fn column<'a>(items: impl IntoIterator<Item = &'a Xml>, field: &str) -> Names {
    items.into_iter().map(|item| item.text(field).to_owned()).collect()
}

pub fn join(names: &Names, separator: &str) -> String {
    Vec::from_iter(names.iter().cloned()).join(separator)
}

pub fn number<T: FromStr>(xml: &Xml, path: &str) -> Result<T> {
    xml.text(path).parse().map_err(|_| AwsError::failed(format!("AWS's reply has no number for {path}")))
}

pub fn optional(xml: &Xml, path: &str) -> Option<String> {
    Some(xml.text(path)).filter(|text| !text.is_empty()).map(Into::into)
}

/// Converts an element of a reply to the input of a request.
pub fn as_request(xml: &Xml, rename: fn(&str) -> String) -> Value {
    match &xml.children[..] {
        [] => optional(xml, "").into(),
        [first, ..] if ["item", "member"].contains(&first.name.as_str()) => {
            xml.children.iter().map(|item| as_request(item, rename)).collect()
        }
        fields => {
            let fields = fields.iter().map(|field| (rename(&field.name), as_request(field, rename)));
            fields.filter(|(_, value)| !value.is_null()).collect()
        }
    }
}
