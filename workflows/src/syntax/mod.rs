//! The text that users write: YAML, places in a file, and templates.

pub(crate) mod cache;
pub(crate) mod forms;
pub(crate) mod source;
pub mod template;
pub(crate) mod yaml;
