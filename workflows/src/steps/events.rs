//! What can happen to a step, and to a graph of steps. These types are part of the stored format.

use crate::{prelude::*, run::moment};

/// Which of a step's tasks a job carries out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    /// Its action.
    #[default]
    Do,
    /// The step's action once more: a hold that is taken again, or a gate that is passed again.
    Redo,
    /// Its `undo`.
    Undo,
    /// Its `release`.
    Release,
}

impl JobKind {
    pub(crate) fn event(self, event: JobEvent) -> Event {
        match self {
            Self::Do => Event::Step(event),
            Self::Redo => Event::Redo(event),
            Self::Undo => Event::Undo(event),
            Self::Release => Event::Release(event),
        }
    }
}

/// What can happen to one task of one step. [`Job`] has the transitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobEvent {
    Started {
        attempt: u32,
        /// When a sleep ends, or when a gate, a reboot, an approval or a child runs out of time.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<Time>,
        /// What an approval asks.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        question: Option<String>,
        /// The parameters that a child is given.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        params: BTreeMap<String, String>,
        /// The key of a create.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
    },
    /// The step's `only_if` began.
    Checking {},
    /// An `only_if` has answered. A step that is not needed is skipped.
    Checked {
        is_needed: bool,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    Succeeded {
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    Failed {
        error: String,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_at: Option<Time>,
    },
    Unknown {
        cause: String,
        /// True if rollbook or its host went down, and false if the other side did not answer.
        interrupted: bool,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// The attempt is known not to have been sent.
    Missed {},
    /// The wait before the next attempt began.
    Delayed {
        until: Time,
    },
    /// The next attempt may start.
    Due {},
    Probing {},
    Probed {
        /// `None` if the probe could not tell.
        done: Option<bool>,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// An unknown outcome was put to a person.
    Waiting {
        question: String,
    },
    /// An observation before the change showed that it has yet to happen. A reboot records the boot id here.
    Looked {
        witness: Option<String>,
    },
    /// The change is about to be sent.
    Sending {},
    /// The change was sent, or may have been. Only an observation can tell its result.
    Sent {
        /// The id that a create printed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        witness: Option<String>,
        /// What went wrong, if anything did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        /// Whether the other side said that it failed.
        #[serde(default)]
        refused: bool,
        /// Until when a listing may still lack the change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<Time>,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// The observation that confirms the change began.
    Confirming {},
    /// The instance that the step created has appeared in a listing.
    Found {
        instance: Member,
    },
    Stopping {},
    /// A child's deadline passed.
    Expired {},
    Cancelled {
        /// Whether the action may have happened in part.
        cut_short: bool,
        #[serde(default, skip_serializing_if = "Output::is_empty")]
        output: Output,
    },
    /// A person has approved, and the step's rule needs more approvals.
    Endorsed {
        wait: String,
        question: String,
        approver: String,
        missing: usize,
    },
    Approved {
        wait: String,
        question: String,
    },
    Rejected {
        wait: String,
        question: String,
    },
    /// A person asked for another attempt.
    Retried {},
    Skipped {
        cause: String,
    },
    /// The hold is to be released before its time: a person has asked, or it has a lease and something may be broken.
    Requested {},
    /// A person has released a hold by other means.
    Forgotten {},
}

/// A change to the order of a step graph.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GraphEvent {
    /// These steps run again, in order, before any other starts.
    Retaking { redo: Vec<String> },
    /// The graph is rolled back: `redo` in order, then `undo`, then `verify`. Its holds are released last.
    Undoing { redo: Vec<String>, undo: Vec<String>, verify: Option<String> },
}

impl JobEvent {
    /// A failure that no further attempt follows.
    pub(crate) fn final_failure(error: String) -> Self {
        Self::Failed { error, output: Output::default(), retry_at: None }
    }
}

impl Describe for JobEvent {
    fn output(&self) -> Option<&Output> {
        match self {
            Self::Succeeded { output }
            | Self::Failed { output, .. }
            | Self::Unknown { output, .. }
            | Self::Cancelled { output, .. }
            | Self::Sent { output, .. }
            | Self::Checked { output, .. }
            | Self::Probed { output, .. } => Some(output),
            _ => None,
        }
    }

    fn weight(&self, _: &Address) -> Weight {
        match self {
            Self::Started { question: None, .. } | Self::Succeeded { .. } | Self::Checked { .. } => {
                Weight::Step
            }
            Self::Failed { .. } | Self::Unknown { .. } => Weight::Trouble,
            _ => Weight::News,
        }
    }

    fn describe(&self) -> Description {
        news(match self {
            Self::Started { question: Some(question), .. } => format!("asks: {question}"),
            Self::Started { attempt: ..=1, .. } => "started".into(),
            Self::Started { attempt, .. } => format!("started, attempt {attempt}"),
            Self::Succeeded { .. } => "succeeded".into(),
            Self::Failed { error, retry_at: None, .. } => format!("failed: {error}"),
            Self::Failed { error, retry_at: Some(at), .. } => {
                format!("failed: {error}; trying again at {}", moment(at))
            }
            Self::Unknown { cause, .. } => format!("has an unknown outcome: {cause}"),
            Self::Missed {} => {
                "had not begun when its connection dropped or the rollbook process stopped".into()
            }
            Self::Delayed { .. } => return Description::Routine("backing off"),
            Self::Due {} => return Description::Routine("due again"),
            Self::Checking {} => return Description::Routine("running its `only_if`"),
            Self::Checked { is_needed: true, .. } => "is needed".into(),
            Self::Checked { is_needed: false, .. } => "is not needed".into(),
            Self::Probing {} => "is being probed, to find out whether it finished".into(),
            Self::Probed { done: Some(true), .. } => "did finish, according to its probe".into(),
            Self::Probed { done: Some(false), .. } => "did not finish, according to its probe".into(),
            Self::Probed { done: None, .. } => {
                "was probed, but the probe could not tell whether it finished".into()
            }
            Self::Waiting { .. } => "waits for a person".into(),
            Self::Looked { .. } => return Description::Routine("checked: the change has not happened yet"),
            Self::Sending {} => return Description::Routine("sending"),
            Self::Sent { error: Some(error), .. } => format!("{error}; checking whether it took effect"),
            Self::Sent { .. } => return Description::Routine("sent"),
            Self::Confirming {} => return Description::Routine("waiting for it to take effect"),
            Self::Found { instance } => format!("created {}", instance.id),
            Self::Stopping {} => "is being stopped".into(),
            Self::Expired {} => "timed out".into(),
            Self::Cancelled { .. } => "cancelled".into(),
            Self::Endorsed { question, missing, .. } => {
                format!("approved, and needs {missing} more: {question}")
            }
            Self::Approved { question, .. } => format!("approved: {question}"),
            Self::Rejected { question, .. } => format!("rejected: {question}"),
            Self::Retried {} => "is to be tried again".into(),
            Self::Skipped { cause } => format!("skipped: {cause}"),
            Self::Requested {} => "requested".into(),
            Self::Forgotten {} => "was marked as done by an operator".into(),
        })
    }
}

impl Describe for GraphEvent {
    fn begins_rollback(&self) -> bool {
        matches!(self, Self::Undoing { .. })
    }
    fn describe(&self) -> Description {
        match self {
            Self::Retaking { redo } if redo.is_empty() => {
                Description::Routine("no hold needs to be taken again")
            }
            Self::Retaking { redo } => news(format!("taking these holds again: {}", some_of(redo.iter()))),
            Self::Undoing { undo, .. } if undo.is_empty() => Description::Routine("no step needs undoing"),
            Self::Undoing { undo, .. } => news(format!("to undo: {}", some_of(undo.iter()))),
        }
    }
}
