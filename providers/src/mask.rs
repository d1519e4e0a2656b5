//! Hides the values of secrets in text that arrives in pieces.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, BuildError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

/// The characters that are escaped in a part of a URL. The filter `urlencode` also spares `/`.
const URL_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const URL_PATH: &AsciiSet = &URL_PART.remove(b'/');

const HIDDEN: &[u8] = b"***";

/// A shorter line of a value, such as a lone brace, is too common to hide wherever it appears.
const SHORTEST_LINE: usize = 8;

/// The texts to hide.
#[derive(Clone, Default)]
pub struct Mask(Option<Arc<(BTreeSet<String>, AhoCorasick)>>);

impl Mask {
    /// Hides each value as it is, trimmed, escaped for JSON, a URL or a shell's quotes, and line by line.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a String>) -> Result<Self, BuildError> {
        let mut forms = BTreeSet::new();
        for value in values.into_iter().map(|value| value.trim()).filter(|value| !value.is_empty()) {
            let json = serde_json::Value::from(value).to_string();
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
            forms.extend(lines.chain([value, &json[1..json.len() - 1]]).map(String::from));
            forms.extend(in_urls(value).into_iter().flatten());
            forms.extend([URL_PART, URL_PATH].map(|escaped| utf8_percent_encode(value, escaped).to_string()));
            forms.insert(value.replace('\'', r"'\''"));
        }
        if forms.is_empty() {
            return Ok(Self(None));
        }
        let finder = AhoCorasick::new(&forms)?;
        Ok(Self(Some(Arc::new((forms, finder)))))
    }

    /// Returns a mask that also hides these values.
    pub fn with(&self, values: &[String]) -> Result<Self, BuildError> {
        Self::new(self.0.iter().flat_map(|known| &known.0).chain(values))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.stream().pass(bytes, true)
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn stream(&self) -> MaskStream {
        MaskStream { mask: self.clone(), held: Vec::new(), hidden: 0 }
    }
}

/// How a value is encoded in a URL's query and in its path. Returns `None` if it needs no escaping.
fn in_urls(value: &str) -> Option<[String; 2]> {
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return None;
    }
    // The letters around the value keep a `/` or a `.` in it from being taken for a whole part of the path.
    let (mut url, framed) = (Url::parse("http://host").ok()?, format!("x{value}x"));
    url.set_query(Some(&framed));
    url.set_path(&framed);
    let unframed =
        |text: &str| Some(text.strip_prefix('x')?.strip_suffix('x')?.to_owned()).filter(|it| !it.is_empty());
    Some([unframed(url.query()?)?, unframed(url.path().strip_prefix('/')?)?])
}

/// Masks one stream, including secrets that are split between two pieces.
pub struct MaskStream {
    mask: Mask,
    /// The end of the input, for as long as it may be the start of a secret.
    held: Vec<u8>,
    /// How much of `held` belongs to a secret that has been replaced already.
    hidden: usize,
}

impl MaskStream {
    /// Takes the next piece, and returns the bytes that are now safe to show.
    pub fn pass(&mut self, piece: &[u8], last: bool) -> Vec<u8> {
        let Some((forms, finder)) = self.mask.0.as_deref() else { return piece.to_vec() };
        self.held.extend_from_slice(piece);
        let undecided = forms.iter().map(|form| unfinished(&self.held, form.as_bytes())).max();
        let decided = if last { self.held.len() } else { self.held.len() - undecided.unwrap_or(0) };

        // Secrets may overlap, and hiding only one of two would show a part of the other.
        let mut found: Vec<Range<usize>> =
            finder.find_overlapping_iter(&self.held).map(|found| found.range()).collect();
        found.sort_unstable_by_key(|range| range.start);
        let (mut shown, mut next) = (Vec::with_capacity(decided), self.hidden);
        for range in found.into_iter().take_while(|range| range.start < decided) {
            if range.start >= next {
                shown.extend_from_slice(&self.held[next..range.start]);
                shown.extend_from_slice(HIDDEN);
            }
            next = next.max(range.end);
        }
        shown.extend_from_slice(&self.held[next.min(decided)..decided]);
        self.hidden = next.saturating_sub(decided);
        self.held.drain(..decided);
        shown
    }
}

/// The length of the longest suffix of `text` that is a proper prefix of `pattern`.
pub fn unfinished(text: &[u8], pattern: &[u8]) -> usize {
    let longest = pattern.len().saturating_sub(1).min(text.len());
    (1..=longest).rev().find(|&length| text.ends_with(&pattern[..length])).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(values: &[&str]) -> Mask {
        Mask::new(&values.iter().map(|value| value.to_string()).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn the_size_of_the_pieces_makes_no_difference() {
        for (values, text, masked) in [
            (&["hunter2"][..], "a hunter2 hunter hunter2hunter2 hunt", "a *** hunter ****** hunt"),
            (&["abcd", "cdef"], "-abcdef-abcde-", "-***-***e-"),
            (&["key", "key-and-more"], "key-and key-and-more", "***-and ***"),
            (&["aba"], "ababab", "***b"),
            (&["first line\n}\nsecond line\n"], "first line\n}\nsecond line\n} second line", "***\n} ***"),
            (&["a\"b\nc"], r#"{"k":"a\"b\nc"}"#, r#"{"k":"***"}"#),
            (&["", " "], "as it is", "as it is"),
        ] {
            for size in 1..=text.len() {
                let mut stream = mask(values).stream();
                let mut shown: Vec<u8> =
                    text.as_bytes().chunks(size).flat_map(|piece| stream.pass(piece, false)).collect();
                shown.extend(stream.pass(&[], true));
                assert_eq!(String::from_utf8(shown).unwrap(), masked, "in pieces of {size}");
            }
        }
    }

    #[test]
    fn only_what_may_start_a_secret_is_held_back() {
        assert_eq!(mask(&["hunter2"]).stream().pass(b"working: hun", false), b"working: ");
    }
}
