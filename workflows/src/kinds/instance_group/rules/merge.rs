//! Joins two values of one field.

use super::{Branches, Tree};
use crate::prelude::*;

/// What makes two items of a list the same item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListKey {
    /// The item's `key`, which is case-sensitive in AWS.
    Tag,
    /// Its `key` and its `effect`.
    Taint,
    /// Its `name`, in any letter case.
    Name,
}

impl ListKey {
    /// The key of the list at a path. Other lists have none.
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit_once("spec.eks.configuration.")?.1 {
            "tags" => Some(Self::Tag),
            "taints" => Some(Self::Taint),
            "volumes" | "lifecycleHooks" | "userData" => Some(Self::Name),
            _ => None,
        }
    }

    pub fn read(self, item: &Tree) -> Option<String> {
        let field = |name| item.get(name)?.text();
        match self {
            Self::Tag => field("key").map(str::to_owned),
            Self::Taint => Some(format!("{}:{}", field("key")?, field("effect")?)),
            Self::Name => field("name").map(str::to_lowercase),
        }
    }
}

/// All of `first`, and then what `second` adds. Where both have a key, `second` wins only if it `overrides`.
///
/// Maps are joined one level deep. Scalars cannot be joined, so of two the result is `second`.
pub fn merge(first: Tree, second: Tree, path: &str, overrides: bool) -> Result<Tree, Problem> {
    let branches = match (first.branches, second.branches) {
        (Branches::Scalar(_), branches) => return Ok(Tree { branches, ..second }),
        (Branches::Map(kept), Branches::Map(added)) => {
            Branches::Map(union(kept, added, overrides, &|(key, _)| (true, key.clone())))
        }
        (Branches::List(kept), Branches::List(mut added)) => {
            let key = ListKey::of(path);
            added.retain(|item| key.is_none() || matches!(item.branches, Branches::Map(_)));
            let identity = |item: &Tree| match key.and_then(|key| key.read(item)) {
                Some(name) => (true, name),
                None => {
                    let mut whole = item.to_json();
                    whole.sort_all_objects();
                    (false, whole.to_string())
                }
            };
            Branches::List(union(kept, added, overrides, &identity))
        }
        _ => {
            let message = format!("`{path}` has a different type here than in its default");
            return Err(second.span.problem(message));
        }
    };
    Ok(Tree { branches, ..second })
}

/// Identifies an item: `(true, key)` if the item has a key, and otherwise `(false, the whole item)`.
type Identity<'a, T> = dyn Fn(&T) -> (bool, String) + 'a;

fn union<T>(mut kept: Vec<T>, added: Vec<T>, overrides: bool, identity: &Identity<T>) -> Vec<T> {
    let mut positions: HashMap<_, _> = kept.iter().map(identity).zip(0..).collect();
    for item in added {
        let position = *positions.entry(identity(&item)).or_insert(kept.len());
        match kept.get_mut(position) {
            Some(other) if overrides => *other = item,
            Some(_) => {}
            None => kept.push(item),
        }
    }
    kept
}
