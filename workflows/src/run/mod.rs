//! The state machine of a run.
//!
//! A run is a tree. At its root, and at each `use` step, is a `Machine` for one definition. A machine's body is the
//! state of its kind, such as a step graph, or a rollout whose members each have a graph. The whole tree shares one
//! log, and each event's address says which node it is for.
//!
//! Every node has the same four methods:
//!
//! | Method | Does |
//! |---|---|
//! | `apply` | folds a recorded event into the state; replay calls nothing else |
//! | `decide` | gives the next event to record, and the work to open with it |
//! | `consult` | renders the effect that is open at an address, or turns its outcome into an event |
//! | `report` | adds the node's waits, holds, steps and members to a `Report` |
//!
//! This file connects the tree to the engine, and keeps what belongs to the run as a whole. `validate.rs` turns an
//! operator's request into events, and `inspect.rs` builds the status.

mod approvals;
mod checkpoint;
mod directive;
mod events;
mod fleet;
mod freeze;
mod history;
mod inspect;
mod leases;
mod lifecycle;
mod notes;
mod notifications;
mod plan;
mod quarantine;
mod report;
mod scope;
mod signal;
mod status;
mod submission;
#[cfg(test)]
pub(crate) mod tests;
mod validate;
mod wait_ages;
mod wording;

use chrono::TimeDelta;
use rollbook_engine as engine;
use rollbook_engine::{Actor, Moment, Standing, Workflow};

pub(crate) use self::{
    checkpoint::KindCheckpoint,
    directive::{
        Applied, Decision, Directive, FlagCounts, HoldPolicy, LeasePolicy, Stamp, StatusFlags, StopMode,
        illegal, is_default, set_membership,
    },
    events::RunEvent,
    lifecycle::Machine,
    notes::{Notes, difference, note, parse, present, revise, section},
    plan::{Certainty, PlanError, Planner, name_at},
    report::{AddressedHold, Detail, Question, Report, flag, wait_id},
    scope::{Caller, Outputs, Rendered, Renderer, RunFacts, Scope, WorkQuery, WorkReply},
    status::{BudgetStatus, Limits},
    wording::{Describe, Description, moment, news},
};
pub use self::{
    events::{Event, Quarantine},
    fleet::LockMemo,
    history::{Line, Weight},
    plan::{Plan, PlannedStep, outline, plan},
    report::shell_word,
    report::some_of,
    scope::Context,
    signal::{Signal, SignalTarget},
    status::{
        Activity, Approval, Hold, MemberStatus, Progress, Reversal, RollbackPlan, State, Status, StepStatus,
        Summary, Verb, Wait, WaveStatus, WindDown,
    },
    submission::{Purpose, Selection, Submission},
};
use self::{
    freeze::{FREEZE_PART, StartCheck},
    leases::Leases,
    lifecycle::Phase,
    notifications::Notifications,
    quarantine::Quarantined,
    wait_ages::WaitAges,
};
use crate::{aws::Accounts, permits::PermitEvent, prelude::*};

/// The prefix of the notes that name each secret which a run of the store has declared. They hold no values.
///
/// Every command inherits its process's variables, so one run's secret must be masked in the output of all.
pub const SECRET_NAMES: &str = "secret/";

/// The state of one run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    submission: Submission,
    /// The submission that a looping run goes on with, once its present machine has wound up.
    next: Option<Box<Submission>>,
    machine: Machine,
    created: Time,
    /// When the run was last given a definition.
    submitted: Time,
    /// See [`Self::submitters`].
    submitters: Vec<String>,
    /// True once someone has approved a step of its present definition.
    has_approval: bool,
    last: Stamp,
    /// The sequence number of the last checkpoint, or else of the first event.
    began: u64,
    /// The event with which a process last took the run up.
    attached: Option<Stamp>,
    /// See [`RunFacts::epoch`].
    epoch: u64,
    /// How far the system clock is ahead of the run's own time.
    clock_offset_millis: i64,
    /// The sequence number of the event that recorded that offset.
    clock_stepped: u64,
    host: String,
    /// What the last process to take the run up lacked to do its work, such as a secret.
    lacking: Option<String>,
    accounts: Accounts,
    paused: Option<Stamp>,
    /// Set from an import until a person resumes the run. Unlike a pause, this also stops the members under way.
    imported: Option<Stamp>,
    ignore_windows: bool,
    /// See [`RunFacts::outdated`].
    outdated: u64,
    /// See [`RunFacts::freeze_broken`].
    freeze_broken: Option<Time>,
    start: StartCheck,
    notifications: Notifications,
    leases: Leases,
    wait_ages: WaitAges,
    /// Set while the run is quarantined. Its machine then takes no more events.
    quarantined: Option<Box<Quarantined>>,
}

