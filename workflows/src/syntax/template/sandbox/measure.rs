//! Measures values, and refuses those that are too large or too deep.

use minijinja::{Error, Value, value::ValueKind};

use super::{
    invalid_operation,
    objects::{List, is_mutable},
};
use crate::{
    limits::{JINJA_VALUE_BYTES, NESTING},
    syntax::template::{Size, budget},
};

pub fn spend(units: usize) -> Result<(), Error> {
    Ok(budget::spend(units)?)
}

pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > JINJA_VALUE_BYTES {
        return Err(invalid_operation(format!("it makes a value of over {} MiB", JINJA_VALUE_BYTES >> 20)));
    }
    Ok(())
}

/// The bytes in a value that is text, and 0 for any other.
pub fn text_length(value: &Value) -> usize {
    value.as_str().map_or(0, str::len)
}

/// Measures a value, and charges the budget for reading it once.
pub fn measure_value(value: &Value) -> Result<Size, Error> {
    measure_all(std::slice::from_ref(value))
}

/// Measures several values together, and charges the budget for reading them once.
pub fn measure_all(values: &[Value]) -> Result<Size, Error> {
    let mut size = Size::default();
    let walked = values.iter().try_for_each(|value| add(value, 0, &mut size));
    spend(size.bytes())?;
    walked.map(|()| size)
}

/// Adds to `size` a value that is nested `depth` levels deep. Stops as soon as a limit is exceeded.
fn add(value: &Value, depth: usize, size: &mut Size) -> Result<(), Error> {
    size.items += 1;
    size.text += text_length(value);
    check_size(size.bytes())?;
    let Some(object) = value.as_object() else { return Ok(()) };
    if is_mutable(value) {
        return Err(invalid_operation(
            "a namespace or `loop` is used as a value; name one of its attributes",
        ));
    }
    if depth == NESTING {
        return Err(invalid_operation(format!("it nests lists and maps over {NESTING} deep")));
    }
    size.depth = size.depth.max(depth + 1);
    if value.kind() == ValueKind::Map {
        let mut parts = object.try_iter_pairs().into_iter().flatten().flat_map(<[Value; 2]>::from);
        parts.try_for_each(|part| add(&part, depth + 1, size))
    } else {
        object.try_iter().into_iter().flatten().try_for_each(|item| add(&item, depth + 1, size))
    }
}

/// Checks the size and depth of a value that has just been created.
///
/// A lazy sequence, such as a slice, is copied. It would otherwise retain its source, and a loop could build a
/// chain of such sequences that is never measured.
pub fn check_new_value(value: Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Iterable => List::copy(&value).map(Value::from_object),
        _ => measure_value(&value).map(|_| value),
    }
}
