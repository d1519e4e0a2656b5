//! Builds a list of members, and applies the rules for ids and fields that all formats share.

use super::{
    Shape,
    memory::{self, FIRST_NODE, MemoryEstimate},
    variable_name,
};
use crate::{
    limits::{MEMBERS, NAME_BYTES},
    prelude::*,
    syntax::{source::SourceText, yaml::Content},
};

/// The fields that hold the id unless the shape names one, best first.
const ID_FIELDS: [&str; 5] = ["id", "name", "host", "hostname", "host_name"];

/// The new name of a field called `id`, when the member's id comes from another field.
const RENAMED_ID_FIELD: &str = "listed_id";

/// Invisible characters that slip in when an id is copied from a web page or when files are concatenated.
const INVISIBLE: [char; 9] =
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

/// Refuses a header or a key that is too long. The length matters because every member holds a copy of each field
/// name.
pub fn check_name(header: &str, span: Span) -> Result<(), Problem> {
    if header.len() > NAME_BYTES {
        return Err(span.problem(format!("the name of a field has over {NAME_BYTES} bytes")));
    }
    Ok(())
}

impl Shape {
    /// Chooses the field that holds the id. `has` tells whether the list has a field of a given name.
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

    /// The error for a list in which none of `fields` holds the id.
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

/// Converts a node to the value of a field. Scalars stay text as typed, and a null field becomes empty text.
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

/// Collects members, and checks that ids are unique and that field names do not collide.
#[derive(Default)]
pub struct ListBuilder {
    pub members: Vec<Member>,
    ids: HashSet<String>,
    /// The field name for each header or key seen so far, so that each is converted only once.
    names: HashMap<String, String>,
    /// The field name for each environment variable, to detect two fields that would set the same variable.
    variables: HashMap<String, String>,
    pub memory: MemoryEstimate,
}

impl ListBuilder {
    /// Starts an empty list. The source's text counts towards the memory limit.
    pub fn new(source: &SourceText) -> Self {
        Self { memory: MemoryEstimate::for_text(&source.text), ..Self::default() }
    }

    /// Adds the value of a header or key to a member's fields.
    pub fn set(&mut self, fields: &mut Fields, key: &str, value: Value, span: Span) -> Result<(), Problem> {
        let name = match self.names.get(key) {
            Some(name) => name.clone(),
            None => self.register_field(key, span)?,
        };
        self.memory.add(memory::field_bytes(&name, &value, fields.len()), span)?;
        match fields.insert(name, value) {
            Some(_) => Err(name_collision(key, &field_name(key), span)),
            None => Ok(()),
        }
    }

    fn register_field(&mut self, key: &str, span: Span) -> Result<String, Problem> {
        check_name(key, span)?;
        // A new name is stored four times: as a key and as a value in each of two maps.
        self.memory.add(2 * memory::id_bytes(key), span)?;
        let name = field_name(key);
        if name.is_empty() {
            return Err(span.problem(format!("the field `{key}` has no letter or digit in its name")));
        }
        if *self.variables.entry(variable_name("MEMBER", &name)).or_insert_with(|| name.clone()) != name {
            return Err(name_collision(key, &name, span));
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
        if let Some(unseen) = id.chars().find(|c| INVISIBLE.contains(c)) {
            let problem =
                span.problem(format!("the id `{id}` holds the unseen character U+{:04X}", u32::from(unseen)));
            return Err(problem.suggest("type the id again"));
        }
        self.memory.add(memory::id_bytes(&id), span)?;
        if !self.ids.insert(id.clone()) {
            return Err(span.problem(format!("duplicate id `{id}`")).suggest("list each member once"));
        }
        if self.members.len() == MEMBERS {
            return Err(too_many(span));
        }
        if let Some(displaced) = fields.remove("id").filter(|value| *value != id) {
            self.set(&mut fields, RENAMED_ID_FIELD, displaced, span)?;
        }
        if !fields.is_empty() {
            self.memory.add_overhead(FIRST_NODE, span)?;
        }
        self.members.push(Member { id, fields });
        Ok(())
    }
}

fn name_collision(key: &str, name: &str, span: Span) -> Problem {
    let variable = variable_name("MEMBER", name);
    span.problem(format!("`{key}` and another field would both be {variable}")).suggest("rename one of them")
}

pub fn too_many(span: Span) -> Problem {
    span.problem(format!("there are over {MEMBERS} members"))
}
