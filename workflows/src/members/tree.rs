//! Lists in JSON, JSON Lines and YAML.

use serde::de::IgnoredAny;

use super::{
    Shape,
    ansible::{Inventory, document, files::refuse_plugin},
    builder::{Fields, ListBuilder, check_name, field_value},
    field_name,
    format::Listing,
    memory, server_error,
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
pub fn read(source: &SourceText, documents: Vec<Node>, shape: &Shape) -> Result<Listing, Problem> {
    let mut builder = ListBuilder::new(source);
    for document in &documents {
        // Allocator overhead adds about half. That half is never released, because freed nodes leave the heap
        // fragmented.
        builder.memory.add_overhead(document.estimated_bytes() * 3 / 2, document.span)?;
    }
    match &documents[..] {
        [only] if document::is_inventory(only) => {
            let mut inventory = Inventory::new(builder);
            return document::read(&mut inventory, only).map(|()| Listing::Inventory(inventory.into()));
        }
        [only] if !only.entries().unwrap_or_default().iter().any(|entry| shape.names_id(&entry.key)) => {
            refuse_plugin(only)?
        }
        _ => {}
    }
    read_list(builder, documents, shape).map(Listing::Members)
}

/// Whether a map is a list of Kubernetes objects, and not only its first page.
fn is_whole_kubernetes_list(document: &Node) -> bool {
    let next_page = document.get("metadata").and_then(|metadata| metadata.get("continue")?.text());
    document.get("apiVersion").is_some()
        && document.get("kind").and_then(Node::text).is_some_and(|kind| kind.ends_with("List"))
        && next_page.is_none_or(str::is_empty)
}

/// Reads documents that are each a list or a member.
pub fn read_list(builder: ListBuilder, documents: Vec<Node>, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let mut items = Vec::new();
    for document in &documents {
        let wrapped = WRAPPERS.into_iter().find_map(|key| Some((key, document.get(key)?.items()?)));
        match (&document.content, wrapped) {
            (Content::List(list), _) => items.extend_from_slice(list),
            (Content::Map(entries), Some((_, list)))
                if entries.len() == 1 || is_whole_kubernetes_list(document) =>
            {
                items.extend_from_slice(list)
            }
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
    let no_id = |item: &Node| match shape.no_id(item.span, names.iter().map(String::as_str)) {
        problem if at_path(item, "metadata.name").is_some() => {
            problem.suggest("write `id: metadata.name` under `members`")
        }
        problem => problem,
    };
    for item in items {
        let mut fields = Fields::new();
        match &item.content {
            Content::Scalar(..) if shape.id.is_some() => return Err(no_id(&item)),
            Content::Scalar(id, _) if !item.is_null() => builder.push(id.to_string(), fields, item.span)?,
            Content::Map(entries) => {
                for entry in entries.iter() {
                    builder.set(&mut fields, &entry.key, field_value(&entry.value), entry.key_span)?;
                }
                match (&id_field, shape.id.as_deref().and_then(|path| at_path(&item, path))) {
                    (Some(field), _) => builder.push_record(field, fields, item.span)?,
                    (None, Some(id)) => builder.push(id.to_owned(), fields, item.span)?,
                    (None, None) => return Err(no_id(&item)),
                }
            }
            _ => return Err(item.expected("an id or a map of fields")),
        }
        builder.memory.release(item.estimated_bytes());
    }
    Ok(builder.members)
}

/// The text at a path such as `metadata.name`, in which a number is a position in a list.
fn at_path<'a>(item: &'a Node, path: &str) -> Option<&'a str> {
    let within =
        |node: &'a Node, key: &str| node.get(key).or_else(|| node.items()?.get(key.parse::<usize>().ok()?));
    path.split('.').try_fold(item, within).filter(|node| !node.is_null())?.text()
}
