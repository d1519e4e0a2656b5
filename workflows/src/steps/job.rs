//! One task of one step, from its first attempt to its end.
//!
//! | From | Event | To |
//! |---|---|---|
//! | queued | started | running |
//! | running | succeeded, approved, found | over |
//! | running | failed | backing off while attempts are left, else failed |
//! | running | missed | queued, without using an attempt |
//! | running | unknown | unknown |
//! | running | looked, sent | between the legs of a reboot, a create or a destroy, then running |
//! | backing off | delayed, then due | queued |
//! | unknown | due, probing or waiting | queued, probing or asking, as `on_unknown` says |
//! | probing | probed | over if done, queued if not, else asking |
//! | asking, failed | retried | queued |
//! | any | skipped, cancelled, forgotten | over |

use super::JobKind;
use crate::{limits::UNANSWERED_REPEATS, prelude::*};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub phase: JobKind,
    pub stage: JobStage,
    /// The entry of its first attempt, which names its key.
    pub key: u64,
    pub attempt: u32,
    pub failures: u32,
    /// Unknown outcomes since a person last answered, other than those that our own crash caused.
    pub unknown_outcomes: u32,
    /// The entry that began its stage.
    pub since: Stamp,
    pub deadline: Option<Time>,
    pub attempt_phase: AttemptPhase,
    /// The boot id before a reboot, or the id that a create printed. It outlives the attempt, so that the
    /// next one can see what this one did.
    pub witness: Option<String>,
    /// What went wrong in sending, and whether the other side said so itself.
    pub send_error: Option<(String, bool)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum JobStage {
    /// It waits for its graph to start an attempt.
    Queued,
    Running,
    /// An approval is asked for.
    Gated {
        question: String,
    },
    /// A command has been asked to stop.
    Stopping,
    /// A child is winding up because its time is over.
    Expired,
    Between,
    BackingOff {
        until: Time,
        is_timed: bool,
    },
    Unknown {
        cause: String,
        was_probed: bool,
    },
    Probing {
        cause: String,
    },
    Asking {
        question: String,
    },
    Failed {
        error: String,
        is_rejection: bool,
    },
    /// It is over, and kept so that another attempt of its child goes on with its key.
    Cancelled {
        cut_short: bool,
    },
}

/// Where an attempt is whose change must be proven: it looks, sends, and awaits the proof.
/// Every other action has only the first leg.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptPhase {
    Prepare,
    Send,
    Confirm,
}

/// How a job is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Done,
    Skipped,
    Cancelled,
}

impl Job {
    pub fn new(phase: JobKind) -> Self {
        Self {
            phase,
            stage: JobStage::Queued,
            key: 0,
            attempt: 0,
            failures: 0,
            unknown_outcomes: 0,
            since: Stamp::default(),
            deadline: None,
            attempt_phase: AttemptPhase::Prepare,
            witness: None,
            send_error: None,
        }
    }

