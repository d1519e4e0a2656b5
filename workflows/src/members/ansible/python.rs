//! The values in an INI inventory. Ansible reads one as a Python literal if it is one, and otherwise as text.

use super::vars::Var;
use crate::{
    limits::INI_LINE_BYTES,
    prelude::*,
    syntax::{
        source::SourceText,
        yaml::{self, Content, Style},
    },
};

/// Only a literal can have a comment after it. Numbers and booleans stay as they were typed.
pub fn value(text: &str) -> Var {
    let before_comment = text.split('#').next().unwrap_or_default().trim();
    match text.trim_start().chars().next() {
        Some('"' | '\'') => Var::of_text(string(text.trim_start()).as_deref().unwrap_or(text)),
        Some('[' | '{') => collection(text).unwrap_or_else(|| Var::of_text(text)),
        _ if before_comment == "None" => Var::of_text(""),
        _ if is_constant(before_comment) => Var::of_text(before_comment),
        _ => Var::of_text(text),
    }
}

fn is_constant(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_number =
        digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') && digits.parse::<f64>().is_ok();
    // Python has no whole number with a leading zero, so a mode such as `0644` is text.
    let has_leading_zero = digits.starts_with('0') && digits.parse::<u128>().is_ok_and(|number| number > 0);
    is_number && !has_leading_zero || matches!(text, "True" | "False" | "None")
}

/// The text of one string in quotes, after which there is only a comment.
fn string(text: &str) -> Option<String> {
    let (mut characters, mut inside) = (text.chars(), String::new());
    let quote = characters.next()?;
    loop {
        match characters.next()? {
            '\\' => match characters.next()? {
                'n' => inside.push('\n'),
                't' => inside.push('\t'),
                'r' => inside.push('\r'),
                escaped @ ('\\' | '\'' | '"') => inside.push(escaped),
                other => inside.extend(['\\', other]),
            },
            end if end == quote => break,
            other => inside.push(other),
        }
    }
    let rest = characters.as_str().trim_start();
    (rest.is_empty() || rest.starts_with('#')).then_some(inside)
}

/// A list or a dictionary, which YAML reads as Python does.
fn collection(text: &str) -> Option<Var> {
    fn is_literal(node: &Node, source: &SourceText) -> bool {
        let is_key = |span| source.at(span).starts_with(['"', '\'']) || is_constant(source.at(span));
        match &node.content {
            Content::Scalar(text, style) => *style == Style::Quoted || is_constant(text),
            Content::List(items) => items.iter().all(|item| is_literal(item, source)),
            Content::Map(entries) => {
                entries.iter().all(|entry| is_key(entry.key_span) && is_literal(&entry.value, source))
            }
        }
    }
    let (source, _) = SourceText::decode(0, text.as_bytes(), INI_LINE_BYTES);
    let [node] = &yaml::parse(&source, &source.text).ok()?[..] else { return None };
    is_literal(node, &source).then(|| Var::of(node))
}
