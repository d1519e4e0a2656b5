//! The state machine of a run.
//!
//! A run is a tree. At its root, and at each `use` step, is a machine for one definition. A machine's body
//! is a step graph, or a rollout whose members each have one. All of the tree shares one log, and each
//! entry's address says which node it is for.

mod body;
mod drive;
mod event;
mod fleet;
mod freshness;
mod graph;
mod history;
mod in_place;
mod machine;
mod plan;
mod report;
mod rollout;
mod scope;
mod signal;
mod status;

use rollbook_engine::{
    self as engine, Address, Core, Decision, Ending, Entry, IllegalEvent, Intent, Moment, Refusal, Segment,
    Standing, Time, Workflow,
};
use serde::{Deserialize, Serialize};

use self::{
    drive::{Drive, Holds, Pace, Stamp},
    event::RunEvent,
    machine::{Course, Machine},
    report::{Detail, Report},
    scope::{Ask, Reply, Scope, Whole},
};
pub use self::{
    event::{Event, Selection, Submission},
    fleet::Memo,
    history::{Line, Weight},
    plan::{Plan, PlannedRollout, PlannedStep, outline, plan},
    report::Verb,
    rollout::Limits,
    scope::Context,
    signal::{Signal, Target},
    status::*,
};
use crate::{
    definition::Definition,
    effect::{Effect, Outcome},
};

/// The state of one run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    submission: Submission,
    machine: Machine,
    created: Time,
    last: Stamp,
    /// The event with which a process last took the run up.
    attached: Option<Stamp>,
    epoch: u64,
    /// What that process lacked.
    lacking: Option<String>,
    paused: Option<Stamp>,
    ignore_windows: bool,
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

    fn definition(&self) -> &Definition {
        &self.submission.definition
    }

    /// How far it is.
    pub fn progress(&self) -> Progress {
        self.machine.progress(self.definition())
    }

    /// Whether a person has paused it.
    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    fn in_scope<T>(&self, now: Time, visit: impl FnOnce(Scope) -> T) -> T {
        let Submission { id, uid, folder, selection, definition, .. } = &self.submission;
        let (epoch, attached, ignore_windows) =
            (self.epoch, self.attached.unwrap_or_default(), self.ignore_windows);
        let whole = Whole { id, uid, folder, selection, now, epoch, attached, ignore_windows };
        visit(Scope::new(&whole, &definition.params))
    }

    /// What it lacks, unless it is being cancelled: that goes on regardless, and lists what it cannot release.
    fn lacking(&self) -> Option<&str> {
        let is_cancelling =
            self.machine.ended().is_none() && matches!(self.machine.course, Course::Cancelling { .. });
        self.lacking.as_deref().filter(|_| !is_cancelling)
    }

    fn is_finished(&self) -> bool {
        self.machine.pulse(self.definition()).is_still()
    }

    fn report(&self, detail: Detail, now: Time) -> Report<'_> {
        let id = &self.submission.id;
        let mut report = Report::new(id, detail);
        if let Some((lacking, since)) = self.lacking().zip(self.attached).filter(|_| !self.is_finished()) {
            report.tell(since, lacking.to_owned(), format!("mend that, then rollbook resume {id}"));
        }
        if let Some(since) = self.paused {
            report.tell(since, "it is paused".into(), format!("rollbook resume {id}"));
        }
        self.in_scope(now, |scope| self.machine.report(self.definition(), scope, &mut report));
        report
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
        let mut report = run.report(Detail::All, now);
        report.questions.retain(|question| !question.is_optional);
        if !is_driven && core.standing() == Standing::Working {
            report.tell(run.last, "no engine has it".into(), format!("rollbook resume {id}"));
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
            members: report.members,
            steps: report.steps,
            waits: report.questions.into_iter().map(|question| question.wait).collect(),
            holds: report.holds.into_iter().map(|held| held.hold).collect(),
            activity: Self::activity(core).collect(),
        }
    }

    /// The effects and timers that are open.
    pub fn activity(core: &Core<Self>) -> impl Iterator<Item = Activity> {
        core.open().iter().map(|(at, open)| {
            let until = if let Intent::Timer(until) = open.intent { Some(until) } else { None };
            let what = match (at.0.last(), until) {
                _ if open.stopping => "stopping",
                (Some(Segment::Part(part)), _) => part,
                (Some(Segment::Member(_)), _) => "survey",
                (_, Some(_)) => "timer",
                (_, None) => "effect",
            };
            Activity { what: what.to_owned(), step: at.step(), member: at.member().map(str::to_owned), until }
        })
    }

    fn consult(&self, at: &Address, ask: Ask, now: Time) -> Option<Reply> {
        self.in_scope(now, |scope| self.machine.consult(self.definition(), scope, &at.0, ask))
    }
}

