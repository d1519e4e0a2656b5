//! A command's process group and its other descendants, identified so that any process on this host can find
//! them.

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

/// The environment variable that holds the group's id. Every descendant of the command inherits it.
pub const GROUP_VARIABLE: &str = "ROLLBOOK_PROCESS_GROUP";

/// The time between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Group {
    /// The id of the group, and of the process that leads it.
    pub id: i32,
    /// The leader's start time, which tells the leader from a later process with the same id.
    #[serde(rename = "birth")]
    start_time: Option<u64>,
    #[serde(default)]
    session: Option<i32>,
}

impl Group {
    /// The group of a child that has not been waited for.
    pub fn of(leader: u32) -> Self {
        let id = leader.cast_signed();
        let process = Process::inspect(id);
        Self { id, start_time: process.map(|it| it.start_time), session: process.map(|it| it.session) }
    }

    /// `kill` treats group 1 as every process, so an id from a damaged spool entry must be rejected here.
    fn pid(&self) -> Option<Pid> {
        if self.id > 1 { Pid::from_raw(self.id) } else { None }
    }

    /// Whether the leader still runs. Processes that outlive the leader count as daemons, not as the command.
    pub fn is_leader_alive(&self) -> bool {
        match Process::inspect(self.id) {
            Some(process) => process.running && self.start_time.is_none_or(|time| time == process.start_time),
            None => self.pid().is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)),
        }
    }

    /// Whether a process in the group was started with this `NAME=value`. Once the leader is gone, only such
    /// a variable tells the group from a later one with the same id.
    pub fn has_process_with(&self, variable: &str) -> bool {
        self.pid().is_some_and(|pid| test_kill_process_group(pid).is_ok())
            && processes::running_since(Instant::now())
                .is_some_and(|all| all.iter().any(|it| it.group == self.id && it.has_variable(variable)))
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Terminates every process that the command has started, and then returns `end`. The caller must have
    /// just seen the leader alive. That makes the id safe to signal, since an id is not reused while its
    /// group has members.
    pub async fn end(&self, end: End) -> End {
        self.end_within(GRACE, end).await
    }

    /// Like [`Self::end`], with this time between SIGTERM and SIGKILL.
    pub async fn end_within(&self, grace: Duration, end: End) -> End {
        // List the descendants before the first signal, while their parents are still alive.
        let since = Instant::now();
        tokio::task::yield_now().await;
        let mut members = self.members(&HashMap::new(), since).unwrap_or_default();
        for (signal, limit) in [(Signal::TERM, grace), (Signal::KILL, GRACE)] {
            for signal in [signal, Signal::CONT] {
                self.signal(signal);
                self.signal_other_groups(&members, signal);
            }
            if timeout(limit, self.await_exit(&mut members, signal)).await.is_ok() {
                return end;
            }
        }
        End::unanswered(format!("process group {} could not be ended, and may still run", self.id))
    }

    fn signal(&self, signal: Signal) {
        // Errors are ignored: either the group is gone, or the caller will see that it is still there.
        let _ = self.pid().map(|pid| kill_process_group(pid, signal));
    }

    fn signal_other_groups(&self, members: &HashMap<i32, Process>, signal: Signal) {
        let others = members.values().filter(|process| process.group != self.id && process.id > 1);
        for id in others.filter_map(|process| Pid::from_raw(process.id)) {
            let _ = kill_process(id, signal);
        }
    }

    /// The command's running processes by id, if the system lists processes.
    ///
    /// Programs such as `timeout` and `sudo` start groups of their own. Their processes are found as
    /// descendants, or by [`GROUP_VARIABLE`] once their parent is gone. A daemon that has both lost its
    /// parent and left the session is not found.
    fn members(&self, known: &HashMap<i32, Process>, since: Instant) -> Option<HashMap<i32, Process>> {
        self.pid()?;
        let (all, mark) = (processes::running_since(since)?, format!("{GROUP_VARIABLE}={}", self.id));
        let younger: Vec<&Process> = all.iter().filter(|it| Some(it.start_time) >= self.start_time).collect();
        let sessions: HashMap<i32, i32> = all.iter().map(|it| (it.id, it.session)).collect();
        let is_orphan = |it: &Process| sessions.get(&it.parent) != Some(&it.session);
        let has_variable =
            |it: &Process| Some(it.session) == self.session && is_orphan(it) && it.has_variable(&mark);
        let is_known =
            |it: &Process| known.get(&it.id).is_some_and(|earlier| earlier.start_time == it.start_time);
        let mut found = younger.clone();
        found.retain(|it| it.group == self.id || is_known(it) || has_variable(it));
        let mut members = HashMap::new();
        while let Some(process) = found.pop() {
            if members.insert(process.id, *process).is_none() {
                found.extend(younger.iter().filter(|child| child.parent == process.id));
            }
        }
        Some(members)
    }

    async fn await_exit(&self, members: &mut HashMap<i32, Process>, signal: Signal) {
        const POLL: Retry = Retry::endless(Period::millis(10), Period::millis(250));
        for polls in 1.. {
            let since = Instant::now();
            sleep(POLL.pause(polls).into()).await;
            match self.members(members, since) {
                Some(left) if left.is_empty() => return,
                Some(left) => *members = left,
                None if self.pid().is_none_or(|id| test_kill_process_group(id) == Err(Errno::SRCH)) => return,
                None => {}
            }
            // After SIGTERM, a process may start others to clean up. After SIGKILL, new processes are killed
            // too.
            if signal == Signal::KILL {
                self.signal_other_groups(members, signal);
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
        assert!(group.is_leader_alive());
        let earlier = Group { start_time: group.start_time.map(|time| time - 1), ..group };
        assert!(!earlier.is_leader_alive());
    }

    #[tokio::test]
    async fn a_zombie_has_ended() {
        let mut child = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let group = Group::of(child.id());
        assert!(matches!(group.end(End::Stopped).await, End::Stopped));
        assert!(!group.is_leader_alive());
        child.wait().unwrap();
    }
}
