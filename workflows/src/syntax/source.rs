//! Source files, spans in them, and the errors that point to those spans.

use serde::Deserialize;

use crate::limits::MESSAGE_BYTES;

/// A range of bytes in one of the files being read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// A problem at this place.
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { span: Some(self), message: message.into(), suggestion: None }
    }
}

/// An error in a file that a user wrote.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// `None` while the error passes through serde, which has no spans, or if no single place is to blame.
    pub span: Option<Span>,
    pub message: String,
    pub suggestion: Option<String>,
}

impl Problem {
    pub fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    /// Suggests the choice that is closest to `word`, or else names the choices.
    pub fn choose<'a>(self, word: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        const SHOWN: usize = 24;
        let choices: Vec<&str> = choices.into_iter().collect();
        match closest(word, choices.iter().copied()) {
            Some(choice) => self.suggest(format!("did you mean `{choice}`?")),
            None if choices.is_empty() => self,
            None => {
                let more = if choices.len() > SHOWN { ", …" } else { "" };
                self.suggest(format!("choose from {}{more}", choices[..choices.len().min(SHOWN)].join(", ")))
            }
        }
    }

    /// Truncates the message and the suggestion, which may quote a very long input.
    pub fn shortened(self) -> Self {
        let cut = |text: String| match text.floor_char_boundary(MESSAGE_BYTES) {
            end if end < text.len() => format!("{}…", &text[..end]),
            _ => text,
        };
        Self { span: self.span, message: cut(self.message), suggestion: self.suggestion.map(cut) }
    }

    /// Sets the suggestion if there is none yet.
    pub fn or_suggest(self, suggestion: impl Into<String>) -> Self {
        if self.suggestion.is_some() { self } else { self.suggest(suggestion) }
    }
}

/// Returns the choice that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Computing the edit distance takes quadratic time, so very long words get no suggestion.
    if word.len() > 100 {
        return None;
    }
    let word = word.to_lowercase();
    let near = |choice: &'a str| {
        let lower = choice.to_lowercase();
        let (shorter, longer) = (word.len().min(lower.len()), word.len().max(lower.len()));
        let is_prefix = shorter >= 3 && (lower.starts_with(&word) || word.starts_with(&lower));
        let allowed = (longer / 3).max(1);
        if !is_prefix && longer - shorter > allowed {
            return None;
        }
        let distance = strsim::osa_distance(&word, &lower);
        (is_prefix || (distance <= allowed && distance < longer)).then_some((distance, choice))
    };
    choices.into_iter().filter_map(near).min_by_key(|&(distance, _)| distance).map(|(_, choice)| choice)
}

/// The text of one file, with `\n` for every kind of line ending.
#[derive(Debug)]
pub struct SourceText {
    file: u32,
    pub text: String,
}

impl SourceText {
    /// Decodes UTF-8, or UTF-16 with a byte-order mark. The text is returned even on failure, so that the caller
    /// can show the line with the problem.
    pub fn decode(file: u32, bytes: &[u8], limit: usize) -> (Self, Result<(), Problem>) {
        if bytes.len() > limit {
            let problem = Span { file, start: 0, end: 0 }.problem(format!("it is over {} MiB", limit >> 20));
            return (Self { file, text: String::new() }, Err(problem));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let text =
            if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() };
        let source = Self { file, text };
        let (invalid, message) = if malformed {
            (char::REPLACEMENT_CHARACTER, "this is not UTF-8")
        } else {
            ('\0', "there is a NUL byte")
        };
        let problem = source.text.matches(invalid).next().map(|found| source.span(found).problem(message));
        (source, problem.map_or(Ok(()), |problem| Err(problem.suggest("save it as UTF-8 text"))))
    }

    /// The same file, with other text.
    pub fn with_text(&self, text: String) -> Self {
        Self { file: self.file, text }
    }

    /// The text at a place.
    pub fn at(&self, span: Span) -> &str {
        self.text.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    /// The span of `part`, which must be a slice of this text.
    pub fn span(&self, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        Span { file: self.file, start: start as u32, end: (start + part.len()) as u32 }
    }

    /// The line and the column at which a span starts, both from 1.
    pub fn position(&self, span: Span) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(span.start as usize)];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    /// The lines that are neither blank nor `#` comments, trimmed.
    pub fn lines(&self) -> impl Iterator<Item = &str> + Clone {
        self.text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
    }
}
