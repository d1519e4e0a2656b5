//! The checks on filters, tests, methods and `dict`.

use minijinja::{
    Environment, Error, ErrorKind, State, Value, functions,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

use super::{
    invalid_operation,
    measure::{check_new_value, check_size, measure_all, spend, text_length},
    measure_value, operators,
};
use crate::{
    limits::NESTING,
    syntax::template::{ITEM_BYTES, Size},
};

/// The names of the wrappers that check a call. Each takes the call's arguments, followed by the name to call.
pub const FILTER: &str = "$filter";
pub const TEST: &str = "$test";
pub const METHOD: &str = "$method";

pub fn install(environment: &mut Environment<'static>) {
    environment.add_filter(FILTER, |state: &mut State, args: Rest<ValueOrKwargs>| {
        named(args, |name, args| filter(state, name, args))
    });
    environment.add_test(TEST, |state: &mut State, args: Rest<ValueOrKwargs>| {
        named(args, |name, args| test(state, name, &args))
    });
    environment.add_filter(METHOD, |state: &mut State, args: Rest<ValueOrKwargs>| {
        named(args, |name, args| method(state, name, &args))
    });
    environment.add_function("dict", |map: Option<Value>, more: Kwargs| {
        measure_all(map.as_slice())?;
        functions::dict(map, more).and_then(check_new_value)
    });
}

/// Whether MiniJinja's fuel already covers everything that this filter or test reads and allocates.
pub fn needs_no_check(name: &str) -> bool {
    matches!(name, "bool" | "count" | "d" | "default" | "defined" | "first" | "last" | "length" | "undefined")
}

fn named<T>(
    args: Rest<ValueOrKwargs>,
    call: impl FnOnce(&str, Vec<Value>) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut args = args.into_values();
    let name = args.pop().unwrap_or_default();
    // `map` and `select` call a filter or a test by any name, but a template must not call the wrappers directly.
    match name.as_str().filter(|name| !name.starts_with('$')) {
        Some(name) => call(name, args),
        None => Err(invalid_operation("the name of a filter or a test is not valid")),
    }
}

fn filter(state: &mut State, name: &str, mut args: Vec<Value>) -> Result<Value, Error> {
    if needs_no_check(name) {
        return state.apply_filter(name, &args);
    }
    let (input, rest) = args.split_first().ok_or(ErrorKind::MissingArgument)?;
    if name == "attr" {
        spend(text_length(input))?;
        return measure_all(rest).and_then(|_| state.apply_filter(name, &args));
    }
    let call = FilterCall { input, rest, input_size: measure_value(input)?, rest_size: measure_all(rest)? };
    call.charge(name)?;
    match name {
        // `map` may apply `map`, so each argument may be a level on the stack.
        "map" if args.len() > NESTING => return Err(ErrorKind::TooManyArguments.into()),
        "map" => redirect(&mut args, 1, FILTER),
        "select" | "reject" => redirect(&mut args, 1, TEST),
        "selectattr" | "rejectattr" => redirect(&mut args, 2, TEST),
        _ => {}
    }
    let result = check_new_value(state.apply_filter(name, &args)?)?;
    // `chain` and `sum` return lazy values that look like a list or a map, so copy those too.
    match (name, result.kind()) {
        ("chain" | "sum", ValueKind::Seq) => Ok(result.try_iter()?.collect()),
        ("chain", ValueKind::Map) => Ok(Value::from_pairs(
            result.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten(),
        )),
        _ => Ok(result),
    }
}

/// Rewrites the arguments of a filter that calls another by name, such as `map("upper")`, so that the inner call
/// goes through the wrapper `check`.
fn redirect(args: &mut Vec<Value>, position: usize, check: &str) {
    if let Some(name) = args.get_mut(position).filter(|name| name.as_str().is_some()) {
        let name = std::mem::replace(name, check.into());
        // `map` consumes its keyword arguments itself, and expects them last.
        let keeps_last = check == FILTER && args.last().is_some_and(Value::is_kwargs);
        args.insert(args.len() - usize::from(keeps_last), name);
    }
}

/// The arguments of a filter.
struct FilterCall<'a> {
    input: &'a Value,
    rest: &'a [Value],
    input_size: Size,
    rest_size: Size,
}

