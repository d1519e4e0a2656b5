//! Lists in JSON, JSON Lines and YAML.

use serde::de::IgnoredAny;

use super::{
    Shape,
    builder::{Fields, ListBuilder, check_name, field_value},
    field_name, inventory, memory, server_error,
};
use crate::{
    prelude::*,
    syntax::{
        source::SourceText,
        yaml::{self, Content, Style},
    },
};

/// Keys under which a map may hold the list.
const WRAPPERS: [&str; 3] = ["members", "hosts", "items"];

/// Parses the JSON values from the line `first` on. Each is validated as strict JSON, and then read by the YAML
/// parser, which keeps numbers as they were typed.
pub fn json(source: &SourceText, first: &str) -> Result<Vec<Node>, Problem> {
    let mut rest = &source.text[source.span(first).start as usize..];
    let parts = std::iter::from_fn(|| {
        if rest.is_empty() {
            return None;
        }
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let end = match values.next() {
            _ if rest.starts_with('#') => rest.find('\n').unwrap_or(rest.len()),
            Some(Err(error)) => return Some(Err(malformed(source, rest, &error))),
            _ => values.byte_offset(),
        };
        let (part, after) = rest.split_at(end);
        rest = after.trim_start();
        Some(Ok(part))
    });
    yaml::parse_parts(source, parts)
}

fn malformed(source: &SourceText, text: &str, error: &serde_json::Error) -> Problem {
    let line = text.lines().take(error.line()).last().unwrap_or(text);
    let place = source.span(&line[line.floor_char_boundary(error.column().saturating_sub(1))..]);
    if error.is_eof() {
        return place.problem("the JSON is cut off");
    }
    let message = error.to_string();
    place
        .problem(format!("this is not valid JSON: {}", message.split(" at line ").next().unwrap_or_default()))
}

/// Reads documents that are each a list or a member, or a single document that is an Ansible inventory.
pub fn read(source: &SourceText, documents: Vec<Node>, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let mut builder = ListBuilder::new(source);
    for document in &documents {
        // Allocator overhead adds about half. That half is never released, because freed nodes leave the heap
        // fragmented.
        builder.memory.add_overhead(document.estimated_bytes() * 3 / 2, document.span)?;
    }
    if let [only] = &documents[..]
        && inventory::is_inventory(only)
    {
        return inventory::read(inventory::Inventory::new(source, builder), only, shape);
    }
    let mut items = Vec::new();
    for document in &documents {
        let wrapped = WRAPPERS.into_iter().find_map(|key| Some((key, document.get(key)?.items()?)));
        match (&document.content, wrapped) {
            (Content::List(list), _) => items.extend_from_slice(list),
            (Content::Map(entries), Some((_, list))) if entries.len() == 1 => items.extend_from_slice(list),
            // The other keys may say that this is one page of several.
            (_, Some((key, _))) => {
                let problem = document.span.problem(format!("the list is under `{key}`, beside other keys"));
                return Err(problem.suggest(format!("give only the list, as `jq .{key}` does")));
            }
            // YAML folds lines without dashes into one text.
            (Content::Scalar(text, Style::Plain), _) if text.contains([' ', '\n']) => {
                return Err(document.expected("a list").suggest("start each member's line with `- `"));
            }
            _ => items.push(document.clone()),
        }
    }
    server_error::refuse_error_document(&documents)?;
    // Each item can now be freed as soon as it has become a member.
    drop(documents);
    read_items(items, builder, shape)
}

/// Reads ids, or maps of fields. One field holds the id throughout the list.
pub fn from_items(items: &[Node], shape: &Shape) -> Result<Vec<Member>, Problem> {
    read_items(items.to_vec(), ListBuilder::default(), shape)
}

fn read_items(items: Vec<Node>, mut builder: ListBuilder, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let mut keys = HashSet::new();
    let mut names = BTreeSet::new();
    for entry in items.iter().filter_map(Node::entries).flatten() {
        if keys.insert(&*entry.key) {
            check_name(&entry.key, entry.key_span)?;
            builder.memory.add(memory::id_bytes(&entry.key), entry.key_span)?;
            names.insert(field_name(&entry.key));
        }
    }
    let id_field = shape.id_field(|field| names.contains(field));
    let no_id = |item: &Node| shape.no_id(item.span, names.iter().map(String::as_str));
    for item in items {
        let mut fields = Fields::new();
        match &item.content {
            Content::Scalar(..) if shape.id.is_some() => return Err(no_id(&item)),
            Content::Scalar(id, _) if !item.is_null() => builder.push(id.to_string(), fields, item.span)?,
            Content::Map(entries) => {
                let id_field = id_field.as_deref().ok_or_else(|| no_id(&item))?;
                for entry in entries.iter() {
                    builder.set(&mut fields, &entry.key, field_value(&entry.value), entry.key_span)?;
                }
                builder.push_record(id_field, fields, item.span)?;
            }
            _ => return Err(item.expected("an id or a map of fields")),
        }
        builder.memory.release(item.estimated_bytes());
    }
    Ok(builder.members)
}
