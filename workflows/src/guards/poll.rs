//! The request for one poll of a guard, and the verdict on its outcome.

use super::{
    Guard, GuardSource, Metric, Subject, comparison,
    judge::{self, Judgement},
};
use crate::{prelude::*, steps::Http};

/// How many values of each series a range query asks for.
const POINTS: u32 = 60;

/// The targets that have stopped answering of late. A query such as `rate(x[5m])` goes on giving their last values.
const DEAD_TARGETS: &str = "up == 0 and max_over_time(up[15m]) == 1";

/// The two periods that a comparison reads, each as its start and its end by the system clock.
#[derive(Clone, Copy)]
pub struct ComparedPeriods {
    pub before: (Time, Time),
    pub during: (Time, Time),
}

impl Guard {
    /// One poll, or with `periods` the queries for a comparison.
    pub(super) fn poll(&self, renderer: Renderer, periods: Option<ComparedPeriods>) -> EffectRequest {
        let fetch = |renderer: Renderer, server: &Http, path: &str| {
            renderer.request_to(renderer.http_below(server, path)?, self.poll_timeout).map(Work::Fetch)
        };
        let ask = |metric: &Metric, query: &Template, range: Option<(Time, Time)>| {
            renderer.effect(|renderer| {
                fetch(renderer, &metric.server, &query_path(&renderer.text(query)?, range))
            })
        };
        let query = |metric: &Metric, range| ask(metric, &metric.query, range);
        match (&self.source, periods) {
            (GuardSource::Call(call), _) => {
                renderer.effect(|renderer| renderer.request(call, self.poll_timeout).map(Work::Probe))
            }
            (GuardSource::Alertmanager(alerts), _) => renderer.effect(|renderer| {
                fetch(renderer, &alerts.server, "api/v2/alerts?silenced=false&inhibited=false")
            }),
            (GuardSource::Prometheus(metric), None) if metric.member_label.is_none() => query(metric, None),
            (GuardSource::Prometheus(metric), None) => EffectRequest::Many(vec![
                query(metric, None),
                ask(metric, &Template::new(DEAD_TARGETS), None),
            ]),
            (GuardSource::Prometheus(metric), Some(ComparedPeriods { before, during })) => {
                EffectRequest::Many(vec![query(metric, Some(before)), query(metric, Some(during))])
            }
        }
    }

    /// What the outcome of [`Self::poll`] says about these members.
    pub(super) fn judge<'a>(
        &self,
        scope: Scope,
        is_comparison: bool,
        subjects: &dyn Fn() -> Vec<Subject<'a>>,
        outcome: &Outcome,
    ) -> Judgement {
        let judged = match (&self.source, outcome) {
            (GuardSource::Call(call), _) => Ok(judge::call(call, outcome)),
            (GuardSource::Alertmanager(alerts), _) => {
                alerts.render_labels(scope).and_then(|labels| judge::alerts(&labels, outcome))
            }
            (GuardSource::Prometheus(metric), _) if is_comparison => {
                comparison::judge(metric, &subjects(), outcome)
            }
            (GuardSource::Prometheus(metric), _) => {
                judge::metric(metric, &subjects(), scope.run.now, outcome)
            }
        };
        let mut judgement = judged.unwrap_or_else(Judgement::no_data);
        judgement.finding.guard.clone_from(&self.name);
        judgement
    }
}

fn query_path(query: &str, range: Option<(Time, Time)>) -> String {
    let query = String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()));
    let Some((start, end)) = range else { return format!("api/v1/query?query={query}") };
    let [start, end] = [start, end].map(|time| time.timestamp_millis() as f64 / 1000.0);
    let step = ((end - start) / f64::from(POINTS)).max(0.001);
    format!("api/v1/query_range?query={query}&start={start:.3}&end={end:.3}&step={step:.3}")
}
