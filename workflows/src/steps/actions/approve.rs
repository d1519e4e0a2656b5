//! `approve`: puts a question to a person.

use crate::prelude::*;

/// The question.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approve(pub Template);

pub fn load(written: &Text, step: &mut StepLoader) -> Result<Action, Problem> {
    step.refuse_retry("a person's answer is final")?;
    Ok(Action::Approve(Approve(step.place.stored().template(written)?)))
}

impl Perform for Approve {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits::wait("approve")
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        Ok(Start { question: Some(attempt.scope.render(&self.0)?), ..Start::expiring(attempt.deadline()) })
    }

    fn effect(&self, _: Attempt, _: Renderer) -> Option<EffectRequest> {
        None
    }

    /// An answer arrives as a signal, so only the deadline can end up here.
    fn conclude(&self, attempt: Attempt, _: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        Some(Conclusion::Event(attempt.failure("nobody approved it in time", &Output::default())))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}
