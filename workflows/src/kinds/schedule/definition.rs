//! When a definition runs by itself.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};

use crate::prelude::*;

/// What the name of a schedule's own run ends in.
const SUFFIX: &str = "-schedule";

const TIME_IN_ID: &str = "%Y%m%dT%H%M%SZ";

/// The times at which a definition runs, and what becomes of those that cannot be kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// The times, as cron writes them.
    pub cron: String,
    /// The time zone of those times.
    pub time_zone: Zone,
    /// What follows when an earlier run of the name has not finished.
    pub overlap: Overlap,
    /// What follows when a time is found to have passed.
    pub missed: Missed,
    /// How late a run may start without its time counting as missed.
    pub grace: Period,
}

/// What follows when a time comes while an earlier run of the name has not finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// Pass that time over.
    Skip,
    /// Start once the earlier run has finished.
    Queue,
    /// Start all the same.
    Allow,
}

/// What follows when times have passed while no server ran the schedule, or while it was paused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    /// Wait for the next time.
    Skip,
    /// Start one run for all of them.
    Run,
}

/// A schedule as a run of its own, which starts the others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scheduled {
    /// When runs start.
    pub schedule: Schedule,
    /// What they run.
    pub definition: Definition,
}

impl Schedule {
    /// Parses a pattern. As in Vixie cron, a fixed time of day comes once on a day when the clocks change.
    pub(crate) fn pattern(cron: &str) -> Result<Cron, croner::errors::CronError> {
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        parser.build().parse(cron)
    }

    /// The schedule's first time after this one.
    pub fn next_after(&self, time: Time) -> Option<Time> {
        let next = Self::pattern(&self.cron).ok()?.find_next_occurrence(&self.time_zone.zoned(time)?, false);
        Time::from_timestamp(next.ok()?.timestamp().as_second(), 0)
    }

    /// The schedule's last time that is not after this one.
    pub(crate) fn last_until(&self, time: Time) -> Option<Time> {
        let last =
            Self::pattern(&self.cron).ok()?.find_previous_occurrence(&self.time_zone.zoned(time)?, true);
        Time::from_timestamp(last.ok()?.timestamp().as_second(), 0)
    }
}

impl Definition {
    /// The run that keeps this definition's schedule, or the definition itself if it has none.
    pub fn on_schedule(mut self) -> Self {
        let Some(schedule) = self.schedule.take() else { return self };
        let name = format!("{}{SUFFIX}", self.name);
        let files = self.files.clone();
        Self { files, ..Self::bare(name, Body::Schedule(Scheduled { schedule, definition: self }.into())) }
    }
}

impl Spec for Scheduled {
    fn traits(&self) -> KindTraits {
        KindTraits {
            looping_suffix: Some("schedule"),
            starts_in_freeze: true,
            ..KindTraits::named(Self::KIND)
        }
    }

    fn lock(&self) -> Option<String> {
        None
    }

    /// The definition that it starts is no part of it, because each of those runs checks its own needs.
    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        Vec::new()
    }

    fn scheduled(&self) -> Option<&Definition> {
        Some(&self.definition)
    }
}

impl Preview for Scheduled {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        planner.definition(&self.definition, at, scope, certainty);
    }
}

impl Scheduled {
    /// The kind of a schedule's own run.
    pub const KIND: &str = "schedule";

    /// The id of the run for one time. No id can be used twice, so each time starts at most one run.
    pub(crate) fn run_id(own_id: &str, time: Time) -> String {
        format!("{}-{}", own_id.strip_suffix(SUFFIX).unwrap_or(own_id), time.format(TIME_IN_ID))
    }

    /// The time that the last part of such an id stands for.
    pub fn time_in_id(part: &str) -> Option<Time> {
        Some(chrono::NaiveDateTime::parse_from_str(part, TIME_IN_ID).ok()?.and_utc())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, from: &str, count: usize) -> Vec<String> {
        let (overlap, missed, grace) = (Overlap::Skip, Missed::Skip, Period::default());
        let schedule = Schedule {
            cron: cron.into(),
            time_zone: "Europe/Oslo".to_owned().try_into().unwrap(),
            overlap,
            missed,
            grace,
        };
        let from: Time = format!("2026-{from}:00.5Z").parse().unwrap();
        let times = std::iter::successors(schedule.next_after(from), |time| schedule.next_after(*time));
        let agree = |time: &Time| assert_eq!(schedule.last_until(*time + Period::seconds(59)), Some(*time));
        times.take(count).inspect(agree).map(|time| time.format("%m-%dT%H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_of_day_that_the_clocks_skip_or_repeat_comes_once() {
        assert_eq!(times("30 2 * * *", "03-28T12:00", 2), ["03-29T01:00", "03-30T00:30"]);
        assert_eq!(times("30 2 * * *", "10-24T12:00", 2), ["10-25T00:30", "10-26T01:30"]);
        assert_eq!(times("30 2,14 * * *", "10-25T00:30", 1), ["10-25T13:30"]);
        assert_eq!(times("30 2 * * *", "10-25T01:10", 1), ["10-26T01:30"]);
    }

    #[test]
    fn an_interval_goes_on_through_a_repeated_hour() {
        assert_eq!(times("30 * * * *", "10-25T00:00", 3), ["10-25T00:30", "10-25T01:30", "10-25T02:30"]);
    }
}