impl From<Submission> for Event {
    fn from(submission: Submission) -> Self {
        RunEvent::Created(submission.into()).into()
    }
}

impl Run {
    fn new(submission: &Submission, stamp: Stamp) -> Self {
        Self {
            submitters: Vec::new(),
            has_approval: false,
            machine: Machine::new(&submission.definition, Default::default()),
            submission: submission.clone(),
            created: stamp.time,
            submitted: stamp.time,
            imported: None,
            last: stamp,
            began: stamp.seq,
            attached: None,
            epoch: 0,
            clock_offset_millis: 0,
            clock_stepped: 0,
            host: String::new(),
            next: None,
            lacking: None,
            accounts: Accounts::default(),
            paused: None,
            ignore_windows: false,
            outdated: 0,
            freeze_broken: submission.breaks_freeze.then_some(stamp.time),
            start: StartCheck::new(&submission.definition),
            notifications: Notifications::default(),
            leases: Leases::default().of(&submission.definition),
            wait_ages: WaitAges::default(),
            quarantined: None,
        }
    }

    /// What was submitted, with the folder that it runs in now.
    pub fn submission(&self) -> &Submission {
        &self.submission
    }

    /// The newest submission, even if the run has yet to switch to it.
    pub fn latest(&self) -> &Submission {
        self.next.as_deref().unwrap_or(&self.submission)
    }

    /// Whether a looping run has reached its goal.
    pub fn convergence(&self) -> Convergence {
        if self.next.is_some() { Convergence::Working } else { self.machine.convergence() }
    }

    fn status_flags(&self) -> StatusFlags {
        self.machine.status_flags(&self.submission.definition) | self.start.status_flags()
    }

    /// True if the run is a standing budget, a freeze or a permit taken by hand, and that applies now.
    pub fn is_in_force(&self) -> bool {
        self.next.is_none() && self.quarantined.is_none() && self.machine.is_in_force()
    }

    fn definition(&self) -> &Definition {
        &self.submission.definition
    }

    /// The AWS accounts that the run has recorded, and must keep to.
    pub fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    /// How far the run is.
    pub fn progress(&self) -> Progress {
        self.machine.summary(self.definition()).progress
    }

    /// Whether it waits for `resume`: a person has paused it, or it has been imported.
    pub fn is_paused(&self) -> bool {
        self.paused.is_some() || self.imported.is_some()
    }

    fn in_scope<T>(&self, now: Time, visit: impl FnOnce(Scope) -> T) -> T {
        let facts = RunFacts {
            accounts: &self.accounts,
            submitters: &self.submitters,
            head: self.last.seq,
            submitted: self.submitted,
            clock_offset: TimeDelta::try_milliseconds(self.clock_offset_millis).unwrap_or_default(),
            clock_stepped: self.clock_stepped,
            epoch: self.epoch,
            attached: self.attached.unwrap_or_default(),
            ignore_windows: self.ignore_windows,
            outdated: self.outdated,
            freeze_broken: self.freeze_broken,
            has_ended: self.machine.ended().is_some(),
            is_redefined: self.next.is_some(),
            has_lapsed_lease: self.leases.has_lapsed,
            ..RunFacts::new(&self.submission, &self.host, now)
        };
        visit(Scope::new(&facts, &self.definition().params))
    }

    /// What the process lacks to do the run's work. A run that is being cancelled goes on regardless, and lists the
    /// holds that it cannot release.
    pub fn lacking(&self) -> Option<&str> {
        match (self.machine.ended(), self.machine.phase) {
            (None, Phase::Cancelling { .. }) => None,
            // Others make a standing budget's checks, and nothing else that stands has a command of its own.
            _ if self.is_in_force() => None,
            _ => self.lacking.as_deref(),
        }
    }

    /// The folder without which a process had better leave the run to another. A run that is over or is being
    /// cancelled has none, since it must come to its end somewhere.
    pub fn needed_folder(&self) -> Option<&str> {
        let is_ending = self.next.is_none() && matches!(self.machine.phase, Phase::Cancelling { .. });
        let goes_on_without = is_ending || self.is_finished() || self.is_in_force();
        self.latest().needed_folder().filter(|_| !goes_on_without)
    }

