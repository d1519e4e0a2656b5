//! `rehearse`: a definition on a simulated fleet. Of the real world it only reads the times of earlier runs.

use std::cell::RefCell;

use chrono::{SubsecRound, Utc};
use rollbook_simulator::{Casting, Timings, rehearse};
use rollbook_workflows::{definition::Definition, run::Line};

use super::{Call, definitions::proposal};
use crate::{
    cli::{Members, Rehearse},
    error::Error,
    limits::TIMED_RUNS,
    operations::{HistoryQuery, RunQuery},
    terminal,
};

impl Call {
    pub(super) async fn rehearse(&self, Rehearse { file, members, seed }: Rehearse) -> Result<(), Error> {
        let definition = proposal(file, Members::default()).read()?.submission.definition;
        let timings = self.timings(&definition).await?;
        let found = rehearse(
            &definition,
            &Casting { seed, members: members as usize, timings, now: Utc::now().trunc_subsecs(0) },
        );
        self.printer.print(&found, || terminal::rehearsal::render(&found))
    }

    async fn timings(&self, definition: &Definition) -> Result<Timings, Error> {
        let timings = RefCell::new(Timings::default());
        let desk = self.desk().await?;
        let (name, kind) = (Some(definition.name.clone()), Some(definition.kind().to_owned()));
        let learn = |lines: Vec<Line>| {
            lines.iter().for_each(|line| timings.borrow_mut().learn(line));
            Ok(())
        };
        for run in
            desk.runs(&RunQuery { name, kind, limit: Some(TIMED_RUNS), ..RunQuery::default() }).await?.runs
        {
            if let Err(error) = desk.recount(&run.id.0, HistoryQuery::default(), false, true, &learn).await {
                tracing::warn!("{error}");
            }
        }
        Ok(timings.take())
    }
}
