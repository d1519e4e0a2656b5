//! The properties of the two flavors that are built in.

use rollbook_workflows::provider::Flavor;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{rpc, spec::Spec};

#[derive(Clone, Copy)]
pub enum BuiltIn {
    Vanilla,
    Combo,
}

impl BuiltIn {
    /// Recognizes both names that InfraKit has used for each, such as `vanilla` and `flavor-vanilla`.
    pub fn named(name: &str) -> Option<Self> {
        let (lookup, kind) = rpc::split(name);
        match lookup.strip_prefix("flavor-").unwrap_or(lookup) {
            _ if !kind.is_empty() && kind != lookup => None,
            "vanilla" => Some(Self::Vanilla),
            "combo" => Some(Self::Combo),
            _ => None,
        }
    }
}

/// What a vanilla flavor adds to a spec.
pub fn vanilla(properties: &Value) -> Result<Spec, String> {
    let lines: Vec<String> = field(properties, "Init")?;
    if !field::<String>(properties, "InitScriptTemplateURL")?.is_empty() {
        return Err(if lines.is_empty() {
            "`InitScriptTemplateURL` needs InfraKit's own vanilla plugin: start it, or use `Init`".into()
        } else {
            r#"Either "Init" or "InitScriptTemplateURL" can be specified but not both"#.into()
        });
    }
    let attachment = |given: &Value| {
        Ok::<_, String>(json!({"ID": field::<String>(given, "ID")?, "Type": field::<String>(given, "Type")?}))
    };
    let attachments: Vec<Value> = field(properties, "Attachments")?;
    Ok(Spec {
        tags: field(properties, "Tags")?,
        init: Some(lines.join("\n")),
        attachments: Some(attachments.iter().map(attachment).collect::<Result<_, _>>()?),
        ..Spec::default()
    })
}

/// The flavors that a combo is made of.
pub fn combo(properties: &Value) -> Result<Vec<Flavor>, String> {
    let flavor =
        |entry| Ok(Flavor { plugin: field(entry, "Plugin")?, properties: field(entry, "Properties")? });
    match properties {
        Value::Null => Ok(Vec::new()),
        Value::Array(entries) => entries.iter().map(flavor).collect(),
        _ => Err("a combo flavor's properties must be a list of {Plugin, Properties}".into()),
    }
}

/// Reads a field as Go does: in any letter case, and as its zero value if it is absent or null.
fn field<T: DeserializeOwned + Default>(map: &Value, name: &str) -> Result<T, String> {
    if !map.is_object() && !map.is_null() {
        return Err(format!("a flavor's properties have {map} in place of a map with `{name}`"));
    }
    let found = map.as_object().and_then(|map| map.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)));
    match found.map(|(_, value)| value) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => T::deserialize(value).map_err(|error| format!("the flavor's `{name}`: {error}")),
    }
}
