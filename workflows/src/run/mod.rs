//! The state machine of a run.
//!
//! A run is a tree. At its root, and at each `use` step, is a machine for one definition. A machine's body
//! is a step graph, or a rollout whose members each have one. All of the tree shares one log, and each
//! entry's address says which node it is for.

mod directive;
mod events;
mod fleet;
mod history;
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
mod wording;

use chrono::TimeDelta;
use rollbook_engine as engine;
use rollbook_engine::{Core, Entry, IllegalEvent, Moment, Note, Refusal, Standing, Workflow};

pub(crate) use self::{
    directive::{
        Applied, Decision, Directive, FlagCounts, HoldPolicy, Stamp, StatusFlags, StopMode, illegal,
        is_default, set_membership,
    },
    events::RunEvent,
    lifecycle::Machine,
    notes::{Notes, difference, note, parse, present, revise, section},
    plan::{Certainty, PlanError, Planner, name_at},
    report::{AddressedHold, Detail, Report, some_of, wait_id},
    scope::{Caller, Outputs, Renderer, RunFacts, Scope, WorkQuery, WorkReply},
    status::{BudgetStatus, Limits, Reversal},
    wording::{Describe, Description, moment, news},
};
pub use self::{
    events::{Event, Quarantine},
    fleet::LockMemo,
    history::{Line, Weight},
    plan::{Plan, PlannedStep, outline, plan},
    scope::Context,
    signal::{Signal, SignalTarget},
    status::{
        Hold, MemberStatus, Progress, RollbackPlan, State, Status, StepStatus, Summary, Verb, Wait, WindDown,
    },
    submission::{Purpose, Selection, Submission},
};
use self::{
    lifecycle::Phase, notifications::Notifications, quarantine::Quarantined, report::Question,
    status::Activity,
};
use crate::{aws::Accounts, prelude::*};

/// The prefix of the notes that name each secret which a run of the store has declared. They hold no values.
///
/// Every command inherits its process's variables, so one run's secret must be masked in the output of all.
pub const SECRET_NAMES: &str = "secret/";

/// The state of one run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    submission: Submission,
    /// What a looping run goes on with, once its machine has made way.
    next: Option<Box<Submission>>,
    machine: Machine,
    created: Time,
    /// When it was last given a definition.
    submitted: Time,
    last: Stamp,
    /// The event with which a process last took the run up.
    attached: Option<Stamp>,
    epoch: u64,
    /// How far the system clock is ahead of the run's own time, and the entry that said so.
    clock_offset_millis: i64,
    clock_stepped: u64,
    host: String,
    /// What that process lacked.
    lacking: Option<String>,
    accounts: Accounts,
    paused: Option<Stamp>,
    /// Set from an import until a person moves it on. Unlike a pause, it also holds up the members under way.
    imported: Option<Stamp>,
    ignore_windows: bool,
    notifications: Notifications,
    /// Set while it is set aside, when its machine takes no more events.
    quarantined: Option<Box<Quarantined>>,
}

impl From<Submission> for Event {
    fn from(submission: Submission) -> Self {
        RunEvent::Created(submission.into()).into()
    }
}

impl Run {
    /// What was submitted, with the folder that it runs in now.
    pub fn submission(&self) -> &Submission {
        &self.submission
    }

    /// The same, or what it has been given in its place and has yet to take up.
    pub fn latest(&self) -> &Submission {
        self.next.as_deref().unwrap_or(&self.submission)
    }

    /// Whether a looping run has reached its goal.
    pub fn convergence(&self) -> Convergence {
        if self.next.is_some() { Convergence::Working } else { self.machine.convergence() }
    }

    fn definition(&self) -> &Definition {
        &self.submission.definition
    }

    /// The AWS accounts that it keeps to.
    pub fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    /// How far it is.
    pub fn progress(&self) -> Progress {
        self.machine.summary(self.definition()).progress
    }