    /// The state in which the run has ended. A run that goes on with another definition has not ended.
    fn ended(&self) -> Option<State> {
        match &self.quarantined {
            Some(quarantined) => quarantined.ended,
            None if self.next.is_some() => None,
            None => self.machine.ended(),
        }
    }

    /// True if the run has nothing left to do, except perhaps to deliver notifications.
    pub fn is_finished(&self) -> bool {
        match &self.quarantined {
            Some(quarantined) => quarantined.ended.is_some(),
            None => self.next.is_none() && self.status_flags().is_idle(),
        }
    }

    /// True if the heir of a member must not wait for this run to come to rest, since that may wait for the heir.
    /// It has then taken up other work since its end, such as a rollback, or waits for the permit of another member.
    pub fn has_moved_on(&self, member: &str) -> bool {
        let flags = self.status_flags();
        let has_tried = || {
            let holds = self.report(Detail::All, self.last.time).holds.into_iter().map(|it| it.hold);
            let own = Vec::from_iter(holds.filter(|hold| hold.member.as_deref() == Some(member)));
            own.is_empty() || own.iter().any(|hold| hold.error.is_some())
        };
        if flags.releasing { flags.queued && has_tried() } else { self.ended().is_none() }
    }

    /// True if holds that could not be released keep the run from going on with its next definition.
    fn is_blocked_by_holds(&self) -> bool {
        let flags = self.status_flags();
        self.next.is_some() && flags.holding && !flags.busy && !flags.releasing
    }

    /// Whether the run is working, stalled or finished, without regard to its notifications.
    fn own_standing(&self, activity: engine::Activity) -> Standing {
        let is_held_up = self.is_paused()
            || self.quarantined.is_some()
            || self.lacking().is_some()
            || self.is_blocked_by_holds()
            || self.next.is_none() && self.machine.is_halted_by_failure();
        let flags = self.status_flags();
        let is_waiting = self.next.is_none() && flags.waiting || flags.release_asks || self.is_in_force();
        let is_asking = is_waiting && activity.patient == 0;
        match activity.urgent {
            _ if self.is_finished() => Standing::Finished,
            // What it queues for may be held by one of its own members, which cannot go on either.
            _ if self.lacking().is_some() && flags.queued => Standing::Stalled,
            0 if is_held_up || is_asking => Standing::Stalled,
            _ => Standing::Working,
        }
    }

    /// Applies an event to the run as a whole. Returns false if the machine must apply it too.
    fn apply_own(&mut self, event: &RunEvent, stamp: Stamp) -> bool {
        match event {
            RunEvent::Started { host, lacking, accounts } | RunEvent::Resumed { host, lacking, accounts } => {
                accounts.iter().for_each(|(access, account)| self.accounts.pin(access, account));
                self.attached = Some(stamp);
                self.epoch = stamp.seq;
                self.host = host.clone();
                self.lacking = lacking.clone();
            }
            RunEvent::ClockStepped { offset_millis } => {
                self.clock_offset_millis = *offset_millis;
                self.clock_stepped = stamp.seq;
            }
            RunEvent::Paused {} => self.paused = self.paused.or(Some(stamp)),
            RunEvent::Unpaused {} => self.unpause(),
            RunEvent::Imported {} => {
                let is_over = self.is_finished() && self.notifications.is_empty() && !self.owes_end();
                self.imported = if self.quarantined.is_none() && !is_over { Some(stamp) } else { None };
            }
            RunEvent::Moved { folder } => {
                self.submission.folder.clone_from(folder);
                self.next.iter_mut().for_each(|next| next.folder.clone_from(folder));
            }
            RunEvent::IgnoringWindows {} => self.ignore_windows = true,
            RunEvent::BreakingFreeze {} => self.break_freeze(stamp),
            RunEvent::Outdated {} => self.outdated = stamp.seq,
            RunEvent::Refused { .. } => {}
            RunEvent::Redefined(next) => {
                if next.purpose.destroys() {
                    self.unpause();
                }
                if next.breaks_freeze {
                    self.break_freeze(stamp);
                }
                self.next = Some(next.clone());
                self.submitted = stamp.time;
            }
            RunEvent::Renewed {} => {
                if let Some(next) = self.next.take() {
                    self.machine.renew(&next.definition);
                    self.start = StartCheck::new(&next.definition);
                    self.leases = std::mem::take(&mut self.leases).of(&next.definition);
                    self.submission = *next;
                    self.ignore_windows = false;
                }
            }
            // A pause outlasts a rollback that a failure began, but not one that a person asked for.
            RunEvent::RollingBack { cause: Some(_), .. } => return false,
            _ => {
                self.ignore_windows = matches!(event, RunEvent::RollingBack { ignore_windows: true, .. });
                self.paused = None;
                self.next = None;
                // A gentle cancel comes from another run, not from a person, so it must not restart the members.
                if !matches!(event, RunEvent::Cancelling { gently: true }) {
                    self.imported = None;
                }
                return false;
            }
        }
        true
    }

