//! Storing a run, or saying what it would do.

use rollbook_engine::runtime::{self, Executor};
use rollbook_providers::{has_ended, refuse_secrets_in_files};
use rollbook_workflows::run;
use tokio_util::sync::CancellationToken;

use super::{Accepted, Outcome, proposal::new_id};
use crate::prelude::*;

/// What became of a submission.
pub struct Submitted {
    pub accepted: Accepted,
    /// The lease on a new run, which the caller must drive or close.
    pub session: Option<Session<Run>>,
}

impl Submitted {
    fn new(id: RunId, outcome: Outcome) -> Self {
        Self { accepted: Accepted { id, outcome, lacking: None, state: None }, session: None }
    }
}

/// What this process lacks for a run, such as a secret. If a person is attending, that is an error, since the stored
/// run could only wait.
fn check_context(Draft { proposal, submission, .. }: &Draft) -> Result<Option<String>, Error> {
    match rollbook_providers::context(submission).lacking {
        Some(lacking) if proposal.attended || submission.definition.body.traits().is_standing => {
            Err(Error::Usage(lacking))
        }
        lacking => Ok(lacking),
    }
}

impl Service {
    /// Stores a run in the name of `who`.
    pub async fn submit(&self, draft: &Draft, who: String) -> Result<Submitted, Error> {
        let (proposal, submission) = (&draft.proposal, &*draft.stored_as()?);
        let (is_named, by) = (proposal.id.is_some(), Actor::new(who, proposal.reason.clone()));

        let lacking = check_context(draft)?;
        if draft.submission.definition.files.is_some() {
            let others = self.executor.secret_names().await;
            refuse_secrets_in_files(&draft.submission.definition, &others).map_err(Error::Usage)?;
        }
        self.admit(draft, submission).await?;
        self.refuse_stale_plan(draft).await?;
        if proposal.only_new
            && let Some(reader) = self.replaced_by(draft).await?
        {
            return Ok(Submitted::new(reader.run().clone(), Outcome::Kept));
        }
        self.check_redefinition(draft, submission).await?;
        let is_standing = submission.definition.body.traits().is_standing;
        if is_standing && let Some(blocker) = self.preview(draft).await?.blockers.into_iter().next() {
            return Err(Error::Conflict(format!("nothing was stored, because {blocker}")));
        }
        let mut submitted = self.create(submission, is_named, by.clone()).await?;
        if submitted.session.is_some()
            && let Err(refusal) = self.refuse_racing_duplicate(&submitted.accepted.id, submission).await
        {
            if let Some(session) = submitted.session {
                let by = Actor::new(by.who, Some("the same run was submitted at the same moment".into()));
                self.signal(session.close().await?, Signal::Cancel { gently: false }, by).await?;
            }
            return Err(refusal);
        }
        submitted.accepted.lacking = lacking;
        let has_own_folder = submission.runbook.is_some() || submission.definition.has_private_copy();
        let may_move = !has_own_folder && (proposal.attended || submission.definition.body.loops());
        if may_move && submitted.accepted.outcome == Outcome::Existing {
            let (reader, folder) = (self.read(&submitted.accepted.id).await?, submission.folder.clone());
            if folder != reader.core().state().latest().folder {
                self.signal(reader, Signal::Move { folder }, by.clone()).await?;
            }
        }
        if submission.breaks_freeze && submitted.accepted.outcome == Outcome::Existing {
            let reader = self.read(&submitted.accepted.id).await?;
            if !reader.core().state().is_finished() {
                self.signal(reader, Signal::BreakFreeze, by).await?;
            }
        }
        if is_standing
            && let Summary { state, waits_for, .. } = self.establish(&mut submitted).await?
            && state != State::InForce
        {
            let (id, cause) = (&submitted.accepted.id, waits_for.unwrap_or_default());
            return Err(Error::Conflict(format!("run {id} is {state}: {cause}")));
        }
        Ok(submitted)
    }

