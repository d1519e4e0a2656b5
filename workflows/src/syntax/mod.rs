//! Parsers for the text that users write: YAML, templates, and the source spans that errors point to.

pub(crate) mod cache;
pub(crate) mod forms;
pub(crate) mod source;
pub mod template;
pub(crate) mod yaml;
