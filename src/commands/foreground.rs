//! The commands that start a run or stay with one.

use chrono::Utc;
use futures_util::future::join_all;
use rollbook_engine::runtime::Conduct;
use rollbook_storage::{RunId, RunInfo};
use rollbook_workflows::{
    kinds::schedule::Scheduled,
    run::{Purpose, State},
};

use super::{
    Call, Interrupts,
    definitions::proposal,
    desk::{Desk, Part, Parting},
    operate::confirm,
};
use crate::{
    cli::{Destroy, Members, Resume, Start},
    error::{Error, Exit},
    operations::{Accepted, Action, Draft, Observer, Order, Outcome, Proposal, Role, Steered, Submitted},
    terminal::{self, note, progress::Progress},
};

fn proposal_of(Start { file, folder, id, once, supersede, members, why }: Start) -> Proposal {
    Proposal { folder: folder.dir, id, once, supersede, reason: why.reason, ..proposal(file, members) }
}

impl Call {
    pub(super) async fn submit(&self, start: Start) -> Result<(), Error> {
        let draft = self.draft(proposal_of(start))?;
        let desk = self.desk().await?;
        let Submitted { accepted, session } = desk.submit(&draft).await?;
        if let Some(session) = session {
            session.close().await?;
        }
        let Accepted { id, outcome, lacking, .. } = &accepted;
        if let Some(lacking) = lacking {
            let place = if matches!(desk, Desk::Server(_)) { "on the server" } else { "here" };
            note(format!(
                "warning: {place}, {lacking}. A run waits until a process that has it takes the run up."
            ));
        }
        let remark = match outcome {
            Outcome::Created => "is stored",
            Outcome::Existing => "exists already, with this definition",
            Outcome::Redefined | Outcome::Handed => "has this definition now",
        };
        note(match desk {
            _ if draft.is_for_schedule() => format!("Schedule {id} {remark}. A server starts its runs."),
            Desk::Server(_) => format!("Run {id} {remark}. `rollbook wait {id}` follows it."),
            Desk::Store(book) => match book.find(&id.0).await? {
                RunInfo { finished: true, .. } => format!("Run {id} {remark}, and has ended."),
                RunInfo { driver: Some(driver), .. } => format!("Run {id} {remark}, and {driver} drives it."),
                _ => format!("Run {id} {remark}. `rollbook resume {id}` carries it on."),
            },
        });
        self.printer.print(&accepted, || id.to_string())
    }

    pub(super) async fn run(&self, start: Start, stay: bool) -> Result<Exit, Error> {
        self.start(self.draft(Proposal { attended: true, ..proposal_of(start) })?, stay).await
    }

    pub(super) async fn destroy(
        &self,
        Destroy { file, folder, yes, supersede, stay, why }: Destroy,
    ) -> Result<Exit, Error> {
        let draft = self.draft(Proposal {
            folder: folder.dir,
            destroy: true,
            attended: true,
            supersede,
            reason: why.reason,
            ..proposal(file, Members::default())
        })?;
        terminal::styled_note(&terminal::plan::destruction(&self.desk().await?.plan(&draft).await?));
        if !yes && !confirm(&format!("Destroy all that {} owns?", draft.submission.definition.name)).await? {
            return Ok(Exit::Failure);
        }
        self.start(draft, stay.wait).await
    }

    async fn start(&self, draft: Draft, stay: bool) -> Result<Exit, Error> {
        let desk = self.desk().await?;
        let interrupts = Interrupts::new()?;
        let Submitted { accepted: Accepted { id, outcome, .. }, session } = desk.submit(&draft).await?;
        let submission = &draft.submission;
        if outcome == Outcome::Redefined
            && submission.purpose == Purpose::Keep
            && !submission.definition.body.loops()
        {
            note(format!(
                "Run {id} was supervising. This definition has no `every`, so it ends once it has converged."
            ));
        }
        // The run has its own copy, which may hold 100,000 members.
        drop(draft);
        let role = match session {
            Some(session) => Role::Creator(session),
            None if outcome == Outcome::Handed => Role::Witness,
            None => Role::Driver,
        };
        self.attend(vec![Part { id, role, is_new: outcome == Outcome::Created }], stay, false, interrupts)
            .await
    }

    pub(super) async fn resume(
        &self,
        Resume { run, all, detach, dir, stay, why }: Resume,
    ) -> Result<Exit, Error> {
        let desk = self.desk().await?;
        let interrupts = Interrupts::new()?;
        let resume = async |run: &str| {
            let order = Order { reason: why.reason.clone(), folder: dir.clone(), ..Order::default() };
            let Steered { id, kind, finished, .. } = desk.steer(run, Action::Resume, order).await?;
            let is_for_a_server = kind == Scheduled::KIND && !finished && !detach;
            if is_for_a_server {
                note(format!("Run {id} is a schedule, and goes on while a server runs."));
            }
            Ok::<_, Error>((!is_for_a_server).then_some(id))
        };
        let (mut ids, mut exit) = (Vec::new(), Exit::Success);
        match run {
            Some(run) => ids.extend(resume(&run).await?),
            None => {
                for RunId(run) in desk.resumable().await? {
                    match resume(&run).await {
                        Ok(id) => ids.extend(id),
                        Err(error) => exit = exit.worst(terminal::report(error)),
                    }
                }
            }
        }
        if detach {
            self.printer.print(&ids, || ids.iter().map(|id| format!("{id}\n")).collect())?;
            return Ok(exit);
        }
        if all && ids.is_empty() && exit == Exit::Success {
            note("No run is waiting to be resumed.");
        }
        let parts = ids.into_iter().map(|id| Part { id, role: Role::Driver, is_new: false }).collect();
        Ok(exit.worst(self.attend(parts, stay.wait, all, interrupts).await?))
    }

    pub(super) async fn wait(&self, run: &str, stay: bool) -> Result<Exit, Error> {
        let id = self.desk().await?.find(run).await?;
        self.attend(vec![Part { id, role: Role::Follower, is_new: false }], stay, false, Interrupts::new()?)
            .await
    }

    async fn attend(
        &self,
        parts: Vec<Part>,
        stay: bool,
        as_list: bool,
        mut interrupts: Interrupts,
    ) -> Result<Exit, Error> {
        let (desk, conduct) = (self.desk().await?, Conduct::new(stay, Default::default()));
        let ids: Vec<RunId> = parts.iter().map(|part| part.id.clone()).collect();
        let is_driving = matches!(desk, Desk::Store(_))
            && parts.iter().any(|part| matches!(part.role, Role::Creator(_) | Role::Driver));
        let is_witness = parts.iter().any(|part| matches!(part.role, Role::Witness));
        let progress = Progress::new(&ids);
        let attend = |part| desk.attend(part, conduct.clone(), &progress);
        let mut attending = std::pin::pin!(join_all(parts.into_iter().map(attend)));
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
                Ok(parting) => {
                    let exit = match parting.verdict.filter(|_| is_witness) {
                        Some(true) => Exit::Success,
                        Some(false) => Exit::Failure,
                        None => exit_of(&parting, interrupted),
                    };
                    statuses.push(parting.status);
                    exit
                }
                Err(error) => terminal::report(error),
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

fn exit_of(Parting { status, is_finished, .. }: &Parting, interrupted: Option<Exit>) -> Exit {
    match status.summary.state {
        _ if !is_finished => interrupted.unwrap_or(Exit::Waiting),
        State::Succeeded if status.is_blemished() => Exit::Blemished,
        State::Succeeded => Exit::Success,
        _ => Exit::Failure,
    }
}
