//! Drives every unfinished run that no other process does.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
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

use crate::{
    error::Error,
    limits::{PARALLEL_CLAIMS, RETRY_PAUSE, SET_ASIDE, STORE_ASIDE},
    operations::{Book, Observer},
};

/// Gives a run's state when it first comes to rest under its driver.
pub type Rested = oneshot::Receiver<State>;

pub struct Supervisor {
    book: Book,
    /// Each hears once of every entry that this server commits as it drives a run.
    observers: Vec<Arc<dyn Observer>>,
    /// The runs that are left alone, and until when.
    aside: Mutex<HashMap<RunId, Instant>>,
    /// A call has found the store unusable, which may be true of one run alone.
    doubt: Notify,
    /// Tells the drivers to start nothing more.
    shutdown: CancellationToken,
    drivers: TaskTracker,
    stop: CancellationToken,
}

impl Supervisor {
    pub fn new(book: Book, observers: Vec<Arc<dyn Observer>>, stop: CancellationToken) -> Self {
        Self {
            book,
            observers,
            aside: Mutex::default(),
            doubt: Notify::new(),
            shutdown: CancellationToken::new(),
            drivers: TaskTracker::new(),
            stop,
        }
    }

    /// Starts nothing more, and returns once every request under way has its outcome in the store.
    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.drivers.close();
        self.drivers.wait().await;
    }

    /// Returns only when the store takes no more writes. It may then need this process gone to be mended.
    pub async fn run(self: &Arc<Self>) -> Error {
        tokio::select! {
            error = self.await_breakdown() => error.into(),
            never = self.take_up_runs() => match never {},
        }
    }

    async fn await_breakdown(&self) -> StoreError {
        loop {
            self.doubt.notified().await;
            if let Err(error @ StoreError::Unusable(_)) = self.book.store().write_cells(Vec::new()).await {
                return error;
            }
        }
    }

    /// Has the store checked, if this error casts doubt on it.
    pub fn consider(&self, error: &Error) {
        if let Error::Engine(runtime::Error::Store(StoreError::Unusable(_))) = error {
            self.doubt.notify_one();
        }
    }

    async fn take_up_runs(self: &Arc<Self>) -> std::convert::Infallible {
        let mut is_out = false;
        loop {
            let result = match self.claim_all().await {
                Ok(()) => {
                    if std::mem::take(&mut is_out) {
                        tracing::info!("the store is back");
                    }
                    self.await_work().await
                }
                failure => failure,
            };
            if let Err(error) = result {
                if !std::mem::replace(&mut is_out, true) {
                    tracing::warn!("{error}; still trying");
                }
                self.consider(&error.into());
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// The oldest go first, so that runs queue for a fleet much as they were submitted. A server that wins a
    /// lease is busy reading the run while one that lost goes on to the next, which spreads the runs.
    async fn claim_all(self: &Arc<Self>) -> Result<(), StoreError> {
        let infos = self.book.store().list(Query { undriven: true, ..Query::default() }).await?;
        let runs: Vec<RunId> = {
            let (mut aside, now) = (self.aside(), Instant::now());
            aside.retain(|_, until| *until > now);
            infos.into_iter().rev().map(|info| info.id).filter(|run| !aside.contains_key(run)).collect()
        };
        let claim = async |run: RunId| match Session::acquire(self.book.store().clone(), &run).await {
            Ok(session) => drop(self.drive(session)),
            Err(error) => self.give_up(run, error.into()),
        };
        stream::iter(runs).for_each_concurrent(PARALLEL_CLAIMS, claim).await;
        Ok(())
    }

    async fn await_work(&self) -> Result<(), StoreError> {
        let (except, due) = {
            let aside = self.aside();
            (aside.keys().cloned().collect(), aside.values().min().copied())
        };
        tokio::select! {
            found = self.book.store().wait(Until::Undriven { except }) => found,
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => Ok(()),
        }
    }

    /// Drives a run that this process has leased, from now until it is finished.
    pub fn drive(self: &Arc<Self>, session: Session<Run>) -> Rested {
        let (sender, rested) = oneshot::channel();
        let (this, run) = (self.clone(), RunId(session.core().state().submission().id.clone()));
        self.drivers.spawn(async move {
            let conduct = with_shutdown(Conduct::new(true, Default::default()), this.shutdown.clone());
            let driver = Driver { observers: &this.observers, rested: Mutex::new(Some(sender)) };
            tokio::select! {
                biased;
                () = this.stop.cancelled() => {}
                driven = this.book.drive(session, &conduct, &driver) => if let Err(error) = driven {
                    this.give_up(run.clone(), error);
                },
            }
            this.observers.iter().for_each(|observer| observer.left(&run));
        });
        rested
    }

    /// A run's state once it is at rest, or after `limit`. With `rested` the store need not be asked.
    pub async fn await_rest(
        &self,
        run: &RunId,
        rested: Option<Rested>,
        limit: Duration,
    ) -> Result<State, Error> {
        let store = self.book.store();
        let look = async || {
            let info = store.info(run).await?;
            Ok::<_, Error>((runtime::summary::<Run>(&info)?.state.given(info.driver.is_some()), info))
        };
        let rest = async {
            if let Some(Ok(state)) = OptionFuture::from(rested).await {
                return Ok::<_, Error>(state);
            }
            loop {
                let (state, RunInfo { id, head, driver, .. }) = look().await?;
                if is_at_rest(state) {
                    return Ok(state);
                }
                store.wait(Until::RunMoves { run: id, head, driven: driver.is_some() }).await?;
            }
        };
        match timeout(limit, rest).await {
            Ok(state) => state,
            Err(_) => Ok(look().await?.0),
        }
    }

    fn give_up(&self, run: RunId, error: Error) {
        let pause = match &error {
            _ if self.shutdown.is_cancelled() || self.stop.is_cancelled() => return,
            Error::Engine(runtime::Error::Store(StoreError::Driven { .. })) => return,
            Error::Engine(runtime::Error::Store(StoreError::Fenced(_))) => {
                return tracing::info!(%run, "the lease has ended, so the run is any server's to take");
            }
            Error::Engine(runtime::Error::Store(StoreError::Unreachable(_) | StoreError::Conflict(_))) => {
                tracing::warn!(%run, "{error}; still trying");
                RETRY_PAUSE
            }
            error => {
                // A full disk passes sooner than a fault in the run.
                let is_store = matches!(error, Error::Engine(runtime::Error::Store(_)));
                let pause = if is_store { STORE_ASIDE } else { SET_ASIDE };
                tracing::error!(%run, "{error}; the run is set aside for {}s", pause.as_secs());
                pause
            }
        };
        self.consider(&error);
        self.aside().insert(run, Instant::now() + pause);
    }

    fn aside(&self) -> MutexGuard<'_, HashMap<RunId, Instant>> {
        self.aside.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether it has ended, or only a person can move it on.
fn is_at_rest(state: State) -> bool {
    state.is_final() || matches!(state, State::Waiting | State::Paused)
}

/// Hears of one run.
struct Driver<'a> {
    observers: &'a [Arc<dyn Observer>],
    rested: Mutex<Option<oneshot::Sender<State>>>,
}

impl Observer for Driver<'_> {
    fn stays_for_notifications(&self) -> bool {
        true
    }

    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        self.observers.iter().for_each(|observer| observer.committed(core, entries));
        let mut rested = self.rested.lock().unwrap_or_else(PoisonError::into_inner);
        rested.take_if(|sender| sender.is_closed());
        if rested.is_some() && (core.standing() != Standing::Working || core.state().is_finished()) {
            let state = core.state().summary(core.activity()).state;
            if let Some(sender) = rested.take_if(|_| is_at_rest(state)) {
                let _ = sender.send(state);
            }
        }
    }

    fn remark(&self, text: &str) {
        self.observers.iter().for_each(|observer| observer.remark(text));
    }
}
