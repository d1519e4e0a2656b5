//! A workflow as users write it.

use super::Workflow;
use crate::{
    definition::OnFailure,
    guards::{GuardedMembers, WrittenGuards, guards},
    load::{assemble, value},
    prelude::*,
    steps::{AS_A_MAP, UncheckedSteps, WrittenSsh, WrittenSteps},
};

document! {
    "workflow", "Workflow",
    /// Steps that run as their dependencies finish.
    pub struct WrittenWorkflow {
        /// What follows a failure. By default the run pauses, and a child leaves it to its parent.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` and `reboot` reach a host.
        pub ssh: Option<Spanned<WrittenSsh>>,
        /// Runs every command over ssh through `sudo`: `true` for root, or a user.
        pub sudo: Option<Text>,
        /// A fleet to lock from its start to its end. Children with that fleet run under this lock. By default, none.
        pub fleet: Option<Text>,
        /// Checks of the whole service, by name, which stop the run if that gets worse.
        pub guards: Option<WrittenGuards>,
        /// How many steps may run at once. By default, 16.
        pub max_parallel: Option<Text>,
        /// The steps. A list runs in order, and a map is a graph joined by `needs`.
        pub steps: WrittenSteps,
    }
}

const MAX_PARALLEL: u32 = 16;

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let written: WrittenWorkflow = document.node.read()?;
    assemble(library, &header!(written), document, includer, |library, place, _| {
        let max_parallel = optional(&written.max_parallel, |it| place.positive(it))?.unwrap_or(MAX_PARALLEL);
        let steps = written.steps.node(&document.node);
        if steps.entries().is_none() {
            let span = written.max_parallel.as_ref().map(|text| text.span);
            refuse("max_parallel", span, "a list runs in order").map_err(|it| it.suggest(AS_A_MAP))?;
        }
        let steps = UncheckedSteps::load(library, place, steps, &[])?.finish(&mut Steps::default())?;
        let fleet = optional(&written.fleet, |text| value::name(&place.fixed(text)?, text.span))?;
        let guards =
            guards(place, &written.guards, GuardedMembers::Unknown("a workflow has no members"), false)?;
        Ok(Body::Workflow(Workflow { max_parallel: max_parallel as usize, steps, fleet, guards }.into()))
    })
}
