//! A plugin as a document names it.

use super::reader::{Field, GoReader, given, invalid};
use crate::{kinds::infrakit::PluginName, prelude::*};

/// The pair of fields `Plugin` and `Properties`.
pub struct Plugin {
    /// Empty if the document names no plugin.
    pub name: Text,
    pub properties: Value,
}

impl Plugin {
    /// Reads the two fields. If the name is missing, errors about it point at `owner`.
    pub fn read(reader: GoReader, name: Field, properties: Field, owner: Span) -> Result<Self, Problem> {
        let name = match name {
            Some(null) if null.is_null() => {
                let problem = invalid(null.span.problem("bad-format-for-name:null"));
                return Err(problem.suggest("write `lookup` or `lookup/type`"));
            }
            Some(name) => reader.string(name)?,
            None => Text { value: String::new(), span: owner },
        };
        let properties = given(properties).map(|node| reader.json(node)).transpose()?;
        Ok(Self { name, properties: properties.unwrap_or_default() })
    }

    /// Refuses a name that no socket could have.
    pub fn check(&self, role: &str) -> Result<(), Problem> {
        if PluginName(&self.name).is_valid() {
            return Ok(());
        }
        let message =
            format!("Failed to find {role} plugin '{}': that is not the name of a plugin", self.name);
        let fix = format!("give `{role}` a `Plugin`: `lookup` or `lookup/type`");
        Err(self.name.span.problem(message).suggest(fix))
    }

    /// The names of this plugin and, if it is the `combo` flavor, of the flavors that it combines directly.
    pub fn dependencies(&self) -> Vec<String> {
        let is_combo = PluginName(&self.name).lookup() == "combo";
        let flavors = if is_combo { self.properties.as_array() } else { None };
        let combined = flavors.into_iter().flatten().filter_map(|flavor| {
            flavor.as_object()?.iter().rfind(|(key, _)| key.eq_ignore_ascii_case("Plugin"))?.1.as_str()
        });
        [&*self.name].into_iter().chain(combined).map(|name| PluginName(name).as_dependency()).collect()
    }
}
