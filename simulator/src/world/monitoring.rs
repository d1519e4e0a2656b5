//! What Prometheus, Alertmanager and smoke tests tell a run's guards.

use chrono::TimeDelta;
use rollbook_workflows::guards::{Guard, GuardSource, Metric, Rule};
use serde_json::json;

use super::printed;
use crate::prelude::*;

/// The service as its monitoring sees it.
#[derive(Clone, Default)]
pub struct Monitoring {
    /// True if each member that has the run's release is bad for every guard, though it passes its health gate.
    pub is_release_bad: bool,
    /// Until this time no poll of a guard has an answer.
    pub down_until: Time,
    /// The members that have the release, and since when.
    carriers: BTreeMap<String, Time>,
}

impl Monitoring {
    pub(crate) fn put_release_on(&mut self, member: &str, now: Time) {
        self.carriers.entry(member.to_owned()).or_insert(now);
    }

    pub(crate) fn take_release_off(&mut self, member: &str) {
        self.carriers.remove(member);
    }

    /// How many members have the release.
    pub(crate) fn carriers(&self) -> usize {
        self.carriers.len()
    }

    /// Answers a poll. The times in a query are by the system clock, which is `clock_offset` ahead of the true time.
    pub(crate) fn answer(
        &self,
        guard: &Guard,
        request: &Request,
        members: BTreeSet<&String>,
        wall_clock: Time,
        clock_offset: TimeDelta,
    ) -> Outcome {
        let is_bad = self.is_release_bad && !self.carriers.is_empty();
        match &guard.source {
            GuardSource::Call(_) if is_bad => Outcome::Failed {
                error: "simulated failure".into(),
                code: Some(1),
                output: Output::default(),
            },
            GuardSource::Call(_) => printed(""),
            GuardSource::Alertmanager(alerts) => {
                let alert = json!({"labels": alerts.labels});
                printed(json!(Vec::from_iter(is_bad.then_some(alert))).to_string())
            }
            GuardSource::Prometheus(metric) => {
                let time = end_of_range(request).unwrap_or(wall_clock) - clock_offset;
                let series = |labels: Value, is_bad| json!({"metric": labels, "value": [0, value(metric, is_bad).to_string()]});
                let has_bad_release = |id: &String| {
                    self.is_release_bad && self.carriers.get(id).is_some_and(|since| *since < time)
                };
                let result = match &metric.member_label {
                    Some(label) if !members.is_empty() => Vec::from_iter(
                        members.into_iter().map(|id| series(json!({label: id}), has_bad_release(id))),
                    ),
                    _ => vec![series(json!({}), is_bad)],
                };
                printed(json!({"data": {"resultType": "vector", "result": result}}).to_string())
            }
        }
    }
}

fn end_of_range(request: &Request) -> Option<Time> {
    let Target::Http { url, .. } = &request.target else { return None };
    let seconds: f64 = url.split('&').find_map(|part| part.strip_prefix("end="))?.parse().ok()?;
    Time::from_timestamp_millis((seconds * 1000.0) as i64)
}

/// A value that keeps to a guard's rule, or one that is far from that.
fn value(metric: &Metric, is_bad: bool) -> f64 {
    match (metric.rule, is_bad) {
        (Rule::Within { min, max }, false) => max.or(min).unwrap_or_default(),
        (Rule::Within { max: Some(max), .. }, true) => max + max.abs() + 1.0,
        (Rule::Within { min, .. }, true) => min.map_or(0.0, |min| min - min.abs() - 1.0),
        (Rule::WorseThanRest { .. }, false) => 1.0,
        (Rule::WorseThanRest { margin, higher_is_better: false }, true) => 2.0 * (1.0 + margin),
        (Rule::WorseThanRest { margin, higher_is_better: true }, true) => (1.0 - margin) / 2.0,
    }
}
