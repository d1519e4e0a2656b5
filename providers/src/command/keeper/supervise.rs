//! One command, from its claim to its result.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use chrono::Utc;
use rollbook_engine::{Time, internal::uptime};
use rollbook_workflows::{definition::Command, effect::Output};
use rustix::process::Signal;
use tokio::{
    process::Child,
    sync::{Semaphore, mpsc::UnboundedSender},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{drain::Drain, pipes::Pipes};
use crate::{
    command::{
        group::{GRACE, Group, MARK},
        job::{Input, Job},
        protocol::Progress,
        shell,
        spool::{Entry, Error, Lock, Spool, Started},
        ssh,
    },
    mask::Mask,
    report::{End, KILLED_STATUS, Report},
};

/// How often a change that takes its time shows its output, and sees if another engine wants it stopped.
const TICK: Duration = Duration::from_millis(250);

/// How long the ssh client has to leave once its script is over. A remote daemon would keep it for ever.
const FAREWELL: Duration = Duration::from_secs(1);

/// What all jobs share.
pub struct Keeper {
    pub spool: Spool,
    pub drain: Drain,
    /// The limit on open files that the engine had, and that commands get.
    pub usual_files: Option<u64>,
    /// One permit for each job that this process has the files for.
    pub room: Semaphore,
    pub replies: UnboundedSender<(u64, Progress)>,
}

impl Keeper {
    pub async fn see_through(&self, number: u64, job: Job, stop: &CancellationToken) {
        let progress = match stop.run_until_cancelled(self.room.acquire()).await {
            Some(Ok(_permit)) => self.claim_and_run(number, &job, stop).await,
            Some(Err(_)) | None => Progress::Ended(End::NotStarted.into()),
        };
        let _ = self.replies.send((number, progress));
    }

    async fn claim_and_run(&self, number: u64, job: &Job, stop: &CancellationToken) -> Progress {
        let failure = |error: String| Progress::Ended(End::failed(error).into());
        let mask = match Mask::new(&job.secrets) {
            Ok(mask) => mask,
            Err(error) => return failure(format!("cannot mask the secrets: {error}")),
        };
        let mut entry = match job.ticket.as_deref().map(|ticket| self.spool.lock(ticket)) {
            None => None,
            Some(Ok(Lock::Taken(entry))) if entry.is_claim() => Some(entry),
            // This is the only request under its ticket, so it is certain that nothing has run.
            Some(Ok(Lock::Missing)) => return Progress::Ended(End::NotStarted.into()),
            Some(Ok(_)) => return Progress::Claimed,
            Some(Err(error)) => return failure(error.to_string()),
        };
        let report = match self.spawn(job, &mask) {
            Ok((child, group, pipes)) => {
                if entry.is_none() {
                    let _ = self.replies.send((number, Progress::Reading(group)));
                }
                let running = Running {
                    job,
                    entry: entry.as_mut(),
                    child,
                    group,
                    pipes,
                    at: (Utc::now(), uptime()),
                    released: false,
                };
                running.see_out(stop, &self.drain).await
            }
            Err(error) => {
                let folder = Path::new(&job.folder).display();
                End::failed(format!("cannot start a command in {folder}: {error}")).into()
            }
        };
        let report = report.masked(&mask);
        if let Some(entry) = &mut entry {
            // On a full disk, an engine that still lives gets the result all the same.
            let _ = entry.end(&report);
        }
        Progress::Ended(report)
    }

    /// Starts a shell that runs the command once it has read a line, and leaves if its input ends first.
    fn spawn(&self, job: &Job, mask: &Mask) -> io::Result<(Child, Group, Pipes)> {
        // All on the script's first line, so that the shell's errors have the right line numbers.
        let mut script = format!("read -r _ || exit; export {MARK}=$$; ");
        script.extend(self.usual_files.map(|files| format!("ulimit -Sn {files}; ")));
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
enum Turn {
    Exited(ExitStatus),
    /// The script on the other host has ended, and the client has not.
    Reported,
    /// It has to be ended, with this result.
    Cut(End),
}

impl Running<'_, '_> {
    async fn see_out(mut self, stop: &CancellationToken, drain: &Drain) -> Report {
        let turn = self.watch(stop).await.unwrap_or_else(|error| Turn::Cut(End::failed(error)));
        // A result that is there already beats a timeout or a stop.
        let turn = match (turn, self.child.try_wait()) {
            (Turn::Cut(_), Ok(Some(status))) if self.released => Turn::Exited(status),
            (Turn::Cut(_), _) if self.pipes.remote_status().is_some() => Turn::Reported,
            (turn, _) => turn,
        };
        let end = match turn {
            Turn::Exited(status) if self.released && self.was_killed(status) => {
                // What it had started must not run on beside a second attempt.
                self.end_group(End::killed()).await
            }
            Turn::Exited(status) => {
                self.pipes.settle(drain);
                self.exited(status)
            }
            Turn::Reported => {
                self.pipes.input.close();
                if self.pipes.during(timeout(FAREWELL, self.child.wait())).await.is_err() {
                    let _ = self.child.kill().await;
                }
                End::Done
            }
            Turn::Cut(end) => {
                self.stop_remote().await;
                let end = self.end_group(end).await;
                self.pipes.settle(drain);
                let (output, _) = self.pipes.finish();
                return end.with(output);
            }
        };
        self.pipes.settle(drain);
        let end = self.pipes.overflow().or(self.pipes.remote_status().map(End::exited)).unwrap_or(end);
        let (output, listing) = self.pipes.finish();
        Report { end, output, listing }
    }

    async fn watch(&mut self, stop: &CancellationToken) -> Result<Turn, Error> {
        self.begin()?;
        let (mut deadline, mut tick) = (pin!(sleep(self.job.timeout.into())), pin!(sleep(TICK)));
        let mut unshown = false;
        loop {
            tokio::select! {
                status = self.child.wait() => {
                    let lost = |error| Turn::Cut(End::interrupted(format!("cannot wait for the command: {error}")));
                    return Ok(status.map_or_else(lost, Turn::Exited));
                }
                printed = self.pipes.advance() => unshown |= printed,
                () = &mut deadline => return Ok(Turn::Cut(self.timed_out())),
                () = stop.cancelled() => return Ok(Turn::Cut(self.stopped())),
                () = &mut tick, if self.entry.is_some() => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    if let Some(entry) = &self.entry {
                        if entry.is_asked_to_stop() {
                            return Ok(Turn::Cut(self.stopped()));
                        }
                        unshown = unshown && entry.show(&self.pipes.output()).is_err();
                    }
                }
            }
            if let Some(overflow) = self.pipes.overflow() {
                return Ok(Turn::Cut(overflow));
            }
            if self.pipes.is_remote_over() {
                return Ok(Turn::Reported);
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

    /// Lets the waiting shell go on. An ssh client changes nothing until it is sent a program.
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

    /// The point of no return.
    fn release(&mut self) -> Result<(), Error> {
        let (at, uptime) = self.at;
        let started = Started {
            group: self.group,
            at,
            uptime: Some(uptime),
            timeout: self.job.timeout,
            remote: self.job.delegates,
        };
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

    /// The meaning of an exit. A remote script's own status overrides it.
    fn exited(&self, status: ExitStatus) -> End {
        if !self.is_remote() {
            let signal = || End::failed(format!("ended by signal {}", status.signal().unwrap_or_default()));
            return status.code().map_or_else(signal, End::exited);
        }
        let Output { stdout, stderr } = self.pipes.output();
        if self.released {
            return End::unanswered("the ssh session ended before the script reported its exit status");
        }
        let cause = ssh::complaint(stdout.lines().chain(stderr.lines()))
            .map_or_else(|| status.to_string(), str::to_owned);
        End::failed(format!("ssh: {cause}"))
    }

    /// Ending the client would leave the script running, so the other side is asked first.
    async fn stop_remote(&mut self) {
        let give_up = Instant::now() + GRACE + FAREWELL;
        while self.is_remote() && self.released && self.pipes.input.is_sent() && Instant::now() < give_up {
            // Again and again, since a shell that is still reading its program swallows what follows it.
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
        self.pipes
            .during(async {
                tokio::select! { end = group.end(end) => end, never = reap => never }
            })
            .await
    }
}
