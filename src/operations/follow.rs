//! Following a run until it ends or needs a person, and driving it if no other process does.

use futures_util::future::OptionFuture;
use rollbook_engine::{Standing, runtime};
use rollbook_workflows::kinds::contract::Convergence;

use super::{
    observer::{Observer, Role},
    queue::QueueWatch,
};
use crate::{limits::RETRY_PAUSE, prelude::*};

/// How long a follower waits for a process to take the run, as when a server is being restarted.
const DRIVER_GRACE: Duration = Duration::from_secs(3);

/// True if the run goes on with other work while a question waits for a person.
pub(super) fn works_while_waiting(submission: &Submission) -> bool {
    submission.purpose == Purpose::Keep && submission.definition.body.traits().works_while_waiting
}

fn has_only_notifications_left(core: &Core<Run>) -> bool {
    core.state().is_finished() && core.standing() == Standing::Stalled
}

/// Repeats a call while the store is out of reach, unless it is time to leave.
async fn with_retries<T, F>(conduct: &Conduct, call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match Box::pin(call()).await {
            Err(error) if error.is_transient() && !conduct.leave.is_cancelled() => {
                tracing::warn!("{error}; still trying");
            }
            result => return result,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

impl Service {
    /// Follows a run for as long as `conduct` says, and returns its state at that point.
    pub async fn follow(
        &self,
        run: &RunId,
        role: Role,
        conduct: Conduct,
        observer: &dyn Observer,
    ) -> Result<Reader<Run>, Error> {
        let mut created = match role {
            Role::Creator(session) => Some(session),
            Role::Driver => None,
            Role::Follower | Role::UntilConverged => {
                return Ok(self.tail(run, role, &conduct, observer).await?.0);
            }
        };
        let acquire = || async { Ok(Session::acquire(self.store.clone(), run).await?) };
        loop {
            let session = match created.take() {
                Some(session) => Ok(session),
                None => with_retries(&conduct, acquire).await,
            };
            let driven = match session {
                Ok(session) => self.drive(session, &conduct, observer).await,
                Err(error) => Err(error),
            };
            match driven {
                Err(Error::Engine(runtime::Error::Store(StoreError::Fenced(_)))) => {}
                Err(Error::Engine(runtime::Error::Store(StoreError::Driven { driver, .. }))) => {
                    observer.remark(&format!("{driver} is running {run}; following it"));
                    if let (reader, true) = self.tail(run, Role::Driver, &conduct, observer).await? {
                        return Ok(reader);
                    }
                }
                result => return result,
            }
        }
    }

    /// Drives a run that this process has leased, and gives the lease back.
    pub async fn drive(
        &self,
        session: Session<Run>,
        conduct: &Conduct,
        observer: &dyn Observer,
    ) -> Result<Reader<Run>, Error> {
        let run = session.core().state().latest().id.clone();
        let register = || with_retries(conduct, || self.register_earlier_runs());
        if let Err(error) = Box::pin(self.registered.get_or_try_init(register)).await {
            return Box::pin(session.close()).await.map_err(Error::from).and(Err(error));
        }
        let mut conduct = conduct.clone();
        conduct.stay |= works_while_waiting(session.core().state().latest());
        conduct.leave = conduct.leave.child_token();
        let queue = QueueWatch::default();
        let mut driving =
            Box::pin(runtime::drive(session, self.executor.clone(), conduct.clone(), |core, entries| {
                queue.update(core, entries);
                observer.committed(core, entries);
                if has_only_notifications_left(core) && !observer.stays_for_notifications() {
                    conduct.leave.cancel();
                }
            }));
        // Most runs never wait for a lock, and a server holds thousands. So this future is only built when needed.
        let watching = async {
            queue.changed().await;
            Box::pin(with_retries(&conduct, || self.watch_queue(&run, &queue, &conduct, observer))).await
        };
        let watched = tokio::select! {
            driven = &mut driving => return Ok(Box::pin(self.tidied(driven?)).await),
            watched = watching => watched,
        };
        // The driver must finish even after an error, since only the driver gives the lease back.
        conduct.leave.cancel();
        let driven = driving.await?;
        watched?;
        Ok(Box::pin(self.tidied(driven)).await)
    }

    /// If a run has ended, removes its private copies, and starts to remove what killed processes have left for it on
    /// other hosts.
    pub(super) async fn tidied(&self, reader: Reader<Run>) -> Reader<Run> {
        let run = reader.core().state();
        let Submission { uid, definition, .. } = run.submission();
        if run.is_finished() {
            let on_hosts = definition.uses_ssh().then(|| self.executor.host.forget_run(uid));
            if self.executor.copies.has_any(uid) {
                // ssh runs in the copy, and may read its config from there.
                OptionFuture::from(on_hosts).await;
                self.executor.copies.remove_if_finished(&*self.store, uid).await;
            }
        }
        reader
    }

    /// Follows a run without driving it. The flag is true if it is time to leave, and false if this process should
    /// take the run over.
    async fn tail(
        &self,
        run: &RunId,
        role: Role,
        conduct: &Conduct,
        observer: &dyn Observer,
    ) -> Result<(Reader<Run>, bool), Error> {
        let (may_drive, until_converged) =
            (matches!(role, Role::Driver), matches!(role, Role::UntilConverged));
        let attempt = || async move {
            let mut reader = self.read(run).await?;
            observer.committed(reader.core(), &[]);
            loop {
                let driven = self.store.info(run).await?.driver.is_some();
                reader.catch_up(|core, entries| observer.committed(core, entries)).await?;
                let standing = reader.core().standing();
                if standing == Standing::Finished || may_drive && !driven {
                    return Ok((reader, standing == Standing::Finished));
                }
                let is_undriven = !driven && !conduct.stay;
                if standing == Standing::Stalled && !conduct.stay
                    || has_only_notifications_left(reader.core())
                    || until_converged && reader.core().state().convergence() != Convergence::Working
                {
                    return Ok((reader, true));
                }
                tokio::select! {
                    moved = self.store.wait(Until::RunMoves { run: run.clone(), head: reader.core().head(), driven }) => moved?,
                    () = conduct.leave.cancelled() => return Ok((reader, true)),
                    () = tokio::time::sleep(DRIVER_GRACE), if is_undriven => return Ok((reader, true)),
                }
            }
        };
        with_retries(conduct, attempt).await
    }
}

#[cfg(test)]
mod tests {
    use rollbook_engine::Entry;
    use rollbook_workflows::run::{Event, State};
    use tempfile::TempDir;
    use tokio::{runtime::Handle, task::block_in_place};

    use rollbook_workflows::load::Reading;

    use super::*;
    use crate::operations::{HistoryQuery, Proposal};

    struct Hook<F>(F);

    impl<F: Fn(&Core<Run>) + Send + Sync> Observer for Hook<F> {
        fn committed(&self, core: &Core<Run>, _: &[Entry<Event>]) {
            self.0(core);
        }
    }

    /// A store with the run `job`, which has one short step and which this process has leased.
    async fn leased() -> (TempDir, Service, RunId, Session<Run>) {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("job.yaml");
        std::fs::write(&file, "kind: workflow\nsteps: [{sleep: 1ms}]").unwrap();
        let service = Service::open(Some(&folder.path().join("store"))).await.unwrap();
        let draft = Proposal { file, ..Proposal::default() }.read(Reading::ToRun).unwrap().remove(0);
        let submitted = service.submit(&draft, "tester".into()).await.unwrap();
        (folder, service, submitted.accepted.id, submitted.session.unwrap())
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_driver_that_panics_gives_its_lease_back() {
        let (_folder, service, id, session) = leased().await;
        let faulty = Hook(|core: &Core<Run>| assert_eq!(core.standing(), Standing::Finished, "a fault"));
        let driven = service.drive(session, &Conduct::default(), &faulty).await;
        assert!(matches!(driven, Err(Error::Engine(runtime::Error::Broken { .. }))));
        assert_eq!(service.store().info(&id).await.unwrap().driver, None);
        service.follow(&id, Role::Driver, Conduct::default(), &Hook(|_: &Core<Run>| ())).await.unwrap();
        assert_eq!(service.status(&id.0, None).await.unwrap().summary.state, State::Succeeded);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_signal_that_comes_as_its_run_ends_is_answered_although_its_sender_has_left() {
        let (_folder, service, id, session) = leased().await;
        let sent = std::sync::Once::new();
        let send = || Handle::current().block_on(service.store().send(&id, b"late".to_vec().into())).unwrap();
        let sender = Hook(|core: &Core<Run>| {
            if core.standing() == Standing::Finished {
                sent.call_once(|| _ = block_in_place(send));
            }
        });
        service.drive(session, &Conduct::default(), &sender).await.unwrap();
        assert!(service.store().inbox(&id).await.unwrap().is_empty());
        let history = service.history(&id.0, &HistoryQuery::default()).await.unwrap();
        assert_eq!(history.events.last().unwrap()["type"], "run_refused");
    }
}
