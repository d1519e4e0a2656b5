//! Tells the formats of a list apart, and reads the plainest: lines of ids.

use super::{
    Member, Shape, ini,
    roster::{Fields, Roster},
    stray::{self, not_a_member},
    table, tree,
};
use crate::syntax::source::{Problem, SourceText};

/// Reads a list. The shape's extension, if it has one, settles what the content leaves open.
pub fn read(source: &SourceText, shape: &Shape) -> Result<Vec<Member>, Problem> {
    stray::refuse_formula_errors(source)?;
    let Some(first) = source.lines().next() else { return Ok(Vec::new()) };
    if first.starts_with('<') {
        return Err(not_a_member(first, source.span(first), "HTML or XML"));
    }
    if first.starts_with("// ") {
        return Err(not_a_member(first, source.span(first), "a comment"));
    }
    let extension = shape.extension.as_deref().map(str::to_ascii_lowercase);
    match extension.as_deref() {
        Some("csv" | "tsv") => return table::read(source, first, shape),
        Some("json" | "jsonl" | "ndjson") => return tree::read(source, tree::json(source, first)?, shape),
        Some("yaml" | "yml") => return tree::read(source, tree::yaml(source)?, shape),
        Some("ini") => return ini::read(source, shape),
        _ => {}
    }
    let bracketed = first.starts_with(['{', '[']) && !starts_with_address(first);
    if !bracketed && is_yaml(first) {
        return tree::read(source, tree::yaml(source)?, shape);
    }
    if !bracketed && table::has_id_column(first, shape) {
        return table::read(source, first, shape);
    }
    if bracketed || first.starts_with('"') {
        let documents = match tree::json(source, first) {
            Ok(documents) => documents,
            Err(_) if ini::section(first).is_some() => return ini::read(source, shape),
            Err(_) if !bracketed => return table::read(source, first, shape),
            // YAML would take most damaged JSON for something, so it is only asked about what has no quotes.
            Err(problem) if first.contains('"') || first.len() == 1 => return Err(problem),
            Err(problem) => tree::yaml(source).map_err(|_| problem)?,
        };
        let members = tree::read(source, documents, shape)?;
        // One column of CSV in quotes is JSON too.
        if !bracketed && table::find_header(source, shape).is_some() {
            drop(members);
            return table::read(source, first, shape);
        } else if !bracketed {
            stray::refuse_heading(&members, source.span(first))?;
        }
        return Ok(members);
    }
    if source.lines().any(ini::is_telling) {
        return ini::read(source, shape);
    }
    if table::is_likely(source, first) || table::find_header(source, shape).is_some() {
        table::read(source, first, shape)
    } else {
        ids(source, first, shape)
    }
}

/// Whether this is an IPv6 address in brackets, and no list.
fn starts_with_address(line: &str) -> bool {
    let inside = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    inside.is_some_and(|(address, _)| address.parse::<std::net::Ipv6Addr>().is_ok())
}

fn is_yaml(line: &str) -> bool {
    let word = line.split_whitespace().next().unwrap_or_default();
    let is_key = word.strip_suffix(':').is_some_and(|key| !key.contains([':', ',', ';']));
    is_key || matches!(word, "-" | "---" | "%YAML")
}

fn ids(source: &SourceText, first: &str, shape: &Shape) -> Result<Vec<Member>, Problem> {
    if shape.id.is_some() {
        return Err(shape
            .no_id(source.span(first), [])
            .suggest("lines of ids have no fields, so remove `id:`"));
    }
    let mut roster = Roster::new(source);
    for line in source.lines() {
        let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with([' ', '\t']));
        let id = comment.map_or(line, |(at, _)| line[..at].trim_end());
        let mistaken = match id {
            "null" | "{" | "[" => Some("JSON"),
            "None" => Some("an empty answer"),
            _ if ["{\"", "[\"", "[{"].iter().any(|start| id.starts_with(start)) => Some("JSON"),
            _ if id.starts_with('<') => Some("HTML or XML"),
            _ if id.contains([',', '\t']) || id.contains("  ") => Some("a row of a table"),
            _ if id.starts_with("// ") => Some("a comment"),
            _ if is_yaml(id) => Some("YAML or a message"),
            _ => None,
        };
        if let Some(what) = mistaken {
            return Err(not_a_member(line, source.span(line), what));
        }
        stray::check_id(id, source.span(id))?;
        if id.contains(' ') {
            return Err(not_a_member(id, source.span(id), "a heading, a message or several ids"));
        }
        roster.push(id.to_owned(), Fields::new(), source.span(id))?;
    }
    stray::refuse_heading(&roster.members, source.span(first))?;
    Ok(roster.members)
}
