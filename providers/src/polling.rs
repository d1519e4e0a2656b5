//! Gates and fleet health checks, which turn many polls into one outcome.

use futures_util::{StreamExt, stream};
use rollbook_engine::internal::PeriodExt;
use rollbook_workflows::{
    effect::{HealthPolls, Outcome, Polling, Request},
    limits::{PARALLEL_CHECKS, PARALLEL_HANDSHAKES, POLLS_TO_CONFIRM},
    steps::Pass,
};
use tokio::time::Instant;

use crate::prelude::*;

/// How often a gate notes that its process is running.
const TICK: Duration = Duration::from_millis(500);

/// A longer gap between two ticks means that the process was stopped or its host frozen.
const STALL: Duration = Duration::from_secs(2);

/// The pause before a bad poll is repeated, so that a moment's trouble does not spoil both.
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_millis(250);

/// Polls until the gate passes or its time is up. `read` must return when `stop` is cancelled.
///
/// `show` is told why the gate has not passed yet.
pub async fn gate<'a, F: Future<Output = Report>>(
    polling: &'a Polling,
    read: impl Fn(&'a Request) -> F,
    show: impl Fn(String),
    stop: &CancellationToken,
) -> Outcome {
    let overdue = polling.time_left == Period::default();
    let mut watch = Stopwatch::new(if overdue { Duration::MAX } else { polling.time_left.into() });
    let mut tally = Tally::default();
    while let Some(Report { end, output, .. }) = watch.during(read(&polling.poll)).await {
        let has_stalled = std::mem::take(&mut watch.has_stalled);
        let mut pause = Duration::from(polling.interval);
        match evaluate(end, &output, polling.unlike.as_deref()) {
            Verdict::Stopped => return Outcome::Stopped(output),
            // The member was not observed during the stall, so the count of consecutive good polls starts
            // again.
            _ if has_stalled => {
                tally.good = None;
                pause = Duration::ZERO;
            }
            Verdict::Bad(error, code) => {
                show(format!("not passing: {}", output.explain(&error)));
                tally = Tally { good: None, bad: Some((error, code, output)) };
                if overdue {
                    break;
                }
            }
            Verdict::Good => {
                let (count, since) = tally.good.get_or_insert((0, watch.elapsed));
                *count = count.saturating_add(1);
                let lasted = watch.elapsed - *since;
                match polling.pass {
                    Pass::Count(wanted) if *count < wanted => {}
                    Pass::Duration(wanted) if lasted < Duration::from(wanted) => {
                        pause = pause.min(Duration::from(wanted) - lasted)
                    }
                    _ => return Outcome::Done(output),
                }
                show("passing, but not yet for long enough".into());
            }
        }
        match watch.during(stop.run_until_cancelled(sleep(pause))).await {
            Some(Some(())) => {}
            Some(None) => return Outcome::Stopped(Output::default()),
            None => break,
        }
    }
    tally.failure(polling.pass, watch.elapsed)
}

/// Counts only the time in which this process was running, and so could poll.
struct Stopwatch {
    limit: Duration,
    elapsed: Duration,
    last_tick: Instant,
    has_stalled: bool,
}

impl Stopwatch {
    fn new(limit: Duration) -> Self {
        Self { limit, elapsed: Duration::ZERO, last_tick: Instant::now(), has_stalled: false }
    }

    /// Returns the result of `work`, or `None` if the limit is reached first.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        while self.elapsed < self.limit {
            let result = timeout(TICK.min(self.limit - self.elapsed), &mut work).await;
            let gap = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed();
            if gap > STALL {
                self.has_stalled = true;
            } else {
                self.elapsed += gap;
            }
            if let Ok(result) = result {
                return Some(result);
            }
        }
        None
    }
}

#[derive(Default)]
struct Tally {
    /// The number of consecutive good polls, and the stopwatch time of the first.
    good: Option<(u32, Duration)>,
    /// The cause, status and output of the last bad poll.
    bad: Option<(String, Option<i32>, Output)>,
}

impl Tally {
    fn failure(self, pass: Pass, elapsed: Duration) -> Outcome {
        let short = self.good.map(|(count, since)| match pass {
            Pass::Count(wanted) => format!("only {count} of {wanted} polls in a row were good"),
            Pass::Duration(wanted) => {
                let lasted = Period::millis((elapsed - since).as_millis().try_into().unwrap_or(u64::MAX));
                format!("polls were good for only {} of {wanted}", lasted.rounded())
            }
        });
        let (bad, code, output) =
            self.bad.map(|(e, code, output)| (Some(e), code, output)).unwrap_or_default();
        let cause = match (short, bad) {
            (Some(short), Some(bad)) => format!("{short}; the last bad poll: {bad}"),
            (Some(cause), None) | (None, Some(cause)) => cause,
            (None, None) => "no poll was answered, so the host or the command may be hanging".into(),
        };
        Outcome::Failed { error: format!("the check did not pass in time: {cause}"), code, output }
    }
}

