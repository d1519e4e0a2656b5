//! The commands that start a run or stay with one.

use chrono::Utc;
use futures_util::future::join_all;
use rollbook_engine::{
    Actor,
    runtime::{Conduct, Reader},
};
use rollbook_storage::RunId;
use rollbook_workflows::run::{Purpose, Run, Signal, State, Status, Submission};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{Call, definitions, operate::confirm};
use crate::{
    cli::{Destroy, Members, Resume, Start},
    error::{Error, Exit},
    operations::{Observer, Role, Submitted, actor, real_folder},
    terminal::{self, note, progress::Progress},
};

fn submission_of(start: Start) -> Result<(Submission, Actor), Error> {
    let submission = definitions::read(&start.file.file, &start.file.inputs, start.id, start.members)?;
    let purpose = if start.once { Purpose::Once } else { Purpose::Keep };
    Ok((Submission { supersede: start.supersede, purpose, ..submission }, actor(start.why.reason)))
}

/// A run that could only wait is better not stored at all.
fn check_context(submission: &Submission) -> Result<(), Error> {
    rollbook_providers::context(submission).lacking.map_or(Ok(()), |lacking| Err(Error::Usage(lacking)))
}

impl Call {
    pub(super) async fn submit(&self, start: Start) -> Result<(), Error> {
        let is_named = start.id.is_some();
        let (submission, by) = submission_of(start)?;
        let (id, remark) = match self.book().await?.submit(&submission, is_named, by).await? {
            Submitted::New(session) => (session.close().await?.run().clone(), "is stored"),
            Submitted::Existing(id) => (id, "exists already, with this definition"),
            Submitted::Redefined(id) | Submitted::Handed(id) => (id, "has this definition now"),
        };
        note(match self.book().await?.find(&id.0).await?.driver {
            Some(driver) => format!("Run {id} {remark}, and {driver} drives it."),
            None => format!("Run {id} {remark}. `rollbook resume {id}` carries it on."),
        });
        self.printer.print(&json!({"id": id}), || id.to_string())
    }

    pub(super) async fn run(&self, start: Start, stay: bool) -> Result<Exit, Error> {
        let is_named = start.id.is_some();
        let (submission, by) = submission_of(start)?;
        check_context(&submission)?;
        if !(is_named || submission.supersede)
            && let Some(twin) = self.book().await?.interrupted_twin(&submission).await?
        {
            return Err(Error::Usage(format!(
                "run {twin} has this definition and was interrupted, so a new run would change its members twice.\n\
                 `rollbook resume {twin}` carries it on; --supersede starts afresh"
            )));
        }
        self.start(&submission, is_named, by, stay).await
    }

    pub(super) async fn destroy(
        &self,
        Destroy { file, yes, supersede, stay, why }: Destroy,
    ) -> Result<Exit, Error> {
        let submission = definitions::read(&file.file, &file.inputs, None, Members::default())?;
        let submission = Submission { supersede, purpose: Purpose::Destroy, ..submission };
        let definition = &submission.definition;
        if !definition.body.owns() {
            return Err(Error::Usage(format!(
                "{} is neither a group nor a sync, so it owns nothing to destroy",
                file.file.display()
            )));
        }
        check_context(&submission)?;
        note(terminal::plan::destruction(&self.book().await?.plan(submission.clone()).await?));
        if !yes && !confirm(&format!("Destroy all that {} owns?", definition.name)).await? {
            return Ok(Exit::Failure);
        }
        self.start(&submission, false, actor(why.reason), stay.wait).await
    }

    async fn start(
        &self,
        submission: &Submission,
        is_named: bool,
        by: Actor,
        stay: bool,
    ) -> Result<Exit, Error> {
        let interrupts = Interrupts::new()?;
        let run = match self.book().await?.submit(submission, is_named, by.clone()).await? {
            Submitted::New(session) => (RunId(submission.id.clone()), Role::Creator(session)),
            Submitted::Existing(id) => {
                self.prepare(&id, Some(&submission.folder), false, &by).await?;
                (id, Role::Driver)
            }
            Submitted::Redefined(id) => {
                if submission.purpose == Purpose::Keep && !submission.definition.body.loops() {
                    note(format!(
                        "Run {id} was supervising. This definition has no `every`, so it ends once it has converged."
                    ));
                }
                (id, Role::Driver)
            }
            Submitted::Handed(id) => (id, Role::Witness),
        };
        self.attend(vec![run], stay, false, interrupts).await
    }

