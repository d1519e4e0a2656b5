//! Takes the store over from a writer whose process has been stopped by Ctrl-Z or SIGSTOP.
//!
//! The lock cannot simply be taken away, because the writer may be in the middle of a write. So a waiting
//! process creates the file `live/yield-PID` and continues the writer with SIGCONT. The writer checks for
//! that file before each group of calls. It then closes the store, releases the lock, removes the file and
//! stops itself again. When its user continues it, its calls go to the next writer, as after any other change
//! of writer.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use rustix::process::{Pid, Signal, getpid, kill_process};

use super::limits::{RETRIES, RETRY_PAUSE, STOP_DELAY};
use super::liveness::{self, Lock};
use super::{files, process};

/// A request that a certain process give up a store. The request is pending for as long as its file exists.
#[derive(Clone)]
pub struct HandoverRequest {
    dir: PathBuf,
    writer: Pid,
    path: PathBuf,
}

/// Asks the writer to give up the store, if its process is stopped and may be signalled. Returns whether it
/// asked.
pub fn ask_stopped_writer(dir: &Path) -> bool {
    let is_stopped_writer =
        |pid: &Pid| process::is_stopped(*pid) && process::has_lock(*pid, &Lock::path(dir));
    let Some(writer) = liveness::processes(dir).find(is_stopped_writer) else { return false };
    let request = HandoverRequest::to(dir, writer);
    let Some(_turn) = request.take_turn() else { return false };
    if !is_stopped_writer(&writer) || files::private().create(true).open(&request.path).is_err() {
        return false;
    }
    if kill_process(writer, Signal::CONT).is_err() {
        request.remove();
        return false;
    }
    let _ = thread::Builder::new().name("store-handover".into()).spawn(move || request.follow_up());
    true
}

impl HandoverRequest {
    fn to(dir: &Path, writer: Pid) -> Self {
        let path = liveness::folder(dir).join(format!("yield-{writer}"));
        Self { dir: dir.to_owned(), writer, path }
    }

    pub fn to_this_process(dir: &Path) -> Self {
        Self::to(dir, getpid())
    }

    pub fn is_pending(&self) -> bool {
        self.path.exists()
    }

    /// Removes the request, and returns whether it was pending.
    pub fn remove(&self) -> bool {
        fs::remove_file(&self.path).is_ok()
    }

    /// Stops this process again if it was only continued to give the store up. The lock must be released first.
    pub fn complete(&self) {
        if self.remove() && kill_process(self.writer, Signal::STOP).is_ok() {
            // The signal may take a moment to stop every thread. Until this returns, the handle makes no call.
            thread::sleep(STOP_DELAY);
        }
    }

    /// Takes a lock that keeps other waiting processes from sending signals. Without it, a late one could
    /// continue a process that has already given up the store, and nothing would stop that process again.
    fn take_turn(&self) -> Option<Lock> {
        Lock::on(File::open(liveness::folder(&self.dir)).ok()?)
    }

    /// Continues the writer again whenever it stops before it has given up the store. That happens if it
    /// reads from its terminal, which a background job may not do.
    fn follow_up(self) {
        for _ in 0..RETRIES {
            thread::sleep(RETRY_PAUSE);
            let Some(_turn) = self.take_turn() else { continue };
            let is_stopped = process::is_stopped(self.writer);
            if !self.is_pending() {
                return;
            }
            if is_stopped && process::has_lock(self.writer, &Lock::path(&self.dir)) {
                let _ = kill_process(self.writer, Signal::CONT);
            } else if is_stopped {
                self.remove();
            }
        }
    }
}
