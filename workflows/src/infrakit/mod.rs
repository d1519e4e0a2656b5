//! InfraKit's notations: its descriptions of instances, its templates, its durations and its hash.

mod description;
pub(crate) mod template;

pub use description::{description, member};
