//! Refuses a new run that would repeat the work of a stored run, or take its name.

use rollbook_engine::runtime;
use rollbook_providers::has_ended;
use rollbook_workflows::{definition::hash, load::Naming, run::shell_word};

use super::named;
use crate::prelude::*;

/// How many of a name's latest runs are searched for one of a kind.
const RUNS_SEARCHED: usize = 20;

/// How long to wait for the later of two equal runs, submitted at the same moment, to cancel itself.
const DUPLICATE_GRACE: Duration = Duration::from_secs(5);

fn duplicate_error(duplicate: &RunInfo) -> Error {
    let (id, summary) = (&duplicate.id, runtime::summary::<Run>(duplicate));
    let state = summary.map_or(State::Running, |summary| summary.state.given(duplicate.driver.is_some()));
    let fix = match duplicate.driver {
        Some(_) if matches!(state, State::Running | State::Pending) => {
            format!("`rollbook wait {id}` follows it")
        }
        _ => format!("`rollbook resume {id}` continues it"),
    };
    Error::Conflict(format!(
        "run {id} has this definition and is {state}, so a new run would change its members twice.\n\
         {fix}; --supersede starts afresh"
    ))
}

/// Refuses a submission if an earlier run with its name has another folder, and that still exists.
fn refuse_other_folder(id: &RunId, earlier: &Submission, submission: &Submission) -> Result<(), Error> {
    let (name, folder) = (&submission.definition.name, &submission.folder);
    if earlier.folder == *folder {
        return Ok(());
    }
    // The folder of a run with `files` may be on another host, so nothing shows whether it has moved or is still there.
    if earlier.definition.has_private_copy() {
        return Err(Error::Conflict(format!(
            "run {id} has the name `{name}` too, and came from the folder {}, not {folder}.\n\
             If this is another environment, give the definition a `name:` of its own.\n\
             If it is the same one, write `name: {}` in it, and give it `files`",
            earlier.folder,
            submission.definition.body.spec().written_name().unwrap_or(name),
        )));
    }
    if !Path::new(&earlier.folder).is_dir() {
        return Ok(());
    }
    Err(Error::Conflict(format!(
        "run {id} has the name `{name}` too, and its folder is {}, not {folder}.\n\
         If this is another environment, give the definition a `name:` of its own.\n\
         If it is the same one, move the run here first: rollbook resume {id} --detach --dir {}",
        earlier.folder,
        shell_word(folder),
    )))
}

impl Service {
    /// Refuses a submission that would be confused with another run. `submission` is the draft's own, or that of its
    /// schedule.
    pub(super) async fn admit(&self, draft: &Draft, submission: &Submission) -> Result<(), Error> {
        self.refuse_namesake(draft, submission).await?;
        let id = RunId(submission.id.clone());
        let existing = match self.store.info(&id).await {
            Err(StoreError::NoRun(_) | StoreError::Pruned(_)) => None,
            info => Some(info?),
        };
        // A run that exists under this id is reported or resumed, so it is no duplicate.
        let duplicates =
            if existing.is_some() { Vec::new() } else { self.duplicates(&id, submission).await? };
        if submission.supersede
            && let Some(fleet) = submission.definition.body.spec().lock()
            && let Some(holder) = runtime::holder(&*self.store, &fleet).await?
        {
            let reader = self.read(&RunId(holder.clone())).await?;
            reader.core().state().latest().definition.check_replacement(&holder, &submission.definition)?;
        }
        if draft.naming == Naming::AfterFile
            && !submission.definition.has_private_copy()
            && let Some(info) = existing.as_ref().or(duplicates.first())
            && info.name == submission.definition.name
        {
            refuse_other_folder(&info.id, self.read(&info.id).await?.core().state().latest(), submission)?;
        }
        duplicates.first().map_or(Ok(()), |duplicate| Err(duplicate_error(duplicate)))
    }

    /// True if a stored run has the same definition, selection and purpose as this submission. A runbook with the same
    /// params counts as the same definition, since its caller cannot know of an edit on the server.
    pub(super) async fn has_work_of(&self, run: &RunId, submission: &Submission) -> Result<bool, Error> {
        let reader = self.read(run).await?;
        let work = |it: &Submission| (it.selection.clone(), it.purpose == Purpose::Destroy);
        let stored = reader.core().state().submission();
        let is_same_call = stored.runbook.is_some()
            && (&stored.runbook, &stored.definition.params)
                == (&submission.runbook, &submission.definition.params);
        Ok((is_same_call || stored.definition == submission.definition) && work(stored) == work(submission))
    }

