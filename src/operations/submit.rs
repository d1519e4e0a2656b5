//! From a file to a stored run.

use std::path::{Path, PathBuf};

use chrono::Utc;
use rollbook_engine::{
    Actor,
    runtime::{self, Executor, Session},
};
use rollbook_storage::{Error as StoreError, Query, RunId, RunInfo};
use rollbook_workflows::{
    definition::{Body, Definition},
    load::Files,
    run::{self, Plan, Purpose, Run, Selection, Signal, State, Submission},
};
use tokio_util::sync::CancellationToken;

use super::Book;
use crate::error::Error;

const LONGEST_ID: usize = 128;

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> std::io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

/// Reads a definition, with all that it includes.
pub fn load(file: &Path, with: &[PathBuf], set: &[(String, String)]) -> Result<Definition, Error> {
    // The way from one file's folder to another's can only be worked out between absolute paths.
    let spelt = |path: &Path| if with.is_empty() { Ok(path.to_owned()) } else { in_real_folder(path) };
    let with = with.iter().map(|path| spelt(path)).collect::<Result<Vec<_>, _>>()?;
    Ok(rollbook_workflows::load::load(&spelt(file)?, &with, set, &Disk)?)
}

fn in_real_folder(file: &Path) -> Result<PathBuf, Error> {
    Ok(Path::new(&folder_of(file)?).join(file.file_name().unwrap_or_default()))
}

fn folder_of(file: &Path) -> Result<String, Error> {
    super::real_folder(
        file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")),
    )
}

fn is_id_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-:+@".contains(character)
}

/// A run that is not stored yet.
pub fn draft(
    file: &Path,
    definition: Definition,
    id: Option<String>,
    selection: Selection,
) -> Result<Submission, Error> {
    selection.check(&definition).map_err(Error::Usage)?;
    let id = id.unwrap_or_else(|| {
        let name: String =
            definition.name.chars().map(|c| if is_id_character(c) { c } else { '-' }).take(64).collect();
        // Two processes that start one looping name at once must come to the same id.
        let suffix = match &definition.body {
            Body::NodeGroup(_) => "nodegroup".to_owned(),
            Body::Sync(_) => "sync".to_owned(),
            Body::InPlace(_) if definition.body.loops() => "nodes".to_owned(),
            body if body.loops() => "group".to_owned(),
            _ => format!("{:08x}", rand::random::<u32>()),
        };
        format!("{name}-{suffix}").trim_start_matches(['-', '.']).to_owned()
    });
    if id.is_empty()
        || id.len() > LONGEST_ID
        || id.starts_with(['-', '.'])
        || !id.chars().all(is_id_character)
    {
        let rule = format!(
            "use up to {LONGEST_ID} letters, digits and `._-:+@`, and start with neither `-` nor `.`"
        );
        return Err(Error::Usage(format!("`{id}` cannot be a run's id: {rule}")));
    }
    let uid = format!("{:024x}", rand::random::<u128>() >> 32);
    Ok(Submission {
        id,
        uid,
        definition,
        folder: folder_of(file)?,
        selection,
        supersede: false,
        purpose: Purpose::Keep,
    })
}

/// What became of a submission.
pub enum Submitted {
    New(Box<Session<Run>>),
    /// This run was there already, with the same definition.
    Existing(RunId),
    /// This looping run has the definition now.
    Redefined(RunId),
    /// The same, but it was to converge once, and goes on looping because another process drives it.
    Handed(RunId),
}

impl Book {
    /// `is_named` says whether the user chose the submission's id.
    pub async fn submit(
        &self,
        submission: &Submission,
        is_named: bool,
        by: Actor,
    ) -> Result<Submitted, Error> {
        let (id, definition) = (RunId(submission.id.clone()), &submission.definition);
        if let Some(info) = self
            .looping(&definition.name, Some(definition.kind()))
            .await?
            .filter(|_| definition.body.owns() || definition.body.loops())
        {
            return self.redefine(info, submission, by).await;
        }
        match Session::create(
            self.store.clone(),
            &id,
            &definition.name,
            submission.clone().into(),
            by.clone(),
        )
        .await
        {
            Ok(session) => return Ok(Submitted::New(session.into())),
            Err(runtime::Error::Store(StoreError::Exists(_))) => {}
            Err(error) => return Err(error.into()),
        }
        let info = self.store.info(&id).await?;
        if !is_named && info.name == definition.name && runtime::summary::<Run>(&info)?.loops {
            self.redefine(info, submission, by).await
        } else if self.has_work_of(&id, submission).await? {
            Ok(Submitted::Existing(id))
        } else {
            let fix = format!("give another --id, or `rollbook resume {id}` for that one");
            Err(Error::Usage(format!("run {id} exists with another definition; {fix}")))
        }
    }

    async fn redefine(&self, info: RunInfo, submission: &Submission, by: Actor) -> Result<Submitted, Error> {
        let reader = self.read(&info.id).await?;
        let stored = reader.core().state().latest();
        let is_handed =
            submission.purpose == Purpose::Once && stored.purpose == Purpose::Keep && info.driver.is_some();
        if !info.finished
            && (&stored.definition, stored.purpose) == (&submission.definition, submission.purpose)
        {
            return Ok(Submitted::Existing(info.id));
        }
        let purpose = if is_handed { Purpose::Keep } else { submission.purpose };
        self.signal(reader, Signal::Redefine(Submission { purpose, ..submission.clone() }.into()), by)
            .await?;
        Ok(if is_handed { Submitted::Handed(info.id) } else { Submitted::Redefined(info.id) })
    }

    async fn has_work_of(&self, run: &RunId, submission: &Submission) -> Result<bool, Error> {
        let reader = self.read(run).await?;
        let stored = reader.core().state().submission();
        Ok(stored.definition == submission.definition && stored.selection == submission.selection)
    }

    /// An interrupted rolling update with this very definition. Starting another would change its members twice.
    pub async fn interrupted_twin(&self, submission: &Submission) -> Result<Option<RunId>, Error> {
        let query =
            Query { name: Some(submission.definition.name.clone()), unfinished: true, ..Query::default() };
        for info in self
            .store
            .list(query)
            .await?
            .into_iter()
            .filter(|_| matches!(&submission.definition.body, body @ Body::InPlace(_) if !body.loops()))
        {
            let state =
                runtime::summary::<Run>(&info).map(|summary| summary.state.given(info.driver.is_some()));
            if state.is_ok_and(|state| state == State::Interrupted)
                && self.has_work_of(&info.id, submission).await?
            {
                return Ok(Some(info.id));
            }
        }
        Ok(None)
    }

    /// Reads the world, and says what a run would do.
    pub async fn plan(&self, submission: Submission) -> Result<Plan, Error> {
        let (outside, tokio) = (self.outside.clone(), tokio::runtime::Handle::current());
        let planning = tokio::task::spawn_blocking(move || {
            let mut look = |effect| {
                tokio.block_on(outside.perform(&submission.uid, None, effect, CancellationToken::new()))
            };
            run::plan(&submission, &rollbook_providers::context(&submission), Utc::now(), &mut look)
        });
        let mut plan = planning.await.map_err(std::io::Error::other)?;
        for fleet in plan
            .rollouts
            .iter()
            .map(|rollout| &rollout.fleet)
            .chain(plan.groups.iter().map(|group| &group.fleet))
        {
            if let Some(holder) = runtime::holder(&*self.store, fleet).await? {
                plan.blockers.push(format!("fleet {fleet} is locked by run {holder}"));
            }
        }
        Ok(plan)
    }
}
