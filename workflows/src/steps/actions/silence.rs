//! `silence`: mutes alerts in Alertmanager, as a hold with a lease.
//!
//! The silence ends by itself one lease after it was last renewed (see `run/leases.rs`). Its comment is
//! the same for every attempt of the step, so setting it again finds the one that is there.

use crate::{
    effect::{SilenceOperation, SilenceRequest},
    guards::{AlertMatch, alert_match},
    prelude::*,
    steps::job::JobStage,
    syntax::forms::Named,
};

const LEASE: Period = Period::seconds(300);
const SHORTEST_LEASE: Period = Period::seconds(1);
const TIMEOUT: Period = Period::seconds(30);
const RETRY: Retry = Retry { attempts: 3, ..Retry::NEVER };

/// A silence that cannot be ended is tried this often in the time of one lease.
const TRIES_PER_LEASE: u32 = 12;
/// That many tries outlast the silence, even if a renewal that was under way has added a quarter of a lease.
const TRIES_UNTIL_LAPSED: u32 = TRIES_PER_LEASE * 5 / 4;

/// The alerts to silence, and for how long at a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub alerts: AlertMatch,
    pub lease: Period,
}

/// A silence in Alertmanager.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Silence", deny_unknown_fields)]
pub struct WrittenSilence {
    /// The server, such as `http://alertmanager:9093`.
    pub alertmanager: Text,
    /// The labels that an alert must have to be silenced, each with exactly this value.
    #[serde(rename = "match")]
    pub labels: Option<Spanned<Named<Text>>>,
    /// The headers.
    pub headers: Option<Named<Text>>,
    /// How long the silence lasts once rollbook no longer renews it. By default, 5m.
    pub lease: Option<Text>,
}

pub fn load(written: &Spanned<WrittenSilence>, step: &mut StepLoader) -> Result<Action, Problem> {
    let (place, own) = (step.place, "a `silence` is a hold that releases itself");
    refuse("release", step.written.release.as_ref().map(|release| release.span), own)?;
    refuse("undo", step.written.undo.as_ref().map(|undo| undo.span), own)?;
    let alerts = alert_match(place, &written.alertmanager, &written.headers, &written.labels)?;
    if alerts.labels.is_empty() {
        let problem = written.span.problem("this would silence every alert");
        return Err(problem.suggest("add `match`, as in `match: {host: \"{{ member.id }}\"}`"));
    }
    let lease = optional(&written.lease, |text| match place.period(text)? {
        lease if lease < SHORTEST_LEASE => {
            Err(text.span.problem("this is too short to renew").suggest("write `1s` or more"))
        }
        lease => Ok(lease),
    })?;
    let action = Action::Silence(Silence { alerts, lease: lease.unwrap_or(LEASE) }.into());
    step.release = Some(Task::idempotent(action.clone(), step.timeout.or(Some(TIMEOUT)), RETRY).into());
    step.retry = RETRY;
    Ok(action)
}

/// The comment of the silence that the step at this address sets. Later releases must find it by the same text.
pub fn silence_comment(run: &RunFacts, at: &Address) -> String {
    let names = at.0.iter().filter_map(|segment| match segment {
        Segment::Step(name) | Segment::Member(name) => Some(name.as_str()),
        Segment::Part(_) => None,
    });
    format!("rollbook run {}, {} ({})", run.id, Vec::from_iter(names).join("/"), run.uid)
}

impl Silence {
    /// What follows once a release has used up its usual attempts. Work that goes forward waits until the silence has
    /// ended or lapsed, or a guard could take the quiet for health.
    fn after_failed_release(&self, attempt: Attempt, error: String, output: Output) -> JobEvent {
        let Attempt { job, scope, .. } = attempt;
        if job.is_requested || !scope.is_going_forward {
            JobEvent::Skipped {
                cause: format!("{error}; the silence lapses by itself within {}", self.lease),
            }
        } else if job.failures + 1 < RETRY.attempts + TRIES_UNTIL_LAPSED {
            let pause = Period::millis(self.lease.as_millis() / u64::from(TRIES_PER_LEASE));
            JobEvent::Failed { error, output, retry_at: Some(scope.run.now + pause) }
        } else {
            JobEvent::Skipped { cause: format!("{error}; the silence has lapsed by now") }
        }
    }

