//! `sleep`: waits for a length of time.

use crate::prelude::*;

/// How long to wait.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sleep(pub Period);

pub fn load(written: &Text, step: &mut StepLoader) -> Result<Action, Problem> {
    let timeout = step.written.timeout.as_ref().map(|text| text.span);
    refuse("timeout", timeout, "a `sleep` takes as long as it says")?;
    step.refuse_retry("a `sleep` cannot fail")?;
    Ok(Action::Sleep(Sleep(step.place.used_as(ParamUse::Data).period(written)?)))
}

impl Perform for Sleep {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits { repeat: Repeat::WithHold, ..ActionTraits::wait("sleep") }
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        let until = attempt.scope.run.now + self.0;
        let timer = (Intent::Timer(until), attempt.scope.presence_of_wait());
        Ok(Start { opens: Some(timer), deadline: Some(until), ..Start::default() })
    }

    fn effect(&self, _: Attempt, _: Renderer) -> Option<EffectRequest> {
        None
    }

    fn conclude(&self, _: Attempt, _: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        Some(Conclusion::Event(JobEvent::Succeeded { output: Output::default() }))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}
