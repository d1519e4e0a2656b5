//! What a new run must not share with the runs that the store has: their work, or their name.

use std::{path::Path, time::Duration};

use rollbook_engine::runtime;
use rollbook_providers::has_ended;
use rollbook_storage::{Error as StoreError, Query, RunId, RunInfo, internal::Until};
use rollbook_workflows::{
    load::Naming,
    run::{Purpose, Run, State, Submission},
};

use super::{Book, Draft};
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

/// Refuses a submission if an earlier run with its name has another folder, and that still exists.
fn refuse_other_folder(id: &RunId, earlier: &Submission, submission: &Submission) -> Result<(), Error> {
    let (name, folder) = (&submission.definition.name, &submission.folder);
    if earlier.folder == *folder || !Path::new(&earlier.folder).is_dir() {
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

impl Book {
    /// Refuses what would be taken for another run. `submission` is the draft's own, or that of its schedule.
    pub(super) async fn admit(&self, draft: &Draft, submission: &Submission) -> Result<(), Error> {
        self.refuse_namesake(draft, submission).await?;
        let id = RunId(submission.id.clone());
        let existing = match self.store.info(&id).await {
            Err(StoreError::NoRun(_) | StoreError::Pruned(_)) => None,
            info => Some(info?),
        };
        // A run that exists under its id is reported or carried on, and so is no second one.
        let twin =
            if existing.is_some() { None } else { self.twins(&id, submission).await?.into_iter().next() };
        if let Some(info) = existing
            .as_ref()
            .or(twin.as_ref())
            .filter(|info| draft.naming == Naming::AfterFile && info.name == submission.definition.name)
        {
            refuse_other_folder(&info.id, self.read(&info.id).await?.core().state().latest(), submission)?;
        }
        twin.map_or(Ok(()), |twin| Err(twice(&twin)))
    }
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
    async fn refuse_namesake(&self, draft: &Draft, submission: &Submission) -> Result<(), Error> {
        let definition = &submission.definition;
        let (name, kind) = (&definition.name, definition.kind());
        if !definition.body.traits().owns_resources && !definition.body.loops() {
            return Ok(());
        }
        let looping = self.looping(name, Some(kind)).await?;
        // A name that was chosen may be used from any checkout, unless a run relies on the folder that it has.
        let relies_on_folder = definition.body.traits().shares_folder
            || looping.is_some() && definition.body.spec().scheduled().is_none();
        if draft.naming == Naming::Given && !relies_on_folder {
            return Ok(());
        }
        let latest = Query { name: Some(name.clone()), limit: Some(RUNS_SEARCHED), ..Query::default() };
        let mut runs = self.store.list(latest).await?;
        runs.retain(|info| runtime::summary::<Run>(info).is_ok_and(|it| it.kind == kind));
        // One that was cancelled may have been another environment's, which stopped to ask.
        runs.sort_by_key(|info| runtime::summary::<Run>(info).is_ok_and(|it| it.state == State::Cancelled));
        let Some(info) = looping.or(runs.into_iter().next()) else { return Ok(()) };
        let reader = self.read(&info.id).await?;
        let (id, earlier) = (&info.id, reader.core().state().latest());
        let is_destroyed =
            earlier.purpose.destroys() && runtime::summary::<Run>(&info)?.state == State::Succeeded;
        if has_ended(&info) && (is_destroyed || !earlier.definition.body.traits().owns_resources) {
            return Ok(());
        }
        refuse_other_folder(id, earlier, submission)?;
        // A request that names no folder gets the server's own, which tells nothing.
        let has_folder = draft.proposal.folder.is_some() || draft.proposal.files.is_empty();
        match (earlier.definition.body.spec().scheduled(), definition.body.spec().scheduled()) {
            (Some(old), Some(new))
                if old.params != new.params || !has_folder && earlier.definition.body != definition.body =>
            {
                Err(Error::Conflict(format!(
                    "schedule {id} is only named after its file, and this one differs from it.\n\
                 To have both, give the definition a `name:` of its own. To replace it, first run: rollbook cancel {id}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to give a looping run a definition that lists nothing of what the run keeps, such as that of another environment.
    pub(super) async fn refuse_foreign_redefinition(
        &self,
        draft: &Draft,
        submission: &Submission,
    ) -> Result<(), Error> {
        let definition = &submission.definition;
        if !definition.body.traits().owns_resources {
            return Ok(());
        }
        let Some(RunInfo { id, .. }) = self.looping(&definition.name, Some(definition.kind())).await? else {
            return Ok(());
        };
        if self.read(&id).await?.core().state().latest().definition == *definition {
            return Ok(());
        }
        let Some(finding) = self.preview(draft).await?.unrecognized else { return Ok(()) };
        Err(Error::Conflict(format!(
            "run {id} keeps its present definition, because with this one, {finding}.\n\
             If this is another environment, give the definition a `name:` of its own.\n\
             If it is the same one, mend the listing, or first run: rollbook cancel {id}"
        )))
    }
}
