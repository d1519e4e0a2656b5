//! `permit`, `members`, `freeze` and `unfreeze`.

use std::{os::unix::process::ExitStatusExt, process::Command};

use rollbook_engine::Time;
use rollbook_providers::process_id;
use rustix::process::{Pid, Signal as UnixSignal, kill_process};

use super::{
    Interrupts, Invocation,
    client::{Client, Followed},
};
use crate::{
    cli::{PermitCommand, PermitMembers},
    limits::RETRY_PAUSE,
    operations::{
        Action, CommandNews, FreezeProposal, FreezeSet, MemberQuery, PermitProposal, PermitRelease, Role,
        Submitted, Unfreeze, has_command_ended,
    },
    prelude::*,
    terminal::{
        self, note,
        progress::{Display, Progress},
    },
};

/// The variable in which `permit run` names its run, so that the runs which its command starts share its permits.
const PERMIT_VARIABLE: &str = "ROLLBOOK_PERMIT";

/// The `permit run` that has started this process, if one has.
pub fn inherited_permit() -> Option<String> {
    std::env::var(PERMIT_VARIABLE).ok().filter(|run| !run.is_empty())
}

fn proposal(PermitMembers { members, scope, why }: PermitMembers, break_freeze: bool) -> PermitProposal {
    PermitProposal {
        members,
        scope,
        break_freeze,
        reason: why.reason,
        under: inherited_permit(),
        ..Default::default()
    }
}

/// Reads `--until`: an RFC 3339 time, or a duration from now.
fn end_of_freeze(text: &str) -> Result<Time, Error> {
    let time = chrono::DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()).ok();
    time.or_else(|| Some(Utc::now() + text.parse::<Period>().ok()?)).ok_or_else(|| {
        Error::Usage(format!(
            "--until takes a time such as 2030-01-02T08:00:00Z, or a duration such as 12h, and not `{text}`"
        ))
    })
}

impl Invocation {
    pub(super) async fn permit(&self, command: PermitCommand) -> Result<Exit, Error> {
        match command {
            PermitCommand::Acquire { members, wait, freeze } => {
                let proposal =
                    PermitProposal { wait, confirm: wait, ..proposal(members, freeze.break_freeze) };
                let members = proposal.members.join(", ");
                let (mut status, exit) = self.acquire(proposal, &mut Interrupts::new()?).await?;
                if wait && exit == Exit::Success {
                    if self.client().await?.report_command(&status.id, CommandNews::default()).await?.unread {
                        return Err(Error::Server(format!(
                            "the rollbook process that is running {} does not answer, so do not rely on \
                             its permits",
                            status.id
                        )));
                    }
                    status = self.client().await?.status(&status.id, None).await?;
                }
                self.printer.print(&status, || {
                    match status.waits.first().filter(|_| exit == Exit::Success) {
                        Some(wait) => {
                            let text = format!(
                                "Run {} has the permit for {members}. When you are done: {}",
                                status.id, wait.fix
                            );
                            terminal::sanitize(&text).into()
                        }
                        None => terminal::status::outcome(&status, Utc::now()),
                    }
                })?;
                Ok(exit)
            }
            PermitCommand::Release { members, assume_ended } => {
                self.release_permits(members, assume_ended).await.map(|()| Exit::Success)
            }
            PermitCommand::Run { members, freeze, command } => {
                self.run_under_permits(members, freeze.break_freeze, &command).await
            }
        }
    }

    /// Takes permits. The exit code is `Success` if the run has them.
    async fn acquire(
        &self,
        proposal: PermitProposal,
        interrupts: &mut Interrupts,
    ) -> Result<(Status, Exit), Error> {
        let (client, waits) = (self.client().await?, proposal.wait);
        let (members, scope) = (proposal.members.clone(), proposal.scope.clone().unwrap_or_default());
        let Submitted { accepted, session } = client.acquire(proposal).await?;
        // A mistyped id or scope would get a permit that protects nothing.
        let budgets = client.budgets().await.unwrap_or_default();
        for id in members.iter().filter(|_| !budgets.is_empty()) {
            if !budgets.iter().any(|budget| budget.scope == scope && budget.members.contains_key(id)) {
                note(format!(
                    "warning: no standing budget has `{id}` in this scope; `rollbook members` shows the ids"
                ));
            }
        }
        let (id, mut interrupted) = (accepted.id, None);
        if waits {
            let (conduct, progress) = (
                Conduct::default(),
                Progress::new(std::slice::from_ref(&id), Display { stay: false, is_silent: false }, None),
            );
            let followed = Followed {
                id: id.clone(),
                role: session.map_or(Role::Driver, Role::Creator),
                after: Some(1),
            };
            let mut following = std::pin::pin!(client.follow(followed, conduct.clone(), &progress));
            tokio::select! {
                last_seen = &mut following => drop(last_seen?),
                exit = interrupts.next() => {
                    interrupted = Some(exit);
                    conduct.leave.cancel();
                    following.await?;
                    // Nobody is left to use the permits, or to give them back.
                    let order = Order { reason: Some("the wait was interrupted".into()), ..Order::default() };
                    client.control(&id.0, Action::Cancel, order).await?;
                }
            }
            progress.finish();
        }
        let status = client.status(&id.0, None).await?;
        let exit = if status.summary.state == State::InForce { Exit::Success } else { Exit::Waiting };
        Ok((status, interrupted.unwrap_or(exit)))
    }

