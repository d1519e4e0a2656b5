//! Reads nodes by InfraKit's rules: field names in any letter case, and scalars as YAML 1.1 has them.

use serde_json::Number;

use super::file::{is_json, needs_preprocessing};
use crate::{
    kinds::infrakit::duration,
    prelude::*,
    syntax::{
        source::SourceText,
        yaml::{Content, Entry, Style},
    },
};

const TRUE: [&str; 11] = ["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"];
const FALSE: [&str; 11] = ["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"];
const NOT_FINITE: [&str; 6] = [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"];

/// The value of a field, or `None` if the field is absent.
pub type Field<'n> = Option<&'n Node>;

type TextCheck<'a> = dyn Fn(&str, Span) -> Result<(), Problem> + 'a;

/// Treats a null field as absent.
pub fn given(field: Field) -> Field {
    field.filter(|node| !node.is_null())
}

/// Adds the prefix that InfraKit puts on errors that it finds while decoding.
pub fn invalid(problem: Problem) -> Problem {
    Problem { message: format!("Invalid properties: {}", problem.message), ..problem }
}

/// Looks up the named fields of a map, and refuses any other field. An absent or null map has no fields.
pub fn fields<'n, const N: usize>(map: Field<'n>, names: [&str; N]) -> Result<[Field<'n>; N], Problem> {
    let mut found = [None; N];
    let Some(map) = given(map) else { return Ok(found) };
    let no_map = || invalid(map.expected("a map")).suggest(format!("its fields are {}", names.join(", ")));
    for entry in map.entries().ok_or_else(no_map)? {
        let key = &*entry.key;
        let unknown = || entry.key_span.problem(format!("unknown field `{key}`")).choose(key, names);
        let index = names.iter().position(|name| name.eq_ignore_ascii_case(key)).ok_or_else(unknown)?;
        if found[index].replace(&entry.value).is_some() {
            let problem = entry.key_span.problem(format!("the field `{}` is given twice", names[index]));
            return Err(problem.suggest("remove one of the two"));
        }
    }
    Ok(found)
}

/// The items of a list. An absent or null one has none.
pub fn items(list: Field<'_>) -> Result<&[Node], Problem> {
    let Some(node) = given(list) else { return Ok(&[]) };
    node.items().ok_or_else(|| invalid(node.expected("a list")).suggest("put it in `[` and `]`"))
}

/// Reads the values of one document as InfraKit's Go code decodes them.
#[derive(Clone, Copy)]
pub struct GoReader<'a> {
    source: &'a SourceText,
    is_json: bool,
}

impl<'a> GoReader<'a> {
    pub fn new(source: &'a SourceText, document: &Node) -> Self {
        Self { source, is_json: is_json(source.at(document.span)) }
    }

    /// True if the text has an unescaped `{{` in the file itself, which InfraKit's preprocessor would take as a
    /// template action.
    pub fn has_action(self, text: &str, span: Span) -> bool {
        text.contains("{{") && self.source.at(span).contains("{{")
    }

    /// Refuses template actions that InfraKit's preprocessor would fill in. The fields in `templates` are exempt,
    /// because they are rendered at run time.
    pub fn refuse_actions(self, node: &Node, templates: &[Field]) -> Result<(), Problem> {
        self.visit_text(node, templates, &|text, span| {
            if self.has_action(text, span) { Err(needs_preprocessing(span)) } else { Ok(()) }
        })
    }

    /// Calls `check` for every key and scalar in a node, except within the fields in `skipped`.
    pub fn visit_text(self, node: &Node, skipped: &[Field], check: &TextCheck) -> Result<(), Problem> {
        match &node.content {
            _ if skipped.iter().flatten().any(|field| std::ptr::eq(*field, node)) => Ok(()),
            Content::Scalar(text, _) => check(text, node.span),
            Content::List(items) => items.iter().try_for_each(|item| self.visit_text(item, skipped, check)),
            Content::Map(entries) => entries.iter().try_for_each(|entry| {
                check(&entry.key, entry.key_span)?;
                self.visit_text(&entry.value, skipped, check)
            }),
        }
    }

    /// Reads any value as JSON. If a key is repeated, the last one wins.
    pub fn json(self, node: &Node) -> Result<Value, Problem> {
        let pair = |entry: &Entry| Ok((self.key(&entry.key, entry.key_span)?, self.json(&entry.value)?));
        match &node.content {
            _ if node.is_null() => Ok(Value::Null),
            Content::Scalar(text, Style::Plain) => self.bare(text, node.span),
            Content::Scalar(text, _) => Ok(Value::from(&**text)),
            Content::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Content::Map(entries) => entries.iter().map(pair).collect(),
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
        let whole = if self.is_json && text == "-0" { None } else { integer(&digits) };
        let number = if is_numeric { whole.or_else(|| float(&digits)) } else { None };
        match number {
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
        // In JSON, Go refuses `1.0` and `1e3` where it wants an integer.
        let is_integer = !self.is_json || integer(typed).is_some();
        let number = self.json(node)?.as_i64();
        number.filter(|number| is_integer && (least..=most).contains(number)).ok_or_else(|| {
            let problem =
                node.span.problem(format!("`{}` is not a valid number here", self.source.at(node.span)));
            invalid(problem).suggest(format!("write a whole number from 0 to {most}, without quotes"))
        })
    }

    pub fn flag(self, field: Field) -> Result<bool, Problem> {
        let Some(node) = given(field) else { return Ok(false) };
        let fix = "write `true` or `false`, without quotes";
        self.json(node)?.as_bool().ok_or_else(|| invalid(node.expected("true or false")).suggest(fix))
    }

    /// A duration in nanoseconds.
    pub fn duration(self, node: &Node) -> Result<i64, Problem> {
        let value = self.json(node)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let fix = "write numbers with the units `ms`, `s`, `m` and `h`, such as `1m30s`";
        duration::nanoseconds(&text).map_err(|cause| invalid(node.span.problem(cause)).suggest(fix))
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
    if digits.starts_with('+') {
        return None;
    }
    let size = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(size).map(Number::from) } else { Some(size.into()) }
}

/// Parses a float. A whole number becomes an integer, because Go prints it as one and a plugin may accept nothing
/// else.
fn float(text: &str) -> Option<Number> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let whole =
        number.to_string().parse::<i64>().ok().filter(|&whole| whole != 0 || number.is_sign_positive());
    whole.map(Number::from).or_else(|| Number::from_f64(number))
}
