//! `schedule` and `notify`.

use rollbook_engine::{Period, Time};

use super::{
    call::{self, Written, one_of},
    forms::{Short, Text},
    scope::Place,
    syntax::{self, Occasions, Receivers},
    value::{optional, refuse},
};
use crate::{
    definition::{Call, Missed, Notify, Occasion, Overlap, Schedule},
    source::{Problem, Span},
    yaml::Spanned,
};

const GRACE: Period = Period::seconds(300);
const ALL: [Occasion; 3] = [Occasion::Waits, Occasion::Fails, Occasion::Ends];

pub fn schedule(place: Place, written: &Short<syntax::Schedule>) -> Result<Schedule, Problem> {
    let (cron, time_zone, overlap, missed, grace) = match written {
        Short::Text(cron) => (cron, &None, None, None, &None),
        Short::Map(map) => (&map.cron, &map.time_zone, map.overlap, map.missed, &map.grace),
    };
    let cron = place.fixed(cron)?;
    let example = "write minute, hour, day of the month, month and day of the week, as in `30 2 * * Tue`";
    Schedule::pattern(&cron).map_err(|error| {
        cron.span.problem(format!("`{cron}` is not a cron pattern: {error}")).suggest(example)
    })?;
    if let Some((cause, advice)) = ambiguity(&cron) {
        return Err(cron
            .span
            .problem(format!("`{cron}` means different things in different systems: {cause}"))
            .suggest(advice));
    }
    if missed == Some(Missed::Run) {
        refuse("grace", grace.as_ref().map(|text| text.span), "with `missed: run` no time is too late")?;
    }
    let schedule = Schedule {
        cron: cron.to_string(),
        time_zone: optional(time_zone, |text| place.time_zone(text))?.unwrap_or(chrono_tz::UTC),
        overlap: overlap.unwrap_or(Overlap::Skip),
        missed: missed.unwrap_or(Missed::Skip),
        grace: optional(grace, |text| place.lasting(text))?.unwrap_or(GRACE),
    };
    match schedule.next_after(Time::default()) {
        Some(_) => Ok(schedule),
        None => Err(cron.span.problem(format!("`{cron}` names a day that never comes")).suggest(example)),
    }
}

/// Why cron, Quartz and their kin would run a pattern at different times, if they would, and what to write instead.
fn ambiguity(pattern: &str) -> Option<(&'static str, &'static str)> {
    let fields: Vec<&str> = pattern.split_whitespace().collect();
    let [ref times @ .., day, month, weekday] = fields[..] else { return None };
    let is_any = |field: &str| matches!(field, "*" | "?");
    // What follows `#` or `/` is a count, and no day.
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

pub fn notify(place: Place, written: &Spanned<Receivers>) -> Result<Vec<Notify>, Problem> {
    let to_url = |url: &Text| Ok(Notify { on: ALL.into(), call: webhook(place, &Short::Text(url.clone()))? });
    match &written.value {
        Receivers::Text(url) => Ok(vec![to_url(url)?]),
        Receivers::Map(one) => Ok(vec![receiver(place, one, written.span)?]),
        Receivers::List(many) => many
            .iter()
            .map(|one| match &one.value {
                Short::Text(url) => to_url(url),
                Short::Map(map) => receiver(place, map, one.span),
            })
            .collect(),
    }
}

fn receiver(place: Place, written: &syntax::Receiver, span: Span) -> Result<Notify, Problem> {
    let on = optional(&written.on, |on| match &on.value {
        Occasions::Text(one) => Ok(vec![*one]),
        Occasions::List(many) if many.is_empty() => Err(on
            .span
            .problem("this receiver would never hear anything")
            .suggest("to hear everything, remove `on`")),
        Occasions::List(many) => Ok(many.clone()),
    })?;
    let call = match one_of("receiver", span, [call::http(&written.http), call::run(&written.run)])? {
        Written::Http(http) => webhook(place, http)?,
        other => call::Calls::new(None).call(place, other, None)?,
    };
    Ok(Notify { on: on.unwrap_or(ALL.into()), call })
}

fn webhook(place: Place, written: &Short<syntax::Http>) -> Result<Call, Problem> {
    let map = if let Short::Map(map) = written { Some(map) } else { None };
    let body = map.and_then(|map| map.body.as_ref()).map(|body| body.span);
    refuse("body", body, "the notification is the body; a `run` receiver can reshape it")?;
    let request = call::request(place, written, "POST")?;
    if let Some(method) = map.and_then(|map| map.method.as_ref()).filter(|_| request.method == "GET") {
        return Err(method.span.problem("a GET cannot carry a notification").suggest("remove `method`"));
    }
    Ok(Call::Http(request.into()))
}
