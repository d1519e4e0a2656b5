//! The step machine. A [`Job`] carries out one task of one step (its action, its undo or its release), from the first
//! attempt to the end.
//!
//! | From [`JobStage`] | [`JobEvent`] | To |
//! |---|---|---|
//! | `Queued` | `Checking` | `Checking`, if the step has an `only_if` that has not answered yet |
//! | `Checking` | `Checked` | `Queued` if the step is needed, else [`End::Skipped`] |
//! | `Queued` | `Started` | `Running`, or `Approving` if the action asks a question |
//! | `Queued` | `Failed` | `Failed`: the step's condition or a template could not be evaluated |
//! | `Queued` | `Waiting` | `Asking`: an undo or a redo would follow an unknown outcome |
//! | `Running` | `Succeeded`, `Found` | [`End::Done`] |
//! | `Running`, `Approving`, `Checking` | `Failed` | `BackingOff` while `retry` allows another attempt, else `Failed` |
//! | `Running` | `Unknown` | `Unknown` |
//! | `Running` | `Missed` | `Queued`, without using up an attempt; `Between` if the change was sent already |
//! | `Running` | `Looked`, `Sent` | `Between` two [phases](AttemptPhase) of the attempt |
//! | `Between` | `Sending`, `Confirming` | `Running` |
//! | `Running` | `Stopping`, `Expired` | `Stopping`, `Expired`, which end as `Running` does |
//! | `Approving` | `Endorsed` | `Approving`: the step's rule needs more approvals |
//! | `Approving` | `Approved` | [`End::Done`] |
//! | `Approving` | `Rejected` | `Failed` |
//! | `BackingOff` | `Delayed`, then `Due` | `Queued` |
//! | `Unknown` | `Due`, `Probing` or `Waiting`, as `on_unknown` says | `Queued`, `Probing` or `Asking` |
//! | `Probing` | `Probed` | [`End::Done`] if done, `Queued` if not done, else `Unknown` and from there `Asking` |
//! | `Probing` | `Missed` | `Unknown`, so that the probe runs again |
//! | `Asking`, `Failed` | `Retried`, `Requested` | `Queued`, with the failures forgotten |
//! | `Asking` | `Failed` | `Failed`: this is a release, and a run that is ending asks nobody |
//! | any | `Skipped`, `Forgotten` | [`End::Skipped`] |
//! | any | `Cancelled` | `Cancelled`, and [`End::Cancelled`] |
//!
//! `Started` is stored before the effect begins. So after a crash the job is still `Running`, and the next process
//! looks up what happened instead of sending the change again.

use crate::{limits::UNANSWERED_REPEATS, prelude::*};

/// The state of one task of one step, across its attempts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub kind: JobKind,
    pub stage: JobStage,
    /// The sequence number of the event that started the first attempt. The idempotency key is made from it.
    pub key: u64,
    pub attempt: u32,
    pub failures: u32,
    /// The unknown outcomes since a person last answered. Those caused by a crash of rollbook do not count.
    pub unknown_outcomes: u32,
    /// The last event of this job.
    pub since: Stamp,
    pub deadline: Option<Time>,
    pub attempt_phase: AttemptPhase,
    /// Evidence that the action compares later, such as the boot id before a reboot or the id that a create printed.
    /// It outlives the attempt, so that the next attempt can tell what this one did.
    pub witness: Option<String>,
    /// The error from sending the change, and whether the other side reported it. A release that failed while it was
    /// `Asking` keeps its question here.
    pub send_error: Option<(String, bool)>,
    /// True once the step's `only_if` has said go. It is not asked again, since half of the work may change its answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_needed: bool,
    /// True for a release that comes before its time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_requested: bool,
}

/// Where a job is. The module's documentation has the transitions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum JobStage {
    /// The job waits for its graph to start an attempt.
    #[default]
    Queued,
    /// The step's `only_if` is running.
    Checking,
    Running,
    /// The job waits for a person to approve or reject.
    Approving {
        question: String,
        /// Those who have approved so far.
        approvers: Vec<String>,
    },
    /// The effect or the child has been asked to stop.
    Stopping,
    /// The child is winding up because its deadline has passed.
    Expired,
    /// One phase of the attempt has ended, and the next has not begun.
    Between,
    BackingOff {
        until: Time,
        /// True once the timer is open.
        is_timed: bool,
    },
    Unknown {
        cause: String,
        was_probed: bool,
    },
    Probing {
        cause: String,
    },
    /// A person must say whether to retry or skip, because an outcome is unknown.
    Asking {
        question: String,
    },
    Failed {
        error: String,
        is_rejection: bool,
    },
    /// The job has ended. It is kept so that a later attempt has the same key.
    Cancelled {
        cut_short: bool,
    },
}

