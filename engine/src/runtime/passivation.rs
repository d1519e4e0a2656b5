//! Passivation: an idle run keeps its lease but drops its state from memory until something happens.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use rollbook_storage::{Error as StoreError, Store, internal::Lease};

use super::{
    Conduct, Error, Result, Session, catch_panic, clock::Clock, retry_while_unreachable, session::release,
    wait_for_message,
};
use crate::{Core, Intent, Period, Time, Workflow};

/// A shorter wait is not worth the cost of reloading the run. Each event in the run's history adds a
/// millisecond.
const SHORTEST_IDLE_MILLIS: u64 = 2000;

/// An idle run, which takes little memory however large its state is. It still holds the lease, so the caller
/// must call [`activate`](Self::activate).
pub(super) struct PassivatedRun<W: Workflow> {
    store: Arc<dyn Store>,
    lease: Lease,
    context: W::Context,
    last_message: u64,
    clock: Clock,
    /// When the earliest timer expires.
    timer: Option<Time>,
    /// When the earliest alarm expires.
    alarm: Option<Time>,
}

impl<W: Workflow> PassivatedRun<W> {
    /// Whether the run only waits for a person, or for a time that is far in the future.
    pub fn is_idle(core: &Core<W>, now: Time) -> bool {
        let soon = now + Period::millis(SHORTEST_IDLE_MILLIS + core.head());
        let is_far = |intent: &Intent| match *intent {
            Intent::Timer(until) => until > soon,
            Intent::Alarm(until) => until > soon + core.clock_offset(),
            _ => false,
        };
        core.open().values().all(|open| is_far(&open.intent))
    }

    pub fn new(session: Session<W>, context: W::Context, last_message: u64) -> Box<Self> {
        let intents = || session.core().open().values().map(|open| &open.intent);
        let timer =
            intents().filter_map(|it| if let Intent::Timer(at) = *it { Some(at) } else { None }).min();
        let alarm =
            intents().filter_map(|it| if let Intent::Alarm(at) = *it { Some(at) } else { None }).min();
        let Session { reader, lease, clock, .. } = session;
        Box::new(Self { store: reader.store, lease, context, last_message, clock, timer, alarm })
    }

    /// Waits for a timer, a signal or a request to leave, and then reloads the run. If that fails, the lease
    /// is released.
    pub async fn activate(self: Box<Self>, conduct: &Conduct) -> Result<Session<W>> {
        let lease_guard = self.store.lease_guard(&self.lease);
        // Boxed, so that a run pays only for the sleeps that it has.
        let timer = self.timer.map(|until| Box::pin(self.clock.clone().timer(until)));
        let alarm = self.alarm.map(|until| Box::pin(self.clock.clone().alarm(until)));
        let woken = tokio::select! {
            biased;
            () = conduct.shutdown.cancelled() => {
                return Err(StoreError::Unusable("the server is shutting down".into()).into());
            }
            () = lease_guard.ended() => Err(StoreError::Fenced(self.lease.run.clone())),
            arrived = wait_for_message(&self.store, &self.lease.run, self.last_message) => arrived,
            () = conduct.leave.cancelled() => Ok(()),
            Some(()) = OptionFuture::from(timer) => Ok(()),
            Some(()) = OptionFuture::from(alarm) => Ok(()),
        };
        Box::pin(self.load(woken, conduct)).await
    }

    async fn load(self: Box<Self>, woken: Result<(), StoreError>, conduct: &Conduct) -> Result<Session<W>> {
        let Self { store, lease, context, clock, .. } = *self;
        let is_leaving = || conduct.leave.is_cancelled() || conduct.shutdown.is_cancelled();
        let once = || async {
            match catch_panic(&lease.run, 1, Session::load(store.clone(), lease.clone())).await {
                Err(Error::Store(error)) if !is_leaving() => Err(error),
                loaded => Ok(loaded),
            }
        };
        let loaded = async {
            woken?;
            retry_while_unreachable(once).await?
        };
        match loaded.await {
            Ok(session) => Ok(Session { attached: Some(context.into()), clock, ..session }),
            Err(error) => release(&*store, &lease).await.and(Err(error)),
        }
    }
}
