//! Runs one command, from claiming its spool entry to recording its result.

use std::{
    os::unix::process::ExitStatusExt,
    pin::pin,
    process::{ExitStatus, Stdio},
};

use chrono::Utc;
use rollbook_engine::{Time, internal::uptime};
use rollbook_workflows::definition::Command;
use rustix::process::Signal;
use tokio::{
    process::Child,
    sync::{Semaphore, mpsc::UnboundedSender},
    time::Instant,
};

use super::{connections::Connections, drain::Drain, pipes::Pipes};
use crate::{
    command::{
        group::{GRACE, GROUP_VARIABLE, Group},
        job::{Input, Job},
        protocol::JobUpdate,
        shell,
        spool::{Entry, Error, Lock, Spool, Started},
        ssh::{self, Session, SessionKind},
    },
    prelude::*,
    report::KILLED_STATUS,
};

/// How often a running change publishes its output, and checks whether another engine has asked it to stop.
const TICK: Duration = Duration::from_millis(250);

/// How long the ssh client may take to exit after its script has ended. A remote daemon would keep it open
/// for ever.
const SSH_EXIT_GRACE: Duration = Duration::from_secs(1);

/// How often a session is opened, each time on a new connection, until it reaches a shell.
const SESSION_TRIES: usize = 3;

/// What all jobs share.
pub struct Keeper {
    pub spool: Spool,
    pub drain: Drain,
    pub connections: Connections,
    /// The engine's limit on open files. Commands get this limit, not the keeper's raised one.
    pub file_limit: Option<u64>,
    /// Limits the concurrent jobs to what the limit on open files allows.
    pub job_slots: Semaphore,
    pub replies: UnboundedSender<(u64, JobUpdate)>,
}

impl Keeper {
    pub async fn run_job(&self, number: u64, job: Job, stop: &CancellationToken) {
        let progress = match stop.run_until_cancelled(self.job_slots.acquire()).await {
            Some(Ok(_permit)) => self.claim_and_run(number, &job, stop).await,
            Some(Err(_)) | None => JobUpdate::Ended(End::NotStarted.into()),
        };
        let _ = self.replies.send((number, progress));
    }

    async fn claim_and_run(&self, number: u64, job: &Job, stop: &CancellationToken) -> JobUpdate {
        let failure = |error: String| JobUpdate::Ended(End::failed(error).into());
        let mask = match Mask::new(&job.secrets) {
            Ok(mask) => mask,
            Err(error) => return failure(format!("cannot mask the secrets: {error}")),
        };
        let mut entry = match job.ticket.as_deref().map(|ticket| self.spool.lock(ticket)) {
            None => None,
            Some(Ok(Lock::Taken(entry))) if entry.is_unclaimed => Some(entry),
            // A ticket is sent to a keeper only once, so nothing can have run under this one.
            Some(Ok(Lock::Missing)) => return JobUpdate::Ended(End::NotStarted.into()),
            Some(Ok(_)) => return JobUpdate::Claimed,
            Some(Err(error)) => return failure(error.to_string()),
        };
        let report = match &job.input {
            Input::Errand(route, text) => {
                let errand = self.connections.run_errand(route, text, job.timeout);
                stop.run_until_cancelled(errand).await.unwrap_or(End::Stopped.into())
            }
            Input::Ssh(session) => self.run_session(number, job, session, entry.as_mut(), &mask, stop).await,
            Input::Empty | Input::Text(_) => {
                self.run_command(number, job, &job.command, entry.as_mut(), &mask, stop).await
            }
        };
        let report = report.masked(&mask);
        if let Some(entry) = &mut entry {
            // If the disk is full, an engine that is still alive gets the result through the reply.
            let _ = entry.end(&report);
        }
        JobUpdate::Ended(report)
    }

    async fn run_session(
        &self,
        number: u64,
        job: &Job,
        session: &Session,
        mut entry: Option<&mut Entry<'_>>,
        mask: &Mask,
        stop: &CancellationToken,
    ) -> Report {
        let mut tries = 0;
        loop {
            let connecting = self.connections.get(&session.route, job.timeout, session.needs_new_connection);
            let connected = stop.run_until_cancelled(connecting).await;
            if let Some(ticket) = &job.output_of {
                let cause = match &connected {
                    Some(Err(End::Disconnected { cause, .. })) => Some(mask.text(cause)),
                    _ => None,
                };
                self.spool.note_outage(ticket, cause.as_deref());
            }
            let connection = match connected {
                Some(Ok(connection)) => connection,
                Some(Err(end)) => return end.into(),
                None => return End::NotStarted.into(),
            };
            let command = Command::Arguments([&connection.arguments[..], &[session.greeting()]].concat());
            let began = Instant::now();
            let report = self.run_command(number, job, &command, entry.as_deref_mut(), mask, stop).await;
            connection.touch();
            if !matches!(report.end, End::Disconnected { was_sent: false, .. }) {
                return report;
            }
            // The link may have gone since the connection was last used.
            connection.close();
            tries += 1;
            if tries == SESSION_TRIES || began.elapsed() >= Duration::from(job.timeout) {
                return report;
            }
        }
    }

