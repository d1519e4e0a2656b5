//! Estimates the cost of a Go template's function calls before they run.

use gotmpl::{Result, TemplateError, Value};

use crate::{
    limits::{GO_TEMPLATE_BYTES, TEMPLATE_WORK},
    syntax::template::{ITEM_BYTES, Size, budget},
};

/// Refuses a value or an output of this many bytes, if that is too many.
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > GO_TEMPLATE_BYTES {
        return Err(TemplateError::Exec(format!("it makes over {} MiB of text", GO_TEMPLATE_BYTES >> 20)));
    }
    Ok(())
}

pub fn spend(units: usize) -> Result<()> {
    budget::spend(units).map_err(|_| {
        TemplateError::Exec(format!("it reads and writes over {} MiB in all", TEMPLATE_WORK >> 20))
    })
}

/// No function nests one value in another, so a value is no deeper than the JSON that it came from.
fn size(value: &Value) -> Size {
    let text = |text: &str| Size { text: text.len(), items: 1, depth: 0 };
    let around = |inner: Size| Size { items: inner.items + 1, depth: inner.depth + 1, ..inner };
    match value {
        Value::String(string) => text(string),
        Value::List(items) => around(items.iter().map(size).fold(Size::default(), Size::plus)),
        Value::Map(entries) => around(
            entries.iter().map(|(key, item)| text(key).plus(size(item))).fold(Size::default(), Size::plus),
        ),
        // A float may be printed with all of its digits.
        Value::Float(number) if !(1e-9..1e9).contains(&number.abs()) => text(&number.to_string()),
        _ => text(""),
    }
}

/// Charges the budget for a call, and refuses a call whose result would be too large.
pub fn charge(name: &str, args: &[Value]) -> Result<()> {
    if matches!(name, "coalesce" | "default" | "empty" | "first" | "last") {
        return Ok(());
    }
    let read = if name == "hasKey" { args.get(1..).unwrap_or_default() } else { args };
    let mut all = Size::default();
    let mut sizes = Vec::new();
    for size in read.iter().map(size) {
        spend(size.bytes())?;
        all = all.plus(size);
        check_size(all.text)?;
        sizes.push(size);
    }
    // An argument that is not text is printed before it is used.
    let text = |index: usize| args.get(index).map(Value::to_string).unwrap_or_default();
    // A new item takes several times `ITEM_BYTES` of real memory.
    let make_items =
        |count: usize| check_size(count * 2 * ITEM_BYTES).and_then(|()| spend(count * 8 * ITEM_BYTES));
    match (name, &sizes[..]) {
        ("printf", _) => check_size(formatted(&text(0), all)),
        ("join", [_, list]) => check_size(text(0).len() * list.items),
        ("jsonEncode", _) => check_size(all.indented(2)),
        ("jsonDecode", _) => make_items(text(0).matches([',', '[', '{']).count()),
        ("split" | "splitList", _) => make_items(text(1).matches(&text(0)).count()),
        ("trimAll", [set, string]) => spend(set.bytes() * string.bytes() / ITEM_BYTES),
        _ => Ok(()),
    }
}

/// The most that the verbs of a `printf` format may add to the text of its arguments.
fn formatted(format: &str, args: Size) -> usize {
    let verb = |after: &str| {
        let flags =
            after.split(|c: char| !"+-# .*[]".contains(c) && !c.is_ascii_digit()).next().unwrap_or_default();
        let widths = flags.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let widths = widths.map(|digits| usize::from(digits.parse().unwrap_or(u16::MAX)));
        let width = if flags.contains('*') { u16::MAX.into() } else { widths.max().unwrap_or(0) };
        // A width applies to each item of a list, and `%[1]s` may print an argument once more.
        let padded = if args.depth > 0 { args.items } else { 1 };
        width * padded + if flags.contains('[') { args.bytes() } else { 0 }
    };
    format.split('%').skip(1).map(verb).fold(0, usize::saturating_add)
}
