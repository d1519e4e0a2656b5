//! The hash by which InfraKit tells current instances from stale ones.
//!
//! It matches InfraKit's bit for bit, its rounding of large integers included. If it did not, taking over a
//! group would replace every instance.

use data_encoding::BASE32_NOPAD;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

/// The hash of an instance plugin and a flavor plugin, each given by its name and its properties.
pub fn instance_hash(plugins: [(&str, &Value); 2]) -> String {
    let mut text = String::new();
    for (name, properties) in plugins {
        write(&mut text, &json!({"Plugin": name, "Properties": properties}), 0);
    }
    BASE32_NOPAD.encode(&Sha1::digest(text)).to_ascii_lowercase()
}

/// Prints as Go's `json.MarshalIndent` did in 2018, with two spaces as the prefix and as the indent.
fn write(out: &mut String, value: &Value, depth: usize) {
    let (brackets, mut members): (_, Vec<(Option<&String>, &Value)>) = match value {
        Value::Array(items) => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
        Value::Object(entries) => (['{', '}'], entries.iter().map(|(key, item)| (Some(key), item)).collect()),
        Value::String(text) => return write_string(out, text),
        Value::Number(number) => return out.push_str(&float(number.as_f64().unwrap_or_default())),
        Value::Null | Value::Bool(_) => return out.push_str(&value.to_string()),
    };
    members.sort_by_key(|&(key, _)| key);
    let new_line = |out: &mut String, depth: usize| out.extend(["\n", &"  ".repeat(depth + 1)]);
    out.push(brackets[0]);
    for (index, (key, item)) in members.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        new_line(out, depth + 1);
        if let Some(key) = key {
            write_string(out, key);
            out.push_str(": ");
        }
        write(out, item, depth + 1);
    }
    if !members.is_empty() {
        new_line(out, depth);
    }
    out.push(brackets[1]);
}

fn write_string(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                out.push_str(&format!("\\u{:04x}", c as u32))
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}

fn float(number: f64) -> String {
    match number.abs() {
        1e21.. => format!("{number:e}").replace('e', "e+"),
        0.0 | 1e-6.. => number.to_string(),
        _ => format!("{number:e}"),
    }
}
