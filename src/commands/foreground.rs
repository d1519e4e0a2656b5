//! The commands that start a run or follow one.

use futures_util::future::join_all;
use rollbook_workflows::kinds::schedule::Scheduled;

use super::{
    Interrupts, Invocation,
    client::{Client, Followed, LastSeen},
    definitions::{proposal, proposal_from},
    exec,
    operate::confirm,
};
use crate::{
    cli::{Destroy, Resume, Start},
    limits::OUTPUT_POLL_INTERVAL,
    operations::{Accepted, Action, Outcome, Proposal, Rerun, Role, Submitted},
    prelude::*,
    terminal::{
        self, note,
        progress::{Display, Progress},
    },
};

fn proposal_of(Start { source, folder, id, once, supersede, members, freeze, why }: Start) -> Proposal {
    let break_freeze = freeze.break_freeze;
    Proposal {
        folder: folder.dir,
        id,
        once,
        supersede,
        break_freeze,
        reason: why.reason,
        ..proposal_from(source, members)
    }
}

fn names(drafts: &[Draft]) -> String {
    Vec::from_iter(drafts.iter().map(|draft| draft.submission.definition.name.as_str())).join(", ")
}

impl Invocation {
    pub(super) async fn submit(&self, start: Start) -> Result<(), Error> {
        let (proposal, mut stored) = (proposal_of(start), Vec::new());
        if proposal.runbook.is_some() {
            return self.submit_runbook(&proposal).await;
        }
        for draft in self.drafts(proposal)? {
            stored.push(self.store(&draft).await?);
        }
        self.print_each(&stored, |accepted| accepted.id.to_string())
    }

    /// Submits a draft, and leaves its run to others.
    async fn store(&self, draft: &Draft) -> Result<Accepted, Error> {
        let client = self.client().await?;
        let Submitted { accepted, session } = client.submit(draft).await?;
        if let Some(session) = session {
            session.close().await?;
        }
        self.announce(&accepted, draft.is_for_schedule()).await?;
        Ok(accepted)
    }

    /// Says what has become of a submission, and who carries its run on.
    pub(super) async fn announce(&self, accepted: &Accepted, is_schedule: bool) -> Result<(), Error> {
        let (client, Accepted { id, outcome, lacking, .. }) = (self.client().await?, accepted);
        if let Some(lacking) = lacking {
            let place = if matches!(client, Client::Server(_)) { "on the server" } else { "here" };
            note(format!("warning: {place}, {lacking}. A run waits for a rollbook process that has it."));
        }
        let remark = match outcome {
            Outcome::Created => "is stored",
            Outcome::Existing => "exists already, with this definition",
            Outcome::Redefined | Outcome::Handed => "has this definition now",
            Outcome::Kept => "keeps the definition that it has",
        };
        note(match client {
            _ if is_schedule => format!("Schedule {id} {remark}. A server starts its runs."),
            _ if accepted.state == Some(State::InForce) => format!("Run {id} {remark}, and is in force."),
            Client::Server(_) => format!("Run {id} {remark}. `rollbook wait {id}` follows it."),
            Client::Store(service) => match service.find(&id.0).await? {
                RunInfo { finished: true, .. } => format!("Run {id} {remark}, and has ended."),
                RunInfo { driver: Some(driver), .. } => {
                    format!("Run {id} {remark}, and {driver} is running it.")
                }
                _ => format!("Run {id} {remark}. Continue with: rollbook resume {id}"),
            },
        });
        Ok(())
    }

    pub(super) async fn run(&self, start: Start, stay: bool) -> Result<Exit, Error> {
        let proposal = Proposal { attended: true, ..proposal_of(start) };
        if proposal.runbook.is_some() {
            return self.run_runbook(&proposal, stay).await;
        }
        self.start(self.drafts(proposal)?, stay).await
    }

    pub(super) async fn destroy(&self, arguments: Destroy) -> Result<Exit, Error> {
        let Destroy { file, folder, yes, supersede, stay, why } = arguments;
        let of_file =
            Proposal { folder: folder.dir, reason: why.reason, ..proposal(file, Members::default()) };
        let drafts = self.drafts(Proposal { destroy: true, attended: true, supersede, ..of_file })?;
        for draft in &drafts {
            terminal::styled_note(&terminal::plan::destruction(&self.client().await?.plan(draft).await?));
        }
        let owner = if drafts.len() > 1 { "each of " } else { "" };
        if !yes && !confirm(&format!("Destroy all that {owner}{} owns?", names(&drafts))).await? {
            return Ok(Exit::Failure);
        }
        self.start(drafts, stay.wait).await
    }