impl Workflow for Run {
    type Event = Event;
    type Signal = Signal;
    type Effect = Effect;
    type Outcome = Outcome;
    type Context = Context;
    type Summary = Summary;

    const LAYOUT: &'static str = concat!("run ", env!("CARGO_PKG_VERSION"), " 1");

    fn begin(first: &Entry<Event>) -> Result<Self, IllegalEvent> {
        let Event::Run(RunEvent::Created(submission)) = &first.event else {
            return Err(drive::illegal("a new run"));
        };
        Ok(Self {
            machine: Machine::new(&submission.definition, Default::default()),
            submission: (**submission).clone(),
            created: first.time,
            last: Stamp { seq: first.seq, time: first.time },
            attached: None,
            epoch: 0,
            lacking: None,
            paused: None,
            ignore_windows: false,
        })
    }

    fn apply(&mut self, entry: &Entry<Event>) -> Result<(), IllegalEvent> {
        let stamp = Stamp { seq: entry.seq, time: entry.time };
        self.last = stamp;
        if entry.by.is_some() {
            self.epoch = entry.seq;
        }
        if let ([], Event::Run(event)) = (&entry.at.0[..], &entry.event) {
            match event {
                RunEvent::Started { lacking } | RunEvent::Resumed { lacking } => {
                    (self.attached, self.epoch, self.lacking) = (Some(stamp), entry.seq, lacking.clone());
                }
                RunEvent::Paused {} => self.paused = self.paused.or(Some(stamp)),
                RunEvent::Unpaused {} => self.paused = None,
                RunEvent::Moved { folder } => self.submission.folder.clone_from(folder),
                RunEvent::IgnoringWindows {} => self.ignore_windows = true,
                RunEvent::Refused { .. } => {}
                _ => {
                    if let RunEvent::RollingBack { ignore_windows, .. } = event {
                        self.ignore_windows = *ignore_windows;
                    }
                    // A pause outlasts a rollback that a failure began, but not one that a person asked for.
                    if !matches!(event, RunEvent::RollingBack { cause: Some(_), .. }) {
                        self.paused = None;
                    }
                    return self.machine.apply(&self.submission.definition, &[], &entry.event, stamp);
                }
            }
            return Ok(());
        }
        self.machine.apply(&self.submission.definition, &entry.at.0, &entry.event, stamp)
    }

    fn uid(&self) -> &str {
        &self.submission.uid
    }

    fn attach(&self, context: &Context) -> Event {
        let lacking = context.lacking.clone();
        if self.attached.is_some() { RunEvent::Resumed { lacking } } else { RunEvent::Started { lacking } }
            .into()
    }

    fn admit(&self, signal: &Signal, now: Time) -> Result<Vec<Decision<Event>>, Refusal> {
        self.vet(signal, now)
    }

    fn decide(&self, moment: Moment) -> Option<Decision<Event>> {
        if self.lacking().is_some() {
            return None;
        }
        let pace = if moment.leaving || self.is_paused() { Pace::Rest } else { Pace::Go };
        self.in_scope(moment.now, |scope| {
            self.machine.decide(self.definition(), scope, Drive::new(pace, Holds::Release))
        })
    }

    fn effect(&self, at: &Address, context: &Context) -> Option<Effect> {
        match self.consult(at, Ask::Effect(at, context), self.last.time)? {
            Reply::Effect(effect) => Some(effect),
            Reply::Conclusion(_) => None,
        }
    }

    fn conclude(&self, at: &Address, ending: &Ending<Outcome>, now: Time) -> Option<Event> {
        match self.consult(at, Ask::Conclusion(ending), now)? {
            Reply::Conclusion(event) => Some(event),
            Reply::Effect(_) => None,
        }
    }

    fn standing(&self, activity: engine::Activity) -> Standing {
        let is_held_up = self.is_paused() || self.lacking().is_some() || self.machine.is_halted_by_failure();
        let is_asking = self.machine.pulse(self.definition()).waiting && activity.patient == 0;
        match activity.urgent {
            _ if self.is_finished() => Standing::Finished,
            0 if is_held_up || is_asking => Standing::Stalled,
            _ => Standing::Working,
        }
    }

    fn summary(&self, activity: engine::Activity) -> Summary {
        let state = self.machine.ended().unwrap_or(match self.standing(activity) {
            _ if self.is_paused() => State::Paused,
            Standing::Stalled => State::Waiting,
            _ if self.attached.is_none() || self.machine.is_queued() => State::Pending,
            _ => State::Running,
        });
        let mut waits = self.report(Detail::FirstWait, self.last.time).questions.into_iter();
        Summary {
            kind: self.definition().kind().into(),
            state,
            progress: self.progress(),
            created: self.created,
            updated: self.last.time,
            waits_for: waits.find(|question| !question.is_optional).map(|question| question.wait.reason),
            holding: self.machine.pulse(self.definition()).holding,
        }
    }
}
