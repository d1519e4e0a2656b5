//! `silence`: mutes alerts in Alertmanager, as a hold with a lease.
//!
//! The silence ends by itself one lease after it was last renewed (see `run/leases.rs`). Its comment has a key that is
//! the same for every attempt of the step, so setting it again finds the one that is there.

use crate::{
    effect::{SilenceOperation, SilenceRequest},
    guards::{AlertMatch, alert_match},
    prelude::*,
    syntax::forms::Named,
};

const LEASE: Period = Period::seconds(300);
const SHORTEST_LEASE: Period = Period::seconds(1);
const TIMEOUT: Period = Period::seconds(30);
const RELEASE_RETRY: Retry = Retry { attempts: 3, ..Retry::NEVER };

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
    step.release =
        Some(Task::idempotent(action.clone(), step.timeout.or(Some(TIMEOUT)), RELEASE_RETRY).into());
    Ok(action)
}

impl Silence {
    /// The request for the step at the renderer's address.
    pub(crate) fn request(
        &self,
        renderer: Renderer,
        operation: SilenceOperation,
        timeout: Option<Period>,
    ) -> Result<Request, String> {
        let (run, at) = (renderer.scope.run, renderer.at);
        let names = at.0.iter().filter_map(|segment| match segment {
            Segment::Step(name) | Segment::Member(name) => Some(name.as_str()),
            Segment::Part(_) => None,
        });
        let place = Vec::from_iter(names).join("/");
        let Target::Http { url, headers, .. } = renderer.http(&self.alerts.server)? else {
            return Err("it has no URL".into());
        };
        let silence = SilenceRequest {
            url: url.trim_end_matches('/').to_owned(),
            headers,
            labels: self.alerts.render_labels(renderer.scope)?,
            comment: format!("rollbook run {}, {place} ({})", run.id, run.uid),
            lease: self.lease,
            operation,
        };
        renderer.request_to(Target::Silence(silence.into()), timeout.unwrap_or(TIMEOUT))
    }
}

impl Perform for Silence {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits {
            is_read_only: false,
            has_lease: true,
            repeat: Repeat::AfterRestart,
            default_timeout: Some(TIMEOUT),
            never_unknown: Some("a silence is looked for before it is set again"),
            ..ActionTraits::read("silence")
        }
    }

    fn start(&self, _: Attempt) -> Result<Start, String> {
        Ok(Start::effect(Presence::Urgent))
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        let operation = match attempt.job.kind {
            JobKind::Release if attempt.job.is_requested => SilenceOperation::End,
            JobKind::Release => SilenceOperation::EndOnceResolved,
            JobKind::Do | JobKind::Redo | JobKind::Undo => SilenceOperation::Set,
        };
        attempt.work(renderer, |renderer| {
            self.request(renderer, operation, attempt.task.timeout).map(Work::Change)
        })
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        attempt.conclude_plainly(ending)
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        Some(Channel::Request)
    }
}
