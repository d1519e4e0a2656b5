//! One step of a graph: its job, its hold, its child, and what it has done to the world.
//!
//! A step can have two jobs at once: one for its action or its undo, and one for the release of its hold.

use rollbook_engine::Note;

use super::job::{End, JobStage};
use crate::{
    effect::SilenceOperation,
    prelude::*,
    run::{Caller, Machine},
};

/// The part of an address that leads from a step to its child. The name is stored.
pub const CHILD: &str = "child";

/// The part of an address that leads from a step to the renewal of its hold's lease.
pub const LEASE: &str = "lease";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StepState {
    pub state: State,
    pub impact: Impact,
    /// True if the step was ever skipped. It is then not repeated after a restart or before a disruption.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_waived: bool,
    /// True if the step's `if` or `only_if` has skipped it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_needless: bool,
    /// The sequence number of the first event of the step's action, or 0 before that.
    pub began: u64,
    /// The job for the step's action or its undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<Job>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Box<HoldState>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<Box<Machine>>,
    /// What the action printed, if a template reads that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Box<str>>,
    /// Why the step last failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Box<str>>,
}

/// What is known about the effect of a step's action on the world.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Impact {
    #[default]
    None,
    /// The action ran, and reported a failure.
    Failed,
    /// The action may have happened, in whole or in part.
    Unknown,
    Done,
}

/// A hold. It is in force from the moment that its step starts, since an action that fails may still have taken it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HoldState {
    pub since: Stamp,
    pub release: Option<Job>,
    /// True if it lapses by itself, as a silence does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_lease: bool,
    /// What is known of an attempt to take the hold again, until such an attempt succeeds.
    pub retake: Impact,
    /// The key of the note that keeps the hold in force. It is kept here, since each retake or release has a new child.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    claim: Option<String>,
}

impl HoldState {
    fn track_retake(&mut self, event: &JobEvent, end: Option<End>) {
        self.retake = match event {
            _ if matches!(end, Some(End::Done | End::Skipped)) => Impact::None,
            JobEvent::Started { .. } | JobEvent::Probed { done: Some(false), .. } => Impact::Failed,
            JobEvent::Unknown { .. } | JobEvent::Cancelled { cut_short: true, .. } => Impact::Unknown,
            _ => self.retake,
        };
    }

    /// The release, if it has begun or been requested, and has not failed.
    pub fn pending_release(&self) -> Option<&Job> {
        self.release.as_ref().filter(|job| !matches!(job.stage, JobStage::Failed { .. }))
    }

