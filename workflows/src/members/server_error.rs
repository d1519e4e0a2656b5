//! Recognises the error that a server gave in place of a list. `curl` without `--fail` prints it and exits with 0.

use std::sync::LazyLock;

use http::StatusCode;

use super::{field_name, non_member::not_a_member};
use crate::syntax::{source::Problem, yaml::Node};

/// HTTP's reason phrases for redirects and errors, and what common servers and proxies say instead.
static PHRASES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let standard = (300..600).filter_map(|code| StatusCode::from_u16(code).ok()?.canonical_reason());
    let denials = ["Access Denied", "Authentication Required", "Permission Denied"];
    let others = ["Content Too Large", "Gateway Time-out", "No Healthy Upstream", "Unprocessable Entity"];
    standard.chain(denials).chain(others).collect()
});

/// The keys under which an API reports an error.
const ERROR_KEYS: [&str; 5] = ["error", "error_code", "error_description", "error_message", "errors"];

/// The keys under which an API explains an error.
const MESSAGE_KEYS: [&str; 4] = ["detail", "details", "message", "msg"];

/// Whether a text is an HTTP status, such as `Unauthorized`, `404 page not found` or `HTTP/1.1 502`.
pub fn is_status(text: &str) -> bool {
    let text = text.trim_end_matches(['.', '!']);
    let has_code = text.split_once(' ').is_some_and(|(code, words)| {
        code.len() == 3 && matches!(code.parse(), Ok(400..600_u16)) && words.starts_with(char::is_alphabetic)
    });
    // These reason phrases are plausible host names, unless they are spelt just as a server spells them.
    let is_like = |word: &str| word.eq_ignore_ascii_case(text);
    let is_host_name =
        is_like("found") || ["Conflict", "Gone", "Locked"].iter().any(|word| is_like(word) && *word != text);
    let is_phrase = !is_host_name && PHRASES.iter().any(|phrase| phrase.eq_ignore_ascii_case(text));
    has_code || is_phrase || text.starts_with("HTTP/")
}

/// Refuses the input if its last top-level document is an error response. Items inside a list are not checked.
pub fn refuse_error_document(documents: &[Node]) -> Result<(), Problem> {
    let Some((last, others)) = documents.split_last() else { return Ok(()) };
    if let Some(text) = last.text().filter(|text| is_status(text)) {
        return Err(not_a_member(text, last.span, "an HTTP error"));
    }
    let report = last.entries().unwrap_or_default().iter().find(|entry| {
        let name = field_name(&entry.key);
        let reports = ERROR_KEYS.contains(&&*name) || MESSAGE_KEYS.contains(&&*name);
        // If earlier members have the same key, it is an ordinary field and not an error report.
        reports && is_filled(&entry.value) && others.iter().all(|other| other.get(&entry.key).is_none())
    });
    let Some(report) = report else { return Ok(()) };
    let says =
        report.value.text().map(|text| format!(" says {:?}", text.chars().take(200).collect::<String>()));
    let says = says.unwrap_or_else(|| " is not empty".to_owned());
    let problem =
        last.span.problem(format!("this looks like an error, not like a member: its `{}`{says}", report.key));
    Err(problem.suggest("make the source fail on an error, as `curl --fail` does; if it is a member, put the members in `[` and `]`"))
}

fn is_filled(node: &Node) -> bool {
    !node.is_null()
        && !matches!(node.text(), Some("" | "0" | "false"))
        && node.items().is_none_or(|items| !items.is_empty())
        && node.entries().is_none_or(|entries| !entries.is_empty())
}
