//! The functions that a template may call. Each depends on its arguments alone.

use std::sync::Arc;

use gotmpl::{
    Result, Template, TemplateError, Value,
    parse::{ActionNode, CommandNode, Expr, ListNode, Node, PipeNode, Pos},
};
use serde_json::Value as Json;

use super::cost::{self, check_size};

/// The function that charges the budget for a value and returns the value. Its arguments are a fixed cost in units
/// of work, and the value.
pub const CHARGE: &str = "pay for value";

/// The function that every printed value passes through. No template can spell its name.
pub const PRINT: &str = "print value";

/// Go's built-in functions that do not produce text.
const BUILT_IN: [&str; 12] =
    ["and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "slice"];

/// Go's built-in functions that produce text.
const FORMATTERS: [&str; 6] = ["print", "printf", "println", "html", "js", "urlquery"];

type Function = fn(&[Value]) -> Result<Value>;

/// The functions of InfraKit and Sprig, with their original order of arguments.
const HELPERS: &[(&str, Function)] = &[
    ("jsonDecode", |args| {
        let [text] = texts(args)?;
        serde_json::from_str(&text).map(|json| decoded(&json)).map_err(|error| exec_error(error.to_string()))
    }),
    ("jsonEncode", |args| Ok(text(format!("{:#}", encoded(&exactly::<1>(args)?[0]))))),
    ("toJson", |args| Ok(text(encoded(&exactly::<1>(args)?[0]).to_string()))),
    ("int", |args| integers(args).map(|[number]| Value::Int(number))),
    ("int64", |args| integers(args).map(|[number]| Value::Int(number))),
    ("atoi", |args| integers(args).map(|[number]| Value::Int(number))),
    ("add", |args| arithmetic(args, i64::checked_add)),
    ("sub", |args| arithmetic(args, i64::checked_sub)),
    ("mul", |args| arithmetic(args, i64::checked_mul)),
    ("div", |args| arithmetic(args, i64::checked_div)),
    ("mod", |args| arithmetic(args, i64::checked_rem)),
    ("toString", |args| texts(args).map(|[s]| text(s))),
    ("lower", |args| texts(args).map(|[s]| text(s.to_lowercase()))),
    ("upper", |args| texts(args).map(|[s]| text(s.to_uppercase()))),
    ("trim", |args| texts(args).map(|[s]| text(s.trim()))),
    ("nospace", |args| texts(args).map(|[s]| text(s.replace(char::is_whitespace, "")))),
    ("quote", |args| texts(args).map(|[s]| text(Json::from(s).to_string()))),
    ("trimAll", |args| texts(args).map(|[set, s]| text(s.trim_matches(|c| set.contains(c))))),
    ("trimPrefix", |args| texts(args).map(|[start, s]| text(s.strip_prefix(&start).unwrap_or(&s)))),
    ("trimSuffix", |args| texts(args).map(|[end, s]| text(s.strip_suffix(&end).unwrap_or(&s)))),
    ("replace", |args| {
        let [old, new, s] = texts(args)?;
        check_size(s.matches(&old).count().saturating_mul(new.len())).map(|()| text(s.replace(&old, &new)))
    }),
    ("contains", |args| texts(args).map(|[part, s]| Value::Bool(s.contains(&part)))),
    ("hasPrefix", |args| texts(args).map(|[start, s]| Value::Bool(s.starts_with(&start)))),
    ("hasSuffix", |args| texts(args).map(|[end, s]| Value::Bool(s.ends_with(&end)))),
    ("splitList", |args| texts(args).map(|[mark, s]| Value::List(s.split(&mark).map(text).collect()))),
    ("split", |args| {
        let [mark, s] = texts(args)?;
        let parts = s.split(&mark).enumerate().map(|(index, part)| (format!("_{index}").into(), text(part)));
        Ok(Value::Map(Arc::new(parts.collect())))
    }),
    ("cat", |args| joined(args, " ")),
    ("join", |args| exactly(args).and_then(|[mark, list]| joined(items(list)?, &printed(mark)?))),
    ("first", |args| {
        exactly(args).and_then(|[list]| Ok(items(list)?.first().cloned().unwrap_or(Value::Nil)))
    }),
    ("last", |args| exactly(args).and_then(|[list]| Ok(items(list)?.last().cloned().unwrap_or(Value::Nil)))),
    ("hasKey", |args| {
        exactly(args).and_then(|[map, key]| Ok(Value::Bool(map.field(&printed(key)?).is_some())))
    }),
    ("empty", |args| exactly(args).map(|[value]| Value::Bool(!value.is_truthy()))),
    ("default", |args| {
        exactly(args).map(|[other, value]| if value.is_truthy() { value } else { other }.clone())
    }),
    ("coalesce", |args| Ok(args.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil))),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.into_iter().chain(FORMATTERS).chain(HELPERS.iter().map(|(name, _)| *name))
}

