//! InfraKit's notations: its descriptions of instances, its names, its templates, its durations and its hash.

mod description;
pub(crate) mod duration;
mod hash;
mod load;
pub(crate) mod template;
#[cfg(test)]
pub(crate) mod tests;

pub use self::description::{description, member};
#[cfg(test)]
pub(crate) use self::hash::instance_hash;
pub(crate) use self::load::{documents, is_infrakit, label, load_document};

/// `lookup` or `lookup/type`.
#[derive(Clone, Copy)]
pub(crate) struct PluginName<'a>(pub &'a str);

impl<'a> PluginName<'a> {
    /// What its socket is named after.
    pub fn lookup(self) -> &'a str {
        self.0.split_once('/').map_or(self.0, |(lookup, _)| lookup)
    }

    /// What follows the first slash, unless nothing does.
    pub fn subtype(self) -> Option<&'a str> {
        self.0.split_once('/').map(|(_, subtype)| subtype).filter(|subtype| !subtype.is_empty())
    }

    pub fn is_valid(self) -> bool {
        !matches!(self.lookup().trim(), "" | "." | "..") && !self.0.contains(char::is_control)
    }

    /// The name in a list of dependencies, where the lookup stands in for a missing type.
    pub fn as_dependency(self) -> String {
        format!("{}/{}", self.lookup(), self.subtype().unwrap_or(self.lookup()))
    }
}
