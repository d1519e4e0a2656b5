//! Commands that outlive the engine, on this host and over ssh.
//!
//! Before the engine commits a change's intent, it reserves an entry for the ticket in the `spool`. It then
//! sends a [`Job`] through its `client` to the `keeper`, which
//!
//! 1. claims the ticket, by locking that entry;
//! 2. starts a shell in a new process `group`, which waits for a line on its input;
//! 3. notes the group in the entry, and only then sends that line (or, for [`ssh`], the script);
//! 4. adds the result to the entry, unlocks it, and answers the engine.
//!
//! Whichever process dies, and whenever, `collect` can tell from the entry what happened:
//!
//! | Entry | Meaning |
//! |---|---|
//! | locked | a keeper is at work |
//! | reserved | nothing ran, and a tombstone sees to it that nothing will |
//! | missing | nobody can tell, since anyone may have deleted it |
//! | a group | the keeper died; the command runs for as long as the group's leader does |
//! | a result | it is over |

mod client;
mod collect;
mod group;
mod job;
mod keeper;
mod processes;
mod protocol;
pub mod shell;
mod spool;
mod ssh;

use std::sync::Mutex;

use self::{client::KeeperClient, protocol::JobUpdate, spool::Spool, ssh::HostFolders};
use crate::prelude::*;

pub(crate) use self::processes::Process;
pub use self::{
    group::Group,
    job::{Job, folder, variables},
    keeper::keeper_main,
    protocol::ARGUMENT,
    spool::{Error, Leftovers, boot_id, outage, peek, private},
};

/// The program that this process runs, even if its file has been replaced since.
pub fn this_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The engine's side of the keeper and the spool.
pub struct Commands {
    pub spool: Spool,
    pub client: KeeperClient,
    /// The tickets that this process has reserved or collected. Other effects leave nothing in the spool.
    spooled: Mutex<HashSet<String>>,
    host_folders: HostFolders,
}

impl Commands {
    pub fn new(spool: &Path, keeper: &Path) -> Result<Self, Error> {
        let spool = Spool::open(spool)?;
        let client =
            KeeperClient::new(keeper, &spool.folder).map_err(Error::at("open the program", keeper))?;
        Ok(Self { spool, client, spooled: Mutex::default(), host_folders: HostFolders::default() })
    }

    /// Creates the spool entry which says that a ticket's command has not started. The entry is created only
    /// once, because a second one could replace a tombstone that was deleted.
    pub fn reserve(&self, ticket: &str) -> Result<(), Error> {
        if !lock(&self.spooled).contains(ticket) {
            self.spool.reserve(ticket)?;
            lock(&self.spooled).insert(ticket.to_owned());
        }
        Ok(())
    }

    /// Shows a line as the output so far of work that is no command. It is only for people, so an error is ignored.
    pub fn show(&self, ticket: &str, line: String) {
        lock(&self.spooled).insert(ticket.to_owned());
        let _ = self.spool.publish_output(ticket, &Output { stdout: line + "\n", ..Output::default() });
    }

    pub fn forget(self: &Arc<Self>, ticket: &str) {
        self.remove_folder(ticket);
        if lock(&self.spooled).remove(ticket) {
            self.spool.forget(ticket);
        }
    }

    /// Waits for the result of a change that was handed to a keeper under `site`.
    pub async fn collect(&self, ticket: &str, site: &str, stop: &CancellationToken) -> Report {
        lock(&self.spooled).insert(ticket.to_owned());
        let other_spool = self.spool.other_spool(site);
        collect::collect(other_spool.as_ref().unwrap_or(&self.spool), ticket, site, stop).await
    }

    pub async fn run(&self, job: Job, stop: &CancellationToken) -> Report {
        if let Some(ticket) = job.ticket.clone() {
            if let Err(error) = self.reserve(&ticket) {
                return End::failed(error).into();
            }
            return match self.submit(job, stop).await {
                Some(report) => report,
                None => self.collect(&ticket, &self.spool.site, stop).await,
            };
        }
        // The keeper's death says nothing about the member that is being checked, so a read is tried once
        // more.
        if let Some(report) = self.submit(job.clone(), stop).await {
            return report;
        }
        self.submit(job, stop).await.unwrap_or_else(|| End::failed("the keeper process died").into())
    }

    /// Returns `None` if the keeper died, or found the ticket already claimed.
    async fn submit(&self, job: Job, stop: &CancellationToken) -> Option<Report> {
        let mut handle = match stop.run_until_cancelled(self.client.start(job)).await {
            Some(Ok(handle)) => handle,
            Some(Err(error)) => return Some(End::failed(error).into()),
            None => return Some(End::NotStarted.into()),
        };
        let (mut read_group, mut stopping) = (None, false);
        loop {
            tokio::select! {
                progress = handle.progress() => match progress {
                    Some(JobUpdate::ReadStarted(group)) => read_group = Some(group),
                    Some(JobUpdate::Ended(report)) => return Some(report),
                    Some(JobUpdate::Claimed) | None => break,
                },
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    handle.stop();
                }
            }
        }
        if let Some(group) = read_group.filter(Group::is_leader_alive) {
            group.kill();
        }
        None
    }
}