    /// The request for the step at the renderer's address.
    pub(crate) fn request(
        &self,
        renderer: Renderer,
        operation: SilenceOperation,
        timeout: Option<Period>,
    ) -> Result<Request, String> {
        let Target::Http { url, headers, .. } = renderer.http(&self.alerts.server)? else {
            return Err("it has no URL".into());
        };
        let silence = SilenceRequest {
            url: url.trim_end_matches('/').to_owned(),
            headers,
            labels: self.alerts.render_labels(renderer.scope)?,
            comment: silence_comment(renderer.scope.run, renderer.at),
            lease: self.lease,
            operation,
        };
        renderer.request_to(Target::Silence(silence.into()), timeout.unwrap_or(TIMEOUT))
    }
}

impl Planner<'_> {
    /// Adds a blocker if the silence's Alertmanager does not answer. One whose URL is a member's is not asked.
    pub(crate) fn reach_alertmanager(&mut self, silence: &Silence, at: &Address, scope: Scope) {
        let outcome = (self.read)(Renderer::new(scope, at, self.context).effect(|renderer| {
            match renderer.http_below(&silence.alerts.server, "api/v2/status") {
                Ok(target) => renderer.request_to(target, TIMEOUT).map(Work::Read),
                Err(_) => Ok(Work::Settled(Outcome::NotStarted)),
            }
        }));
        if let Outcome::Failed { error, .. } = outcome {
            self.plan
                .blockers
                .push(format!("step {} cannot reach Alertmanager: {error}", at.step().unwrap_or_default()));
        }
    }
}

impl Perform for Silence {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits {
            is_read_only: false,
            has_lease: true,
            repeat: Repeat::AfterRestart,
            default_timeout: Some(TIMEOUT),
            never_unknown: Some("rollbook checks for the silence before it sets it again"),
            ..ActionTraits::read("silence")
        }
    }

    fn start(&self, _: Attempt) -> Result<Start, String> {
        Ok(Start::effect(Presence::Urgent))
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        // The wait for alerts extends the silence, which must not happen while it is left to lapse.
        let is_overdue = attempt.job.failures >= RETRY.attempts;
        let operation = match attempt.job.kind {
            JobKind::Release if attempt.job.is_requested || is_overdue => SilenceOperation::End,
            JobKind::Release => SilenceOperation::EndOnceResolved,
            JobKind::Do | JobKind::Redo | JobKind::Undo => SilenceOperation::Set,
        };
        attempt.work(renderer, |renderer| {
            self.request(renderer, operation, attempt.task.timeout).map(Work::Change)
        })
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        let is_hurried = attempt.job.kind == JobKind::Release && attempt.job.stage == JobStage::Stopping;
        let failure = match ending {
            Ending::Outcome(Outcome::Done(_)) => return attempt.conclude_plainly(ending),
            // The wait for alerts was cut short, and the silence is still to be ended.
            _ if is_hurried => return Some(Conclusion::Event(JobEvent::Requested {})),
            Ending::Outcome(Outcome::Failed { error, output, .. }) => attempt.failure(error, output),
            Ending::Outcome(Outcome::Unknown { reason, interrupted: false, output }) => {
                attempt.failure(reason, output)
            }
            _ => return attempt.conclude_plainly(ending),
        };
        // Once a member's work has begun, a page too many or too late is no reason to keep it out of service.
        Some(Conclusion::Event(match (attempt.job.kind, failure) {
            (JobKind::Redo, JobEvent::Failed { error, retry_at: None, .. }) => {
                JobEvent::Skipped { cause: format!("{error}; continuing without the silence") }
            }
            (JobKind::Release, JobEvent::Failed { error, output, retry_at: None }) => {
                self.after_failed_release(attempt, error, output)
            }
            (_, failure) => failure,
        }))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        Some(Channel::Request)
    }
}
