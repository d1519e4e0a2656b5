//! The loop that drives one run: decide, commit, start work, wait.

use std::{pin::pin, sync::Arc};

use futures_util::{
    FutureExt,
    future::{Either, maybe_done, select},
};
use rollbook_storage::{Error as StoreError, RunId, Store};
use tokio_util::sync::CancellationToken;

use super::{
    Error, Executor, Reader, Result, Session, broken, catch_panic, passivation::PassivatedRun,
    retry_while_unreachable, tasks::Tasks, wait_for_message,
};
use crate::{Core, Entry, Intent, Moment, Standing, Workflow, core::CoreExt, dispatcher::Dispatcher};

/// When a driver leaves a run that is not finished.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Conduct {
    /// Keep driving the run while it waits for a person.
    pub stay: bool,
    /// When this is cancelled, the driver finishes urgent work, starts nothing else, and leaves.
    pub leave: CancellationToken,
    /// When this is cancelled, the driver starts no work at all. It leaves as soon as no change is running
    /// that would be lost with this process.
    pub(super) shutdown: CancellationToken,
}

impl Conduct {
    /// Creates a conduct from its two fields.
    pub fn new(stay: bool, leave: CancellationToken) -> Self {
        Self { stay, leave, shutdown: CancellationToken::new() }
    }
}

/// Adds a token that shuts the driver down, as when a server exits.
///
/// A passivated run is not reloaded just to be left. For such a run, [`drive`] returns an error at once, and
/// the lease ends when the store is closed.
pub fn with_shutdown(conduct: Conduct, shutdown: CancellationToken) -> Conduct {
    Conduct { shutdown, ..conduct }
}

/// Drives a run until it is finished or its [`Conduct`] says to leave, and then releases the lease.
///
/// The run's work is paused while this process cannot be sure that it holds the lease. If the lease is lost,
/// the work is dropped and the error is `Fenced`.
///
/// `observe` sees every entry once it is committed. Dropping the future is as safe as a crash.
pub async fn drive<W: Workflow>(
    mut session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    conduct: Conduct,
    mut observe: impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send,
) -> Result<Reader<W>> {
    loop {
        // The inner futures are boxed, so that a passivated run does not keep their memory.
        let end = Box::pin(drive_leased(session, executor.clone(), conduct.clone(), &mut observe)).await?;
        session = match end {
            DriveEnd::Passivated(run) => run.activate(&conduct).await?,
            DriveEnd::Released(reader) if reader.core.standing() != Standing::Finished => return Ok(reader),
            DriveEnd::Released(reader) => {
                match Box::pin(acquire_if_signalled(reader.store.clone(), &reader.run)).await? {
                    Some(session) => session,
                    None => return Ok(reader),
                }
            }
        };
    }
}

/// The callback that sees each batch of entries once it is committed.
type Observer<'a, W> = &'a mut (dyn FnMut(&Core<W>, &[Entry<<W as Workflow>::Event>]) + Send);

/// Why `drive_leased` returned.
enum DriveEnd<W: Workflow> {
    /// The lease has been released.
    Released(Reader<W>),
    /// The run is idle and still leased.
    Passivated(Box<PassivatedRun<W>>),
}

/// Leases a finished run again if a signal arrived just as the run ended.
///
/// No process picks up a finished run, so the signal would stay in the inbox and take effect at the next command.
/// The sender of a later signal finds the run without a driver, and records the signal itself.
async fn acquire_if_signalled<W: Workflow>(store: Arc<dyn Store>, run: &RunId) -> Result<Option<Session<W>>> {
    if store.inbox(run).await.unwrap_or_default().is_empty() {
        return Ok(None);
    }
    match Session::acquire(store, run).await {
        Err(Error::Store(StoreError::Driven { .. })) => Ok(None),
        session => session.map(Some),
    }
}

async fn drive_leased<W: Workflow>(
    mut session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    conduct: Conduct,
    observe: Observer<'_, W>,
) -> Result<DriveEnd<W>> {
    let (run, head) = (session.lease.run.clone(), session.core().head());
    let (lease_guard, attached) = (session.reader.store.lease_guard(&session.lease), session.attached.take());
    let mut driver = Driver {
        dispatcher: Dispatcher::new(session.core()).attached(attached.is_some()),
        context: attached.map_or_else(W::Context::default, |context| *context),
        tasks: Tasks::new(executor.clone(), lease_guard.clone(), session.clock.clone()),
        session,
        executor,
        conduct,
    };
    let result = tokio::select! {
        biased;
        () = lease_guard.ended() => Err(StoreError::Fenced(run.clone()).into()),
        result = catch_panic(&run, head, driver.drive_with_reloads(observe)) => result,
    };
    // Whoever takes the run next must find none of this work still going on.
    drop(driver.tasks);
    match result {
        Ok(StopReason::Passivate(last_message)) => {
            Ok(DriveEnd::Passivated(PassivatedRun::new(driver.session, driver.context, last_message)))
        }
        result => result.and(driver.session.close().await).map(DriveEnd::Released),
    }
}

struct Driver<W: Workflow> {
    session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    context: W::Context,
    conduct: Conduct,
    tasks: Tasks<W>,
    dispatcher: Dispatcher<W>,
}

/// Why a driver no longer needs its run's state.
enum StopReason {
    /// The driver should release the run.
    Leave,
    /// The run is idle until a timer expires or a message arrives after the one with this id.
    Passivate(u64),
}

impl<W: Workflow> Driver<W> {
    /// Drives the run, and reloads it after each conflict or outage of the store.
    async fn drive_with_reloads(&mut self, observe: Observer<'_, W>) -> Result<StopReason> {
        loop {
            match self.drive_loaded(observe).await {
                Err(error) => self.check_recoverable(error)?,
                done => return done,
            }
            while let Err(error) = Box::pin(self.reload()).await {
                self.check_recoverable(error)?;
            }
        }
    }

