//! The rules for ids and fields that every format shares.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{
    Member, Shape, variable_name,
    weight::{self, FIRST_NODE, Weight},
};
use crate::{
    limits::{MEMBERS, NAME_BYTES},
    syntax::{
        source::{Problem, SourceText, Span},
        yaml::{Content, Node},
    },
};

/// The fields that hold the id unless the shape names one, best first.
const ID_FIELDS: [&str; 5] = ["id", "name", "host", "hostname", "host_name"];

/// What becomes of a field `id` when the id comes from another.
const DISPLACED_ID: &str = "listed_id";

/// What comes along when an id is copied from a page, or files are joined, and makes it another id.
const UNSEEN: [char; 9] =
    ['\u{a0}', '\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{202a}', '\u{202c}', '\u{2060}', '\u{feff}'];

pub type Fields = BTreeMap<String, Value>;

/// A header or key in lower_snake_case: `IP Address` and `IPAddress` both give `ip_address`.
pub fn field_name(header: &str) -> String {
    let mut name = String::with_capacity(header.len());
    for word in header.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let letters: Vec<char> = word.chars().collect();
        let lower = |index: usize| letters.get(index).is_some_and(|c| c.is_lowercase());
        for (index, letter) in letters.iter().enumerate() {
            // One small letter after an acronym, as in `IPv4` or `IDs`, starts no word.
            let starts_word = index == 0
                || letter.is_uppercase()
                    && (!letters[index - 1].is_uppercase() || lower(index + 1) && lower(index + 2));
            if starts_word && !name.is_empty() {
                name.push('_');
            }
            name.extend(letter.to_lowercase());
        }
    }
    name
}

/// Refuses a header or a key that is too long. Every member has its own copy of the name of each field.
pub fn check_name(header: &str, span: Span) -> Result<(), Problem> {
    if header.len() > NAME_BYTES {
        return Err(span.problem(format!("the name of a field has over {NAME_BYTES} bytes")));
    }
    Ok(())
}

impl Shape {
    /// The field that holds the id, of those that a list has.
    pub(super) fn id_field(&self, has: impl Fn(&str) -> bool) -> Option<String> {
        match &self.id {
            Some(field) => Some(field_name(field)).filter(|field| has(field)),
            None => ID_FIELDS.into_iter().find(|field| has(field)).map(str::to_owned),
        }
    }

    /// Whether this header or key could name the id.
    pub(super) fn names_id(&self, header: &str) -> bool {
        if header.len() > NAME_BYTES {
            return false;
        }
        let name = field_name(header);
        self.id_field(|field| field == name).is_some()
    }

    /// The problem that none of these fields holds the id.
    pub(super) fn no_id<'a>(&self, span: Span, fields: impl IntoIterator<Item = &'a str>) -> Problem {
        let fields: Vec<&str> = fields.into_iter().take(20).collect();
        match &self.id {
            Some(id) => {
                span.problem(format!("there is no field `{id}` to take the id from")).choose(id, fields)
            }
            None => span.problem(format!("none of the fields ({}) holds the id", fields.join(", "))).suggest(
                "name one `id`, `name`, `host` or `hostname`, or say which it is with `id:` under `members`",
            ),
        }
    }
}

/// A node as the value of a field: scalars are text as typed, and a field that is null is empty.
pub fn field_value(node: &Node) -> Value {
    fn nested(node: &Node) -> Value {
        match &node.content {
            _ if node.is_null() => Value::Null,
            Content::Scalar(text, _) => Value::from(&**text),
            Content::List(items) => items.iter().map(nested).collect(),
            Content::Map(entries) => {
                entries.iter().map(|entry| (&*entry.key, nested(&entry.value))).collect()
            }
        }
    }
    if node.is_null() { Value::from("") } else { nested(node) }
}

/// A list of members as it is read.
#[derive(Default)]
pub struct Roster {
    pub members: Vec<Member>,
    ids: HashSet<String>,
    /// The field for each key that has been seen.
    names: HashMap<String, String>,
    /// The field behind each environment variable.
    variables: HashMap<String, String>,
    pub weight: Weight,
}

impl Roster {
    /// An empty list, for the members in this source.
    pub fn new(source: &SourceText) -> Self {
        Self { weight: Weight::of_text(&source.text), ..Self::default() }
    }

    /// Adds the value of a header or key to a member's fields.
    pub fn set(&mut self, fields: &mut Fields, key: &str, value: Value, span: Span) -> Result<(), Problem> {
        let name = match self.names.get(key) {
            Some(name) => name.clone(),
            None => self.learn(key, span)?,
        };
        self.weight.add(weight::of_field(&name, &value, fields.len()), span)?;
        match fields.insert(name, value) {
            Some(_) => Err(clash(key, &field_name(key), span)),
            None => Ok(()),
        }
    }

    fn learn(&mut self, key: &str, span: Span) -> Result<String, Problem> {
        check_name(key, span)?;
        // A new name is kept four times, in two maps.
        self.weight.add(2 * weight::of_id(key), span)?;
        let name = field_name(key);
        if name.is_empty() {
            return Err(span.problem(format!("the field `{key}` has no letter or digit in its name")));
        }
        if *self.variables.entry(variable_name("MEMBER", &name)).or_insert_with(|| name.clone()) != name {
            return Err(clash(key, &name, span));
        }
        self.names.insert(key.to_owned(), name.clone());
        Ok(name)
    }

    /// Adds a member whose id is in one of its fields.
    pub fn push_record(&mut self, id_field: &str, mut fields: Fields, span: Span) -> Result<(), Problem> {
        let id = if id_field == "id" { fields.remove(id_field) } else { fields.get(id_field).cloned() };
        match id {
            Some(Value::String(id)) => self.push(id, fields, span),
            Some(_) => Err(span.problem(format!("this member's `{id_field}` is not text"))),
            None => Err(span.problem(format!("this member has no `{id_field}`, which holds the id"))),
        }
    }

    pub fn push(&mut self, id: String, mut fields: Fields, span: Span) -> Result<(), Problem> {
        if id.trim().is_empty() {
            return Err(span.problem("a member's id is empty").suggest("fill it in, or remove the member"));
        }
        if id.contains(char::is_control) {
            return Err(span.problem(format!("the id {id:?} holds a control character")));
        }
        if let Some(unseen) = id.chars().find(|c| UNSEEN.contains(c)) {
            let problem =
                span.problem(format!("the id `{id}` holds the unseen character U+{:04X}", u32::from(unseen)));
            return Err(problem.suggest("type the id again"));
        }
        self.weight.add(weight::of_id(&id), span)?;
        if !self.ids.insert(id.clone()) {
            return Err(span.problem(format!("duplicate id `{id}`")).suggest("list each member once"));
        }
        if self.members.len() == MEMBERS {
            return Err(too_many(span));
        }
        if let Some(displaced) = fields.remove("id").filter(|value| *value != id) {
            self.set(&mut fields, DISPLACED_ID, displaced, span)?;
        }
        if !fields.is_empty() {
            self.weight.hold(FIRST_NODE, span)?;
        }
        self.members.push(Member { id, fields });
        Ok(())
    }
}

fn clash(key: &str, name: &str, span: Span) -> Problem {
    let variable = variable_name("MEMBER", name);
    span.problem(format!("`{key}` and another field would both be {variable}")).suggest("rename one of them")
}

pub fn too_many(span: Span) -> Problem {
    span.problem(format!("there are over {MEMBERS} members"))
}
