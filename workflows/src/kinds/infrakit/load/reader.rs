//! Reads nodes by InfraKit's rules: field names in any letter case, and scalars as YAML 1.1 has them.

use serde_json::Number;

use super::file::{is_json, needs_preprocessing};
use crate::{
    kinds::infrakit::duration,
    prelude::*,
    syntax::{
        source::SourceText,
        yaml::{Content, Style},
    },
};

const TRUE: [&str; 11] = ["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"];
const FALSE: [&str; 11] = ["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"];
const NOT_FINITE: [&str; 6] = [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"];

/// A field, if it is there.
pub type Field<'n> = Option<&'n Node>;

/// A field, unless it is null.
pub fn given(field: Field) -> Field {
    field.filter(|node| !node.is_null())
}

/// A problem of the kind that InfraKit finds as it decodes.
pub fn invalid(problem: Problem) -> Problem {
    Problem { message: format!("Invalid properties: {}", problem.message), ..problem }
}

/// The fields of a map that may have no others. An absent or null map has none.
pub fn fields<'n, const N: usize>(map: Field<'n>, names: [&str; N]) -> Result<[Field<'n>; N], Problem> {
    let mut found = [None; N];
    let Some(map) = given(map) else { return Ok(found) };
    let no_map = || invalid(map.expected("a map")).suggest(format!("its fields are {}", names.join(", ")));
    for entry in map.entries().ok_or_else(no_map)? {
        let key = &*entry.key;
        let index = names.iter().position(|name| name.eq_ignore_ascii_case(key));
        let index = index
            .ok_or_else(|| entry.key_span.problem(format!("unknown field `{key}`")).choose(key, names))?;
        if found[index].replace(&entry.value).is_some() {
            let problem = entry.key_span.problem(format!("the field `{}` is given twice", names[index]));
            return Err(problem.suggest("remove one of the two"));
        }
    }
    Ok(found)
}

/// The items of a list. An absent or null one has none.
pub fn items(list: Field<'_>) -> Result<&[Node], Problem> {
    given(list).map_or(Ok(&[]), |node| {
        node.items().ok_or_else(|| invalid(node.expected("a list")).suggest("put it in `[` and `]`"))
    })
}

