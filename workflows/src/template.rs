//! Strict Jinja templates and conditions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::member::Member;

/// Text that may hold `{{ … }}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Template(String);

/// An expression that is true or false, such as a step's `if`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Condition(String);

/// What a template can name.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    /// `params`.
    pub params: &'a BTreeMap<String, String>,
    /// `member`, within a rollout.
    pub member: Option<&'a Member>,
    /// `secrets`, only where the result is never stored.
    pub secrets: Option<&'a BTreeMap<String, String>>,
    /// The standard output of a finished step, by its name.
    pub steps: &'a dyn Fn(&str) -> Option<&'a str>,
}
