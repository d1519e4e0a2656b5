//! Commands that outlive the engine, on this host and over ssh.
//!
//! Before the engine commits a change's intent, it reserves an entry for the ticket in the `spool`. It then sends
//! a [`Job`] over its `link` to the `keeper`, which
//!
//! 1. claims the ticket, by locking that entry;
//! 2. starts a shell in a new process `group`, which waits for a line on its input;
//! 3. notes the group in the entry, and only then sends that line (or, for `ssh`, the script);
//! 4. adds the result to the entry, unlocks it, and answers the engine.
//!
//! So whoever dies at whatever moment, the entry tells the truth, and `collect` reads it:
//!
//! | Entry | Meaning |
//! |---|---|
//! | locked | a keeper is at work |
//! | reserved | nothing ran, and a tombstone sees to it that nothing will |
//! | missing | nobody can tell, since anyone may have deleted it |
//! | a group | the keeper died; the command runs for as long as the group's leader does |
//! | a result | it is over |

mod collect;
mod group;
mod job;
mod keeper;
mod link;
mod processes;
mod protocol;
pub mod shell;
mod spool;
mod ssh;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio_util::sync::CancellationToken;

pub use self::{
    group::Group,
    job::{Job, folder, variables},
    keeper::keeper_main,
    protocol::ARGUMENT,
    spool::{Error, Leftovers, boot_id, peek, private},
    ssh::Login,
};
use self::{link::Link, protocol::Progress, spool::Spool};
use crate::report::{End, Report};

/// The program that this process runs, even if its file has been replaced since.
pub fn this_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The engine's side of the keeper and the spool.
pub struct Commands {
    spool: Spool,
    link: Link,
    /// The tickets that this process has reserved or collected. Other effects leave nothing in the spool.
    spooled: Mutex<HashSet<String>>,
}

impl Commands {
    pub fn new(spool: &Path, keeper: &Path) -> Result<Self, Error> {
        let spool = Spool::open(spool)?;
        let link = Link::new(keeper, spool.folder()).map_err(Error::at("open the program", keeper))?;
        Ok(Self { spool, link, spooled: Mutex::default() })
    }

    pub fn set_variable(&mut self, name: &'static str, value: Option<String>) {
        self.link.variables.0.push((name, value));
    }

    pub fn site(&self) -> &str {
        self.spool.site()
    }

    pub fn spool(&self) -> &Path {
        self.spool.folder()
    }

    /// The keeper's program, for a process with another role.
    pub fn program(&self) -> tokio::process::Command {
        self.link.program()
    }

    /// Makes the entry which says that a ticket's command has not started. It is made only once, because a
    /// second one could stand where a tombstone stood.
    pub fn reserve(&self, ticket: &str) -> Result<(), Error> {
        if !self.spooled().contains(ticket) {
            self.spool.reserve(ticket)?;
            self.spooled().insert(ticket.to_owned());
        }
        Ok(())
    }

    pub fn forget(&self, ticket: &str) {
        if self.spooled().remove(ticket) {
            self.spool.forget(ticket);
        }
    }

    fn spooled(&self) -> MutexGuard<'_, HashSet<String>> {
        self.spooled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The end of a change that was handed to some keeper under `site`.
    pub async fn collect(&self, ticket: &str, site: &str, stop: &CancellationToken) -> Report {
        self.spooled().insert(ticket.to_owned());
        let neighbour = self.spool.neighbour(site);
        collect::collect(neighbour.as_ref().unwrap_or(&self.spool), ticket, site, stop).await
    }

    pub async fn run(&self, job: Job, stop: &CancellationToken) -> Report {
        if let Some(ticket) = job.ticket.clone() {
            if let Err(error) = self.reserve(&ticket) {
                return End::failed(error).into();
            }
            return match self.hand_over(job, stop).await {
                Some(report) => report,
                None => self.collect(&ticket, self.site(), stop).await,
            };
        }
        // A dead keeper says nothing of the member that a poll is about, so a read gets a second go.
        match self.hand_over(job.clone(), stop).await {
            Some(report) => Some(report),
            None => self.hand_over(job, stop).await,
        }
        .unwrap_or_else(|| End::failed("the keeper process died").into())
    }

    /// Gives `None` if the keeper died, or found the ticket claimed.
    async fn hand_over(&self, job: Job, stop: &CancellationToken) -> Option<Report> {
        let mut call = match stop.run_until_cancelled(self.link.start(job)).await {
            Some(Ok(call)) => call,
            Some(Err(error)) => return Some(End::failed(error).into()),
            None => return Some(End::NotStarted.into()),
        };
        let (mut reader, mut stopping) = (None, false);
        loop {
            tokio::select! {
                progress = call.progress() => match progress {
                    Some(Progress::Reading(group)) => reader = Some(group),
                    Some(Progress::Ended(report)) => return Some(report),
                    Some(Progress::Claimed) | None => break,
                },
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    call.stop();
                }
            }
        }
        if let Some(group) = reader.filter(Group::is_led) {
            group.kill();
        }
        None
    }
}
