//! Verifying a store, and salvaging a damaged one.

use std::collections::HashSet;

use rollbook_engine::{
    internal::{break_locks, decode_summary},
    runtime,
};
use rollbook_providers::FileError;
use rollbook_storage::{
    Embedded,
    internal::{self, Findings, Loss},
};
use rollbook_workflows::run::{Hold, Quarantine};

use super::user;
use crate::prelude::*;

/// What this host keeps beside the log: the results of commands, and the records of the `process` provider.
const HOST_FOLDERS: [&str; 2] = ["spool", "processes"];

/// What a check found.
#[derive(Default, Serialize)]
pub struct Checked {
    pub ok: bool,
    /// How many runs and events were replayed. Nothing is replayed while the log is damaged.
    pub runs: usize,
    pub events: u64,
    #[serde(flatten)]
    pub findings: Findings,
    pub unreadable: Vec<Unreadable>,
    pub salvage: Option<Salvage>,
}

/// A run that does not replay.
#[derive(Serialize)]
pub struct Unreadable {
    pub run: RunId,
    pub error: String,
}

/// The new store that a salvage has made.
#[derive(Serialize)]
pub struct Salvage {
    pub folder: PathBuf,
    pub set_aside: Vec<QuarantinedRun>,
    /// The locks of runs of which nothing is left.
    pub unlocked: Vec<String>,
}

#[derive(Serialize)]
pub struct QuarantinedRun {
    pub run: RunId,
    pub state: State,
    /// The run's holds, as of its last surviving event.
    pub holds: Vec<Hold>,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, Error> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)??)
}

/// Verifies a store, which is in `folder` if it is embedded. A store with a damaged log is not opened, so that it stays
/// unchanged for a salvage.
pub async fn check(store: Option<&Path>, folder: Option<PathBuf>) -> Result<Checked, Error> {
    let mut checked = Checked::default();
    if let Some(folder) = folder.clone() {
        checked.findings = blocking(move || internal::check(&folder)).await?;
    }
    let findings = &checked.findings;
    if !findings.is_usable() {
        return Ok(checked);
    }
    if let Some(folder) = folder
        && (findings.index.is_some() || !findings.damage.is_empty())
    {
        let store = Embedded::open(&folder, "a check").await?;
        if !store.is_read_only() {
            internal::repair(&store).await?;
        }
    }
    let service = Service::open_existing(store).await?;
    if service.is_placeholder() {
        service.close().await;
        return Err(super::no_store(&super::Location::of(store)?));
    }
    let replayed = service.replay_all(&mut checked).await;
    service.close().await;
    replayed.map(|()| checked)
}

/// Makes a new store in `into` of all that is left of a damaged one.
pub async fn salvage(from: &Path, into: &Path) -> Result<Checked, Error> {
    let refuse = |problem: &str| Error::Usage(format!("--salvage {}: {problem}", into.display()));
    let from = from.canonicalize().map_err(|error| refuse(&format!("{}: {error}", from.display())))?;
    let folder = std::path::absolute(into).map_err(|error| refuse(&error.to_string()))?;
    let nearest_existing = folder.ancestors().find_map(|path| path.canonicalize().ok());
    if nearest_existing.is_some_and(|real| real.starts_with(&from)) {
        return Err(refuse("it is inside the store"));
    }
    if folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(refuse("it must be a new or empty folder"));
    }
    // Until its damaged runs are quarantined, the new store would repeat their work. So it is built where no process
    // opens it.
    let draft = folder.join("unfinished");
    let salvaged = salvage_through(from, &draft, folder).await;
    if salvaged.is_err() {
        drop(std::fs::remove_dir_all(draft));
    }
    salvaged
}

async fn salvage_through(from: PathBuf, draft: &Path, folder: PathBuf) -> Result<Checked, Error> {
    let into = draft.to_owned();
    let findings = blocking(move || internal::salvage(&from, &into, &HOST_FOLDERS)).await?;
    let mut checked = Checked { findings, ..Checked::default() };
    let mut salvage = Salvage { folder: folder.clone(), set_aside: Vec::new(), unlocked: Vec::new() };
    let service = Service::open(Some(draft)).await?;
    let done = async {
        for loss in &checked.findings.losses {
            service.quarantine(loss, &mut salvage).await?;
        }
        service.replay_all(&mut checked).await
    }
    .await;
    service.close().await;
    done?;
    let draft = draft.to_owned();
    blocking(move || internal::relocate(&draft, &folder)).await?;
    Ok(Checked { salvage: Some(salvage), ..checked })
}

impl Service {
    async fn replay_all(&self, checked: &mut Checked) -> Result<(), Error> {
        let mut whole_manifests = HashSet::new();
        for info in self.store.list(Query::default()).await? {
            let replayed = Reader::<Run>::replay(self.store.clone(), &info.id, |_| true).await;
            let files =
                replayed.as_ref().ok().and_then(|it| it.core().state().latest().definition.files.clone());
            let mut lost = None;
            if let Some(files) = files.filter(|files| !whole_manifests.contains(&files.manifest)) {
                match Box::pin(self.executor.files.verify(&files)).await {
                    Ok(()) => _ = whole_manifests.insert(files.manifest),
                    Err(FileError::Store(error @ StoreError::Unreachable(_))) => return Err(error.into()),
                    Err(error) => lost = Some(error.to_string()),
                }
            }
            let head =
                replayed.and_then(|reader| runtime::summary::<Run>(&info).map(|_| reader.core().head()));
            let error = match head {
                Ok(head) if head < info.head => format!("its history ends at event {head} of {}", info.head),
                Ok(_) if let Some(lost) = lost => lost,
                Ok(head) => {
                    checked.runs += 1;
                    checked.events += head - info.trimmed;
                    continue;
                }
                Err(runtime::Error::Store(StoreError::Pruned(_))) => continue,
                Err(error @ runtime::Error::Store(StoreError::Unreachable(_))) => return Err(error.into()),
                Err(error) => error.to_string(),
            };
            checked.unreadable.push(Unreadable { run: info.id, error });
        }
        checked.ok = checked.findings.damage.is_empty() && checked.unreadable.is_empty();
        Ok(())
    }

    async fn quarantine(&self, loss: &Loss, salvage: &mut Salvage) -> Result<(), Error> {
        let (store, run) = (&*self.store, &loss.run);
        let holders = runtime::holders(store).await?.into_iter();
        let locks: Vec<_> = holders.filter(|(_, holder)| *holder == run.0).map(|(lock, _)| lock).collect();
        if loss.kept == 0 {
            break_locks(store, &locks).await?;
            salvage.unlocked.extend(locks);
            return Ok(());
        }
        let (reader, info) = (self.read(run).await?, store.info(run).await?);
        let last = loss.final_summary.as_ref().and_then(|summary| decode_summary::<Run>(&info, summary).ok());
        let notes = runtime::notes(store, "").await?.into_keys();
        let aside = Quarantine {
            cause: format!("{loss} to a damaged store"),
            claims: notes.filter(|key| reader.core().state().has_claim(key)).collect(),
            locks,
        };
        let signal = Signal::SetAside {
            aside: aside.into(),
            open: reader.core().open().keys().cloned().collect(),
            ended: last.filter(|last| !last.holding).map(|last| last.state),
        };
        let by = Actor::new(user(), Some("the store was salvaged".into()));
        runtime::signal(reader, signal, by, false).await?;
        let Status { summary, holds, .. } = self.status(&run.0, None).await?;
        salvage.set_aside.push(QuarantinedRun { run: run.clone(), state: summary.state, holds });
        Ok(())
    }
}
