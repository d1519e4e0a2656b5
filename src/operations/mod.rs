//! What can be done to a store and its runs. Nothing here prints.

mod admission;
mod attend;
mod check;
mod history;
mod inspect;
mod location;
mod messages;
mod observer;
mod proposal;
mod prune;
mod queue;
mod steer;
mod submit;
mod watch;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rollbook_engine::runtime::{self, Reader};
use rollbook_providers::{Host, HostExecutor, has_ended, host_name};
use rollbook_storage::{Error as StoreError, Query, RunId, RunInfo, Store, internal::export};
use rollbook_workflows::run::Run;

use crate::{
    error::Error,
    limits::{LONGEST_PAGE, USUAL_PAGE},
};
pub use check::{Checked, Salvage, check, salvage};
pub use location::{Location, no_store};
use location::{Opened, default_folder};
pub use messages::*;
pub use observer::{Observer, Role};
pub use proposal::{Draft, Proposal, is_id};
pub use prune::Pruning;
pub use steer::Action;
pub use submit::Submitted;
pub use watch::{Gauge, News, Sighting, WatchQuery};

/// An open store, with this host's way to the outside.
#[derive(Clone)]
pub struct Book {
    store: Arc<dyn Store>,
    outside: Arc<HostExecutor>,
    spool: PathBuf,
    /// The folder of a store that stands in for one which does not exist.
    stand_in: Option<Arc<tempfile::TempDir>>,
}

/// The person at this terminal, as a history names them.
pub fn user() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    let user = user
        .or_else(|| uzers::get_current_username()?.into_string().ok())
        .unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", host_name())
}

/// Where a server that is given no tokens keeps the one that it makes.
pub fn token_file(store: Option<&Path>) -> Result<PathBuf, Error> {
    let folder = store.filter(|store| !store.to_string_lossy().contains("://"));
    Ok(std::path::absolute(folder.map_or_else(default_folder, |folder| Ok(folder.to_owned()))?)?
        .join("token"))
}

fn page_size(limit: Option<usize>) -> Result<usize, Error> {
    Some(limit.unwrap_or(USUAL_PAGE))
        .filter(|limit| (1..=LONGEST_PAGE).contains(limit))
        .ok_or_else(|| Error::Usage(format!("`limit` must be from 1 to {LONGEST_PAGE}")))
}

impl Book {
    /// Opens a store, and makes it if there is none.
    pub async fn open(store: Option<&Path>) -> Result<Self, Error> {
        let location = Location::of(store)?;
        let censored = location.censored_variables();
        Self::new(location.open().await?, censored).await
    }

    /// Opens a store. Where there is none, an empty one stands in for it until this is dropped.
    pub async fn open_existing(store: Option<&Path>) -> Result<Self, Error> {
        let location = Location::of(store)?;
        let censored = location.censored_variables();
        if let Some(opened) = location.open_existing().await? {
            return Self::new(opened, censored).await;
        }
        let folder = tempfile::tempdir()?;
        let book = Self::new(Location::Folder(folder.path().into()).open().await?, censored).await?;
        Ok(Self { stand_in: Some(folder.into()), ..book })
    }

    pub fn is_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    async fn new(
        (store, folder): Opened,
        censored: Vec<(&'static str, Option<String>)>,
    ) -> Result<Self, Error> {
        export::refuse_partial(&*store).await?;
        let spool = folder.join("spool");
        let mut host = Host::new(spool.clone(), std::env::current_exe()?)?;
        censored.into_iter().for_each(|(name, value)| host.set_variable(name, value));
        Ok(Self { outside: Arc::new(HostExecutor::new(host, store.clone())), store, spool, stand_in: None })
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    /// The run with this id, or else the latest with this name. A looping run that goes on counts as the latest.
    pub async fn find(&self, run: &str) -> Result<RunInfo, Error> {
        let missing = match self.store.info(&RunId(run.to_owned())).await {
            Err(StoreError::NoRun(_)) => Error::no_run(run),
            Err(pruned @ StoreError::Pruned(_)) => pruned.into(),
            found => return Ok(found?),
        };
        let latest = self
            .store
            .list(Query { name: Some(run.to_owned()), limit: Some(1), ..Query::default() })
            .await?
            .pop();
        let looping = match latest.as_ref().filter(|latest| has_ended(latest)) {
            Some(_) => self.looping(run, None).await?,
            None => None,
        };
        looping.or(latest).ok_or(missing)
    }

    /// The looping run with this name that has not ended, and of this kind if one is given.
    async fn looping(&self, name: &str, kind: Option<&str>) -> Result<Option<RunInfo>, Error> {
        let runs = self
            .store
            .list(Query { name: Some(name.to_owned()), unfinished: true, ..Query::default() })
            .await?;
        let loops = |info: &RunInfo| {
            runtime::summary::<Run>(info).is_ok_and(|it| it.loops && kind.is_none_or(|kind| kind == it.kind))
        };
        Ok(runs.into_iter().filter(|info| !has_ended(info)).find(loops))
    }

    pub async fn read(&self, run: &RunId) -> Result<Reader<Run>, Error> {
        Ok(Reader::load(self.store.clone(), run).await?)
    }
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
