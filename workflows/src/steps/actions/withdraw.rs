//! `withdraw`: takes the member out of a sync's target, as a hold. The step runs a child of the withdrawal kind.

use crate::{load::value::flat_name, prelude::*};

pub fn load(written: &Text, step: &mut StepLoader) -> Result<Action, Problem> {
    let options = step.written;
    let own = "a `withdraw` is a hold that releases itself";
    refuse("release", options.release.as_ref().map(|release| release.span), own)?;
    refuse("undo", options.undo.as_ref().map(|undo| undo.span), own)?;
    refuse("env", options.env.as_ref().map(|env| env.span), "this step runs no command")?;
    let by_sync = "the sync makes the calls, by its own rules";
    step.refuse_retry(by_sync)?;
    refuse("on_unknown", options.on_unknown.as_ref().map(|written| written.span), by_sync)?;
    if step.place.fleet.is_none() {
        let problem = written.span.problem("there is no member here to withdraw");
        return Err(problem.suggest("move the step to a rolling update's `each`, or to a group's `drain`"));
    }
    let sync = step.place.fixed(written)?;
    flat_name(&sync)?;
    let Step { task, release, .. } = Step::withdraw(step.name, &sync, step.timeout);
    step.release = release;
    Ok(task.action)
}
