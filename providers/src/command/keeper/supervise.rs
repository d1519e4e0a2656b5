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

use super::{drain::Drain, pipes::Pipes};
use crate::{
    command::{
        group::{GRACE, GROUP_VARIABLE, Group},
        job::{Input, Job},
        protocol::JobUpdate,
        shell,
        spool::{Entry, Error, Lock, Spool, Started},
        ssh,
    },
    prelude::*,
    report::KILLED_STATUS,
};

/// How often a running change publishes its output, and checks whether another engine has asked it to stop.
const TICK: Duration = Duration::from_millis(250);

/// How long the ssh client may take to exit after its script has ended. A remote daemon would keep it open
/// for ever.
const SSH_EXIT_GRACE: Duration = Duration::from_secs(1);

/// What all jobs share.
pub struct Keeper {
    pub spool: Spool,
    pub drain: Drain,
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
        let report = match self.spawn(job, &mask) {
            Ok((child, group, pipes)) => {
                if entry.is_none() {
                    let _ = self.replies.send((number, JobUpdate::ReadStarted(group)));
                }
                let at = (Utc::now(), uptime());
                let running =
                    Running { job, entry: entry.as_mut(), child, group, pipes, at, released: false };
                running.run_to_end(stop, &self.drain).await
            }
            Err(error) => {
                let folder = Path::new(&job.folder).display();
                End::failed(format!("cannot start a command in {folder}: {error}")).into()
            }
        };
        let report = report.masked(&mask);
        if let Some(entry) = &mut entry {
            // If the disk is full, an engine that is still alive gets the result through the reply.
            let _ = entry.end(&report);
        }
        JobUpdate::Ended(report)
    }

    /// Starts a shell that runs the command once it has read a line. The shell exits if its input ends first.
    fn spawn(&self, job: &Job, mask: &Mask) -> io::Result<(Child, Group, Pipes)> {
        // The preamble shares the script's first line, so that the shell's errors have the right line
        // numbers.
        let mut script = format!("read -r _ || exit; export {GROUP_VARIABLE}=$$; ");
        script.extend(self.file_limit.map(|files| format!("ulimit -Sn {files}; ")));
        if matches!(job.input, Input::Empty) {
            script.push_str("exec </dev/null; ");
        }
        let (text, arguments) = match &job.command {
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

struct Running<'a, 'spool> {
    job: &'a Job,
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
            WaitEnd::Exited(status) if self.released && self.was_killed(status) => {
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
        let end = self.pipes.overflow().or(self.pipes.remote_status().map(End::exited)).unwrap_or(end);
        let (output, listing) = self.pipes.finish();
        Report { end, output, listing }
    }

    async fn watch(&mut self, stop: &CancellationToken) -> Result<WaitEnd, Error> {
        self.begin()?;
        let (mut deadline, mut tick) = (pin!(sleep(self.job.timeout.into())), pin!(sleep(TICK)));
        let mut has_new_output = false;
        loop {
            tokio::select! {
                status = self.child.wait() => {
                    let lost = |error| WaitEnd::Abort(End::interrupted(format!("cannot wait for the command: {error}")));
                    return Ok(status.map_or_else(lost, WaitEnd::Exited));
                }
                printed = self.pipes.advance() => has_new_output |= printed,
                () = &mut deadline => return Ok(WaitEnd::Abort(self.timed_out())),
                () = stop.cancelled() => return Ok(WaitEnd::Abort(self.stopped())),
                () = &mut tick, if self.entry.is_some() => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    if let Some(entry) = &self.entry {
                        if entry.is_asked_to_stop() {
                            return Ok(WaitEnd::Abort(self.stopped()));
                        }
                        has_new_output = has_new_output && entry.publish_output(&self.pipes.output()).is_err();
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
                self.pipes.input.send(session.program.as_bytes());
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

    /// Whether SIGKILL ended the command, or a child whose status its shell has passed on.
    fn was_killed(&self, status: ExitStatus) -> bool {
        status.signal() == Some(Signal::KILL.as_raw())
            || !self.is_remote() && status.code() == Some(KILLED_STATUS)
    }

    fn is_remote(&self) -> bool {
        matches!(self.job.input, Input::Ssh(_))
    }

    fn stopped(&self) -> End {
        if self.released { End::Stopped } else { End::NotStarted }
    }

    fn timed_out(&self) -> End {
        if self.released {
            return End::timed_out(self.job.timeout, self.job.delegates);
        }
        End::failed(format!("ssh did not reach a shell on the host within {}", self.job.timeout))
    }

    /// The result for this exit status. The caller prefers a remote script's own status, if there is one.
    fn exited(&self, status: ExitStatus) -> End {
        if !self.is_remote() {
            let signal = || End::failed(format!("ended by signal {}", status.signal().unwrap_or_default()));
            return status.code().map_or_else(signal, End::exited);
        }
        let Output { stdout, stderr } = self.pipes.output();
        if self.released {
            return End::unanswered("the ssh session ended before the script reported its exit status");
        }
        let cause = ssh::failure_cause(stdout.lines().chain(stderr.lines()))
            .map_or_else(|| status.to_string(), str::to_owned);
        End::failed(format!("ssh: {cause}"))
    }

    /// Killing the ssh client would leave the script running, so the remote shell is first asked to stop it.
    async fn stop_remote(&mut self) {
        let give_up = Instant::now() + GRACE + SSH_EXIT_GRACE;
        while self.is_remote() && self.released && self.pipes.input.is_sent() && Instant::now() < give_up {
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