    /// Why the release failed, if it did.
    pub fn error(&self) -> Option<&str> {
        match &self.release.as_ref()?.stage {
            JobStage::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl Step {
    /// The task for a kind of job. The undo of a `use` step may have none, and is then its child's rollback.
    pub(crate) fn task_of(&self, kind: JobKind) -> Option<&Task> {
        match kind {
            JobKind::Do | JobKind::Redo => Some(&self.task),
            JobKind::Undo => self.undo.as_ref().map(|undo| &undo.task),
            JobKind::Release => self.release.as_deref(),
        }
    }

    /// True if the action may be sent again without asking a person. A child decides that for each of its own steps.
    fn may_repeat(&self) -> bool {
        self.task.on_unknown == OnUnknown::Repeat || self.runs_child(JobKind::Do)
    }

    fn runs_child(&self, kind: JobKind) -> bool {
        self.task_of(kind).is_none_or(|task| matches!(task.action, Action::Use(_)))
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
            child.apply(&used.definition, rest, event, stamp, notes)?;
            if let (Some(hold), Some(claim)) = (&mut self.hold, child.claim()) {
                hold.claim = Some(claim.into());
            }
            return Ok(());
        }
        let ([], Some((kind, event))) = (at, event.as_job()) else { return Err(illegal("a step")) };
        if kind == JobKind::Release {
            let hold = self.hold.as_mut().ok_or_else(|| illegal("a step that holds nothing"))?;
            if *event == (JobEvent::Forgotten {}) {
                notes.extend(hold.claim.take().map(|key| Note { key, text: None }));
            }
            if hold.release.get_or_insert_with(|| Job::new(kind)).apply(event, stamp).is_some() {
                self.hold = None;
            }
            if let JobEvent::Started { params, .. } = event
                && let Some(Action::Use(used)) = def.release.as_ref().map(|task| &task.action)
            {
                self.child = Some(Machine::new(&used.definition, params.clone()).into());
            }
            return Ok(());
        }
        let mut job = self.job.take().filter(|job| job.kind == kind).unwrap_or_else(|| Job::new(kind).into());
        // A person can only skip a job that has failed or asks.
        let is_unasked =
            kind == JobKind::Do && !matches!(job.stage, JobStage::Failed { .. } | JobStage::Asking { .. });
        let end = job.apply(event, stamp);
        self.is_needless |= is_unasked && end == Some(End::Skipped);
        match event {
            JobEvent::Started { params, .. } => {
                self.error = None;
                if kind != JobKind::Undo && def.release.is_some() {
                    let (since, claim) =
                        self.hold.take().map_or((stamp, None), |hold| (hold.since, hold.claim));
                    let has_lease = def.traits().has_lease;
                    self.hold = Some(
                        HoldState { since, release: None, has_lease, retake: Impact::None, claim }.into(),
                    );
                }
                if def.runs_child(kind)
                    && let Some(used) = def.child()
                {
                    self.start_child(used, kind, params);
                }
            }
            JobEvent::Missed {}
                if job.attempt == 0 && (kind == JobKind::Redo || self.impact == Impact::None) =>
            {
                self.hold.take_if(|hold| kind != JobKind::Undo && hold.since.seq >= job.key);
            }
            JobEvent::Failed { error, .. } => self.error = Some(error.as_str().into()),
            JobEvent::Rejected { .. } => self.error = Some("rejected".into()),
            _ => {}
        }
        if let (JobKind::Redo, Some(hold)) = (kind, &mut self.hold) {
            hold.track_retake(event, end);
        }
        match kind {
            JobKind::Do => self.track_action(def, &job, event, end, stamp),
            // Later steps must act on the output of the latest repeat.
            JobKind::Redo if def.traits().repeat == Repeat::AfterRestart => self.export(def, event),
            JobKind::Undo if end == Some(End::Done) => {
                self.state = State::RolledBack;
                self.impact = Impact::None;
            }
            JobKind::Undo if matches!(event, JobEvent::Cancelled { cut_short: true, .. }) => {
                self.impact = Impact::Unknown
            }
            _ => {}
        }
        self.is_waived |= end == Some(End::Skipped);
        let is_kept = end.is_none() || kind == JobKind::Do && end == Some(End::Cancelled);
        self.job = is_kept.then_some(job);
        Ok(())
    }

    /// Updates the step's state, impact and output from an event of its own action.
    fn track_action(&mut self, def: &Step, job: &Job, event: &JobEvent, end: Option<End>, stamp: Stamp) {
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
            // A person who skips a step with an unknown outcome is saying that it was done.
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
        if def.exports
            && let JobEvent::Succeeded { output } = event
        {
            self.stdout = Some(output.stdout.as_str().into());
        }
    }

    /// Lets the step start again if it failed or was cancelled. An action that was cut short has an unknown outcome.
    pub fn reopen(&mut self, def: &Step) {
        self.job.take_if(|job| job.kind != JobKind::Do);
        if matches!(self.state, State::Failed | State::Cancelled) {
            self.state = State::Pending;
        }
        let Some(job) = self.job.as_mut().filter(|job| !job.is_active()) else { return };
        job.forget_failures();
        if job.stage == (JobStage::Cancelled { cut_short: true }) && !def.runs_child(JobKind::Do) {
            job.stage = JobStage::Unknown { cause: "it was cut short".into(), was_probed: false };
            self.state = State::Running;
        } else {
            job.stage = JobStage::Queued;
        }
    }

    fn start_child(&mut self, used: &Child, kind: JobKind, params: &BTreeMap<String, String>) {
        let def = &used.definition;
        let may_resume = def.body.traits().as_child != ChildRole::ChangesHold;
        match (&mut self.child, kind) {
            (Some(child), JobKind::Undo) => child.roll_back(),
            // Another attempt goes on from where the last one stopped, so that nothing is done twice.
            (Some(child), JobKind::Do) if may_resume && !child.was_rolled_back() => child.reopen(def),
            // A new child would forget this child's holds. So this child stays, and the attempt ends as it did.
            (Some(child), _) if child.status_flags(def).holding => {}
            _ => self.child = Some(Machine::new(def, params.clone()).into()),
        }
    }

    pub fn status_flags(&self, def: &Step) -> StatusFlags {
        let of_job = |job: &Job| job.status_flags(def.runs_child(job.kind));
        let mut flags = self.job.as_deref().map(of_job).unwrap_or_default();
        if let Some((child, used)) = self.child.as_ref().zip(def.child()) {
            let of_child = child.status_flags(&used.definition);
            flags = flags | of_child;
            flags.release_asks |= of_child.waiting && self.is_child_releasing(def);
        }
        if let Some(hold) = &self.hold {
            let of_release = hold.pending_release().map(of_job).unwrap_or_default();
            flags = flags | StatusFlags { holding: true, open: false, ..of_release };
            flags.release_asks |= of_release.waiting;
            flags.must_release |= hold.release.is_none();
            flags.releasing |= hold.pending_release().is_some();
        }
        flags
    }

    fn release(&self) -> Option<&Job> {
        self.hold.as_ref()?.release.as_ref()
    }

    /// True if the step's child is running in order to release the step's hold.
    pub fn is_child_releasing(&self, def: &Step) -> bool {
        self.release().is_some_and(|job| job.stage == JobStage::Running) && def.runs_child(JobKind::Release)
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

    /// Starts one of the step's jobs. It may instead skip the step for its condition, or ask about an unknown
    /// outcome.
    pub fn start(&self, def: &Step, kind: JobKind, scope: Scope) -> Decision {
        let queued = match kind {
            JobKind::Release => self.release(),
            _ => self.job.as_deref().filter(|job| job.kind == kind),
        };
        let fresh = Job::new(kind);
        let job = queued.unwrap_or(&fresh);
        // The condition is evaluated for each attempt, since a step that it reads may have run again in between.
        if let (JobKind::Do, Some(condition)) = (kind, &def.condition) {
            let skipped = || JobEvent::Skipped { cause: format!("`{}` is false", condition.as_str()) };
            match scope.evaluate(None, |variables| condition.holds(variables)) {
                Ok(true) => {}
                Ok(false) => return job.record(skipped()),
                Err(error) => return job.record(JobEvent::final_failure(error)),
            }
        }
        if kind == JobKind::Do && def.only_if.is_some() && !job.is_needed {
            return Decision::open(
                kind.event(JobEvent::Checking {}),
                Intent::Effect,
                scope.presence_of_wait(),
            );
        }
        let undo_needs_certainty = def.undo.as_ref().is_some_and(|undo| !undo.after_failure)
            && def.task.on_unknown != OnUnknown::Repeat;
        let doubt = match kind {
            _ if queued.is_some() => None,
            JobKind::Undo if self.impact == Impact::Unknown && undo_needs_certainty => {
                // Only an undo that was cut short makes the effect of a step that has succeeded unknown.
                Some(if self.state == State::Succeeded {
                    "its earlier undo, which was cut short,"
                } else {
                    "the step itself"
                })
            }
            JobKind::Redo if self.retake() == Impact::Unknown && !def.may_repeat() => {
                Some("its last attempt")
            }
            _ => None,
        };
        if let Some(doubt) = doubt {
            let question = format!("has not started, because nobody knows whether {doubt} was done");
            return job.record(JobEvent::Waiting { question });
        }
        job.start(def.task_of(kind), scope)
    }

    /// The next decision of the step's release, else of its child, else of its job.
    pub fn decide(&self, def: &Step, scope: Scope, directive: Directive) -> Option<Decision> {
        let release = self.release();
        if let Some((job, task)) = release.zip(def.release.as_deref())
            && let Some(decision) = job.decide(task, scope, directive.stop_mode)
        {
            return Some(decision);
        }
        let job = self.job.as_deref();
        let is_for_child = |job: &&Job| {
            def.runs_child(job.kind)
                && matches!(job.stage, JobStage::Running | JobStage::Stopping | JobStage::Expired)
        };
        let for_child = release.filter(is_for_child).or(job.filter(is_for_child));
        // Holds that a child shares with a member are released after the member's gate, and stay if the gate fails.
        let role = def.child().map(|child| child.definition.body.traits().as_child);
        let shares_holds = role == Some(ChildRole::SharesHolds) && scope.member.is_some();
        let holds = if shares_holds { directive.holds } else { HoldPolicy::Release };
        let has_child_ended = self.child.as_ref().is_some_and(|child| child.ended().is_some());
        let child_directive = match for_child.filter(|job| job.stage != JobStage::Expired) {
            // A release goes on, and may ask a person, even while the run winds up.
            Some(job) if job.kind == JobKind::Release => Directive::default(),
            Some(_) if directive.is_winding_up() => directive,
            Some(_) => directive.with(holds),
            None if holds == HoldPolicy::Keep && !has_child_ended => {
                Directive::new(StopMode::Abort, HoldPolicy::Leave)
            }
            None => Directive::new(StopMode::Abort, holds),
        };
        // A child that is at work, or has trouble of its own, knows best what its leases are for.
        let is_paused_by_others = || {
            let flags = self.status_flags(def);
            directive.stop_mode == StopMode::Pause && !flags.troubled && !flags.undoing
        };
        let is_followed = has_child_ended || directive.leases == LeasePolicy::End && is_paused_by_others();
        let leases = if is_followed { directive.leases } else { LeasePolicy::Keep };
        let child_directive = Directive { leases, ..child_directive };
        let of_child =
            self.in_child(def, scope, |child, def, scope| child.decide(def, scope, child_directive));
        if let Some(decision) = of_child {
            return Some(decision.under(Segment::Part(CHILD.into())));
        }
        match for_child {
            Some(job) => self.end_child(job, def, scope, directive),
            // Only one effect can be open at an address, so the job waits for the release of the step's own hold.
            None if self.is_releasing() && !directive.is_winding_up() => None,
            None => job?.decide(def.task_of(job?.kind)?, scope, directive.stop_mode),
        }
    }

    /// Ends a job once the child that it runs has ended. While the run winds up, it also stops the job's timer.
    fn end_child(&self, job: &Job, def: &Step, scope: Scope, directive: Directive) -> Option<Decision> {
        let child = self.child.as_ref()?;
        let fail =
            |error: &str| job.failure(def.task_of(job.kind), error.into(), Output::default(), scope.run.now);
        let must_stop = directive.is_winding_up() && job.stage == JobStage::Running && job.deadline.is_some();
        let event = match (child.ended(), job.kind) {
            (None, JobKind::Do | JobKind::Redo | JobKind::Undo) if must_stop => JobEvent::Stopping {},
            (None, _) => return None,
            (Some(State::Succeeded), JobKind::Do | JobKind::Redo | JobKind::Release)
            | (Some(State::RolledBack), JobKind::Undo) => JobEvent::Succeeded { output: Output::default() },
            (Some(_), _) if job.stage == JobStage::Expired => fail("it timed out"),
            (Some(State::Cancelled), JobKind::Release) => {
                JobEvent::final_failure("it was cancelled while it waited for an answer".into())
            }
            (Some(State::Cancelled), _) => JobEvent::Cancelled { cut_short: true, output: Output::default() },
            (Some(State::RolledBack), _) => fail("it failed and was rolled back"),
            (Some(_), _) => fail(child.cause().unwrap_or("it failed")),
        };
        Some(job.close(true, event))
    }

    pub fn consult(&self, def: &Step, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        if matches!(at, [Segment::Part(part)] if part == LEASE) {
            return self.renewal(def, scope, query);
        }
        if let [Segment::Part(_), rest @ ..] = at {
            return self.in_child(def, scope, |child, def, scope| child.consult(def, scope, rest, query));
        }
        let job = self.release().filter(|job| job.status_flags(false).busy).or(self.job.as_deref())?;
        Attempt { job, task: def.task_of(job.kind)?, scope }.consult(def, query)
    }

    /// The effect that renews the step's hold, if that has a lease and is to stay.
    fn renewal(&self, def: &Step, scope: Scope, query: WorkQuery) -> Option<WorkReply> {
        let Action::Silence(silence) = &def.task.action else { return None };
        self.hold.as_ref().filter(|hold| hold.release.is_none() && self.impact == Impact::Done)?;
        let operation =
            if scope.run.has_lapsed_lease { SilenceOperation::Set } else { SilenceOperation::Renew };
        // It is no `Work::Change`, which is sent only once and recorded each time.
        let renew =
            |renderer: Renderer| silence.request(renderer, operation, def.task.timeout).map(Work::Read);
        query.reply(scope, renew, |_| None::<Event>)
    }

    pub fn has_lease(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.has_lease)
    }

    pub fn is_releasing(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.pending_release().is_some())
    }

    /// True if the step's child holds a fleet's lock.
    pub fn has_lock(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.has_lock())
    }

