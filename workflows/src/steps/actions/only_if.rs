//! `only_if`: a read that says whether work is needed. A step has it beside its action. For a rolling update it is
//! the action of the first step of each member's preparation, and the first step of its update may ask it again.

use crate::{
    members::UNFINISHED_FIELD,
    permits::{Change, ChangeState},
    prelude::*,
    steps::{AttemptPhase, node_name},
};

/// The name of the step that a rolling update's `only_if` becomes.
pub const ONLY_IF_STEP: &str = "only_if";

/// A call that succeeds if work is needed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OnlyIf(pub Call);

impl OnlyIf {
    pub(crate) fn read(&self, renderer: Renderer) -> Result<Work, String> {
        let timeout = Perform::traits(&self.0).default_timeout.unwrap_or_default();
        renderer.request(&self.0, timeout).map(Work::Read)
    }

    /// Exit status 1 and HTTP 404 mean that nothing is needed. Any other failure is one.
    pub(crate) fn verdict(&self, attempt: Attempt, outcome: &Outcome) -> JobEvent {
        match outcome {
            Outcome::Done(output) => JobEvent::Checked { is_needed: true, output: output.clone() },
            Outcome::Failed { code, output, .. } if *code == Some(self.0.status_for_no()) => {
                JobEvent::Checked { is_needed: false, output: output.clone() }
            }
            Outcome::Failed { error, output, .. } => {
                attempt.failure(&format!("`only_if` could not tell: {error}"), output)
            }
            other => attempt
                .failure(&format!("`only_if` could not tell: {}", other.error_message()), &Output::default()),
        }
    }
}

impl Perform for OnlyIf {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits::read(ONLY_IF_STEP)
    }

    fn start(&self, _: Attempt) -> Result<Start, String> {
        Ok(Start::effect(Presence::Urgent))
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        // A member that was upgraded and never rebooted, or never put back in service, would seem to need nothing.
        let is_unfinished =
            attempt.scope.member.is_some_and(|member| member.fields.contains_key(UNFINISHED_FIELD));
        let stdout = "an earlier run has left this member unfinished\n".to_owned();
        attempt.work(renderer, |renderer| match is_unfinished {
            true => Ok(Work::Settled(Outcome::Done(Output { stdout, ..Output::default() }))),
            false => self.read(renderer),
        })
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        let Ending::Outcome(outcome) = ending else { return None };
        Some(Conclusion::Event(match self.verdict(attempt, outcome) {
            JobEvent::Checked { is_needed: true, output } => JobEvent::Succeeded { output },
            other => other,
        }))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}

/// Asks a rolling update's `only_if` again as a member is taken, if another run has updated the member since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Recheck(pub OnlyIf);

/// When a rolling update's `only_if` began, and how the ledger knows its members.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FirstCheck {
    pub time: Time,
    pub ledger_scope: String,
    pub are_nodes: bool,
}

/// An attempt reads the member's last changes, and only then may run the check.
impl Perform for Recheck {
    fn traits(&self) -> ActionTraits<'_> {
        self.0.traits()
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        self.0.start(attempt)
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        if attempt.job.attempt_phase != AttemptPhase::Prepare {
            return self.0.effect(attempt, renderer);
        }
        let (first, member) = (attempt.scope.extension::<FirstCheck>()?, attempt.scope.member?);
        let id = if first.are_nodes { node_name(member) } else { member.id.clone() };
        Some(EffectRequest::Notes(Change::prefix(&first.ledger_scope, &id)))
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        let Ending::Outcome(Outcome::Notes(notes)) = ending else { return self.0.conclude(attempt, ending) };
        let first = attempt.scope.extension::<FirstCheck>()?;
        let last = notes
            .values()
            .filter_map(|text| serde_json::from_str::<Change>(text).ok())
            .max_by_key(|change| change.time);
        let is_updated = last.is_some_and(|change| {
            change.time > first.time && change.state == ChangeState::Ended(State::Succeeded)
        });
        Some(Conclusion::Event(match is_updated {
            true => JobEvent::Looked { witness: None },
            false => JobEvent::Succeeded { output: Output::default() },
        }))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}
