//! What all actions that are one request have in common.

use crate::prelude::*;

impl Call {
    /// The exit status or the HTTP status by which a check says no.
    pub(crate) fn status_for_no(&self) -> i32 {
        if matches!(self, Self::Http(_)) { 404 } else { 1 }
    }
    /// How a change that it makes is sent.
    pub(crate) fn channel(&self) -> Channel {
        if self.traits().is_command { Channel::Command } else { Channel::Request }
    }
}

impl Perform for Call {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits { has_output: true, ..self.own_traits() }
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        let presence = if self.is_read() { attempt.scope.presence_of_wait() } else { Presence::Urgent };
        Ok(Start::effect(presence))
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        attempt.work(renderer, |renderer| {
            let request = renderer.request(self, attempt.timeout())?;
            Ok(if self.is_read() { Work::Read(request) } else { Work::Change(request) })
        })
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        attempt.conclude_plainly(ending)
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        (!self.is_read()).then(|| self.channel())
    }
}
