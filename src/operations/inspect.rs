//! Reading runs.

use rollbook_engine::{Intent, internal::unread_signals, runtime};
use rollbook_providers::{host_name, peek};
use rollbook_workflows::{effect::Output, run::Wait};

use super::{RunPage, StepLog, missing_folder, page_size, watch::last_line};
use crate::{limits::DEFAULT_PAGE, prelude::*};

impl Service {
    /// A page of runs. One that cannot be read is left out, with a warning.
    pub async fn runs(&self, query: &RunQuery) -> Result<RunPage, Error> {
        let limit = page_size(query.limit)?;
        let unfinished = query.unfinished || query.state.is_some_and(|state| !state.is_final());
        let (mut runs, mut before, mut last) = (Vec::new(), query.before, None);
        let batch = limit.max(DEFAULT_PAGE) + 1;
        loop {
            let name = query.name.clone();
            let asked = Query { name, unfinished, before, limit: Some(batch), ..Query::default() };
            let infos = match &query.id {
                None => self.store.list(asked).await?,
                Some(id) => match self.store.info(&RunId(id.clone())).await {
                    Err(StoreError::NoRun(_) | StoreError::Pruned(_)) => Vec::new(),
                    info => Vec::from_iter(Some(info?).filter(|info| {
                        asked.name.as_ref().is_none_or(|name| *name == info.name)
                            && !(unfinished && info.finished)
                            && before.is_none_or(|before| info.number < before)
                    })),
                },
            };
            let is_last = infos.len() < batch;
            for info in infos {
                before = Some(info.number);
                let summary = runtime::summary::<Run>(&info).inspect_err(|error| tracing::warn!("{error}"));
                let Ok(mut summary) = summary else { continue };
                summary.state = summary.state.given(info.driver.is_some());
                if query.state.is_some_and(|state| state != summary.state)
                    || query.kind.as_ref().is_some_and(|kind| *kind != summary.kind)
                {
                    continue;
                }
                if runs.len() == limit {
                    return Ok(RunPage { runs, next: last });
                }
                last = before;
                runs.push(RunSummary { id: info.id, name: info.name, summary });
            }
            if is_last {
                return Ok(RunPage { runs, next: None });
            }
        }
    }

    pub async fn status(&self, run: &str, at: Option<At>) -> Result<Status, Error> {
        self.status_for(run, at, None).await
    }

    /// A run's status, with the steps of one member if that is given.
    pub async fn status_for(&self, run: &str, at: Option<At>, member: Option<&str>) -> Result<Status, Error> {
        let info = self.find(run).await?;
        let reader = match at {
            Some(at) => self.read_until(&info, at).await?,
            None => self.read(&info.id).await?,
        };
        let (core, is_driven) = (reader.core(), at.is_some() || info.driver.is_some());
        let member_steps = member.map(|member| core.state().steps_of(member, is_driven));
        let status = match at {
            Some(_) => Run::status(core, None, true, core.time()),
            None => self.status_of(reader).await?,
        };
        Ok(Status { member_steps, trimmed: info.trimmed, ..status })
    }

    pub async fn status_of(&self, reader: Reader<Run>) -> Result<Status, Error> {
        let RunInfo { driver, trimmed, .. } = self.store.info(reader.run()).await?;
        let unread = unread_signals::<Run>(&*self.store, reader.run()).await?;
        let unread =
            unread.iter().map(|(by, signal)| format!("{}, by {}", signal.command(), by.who)).collect();
        let run = reader.core().state();
        let mut status = Status {
            unread,
            trimmed,
            ..Run::status(reader.core(), driver.clone(), driver.is_some(), Utc::now())
        };
        let open = status.activity.iter_mut().zip(reader.core().open().iter());
        for (work, (_, open)) in open.filter(|(_, (_, open))| open.intent == Intent::Effect) {
            work.last_line = last_line(&self.spool, &reader.core().ticket(open));
        }
        if let Some(folder) = missing_folder(run).filter(|_| driver.is_none() && run.lacking().is_none()) {
            status.waits.insert(
                0,
                Wait {
                    id: format!("w{}", status.seq),
                    reason: format!(
                        "its folder {folder} is not on {}, so a server there does not run it",
                        host_name()
                    ),
                    fix: format!("rollbook resume {} --dir DIR", status.id),
                    alternatives: vec![format!("rollbook cancel {}", status.id)],
                    since: status.summary.updated,
                    ..Wait::default()
                },
            );
        }
        Ok(status)
    }

