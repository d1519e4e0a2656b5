//! One step of a graph: its job, its hold, its child, and what it has done to the world.

use super::{
    JobKind,
    actions::{child::Child, traits::Repeat},
    job::{End, JobStage},
};
use crate::{
    kinds::contract::ChildRole,
    prelude::*,
    run::{Caller, Machine},
};

pub const CHILD: &str = "child";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StepState {
    pub state: State,
    pub impact: Impact,
    /// Whether it was ever skipped, after which it is not checked again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_waived: bool,
    /// The entry that first started it.
    pub began: u64,
    /// Its action, or its undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<Job>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Box<HoldState>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<Box<Machine>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Box<str>>,
    /// Why it last failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Box<str>>,
}

/// What is known of the mark that a step's action has left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Impact {
    #[default]
    None,
    /// It ran, and said that it failed.
    Failed,
    /// It may have happened, whole or in part.
    Unknown,
    Done,
}

/// A hold is in force from its intent on, since an action that failed may still have taken it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HoldState {
    pub since: Stamp,
    pub release: Option<Job>,
    /// What is known of an attempt to take it again, until that has passed.
    pub retake: Impact,
}

impl HoldState {
    fn note_retake(&mut self, event: &JobEvent, end: Option<End>) {
        self.retake = match event {
            _ if matches!(end, Some(End::Done | End::Skipped)) => Impact::None,
            JobEvent::Started { .. } | JobEvent::Probed { done: Some(false), .. } => Impact::Failed,
            JobEvent::Unknown { .. } | JobEvent::Cancelled { cut_short: true, .. } => Impact::Unknown,
            _ => self.retake,
        };
    }

