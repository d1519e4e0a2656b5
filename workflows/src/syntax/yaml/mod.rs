//! YAML and JSON as a tree that knows where each node was written.
//!
//! Scalars keep their text and style, and the code that reads a scalar decides its type. So `1.20` and `NO` stay as
//! typed where text is expected.

mod de;
mod hints;
mod parse;
#[cfg(test)]
mod tests;

use std::rc::Rc;

pub(crate) use self::{
    de::Spanned,
    parse::{UNSAFE_KEY, VAULT_KEY, parse, parse_ansible, parse_parts, parse_text, parse_with_duplicates},
};
use crate::syntax::source::{Problem, Span};

/// A value and its span. An alias has the span of its anchor. Cloning is cheap, because the contents are shared.
#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub enum Content {
    Scalar(Rc<str>, Style),
    List(Rc<[Node]>),
    /// Merge keys (`<<`) are already resolved. Keys are unique, unless [`parse_with_duplicates`] read them.
    Map(Rc<[Entry]>),
}

/// How a scalar was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The value is missing, as after `key:`. Its text is empty.
    Omitted,
    /// The value has no quotes, so it may be a number, a boolean or null.
    Plain,
    /// The value is quoted, a block or tagged `!!str`, so it can only be text.
    Quoted,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    /// A scalar's text.
    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar(text, _) = &self.content { Some(text) } else { None }
    }

    /// A list's items.
    pub fn items(&self) -> Option<&[Node]> {
        if let Content::List(items) = &self.content { Some(items) } else { None }
    }

    /// A map's entries.
    pub fn entries(&self) -> Option<&[Entry]> {
        if let Content::Map(entries) = &self.content { Some(entries) } else { None }
    }

    /// The value of a key, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries()?.iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    pub fn is_null(&self) -> bool {
        match &self.content {
            Content::Scalar(text, Style::Plain) => matches!(&**text, "~" | "null" | "Null" | "NULL"),
            Content::Scalar(_, style) => *style == Style::Omitted,
            _ => false,
        }
    }

    /// Estimates the bytes of memory that this node takes with its aliases expanded.
    pub fn estimated_bytes(&self) -> usize {
        let of_entry = |entry: &Entry| size_of::<Node>() + entry.key.len() + entry.value.estimated_bytes();
        size_of::<Node>()
            + match &self.content {
                Content::Scalar(text, _) => text.len(),
                Content::List(items) => items.iter().map(Self::estimated_bytes).sum(),
                Content::Map(entries) => entries.iter().map(of_entry).sum(),
            }
    }

    /// The error for a node that has another shape than `wanted`.
    pub fn expected(&self, wanted: &str) -> Problem {
        let found = match self.content {
            _ if self.is_null() => "nothing",
            Content::Scalar(..) => "text",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        self.span.problem(format!("expected {wanted}, but found {found}"))
    }

    /// Returns a copy in which each scalar is replaced by the text that `change` returns for it, if any. Keys are
    /// not changed.
    pub fn rewritten(
        &self,
        change: &impl Fn(&str, Span) -> Result<Option<String>, Problem>,
    ) -> Result<Self, Problem> {
        let content = match &self.content {
            Content::Scalar(text, _) => match change(text, self.span)? {
                Some(text) => Content::Scalar(text.into(), Style::Quoted),
                None => self.content.clone(),
            },
            Content::List(items) => {
                Content::List(items.iter().map(|item| item.rewritten(change)).collect::<Result<_, _>>()?)
            }
            Content::Map(entries) => {
                let rewrite =
                    |entry: &Entry| Ok(Entry { value: entry.value.rewritten(change)?, ..entry.clone() });
                Content::Map(entries.iter().map(rewrite).collect::<Result<_, Problem>>()?)
            }
        };
        Ok(Self { span: self.span, content })
    }
}
