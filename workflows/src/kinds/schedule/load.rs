//! `schedule` as users write it.

use super::{Overlap, Schedule, definition::Missed};
use crate::prelude::*;

const GRACE: Period = Period::seconds(300);

/// When a server starts a run by itself.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Schedule", deny_unknown_fields)]
pub struct WrittenSchedule {
    /// Minute, hour, day of the month, month and day of the week, such as `30 2 * * Tue`.
    pub cron: Text,
    /// A zone such as `Europe/Oslo`. By default, UTC.
    pub time_zone: Option<Text>,
    /// What follows when an earlier run of this name has not finished. By default, `skip`.
    pub overlap: Option<Overlap>,
    /// What follows when times have passed with no server running. By default, `skip`.
    pub missed: Option<Missed>,
    /// How late a run may start without its time counting as missed. By default, 5m.
    pub grace: Option<Text>,
}

pub fn schedule(place: Place, written: &Short<WrittenSchedule>) -> Result<Schedule, Problem> {
    let (cron, time_zone, overlap, missed, grace) = match written {
        Short::Text(cron) => (cron, &None, None, None, &None),
        Short::Map(map) => (&map.cron, &map.time_zone, map.overlap, map.missed, &map.grace),
    };
    let cron = place.fixed(cron)?;
    let example = "write minute, hour, day of the month, month and day of the week, as in `30 2 * * Tue`";
    let problem = |fault: &str| cron.span.problem(format!("`{cron}` {fault}"));
    Schedule::pattern(&cron)
        .map_err(|it| problem(&format!("is not a cron pattern: {it}")).suggest(example))?;
    if let Some((cause, advice)) = ambiguity(&cron) {
        return Err(problem(&format!("means different things in different systems: {cause}")).suggest(advice));
    }
    if missed == Some(Missed::Run) {
        refuse("grace", grace.as_ref().map(|text| text.span), "with `missed: run` no time is too late")?;
    }
    let schedule = Schedule {
        cron: cron.to_string(),
        time_zone: optional(time_zone, |text| place.time_zone(text))?.unwrap_or_default(),
        overlap: overlap.unwrap_or(Overlap::Skip),
        missed: missed.unwrap_or(Missed::Skip),
        grace: optional(grace, |text| place.positive_period(text))?.unwrap_or(GRACE),
    };
    match schedule.next_after(Time::default()) {
        Some(_) => Ok(schedule),
        None => Err(problem("names a day that never comes").suggest(example)),
    }
}

/// Why cron, Quartz and their kin would run a pattern at different times, if they would, and what to write instead.
fn ambiguity(pattern: &str) -> Option<(&'static str, &'static str)> {
    let fields: Vec<&str> = pattern.split_whitespace().collect();
    let [ref times @ .., day, month, weekday] = fields[..] else { return None };
    let is_any = |field: &str| matches!(field, "*" | "?");
    // What follows `#` or `/` is a count, not a day.
    let is_numbered = |part: &str| {
        part.split(['#', '/']).next().is_some_and(|days| days.contains(|c: char| c.is_ascii_digit()))
    };
    let is_like_quartz = fields.len() > 5 || day == "?" || weekday.contains(['#', 'L', 'l']);
    if times.iter().chain([&month]).any(|field| field.contains('?')) {
        Some((
            "`?` is in a field that is not a day, as when the last field is a year",
            "write five fields, from the minute to the day of the week",
        ))
    } else if is_like_quartz && weekday.split(',').any(is_numbered) {
        Some(("day 1 of the week is Monday in cron, and Sunday in Quartz", "name the days, as in `Mon-Fri`"))
    } else if !is_any(day) && !is_any(weekday) && !weekday.starts_with('+') {
        Some((
            "some take a day that matches either day field, and others one that matches both",
            "make one of them `*`; the first Sunday of a month is `0 3 * * Sun#1`",
        ))
    } else {
        None
    }
}
