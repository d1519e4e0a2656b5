//! Turns the answer to a listing into members that hold no secret.

use rollbook_workflows::members::{self, Shape};

use crate::prelude::*;

/// Parses the members that a command printed or a server sent. They are not yet [`masked`].
pub async fn parse(report: Report, shape: &Shape, mask: &Mask) -> Result<Vec<Member>, Report> {
    let Report { output, listing, .. } = report.succeeded()?;
    let (shape, mask) = (shape.clone(), mask.clone());
    let parse = tokio::task::spawn_blocking(move || {
        members::parse(&listing, &shape).map_err(|error| {
            // An error may quote a fragment of a secret, which the mask would not recognize. So the error is
            // taken from parsing the masked text.
            members::parse(&mask.bytes(&listing), &shape).err().unwrap_or(error).to_string()
        })
    });
    let members = parse.await.unwrap_or_else(|error| Err(error.to_string()));
    members.map_err(|error| End::failed(error).with(output))
}

/// Masks parsed members. Masking before parsing would not do: `***` would break the syntax, and escapes would
/// hide a secret from the mask.
pub fn masked(mut members: Vec<Member>, mask: &Mask) -> Result<Vec<Member>, String> {
    for Member { id, fields } in &mut members {
        let shown = mask.text(id);
        if shown != *id {
            return Err(format!("the id `{shown}` holds the value of a secret, and so cannot be stored"));
        }
        *fields = std::mem::take(fields).into_iter().map(|field| mask_field(field, mask)).collect();
    }
    Ok(members)
}

fn mask_field((name, value): (String, Value), mask: &Mask) -> (String, Value) {
    (mask.text(&name), mask_value(value, mask))
}

pub fn mask_value(value: Value, mask: &Mask) -> Value {
    match value {
        Value::String(text) => mask.text(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| mask_value(item, mask)).collect(),
        Value::Object(fields) => fields.into_iter().map(|field| mask_field(field, mask)).collect(),
        scalar => {
            let text = scalar.to_string();
            let shown = mask.text(&text);
            if shown == text { scalar } else { shown.into() }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_hidden_at_any_depth_and_other_values_keep_their_type() {
        let mask = Mask::new([&"4711".to_owned()]).unwrap();
        let hidden = mask_value(json!({"pin 4711": ["is 4711", 4711, {"port": 22}]}), &mask);
        assert_eq!(hidden, json!({"pin ***": ["is ***", "***", {"port": 22}]}));
    }
}
