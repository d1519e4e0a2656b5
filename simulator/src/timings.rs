//! How long steps took in earlier runs.

use crate::{prelude::*, task_info::verb_label};

/// The assumed duration of a command or a request that no earlier run has timed.
pub const COMMAND: Period = Period::seconds(10);

/// The assumed time for a new or rebooted machine to boot.
pub const BOOT: Period = Period::seconds(60);

/// The duration of a poll or a listing.
pub const READ: Period = Period::millis(100);

/// The times of attempts that succeeded, by step.
#[derive(Debug, Clone, Default)]
pub struct Timings {
    runs: usize,
    under_way: BTreeMap<(String, Option<String>), Time>,
    taken: BTreeMap<String, Vec<Period>>,
}

impl Timings {
    /// Reads one full line of a history. All lines of one run must come before those of the next.
    pub fn learn(&mut self, line: &Line) {
        let (kind, step, time) = (line.r#type.as_str(), line.step.as_deref().unwrap_or_default(), line.time);
        let label = match kind {
            "run_created" => {
                self.runs += 1;
                return self.under_way.clear();
            }
            "step_started" | "step_succeeded" | "step_found" => Phase::Do.label(step),
            "undo_started" | "undo_succeeded" => Phase::Undo.label(step),
            "release_started" | "release_succeeded" => Phase::Release.label(step),
            "entry_adding" | "entry_added" => verb_label(step, "add"),
            "entry_removing" | "entry_removed" => verb_label(step, "remove"),
            _ => return,
        };
        let attempt = (label, line.member.clone());
        if kind.ends_with("_started") || matches!(kind, "entry_adding" | "entry_removing") {
            self.under_way.insert(attempt, time);
        } else if let Some(began) = self.under_way.remove(&attempt) {
            self.taken.entry(attempt.0).or_default().push(Period::between(began, time));
        }
    }

    pub(crate) fn runs(&self) -> usize {
        self.runs
    }

    /// The median for each step.
    pub(crate) fn medians(&self) -> BTreeMap<String, Period> {
        let median = |times: &Vec<Period>| *times.clone().select_nth_unstable(times.len() / 2).1;
        self.taken.iter().map(|(label, times)| (label.clone(), median(times))).collect()
    }
}
