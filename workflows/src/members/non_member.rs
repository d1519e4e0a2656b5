//! Recognises text in a list that is not a member: titles, headings, totals and error messages.
//!
//! Plain lines and CSV have no syntax that separates such text from ids. So a title is skipped only if it cannot be
//! a member, and all other suspect text is refused.

use super::{field_name, server_error};
use crate::{limits::NAME_BYTES, prelude::*, syntax::source::SourceText};

/// What a spreadsheet shows for a failed formula. Each starts with `#`, so its row would be skipped as a comment.
const FORMULA_ERRORS: [&str; 8] =
    ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"];

const TOTALS: [&str; 5] = ["total", "totals", "subtotal", "sub_total", "grand_total"];
const COUNT_NOUNS: [&str; 7] = ["row", "record", "host", "server", "item", "node", "instance"];

/// The words, in the singular, that make up the heading of a column of machines.
const HEADINGS: [&str; 16] = [
    "address", "computer", "device", "dns", "fqdn", "host", "hostname", "id", "instance", "ip", "ipv4",
    "ipv6", "machine", "name", "node", "server",
];

/// The style of a text, which helps to tell prose from the name of a machine.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TextStyle {
    /// Several words, or a label that ends in a colon.
    Phrase,
    /// One word of letters, with a capital.
    Capitalised,
    Other,
}

fn text_style(text: &str) -> TextStyle {
    if text.contains(' ') || text.strip_suffix(':').is_some_and(|label| !label.contains(':')) {
        TextStyle::Phrase
    } else if text.starts_with(char::is_uppercase) && text.chars().all(char::is_alphabetic) {
        TextStyle::Capitalised
    } else {
        TextStyle::Other
    }
}

/// Whether a text is prose, and none of these members has an id like it.
pub fn is_prose_among(text: &str, members: &[Member]) -> bool {
    let own = text_style(text);
    own != TextStyle::Other
        && !members.is_empty()
        && members.iter().all(|member| text_style(&member.id) != own)
}

/// Whether this is a line drawn under a heading.
pub fn is_rule(text: &str) -> bool {
    text.len() > 1 && text.chars().all(|c| matches!(c, '-' | '='))
}

pub fn not_a_member(id: &str, span: Span, what: &str) -> Problem {
    let problem =
        span.problem(format!("{:?} looks like {what}, not like a member", &id[..id.floor_char_boundary(60)]));
    problem.suggest("make the source give only the list; if this really is a member, give the list as JSON")
}

pub fn is_markup(text: &str) -> bool {
    text.starts_with('<') || text.starts_with("```")
}

/// Refuses an id from a line or a cell that is really a total, a message, a filler or markup.
pub fn check_id(id: &str, span: Span) -> Result<(), Problem> {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let is_counted = |noun: &str| COUNT_NOUNS.contains(&noun.to_lowercase().trim_end_matches('s'));
    let label = id.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(' ').unwrap_or(id);
    let name = field_name(label);
    let is_label = |total: &&str| label.len() <= total.len() + 1 && name == *total;
    let words = || id.trim_matches(['(', ')', '.']).split(' ');
    let is_prose = || words().all(|word| word.chars().all(char::is_alphabetic));
    let what = match (words().next(), words().nth(1)) {
        _ if FORMULA_ERRORS.contains(&id) => "a spreadsheet's error",
        _ if TOTALS.iter().any(is_label) => "a total",
        (Some(count), Some(noun)) if is_number(count) && is_counted(noun) => "a total",
        (Some("No" | "Error" | "Warning"), Some(_)) if is_prose() => "a message",
        _ if is_rule(id) || matches!(id, "-" | "..." | "…") => "a separator or a placeholder",
        _ if server_error::is_status(id) => "an HTTP error",
        _ if is_markup(id) => "HTML, XML or Markdown",
        _ if id.contains(';') => "several cells of a table",
        _ => return Ok(()),
    };
    Err(not_a_member(id, span, what))
}

pub fn refuse_formula_errors(source: &SourceText) -> Result<(), Problem> {
    let mut lines = source.text.lines().filter(|line| line.starts_with('#'));
    let found =
        lines.find_map(|line| line.split([',', ';', '\t']).next().filter(|it| FORMULA_ERRORS.contains(it)));
    found.map_or(Ok(()), |cell| check_id(cell, source.span(cell)))
}

/// Whether a text consists only of heading words. `PrivateDns` is a heading, but `private-dns` may be a host.
pub fn is_heading(text: &str) -> bool {
    let is_heading_word = |word: &str| {
        matches!(word, "private" | "public" | "addresses")
            || HEADINGS.iter().any(|heading| matches!(word.strip_prefix(heading), Some("" | "s")))
    };
    text.len() <= NAME_BYTES
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, ' ' | '_'))
        && field_name(text).split('_').all(is_heading_word)
}

/// Refuses a list of bare ids if the first id is probably a column heading.
pub fn refuse_heading(members: &[Member], span: Span) -> Result<(), Problem> {
    let Some((Member { id, .. }, rest)) = members.split_first() else { return Ok(()) };
    let has_digit_or_dot = |member: &Member| member.id.contains(|c: char| c.is_ascii_digit() || c == '.');
    if is_heading(id)
        || (id.starts_with(char::is_uppercase)
            && is_prose_among(id, rest)
            && rest.iter().all(has_digit_or_dot))
    {
        return Err(not_a_member(id, span, "a heading").suggest(format!(
            "if it is one, remove it or put `id: {}` beside the source; if it is a member, put a line `id` above it",
            field_name(&id[..id.floor_char_boundary(NAME_BYTES)])
        )));
    }
    Ok(())
}
