//! The process that starts an engine's commands, and stays until the last of them has ended.

mod connections;
mod drain;
mod pipes;
mod supervise;

use std::{os::fd::AsFd, process::ExitCode};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::{
    net::unix::pipe,
    sync::{Semaphore, mpsc::unbounded_channel},
    task::JoinSet,
};

use self::{connections::Connections, drain::Drain, supervise::Keeper};
use super::{
    protocol::{Hello, Inbox, JobUpdate, KeeperRequest, Outbox, VERSION},
    spool::Spool,
};
use crate::prelude::*;

/// Each job needs three pipes, its spool entry and a descriptor for its process.
const FILES_PER_JOB: u64 = 5;
const SPARE_FILES: u64 = 32;
const MAX_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };

/// How often the keeper looks for ssh connections that are no longer used.
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);

/// The entry point of the keeper and of its drain.
pub fn keeper_main() -> ExitCode {
    let is_drain = std::env::args_os().next().is_some_and(|name| name == drain::NAME);
    // Rename the process, or `pkill rollbook` would kill it along with the engine.
    let _ = std::fs::write("/proc/self/comm", if is_drain { drain::NAME } else { "keeper" });
    let run = || {
        setsid()?;
        std::env::set_current_dir("/")?;
        if is_drain {
            return drain::run();
        }
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve())
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the keeper is for rollbook itself to start: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> io::Result<()> {
    let mut inbox = Inbox::new(pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?);
    let mut outbox = Outbox::new(pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?);
    let Some(hello) = inbox.receive::<Hello>().await else { return Ok(()) };
    let spool = match hello.version.as_str() {
        VERSION => Spool::open(Path::new(&hello.spool)).map_err(|error| error.to_string()),
        _ => Err(format!(
            "the rollbook program was replaced by version {VERSION} while it ran; start rollbook again"
        )),
    };
    outbox.send(&spool.as_ref().map(drop)).await?;
    let spool = spool.map_err(io::Error::other)?;

    let file_limit = getrlimit(Resource::Nofile).current;
    let job_slots = (raise_file_limit().saturating_sub(SPARE_FILES) / FILES_PER_JOB).max(1);
    let (replies, mut to_send) = unbounded_channel::<(u64, JobUpdate)>();
    tokio::spawn(async move {
        while let Some(reply) = to_send.recv().await {
            // If the engine is gone, the next engine reads the result from the spool.
            let _ = outbox.send(&reply).await;
        }
    });
    let job_slots = Semaphore::new(job_slots as usize);
    let keeper = Arc::new(Keeper {
        spool,
        drain: Drain::default(),
        connections: Connections::new(),
        file_limit,
        job_slots,
        replies,
    });
    let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);

    let engine_gone = CancellationToken::new();
    let (mut jobs, mut stops) = (JoinSet::new(), HashMap::new());
    loop {
        tokio::select! {
            request = inbox.receive() => match request {
                Some(KeeperRequest::Start(number, job)) => {
                    let stop = if job.ticket.is_some() { CancellationToken::new() } else { engine_gone.child_token() };
                    stops.insert(number, stop.clone());
                    let keeper = keeper.clone();
                    jobs.spawn(async move {
                        keeper.run_job(number, *job, &stop).await;
                        number
                    });
                }
                Some(KeeperRequest::Stop(number)) => stops.get(&number).into_iter().for_each(CancellationToken::cancel),
                None => break,
            },
            Some(Ok(number)) = jobs.join_next() => drop(stops.remove(&number)),
            _ = sweeps.tick() => keeper.connections.close_idle(),
        }
    }
    engine_gone.cancel();
    keeper.job_slots.close();
    while jobs.join_next().await.is_some() {}
    keeper.connections.close_all().await;
    Ok(())
}

/// Raises the limit on open files as far as allowed, and returns the resulting limit.
fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [current, wanted] = [current, maximum].map(|limit| limit.unwrap_or(MAX_FILES).min(MAX_FILES));
    let raised =
        current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    if raised { wanted } else { current }
}
