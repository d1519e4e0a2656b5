//! Text that users wrote, places in it, and what is wrong there.

use serde::Deserialize;

use crate::limits::MESSAGE_BYTES;

/// A stretch of bytes in one of the files being read.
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

/// A fault in what a user wrote.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// Missing only while it passes through serde, which knows no places.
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

    /// Cuts a message or a suggestion that quotes something vast.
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

/// The choice of which `word` is most likely a misspelling.
pub fn closest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The distance takes time in proportion to the product of the lengths.
    let word = Some(word).filter(|word| word.len() <= 100)?.to_lowercase();
    let near = |choice: &'a str| {
        let lower = choice.to_lowercase();
        let (shorter, longer) = (word.len().min(lower.len()), word.len().max(lower.len()));
        let extends = shorter >= 3 && (lower.starts_with(&word) || word.starts_with(&lower));
        let allowed = (longer / 3).max(1);
        let distance =
            (extends || longer - shorter <= allowed).then(|| strsim::osa_distance(&word, &lower))?;
        (extends || (distance <= allowed && distance < longer)).then_some((distance, choice))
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
    /// Decodes UTF-8, or UTF-16 with a byte-order mark. The text comes back with a problem too, to show it in.
    pub fn decode(file: u32, bytes: &[u8], limit: usize) -> (Self, Result<(), Problem>) {
        let unread = match bytes {
            _ if bytes.len() > limit => Some(format!("it is over {} MiB", limit >> 20)),
            [b'P', b'K', 3, 4, ..] => {
                Some("it is a workbook or a zip archive; save it as CSV or as text".into())
            }
            _ => None,
        };
        if let Some(message) = unread {
            return (
                Self { file, text: String::new() },
                Err(Span { file, start: 0, end: 0 }.problem(message)),
            );
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let text =
            if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() };
        let source = Self { file, text };
        let fault = |found: char, message: &str| {
            let place = source.span(source.text.matches(found).next()?);
            Some(place.problem(message).suggest("save it as UTF-8 text"))
        };
        let fault = fault('\0', "there is a NUL byte")
            .or_else(|| malformed.then(|| fault(char::REPLACEMENT_CHARACTER, "this is not UTF-8"))?);
        let fault = fault.or_else(|| {
            let fence = source.lines().next().filter(|line| line.starts_with("```"))?;
            let problem = source.span(fence).problem("this is the fence of a Markdown code block");
            Some(problem.suggest("remove this line, and the one that closes the block"))
        });
        (source, fault.map_or(Ok(()), Err))
    }

    /// Names the likely cause of a problem, where its line or the one before has a slip that is hard to see.
    pub fn diagnose(&self, problem: Problem) -> Problem {
        let at = self.text.floor_char_boundary(problem.span.unwrap_or_default().start as usize);
        let end = self.text[at..].find('\n').map_or(self.text.len(), |length| at + length);
        let is_syntax = problem.message.starts_with("this is not valid");
        let slip = |line: &str| {
            let mut pieces = line.split('\u{a0}');
            let is_gap = |before: &str| before.trim().is_empty() || before.ends_with([':', '-']);
            let cause = match pieces.next_back() {
                _ if pieces.any(is_gap) => "has a no-break space (U+00A0); type a plain one",
                _ if is_syntax && line.trim_start().starts_with("//") => "has a `//` comment; remove it",
                _ if is_syntax && line.contains(['“', '”']) => "has curly quotes; type straight ones",
                _ => return None,
            };
            Some(format!("line {} {cause}", self.position(self.span(line)).0))
        };
        match self.text[..end].rsplit('\n').take(2).find_map(slip) {
            Some(cause) => problem.suggest(cause),
            None => problem,
        }
    }

    /// The same file, with other text.
    pub fn with_text(&self, text: String) -> Self {
        Self { file: self.file, text }
    }

    /// The text at a place.
    pub fn at(&self, span: Span) -> &str {
        self.text.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    /// The place of a slice of this text.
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

    /// All of the text from a slice of it onwards.
    pub fn onwards(&self, part: &str) -> &str {
        &self.text[self.span(part).start as usize..]
    }
}