    fn break_freeze(&mut self, stamp: Stamp) {
        self.freeze_broken =
            Some(stamp.time + TimeDelta::try_milliseconds(self.clock_offset_millis).unwrap_or_default());
    }

    fn unpause(&mut self) {
        self.paused = None;
        self.imported = None;
    }

    fn consult(&self, at: &Address, query: WorkQuery, now: Time) -> Option<WorkReply> {
        self.in_scope(now, |scope| {
            if matches!(&at.0[..], [Segment::Part(part)] if part == FREEZE_PART) {
                return self.start.consult(self.definition().body.spec().lock(), scope, query);
            }
            let delivery =
                self.consult_delivery(scope, at, query).or_else(|| self.consult_renewal(scope, at, query));
            delivery.or_else(|| self.machine.consult(self.definition(), scope, &at.0, query))
        })
    }
}

impl Workflow for Run {
    type Event = Event;
    type Signal = Signal;
    type Effect = EffectRequest;
    type Outcome = Outcome;
    type Context = Context;
    type Summary = Summary;

    const LAYOUT: &'static str =
        concat!("run ", env!("CARGO_PKG_VERSION"), " ", env!("ROLLBOOK_SOURCE_HASH"));

    fn begin(first: &Entry<Event>) -> Result<Self, IllegalEvent> {
        let stamp = Stamp { seq: first.seq, time: first.time };
        let mut run = match &first.event {
            Event::Run(RunEvent::Created(submission)) => Self::new(submission, stamp),
            Event::Run(RunEvent::Checkpoint(checkpoint)) => Self::from_checkpoint(checkpoint, stamp),
            _ => return Err(illegal("a new run")),
        };
        run.track_approvals(first);
        Ok(run)
    }

    fn apply(&mut self, entry: &Entry<Event>) -> Result<Vec<Note>, IllegalEvent> {
        let (stamp, mut notes) = (Stamp { seq: entry.seq, time: entry.time }, Vec::new());
        if let Event::Run(RunEvent::Resumed { .. }) = entry.event {
            let questions = self.own_report(Detail::Waits, entry.time).questions;
            self.wait_ages.on_resumed(&Vec::from_iter(questions.into_iter().map(|it| it.wait)), entry.time);
        }
        self.last = stamp;
        self.track_approvals(entry);
        if entry.by.is_some() {
            self.wait_ages.on_request(entry.time);
            self.epoch = entry.seq;
        }
        if let Event::Run(RunEvent::Started { .. } | RunEvent::Resumed { .. }) = entry.event {
            let names = self.latest().definition.secrets.iter();
            notes.extend(names.map(|name| note(format!("{SECRET_NAMES}{name}"), Some(&true))));
        }
        if self.apply_quarantine(&entry.event, stamp, &mut notes) {
            return Ok(notes);
        }
        if let Event::Notification(event) = &entry.event {
            self.notifications.apply(&self.submission.definition, entry, event)?;
            return Ok(notes);
        }
        if let Event::Lease(event) = &entry.event {
            self.leases.apply(event, stamp);
            return Ok(notes);
        }
        if let Event::Start(event) = &entry.event {
            self.start.apply(event, stamp);
            return Ok(notes);
        }
        let had_ended = self.machine.ended().is_some();
        let is_own = matches!((&entry.at.0[..], &entry.event), ([], Event::Run(event)) if self.apply_own(event, stamp));
        if !is_own {
            self.machine.apply(&self.submission.definition, &entry.at.0, &entry.event, stamp, &mut notes)?;
            self.start.has_passed = true;
        }
        // Parts that had nothing to decide are asked again, since they may now have permits to leave to others.
        if !had_ended && self.machine.ended().is_some() {
            self.epoch = entry.seq;
        }
        if self.ended().is_none() {
            self.notifications.forget_end();
        }
        Ok(notes)
    }

