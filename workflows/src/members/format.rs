//! Detects the format of a list, and reads the simplest format: one id on each line.

use super::{
    Member, Shape,
    builder::{Fields, ListBuilder},
    ini,
    non_member::{self, not_a_member},
    table, tree,
};
use crate::syntax::{
    source::{Problem, SourceText},
    yaml,
};

/// Reads a list. A known file extension decides the format; otherwise the content does.
pub fn read(source: &SourceText, shape: &Shape) -> Result<Vec<Member>, Problem> {
    non_member::refuse_formula_errors(source)?;
    let Some(first) = source.lines().next() else { return Ok(Vec::new()) };
    if non_member::is_markup(first) {
        return Err(not_a_member(first, source.span(first), "HTML, XML or Markdown"));
    }
    if first.starts_with("// ") {
        return Err(not_a_member(first, source.span(first), "a comment, which only `#` starts"));
    }
    let extension = shape.extension.as_deref().map(str::to_ascii_lowercase);
    match extension.as_deref() {
        Some("csv" | "tsv") => table::read(source, first, shape),
        Some("json" | "jsonl" | "ndjson") => tree::read(source, tree::json(source, first)?, shape),
        Some("yaml" | "yml") => tree::read(source, yaml::parse(source, &source.text)?, shape),
        Some("ini") => ini::read(source, shape),
        _ if first.starts_with(['{', '[']) && !starts_with_address(first) => {
            match tree::json(source, first) {
                Err(_) if ini::section(first).is_some() => ini::read(source, shape),
                documents => tree::read(source, documents?, shape),
            }
        }
        _ if is_yaml(first) => tree::read(source, yaml::parse(source, &source.text)?, shape),
        // Excel names its separator in a first line of this form.
        _ if first.starts_with("sep=") || table::has_id_column(first, shape) => {
            table::read(source, first, shape)
        }
        _ if first.starts_with('"') => read_quoted(source, first, shape),
        _ if source.lines().any(ini::is_inventory_line) => ini::read(source, shape),
        // Lines of ids have neither commas nor a field that `id:` could name.
        _ if shape.id.is_some() || without_comment(first).contains(',') => table::read(source, first, shape),
        _ if table::find_header(source, shape).is_some() => table::read(source, first, shape),
        _ => read_ids(source, first),
    }
}

/// Reads a list that starts with a quote, which is either CSV or a sequence of JSON strings.
fn read_quoted(source: &SourceText, first: &str, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let (None, Ok(documents)) = (table::find_header(source, shape), tree::json(source, first)) else {
        return table::read(source, first, shape);
    };
    let members = tree::read(source, documents, shape)?;
    non_member::refuse_heading(&members, source.span(first))?;
    Ok(members)
}

/// Whether the line starts with an IPv6 address in brackets, which must not be mistaken for a JSON list.
fn starts_with_address(line: &str) -> bool {
    let inside = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    inside.is_some_and(|(address, _)| address.parse::<std::net::Ipv6Addr>().is_ok())
}

fn is_yaml(line: &str) -> bool {
    let word = line.split_whitespace().next().unwrap_or_default();
    let is_key = word.strip_suffix(':').is_some_and(|key| !key.contains([':', ',', ';']));
    is_key || matches!(word, "-" | "---" | "%YAML")
}

fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with([' ', '\t']));
    comment.map_or(line, |(at, _)| line[..at].trim_end())
}

fn read_ids(source: &SourceText, first: &str) -> Result<Vec<Member>, Problem> {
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
    non_member::refuse_heading(&builder.members, source.span(first))?;
    Ok(builder.members)
}
