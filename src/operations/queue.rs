//! What a process does about the runs that hold the fleets which its own run waits for.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use rollbook_engine::{
    Actor, Core, Entry, Intent, LockRequest, Role as EntryRole,
    runtime::{self, Conduct},
};
use rollbook_storage::{Error as StoreError, RunId};
use rollbook_workflows::run::{Event, Run, Signal};
use tokio::{sync::watch, time::Instant};

use super::{Book, Observer, Role, user};
use crate::error::Error;

/// How long a holder may be without an engine before it is clear that only a person can free its fleet.
const HOLDER_GRACE: Duration = Duration::from_secs(15);
const HOLDER_POLL: Duration = Duration::from_millis(250);

/// The other runs that a run waits for.
#[derive(Clone, Default, PartialEq)]
pub struct Queued {
    holders: BTreeSet<RunId>,
    /// Whether it has nothing else to do.
    is_idle: bool,
}

impl Queued {
    /// Brings it up to date after a commit, and says whether it changed.
    pub fn update(&mut self, core: &Core<Run>, entries: &[Entry<Event>]) -> bool {
        let may_queue = |entry: &Entry<Event>| {
            matches!(entry.role, Some(EntryRole::Attaches { .. } | EntryRole::Opens(Intent::Lock(_), _)))
        };
        if self.holders.is_empty() && !entries.iter().any(may_queue) {
            return false;
        }
        let holders: Vec<RunId> = core
            .open()
            .values()
            .filter_map(|open| match &open.intent {
                Intent::Lock(LockRequest { holder: Some(holder), .. })
                    if *holder != core.state().submission().id =>
                {
                    Some(RunId(holder.clone()))
                }
                _ => None,
            })
            .collect();
        let is_idle = core.activity().patient + core.activity().urgent == holders.len();
        let now = Self { holders: holders.into_iter().collect(), is_idle };
        std::mem::replace(self, now) != *self
    }
}

impl Book {
    /// Supersedes the holders if told to. Returns once the run waits only for holders that nothing drives.
    pub(super) fn mind_queue<'a>(
        &'a self,
        run: &'a str,
        supersede: bool,
        mut queue: watch::Receiver<Queued>,
        conduct: &'a Conduct,
        observer: &'a dyn Observer,
    ) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let mut last_driven = Instant::now();
            loop {
                let Queued { holders, is_idle } = queue.borrow_and_update().clone();
                let mut is_deserted = is_idle && !holders.is_empty() && !conduct.stay;
                for holder in &holders {
                    let look = async move {
                        if supersede {
                            Box::pin(self.supersede(holder, run, conduct, observer)).await?;
                        }
                        Ok::<_, Error>(is_deserted && self.store.info(holder).await?.driver.is_none())
                    };
                    is_deserted = match look.await {
                        // It went while nothing drove this run, which is about to find the fleet free.
                        Err(Error::Engine(runtime::Error::Store(StoreError::Pruned(_)))) => false,
                        seen => seen?,
                    };
                }
                if !is_deserted {
                    last_driven = Instant::now();
                } else if last_driven.elapsed() > HOLDER_GRACE {
                    for holder in &holders {
                        observer.remark(&format!(
                            "Run {holder} holds the fleet, and no engine drives it. It must end first: \
                             `rollbook status {holder}` says how."
                        ));
                    }
                    return Ok(());
                }
                if !holders.is_empty() && (supersede || !conduct.stay) {
                    tokio::time::sleep(HOLDER_POLL).await;
                } else if queue.changed().await.is_err() {
                    std::future::pending::<()>().await;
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
        let by = Actor::new(user(), Some(format!("superseded by run {run}")));
        let (book, reader) = (self.clone(), self.read(holder).await?);
        // This future is dropped when the queued run ends, which must not leave the holder leased and undriven.
        let cancel =
            tokio::spawn(async move { book.signal(reader, Signal::Cancel { gently: true }, by).await });
        match cancel.await.map_err(std::io::Error::other)? {
            // It has ended by itself in the meantime.
            Err(Error::Engine(runtime::Error::Refused(_))) => return Ok(()),
            delivery => drop(delivery?),
        }
        observer.remark(&format!(
            "run {holder} is superseded, and ends once its members under way have finished"
        ));
        let mut conduct = conduct.clone();
        conduct.stay = true;
        let (role, observer) =
            if observer.minds_others() { (Role::Driver, observer) } else { (Role::Follower, &Deaf as _) };
        self.attend(holder, role, conduct, observer).await.map(drop)
    }
}

struct Deaf;

impl Observer for Deaf {
    fn committed(&self, _: &Core<Run>, _: &[Entry<Event>]) {}
}
