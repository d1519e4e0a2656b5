//! Finds what a template has made of a secret, so that the result can be masked like the secret itself.

use std::collections::BTreeMap;

/// A shorter text, such as a secret's length, is too common to hide wherever it appears.
const SHORTEST_PART: usize = 4;

/// The parts of `text` that depend on a secret, other than the secrets' own values.
///
/// A filter can do anything to a value, so this does not inspect the template. It renders the template again with one
/// secret changed, and takes the part of `text` that changes with it.
pub fn derived_parts(
    text: &str,
    secrets: &BTreeMap<String, String>,
    render: impl Fn(&BTreeMap<String, String>) -> Result<String, String>,
) -> Vec<String> {
    let mut parts = Vec::new();
    for (name, value) in secrets {
        let mut changed = secrets.clone();
        changed.insert(name.clone(), value.chars().map(another_character).collect());
        let part = differing_part(text, &render(&changed).unwrap_or_default());
        if part.len() >= SHORTEST_PART && part != value {
            parts.push(part.to_owned());
        }
    }
    parts
}

fn another_character(character: char) -> char {
    match character {
        '1' => '2',
        '0'..='9' => '1',
        'q' | 'Q' => 'z',
        _ => 'q',
    }
}

/// `text` without the start and the end that it has in common with `other`.
fn differing_part<'a>(text: &'a str, other: &str) -> &'a str {
    let width = |(character, _): (char, char)| character.len_utf8();
    let start: usize = text.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(width).sum();
    let (text, other) = (&text[start..], &other[start..]);
    let end: usize = text.chars().rev().zip(other.chars().rev()).take_while(|(a, b)| a == b).map(width).sum();
    &text[..text.len() - end]
}