    /// Whether it waits for `resume`: a person has paused it, or it has been imported.
    pub fn is_paused(&self) -> bool {
        self.paused.is_some() || self.imported.is_some()
    }

    fn in_scope<T>(&self, now: Time, visit: impl FnOnce(Scope) -> T) -> T {
        let (epoch, attached, ignore_windows) =
            (self.epoch, self.attached.unwrap_or_default(), self.ignore_windows);
        let facts = RunFacts {
            accounts: &self.accounts,
            head: self.last.seq,
            submitted: self.submitted,
            clock_offset: TimeDelta::try_milliseconds(self.clock_offset_millis).unwrap_or_default(),
            clock_stepped: self.clock_stepped,
            epoch,
            attached,
            ignore_windows,
            ..RunFacts::new(&self.submission, &self.host, now)
        };
        visit(Scope::new(&facts, &self.definition().params))
    }

    /// What it lacks, unless it is being cancelled: that goes on regardless, and lists what it cannot release.
    pub fn lacking(&self) -> Option<&str> {
        let is_cancelling =
            self.machine.ended().is_none() && matches!(self.machine.course, Phase::Cancelling { .. });
        self.lacking.as_deref().filter(|_| !is_cancelling)
    }

    /// How it has ended, unless it goes on with another definition.
    fn ended(&self) -> Option<State> {
        match &self.quarantined {
            Some(quarantined) => quarantined.ended,
            None => self.machine.ended().filter(|_| self.next.is_none()),
        }
    }

    fn wind_down(&self) -> Option<WindDown> {
        match self.machine.course {
            _ if self.machine.ended().is_some() || self.next.is_some() || self.quarantined.is_some() => None,
            Phase::Forward => None,
            Phase::Failing => Some(WindDown::Failing),
            Phase::Cancelling { .. } => Some(WindDown::Cancelling),
            Phase::Halting | Phase::Undoing => Some(WindDown::RollingBack),
        }
    }

    /// Whether it has nothing left to do, unless that is to deliver notifications.
    pub fn is_finished(&self) -> bool {
        match &self.quarantined {
            Some(quarantined) => quarantined.ended.is_some(),
            None => self.next.is_none() && self.machine.status_flags(self.definition()).is_idle(),
        }
    }

    /// Whether holds that could not be released keep it from going on with its next definition.
    fn is_blocked_by_holds(&self) -> bool {
        let flags = self.machine.status_flags(self.definition());
        self.next.is_some() && flags.holding && !flags.busy && !flags.releasing
    }

    /// Where it stands, leaving its notifications aside.
    fn own_standing(&self, activity: engine::Activity) -> Standing {
        let is_held_up = self.is_paused()
            || self.quarantined.is_some()
            || self.lacking().is_some()
            || self.is_blocked_by_holds()
            || self.next.is_none() && self.machine.is_halted_by_failure();
        let flags = self.machine.status_flags(self.definition());
        let is_asking = (self.next.is_none() && flags.waiting || flags.release_asks) && activity.patient == 0;
        match activity.urgent {
            _ if self.is_finished() => Standing::Finished,
            0 if is_held_up || is_asking => Standing::Stalled,
            _ => Standing::Working,
        }
    }