    async fn read_until(&self, info: &RunInfo, at: At) -> Result<Reader<Run>, Error> {
        let is_before = |entry: &Entry<Event>| match at {
            At::Seq(seq) => entry.seq <= seq,
            At::Time(time) => entry.time <= time,
        };
        let reader = Reader::<Run>::replay(self.store.clone(), &info.id, is_before).await?;
        let (core, run) = (reader.core(), &info.id);
        match at {
            At::Seq(seq) if seq != core.head() => {
                Err(Error::Usage(format!("run {run} has events {} to {}", info.trimmed + 1, info.head)))
            }
            At::Time(time) if time < core.time() && info.trimmed > 0 => {
                Err(Error::Usage(format!("the events of run {run} before {} were pruned", core.time())))
            }
            At::Time(time) if time < core.time() => {
                Err(Error::Usage(format!("run {run} was only created at {}", core.time())))
            }
            _ => Ok(reader),
        }
    }

    pub async fn graph(&self, run: &str) -> Result<Graph, Error> {
        let reader = self.read(&self.find(run).await?.id).await?;
        let run = reader.core().state();
        Ok(Graph { name: run.submission().definition.name.clone(), steps: run.outline() })
    }

    /// What each attempt of a step printed, with what one that still runs has printed so far.
    pub async fn logs(
        &self,
        run: &str,
        LogQuery { step, member, after }: &LogQuery,
    ) -> Result<Vec<StepLog>, Error> {
        let is_meant = |at: &rollbook_engine::Address| {
            at.step().is_some_and(|name| step.as_ref().is_none_or(|step| *step == name))
                && member.as_deref().is_none_or(|member| at.member() == Some(member))
        };
        let id = self.find(run).await?.id;
        let (reader, mut cursor) = (self.read(&id).await?, self.cursor(id.clone(), after.unwrap_or(0)));
        let (head, mut logs) = (reader.core().head(), Vec::new());
        let only_failures = step.is_none() && member.is_none() && after.is_none();
        while let entries @ [_, ..] = &cursor.next(false).await?[..] {
            for entry in entries.iter().filter(|entry| entry.seq <= head && is_meant(&entry.at)) {
                if let Some(Output { stdout, stderr }) = entry.event.output().cloned() {
                    let Line { member, step, message, time, weight, .. } = Line::brief(entry);
                    if weight == Weight::Trouble || !only_failures {
                        logs.push(StepLog {
                            step: step.unwrap_or_default(),
                            seq: Some(entry.seq),
                            member,
                            message,
                            failed: weight == Weight::Trouble,
                            time: Some(time),
                            stdout,
                            stderr,
                        });
                    }
                }
            }
        }
        let core = reader.core();
        for (at, open) in
            core.open().iter().filter(|(at, open)| open.intent == Intent::Effect && is_meant(at))
        {
            let Output { stdout, stderr } = peek(&self.spool, &core.ticket(open)).unwrap_or_default();
            let member = at.member().map(str::to_owned);
            logs.push(StepLog {
                step: at.step().unwrap_or_default(),
                seq: None,
                member,
                message: "under way".into(),
                failed: false,
                time: None,
                stdout,
                stderr,
            });
        }
        if let Some(step) = step.as_ref().filter(|_| logs.is_empty()) {
            let steps = core.state().outline();
            if !steps.iter().any(|known| known.name == *step) {
                let names: Vec<&str> = steps.iter().take(20).map(|known| known.name.as_str()).collect();
                let names = names.join(", ");
                return Err(Error::Missing(format!("run {id} has no step `{step}`; it has {names}")));
            }
        }
        Ok(logs)
    }
}