    /// True if the step took a hold that can no longer be relied on. A step that failed and was skipped counts as
    /// having taken its hold, because a person may have done that by hand.
    pub fn is_hold_released(&self, def: &Step) -> bool {
        def.release.is_some()
            && matches!((self.impact, self.state), (Impact::Done, _) | (Impact::Failed, State::Skipped))
            && self.hold.as_ref().is_none_or(|hold| hold.release.is_some())
    }

    /// What is known of an unfinished attempt to take the step's hold again.
    pub fn retake(&self) -> Impact {
        self.hold.as_ref().filter(|hold| hold.release.is_none()).map_or(Impact::None, |hold| hold.retake)
    }

    /// True if the action may have changed something that no release takes back.
    pub fn has_changed(&self, def: &Step) -> bool {
        def.release.is_none()
            && match def.child() {
                Some(used) => self.child.as_ref().is_some_and(|child| child.has_changed(&used.definition)),
                None => self.impact > Impact::None && def.traits().leaves_change,
            }
    }

    /// True if the action may still be running on a host where rollbook cannot see it.
    pub fn may_still_be_running(&self, def: &Step) -> bool {
        self.impact == Impact::Unknown && !def.traits().is_local && self.has_changed(def)
    }

    /// True if a rollback has something to do for this step.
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