/// Reads the values of one document.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    source: &'a SourceText,
    is_json: bool,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a SourceText, document: &Node) -> Self {
        Self { source, is_json: is_json(source.at(document.span)) }
    }

    /// Whether text has bare delimiters as it was typed, which is how the preprocessor sees it.
    pub fn has_action(self, text: &str, span: Span) -> bool {
        text.contains("{{") && self.source.at(span).contains("{{")
    }

    /// Refuses what InfraKit's preprocessor would fill in, outside the fields that are `templates` anyway.
    pub fn refuse_actions(self, node: &Node, templates: &[Field]) -> Result<(), Problem> {
        let check =
            |text, span| if self.has_action(text, span) { Err(needs_preprocessing(span)) } else { Ok(()) };
        match &node.content {
            _ if templates.iter().flatten().any(|template| std::ptr::eq(*template, node)) => Ok(()),
            Content::Scalar(text, _) => check(text, node.span),
            Content::List(items) => items.iter().try_for_each(|item| self.refuse_actions(item, templates)),
            Content::Map(entries) => entries.iter().try_for_each(|entry| {
                check(&entry.key, entry.key_span)?;
                self.refuse_actions(&entry.value, templates)
            }),
        }
    }

    /// Any value. Of duplicate keys, the last wins.
    pub fn json(self, node: &Node) -> Result<Value, Problem> {
        match &node.content {
            _ if node.is_null() => Ok(Value::Null),
            Content::Scalar(text, Style::Plain) => self.bare(text, node.span),
            Content::Scalar(text, _) => Ok(Value::from(&**text)),
            Content::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|entry| Ok((self.key(&entry.key, entry.key_span)?, self.json(&entry.value)?)))
                .collect(),
        }
    }

    fn key(self, key: &str, span: Span) -> Result<String, Problem> {
        if self.source.at(span) != key {
            return Ok(key.to_owned());
        }
        Ok(match self.bare(key, span)? {
            Value::String(text) => text,
            Value::Number(number) if number.is_f64() => {
                (number.as_f64().unwrap_or_default() as f32).to_string()
            }
            other => other.to_string(),
        })
    }

    fn bare(self, text: &str, span: Span) -> Result<Value, Problem> {
        if TRUE.contains(&text) || FALSE.contains(&text) {
            return Ok(TRUE.contains(&text).into());
        }
        let is_numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
        let digits = if text.starts_with('.') { text.to_owned() } else { text.replace('_', "") };
        // Only JSON has a negative zero without a point.
        let whole = integer(&digits).filter(|_| !(self.is_json && text == "-0"));
        match whole.or_else(|| float(&digits)).filter(|_| is_numeric) {
            Some(number) => Ok(number.into()),
            None if self.is_json || NOT_FINITE.contains(&text.strip_prefix(['+', '-']).unwrap_or(text)) => {
                let problem = span.problem(format!("`{text}` is not a number that JSON can hold"));
                Err(invalid(problem).suggest("if it is meant as text, put it in quotes"))
            }
            None => Ok(text.into()),
        }
    }

    pub fn string(self, node: &Node) -> Result<Text, Problem> {
        match self.json(node)? {
            Value::String(value) => Ok(Text { value, span: node.span }),
            Value::Bool(_) | Value::Number(_) => {
                let problem = node.span.problem(format!("`{}` is not text", node.text().unwrap_or_default()));
                Err(invalid(problem).suggest("put it in quotes"))
            }
            _ => Err(invalid(node.expected("text")).suggest("write it as text")),
        }
    }

    /// Text, unless it is absent, null or empty, which are all the same to Go.
    pub fn text(self, field: Field) -> Result<Option<Text>, Problem> {
        Ok(given(field).map(|node| self.string(node)).transpose()?.filter(|text| !text.is_empty()))
    }

    /// A whole number from `least` to `most`. An absent one is 0.
    pub fn integer(self, field: Field, least: i64, most: i64) -> Result<i64, Problem> {
        let Some(node) = given(field) else { return Ok(0) };
        let typed = node.text().unwrap_or_default();
        let number = self.json(node)?.as_i64().filter(|_| !self.is_json || integer(typed).is_some());
        number.filter(|number| (least..=most).contains(number)).ok_or_else(|| {
            let problem =
                node.span.problem(format!("`{}` is not a valid number here", self.source.at(node.span)));
            invalid(problem).suggest(format!("write a whole number from 0 to {most}, without quotes"))
        })
    }

    pub fn flag(self, field: Field) -> Result<bool, Problem> {
        let Some(node) = given(field) else { return Ok(false) };
        self.json(node)?.as_bool().ok_or_else(|| {
            invalid(node.expected("a truth value")).suggest("write `true` or `false`, without quotes")
        })
    }

    /// A duration in nanoseconds.
    pub fn duration(self, node: &Node) -> Result<i64, Problem> {
        let value = self.json(node)?;
        duration::nanoseconds(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).map_err(
            |cause| {
                invalid(node.span.problem(cause))
                    .suggest("write numbers with the units `ms`, `s`, `m` and `h`, such as `1m30s`")
            },
        )
    }
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&unsigned[2..], 16),
        [b'0', b'b', ..] => (&unsigned[2..], 2),
        [b'0', ..] => (unsigned, 8),
        _ => (unsigned, 10),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(size).map(Number::from) } else { Some(size.into()) }
}

/// A whole one becomes an integer, since Go prints it as one and a plugin may take nothing else.
fn float(text: &str) -> Option<Number> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let whole =
        number.to_string().parse::<i64>().ok().filter(|&whole| whole != 0 || number.is_sign_positive());
    whole.map(Number::from).or_else(|| Number::from_f64(number))
}