    /// Returns the error if reloading the run would not help, or if the store is unreachable and the driver
    /// has been asked to leave.
    fn check_recoverable(&self, error: Error) -> Result<()> {
        match &error {
            Error::Store(StoreError::Unreachable(_)) if !self.conduct.leave.is_cancelled() => {}
            Error::Store(StoreError::Conflict(_)) => {}
            _ => return Err(error),
        }
        tracing::info!(run = %self.session.lease.run, %error, "reloading");
        Ok(())
    }

    /// Drives the run from a freshly loaded state, until that state is no longer needed or a commit fails.
    async fn drive_loaded(&mut self, observe: Observer<'_, W>) -> Result<StopReason> {
        let is_new = std::mem::take(&mut self.session.is_new);
        // Signals are read before attaching, because a signal may change the context that the run needs.
        let signalled = if is_new { None } else { self.session.read_inbox().await? };
        let must_attach = self.dispatcher.must_attach(self.session.core());
        if must_attach || signalled.is_some() && self.is_context_outdated().await {
            self.attach().await?;
        }
        if self.session.is_outdated {
            self.session.input(Core::note_outdated)?;
        }
        let mut last_message = signalled.unwrap_or(0);
        let (store, run) = (self.session.reader.store.clone(), self.session.lease.run.clone());
        let wait_for = |after| maybe_done(wait_for_message(&store, &run, after));
        let mut next_message = wait_for(last_message);
        loop {
            let leaving = self.conduct.leave.is_cancelled();
            let is_shutting_down = self.conduct.shutdown.is_cancelled();
            let offset = self.session.clock.offset();
            let is_done_deciding = self.session.input(|core, now| {
                core.note_clock(offset, now)?;
                if is_shutting_down {
                    self.dispatcher.settle(core, now)
                } else {
                    self.dispatcher.decide(core, Moment { now, leaving })
                }
            })?;
            for (ticket, lookup) in self.session.core().new_changes() {
                self.executor.reserve(&ticket, &lookup);
            }
            // The wait for messages is polled during the commit, because it may hold a lock that the commit
            // needs.
            let batch = poll_alongside(self.session.commit(), &mut next_message).await?;

            let Reader { core, run, .. } = &self.session.reader;
            let commands = self.dispatcher.committed(core, &batch, &self.context).map_err(broken(run))?;
            self.tasks.execute(&self.session.reader, commands);
            observe(core, &batch.entries);
            drop(batch);

            if !is_done_deciding {
                continue;
            }
            if Dispatcher::is_over(core, self.conduct.stay, leaving)
                || is_shutting_down && !self.needs_this_process()
            {
                return Ok(StopReason::Leave);
            }
            if self.conduct.stay
                && !self.conduct.leave.is_cancelled()
                && PassivatedRun::is_idle(core, self.session.clock.now())
            {
                return Ok(StopReason::Passivate(last_message));
            }
            tokio::select! {
                biased;
                () = &mut next_message => {
                    std::pin::Pin::new(&mut next_message).take_output().transpose()?;
                    last_message = self.session.read_inbox().await?.unwrap_or(last_message);
                    if self.is_context_outdated().await {
                        self.attach().await?;
                    }
                    next_message = wait_for(last_message);
                }
                () = self.conduct.leave.cancelled(), if !leaving => {}
                () = self.conduct.shutdown.cancelled(), if !is_shutting_down => {}
                completion = self.tasks.next() => self.dispatcher.complete(completion?),
            }
            // Other tasks that have already ended share the next commit.
            while let Some(completion) = self.tasks.next().now_or_never() {
                self.dispatcher.complete(completion?);
            }
        }
    }

    /// Whether a change is running whose outcome would be lost if this process exited.
    fn needs_this_process(&self) -> bool {
        let core = self.session.core();
        let effects = core.open().iter().filter(|(_, open)| open.intent == Intent::Effect);
        let mut lookups = effects.filter_map(|(at, _)| core.state().lookup(at));
        lookups.any(|lookup| !self.executor.outlives_process(&lookup))
    }

    /// Whether the run now needs a different context, for example because a signal has changed its secrets.
    async fn is_context_outdated(&mut self) -> bool {
        if self.session.core().standing() == Standing::Finished {
            return false;
        }
        let context = self.executor.context(self.session.core().state());
        context.await != self.context
    }

    async fn attach(&mut self) -> Result<()> {
        let context = self.executor.context(self.session.core().state());
        self.context = context.await;
        self.session.input(|core, now| self.dispatcher.attach(core, self.executor.site(), &self.context, now))
    }

    async fn reload(&mut self) -> Result<()> {
        let store = self.session.reader.store.clone();
        // Writes are applied in order. So after this empty write, the failed commit has either been applied
        // or never will be. If it were applied after the reload, it could remove a signal from the inbox
        // unnoticed.
        retry_while_unreachable(|| store.write_cells(Vec::new())).await?;
        let loaded = Session::load(store, self.session.lease.clone()).await?;
        self.session =
            Session { clock: self.session.clock.clone(), is_outdated: self.session.is_outdated, ..loaded };
        let commands = self.dispatcher.reloaded(self.session.core());
        self.tasks.execute(&self.session.reader, commands);
        Ok(())
    }
}

/// Awaits `main`, and polls `other` meanwhile.
async fn poll_alongside<T>(main: impl Future<Output = T>, other: impl Future<Output = ()>) -> T {
    match select(pin!(main), pin!(other)).await {
        Either::Left((output, _)) => output,
        Either::Right(((), main)) => main.await,
    }
}