    pub(super) async fn rerun(&self, run: &str, rerun: Rerun, stay: bool) -> Result<Exit, Error> {
        let (client, interrupts) = (self.client().await?, Interrupts::new()?);
        let earlier = client.status(run, None).await?;
        let run = client.rerun(&earlier.id, rerun).await?.into();
        terminal::note(format!(
            "This uses the definition as {} stored it. If you have edited it or its inventory since, use `rollbook run` or `exec`.",
            earlier.id
        ));
        match exec::command_step(&earlier) {
            Some(step) => self.follow_answers(run, step, stay, interrupts).await,
            None => self.follow(vec![run], stay, false, interrupts).await,
        }
    }

    /// Runs a file's definitions. Those that end go one after another, so that a bad change stops at the first of
    /// them. Those that loop then run side by side.
    async fn start(&self, mut drafts: Vec<Draft>, stay: bool) -> Result<Exit, Error> {
        let loops = |draft: &Draft| {
            draft.submission.purpose == Purpose::Keep && draft.submission.definition.body.loops()
        };
        drafts.sort_by_key(loops);
        let (as_list, mut statuses, mut exit) = (drafts.len() > 1, Vec::new(), Exit::Success);
        while !drafts.is_empty() && exit == Exit::Success {
            let (interrupts, mut runs) = (Interrupts::new()?, Vec::new());
            let count = if loops(&drafts[0]) { drafts.len() } else { 1 };
            // Each draft is dropped once its run has a copy, which may hold 100,000 members.
            for draft in drafts.drain(..count) {
                runs.push(self.begin(&draft).await?);
            }
            let (ended, code) =
                self.follow_to_rest(runs, Display { stay, is_silent: false }, interrupts).await?;
            statuses.extend(ended);
            exit = code;
        }
        self.print_outcomes(&statuses, exit, as_list);
        if !drafts.is_empty() {
            note(format!(
                "These were not started: {}. Give the command again once that run has ended.",
                names(&drafts)
            ));
        }
        Ok(exit)
    }

    /// Submits a draft whose run this process is about to follow.
    async fn begin(&self, draft: &Draft) -> Result<Followed, Error> {
        let submitted = self.client().await?.submit(draft).await?;
        let Accepted { id, outcome, .. } = &submitted.accepted;
        let ends_now = draft.submission.purpose == Purpose::Keep && !draft.submission.definition.body.loops();
        if *outcome == Outcome::Redefined && ends_now {
            note(format!(
                "This definition has no `every`, so run {id} stops supervising, and ends once it has \
                 made its changes."
            ));
        }
        Ok(submitted.into())
    }

    pub(super) async fn resume(&self, arguments: Resume) -> Result<Exit, Error> {
        let Resume { run, all, detach, dir, freeze, stay, why } = arguments;
        let client = self.client().await?;
        let interrupts = Interrupts::new()?;
        let resume = async |run: &str| {
            let break_freeze = freeze.break_freeze;
            let order =
                Order { reason: why.reason.clone(), folder: dir.clone(), break_freeze, ..Order::default() };
            let after = if detach { None } else { client.last_event_on_server(run).await? };
            let Receipt { id, kind, finished, .. } = client.control(run, Action::Resume, order).await?;
            let is_for_a_server = kind == Scheduled::KIND && !finished && !detach;
            if is_for_a_server {
                note(format!("Run {id} is a schedule, and goes on while a server runs."));
            }
            Ok::<_, Error>((!is_for_a_server).then_some(Followed { id, role: Role::Driver, after }))
        };
        let (mut runs, mut exit) = (Vec::new(), Exit::Success);
        match run {
            Some(run) => runs.extend(resume(&run).await?),
            None => {
                for RunId(run) in client.resumable().await? {
                    match resume(&run).await {
                        Ok(followed) => runs.extend(followed),
                        Err(error) => exit = exit.worst(terminal::report(error)),
                    }
                }
            }
        }
        if detach {
            let ids = Vec::from_iter(runs.iter().map(|followed| &followed.id));
            self.printer.print(&ids, || ids.iter().map(|id| format!("{id}\n")).collect())?;
            return Ok(exit);
        }
        if all && runs.is_empty() && exit == Exit::Success {
            note("No run is waiting to be resumed.");
        }
        Ok(exit.worst(self.follow(runs, stay.wait, all, interrupts).await?))
    }

