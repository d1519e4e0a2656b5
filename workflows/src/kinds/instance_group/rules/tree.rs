//! A resource, or part of one, in which each value knows who gave it and where.

use std::{fmt, rc::Rc};

use crate::prelude::*;

/// Where a value comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Layer {
    Group,
    Defaults,
    /// A conditional, with its selector as it was typed.
    Conditional(Rc<str>),
    BuiltIn,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group => f.write_str("the group"),
            Self::Defaults => f.write_str("the defaults"),
            Self::Conditional(selector) => write!(f, "the conditional `{selector}`"),
            Self::BuiltIn => f.write_str("rollbook"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Tree {
    pub span: Span,
    pub layer: Layer,
    pub branches: Branches,
}

#[derive(Debug, Clone)]
pub enum Branches {
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    /// Converts JSON to a tree whose values all have the same span and layer.
    pub fn from_json(value: &Value, span: Span, layer: &Layer) -> Self {
        let branch = |value| Self::from_json(value, span, layer);
        let branches = match value {
            Value::Array(items) => Branches::List(items.iter().map(branch).collect()),
            Value::Object(fields) => {
                Branches::Map(fields.iter().map(|(key, value)| (key.clone(), branch(value))).collect())
            }
            scalar => Branches::Scalar(scalar.clone()),
        };
        Self { span, layer: layer.clone(), branches }
    }

    pub fn to_json(&self) -> Value {
        match &self.branches {
            Branches::Scalar(value) => value.clone(),
            Branches::List(items) => items.iter().map(Self::to_json).collect(),
            Branches::Map(entries) => entries.iter().map(|(key, value)| (key, value.to_json())).collect(),
        }
    }

    pub fn scalar(&self) -> Option<&Value> {
        if let Branches::Scalar(value) = &self.branches { Some(value) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }

    pub fn items(&self) -> &[Self] {
        if let Branches::List(items) = &self.branches { items } else { &[] }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Branches::Map(entries) = &self.branches { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    /// The value at a dotted path.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::get)
    }

    /// Sets or clears the value at a dotted path. Setting makes the maps that lead to it.
    pub fn put(&mut self, path: &str, value: Option<Self>) {
        let Branches::Map(entries) = &mut self.branches else { return };
        let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        match (entries.iter().position(|(other, _)| other == key), rest, value) {
            (Some(found), Some(rest), value) => entries[found].1.put(rest, value),
            (Some(found), None, Some(value)) => entries[found].1 = value,
            (Some(found), None, None) => _ = entries.remove(found),
            (None, Some(rest), Some(value)) => {
                let mut parent =
                    Self { span: self.span, layer: value.layer.clone(), branches: Branches::Map(Vec::new()) };
                parent.put(rest, Some(value));
                entries.push((key.to_owned(), parent));
            }
            (None, None, Some(value)) => entries.push((key.to_owned(), value)),
            (None, _, None) => {}
        }
    }
}
