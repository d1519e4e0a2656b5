//! Addresses, which say which part of a run an event belongs to.

use serde::{Deserialize, Serialize};

/// The path from a run down to one of its steps, members or parts. At most one effect is open at an address.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Address(pub Vec<Segment>);

/// One level of an [`Address`]. A segment holds a name and never a position, so stored addresses stay valid
/// when a later release orders things differently.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    /// A step, by name.
    Step(String),
    /// A member, by id.
    Member(String),
    /// A fixed part of a machine, such as its lock or its child.
    Part(String),
}

impl Address {
    /// The address of `segment` below this one.
    pub fn join(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }

    /// The names of the steps in this address, joined as in `web/migrate`. `None` if there are no steps.
    pub fn step(&self) -> Option<String> {
        let steps = self.0.iter().filter_map(|segment| match segment {
            Segment::Step(name) => Some(name.clone()),
            _ => None,
        });
        steps.reduce(|path, name| path + "/" + &name)
    }

    /// The id of the innermost member in this address.
    pub fn member(&self) -> Option<&str> {
        self.0.iter().rev().find_map(|segment| match segment {
            Segment::Member(id) => Some(id.as_str()),
            _ => None,
        })
    }
}
