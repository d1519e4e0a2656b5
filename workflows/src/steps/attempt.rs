//! What a step's action is given for one attempt, and what all actions have in common: backoff and probes.

use super::job::JobStage;
use crate::{prelude::*, run::Rendered};

/// The present attempt of a job.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub job: &'a Job,
    pub task: &'a Task,
    pub scope: Scope<'a>,
}

impl Attempt<'_> {
    /// Gives the effect that the job has open, or says what its end means.
    pub fn consult(self, step: &Step, query: WorkQuery) -> Option<WorkReply> {
        let (job, action, env) = (self.job, self.task.action.performer(), &step.env);
        if let Some(check) = step.only_if.as_ref().filter(|_| job.stage == JobStage::Checking) {
            let read = |renderer: Renderer| {
                self.request(Renderer { env: Some(env), ..renderer }, |it| check.read(it))
            };
            return query.reply_with(self.scope, read, |ending| {
                let Ending::Outcome(outcome) = ending else { return None };
                let event = if *outcome == Outcome::NotStarted {
                    JobEvent::Missed {}
                } else {
                    check.verdict(self, outcome)
                };
                Some(Conclusion::Event(job.kind.event(event)))
            });
        }
        let probe = match (&job.stage, &self.task.on_unknown) {
            (JobStage::Probing { .. }, OnUnknown::Probe(probe)) => Some(probe),
            _ => None,
        };
        match query {
            WorkQuery::Lookup if probe.is_some() => None,
            WorkQuery::Lookup => action.recover(job).map(WorkReply::from),
            WorkQuery::Effect(at, context) => {
                let plain = Renderer::new(self.scope, at, context);
                let renderer = Renderer { env: Some(env), key: job.key, attempt: job.attempt, ..plain };
                Some(WorkReply::Effect(match probe {
                    Some(probe) => {
                        renderer.effect(|renderer| Ok(Work::Probe(renderer.request(probe, self.timeout())?)))
                    }
                    None => action.effect(self, renderer)?,
                }))
            }
            WorkQuery::Conclusion(ending) => {
                let conclusion = match (ending, probe) {
                    (Ending::Elapsed, _) if matches!(job.stage, JobStage::BackingOff { .. }) => {
                        Conclusion::Event(JobEvent::Due {})
                    }
                    (Ending::Outcome(Outcome::NotStarted), _) => Conclusion::Event(JobEvent::Missed {}),
                    (Ending::Outcome(outcome), Some(probe)) => Conclusion::Event(probed(probe, outcome)),
                    _ => action.conclude(self, ending)?,
                };
                Some(WorkReply::Conclusion(conclusion.map(|event| job.kind.event(event))))
            }
        }
    }

    /// The time that one request has.
    pub fn timeout(self) -> Period {
        self.task.timeout.unwrap_or(Period::seconds(u64::MAX))
    }

    /// When an attempt that starts now runs out of time.
    pub fn deadline(self) -> Option<Time> {
        self.task.timeout.map(|timeout| self.scope.run.now + timeout)
    }

    /// The time until the deadline that was recorded when the attempt started.
    pub fn time_left(self) -> Period {
        Period::between(self.scope.run.now, self.job.deadline.unwrap_or(Time::MAX_UTC))
    }

    /// True if an earlier process opened the attempt's effect.
    pub fn is_inherited(self) -> bool {
        self.job.since.seq < self.scope.run.attached.seq
    }

    /// The effect for some work. New work fails at once if this process lacks a secret or the run's folder.
    pub fn work(self, renderer: Renderer, work: impl FnOnce(Renderer) -> Rendered) -> Option<EffectRequest> {
        Some(self.request(renderer, work))
    }

    fn request(self, renderer: Renderer, work: impl FnOnce(Renderer) -> Rendered) -> EffectRequest {
        let is_new = !self.is_inherited() && matches!(self.job.stage, JobStage::Running | JobStage::Checking);
        renderer.effect(|renderer| match &renderer.context.lacking {
            Some(lacking) if is_new => Ok(Work::Settled(Outcome::failed(lacking))),
            _ => work(renderer),
        })
    }

    /// The event for a failure of this attempt, with the time of the next if the step's `retry` allows one.
    pub fn failure(self, error: &str, output: &Output) -> JobEvent {
        self.job.failure(Some(self.task), output.explain(error), output.clone(), self.scope.run.now)
    }

    /// Concludes an attempt that is a single effect, so that the effect's outcome is the step's outcome.
    pub fn conclude_plainly(self, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        let Ending::Outcome(outcome) = ending else { return None };
        Some(Conclusion::Event(match outcome {
            Outcome::Done(output) => JobEvent::Succeeded { output: output.clone() },
            Outcome::Failed { error, output, .. } => self.failure(error, output),
            Outcome::Unknown { reason, interrupted, output } => {
                JobEvent::Unknown { cause: reason.clone(), interrupted: *interrupted, output: output.clone() }
            }
            Outcome::Stopped(output) => JobEvent::Cancelled { cut_short: true, output: output.clone() },
            _ => return None,
        }))
    }
}

fn probed(probe: &Call, outcome: &Outcome) -> JobEvent {
    let not_done = probe.status_for_no();
    let (done, output) = match outcome {
        Outcome::Done(output) => (Some(true), output.clone()),
        Outcome::Failed { code, output, .. } => ((*code == Some(not_done)).then_some(false), output.clone()),
        _ => (None, Output::default()),
    };
    JobEvent::Probed { done, output }
}