    async fn run_command(
        &self,
        number: u64,
        job: &Job,
        command: &Command,
        entry: Option<&mut Entry<'_>>,
        mask: &Mask,
        stop: &CancellationToken,
    ) -> Report {
        match self.spawn(job, command, mask) {
            Ok((child, group, pipes)) => {
                if entry.is_none() {
                    let _ = self.replies.send((number, JobUpdate::ReadStarted(group)));
                }
                let (at, spool) = ((Utc::now(), uptime()), &self.spool);
                let running = Running { job, spool, entry, child, group, pipes, at, released: false };
                running.run_to_end(stop, &self.drain).await
            }
            Err(error) => {
                let folder = Path::new(&job.folder).display();
                End::failed(format!("cannot start a command in {folder}: {error}")).into()
            }
        }
    }

    /// Starts a shell that runs the command once it has read a line. The shell exits if its input ends first.
    fn spawn(&self, job: &Job, command: &Command, mask: &Mask) -> io::Result<(Child, Group, Pipes)> {
        // The preamble shares the script's first line, so that the shell's errors have the right line
        // numbers.
        let mut script = format!("read -r _ || exit; export {GROUP_VARIABLE}=$$; ");
        script.extend(self.file_limit.map(|files| format!("ulimit -Sn {files}; ")));
        if matches!(job.input, Input::Empty) {
            script.push_str("exec </dev/null; ");
        }
        let (text, arguments) = match command {
            Command::Shell(text) => (shell::strict(text), &[][..]),
            Command::Arguments(arguments) => (r#"exec "$@""#.to_owned(), &arguments[..]),
        };
        let mut child = tokio::process::Command::new("/bin/sh")
            .args(["-c", &(script + &text), "sh"])
            .args(arguments)
            .envs(&job.env)
            .current_dir(&job.folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let group = Group::of(child.id().ok_or(io::ErrorKind::NotFound)?);
        let pipes = Pipes::new(&mut child, job, mask, &self.drain)?;
        Ok((child, group, pipes))
    }
}

/// Whether SIGKILL ended a command, or a child whose status its shell has passed on.
fn was_killed(status: ExitStatus) -> bool {
    status.signal() == Some(Signal::KILL.as_raw()) || status.code() == Some(KILLED_STATUS)
}

struct Running<'a, 'spool> {
    job: &'a Job,
    spool: &'a Spool,
    entry: Option<&'a mut Entry<'spool>>,
    child: Child,
    group: Group,
    pipes: Pipes,
    at: (Time, Duration),
    /// Whether the user's command may have begun.
    released: bool,
}

/// Why the wait for a command is over.
enum WaitEnd {
    Exited(ExitStatus),
    /// The remote script has reported its status, but the ssh client has not exited.
    Reported,
    /// The command must be terminated, and then has this result.
    Abort(End),
}

impl Running<'_, '_> {
    async fn run_to_end(mut self, stop: &CancellationToken, drain: &Drain) -> Report {
        let ended = self.watch(stop).await.unwrap_or_else(|error| WaitEnd::Abort(End::failed(error)));
        // If the command has finished meanwhile, its result takes precedence over a timeout or a stop.
        let ended = match (ended, self.child.try_wait()) {
            (WaitEnd::Abort(_), Ok(Some(status))) if self.released => WaitEnd::Exited(status),
            (WaitEnd::Abort(_), _) if self.pipes.remote_status().is_some() => WaitEnd::Reported,
            (ended, _) => ended,
        };
        let end = match ended {
            WaitEnd::Exited(status) if self.released && !self.is_remote() && was_killed(status) => {
                // The killed command's children must not keep running beside a second attempt.
                self.end_group(End::killed()).await
            }
            WaitEnd::Exited(status) => {
                self.pipes.read_remaining(drain);
                self.exited(status)
            }
            WaitEnd::Reported => {
                self.pipes.input.close();
                if self.pipes.during(timeout(SSH_EXIT_GRACE, self.child.wait())).await.is_err() {
                    let _ = self.child.kill().await;
                }
                End::Done
            }
            WaitEnd::Abort(end) => {
                self.stop_remote().await;
                let end = self.end_group(end).await;
                self.pipes.read_remaining(drain);
                let (output, _) = self.pipes.finish();
                return end.with(output);
            }
        };
        self.pipes.read_remaining(drain);
        let reported =
            self.pipes.remote_status().map(|word| ssh::programs::ending(word, self.job.script_timeout));
        let end = self.pipes.overflow().or(reported).unwrap_or(end);
        let (output, listing) = self.pipes.finish();
        Report { end, output, listing }
    }

    async fn watch(&mut self, stop: &CancellationToken) -> Result<WaitEnd, Error> {
        self.begin()?;
        let (mut deadline, mut tick) = (pin!(sleep(self.job.timeout.into())), pin!(sleep(TICK)));
        let (mut has_new_output, shown_as) =
            (false, self.job.ticket.as_ref().or(self.job.output_of.as_ref()));
        loop {
            tokio::select! {
                status = self.child.wait() => {
                    let lost = |error| WaitEnd::Abort(End::interrupted(format!("cannot wait for the command: {error}")));
                    return Ok(status.map_or_else(lost, WaitEnd::Exited));
                }
                printed = self.pipes.advance() => has_new_output |= printed,
                () = &mut deadline => return Ok(WaitEnd::Abort(self.timed_out())),
                () = stop.cancelled() => return Ok(WaitEnd::Abort(self.stopped())),
                () = &mut tick, if shown_as.is_some() => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    if self.entry.as_ref().is_some_and(|entry| entry.is_asked_to_stop()) {
                        return Ok(WaitEnd::Abort(self.stopped()));
                    }
                    if let Some(ticket) = shown_as.filter(|_| has_new_output) {
                        has_new_output = self.spool.publish_output(ticket, &self.pipes.output()).is_err();
                    }
                }
            }
            if let Some(overflow) = self.pipes.overflow() {
                return Ok(WaitEnd::Abort(overflow));
            }
            if self.pipes.is_remote_over() {
                return Ok(WaitEnd::Reported);
            }
            if let Input::Ssh(session) = &self.job.input
                && self.pipes.is_remote_ready()
                && !self.released
            {
                self.release()?;
                self.pipes.input.send(&session.input);
                if session.kind == SessionKind::Upload {
                    self.pipes.input.close_when_sent();
                }
            }
        }
    }

    /// Lets the waiting shell go on. For ssh the release comes later, because the client changes nothing
    /// until it is sent a program.
    fn begin(&mut self) -> Result<(), Error> {
        if !self.is_remote() {
            self.release()?;
            self.pipes.input.close_when_sent();
        }
        self.pipes.input.send(b"\n");
        if let Input::Text(text) = &self.job.input {
            self.pipes.input.send(text.as_bytes());
        }
        Ok(())
    }

    /// Records in the spool that the command is starting. From here on, it may have had an effect.
    fn release(&mut self) -> Result<(), Error> {
        let (at, uptime) = self.at;
        let Job { timeout, delegates, .. } = *self.job;
        let started = Started { group: self.group, at, uptime: Some(uptime), timeout, remote: delegates };
        if let Some(entry) = &mut self.entry {
            entry.start(&started)?;
        }
        self.released = true;
        Ok(())
    }

    fn session_kind(&self) -> Option<SessionKind> {
        if let Input::Ssh(session) = &self.job.input { Some(session.kind) } else { None }
    }

    fn is_remote(&self) -> bool {
        self.session_kind().is_some()
    }

    fn stopped(&self) -> End {
        match self.session_kind() {
            _ if !self.released => End::NotStarted,
            Some(SessionKind::Change) => self.disconnected("the session was closed, to stop the script"),
            _ => End::Stopped,
        }
    }

    fn timed_out(&self) -> End {
        let Job { timeout, delegates, .. } = *self.job;
        match self.session_kind() {
            _ if !self.released => {
                self.disconnected(format!("ssh did not reach a shell on the host within {timeout}"))
            }
            Some(SessionKind::Change) => {
                self.disconnected("the host did not report the script's exit status in time")
            }
            _ => End::timed_out(timeout, delegates),
        }
    }

    fn disconnected(&self, cause: impl ToString) -> End {
        End::Disconnected { cause: cause.to_string(), was_sent: self.released }
    }

    /// The result for this exit status. The caller prefers a remote script's own status, if there is one.
    fn exited(&self, status: ExitStatus) -> End {
        let Input::Ssh(session) = &self.job.input else {
            let signal = || End::failed(format!("ended by signal {}", status.signal().unwrap_or_default()));
            return status.code().map_or_else(signal, End::exited);
        };
        let Output { stdout, stderr } = self.pipes.output();
        if self.released {
            return self.disconnected("the ssh session ended before the script reported its exit status");
        }
        let cause = ssh::failure_cause(&format!("{stdout}\n{stderr}"), &session.route.login.host)
            .unwrap_or_else(|| status.to_string());
        self.disconnected(format!("ssh: {cause}"))
    }

    /// Killing the ssh client would leave the script of a read running, so the remote shell is first asked to stop it.
    async fn stop_remote(&mut self) {
        let give_up = Instant::now() + GRACE + SSH_EXIT_GRACE;
        while self.session_kind() == Some(SessionKind::Read)
            && self.released
            && self.pipes.input.is_sent()
            && Instant::now() < give_up
        {
            // The request is repeated, because a shell that is still reading its program swallows the input
            // after it.
            self.pipes.input.send(ssh::STOP);
            if self.pipes.during(timeout(TICK, self.child.wait())).await.is_ok() {
                break;
            }
        }
        self.pipes.input.close();
    }

    async fn end_group(&mut self, end: End) -> End {
        let (group, child) = (self.group, &mut self.child);
        let reap = async {
            let _ = child.wait().await;
            std::future::pending().await
        };
        let ended = async {
            tokio::select! { end = group.end(end) => end, never = reap => never }
        };
        self.pipes.during(ended).await
    }
}
