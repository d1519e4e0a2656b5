//! What a new run must not share with the runs that the store has: their work, or their name.

use std::{path::Path, time::Duration};

use rollbook_engine::runtime;
use rollbook_providers::has_ended;
use rollbook_storage::{Query, RunId, RunInfo, Until};
use rollbook_workflows::{
    definition::Body,
    load::Naming,
    run::{Purpose, Run, State, Submission},
};

use super::Book;
use crate::error::Error;

/// How many of a name's latest runs are searched for one of a kind.
const RUNS_SEARCHED: usize = 20;

/// How long the later of two equal runs, which were submitted at the same moment, has to give way.
const GIVING_WAY: Duration = Duration::from_secs(5);

fn twice(twin: &RunInfo) -> Error {
    let (id, summary) = (&twin.id, runtime::summary::<Run>(twin));
    let state = summary.map_or(State::Running, |summary| summary.state.given(twin.driver.is_some()));
    let fix = match twin.driver {
        Some(_) if matches!(state, State::Running | State::Pending) => {
            format!("`rollbook wait {id}` follows it")
        }
        _ => format!("`rollbook resume {id}` carries it on"),
    };
    Error::Conflict(format!(
        "run {id} has this definition and is {state}, so a new run would change its members twice.\n\
         {fix}; --supersede starts afresh"
    ))
}

impl Book {
    /// Whether a run was submitted to do the same as this.
    pub(super) async fn has_work_of(&self, run: &RunId, submission: &Submission) -> Result<bool, Error> {
        let reader = self.read(run).await?;
        let work = |it: &Submission| (it.selection.clone(), it.purpose == Purpose::Destroy);
        let stored = reader.core().state().submission();
        Ok(stored.definition == submission.definition && work(stored) == work(submission))
    }

    /// The other unfinished runs that take the same members through the same steps.
    async fn twins(&self, own: &RunId, submission: &Submission) -> Result<Vec<RunInfo>, Error> {
        let mut twins = Vec::new();
        if submission.definition.updates_in_place() && !submission.supersede {
            let query = Query {
                name: Some(submission.definition.name.clone()),
                unfinished: true,
                ..Query::default()
            };
            for info in self.store.list(query).await? {
                if info.id != *own && !has_ended(&info) && self.has_work_of(&info.id, submission).await? {
                    twins.push(info);
                }
            }
        }
        Ok(twins)
    }

    pub(super) async fn refuse_twin(&self, submission: &Submission) -> Result<(), Error> {
        let id = RunId(submission.id.clone());
        match self.twins(&id, submission).await?.first() {
            // A run that exists under its id is only reported.
            Some(twin) if self.store.info(&id).await.is_err() => Err(twice(twin)),
            _ => Ok(()),
        }
    }

    /// Looks again once the run is stored, since two that are submitted at once both pass the first look.
    pub(super) async fn refuse_racing_twin(&self, own: &RunId, submission: &Submission) -> Result<(), Error> {
        for mut twin in self.twins(own, submission).await? {
            // The later one gives way, unless it looked before this one was there.
            if twin.number > self.store.info(own).await?.number {
                let ending = async {
                    while !has_ended(&twin) {
                        let (run, driven) = (twin.id.clone(), twin.driver.is_some());
                        self.store.wait(Until::RunMoves { run, head: twin.head, driven }).await?;
                        twin = self.store.info(&twin.id).await?;
                    }
                    Ok::<_, Error>(())
                };
                tokio::time::timeout(GIVING_WAY, ending).await.unwrap_or(Ok(()))?;
            }
            if runtime::summary::<Run>(&twin)?.state != State::Cancelled {
                return Err(twice(&twin));
            }
        }
        Ok(())
    }

    /// Refuses a run that would take over the record or the looping run of a namesake in another folder.
    pub(super) async fn refuse_namesake(&self, submission: &Submission, naming: Naming) -> Result<(), Error> {
        let Submission { definition, folder, .. } = submission;
        let (name, kind) = (&definition.name, definition.kind());
        if !definition.body.owns() && !definition.body.loops() {
            return Ok(());
        }
        let looping = self.looping(name, Some(kind)).await?;
        // A name that was chosen may be used from any checkout, unless a run relies on the folder that it has.
        let relies_on_folder = match definition.body {
            Body::Sync(_) => true,
            Body::Schedule(_) => false,
            _ => looping.is_some(),
        };
        if naming == Naming::Given && !relies_on_folder {
            return Ok(());
        }
        let latest = Query { name: Some(name.clone()), limit: Some(RUNS_SEARCHED), ..Query::default() };
        let is_of_kind = |info: &RunInfo| runtime::summary::<Run>(info).is_ok_and(|it| it.kind == kind);
        let Some(info) = looping.or(self.store.list(latest).await?.into_iter().find(is_of_kind)) else {
            return Ok(());
        };
        let reader = self.read(&info.id).await?;
        let (id, earlier) = (&info.id, reader.core().state().latest());
        let is_destroyed =
            earlier.purpose.destroys() && runtime::summary::<Run>(&info)?.state == State::Succeeded;
        let leaves_nothing = has_ended(&info) && (is_destroyed || !earlier.definition.body.owns());
        let is_same_run = id.0 == submission.id && !definition.body.loops();
        if leaves_nothing || is_same_run || earlier.folder == *folder || !Path::new(&earlier.folder).is_dir()
        {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "run {id} has the name `{name}` too, and its folder is {}, not {folder}.\n\
             If this is another environment, give the definition a `name:` of its own.\n\
             If it is the same one, move the run here first: rollbook resume {id} --detach --dir {}",
            earlier.folder,
            shlex::try_quote(folder).unwrap_or(folder.into()),
        )))
    }
}