pub fn add(template: Template) -> Template {
    let template = template.func(CHARGE, |args| {
        let [fixed, value] = exactly(args)?;
        let length = if let Value::Map(_) = value { 0 } else { value.len().unwrap_or(0) };
        check_size(length)?;
        cost::spend(length + fixed.as_int().unwrap_or(0) as usize).map(|()| value.clone())
    });
    let template =
        template.func(PRINT, |args| cost::charge(PRINT, args).and_then(|()| texts(args)).map(|[s]| text(s)));
    let template = FORMATTERS.into_iter().fold(template, |template, name| {
        template.func(name, move |args| cost::charge(name, args).and_then(|()| call_formatter(name, args)))
    });
    HELPERS.iter().fold(template, |template, &(name, function)| {
        template.func(name, move |args| {
            cost::charge(name, args).and_then(|()| function(args)).map_err(|error| match error {
                TemplateError::Exec(cause) => exec_error(format!("`{name}`: {cause}")),
                other => other,
            })
        })
    })
}

/// Calls one of Go's own functions. The library offers them only to templates, so this runs `{{NAME .0 .1}}`.
fn call_formatter(name: &str, args: &[Value]) -> Result<Value> {
    let pos = Pos::new(0, 1);
    let dot = args.iter().enumerate().map(|(index, arg)| (index.to_string().into(), arg.clone()));
    let fields = (0..args.len()).map(|index| Expr::Field(pos, vec![index.to_string().into()]));
    let call =
        CommandNode { pos, args: [Expr::Identifier(pos, name.into())].into_iter().chain(fields).collect() };
    let pipe = PipeNode { pos, decl: Vec::new(), commands: vec![call], is_assign: false };
    let tree = ListNode { pos, nodes: vec![Node::Action(ActionNode { pos, pipe })] };
    let template = Template::new("").add_parse_tree(name, tree);
    template.execute_template_to_string(name, &Value::Map(Arc::new(dot.collect()))).map(text)
}

/// JSON as Go decodes it, in which numbers are floats. An integer that a float would round stays whole.
pub fn decoded(json: &Json) -> Value {
    const EXACT: u64 = 1 << f64::MANTISSA_DIGITS;
    match json {
        Json::Null => Value::Nil,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) if whole.unsigned_abs() > EXACT => Value::Int(whole),
            (None, Some(whole)) => Value::Uint(whole),
            _ => number.as_f64().map_or(Value::Nil, Value::Float),
        },
        Json::String(string) => text(string.as_str()),
        Json::Array(items) => Value::List(items.iter().map(decoded).collect()),
        Json::Object(entries) => Value::Map(Arc::new(
            entries.iter().map(|(key, item)| (key.as_str().into(), decoded(item))).collect(),
        )),
    }
}

fn encoded(value: &Value) -> Json {
    match value {
        Value::Bool(truth) => (*truth).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Float(number) => number.to_string().parse().unwrap_or_default(),
        Value::String(string) => (**string).into(),
        Value::List(items) => items.iter().map(encoded).collect(),
        Value::Map(entries) => entries.iter().map(|(key, item)| (&**key, encoded(item))).collect(),
        _ => Json::Null,
    }
}

fn exec_error(message: impl Into<String>) -> TemplateError {
    TemplateError::Exec(message.into())
}

fn text(text: impl Into<Arc<str>>) -> Value {
    Value::String(text.into())
}

/// A value as text, with a number in full and never with an exponent.
fn printed(value: &Value) -> Result<String> {
    match value {
        Value::Nil => Err(exec_error("a value is absent")),
        Value::Float(number) => Ok(number.to_string()),
        other => Ok(other.to_string()),
    }
}

fn exactly<const N: usize>(args: &[Value]) -> Result<&[Value; N]> {
    args.try_into().map_err(|_| exec_error(format!("it has {} arguments, and takes {N}", args.len())))
}

fn each<T: Default, const N: usize>(args: &[Value], read: fn(&Value) -> Result<T>) -> Result<[T; N]> {
    let mut values = std::array::from_fn(|_| T::default());
    for (value, arg) in values.iter_mut().zip(exactly::<N>(args)?) {
        *value = read(arg)?;
    }
    Ok(values)
}

fn texts<const N: usize>(args: &[Value]) -> Result<[String; N]> {
    each(args, printed)
}

/// Reads the arguments as integers. As in Sprig, a fraction is truncated, and text that is not a number is 0.
fn integers<const N: usize>(args: &[Value]) -> Result<[i64; N]> {
    each(args, |value| match value {
        Value::Float(number) => Ok(*number as i64),
        Value::Bool(truth) => Ok((*truth).into()),
        Value::Uint(number) => i64::try_from(*number).map_err(|_| exec_error("the number is too large")),
        other => Ok(printed(other)?.parse().unwrap_or(0)),
    })
}

fn arithmetic(args: &[Value], operation: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    let [left, right] = integers(args)?;
    let no_result = || exec_error(format!("it has no result for {left} and {right}"));
    operation(left, right).map(Value::Int).ok_or_else(no_result)
}

fn items(value: &Value) -> Result<&[Value]> {
    if let Value::List(items) = value { Ok(items) } else { Err(exec_error("it takes a list")) }
}

fn joined(values: &[Value], mark: &str) -> Result<Value> {
    Ok(text(values.iter().map(printed).collect::<Result<Vec<_>>>()?.join(mark)))
}
