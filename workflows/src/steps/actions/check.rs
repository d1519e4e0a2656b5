//! `check`: polls until a health gate passes.

use crate::{effect::Polling, prelude::*, steps::WrittenGate};

/// A health gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// One poll.
    pub poll: Call,
    /// When it has passed.
    pub pass: Pass,
    /// The pause between polls.
    pub interval: Period,
    /// The time that one poll has.
    pub poll_timeout: Period,
}

/// What a gate asks of its polls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// This many good ones in a row.
    Count(u32),
    /// Only good ones for this long.
    Duration(Period),
}

pub fn load(written: &Spanned<WrittenGate>, step: &mut StepLoader) -> Result<Action, Problem> {
    let after_update = written.after_update.as_ref().map(|text| text.span);
    refuse("after_update", after_update, "a `check` is only polled when its step runs")?;
    let (action, timeout) = step.calls.gate(step.place, written, step.timeout)?;
    step.timeout = Some(timeout);
    Ok(action)
}

impl Perform for Gate {
    fn traits(&self) -> ActionTraits<'_> {
        let never_unknown = Some("a `check` simply polls again");
        ActionTraits { repeat: Repeat::WithHold, never_unknown, ..ActionTraits::read("check") }
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        Ok(Start { deadline: attempt.deadline(), ..Start::effect(attempt.scope.presence_of_wait()) })
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        // A restart loses the good polls of the earlier process, so the time to repeat them is added to the deadline.
        let lost = match self.pass {
            _ if !attempt.is_inherited() || attempt.time_left() == Period::default() => Period::default(),
            Pass::Count(count) => self.interval.times(count.into()),
            Pass::Duration(duration) => duration,
        };
        let time_left = Period::millis(attempt.time_left().as_millis().saturating_add(lost.as_millis()));
        attempt.work(renderer, |renderer| {
            let poll = renderer.request(&self.poll, self.poll_timeout)?;
            let Self { pass, interval, .. } = *self;
            Ok(Work::Gate(Polling { poll, pass, interval, time_left, unlike: None }))
        })
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        attempt.conclude_plainly(ending)
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}