    fn report(&self, detail: Detail, now: Time) -> Report<'_> {
        let mut report = self.own_report(detail, now);
        if self.is_finished() {
            self.notifications.report(&mut report);
        }
        report
    }

    fn own_report(&self, detail: Detail, now: Time) -> Report<'_> {
        let id = &self.submission.id;
        let mut report = Report::new(id, detail);
        if let Some((lacking, since)) = self.lacking().zip(self.attached).filter(|_| !self.is_finished()) {
            report.tell(since, lacking.to_owned());
        }
        if let Some(since) = self.imported {
            let reason = "it was imported, and may have gone further since the export was made; check that before you resume it";
            report.tell(since, reason.into());
        }
        if let Some(since) = self.paused {
            report.tell(since, "it is paused".into());
        }
        self.in_scope(now, |scope| self.machine.report(self.definition(), scope, &mut report));
        if self.is_blocked_by_holds() {
            report.await_holds(self.last, "the new definition");
        }
        if let Some(quarantined) = &self.quarantined {
            quarantined.amend(id, &mut report);
        }
        report
    }

    /// Its steps. An `InstanceGroup` that has begun has those that followed from its survey.
    pub fn outline(&self) -> Vec<PlannedStep> {
        plan::outline_with(&self.submission, self.report(Detail::All, self.last.time).generated_steps)
    }

    /// What a rollback would do.
    pub fn rollback_plan(&self) -> RollbackPlan {
        let report = self.report(Detail::All, self.last.time);
        RollbackPlan { steps: report.reversals, fleets: report.changed_fleets }
    }

    /// All that there is to say of a run. `is_driven` tells running from interrupted.
    pub fn status(core: &Core<Self>, driver: Option<String>, is_driven: bool, now: Time) -> Status {
        let run = core.state();
        let id = &run.submission.id;
        let mut summary = run.summary(core.activity());
        let mut report = run.report(Detail::All, now - core.clock_offset());
        report.questions.retain(|question| !question.is_optional);
        if !is_driven && core.standing() == Standing::Working {
            if run.definition().body.spec().scheduled().is_some() {
                report.await_server(run.last);
            } else if run.wind_down() == Some(WindDown::Cancelling) {
                let reason = "it has been cancelled, and no engine has acted on that yet";
                report.add_wait(run.last, reason.into(), vec![format!("rollbook resume {id}")]);
            } else {
                report.tell(run.last, "no engine has it".into());
            }
        }
        let states = report.members.iter_mut().map(|member| &mut member.state);
        for state in
            states.chain(report.steps.iter_mut().map(|step| &mut step.state)).chain([&mut summary.state])
        {
            *state = state.given(is_driven);
        }
        Status {
            id: id.clone(),
            name: run.definition().name.clone(),
            summary,
            seq: core.head(),
            driver,
            cause: run.machine.cause().map(str::to_owned),
            course: run.wind_down(),
            members: report.members,
            budgets: report.budgets,
            steps: report.steps,
            waits: report.questions.into_iter().map(Question::into_wait).collect(),
            holds: report.holds.into_iter().map(|held| held.hold).collect(),
            still_changed: run.still_changed(report.reversals),
            unread: Vec::new(),
            unaccounted: report.unaccounted,
            kinds: report.kinds,
            activity: Self::activity(core).collect(),
        }
    }

    /// What a rollback that has ended has left as it was.
    fn still_changed(&self, mut reversals: Vec<Reversal>) -> Vec<Reversal> {
        let is_over =
            self.ended().is_some() && matches!(self.machine.course, Phase::Halting | Phase::Undoing);
        reversals.retain(|line| is_over && line.stays.is_some());
        reversals
    }

    /// How many members have failed, and how many were skipped. Those of children are counted at the end.
    fn setbacks(&self, own: &KindSummary) -> (usize, usize) {
        let of_all = || {
            let members = self.report(Detail::All, self.last.time).members;
            [State::Failed, State::Skipped]
                .map(|state| members.iter().filter(|it| it.state == state).count())
                .into()
        };
        own.setbacks.or_else(|| self.ended().map(|_| of_all())).unwrap_or_default()
    }

    /// The effects and timers that are open.
    pub fn activity(core: &Core<Self>) -> impl Iterator<Item = Activity> {
        core.open().iter().map(|(at, open)| {
            let until = match open.intent {
                Intent::Timer(until) => until.checked_add_signed(core.clock_offset()),
                Intent::Alarm(until) => Some(until),
                _ => None,
            };
            let what = match (at.0.last(), until) {
                _ if open.stopping => "stopping",
                (Some(Segment::Part(part)), _) => part,
                (Some(Segment::Member(_)), _) => "survey",
                (_, Some(_)) => "timer",
                (_, None) => "running",
            };
            Activity { what: what.to_owned(), step: at.step(), member: at.member().map(str::to_owned), until }
        })
    }

    /// Applies what an event means to the run as a whole. Returns whether it means nothing to the machine.
    fn take(&mut self, event: &RunEvent, stamp: Stamp) -> bool {
        match event {
            RunEvent::Started { host, lacking, accounts } | RunEvent::Resumed { host, lacking, accounts } => {
                accounts.iter().for_each(|(access, account)| self.accounts.pin(access, account));
                (self.attached, self.epoch) = (Some(stamp), stamp.seq);
                (self.host, self.lacking) = (host.clone(), lacking.clone());
            }
            RunEvent::ClockStepped { offset_millis } => {
                self.clock_offset_millis = *offset_millis;
                self.clock_stepped = stamp.seq;
            }
            RunEvent::Paused {} => self.paused = self.paused.or(Some(stamp)),
            RunEvent::Unpaused {} => (self.paused, self.imported) = (None, None),
            RunEvent::Imported {} => {
                let is_over = self.is_finished() && self.notifications.is_empty() && !self.owes_end();
                self.imported = Some(stamp).filter(|_| self.quarantined.is_none() && !is_over);
            }
            RunEvent::Moved { folder } => {
                self.submission.folder.clone_from(folder);
                self.next.iter_mut().for_each(|next| next.folder.clone_from(folder));
            }
            RunEvent::IgnoringWindows {} => self.ignore_windows = true,
            RunEvent::Refused { .. } => {}
            RunEvent::Redefined(next) => {
                self.paused = self.paused.filter(|_| !next.purpose.destroys());
                self.imported = self.imported.filter(|_| !next.purpose.destroys());
                (self.next, self.submitted) = (Some(next.clone()), stamp.time);
            }
            RunEvent::Renewed {} => {
                if let Some(next) = self.next.take() {
                    self.machine = Machine::new(&next.definition, Default::default());
                    (self.submission, self.ignore_windows) = (*next, false);
                }
            }
            // A pause outlasts a rollback that a failure began, but not one that a person asked for.
            RunEvent::RollingBack { cause: Some(_), .. } => return false,
            _ => {
                self.ignore_windows = matches!(event, RunEvent::RollingBack { ignore_windows: true, .. });
                (self.paused, self.next) = (None, None);
                // A gentle cancel is another run's, and would have the members under way go on.
                self.imported =
                    self.imported.filter(|_| matches!(event, RunEvent::Cancelling { gently: true }));
                return false;
            }
        }
        true
    }

    fn consult(&self, at: &Address, query: WorkQuery, now: Time) -> Option<WorkReply> {
        let def = self.definition();
        self.in_scope(now, |scope| {
            self.notifications
                .consult(def, scope, at, query)
                .or_else(|| self.machine.consult(def, scope, &at.0, query))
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
        let Event::Run(RunEvent::Created(submission)) = &first.event else {
            return Err(illegal("a new run"));
        };
        Ok(Self {
            machine: Machine::new(&submission.definition, Default::default()),
            submission: (**submission).clone(),
            created: first.time,
            submitted: first.time,
            imported: None,
            last: Stamp { seq: first.seq, time: first.time },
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
            notifications: Notifications::default(),
            quarantined: None,
        })
    }

    fn apply(&mut self, entry: &Entry<Event>) -> Result<Vec<Note>, IllegalEvent> {
        let (stamp, mut notes) = (Stamp { seq: entry.seq, time: entry.time }, Vec::new());
        self.last = stamp;
        if entry.by.is_some() {
            self.epoch = entry.seq;
        }
        if let Event::Run(RunEvent::Started { .. } | RunEvent::Resumed { .. }) = entry.event {
            let declared = self.latest().definition.secrets.iter();
            notes.extend(
                declared.map(|name| Note { key: format!("{SECRET_NAMES}{name}"), text: Some("true".into()) }),
            );
        }
        if self.freeze(&entry.event, stamp, &mut notes) {
            return Ok(notes);
        }
        if let Event::Notification(event) = &entry.event {
            return self
                .notifications
                .apply(&self.submission.definition, &entry.at, event, stamp)
                .map(|()| notes);
        }
        let is_taken =
            matches!((&entry.at.0[..], &entry.event), ([], Event::Run(event)) if self.take(event, stamp));
        if !is_taken {
            self.machine.apply(&self.submission.definition, &entry.at.0, &entry.event, stamp, &mut notes)?;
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
        if self.attached.is_some() {
            RunEvent::Resumed { host, lacking, accounts }
        } else {
            RunEvent::Started { host, lacking, accounts }
        }
        .into()
    }

    fn admit(&self, signal: &Signal, now: Time) -> Result<Vec<Decision>, Refusal> {
        self.validate(signal, now)
    }

    fn decide(&self, moment: Moment) -> Option<Decision> {
        if self.quarantined.is_some() || self.imported.is_some() {
            return None;
        }
        let stop_mode = if moment.leaving || self.is_paused() { StopMode::Pause } else { StopMode::Continue };
        let own = self.in_scope(moment.now, |scope| match self.next {
            _ if self.lacking().is_some() => None,
            Some(_) => self.machine.make_way(self.definition(), scope),
            None => {
                self.machine.decide(self.definition(), scope, Directive::new(stop_mode, HoldPolicy::Release))
            }
        });
        own.or_else(|| self.notify(moment.now, moment.leaving))
    }

    fn effect(&self, at: &Address, context: &Context) -> Option<EffectRequest> {
        match self.consult(at, WorkQuery::Effect(at, context), self.last.time)? {
            WorkReply::Errand(EffectRequest::Start { submission, by, .. }) if self.imported.is_some() => {
                Some(EffectRequest::Start { submission, by, deadline: Some(Time::default()) })
            }
            WorkReply::Errand(effect_request) => Some(effect_request),
            WorkReply::Conclusion(_) => None,
        }
    }

    fn lookup(&self, at: &Address) -> Option<EffectRequest> {
        match self.consult(at, WorkQuery::Lookup, self.last.time)? {
            WorkReply::Errand(effect_request) => Some(effect_request),
            WorkReply::Conclusion(_) => None,
        }
    }

    fn clock_stepped(&self, offset: TimeDelta) -> Option<Event> {
        Some(RunEvent::ClockStepped { offset_millis: offset.num_milliseconds() }.into())
    }

    fn conclude(&self, at: &Address, ending: &Ending<Outcome>, now: Time) -> Option<Conclusion<Event>> {
        match self.consult(at, WorkQuery::Conclusion(ending), now)? {
            WorkReply::Conclusion(event) => Some(event),
            WorkReply::Errand(_) => None,
        }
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
        let state = self.ended().unwrap_or(match self.own_standing(activity) {
            _ if self.is_paused() => State::Paused,
            Standing::Stalled => State::Waiting,
            _ if self.attached.is_none() || self.machine.is_queued(self.definition()) => State::Pending,
            _ => State::Running,
        });
        let mut waits = self.report(Detail::FirstWait, self.last.time).questions.into_iter();
        let own = self.machine.summary(self.definition());
        let (failed, skipped) = self.setbacks(&own);
        Summary {
            failed,
            skipped,
            kind: self.definition().kind().into(),
            loops: self.latest().definition.body.loops(),
            state,
            progress: own.progress,
            created: self.created,
            updated: self.last.time,
            provisioning: own.provisioning,
            waits_for: waits.find(|question| !question.is_optional).map(|question| question.wait.reason),
            holding: self.machine.status_flags(self.definition()).holding
                && self.quarantined.as_ref().is_none_or(|quarantined| quarantined.ended.is_none()),
        }
    }
}
