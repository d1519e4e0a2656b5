//! Compatibility with InfraKit: its documents, instance descriptions, plugin names, templates, durations and hash.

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

/// The name of an InfraKit plugin: `lookup` or `lookup/type`.
#[derive(Clone, Copy)]
pub(crate) struct PluginName<'a>(pub &'a str);

impl<'a> PluginName<'a> {
    /// The part before the slash, which names the plugin's socket.
    pub fn lookup(self) -> &'a str {
        self.0.split_once('/').map_or(self.0, |(lookup, _)| lookup)
    }

    /// The part after the first slash, unless that is empty.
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
