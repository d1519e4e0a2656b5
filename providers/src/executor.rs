//! Joins a [`Host`] and a store to the engine.

use std::sync::{OnceLock, Weak};

use chrono::Utc;
use futures_util::future::{BoxFuture, join_all};
use rollbook_engine::{
    Actor, Time,
    internal::first_notes,
    runtime::{self, Executor, Session},
};
use rollbook_storage::{Error as StoreError, Query, RunId, RunInfo, Store};
use rollbook_workflows::{
    effect::{Channel, Effect, EffectRequest, Outcome, Work},
    permits::{self, PermitCache},
    run::{Context, Run, Submission},
};

use crate::{
    Host,
    environment::{host_name, variable},
    files::{CopyInUse, FileError, FileStore, PrivateCopies},
    kubernetes::is_in_pod,
    permits::Asker,
    prelude::*,
    secrets::DeclaredSecrets,
};

/// Has an ended run release its holds on a member, for the heir that is named last. Gives why any is still in force.
///
/// The program supplies this, because it drives a run, and compiling a second driver into this crate costs 10 MB.
pub type ReleaseHolds = fn(
    Arc<HostExecutor>,
    Arc<dyn Store>,
    RunId,
    String,
    String,
) -> BoxFuture<'static, Result<Option<String>, runtime::Error>>;

/// Carries out a run's effects: on this host, or in the store for those that concern other runs.
pub struct HostExecutor {
    /// Where its effects are carried out.
    pub host: Host,
    /// The files that the store keeps for its runs.
    pub files: FileStore,
    /// The copies of those files on this host.
    pub copies: PrivateCopies,
    /// The address of this process's web page, for the links in notifications.
    pub public_url: OnceLock<String>,
    pub(crate) store: Arc<dyn Store>,
    secrets: DeclaredSecrets,
    permits: PermitCache,
    /// The executor itself, with which it drives a run whose holds another has inherited.
    this: Weak<Self>,
    release_holds: ReleaseHolds,
}

/// Builds this process's context for a run: the values of its secrets, and anything missing that the run
/// needs.
pub fn context(submission: &Submission) -> Context {
    let Submission { id, folder, definition, .. } = submission;
    let secrets: BTreeMap<_, _> =
        definition.secrets.iter().filter_map(|name| Some((name.clone(), variable(name)?))).collect();
    let lacking = match definition.secrets.iter().find(|name| !secrets.contains_key(*name)) {
        Some(name) => Some(format!("the secret {name} is not set in the environment")),
        None if submission.needed_folder().is_some_and(|folder| !Path::new(folder).is_dir()) => Some(
            format!("the folder {folder} is missing; if it has moved, run `rollbook resume {id} --dir DIR`"),
        ),
        None => None,
    };
    Context {
        // A pod's host name is its own, and not that of the machine that a group must spare.
        host: variable("NODE_NAME").filter(|_| is_in_pod()).unwrap_or_else(host_name),
        variable: Some(variable),
        secrets,
        lacking,
        ..Context::default()
    }
}

/// Whether a run has ended. The store counts it as unfinished for as long as it has notifications to deliver.
pub fn has_ended(info: &RunInfo) -> bool {
    info.finished || runtime::summary::<Run>(info).is_ok_and(|it| it.state.is_final())
}

impl HostExecutor {
    /// Joins a host and a store.
    pub fn new(host: Host, store: Arc<dyn Store>, release_holds: ReleaseHolds) -> Arc<Self> {
        let (secrets, permits, public_url) = Default::default();
        let (files, copies) =
            (FileStore::new(store.clone()), PrivateCopies::beside(&host.commands.spool.folder));
        Arc::new_cyclic(|this| Self {
            host,
            files,
            copies,
            public_url,
            store,
            secrets,
            permits,
            this: this.clone(),
            release_holds,
        })
    }

    /// The names of the secrets that the store's runs have declared, and that this process has.
    pub async fn secret_names(&self) -> Vec<String> {
        self.learn_secrets().await;
        self.secrets.names()
    }

