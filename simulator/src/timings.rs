//! How long steps took in earlier runs.

use std::collections::BTreeMap;

use rollbook_engine::{Period, Time};
use rollbook_workflows::run::Line;

use crate::scene::{Phase, verb_label};

/// What is assumed of a command or a call that no earlier run has timed.
pub const COMMAND: Period = Period::seconds(10);

/// The same for a machine to boot, whether it is new or rebooted.
pub const BOOT: Period = Period::seconds(60);

/// What a poll or a listing takes.
pub const READ: Period = Period::millis(100);

/// The times of attempts that succeeded, by step.
#[derive(Debug, Clone, Default)]
pub struct Timings {
    runs: usize,
    under_way: BTreeMap<(String, Option<String>), Time>,
    taken: BTreeMap<String, Vec<Period>>,
}

impl Timings {
    /// Takes in one whole line of a history. Runs go one after the other.
    pub fn learn(&mut self, line: &Line) {
        let (kind, step, time) = (line.r#type.as_str(), line.step.as_deref().unwrap_or_default(), line.time);
        let (label, is_end) = match kind {
            "run_created" => {
                self.runs += 1;
                return self.under_way.clear();
            }
            "step_started" | "step_succeeded" | "step_found" => {
                (Phase::Do.label(step), kind != "step_started")
            }
            "undo_started" | "undo_succeeded" => (Phase::Undo.label(step), kind != "undo_started"),
            "release_started" | "release_succeeded" => {
                (Phase::Release.label(step), kind != "release_started")
            }
            "entry_adding" | "entry_added" => (verb_label(step, "add"), kind != "entry_adding"),
            "entry_removing" | "entry_removed" => (verb_label(step, "remove"), kind != "entry_removing"),
            _ => return,
        };
        let attempt = (label, line.member.clone());
        if !is_end {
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
