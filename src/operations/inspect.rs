//! Reading runs.

use chrono::Utc;
use rollbook_engine::{
    Entry, Intent, Time,
    runtime::{self, Reader},
};
use rollbook_storage::{Query, RunId, RunInfo, Until};
use rollbook_workflows::{
    effect::Output,
    run::{Event, Line, Memo, RollbackPlan, Run, Status, Summary},
};
use serde::Serialize;

use super::Book;
use crate::error::Error;

const LATEST: usize = 50;

/// A run's line in `list`.
#[derive(Serialize)]
pub struct Listed {
    pub id: RunId,
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
}

/// A point in a run's history.
#[derive(Clone, Copy)]
pub enum At {
    Seq(u64),
    Time(Time),
}

/// What one attempt printed.
#[derive(Serialize)]
pub struct Logged {
    pub member: Option<String>,
    /// How it ended, or that it has not.
    pub message: String,
    pub time: Option<Time>,
    pub stdout: String,
    pub stderr: String,
}

impl Book {
    pub async fn unfinished(&self) -> Result<Vec<RunInfo>, Error> {
        Ok(self.store.list(Query { unfinished: true, ..Query::default() }).await?)
    }

    /// The runs, newest first. One that cannot be read is left out, with a warning.
    pub async fn list(&self, all: bool) -> Result<Vec<Listed>, Error> {
        let mut infos =
            self.store.list(Query { limit: (!all).then_some(LATEST), ..Query::default() }).await?;
        if let Some(oldest) = infos.last().filter(|_| !all) {
            infos.extend(
                self.store
                    .list(Query { unfinished: true, before: Some(oldest.number), ..Query::default() })
                    .await?,
            );
        }
        let listed = |info: RunInfo| {
            let mut summary =
                runtime::summary::<Run>(&info).inspect_err(|error| tracing::warn!("{error}")).ok()?;
            summary.state = summary.state.given(info.driver.is_some());
            Some(Listed { id: info.id, name: info.name, summary })
        };
        Ok(infos.into_iter().filter_map(listed).collect())
    }

    pub async fn status(&self, reader: &Reader<Run>) -> Result<Status, Error> {
        let driver = self.store.info(reader.run()).await?.driver;
        Ok(Run::status(reader.core(), driver.clone(), driver.is_some(), Utc::now()))
    }

    pub async fn status_at(&self, info: &RunInfo, at: At) -> Result<Status, Error> {
        let is_before = |entry: &Entry<Event>| match at {
            At::Seq(seq) => entry.seq <= seq,
            At::Time(time) => entry.time <= time,
        };
        let reader = Reader::<Run>::replay(self.store.clone(), &info.id, is_before).await?;
        let (core, run) = (reader.core(), &info.id);
        match at {
            At::Seq(seq) if seq != core.head() => {
                Err(Error::Usage(format!("run {run} has events 1 to {}", info.head)))
            }
            At::Time(time) if time < core.time() => {
                Err(Error::Usage(format!("run {run} was only created at {}", core.time())))
            }
            _ => Ok(Run::status(core, None, true, core.time())),
        }
    }

    /// Shows `visit` a run's history, a page at a time. With `follow`, that goes on until the run is finished.
    pub async fn history(
        &self,
        run: &RunId,
        follow: bool,
        mut visit: impl FnMut(&[Entry<Event>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut head = 0;
        loop {
            let page = runtime::entries::<Run>(&*self.store, run, head).await?;
            head += page.len() as u64;
            visit(&page)?;
            if !page.is_empty() {
                continue;
            }
            let info = self.store.info(run).await?;
            if !follow || info.finished && info.head == head {
                return Ok(());
            }
            self.store
                .wait(Until::RunMoves { run: run.clone(), head, driven: info.driver.is_some() })
                .await?;
        }
    }

    /// What each attempt of a step printed, with what one that still runs has printed so far.
    pub async fn logs(&self, run: &RunId, step: &str, member: Option<&str>) -> Result<Vec<Logged>, Error> {
        let is_meant = |at: &rollbook_engine::Address| {
            at.step().as_deref() == Some(step) && member.is_none_or(|member| at.member() == Some(member))
        };
        let reader = self.read(run).await?;
        let mut logs = Vec::new();
        self.history(run, false, |entries| {
            for entry in
                entries.iter().filter(|entry| entry.seq <= reader.core().head() && is_meant(&entry.at))
            {
                if let Some(Output { stdout, stderr }) = entry.event.output().cloned() {
                    let Line { member, message, time, .. } = Line::brief(entry);
                    logs.push(Logged { member, message, time: Some(time), stdout, stderr });
                }
            }
            Ok(())
        })
        .await?;
        for (at, open) in
            reader.core().open().iter().filter(|(at, open)| open.intent == Intent::Effect && is_meant(at))
        {
            let Output { stdout, stderr } =
                rollbook_providers::peek(&self.spool, &reader.core().ticket(open)).unwrap_or_default();
            logs.push(Logged {
                member: at.member().map(str::to_owned),
                message: "under way".into(),
                time: None,
                stdout,
                stderr,
            });
        }
        Ok(logs)
    }

    /// What a rollback would do. It is refused once a later run has changed one of the fleets.
    pub async fn rollback_plan(&self, reader: &Reader<Run>) -> Result<RollbackPlan, Error> {
        let plan = reader.core().state().rollback_plan();
        for fleet in &plan.fleets {
            let memo = Memo::read(runtime::memo(&*self.store, fleet).await?.as_deref());
            if let Some(reason) = memo.forbids_rollback(fleet, &reader.run().0) {
                return Err(Error::Usage(reason));
            }
        }
        Ok(plan)
    }
}
