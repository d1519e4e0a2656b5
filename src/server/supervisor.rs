//! Drives every unfinished run that no other process does.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, future::OptionFuture, stream};
use rollbook_engine::{
    Core, Entry, Standing, Workflow,
    internal::with_shutdown,
    runtime::{self, Conduct, Session},
};
use rollbook_storage::{Error as StoreError, Query, RunId, RunInfo, internal::Until};
use rollbook_workflows::run::{Event, Run, State};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::lock;
use crate::{
    error::Error,
    limits::{FOLDER_RECHECK, PARALLEL_CLAIMS, QUARANTINE, RETRY_PAUSE, STORE_QUARANTINE},
    operations::{Observer, Service, missing_folder},
};

/// Receives a run's state when the run first ends, pauses or waits for a person.
pub type SettledReceiver = oneshot::Receiver<State>;

pub struct Supervisor {
    service: Service,
    /// Each observer is told once of every event that this server commits while it drives a run.
    observers: Vec<Arc<dyn Observer>>,
    /// The runs that this server will not claim after an error, and until when.
    quarantined: Mutex<HashMap<RunId, Instant>>,
    /// The runs whose folder this host lacks, each with its last event then, and that folder. This server leaves them
    /// to a process that has the folder, such as a retried CI job.
    left_alone: Mutex<HashMap<RunId, (u64, PathBuf)>>,
    /// Notified when a call finds the store unusable. The damage may be limited to one run, so the store is
    /// probed.
    store_suspect: Notify,
    /// Tells the drivers to start nothing more.
    shutdown: CancellationToken,
    drivers: TaskTracker,
    stop: CancellationToken,
}

impl Supervisor {
    pub fn new(service: Service, observers: Vec<Arc<dyn Observer>>, stop: CancellationToken) -> Self {
        let (quarantined, left_alone, store_suspect, shutdown, drivers) = Default::default();
        Self { service, observers, quarantined, left_alone, store_suspect, shutdown, drivers, stop }
    }

