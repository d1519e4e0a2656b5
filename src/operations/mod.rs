//! What can be done to a store and its runs. Nothing here prints.

mod admission;
mod check;
mod control;
mod files;
mod follow;
mod history;
mod inheritance;
mod inspect;
mod location;
mod members;
mod messages;
mod observer;
mod permits;
mod proposal;
mod prune;
mod queue;
mod rerun;
mod runbooks;
mod submit;
mod watch;

pub use location::default_folder;
use location::{Opened, Variables};
use rollbook_engine::runtime;
use rollbook_providers::{Connection, Host, HostExecutor, KubeError, has_ended, host_name};
use rollbook_storage::internal::export;

use crate::{
    limits::{DEFAULT_PAGE, LONGEST_PAGE},
    prelude::*,
};

pub use check::{Checked, Salvage, check, salvage};
pub use control::Action;
pub use files::FileContents;
pub use location::{Location, no_store};
pub use members::{BudgetRecord, MemberQuery, MemberRecord};
pub use messages::*;
pub use observer::{Observer, Role};
pub use permits::{
    CommandNews, FreezeProposal, FreezeSet, PermitProposal, PermitRelease, Unfreeze, has_command_ended,
};
pub use proposal::{Draft, Proposal, is_id};
pub use prune::{Pruning, Trimmed};
pub use rerun::Rerun;
pub use runbooks::{Runbook, Runbooks};
pub use submit::Submitted;
pub use watch::{Gauge, News, ProgressUpdate, WatchQuery, Work};

/// The operations on an open store, with this host's executor for effects.
#[derive(Clone)]
pub struct Service {
    store: Arc<dyn Store>,
    executor: Arc<HostExecutor>,
    spool: PathBuf,
    /// Set once this process knows that the ledger has the members which runs of earlier releases have out.
    registered: Arc<tokio::sync::OnceCell<()>>,
    /// The temporary folder of the empty store that is used when the real store does not exist.
    placeholder: Option<Arc<tempfile::TempDir>>,
}

/// The person at this terminal, as a history names them.
pub fn user() -> String {
    let variable = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(variable)
        .or_else(|| uzers::get_current_username()?.into_string().ok())
        .unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", host_name())
}

/// The query for the runs with this name, newest first.
fn named(name: &str) -> Query {
    Query { name: Some(name.to_owned()), ..Query::default() }
}

fn page_size(limit: Option<usize>) -> Result<usize, Error> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=LONGEST_PAGE => Ok(limit),
        _ => Err(Error::Usage(format!("`limit` must be from 1 to {LONGEST_PAGE}"))),
    }
}

impl Service {
    /// Opens a store, and makes it if there is none.
    pub async fn open(store: Option<&Path>) -> Result<Self, Error> {
        let location = Location::of(store)?;
        let censored = location.censored_variables();
        Self::new(location.open().await?, censored).await
    }

    /// Opens a store. If there is none, an empty temporary store is used until the service is dropped.
    pub async fn open_existing(store: Option<&Path>) -> Result<Self, Error> {
        let location = Location::of(store)?;
        let censored = location.censored_variables();
        if let Some(opened) = location.open_existing().await? {
            return Self::new(opened, censored).await;
        }
        let folder = tempfile::tempdir()?;
        let service = Self::new(Location::Folder(folder.path().into()).open().await?, censored).await?;
        Ok(Self { placeholder: Some(folder.into()), ..service })
    }

    pub fn is_placeholder(&self) -> bool {
        self.placeholder.is_some()
    }

    async fn new((store, folder): Opened, censored: Variables) -> Result<Self, Error> {
        export::refuse_partial(&*store).await?;
        let spool = folder.join("spool");
        let mut host = Host::new(spool.clone(), std::env::current_exe()?)?;
        censored.into_iter().for_each(|(name, value)| host.set_variable(name, value));
        Ok(Self {
            executor: HostExecutor::new(host, store.clone(), |executor, store, run, member, heir| {
                Box::pin(inheritance::release_holds(executor, store, run, member, heir))
            }),
            registered: Arc::default(),
            store,
            spool,
            placeholder: None,
        })
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// Reaches the Kubernetes cluster of this context, or else of the current one or of this process's pod.
    pub async fn connect_to_cluster(&self, context: Option<String>) -> Result<Connection, KubeError> {
        Connection::open(&self.executor.host, context).await
    }

    /// The folder in which commands on this host leave their output.
    pub fn spool(&self) -> &Path {
        &self.spool
    }

    /// Has notifications link to the web page at this address.
    pub fn set_public_url(&self, url: String) {
        _ = self.executor.public_url.set(url);
    }

    /// Removes this host's copies of the files of runs that are finished.
    pub async fn sweep_copies(&self) {
        self.executor.copies.sweep(&*self.store).await;
    }

    pub async fn close(&self) {
        self.store.close().await;
        self.executor.host.close().await;
    }

    /// The run with this id, or else the latest with this name. A looping run that goes on counts as the latest.
    pub async fn find(&self, run: &str) -> Result<RunInfo, Error> {
        let missing = match self.store.info(&RunId(run.to_owned())).await {
            Err(StoreError::NoRun(_)) => Error::no_run(run),
            Err(pruned @ StoreError::Pruned(_)) => pruned.into(),
            found => return Ok(found?),
        };
        let latest = self.store.list(Query { limit: Some(1), ..named(run) }).await?.pop();
        let looping =
            if latest.as_ref().is_some_and(has_ended) { self.looping(run, None).await? } else { None };
        looping.or(latest).ok_or(missing)
    }

    /// The looping run with this name that has not ended, and of this kind if one is given.
    async fn looping(&self, name: &str, kind: Option<&str>) -> Result<Option<RunInfo>, Error> {
        let runs = self.store.list(Query { unfinished: true, ..named(name) }).await?;
        let loops = |info: &RunInfo| {
            runtime::summary::<Run>(info).is_ok_and(|it| it.loops && kind.is_none_or(|kind| kind == it.kind))
        };
        Ok(runs.into_iter().filter(|info| !has_ended(info)).find(loops))
    }

    pub async fn read(&self, run: &RunId) -> Result<Reader<Run>, Error> {
        Ok(Reader::load(self.store.clone(), run).await?)
    }
}

/// The folder that a run needs, if this host lacks it.
pub fn missing_folder(run: &Run) -> Option<&str> {
    run.needed_folder().filter(|folder| !Path::new(folder).is_dir())
}

/// A folder's path as a run stores it.
pub fn real_folder(folder: &Path) -> Result<String, Error> {
    let refuse = |cause: &dyn std::fmt::Display| Error::Usage(format!("{}: {cause}", folder.display()));
    let real = folder.canonicalize().map_err(|error| refuse(&error))?;
    if !real.is_dir() {
        return Err(refuse(&"it is not a folder"));
    }
    real.into_os_string().into_string().map_err(|_| refuse(&"its path is not UTF-8"))
}