    /// Names what a person agrees to with a plan: the definition, and the runs that it would cancel or replace.
    pub(super) async fn plan_id(&self, draft: &Draft) -> Result<String, Error> {
        let Submission { definition, supersede, .. } = &draft.submission;
        let cancelled = match definition.body.spec().lock().filter(|_| *supersede) {
            Some(fleet) => runtime::holder(&*self.store, &fleet).await?,
            None => None,
        };
        let replaced = if draft.proposal.attended { None } else { self.replaced_by(draft).await? };
        let replaced = replaced.as_ref().map(|reader| &reader.core().state().latest().definition);
        Ok(format!("{:.16}", hash(serde_json::json!([definition, cancelled, replaced]).to_string())))
    }

    /// Refuses a new run that would not do what its plan has said.
    pub(super) async fn refuse_stale_plan(&self, draft: &Draft) -> Result<(), Error> {
        let Some(seen) = &draft.proposal.plan else { return Ok(()) };
        // A request that is repeated after a lost answer finds its run, and so changes nothing.
        let definition = &draft.stored_as()?.definition;
        let has_run = draft.proposal.id.is_some()
            && self.store.info(&RunId(draft.submission.id.clone())).await.is_ok()
            || self.looping(&definition.name, Some(definition.kind())).await?.is_some();
        let is_repeated = has_run && self.replaced_by(draft).await?.is_none();
        if is_repeated || *seen == self.plan_id(draft).await? {
            return Ok(());
        }
        let cause = "the definition, or the run that it would cancel or replace, has changed since the plan";
        Err(Error::Conflict(format!("nothing was started, because {cause}; plan it again")))
    }

    /// The looping run to which submitting a draft would give another definition or purpose.
    pub async fn replaced_by(&self, draft: &Draft) -> Result<Option<Reader<Run>>, Error> {
        let submission = draft.stored_as()?;
        let Submission { definition, purpose, .. } = &*submission;
        if !definition.body.traits().owns_resources && !definition.body.loops() {
            return Ok(None);
        }
        let Some(info) = self.looping(&definition.name, Some(definition.kind())).await? else {
            return Ok(None);
        };
        let reader = self.read(&info.id).await?;
        let stored = reader.core().state().latest();
        let differs = (&stored.definition, stored.purpose) != (definition, *purpose);
        Ok(differs.then_some(reader))
    }

    /// The other unfinished runs that take the same members through the same steps.
    async fn duplicates(&self, own: &RunId, submission: &Submission) -> Result<Vec<RunInfo>, Error> {
        let mut duplicates = Vec::new();
        if submission.definition.updates_in_place() && !submission.supersede {
            let query = Query { unfinished: true, ..named(&submission.definition.name) };
            for info in self.store.list(query).await? {
                if info.id != *own && !has_ended(&info) && self.has_work_of(&info.id, submission).await? {
                    duplicates.push(info);
                }
            }
        }
        Ok(duplicates)
    }

    /// Checks for duplicates again once the run is stored, since two runs submitted at once both pass the first check.
    pub(super) async fn refuse_racing_duplicate(
        &self,
        own: &RunId,
        submission: &Submission,
    ) -> Result<(), Error> {
        for mut duplicate in self.duplicates(own, submission).await? {
            // The later run cancels itself, unless it checked before this one was stored.
            if duplicate.number > self.store.info(own).await?.number {
                let ending = async {
                    while !has_ended(&duplicate) {
                        let (run, driven) = (duplicate.id.clone(), duplicate.driver.is_some());
                        self.store.wait(Until::RunMoves { run, head: duplicate.head, driven }).await?;
                        duplicate = self.store.info(&duplicate.id).await?;
                    }
                    Ok::<_, Error>(())
                };
                tokio::time::timeout(DUPLICATE_GRACE, ending).await.unwrap_or(Ok(()))?;
            }
            if runtime::summary::<Run>(&duplicate)?.state != State::Cancelled {
                return Err(duplicate_error(&duplicate));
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
        if draft.naming == Naming::Given && (!relies_on_folder || definition.has_private_copy()) {
            return Ok(());
        }
        let mut runs = self.store.list(Query { limit: Some(RUNS_SEARCHED), ..named(name) }).await?;
        runs.retain(|info| runtime::summary::<Run>(info).is_ok_and(|it| it.kind == kind));
        // Cancelled runs go last. Such a run may have come from another environment, and been cancelled when it stopped
        // to ask.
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
                    "schedule {id} exists with another definition, and both take their name from their \
                     file.\n\
                 To have both, give the definition a `name:` of its own. To replace it, first run: rollbook cancel {id}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to give a looping run a definition that lists nothing of what the run keeps, such as that of another environment.
    pub(super) async fn check_redefinition(&self, draft: &Draft, new: &Submission) -> Result<(), Error> {
        let definition = &new.definition;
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
             If it is the same one, fix the listing, or first run: rollbook cancel {id}"
        )))
    }
}