    pub(super) async fn wait(&self, run: &str, stay: bool) -> Result<Exit, Error> {
        let followed =
            Followed { id: self.client().await?.find(run).await?, role: Role::Follower, after: None };
        self.follow(vec![followed], stay, false, Interrupts::new()?).await
    }

    pub(super) async fn follow(
        &self,
        runs: Vec<Followed>,
        stay: bool,
        as_list: bool,
        interrupts: Interrupts,
    ) -> Result<Exit, Error> {
        let (statuses, exit) =
            self.follow_to_rest(runs, Display { stay, is_silent: false }, interrupts).await?;
        self.print_outcomes(&statuses, exit, as_list);
        Ok(exit)
    }

    fn print_outcomes(&self, statuses: &[Status], exit: Exit, as_list: bool) {
        let text = || statuses.iter().map(|status| terminal::status::outcome(status, Utc::now())).collect();
        // The exit code says what became of the run, whether or not anyone still reads the output.
        drop(match statuses {
            [status] if !as_list => self.printer.print(status, text),
            [] if !as_list || matches!(exit, Exit::Interrupted | Exit::Terminated) => Ok(()),
            _ => self.printer.print(&statuses, text),
        });
    }

    /// Follows runs until each has ended or needs a person. After a second interrupt there are no statuses.
    pub(super) async fn follow_to_rest(
        &self,
        runs: Vec<Followed>,
        display: Display,
        mut interrupts: Interrupts,
    ) -> Result<(Vec<Status>, Exit), Error> {
        let (client, conduct) = (self.client().await?, Conduct::new(display.stay, Default::default()));
        let ids: Vec<RunId> = runs.iter().map(|followed| followed.id.clone()).collect();
        let is_driving = matches!(client, Client::Store(_))
            && runs.iter().any(|followed| matches!(followed.role, Role::Creator(_) | Role::Driver));
        let until_converged = runs.iter().any(|followed| matches!(followed.role, Role::UntilConverged));
        let spool = if let Client::Store(service) = client { Some(service.spool().to_owned()) } else { None };
        let progress = Progress::new(&ids, display, spool);
        let mut redraws = tokio::time::interval(OUTPUT_POLL_INTERVAL);
        let follow = |followed| client.follow(followed, conduct.clone(), &progress);
        let mut following = std::pin::pin!(join_all(runs.into_iter().map(follow)));
        let mut interrupted = None;
        let results = loop {
            tokio::select! {
                results = &mut following => break results,
                _ = redraws.tick() => progress.redraw(),
                exit = interrupts.next() => {
                    if interrupted.replace(exit).is_some() {
                        progress.finish();
                        ids.iter().for_each(|id| note(format!("Exiting now; commands under way keep running. Continue with: rollbook resume {id}")));
                        return Ok((Vec::new(), exit));
                    }
                    if is_driving {
                        progress.remark("Finishing what is under way. Interrupt again to exit at once.");
                    }
                    conduct.leave.cancel();
                }
            }
        };
        progress.finish();

        let (mut statuses, mut exit) = (Vec::new(), Exit::Success);
        for result in results {
            exit = exit.worst(match result {
                Ok(last_seen) => {
                    let exit = match last_seen.in_step {
                        Some(true) if until_converged => Exit::Success,
                        Some(false) if until_converged => Exit::Failure,
                        _ => exit_of(&last_seen, interrupted),
                    };
                    statuses.push(last_seen.status);
                    exit
                }
                Err(error) => terminal::report(error),
            });
        }
        Ok((statuses, exit))
    }
}

impl From<Submitted> for Followed {
    fn from(Submitted { accepted: Accepted { id, outcome, .. }, session }: Submitted) -> Self {
        let role = match session {
            Some(session) => Role::Creator(session),
            None if outcome == Outcome::Handed => Role::UntilConverged,
            None => Role::Driver,
        };
        Self { id, role, after: (outcome == Outcome::Created).then_some(1) }
    }
}

fn exit_of(LastSeen { status, is_finished, .. }: &LastSeen, interrupted: Option<Exit>) -> Exit {
    match status.summary.state {
        State::InForce => Exit::Success,
        _ if !is_finished => interrupted.unwrap_or(Exit::Waiting),
        State::Succeeded if status.needs_attention() => Exit::Incomplete,
        State::Succeeded => Exit::Success,
        _ => Exit::Failure,
    }
}
