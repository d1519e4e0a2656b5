//! Weekly windows in which members may be taken.

use std::fmt;

use chrono::{Datelike, NaiveDateTime, TimeDelta};

use crate::prelude::*;

/// A stretch of wall-clock time on certain days. One whose end is not after its start ends on the next day.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The days on which it opens.
    pub days: Vec<chrono::Weekday>,
    /// When it opens.
    pub from: chrono::NaiveTime,
    /// When it closes.
    pub to: chrono::NaiveTime,
    /// Whose clock that is.
    pub time_zone: Zone,
}

/// Whether members may be taken at some moment, and when that changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WindowState {
    /// They may.
    Open {
        /// When the last of the windows that touch or overlap closes, if one ever does.
        until: Option<Time>,
    },
    /// They may not.
    Closed {
        /// When the next window opens.
        until: Time,
    },
}

/// Days within which every window opens, even if a change of the clocks swallows it once.
const NEAR_DAYS: usize = 16;

/// Days within which every zone has been through all of its offsets.
const FAR_DAYS: usize = 380;

/// The phase at `now`. With no windows it is always open.
pub fn phase(windows: &[Window], now: Time) -> WindowState {
    if windows.is_empty() {
        return WindowState::Open { until: None };
    }
    let within = |days| phase_within(windows, now, days);
    within(NEAR_DAYS).or_else(|| within(FAR_DAYS)).unwrap_or(WindowState::Open { until: None })
}

/// The phase, unless it stays open for all of these days.
fn phase_within(windows: &[Window], now: Time, days: usize) -> Option<WindowState> {
    let mut stretches: Vec<_> = windows.iter().flat_map(|window| window.stretches(now, days)).collect();
    stretches.sort_unstable();
    let first = stretches.first().map_or(Time::MAX_UTC, |&(start, _)| start);
    if first > now {
        return Some(WindowState::Closed { until: first });
    }
    let joined =
        |until: Time, &(start, end): &(Time, Time)| if start <= until { until.max(end) } else { until };
    let until = stretches.iter().fold(now, joined);
    ((until - now).num_days() < days as i64).then_some(WindowState::Open { until: Some(until) })
}

impl Window {
    /// The openings that end after `now`, for a little over this many days.
    fn stretches(&self, now: Time, days: usize) -> impl Iterator<Item = (Time, Time)> {
        // No zone is a whole day from UTC, and no window lasts over a day.
        let first = now.date_naive().checked_sub_days(chrono::Days::new(2)).unwrap_or(now.date_naive());
        let dates = first.iter_days().take(days + 5).filter(|date| self.days.contains(&date.weekday()));
        dates.filter_map(move |date| {
            let last = if self.to > self.from { date } else { date.succ_opt()? };
            let (start, end) =
                (self.reached(date.and_time(self.from))?, self.reached(last.and_time(self.to))?);
            (start < end && now < end).then_some((start, end))
        })
    }

    /// The first moment at which the clock shows this time, or jumps past it.
    fn reached(&self, time: NaiveDateTime) -> Option<Time> {
        (0..=24 * 60).find_map(|minutes| {
            self.time_zone.first_showing(time.checked_add_signed(TimeDelta::minutes(minutes))?)
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days: Vec<String> = self.days.iter().map(ToString::to_string).collect();
        let days = if days.len() == 7 { "daily".to_owned() } else { days.join(", ") };
        write!(f, "{days} {} to {} {}", self.from.format("%H:%M"), self.to.format("%H:%M"), self.time_zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAILY: &str = "Mon Tue Wed Thu Fri Sat Sun";

    fn oslo(days: &str, from: &str, to: &str) -> Window {
        let days = days.split(' ').map(|day| day.parse().unwrap()).collect();
        Window {
            days,
            from: from.parse().unwrap(),
            to: to.parse().unwrap(),
            time_zone: "Europe/Oslo".to_owned().try_into().unwrap(),
        }
    }

    fn utc(time: &str) -> Time {
        format!("2026-{time}:00Z").parse().unwrap()
    }

    fn open(until: &str) -> WindowState {
        WindowState::Open { until: Some(utc(until)) }
    }

    fn closed(until: &str) -> WindowState {
        WindowState::Closed { until: utc(until) }
    }

    #[test]
    fn a_window_opens_on_its_days_only_and_may_end_on_the_next() {
        let windows = [oslo("Tue", "22:00", "02:00")];
        assert_eq!(windows[0].to_string(), "Tue 22:00 to 02:00 Europe/Oslo");
        for (now, expected) in [
            ("01-06T20:59", closed("01-06T21:00")),
            ("01-06T21:00", open("01-07T01:00")),
            ("01-07T00:59", open("01-07T01:00")),
            ("01-07T01:00", closed("01-13T21:00")),
            ("01-08T22:00", closed("01-13T21:00")),
        ] {
            assert_eq!(phase(&windows, utc(now)), expected, "{now}");
        }
    }

    #[test]
    fn windows_that_touch_or_overlap_are_one() {
        let windows =
            [oslo("Wed", "01:00", "05:00"), oslo("Tue", "22:00", "00:00"), oslo("Wed", "00:00", "02:00")];
        assert_eq!(phase(&windows, utc("01-06T21:30")), open("01-07T04:00"));
        for always in [&[][..], &[oslo(DAILY, "02:30", "02:30")]] {
            assert_eq!(phase(always, utc("01-06T21:30")), WindowState::Open { until: None });
        }
    }

    #[test]
    fn a_time_that_is_skipped_or_repeated_counts_when_the_clock_first_reaches_it() {
        for (from, to, now, expected) in [
            ("02:30", "04:00", "03-29T00:00", closed("03-29T01:00")),
            ("02:30", "04:00", "03-29T01:00", open("03-29T02:00")),
            ("01:00", "02:30", "03-29T00:30", open("03-29T01:00")),
            ("02:10", "02:40", "03-22T12:00", closed("04-05T00:10")),
            ("01:00", "04:00", "10-24T23:00", open("10-25T03:00")),
            ("01:00", "02:30", "10-24T23:00", open("10-25T00:30")),
            ("01:00", "02:30", "10-25T01:15", closed("11-01T00:00")),
        ] {
            assert_eq!(phase(&[oslo("Sun", from, to)], utc(now)), expected, "{from} to {to} at {now}");
        }
    }
}
