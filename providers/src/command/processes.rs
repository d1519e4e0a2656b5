//! Lists and inspects this host's processes. Outside Linux very little is available.

use std::{
    fs,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

#[derive(Clone, Copy)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// Tells the process from a later one with the same id.
    pub start_time: u64,
    /// False for a zombie, which in a container nobody may ever reap.
    pub running: bool,
}

impl Process {
    /// The positions are those of proc_pid_stat(5), counted from the state.
    #[cfg(target_os = "linux")]
    pub fn inspect(id: i32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{id}/stat")).ok()?;
        let after_name = bytes.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
        let (state, threads, start_time) = (fields.first()?, fields.get(17)?, fields.get(19)?.parse().ok()?);
        let running = !matches!(*state, "Z" | "X") || !matches!(*threads, "0" | "1");
        let id_at = |position: usize| fields.get(position)?.parse().ok();
        Some(Self { id, parent: id_at(1)?, group: id_at(2)?, session: id_at(3)?, start_time, running })
    }

    /// The session id stands in for the start time, because a group's leader cannot leave its keeper's
    /// session.
    #[cfg(not(target_os = "linux"))]
    pub fn inspect(id: i32) -> Option<Self> {
        use rustix::process::{Pid, getsid};
        let session = getsid(Some(Pid::from_raw(id.max(0))?)).ok()?.as_raw_nonzero().get();
        let start_time = session.unsigned_abs().into();
        Some(Self { id, parent: 0, group: id, session, start_time, running: true })
    }

    /// Whether the process was started with this `NAME=value`.
    pub fn has_variable(&self, variable: &str) -> bool {
        fs::read(format!("/proc/{}/environ", self.id))
            .is_ok_and(|bytes| bytes.split(|&byte| byte == 0).any(|one| one == variable.as_bytes()))
    }
}

/// The running processes as of some moment after `since`, if the system lists them.
///
/// Callers share a listing, because a thousand commands can time out at once.
pub fn running_since(since: Instant) -> Option<Arc<[Process]>> {
    static LAST: Mutex<Option<(Instant, Arc<[Process]>)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if last.as_ref().is_none_or(|(began, _)| *began < since) {
        let began = Instant::now();
        let ids =
            fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        *last = Some((began, ids.filter_map(Process::inspect).filter(|process| process.running).collect()));
    }
    last.as_ref().map(|(_, processes)| processes.clone())
}