    pub(super) async fn resume(
        &self,
        Resume { run, all, detach, dir, stay, why }: Resume,
    ) -> Result<Exit, Error> {
        let (book, by) = (self.book().await?, actor(why.reason));
        let folder = dir.as_deref().map(real_folder).transpose()?;
        let interrupts = Interrupts::new()?;
        let infos = match run {
            Some(run) => vec![book.find(&run).await?],
            None => book.unfinished().await?.into_iter().rev().filter(|info| info.driver.is_none()).collect(),
        };
        let (mut ids, mut exit) = (Vec::new(), Exit::Success);
        for info in infos {
            match self.prepare(&info.id, folder.as_deref(), true, &by).await {
                Ok(()) => ids.push(info.id),
                Err(error) => exit = exit.worst(error.report()),
            }
        }
        if detach {
            self.printer.print(&ids, || ids.iter().map(|id| format!("{id}\n")).collect())?;
            return Ok(exit);
        }
        if ids.is_empty() && exit == Exit::Success {
            note("No run is waiting to be resumed.");
        }
        let runs = ids.into_iter().map(|id| (id, Role::Driver)).collect();
        Ok(exit.worst(self.attend(runs, stay.wait, all, interrupts).await?))
    }

    pub(super) async fn wait(&self, run: &str, stay: bool) -> Result<Exit, Error> {
        let id = self.book().await?.find(run).await?.id;
        self.attend(vec![(id, Role::Follower)], stay, false, Interrupts::new()?).await
    }

    /// Tells a stored run where its folder is now, and ends its pause if asked to.
    async fn prepare(
        &self,
        id: &RunId,
        folder: Option<&str>,
        unpause: bool,
        by: &Actor,
    ) -> Result<(), Error> {
        let book = self.book().await?;
        let mut reader = book.read(id).await?;
        if let Some(folder) = folder.filter(|folder| *folder != reader.core().state().latest().folder) {
            reader =
                book.signal(reader, Signal::Move { folder: folder.to_owned() }, by.clone()).await?.reader;
        }
        if unpause && reader.core().state().is_paused() {
            book.signal(reader, Signal::Unpause, by.clone()).await?;
        }
        Ok(())
    }

    async fn attend(
        &self,
        runs: Vec<(RunId, Role)>,
        stay: bool,
        as_list: bool,
        mut interrupts: Interrupts,
    ) -> Result<Exit, Error> {
        let (book, conduct) = (self.book().await?, Conduct { stay, ..Conduct::default() });
        let ids: Vec<RunId> = runs.iter().map(|(id, _)| id.clone()).collect();
        let is_driving = runs.iter().any(|(_, role)| matches!(role, Role::Creator(_) | Role::Driver));
        let is_witness = runs.iter().any(|(_, role)| matches!(role, Role::Witness));
        let progress = Progress::new(&ids);
        let attend = async |(id, role)| book.attend(&id, role, conduct.clone(), &progress).await;
        let mut attending = std::pin::pin!(join_all(runs.into_iter().map(attend)));
        let mut interrupted = None;
        let results = loop {
            tokio::select! {
                results = &mut attending => break results,
                exit = interrupts.next() => {
                    if interrupted.replace(exit).is_some() {
                        progress.finish();
                        ids.iter().for_each(|id| note(format!("Left at once; commands under way go on. To carry on: rollbook resume {id}")));
                        return Ok(exit);
                    }
                    if is_driving {
                        progress.remark("Finishing what is under way. Interrupt again to leave at once.");
                    }
                    conduct.leave.cancel();
                }
            }
        };
        progress.finish();

        let (mut statuses, mut exit) = (Vec::new(), Exit::Success);
        for result in results {
            exit = exit.worst(match result {
                Ok(reader) => {
                    let status = book.status(&reader).await?;
                    let exit = match reader.core().state().verdict().filter(|_| is_witness) {
                        Some(true) => Exit::Success,
                        Some(false) => Exit::Failure,
                        None => exit_of(&reader, &status, interrupted),
                    };
                    statuses.push(status);
                    exit
                }
                Err(error) => error.report(),
            });
        }
        let text = || statuses.iter().map(|status| terminal::status::outcome(status, Utc::now())).collect();
        // The exit code says what became of the run, whether or not anyone still reads the output.
        drop(match &statuses[..] {
            [status] if !as_list => self.printer.print(status, text),
            [] if !as_list => Ok(()),
            _ => self.printer.print(&statuses, text),
        });
        Ok(exit)
    }
}

fn exit_of(reader: &Reader<Run>, status: &Status, interrupted: Option<Exit>) -> Exit {
    match status.summary.state {
        _ if !reader.core().state().is_finished() => interrupted.unwrap_or(Exit::Waiting),
        State::Succeeded if status.is_blemished() => Exit::Blemished,
        State::Succeeded => Exit::Success,
        _ => Exit::Failure,
    }
}

/// SIGINT and SIGTERM, which from here on no longer end the process by themselves.
struct Interrupts([tokio::signal::unix::Signal; 2]);

impl Interrupts {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) -> Exit {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }
    }
}
