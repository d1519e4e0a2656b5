//! Durations as Go writes them.

use rollbook_engine::Period;

const UNITS: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Digits of a fraction beyond these are worth less than a nanosecond in any unit.
const FRACTION_DIGITS: usize = 18;

/// Parses a duration such as `-1.5h30m` into nanoseconds. The error is worded as Go words it.
pub fn nanoseconds(text: &str) -> Result<i64, String> {
    let invalid = || format!("time: invalid duration {text}");
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    match rest {
        "" => return Err(invalid()),
        "0" => return Ok(0),
        _ => {}
    }
    let mut total = 0i64;
    while !rest.is_empty() {
        let whole = take(&mut rest, |c| c.is_ascii_digit());
        let fraction = rest.strip_prefix('.').map_or("", |after| {
            rest = after;
            take(&mut rest, |c| c.is_ascii_digit())
        });
        if whole.is_empty() && fraction.is_empty() {
            return Err(invalid());
        }
        let unit = take(&mut rest, |c| c != '.' && !c.is_ascii_digit());
        let (_, size) = UNITS.into_iter().find(|&(name, _)| name == unit).ok_or_else(|| match unit {
            "" => format!("time: missing unit in duration {text}"),
            _ => format!("time: unknown unit {unit} in duration {text}"),
        })?;
        total = term(whole, fraction, size).and_then(|term| total.checked_add(term)).ok_or_else(invalid)?;
    }
    Ok(if text.starts_with('-') { -total } else { total })
}

/// A duration that is above zero, rounded up to whole milliseconds.
pub fn positive(nanoseconds: i64) -> Option<Period> {
    (nanoseconds > 0).then(|| Period::millis(nanoseconds.unsigned_abs().div_ceil(1_000_000)))
}

fn take<'a>(text: &mut &'a str, wanted: fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn term(whole: &str, fraction: &str, unit: u64) -> Option<i64> {
    let fraction = &fraction[..fraction.len().min(FRACTION_DIGITS)];
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit.into())?;
    (scaled / 10u128.pow(fraction.len() as u32)).try_into().ok()
}