    pub fn apply(&mut self, event: &JobEvent, stamp: Stamp) -> Option<End> {
        self.since = stamp;
        let cause = || match &self.stage {
            JobStage::Unknown { cause, .. } | JobStage::Probing { cause } => cause.clone(),
            _ => String::new(),
        };
        self.stage = match event {
            JobEvent::Started { attempt, deadline, question, key, .. } => {
                // Nothing can have the key of a first create, so there is nothing to look for.
                let attempt_phase =
                    if key.is_some() && *attempt == 1 { AttemptPhase::Send } else { AttemptPhase::Prepare };
                (self.attempt, self.deadline, self.attempt_phase, self.send_error) =
                    (*attempt, *deadline, attempt_phase, None);
                if self.key == 0 {
                    self.key = stamp.seq;
                }
                question.clone().map_or(JobStage::Running, |question| JobStage::Gated { question })
            }
            JobEvent::Succeeded { .. }
            | JobEvent::Approved { .. }
            | JobEvent::Found { .. }
            | JobEvent::Probed { done: Some(true), .. } => {
                return Some(End::Done);
            }
            JobEvent::Skipped { .. } | JobEvent::Forgotten {} => return Some(End::Skipped),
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
                (self.failures, self.unknown_outcomes) = (0, 0);
                JobStage::Queued
            }
            JobEvent::Probing {} => JobStage::Probing { cause: cause() },
            JobEvent::Probed { done: None, .. } => JobStage::Unknown { cause: cause(), was_probed: true },
            JobEvent::Waiting { question } => JobStage::Asking { question: question.clone() },
            JobEvent::Looked { witness } => {
                (self.witness, self.attempt_phase) =
                    (witness.clone().or(self.witness.take()), AttemptPhase::Send);
                JobStage::Between
            }
            JobEvent::Sent { witness, error, refused, until, .. } => {
                (self.witness, self.attempt_phase) =
                    (witness.clone().or(self.witness.take()), AttemptPhase::Confirm);
                (self.send_error, self.deadline) =
                    (error.clone().map(|error| (error, *refused)), until.or(self.deadline));
                JobStage::Between
            }
            JobEvent::Sending {} | JobEvent::Confirming {} => JobStage::Running,
            JobEvent::Stopping {} => {
                self.deadline = None;
                JobStage::Stopping
            }
            JobEvent::Expired {} => {
                self.deadline = None;
                JobStage::Expired
            }
        };
        None
    }

    /// Offers a release that failed once more. One that only failed because nobody could be asked asks again.
    pub fn reopen_release(&mut self) {
        if matches!(self.stage, JobStage::Failed { .. }) {
            (self.failures, self.unknown_outcomes) = (0, 0);
            self.stage = self
                .send_error
                .take()
                .map_or(JobStage::Queued, |(question, _)| JobStage::Asking { question });
        }
    }

    /// Whether it takes up one of its graph's places.
    pub fn is_active(&self) -> bool {
        !matches!(self.stage, JobStage::Queued | JobStage::Failed { .. } | JobStage::Cancelled { .. })
    }

    /// Whether an effect or a timer is open for it. A job that runs a child has at most its deadline.
    fn is_busy(&self, runs_child: bool) -> bool {
        match self.stage {
            JobStage::Running | JobStage::Stopping if !runs_child => true,
            JobStage::Running | JobStage::Gated { .. } => self.deadline.is_some(),
            JobStage::BackingOff { is_timed, .. } => is_timed,
            JobStage::Probing { .. } => true,
            _ => false,
        }
    }

    pub fn status_flags(&self, runs_child: bool) -> StatusFlags {
        let failing = matches!(self.stage, JobStage::Failed { .. });
        StatusFlags {
            busy: self.is_busy(runs_child),
            open: self.is_active(),
            waiting: failing || matches!(self.stage, JobStage::Gated { .. } | JobStage::Asking { .. }),
            failing,
            rejected: matches!(self.stage, JobStage::Failed { is_rejection: true, .. }),
            ..StatusFlags::default()
        }
    }

    pub fn record(&self, event: JobEvent) -> Decision {
        Decision::record(self.phase.event(event))
    }

    /// Records an event that makes whatever is open for this job pointless.
    pub fn close(&self, runs_child: bool, event: JobEvent) -> Decision {
        if self.is_busy(runs_child) { Decision::abandon(self.phase.event(event)) } else { self.record(event) }
    }

    /// The failure of the present attempt, with the time of the next if there is one.
    pub fn failure(&self, task: Option<&Task>, error: String, output: Output, now: Time) -> JobEvent {
        let delay = task.and_then(|task| task.retry.delay(self.failures + 1));
        JobEvent::Failed { error, output, retry_at: delay.map(|delay| now + delay) }
    }

    /// Its key. Before the first attempt that is the key which the next entry would give it.
    pub fn key_in(&self, scope: Scope) -> String {
        format!("{}-{}", scope.run.uid, if self.key == 0 { scope.run.head + 1 } else { self.key })
    }

    /// Starts an attempt. With no task, the job rolls the step's child back.
    pub fn start(&self, task: Option<&Task>, scope: Scope) -> Decision {
        let start = task.map(|task| task.action.performer().start(Attempt { job: self, task, scope }));
        let Start { opens, deadline, question, params, key } = match start.transpose() {
            Ok(start) => start.unwrap_or_default(),
            Err(error) => {
                return self.record(JobEvent::Failed { error, output: Output::default(), retry_at: None });
            }
        };
        let event = self.phase.event(JobEvent::Started {
            attempt: self.attempt + 1,
            deadline,
            question,
            params,
            key,
        });
        match opens {
            Some((intent, presence)) => Decision::open(event, intent, presence),
            None => Decision::record(event),
        }
    }

    /// The next move of a job that has started. A child's own moves, and its end, are its step's to make.
    pub fn decide(&self, task: &Task, scope: Scope, stop_mode: StopMode) -> Option<Decision> {
        let is_release = self.phase == JobKind::Release;
        if stop_mode >= StopMode::FinishMembers && !is_release {
            return self.wind_up(task, stop_mode);
        }
        let open = |event, intent, presence| Some(Decision::open(self.phase.event(event), intent, presence));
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
                    OnUnknown::Probe(_) if *was_probed => "; its probe could not tell",
                    OnUnknown::Repeat | OnUnknown::Probe(_) => "; it was repeated, to the same end",
                    OnUnknown::Ask => "",
                };
                Some(
                    self.record(JobEvent::Waiting {
                        question: format!("has an unknown outcome: {cause}{more}"),
                    }),
                )
            }
            // A run that is ending asks nobody. The hold is listed as still in force.
            JobStage::Asking { question } if stop_mode >= StopMode::FinishMembers => {
                let error = format!("it {question}");
                Some(self.record(JobEvent::Failed { error, output: Output::default(), retry_at: None }))
            }
            _ => None,
        }
    }

    fn next_phase(&self) -> Decision {
        let event = if self.attempt_phase == AttemptPhase::Send {
            JobEvent::Sending {}
        } else {
            JobEvent::Confirming {}
        };
        Decision::open(self.phase.event(event), Intent::Effect, Presence::Urgent)
    }

    fn wind_up(&self, task: &Task, stop_mode: StopMode) -> Option<Decision> {
        let cancel =
            |cut_short| Some(self.close(false, JobEvent::Cancelled { cut_short, output: Output::default() }));
        let is_change = task.action.performer().recover(self).is_some();
        let is_confirming = self.attempt_phase == AttemptPhase::Confirm;
        match self.stage {
            JobStage::Queued
            | JobStage::Failed { .. }
            | JobStage::Cancelled { .. }
            | JobStage::Stopping
            | JobStage::Expired => None,
            JobStage::Running if is_change && stop_mode == StopMode::Abort => {
                Some(Decision::stop(self.phase.event(JobEvent::Stopping {})))
            }
            JobStage::Running if is_change => None,
            JobStage::Running if is_confirming && stop_mode < StopMode::Abort => None,
            JobStage::Probing { .. } if stop_mode < StopMode::Abort => None,
            JobStage::Between if is_confirming && stop_mode < StopMode::Abort => Some(self.next_phase()),
            JobStage::Running | JobStage::Between => cancel(is_confirming),
            JobStage::Gated { .. } | JobStage::BackingOff { .. } => cancel(false),
            JobStage::Unknown { .. } | JobStage::Probing { .. } | JobStage::Asking { .. } => cancel(true),
        }
    }
}