    /// Stops starting new work, and returns once every request in flight has its outcome in the store.
    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.drivers.close();
        self.drivers.wait().await;
    }

    /// Returns only when the store accepts no more writes. Repairing the store may then need this process to
    /// exit.
    pub async fn run(self: &Arc<Self>) -> Error {
        tokio::select! {
            error = self.await_store_failure() => error.into(),
            never = self.claim_forever() => match never {},
        }
    }

    async fn await_store_failure(&self) -> StoreError {
        loop {
            self.store_suspect.notified().await;
            if let Err(error @ StoreError::Unusable(_)) = self.service.store().write_cells(Vec::new()).await {
                return error;
            }
        }
    }

    /// Triggers a probe of the store if `error` says that the store is unusable.
    pub fn note_error(&self, error: &Error) {
        if let Error::Engine(runtime::Error::Store(StoreError::Unusable(_))) = error {
            self.store_suspect.notify_one();
        }
    }

    async fn claim_forever(self: &Arc<Self>) -> std::convert::Infallible {
        let mut is_store_down = false;
        loop {
            let result = match self.claim_all().await {
                Ok(()) => {
                    if std::mem::take(&mut is_store_down) {
                        tracing::info!("the store is back");
                    }
                    self.await_work().await
                }
                failure => failure,
            };
            if let Err(error) = result {
                if !std::mem::replace(&mut is_store_down, true) {
                    tracing::warn!("{error}; still trying");
                }
                self.note_error(&error.into());
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Claims every undriven run, oldest first, so that runs queue for a fleet roughly as they were
    /// submitted. A server that wins a lease is busy reading that run while the others go on to the next,
    /// which spreads the runs over the servers.
    async fn claim_all(self: &Arc<Self>) -> Result<(), StoreError> {
        let infos = self.service.store().list(Query { undriven: true, ..Query::default() }).await?;
        let runs: Vec<RunId> = {
            let (mut quarantined, now) = (lock(&self.quarantined), Instant::now());
            quarantined.retain(|_, until| *until > now);
            let (mut left_alone, heads) = (
                lock(&self.left_alone),
                HashMap::<_, _>::from_iter(infos.iter().map(|info| (&info.id, info.head))),
            );
            left_alone.retain(|run, (head, folder)| heads.get(run) == Some(head) && !folder.is_dir());
            let is_free = |run: &&RunId| !quarantined.contains_key(run) && !left_alone.contains_key(run);
            infos.iter().rev().map(|info| &info.id).filter(is_free).cloned().collect()
        };
        let claim = async |run: RunId| {
            if let Err(error) = self.claim(&run).await {
                self.quarantine(run, error);
            }
        };
        stream::iter(runs).for_each_concurrent(PARALLEL_CLAIMS, claim).await;
        Ok(())
    }

    async fn claim(self: &Arc<Self>, run: &RunId) -> Result<(), Error> {
        let session = Session::acquire(self.service.store().clone(), run).await?;
        let Some(folder) = missing_folder(session.core().state()) else {
            drop(self.drive(session));
            return Ok(());
        };
        tracing::warn!(%run, "this host lacks the folder {folder}, so the run is left to a process that has it");
        lock(&self.left_alone).insert(run.clone(), (session.core().head(), folder.into()));
        Ok(session.close().await.map(drop)?)
    }

    async fn await_work(&self) -> Result<(), StoreError> {
        let (except, due) = {
            let (quarantined, left_alone) = (lock(&self.quarantined), lock(&self.left_alone));
            let recheck = (!left_alone.is_empty()).then(|| Instant::now() + FOLDER_RECHECK);
            let except = quarantined.keys().chain(left_alone.keys()).cloned().collect();
            (except, quarantined.values().copied().chain(recheck).min())
        };
        tokio::select! {
            found = self.service.store().wait(Until::Undriven { except }) => found,
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => Ok(()),
        }
    }

    /// Drives a run that this process has leased, from now until it is finished.
    pub fn drive(self: &Arc<Self>, session: Session<Run>) -> SettledReceiver {
        let (sender, settled) = oneshot::channel();
        let (this, run) = (self.clone(), RunId(session.core().state().submission().id.clone()));
        self.drivers.spawn(async move {
            let conduct = with_shutdown(Conduct::new(true, Default::default()), this.shutdown.clone());
            let driver = Driver {
                observers: &this.observers,
                settled: Mutex::new(Some(sender)),
                leave: &conduct.leave,
            };
            tokio::select! {
                biased;
                () = this.stop.cancelled() => {}
                driven = this.service.drive(session, &conduct, &driver) => if let Err(error) = driven {
                    this.quarantine(run.clone(), error);
                },
            }
            this.observers.iter().for_each(|observer| observer.left(&run));
        });
        settled
    }

    /// Returns a run's state once the run has settled, or after `limit`. With `settled`, the store need not
    /// be read.
    pub async fn await_settled(
        &self,
        run: &RunId,
        settled: Option<SettledReceiver>,
        limit: Duration,
    ) -> Result<State, Error> {
        let store = self.service.store();
        let fetch_state = async || {
            let info = store.info(run).await?;
            Ok::<_, Error>((runtime::summary::<Run>(&info)?.state.given(info.driver.is_some()), info))
        };
        let wait = async {
            if let Some(Ok(state)) = OptionFuture::from(settled).await {
                return Ok::<_, Error>(state);
            }
            loop {
                let (state, RunInfo { id, head, driver, .. }) = fetch_state().await?;
                if is_settled(state) {
                    return Ok(state);
                }
                store.wait(Until::RunMoves { run: id, head, driven: driver.is_some() }).await?;
            }
        };
        match timeout(limit, wait).await {
            Ok(state) => state,
            Err(_) => Ok(fetch_state().await?.0),
        }
    }

    fn quarantine(&self, run: RunId, error: Error) {
        let pause = match &error {
            _ if self.shutdown.is_cancelled() || self.stop.is_cancelled() => return,
            Error::Engine(runtime::Error::Store(StoreError::Driven { .. })) => return,
            Error::Engine(runtime::Error::Store(StoreError::Fenced(_))) => {
                return tracing::info!(%run, "the lease has ended, so any server may take the run over");
            }
            Error::Engine(runtime::Error::Store(StoreError::Unreachable(_) | StoreError::Conflict(_))) => {
                tracing::warn!(%run, "{error}; still trying");
                RETRY_PAUSE
            }
            error => {
                // A store error, such as a full disk, is likely to clear sooner than an error in the run
                // itself.
                let is_store = matches!(error, Error::Engine(runtime::Error::Store(_)));
                let pause = if is_store { STORE_QUARANTINE } else { QUARANTINE };
                tracing::error!(%run, "{error}; the run is set aside for {}s", pause.as_secs());
                pause
            }
        };
        self.note_error(&error);
        lock(&self.quarantined).insert(run, Instant::now() + pause);
    }
}

/// Whether the run has ended, or only a person can move it on.
fn is_settled(state: State) -> bool {
    state.is_final() || matches!(state, State::Waiting | State::Paused | State::InForce)
}

/// Observes one run, and forwards to the server's observers.
struct Driver<'a> {
    observers: &'a [Arc<dyn Observer>],
    settled: Mutex<Option<oneshot::Sender<State>>>,
    leave: &'a CancellationToken,
}

impl Observer for Driver<'_> {
    fn stays_for_notifications(&self) -> bool {
        true
    }

    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        self.observers.iter().for_each(|observer| observer.committed(core, entries));
        // The run has moved to a folder on another host, or its own has gone. It works on while it tells people of that.
        let is_stalled = core.state().lacking().is_some() && core.standing() != Standing::Working;
        if is_stalled && missing_folder(core.state()).is_some() {
            self.leave.cancel();
        }
        let mut settled = lock(&self.settled);
        settled.take_if(|sender| sender.is_closed());
        if settled.is_some() && (core.standing() != Standing::Working || core.state().is_finished()) {
            let state = core.state().summary(core.activity()).state;
            if is_settled(state)
                && let Some(sender) = settled.take()
            {
                let _ = sender.send(state);
            }
        }
    }

    fn remark(&self, text: &str) {
        self.observers.iter().for_each(|observer| observer.remark(text));
    }
}
