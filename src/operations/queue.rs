//! Watches the runs that hold the fleets which this process's run is waiting for.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures_util::{FutureExt, future::BoxFuture};
use rollbook_engine::{Intent, LockRequest, Role as EntryRole, runtime};
use tokio::{sync::Notify, time::Instant};

use super::{Role, observer::Silent, user};
use crate::prelude::*;

/// How long a holder may go without a process before it is clear that only a person can free its fleet.
const HOLDER_GRACE: Duration = Duration::from_secs(15);
const HOLDER_POLL: Duration = Duration::from_millis(250);

/// The other runs that a run waits for.
#[derive(Clone, Default, PartialEq)]
struct Queued {
    holders: BTreeSet<RunId>,
    /// True if the waiting run has nothing else to do.
    is_idle: bool,
    /// Whether the run was submitted to supersede the holders.
    supersede: bool,
}

/// Passes [`Queued`] from a run's driver to one reader. Unlike a channel, it allocates nothing.
#[derive(Default)]
pub struct QueueWatch {
    queued: Mutex<Queued>,
    notify: Notify,
}

impl QueueWatch {
    /// Updates the holders after a commit, and wakes the reader if they have changed.
    pub fn update(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        if self.queued().update(core, entries) {
            self.notify.notify_one();
        }
    }

    pub async fn changed(&self) {
        self.notify.notified().await;
    }

    fn queued(&self) -> MutexGuard<'_, Queued> {
        self.queued.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queued {
    /// Updates the holders after a commit, and returns true if anything changed.
    fn update(&mut self, core: &Core<Run>, entries: &[Entry<Event>]) -> bool {
        let may_queue = |entry: &Entry<Event>| {
            matches!(entry.role, Some(EntryRole::Attaches { .. } | EntryRole::Opens(Intent::Lock(_), _)))
        };
        if self.holders.is_empty() && !entries.iter().any(may_queue) {
            return false;
        }
        let holder = |intent: &Intent| match intent {
            Intent::Lock(LockRequest { holder, .. }) => holder.clone(),
            _ => None,
        };
        let holders = core.open().values().filter_map(|open| holder(&open.intent));
        let holders: Vec<RunId> =
            holders.filter(|id| *id != core.state().submission().id).map(RunId).collect();
        if holders.is_empty() {
            return std::mem::take(self) != Self::default();
        }
        let is_idle = core.activity().patient + core.activity().urgent == holders.len();
        let supersede = core.state().latest().supersede;
        let now = Self { holders: holders.into_iter().collect(), is_idle, supersede };
        std::mem::replace(self, now) != *self
    }
}

impl Service {
    /// Supersedes the holders if told to. Returns once the run waits only for holders that nothing drives.
    pub(super) fn watch_queue<'a>(
        &'a self,
        run: &'a str,
        queue: &'a QueueWatch,
        conduct: &'a Conduct,
        observer: &'a dyn Observer,
    ) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let mut last_driven = Instant::now();
            loop {
                let Queued { holders, is_idle, supersede } = queue.queued().clone();
                let mut is_undriven = is_idle && !holders.is_empty() && !conduct.stay;
                for holder in &holders {
                    let check = async move {
                        if supersede {
                            Box::pin(self.supersede(holder, run, conduct, observer)).await?;
                        }
                        Ok::<_, Error>(is_undriven && self.store.info(holder).await?.driver.is_none())
                    };
                    is_undriven = match check.await {
                        // The holder was pruned while nothing drove this run, which is about to find the fleet free.
                        Err(Error::Engine(runtime::Error::Store(StoreError::Pruned(_)))) => false,
                        seen => seen?,
                    };
                }
                if !is_undriven {
                    last_driven = Instant::now();
                } else if last_driven.elapsed() > HOLDER_GRACE {
                    for holder in &holders {
                        observer.remark(&format!(
                            "Run {holder} has locked the fleet, and no rollbook process is running it. \
                             It must end first: `rollbook status {holder}` says how."
                        ));
                    }
                    return Ok(());
                }
                if !holders.is_empty() && (supersede || !conduct.stay) {
                    tokio::time::sleep(HOLDER_POLL).await;
                } else {
                    queue.changed().await;
                }
            }
        }
        .boxed()
    }

    async fn supersede(
        &self,
        holder: &RunId,
        run: &str,
        conduct: &Conduct,
        observer: &dyn Observer,
    ) -> Result<(), Error> {
        let (service, reader) = (self.clone(), self.read(holder).await?);
        let (holding, own) =
            (&reader.core().state().latest().definition, self.read(&RunId(run.into())).await?);
        // The submission was checked too, but the holder may have come later, or hold the fleet of a child.
        let refusal = holding.check_replacement(&holder.0, &own.core().state().latest().definition).err();
        let (reader, reason) = match &refusal {
            Some(refusal) => (own, refusal.to_string()),
            None => (reader, format!("superseded by run {run}")),
        };
        let by = Actor::new(user(), Some(reason));
        // This future is dropped when the queued run ends, which must not leave the holder leased and undriven.
        let cancel =
            tokio::spawn(async move { service.signal(reader, Signal::Cancel { gently: true }, by).await });
        match cancel.await.map_err(std::io::Error::other)? {
            // The holder has ended by itself in the meantime.
            Err(Error::Engine(runtime::Error::Refused(_))) => return Ok(()),
            delivery => drop(delivery?),
        }
        if refusal.is_some() {
            return Ok(());
        }
        observer.remark(&format!(
            "run {holder} is superseded, and ends once its members under way have finished"
        ));
        let mut conduct = conduct.clone();
        conduct.stay = true;
        let (role, observer) = if observer.observes_superseded() {
            (Role::Driver, observer)
        } else {
            (Role::Follower, &Silent as _)
        };
        self.follow(holder, role, conduct, observer).await.map(drop)
    }
}
