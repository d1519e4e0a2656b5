//! Where the params of a document come from.

use crate::prelude::*;

/// Who gives a document its params.
pub enum Includer<'a> {
    /// The pairs of `--set`.
    User(&'a [(String, String)]),
    /// A step with `use`. A param's value is `None` if it is only known at run time.
    Parent { place: Place<'a>, target: Span, params: &'a [(&'a Text, Option<String>)] },
}

impl Includer<'_> {
    /// The name, value and span of each param. A `--set` is in no file, so it gets the span `here`.
    pub fn params(&self, here: Span) -> Vec<(&str, Option<&String>, Span)> {
        match self {
            Self::User(set) => set.iter().map(|(name, value)| (name.as_str(), Some(value), here)).collect(),
            Self::Parent { params, .. } => {
                params.iter().map(|(name, value)| (name.value.as_str(), value.as_ref(), name.span)).collect()
            }
        }
    }
}
