//! `rehearse`: a definition on a simulated fleet. Of the real world it only reads the times of earlier runs.

use chrono::SubsecRound;
use rollbook_simulator::{RehearsalOptions, Timings, rehearse};
use rollbook_workflows::definition::Definition;

use super::{Invocation, definitions::proposal};
use crate::{cli::Rehearse, limits::TIMED_RUNS, prelude::*, terminal};

impl Invocation {
    pub(super) async fn rehearse(&self, Rehearse { file, members, seed }: Rehearse) -> Result<(), Error> {
        let definition = proposal(file, Members::default()).read()?.submission.definition;
        let timings = self.timings(&definition).await?;
        let now = Utc::now().trunc_subsecs(0);
        let found =
            rehearse(&definition, &RehearsalOptions { seed, members: members as usize, timings, now });
        self.printer.print(&found, || terminal::rehearsal::render(&found))
    }

    async fn timings(&self, definition: &Definition) -> Result<Timings, Error> {
        let timings = RefCell::new(Timings::default());
        let client = self.client().await?;
        let (name, kind) = (Some(definition.name.clone()), Some(definition.kind().to_owned()));
        let learn = |lines: Vec<Line>| {
            lines.iter().for_each(|line| timings.borrow_mut().learn(line));
            Ok(())
        };
        let query = RunQuery { name, kind, limit: Some(TIMED_RUNS), ..RunQuery::default() };
        for run in client.runs(&query).await?.runs {
            if let Err(error) =
                client.read_history(&run.id.0, HistoryQuery::default(), false, true, &learn).await
            {
                tracing::warn!("{error}");
            }
        }
        Ok(timings.take())
    }
}