    /// Adds the other runs' secrets to an effect, and moves it into its run's private copy if it has one.
    async fn prepare(&self, effect: &mut Effect) -> Result<Option<CopyInUse>, FileError> {
        effect.sensitive.extend(self.secrets.values());
        let Some(copy) = effect.private_copy.take().filter(|_| !matches!(effect.work, Work::Settled(_)))
        else {
            return Ok(None);
        };
        let in_use =
            while_unreachable(|| Box::pin(self.copies.open(&self.files, &copy, &effect.folder))).await?;
        effect.folder.clone_from(&in_use.folder);
        Ok(Some(in_use))
    }

    async fn release(&self, run: String, member: String, heir: String) -> Result<(), String> {
        let executor = self.this.upgrade().ok_or("rollbook is exiting")?;
        let releasing =
            tokio::spawn((self.release_holds)(executor, self.store.clone(), RunId(run), member, heir));
        let left = releasing.await.map_err(|panic| panic.to_string())?.map_err(|error| error.to_string())?;
        left.map_or(Ok(()), Err)
    }

    /// Learns which variables the store's runs have declared as secrets, so that every effect masks them.
    pub async fn learn_secrets(&self) {
        self.secrets.refresh(&*self.store).await;
    }

    async fn unfinished(&self, name: String) -> Result<Vec<Member>, StoreError> {
        let runs = self.store.list(Query { name: Some(name), unfinished: true, ..Query::default() }).await?;
        let unfinished = runs.into_iter().filter(|info| !has_ended(info));
        Ok(unfinished.map(|info| Member { id: info.id.0, fields: BTreeMap::new() }).collect())
    }

    /// Stores a run for a server to take up.
    async fn start(
        &self,
        run: Submission,
        by: String,
        deadline: Option<Time>,
    ) -> Result<Outcome, runtime::Error> {
        let (id, name) = (RunId(run.id.clone()), run.definition.name.clone());
        if deadline.is_some_and(|deadline| Utc::now() > deadline) {
            return match self.store.info(&id).await {
                Err(StoreError::NoRun(_)) => Ok(Outcome::NotStarted),
                Err(error @ StoreError::Unreachable(_)) => Err(error.into()),
                _ => Ok(Outcome::Done(Output::default())),
            };
        }
        if let Some(files) = &run.definition.files
            && let Err(error) = while_unreachable(|| self.files.keep(&run.id, files)).await
        {
            return Ok(Outcome::failed(error));
        }
        let by = Actor::new(by, None);
        match Session::<Run>::create(self.store.clone(), &id, &name, run.into(), by).await {
            Ok(session) => drop(session.close().await?),
            Err(runtime::Error::Store(StoreError::Exists(_))) => {}
            Err(error) => return Err(error),
        }
        Ok(Outcome::Done(Output::default()))
    }
}

/// Repeats a call for as long as the store is out of reach, since that says nothing about the run's files.
async fn while_unreachable<T, F>(call: impl Fn() -> F) -> Result<T, FileError>
where
    F: Future<Output = Result<T, FileError>>,
{
    loop {
        match call().await {
            Err(FileError::Store(StoreError::Unreachable(_))) => sleep(Duration::from_millis(500)).await,
            result => return result,
        }
    }
}

#[async_trait]
impl Executor<Run> for HostExecutor {
    fn site(&self) -> String {
        self.host.site().to_owned()
    }

