//! The error for a definition that does not load, with its position and a source snippet.

use std::fmt::{self, Display};

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode, SourceSpan};

use crate::syntax::source::{Problem, SourceText};

/// The longest line, in bytes, that a snippet shows. A longer line is machine-generated and would fill the screen.
const SHOWN_LINE: usize = 1000;

/// Why a definition does not load. It prints as `FILE:LINE:COLUMN: MESSAGE`.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    file: String,
    position: Option<(usize, usize)>,
    message: String,
    suggestion: Option<String>,
    snippet: Option<(NamedSource<String>, SourceSpan)>,
    others: Vec<Error>,
}

impl Error {
    pub(super) fn unreadable(file: String, cause: &std::io::Error) -> Self {
        let message = format!("cannot read it: {cause}");
        Self(Box::new(Details {
            file,
            position: None,
            message,
            suggestion: None,
            snippet: None,
            others: Vec::new(),
        }))
    }

    pub(super) fn new(file: &str, source: &SourceText, problem: Problem) -> Self {
        let Problem { span, message, suggestion } = problem.shortened();
        let span = span.unwrap_or_default();
        let text = &source.text;
        let start = text.floor_char_boundary(span.start as usize);
        let marked = text[start..text.floor_char_boundary(span.end as usize).max(start)].lines().next();
        let length = marked.unwrap_or_default().trim_end().len();
        let mut context = text[..start].rsplit('\n').take(2).chain(text[start..].split('\n').take(2));
        let fits_screen = context.all(|line| line.len() <= SHOWN_LINE);
        let snippet = fits_screen.then(|| (NamedSource::new(file, text.clone()), (start, length).into()));
        let position = Some(source.position(span));
        Self(Box::new(Details {
            file: file.to_owned(),
            position,
            message,
            suggestion,
            snippet,
            others: Vec::new(),
        }))
    }

    pub(super) fn add(&mut self, other: Self) {
        self.0.others.push(other);
    }

    /// This error, and the others that the definition has.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.0.others)
    }

    /// The file that contains the error, which may be one that the definition includes.
    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// The line, from 1. There is none when a file that the caller named cannot be read.
    pub fn line(&self) -> Option<usize> {
        self.0.position.map(|(line, _)| line)
    }

    /// The column, in characters from 1.
    pub fn column(&self) -> Option<usize> {
        self.0.position.map(|(_, column)| column)
    }

    /// What is wrong, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to write instead.
    pub fn suggestion(&self) -> Option<&str> {
        self.0.suggestion.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.position {
            Some((line, column)) => write!(f, "{}:{line}:{column}: {}", self.file(), self.message()),
            None => write!(f, "{}: {}", self.file(), self.message()),
        }
    }
}

impl std::error::Error for Error {}

impl Diagnostic for Error {
    fn help<'a>(&'a self) -> Option<Box<dyn Display + 'a>> {
        Some(Box::new(self.suggestion()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.0.snippet.as_ref()?.0)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new([LabeledSpan::underline(self.0.snippet.as_ref()?.1)].into_iter()))
    }
}
