//! Gates and surveys: many polls, one outcome.

use std::{collections::BTreeMap, time::Duration};

use chrono::Utc;
use futures_util::{StreamExt, stream};
use rollbook_engine::Period;
use rollbook_workflows::{
    definition::Pass,
    effect::{Outcome, Output, Polling, Request, Survey},
    limits::PARALLEL_CHECKS,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::report::{End, Report};

/// Polls until the gate passes or its deadline does. `read` must heed `stop`.
pub async fn gate<'a, F: Future<Output = Report>>(
    polling: &'a Polling,
    read: impl Fn(&'a Request) -> F,
    stop: &CancellationToken,
) -> Outcome {
    let left = Period::between(Utc::now(), polling.deadline);
    let overdue = left == Period::default();
    let mut tally = Tally::default();
    let polls = async {
        loop {
            let Report { end, output, .. } = read(&polling.poll).await;
            let mut pause = Duration::from(polling.interval);
            match judge(end, &output, polling.unlike.as_deref()) {
                Verdict::Stopped => return Some(Outcome::Stopped(output)),
                Verdict::Bad(error, code) => {
                    tally = Tally { good: None, bad: Some((error, code, output)) };
                    if overdue {
                        return None;
                    }
                }
                Verdict::Good => {
                    let (count, since) = tally.good.get_or_insert((0, Instant::now()));
                    *count = count.saturating_add(1);
                    match polling.pass {
                        Pass::Count(wanted) if *count < wanted => {}
                        Pass::Duration(wanted) if since.elapsed() < Duration::from(wanted) => {
                            pause = pause.min(Duration::from(wanted).saturating_sub(since.elapsed()));
                        }
                        _ => return Some(Outcome::Done(output)),
                    }
                }
            }
            if stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return Some(Outcome::Stopped(Output::default()));
            }
        }
    };
    let outcome = if overdue { polls.await } else { timeout(left.into(), polls).await.ok().flatten() };
    outcome.unwrap_or_else(|| tally.failure(polling.pass))
}

#[derive(Default)]
struct Tally {
    /// How many good polls there have been in a row, and since when.
    good: Option<(u32, Instant)>,
    /// The cause, status and output of the last bad poll.
    bad: Option<(String, Option<i32>, Output)>,
}

impl Tally {
    fn failure(self, pass: Pass) -> Outcome {
        let short = self.good.map(|(count, since)| match pass {
            Pass::Count(wanted) => format!("only {count} of {wanted} polls in a row were good"),
            Pass::Duration(wanted) => {
                let lasted = Period::millis(since.elapsed().as_millis().try_into().unwrap_or(u64::MAX));
                format!("polls were good for only {} of {wanted}", lasted.rounded())
            }
        });
        let (bad, code, output) =
            self.bad.map(|(e, code, output)| (Some(e), code, output)).unwrap_or_default();
        let cause = match (short, bad) {
            (Some(short), Some(bad)) => format!("{short}; the last bad poll: {bad}"),
            (Some(cause), None) | (None, Some(cause)) => cause,
            (None, None) => "no poll was answered".into(),
        };
        Outcome::Failed { error: format!("the check did not pass in time: {cause}"), code, output }
    }
}

/// Reads every member's health, and again for as long as the survey waits for a recovery.
pub async fn survey<'a, F: Future<Output = Report>>(
    survey: &'a Survey,
    read: impl Fn(&'a Request) -> F,
    stop: &CancellationToken,
) -> Outcome {
    loop {
        let mut reports = stream::iter(0..survey.polls.len())
            .map(|index| {
                let (id, poll) = &survey.polls[index];
                let report = poll.as_ref().map(&read);
                async move {
                    match report {
                        Ok(report) => (id, report.await),
                        Err(error) => (id, End::failed(error).into()),
                    }
                }
            })
            .buffer_unordered(PARALLEL_CHECKS);
        let (mut bad, mut recovered) = (BTreeMap::new(), survey.polls.is_empty());
        while let Some((id, report)) = reports.next().await {
            match judge(report.end, &report.output, None) {
                Verdict::Good => recovered = true,
                Verdict::Bad(cause, _) => drop(bad.insert(id.clone(), cause)),
                Verdict::Stopped => return Outcome::Stopped(Output::default()),
            }
        }
        let Some(pause) = survey.until_recovery.filter(|_| !recovered) else { return Outcome::Surveyed(bad) };
        if stop.run_until_cancelled(sleep(pause.into())).await.is_none() {
            return Outcome::Stopped(Output::default());
        }
    }
}

enum Verdict {
    Good,
    Bad(String, Option<i32>),
    Stopped,
}

fn judge(end: End, output: &Output, unlike: Option<&str>) -> Verdict {
    let printed = output.stdout.trim();
    match (end, unlike) {
        (End::Done, Some(_)) if printed.is_empty() => Verdict::Bad("it printed nothing".into(), None),
        (End::Done, Some(old)) if printed == old.trim() => {
            Verdict::Bad("it still prints the same".into(), None)
        }
        (End::Done, _) => Verdict::Good,
        (End::Failed { error, code }, _) => Verdict::Bad(error, code),
        (End::Unknown { reason, .. }, _) => Verdict::Bad(reason, None),
        (End::NotStarted | End::Stopped, _) => Verdict::Stopped,
    }
}
