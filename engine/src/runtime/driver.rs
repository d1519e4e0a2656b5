//! The loop that drives one run: decide, commit, start work, wait.

use std::{pin::pin, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Either, MaybeDone, maybe_done, select},
};
use rollbook_storage::Error as StoreError;
use tokio_util::sync::CancellationToken;

use super::{Doze, Error, Executor, Reader, Session, broken, contained, flights::Flights, mail, patiently};
use crate::{Core, Entry, Intent, Moment, Pilot, Standing, Workflow};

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
    #[doc(hidden)]
    pub shutdown: CancellationToken,
}

impl Conduct {
    /// Creates a conduct from its two fields.
    pub fn new(stay: bool, leave: CancellationToken) -> Self {
        Self { stay, leave, shutdown: CancellationToken::new() }
    }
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
) -> Result<Reader<W>, Error> {
    loop {
        match Box::pin(drive_while_awake(session, executor.clone(), conduct.clone(), &mut observe)).await? {
            Driven::Left(reader) => return Ok(reader),
            Driven::Dozing(doze) => session = doze.wake(&conduct.leave).await?,
        }
    }
}

/// Why `drive_leased` returned.
pub enum Driven<W: Workflow> {
    /// The lease has been released.
    Left(Reader<W>),
    /// The run is idle and still leased.
    Dozing(Box<Doze<W>>),
}

/// [`drive`], for a caller that has things of its own to let go of while the run dozes.
pub async fn drive_while_awake<W: Workflow>(
    mut session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    conduct: Conduct,
    mut observe: impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send,
) -> Result<Driven<W>, Error> {
    loop {
        let reader = match drive_leased(session, executor.clone(), conduct.clone(), &mut observe).await? {
            Driven::Left(reader) if reader.core.standing() == Standing::Finished => reader,
            driven => return Ok(driven),
        };
        // Nobody takes a finished run up, so a signal that came with its end would lie in wait for the next command.
        // The sender of one that comes after this look finds the run without a driver, and records it itself.
        let (store, run) = (reader.store.clone(), reader.run.clone());
        if store.inbox(&run).await.unwrap_or_default().is_empty() {
            return Ok(Driven::Left(reader));
        }
        session = match Box::pin(Session::acquire(store, &run)).await {
            Err(Error::Store(StoreError::Driven { .. })) => return Ok(Driven::Left(reader)),
            session => session?,
        };
    }
}

async fn drive_leased<W: Workflow>(
    mut session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    conduct: Conduct,
    observe: &mut (impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send),
) -> Result<Driven<W>, Error> {
    let (run, head) = (session.lease.run.clone(), session.core().head());
    let (tenure, attached) = (session.reader.store.tenure(&session.lease), session.attached.take());
    let mut driver = Driver {
        pilot: Pilot::new(session.core()).attached(attached.is_some()),
        context: attached.map_or_else(W::Context::default, |context| *context),
        flights: Flights::new(executor.clone(), tenure.clone(), session.clock.clone()),
        session,
        executor,
        conduct,
    };
    let result = tokio::select! {
        biased;
        () = tenure.ended() => Err(StoreError::Fenced(run.clone()).into()),
        result = contained(&run, head, driver.persist(observe)) => result,
    };
    // Whoever takes the run next must find none of this work still going on.
    drop(driver.flights);
    match result {
        Ok(Break::Doze(last_message)) => {
            Ok(Driven::Dozing(Doze::new(driver.session, driver.context, last_message)))
        }
        result => result.and(driver.session.close().await).map(Driven::Left),
    }
}

struct Driver<W: Workflow> {
    session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    context: W::Context,
    conduct: Conduct,
    flights: Flights<W>,
    pilot: Pilot<W>,
}

/// Why a driver no longer needs its run's state.
enum Break {
    /// The driver should release the run.
    Leave,
    /// The run is idle until a timer expires or a message arrives after the one with this id.
    Doze(u64),
}

impl<W: Workflow> Driver<W> {
    /// Drives the run, and reloads it after each conflict or outage of the store.
    async fn persist(
        &mut self,
        observe: &mut (impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send),
    ) -> Result<Break, Error> {
        loop {
            match self.attempt(observe).await {
                Err(error) => self.outlast(error)?,
                done => return done,
            }
            while let Err(error) = Box::pin(self.reload()).await {
                self.outlast(error)?;
            }
        }
    }

    /// Returns the error if reloading the run would not help, or if the store is unreachable and the driver
    /// has been asked to leave.
    fn outlast(&self, error: Error) -> Result<(), Error> {
        match &error {
            Error::Store(StoreError::Unreachable(_)) if !self.conduct.leave.is_cancelled() => {}
            Error::Store(StoreError::Conflict(_)) => {}
            _ => return Err(error),
        }
        tracing::info!(run = %self.session.lease.run, %error, "reloading");
        Ok(())
    }

