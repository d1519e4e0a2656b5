//! One event as one line of text.

use super::{columns, join_present, one_line};
use crate::prelude::*;

/// An event as a sentence: its member and step, what happened, and who asked for it.
pub fn sentence(line: &Line) -> String {
    let subject = join_present([line.member.clone(), line.step.clone()], " ");
    let subject = if subject.is_empty() { subject } else { subject + ": " };
    let by = match (&line.by, &line.reason) {
        (Some(by), Some(reason)) => format!(" (by {by}: {reason})"),
        (Some(by), None) => format!(" (by {by})"),
        _ => String::new(),
    };
    one_line(&format!("{subject}{}{by}", line.message))
}

pub fn in_history(line: &Line) -> String {
    format!("{:>5}  {}  {}\n", line.seq, line.time.with_timezone(&Local).format("%F %T%.3f"), sentence(line))
}

/// The lines of several runs, each after its run's id.
pub fn across_runs(lines: &[(String, Line)]) -> String {
    let row = |(run, line): &(String, Line)| {
        [line.time.with_timezone(&Local).format("%F %T").to_string(), run.clone(), sentence(line)]
    };
    columns("", lines.iter().map(row))
}
