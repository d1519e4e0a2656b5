//! What guards add to a run's report.

use super::{Guard, GuardEvent, GuardVerdict, Guards, machine::GuardState};
use crate::prelude::*;

/// One guard that has been polled.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Guard")]
pub struct GuardStatus {
    /// Its name.
    pub name: String,
    /// The `use` step whose definition it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// What its last poll said.
    pub verdict: GuardVerdict,
    /// The worst value of the last poll that was recorded. A good poll after a good one only is if it is clearly worse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// The lowest good value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The highest good value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// Whether its values are a wave's change relative to the rest's, where 0.2 is 20% higher.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_relative: bool,
    /// Since when it has had that verdict.
    pub since: Time,
    /// What that poll found, and whether the guard has tripped, is waived or cannot compare this wave.
    pub note: String,
}

impl Guards {
    /// `uncompared` says why the wave cannot be compared with the rest, if it cannot.
    pub fn report(&self, guards: &[Guard], uncompared: Option<String>, report: &mut Report) {
        for (state, guard) in self.0.iter().zip(guards) {
            let first = report.questions.len();
            state.report_wait(guard, report);
            report.questions[first..].iter_mut().for_each(|it| it.wait.guard = Some(guard.name.clone()));
            let Some(reading) = state.reading.as_ref().filter(|_| report.at.member().is_none()) else {
                continue;
            };
            let remarks = [
                state.trip.is_some().then(|| "it has stopped the run".to_owned()),
                state
                    .waived
                    .contains(&reading.verdict)
                    .then(|| "it is waived until it is next good".to_owned()),
                (state.trip.is_none() && state.bad_polls > 0).then(|| {
                    format!("bad polls so far: {} of the {} that trip it", state.bad_polls, guard.failures)
                }),
                uncompared.clone().filter(|_| guard.compares()),
            ];
            let note = remarks
                .into_iter()
                .flatten()
                .fold(reading.finding.cause.clone(), |note, it| format!("{note}; {it}"));
            let (verdict, value, since) = (reading.verdict, reading.finding.value, reading.since.time);
            let (min, max) = guard.bounds();
            report.guards.push(GuardStatus {
                min,
                max,
                is_relative: guard.compares(),
                name: guard.name.clone(),
                rollout: report.at.step(),
                verdict,
                value,
                since,
                note,
            });
        }
    }
}

impl GuardState {
    fn report_wait(&self, def: &Guard, report: &mut Report) {
        let Some(reading) = self.reading.as_ref().filter(|_| !report.is_muted) else { return };
        let (guard, verdict, found) = (|| def.name.clone(), reading.verdict, &reading.finding.cause);
        let record = |event: GuardEvent| Decision::record(event).under(def.part());
        let waive = |since| record(GuardEvent::Waived { guard: guard(), wait: wait_id(since), verdict });
        let retry = (Verb::Retry, record(GuardEvent::Retried { guard: guard() }));
        let rollback = report.run_commands(&["rollback"]);
        if let Some(trip) = &self.trip {
            if let Some(question) =
                report.ask(trip.since, trip.cause.clone(), [retry, (Verb::Skip, waive(trip.since))])
            {
                question.is_failure = true;
                question.wait.alternatives.extend(rollback);
            }
            return;
        }
        let state = match verdict {
            GuardVerdict::NoData => format!("guard {} has no data: {found}", def.name),
            _ => format!("guard {} is bad: {found}", def.name),
        };
        if let Some(since) = self.asks_since() {
            let cause = format!("{state}; an operator rejected continuing without it");
            let reject =
                (Verb::Reject, record(GuardEvent::Rejected { guard: guard(), wait: wait_id(since), cause }));
            let approve = (Verb::Approve, waive(since));
            match verdict {
                GuardVerdict::NoData => {
                    let reason = format!(
                        "{state}. Retry to wait for longer, or approve to continue \
                         without this guard until it has data"
                    );
                    report.ask(since, reason, [retry, approve, reject])
                }
                _ => {
                    let reason = format!(
                        "{state}. The run has not begun its changes. If it is meant to fix this, approve \
                         to continue without this guard until it is good"
                    );
                    report.ask(since, reason, [approve, reject])
                }
            };
        } else if self.objection().is_some() {
            let reason = format!("{state}; nothing new starts until it is good");
            report.add_wait(reading.since, reason, report.run_commands(&["wait", "cancel"]));
        }
    }
}