    /// Why its release failed, if it did.
    pub fn error(&self) -> Option<&str> {
        match &self.release.as_ref()?.stage {
            JobStage::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl Step {
    /// The task of a phase. The undo of a `use` step may have none, and is then its child's rollback.
    pub(crate) fn task_of(&self, phase: JobKind) -> Option<&Task> {
        match phase {
            JobKind::Do | JobKind::Redo => Some(&self.task),
            JobKind::Undo => self.undo.as_ref().map(|undo| &undo.task),
            JobKind::Release => self.release.as_deref(),
        }
    }

    /// Whether its action may be sent again without a person's word. A child answers for its own steps.
    fn may_repeat(&self) -> bool {
        self.task.on_unknown == OnUnknown::Repeat || self.runs_child(JobKind::Do)
    }

    fn runs_child(&self, phase: JobKind) -> bool {
        self.task_of(phase).is_none_or(|task| matches!(task.action, Action::Use(_)))
    }
}

impl StepState {
    pub fn apply(
        &mut self,
        def: &Step,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        if let [Segment::Part(_), rest @ ..] = at {
            let (child, used) =
                self.child.as_mut().zip(def.child()).ok_or_else(|| illegal("a step with no child"))?;
            return child.apply(&used.definition, rest, event, stamp, notes);
        }
        let (phase, event) = event.as_job().filter(|_| at.is_empty()).ok_or_else(|| illegal("a step"))?;
        if phase == JobKind::Release {
            let hold = self.hold.as_mut().ok_or_else(|| illegal("a step that holds nothing"))?;
            if hold.release.get_or_insert_with(|| Job::new(phase)).apply(event, stamp).is_some() {
                self.hold = None;
            }
            match (event, def.release.as_ref().map(|task| &task.action), &self.child) {
                (JobEvent::Started { params, .. }, Some(Action::Use(used)), _) => {
                    self.child = Some(Machine::new(&used.definition, params.clone()).into());
                }
                (JobEvent::Forgotten {}, _, Some(child)) => child.forget_hold(notes),
                _ => {}
            }
            return Ok(());
        }
        let mut job =
            self.job.take().filter(|job| job.phase == phase).unwrap_or_else(|| Job::new(phase).into());
        let end = job.apply(event, stamp);
        match event {
            JobEvent::Started { params, .. } => {
                self.error = None;
                if phase != JobKind::Undo && def.release.is_some() {
                    let since = self.hold.as_ref().map_or(stamp, |hold| hold.since);
                    self.hold = Some(HoldState { since, release: None, retake: Impact::None }.into());
                }
                if let Some(used) = def.child().filter(|_| def.runs_child(phase)) {
                    self.start_child(used, phase, params);
                }
            }
            JobEvent::Missed {}
                if job.attempt == 0 && (phase == JobKind::Redo || self.impact == Impact::None) =>
            {
                self.hold.take_if(|hold| phase != JobKind::Undo && hold.since.seq >= job.key);
            }
            JobEvent::Failed { error, .. } => self.error = Some(error.as_str().into()),
            JobEvent::Rejected { .. } => self.error = Some("rejected".into()),
            _ => {}
        }
        if let (JobKind::Redo, Some(hold)) = (phase, &mut self.hold) {
            hold.note_retake(event, end);
        }
        match phase {
            JobKind::Do => self.note(def, &job, event, end, stamp),
            // What follows a drain acts on what the latest one found.
            JobKind::Redo if def.traits().repeat == Repeat::AfterRestart => self.export(def, event),
            JobKind::Undo if end == Some(End::Done) => {
                (self.state, self.impact) = (State::RolledBack, Impact::None)
            }
            JobKind::Undo if matches!(event, JobEvent::Cancelled { cut_short: true, .. }) => {
                self.impact = Impact::Unknown
            }
            _ => {}
        }
        self.is_waived |= matches!(event, JobEvent::Skipped { .. });
        self.job = (end.is_none() || phase == JobKind::Do && end == Some(End::Cancelled)).then_some(job);
        Ok(())
    }

    /// Keeps what an event of the step's own action says of its state, its trace and its output.
    fn note(&mut self, def: &Step, job: &Job, event: &JobEvent, end: Option<End>, stamp: Stamp) {
        self.state = match (end, &job.stage) {
            (Some(End::Done), _) => State::Succeeded,
            (Some(End::Skipped), _) => State::Skipped,
            (Some(End::Cancelled), _) => State::Cancelled,
            (None, JobStage::Queued) => State::Pending,
            (None, JobStage::Failed { .. }) => State::Failed,
            (None, _) => State::Running,
        };
        self.impact = match event {
            _ if end == Some(End::Done) => Impact::Done,
            // Going on past an unknown outcome is a person's word that it was done.
            JobEvent::Skipped { .. } if self.impact == Impact::Unknown => Impact::Done,
            JobEvent::Unknown { .. } | JobEvent::Cancelled { cut_short: true, .. } => Impact::Unknown,
            JobEvent::Started { .. } if self.child.is_some() => Impact::Unknown,
            JobEvent::Failed { .. } if self.child.is_some() => Impact::Failed,
            JobEvent::Failed { .. } if job.attempt > 0 => self.impact.max(Impact::Failed),
            JobEvent::Probed { done: Some(false), .. } => Impact::Failed,
            _ => self.impact,
        };
        if self.began == 0 {
            self.began = stamp.seq;
        }
        self.export(def, event);
    }

    fn export(&mut self, def: &Step, event: &JobEvent) {
        if let (true, JobEvent::Succeeded { output }) = (def.exports, event) {
            self.stdout = Some(output.stdout.as_str().into());
        }
    }

    /// Offers it once more if it failed or was cancelled. What was cut short has an unknown outcome.
    pub fn reopen(&mut self, def: &Step) {
        self.job.take_if(|job| job.phase != JobKind::Do);
        if matches!(self.state, State::Failed | State::Cancelled) {
            self.state = State::Pending;
        }
        let Some(job) = self.job.as_mut().filter(|job| !job.is_active()) else { return };
        (job.failures, job.unknown_outcomes) = (0, 0);
        if job.stage == (JobStage::Cancelled { cut_short: true }) && !def.runs_child(JobKind::Do) {
            (job.stage, self.state) =
                (JobStage::Unknown { cause: "it was cut short".into(), was_probed: false }, State::Running);
        } else {
            job.stage = JobStage::Queued;
        }
    }

    fn start_child(
        &mut self,
        used: &Child,
        phase: JobKind,
        params: &std::collections::BTreeMap<String, String>,
    ) {
        let def = &used.definition;
        match (&mut self.child, phase) {
            (Some(child), JobKind::Undo) => child.roll_back(),
            // Another attempt goes on from where the last one stopped, so that nothing is done twice.
            (Some(child), JobKind::Do)
                if !child.was_rolled_back() && def.body.traits().as_child != ChildRole::ChangesHold =>
            {
                child.reopen(def)
            }
            // A new child would forget the holds of this one. The attempt ends as this one did.
            (Some(child), _) if child.status_flags(def).holding => {}
            _ => self.child = Some(Machine::new(def, params.clone()).into()),
        }
    }

    pub fn status_flags(&self, def: &Step) -> StatusFlags {
        let mut flags = self
            .job
            .as_ref()
            .map_or_else(StatusFlags::default, |job| job.status_flags(def.runs_child(job.phase)));
        if let Some((child, used)) = self.child.as_ref().zip(def.child()) {
            let of_child = child.status_flags(&used.definition);
            flags = flags
                | of_child
                | StatusFlags {
                    release_asks: of_child.waiting && self.is_child_releasing(def),
                    ..StatusFlags::default()
                };
        }
        if let Some(hold) = &self.hold {
            let release = hold.release.as_ref().filter(|_| hold.error().is_none());
            let own = release
                .map_or_else(StatusFlags::default, |job| job.status_flags(def.runs_child(JobKind::Release)));
            flags = flags
                | StatusFlags {
                    holding: true,
                    must_release: hold.release.is_none(),
                    releasing: release.is_some(),
                    open: false,
                    ..own
                };
        }
        flags
    }

    /// True if its child is the release of its hold, and is under way.
    pub fn is_child_releasing(&self, def: &Step) -> bool {
        let release = self.hold.as_ref().and_then(|hold| hold.release.as_ref());
        release.is_some_and(|job| job.stage == JobStage::Running) && def.runs_child(JobKind::Release)
    }

    /// Runs `visit` on the child, in the child's scope.
    pub fn in_child<T>(
        &self,
        def: &Step,
        scope: Scope,
        visit: impl FnOnce(&Machine, &Definition, Scope) -> Option<T>,
    ) -> Option<T> {
        let (child, used) = self.child.as_ref().zip(def.child())?;
        let caller = Caller { scope, env: &def.env, folder: &used.folder };
        let inner = Scope { caller: Some(&caller), outputs: [None; 2], fleet: None, ..scope };
        visit(child, &used.definition, inner)
    }

    /// Starts the step's job for a phase, or passes the step over.
    pub fn start(&self, def: &Step, phase: JobKind, scope: Scope) -> Decision {
        let queued = match phase {
            JobKind::Release => self.hold.as_ref().and_then(|hold| hold.release.as_ref()),
            _ => self.job.as_deref().filter(|job| job.phase == phase),
        };
        let fresh = Job::new(phase);
        let job = queued.unwrap_or(&fresh);
        // It is judged for each attempt, since a step that it reads may have run again in between.
        if let (JobKind::Do, Some(condition)) = (phase, &def.condition) {
            match scope.evaluate(None, |variables| condition.holds(variables)) {
                Ok(true) => {}
                Ok(false) => {
                    return job
                        .record(JobEvent::Skipped { cause: format!("`{}` is false", condition.as_str()) });
                }
                Err(error) => return job.record(job.failure(None, error, Output::default(), scope.run.now)),
            }
        }
        let undo = def
            .undo
            .as_ref()
            .filter(|_| phase == JobKind::Undo && queued.is_none() && self.impact == Impact::Unknown);
        if undo.is_some_and(|undo| !undo.after_failure && def.task.on_unknown != OnUnknown::Repeat) {
            let question = "has not started, because nobody knows whether the step itself was done".into();
            return job.record(JobEvent::Waiting { question });
        }
        if phase == JobKind::Redo && queued.is_none() && self.retake() == Impact::Unknown && !def.may_repeat()
        {
            let question = "has not started, because nobody knows whether its last attempt was done".into();
            return job.record(JobEvent::Waiting { question });
        }
        job.start(def.task_of(phase), scope)
    }

    pub fn decide(&self, def: &Step, scope: Scope, directive: Directive) -> Option<Decision> {
        let release = self.hold.as_ref().and_then(|hold| hold.release.as_ref());
        if let Some(found) = release
            .zip(def.release.as_deref())
            .and_then(|(job, task)| job.decide(task, scope, directive.stop_mode))
        {
            return Some(found);
        }
        let job = self.job.as_deref();
        let is_for_child = |job: &&Job| {
            def.runs_child(job.phase)
                && matches!(job.stage, JobStage::Running | JobStage::Stopping | JobStage::Expired)
        };
        let for_child = release.filter(is_for_child).or(job.filter(is_for_child));
        // Holds that a child shares with a member go after the member's gate, and stay if that fails.
        let shares_holds = def
            .child()
            .is_some_and(|child| child.definition.body.traits().as_child == ChildRole::SharesHolds);
        let holds =
            if shares_holds && scope.member.is_some() { directive.holds } else { HoldPolicy::Release };
        let child_directive = match for_child {
            // A release goes on, and may ask a person, even while the run winds up.
            Some(job) if job.phase == JobKind::Release && job.stage != JobStage::Expired => {
                Directive::default()
            }
            Some(job) if job.stage != JobStage::Expired && directive.is_winding_up() => directive,
            Some(job) if job.stage != JobStage::Expired => directive.with(holds),
            _ if self.child.as_ref().is_some_and(|child| child.ended().is_some()) => {
                Directive::new(StopMode::Abort, holds)
            }
            _ => Directive::new(
                StopMode::Abort,
                if holds == HoldPolicy::Keep { HoldPolicy::Leave } else { holds },
            ),
        };
        if let Some(found) =
            self.in_child(def, scope, |child, def, scope| child.decide(def, scope, child_directive))
        {
            return Some(found.under(Segment::Part(CHILD.into())));
        }
        match for_child {
            Some(job) => self.end_child(job, def, scope, directive),
            // An address has room for one effect, so the step waits for the release of its own hold.
            None if self.is_releasing() && !directive.is_winding_up() => None,
            None => job?.decide(def.task_of(job?.phase)?, scope, directive.stop_mode),
        }
    }

    fn end_child(&self, job: &Job, def: &Step, scope: Scope, directive: Directive) -> Option<Decision> {
        let child = self.child.as_ref()?;
        let fail =
            |error: &str| job.failure(def.task_of(job.phase), error.into(), Output::default(), scope.run.now);
        let event = match (child.ended(), job.phase) {
            (None, JobKind::Do | JobKind::Redo | JobKind::Undo)
                if directive.is_winding_up() && job.deadline.is_some() =>
            {
                JobEvent::Stopping {}
            }
            (None, _) => return None,
            (Some(State::Succeeded), JobKind::Do | JobKind::Redo | JobKind::Release)
            | (Some(State::RolledBack), JobKind::Undo) => JobEvent::Succeeded { output: Output::default() },
            (Some(_), _) if job.stage == JobStage::Expired => fail("it timed out"),
            (Some(State::Cancelled), JobKind::Release) => job.failure(
                None,
                "it was given up while it waited for an answer".into(),
                Output::default(),
                scope.run.now,
            ),
            (Some(State::Cancelled), _) => JobEvent::Cancelled { cut_short: true, output: Output::default() },
            (Some(State::RolledBack), _) => fail("it failed and was rolled back"),
            (Some(_), _) => fail(child.cause().unwrap_or("it failed")),
        };
        Some(job.close(true, event))
    }

    pub fn consult(&self, def: &Step, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        if let [Segment::Part(_), rest @ ..] = at {
            return self.in_child(def, scope, |child, def, scope| child.consult(def, scope, rest, query));
        }
        let release = self.hold.as_ref().and_then(|hold| hold.release.as_ref());
        let job = release.filter(|job| job.status_flags(false).busy).or(self.job.as_deref())?;
        Attempt { job, task: def.task_of(job.phase)?, scope }.consult(&def.env, query)
    }

    pub fn is_releasing(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.release.is_some() && hold.error().is_none())
    }

    /// Whether a child of it holds a fleet.
    pub fn has_lock(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.has_lock())
    }

    /// Whether it took a hold that can no longer be relied on. One that failed and was skipped may have
    /// been taken by hand.
    pub fn is_lifted(&self, def: &Step) -> bool {
        def.release.is_some()
            && matches!((self.impact, self.state), (Impact::Done, _) | (Impact::Failed, State::Skipped))
            && self.hold.as_ref().is_none_or(|hold| hold.release.is_some())
    }

    /// What is known of an attempt to take its hold again that has not passed.
    pub fn retake(&self) -> Impact {
        self.hold.as_ref().filter(|hold| hold.release.is_none()).map_or(Impact::None, |hold| hold.retake)
    }

    /// Whether its action may have changed something that no release takes back.
    pub fn has_changed(&self, def: &Step) -> bool {
        def.release.is_none()
            && match def.child() {
                Some(used) => self.child.as_ref().is_some_and(|child| child.has_changed(&used.definition)),
                None => self.impact > Impact::None && def.traits().leaves_change,
            }
    }

    /// Whether its action may still be going on somewhere that we cannot see.
    pub fn may_still_be_running(&self, def: &Step) -> bool {
        self.impact == Impact::Unknown && !def.traits().is_local && self.has_changed(def)
    }

    /// Whether a rollback has something to do for it.
    pub fn is_undoable(&self, def: &Step) -> bool {
        match (&def.undo, self.child.as_ref().zip(def.child())) {
            (Some(undo), _) => {
                self.impact >= if undo.after_failure { Impact::Failed } else { Impact::Unknown }
            }
            (None, Some((child, used))) => child.is_undoable(&used.definition),
            (None, None) => false,
        }
    }
}
