//! Turns a JSON Schema into the structural schema that a CustomResourceDefinition needs.

use schemars::generate::SchemaSettings;

use crate::prelude::*;

/// The schema of a value that is kept as it is written.
pub fn anything() -> Value {
    json!({"x-kubernetes-preserve-unknown-fields": true})
}

/// The schema of a whole number or a text, such as `2` or `25%`.
pub fn number_or_text() -> Value {
    json!({"x-kubernetes-int-or-string": true})
}

/// The structural schema of a type.
pub fn structural_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(settings.into_generator().into_root_schema_for::<T>().as_value())
}

/// Gives each value one type, with no alternatives. The API server drops a null, so none is described.
fn structural(schema: &Value) -> Value {
    let list = |key: &str| schema[key].as_array().map_or(&[][..], Vec::as_slice);
    if let Some(present) = list("anyOf").iter().find(|alternative| alternative["type"] != "null") {
        return structural(present);
    }
    let words = list("enum").iter().chain(list("oneOf").iter().map(|variant| &variant["const"]));
    let words = Vec::from_iter(words.filter(|word| word.is_string()));
    let types = list("type").iter().chain([&schema["type"]]).filter_map(Value::as_str);
    match Vec::from_iter(types.filter(|name| *name != "null"))[..] {
        _ if !words.is_empty() => json!({"type": "string", "enum": words}),
        [] => anything(),
        ["array"] => json!({"type": "array", "items": structural(&schema["items"])}),
        ["object"] if schema["additionalProperties"].is_object() => {
            json!({"type": "object", "additionalProperties": structural(&schema["additionalProperties"])})
        }
        ["object"] => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields = Value::from_iter(fields.map(|(name, field)| (name.clone(), structural(field))));
            let mut object = json!({"type": "object", "properties": fields});
            if !list("required").is_empty() {
                object["required"] = schema["required"].clone();
            }
            object
        }
        [only] => json!({"type": only}),
        _ => number_or_text(),
    }
}
