//! Applies defaults within their boundaries, and tells afterwards where each value came from.

use super::{
    Branches, Layer, Tree,
    merge::{ListKey, merge},
};
use crate::{kinds::instance_group::definition::ValueOrigin, prelude::*};

/// How a default is combined with a group's own value. Boundaries apply in this order, so a later rule wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Replace,
    Merge,
    MergeOverride,
    Restricted,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::Replace => "replace",
            Self::Merge => "merge",
            Self::MergeOverride => "mergeOverride",
            Self::Restricted => "restricted",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Boundary {
    pub rule: Rule,
    pub path: String,
}

impl Boundary {
    /// True if `path` is the boundary's own path, or lies within it.
    pub fn covers(&self, path: &str) -> bool {
        path.strip_prefix(&self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    /// Applies the boundary. `defaults` are the values at its path in the ConfigMap's defaults, and then in each
    /// conditional that matches.
    pub fn apply(&self, resource: &mut Tree, mut defaults: Vec<Tree>) -> Result<(), Problem> {
        let path = &self.path;
        let own = resource.at(path).cloned();
        let value = match self.rule {
            Rule::Replace => own.or(defaults.pop()),
            Rule::Restricted => defaults.pop(),
            Rule::Merge | Rule::MergeOverride => {
                let mut default = None;
                for value in defaults {
                    default = join([Some(value), default], path, false)?;
                }
                join([default, own], path, self.rule == Rule::MergeOverride)?
            }
        };
        resource.put(path, value);
        Ok(())
    }
}

/// Merges two optional values. Of two scalars, `second` wins only if it `overrides`, as it does for a key that both
/// have.
fn join([first, second]: [Option<Tree>; 2], path: &str, overrides: bool) -> Result<Option<Tree>, Problem> {
    match (first, second) {
        (Some(first), Some(second)) if overrides || first.scalar().is_none() => {
            merge(first, second, path, overrides).map(Some)
        }
        (first, second) => Ok(first.or(second)),
    }
}

/// Where each value of `resolved` came from, and what became of each value in `own` that is not there.
pub fn origins(own: &Tree, resolved: &Tree, boundaries: &[Boundary]) -> Vec<ValueOrigin> {
    let boundary = |path: &str| {
        let rule =
            boundaries.iter().filter(|boundary| boundary.covers(path)).map(|boundary| boundary.rule).max();
        rule.map(|rule| rule.name().to_owned())
    };
    let (before, after) = (leaves(own), leaves(resolved));
    let own_values: HashMap<&str, &Tree> = before.iter().map(|(path, leaf)| (path.as_str(), *leaf)).collect();
    let mut origins = Vec::new();
    for (path, leaf) in &after {
        let mut layers: Vec<String> = leaf.items().iter().map(|item| item.layer.to_string()).collect();
        layers.dedup();
        let is_lost = |own: &&&Tree| match &own.branches {
            Branches::List(items) => {
                let kept: HashSet<String> =
                    leaf.items().iter().map(|item| item.to_json().to_string()).collect();
                items.iter().any(|item| !kept.contains(&item.to_json().to_string()))
            }
            _ => leaf.layer != Layer::Group && own.to_json() != leaf.to_json(),
        };
        origins.push(ValueOrigin {
            path: path.clone(),
            value: Some(leaf.to_json()),
            source: if layers.is_empty() { leaf.layer.to_string() } else { layers.join(" and ") },
            boundary: boundary(path),
            overrode: own_values.get(path.as_str()).filter(is_lost).map(|own| own.to_json()),
        });
    }
    let kept: HashSet<&str> = after.iter().map(|(path, _)| path.as_str()).collect();
    let cleared = before.iter().filter(|(path, _)| !kept.contains(path.as_str()));
    origins.extend(cleared.map(|(path, leaf)| ValueOrigin {
        path: path.clone(),
        value: None,
        source: Layer::Defaults.to_string(),
        boundary: boundary(path),
        overrode: Some(leaf.to_json()),
    }));
    origins
}

/// Flattens a resource into paths and values. A list with keys gives one value for each item, and any other list
/// counts as one value.
fn leaves(resource: &Tree) -> Vec<(String, &Tree)> {
    fn walk<'a>(tree: &'a Tree, path: String, found: &mut Vec<(String, &'a Tree)>) {
        // A stage of user data may have no name, so that list is treated as having no keys.
        let key = if path.ends_with("userData") { None } else { ListKey::of(&path) };
        match (&tree.branches, key) {
            (Branches::Map(entries), _) => {
                entries.iter().for_each(|(key, value)| walk(value, format!("{path}.{key}"), found));
            }
            (Branches::List(items), Some(key)) => {
                let named = |item| (format!("{path}[{}]", key.read(item).unwrap_or_default()), item);
                found.extend(items.iter().map(named));
            }
            _ => found.push((path, tree)),
        }
    }
    let mut found = Vec::new();
    for path in ["metadata.annotations", "spec"] {
        if let Some(tree) = resource.at(path) {
            walk(tree, path.to_owned(), &mut found);
        }
    }
    found
}
