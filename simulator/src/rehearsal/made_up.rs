//! What stands in for the parts of the world that a definition only names.

use std::{io, path::Path};

use rollbook_workflows::{
    definition::Command,
    load::{Files, load},
    steps::Call,
    syntax::template,
};
use serde_json::json;

use crate::{kinds, limits::MADE_UP_ITEMS, parts, prelude::*};

/// The values that a definition's templates read. Each is 1, which is valid as a text, a number, a port and a boolean.
#[derive(Default)]
pub struct Values {
    pub fields: BTreeMap<String, Value>,
    /// What steps print, by their names.
    pub outputs: BTreeMap<String, String>,
}

impl Values {
    pub fn of(definition: &Definition) -> Self {
        let mut paths = Vec::new();
        gather(&json!(definition), &mut paths);
        let (mut fields, mut outputs) = (BTreeMap::new(), BTreeMap::new());
        for path in &paths {
            match &path[..] {
                [root, field, rest @ ..] if root == "member" && field != "id" => {
                    grow(fields.entry(field.clone()).or_default(), rest, json!("1"))
                }
                [root, step, rest @ ..] if root == "steps" => {
                    let within = rest.get(1..).unwrap_or_default();
                    grow(outputs.entry(step.clone()).or_default(), within, json!(1))
                }
                _ => {}
            }
        }
        for definition in parts::definitions(definition) {
            let read = kinds::facts(&definition.body).budget_fields;
            fields.extend(read.into_iter().map(|field| (field.clone(), json!("1"))));
        }
        Self { fields, outputs: outputs.into_iter().map(|(step, json)| (step, json.to_string())).collect() }
    }

    pub fn members(&self, count: usize) -> Vec<Member> {
        let member = |number| Member { id: format!("member-{number}"), fields: self.fields.clone() };
        (1..=count).map(member).collect()
    }
}

fn gather(value: &Value, paths: &mut Vec<Vec<String>>) {
    match value {
        Value::String(text) => paths.extend(template::paths(text)),
        Value::Array(items) => items.iter().for_each(|item| gather(item, paths)),
        Value::Object(fields) => fields.values().for_each(|item| gather(item, paths)),
        _ => {}
    }
}

/// Puts `leaf` at this path in a value, unless something is there, and creates the lists and objects on the way.
fn grow(value: &mut Value, path: &[String], leaf: Value) {
    let Some((key, rest)) = path.split_first() else {
        if value.is_null() {
            *value = leaf;
        }
        return;
    };
    match (key.parse::<usize>().ok().filter(|index| *index < MADE_UP_ITEMS), value) {
        (Some(index), Value::Array(items)) => {
            items.resize(items.len().max(index + 1), Value::Null);
            grow(&mut items[index], rest, leaf)
        }
        (_, Value::Object(fields)) => grow(fields.entry(key).or_insert(Value::Null), rest, leaf),
        (index, value) => {
            *value = if index.is_some() { json!([]) } else { json!({}) };
            grow(value, path, leaf)
        }
    }
}

struct Text(String);

impl Files for Text {
    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.clone().into())
    }
}

fn load_named(name: &str, document: Value) -> Option<Definition> {
    let mut definition = load(Path::new("made-up.json"), &[], &[], &Text(document.to_string())).ok()?;
    kinds::set_name(&mut definition.body, name);
    Some(definition)
}

/// A source that the simulated world answers with its inventory.
pub fn inventory_source() -> Source {
    let call = Call::Run(Command::Shell("made-up members".into()));
    Source::Live { call, shape: Default::default(), timeout: None }
}

fn provider(of: &str) -> Value {
    let command = format!("made-up {}", of.replace('{', ""));
    json!({"commands": {"list": command, "create": command, "destroy": command}})
}

/// A group that a source of members names.
pub fn group(name: &str, size: usize) -> Option<Definition> {
    let group = json!({"size": size, "provider": provider(&format!("group {name}"))});
    load_named(name, json!({"kind": "rolling-update", "group": group}))
}

/// A sync that a `withdraw` step names.
pub fn sync(name: &str, members: Source) -> Option<Definition> {
    let (target, brakes) = (provider(&format!("sync {name}")), json!({"min_members": 0}));
    let document = json!({"kind": "enrollment-sync", "members": ["a"], "target": target, "brakes": brakes});
    let mut definition = load_named(name, document)?;
    *kinds::parts_mut(&mut definition.body).source? = members;
    Some(definition)
}