    async fn release_permits(&self, members: PermitMembers, mut assume_ended: bool) -> Result<(), Error> {
        let (client, PermitMembers { members, scope, why }) = (self.client().await?, members);
        // A server cannot see this host's processes.
        let query = MemberQuery {
            ids: Some(members.join(",")),
            scope: Some(scope.clone().unwrap_or_default()),
            out: true,
            failed: false,
        };
        let mut have_ended = true;
        for record in client.members(&query).await? {
            have_ended &= has_command_ended(&record.id, &record.processes)?;
        }
        assume_ended |= have_ended && matches!(client, Client::Server(_));
        let text = format!("Gave back the permit for {}.", members.join(", "));
        let receipts = client
            .release_permits(PermitRelease { members, scope, assume_ended, reason: why.reason })
            .await?;
        self.printer.print(&receipts, || terminal::sanitize(&text).into())
    }

    async fn run_under_permits(
        &self,
        members: PermitMembers,
        break_freeze: bool,
        command: &[String],
    ) -> Result<Exit, Error> {
        let Some((program, arguments)) = command.split_first() else {
            return Err(Error::Usage("name a command".into()));
        };
        let proposal =
            PermitProposal { wait: true, program: Some(program.clone()), ..proposal(members, break_freeze) };
        let (members, scope) = (proposal.members.clone(), proposal.scope.clone());
        let (client, mut interrupts) = (self.client().await?, Interrupts::new()?);
        let (status, exit) = self.acquire(proposal, &mut interrupts).await?;
        if exit != Exit::Success {
            terminal::styled_note(&terminal::status::outcome(&status, Utc::now()));
            return Ok(exit);
        }
        let running = |pids: &[u32]| CommandNews {
            processes: Some(pids.iter().filter_map(|pid| process_id(*pid)).collect()),
            exit_status: None,
        };
        let own = std::process::id();
        if client.report_command(&status.id, running(&[own])).await?.unread {
            return Err(Error::Server(format!(
                "the rollbook process that is running {} does not answer, so {program} was not started",
                status.id
            )));
        }
        terminal::stderr::drain(Duration::MAX);
        let mut child = match Command::new(program).args(arguments).env(PERMIT_VARIABLE, &status.id).spawn() {
            Ok(child) => child,
            Err(error) => {
                client.report_command(&status.id, running(&[])).await?;
                let reason = Some("the command could not be started".into());
                client.release_permits(PermitRelease { members, scope, assume_ended: true, reason }).await?;
                note(format!("error: cannot run {program}: {error}"));
                return Ok(Exit::OfCommand(if error.kind() == std::io::ErrorKind::NotFound {
                    127
                } else {
                    126
                }));
            }
        };
        let pid = Pid::from_child(&child);
        if let Err(error) = client.report_command(&status.id, running(&[own, child.id()])).await {
            note(format!("warning: {error}"));
        }
        let mut waiting = tokio::task::spawn_blocking(move || child.wait());
        let ended = loop {
            tokio::select! {
                biased;
                ended = &mut waiting => break ended.map_err(std::io::Error::other)??,
                // A terminal sends its Ctrl-C to the command too.
                exit = interrupts.next() => if exit == Exit::Terminated {
                    let _ = kill_process(pid, UnixSignal::TERM);
                },
            }
        };
        let code = ended
            .code()
            .or(ended.signal().map(|signal| 128 + signal))
            .and_then(|it| it.try_into().ok())
            .unwrap_or(1);
        self.report_exit(&status.id, code, &mut interrupts).await?;
        if code != 0 {
            terminal::styled_note(&terminal::status::outcome(
                &client.status(&status.id, None).await?,
                Utc::now(),
            ));
        }
        Ok(Exit::OfCommand(code))
    }

    /// Records the command's end. That waits for a store or a server that is out of reach, or the permits would stay.
    async fn report_exit(&self, run: &str, code: u8, interrupts: &mut Interrupts) -> Result<(), Error> {
        let (client, mut is_repeat) = (self.client().await?, false);
        loop {
            match client.report_command(run, CommandNews { exit_status: Some(code), processes: None }).await {
                Err(error) if error.is_transient() || matches!(error, Error::Server(_)) => {
                    if !std::mem::replace(&mut is_repeat, true) {
                        note(format!("{error}; still trying to record that the command has ended"));
                    }
                    tokio::select! {
                        () = tokio::time::sleep(RETRY_PAUSE) => {}
                        _ = interrupts.next() => return Err(error),
                    }
                }
                // An earlier try has arrived, although its answer has not.
                Err(error) if is_repeat && error.exit() == Exit::Usage => return Ok(()),
                result => return result.map(drop),
            }
        }
    }

    pub(super) async fn members(&self, query: MemberQuery) -> Result<(), Error> {
        let records = self.client().await?.members(&query).await?;
        self.printer.print(&records, || terminal::members::render(&records, &query, Utc::now()))
    }

    pub(super) async fn freeze(
        &self,
        until: Option<&str>,
        fleet: Option<String>,
        reason: Option<String>,
    ) -> Result<(), Error> {
        let (client, until) = (self.client().await?, until.map(end_of_freeze).transpose()?);
        let FreezeSet { run, warning } = client.freeze(FreezeProposal { fleet, until, reason }).await?;
        warning.into_iter().for_each(|warning| note(format!("warning: {warning}")));
        let status = client.status(&run.id.0, None).await?;
        self.printer.print(&status, || match status.waits.first() {
            Some(wait) => {
                terminal::sanitize(&format!("Now {}. To lift it: {}", wait.reason, wait.fix)).into()
            }
            None => terminal::status::outcome(&status, Utc::now()),
        })
    }

    pub(super) async fn unfreeze(&self, unfreeze: Unfreeze) -> Result<(), Error> {
        let receipts = self.client().await?.unfreeze(unfreeze).await?;
        self.printer.print(&receipts, || match &receipts[..] {
            [] => "There was no freeze.".into(),
            _ => "That freeze is lifted; `rollbook list` shows any other as in-force. A server continues the runs that \
             were stopped. Without a server, resume them."
                .into(),
        })
    }
}
