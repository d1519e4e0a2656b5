//! Where the params of a document come from.

use super::caller_values::CallerValue;
use crate::prelude::*;

/// Who gives a document its params.
pub enum Includer<'a> {
    /// The pairs of `--set`.
    User(&'a [(String, String)]),
    /// A step with `use`.
    Parent { place: Place<'a>, target: Span, params: &'a [GivenParam<'a>] },
}

/// A param that a step gives to its child.
pub struct GivenParam<'a> {
    pub name: &'a Text,
    /// `None` if the value is only known at run time.
    pub value: Option<String>,
    /// What a runbook's caller has put into the value.
    pub from_caller: Vec<CallerValue>,
}

impl Includer<'_> {
    /// The name, value and span of each param. A `--set` is in no file, so it gets the span `here`.
    pub fn params(&self, here: Span) -> Vec<(&str, Option<&String>, Span)> {
        match self {
            Self::User(set) => set.iter().map(|(name, value)| (name.as_str(), Some(value), here)).collect(),
            Self::Parent { params, .. } => {
                params.iter().map(|it| (it.name.value.as_str(), it.value.as_ref(), it.name.span)).collect()
            }
        }
    }
}
