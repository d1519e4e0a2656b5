//! The lock that lets one run at a time change a fleet, and the memo that says which one last did.

use rollbook_engine::LockRequest;

use super::events::FleetEvent;
use crate::prelude::*;

pub const FLEET: &str = "fleet";

/// What runs leave on a fleet's lock for each other. It is stored, as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LockMemo {
    /// The last run that changed the fleet and was not rolled back.
    #[serde(default)]
    pub changed_by: Option<String>,
    /// Of all such runs, the one that was submitted last, and when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest: Option<(String, Time)>,
}

impl LockMemo {
    /// Reads a lock's memo. One that is absent says nothing.
    pub fn read(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The newest run, unless its time is in the future, which means that its clock was wrong.
    fn newest_at(&self, now: Time) -> Option<&(String, Time)> {
        self.newest.as_ref().filter(|(_, at)| *at <= now)
    }

    /// Why this run may not roll the fleet back, if it may not.
    pub fn forbids_rollback(&self, fleet: &str, run: &str) -> Option<String> {
        let later = self.changed_by.as_ref().filter(|later| *later != run)?;
        Some(format!("run {later} has changed fleet {fleet} since this run did; roll back that run first"))
    }
}

/// A machine's view of its lock.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FleetLock {
    /// The lock's name, if the kind has a lock.
    pub name: Option<String>,
    pub lock: Lock,
    /// The memo as it was when the lock was last taken.
    pub memo: LockMemo,
    /// The memo as it was before this machine first changed the fleet.
    pub before: Option<LockMemo>,
    /// The later run that has changed the fleet, while a person is asked whether this run may go on.
    overtaken: Option<(String, Stamp)>,
    /// The later run after which a person has let this one go on.
    approved: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Lock {
    #[default]
    Free,
    Wanted {
        holder: Option<String>,
        since: Stamp,
        is_open: bool,
    },
    Held,
    Refused(String),
}

fn here(decision: Decision) -> Decision {
    decision.under(Segment::Part(FLEET.into()))
}

impl FleetLock {
    pub fn new(name: Option<String>) -> Self {
        Self { name, ..Self::default() }
    }
    pub fn apply(&mut self, event: &FleetEvent, stamp: Stamp, notes: &mut Notes) {
        let (holder, since) = match &self.lock {
            Lock::Wanted { holder, since, .. } => (holder.clone(), *since),
            _ => (None, stamp),
        };
        self.lock = match event {
            FleetEvent::Wanted { .. } => Lock::Wanted { holder, since, is_open: true },
            FleetEvent::Busy { holder } => {
                Lock::Wanted { holder: Some(holder.clone()), since, is_open: false }
            }
            FleetEvent::Locked { memo } => {
                self.memo = LockMemo::read(memo.as_deref());
                Lock::Held
            }
            FleetEvent::Overtaken { run } => {
                self.overtaken = Some((run.clone(), stamp));
                Lock::Free
            }
            FleetEvent::Approved { run, .. } => {
                self.overtaken = None;
                self.approved = Some(run.clone());
                Lock::Free
            }
            FleetEvent::Claimed { run, submitted } => {
                self.before.get_or_insert_with(|| self.memo.clone());
                self.memo.changed_by = Some(run.to_owned());
                if *submitted > self.memo.newest_at(stamp.time).map(|(_, at)| *at) {
                    self.memo.newest = submitted.map(|at| (run.clone(), at));
                }
                Lock::Held
            }
            FleetEvent::Unclaimed {} => {
                self.memo = self.before.take().unwrap_or_default();
                Lock::Held
            }
            FleetEvent::Refused { cause } => Lock::Refused(cause.clone()),
            FleetEvent::Unlocked {} => Lock::Free,
        };
        if let (FleetEvent::Claimed { .. } | FleetEvent::Unclaimed {}, Some(name)) = (event, &self.name) {
            notes.push(Note::on_lock(name, serde_json::json!(self.memo).to_string()));
        }
    }

    pub fn status_flags(&self) -> StatusFlags {
        StatusFlags {
            busy: matches!(self.lock, Lock::Wanted { is_open: true, .. }),
            queued: matches!(self.lock, Lock::Wanted { holder: Some(_), .. }),
            ..StatusFlags::default()
        }
    }

    pub fn is_overtaken(&self) -> bool {
        self.overtaken.is_some()
    }

