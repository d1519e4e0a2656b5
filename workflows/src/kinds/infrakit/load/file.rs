//! Recognises InfraKit files, and parses them as InfraKit does.

use serde::de::IgnoredAny;

use crate::{
    prelude::*,
    syntax::{
        source::SourceText,
        yaml::{self, Content},
    },
};

pub const KINDS: [&str; 2] = ["group", "enrollment"];

/// The value of a field, in any letter case.
pub fn field<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    node.entries()?.iter().find(|entry| entry.key.eq_ignore_ascii_case(name)).map(|entry| &entry.value)
}

/// Whether a document has one of InfraKit's shapes.
pub fn is_infrakit(node: &Node) -> bool {
    match (node.items(), field(node, "kind")) {
        (Some(items), _) => items.iter().any(is_infrakit),
        (None, Some(kind)) => kind.text().is_some_and(|kind| KINDS.contains(&kind)),
        (None, None) => ["ID", "Plugin", "Properties"].iter().any(|name| field(node, name).is_some()),
    }
}

/// The name that `use` refers to, for an InfraKit document that follows a rollbook document in a file.
pub fn label(node: &Node) -> Option<&Node> {
    let inner = |outer, name| field(field(node, outer)?, name);
    inner("metadata", "name").or_else(|| field(node, "ID")).or_else(|| inner("Properties", "ID"))
}

/// Parses the documents of a file. If the first is an InfraKit document, all InfraKit documents in the file are
/// merged into one list, which comes first.
///
/// Template comments are removed from such a file, as InfraKit's preprocessor would remove them.
pub fn documents(source: &mut SourceText) -> Result<Vec<Node>, Problem> {
    let strict = yaml::parse(source, &source.text);
    if strict.as_ref().is_ok_and(|nodes| !nodes.first().is_some_and(is_infrakit)) {
        return strict;
    }
    let cleaned = source.with_text(without_comments(&source.text));
    match yaml::parse_with_duplicates(&cleaned) {
        Ok(nodes) if nodes.first().is_some_and(is_infrakit) => {
            *source = cleaned;
            Ok(merge_infrakit_documents(nodes))
        }
        // The strict parser would blame the template comment, and hide the real error.
        Err(problem) if cleaned.text != source.text => {
            *source = cleaned;
            Err(problem)
        }
        _ => strict,
    }
}

fn merge_infrakit_documents(nodes: Vec<Node>) -> Vec<Node> {
    let (mut infrakit, native): (Vec<Node>, Vec<Node>) = nodes.into_iter().partition(is_infrakit);
    if let [first, .., last] = &infrakit[..] {
        let items = infrakit.iter().flat_map(|node| node.items().unwrap_or(std::slice::from_ref(node)));
        let content = Content::List(items.cloned().collect());
        infrakit = vec![Node { span: Span { end: last.span.end, ..first.span }, content }];
    }
    infrakit.into_iter().chain(native).collect()
}

pub fn needs_preprocessing(span: Span) -> Problem {
    span.problem("this file needs InfraKit's template preprocessing, which rollbook does not do").suggest(
        "render it first, as `infrakit template` does; if the braces are meant as text, write \"\\u007b\\u007b\" in double quotes",
    )
}

/// The text without `{{/* … */}}`. Comments at the top leave their line breaks, so that lines keep their numbers.
fn without_comments(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("{{") {
        let trims_left = after.starts_with("- /*");
        let comment = after.strip_prefix(if trims_left { "- /*" } else { "/*" }).and_then(|inside| {
            let (comment, end) = inside.split_once("*/")?;
            Some((comment, end.strip_prefix("}}").or_else(|| Some(end.strip_prefix(" -}}")?.trim_start()))?))
        });
        kept.push_str(before);
        rest = comment.map_or(after, |(_, end)| end);
        match comment {
            None => kept.push_str("{{"),
            Some((comment, _)) if kept.trim_start().is_empty() => kept.extend(comment.matches('\n')),
            Some(_) if trims_left => kept.truncate(kept.trim_end().len()),
            Some(_) => {}
        }
    }
    kept + rest
}

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
