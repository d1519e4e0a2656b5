//! Points in time, and durations in the form that people write them.

use std::{fmt, ops::Add, str::FromStr, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

/// A point in time, in UTC.
pub type Time = DateTime<Utc>;

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// A length of time to the millisecond, written and stored as text such as `90s` or `1h30m`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(u64);

impl Period {
    /// The limit is a hundred years, so that adding a period to a time stays in range.
    const LONGEST: Self = Self(36_500 * 86_400_000);

    /// A period of this many milliseconds, or of a hundred years if that is less.
    pub const fn millis(millis: u64) -> Self {
        if millis > Self::LONGEST.0 { Self::LONGEST } else { Self(millis) }
    }

    /// A period of this many seconds, or of a hundred years if that is less.
    pub const fn seconds(seconds: u64) -> Self {
        Self::millis(seconds.saturating_mul(1000))
    }

    /// The time from `start` to `end`, or zero if `end` comes first.
    pub fn between(start: Time, end: Time) -> Self {
        Self::millis((end - start).num_milliseconds().try_into().unwrap_or(0))
    }

    /// The length of this period in milliseconds.
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// This period multiplied by `factor`.
    pub const fn times(self, factor: u64) -> Self {
        Self::millis(self.0.saturating_mul(factor))
    }
}

/// Why a text is not a [`Period`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a duration: {cause}")]
pub struct PeriodError {
    text: String,
    cause: &'static str,
    /// What to write instead.
    pub suggestion: String,
}

impl FromStr for Period {
    type Err = PeriodError;

    fn from_str(text: &str) -> Result<Self, PeriodError> {
        const FORMS: &str = "write a number and one of ms, s, m, h and d, such as `90s` or `1h30m`";
        let refuse = |cause, suggestion: String| PeriodError { text: text.to_owned(), cause, suggestion };
        let mut rest = text.trim();
        if let Some(positive) = rest.strip_prefix('-') {
            return Err(refuse("it is negative", format!("did you mean `{positive}`?")));
        }
        let mut total = 0.0;
        loop {
            let numeric = |c: char| c.is_ascii_digit() || c == '.';
            let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).unwrap_or(rest.len()));
            let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
            let amount: f64 = number.parse().map_err(|_| refuse("a number is missing", FORMS.into()))?;
            let unit = unit.trim();
            let Some((_, size)) = UNITS.iter().find(|(name, _)| *name == unit) else {
                let initial = unit.to_lowercase().chars().next();
                return Err(match (unit, initial) {
                    (_, None) => {
                        refuse("it needs a unit", format!("did you mean `{number}s` or `{number}m`?"))
                    }
                    ("M", _) => refuse(
                        "`M` could be minutes or months",
                        format!("write `{number}m` for minutes, or days such as `30d`"),
                    ),
                    (_, Some(short @ ('s' | 'm' | 'h' | 'd'))) if !unit.starts_with("mo") => {
                        refuse("the unit is unknown", format!("did you mean `{number}{short}`?"))
                    }
                    _ => refuse("the unit is unknown", FORMS.into()),
                });
            };
            total += amount * *size as f64;
            rest = tail;
            if rest.is_empty() {
                break;
            }
        }
        if total > Self::LONGEST.0 as f64 {
            return Err(refuse("it is over a hundred years", format!("the longest is `{}`", Self::LONGEST)));
        }
        Ok(Self(total.round() as u64))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (name, size) in UNITS {
            if rest >= size {
                write!(f, "{}{name}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Period {
    type Error = PeriodError;

    fn try_from(text: String) -> Result<Self, PeriodError> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Self {
        Duration::from_millis(period.0)
    }
}

impl Add<Period> for Time {
    type Output = Time;

    fn add(self, period: Period) -> Time {
        self.checked_add_signed(TimeDelta::milliseconds(period.0.cast_signed())).unwrap_or(Time::MAX_UTC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up_and_print_back() {
        for (text, millis, printed) in [
            ("90s", 90_000, "1m30s"),
            ("1h30m", 5_400_000, "1h30m"),
            ("1d", 86_400_000, "1d"),
            ("1.5s", 1500, "1s500ms"),
            ("0s", 0, "0s"),
        ] {
            let period: Period = text.parse().unwrap();
            assert_eq!((period.as_millis(), period.to_string().as_str()), (millis, printed));
            assert_eq!(printed.parse(), Ok(period));
        }
    }

    #[test]
    fn a_refusal_says_what_to_write() {
        for (text, hint) in [
            ("30", "`30s`"),
            ("-5m", "`5m`"),
            ("1M", "`1m`"),
            ("5min", "`5m`"),
            ("", "90s"),
            ("99999999d", "36500d"),
        ] {
            let suggestion = text.parse::<Period>().unwrap_err().suggestion;
            assert!(suggestion.contains(hint), "{text}: {suggestion}");
        }
    }
}