    fn uid(&self) -> &str {
        &self.submission.uid
    }

    fn attach(&self, context: &Context) -> Event {
        let Context { host, lacking, accounts, .. } = context.clone();
        match self.attached {
            Some(_) => RunEvent::Resumed { host, lacking, accounts }.into(),
            None => RunEvent::Started { host, lacking, accounts }.into(),
        }
    }

    fn admit(&self, signal: &Signal, now: Time) -> Result<Vec<Decision>, Refusal> {
        self.validate(signal, "an unnamed operator", now)
    }

    fn admit_from(&self, signal: &Signal, sender: &Actor, now: Time) -> Result<Vec<Decision>, Refusal> {
        self.validate(signal, &sender.who, now)
    }

    fn decide(&self, moment: Moment) -> Option<Decision> {
        if self.quarantined.is_some() || self.imported.is_some() {
            return None;
        }
        let stop_mode = if moment.leaving || self.is_paused() { StopMode::Pause } else { StopMode::Continue };
        let directive = Directive::new(stop_mode, HoldPolicy::Release);
        let own = self.in_scope(moment.now, |scope| {
            let machine = || match &self.next {
                Some(next) => self.machine.make_way(self.definition(), scope, next.revision > 0),
                None => self.machine.decide(self.definition(), scope, directive),
            };
            // Leaving permits for others to inherit needs neither a secret nor the folder.
            let needs_nothing = |it: &Decision| matches!(it.event(), Event::Permit(PermitEvent::Left {}));
            match self.lacking() {
                Some(_) => scope.run.has_ended.then(machine)?.filter(needs_nothing),
                None => self.start.decide(scope.run, machine),
            }
        });
        own.or_else(|| self.decide_renewal()).or_else(|| self.notify(moment.now, moment.leaving))
    }

    fn effect(&self, at: &Address, context: &Context) -> Option<EffectRequest> {
        match self.consult(at, WorkQuery::Effect(at, context), self.last.time)? {
            WorkReply::Effect(EffectRequest::Start { submission, by, .. }) if self.imported.is_some() => {
                Some(EffectRequest::Start { submission, by, deadline: Some(Time::default()) })
            }
            WorkReply::Effect(effect_request) => Some(effect_request),
            WorkReply::Conclusion(_) => None,
        }
    }

    fn lookup(&self, at: &Address) -> Option<EffectRequest> {
        let reply = self.consult(at, WorkQuery::Lookup, self.last.time)?;
        if let WorkReply::Effect(request) = reply { Some(request) } else { None }
    }

    fn recovery(&self, at: &Address, context: &Context) -> Option<EffectRequest> {
        let lookup = self.lookup(at)?;
        // Output from the host could not be masked without the secrets.
        let is_command = matches!(lookup, EffectRequest::Lookup(Channel::Command));
        match (is_command && context.lacking.is_none()).then(|| self.effect(at, context)).flatten() {
            Some(EffectRequest::One(effect))
                if matches!(&effect.work, Work::Change(Request { target: Target::Ssh(_), .. })) =>
            {
                Some(EffectRequest::Collect(effect))
            }
            _ => Some(lookup),
        }
    }

    fn clock_stepped(&self, offset: TimeDelta) -> Option<Event> {
        Some(RunEvent::ClockStepped { offset_millis: offset.num_milliseconds() }.into())
    }

    fn outdated(&self) -> Option<Event> {
        Some(RunEvent::Outdated {}.into())
    }

    fn checkpoint(&self) -> Option<Event> {
        Some(RunEvent::Checkpoint(self.due_checkpoint()?.into()).into())
    }

    fn conclude(&self, at: &Address, ending: &Ending<Outcome>, now: Time) -> Option<Conclusion<Event>> {
        let reply = self.consult(at, WorkQuery::Conclusion(ending), now)?;
        if let WorkReply::Conclusion(conclusion) = reply { Some(conclusion) } else { None }
    }

    fn standing(&self, activity: engine::Activity) -> Standing {
        match self.own_standing(activity) {
            own if self.quarantined.is_some() => own,
            Standing::Finished | Standing::Stalled if self.imported.is_some() => Standing::Stalled,
            _ if self.notifications.are_pressing() || self.owes_end() => Standing::Working,
            Standing::Finished if !self.notifications.is_empty() => Standing::Stalled,
            own => own,
        }
    }

    fn summary(&self, activity: engine::Activity) -> Summary {
        self.summarize(activity)
    }
}
