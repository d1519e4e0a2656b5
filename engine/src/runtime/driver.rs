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
    /// Stay while only a person can move the run on.
    pub stay: bool,
    /// Once cancelled: see urgent work through, start nothing else, and leave.
    pub leave: CancellationToken,
    /// Once cancelled: start no work at all, and leave when no change is under way that would end with this process.
    #[doc(hidden)]
    pub shutdown: CancellationToken,
}

impl Conduct {
    /// The conduct with these two fields.
    pub fn new(stay: bool, leave: CancellationToken) -> Self {
        Self { stay, leave, shutdown: CancellationToken::new() }
    }
}

/// Drives a run until it is finished or its [`Conduct`] says to leave, and gives the lease back.
///
/// Its work stands still while the lease is in doubt, and is dropped with the error `Fenced` once that is over.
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

/// Where a driver has stopped.
pub enum Driven<W: Workflow> {
    /// It has given the lease back.
    Left(Reader<W>),
    /// It stays with the run, in which nothing will happen soon.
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

/// Why a driver needs its run's state no longer.
enum Break {
    /// It is time to give the run up.
    Leave,
    /// Nothing will happen soon, unless a message comes after the one with this id.
    Doze(u64),
}

impl<W: Workflow> Driver<W> {
    /// Drives through conflicts, and through any time without the store unless it is asked to leave.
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

    /// Passes on an error that a reload cannot mend.
    fn outlast(&self, error: Error) -> Result<(), Error> {
        match &error {
            Error::Store(StoreError::Unreachable(_)) if !self.conduct.leave.is_cancelled() => {}
            Error::Store(StoreError::Conflict(_)) => {}
            _ => return Err(error),
        }
        tracing::info!(run = %self.session.lease.run, %error, "reloading");
        Ok(())
    }

    /// Drives from a freshly loaded state until that is no longer needed, or a commit fails.
    async fn attempt(
        &mut self,
        observe: &mut (impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send),
    ) -> Result<Break, Error> {
        let is_new = std::mem::take(&mut self.session.is_new);
        // Signals come first, since one may change what the run needs of this process.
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
            // Left unpolled, the wait for mail could hold a lock that the commit needs.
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
            // Whatever else has ended shares the commit.
            while let Some(landing) = self.flights.next().now_or_never() {
                self.pilot.land(landing?);
            }
        }
    }

    /// Whether a change is under way whose outcome would be lost if this process left.
    fn needs_this_process(&self) -> bool {
        let core = self.session.core();
        let effects = core.open().iter().filter(|(_, open)| open.intent == Intent::Effect);
        effects
            .filter_map(|(at, _)| core.state().lookup(at))
            .any(|lookup| !self.executor.outlives_process(&lookup))
    }

    /// Whether a signal has changed what the run needs of this process, or asks for another look at it.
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
        // Writes keep their order, so after this one a commit that was given up has landed or never will.
        // One that landed later could take a signal out of the inbox unseen.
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