/// The phases of an attempt whose change must be confirmed: observe, send the change, and wait to see its result.
/// Most actions stay in the first phase.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptPhase {
    #[default]
    Prepare,
    Send,
    Confirm,
}

/// How a job has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Done,
    Skipped,
    Cancelled,
}

impl Job {
    pub fn new(kind: JobKind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Folds an event into the job. Returns how the job has ended, if it has.
    pub fn apply(&mut self, event: &JobEvent, stamp: Stamp) -> Option<End> {
        // The question stays the same, and so must the id of its wait.
        if !matches!(event, JobEvent::Endorsed { .. }) {
            self.since = stamp;
        }
        let cause = || match &self.stage {
            JobStage::Unknown { cause, .. } | JobStage::Probing { cause } => cause.clone(),
            _ => String::new(),
        };
        self.stage = match event {
            JobEvent::Started { attempt, deadline, question, key, .. } => {
                // No instance can have the key of a first attempt, so there is nothing to search for before sending.
                let is_first_create = key.is_some() && *attempt == 1;
                self.attempt_phase = if is_first_create { AttemptPhase::Send } else { AttemptPhase::Prepare };
                self.attempt = *attempt;
                self.deadline = *deadline;
                self.send_error = None;
                if self.key == 0 {
                    self.key = stamp.seq;
                }
                question.clone().map_or(JobStage::Running, |question| JobStage::Approving {
                    question,
                    approvers: Vec::new(),
                })
            }
            JobEvent::Endorsed { approver, .. } => {
                if let JobStage::Approving { approvers, .. } = &mut self.stage {
                    approvers.push(approver.clone());
                }
                return None;
            }
            JobEvent::Succeeded { .. }
            | JobEvent::Approved { .. }
            | JobEvent::Found { .. }
            | JobEvent::Probed { done: Some(true), .. } => return Some(End::Done),
            JobEvent::Skipped { .. }
            | JobEvent::Forgotten {}
            | JobEvent::Checked { is_needed: false, .. } => return Some(End::Skipped),
            JobEvent::Checking {} => JobStage::Checking,
            JobEvent::Checked { is_needed: true, .. } => {
                self.is_needed = true;
                JobStage::Queued
            }
            JobEvent::Cancelled { cut_short, .. } => {
                self.stage = JobStage::Cancelled { cut_short: *cut_short };
                return Some(End::Cancelled);
            }
            JobEvent::Failed { error, retry_at, .. } => {
                self.failures += 1;
                if let JobStage::Asking { question } = &self.stage {
                    self.send_error = Some((question.clone(), false));
                }
                match *retry_at {
                    Some(until) => JobStage::BackingOff { until, is_timed: false },
                    None => JobStage::Failed { error: error.clone(), is_rejection: false },
                }
            }
            JobEvent::Rejected { question, .. } => {
                JobStage::Failed { error: format!("rejected: {question}"), is_rejection: true }
            }
            JobEvent::Unknown { cause, interrupted, .. } => {
                self.unknown_outcomes += u32::from(!interrupted);
                JobStage::Unknown { cause: cause.clone(), was_probed: false }
            }
            JobEvent::Missed {} => match self.stage {
                JobStage::Probing { .. } => JobStage::Unknown { cause: cause(), was_probed: false },
                _ if self.attempt_phase == AttemptPhase::Confirm => JobStage::Between,
                _ => {
                    self.attempt = self.attempt.saturating_sub(1);
                    JobStage::Queued
                }
            },
            JobEvent::Delayed { until } => JobStage::BackingOff { until: *until, is_timed: true },
            JobEvent::Due {} | JobEvent::Probed { done: Some(false), .. } => JobStage::Queued,
            JobEvent::Retried {} | JobEvent::Requested {} => {
                self.is_requested |= *event == JobEvent::Requested {};
                self.forget_failures();
                JobStage::Queued
            }
            JobEvent::Probing {} => JobStage::Probing { cause: cause() },
            JobEvent::Probed { done: None, .. } => JobStage::Unknown { cause: cause(), was_probed: true },
            JobEvent::Waiting { question } => JobStage::Asking { question: question.clone() },
            JobEvent::Looked { witness } => {
                self.witness = witness.clone().or(self.witness.take());
                self.attempt_phase = AttemptPhase::Send;
                JobStage::Between
            }
            JobEvent::Sent { witness, error, refused, until, .. } => {
                self.witness = witness.clone().or(self.witness.take());
                self.attempt_phase = AttemptPhase::Confirm;
                self.send_error = error.clone().map(|error| (error, *refused));
                self.deadline = until.or(self.deadline);
                JobStage::Between
            }
            JobEvent::Sending {} | JobEvent::Confirming {} => JobStage::Running,
            // The deadline stays, because the change may have been sent anyway, and must then be confirmed in time.
            JobEvent::Stopping {} => JobStage::Stopping,
            JobEvent::Expired {} => {
                self.deadline = None;
                JobStage::Expired
            }
        };
        None
    }

    /// Queues a failed release again. If it only failed because nobody could be asked, it asks its question again.
    pub fn reopen_release(&mut self) {
        if matches!(self.stage, JobStage::Failed { .. }) {
            self.forget_failures();
            let question = self.send_error.take().map(|(question, _)| question);
            self.stage = question.map_or(JobStage::Queued, |question| JobStage::Asking { question });
        }
    }

    pub fn forget_failures(&mut self) {
        self.failures = 0;
        self.unknown_outcomes = 0;
    }

    /// True if the job counts against its graph's limit on parallel steps.
    pub fn is_active(&self) -> bool {
        !matches!(self.stage, JobStage::Queued | JobStage::Failed { .. } | JobStage::Cancelled { .. })
    }

    /// True if an effect or a timer is open for the job. A job that runs a child opens only the timer for its
    /// deadline.
    fn is_busy(&self, runs_child: bool) -> bool {
        match self.stage {
            JobStage::Running | JobStage::Stopping if !runs_child => true,
            JobStage::Running | JobStage::Approving { .. } => self.deadline.is_some(),
            JobStage::BackingOff { is_timed, .. } => is_timed,
            JobStage::Probing { .. } | JobStage::Checking => true,
            _ => false,
        }
    }

    pub fn status_flags(&self, runs_child: bool) -> StatusFlags {
        let failing = matches!(self.stage, JobStage::Failed { .. });
        StatusFlags {
            busy: self.is_busy(runs_child),
            open: self.is_active(),
            waiting: failing || matches!(self.stage, JobStage::Approving { .. } | JobStage::Asking { .. }),
            failing,
            troubled: self.kind != JobKind::Release
                && (failing || matches!(self.stage, JobStage::Asking { .. })),
            rejected: matches!(self.stage, JobStage::Failed { is_rejection: true, .. }),
            ..StatusFlags::default()
        }
    }

    pub fn record(&self, event: JobEvent) -> Decision {
        Decision::record(self.kind.event(event))
    }

    /// Records an event, and abandons any effect or timer that is open for this job.
    pub fn close(&self, runs_child: bool, event: JobEvent) -> Decision {
        if self.is_busy(runs_child) { Decision::abandon(self.kind.event(event)) } else { self.record(event) }
    }

    /// The event for a failed attempt. It has the time of the next attempt, if the task's `retry` allows one.
    pub fn failure(&self, task: Option<&Task>, error: String, output: Output, now: Time) -> JobEvent {
        let delay = task.and_then(|task| task.retry.delay(self.failures + 1));
        JobEvent::Failed { error, output, retry_at: delay.map(|delay| now + delay) }
    }

    /// The job's idempotency key. Before the first attempt, this is the key that the next event would give it.
    pub fn key_in(&self, scope: Scope) -> String {
        format!("{}-{}", scope.run.uid, if self.key == 0 { scope.run.head + 1 } else { self.key })
    }

    /// Starts an attempt. With no task, the job rolls the step's child back.
    pub fn start(&self, task: Option<&Task>, scope: Scope) -> Decision {
        let start = task.map(|task| task.action.performer().start(Attempt { job: self, task, scope }));
        let Start { opens, deadline, question, params, key } = match start.transpose() {
            Ok(start) => start.unwrap_or_default(),
            Err(error) => return self.record(JobEvent::final_failure(error)),
        };
        let attempt = self.attempt + 1;
        let event = self.kind.event(JobEvent::Started { attempt, deadline, question, params, key });
        match opens {
            Some((intent, presence)) => Decision::open(event, intent, presence),
            None => Decision::record(event),
        }
    }

    /// The next decision for a job that has started. If it runs a child, the step decides for the child and ends the
    /// job.
    pub fn decide(&self, task: &Task, scope: Scope, stop_mode: StopMode) -> Option<Decision> {
        let is_release = self.kind == JobKind::Release;
        if stop_mode >= StopMode::FinishMembers && !is_release {
            return self.wind_up(task, stop_mode);
        }
        let open = |event, intent, presence| Some(Decision::open(self.kind.event(event), intent, presence));
        match &self.stage {
            JobStage::Between => Some(self.next_phase()),
            JobStage::BackingOff { until, is_timed: false } => {
                let presence = if is_release { Presence::Urgent } else { scope.presence_of_wait() };
                open(JobEvent::Delayed { until: *until }, Intent::Timer(*until), presence)
            }
            JobStage::Unknown { cause, was_probed } => {
                let may_repeat = self.unknown_outcomes <= UNANSWERED_REPEATS;
                let more = match task.on_unknown {
                    OnUnknown::Repeat if may_repeat => return Some(self.record(JobEvent::Due {})),
                    OnUnknown::Probe(_) if may_repeat && !was_probed => {
                        return open(JobEvent::Probing {}, Intent::Effect, Presence::Urgent);
                    }
                    OnUnknown::Probe(_) if *was_probed => "; its probe could not tell whether it finished",
                    OnUnknown::Repeat | OnUnknown::Probe(_) => {
                        "; it was repeated, and the outcome is still unknown"
                    }
                    OnUnknown::Ask => "",
                };
                let question = format!("has an unknown outcome: {cause}{more}");
                Some(self.record(JobEvent::Waiting { question }))
            }
            // A run that is ending asks nobody. The hold is listed as still in force.
            JobStage::Asking { question } if stop_mode >= StopMode::FinishMembers => {
                Some(self.record(JobEvent::final_failure(format!("it {question}"))))
            }
            _ => None,
        }
    }

    fn next_phase(&self) -> Decision {
        let is_sending = self.attempt_phase == AttemptPhase::Send;
        let event = if is_sending { JobEvent::Sending {} } else { JobEvent::Confirming {} };
        Decision::open(self.kind.event(event), Intent::Effect, Presence::Urgent)
    }

    /// Ends the job because the run is stopping. A change that is in flight may finish, unless the mode is `Abort`.
    fn wind_up(&self, task: &Task, stop_mode: StopMode) -> Option<Decision> {
        let cancel =
            |cut_short| Some(self.close(false, JobEvent::Cancelled { cut_short, output: Output::default() }));
        let is_change = task.action.performer().recover(self).is_some();
        let is_confirming = self.attempt_phase == AttemptPhase::Confirm;
        match self.stage {
            JobStage::Queued | JobStage::Failed { .. } | JobStage::Cancelled { .. } => None,
            JobStage::Stopping | JobStage::Expired => None,
            JobStage::Running if is_change && stop_mode == StopMode::Abort => {
                Some(Decision::stop(self.kind.event(JobEvent::Stopping {})))
            }
            JobStage::Running if is_change => None,
            JobStage::Running if is_confirming && stop_mode < StopMode::Abort => None,
            JobStage::Probing { .. } if stop_mode < StopMode::Abort => None,
            JobStage::Between if is_confirming && stop_mode < StopMode::Abort => Some(self.next_phase()),
            JobStage::Running | JobStage::Between => cancel(is_confirming),
            JobStage::Approving { .. } | JobStage::BackingOff { .. } | JobStage::Checking => cancel(false),
            JobStage::Unknown { .. } | JobStage::Probing { .. } | JobStage::Asking { .. } => cancel(true),
        }
    }
}