impl FilterCall<'_> {
    /// Charges the budget for filters whose work or result may be far larger than their arguments.
    fn charge(&self, name: &str) -> Result<(), Error> {
        let text = self.input.as_str().unwrap_or_default();
        let (input, rest) = (self.input_size, self.rest_size);
        let items = self.input.len().unwrap_or(0);
        match name {
            "pprint" => check_size(input.indented(4)),
            "tojson" => check_size(input.indented(self.argument(0, "indent").as_usize().unwrap_or(2))),
            "split" | "lines" => check_size(input.bytes() * ITEM_BYTES),
            // A field with a name may be formatted any number of times.
            "format" => check_size(text.matches("%(").count() * rest.bytes()),
            "trim" => spend(input.bytes() * rest.bytes() / ITEM_BYTES),
            // With a `start` that is no number, the sum so far is copied again and again.
            "sum"
                if !matches!(self.argument(1, "start").kind(), ValueKind::Undefined | ValueKind::Number) =>
            {
                spend(items * (input.bytes() / 16 + rest.bytes()))
            }
            // A group retains its key even when only its items are visible, so the key's size would escape
            // measurement.
            "groupby" if self.argument(1, "default").as_object().is_some() => {
                Err(invalid_operation("the `default` of `groupby` cannot be a list or a map"))
            }
            "sort" => {
                let attributes = self.argument(0, "attribute");
                check_size(attributes.as_str().unwrap_or_default().split(',').count() * input.bytes())?;
                spend(items * rest.text)
            }
            // These read the name of an attribute again for each item.
            "groupby" | "join" | "max" | "min" | "sum" | "unique" => spend(items * rest.text),
            "map" => {
                spend(items * (self.rest.len() + measure_value(&self.argument(0, "attribute"))?.bytes()))
            }
            "select" | "reject" => spend(items * self.rest.len()),
            "selectattr" | "rejectattr" => {
                spend(items * (self.rest.len() + text_length(&self.argument(0, ""))))
            }
            _ => Ok(()),
        }
    }

    /// An argument after the input, which is given by keyword or else by position.
    fn argument(&self, position: usize, keyword: &str) -> Value {
        let keywords = self.rest.last().filter(|last| last.is_kwargs());
        let by_keyword = keywords.and_then(|all| all.get_attr(keyword).ok()).filter(|it| !it.is_undefined());
        let by_position = self.rest.get(position).filter(|it| !it.is_kwargs() && !it.is_none()).cloned();
        by_position.or(by_keyword).unwrap_or_default()
    }
}

fn test(state: &mut State, name: &str, args: &[Value]) -> Result<bool, Error> {
    match args {
        [only] => spend(text_length(only))?,
        _ if name == "in" => operators::search(args)?,
        _ if name == "sameas" || name.ends_with("with") => measure_all(args).map(drop)?,
        _ => operators::compare(args)?,
    }
    match name {
        "eq" | "equalto" | "==" | "ne" | "!=" => operators::refuse_number_as_text(args)?,
        "lt" | "lessthan" | "<" | "le" | "<=" | "gt" | "greaterthan" | ">" | "ge" | ">=" => {
            operators::refuse_unordered(args)?
        }
        _ => {}
    }
    state.perform_test(name, args)
}

fn method(state: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
    let (receiver, rest) = args.split_first().ok_or(ErrorKind::MissingArgument)?;
    // MiniJinja would divide by zero.
    if name == "cycle" && rest.is_empty() {
        return Err(invalid_operation("`loop.cycle` needs at least one value"));
    }
    measure_all(rest)?;
    receiver.call_method(state, name, rest).and_then(check_new_value)
}