/// Checks every member's health. With `until_recovery`, repeats that until at least one member is healthy.
pub async fn health_check<'a, F: Future<Output = Report>>(
    health: &'a HealthPolls,
    read: impl Fn(&'a Request) -> F,
    stop: &CancellationToken,
) -> Outcome {
    let checking = async {
        loop {
            let bad = check_once(health, &read).await?;
            match health.until_recovery {
                Some(pause) if !bad.is_empty() && bad.len() == health.polls.len() => {
                    stop.run_until_cancelled(sleep(pause.into())).await?
                }
                _ => return Some(bad),
            }
        }
    };
    checking.await.map_or(Outcome::Stopped(Output::default()), Outcome::HealthChecked)
}

/// Returns the members that are down, each with the cause, or `None` if the check was stopped.
///
/// Those that were down before are polled first. Their polls may take until their timeout, and the results of the
/// others should be fresh at the end.
async fn check_once<'a, F: Future<Output = Report>>(
    health: &'a HealthPolls,
    read: &impl Fn(&'a Request) -> F,
) -> Option<BTreeMap<String, String>> {
    let (known, others) =
        (0..health.polls.len()).partition(|&index| health.known_down.contains(&health.polls[index].0));
    let tries = if health.doubts_known_down { POLLS_TO_CONFIRM } else { 1 };
    let known = poll_repeatedly(health, known, tries, read).await?;
    let bad = poll_repeatedly(health, others, POLLS_TO_CONFIRM, read).await?;
    Some(known.into_iter().chain(bad).map(|(index, cause)| (health.polls[index].0.clone(), cause)).collect())
}

/// Returns the polls at these positions that were bad in each of so many tries, with their last causes.
async fn poll_repeatedly<'a, F: Future<Output = Report>>(
    health: &'a HealthPolls,
    positions: Vec<usize>,
    tries: usize,
    read: &impl Fn(&'a Request) -> F,
) -> Option<BTreeMap<usize, String>> {
    let mut bad = poll_all(health, positions, PARALLEL_CHECKS, read).await?;
    for _ in 1..tries {
        if !bad.is_empty() {
            sleep(PAUSE_BEFORE_REPEAT).await;
            bad = poll_all(health, bad.into_keys().collect(), PARALLEL_HANDSHAKES, read).await?;
        }
    }
    Some(bad)
}

/// Makes the polls at these positions, and returns the bad ones with their causes.
async fn poll_all<'a, F: Future<Output = Report>>(
    health: &'a HealthPolls,
    positions: Vec<usize>,
    parallel: usize,
    read: &impl Fn(&'a Request) -> F,
) -> Option<BTreeMap<usize, String>> {
    let poll = |index: usize| {
        let report = health.polls[index].1.as_ref().map(read);
        async move {
            match report {
                Ok(report) => (index, report.await),
                Err(error) => (index, End::failed(error).into()),
            }
        }
    };
    let (mut reports, mut bad) =
        (stream::iter(positions).map(poll).buffer_unordered(parallel), BTreeMap::new());
    while let Some((index, report)) = reports.next().await {
        match evaluate(report.end, &report.output, None) {
            Verdict::Good => {}
            Verdict::Bad(cause, _) => _ = bad.insert(index, report.output.explain(&cause)),
            Verdict::Stopped => return None,
        }
    }
    Some(bad)
}

enum Verdict {
    Good,
    Bad(String, Option<i32>),
    Stopped,
}

fn evaluate(end: End, output: &Output, unlike: Option<&str>) -> Verdict {
    let printed = output.stdout.trim();
    match (end, unlike) {
        (End::Done, Some(_)) if printed.is_empty() => Verdict::Bad("it printed nothing".into(), None),
        (End::Done, Some(old)) if printed == old.trim() => {
            Verdict::Bad("its output has not changed yet".into(), None)
        }
        (End::Done, _) => Verdict::Good,
        (End::Failed { error, code }, _) => Verdict::Bad(error, code),
        (End::Unknown { reason, .. } | End::Disconnected { cause: reason, .. }, _) => {
            Verdict::Bad(reason, None)
        }
        (End::NotStarted | End::Stopped, _) => Verdict::Stopped,
    }
}