    /// `is_named` says whether the user chose the submission's id.
    pub(super) async fn create(
        &self,
        submission: &Submission,
        is_named: bool,
        by: Actor,
    ) -> Result<Submitted, Error> {
        let (mut id, definition) = (RunId(submission.id.clone()), &submission.definition);
        if (definition.body.traits().owns_resources || definition.body.loops())
            && let Some(info) = self.looping(&definition.name, Some(definition.kind())).await?
        {
            return self.redefine(info, submission, by).await;
        }
        let (mut drawn, mut generation) = (submission.id.clone(), 1);
        let info = loop {
            self.keep_files(&id, submission).await?;
            let first = Submission { id: id.0.clone(), ..submission.clone() }.into();
            match Session::create(self.store.clone(), &id, &definition.name, first, by.clone()).await {
                Ok(session) => {
                    return Ok(Submitted { session: Some(session), ..Submitted::new(id, Outcome::Created) });
                }
                Err(runtime::Error::Store(StoreError::Exists(_))) => {}
                Err(error) => return Err(error.into()),
            }
            // With enough runs of one name, two get the same random id, so draw another. A looping name always has the
            // same id.
            let other = new_id(definition);
            if !is_named && other != drawn {
                id = RunId(other.clone());
                drawn = other;
                continue;
            }
            match self.store.info(&id).await {
                // After a prune the looping run's ids are numbered in sequence, so that two processes still choose the
                // same one.
                Err(StoreError::Pruned(_)) if !is_named => generation += 1,
                info => break info?,
            }
            id = RunId(format!("{other}-{generation}"));
        };
        if !is_named && info.name == definition.name && runtime::summary::<Run>(&info)?.loops {
            self.redefine(info, submission, by).await
        } else if self.has_work_of(&id, submission).await? {
            if submission.supersede
                && !has_ended(&info)
                && !self.read(&id).await?.core().state().latest().supersede
            {
                let fix = "leave that out, and `rollbook cancel` the run that has locked the fleet";
                return Err(Error::Conflict(format!("run {id} was started without --supersede; {fix}")));
            }
            Ok(Submitted::new(id, Outcome::Existing))
        } else {
            let fix = format!("give another --id, or `rollbook resume {id}` for that one");
            let reader = self.read(&id).await?;
            let stored = &reader.core().state().submission().definition.params;
            let difference = match stored
                .iter()
                .find(|(name, value)| definition.params.get(*name).is_some_and(|it| it != *value))
            {
                Some((name, value)) => format!("another definition, in which {name} is `{value}`"),
                None => "another definition or purpose".into(),
            };
            Err(Error::Conflict(format!("run {id} exists with {difference}; {fix}")))
        }
    }

    /// Stores the files that a run is about to be given.
    async fn keep_files(&self, run: &RunId, submission: &Submission) -> Result<(), Error> {
        let Some(files) = &submission.definition.files else { return Ok(()) };
        Ok(Box::pin(self.executor.files.keep(&run.0, files)).await?)
    }

    async fn redefine(&self, info: RunInfo, submission: &Submission, by: Actor) -> Result<Submitted, Error> {
        self.keep_files(&info.id, submission).await?;
        let reader = self.read(&info.id).await?;
        let stored = reader.core().state().latest();
        let goes_on = !has_ended(&info);
        let is_kept_up = goes_on && stored.purpose == Purpose::Keep && info.driver.is_some();
        let is_handed = submission.purpose == Purpose::Once && is_kept_up;
        // The controller submits a revision again if it has died before it could note the first time.
        let is_repeated = submission.revision > 0 && submission.revision == stored.revision;
        if (goes_on || is_repeated)
            && (&stored.definition, stored.purpose) == (&submission.definition, submission.purpose)
        {
            return Ok(Submitted::new(info.id, Outcome::Existing));
        }
        let purpose = if is_handed { Purpose::Keep } else { submission.purpose };
        let next = Submission { purpose, ..submission.clone() };
        self.signal(reader, Signal::Redefine(next.into()), by).await?;
        Ok(Submitted::new(info.id, if is_handed { Outcome::Handed } else { Outcome::Redefined }))
    }

    /// Reads the world, and says what a run would do.
    pub async fn plan(&self, draft: &Draft) -> Result<Plan, Error> {
        self.warn_of_earlier_runs().await?;
        let id = self.plan_id(draft).await?;
        let mut plan = Plan { id, ..self.preview(draft).await? };
        match self.admit(draft, &draft.submission).await {
            Err(Error::Conflict(refusal)) => plan.blockers.insert(0, refusal.replace('\n', " ")),
            admitted => admitted?,
        }
        // `run` and `destroy` ask for a plan too, and set no schedule.
        if !draft.proposal.attended
            && let Some(reader) = self.replaced_by(draft).await?
        {
            plan.warnings.push(format!("it would replace the definition of run {}", reader.run()));
        }
        Ok(plan)
    }

    /// Like [`Self::plan`], without asking whether the store would take the run.
    pub async fn preview(&self, draft: &Draft) -> Result<Plan, Error> {
        check_context(draft)?;
        let submission = draft.submission.clone();
        self.executor.learn_secrets().await;
        let mut context = rollbook_providers::context(&submission);
        context.files.extend(submission.definition.files.iter().flat_map(|files| files.contents.clone()));
        let (executor, tokio) = (self.executor.clone(), tokio::runtime::Handle::current());
        let planning = tokio::task::spawn_blocking(move || {
            let mut observe = |effect| {
                tokio.block_on(executor.perform(&submission.uid, None, effect, CancellationToken::new()))
            };
            run::plan(&submission, &context, Utc::now(), &mut observe)
        });
        let mut plan = planning.await.map_err(std::io::Error::other)?;
        self.executor.copies.remove_of_plan(&draft.submission.uid).await;
        for fleet in &plan.fleets {
            match runtime::holder(&*self.store, fleet).await? {
                Some(holder) if draft.submission.supersede => {
                    plan.warnings.push(format!("it would cancel run {holder}, which holds fleet {fleet}"));
                }
                Some(holder) => plan.blockers.push(format!("fleet {fleet} is locked by run {holder}")),
                None => {}
            }
        }
        Ok(plan)
    }
}
