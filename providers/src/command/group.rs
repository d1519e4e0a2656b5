//! A command's process group and all else that it has started, as any process on this host can find them again.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rollbook_engine::{Period, Retry};
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process, kill_process_group, test_kill_process, test_kill_process_group},
};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::processes::{self, Process};
use crate::report::End;

/// The variable in which all that a command starts inherits the id of the command's group.
pub const MARK: &str = "ROLLBOOK_PROCESS_GROUP";

/// The time between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Group {
    /// The id of the group, and of the process that leads it.
    id: i32,
    /// Tells the leader from a later process with its id.
    birth: Option<u64>,
    #[serde(default)]
    session: Option<i32>,
}

impl Group {
    /// The group of a child that has not been waited for.
    pub fn of(leader: u32) -> Self {
        let id = leader.cast_signed();
        let process = Process::inspect(id);
        Self { id, birth: process.map(|it| it.birth), session: process.map(|it| it.session) }
    }

    /// To `kill`, group 1 means every process, so a damaged entry must not get that far.
    fn pid(&self) -> Option<Pid> {
        (self.id > 1).then(|| Pid::from_raw(self.id)).flatten()
    }

    /// Whether the leader still runs. What it leaves behind when it exits is a daemon, and not the command.
    pub fn is_led(&self) -> bool {
        match Process::inspect(self.id) {
            Some(process) => process.running && self.birth.is_none_or(|birth| birth == process.birth),
            None => self.pid().is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)),
        }
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    /// Whether a process in the group was started with this `NAME=value`. Once the leader is gone, only such
    /// a mark tells the group from a later one with its id.
    pub fn bears(&self, variable: &str) -> bool {
        self.pid().is_some_and(|pid| test_kill_process_group(pid).is_ok())
            && processes::running_since(Instant::now())
                .is_some_and(|all| all.iter().any(|it| it.group == self.id && it.has_variable(variable)))
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Ends every process that the command has started, and then gives `end`. The caller has just seen the leader, and an
    /// id is not used again while its group has members.
    pub async fn end(&self, end: End) -> End {
        self.end_within(GRACE, end).await
    }

    /// Like [`Self::end`], with this time between SIGTERM and SIGKILL.
    pub async fn end_within(&self, grace: Duration, end: End) -> End {
        // They are found before the first signal, while their parents still live.
        let since = Instant::now();
        tokio::task::yield_now().await;
        let mut members = self.members(&HashMap::new(), since).unwrap_or_default();
        for (signal, patience) in [(Signal::TERM, grace), (Signal::KILL, GRACE)] {
            for signal in [signal, Signal::CONT] {
                self.signal(signal);
                self.signal_outsiders(&members, signal);
            }
            if timeout(patience, self.emptied(&mut members, signal)).await.is_ok() {
                return end;
            }
        }
        End::unanswered(format!("process group {} could not be ended, and may still run", self.id))
    }

    fn signal(&self, signal: Signal) {
        // A group that is gone needs no signal, and one that refuses it is seen to stay.
        let _ = self.pid().map(|pid| kill_process_group(pid, signal));
    }

    fn signal_outsiders(&self, members: &HashMap<i32, Process>, signal: Signal) {
        let outsiders = members.values().filter(|process| process.group != self.id && process.id > 1);
        for id in outsiders.filter_map(|process| Pid::from_raw(process.id)) {
            let _ = kill_process(id, signal);
        }
    }

    /// The command's running processes by id, if the system lists processes.
    ///
    /// Programs such as `timeout` and `sudo` start groups of their own. Those are found as descendants, or by
    /// their mark once their parent is gone. A daemon that has both lost its parent and left the session is not.
    fn members(&self, known: &HashMap<i32, Process>, since: Instant) -> Option<HashMap<i32, Process>> {
        self.pid()?;
        let (all, mark) = (processes::running_since(since)?, format!("{MARK}={}", self.id));
        let younger: Vec<&Process> = all.iter().filter(|it| Some(it.birth) >= self.birth).collect();
        let sessions: HashMap<i32, i32> = all.iter().map(|it| (it.id, it.session)).collect();
        let is_orphan = |it: &Process| sessions.get(&it.parent) != Some(&it.session);
        let is_marked =
            |it: &Process| Some(it.session) == self.session && is_orphan(it) && it.has_variable(&mark);
        let is_known = |it: &Process| known.get(&it.id).is_some_and(|earlier| earlier.birth == it.birth);
        let mut found: Vec<&Process> = younger
            .iter()
            .copied()
            .filter(|it| it.group == self.id || is_known(it) || is_marked(it))
            .collect();
        let mut members = HashMap::new();
        while let Some(process) = found.pop() {
            if members.insert(process.id, *process).is_none() {
                found.extend(younger.iter().filter(|child| child.parent == process.id));
            }
        }
        Some(members)
    }

    async fn emptied(&self, members: &mut HashMap<i32, Process>, signal: Signal) {
        const POLL: Retry = Retry::endless(Period::millis(10), Period::millis(250));
        for looks in 1.. {
            let since = Instant::now();
            sleep(POLL.pause(looks).into()).await;
            match self.members(members, since) {
                Some(left) if left.is_empty() => return,
                Some(left) => *members = left,
                None if self.pid().is_none_or(|id| test_kill_process_group(id) == Err(Errno::SRCH)) => return,
                None => {}
            }
            // After SIGTERM, a process may start others to clean up. After SIGKILL, a new one is a straggler.
            if signal == Signal::KILL {
                self.signal_outsiders(members, signal);
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{os::unix::process::CommandExt, process::Command};

    use super::*;

    #[test]
    fn a_later_process_with_the_same_id_is_not_the_leader() {
        let group = Group::of(std::process::id());
        assert!(group.is_led());
        assert!(!Group { birth: group.birth.map(|birth| birth - 1), ..group }.is_led());
    }

    #[tokio::test]
    async fn a_zombie_has_ended() {
        let mut child = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let group = Group::of(child.id());
        assert!(matches!(group.end(End::Stopped).await, End::Stopped));
        assert!(!group.is_led());
        child.wait().unwrap();
    }
}
