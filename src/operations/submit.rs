//! Storing a run, or saying what it would do.

use chrono::Utc;
use rollbook_engine::{
    Actor,
    runtime::{self, Executor, Session},
};
use rollbook_providers::has_ended;
use rollbook_storage::{Error as StoreError, RunId, RunInfo};
use rollbook_workflows::run::{self, Plan, Purpose, Run, Signal, Submission};
use tokio_util::sync::CancellationToken;

use super::{Accepted, Book, Draft, Outcome, proposal::new_id};
use crate::error::Error;

/// What became of a submission.
pub struct Submitted {
    pub accepted: Accepted,
    /// The lease on a new run, which the caller must drive or close.
    pub session: Option<Session<Run>>,
}

impl Submitted {
    fn found(id: RunId, outcome: Outcome) -> Self {
        Self { accepted: Accepted { id, outcome, lacking: None, state: None }, session: None }
    }
}

/// What this process lacks for a run. One that could only wait is better not stored at all, if someone is there to be told.
fn check_context(Draft { proposal, submission, .. }: &Draft) -> Result<Option<String>, Error> {
    match rollbook_providers::context(submission).lacking {
        Some(lacking) if proposal.attended => Err(Error::Usage(lacking)),
        lacking => Ok(lacking),
    }
}

impl Book {
    /// Stores a run in the name of `who`.
    pub async fn submit(&self, draft: &Draft, who: String) -> Result<Submitted, Error> {
        let Draft { proposal, submission, .. } = draft;
        let (is_named, by) = (proposal.id.is_some(), Actor::new(who, proposal.reason.clone()));
        let schedule = draft.is_for_schedule().then(|| draft.schedule()).transpose()?;
        let submission = schedule.as_ref().unwrap_or(submission);
        let lacking = check_context(draft)?;
        self.admit(draft, submission).await?;
        self.refuse_foreign_redefinition(draft, submission).await?;
        let mut submitted = self.create(submission, is_named, by.clone()).await?;
        if submitted.session.is_some()
            && let Err(refusal) = self.refuse_racing_twin(&submitted.accepted.id, submission).await
        {
            if let Some(session) = submitted.session {
                let by = Actor::new(by.who, Some("the same run was submitted at the same moment".into()));
                self.signal(session.close().await?, Signal::Cancel { gently: false }, by).await?;
            }
            return Err(refusal);
        }
        submitted.accepted.lacking = lacking;
        let may_move = proposal.attended || submission.definition.body.loops();
        if may_move && submitted.accepted.outcome == Outcome::Existing {
            let (reader, folder) = (self.read(&submitted.accepted.id).await?, submission.folder.clone());
            if folder != reader.core().state().latest().folder {
                self.signal(reader, Signal::Move { folder }, by).await?;
            }
        }
        Ok(submitted)
    }

    /// `is_named` says whether the user chose the submission's id.
    async fn create(&self, submission: &Submission, is_named: bool, by: Actor) -> Result<Submitted, Error> {
        let (mut id, definition) = (RunId(submission.id.clone()), &submission.definition);
        if (definition.body.traits().owns_resources || definition.body.loops())
            && let Some(info) = self.looping(&definition.name, Some(definition.kind())).await?
        {
            return self.redefine(info, submission, by).await;
        }
        let (mut drawn, mut generation) = (submission.id.clone(), 1);
        let info = loop {
            let first = Submission { id: id.0.clone(), ..submission.clone() }.into();
            match Session::create(self.store.clone(), &id, &definition.name, first, by.clone()).await {
                Ok(session) => {
                    let accepted = Accepted { id, outcome: Outcome::Created, lacking: None, state: None };
                    return Ok(Submitted { accepted, session: Some(session) });
                }
                Err(runtime::Error::Store(StoreError::Exists(_))) => {}
                Err(error) => return Err(error.into()),
            }
            // Among enough runs of one name, two draw the same id. A looping name has only the one.
            let other = new_id(definition);
            if !is_named && other != drawn {
                (id, drawn) = (RunId(other.clone()), other);
                continue;
            }
            match self.store.info(&id).await {
                // Its ids go on in a row, so that two processes still come to the same one.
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
                let fix = "leave that out, and `rollbook cancel` the run that holds the fleet";
                return Err(Error::Conflict(format!("run {id} was started without --supersede; {fix}")));
            }
            Ok(Submitted::found(id, Outcome::Existing))
        } else {
            let fix = format!("give another --id, or `rollbook resume {id}` for that one");
            Err(Error::Conflict(format!("run {id} exists with another definition or purpose; {fix}")))
        }
    }

    async fn redefine(&self, info: RunInfo, submission: &Submission, by: Actor) -> Result<Submitted, Error> {
        let reader = self.read(&info.id).await?;
        let stored = reader.core().state().latest();
        let goes_on = !has_ended(&info);
        let is_kept_up = goes_on && stored.purpose == Purpose::Keep && info.driver.is_some();
        let is_handed = submission.purpose == Purpose::Once && is_kept_up;
        if goes_on && (&stored.definition, stored.purpose) == (&submission.definition, submission.purpose) {
            return Ok(Submitted::found(info.id, Outcome::Existing));
        }
        let purpose = if is_handed { Purpose::Keep } else { submission.purpose };
        self.signal(reader, Signal::Redefine(Submission { purpose, ..submission.clone() }.into()), by)
            .await?;
        Ok(Submitted::found(info.id, if is_handed { Outcome::Handed } else { Outcome::Redefined }))
    }

    /// Reads the world, and says what a run would do.
    pub async fn plan(&self, draft: &Draft) -> Result<Plan, Error> {
        let mut plan = self.preview(draft).await?;
        match self.admit(draft, &draft.submission).await {
            Err(Error::Conflict(refusal)) => plan.blockers.insert(0, refusal.replace('\n', " ")),
            admitted => admitted?,
        }
        Ok(plan)
    }

    pub(super) async fn preview(&self, draft: &Draft) -> Result<Plan, Error> {
        check_context(draft)?;
        let submission = draft.submission.clone();
        self.outside.learn_secrets().await;
        let (outside, tokio) = (self.outside.clone(), tokio::runtime::Handle::current());
        let planning = tokio::task::spawn_blocking(move || {
            let mut look = |effect| {
                tokio.block_on(outside.perform(&submission.uid, None, effect, CancellationToken::new()))
            };
            run::plan(&submission, &rollbook_providers::context(&submission), Utc::now(), &mut look)
        });
        let mut plan = planning.await.map_err(std::io::Error::other)?;
        for fleet in &plan.fleets {
            if let Some(holder) = runtime::holder(&*self.store, fleet).await? {
                plan.blockers.push(format!("fleet {fleet} is locked by run {holder}"));
            }
        }
        Ok(plan)
    }
}
