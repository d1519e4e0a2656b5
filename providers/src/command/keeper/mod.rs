//! The process that starts an engine's commands, and stays until the last of them has ended.

mod drain;
mod pipes;
mod supervise;

use std::{collections::HashMap, io, os::fd::AsFd, path::Path, process::ExitCode, sync::Arc};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::{
    net::unix::pipe,
    sync::{Semaphore, mpsc::unbounded_channel},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use self::{drain::Drain, supervise::Keeper};
use super::{
    protocol::{Hello, Inbox, Order, Outbox, Progress, VERSION},
    spool::Spool,
};

/// Three pipes, the entry and the process itself.
const FILES_PER_JOB: u64 = 5;
const SPARE_FILES: u64 = 32;
const MOST_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };

/// The whole life of a keeper, or of its drain.
pub fn keeper_main() -> ExitCode {
    let is_drain = std::env::args_os().next().is_some_and(|name| name == drain::NAME);
    // Under the program's own name, `pkill rollbook` would take it down with the engine.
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
        _ => Err(format!("it is version {VERSION} by now, so start rollbook again")),
    };
    outbox.send(&spool.as_ref().map(drop)).await?;
    let spool = spool.map_err(io::Error::other)?;

    let usual_files = getrlimit(Resource::Nofile).current;
    let room = (raise_file_limit().saturating_sub(SPARE_FILES) / FILES_PER_JOB).max(1);
    let (replies, mut to_send) = unbounded_channel::<(u64, Progress)>();
    tokio::spawn(async move {
        while let Some(reply) = to_send.recv().await {
            // With the engine gone, the spool has all that matters.
            let _ = outbox.send(&reply).await;
        }
    });
    let room = Semaphore::new(room as usize);
    let keeper = Arc::new(Keeper { spool, drain: Drain::default(), usual_files, room, replies });

    let engine_gone = CancellationToken::new();
    let (mut jobs, mut stops) = (JoinSet::new(), HashMap::new());
    loop {
        tokio::select! {
            order = inbox.receive() => match order {
                Some(Order::Start(number, job)) => {
                    let stop = if job.ticket.is_some() { CancellationToken::new() } else { engine_gone.child_token() };
                    stops.insert(number, stop.clone());
                    let keeper = keeper.clone();
                    jobs.spawn(async move {
                        keeper.see_through(number, *job, &stop).await;
                        number
                    });
                }
                Some(Order::Stop(number)) => stops.get(&number).into_iter().for_each(CancellationToken::cancel),
                None => break,
            },
            Some(Ok(number)) = jobs.join_next() => drop(stops.remove(&number)),
        }
    }
    engine_gone.cancel();
    keeper.room.close();
    while jobs.join_next().await.is_some() {}
    Ok(())
}

/// Gives the number of files that this process may now have open.
fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [current, wanted] = [current, maximum].map(|limit| limit.unwrap_or(MOST_FILES).min(MOST_FILES));
    let raised =
        current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    if raised { wanted } else { current }
}
