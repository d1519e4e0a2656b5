//! The names and labels that Kubernetes takes.

/// Whether Kubernetes takes this as the value of a label.
pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && text.trim_matches(['-', '_', '.']) == text
}

/// Whether Kubernetes takes this as the name of a resource, or as the prefix of a key.
pub fn is_domain(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && part.trim_matches('-') == part
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Whether Kubernetes takes this as the key of a label, a taint or an annotation.
pub fn is_label_key(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, name)) if is_domain(prefix) => name,
        _ => text,
    };
    !name.is_empty() && is_label_value(name)
}

/// What to write in place of a label that is not well formed.
pub const LABEL_RULE: &str =
    "use up to 63 letters and digits, with `-`, `_` or `.` between; a key may start with `DOMAIN/`";
