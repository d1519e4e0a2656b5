//! `run`: runs a command on this host.

use crate::{prelude::*, steps::WrittenCall};

pub fn traits() -> ActionTraits<'static> {
    ActionTraits { is_local: true, ..ActionTraits::command("run") }
}

pub fn load(written: &Spanned<Several>, step: &mut StepLoader) -> Result<Action, Problem> {
    step.calls.call(step.place, WrittenCall::Run(written), None).map(Action::Call)
}