    fn context(&self, run: &Run) -> BoxFuture<'_, Context> {
        let (accounts, public_url) = (run.accounts().clone(), self.public_url.get().cloned());
        let mut context = Context { accounts, public_url, ..context(run.latest()) };
        // A run that has been given a new definition still finishes the steps of its old one.
        let mut sets = Vec::from_iter(
            [run.submission(), run.latest()].into_iter().flat_map(|it| it.definition.files.clone()),
        );
        sets.dedup();
        let accesses: Vec<_> = run.latest().definition.aws().into_iter().cloned().collect();
        self.secrets.add(&run.latest().definition.secrets);
        Box::pin(async move {
            self.learn_secrets().await;
            for files in &sets {
                match while_unreachable(|| Box::pin(self.files.sent(files))).await {
                    Ok(contents) => context.files.push(contents),
                    Err(error) => context.lacking = Some(error.to_string()),
                }
            }
            for access in &accesses {
                if context.lacking.is_none() {
                    context.lacking = self.host.aws.identify(access, &mut context.accounts).await.err();
                }
            }
            context
        })
    }

    fn reserve(&self, ticket: &str, lookup: &EffectRequest) {
        if let EffectRequest::Lookup(Channel::Command) = lookup {
            self.host.reserve(ticket);
        }
    }

    fn outlives_process(&self, lookup: &EffectRequest) -> bool {
        matches!(lookup, EffectRequest::Lookup(Channel::Command))
    }

    async fn perform(
        &self,
        ticket: &str,
        inherited: Option<&str>,
        request: EffectRequest,
        stop: CancellationToken,
    ) -> Outcome {
        let asker = Asker { executor: self, ticket, stop: &stop };
        let done = |()| Outcome::Done(Output::default());
        match request {
            EffectRequest::Permits(request) => {
                Outcome::Answered(Box::pin(permits::ask(&request, &asker, &self.permits)).await.into())
            }
            EffectRequest::Freezes(scope) => {
                let freeze = Box::pin(permits::frozen(&scope, &asker)).await;
                freeze.map_or_else(Outcome::failed, |freeze| Outcome::Frozen(freeze.map(Box::new)))
            }
            EffectRequest::Announce(budget) => {
                Box::pin(permits::announce(budget.as_ref(), &asker, &self.permits))
                    .await
                    .map_or_else(Outcome::failed, done)
            }
            EffectRequest::Release { run, member, by } => {
                self.release(run, member, by).await.map_or_else(Outcome::failed, done)
            }
            EffectRequest::Lookup(channel) => {
                self.host.look_up(ticket, inherited.unwrap_or_default(), channel, stop).await
            }
            EffectRequest::Collect(mut effect) => {
                let site = inherited.unwrap_or_default();
                // The change may have been made, so a copy that cannot be had must not count as its failure.
                let Ok(_in_use) = self.prepare(&mut effect).await else {
                    return self.host.look_up(ticket, site, Channel::Command, stop).await;
                };
                Box::pin(self.host.collect(ticket, site, *effect, stop)).await
            }
            // A change that another process may have sent is never sent again, even if the workflow asks for
            // that.
            EffectRequest::One(effect) if inherited.is_some() && matches!(effect.work, Work::Change(_)) => {
                self.perform(ticket, inherited, EffectRequest::Lookup(Channel::Request), stop).await
            }
            EffectRequest::One(mut effect) => match self.prepare(&mut effect).await {
                Ok(_in_use) => self.host.perform(ticket, *effect, stop).await,
                Err(error) => Outcome::failed(error),
            },
            EffectRequest::Notes(prefix) => {
                runtime::notes(&*self.store, &prefix).await.map_or_else(Outcome::failed, Outcome::Notes)
            }
            EffectRequest::FirstNotes(prefix, limit) => {
                first_notes(&*self.store, &prefix, limit).await.map_or_else(Outcome::failed, Outcome::Notes)
            }
            EffectRequest::Unfinished(name) => {
                self.unfinished(name).await.map_or_else(Outcome::failed, Outcome::Listed)
            }
            EffectRequest::Start { submission, by, deadline } => {
                self.start(*submission, by, deadline).await.unwrap_or_else(Outcome::failed)
            }
            EffectRequest::Many(requests) => {
                let work =
                    requests.into_iter().map(|request| self.perform(ticket, None, request, stop.clone()));
                Outcome::Many(join_all(work).await)
            }
            EffectRequest::Later(pause, request) => {
                tokio::time::sleep(pause.into()).await;
                self.perform(ticket, None, *request, stop).await
            }
            EffectRequest::OnChange { lists, longest, read } => {
                _ = tokio::time::timeout(longest.into(), Box::pin(self.host.kubernetes.await_change(lists)))
                    .await;
                self.perform(ticket, None, *read, stop).await
            }
        }
    }

    fn forget(&self, ticket: &str) {
        self.host.forget(ticket);
    }
}
