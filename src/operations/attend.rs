//! Staying with a run until it ends or needs a person: driving it, or following whoever does.

use std::time::Duration;

use rollbook_engine::{
    Core, Standing,
    runtime::{self, Conduct, Reader, Session},
};
use rollbook_storage::{Error as StoreError, RunId, internal::Until};
use rollbook_workflows::{
    kinds::contract::Convergence,
    run::{Purpose, Run, Submission},
};

use super::{
    Book,
    observer::{Observer, Role},
    queue::QueueWatch,
};
use crate::{error::Error, limits::RETRY_PAUSE};

/// How long a follower gives an engine to appear, as when one is being restarted.
const ENGINE_GRACE: Duration = Duration::from_secs(3);

/// True if the run goes on with other work while a question waits for a person.
pub(super) fn is_tireless(submission: &Submission) -> bool {
    submission.purpose == Purpose::Keep && submission.definition.body.traits().works_while_waiting
}

fn has_only_notifications_left(core: &Core<Run>) -> bool {
    core.state().is_finished() && core.standing() == Standing::Stalled
}

/// Repeats a call while the store is out of reach, unless it is time to leave.
async fn patiently<T, F>(conduct: &Conduct, call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match Box::pin(call()).await {
            Err(error) if error.is_passing() && !conduct.leave.is_cancelled() => {
                tracing::warn!("{error}; still trying");
            }
            result => return result,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

impl Book {
    /// Stays with a run for as long as `conduct` says, and returns it as it then stands.
    pub async fn attend(
        &self,
        run: &RunId,
        role: Role,
        conduct: Conduct,
        observer: &dyn Observer,
    ) -> Result<Reader<Run>, Error> {
        let mut created = match role {
            Role::Creator(session) => Some(session),
            Role::Driver => None,
            Role::Follower | Role::Witness => return Ok(self.follow(run, role, &conduct, observer).await?.0),
        };
        let acquire = || async { Ok(Session::acquire(self.store.clone(), run).await?) };
        loop {
            let session = match created.take() {
                Some(session) => Ok(session),
                None => patiently(&conduct, acquire).await,
            };
            let driven = match session {
                Ok(session) => self.drive(session, &conduct, observer).await,
                Err(error) => Err(error),
            };
            match driven {
                Err(Error::Engine(runtime::Error::Store(StoreError::Fenced(_)))) => {}
                Err(Error::Engine(runtime::Error::Store(StoreError::Driven { driver, .. }))) => {
                    observer.remark(&format!("{driver} drives run {run}; following it"));
                    if let (reader, true) = self.follow(run, Role::Driver, &conduct, observer).await? {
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
        let mut conduct = conduct.clone();
        conduct.stay |= is_tireless(session.core().state().latest());
        conduct.leave = conduct.leave.child_token();
        let queue = QueueWatch::default();
        let mut driving =
            Box::pin(runtime::drive(session, self.outside.clone(), conduct.clone(), |core, entries| {
                queue.update(core, entries);
                observer.committed(core, entries);
                if has_only_notifications_left(core) && !observer.stays_for_notifications() {
                    conduct.leave.cancel();
                }
            }));
        // Most runs never wait for a lock, and a server holds thousands. So this future is only built when needed.
        let mind = async {
            queue.changed().await;
            Box::pin(patiently(&conduct, || self.mind_queue(&run, &queue, &conduct, observer))).await
        };
        let minded = tokio::select! {
            driven = &mut driving => return Ok(driven?),
            minded = mind => minded,
        };
        // Even after an error, since only the driver gives the lease back.
        conduct.leave.cancel();
        let driven = driving.await?;
        minded.map(|()| driven)
    }

    /// Follows a run. The flag says whether it is time to leave, as against taking the run over.
    async fn follow(
        &self,
        run: &RunId,
        role: Role,
        conduct: &Conduct,
        observer: &dyn Observer,
    ) -> Result<(Reader<Run>, bool), Error> {
        let aims = (matches!(role, Role::Driver), matches!(role, Role::Witness));
        patiently(conduct, || self.try_to_follow(run, aims, conduct, observer)).await
    }

    async fn try_to_follow(
        &self,
        run: &RunId,
        (may_drive, is_witness): (bool, bool),
        conduct: &Conduct,
        observer: &dyn Observer,
    ) -> Result<(Reader<Run>, bool), Error> {
        let mut reader = self.read(run).await?;
        observer.committed(reader.core(), &[]);
        loop {
            let driven = self.store.info(run).await?.driver.is_some();
            reader.catch_up(|core, entries| observer.committed(core, entries)).await?;
            let standing = reader.core().standing();
            if standing == Standing::Finished || may_drive && !driven {
                return Ok((reader, standing == Standing::Finished));
            }
            let is_deserted = !driven && !conduct.stay;
            if standing == Standing::Stalled && !conduct.stay
                || has_only_notifications_left(reader.core())
                || is_witness && reader.core().state().convergence() != Convergence::Working
            {
                return Ok((reader, true));
            }
            tokio::select! {
                moved = self.store.wait(Until::RunMoves { run: run.clone(), head: reader.core().head(), driven }) => moved?,
                () = conduct.leave.cancelled() => return Ok((reader, true)),
                () = tokio::time::sleep(ENGINE_GRACE), if is_deserted => return Ok((reader, true)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rollbook_engine::Entry;
    use rollbook_workflows::run::{Event, State};
    use tempfile::TempDir;
    use tokio::{runtime::Handle, task::block_in_place};

    use super::*;
    use crate::operations::{HistoryQuery, Proposal};

    struct Hook<F>(F);

    impl<F: Fn(&Core<Run>) + Send + Sync> Observer for Hook<F> {
        fn committed(&self, core: &Core<Run>, _: &[Entry<Event>]) {
            self.0(core);
        }
    }

    /// A store with the run `job`, which has one short step and which this process has leased.
    async fn leased() -> (TempDir, Book, RunId, Session<Run>) {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("job.yaml");
        std::fs::write(&file, "kind: workflow\nsteps: [{sleep: 1ms}]").unwrap();
        let book = Book::open(Some(&folder.path().join("store"))).await.unwrap();
        let draft = Proposal { file, ..Proposal::default() }.read().unwrap();
        let submitted = book.submit(&draft, "tester".into()).await.unwrap();
        (folder, book, submitted.accepted.id, submitted.session.unwrap())
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_driver_that_panics_gives_its_lease_back() {
        let (_folder, book, id, session) = leased().await;
        let faulty = Hook(|core: &Core<Run>| assert_eq!(core.standing(), Standing::Finished, "a fault"));
        let driven = book.drive(session, &Conduct::default(), &faulty).await;
        assert!(matches!(driven, Err(Error::Engine(runtime::Error::Broken { .. }))));
        assert_eq!(book.store().info(&id).await.unwrap().driver, None);
        book.attend(&id, Role::Driver, Conduct::default(), &Hook(|_: &Core<Run>| ())).await.unwrap();
        assert_eq!(book.status(&id.0, None).await.unwrap().summary.state, State::Succeeded);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_signal_that_comes_as_its_run_ends_is_answered_although_its_sender_has_left() {
        let (_folder, book, id, session) = leased().await;
        let sent = std::sync::Once::new();
        let send = || Handle::current().block_on(book.store().send(&id, b"late".to_vec().into())).unwrap();
        let sender = Hook(|core: &Core<Run>| {
            if core.standing() == Standing::Finished {
                sent.call_once(|| _ = block_in_place(send));
            }
        });
        book.drive(session, &Conduct::default(), &sender).await.unwrap();
        assert!(book.store().inbox(&id).await.unwrap().is_empty());
        let history = book.history(&id.0, &HistoryQuery::default()).await.unwrap();
        assert_eq!(history.events.last().unwrap()["type"], "run_refused");
    }
}
