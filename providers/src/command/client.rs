//! Starts an engine's keeper, and carries messages to and from it.

use std::{
    ffi::OsStr,
    fs::File,
    os::fd::AsRawFd,
    process::Stdio,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::{
    process::{ChildStdin, ChildStdout, Command},
    sync::{
        Mutex,
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    },
};

use super::{
    job::Job,
    protocol::{ARGUMENT, Hello, Inbox, JobUpdate, KeeperRequest, Outbox, VERSION},
};
use crate::{environment::Overrides, prelude::*};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A request to the keeper. A start comes with the channel for the job's updates.
type Envelope = (KeeperRequest, Option<UnboundedSender<JobUpdate>>);

pub struct KeeperClient {
    path: PathBuf,
    /// The executable as it was when this process started, even if the file at `path` has been replaced
    /// since.
    program: File,
    spool: PathBuf,
    /// How the keeper's environment differs from this process's.
    pub variables: Overrides,
    keeper: Mutex<Option<UnboundedSender<Envelope>>>,
    jobs: AtomicU64,
}

impl KeeperClient {
    pub fn new(program: &Path, spool: &Path) -> io::Result<Self> {
        Ok(Self {
            path: std::path::absolute(program)?,
            program: File::open(program)?,
            spool: spool.to_owned(),
            variables: Overrides::default(),
            keeper: Mutex::new(None),
            jobs: AtomicU64::new(0),
        })
    }

    /// Sends a job to the keeper, and starts the keeper if needed. Nothing has been sent if this fails or is
    /// cancelled.
    pub async fn start(&self, job: Job) -> Result<JobHandle, String> {
        let mut keeper = self.keeper.lock().await;
        let requests = match keeper.as_ref().filter(|requests| !requests.is_closed()) {
            Some(requests) => requests.clone(),
            None => {
                let started = self.start_keeper().await;
                let explain =
                    |error| format!("cannot start the keeper process {}: {error}", self.path.display());
                keeper.insert(started.map_err(explain)?).clone()
            }
        };
        let (number, stop_on_drop) = (self.jobs.fetch_add(1, Ordering::Relaxed), job.ticket.is_none());
        let (sender, progress) = unbounded_channel();
        // If the keeper has just died, the caller finds out when `progress` closes.
        let _ = requests.send((KeeperRequest::Start(number, Box::new(job)), Some(sender)));
        Ok(JobHandle { number, requests, progress, stop_on_drop })
    }

    /// Starts the keeper's program with this `argv[0]`, which selects its role. Returns the pipes to and from it.
    pub fn spawn(&self, name: &OsStr) -> io::Result<(ChildStdin, ChildStdout)> {
        let held = PathBuf::from(format!("/proc/self/fd/{}", self.program.as_raw_fd()));
        let mut command = Command::new(if held.exists() { &held } else { &self.path });
        command.arg0(name).arg(ARGUMENT);
        self.variables.apply(&mut command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        tokio::spawn(async move { child.wait().await });
        pipes.ok_or(io::ErrorKind::BrokenPipe.into())
    }

    async fn start_keeper(&self) -> io::Result<UnboundedSender<Envelope>> {
        let (input, output) = self.spawn(self.path.as_os_str())?;
        let (mut outbox, mut inbox) = (Outbox::new(input), Inbox::new(output));

        let greeting = async {
            outbox.send(&Hello { version: VERSION.into(), spool: self.spool.clone().into() }).await.ok()?;
            inbox.receive::<Result<(), String>>().await
        };
        let answer = timeout(START_TIMEOUT, greeting).await.ok().flatten();
        answer.unwrap_or_else(|| Err("it did not answer".into())).map_err(io::Error::other)?;
        let (sender, requests) = unbounded_channel();
        tokio::spawn(forward(requests, outbox, inbox));
        Ok(sender)
    }
}

/// Forwards requests and updates until the keeper dies or the client is dropped. The keeper always reads its
/// input, so a write never blocks for long.
async fn forward(
    mut requests: UnboundedReceiver<Envelope>,
    mut outbox: Outbox<ChildStdin>,
    mut inbox: Inbox<ChildStdout>,
) {
    let mut waiting = HashMap::new();
    loop {
        tokio::select! {
            envelope = requests.recv() => {
                let Some((request, caller)) = envelope else { break };
                if let (KeeperRequest::Start(number, _), Some(caller)) = (&request, caller) {
                    waiting.insert(*number, caller);
                }
                // If the keeper has died, its last updates can still be read. The other branch then notices
                // the end.
                let _ = outbox.send(&request).await;
            }
            message = inbox.receive::<(u64, JobUpdate)>() => {
                let Some((number, progress)) = message else { break };
                let caller = match progress {
                    JobUpdate::ReadStarted(_) => waiting.get(&number).cloned(),
                    JobUpdate::Claimed | JobUpdate::Ended(_) => waiting.remove(&number),
                };
                let _ = caller.map(|caller| caller.send(progress));
            }
        }
    }
    // Close the channel before `waiting` is dropped, so that a caller's next job starts a new keeper.
    requests.close();
}

/// A job that has been handed to a keeper.
pub struct JobHandle {
    number: u64,
    requests: UnboundedSender<Envelope>,
    progress: UnboundedReceiver<JobUpdate>,
    stop_on_drop: bool,
}

impl JobHandle {
    /// Returns the next update, or `None` if the keeper has died.
    pub async fn progress(&mut self) -> Option<JobUpdate> {
        let progress = self.progress.recv().await;
        self.stop_on_drop &= matches!(progress, Some(JobUpdate::ReadStarted(_)));
        progress
    }

    pub fn stop(&self) {
        let _ = self.requests.send((KeeperRequest::Stop(self.number), None));
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        if self.stop_on_drop {
            self.stop();
        }
    }
}
