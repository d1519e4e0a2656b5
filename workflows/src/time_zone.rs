//! Time zones, by the rules of this host.
//!
//! Governments change those rules, and a host gets the changes with its `tzdata`. So a definition stores only a zone's
//! name. For a zone that the host lacks, the rules that are compiled in apply.

use std::fmt;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, Timelike};
use jiff::{
    Timestamp, ZonedDateTime, civil,
    tz::{self, AmbiguousOffset, TimeZone, TimeZoneDatabase},
};

use crate::prelude::*;

/// A time zone, such as `Europe/Oslo`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(String);

fn rules(name: &str) -> Option<TimeZone> {
    tz::db().get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()
}

impl Zone {
    /// The names of all zones.
    pub(crate) fn names() -> Vec<String> {
        TimeZoneDatabase::bundled().available().map(|name| name.to_string()).collect()
    }

    /// The rules are looked up afresh, so that a server follows an update of the host's.
    fn rules(&self) -> TimeZone {
        rules(&self.0).unwrap_or(TimeZone::UTC)
    }

    /// This moment in this zone, to the whole second.
    pub(crate) fn zoned(&self, time: Time) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.timestamp()).ok()?.to_zoned_datetime(self.rules()))
    }

    /// This moment as the zone's clocks show it.
    pub fn local(&self, time: Time) -> DateTime<FixedOffset> {
        let offset = self.zoned(time).and_then(|zoned| FixedOffset::east_opt(zoned.offset().seconds()));
        offset.map_or(time.fixed_offset(), |offset| time.with_timezone(&offset))
    }

    /// The first moment at which the zone's clocks show this time. There is none if they jump past it.
    pub(crate) fn first_showing(&self, shown: NaiveDateTime) -> Option<Time> {
        let [month, day, hour, minute, second] =
            [shown.month(), shown.day(), shown.hour(), shown.minute(), shown.second()].map(|part| part as i8);
        let shown =
            civil::DateTime::new(shown.year().try_into().ok()?, month, day, hour, minute, second, 0).ok()?;
        let moments = self.rules().to_ambiguous_timestamp(shown);
        if matches!(moments.offset(), AmbiguousOffset::Gap { .. }) {
            return None;
        }
        Time::from_timestamp(moments.earlier().ok()?.as_second(), 0)
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self("UTC".into())
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match rules(&name) {
            Some(rules) if rules.iana_name() == Some(&name) => Ok(Self(name)),
            _ => Err(format!("unknown time zone `{name}`")),
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
