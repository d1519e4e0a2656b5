//! `use`: runs another definition as a child of this step.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{definition::Definition, syntax::template::Template};

/// A definition that runs as one step of another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Child {
    /// The definition.
    pub definition: Definition,
    /// Its folder, relative to its parent's. It is empty for an inline one.
    pub folder: String,
    /// Parameters that depend on a member or on a step's output, and so are rendered as the step starts.
    pub params: BTreeMap<String, Template>,
}
