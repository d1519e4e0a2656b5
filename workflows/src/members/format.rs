//! Detects the format of a list, and reads the simplest format: one id on each line.

use super::{
    Member, Shape,
    ansible::{Inventory, document, ini},
    builder::{Fields, ListBuilder},
    non_member::{self, not_a_member},
    table, tree,
};
use crate::syntax::{
    source::{Problem, SourceText},
    yaml,
};

/// The values of `format`.
pub const FORMATS: [&str; 6] = ["csv", "tsv", "json", "yaml", "ini", "lines"];

/// What a text turns out to be.
pub enum Listing {
    /// Lines of ids, which Ansible would take for an inventory.
    Ids(Vec<Member>),
    Members(Vec<Member>),
    /// An inventory, to which other files may add.
    Inventory(Box<Inventory>),
}

/// Reads a list that no other file adds to.
pub fn read(source: &SourceText, shape: &Shape) -> Result<Vec<Member>, Problem> {
    match read_listing(source, shape)? {
        Listing::Ids(members) | Listing::Members(members) => Ok(members),
        Listing::Inventory(inventory) => inventory.members(shape, &|_| source),
    }
}

/// Reads a list. A known file extension decides the format; otherwise the content does.
pub fn read_listing(source: &SourceText, shape: &Shape) -> Result<Listing, Problem> {
    non_member::refuse_formula_errors(source)?;
    let Some(first) = source.lines().next() else { return Ok(Listing::Members(Vec::new())) };
    if non_member::is_markup(first) {
        return Err(not_a_member(first, source.span(first), "HTML, XML or Markdown"));
    }
    if first.starts_with("// ") {
        return Err(not_a_member(first, source.span(first), "a comment, which only `#` starts"));
    }
    if first.starts_with("$ANSIBLE_VAULT;") {
        return Err(not_a_member(
            first,
            source.span(first),
            "the start of a file that Ansible Vault has encrypted",
        ));
    }
    let as_table = || table::read(source, first, shape).map(Listing::Members);
    let as_ini = || {
        let mut inventory = Inventory::new(ListBuilder::new(source));
        ini::read(&mut inventory, source).map(|()| Listing::Inventory(inventory.into()))
    };
    // Only an inventory may have Ansible's tags.
    let as_yaml = || {
        let is_inventory =
            |documents: &Vec<_>| matches!(&documents[..], [only] if document::is_inventory(only));
        let documents = yaml::parse(source, &source.text)
            .or_else(|problem| yaml::parse_ansible(source).ok().filter(is_inventory).ok_or(problem));
        tree::read(source, documents?, shape)
    };
    let extension = shape.extension.as_deref().map(str::to_ascii_lowercase);
    match extension.as_deref() {
        Some("csv" | "tsv") => as_table(),
        Some("json" | "jsonl" | "ndjson") => tree::read(source, tree::json(source, first)?, shape),
        Some("yaml" | "yml") => as_yaml(),
        Some("ini") => as_ini(),
        Some("lines") if shape.id.is_some() => Err(shape.no_id(source.span(first), [])),
        Some("lines") => read_ids(source).map(Listing::Members),
        _ if first.starts_with(['{', '[']) && !starts_with_address(first) => {
            match tree::json(source, first) {
                Err(_) if ini::section(first).is_some() => as_ini(),
                documents => tree::read(source, documents?, shape),
            }
        }
        _ if is_yaml(first) => as_yaml(),
        // Excel names its separator in a first line of this form.
        _ if first.starts_with("sep=") || table::has_id_column(first, shape) => as_table(),
        _ if first.starts_with('"') => read_quoted(source, first, shape).map(Listing::Members),
        _ if source.lines().any(ini::is_inventory_line) => as_ini(),
        // Lines of ids have neither commas nor a field that `id:` could name.
        _ if shape.id.is_some() || without_comment(first).contains(',') => as_table(),
        _ if table::find_header(source, shape).is_some() => as_table(),
        _ => {
            let members = read_ids(source)?;
            non_member::refuse_heading(&members, source.span(first)).map(|()| Listing::Ids(members))
        }
    }
}

/// Reads a list that starts with a quote, which is either CSV or a sequence of JSON strings.
fn read_quoted(source: &SourceText, first: &str, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let (None, Ok(documents)) = (table::find_header(source, shape), tree::json(source, first)) else {
        return table::read(source, first, shape);
    };
    let members = tree::read_list(ListBuilder::new(source), documents, shape)?;
    non_member::refuse_heading(&members, source.span(first))?;
    Ok(members)
}

/// Whether the line starts with an IPv6 address in brackets, which must not be mistaken for a JSON list.
fn starts_with_address(line: &str) -> bool {
    let inside = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    inside.is_some_and(|(address, _)| address.parse::<std::net::Ipv6Addr>().is_ok())
}

pub fn is_yaml(line: &str) -> bool {
    let word = line.split_whitespace().next().unwrap_or_default();
    let is_key = word.strip_suffix(':').is_some_and(|key| !key.contains([':', ',', ';']));
    is_key || matches!(word, "-" | "---" | "%YAML")
}

fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with([' ', '\t']));
    comment.map_or(line, |(at, _)| line[..at].trim_end())
}

fn read_ids(source: &SourceText) -> Result<Vec<Member>, Problem> {
    let mut builder = ListBuilder::new(source);
    for id in source.lines().map(without_comment) {
        non_member::check_id(id, source.span(id))?;
        if id.contains([' ', '\t', ',']) {
            return Err(not_a_member(id, source.span(id), "a heading, a message or several ids"));
        }
        let starts_json = ["{\"", "[\"", "[{"].iter().any(|start| id.starts_with(start));
        if starts_json || is_yaml(id) || matches!(id, "null" | "None" | "{" | "[") {
            return Err(not_a_member(id, source.span(id), "JSON, YAML or an empty answer"));
        }
        builder.push(id.to_owned(), Fields::new(), source.span(id))?;
    }

    Ok(builder.members)
}
