//! The loop that drives one run: decide, commit, start work, wait.

use std::{collections::HashSet, sync::Arc};

use chrono::Utc;
use futures_util::{FutureExt, future::BoxFuture};
use rollbook_storage::{Error as StoreError, Until};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    Error, Executor, Reader, Session,
    flights::{Flights, Landing},
    patiently,
};
use crate::{Core, Ending, Entry, Intent, Moment, Role, Standing, Workflow};

/// When a driver leaves a run that is not finished.
#[derive(Clone, Default)]
pub struct Conduct {
    /// Stay while only a person can move the run on.
    pub stay: bool,
    /// Once cancelled: see urgent work through, start nothing else, and leave.
    pub leave: CancellationToken,
}

/// Drives a run until it is finished or its [`Conduct`] says to leave, and gives the lease back.
///
/// `observe` sees every entry once it is committed. Dropping the future is as safe as a crash.
pub async fn drive<W: Workflow>(
    session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    conduct: Conduct,
    mut observe: impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send,
) -> Result<Reader<W>, Error> {
    let mut driver = Driver {
        context: W::Context::default(),
        acknowledged: session.core().head(),
        flights: Flights::new(executor.clone()),
        landings: Vec::new(),
        is_attached: false,
        session,
        executor,
        conduct,
    };
    let result = loop {
        match driver.attempt(&mut observe).await {
            Err(Error::Store(error @ (StoreError::Conflict(_) | StoreError::Unreachable(_)))) => {
                tracing::info!(run = %driver.session.reader.run, %error, "reloading");
                if let Err(error) = Box::pin(driver.reload()).await {
                    break Err(error);
                }
            }
            result => break result,
        }
    };
    // What is seldom done is boxed, so that a run which only waits takes little memory.
    let closed = Box::pin(driver.session.close()).await;
    result.and(closed)
}

struct Driver<W: Workflow> {
    session: Session<W>,
    executor: Arc<dyn Executor<W>>,
    context: W::Context,
    conduct: Conduct,
    flights: Flights<W>,
    /// Kept until committed, so that a reload does not turn a known outcome into an unknown one.
    landings: Vec<Landing<W::Outcome>>,
    /// The head as of the last commit known to have landed. No later intent has been acted on.
    acknowledged: u64,
    /// Whether the log says that this process has taken the run up.
    is_attached: bool,
}

impl<W: Workflow> Driver<W> {
    /// Drives from a freshly loaded state until it is time to leave, or a commit fails.
    async fn attempt(
        &mut self,
        observe: &mut (impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send),
    ) -> Result<(), Error> {
        // Signals come first, since one may change what the run needs of this process.
        let mut last_message = self.session.read_inbox().await?.unwrap_or(0);
        if !self.is_attached && self.session.core().standing() != Standing::Finished {
            self.attach().await?;
        }
        // A deadline that passed while no engine ran must be seen before the run is judged to wait for a person.
        let now = Utc::now();
        for (at, open) in self.session.core().open() {
            if matches!(open.intent, Intent::Timer(until) if until <= now) {
                self.landings.push(Landing { at: at.clone(), seq: open.seq, ending: Ending::Elapsed });
            }
        }
        let mut mail = self.mail(last_message);
        let mut tended = false;
        loop {
            let mut quiet = Vec::new();
            for Landing { at, seq, ending } in &self.landings {
                let pause = self.session.input(|core| core.conclude(at, *seq, ending, Utc::now()))?;
                quiet.extend(pause.map(|pause| (at.clone(), *seq, pause)));
            }
            let leaving = self.conduct.leave.is_cancelled();
            let rested = self.session.input(|core| core.advance(Moment { now: Utc::now(), leaving }))?;
            let batch = self.session.commit().await?;
            self.landings.clear();
            self.is_attached = true;

            let reader = &self.session.reader;
            for closed in &batch.closed {
                self.flights.unlist(closed.seq);
                if closed.intent == Intent::Effect {
                    self.executor.forget(&reader.core.ticket(closed));
                }
            }
            let touched = batch
                .entries
                .iter()
                .filter(|entry| matches!(entry.role, Some(Role::Opens(..) | Role::Stops)));
            let touched = touched.filter_map(|entry| reader.core.open().get_key_value(&entry.at));
            let loaded = (!tended).then(|| reader.core.open()).into_iter().flatten();
            for work in loaded.chain(touched) {
                self.flights.tend(reader, &self.context, work, work.1.seq <= self.acknowledged, None)?;
            }
            for (at, seq, pause) in quiet {
                if let Some(work) = reader.core.open().get_key_value(&at).filter(|(_, open)| open.seq == seq)
                {
                    self.flights.unlist(seq);
                    self.flights.tend(reader, &self.context, work, false, Some(pause))?;
                }
            }
            (tended, self.acknowledged) = (true, reader.core.head());
            observe(&reader.core, &batch.entries);

            if !rested {
                continue;
            }
            let is_over = match reader.core.standing() {
                Standing::Finished => true,
                Standing::Stalled if !self.conduct.stay => true,
                _ => leaving && reader.core.activity().urgent == 0,
            };
            if is_over {
                return Ok(());
            }
            tokio::select! {
                            biased;
                            arrived = &mut mail => {
                                arrived?;
                                last_message = self.session.read_inbox().await?.unwrap_or(last_message);
                                // A signal may change what the run needs of this process.
                                let context = self.executor.context(self.session.core().state());
            if context.await != self.context {
                                    self.is_attached = false;
                                    self.attach().await?;
                                }
                                mail = self.mail(last_message);
                            }
                            () = self.conduct.leave.cancelled(), if !leaving => {}
                            landing = self.flights.next() => self.landings.push(landing?),
                        }
            // Whatever else has ended shares the commit.
            while let Some(landing) = self.flights.next().now_or_never() {
                self.landings.push(landing?);
            }
        }
    }

    async fn attach(&mut self) -> Result<(), Error> {
        let context = self.executor.context(self.session.core().state());
        self.context = context.await;
        self.session.input(|core| core.attach(self.executor.site(), &self.context, Utc::now()))
    }

    /// The wait has a task of its own. Left unpolled during a commit, it could hold a lock that the commit needs.
    fn mail(&self, after: u64) -> BoxFuture<'static, Result<(), StoreError>> {
        let Reader { store, run, .. } = &self.session.reader;
        let (store, run) = (store.clone(), run.clone());
        async move {
            let mut task = JoinSet::new();
            task.spawn(
                async move { patiently(|| store.wait(Until::Mail { run: run.clone(), after })).await },
            );
            let ended = task.join_next().await.and_then(Result::ok);
            ended.unwrap_or_else(|| Err(StoreError::Unusable("a wait on the store was cut short".into())))
        }
        .boxed()
    }

    /// Reads the run again. Work under way goes on, unless the log says that it is over.
    async fn reload(&mut self) -> Result<(), Error> {
        let Reader { store, run, .. } = &self.session.reader;
        let (store, run) = (store.clone(), run.clone());
        patiently(|| store.info(&run)).await?;
        self.session.reload().await?;

        // A lock that looked free may be what the commit failed on, so that wait starts again.
        let (stale, kept) =
            self.landings.drain(..).partition(|landing| matches!(landing.ending, Ending::Locked { .. }));
        self.landings = kept;
        let mut open: HashSet<u64> = self.session.core().open().values().map(|open| open.seq).collect();
        for Landing { seq, .. } in Vec::into_iter(stale) {
            open.remove(&seq);
        }
        for seq in self.flights.listed().into_iter().filter(|seq| !open.contains(seq)) {
            self.flights.unlist(seq);
        }
        Ok(())
    }
}
