//! The variables of an inventory, and how they become a member's fields.

use std::{borrow::Cow, rc::Rc};

use crate::{
    members::{
        builder::{Fields, ListBuilder, field_value},
        field_name, memory, text_of, unresolved,
    },
    prelude::*,
    syntax::{
        template::is_literal,
        yaml::{Content, UNSAFE_KEY, VAULT_KEY},
    },
};

/// Variables in the order in which they were set, so that a later one wins.
pub type Vars = Vec<(String, Var)>;

/// The fixed bytes that a variable adds to the expanded size of an inventory, besides its text.
const VAR_BYTES: usize = 8;

#[derive(Clone, PartialEq)]
pub enum Var {
    Known(Value),
    /// Why the value cannot be worked out, in words that follow "it is".
    Unresolved(Rc<str>),
}

impl Var {
    pub fn of(node: &Node) -> Self {
        match why_unresolved(node) {
            Some(reason) => Self::Unresolved(reason.into()),
            None => Self::Known(unwrapped(field_value(node))),
        }
    }

    pub fn of_text(text: &str) -> Self {
        if is_literal(text) { Self::Known(text.into()) } else { Self::Unresolved(TEMPLATE.into()) }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Known(value) => text_of(value),
            Self::Unresolved(reason) => Cow::Borrowed(reason),
        }
    }
}

const TEMPLATE: &str = "a template, which only Ansible can fill in";

fn why_unresolved(node: &Node) -> Option<&'static str> {
    match &node.content {
        _ if node.get(VAULT_KEY).is_some() => Some("encrypted with Ansible Vault"),
        _ if node.get(UNSAFE_KEY).is_some() => None,
        Content::Scalar(text, _) => (!is_literal(text)).then_some(TEMPLATE),
        Content::List(items) => items.iter().find_map(why_unresolved),
        Content::Map(entries) => entries.iter().find_map(|entry| why_unresolved(&entry.value)),
    }
}

/// A value without the marks by which Ansible says that a text is no template.
fn unwrapped(value: Value) -> Value {
    match value {
        Value::Object(mut entries) => entries
            .remove(UNSAFE_KEY)
            .unwrap_or_else(|| entries.into_iter().map(|(key, item)| (key, unwrapped(item))).collect()),
        Value::Array(items) => items.into_iter().map(unwrapped).collect(),
        other => other,
    }
}

pub fn length(vars: &Vars) -> usize {
    vars.iter().map(|(key, var)| VAR_BYTES + key.len() + var.text().len()).sum()
}

pub fn memory(vars: &Vars) -> usize {
    let bytes = |(key, var): &(String, Var)| match var {
        Var::Known(value) => memory::field_bytes(key, value, 0),
        Var::Unresolved(_) => key.len(),
    };
    vars.iter().map(|var| size_of::<(String, Var)>() + bytes(var)).sum()
}

/// Makes fields of a host's variables.
///
/// Several variables can have one field's name, as `http_proxy` and `HTTP_PROXY` do. The one that is spelt like the
/// field then wins. If none is and they differ, the field is unresolved.
pub fn fields(vars: BTreeMap<&str, &Var>, builder: &mut ListBuilder, span: Span) -> Result<Fields, Problem> {
    // Fields are stored with the run, which is no place for passwords.
    let is_password = |key: &str| key.starts_with("ansible_") && key.contains("_pass");
    let mut by_name = BTreeMap::<String, Vec<(&str, &Var)>>::new();
    for (key, var) in vars.into_iter().filter(|(key, _)| !is_password(key)) {
        let name = if key == unresolved::ANY_OTHER { key.to_owned() } else { field_name(key) };
        by_name.entry(name).or_default().push((key, var));
    }
    let mut fields = Fields::new();
    for (name, alike) in by_name.into_iter().filter(|(name, _)| !name.is_empty()) {
        let (key, var) = alike.iter().copied().find(|(key, _)| *key == name).unwrap_or(alike[0]);
        let rival = alike.iter().find(|(_, other)| key != name && *other != var);
        match (var, rival) {
            (_, Some((rival, _))) => {
                unresolved::mark(&mut fields, &name, &format!("both `{key}` and `{rival}`, which differ"))
            }
            (Var::Known(value), None) => builder.set(&mut fields, key, value.clone(), span)?,
            (Var::Unresolved(reason), None) => {
                builder.memory.add(memory::id_bytes(&name) + reason.len(), span)?;
                unresolved::mark(&mut fields, &name, reason);
            }
        }
    }
    Ok(fields)
}