    /// Drives the run from a freshly loaded state, until that state is no longer needed or a commit fails.
    async fn attempt(
        &mut self,
        observe: &mut (impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send),
    ) -> Result<Break, Error> {
        let is_new = std::mem::take(&mut self.session.is_new);
        // Signals are read before attaching, because a signal may change the context that the run needs.
        let signalled = if is_new { None } else { self.session.read_inbox().await? };
        if self.pilot.must_attach(self.session.core()) || signalled.is_some() && self.is_outdated().await {
            self.attach().await?;
        }
        let mut last_message = signalled.unwrap_or(0);
        let mut mail = self.mail(last_message);
        loop {
            let leaving = self.conduct.leave.is_cancelled();
            let (is_shutting_down, offset) =
                (self.conduct.shutdown.is_cancelled(), self.session.clock.offset());
            let rested = self.session.input(|core, now| {
                core.note_clock(offset, now)?;
                if is_shutting_down {
                    self.pilot.settle(core, now)
                } else {
                    self.pilot.decide(core, Moment { now, leaving })
                }
            })?;
            for (ticket, lookup) in self.session.core().new_changes() {
                self.executor.reserve(&ticket, &lookup);
            }
            // The wait for messages is polled during the commit, because it may hold a lock that the commit
            // needs.
            let batch = beside(self.session.commit(), &mut mail).await?;

            let Reader { core, run, .. } = &self.session.reader;
            let orders = self.pilot.committed(core, &batch, &self.context).map_err(broken(run))?;
            self.flights.obey(&self.session.reader, orders);
            observe(core, &batch.entries);
            drop(batch);

            if !rested {
                continue;
            }
            if Pilot::is_over(core, self.conduct.stay, leaving)
                || is_shutting_down && !self.needs_this_process()
            {
                return Ok(Break::Leave);
            }
            if self.conduct.stay
                && !self.conduct.leave.is_cancelled()
                && Doze::suits(core, self.session.clock.now())
            {
                return Ok(Break::Doze(last_message));
            }
            tokio::select! {
                biased;
                () = &mut mail => {
                    std::pin::Pin::new(&mut mail).take_output().transpose()?;
                    last_message = self.session.read_inbox().await?.unwrap_or(last_message);
                    if self.is_outdated().await {
                        self.attach().await?;
                    }
                    mail = self.mail(last_message);
                }
                () = self.conduct.leave.cancelled(), if !leaving => {}
                () = self.conduct.shutdown.cancelled(), if !is_shutting_down => {}
                landing = self.flights.next() => self.pilot.land(landing?),
            }
            // Other tasks that have already ended share the next commit.
            while let Some(landing) = self.flights.next().now_or_never() {
                self.pilot.land(landing?);
            }
        }
    }

    /// Whether a change is running whose outcome would be lost if this process exited.
    fn needs_this_process(&self) -> bool {
        let core = self.session.core();
        let effects = core.open().iter().filter(|(_, open)| open.intent == Intent::Effect);
        effects
            .filter_map(|(at, _)| core.state().lookup(at))
            .any(|lookup| !self.executor.outlives_process(&lookup))
    }

    /// Whether the run now needs a different context, for example because a signal has changed its secrets.
    async fn is_outdated(&mut self) -> bool {
        if self.session.core().standing() == Standing::Finished {
            return false;
        }
        let context = self.executor.context(self.session.core().state());
        context.await != self.context
    }

    async fn attach(&mut self) -> Result<(), Error> {
        let context = self.executor.context(self.session.core().state());
        self.context = context.await;
        self.session.input(|core, now| self.pilot.attach(core, self.executor.site(), &self.context, now))
    }

    fn mail(&self, after: u64) -> MaybeDone<BoxFuture<'static, Result<(), StoreError>>> {
        maybe_done(mail(&self.session.reader.store, &self.session.lease.run, after))
    }

    async fn reload(&mut self) -> Result<(), Error> {
        let store = self.session.reader.store.clone();
        // Writes are applied in order. So after this empty write, the failed commit has either been applied
        // or never will be. If it were applied after the reload, it could remove a signal from the inbox
        // unnoticed.
        patiently(|| store.write_cells(Vec::new())).await?;
        let loaded = Session::load(store, self.session.lease.clone()).await?;
        self.session = Session { clock: self.session.clock.clone(), ..loaded };
        let orders = self.pilot.reloaded(self.session.core());
        self.flights.obey(&self.session.reader, orders);
        Ok(())
    }
}

/// Awaits `main`, and polls `other` meanwhile.
async fn beside<T>(main: impl Future<Output = T>, other: impl Future<Output = ()>) -> T {
    match select(pin!(main), pin!(other)).await {
        Either::Left((output, _)) => output,
        Either::Right(((), main)) => main.await,
    }
}