    /// Stops a run that has yet to change the fleet, if it would overwrite the work of a later one.
    pub fn give_way(&self, own: &RunFacts) -> Option<Decision> {
        let name = self.held_name()?;
        let (run, submitted) = self.memo.newest_at(own.now)?;
        let is_later = *submitted > own.submitted && run != own.id;
        if self.before.is_some() || !is_later || self.approved.as_ref() == Some(run) {
            return None;
        }
        Some(here(Decision::record(FleetEvent::Overtaken { run: run.clone() }).unlocking(name)))
    }

    /// The lock's name, while the lock is held.
    pub fn held_name(&self) -> Option<&str> {
        if self.lock == Lock::Held { self.name.as_deref() } else { None }
    }

    pub fn report_overtaken(&self, name: &str, report: &mut Report) {
        let Some((run, since)) = &self.overtaken else { return };
        let cause = format!("run {run} was submitted later, and has changed fleet {name} meanwhile");
        let approve = Decision::record(FleetEvent::Approved { wait: wait_id(*since), run: run.clone() });
        let question = format!("{cause}; should this older run continue, and perhaps undo its work?");
        let reject = Decision::record(RunEvent::Failing { cause });
        report.ask(*since, question, [(Verb::Reject, reject), (Verb::Approve, here(approve))]);
    }

    /// Asks for the lock, unless that is under way or done. `is_brief` means that no holder keeps the lock while it
    /// waits for a person, so a member that is under way can wait for it.
    pub fn take(&self, name: &str, scope: Scope, is_brief: bool) -> Option<Decision> {
        let holder = match &self.lock {
            Lock::Free => None,
            Lock::Wanted { holder, is_open: false, .. } => holder.clone(),
            _ => return None,
        };
        let request = LockRequest { name: name.to_owned(), within: scope.kept_while_waiting(), holder };
        let presence = if is_brief { scope.presence_of_wait() } else { Presence::Patient };
        let event = FleetEvent::Wanted { fleet: name.to_owned() };
        Some(here(Decision::open(event, Intent::Lock(request), presence)))
    }

    /// Records in the memo that this run changes the fleet, unless the memo says so already.
    pub fn claim(&self, &RunFacts { id: run, submitted, .. }: &RunFacts) -> Option<Decision> {
        let is_claimed = self.before.is_some() && self.memo.changed_by.as_deref() == Some(run);
        let event = || FleetEvent::Claimed { run: run.to_owned(), submitted: Some(submitted) };
        if self.lock == Lock::Held && !is_claimed { Some(here(Decision::record(event()))) } else { None }
    }

    /// Stops waiting for the lock.
    pub fn leave_queue(&self) -> Option<Decision> {
        let Lock::Wanted { is_open, .. } = self.lock else { return None };
        let event = FleetEvent::Unlocked {};
        Some(here(if is_open { Decision::abandon(event) } else { Decision::record(event).leaving_queue() }))
    }

    /// Gives the lock back. After a rollback, it first restores the memo to what it was before this run.
    pub fn give(&self, was_undone: bool) -> Option<Decision> {
        let name = self.held_name()?;
        Some(here(match self.before {
            Some(_) if was_undone => Decision::record(FleetEvent::Unclaimed {}),
            _ => Decision::record(FleetEvent::Unlocked {}).unlocking(name),
        }))
    }

    pub fn conclude(name: &str, ending: &Ending<Outcome>) -> Option<FleetEvent> {
        Some(match ending {
            Ending::Locked { memo } => FleetEvent::Locked { memo: memo.clone() },
            Ending::Busy { holder } => FleetEvent::Busy { holder: holder.clone() },
            Ending::Deadlock { holder } => FleetEvent::Refused {
                cause: format!("run {holder} holds fleet {name} and waits for a fleet that this run holds"),
            },
            _ => return None,
        })
    }

    pub fn report(&self, name: &str, report: &mut Report) {
        if let Lock::Wanted { holder: Some(holder), since, .. } = &self.lock {
            let commands =
                ["status", "resume", "cancel"].map(|command| format!("rollbook {command} {holder}"));
            report.add_wait(*since, format!("fleet {name} is locked by run {holder}"), commands.into());
        }
        if self.before.is_some() && self.lock != Lock::Held {
            report.changed_fleets.push(name.to_owned());
        }
    }
}
