//! What stands in for the parts of the world that a definition only names.

use std::{collections::BTreeMap, io, path::Path};

use rollbook_workflows::{
    definition::Definition,
    kinds::Body,
    load::{Files, load},
    members::{Member, Source},
    syntax::template,
};
use serde_json::{Value, json};

use crate::{limits::MADE_UP_ITEMS, parts};

/// The values that a definition's templates read. Each is 1, which does for a text, a number, a port and a truth.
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
                [root, step, rest @ ..] if root == "steps" => grow(
                    outputs.entry(step.clone()).or_default(),
                    rest.get(1..).unwrap_or_default(),
                    json!(1),
                ),
                _ => {}
            }
        }
        for definition in parts::definitions(definition) {
            if let Body::InPlace(update) = &definition.body {
                fields.extend(update.rollout.budget.one_at_a_time.clone().map(|field| (field, json!("1"))));
            }
        }
        Self { fields, outputs: outputs.into_iter().map(|(step, json)| (step, json.to_string())).collect() }
    }

    pub fn members(&self, count: usize) -> Vec<Member> {
        (1..=count)
            .map(|number| Member { id: format!("member-{number}"), fields: self.fields.clone() })
            .collect()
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

/// Gives a value something at this path.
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

fn read(document: Value) -> Option<Definition> {
    load(Path::new("made-up.json"), &[], &[], &Text(document.to_string())).ok()
}

fn provider(of: &str) -> Value {
    let command = format!("made-up {}", of.replace('{', ""));
    json!({"commands": {"list": command, "create": command, "destroy": command}})
}

/// A group that a source of members names.
pub fn group(name: &str, size: usize) -> Option<Definition> {
    let group = json!({"size": size, "provider": provider(&format!("group {name}"))});
    let mut definition = read(json!({"kind": "rolling-update", "group": group}))?;
    if let Body::Group(group) = &mut definition.body {
        (group.name, group.rollout.fleet) = (name.to_owned(), name.to_owned());
    }
    Some(definition)
}

/// A sync that a `withdraw` step names.
pub fn sync(name: &str, members: Source) -> Option<Definition> {
    let (target, brakes) = (provider(&format!("sync {name}")), json!({"min_members": 0}));
    let mut definition =
        read(json!({"kind": "enrollment-sync", "members": ["a"], "target": target, "brakes": brakes}))?;
    if let Body::Sync(sync) = &mut definition.body {
        (sync.name, sync.members) = (name.to_owned(), members);
    }
    Some(definition)
}
