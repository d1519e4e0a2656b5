//! The checks on operators and literals.

use minijinja::{
    Environment, Error, ErrorKind, Value,
    value::{Tuple, ValueKind},
};

use super::{
    measure::{check_new_value, measure_all, spend, text_length},
    measure_value,
    objects::List,
};
use crate::syntax::template::ITEM_BYTES;

/// The filter that a new value passes through.
pub const CHECK_NEW_VALUE: &str = "$admit";

/// The test that tells whether `+` has two lists, and the filter that then joins them.
pub const ARE_LISTS: &str = "$are_lists";
pub const JOIN: &str = "$join";

/// Filters that charge the budget for an instruction. Each takes a tuple of the operands and returns them in
/// reverse, because unpacking the tuple reverses them again.
pub const COMPARE: &str = "$compare";
pub const ORDER: &str = "$order";
pub const SEARCH: &str = "$search";
pub const INDEX: &str = "$index";
pub const SCAN: &str = "$scan";
pub const READ_ALL: &str = "$read_all";

type Charge = fn(&[Value]) -> Result<(), Error>;

pub fn install(environment: &mut Environment<'static>) {
    environment.add_filter(CHECK_NEW_VALUE, check_new_value);
    environment.add_test(ARE_LISTS, |pair: &Value| are_lists(operands(pair)));
    environment.add_filter(JOIN, |pair: &Value| match operands(pair) {
        [left, right] => List::join(left, right),
        _ => Ok(Value::UNDEFINED),
    });
    let charges: [(&str, Charge); 6] = [
        (COMPARE, |operands| refuse_number_as_text(operands).and_then(|()| compare(operands))),
        (ORDER, |operands| refuse_unordered(operands).and_then(|()| compare(operands))),
        (SEARCH, search),
        (INDEX, index),
        (SCAN, scan),
        (READ_ALL, |operands| measure_all(operands).map(drop)),
    ];
    for (name, charge) in charges {
        environment.add_filter(name, move |tuple: &Value| {
            let operands = operands(tuple);
            charge(operands).map(|()| Value::from(Tuple::new(operands.iter().rev().cloned().collect())))
        });
    }
}

fn operands(tuple: &Value) -> &[Value] {
    tuple.downcast_object_ref::<Tuple>().map_or(&[], |tuple| tuple)
}

fn is_sequence(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// Whether both operands of `+` are lists. MiniJinja adds tuples itself, so those are only measured here.
fn are_lists(operands: &[Value]) -> Result<bool, Error> {
    if operands.iter().any(Value::is_tuple) {
        return measure_all(operands).map(|_| false);
    }
    Ok(operands.iter().all(is_sequence))
}

/// An API may send a number as text, as Prometheus does. Jinja would never find that equal to a number.
pub fn refuse_number_as_text(operands: &[Value]) -> Result<(), Error> {
    let is_digits = |value: &Value| {
        value.as_str().is_some_and(|text| text.len() <= 32 && text.parse::<f64>().is_ok_and(f64::is_finite))
    };
    if operands.iter().any(is_digits) { refuse_unordered(operands) } else { Ok(()) }
}

/// MiniJinja would find any text greater than any number, and null smaller, whatever they are.
pub fn refuse_unordered(operands: &[Value]) -> Result<(), Error> {
    let has = |kind| operands.iter().any(|value| value.kind() == kind);
    let detail = match has(ValueKind::Number) {
        true if has(ValueKind::String) => "text is compared with a number; convert it with `| float`",
        true if has(ValueKind::None) => "null is compared with a number",
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::InvalidOperation, detail))
}

/// A comparison stops at the end of the smaller operand, so it is enough to charge for one operand.
pub fn compare(operands: &[Value]) -> Result<(), Error> {
    let likely_smaller = operands.iter().min_by_key(|value| match value.as_object() {
        Some(_) => (true, value.len().unwrap_or(0)),
        None => (false, text_length(value)),
    });
    likely_smaller.map_or(Ok(()), |value| measure_value(value).map(drop))
}

/// Charges for `needle in haystack`. The fuel already covers short needles.
pub fn search(operands: &[Value]) -> Result<(), Error> {
    const SHORT: usize = 256;
    let [needle, haystack] = operands else { return Ok(()) };
    if measure_value(needle)?.bytes() > SHORT && is_sequence(haystack) {
        measure_value(haystack)?;
    }
    Ok(())
}

/// Charges for `container[key]`. Indexing text scans it from the start.
fn index(operands: &[Value]) -> Result<(), Error> {
    let [container, key] = operands else { return Ok(()) };
    spend(text_length(container) / ITEM_BYTES)?;
    measure_value(key).map(drop)
}

/// Slicing, unpacking or starting a loop may pass over the whole length of the first operand.
fn scan(operands: &[Value]) -> Result<(), Error> {
    let length = |source: &Value| source.as_str().map(str::len).or_else(|| source.len());
    spend(operands.first().and_then(length).unwrap_or(0))
}
